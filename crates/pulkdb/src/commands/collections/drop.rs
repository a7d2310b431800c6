//! `drop` and `dropDatabase`.

use pulkdb_engine::{BUCKETS_PREFIX, Collection, Txn};
use pulkdb_value::{Code, Document, Result, Value, arguments, doc, ensure};

use super::{Uuid, check_uuid, is_oplog, resolve};
use crate::auth::Action;
use crate::dispatch::Operation;

pub fn drop(op: &mut Operation) -> Result<Document> {
    arguments! { struct Drop { uuid as "collectionUUID": Option<Uuid> } }
    let namespace = op.namespace()?;
    let Drop { uuid } = op.arguments()?;
    ensure!(
        !is_oplog(&namespace) || op.server.config.replica_set.is_none(),
        5255000,
        "can't drop live oplog while replicating"
    );
    if let Some(series) = namespace.collection().strip_prefix(BUCKETS_PREFIX) {
        op.require(Action::DropCollection, &namespace.sibling(series))?;
    }
    op.access.write(&op.cx, |txn| {
        check_uuid(txn, &namespace, uuid.as_ref())?;
        let Some(collection) = resolve(txn, &namespace)? else { return Ok(doc! {}) };
        if collection.namespace.is_system() {
            release_system_collection(txn, &collection)?;
        }
        txn.drop_collection(&collection)?;
        let indexes = (!collection.is_view()).then(|| Value::count(collection.index_count()));
        Ok(doc! { "nIndexesWas": indexes, "ns": namespace })
    })
}

/// Few system collections may be dropped, and `system.views` takes the views with it.
fn release_system_collection(txn: &mut Txn, collection: &Collection) -> Result<()> {
    let namespace = &collection.namespace;
    if namespace.collection() != "system.views" {
        let droppable = matches!(namespace.collection(), "system.js" | "system.profile");
        ensure!(droppable, Code::IllegalOperation, "cannot drop system collection {namespace}");
        return Ok(());
    }
    let all = txn.collections(namespace.database())?;
    ensure!(
        all.iter().all(|other| other.series.is_none()),
        Code::CommandFailed,
        "cannot drop collection {namespace} when time-series collections are present"
    );
    all.iter().filter(|other| other.is_view()).try_for_each(|view| txn.drop_collection(view))
}

pub fn drop_database(op: &mut Operation) -> Result<Document> {
    arguments! { struct DropDatabase { drop_database: i64 } }
    let DropDatabase { drop_database } = op.arguments()?;
    ensure!(op.database != "admin", Code::IllegalOperation, "Dropping the 'admin' database is prohibited.");
    ensure!(
        op.database != "local" || op.server.config.replica_set.is_none(),
        Code::IllegalOperation,
        "Cannot drop 'local' database while replication is active"
    );
    ensure!(drop_database == 1, 5255100, "Have to pass 1 as 'drop' parameter");
    op.access.write(&op.cx, |txn| txn.drop_database(op.database))?;
    Ok(doc! {})
}
