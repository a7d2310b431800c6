//! The handshake, and the streaming `hello` with which drivers watch the server.

use std::time::Duration;

use pulkdb_value::arguments::{Exact, Flag, check_range, wrong_type};
use pulkdb_value::{
    Array, Code, Document, DocumentBuilder, MAX_DOCUMENT_SIZE, Result, Str, Type, Value, arguments, array,
    bail, doc, ensure, time,
};
use pulkdb_wire::{Compressor, MAX_MESSAGE_SIZE};

use super::authentication;
use crate::client::Client;
use crate::dispatch::{BeforeReply, Command, Operation};
use crate::parameters::Parameter;
use crate::state::State;
use crate::topology::{ELECTION_ID, op_time, wall_time};

pub const COMMANDS: &[Command] = &[
    // A `ping` outside the Stable API, with which drivers test `apiStrict`.
    Command::new("testVersion2", ping).for_any_user().test_only(),
    Command::new("hello", |op| hello(op, "isWritablePrimary")).for_anyone().stable(),
    Command::new("isMaster", |op| hello(op, "ismaster"))
        .aliases(&["ismaster"])
        .parsed_as("hello")
        .for_anyone(),
    Command::new("ping", ping).for_anyone().stable(),
];

pub(super) const MAX_WRITE_BATCH_SIZE: usize = 100_000;
/// That of MongoDB 8.3.
const MAX_WIRE_VERSION: i32 = 28;

arguments! {
    struct Hello {
        client: Option<Document>,
        compression: Option<Vec<Str>>,
        hello_ok: Flag,
        topology_version: Option<TopologyVersion>,
        max_await_time as "maxAwaitTimeMS": Option<Exact>,
        sasl_supported_mechs: Value = Value::Missing,
        speculative_authenticate: Option<Document>,
    }

    struct TopologyVersion { process_id: Value, counter: i64 }
}

fn ping(op: &mut Operation) -> Result<Document> {
    op.no_arguments().map(|()| doc! {})
}

fn hello(op: &mut Operation, primary_field: &'static str) -> Result<Document> {
    let Hello {
        client,
        compression,
        hello_ok,
        topology_version,
        max_await_time,
        sasl_supported_mechs,
        speculative_authenticate,
    } = op.lenient_arguments()?;
    record_metadata(op.client, client)?;
    match (topology_version, max_await_time) {
        (Some(version), Some(Exact(millis))) => {
            let patience =
                Duration::from_millis(check_range("maxAwaitTimeMS", millis, 0, i32::MAX.into())? as u64);
            if is_current(op.server, &version)? {
                op.before_reply =
                    BeforeReply::TopologyChange { counter: version.counter, patience, primary_field };
            }
        }
        (Some(_), None) => bail!(31368, "A request with a 'topologyVersion' must include 'maxAwaitTimeMS'"),
        (None, Some(_)) => bail!(31368, "A request with 'maxAwaitTimeMS' must include a 'topologyVersion'"),
        (None, None) => {}
    }

    let enabled = |name: &Str| {
        Compressor::named(name).is_some_and(|codec| op.server.config.compressors.contains(&codec))
    };
    let agreed: Array = compression.into_iter().flatten().filter(enabled).collect();
    let mut reply = DocumentBuilder::new();
    reply
        .push("compression", (!agreed.is_empty()).then_some(agreed))
        .push("helloOk", hello_ok.0.then_some(true));
    reply.append(&describe(op.server, op.client, primary_field)?);
    reply.push("saslSupportedMechs", authentication::supported_mechanisms(op, &sasl_supported_mechs)?);
    reply.push(
        "speculativeAuthenticate",
        speculative_authenticate.and_then(|request| authentication::speculate(op, &request)),
    );
    Ok(reply.finish())
}

/// Whether the client already knows the topology, so that there is nothing to tell it yet.
fn is_current(server: &State, known: &TopologyVersion) -> Result<bool> {
    let Value::ObjectId(process_id) = known.process_id else {
        return Err(wrong_type("hello.topologyVersion.processId", &known.process_id, &[Type::ObjectId]));
    };
    let (theirs, ours) = (known.counter, server.topology.counter());
    ensure!(theirs >= 0, 31372, "topologyVersion must have a non-negative counter");
    if process_id != server.topology.process_id {
        return Ok(false);
    }
    ensure!(
        theirs <= ours,
        31382,
        "Received a topology version with counter: {theirs} which is greater than the server topology version counter: {ours}"
    );
    Ok(theirs == ours)
}

/// The server's identity and limits.
pub fn describe(server: &State, client: &Client, primary_field: &str) -> Result<Document> {
    let mut reply = DocumentBuilder::with_capacity(768);
    reply.push("topologyVersion", server.topology.version());
    match (&server.topology.set_name, server.topology.config()) {
        (None, _) => reply.push(primary_field, true).push("msg", "isdbgrid"),
        (Some(_), None) => reply
            .push(primary_field, false)
            .push("secondary", false)
            .push("info", "Does not have a valid replica set config")
            .push("isreplicaset", true),
        (Some(name), Some(config)) => {
            let member = super::replica_set::member(&config);
            let (host, tags, now) =
                (member.get("host"), member.get("tags").into_document(), server.cluster_time()?);
            reply.append(&doc! {
                "hosts": array![host],
                "setName": name,
                "setVersion": config.get("version"),
                primary_field: true,
                "secondary": false,
                "primary": host,
                "tags": tags.filter(|tags| !tags.is_empty()),
                "me": host,
                "electionId": ELECTION_ID,
                "lastWrite": doc! {
                    "opTime": op_time(now),
                    "lastWriteDate": wall_time(now),
                    "majorityOpTime": op_time(now),
                    "majorityWriteDate": wall_time(now),
                },
            })
        }
    };
    reply
        .push("maxBsonObjectSize", Value::count(MAX_DOCUMENT_SIZE))
        .push("maxMessageSizeBytes", Value::count(MAX_MESSAGE_SIZE))
        .push("maxWriteBatchSize", Value::count(MAX_WRITE_BATCH_SIZE))
        .push("localTime", Value::Date(time::now()))
        .push(
            "logicalSessionTimeoutMinutes",
            server.parameters.value(Parameter::LocalLogicalSessionTimeoutMinutes),
        )
        .push("connectionId", Value::integer(client.id as i64))
        .push("minWireVersion", 0)
        .push("maxWireVersion", MAX_WIRE_VERSION)
        .push("readOnly", false);
    Ok(reply.finish())
}

/// Keeps what a driver says about itself, which it may do only in its first `hello`.
fn record_metadata(client: &Client, metadata: Option<Document>) -> Result<()> {
    let Some(metadata) = metadata else {
        client.metadata.get_or_init(|| None);
        return Ok(());
    };
    ensure!(
        client.metadata.get().is_none(),
        186,
        "The client metadata document may only be sent in the first hello"
    );
    const MAX_SIZE: usize = 1024;
    ensure!(
        metadata.size() <= MAX_SIZE,
        185,
        "The client metadata document must be less then or equal to {MAX_SIZE}bytes"
    );
    for (section, fields) in [("driver", &["name", "version"][..]), ("os", &["type"])] {
        let Some(given) = metadata.get_ref(section).as_document() else {
            bail!(183, "Missing required sub-document '{section}' in the client metadata document");
        };
        for field in fields {
            match given.get(field).kind() {
                Type::String => {}
                Type::Missing => {
                    bail!(183, "Missing required field '{section}.{field}' in the client metadata document")
                }
                _ => bail!(
                    Code::TypeMismatch,
                    "The '{section}.{field}' field must be a string in the client metadata document"
                ),
            }
        }
    }
    let name = metadata
        .get_ref("application")
        .as_document()
        .and_then(|application| application.get("name").as_str());
    ensure!(
        name.is_none_or(|name| name.len() <= 128),
        184,
        "The 'application.name' field must be less then or equal to 128 bytes in the client metadata document"
    );
    client.metadata.get_or_init(|| Some(metadata.detach()));
    Ok(())
}
