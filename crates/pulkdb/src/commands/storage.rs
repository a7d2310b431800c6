//! Commands on the data files.

use std::path::Path;

use pulkdb_engine::storage_error;
use pulkdb_value::{Code, Document, Result, Str, Value, arguments, bail, doc, ensure};

use crate::auth::Action;
use crate::dispatch::{Command, Operation};

pub const COMMANDS: &[Command] = &[
    Command::new("compact", compact).needs(&[Action::Compact]),
    Command::new("pulkdbBackup", backup).needs_on_cluster(&[Action::Fsync]).admin_only(),
];

/// All collections share the files, so this rewrites them all, unless there is little to gain.
fn compact(op: &mut Operation) -> Result<Document> {
    arguments! { struct Compact { force: Option<bool>, dry_run: Option<bool>, free_space_target_m_b: Option<i64> } }
    let namespace = op.namespace()?;
    let Compact { force, dry_run, free_space_target_m_b } = op.arguments()?;
    let target = free_space_target_m_b.unwrap_or(1);
    ensure!(
        target >= 1,
        Code::BadValue,
        "BSON field 'freeSpaceTargetMB' value must be >= 1, actual value '{target}'"
    );
    ensure!(
        force == Some(true) || op.server.config.replica_set.is_none(),
        Code::IllegalOperation,
        "will not run compact on an active replica set primary as this will slow down other running operations. \
         use force:true to force"
    );
    let Some(collection) = op.access.read()?.collection(&namespace)? else {
        bail!(Code::NamespaceNotFound, "collection does not exist")
    };
    ensure!(collection.refuse_view().is_ok(), Code::CommandNotSupportedOnView, "can't compact a view");

    let (store, dry_run) = (&op.server.store, dry_run == Some(true));
    let freed = op.cx.blocking(|| {
        // Deletions count once they have reached the pages.
        store.checkpoint()?;
        match store.statistics().reclaimable_bytes {
            bytes if bytes >> 20 < target as u64 => Ok(0),
            bytes if dry_run => Ok(bytes),
            _ => store.compact(&|| op.cx.check_now().is_ok()),
        }
    });
    op.cx.check_now()?;
    let freed = Value::integer(freed.map_err(storage_error)? as i64);
    Ok(if dry_run {
        doc! { "estimatedBytesFreed": freed }
    } else {
        doc! { "bytesFreed": freed }
    })
}

/// Writes a snapshot of everything to a new directory on the server, which `--dbpath` can then name.
fn backup(op: &mut Operation) -> Result<Document> {
    arguments! { struct Backup { pulkdb_backup: Str } }
    let Backup { pulkdb_backup } = op.arguments()?;
    ensure!(
        op.server.config.auth || op.client.is_local(),
        Code::Unauthorized,
        "pulkdbBackup must run from localhost when running db without auth"
    );
    let directory = Path::new(pulkdb_backup.as_str());
    ensure!(
        directory.is_absolute(),
        Code::BadValue,
        "pulkdbBackup takes the absolute path of a new directory on the server"
    );
    let position = op.cx.blocking(|| op.server.store.backup(directory, &|| op.cx.check_now().is_ok()));
    let position =
        position.map_err(|fault| op.cx.check_now().err().unwrap_or_else(|| storage_error(fault)))?;
    Ok(doc! { "backupTime": Value::Timestamp(position.0) })
}
