//! The commands of a replica set that has one member.
//!
//! The member is this server whatever its name, since in a container that is often an address which
//! only the client can reach. It is primary as soon as the set is initiated.

use pulkdb_value::arguments::{Flag, check_range};
use pulkdb_value::{
    Code, Document, Error, ObjectId, Result, Str, Value, arguments, array, bail, doc, ensure, error, time,
};

use crate::auth::Action;
use crate::dispatch::{Command, Operation};
use crate::state::State;
use crate::topology::{self, TERM, op_time, wall_time};

pub const COMMANDS: &[Command] = &[
    Command::new("replSetInitiate", initiate).needs_on_cluster(&[Action::ReplSetConfigure]).admin_only(),
    Command::new("replSetReconfig", reconfig).needs_on_cluster(&[Action::ReplSetConfigure]).admin_only(),
    Command::new("replSetGetConfig", get_config).needs_on_cluster(&[Action::ReplSetGetConfig]).admin_only(),
    Command::new("replSetGetStatus", get_status).needs_on_cluster(&[Action::ReplSetGetStatus]).admin_only(),
    Command::new("replSetFreeze", freeze).needs_on_cluster(&[Action::ReplSetStateChange]).admin_only(),
    Command::new("replSetStepDown", step_down).needs_on_cluster(&[Action::ReplSetStateChange]).admin_only(),
];

const SETTING: &str = "replicaSet";

arguments! {
    struct Config {
        id as "_id": Str,
        version: i32 = 1,
        _term: Option<i64>,
        members: Vec<Document>,
        protocol_version: i64 = 1,
        configsvr: Flag,
        write_concern_majority_journal_default: Flag = Flag(true),
        settings: Document = doc! {},
    }

    struct Member {
        id as "_id": i32,
        host: Str,
        arbiter_only: Flag,
        build_indexes: Flag = Flag(true),
        hidden: Flag,
        priority: f64 = 1.0,
        tags: Document = doc! {},
        horizons: Option<Document>,
        secondary_delay_secs: i64 = 0,
        votes: i32 = 1,
    }
}

fn name_in(config: &Document) -> &str {
    config.get_ref("_id").as_str().unwrap_or_default()
}

/// A configuration stored under another name is as good as none.
pub fn restore(server: &State) -> Result<()> {
    if let Some(name) = &server.topology.set_name
        && let Some(config) = server.setting(SETTING)?.filter(|config| name_in(config) == name)
    {
        server.topology.configure(config);
    }
    Ok(())
}

/// The only member of a stored configuration.
pub fn member(config: &Document) -> Document {
    config.get("members").into_array().and_then(|members| members.get(0).into_document()).unwrap_or_default()
}

fn set_name<'a>(op: &Operation<'a>) -> Result<&'a str> {
    let name = op.server.topology.set_name.as_deref();
    name.ok_or_else(|| error!(Code::NoReplicationEnabled, "not running with --replSet"))
}

fn current_config(op: &Operation) -> Result<Document> {
    set_name(op)?;
    op.server
        .topology
        .config()
        .ok_or_else(|| error!(Code::NotYetInitialized, "no replset config has been received"))
}

fn initiate(op: &mut Operation) -> Result<Document> {
    let (server, name) = (op.server, set_name(op)?);
    // Another server on the same store may have done it.
    if !server.topology.is_primary() {
        restore(server)?;
    }
    let refusal = || error!(Code::AlreadyInitialized, "already initialized");
    if server.topology.is_primary() {
        return Err(refusal());
    }
    let (given, reply) = match op.subject().into_document().filter(|given| !given.is_empty()) {
        Some(given) => (given, doc! {}),
        None => {
            let bound = server.address.filter(|address| !address.ip().is_unspecified());
            let me = bound.map_or_else(|| server.host_name(), |address| address.to_string());
            let given = doc! { "_id": name, "members": array![doc! { "_id": 0, "host": me }] };
            (
                given,
                doc! { "info2": "no configuration specified. Using a default configuration for the set", "me": me },
            )
        }
    };
    let config = normalize(&given, ObjectId::generate().into()).map_err(invalid)?;
    ensure!(
        name_in(&config) == name,
        Code::InvalidReplicaSetConfig,
        "Rejecting initiate with a set name that differs from command line set name, initiate set name: {}, \
         command line set name: {name}",
        name_in(&config)
    );
    server.topology.configure(server.change_setting(SETTING, &op.cx, |stored| match stored {
        Some(stored) if name_in(&stored) == name => Err(refusal()),
        _ => Ok(config.clone()),
    })?);
    topology::announce_primary();
    Ok(reply)
}

fn reconfig(op: &mut Operation) -> Result<Document> {
    let (name, current) = (set_name(op)?, current_config(op)?);
    let Value::Document(given) = op.subject() else {
        bail!(Code::InvalidReplicaSetConfig, "no configuration specified")
    };
    let set_id = current.get("settings").into_document().unwrap_or_default().get("replicaSetId");
    let config = normalize(&given, set_id).map_err(invalid)?;
    ensure!(
        name_in(&config) == name,
        Code::InvalidReplicaSetConfig,
        "Rejecting reconfig where new config set name differs from command line set name, new config set name: {}, \
         old config set name: {name}",
        name_in(&config)
    );
    let version = |config: &Document| config.get_ref("version").as_exact_i32().unwrap_or_default();
    op.server.topology.configure(op.server.change_setting(SETTING, &op.cx, |stored| {
        let (old, new) = (version(&stored.unwrap_or_default()), version(&config));
        if op.body.get_ref("force").is_truthy() {
            return Ok(config.with("version", new.max(old.saturating_add(1))));
        }
        ensure!(
            new > old,
            Code::NewReplicaSetConfigurationIncompatible,
            "New replica set configuration version and term must be greater than old, but {{version: {new}, term: {TERM}}} \
             is not greater than {{version: {old}, term: {TERM}}} for replica set {name}"
        );
        Ok(config.clone())
    })?);
    Ok(doc! {})
}

fn invalid(error: Error) -> Error {
    error.with_code(Code::InvalidReplicaSetConfig)
}

/// Checks a configuration and fills in its defaults.
fn normalize(given: &Document, set_id: Value) -> Result<Document> {
    let config: Config = arguments::parse(given, "ReplSetConfig")?;
    check_range("version", config.version.into(), 1, i32::MAX.into())?;
    check_range("protocolVersion", config.protocol_version, 1, 1)?;
    ensure!(!config.configsvr.0, Code::BadValue, "pulkdb cannot be a config server");
    let member = match &config.members[..] {
        [member] => normalize_member(member)?,
        [] => bail!(
            Code::BadValue,
            "Replica set configuration contains 0 members, but must have at least 1 and no more than  50"
        ),
        several => bail!(
            Code::BadValue,
            "pulkdb runs replica sets of one member, but this configuration has {}. Keep only this server's.",
            several.len()
        ),
    };
    let defaults = doc! {
        "chainingAllowed": true,
        "heartbeatIntervalMillis": 2000,
        "heartbeatTimeoutSecs": 10,
        "electionTimeoutMillis": 10_000,
        "catchUpTimeoutMillis": -1,
        "catchUpTakeoverDelayMillis": 30_000,
        "getLastErrorModes": doc! {},
        "getLastErrorDefaults": doc! { "w": 1, "wtimeout": 0 },
    };
    let settings = defaults.iter().map(|(name, default)| match config.settings.get(name) {
        Value::Missing => (name, default),
        given => (name, given.as_exact_i64().map_or(given, Value::integer)),
    });
    Ok(doc! {
        "_id": config.id,
        "version": config.version,
        "term": Value::integer(TERM),
        "members": array![member],
        "protocolVersion": config.protocol_version,
        "writeConcernMajorityJournalDefault": config.write_concern_majority_journal_default.0,
        "settings": Document::from_iter(settings).with("replicaSetId", &set_id),
    })
}

fn normalize_member(given: &Document) -> Result<Document> {
    let in_member = |error: Error| error.context(format_args!("member: {given}"));
    let member: Member = arguments::parse(given, "MemberConfig").map_err(in_member)?;
    let host = match member.host.rsplit_once(':').filter(|_| !member.host.ends_with(']')) {
        _ if member.host.is_empty() => {
            return Err(in_member(error!(Code::FailedToParse, "Empty host component")));
        }
        Some((_, port)) if port.parse::<u16>().is_ok() => member.host.to_string(),
        Some(_) => return Err(in_member(error!(Code::FailedToParse, "Did not consume whole string."))),
        None => format!("{}:27017", member.host),
    };
    ensure!(
        member.priority > 0.0 && !member.arbiter_only.0,
        Code::BadValue,
        "Replica set configuration must contain at least one non-arbiter member with priority > 0"
    );
    ensure!(
        member.votes == 1 && member.build_indexes.0 && !member.hidden.0 && member.secondary_delay_secs == 0,
        Code::BadValue,
        "The only member must vote and build indexes, and be neither hidden nor delayed"
    );
    Ok(doc! {
        "_id": member.id,
        "host": host,
        "arbiterOnly": false,
        "buildIndexes": true,
        "hidden": false,
        "priority": member.priority,
        "tags": member.tags,
        "horizons": member.horizons,
        "secondaryDelaySecs": 0_i64,
        "votes": 1,
    })
}

fn get_config(op: &mut Operation) -> Result<Document> {
    let committed = op.body.get_ref("commitmentStatus").is_truthy().then_some(true);
    Ok(doc! { "config": current_config(op)?, "commitmentStatus": committed })
}

fn get_status(op: &mut Operation) -> Result<Document> {
    let config = current_config(op)?;
    let (member, now, uptime) = (member(&config), op.server.cluster_time()?, op.server.started.elapsed());
    let (latest, date) = (op_time(now), wall_time(now));
    let elected = (time::now() as u64 / 1000 - uptime.as_secs()) << 32;
    Ok(doc! {
        "set": config.get("_id"),
        "date": Value::Date(time::now()),
        "myState": 1,
        "term": TERM,
        "syncSourceHost": "",
        "syncSourceId": -1,
        "heartbeatIntervalMillis": 2000_i64,
        "majorityVoteCount": 1,
        "writeMajorityCount": 1,
        "votingMembersCount": 1,
        "writableVotingMembersCount": 1,
        "optimes": doc! {
            "lastCommittedOpTime": latest,
            "lastCommittedWallTime": date,
            "readConcernMajorityOpTime": latest,
            "appliedOpTime": latest,
            "durableOpTime": latest,
            "writtenOpTime": latest,
            "lastAppliedWallTime": date,
            "lastDurableWallTime": date,
            "lastWrittenWallTime": date,
        },
        "lastStableRecoveryTimestamp": Value::Timestamp(now),
        "members": array![doc! {
            "_id": member.get("_id"),
            "name": member.get("host"),
            "health": 1.0,
            "state": 1,
            "stateStr": "PRIMARY",
            "uptime": Value::integer(uptime.as_secs() as i64),
            "optime": latest,
            "optimeDate": date,
            "lastAppliedWallTime": date,
            "lastDurableWallTime": date,
            "syncSourceHost": "",
            "syncSourceId": -1,
            "infoMessage": "",
            "electionTime": Value::Timestamp(elected),
            "electionDate": wall_time(elected),
            "configVersion": config.get("version"),
            "configTerm": config.get("term"),
            "self": true,
            "lastHeartbeatMessage": "",
        }],
    })
}

fn freeze(op: &mut Operation) -> Result<Document> {
    current_config(op)?;
    bail!(95, "Cannot freeze node when primary or running for election, state: Primary")
}

fn step_down(op: &mut Operation) -> Result<Document> {
    current_config(op)?;
    bail!(
        Code::ExceededTimeLimit,
        "No electable secondaries caught up: a pulkdb replica set has one member, which stays primary"
    )
}
