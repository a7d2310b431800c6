//! Named snapshots and forks of a database.

use std::sync::Arc;

use pulkdb_storage::Space;
use pulkdb_value::{Array, Code, Context, Document, Namespace, Result, Value, bail, doc, ensure};

use crate::{Access, Collection, Txn};

/// Keyed by `database.name`. Each holds the catalog entries of its copies.
const SNAPSHOTS: Space = 3;
const MAX_NAME: usize = 255;

pub struct SavedSnapshot {
    pub name: String,
    pub created: Value,
    pub collections: Vec<Collection>,
}

fn key(database: &str, name: &str) -> Vec<u8> {
    format!("{database}.{name}").into_bytes()
}

impl SavedSnapshot {
    fn decode(database: &str, name: &str, stored: &Document) -> Result<Self> {
        let collection = |entry: Value| {
            let entry = entry.into_document().unwrap_or_default();
            let namespace = Namespace::new(database, entry.get_ref("name").as_str().unwrap_or_default());
            Collection::decode(namespace, &entry.without(&["name"]))
        };
        let collections = stored.get("collections").into_array().unwrap_or_default();
        Ok(Self {
            name: name.into(),
            created: stored.get("created"),
            collections: collections.iter().map(collection).collect::<Result<_>>()?,
        })
    }
}

impl Txn {
    fn snapshot(&self, database: &str, name: &str) -> Result<SavedSnapshot> {
        let Some(stored) = self.get(SNAPSHOTS, &key(database, name))? else {
            bail!(Code::NamespaceNotFound, "database {database} has no snapshot named '{name}'")
        };
        SavedSnapshot::decode(database, name, &Document::from_stored(stored))
    }

    /// A database's snapshots, by name.
    pub fn snapshots(&self, database: &str) -> Result<Vec<SavedSnapshot>> {
        let mut found = Vec::new();
        self.visit_database(SNAPSHOTS, database, |name, stored| {
            found.push(SavedSnapshot::decode(database, name, &Document::from_stored(stored))?);
            Ok(true)
        })?;
        Ok(found)
    }

    fn install_copies(&mut self, copies: Vec<Collection>, database: &str) -> Result<()> {
        self.check_database_case(database)?;
        for mut copy in copies {
            copy.namespace = Namespace::new(database, copy.namespace.collection());
            copy.namespace.check_creatable()?;
            self.save(copy);
        }
        Ok(())
    }
}

impl Access {
    pub fn create_snapshot(&mut self, cx: &Context, database: &str, name: &str) -> Result<()> {
        ensure!(
            (1..=MAX_NAME).contains(&name.len()),
            Code::BadValue,
            "a snapshot's name must have 1 to {MAX_NAME} bytes"
        );
        let find = |txn: &mut Txn| {
            ensure!(
                txn.get(SNAPSHOTS, &key(database, name))?.is_none(),
                Code::NamespaceExists,
                "database {database} already has a snapshot named '{name}'; dropSnapshot removes it"
            );
            Ok(txn.collections(database)?.into_iter().map(Arc::unwrap_or_clone).collect())
        };
        self.write_copies(cx, find, |txn, copies| {
            let entries: Array =
                copies.iter().map(|copy| copy.encode().with("name", copy.namespace.collection())).collect();
            let stored = doc! { "created": Value::Date(pulkdb_value::time::now()), "collections": entries };
            txn.store.put(SNAPSHOTS, &key(database, name), stored.as_bytes());
            Ok(())
        })
    }

    /// Drops the database and fills it from the snapshot, which stays.
    pub fn restore_snapshot(&mut self, cx: &Context, database: &str, name: &str) -> Result<()> {
        let find = |txn: &mut Txn| {
            txn.store.guard(SNAPSHOTS, &key(database, name));
            Ok(txn.snapshot(database, name)?.collections)
        };
        self.write_copies(cx, find, |txn, copies| {
            txn.drop_database(database)?;
            txn.install_copies(copies, database)
        })
    }

    pub fn drop_snapshot(&mut self, cx: &Context, database: &str, name: &str) -> Result<()> {
        self.write(cx, |txn| {
            let collections = txn.snapshot(database, name)?.collections;
            collections.iter().flat_map(Collection::spaces).for_each(|space| txn.store.drop_space(space));
            txn.store.delete(SNAPSHOTS, &key(database, name));
            Ok(())
        })
    }

    pub fn fork_database(&mut self, cx: &Context, database: &str, fork: &str) -> Result<()> {
        let find = |txn: &mut Txn| {
            ensure!(
                txn.collections(fork)?.is_empty(),
                Code::NamespaceExists,
                "database {fork} already exists; drop it or pick another name"
            );
            let mut originals = txn.collections(database)?;
            // `system.views` names its database in every entry, so the fork writes its own. Reading
            // `system.profile` takes a privilege that forking does not.
            originals.retain(|it| !matches!(it.namespace.collection(), "system.views" | "system.profile"));
            Ok(originals.into_iter().map(Arc::unwrap_or_clone).collect())
        };
        self.write_copies(cx, find, |txn, copies| {
            txn.install_copies(copies, fork)?;
            txn.collections(fork)?.iter().try_for_each(|copy| txn.mirror_view(copy, true))
        })
    }
}
