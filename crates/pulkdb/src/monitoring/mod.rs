//! Watching the server work: counters, the log of slow operations, the profiler and Prometheus.

pub mod counters;
pub mod profiler;
pub mod prometheus;
pub mod sizes;
pub mod status;

use pulkdb_value::{Document, Result};
use tracing::{debug, info};

use crate::dispatch::{Operation, redacted};
use crate::parameters::Parameter;

/// The command's kind as `currentOp` and the profiler name it, and the collection that it is about.
pub fn classify(body: &Document) -> (&'static str, Option<&str>) {
    let Some(first) = body.elements().next() else { return ("command", None) };
    let kind = match first.name() {
        "getMore" => return ("getmore", body.get_ref("collection").as_str()),
        "find" => "query",
        "insert" => "insert",
        "update" => "update",
        "delete" => "remove",
        _ => "command",
    };
    (kind, first.value().as_str())
}

/// The number of documents in a reply's batch, if it has one.
fn returned(reply: &Document) -> Option<usize> {
    Some(reply.get_ref("cursor").as_document()?.iter().find_map(|(_, batch)| batch.as_array())?.len())
}

/// Takes note of a command that has run.
pub fn observe(op: &Operation, result: &Result<Document>) {
    let (elapsed, server) = (op.cx.started().elapsed(), op.server);
    server.counters.count(op, result.is_ok(), elapsed);
    if op.command.name == "dropDatabase" && result.is_ok() {
        server.counters.forget_database(op.database);
        server.profiler.forget_database(op.database);
    }
    // A `getMore` that found nothing spent its time waiting, as it was asked to.
    let awaited =
        || op.command.name == "getMore" && result.as_ref().is_ok_and(|reply| returned(reply) == Some(0));
    let slow = elapsed >= server.profiler.slow_threshold() && !awaited() && server.profiler.samples();
    macro_rules! entry {
        ($level:ident, $message:literal) => {
            $level!(
                target: "command",
                db = op.database,
                appName = op.client.application_name(),
                command = %redacted(op.body),
                planSummary = op.access.examined().plan_summary(),
                keysExamined = op.access.examined().keys(),
                docsExamined = op.access.examined().documents(),
                errCode = result.as_ref().err().map(|error| error.code().0),
                reslen = result.as_ref().ok().map(Document::size),
                connectionId = op.client.id,
                durationMillis = elapsed.as_millis() as u64,
                $message
            )
        };
    }
    if slow && !server.parameters.is_on(Parameter::Quiet) {
        entry!(info, "Slow query");
    } else if server.parameters.is_on(Parameter::LogLevel) {
        entry!(debug, "Command");
    }
    server.profiler.record(op, result, elapsed, slow);
}
