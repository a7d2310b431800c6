//! Snapshots and forks of a database, for test fixtures. mongod has none of these commands.

use pulkdb_engine::{Access, SavedSnapshot};
use pulkdb_value::arguments::{Field, FromArgument};
use pulkdb_value::{Array, Code, Context, Document, Namespace, Result, Str, doc, ensure};

use crate::auth::{Action, Resource};
use crate::dispatch::{Command, Operation};

const FILL: [Action; 3] = [Action::CreateCollection, Action::CreateIndex, Action::Insert];

pub const COMMANDS: &[Command] = &[
    Command::new("createSnapshot", create_snapshot)
        .needs_on_database(&[Action::Find, Action::CreateCollection])
        .writes(),
    Command::new("restoreSnapshot", restore_snapshot).needs_on_database(&[Action::DropCollection]).writes(),
    Command::new("dropSnapshot", drop_snapshot).needs_on_database(&[Action::DropCollection]).writes(),
    Command::new("listSnapshots", list_snapshots).needs_on_database(&[Action::ListCollections]),
    Command::new("forkDatabase", fork_database).needs_on_database(&[Action::Find]).writes(),
];

/// The name that the command's first field gives.
fn name(op: &Operation) -> Result<Str> {
    op.no_arguments()?;
    Str::from_argument(op.subject(), Field { parent: &op.command.name, name: &op.command.name })
}

/// The server's own databases hold users and roles, which no privilege on a database reaches.
fn guard_users(op: &Operation, database: &str) -> Result<()> {
    if matches!(database, "admin" | "config" | "local") {
        op.require(Action::Internal, Resource::Cluster)
    } else {
        Ok(())
    }
}

fn require_filling(op: &Operation, database: &str) -> Result<()> {
    guard_users(op, database)?;
    FILL.into_iter().try_for_each(|action| op.require(action, Resource::Database(database)))
}

fn commit(
    op: &mut Operation,
    name: &str,
    change: fn(&mut Access, &Context, &str, &str) -> Result<()>,
) -> Result<Document> {
    guard_users(op, op.database)?;
    change(&mut op.access, &op.cx, op.database, name).map(|()| doc! {})
}

fn create_snapshot(op: &mut Operation) -> Result<Document> {
    commit(op, &name(op)?, Access::create_snapshot)
}

fn restore_snapshot(op: &mut Operation) -> Result<Document> {
    require_filling(op, op.database)?;
    commit(op, &name(op)?, Access::restore_snapshot)
}

fn drop_snapshot(op: &mut Operation) -> Result<Document> {
    commit(op, &name(op)?, Access::drop_snapshot)
}

fn fork_database(op: &mut Operation) -> Result<Document> {
    let fork = name(op)?;
    ensure!(Namespace::is_valid_database(&fork), Code::InvalidNamespace, "Invalid database name: '{fork}'");
    require_filling(op, &fork)?;
    commit(op, &fork, Access::fork_database)
}

fn list_snapshots(op: &mut Operation) -> Result<Document> {
    op.no_arguments()?;
    let describe = |snapshot: &SavedSnapshot| {
        let collections: Array =
            snapshot.collections.iter().map(|collection| collection.namespace.collection()).collect();
        doc! { "name": snapshot.name, "created": snapshot.created, "collections": collections }
    };
    Ok(
        doc! { "snapshots": op.access.read()?.snapshots(op.database)?.iter().map(describe).collect::<Array>() },
    )
}
