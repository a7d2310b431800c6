//! Telling a remote store what is about to be read, so that it costs one round trip. With a local store
//! none of this does anything.

use std::ops::Bound;

use pulkdb_query::finish_insert;
use pulkdb_storage::{Snapshot, Space};
use pulkdb_value::{Context, Document, Result, key};

use crate::index::Entries;
use crate::plan::KeySpan;
use crate::records::{record_id, record_key};
use crate::txn::storage_error;
use crate::{Collection, InsertOptions, Txn};

/// The spans of an index scan that are read together.
const SPANS: usize = 128;

impl Txn {
    pub(crate) fn prefetch(&self, space: Space, keys: &[impl AsRef<[u8]>]) -> Result<()> {
        self.store.prefetch(space, &Vec::from_iter(keys.iter().map(AsRef::as_ref))).map_err(storage_error)
    }

    /// To be called before each span of a scan, with how many came before it and those from it on.
    pub(crate) fn prefetch_spans<'a>(
        &self,
        space: Space,
        passed: usize,
        spans: impl ExactSizeIterator<Item = &'a KeySpan>,
    ) -> Result<()> {
        if spans.len() < 2 || !passed.is_multiple_of(SPANS) || !self.engine.store().is_remote() {
            return Ok(());
        }
        let ranges =
            spans.take(SPANS).map(|(start, end)| (Bound::Included(&start[..]), Bound::Excluded(&end[..])));
        self.store.prefetch_ranges(space, &Vec::from_iter(ranges)).map_err(storage_error)
    }

    /// What the checks for duplicates of these entries read.
    pub(crate) fn prefetch_unique(&self, collection: &Collection, entries: &Entries) -> Result<()> {
        let indexes = collection.indexes.iter().enumerate();
        for (slot, index) in indexes.filter(|(_, index)| index.unique && self.engine.store().is_remote()) {
            let keys =
                Vec::from_iter(entries.iter().filter(|entry| entry.slot == slot).map(|entry| entry.key));
            if !keys.is_empty() {
                self.prefetch(index.space, &keys)?;
            }
        }
        Ok(())
    }

    /// The same for documents to insert. As their keys include any `_id` that the server makes up, it gives
    /// the documents to insert in their place. One that is invalid stays so, and fails in its turn.
    pub(crate) fn prefetch_inserts(
        &self,
        collection: &Collection,
        documents: &[Document],
        options: InsertOptions,
        cx: &Context,
    ) -> Result<Option<Vec<Document>>> {
        if !self.engine.store().is_remote() {
            return Ok(None);
        }
        let finish =
            |it: &Document| finish_insert(it, !options.keep_empty_timestamps).unwrap_or_else(|_| it.clone());
        let (finished, mut entries) = (Vec::from_iter(documents.iter().map(finish)), Entries::default());
        for (slot, index) in collection.indexes.iter().enumerate().filter(|(_, index)| index.unique) {
            for document in &finished {
                if let Err(fault) = entries.add(slot, index, 0, document, cx)
                    && fault.is_interruption()
                {
                    return Err(fault);
                }
            }
        }
        self.prefetch_unique(collection, &entries).map(|()| Some(finished))
    }

    /// The documents that these filters name by `_id`.
    pub(crate) fn prefetch_by_id<'a>(
        &self,
        collection: &Collection,
        filters: impl Iterator<Item = &'a Document>,
    ) -> Result<()> {
        let Some(index) = collection.id_index() else { return Ok(()) };
        let ids = filters.map(|filter| filter.get("_id")).filter(|id| !id.is_missing());
        let keys = Vec::from_iter(ids.map(|id| key::to_vec(&id, index.collation.as_ref())));
        self.prefetch(index.space, &keys)?;
        let mut records = Vec::new();
        for key in &keys {
            records.extend(self.get(index.space, key)?.map(|entry| record_key(record_id(&entry))));
        }
        self.prefetch(collection.records, &records)
    }
}
