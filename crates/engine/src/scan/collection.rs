//! Reading a collection in its natural order, which for most is the order of insertion.

use std::ops::Bound;

use pulkdb_pipeline::{Cursor, Flow, Progress, Run, Sink};
use pulkdb_query::{Filter, Node};
use pulkdb_storage::Direction;
use pulkdb_value::{Code, Document, Result, Row, error};

use super::Target;
use super::index::IndexScan;
use crate::plan::IndexPlan;
use crate::records::{record_id, record_key};
use crate::{Query, Txn};

/// Collections smaller than this are read faster by one thread.
const SPLIT_DOCUMENTS: i64 = 8192;

#[derive(Clone)]
struct CollectionScan {
    target: Target,
    filter: Option<Filter>,
    direction: Direction,
    /// The record ids not read yet.
    remaining: std::ops::Range<u64>,
    last_seen: Option<u64>,
    tailable: bool,
}

pub(super) fn open(target: Target, query: &Query, direction: Direction) -> Box<dyn Cursor> {
    // Records are read faster as they lie, and neither a count nor a sort can tell.
    let order_shows = query.sort.is_none() && query.fields.as_ref().is_none_or(|fields| !fields.is_empty());
    if let Some(index) = target.collection.natural_index().filter(|index| order_shows || index.is_clustered())
    {
        let exact = query.filter.matches_everything();
        let plan = IndexPlan { direction, exact, ..IndexPlan::new(index, &[], query) };
        return Box::new(IndexScan::new(target, plan, query, None));
    }
    let filter = (!matches!(query.filter.root, Node::Always(true))).then(|| query.filter.clone());
    Box::new(CollectionScan {
        target,
        filter,
        direction,
        remaining: 0..u64::MAX,
        last_seen: None,
        tailable: query.tailable,
    })
}

impl CollectionScan {
    /// A reader that a capped collection has overtaken must learn that it missed documents.
    fn check_position(&self, txn: &Txn) -> Result<()> {
        let collection = &self.target.collection;
        let Some(record) = self.last_seen.filter(|_| collection.cap.is_some()) else { return Ok(()) };
        let cause = match self.tailable {
            true => "failure to restore tailable cursor position",
            false => "position in capped collection being deleted",
        };
        let lost = || {
            error!(
                Code::CappedPositionLost,
                "CollectionScan died due to {cause}. Last seen record id: RecordId({record})"
            )
        };
        txn.record(collection, record)?.map(drop).ok_or_else(lost)
    }
}

impl Cursor for CollectionScan {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        let records = self.target.collection.records;
        let txn = self.target.enter(run, records)?;
        self.check_position(txn)?;
        let (start, end) = (record_key(self.remaining.start), record_key(self.remaining.end));
        let (mut examined, mut record) = (0, 0);
        let range = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
        let ended = txn.visit(records, range, self.direction, |key, value| {
            run.cx.check()?;
            examined += 1;
            record = record_id(key);
            let document = Document::from_stored(value);
            if let Some(filter) = &self.filter
                && !filter.matches(&document, run.cx)?
            {
                return Ok(true);
            }
            Ok(sink(Row { document, record, meta: None })? == Flow::Continue)
        });
        txn.examined.add(0, examined);
        let ended = ended?;
        if ended && !self.tailable {
            self.remaining.end = self.remaining.start;
            return Ok(Progress::Exhausted);
        }
        if examined > 0 {
            self.last_seen = Some(record);
            match self.direction {
                Direction::Forward => self.remaining.start = record + 1,
                Direction::Backward => self.remaining.end = record,
            }
        }
        Ok(if ended { Progress::Waiting } else { Progress::Paused })
    }

    fn split(&mut self, run: Run, parts: usize) -> Result<Option<Vec<Box<dyn Cursor>>>> {
        let collection = self.target.collection.clone();
        let txn = self.target.enter(run, collection.records)?;
        if self.direction == Direction::Backward
            || txn.collection_totals(&collection)?.entries < SPLIT_DOCUMENTS
        {
            return Ok(None);
        }
        let first = txn.end_record(&collection, Direction::Forward)?.max(self.remaining.start);
        let end = (txn.end_record(&collection, Direction::Backward)? + 1)
            .clamp(first, self.remaining.end.max(first));
        let step = (end - first).div_ceil(parts as u64).max(1);
        let part = |start: u64| {
            Box::new(Self { remaining: start..end.min(start + step), ..self.clone() }) as Box<dyn Cursor>
        };
        Ok(Some((first..end).step_by(step as usize).map(part).collect()))
    }
}
