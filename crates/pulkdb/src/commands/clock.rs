//! `moveClock`, which lets a test see documents expire without waiting for them.

use pulkdb_value::{Code, Document, Result, Value, bail, doc, ensure, time};

use crate::auth::Action;
use crate::dispatch::{Command, Operation};
use crate::parameters::Parameter;

pub const COMMANDS: &[Command] =
    &[Command::new("moveClock", move_clock).needs_on_cluster(&[Action::SetParameter]).test_only().writes()];

/// The last millisecond of the year 9999.
const LATEST: i64 = 253_402_300_799_999;

fn move_clock(op: &mut Operation) -> Result<Document> {
    op.no_arguments()?;
    let (engine, subject, machine) = (&op.server.engine, op.subject(), time::now());
    let target = match (&subject, subject.as_f64()) {
        (Value::Date(moment), _) => *moment,
        (_, Some(seconds)) if seconds.is_finite() => {
            (machine + engine.clock_offset()).saturating_add((seconds * 1000.0).round() as i64)
        }
        _ if subject.as_str() == Some("reset") => machine,
        _ => bail!(
            Code::BadValue,
            "moveClock takes the seconds to move by, the date to move to, or \"reset\"; got {subject}"
        ),
    };
    ensure!((0..=LATEST).contains(&target), Code::BadValue, "moveClock cannot go before 1970 or past 9999");
    engine.set_clock_offset(target - machine);
    let expires = op.server.parameters.is_on(Parameter::TtlMonitorEnabled);
    let expired = if expires { pulkdb_engine::sweep(engine, &op.cx)? } else { 0 };
    Ok(
        doc! { "now": Value::Date(target), "offsetMillis": target - machine, "expired": Value::count(expired) },
    )
}
