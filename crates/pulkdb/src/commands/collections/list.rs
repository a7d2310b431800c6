//! `listCollections` and `listDatabases`.

use pulkdb_engine::{BUCKETS_PREFIX, Collection, storage_error};
use pulkdb_value::arguments::Flag;
use pulkdb_value::{Array, Document, Namespace, Result, arguments, doc};

use crate::auth::{Action, Resource};
use crate::commands::cursors::{self, CursorOptions};
use crate::dispatch::Operation;

/// Without the privilege, a user may still ask for the names of the collections that it can use.
pub fn may_list_collections(op: &Operation) -> Result<()> {
    let asked = |option| op.body.get_ref(option).is_truthy();
    match asked("authorizedCollections") && asked("nameOnly") && op.may_see(Resource::Database(op.database)) {
        true => Ok(()),
        false => op.require(Action::ListCollections, Resource::Database(op.database)),
    }
}

pub fn list_collections(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct List { filter: Document = Document::new(), name_only: bool = false, cursor: Option<CursorOptions>, _authorized_collections: Option<bool>, _include_pending_drops: Flag }
    }
    let List { filter, name_only, cursor, .. } = op.arguments()?;
    let txn = op.access.read()?;
    let sees_all = op.may(Action::ListCollections, Resource::Database(op.database));
    let mut collections = txn.collections(op.database)?;
    collections.retain(|collection| sees_all || op.may_see(&collection.namespace));
    let entries = collections.iter().flat_map(|collection| describe(collection));
    let entries =
        entries.map(|entry| if name_only { entry.elements().take(2).collect() } else { entry }).collect();
    cursors::list(
        op,
        Namespace::new(op.database, "$cmd.listCollections"),
        op.matching(entries, &filter, &op.environment(&txn).without_clock())?,
        cursor,
    )
}

/// A time series is listed twice, as in mongod: as itself and as its buckets.
fn describe(collection: &Collection) -> impl Iterator<Item = Document> + use<> {
    let (name, options) = (collection.namespace.collection(), &collection.options);
    let uuid = collection.view_definition().is_none().then_some(&collection.uuid);
    let id_index = collection.id_index().filter(|index| !index.is_clustered());
    let own = doc! {
        "name": name,
        "type": collection.type_name(),
        "options": options,
        "info": doc! { "readOnly": collection.is_view(), "uuid": uuid },
        "idIndex": id_index.map(|index| &index.spec),
    };
    let buckets = collection.series.as_ref().map(|_| {
        doc! {
            "name": format!("{BUCKETS_PREFIX}{name}"),
            "type": "collection",
            "options": options.with("clusteredIndex", true),
            "info": doc! { "readOnly": false, "uuid": collection.uuid },
        }
    });
    [own].into_iter().chain(buckets)
}

pub fn list_databases(op: &mut Operation) -> Result<Document> {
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
    let entries = op.matching(entries, &filter, &op.environment(&txn).without_clock())?;
    let total = (!name_only.0)
        .then(|| entries.iter().filter_map(|entry| entry.get_ref("sizeOnDisk").as_exact_i64()).sum::<i64>());
    Ok(
        doc! { "databases": Array::from_iter(entries), "totalSize": total, "totalSizeMb": total.map(|total| total >> 20) },
    )
}
