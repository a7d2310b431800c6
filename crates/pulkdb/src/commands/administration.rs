//! Commands on the process: its log, and stopping it.

use pulkdb_value::arguments::Flag;
use pulkdb_value::{Array, Code, Document, Result, Str, Value, arguments, array, bail, doc, ensure, error};
use tracing::Level;

use crate::auth::Action;
use crate::dispatch::{BeforeReply, Command, Operation};
use crate::log;

pub const COMMANDS: &[Command] = &[
    Command::new("getLog", get_log).needs_on_cluster(&[Action::GetLog]).admin_only(),
    Command::new("logRotate", log_rotate).needs_on_cluster(&[Action::LogRotate]).admin_only(),
    Command::new("shutdown", shutdown).needs_on_cluster(&[Action::Shutdown]).admin_only(),
];

fn get_log(op: &mut Operation) -> Result<Document> {
    arguments! { struct GetLog { get_log: Str } }
    let (lines, total) = match op.arguments::<GetLog>()?.get_log.as_str() {
        "*" => return Ok(doc! { "names": array!["global", "startupWarnings"] }),
        "global" => log::recent(),
        "startupWarnings" => {
            let line = |warning| log::json_line(Level::WARN, "control", warning, serde_json::Map::new());
            let lines = Vec::from_iter(op.server.startup_warnings().map(line));
            let total = lines.len() as u64;
            (lines, total)
        }
        name => bail!(Code::OperationFailed, "No log named '{name}'"),
    };
    Ok(doc! { "totalLinesWritten": Value::integer(total as i64), "log": Array::from_iter(lines) })
}

fn log_rotate(op: &mut Operation) -> Result<Document> {
    op.no_arguments()?;
    let known = op.subject().as_str().is_none_or(|name| name == "server");
    ensure!(known, Code::NoSuchKey, "Log rotation failed due to one or more errors");
    op.cx
        .blocking(log::rotate)
        .map_err(|error| error!(Code::OperationFailed, "Log rotation failed: {error}"))?;
    Ok(doc! {})
}

/// There is no secondary to wait for, so every shutdown is prompt. As with mongod, the client gets no reply.
fn shutdown(op: &mut Operation) -> Result<Document> {
    arguments! { struct Shutdown { _force: Flag, _timeout_secs: Option<u64> } }
    op.arguments::<Shutdown>()?;
    ensure!(
        op.server.config.auth || op.client.is_local(),
        Code::Unauthorized,
        "shutdown must run from localhost when running db without auth"
    );
    op.before_reply = BeforeReply::Disconnect;
    op.server.stopper.stop();
    Ok(doc! {})
}
