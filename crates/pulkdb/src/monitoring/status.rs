//! `serverStatus`, `top` and `queryPlanReport`.

use std::time::Duration;

use pulkdb_value::arguments::Flag;
use pulkdb_value::{Array, Document, DocumentBuilder, Result, Value, arguments, array, doc, time};

use super::counters::{KINDS, Timed, Totals, latency_group};
use crate::auth::Action;
use crate::commands::hello;
use crate::dispatch::{Command, Operation};
use crate::state::State;
use crate::{MONGODB_VERSION, VERSION, host, sessions};

pub const COMMANDS: &[Command] = &[
    Command::new("serverStatus", server_status).needs_on_cluster(&[Action::ServerStatus]),
    Command::new("top", top).needs_on_cluster(&[Action::Top]).admin_only(),
    Command::new("queryPlanReport", query_plan_report)
        .needs_on_cluster(&[Action::QueryStatsRead])
        .admin_only(),
];

type Section = fn(&State, &Totals) -> Document;

pub const SECTIONS: &[(&str, Section)] = &[
    ("asserts", asserts),
    ("connections", connections),
    (
        "extra_info",
        |_, _| doc! { "note": "fields vary by platform", "page_faults": host::process().page_faults },
    ),
    ("globalLock", global_lock),
    (
        "logicalSessionRecordCache",
        |server, _| doc! { "activeSessionsCount": Value::count(server.sessions.list().len()) },
    ),
    ("network", network),
    ("opLatencies", latencies),
    ("opcounters", operations),
    ("storageEngine", storage_engine),
    ("transactions", transactions),
    ("mem", memory),
    ("metrics", metrics),
    ("pulkdb", store),
];

fn server_status(op: &mut Operation) -> Result<Document> {
    let (server, uptime) = (op.server, op.server.started.elapsed());
    let is_wanted = |name| {
        op.body.get_ref(name).is_truthy() || !op.body.contains(name) && !op.body.get_ref("none").is_truthy()
    };
    let mut reply = DocumentBuilder::new();
    reply.push("host", server.host_name()).push("version", MONGODB_VERSION).push("process", "mongod");
    reply
        .push("service", array!["shard"])
        .push("pid", i64::from(std::process::id()))
        .push("uptime", uptime.as_secs() as f64);
    reply.push("uptimeMillis", uptime.as_millis() as i64).push("uptimeEstimate", uptime.as_secs() as i64);
    reply.push("localTime", Value::Date(time::now()));
    let totals = server.counters.totals();
    for (name, section) in SECTIONS.iter().filter(|(name, _)| is_wanted(name)) {
        reply.push(name, section(server, &totals));
    }
    if server.topology.set_name.is_some() && is_wanted("repl") {
        let member = [
            "topologyVersion",
            "hosts",
            "setName",
            "setVersion",
            "isWritablePrimary",
            "secondary",
            "primary",
            "me",
            "electionId",
        ];
        let described = hello::describe(server, op.client, "isWritablePrimary")?;
        reply.push(
            "repl",
            described.elements().filter(|field| member.contains(&field.name())).collect::<Document>(),
        );
    }
    Ok(reply.finish())
}

fn asserts(_: &State, totals: &Totals) -> Document {
    let failed = totals.commands.values().map(|(_, failed)| failed).sum();
    doc! { "regular": 0, "warning": 0, "msg": 0, "user": Value::integer(failed), "rollovers": 0 }
}

fn active(server: &State) -> usize {
    server.clients.all().iter().filter(|client| client.running.lock().is_some()).count()
}

fn connections(server: &State, _: &Totals) -> Document {
    let current = server.clients.all().len();
    doc! {
        "current": Value::count(current),
        "available": Value::count(server.config.max_connections.saturating_sub(current)),
        "totalCreated": Value::integer(server.clients.created() as i64),
        "active": Value::count(active(server)),
    }
}

/// There is no global lock, so nobody queues for it.
fn global_lock(server: &State, _: &Totals) -> Document {
    doc! {
        "totalTime": server.started.elapsed().as_micros() as i64,
        "currentQueue": doc! { "total": 0, "readers": 0, "writers": 0 },
        "activeClients": doc! { "total": Value::count(active(server)), "readers": 0, "writers": 0 },
    }
}

fn network(server: &State, totals: &Totals) -> Document {
    let requests: i64 = totals.commands.values().map(|(runs, _)| runs.count).sum();
    doc! { "bytesIn": server.counters.bytes_in.get(), "bytesOut": server.counters.bytes_out.get(), "numRequests": requests }
}

fn micros(time: Duration) -> i64 {
    time.as_micros() as i64
}

fn latencies(_: &State, totals: &Totals) -> Document {
    let mut groups =
        [("reads", Timed::default()), ("writes", Timed::default()), ("commands", Timed::default())];
    for (name, (runs, _)) in &totals.commands {
        groups[latency_group(name)].1.add(*runs);
    }
    groups
        .into_iter()
        .map(|(name, runs)| (name, doc! { "latency": micros(runs.time), "ops": runs.count }))
        .collect()
}

fn operations(_: &State, totals: &Totals) -> Document {
    KINDS
        .map(|kind| if kind == "remove" { "delete" } else { kind })
        .into_iter()
        .zip(totals.operations)
        .collect()
}

fn storage_engine(server: &State, _: &Totals) -> Document {
    doc! {
        "name": server.store.name(),
        "supportsCommittedReads": true,
        "supportsSnapshotReadConcern": true,
        "readOnly": false,
        "persistent": server.store.is_persistent(),
    }
}

fn transactions(server: &State, _: &Totals) -> Document {
    let in_command = server
        .clients
        .all()
        .iter()
        .filter(|client| client.running.lock().as_ref().is_some_and(|op| op.transaction_started.is_some()))
        .count();
    let (active, idle) = (in_command as i64, sessions::transaction::idle(server).len() as i64);
    let (started, committed) =
        (server.counters.transactions_started.get(), server.counters.transactions_committed.get());
    doc! {
        "currentActive": active,
        "currentInactive": idle,
        "currentOpen": active + idle,
        "totalAborted": (started - committed - active - idle).max(0),
        "totalCommitted": committed,
        "totalStarted": started,
    }
}

fn memory(_: &State, _: &Totals) -> Document {
    let process = host::process();
    let megabytes = |bytes: u64| Value::integer((bytes >> 20) as i64);
    doc! { "bits": usize::BITS as i32, "resident": megabytes(process.resident), "virtual": megabytes(process.mapped), "supported": true }
}

fn metrics(server: &State, totals: &Totals) -> Document {
    let counts = |name| {
        let (runs, failed) = totals.commands.get(name).copied().unwrap_or_default();
        (name, doc! { "failed": failed, "total": runs.count })
    };
    let mut names: Vec<_> = crate::commands::all().map(|command| command.name).collect();
    names.sort_unstable();
    doc! {
        "commands": names.into_iter().map(counts).collect::<Document>(),
        "cursor": doc! { "open": doc! { "total": server.engine.cursors.count() as i64 } },
        "queryExecutor": doc! { "scanned": totals.keys_examined, "scannedObjects": totals.documents_examined },
    }
}

fn store(server: &State, _: &Totals) -> Document {
    let figures = server.store.statistics();
    doc! {
        "version": VERSION,
        "commits": figures.commits as i64,
        "conflicts": figures.conflicts as i64,
        "checkpoints": figures.checkpoints as i64,
        "cacheBytes": figures.cache_bytes as i64,
        "dirtyBytes": figures.dirty_bytes as i64,
        "diskBytes": figures.disk_bytes as i64,
        "logBytes": figures.log_bytes as i64,
    }
}

fn top(op: &mut Operation) -> Result<Document> {
    let (txn, mut collections) = (op.access.read()?, op.server.counters.collections());
    collections.sort_by(|a, b| a.0.cmp(&b.0));
    let show =
        |runs: Timed| doc! { "time": Value::integer(micros(runs.time)), "count": Value::integer(runs.count) };
    let mut totals = DocumentBuilder::new();
    totals.push("note", "all times in microseconds");
    for (namespace, used) in collections {
        let [insert, queries, update, remove, getmore, commands] = used.by_kind.map(show);
        let [mut reads, mut writes, others, in_transactions] = used.latencies.map(|latencies| latencies.runs);
        reads.add(others);
        writes.add(in_transactions);
        let mut total = reads;
        total.add(writes);
        let entry = doc! {
            "total": show(total), "readLock": show(reads), "writeLock": show(writes), "queries": queries,
            "getmore": getmore, "insert": insert, "update": update, "remove": remove, "commands": commands,
        };
        totals.push(namespace.as_str(), txn.collection(&namespace)?.map(|_| entry));
    }
    Ok(doc! { "totals": totals.finish() })
}

fn query_plan_report(op: &mut Operation) -> Result<Document> {
    arguments! { struct Report { reset: Flag } }
    let (shapes, uncounted) = op.server.engine.usage.report(op.arguments::<Report>()?.reset.0);
    Ok(doc! { "shapes": Array::from_iter(shapes), "uncounted": uncounted })
}
