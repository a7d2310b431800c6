//! Checking data and holding it still: `validate`, `dbHash`, `fsync` and `fsyncUnlock`.

use md5::{Digest, Md5};
use pulkdb_engine::{Collection, Find, Settings, Txn, Wanted, storage_error};
use pulkdb_pipeline::{Run, cursors};
use pulkdb_value::{
    Array, Code, Document, DocumentBuilder, Result, Value, array, bail, display, doc, ensure,
};

use super::collections::resolve;
use crate::auth::Action;
use crate::dispatch::{Command, Operation};

pub const COMMANDS: &[Command] = &[
    Command::new("validate", validate).needs(&[Action::Validate]),
    Command::new("dbHash", db_hash).aliases(&["dbhash"]).needs_on_database(&[Action::DbHash]).reads(),
    Command::new("fsync", fsync).needs_on_cluster(&[Action::Fsync]).admin_only(),
    Command::new("fsyncUnlock", fsync_unlock).needs_on_cluster(&[Action::Unlock]).admin_only(),
];

/// Every check is always made, on one snapshot, so the options only have to agree with each other.
fn check_options(op: &Operation) -> Result<()> {
    let is_on = |name: &str| op.body.get_ref(name).is_truthy();
    let clashes = [
        ("background", "full"),
        ("background", "enforceFastCount"),
        ("background", "repair"),
        ("checkBSONConformance", "repair"),
        ("enforceFastCount", "repair"),
    ];
    if let Some((a, b)) = clashes.into_iter().find(|(a, b)| is_on(a) && is_on(b)) {
        bail!(
            Code::InvalidOptions,
            "Running the validate command with both {{ {a}: true }} and {{ {b}: true }} is not supported."
        );
    }
    ensure!(
        !is_on("metadata")
            || !["background", "full", "repair", "enforceFastCount", "checkBSONConformance"]
                .into_iter()
                .any(is_on),
        Code::InvalidOptions,
        "Running the validate command with {{ metadata: true }} is not supported with any other options"
    );
    ensure!(
        !is_on("repair") && !is_on("fixMultikey"),
        Code::InvalidOptions,
        "Running the validate command with {{ repair: true }} is not supported. Drop the faulty index and create it again."
    );
    Ok(())
}

fn validate(op: &mut Operation) -> Result<Document> {
    let (namespace, txn) = (op.namespace()?, op.access.read()?);
    check_options(op)?;
    let Some(collection) = resolve(&txn, &namespace)? else {
        bail!(Code::NamespaceNotFound, "Collection '{namespace}' does not exist to validate.")
    };
    collection.refuse_view()?;
    let report = txn.validate(&collection, &op.cx)?;

    let faulty = report.indexes.iter().filter(|index| !index.is_valid());
    let mut errors: Vec<_> =
        faulty.map(|index| format!("Index with name '{}' has inconsistencies.", index.index.name)).collect();
    errors.extend((!report.corrupt.is_empty()).then(|| "Detected one or more invalid documents.".into()));
    errors.extend(
        (!report.totals_agree).then(|| "The collection's count or size does not match its documents.".into()),
    );
    let warning = "Detected one or more documents not compliant with the collection's schema.";
    let (mut extra, mut missing, mut keys, mut details) =
        (Vec::new(), Vec::new(), DocumentBuilder::new(), DocumentBuilder::new());
    for checked in &report.indexes {
        let name = &checked.index.name;
        extra.extend((checked.extra() != 0).then(|| doc! { "indexName": name, "count": checked.extra() }));
        missing.extend(
            checked.missing.iter().map(|record| doc! { "indexName": name, "recordId": *record as i64 }),
        );
        if collection.listed_indexes().any(|listed| listed.space == checked.index.space) {
            keys.push(name, Value::integer(checked.keys));
            details
                .push(name, doc! { "valid": checked.is_valid(), "spec": checked.index.listed(&collection) });
        }
    }
    let keys = keys.finish();
    Ok(doc! {
        "valid": errors.is_empty(),
        "repaired": false,
        "repairMode": "None",
        "ns": namespace,
        "uuid": collection.uuid,
        "warnings": Array::from_iter((report.non_compliant > 0).then_some(warning)),
        "errors": Array::from_iter(errors),
        "extraIndexEntries": Array::from_iter(extra),
        "missingIndexEntries": Array::from_iter(missing),
        "nInvalidDocuments": Value::count(report.corrupt.len()),
        "nNonCompliantDocuments": Value::integer(report.non_compliant),
        "nrecords": Value::integer(report.records),
        "corruptRecords": report.corrupt.iter().map(|record| *record as i64).collect::<Array>(),
        "nIndexes": Value::count(keys.len()),
        "keysPerIndex": keys,
        "indexDetails": details.finish(),
    })
}

/// The MD5 of the documents in the order of `_id`.
fn hash(op: &Operation, txn: &Txn, collection: &Collection) -> Result<String> {
    let settings = Settings { base: &op.environment(txn), collation: None, variables: None };
    let find = Find {
        sort: doc! { "_id": 1 },
        ..Find::new(&collection.namespace, settings, doc! {}, Wanted::Documents(doc! {}))
    };
    let mut digest = Md5::new();
    cursors::for_each(&mut *find.open(txn, &op.cx)?, Run { cx: &op.cx, source: txn }, |row| {
        digest.update(row.document.as_bytes());
        Ok(())
    })?;
    Ok(display::hex(&digest.finalize()))
}

fn db_hash(op: &mut Operation) -> Result<Document> {
    let wanted = op.body.get("collections").into_array().unwrap_or_else(|| array![]);
    ensure!(
        wanted.refs().all(|name| name.as_str().is_some()),
        Code::BadValue,
        "collections entries have to be strings"
    );
    let txn = op.access.read()?;
    let mut collections = txn.collections(op.database)?;
    collections.retain(|collection| {
        let name = collection.namespace.collection();
        !collection.is_view()
            && name != "system.profile"
            && (wanted.is_empty() || wanted.refs().any(|it| it.as_str() == Some(name)))
    });
    let hashes =
        collections.iter().map(|collection| hash(op, &txn, collection)).collect::<Result<Vec<_>>>()?;
    let names = || collections.iter().map(|collection| collection.namespace.collection());
    Ok(doc! {
        "host": op.server.host_name(),
        "collections": names().zip(&hashes).collect::<Document>(),
        "capped": names().zip(&collections).filter(|(_, collection)| collection.cap.is_some()).map(|(name, _)| name).collect::<Array>(),
        "uuids": names().zip(collections.iter().map(|collection| &collection.uuid)).collect::<Document>(),
        "md5": display::hex(&Md5::digest(hashes.concat())),
        "timeMillis": Value::integer(op.cx.started().elapsed().as_millis() as i64),
    })
}

fn fsync(op: &mut Operation) -> Result<Document> {
    let (engine, lock) = (&op.server.engine, op.body.get_ref("lock").is_truthy());
    ensure!(
        !lock || !engine.store().is_remote(),
        Code::CommandNotSupported,
        "fsync cannot lock a store that other servers may write to"
    );
    let count = lock.then(|| op.cx.blocking(|| engine.lock_writes()));
    let flushed = op.cx.blocking(|| engine.store().checkpoint()).map_err(storage_error);
    flushed.inspect_err(|_| _ = count.and_then(|_| engine.unlock_writes()))?;
    Ok(match count {
        Some(count) => {
            doc! { "info": "now locked against writes, use db.fsyncUnlock() to unlock", "lockCount": count as i64 }
        }
        None => doc! { "numFiles": 1 },
    })
}

fn fsync_unlock(op: &mut Operation) -> Result<Document> {
    let Some(count) = op.server.engine.unlock_writes() else {
        bail!(Code::IllegalOperation, "fsyncUnlock called when not locked")
    };
    Ok(doc! { "info": "fsyncUnlock completed", "lockCount": count as i64 })
}
