//! Faults on request, so that users can test their retry logic. Only `enableTestCommands` can set them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pulkdb_value::{Code, Document, Error, Result, Value, bail, ensure, error};

use crate::dispatch::{BeforeReply, Operation};

#[derive(Clone, Copy, PartialEq)]
enum Point {
    Command,
    RetryableWrite,
    GetMore,
    AlwaysTimeOut,
    NeverTimeOut,
}

const POINTS: [(&str, Point); 5] = [
    ("failCommand", Point::Command),
    ("onPrimaryTransactionalWrite", Point::RetryableWrite),
    ("failGetMoreAfterCursorCheckout", Point::GetMore),
    ("maxTimeAlwaysTimeOut", Point::AlwaysTimeOut),
    ("maxTimeNeverTimeOut", Point::NeverTimeOut),
];

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Off,
    Times(u64),
    /// Always on, after this many passes.
    Skip(u64),
    Chance(f64),
}

#[derive(Default)]
struct Setting {
    mode: Mode,
    data: Document,
    hits: i64,
}

#[derive(Default)]
pub struct FailPoints {
    settings: Mutex<[Setting; POINTS.len()]>,
    any: AtomicBool,
}

impl FailPoints {
    /// Returns how often the fail point has struck so far.
    pub fn configure(&self, name: &str, mode: &Value, data: Document) -> Result<i64> {
        let Some((_, point)) = POINTS.iter().find(|(known, _)| *known == name) else {
            let known = POINTS.map(|(name, _)| name).join(", ");
            bail!(192, "Cannot find fail point {name}. There are: {known}")
        };
        let mode = parse_mode(mode)?;
        let mut settings = self.settings.lock();
        let setting = &mut settings[*point as usize];
        (setting.mode, setting.data) = (mode, data.detach());
        let hits = setting.hits;
        self.any.store(settings.iter().any(|setting| setting.mode != Mode::Off), Relaxed);
        Ok(hits)
    }

    /// The fail point's data, if it strikes. Only passes that `applies` accepts count against its mode.
    fn strike(&self, point: Point, applies: impl FnOnce(&Document) -> bool) -> Option<Document> {
        let mut settings = self.any.load(Relaxed).then(|| self.settings.lock())?;
        let setting = &mut settings[point as usize];
        let strikes = setting.mode != Mode::Off
            && applies(&setting.data)
            && match &mut setting.mode {
                Mode::Off | Mode::Times(0) => false,
                Mode::Skip(0) => true,
                Mode::Times(left) => std::mem::replace(left, *left - 1) > 0,
                Mode::Skip(left) => std::mem::replace(left, *left - 1) == 0,
                Mode::Chance(chance) => fastrand::f64() < *chance,
            };
        setting.hits += i64::from(strikes);
        strikes.then(|| setting.data.clone())
    }
}

fn parse_mode(mode: &Value) -> Result<Mode> {
    let count = |name: &str, count: &Value| match count.as_exact_i64().map(u64::try_from) {
        Some(Ok(count)) => Ok(count),
        _ => bail!(Code::BadValue, "'{name}' option to 'mode' must be a positive integer"),
    };
    Ok(match mode {
        Value::Missing => bail!(Code::IllegalOperation, "When setting a failpoint, you must supply a 'mode'"),
        Value::String(mode) if *mode == "off" => Mode::Off,
        Value::String(mode) if *mode == "alwaysOn" => Mode::Skip(0),
        Value::String(other) => bail!(Code::BadValue, "unknown mode: {other}"),
        Value::Document(mode) => match mode.first() {
            Some(("times", times)) => Mode::Times(count("times", &times)?),
            Some(("skip", skip)) => Mode::Skip(count("skip", &skip)?),
            Some(("activationProbability", chance)) if chance.is_number() => {
                Mode::Chance(chance.as_f64().unwrap_or(0.0))
            }
            _ => bail!(
                Code::BadValue,
                "'mode' must be one of 'off', 'alwaysOn', '{{times:n}}', '{{skip:n}}' or '{{activationProbability:p}}'"
            ),
        },
        _ => bail!(Code::TypeMismatch, "'mode' must be a string or JSON object"),
    })
}

fn names_command(op: &Operation, data: &Document) -> bool {
    let listed = |name: &str| op.command.name == name || op.command.aliases.contains(&name);
    let commands = data.get_ref("failCommands").as_array();
    let is_given = |field, actual: Option<&str>| {
        data.get_ref(field).as_str().is_none_or(|wanted| Some(wanted) == actual)
    };
    // A handshake names its application in the command itself.
    let introduced =
        op.body.get_ref("client").as_document().and_then(|client| client.get("application").as_document());
    op.command.name != "configureFailPoint"
        && (data.get_ref("failAllCommands").is_truthy()
            || commands.is_some_and(|names| names.iter().filter_map(|name| name.as_str()).any(listed)))
        && is_given("appName", op.client.application_name().or_else(|| introduced?.get("name").as_str()))
        && is_given("namespace", op.namespace().ok().as_ref().map(|namespace| namespace.as_str()))
}

fn disconnect(op: &mut Operation) -> Error {
    op.before_reply = BeforeReply::Disconnect;
    error!(50985, "Failing command via a failpoint")
}

fn code(data: &Document, field: &str) -> Option<Code> {
    data.get_ref(field).as_exact_i32().map(Code)
}

/// `failCommand` and the time-outs, before a command touches its session.
pub fn before_command(op: &mut Operation) -> Result<()> {
    let points = &op.server.fail_points;
    if let Some(data) = points.strike(Point::Command, |data| names_command(op, data)) {
        if data.get_ref("blockConnection").is_truthy() {
            let Some(millis) =
                data.get_ref("blockTimeMS").as_clamped_i64().and_then(|millis| u32::try_from(millis).ok())
            else {
                bail!(Code::InvalidOptions, "must specify 'blockTimeMS' when 'blockConnection' is true")
            };
            let until = Instant::now() + Duration::from_millis(millis.into());
            while let Some(left) = until.checked_duration_since(Instant::now()) {
                op.cx.blocking(|| std::thread::sleep(left.min(Duration::from_millis(5))));
                op.cx.check_now()?;
            }
        }
        if data.get_ref("closeConnection").is_truthy() {
            return Err(disconnect(op));
        }
        op.injected = data.clone();
        if let Some(code) = code(&data, "errorCode") {
            let extra = data.get("errorExtraInfo").into_document().unwrap_or_default();
            return Err(error!(code, "Failing command via 'failCommand' failpoint").with_details(extra));
        }
    }
    if points.strike(Point::NeverTimeOut, |_| true).is_some() {
        op.cx.set_deadline(None);
    }
    let limited = op.cx.deadline().is_some() && op.command.name != "getMore";
    check_time_out(op, limited)
}

fn check_time_out(op: &Operation, limited: bool) -> Result<()> {
    let strikes = op.server.fail_points.strike(Point::AlwaysTimeOut, |_| limited).is_some();
    ensure!(!strikes, Code::MaxTimeMSExpired, "operation exceeded time limit");
    Ok(())
}

/// Once `getMore` holds its cursor.
pub fn after_cursor_checkout(op: &mut Operation) -> Result<()> {
    match op.server.fail_points.strike(Point::GetMore, |_| true) {
        Some(data) if data.get_ref("closeConnection").is_truthy() => Err(disconnect(op)),
        Some(data) => bail!(
            code(&data, "errorCode").unwrap_or(Code::InternalError),
            "Hit the 'failGetMoreAfterCursorCheckout' failpoint"
        ),
        None => check_time_out(op, op.cx.deadline().is_some()),
    }
}

/// Runs a retryable write, and loses its reply or the write itself. A retry of a write that was
/// committed passes untouched.
pub fn around_retryable_write(op: &mut Operation) -> Result<Document> {
    let points = &op.server.fail_points;
    let is_new = |_: &Document| !op.access.has_receipt().unwrap_or(false);
    let Some(data) = points.strike(Point::RetryableWrite, is_new) else { return (op.command.handler)(op) };
    let outcome = match code(&data, "failBeforeCommitExceptionCode") {
        Some(code) => Err(error!(code, "Failing write due to failpoint. The write must not be reflected.")),
        None => (op.command.handler)(op),
    };
    if data.get_ref("closeConnection").as_bool().unwrap_or(true) { Err(disconnect(op)) } else { outcome }
}
