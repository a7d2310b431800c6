//! `explain`: runs another command's handler, which then describes its plan.

use pulkdb_engine::{Access, Verbosity};
use pulkdb_value::arguments::bad_enumeration;
use pulkdb_value::{Code, Document, DocumentBuilder, Result, Str, arguments, bail, doc, ensure};

use crate::dispatch::{BeforeReply, Command, Generic, Operation};
use crate::{MONGODB_VERSION, auth, host};

// It needs whatever the explained command needs.
pub const COMMANDS: &[Command] =
    &[Command::new("explain", explain).authorized_by(|_| Ok(())).reads_without_snapshot().stable()];

fn explain(op: &mut Operation) -> Result<Document> {
    arguments! { struct Explain { explain: Document, verbosity: Str = "allPlansExecution".into() } }
    let Explain { explain: body, verbosity } = op.arguments()?;
    let verbosity = match verbosity.as_str() {
        "queryPlanner" => Verbosity::QueryPlanner,
        "executionStats" => Verbosity::ExecutionStats,
        "allPlansExecution" => Verbosity::AllPlansExecution,
        other => return Err(bad_enumeration("explain.verbosity", other)),
    };
    let name = body.names().next().unwrap_or_default();
    let Some(command) = super::find(op.server, name) else {
        bail!(Code::CommandNotFound, "Explain failed due to unknown command: {name}")
    };
    ensure!(command.explainable, Code::IllegalOperation, "Cannot explain cmd: {}", command.name);
    if let Some(inner) = body.get_ref("$db").as_str().filter(|inner| *inner != op.database) {
        bail!(
            Code::InvalidNamespace,
            "Mismatched $db in explain command. Expected {} but got {inner}",
            op.database
        );
    }
    let body = body.with("$db", op.database);
    let mut inner = Operation {
        command,
        generic: Generic::parse(&body, command.parsed_as)?,
        body: &body,
        sequences: &[],
        cx: std::mem::take(&mut op.cx),
        access: Access::new(op.server.engine.clone()),
        explain: Some(verbosity),
        rights: None,
        trailer: Document::new(),
        injected: Document::new(),
        before_reply: BeforeReply::Nothing,
        ..*op
    };
    let plan = auth::authorize(&mut inner).and_then(|()| (command.handler)(&mut inner));
    op.cx = inner.cx;
    Ok(reply(op, &body, &plan?))
}

/// A command's plan with what every explanation has around it.
pub fn reply(op: &Operation, body: &Document, plan: &Document) -> Document {
    let server = doc! { "host": host::kernel().host_name, "port": i32::from(op.server.port()), "version": MONGODB_VERSION };
    let mut reply = DocumentBuilder::new();
    reply.push("explainVersion", "1").append(plan).push("command", body).push("serverInfo", server);
    reply.finish()
}
