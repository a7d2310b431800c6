//! Creating, dropping and listing collections and databases.

use pulkdb_engine::{Collection, Txn, storage_error};
use pulkdb_query::{Features, Filter};
use pulkdb_value::arguments::Flag;
use pulkdb_value::{Array, Code, Collation, Document, Namespace, Result, Value, arguments, doc, ensure};

use super::cursors::{self, CursorOptions};
use crate::auth::{Action, Resource};
use crate::dispatch::{Command, Operation};

pub const COMMANDS: &[Command] = &[
    Command::new("create", create).needs(&[Action::CreateCollection]).writes().in_transactions().stable(),
    Command::new("drop", drop).needs(&[Action::DropCollection]).writes().stable(),
    Command::new("dropDatabase", drop_database).needs_on_database(&[Action::DropDatabase]).writes().stable(),
    Command::new("listCollections", list_collections).authorized_by(may_list_collections).stable(),
    Command::new("listDatabases", list_databases).for_any_user().admin_only().stable(),
];

fn create(op: &mut Operation) -> Result<Document> {
    arguments! { struct Create { collation: Option<Document>, _id_index: Option<Document> } }
    let namespace = op.namespace()?;
    let collation = op.arguments::<Create>()?.collation.as_ref().map_or(Ok(None), Collation::parse)?;
    let options = doc! { "collation": collation.as_ref().map(Collation::to_document) };
    op.access.write(&op.cx, |txn| match txn.collection(&namespace)? {
        Some(existing) => {
            ensure!(
                existing.options == options,
                Code::NamespaceExists,
                "namespace {namespace} already exists, but with different options: {}",
                existing.options
            );
            Ok(doc! {})
        }
        None => txn.create(&namespace, options.clone()).map(|_| doc! {}),
    })
}

fn drop(op: &mut Operation) -> Result<Document> {
    let namespace = op.namespace()?;
    op.no_arguments()?;
    op.access.write(&op.cx, |txn| {
        let Some(collection) = txn.collection(&namespace)? else { return Ok(doc! {}) };
        txn.drop_collection(&collection);
        Ok(doc! { "nIndexesWas": Value::count(collection.indexes.len()), "ns": namespace })
    })
}

fn drop_database(op: &mut Operation) -> Result<Document> {
    op.no_arguments()?;
    op.access.write(&op.cx, |txn| txn.drop_database(op.database))?;
    Ok(doc! {})
}

/// The entries that pass a listing's `filter`.
fn matching(op: &Operation, txn: &Txn, entries: Vec<Document>, filter: &Document) -> Result<Vec<Document>> {
    let filter = Filter::parse(filter, &op.environment(txn).without_clock(), Features::VALIDATOR)?;
    entries
        .into_iter()
        .filter_map(|entry| filter.matches(&entry, &op.cx).map(|kept| kept.then_some(entry)).transpose())
        .collect()
}

/// Without the privilege, a user may still ask for the names of the collections that it can use.
fn may_list_collections(op: &Operation) -> Result<()> {
    let asked = |option| op.body.get_ref(option).is_truthy();
    match asked("authorizedCollections") && asked("nameOnly") && op.may_see(Resource::Database(op.database)) {
        true => Ok(()),
        false => op.require(Action::ListCollections, Resource::Database(op.database)),
    }
}

fn list_collections(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct List { filter: Document = Document::new(), name_only: Flag, cursor: Option<CursorOptions>, _authorized_collections: Flag }
    }
    let List { filter, name_only, cursor, .. } = op.arguments()?;
    let describe = |collection: &Collection| {
        doc! {
            "name": collection.namespace.collection(),
            "type": "collection",
            "options": (!name_only.0).then_some(&collection.options),
            "info": (!name_only.0).then(|| doc! { "readOnly": false, "uuid": collection.uuid }),
            "idIndex": collection.index("_id_").filter(|_| !name_only.0).map(|index| &index.spec),
        }
    };
    let txn = op.access.read()?;
    let sees_all = op.may(Action::ListCollections, Resource::Database(op.database));
    let mut collections = txn.collections(op.database)?;
    collections.retain(|collection| sees_all || op.may_see(&collection.namespace));
    let entries = collections.iter().map(|collection| describe(collection)).collect();
    cursors::list(
        op,
        Namespace::new(op.database, "$cmd.listCollections"),
        matching(op, &txn, entries, &filter)?,
        cursor,
    )
}

fn list_databases(op: &mut Operation) -> Result<Document> {
    arguments! { struct List { filter: Document = Document::new(), name_only: Flag, authorized_databases: Option<bool> } }
    let List { filter, name_only, authorized_databases } = op.arguments()?;
    if authorized_databases == Some(false) {
        op.require(Action::ListDatabases, Resource::Cluster)?;
    }
    let sees_all = authorized_databases != Some(true) && op.may(Action::ListDatabases, Resource::Cluster);
    let txn = op.access.read()?;
    let describe = |name: &String| {
        if name_only.0 {
            return Ok(doc! { "name": name });
        }
        let spaces: Vec<_> = txn
            .collections(name)?
            .iter()
            .flat_map(|collection| collection.spaces().collect::<Vec<_>>())
            .collect();
        let size = spaces
            .into_iter()
            .map(|space| op.server.store.space_usage(space))
            .sum::<Result<u64, _>>()
            .map_err(storage_error)?;
        Ok(doc! { "name": name, "sizeOnDisk": size as i64, "empty": false })
    };
    let visible = |name: &&String| sees_all || op.may_see(Resource::Database(name));
    let entries = txn.databases()?.iter().filter(visible).map(describe).collect::<Result<_>>()?;
    let entries = matching(op, &txn, entries, &filter)?;
    let total = (!name_only.0)
        .then(|| entries.iter().filter_map(|entry| entry.get_ref("sizeOnDisk").as_exact_i64()).sum::<i64>());
    Ok(
        doc! { "databases": Array::from_iter(entries), "totalSize": total, "totalSizeMb": total.map(|total| total >> 20) },
    )
}
