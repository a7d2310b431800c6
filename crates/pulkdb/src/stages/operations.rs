//! What is running: the `$currentOp` stage, and the `currentOp` and `killOp` commands.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use pulkdb_pipeline::{ParseContext, Stage, StageKind, Trait, cursors};
use pulkdb_value::{
    Array, Code, Document, DocumentBuilder, Result, Value, arguments, bail, doc, ensure, time,
};

use super::Host;
use crate::auth::{Action, Kind, Resource, opener};
use crate::client::{Client, Running};
use crate::dispatch::{Command, Operation, is_generic, redacted};
use crate::monitoring;
use crate::sessions::{self, Owner};
use crate::state::State;

pub const STAGES: &[StageKind] = &[StageKind::new(
    "$currentOp",
    current_op_stage,
    &[Trait::Generates, Trait::Collectionless, Trait::NotInTransaction, Trait::NotStrict, Trait::LocalRead],
)];

// Without the privilege, a user still sees and stops their own operations.
pub const COMMANDS: &[Command] = &[
    Command::new("currentOp", current_op).for_any_user().admin_only(),
    Command::new("killOp", kill_op).for_any_user().admin_only(),
];

#[derive(Clone, Copy)]
struct Listing {
    /// `None` for everybody's.
    owner: Option<Owner>,
    idle_connections: bool,
    idle_sessions: bool,
    idle_cursors: bool,
}

fn current_op_stage(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Value::Document(options) = argument else {
        bail!(
            Code::FailedToParse,
            "$currentOp options must be specified in an object, but found: {}",
            argument.kind()
        )
    };
    ensure!(
        context.namespace.database() == "admin" && context.is_collectionless(),
        Code::InvalidNamespace,
        "$currentOp must be run against the 'admin' database with {{aggregate: 1}}"
    );
    for (name, value) in options.iter() {
        let known = [
            "allUsers",
            "idleConnections",
            "idleSessions",
            "idleCursors",
            "localOps",
            "truncateOps",
            "targetAllNodes",
            "backtrace",
        ];
        ensure!(
            known.contains(&name),
            Code::FailedToParse,
            "Unrecognized option '{name}' in $currentOp stage."
        );
        ensure!(
            value.as_bool().is_some(),
            Code::FailedToParse,
            "The '{name}' parameter of the $currentOp stage must be a boolean value, but found: {}",
            value.kind()
        );
    }
    let (host, is_on) = (Host::of(context)?, |name| options.get_ref(name).is_truthy());
    ensure!(
        !is_on("targetAllNodes"),
        Code::FailedToParse,
        "The 'targetAllNodes' parameter of the $currentOp stage is not supported on unsharded deployments"
    );
    let listing = Listing {
        owner: (!is_on("allUsers")).then_some(host.owner),
        idle_connections: is_on("idleConnections"),
        idle_sessions: is_on("idleSessions") || !options.contains("idleSessions"),
        idle_cursors: is_on("idleCursors"),
    };
    Stage::generator("$currentOp", argument, move |_| Ok(cursors::rows(listing.collect(&host.server))))
}

fn current_op(op: &mut Operation) -> Result<Document> {
    let own = op.body.get_ref("$ownOps").is_truthy();
    if !own {
        op.require(Action::Inprog, Resource::Cluster)?;
    }
    let all = op.body.get_ref("$all").is_truthy();
    let listing = Listing {
        owner: own.then(|| op.owner()),
        idle_connections: all,
        idle_sessions: true,
        idle_cursors: false,
    };
    let is_condition = |name: &str| !is_generic(name) && !matches!(name, "$ownOps" | "$all" | "$truncateOps");
    let conditions: Document =
        op.body.elements().skip(1).filter(|field| is_condition(field.name())).collect();
    let kept = op.matching(listing.collect(op.server), &conditions, &op.environment(&op.access.read()?))?;
    Ok(
        doc! { "inprog": Array::from_iter(kept), "fsyncLock": op.server.engine.are_writes_locked().then_some(true) },
    )
}

fn kill_op(op: &mut Operation) -> Result<Document> {
    let given = op.body.get("op");
    ensure!(!given.is_missing(), Code::NoSuchKey, "Missing expected field \"op\"");
    ensure!(
        given.is_number(),
        Code::TypeMismatch,
        "Expected field \"op\" to have numeric type, but found {}",
        given.kind()
    );
    let id = arguments::exact_integer("op", given).map_err(|fault| fault.with_code(Code::BadValue))?;
    ensure!(i32::try_from(id).is_ok(), 26823, "invalid op : {id}. Op ID cannot be represented with 32 bits");
    for client in op.server.clients.all() {
        let chosen = |running: &Running| running.id != 0 && i64::from(running.id) == id;
        if client.running.lock().as_ref().is_some_and(chosen) && owner_of(op.server, &client) != op.owner() {
            op.require(Action::Killop, Resource::Cluster)?;
        }
        client.kill_if(chosen);
    }
    Ok(doc! { "info": "attempting to kill op" })
}

fn owner_of(server: &State, client: &Client) -> Owner {
    sessions::owner(client.login.user().filter(|_| server.config.auth).as_ref())
}

impl Listing {
    fn collect(self, server: &State) -> Vec<Document> {
        static LAST_ID: AtomicI32 = AtomicI32::new(0);
        let is_listed = |owner: Owner| self.owner.is_none_or(|wanted| wanted == owner);
        let start = |kind: &str| {
            let mut entry = DocumentBuilder::new();
            entry.push("type", kind).push("host", server.host_name());
            entry
        };
        let mut entries = Vec::new();
        for client in server.clients.all().iter().filter(|client| is_listed(owner_of(server, client))) {
            let running = client.running.lock().as_mut().map(|running| {
                if running.id == 0 {
                    running.id = LAST_ID.fetch_add(1, Relaxed) % i32::MAX + 1;
                }
                running.clone()
            });
            if running.is_some() || self.idle_connections {
                entries.push(describe(start("op"), client, running));
            }
        }
        for (key, number, age) in sessions::transaction::idle(server) {
            if self.idle_sessions && is_listed(key.owner) {
                let mut entry = start("idleSession");
                entry
                    .push("desc", "inactive transaction")
                    .push("lsid", key.to_document())
                    .push("active", false);
                entry.push("transaction", transaction(Value::Long(number), age));
                entries.push(entry.finish());
            }
        }
        for (id, cursor) in server.engine.cursors.idle() {
            if self.idle_cursors && is_listed(sessions::owner(opener(&cursor))) {
                let mut entry = start("idleCursor");
                let details = doc! { "cursorId": id, "noCursorTimeout": cursor.never_expires, "awaitData": cursor.awaits_data };
                entry.push("ns", cursor.namespace).push("cursor", details);
                entries.push(entry.finish());
            }
        }
        entries
    }
}

fn transaction(number: Value, age: Duration) -> Document {
    doc! { "parameters": doc! { "txnNumber": number, "autocommit": false }, "timeOpenMicros": age.as_micros() as i64 }
}

fn describe(mut entry: DocumentBuilder, client: &Client, running: Option<Running>) -> Document {
    entry.push("desc", format!("conn{}", client.id)).push("connectionId", Value::integer(client.id as i64));
    entry.push("client", client.remote()).push("appName", client.application_name());
    entry.push("clientMetadata", client.metadata.get()).push("active", running.is_some());
    entry.push("currentOpTime", time::iso(time::now()));
    entry.push(
        "effectiveUsers",
        client.login.user().map(|user| pulkdb_value::array![user.to_document(Kind::User)]),
    );
    let Some(Running { id, body, started, session, transaction_started }) = running else {
        return entry.finish();
    };
    let (kind, collection) = monitoring::classify(&body);
    let database = body.get_ref("$db").as_str().unwrap_or_default();
    entry.push("opid", id).push("lsid", session.map(|key| key.to_document()));
    entry.push("transaction", transaction_started.map(|at| transaction(body.get("txnNumber"), at.elapsed())));
    entry
        .push("secs_running", started.elapsed().as_secs() as i64)
        .push("microsecs_running", started.elapsed().as_micros() as i64);
    entry.push("op", kind).push("ns", format!("{database}.{}", collection.unwrap_or("$cmd")));
    entry.push("command", redacted(&body));
    entry.finish()
}
