//! Commands on whole collections and databases.

mod capped;
mod create;
mod drop;
mod list;
mod modify;
mod modify_index;
mod options;
mod rename;
mod views;

use std::sync::Arc;

use pulkdb_engine::{Collection, Txn};
use pulkdb_value::{Code, Namespace, Result, Value, doc, error};

pub use options::Uuid;

use crate::auth::Action;
use crate::dispatch::Command;

pub const COMMANDS: &[Command] = &[
    Command::new("cloneCollectionAsCapped", capped::clone_collection_as_capped)
        .needs(&[Action::Find])
        .writes(),
    Command::new("collMod", modify::coll_mod).needs(&[Action::CollMod]).writes().stable(),
    Command::new("convertToCapped", capped::convert_to_capped).needs(&[Action::ConvertToCapped]).writes(),
    Command::new("create", create::create)
        .authorized_by(create::authorize)
        .writes()
        .in_transactions()
        .stable(),
    Command::new("drop", drop::drop).needs(&[Action::DropCollection]).writes().stable(),
    Command::new("dropDatabase", drop::drop_database)
        .needs_on_database(&[Action::DropDatabase])
        .writes()
        .stable(),
    Command::new("listCollections", list::list_collections)
        .authorized_by(list::may_list_collections)
        .stable(),
    Command::new("listDatabases", list::list_databases).for_any_user().admin_only().stable(),
    Command::new("renameCollection", rename::rename_collection)
        .authorized_by(rename::authorize)
        .admin_only()
        .writes(),
];

/// The collection of this name, or the time series whose buckets mongod would keep under it.
pub fn resolve(txn: &Txn, namespace: &Namespace) -> Result<Option<Arc<Collection>>> {
    txn.series_behind(namespace)?.map_or_else(|| txn.collection(namespace), |series| Ok(Some(series)))
}

/// mongod reserves these names for its log of writes.
fn is_oplog(namespace: &Namespace) -> bool {
    namespace.as_str().starts_with("local.oplog.")
}

/// Checks a command's `collectionUUID`.
pub fn check_uuid(txn: &Txn, namespace: &Namespace, expected: Option<&Uuid>) -> Result<()> {
    let Some(Uuid(expected)) = expected else { return Ok(()) };
    let collections = txn.collections(namespace.database())?;
    match collections.iter().find(|collection| collection.uuid.data() == expected.data()) {
        Some(actual) if actual.namespace == *namespace => Ok(()),
        actual => Err(error!(Code::CollectionUUIDMismatch, "Collection UUID does not match that specified")
            .with_details(doc! {
                "db": namespace.database(),
                "collectionUUID": expected,
                "expectedCollection": namespace.collection(),
                "actualCollection": Value::from(actual.map(|actual| actual.namespace.collection())).or_null(),
            })),
    }
}
