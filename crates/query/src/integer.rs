//! Operator arguments that must be whole numbers, refused in mongod's words.

use pulkdb_value::{Code, Result, ValueRef, arguments::exact_integer, ensure, error};

pub fn non_negative_long(name: &str, value: ValueRef) -> Result<u64> {
    let n = exact_integer(name, value)?;
    ensure!(n >= 0, Code::FailedToParse, "Expected a non-negative number in: {name}: {value:#}");
    Ok(n as u64)
}

/// A count or position. `what` names it in the message.
pub fn non_negative_int(what: &str, name: &str, value: ValueRef) -> Result<u32> {
    let parsed = exact_integer(name, value).and_then(|n| {
        ensure!(i32::try_from(n).is_ok(), Code::BadValue, "Cannot represent {name}: {value} in an int");
        non_negative_long(name, value)
    });
    parsed.map(|n| n as u32).map_err(|fault| error!(Code::BadValue, "Failed to parse {what}. {fault}"))
}
