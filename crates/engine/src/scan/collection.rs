//! Reading a collection in the order of insertion.

use std::ops::Bound;

use pulkdb_pipeline::{Cursor, Flow, Progress, Run, Sink};
use pulkdb_query::{Filter, Node};
use pulkdb_storage::Direction;
use pulkdb_value::{Document, Result, Row};

use super::Target;
use crate::records::{record_id, record_key};

/// Collections smaller than this are read faster by one thread.
const SPLIT_DOCUMENTS: i64 = 8192;

#[derive(Clone)]
pub(super) struct CollectionScan {
    target: Target,
    filter: Option<Filter>,
    direction: Direction,
    /// The record ids not read yet.
    remaining: std::ops::Range<u64>,
}

impl CollectionScan {
    pub fn new(target: Target, filter: &Filter, direction: Direction) -> Self {
        let filter = (!matches!(filter.root, Node::Always(true))).then(|| filter.clone());
        Self { target, filter, direction, remaining: 0..u64::MAX }
    }
}

impl Cursor for CollectionScan {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        let records = self.target.collection.records;
        let txn = self.target.enter(run, records)?;
        let (start, end) = (record_key(self.remaining.start), record_key(self.remaining.end));
        let (mut examined, mut record) = (0, 0);
        let range = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
        let ended = txn.visit(records, range, self.direction, |key, value| {
            run.cx.check()?;
            examined += 1;
            let document = Document::from_stored(value);
            if let Some(filter) = &self.filter
                && !filter.matches(&document, run.cx)?
            {
                return Ok(true);
            }
            record = record_id(key);
            Ok(sink(Row { document, record, meta: None })? == Flow::Continue)
        });
        txn.examined.add(0, examined);
        if ended? {
            self.remaining.end = self.remaining.start;
            return Ok(Progress::Exhausted);
        }
        match self.direction {
            Direction::Forward => self.remaining.start = record + 1,
            Direction::Backward => self.remaining.end = record,
        }
        Ok(Progress::Paused)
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
