//! Named snapshots and forks of a database. Each is one commit that copies spaces, which a store in
//! memory does by sharing them.

use std::sync::Arc;

use pulkdb_storage::Space;
use pulkdb_value::{Array, Binary, Code, Document, Namespace, Result, Value, bail, doc, ensure};

use crate::{Collection, Txn};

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
    /// The same documents, finished indexes and options in spaces of their own.
    pub(crate) fn copy(&mut self, original: &Collection, database: &str) -> Result<Collection> {
        let mut copy = original.clone();
        copy.namespace = Namespace::new(database, original.namespace.collection());
        copy.uuid = Binary::random_uuid();
        copy.indexes.retain(|index| index.ready);
        let first = self.allocate(1 + copy.indexes.len() as u64)?;
        let spaces = copy.indexes.iter_mut().map(|index| &mut Arc::make_mut(index).space);
        for (space, fresh) in std::iter::once(&mut copy.records).chain(spaces).zip(first..) {
            self.store.copy_space(std::mem::replace(space, fresh), fresh);
        }
        Ok(copy)
    }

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

    pub fn create_snapshot(&mut self, database: &str, name: &str) -> Result<()> {
        ensure!(
            (1..=MAX_NAME).contains(&name.len()),
            Code::BadValue,
            "a snapshot's name must have 1 to {MAX_NAME} bytes"
        );
        ensure!(
            self.get(SNAPSHOTS, &key(database, name))?.is_none(),
            Code::NamespaceExists,
            "database {database} already has a snapshot named '{name}'; dropSnapshot removes it"
        );
        let originals = self.collections(database)?;
        let entry = |original: &Arc<Collection>| {
            Ok(self.copy(original, database)?.encode().with("name", original.namespace.collection()))
        };
        let entries: Result<Array> = originals.iter().map(entry).collect();
        let stored = doc! { "created": Value::Date(pulkdb_value::time::now()), "collections": entries? };
        self.store.put(SNAPSHOTS, &key(database, name), stored.as_bytes());
        Ok(())
    }

    /// Drops the database and fills it from the snapshot, which stays.
    pub fn restore_snapshot(&mut self, database: &str, name: &str) -> Result<()> {
        self.store.guard(SNAPSHOTS, &key(database, name));
        let snapshot = self.snapshot(database, name)?;
        self.drop_database(database)?;
        self.install_copies(snapshot.collections.iter(), database)
    }

    pub fn drop_snapshot(&mut self, database: &str, name: &str) -> Result<()> {
        let snapshot = self.snapshot(database, name)?;
        snapshot
            .collections
            .iter()
            .flat_map(Collection::spaces)
            .for_each(|space| self.store.drop_space(space));
        self.store.delete(SNAPSHOTS, &key(database, name));
        Ok(())
    }

    pub fn fork_database(&mut self, database: &str, fork: &str) -> Result<()> {
        ensure!(
            self.collections(fork)?.is_empty(),
            Code::NamespaceExists,
            "database {fork} already exists; drop it or pick another name"
        );
        let originals = self.collections(database)?;
        // `system.views` names its database in every entry, so the fork writes its own. Reading
        // `system.profile` takes a privilege that forking does not.
        let copied = originals
            .iter()
            .filter(|original| !matches!(original.namespace.collection(), "system.views" | "system.profile"));
        self.install_copies(copied.map(|original| &**original), fork)?;
        self.collections(fork)?.iter().try_for_each(|copy| self.mirror_view(copy, true))
    }

    fn install_copies<'a>(
        &mut self,
        originals: impl Iterator<Item = &'a Collection>,
        database: &str,
    ) -> Result<()> {
        self.check_database_case(database)?;
        for original in originals {
            let copy = self.copy(original, database)?;
            copy.namespace.check_creatable()?;
            self.save(copy);
        }
        Ok(())
    }
}
