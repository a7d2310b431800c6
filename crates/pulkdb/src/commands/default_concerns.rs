//! The read and write concerns of commands that give none.

use std::sync::atomic::Ordering::Relaxed;

use pulkdb_value::arguments::{Field, FromArgument};
use pulkdb_value::{Code, Document, Result, Value, arguments, bail, doc, ensure, time};

use crate::auth::Action;
use crate::dispatch::{Command, Level, Operation, ReadConcern, WriteConcern};
use crate::state::State;

pub const COMMANDS: &[Command] = &[
    Command::new("getDefaultRWConcern", get_default)
        .needs_on_cluster(&[Action::GetDefaultRWConcern])
        .admin_only(),
    Command::new("setDefaultRWConcern", set_default)
        .needs_on_cluster(&[Action::SetDefaultRWConcern])
        .admin_only()
        .writes(),
];

const SETTING: &str = "defaultConcerns";

pub fn restore(server: &State) -> Result<()> {
    server.setting(SETTING)?.map_or(Ok(()), |stored| apply(server, &stored))
}

/// Every level of read concern reads the same here, so only the write concern has an effect.
fn apply(server: &State, stored: &Document) -> Result<()> {
    if let concern @ Value::Document(_) = stored.get("write") {
        let concern = WriteConcern::from_argument(concern, Field { parent: &SETTING, name: &"write" })?;
        server.durable_by_default.store(concern.is_durable(), Relaxed);
    }
    Ok(())
}

fn get_default(op: &mut Operation) -> Result<Document> {
    arguments! { struct GetDefault { in_memory: bool = false } }
    let GetDefault { in_memory } = op.arguments()?;
    Ok(describe(&op.server.setting(SETTING)?.unwrap_or_default()).with("inMemory", in_memory.then_some(true)))
}

fn set_default(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct SetDefault { default_read_concern: Option<ReadConcern>, default_write_concern: Option<WriteConcern> }
    }
    let SetDefault { default_read_concern: read, default_write_concern: write } = op.arguments()?;
    ensure!(
        read.is_some() || write.is_some(),
        Code::BadValue,
        "At least one of the \"defaultReadConcern\" or \"defaultWriteConcern\" fields must be present"
    );
    match read.unwrap_or_default() {
        ReadConcern { level: Some(level @ (Level::Snapshot | Level::Linearizable)), .. } => {
            bail!(Code::BadValue, "level: '{}' is not suitable for the default read concern", level.name());
        }
        ReadConcern { after_cluster_time: Some(_), .. } => {
            bail!(Code::BadValue, "'afterClusterTime' is not suitable for the default read concern");
        }
        _ => {}
    }
    if let Some(write) = &write {
        ensure!(
            write.w != Value::Int(0),
            Code::BadValue,
            "Unacknowledged write concern is not suitable for the default write concern"
        );
        write.check_satisfiable()?;
    }
    let stored = op.server.change_setting(SETTING, &op.cx, |stored| {
        let mut stored = stored.unwrap_or_default();
        if let Some(read) = read {
            stored = stored.with("read", read.level.map(|level| doc! { "level": level.name() }));
        }
        match &write {
            Some(write) if !write.w.is_missing() => stored = stored.with("write", write.to_document()),
            Some(_) => ensure!(
                !stored.contains("write"),
                Code::IllegalOperation,
                "The global default write concern cannot be unset once it is set."
            ),
            None => {}
        }
        Ok(stored
            .with("opTime", Value::Timestamp(op.server.cluster_time()?))
            .with("time", Value::Date(time::now())))
    })?;
    apply(op.server, &stored)?;
    Ok(describe(&stored))
}

fn describe(stored: &Document) -> Document {
    let concern = |name, implicit| stored.get(name).into_document().unwrap_or(implicit);
    let source = |name| if stored.contains(name) { "global" } else { "implicit" };
    doc! {
        "defaultReadConcern": concern("read", doc! { "level": "local" }),
        "defaultWriteConcern": concern("write", doc! { "w": "majority", "wtimeout": 0 }),
        "updateOpTime": stored.get("opTime"),
        "updateWallClockTime": stored.get("time"),
        "defaultWriteConcernSource": source("write"),
        "defaultReadConcernSource": source("read"),
        "localUpdateWallClockTime": Value::Date(time::now()),
    }
}
