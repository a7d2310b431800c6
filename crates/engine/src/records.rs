//! Writing one document together with its index entries.
//!
//! Each write makes all its checks before its first change, so a refused document leaves the
//! transaction as it was and a batch can go on. An interruption can come at any point, and the transaction
//! must then be dropped.

use std::sync::{Arc, LazyLock};

use pulkdb_storage::{Direction, EVERYTHING, KeyRange, Totals};
use pulkdb_value::{Context, Document, Reservation, Result, Row, ValueRef, key};

use smallvec::SmallVec;

use crate::changes::{EventKind, Notes};
use crate::index::Entries;
use crate::{Collection, Txn};

/// A document is copied to the transaction, to a page and to its compressed form, and by sled.
const COPIES: usize = 4;
/// Record ids are taken from the store this many at a time at most.
const MAX_RESERVATION: u64 = 1024;

pub(crate) fn record_key(record: u64) -> [u8; 8] {
    record.to_be_bytes()
}

/// The record id that starts `bytes`.
pub(crate) fn record_id(bytes: &[u8]) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

impl Txn {
    pub fn record(&self, collection: &Collection, record: u64) -> Result<Option<Document>> {
        Ok(self.get(collection.records, &record_key(record))?.map(Document::from_stored))
    }

    pub(crate) fn find_by_id(&self, collection: &Collection, id: ValueRef) -> Result<Option<Row>> {
        let Some(index) = collection.id_index() else { return Ok(None) };
        let Some(entry) = self.get(index.space, &key::to_vec(id, index.collation.as_ref()))? else {
            return Ok(None);
        };
        let record = record_id(&entry);
        Ok(self.record(collection, record)?.map(|document| Row { document, record, meta: None }))
    }

    /// The first of these records, read together: at least one, and fewer than all if they are large.
    pub(crate) fn records(&self, collection: &Collection, ids: &[u64]) -> Result<Vec<Option<Document>>> {
        let keys: SmallVec<[u8; 8], 32> = ids.iter().copied().map(record_key).collect();
        let keys: SmallVec<&[u8], 32> = keys.iter().map(|key| &key[..]).collect();
        let values = self.get_many(collection.records, &keys)?;
        Ok(values.into_iter().map(|value| value.map(Document::from_stored)).collect())
    }

    /// All these records, read together as far as their size allows.
    pub(crate) fn each_record<'a>(
        &'a self,
        collection: &'a Collection,
        ids: impl Iterator<Item = u64>,
    ) -> Records<'a> {
        Records { txn: self, collection, ids: ids.collect(), read: 0, documents: Default::default() }
    }

    /// The first record id that a scan in this direction meets, or zero.
    pub(crate) fn end_record(&self, collection: &Collection, direction: Direction) -> Result<u64> {
        Ok(self.first_record(collection, EVERYTHING, direction)?.map_or(0, |(record, _)| record))
    }

    /// The first record that a scan of this range meets.
    pub(crate) fn first_record(
        &self,
        collection: &Collection,
        range: KeyRange,
        direction: Direction,
    ) -> Result<Option<(u64, Document)>> {
        let mut first = None;
        self.visit(collection.records, range, direction, |key, value| {
            first = Some((record_id(key), Document::from_stored(value)));
            Ok(false)
        })?;
        Ok(first)
    }

    /// The number of documents and the sum of their sizes.
    pub fn collection_totals(&self, collection: &Collection) -> Result<Totals> {
        self.totals(collection.records)
    }
}

pub(crate) struct Records<'a> {
    txn: &'a Txn,
    collection: &'a Collection,
    ids: SmallVec<u64, 32>,
    read: usize,
    documents: std::vec::IntoIter<Option<Document>>,
}

impl Records<'_> {
    /// The document of the next id, if it has one.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Document>> {
        if self.documents.len() == 0 {
            self.documents = self.txn.records(self.collection, &self.ids[self.read..])?.into_iter();
            self.read += self.documents.len();
        }
        Ok(self.documents.next().flatten())
    }
}

/// Writes documents to one collection in one transaction.
pub struct Writer<'a> {
    pub(crate) txn: &'a mut Txn,
    pub(crate) collection: Arc<Collection>,
    cx: Option<&'a Context>,
    /// Record ids reserved for coming inserts.
    ids: std::ops::Range<u64>,
    expected_inserts: u64,
    old: Entries,
    new: Entries,
    notes: Notes,
}

impl<'a> Writer<'a> {
    /// `collection` comes from [`Txn::writable`].
    pub fn new(txn: &'a mut Txn, collection: Arc<Collection>) -> Self {
        Self {
            notes: Notes::new(txn, collection.namespace.as_str(), collection.uuid.as_uuid()),
            txn,
            collection,
            cx: None,
            ids: 0..0,
            expected_inserts: 1,
            old: Entries::default(),
            new: Entries::default(),
        }
    }

    /// Lets the operation's deadline and kill switch stop a validator or the filter of a partial index.
    pub(crate) fn under(mut self, cx: &'a Context) -> Self {
        self.cx = Some(cx);
        self
    }

    pub(crate) fn cx(&self) -> &'a Context {
        static UNLIMITED: LazyLock<Context> = LazyLock::new(Context::default);
        self.cx.unwrap_or_else(|| &UNLIMITED)
    }

    pub(crate) fn expecting(mut self, inserts: usize) -> Self {
        self.expected_inserts = (inserts as u64).clamp(1, MAX_RESERVATION);
        self
    }

    /// Adds a document that has been through [`pulkdb_query::finish_insert`].
    pub fn insert(&mut self, document: &Document) -> Result<()> {
        if self.collection.cap.is_some() {
            return self.insert_capped(document);
        }
        if self.ids.is_empty() {
            let first = self.txn.allocate(self.expected_inserts)?;
            self.ids = first..first + self.expected_inserts;
        }
        let record = self.ids.start;
        self.ids.start += 1;
        self.change(record, None, Some(document), None)
    }

    /// Replaces a row that was read in this transaction.
    pub fn replace(&mut self, row: &Row, document: &Document) -> Result<()> {
        self.update(row, document, None)
    }

    /// [`Writer::replace`], which change streams report as an update if there is an `updateDescription`.
    pub(crate) fn update(
        &mut self,
        row: &Row,
        document: &Document,
        description: Option<Document>,
    ) -> Result<()> {
        self.change(row.record, Some(&row.document), Some(document), description)
    }

    /// Deletes a row that was read in this transaction.
    pub fn delete(&mut self, row: &Row) -> Result<()> {
        if self.collection.cap.is_some() {
            return self.delete_capped(row);
        }
        self.change(row.record, Some(&row.document), None, None)
    }

    pub(crate) fn change(
        &mut self,
        record: u64,
        old: Option<&Document>,
        new: Option<&Document>,
        description: Option<Document>,
    ) -> Result<()> {
        let admitted = if self.collection.is_plain() { None } else { self.admit(old, new)? };
        let new = admitted.as_ref().or(new);
        Reservation::expect(COPIES * new.map_or(0, Document::size));
        self.gather_entries(record, old, new)?;
        self.claim(old.map(|_| record))?;
        if let Some(document) = new {
            self.check_unique(record, document)?;
        }
        self.note_multikey();
        self.write_entries(record)?;
        self.write_record(record, old, new, description);
        let (store, records) = (&mut self.txn.store, self.collection.records);
        let size = |document: Option<&Document>| document.map_or(0, |document| document.size() as i64);
        store.adjust_totals(
            records,
            i64::from(new.is_some()) - i64::from(old.is_some()),
            size(new) - size(old),
        );
        Ok(())
    }

    /// Claims an existing record, and the unique keys that come or go.
    fn claim(&mut self, existing: Option<u64>) -> Result<()> {
        existing.map_or(Ok(()), |record| self.txn.claim(self.collection.records, &record_key(record)))?;
        for entry in self.old.iter().chain(self.new.iter()) {
            Context::check_current()?;
            let index = &self.collection.indexes[entry.slot];
            if index.unique {
                self.txn.claim(index.space, entry.key)?;
            }
        }
        Ok(())
    }

    /// Writes the record itself, and its note for change streams.
    fn write_record(
        &mut self,
        record: u64,
        old: Option<&Document>,
        new: Option<&Document>,
        description: Option<Document>,
    ) {
        let (records, key, images) =
            (self.collection.records, record_key(record), self.collection.keeps_images);
        let kind = match (old, new, &description) {
            (None, ..) => EventKind::Insert,
            (_, None, _) => EventKind::Delete,
            (.., None) => EventKind::Replace,
            _ => EventKind::Update,
        };
        let note = match old {
            None => self.notes.insert(),
            Some(old) => self.notes.make(kind, |details| {
                details
                    .push("id", old.get_ref("_id"))
                    .push("description", description)
                    .push("before", images.then_some(old));
            }),
        };
        let store = &mut self.txn.store;
        match new {
            Some(document) if images || kind != EventKind::Update => {
                return store.put_recorded(records, &key, document.clone().into_bytes(), note);
            }
            Some(document) => store.put(records, &key, document.as_bytes()),
            None => store.delete(records, &key),
        }
        store.record(note);
    }

    fn gather_entries(&mut self, record: u64, old: Option<&Document>, new: Option<&Document>) -> Result<()> {
        self.old.clear();
        self.new.clear();
        let cx = self.cx();
        for (slot, index) in self.collection.indexes.iter().enumerate() {
            if old.zip(new).is_some_and(|(old, new)| index.is_unaffected(old, new)) {
                continue;
            }
            // An unfinished index may not have met this document yet, and may be unable to index it.
            if let Some(Err(fault)) = old.map(|old| self.old.add(slot, index, record, old, cx))
                && (index.ready || fault.is_interruption())
            {
                return Err(fault);
            }
            new.map(|new| self.new.add(slot, index, record, new, cx)).transpose()?;
        }
        Ok(())
    }

    fn check_unique(&self, record: u64, document: &Document) -> Result<()> {
        for entry in self.new.iter() {
            Context::check_current()?;
            let index = &self.collection.indexes[entry.slot];
            if index.unique
                && self.txn.get(index.space, entry.key)?.is_some_and(|held| record_id(&held) != record)
            {
                return Err(index.duplicate_key(&self.collection.namespace, document, entry.key));
            }
            if index.prepares_unique
                && self.old.find(&entry).is_none()
                && let Some(fields) = self.txn.find_duplicate(index, entry)?
            {
                return Err(index.duplicate_key(&self.collection.namespace, document, fields));
            }
        }
        Ok(())
    }

    /// The planner must know of an array before any reader can see its entries.
    fn note_multikey(&mut self) {
        for (slot, arrays) in self.new.arrays() {
            if let Some(index) = self.collection.indexes[*slot].with_arrays(arrays) {
                let mut changed = Collection::clone(&self.collection);
                changed.indexes[*slot] = Arc::new(index);
                self.collection = self.txn.save(changed);
            }
        }
    }

    fn write_entries(&mut self, record: u64) -> Result<()> {
        for entry in self.old.iter().filter(|entry| self.new.find(entry).is_none()) {
            Context::check_current()?;
            let index = &self.collection.indexes[entry.slot];
            // While a unique index is being built, the key may belong to a duplicate of this document.
            if index.ready
                || !index.unique
                || self.txn.get(index.space, entry.key)?.is_none_or(|held| record_id(&held) == record)
            {
                self.txn.store.delete(index.space, entry.key);
            }
        }
        for entry in self.new.iter() {
            Context::check_current()?;
            let index = &self.collection.indexes[entry.slot];
            if !index.ready || self.old.find(&entry).is_none_or(|old| old.value != entry.value) {
                self.txn.store.put(index.space, entry.key, entry.value);
            }
        }
        Ok(())
    }
}
