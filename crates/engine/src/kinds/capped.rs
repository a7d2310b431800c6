//! Capped collections, which drop their oldest documents to stay within a size and a count.
//!
//! A new record takes the id after the last one. Two inserts therefore conflict and commit in turn, so the
//! totals that eviction reads are exact, and nothing ever appears behind a tailable cursor.

use std::ops::Bound;

use pulkdb_storage::{Direction, Totals};
use pulkdb_value::{Binary, Code, Context, Document, Namespace, Result, Row, doc, ensure};

use crate::records::record_key;
use crate::{Access, Collection, EventKind, Txn, Writer};

/// Evictions in one commit of [`trim`].
const TRIM_DOCUMENTS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Cap {
    pub bytes: i64,
    /// Zero if `max` was not given.
    pub documents: i64,
}

impl Cap {
    pub(crate) fn of(options: &Document) -> Option<Self> {
        let limit = |name| options.get_ref(name).as_exact_i64().unwrap_or(0);
        options.get_ref("capped").is_truthy().then(|| Self { bytes: limit("size"), documents: limit("max") })
    }

    /// The newest document stays, however large.
    fn is_exceeded(self, totals: Totals) -> bool {
        let exceeds = |amount, limit| limit > 0 && amount > limit;
        totals.entries > 1 && (exceeds(totals.bytes, self.bytes) || exceeds(totals.entries, self.documents))
    }
}

impl Writer<'_> {
    pub(crate) fn insert_capped(&mut self, document: &Document) -> Result<()> {
        let record = (self.last_record()? + 1).max(self.collection.unbroken_from);
        self.change(record, None, Some(document), None)?;
        self.evict(usize::MAX).map(drop)
    }

    /// A client's delete leaves a gap, and its id must not be given out again.
    pub(crate) fn delete_capped(&mut self, row: &Row) -> Result<()> {
        let unbroken_from = self.last_record()? + 1;
        self.change(row.record, Some(&row.document), None, None)?;
        if row.record >= self.collection.unbroken_from {
            self.collection =
                self.txn.save(Collection { unbroken_from, ..Collection::clone(&self.collection) });
        }
        Ok(())
    }

    fn last_record(&self) -> Result<u64> {
        self.txn.end_record(&self.collection, Direction::Backward)
    }

    /// Drops up to `limit` of the oldest documents, and tells whether the rest fit.
    fn evict(&mut self, limit: usize) -> Result<bool> {
        let mut next = 0;
        for _ in 0..limit {
            let totals = self.txn.collection_totals(&self.collection)?;
            if !self.collection.cap.is_some_and(|cap| cap.is_exceeded(totals)) {
                return Ok(true);
            }
            let Some((record, oldest)) = self.oldest(totals.entries as u64, next)? else { return Ok(true) };
            self.change(record, Some(&oldest), None, None)?;
            next = record + 1;
        }
        Ok(false)
    }

    /// Counts back from the last record where it can, as a scan would wade through all recent evictions.
    /// No record comes before `next`.
    fn oldest(&self, count: u64, next: u64) -> Result<Option<(u64, Document)>> {
        let read = |record| Ok(self.txn.record(&self.collection, record)?.map(|document| (record, document)));
        let counted = (self.last_record()? + 1).saturating_sub(count);
        match (counted >= self.collection.unbroken_from).then(|| read(counted)) {
            None | Some(Ok(None)) => {
                let range = (Bound::Included(&record_key(next)[..]), Bound::Unbounded);
                self.txn.first_record(&self.collection, range, Direction::Forward)
            }
            Some(found) => found,
        }
    }
}

impl Txn {
    /// Makes a collection capped in place, with a new UUID and no index but `_id`'s. [`trim`] comes next.
    pub fn convert_to_capped(&mut self, source: &Collection, size: i64) -> Result<()> {
        let capped = self.capped_version(source, &source.namespace, size)?;
        source
            .spaces()
            .filter(|space| !capped.spaces().any(|kept| kept == *space))
            .for_each(|space| self.store.drop_space(space));
        self.announce(EventKind::Drop, source, &doc! {});
        self.add(capped);
        Ok(())
    }

    /// What to copy for [`Txn::convert_to_capped`] under another name.
    pub fn as_capped(&self, source: &Collection, target: &Namespace, size: i64) -> Result<Collection> {
        let existing = self.collection(target)?;
        existing.as_deref().map(Collection::refuse_view).transpose()?;
        ensure!(
            existing.is_none(),
            Code::NamespaceExists,
            "cloneCollectionAsCapped failed - destination collection {target} already exists. source collection: {}",
            source.namespace
        );
        target.check_writable()?;
        ensure!(
            !target.collection().starts_with(super::BUCKETS_PREFIX),
            Code::IllegalOperation,
            "Cannot convert a timeseries collection to a capped collection"
        );
        self.capped_version(source, target, size)
    }

    fn capped_version(&self, source: &Collection, namespace: &Namespace, size: i64) -> Result<Collection> {
        let mut capped =
            source.with_options(&doc! { "capped": true, "size": pulkdb_value::Value::integer(size) })?;
        capped.namespace = namespace.clone();
        capped.uuid = Binary::random_uuid();
        capped.indexes.retain(|index| index.is_id());
        capped.unbroken_from = self.allocate(1)?.max(self.end_record(source, Direction::Backward)? + 1);
        Ok(capped)
    }
}

/// Brings a collection that has just become capped within its cap.
pub fn trim(access: &mut Access, cx: &Context, namespace: &Namespace) -> Result<()> {
    let step = |txn: &mut Txn| match txn.writable(namespace)? {
        Some(collection) => Writer::new(txn, collection).under(cx).evict(TRIM_DOCUMENTS),
        None => Ok(true),
    };
    while !access.write(cx, step)? {
        cx.check_now()?;
    }
    Ok(())
}
