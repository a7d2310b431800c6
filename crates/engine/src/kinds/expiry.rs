//! Deleting what TTL indexes and `expireAfterSeconds` collections have let expire.
//!
//! Each rule runs as an ordinary delete, which checks a document again in the commit that removes it. So a
//! sweep is safe beside writers, and beside the sweeps of other servers that share the store.

use std::sync::Arc;

use pulkdb_value::{Code, Context, Document, Namespace, Result, Value, array, doc, ensure};
use tracing::warn;

use crate::copying::drop_abandoned_copies;
use crate::index::drop_orphans;
use crate::staging::drop_if_abandoned;
use crate::{Collection, Engine, Index, Settings, Statement};

/// Checks a collection's `expireAfterSeconds`.
pub fn check_expiry(seconds: i64, now: i64) -> Result<()> {
    const CODE: Code = Code::InvalidOptions;
    const OPTION: &str = "TTL index 'expireAfterSeconds' option";
    ensure!(seconds >= 0, CODE, "{OPTION} cannot be less than 0");
    ensure!(
        seconds.checked_mul(1000).is_some(),
        CODE,
        "{OPTION} cannot overflow int64_t when cast as milliseconds, found {seconds}"
    );
    ensure!(
        seconds <= now / 1000,
        CODE,
        "{OPTION} cannot exceed time since last epoch ({}s) found {seconds}",
        now / 1000
    );
    Ok(())
}

/// One pass over every collection, which counts the documents that expired. It also drops what a crash left
/// of index builds, of copies and of `$out`.
pub fn sweep(engine: &Arc<Engine>, cx: &Context) -> Result<usize> {
    let (txn, mut collections) = (engine.access().read()?, Vec::new());
    for database in txn.databases()? {
        collections.extend(txn.collections(&database)?);
    }
    drop(txn);
    drop_abandoned_copies(engine, cx)?;
    let mut expired = 0;
    for collection in collections {
        if collection.staged_at.is_some() {
            drop_if_abandoned(engine, cx, &collection.namespace)?;
        }
        if collection.indexes.iter().any(|index| !index.ready) {
            drop_orphans(engine, cx, &collection.namespace)?;
        }
        for (index, seconds) in rules(&collection) {
            match expire(engine, cx, &collection.namespace, index, seconds) {
                Ok(deleted) => expired += deleted,
                // One collection's trouble must not keep the others from expiring.
                Err(error) => {
                    cx.check_now()?;
                    warn!(target: "index", namespace = collection.namespace.as_str(), %error, "Failed to expire documents");
                }
            }
        }
    }
    Ok(expired)
}

/// A collection's own expiry goes by its first index, which is on the time or the `_id`.
fn rules(collection: &Collection) -> impl Iterator<Item = (&Arc<Index>, i64)> {
    let seconds = |options: &Document| options.get_ref("expireAfterSeconds").as_clamped_i64();
    let own = collection.indexes.first().zip(seconds(&collection.options));
    collection.ready_indexes().filter_map(move |index| Some((index, seconds(&index.spec)?))).chain(own)
}

fn expire(
    engine: &Arc<Engine>,
    cx: &Context,
    namespace: &Namespace,
    index: &Index,
    seconds: i64,
) -> Result<usize> {
    // As in mongod, an index that is not in the order of its dates expires nothing.
    let Some((path, _)) = index.pattern.first().filter(|(_, direction)| direction.is_number()) else {
        return Ok(0);
    };
    let cutoff = Value::Date(engine.now().saturating_sub(seconds.saturating_mul(1000)));
    let covered = index.spec.get("partialFilterExpression").into_document().unwrap_or_default();
    let collation =
        index.spec.get("collation").into_document().unwrap_or_else(|| doc! { "locale": "simple" });
    let statement = Statement {
        command: "delete",
        namespace,
        settings: Settings { base: &Default::default(), collation: Some(&collation), variables: None },
        filter: &doc! { "$and": array![doc! { (path): doc! { "$lte": cutoff } }, covered] },
        update: None,
        multi: true,
        sort: None,
        hint: None,
        with_scores: false,
    };
    Ok(statement.execute(&mut engine.access(), cx)?.modified)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_index_is_dropped_once_no_build_runs() {
        let engine = Engine::new(pulkdb_storage::memory(Default::default()));
        let (cx, namespace) = (Context::default(), Namespace::new("db", "c"));
        let start_build = |txn: &mut crate::Txn| {
            let mut collection = Collection::clone(&*txn.writable_or_create(&namespace)?);
            let spec = doc! { "v": 2, "key": doc! { "a": 1 }, "name": "a" };
            collection.indexes.push(Arc::new(Index::new(spec, txn.allocate(1)?, false)?));
            Ok(txn.save(collection))
        };
        engine.access().write(&cx, start_build).unwrap();
        let indexes_after_sweep = || {
            sweep(&engine, &cx).unwrap();
            engine.access().read().unwrap().collection(&namespace).unwrap().unwrap().indexes.len()
        };
        let running = engine.builds.read();
        assert_eq!(indexes_after_sweep(), 2);
        drop(running);
        assert_eq!(indexes_after_sweep(), 1);
    }
}
