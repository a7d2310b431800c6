//! Runs one command: finds its row, checks what every command shares, calls its handler.

mod command;
mod concern;
mod data;
mod generic;
mod operation;
mod redact;
mod weight;

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use pulkdb_value::{
    Array, Binary, Code, Context, Document, DocumentBuilder, Error, Namespace, Reservation, Result, Value,
    ValueRef, bail, doc, ensure, error,
};
use pulkdb_wire::{MAX_MESSAGE_SIZE, Message};

pub use command::{Access, Command, Handler, ReadConcerns};
pub use concern::{Level, ReadConcern, WriteConcern, write_concern_error};
pub use data::{Ending, check_hint, collection_name};
pub use generic::{Api, Generic, SessionId, is_generic, session_id, uuid};
pub use operation::{BeforeReply, Operation};
pub use redact::redacted;

pub use crate::commands::all as commands;
pub use crate::stages::names as server_stages;

use crate::client::{Client, Running};
use crate::parameters::Parameter;
use crate::state::State;
use crate::{auth, commands, fail_points, monitoring, net, sessions};

/// A reply is the fields of `document` and then those of `trailer`. They meet only in the socket, so
/// a large document is never copied to add `ok`.
pub struct Reply {
    pub document: Document,
    pub trailer: Document,
    pub before: BeforeReply,
}

impl Reply {
    pub fn failure(error: &Error) -> Self {
        let mut document = DocumentBuilder::new();
        error.append_to(document.push("ok", 0.0));
        Self { document: document.finish(), trailer: Document::new(), before: BeforeReply::Nothing }
    }

    pub fn succeeded(&self) -> bool {
        self.trailer.contains("ok")
    }
}

pub fn run(server: &Arc<State>, client: &Arc<Client>, message: &Message) -> Reply {
    let reply = contain_panic(&message.body, || match begin(server, client, message) {
        Ok(mut op) => {
            let result = admit(&mut op).and_then(|()| execute(&mut op));
            finish(op, result)
        }
        Err(error) => Reply::failure(&error),
    });
    *client.running.lock() = None;
    reply
}

/// Runs a command for the server itself, which needs no privilege and need not be primary.
pub(crate) fn run_as_server(server: &Arc<State>, message: &Message) -> Result<Document> {
    let nobody = Arc::new(Client::new(0, -1, None));
    execute(&mut begin(server, &nobody, message)?)
}

/// A panic costs this request and nothing else.
fn contain_panic(body: &Document, attempt: impl FnOnce() -> Reply) -> Reply {
    panic::catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|panic| {
        let cause =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let cause = cause.unwrap_or("unknown");
        tracing::error!(target: "command", cause, command = %redacted(body), "A command panicked");
        Reply::failure(&error!(Code::InternalError, "This is a bug in pulkdb: {cause}"))
    })
}

fn begin<'a>(server: &'a Arc<State>, client: &'a Arc<Client>, message: &'a Message) -> Result<Operation<'a>> {
    let name = message.body.names().next().unwrap_or_default();
    let Some(command) = commands::find(server, name) else {
        bail!(Code::CommandNotFound, "no such command: '{name}'")
    };
    let generic = Generic::parse(&message.body, command.parsed_as)?;

    client.kill.reset();
    ensure!(!server.clients.are_shutting_down(), Code::ShutdownInProgress, "The server is shutting down");
    let mut cx = Context::new(Some(client.kill.clone()), net::step_aside).drawing_on(&server.pool);
    cx.set_deadline(generic.max_time.map(|limit| cx.started() + limit));
    if server.store.is_remote() {
        cx.blocking(|| ());
    }
    Ok(Operation {
        server,
        client,
        command,
        database: generic.database,
        body: &message.body,
        sequences: &message.sequences,
        generic,
        cx,
        access: pulkdb_engine::Access::new(server.engine.clone()),
        explain: None,
        rights: None,
        trailer: Document::new(),
        committed: None,
        before_reply: BeforeReply::Nothing,
        injected: Document::new(),
        reads_change_stream: false,
    })
}

/// Refuses what the command's row does not allow.
fn admit(op: &mut Operation) -> Result<()> {
    let (command, name, database) = (op.command, op.command.name, op.database);
    check_api(op)?;
    // Commands on a collection have their own words for this.
    let names_collection =
        matches!(command.access, Access::Collection(_)) || command.read_concerns != ReadConcerns::Local;
    ensure!(
        names_collection || Namespace::is_valid_database(database),
        Code::InvalidNamespace,
        "Invalid database name: '{database}'"
    );
    auth::authorize(op)?;
    let generic = &op.generic;
    if generic.in_transaction {
        ensure!(
            command.in_transactions,
            Code::OperationNotSupportedInTransaction,
            "Cannot run '{name}' in a multi-document transaction.{}",
            if name == "count" {
                " Please see http://dochub.mongodb.org/core/transaction-count for a recommended alternative."
            } else {
                ""
            }
        );
    } else {
        ensure!(
            generic.txn_number.is_none() || command.retryable,
            50768,
            "txnNumber may only be provided for multi-document transactions and retryable write commands. \
             autocommit:false was not provided, and {name} is not a retryable write command."
        );
        generic.read_concern.map_or(Ok(()), |concern| check_read_concern(command, &concern))?;
    }
    ensure!(
        !command.admin_only || database == "admin",
        Code::Unauthorized,
        "{name} may only be run against the admin database."
    );
    ensure!(
        generic.write_concern.is_none() || command.writes,
        Code::InvalidOptions,
        "Command does not support writeConcern"
    );
    check_primary(op)
}

fn check_api(op: &Operation) -> Result<()> {
    let (api, command) = (op.generic.api, op.command);
    ensure!(
        command.stable || api.strict != Some(true),
        Code::APIStrictError,
        "Provided apiStrict:true, but the command {} is not in API Version 1. Information on supported commands and \
         migrations in API Version 1 can be found at https://dochub.mongodb.org/core/manual-versioned-api.",
        command.name
    );
    let required =
        op.server.parameters.is_on(Parameter::RequireApiVersion) && !matches!(command.access, Access::Anyone);
    ensure!(
        api.versioned || !required,
        498870,
        "The apiVersion parameter is required, please configure your MongoClient's API version"
    );
    Ok(())
}

fn check_read_concern(command: &Command, concern: &ReadConcern) -> Result<()> {
    let cause = match (concern.level, command.read_concerns) {
        (None | Some(Level::Local), _) | (_, ReadConcerns::All) => return Ok(()),
        (_, ReadConcerns::Local) => "read concern not supported",
        (Some(Level::Snapshot), ReadConcerns::AllButSnapshot) => "read concern snapshot not supported",
        (_, ReadConcerns::AllButSnapshot) => return Ok(()),
    };
    Err(error!(Code::InvalidOptions, "{cause}").context(format_args!(
        "Command {} does not support {}",
        command.name,
        concern.shown()
    )))
}

/// A member of a replica set serves no data until the set is initiated.
fn check_primary(op: &Operation) -> Result<()> {
    let reads = op.command.read_concerns != ReadConcerns::Local;
    if !(reads || op.command.writes) || op.server.topology.is_primary() {
        return Ok(());
    }
    let error = match (reads, op.generic.secondary_ok) {
        (false, _) => error!(Code::NotWritablePrimary, "not primary"),
        (true, false) => error!(Code::NotPrimaryNoSecondaryOk, "not primary and secondaryOk=false"),
        (true, true) => error!(Code::NotPrimaryOrSecondary, "node is not in primary or recovering state"),
    };
    Err(error.with_details(doc! { "topologyVersion": op.server.topology.version() }))
}

/// Calls the handler of a command that has been admitted. Whatever surrounds every handler belongs here.
fn execute(op: &mut Operation) -> Result<Document> {
    let session = op.generic.session.map(|id| op.session_key(id));
    let running = Running {
        id: 0,
        body: op.body.clone(),
        started: op.cx.started(),
        session,
        transaction_started: None,
    };
    *op.client.running.lock() = Some(running);
    op.access.bypass_validation =
        op.command.writes && op.body.get_ref("bypassDocumentValidation").is_truthy();
    op.cx.clock_offset = op.server.engine.clock_offset();
    fail_points::before_command(op)?;
    let (_current, mut parsed) = (op.cx.enter(), Reservation::default());
    parsed.set(weight::weight(op.body, op.sequences))?;
    sessions::transaction::run(op, session)
}

fn finish(mut op: Operation, result: Result<Document>) -> Reply {
    let result = result.and_then(|document| match document.size() {
        size if size > MAX_MESSAGE_SIZE - 4096 => {
            bail!(Code::BSONObjectTooLarge, "The reply of {size} bytes is too large")
        }
        _ => Ok(document),
    });
    apply_write_concern(&mut op, result.is_ok());
    monitoring::observe(&op, &result);
    let trailer = trailer(&op, result.as_ref().err());
    match result {
        Ok(document) => Reply { document, trailer, before: op.before_reply },
        Err(error) => Reply { trailer, before: op.before_reply, ..Reply::failure(&error) },
    }
}

/// What follows the handler's fields: `ok`, the labels and the cluster time.
fn trailer(op: &Operation, failure: Option<&Error>) -> Document {
    static NO_SIGNATURE: LazyLock<Document> =
        LazyLock::new(|| doc! { "hash": Binary::new(0, &[0; 20]), "keyId": 0_i64 });
    let mut trailer = DocumentBuilder::with_capacity(144);
    trailer.push("ok", (failure.is_none() && !op.trailer.contains("ok")).then_some(1.0)).append(&op.trailer);
    let concern = op.trailer.get_ref("writeConcernError").as_document();
    if failure.map_or(concern.is_some(), |failure| failure.labels().is_empty()) {
        let concern = concern.and_then(|error| error.get("code").as_exact_i32()).map(Code);
        let labels = op.injected.get("errorLabels").into_array();
        let labels = labels.unwrap_or_else(|| {
            Array::from_iter(sessions::error_labels(op, failure.map(Error::code), concern))
        });
        trailer.push("errorLabels", (!labels.is_empty()).then_some(labels));
    }
    let now = op.server.engine.cluster_time();
    trailer.push_document("$clusterTime", |time| {
        _ = time.push("clusterTime", ValueRef::Timestamp(now.0)).push("signature", &*NO_SIGNATURE)
    });
    trailer.push("operationTime", ValueRef::Timestamp(op.access.committed().unwrap_or(now).0));
    trailer.finish()
}

fn apply_write_concern(op: &mut Operation, succeeded: bool) {
    let concern = op.generic.write_concern.as_deref();
    if let Some(Err(error)) = concern.filter(|_| succeeded).map(WriteConcern::check_satisfiable) {
        op.trailer = op.trailer.with("writeConcernError", write_concern_error(&error));
    }
    if let injected @ Value::Document(_) = op.injected.get("writeConcernError") {
        op.trailer = op.trailer.with("writeConcernError", injected);
    }
    if let (Some(position), BeforeReply::Nothing) = (op.committed.max(op.access.committed()), op.before_reply)
        && concern.map_or_else(|| op.server.durable_by_default.load(Relaxed), WriteConcern::is_durable)
    {
        op.before_reply = BeforeReply::Durable(position);
    }
}
