//! The cursors that carry out plans. Each remembers a key, not a snapshot, so one that waits for a
//! `getMore` holds nothing and goes on in whatever view it is handed next.

mod collection;
mod covered;
mod foresight;
mod index;
mod near;
mod ranked;
mod seen;
mod text;
mod union;

use std::sync::Arc;

use pulkdb_pipeline::{Cursor, Progress, Run, Sink};
use pulkdb_storage::{Position, Space};
use pulkdb_value::{Code, Result, Row, bail, display};

use index::IndexScan;
use union::{Concatenation, Merge};

use crate::plan::AccessPath;
use crate::records::record_id;
use crate::{Collection, Plan, Txn};

impl Plan<'_> {
    /// Starts reading. `txn` is the view that the plan was made in.
    pub fn open(self, txn: &Txn) -> Box<dyn Cursor> {
        self.note_use(txn);
        let (query, Some(collection)) = (&self.query, self.collection) else {
            return Box::new(IdLookup(None));
        };
        let target = Target { collection, checked: txn.position() };
        match self.path {
            AccessPath::Nothing => Box::new(IdLookup(None)),
            AccessPath::Id(index, key) => Box::new(IdLookup(Some((target, index.space, key)))),
            AccessPath::Collection(direction) => collection::open(target, query, direction),
            AccessPath::Index(scan) => Box::new(IndexScan::new(target, scan, query, query.fields.as_deref())),
            AccessPath::Text(plan) => text::open(target, *plan, query),
            AccessPath::Near(plan) => Box::new(near::NearScan::new(target, *plan, query)),
            AccessPath::Union { scans, merged } => {
                let scans = IndexScan::several(&target, scans.into_iter(), query, None);
                match &query.sort {
                    Some(sort) if merged => {
                        Box::new(Merge::new(scans, sort.clone(), query.collation.cloned()))
                    }
                    _ => Box::new(Concatenation::new(scans)),
                }
            }
        }
    }
}

/// The collection that a cursor reads, as it was when the cursor was opened.
#[derive(Clone)]
pub(crate) struct Target {
    pub collection: Arc<Collection>,
    checked: Position,
}

impl Target {
    /// The run's view, once it is known that the collection and the `space` being read are still there.
    pub fn enter<'a>(&mut self, run: Run<'a>, space: Space) -> Result<&'a Txn> {
        let txn = Txn::of(run)?;
        if txn.position() != self.checked {
            let opened = &self.collection;
            let is_same = |now: &Arc<Collection>| {
                now.records == opened.records && now.uuid.data() == opened.uuid.data()
            };
            let Some(now) = txn.collection(&opened.namespace)?.filter(is_same) else {
                let (old, uuid) =
                    (&opened.namespace, display::uuid(&opened.uuid.as_uuid().unwrap_or_default()));
                match txn.collections(old.database())?.into_iter().find(is_same) {
                    Some(new) => bail!(
                        Code::QueryPlanKilled,
                        "collection renamed from '{old}' to '{}'. UUID {uuid}",
                        new.namespace
                    ),
                    None => bail!(Code::QueryPlanKilled, "collection dropped. UUID {uuid}"),
                }
            };
            if let Some(index) = opened
                .indexes
                .iter()
                .find(|index| index.space == space && !now.spaces().any(|kept| kept == space))
            {
                bail!(Code::QueryPlanKilled, "query plan killed :: index '{}' dropped", index.name);
            }
            self.checked = txn.position();
        }
        Ok(txn)
    }
}

/// The document, if any, with one key of the `_id` index.
struct IdLookup(Option<(Target, Space, Vec<u8>)>);

impl Cursor for IdLookup {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        if let Some((mut target, space, key)) = self.0.take() {
            let txn = target.enter(run, space)?;
            if let Some(record) = txn.get(space, &key)?.map(|entry| record_id(&entry))
                && let Some(document) = txn.record(&target.collection, record)?
            {
                txn.examined.add(1, 1);
                sink(Row { document, record, meta: None })?;
            }
        }
        Ok(Progress::Exhausted)
    }
}
