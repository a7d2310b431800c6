//! Changing the options of an existing index, and the checks on the way to making it unique.

use std::ops::Bound;
use std::sync::Arc;

use pulkdb_storage::{Direction, EVERYTHING};
use pulkdb_value::{Array, Code, Context, Document, Result, Value, doc, error};

use super::entries::Entry;
use super::{Index, Kind, spec, wildcard};
use crate::{Collection, Txn};

/// Leaves room in the reply for the rest of the error.
const MAX_VIOLATION_BYTES: usize = 8 << 20;

impl Index {
    /// This index with some options set, or removed by a null. Its entries must stay as they are.
    pub fn with_options(&self, changes: &Document) -> Result<Self> {
        if matches!(self.kind, Kind::Wildcard(_)) {
            wildcard::check_options(changes)?;
        }
        let spec = changes.iter().fold(self.spec.clone(), |spec, (name, value)| {
            spec.with(name, (!value.is_nullish()).then_some(value))
        });
        let changed = Self::new(spec::arrange(&spec), self.space, self.ready)?;
        Ok(Self { fields: self.fields.clone(), ..changed })
    }
}

impl Collection {
    /// Puts a new version of an index in the place of the old one.
    pub fn replace_index(&mut self, changed: Index) {
        if let Some(index) = self.indexes.iter_mut().find(|index| index.space == changed.space) {
            *index = Arc::new(changed);
        }
    }
}

impl Txn {
    /// For an index that is not unique: the key fields of a new entry, if another record has them.
    pub(crate) fn find_duplicate<'a>(&self, index: &Index, entry: Entry<'a>) -> Result<Option<&'a [u8]>> {
        let (fields, record, _) = index.split(entry.key, entry.value);
        let end = [fields, &[0xFF; 8]].concat();
        let range = (Bound::Included(fields), Bound::Included(&end[..]));
        let alone = self.visit(index.space, range, Direction::Forward, |key, value| {
            Ok(index.split(key, &value).1 == record)
        })?;
        Ok((!alone).then_some(fields))
    }

    /// Fails with the `_id`s of each group of documents that share a key of the index.
    pub fn check_convertible(&self, collection: &Collection, index: &Index, cx: &Context) -> Result<()> {
        let id_of = |record| Ok(self.record(collection, record)?.unwrap_or_default().get("_id").detach());
        let (mut groups, mut size) = (Vec::<Vec<Value>>::new(), 0);
        let (mut previous, mut first) = (Vec::new(), None);
        self.visit(index.space, EVERYTHING, Direction::Forward, |key, value| {
            cx.check()?;
            let (fields, record, _) = index.split(key, &value);
            if fields != previous {
                (previous, first) = (fields.to_vec(), Some(record));
                return Ok(true);
            }
            groups.extend(first.take().map(|first| id_of(first).map(|id| vec![id])).transpose()?);
            let id: Result<Value> = id_of(record);
            let id = id?;
            size += 2 * (id.as_ref().size() + 16);
            groups.last_mut().into_iter().for_each(|group| group.push(id.clone()));
            Ok(size < MAX_VIOLATION_BYTES)
        })?;
        if groups.is_empty() {
            return Ok(());
        }
        let violations: Array = groups.iter().map(|ids| doc! { "ids": Array::from_iter(ids) }).collect();
        Err(error!(
            Code::CannotConvertIndexToUnique,
            "Cannot convert the index to unique. Please resolve conflicting documents before running collMod again."
        )
        .with_details(doc! { "violations": violations }))
    }
}
