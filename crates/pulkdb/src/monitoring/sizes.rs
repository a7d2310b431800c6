//! How much is stored: `dbStats`, `collStats` and `dataSize`.

use pulkdb_engine::{Collection, Find, Settings, Txn, Wanted, storage_error};
use pulkdb_pipeline::{Flow, Run};
use pulkdb_value::arguments::{Flag, check_range};
use pulkdb_value::{
    Array, Code, Document, DocumentBuilder, Namespace, Result, Str, Value, arguments, bail, doc, ensure,
    error,
};

use crate::auth::Action;
use crate::commands::collections::resolve;
use crate::config::Storage;
use crate::dispatch::{Command, Operation};
use crate::host;

pub const COMMANDS: &[Command] = &[
    Command::new("dbStats", db_stats).aliases(&["dbstats"]).needs_on_database(&[Action::DbStats]),
    Command::new("collStats", coll_stats).aliases(&["collstats"]).needs(&[Action::CollStats]),
    // It names its collection in full, so the handler asks.
    Command::new("dataSize", data_size).aliases(&["datasize"]).authorized_by(|_| Ok(())),
];

#[derive(Default)]
struct Sizes {
    count: i64,
    bytes: i64,
    stored: i64,
    indexes: Vec<(Str, i64)>,
}

impl Sizes {
    fn of(txn: &Txn, collection: &Collection) -> Result<Self> {
        let usage =
            |space| txn.engine().store().space_usage(space).map(|bytes| bytes as i64).map_err(storage_error);
        let totals = txn.collection_totals(collection)?;
        let indexes = collection
            .listed_indexes()
            .map(|index| Ok((index.name.clone(), usage(index.space)?)))
            .collect::<Result<_>>()?;
        Ok(Self { count: totals.entries, bytes: totals.bytes, stored: usage(collection.records)?, indexes })
    }

    fn index_bytes(&self) -> i64 {
        self.indexes.iter().map(|(_, bytes)| bytes).sum()
    }
}

/// The reply of `collStats`, which is also `$collStats`'s `storageStats`.
pub fn storage_stats(txn: &Txn, collection: Option<&Collection>, scale: i64) -> Result<Document> {
    let sizes = collection.map(|collection| Sizes::of(txn, collection)).transpose()?.unwrap_or_default();
    let scaled = |bytes: i64| Value::integer(bytes / scale);
    let cap = collection.and_then(|collection| collection.cap.as_ref());
    let building = collection.iter().flat_map(|collection| &collection.indexes).filter(|index| !index.ready);
    Ok(doc! {
        "size": scaled(sizes.bytes),
        "count": Value::integer(sizes.count),
        "avgObjSize": sizes.bytes.checked_div(sizes.count).map(Value::integer),
        "numOrphanDocs": 0,
        "storageSize": scaled(sizes.stored),
        "freeStorageSize": 0,
        "capped": collection.map(|_| cap.is_some()),
        "max": cap.map(|_| collection.and_then(|it| it.options.get_ref("max").as_exact_i64()).unwrap_or(0)).map(Value::integer),
        "maxSize": cap.map(|cap| scaled(cap.bytes)),
        "nindexes": Value::count(sizes.indexes.len()),
        "indexBuilds": building.map(|index| &index.name).collect::<Array>(),
        "totalIndexSize": scaled(sizes.index_bytes()),
        "indexSizes": sizes.indexes.iter().map(|(name, bytes)| (name.as_str(), scaled(*bytes))).collect::<Document>(),
        "totalSize": scaled(sizes.stored + sizes.index_bytes()),
        "scaleFactor": Value::integer(scale),
    })
}

fn coll_stats(op: &mut Operation) -> Result<Document> {
    arguments! { struct CollStats { scale: i32 = 1, _verbose: Flag, _wait_for_lock: Flag, _numeric_only: Flag } }
    let (namespace, txn) = (op.namespace()?, op.access.read()?);
    let scale = check_range("scale", op.arguments::<CollStats>()?.scale.into(), 1, i64::MAX)?;
    let collection = resolve(&txn, &namespace)?;
    collection.as_deref().map(Collection::refuse_view).transpose()?;
    let mut reply = DocumentBuilder::new();
    reply.push("ns", &namespace).append(&storage_stats(&txn, collection.as_deref(), scale)?);
    Ok(reply.finish())
}

fn db_stats(op: &mut Operation) -> Result<Document> {
    arguments! { struct DbStats { scale: i64 = 1, free_storage: Flag } }
    let DbStats { scale, free_storage } = op.arguments()?;
    ensure!(
        (1..=1 << 50).contains(&scale),
        Code::BadValue,
        "Scale factor must be greater than zero and less than or equal to 2^50"
    );
    let txn = op.access.read()?;
    let (views, collections): (Vec<_>, Vec<_>) =
        txn.collections(op.database)?.into_iter().partition(|entry| entry.is_view());
    let sizes =
        collections.iter().map(|collection| Sizes::of(&txn, collection)).collect::<Result<Vec<_>>>()?;
    let sum = |measure: fn(&Sizes) -> i64| sizes.iter().map(measure).sum::<i64>();
    let (count, bytes, stored, index_bytes) =
        (sum(|it| it.count), sum(|it| it.bytes), sum(|it| it.stored), sum(Sizes::index_bytes));
    let scaled = |bytes: i64| bytes as f64 / scale as f64;
    let (used, total) = match &op.server.config.storage {
        Storage::Directory(directory) => host::disk_space(directory),
        _ => (0, 0),
    };
    // Free space belongs to the whole store, not to a database.
    let free = free_storage.0.then_some(0.0);
    Ok(doc! {
        "db": op.database,
        "collections": collections.len() as i64,
        "views": views.len() as i64,
        "objects": count,
        "avgObjSize": bytes as f64 / count.max(1) as f64,
        "dataSize": scaled(bytes),
        "storageSize": scaled(stored),
        "freeStorageSize": free,
        "indexes": sum(|it| it.indexes.len() as i64),
        "indexSize": scaled(index_bytes),
        "indexFreeStorageSize": free,
        "totalSize": scaled(stored + index_bytes),
        "totalFreeStorageSize": free,
        "scaleFactor": scale,
        "fsUsedSize": scaled(used as i64),
        "fsTotalSize": scaled(total as i64),
    })
}

fn data_size(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct DataSize {
            key_pattern: Option<Document>,
            min: Document = Document::new(),
            max: Document = Document::new(),
            estimate: Flag,
            max_size: i64 = 0,
            max_objects: i64 = 0,
        }
    }
    arguments! { struct Subject { data_size: Str } }
    let Subject { data_size: name } = arguments::parse(&doc! { "dataSize": op.subject() }, "dataSize")?;
    let DataSize { key_pattern, min, max, estimate, max_size, max_objects } = op.arguments()?;
    let namespace = Namespace::parse(&name)
        .map_err(|_| error!(Code::InvalidNamespace, "Namespace {name}is not a valid collection name"))?;
    op.require(Action::Find, &namespace)?;
    ensure!(min.is_empty() || !max.is_empty(), Code::BadValue, "Max must be set if min is set.");
    ensure!(!min.is_empty() || max.is_empty(), Code::BadValue, "Max must not be set if min is not set.");
    let txn = op.access.read()?;
    let (mut size, mut count, mut cut_short) = (0, 0, false);
    let collection = txn.collection(&namespace)?;
    if let Some(collection) = &collection {
        collection.refuse_view_or_series()?;
        let settings = Settings { base: &op.environment(&txn), collation: None, variables: None };
        let mut find = Find::new(&namespace, settings, doc! {}, Wanted::Documents(doc! {}));
        if !min.is_empty() {
            let pattern = key_pattern.unwrap_or_else(|| min.clone());
            let starts_with_pattern = |keys: &Document| keys.names().take(pattern.len()).eq(pattern.names());
            let Some(index) = collection
                .ready_indexes()
                .find(|index| starts_with_pattern(&index.pattern) && !index.hidden && !index.sparse)
            else {
                bail!(Code::OperationFailed, "Couldn't find valid index containing key pattern")
            };
            let padded = |bound: &Document| {
                index
                    .pattern
                    .names()
                    .zip(bound.iter().map(|(_, value)| value).chain(std::iter::repeat(Value::MinKey)))
                    .collect()
            };
            (find.min, find.max, find.hint) = (padded(&min), padded(&max), Some(index.name.clone().into()));
        }
        if min.is_empty() || pulkdb_value::compare(&find.min, &find.max, None).is_lt() {
            find.open(&txn, &op.cx)?.pull(Run { cx: &op.cx, source: &txn }, &mut |row| {
                size += row.document.size() as i64;
                count += 1;
                cut_short = max_size > 0 && size > max_size || max_objects > 0 && count > max_objects;
                Ok(if cut_short { Flow::Stop } else { Flow::Continue })
            })?;
        }
    }
    Ok(doc! {
        "size": size,
        "numObjects": count,
        "millis": op.cx.started().elapsed().as_millis() as i64,
        "estimate": collection.map(|_| estimate.0),
        "maxReached": cut_short.then_some(true),
    })
}
