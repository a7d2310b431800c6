//! Reading a collection in its natural order, which for most is the order of insertion.

use std::ops::Bound;

use pulkdb_expression::Dependencies;
use pulkdb_pipeline::{Cursor, Flow, Progress, Run, Sink, cursors, in_parts};
use pulkdb_query::{Filter, Node};
use pulkdb_storage::Direction;
use pulkdb_value::{Code, Document, Result, Row, error};

use super::Target;
use super::foresight::Foresight;
use super::index::IndexScan;
use crate::plan::IndexPlan;
use crate::records::{record_id, record_key};
use crate::{Query, Txn};

/// Collections smaller than this are read faster by one thread.
const SPLIT_DOCUMENTS: i64 = 8192;
/// Matches are rare if at most one document in this many is one.
const RARITY: u64 = 8;
/// This bounds the matches that are held at once.
const MAX_STRETCH: u64 = 1 << 17;

#[derive(Clone)]
struct CollectionScan {
    target: Target,
    filter: Option<Filter>,
    direction: Direction,
    /// The record ids not read yet.
    remaining: std::ops::Range<u64>,
    last_seen: Option<u64>,
    tailable: bool,
    /// The record ids to search next on several cores, once matches have proved rare. `None` in
    /// a scan that must not spread out.
    stretch: Option<u64>,
    /// A script can tell the order of its calls by its globals.
    runs_script: bool,
    foresight: Option<Box<Foresight>>,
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
    let mut needs = Dependencies::default();
    query.filter.dependencies(&mut needs);
    let may_look_ahead = direction == Direction::Forward && !query.tailable;
    Box::new(CollectionScan {
        target,
        filter,
        direction,
        remaining: 0..u64::MAX,
        last_seen: None,
        tailable: query.tailable,
        stretch: (may_look_ahead && !needs.javascript).then_some(0),
        runs_script: needs.javascript,
        foresight: (may_look_ahead && needs.javascript)
            .then(|| Foresight::of(query.filter))
            .flatten()
            .map(Box::new),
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

    /// Searches the next stretch on the idle cores, and then hands on its matches in order. Each stretch
    /// is twice the last, so a reader that stops early wastes little.
    fn search_stretch(&mut self, txn: &Txn, run: Run, length: u64, sink: Sink) -> Result<Option<Progress>> {
        let end = self.remaining.start.saturating_add(length).min(self.remaining.end);
        let stretch =
            Self { remaining: self.remaining.start..end, stretch: None, last_seen: None, ..self.clone() };
        let parts = in_parts(Box::new(stretch), run, |part, _| {
            let mut matches = Vec::new();
            // An error counts only if the reader gets that far.
            let outcome = cursors::for_each(part, run, |row| {
                matches.push(row.kept());
                Ok(())
            });
            Ok((matches, outcome))
        })?;
        let mut found = 0;
        for (matches, outcome) in parts {
            found += matches.len() as u64;
            for row in matches {
                (self.last_seen, self.remaining.start) = (Some(row.record), row.record + 1);
                if sink(row)? == Flow::Stop {
                    return Ok(Some(Progress::Paused));
                }
            }
            outcome?;
        }
        // Record ids can have wide gaps, which one thread steps over at once.
        let is_gap = || txn.record(&self.target.collection, end).map(|next| next.is_none() && found == 0);
        self.stretch =
            Some(if found * RARITY > length || is_gap()? { 0 } else { (length * 2).min(MAX_STRETCH) });
        self.remaining.start = end;
        Ok(None)
    }

    /// Reads one record after another. `None` once matches have proved rare, or its foresight has to be extended.
    fn read_on(&mut self, txn: &Txn, run: Run, sink: Sink) -> Result<Option<Progress>> {
        let records = self.target.collection.records;
        let horizon = self.foresight.as_ref().map(|it| it.end).filter(|end| *end < self.remaining.end);
        let (start, end) =
            (record_key(self.remaining.start), record_key(horizon.unwrap_or(self.remaining.end)));
        let (mut examined, mut matched, mut record, mut rare) = (0, 0, 0, false);
        let range = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
        let ended = txn.visit(records, range, self.direction, |key, value| {
            run.cx.check()?;
            examined += 1;
            record = record_id(key);
            let document = Document::from_stored(value);
            if let Some(foresight) = &mut self.foresight {
                foresight.provide(record, &document);
            }
            if let Some(filter) = &self.filter
                && !filter.matches(&document, run.cx)?
            {
                rare = examined >= SPLIT_DOCUMENTS as u64
                    && matched * RARITY <= examined
                    && self.stretch.is_some();
                return Ok(!rare);
            }
            matched += 1;
            Ok(sink(Row { document, record, meta: None })? == Flow::Continue)
        });
        txn.examined.add(0, examined);
        let ended = ended?;
        if ended && !self.tailable && horizon.is_none() {
            self.remaining.end = self.remaining.start;
            return Ok(Some(Progress::Exhausted));
        }
        if examined > 0 {
            self.last_seen = Some(record);
            match self.direction {
                Direction::Forward => self.remaining.start = record + 1,
                Direction::Backward => self.remaining.end = record,
            }
        }
        if let (true, Some(horizon), Some(foresight)) = (ended, horizon, &mut self.foresight) {
            self.remaining.start = horizon;
            return foresight.extend(txn, records, run.cx).map(|()| None);
        }
        if rare {
            self.stretch = Some(2 * SPLIT_DOCUMENTS as u64);
        }
        Ok((!rare).then_some(if ended { Progress::Waiting } else { Progress::Paused }))
    }
}

impl Cursor for CollectionScan {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        let txn = self.target.enter(run, self.target.collection.records)?;
        self.check_position(txn)?;
        loop {
            let progress = match self.stretch {
                Some(length @ 1..) if !self.remaining.is_empty() => {
                    self.search_stretch(txn, run, length, sink)?
                }
                _ => self.read_on(txn, run, sink)?,
            };
            if let Some(progress) = progress {
                return Ok(progress);
            }
        }
    }

    fn split(&mut self, run: Run, parts: usize) -> Result<Option<Vec<Box<dyn Cursor>>>> {
        let collection = self.target.collection.clone();
        let txn = self.target.enter(run, collection.records)?;
        if self.direction == Direction::Backward
            || self.runs_script
            || txn.collection_totals(&collection)?.entries < SPLIT_DOCUMENTS
        {
            return Ok(None);
        }
        let first = txn.end_record(&collection, Direction::Forward)?.max(self.remaining.start);
        let end = (txn.end_record(&collection, Direction::Backward)? + 1)
            .clamp(first, self.remaining.end.max(first));
        let step = (end - first).div_ceil(parts as u64).max(1);
        let part = |start: u64| {
            Box::new(Self { remaining: start..end.min(start + step), stretch: None, ..self.clone() })
                as Box<dyn Cursor>
        };
        Ok(Some((first..end).step_by(step as usize).map(part).collect()))
    }
}
