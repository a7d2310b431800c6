//! The catalog: one entry for each namespace, read and written in the same transactions as the data.

use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::RwLock;
use pulkdb_storage::{Direction, Space};
use pulkdb_value::{Binary, Code, Context, Document, Namespace, Result, Value, bail, doc, ensure};

use crate::txn::storage_error;
use crate::{BUCKETS_PREFIX, Collection, EventKind, Index, Txn};

/// Keyed by `database.collection`.
const CATALOG: Space = 1;

/// Compiled entries, each beside the bytes it came from. A reader compares those with its own
/// snapshot, so the cache is right whichever transaction or server changed the catalog.
#[derive(Default)]
pub(crate) struct Cache(RwLock<HashMap<Namespace, Compiled>>);

type Compiled = (Vec<u8>, Arc<Collection>);

impl Cache {
    fn compile(&self, namespace: &Namespace, entry: Bytes) -> Result<Arc<Collection>> {
        if let Some((_, collection)) = self.0.read().get(namespace).filter(|(cached, _)| *cached == entry) {
            return Ok(collection.clone());
        }
        // An operation that was killed still has to read the catalog, to clean up after itself.
        let _unlimited = Context::default().enter();
        let collection =
            Arc::new(Collection::decode(namespace.clone(), &Document::from_stored(entry.to_vec().into()))?);
        self.0.write().insert(namespace.clone(), (entry.to_vec(), collection.clone()));
        Ok(collection)
    }
}

fn key(namespace: &Namespace) -> &[u8] {
    namespace.as_str().as_bytes()
}

impl Txn {
    pub fn collection(&self, namespace: &Namespace) -> Result<Option<Arc<Collection>>> {
        match self.get(CATALOG, key(namespace))? {
            Some(entry) => self.engine.catalog.compile(namespace, entry).map(Some),
            None => self.buckets_view(namespace),
        }
    }

    /// A database's collections and views, by name.
    pub fn collections(&self, database: &str) -> Result<Vec<Arc<Collection>>> {
        let mut found = Vec::new();
        self.visit_database(CATALOG, database, |name, entry| {
            found.push(self.engine.catalog.compile(&Namespace::new(database, name), entry)?);
            Ok(true)
        })?;
        Ok(found)
    }

    /// [`Txn::visit`] on one database's part of a space that is keyed by `database.name`.
    pub(crate) fn visit_database(
        &self,
        space: Space,
        database: &str,
        mut visit: impl FnMut(&str, Bytes) -> Result<bool>,
    ) -> Result<bool> {
        let (start, end) = (format!("{database}."), format!("{database}/"));
        let range = (Bound::Included(start.as_bytes()), Bound::Excluded(end.as_bytes()));
        self.visit(space, range, Direction::Forward, |key, value| {
            visit(&String::from_utf8_lossy(&key[start.len()..]), value)
        })
    }

    /// The databases that hold anything, by name.
    pub fn databases(&self) -> Result<Vec<String>> {
        let mut names: Vec<String> = Vec::new();
        loop {
            let after = names.last().map_or_default(|name| format!("{name}/"));
            let range = (Bound::Included(after.as_bytes()), Bound::Unbounded);
            let ended = self.visit(CATALOG, range, Direction::Forward, |key, _| {
                names.extend(String::from_utf8_lossy(key).split('.').next().map(str::to_owned));
                Ok(false)
            })?;
            if ended {
                names.sort();
                return Ok(names);
            }
        }
    }

    /// The collection to write documents to, if it exists. The commit fails if its definition changes meanwhile.
    pub fn writable(&mut self, namespace: &Namespace) -> Result<Option<Arc<Collection>>> {
        self.store.guard(CATALOG, key(namespace));
        let collection = self.collection(namespace)?;
        collection.as_deref().map(Collection::refuse_view).transpose()?;
        Ok(collection)
    }

    /// [`Txn::writable`], creating the collection if need be.
    pub fn writable_or_create(&mut self, namespace: &Namespace) -> Result<Arc<Collection>> {
        match self.writable(namespace)? {
            Some(collection) => Ok(collection),
            None => self.create(namespace, Document::new()),
        }
    }

    /// Creates a collection or view from options that have been validated. They may include an `idIndex`.
    pub fn create(&mut self, namespace: &Namespace, options: Document) -> Result<Arc<Collection>> {
        namespace.check_creatable()?;
        ensure!(
            !namespace.collection().starts_with(BUCKETS_PREFIX),
            Code::IllegalOperation,
            "Creation of a timeseries bucket collection without timeseries options is not allowed"
        );
        ensure!(
            self.collection(namespace)?.is_none(),
            Code::NamespaceExists,
            "Collection {namespace} already exists."
        );
        self.check_database_case(namespace.database())?;
        // The records, and the two indexes that a collection starts with at most.
        let records = self.allocate(3)?;
        let mut collection = Collection::new(
            namespace.clone(),
            Binary::random_uuid(),
            options.without(&["idIndex"]),
            records,
            Vec::new(),
        )?;
        let specs = match (&collection.series, options.get("clusteredIndex"), options.get("idIndex")) {
            _ if collection.is_view() => Vec::new(),
            (Some(series), ..) => series.first_indexes(),
            (_, Value::Document(spec), _) => vec![spec.with("clustered", true)],
            (.., Value::Document(spec)) => vec![spec],
            _ => vec![doc! { "v": 2, "key": doc! { "_id": 1 }, "name": "_id_" }],
        };
        for (space, spec) in (records + 1..).zip(specs) {
            collection.indexes.push(Arc::new(Index::new(
                spec.with("collation", options.get("collation")),
                space,
                true,
            )?));
        }
        self.mirror_view(&collection, true)?;
        Ok(self.add(collection))
    }

    /// Saves and announces a collection that is new.
    pub fn add(&mut self, collection: Collection) -> Arc<Collection> {
        let id_index = collection.id_index().filter(|index| !index.is_clustered()).map(|index| &index.spec);
        let description = collection.options.with("idIndex", id_index);
        let details = doc! { "operationDescription": description, "nsType": collection.type_name() };
        self.announce(EventKind::Create, &collection, &details);
        self.save(collection)
    }

    /// Saves what `collMod` has made of a collection. `details` are the fields of its change event.
    pub fn modify(&mut self, changed: Collection, details: &Document) -> Result<()> {
        self.mirror_view(&changed, true)?;
        self.announce(EventKind::Modify, &changed, details);
        self.save(changed);
        Ok(())
    }

    /// Gives a collection another name, which `replaced` had. No document moves.
    pub fn rename(
        &mut self,
        source: &Collection,
        target: &Namespace,
        replaced: Option<&Collection>,
    ) -> Result<()> {
        self.check_database_case(target.database())?;
        replaced.into_iter().for_each(|replaced| self.discard(replaced));
        self.forget(&source.namespace);
        let mut renamed = Collection { namespace: target.clone(), staged_at: None, ..source.clone() };
        if target.database() == source.namespace.database() {
            let to = doc! { "db": target.database(), "coll": target.collection() };
            let description = doc! { "to": to, "dropTarget": replaced.map(|replaced| &replaced.uuid) };
            self.announce(EventKind::Rename, source, &doc! { "to": to, "operationDescription": description });
            self.save(renamed);
        } else {
            // To clients, a move to another database is a copy and a drop.
            replaced.into_iter().for_each(|replaced| self.announce(EventKind::Drop, replaced, &doc! {}));
            renamed.uuid = Binary::random_uuid();
            self.add(renamed);
            self.announce(EventKind::Drop, source, &doc! {});
        }
        Ok(())
    }

    pub(crate) fn check_database_case(&self, database: &str) -> Result<()> {
        let is_new = self.visit_database(CATALOG, database, |_, _| Ok(false))?;
        if is_new
            && let Some(other) = self.databases()?.iter().find(|other| other.eq_ignore_ascii_case(database))
        {
            bail!(
                Code::DatabaseDifferCase,
                "db already exists with different case already have: [{other}] trying to create [{database}]"
            );
        }
        Ok(())
    }

    /// Whether the collection exists only in this transaction so far.
    pub(crate) fn is_creator_of(&self, collection: &Collection) -> Result<bool> {
        Ok(self.store.snapshot().get(CATALOG, key(&collection.namespace)).map_err(storage_error)?.is_none())
    }

    /// Writes a new version of a collection's definition.
    pub fn save(&mut self, collection: Collection) -> Arc<Collection> {
        self.store.put(CATALOG, key(&collection.namespace), collection.encode().as_bytes());
        Arc::new(collection)
    }

    pub fn drop_collection(&mut self, collection: &Collection) -> Result<()> {
        self.discard(collection);
        self.announce(EventKind::Drop, collection, &doc! {});
        self.mirror_view(collection, false)
    }

    fn discard(&mut self, collection: &Collection) {
        self.forget(&collection.namespace);
        self.engine.usage.forget(collection.spaces());
        collection.spaces().for_each(|space| self.store.drop_space(space));
    }

    fn forget(&mut self, namespace: &Namespace) {
        self.store.delete(CATALOG, key(namespace));
        self.engine.catalog.0.write().remove(namespace);
    }

    pub fn drop_database(&mut self, database: &str) -> Result<()> {
        let collections = self.collections(database)?;
        for collection in &collections {
            self.discard(collection);
            self.announce(EventKind::Drop, collection, &doc! {});
        }
        if !collections.is_empty() {
            self.announce_database_drop(database);
        }
        Ok(())
    }

    pub fn drop_index(&mut self, collection: &Collection, index: &Index) -> Arc<Collection> {
        let mut changed = collection.clone();
        changed.indexes.retain(|other| other.space != index.space);
        self.store.drop_space(index.space);
        self.engine.usage.forget([index.space].into_iter());
        if index.ready {
            self.announce_index(EventKind::DropIndexes, collection, index);
        }
        self.save(changed)
    }
}
