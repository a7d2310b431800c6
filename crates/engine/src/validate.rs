//! Checking a collection against its indexes, its totals and its validator.

use std::sync::Arc;

use pulkdb_storage::{Direction, EVERYTHING, Totals};
use pulkdb_value::{Context, Document, Result};

use crate::index::Entries;
use crate::records::record_id;
use crate::{Collection, Index, Txn};

/// The most records that a report names for one kind of fault.
const MAX_LISTED: usize = 100;

#[derive(Default)]
pub struct Findings {
    pub records: i64,
    /// Records that are not BSON.
    pub corrupt: Vec<u64>,
    /// Documents that the collection's validator would refuse.
    pub non_compliant: i64,
    pub totals_agree: bool,
    pub indexes: Vec<IndexFindings>,
}

pub struct IndexFindings {
    pub index: Arc<Index>,
    pub keys: i64,
    /// The entries that documents call for and the index holds.
    found: i64,
    /// Records that lack an entry, or whose arrays the planner has not been told of.
    pub missing: Vec<u64>,
}

impl IndexFindings {
    /// The entries that no document calls for.
    pub fn extra(&self) -> i64 {
        self.keys - self.found
    }

    pub fn is_valid(&self) -> bool {
        self.missing.is_empty() && self.extra() == 0
    }

    fn check(
        &mut self,
        txn: &Txn,
        entries: &mut Entries,
        record: u64,
        document: &Document,
        cx: &Context,
    ) -> Result<()> {
        entries.clear();
        let has_keys = match entries.add(0, &self.index, record, document, cx) {
            Err(fault) if fault.is_interruption() => return Err(fault),
            outcome => outcome.is_ok(),
        };
        let mut whole =
            has_keys && entries.arrays().iter().all(|(_, arrays)| self.index.with_arrays(arrays).is_none());
        for entry in entries.iter() {
            cx.check()?;
            let held = txn.get(self.index.space, entry.key)?.is_some_and(|value| value == entry.value);
            self.found += i64::from(held);
            whole &= held;
        }
        if !whole && self.missing.len() < MAX_LISTED {
            self.missing.push(record);
        }
        Ok(())
    }
}

impl Txn {
    pub fn validate(&self, collection: &Collection, cx: &Context) -> Result<Findings> {
        let mut report = Findings::default();
        for index in collection.ready_indexes() {
            let mut keys = 0;
            self.visit(index.space, EVERYTHING, Direction::Forward, |_, _| {
                keys += 1;
                cx.check().map(|()| true)
            })?;
            report.indexes.push(IndexFindings { index: index.clone(), keys, found: 0, missing: Vec::new() });
        }
        let validator =
            collection.validation.as_ref().map(|it| it.validator(self, collection)).transpose()?;
        let (mut entries, mut bytes) = (Entries::default(), 0);
        self.visit(collection.records, EVERYTHING, Direction::Forward, |key, value| {
            cx.check()?;
            report.records += 1;
            bytes += value.len() as i64;
            match Document::parse(value) {
                Ok(document) => {
                    report.indexes.iter_mut().try_for_each(|index| {
                        index.check(self, &mut entries, record_id(key), &document, cx)
                    })?;
                    report.non_compliant +=
                        i64::from(!validator.as_ref().map_or(Ok(true), |it| it.accepts(&document, cx))?);
                }
                Err(_) if report.corrupt.len() < MAX_LISTED => report.corrupt.push(record_id(key)),
                Err(_) => {}
            }
            Ok(true)
        })?;
        report.totals_agree =
            self.collection_totals(collection)? == Totals { entries: report.records, bytes };
        Ok(report)
    }
}

#[cfg(test)]
mod tests {
    use pulkdb_value::{Code, KillSwitch, Namespace, ValueRef, array, doc};

    use super::*;
    use crate::records::record_key;
    use crate::{Engine, InsertOptions, Writer, create_indexes, insert};

    /// The kill is seen while the keys of the one document are worked out.
    #[test]
    fn an_interruption_is_not_taken_for_a_document_without_keys() {
        let (cx, namespace) = (Context::default(), Namespace::new("db", "c"));
        let mut access = Engine::new(pulkdb_storage::memory(Default::default())).access();
        let options = InsertOptions { ordered: true, keep_empty_timestamps: false };
        let line = doc! { "type": "LineString", "coordinates": array![array![0, 0], array![1, 1]] };
        insert(&mut access, &cx, &namespace, &[doc! { "_id": 1, "a": line }], options);
        create_indexes(
            &mut access,
            &cx,
            &namespace,
            &[doc! { "key": doc! { "a": "2dsphere" }, "name": "a" }],
        )
        .unwrap();
        let mut txn = access.read().unwrap();
        let mut collection = Collection::clone(&txn.collection(&namespace).unwrap().unwrap());
        let row = txn.find_by_id(&collection, ValueRef::Int(1)).unwrap().unwrap();

        let kill = Arc::new(KillSwitch::default());
        kill.kill(Code::Interrupted);
        let _current = Context::new(Some(kill), || {}).enter();
        assert_eq!(txn.validate(&collection, &cx).err().map(|fault| fault.code()), Some(Code::Interrupted));
        for ready in [true, false] {
            Arc::make_mut(&mut collection.indexes[1]).ready = ready;
            let outcome = Writer::new(&mut txn, Arc::new(collection.clone())).delete(&row);
            assert_eq!(outcome.unwrap_err().code(), Code::Interrupted);
        }
    }

    #[test]
    fn a_document_changed_behind_its_index_is_found() {
        let (cx, namespace) = (Context::default(), Namespace::new("db", "c"));
        let mut access = Engine::new(pulkdb_storage::memory(Default::default())).access();
        let options = InsertOptions { ordered: true, keep_empty_timestamps: false };
        insert(&mut access, &cx, &namespace, &[doc! { "_id": 1, "a": array![1, 2] }], options);
        create_indexes(&mut access, &cx, &namespace, &[doc! { "key": doc! { "a": 1 }, "name": "a" }])
            .unwrap();
        let mut txn = access.read().unwrap();
        let collection = txn.collection(&namespace).unwrap().unwrap();
        assert!(txn.validate(&collection, &cx).unwrap().indexes.iter().all(IndexFindings::is_valid));

        let record = txn.end_record(&collection, Direction::Forward).unwrap();
        txn.store.put(
            collection.records,
            &record_key(record),
            doc! { "_id": 1, "a": array![1, 3, 4] }.as_bytes(),
        );
        let report = txn.validate(&collection, &cx).unwrap();
        assert!(report.indexes[0].is_valid() && !report.totals_agree);
        assert_eq!((&report.indexes[1].missing[..], report.indexes[1].extra()), (&[record][..], 1));
    }
}
