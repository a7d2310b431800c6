//! The collections that `$out` fills, and dropping those that a crash has left.
//!
//! They are known by a mark in the catalog, which no command can set and a rename clears, and never by their name.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;
use pulkdb_value::{Binary, Code, Context, Namespace, Result, bail, display, time};

use crate::{Collection, Engine, Txn};

const HOUR: i64 = 60 * 60 * 1000;
/// In a shared store, a collection that no `$out` has written to for this long is taken to be abandoned. If its
/// `$out` is only slow, that fails, and its target stays as it was.
const LEASE: i64 = 24 * HOUR;

/// The names of the collections that this server is filling.
pub(crate) type Staged = Mutex<HashSet<String>>;

/// A name for a new collection, which the sweep spares until this is dropped.
pub(crate) struct Staging {
    pub namespace: Namespace,
    engine: Arc<Engine>,
}

impl Staging {
    pub fn beside(target: &Namespace, engine: &Arc<Engine>) -> Self {
        let unique = display::uuid(&Binary::random_uuid().as_uuid().unwrap_or_default());
        let namespace = target.sibling(&format!("tmp.agg_out.{unique}"));
        engine.staged.lock().insert(namespace.to_string());
        Self { namespace, engine: engine.clone() }
    }

    /// The collection to write to. This renews its lease.
    pub fn collection(&self, txn: &mut Txn) -> Result<Arc<Collection>> {
        let Some(collection) = txn.writable(&self.namespace)? else {
            bail!(Code::NamespaceNotFound, "{} was dropped while $out was filling it", self.namespace)
        };
        Ok(match collection.staged_at.is_some_and(|at| time::now() - at > HOUR) {
            true => txn.save(Collection { staged_at: Some(time::now()), ..Collection::clone(&collection) }),
            false => collection,
        })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.engine.staged.lock().remove(self.namespace.as_str());
    }
}

pub(crate) fn drop_if_abandoned(engine: &Arc<Engine>, cx: &Context, namespace: &Namespace) -> Result<()> {
    engine.access().write(cx, |txn| match txn.collection(namespace)? {
        Some(collection) if is_left(&collection, engine, engine.store().is_remote()) => {
            txn.drop_collection(&collection)
        }
        _ => Ok(()),
    })
}

fn is_left(collection: &Collection, engine: &Engine, shared: bool) -> bool {
    collection.staged_at.is_some_and(|at| is_abandoned(collection.namespace.as_str(), at, engine, shared))
}

/// Whether no one is filling what was staged under this name, at this time.
pub(crate) fn is_abandoned(name: &str, at: i64, engine: &Engine, shared: bool) -> bool {
    !engine.staged.lock().contains(name) && (!shared || time::now() - at > LEASE)
}

#[cfg(test)]
mod tests {
    use pulkdb_value::doc;

    use super::*;

    #[test]
    fn another_server_waits_for_the_lease_and_a_write_renews_it() {
        let store = pulkdb_storage::memory(Default::default());
        let (filling, other) = (Engine::new(store.clone()), Engine::new(store));
        let staging = Staging::beside(&Namespace::new("db", "target"), &filling);
        let mut txn = filling.access().read().unwrap();
        let created = txn.create(&staging.namespace, doc! {}).unwrap();
        let stale =
            txn.save(Collection { staged_at: Some(time::now() - LEASE - 1), ..Collection::clone(&created) });
        assert!(is_left(&stale, &other, true) && !is_left(&stale, &filling, true));

        staging.collection(&mut txn).unwrap();
        let renewed = txn.collection(&staging.namespace).unwrap().unwrap();
        assert!(!is_left(&renewed, &other, true) && is_left(&renewed, &other, false));
    }
}
