//! What the text and near searches share: candidates ranked from index entries, and fetched only as they
//! are asked for.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ops::Bound;

use pulkdb_pipeline::{Flow, Run, Sink};
use pulkdb_storage::Direction;
use pulkdb_value::{Document, Reservation, Result, Row};
use smallvec::SmallVec;

use super::{Target, covered};
use crate::Txn;
use crate::plan::IndexPlan;

const MAX_BATCH: usize = 256;

/// Calls `visit` with the key fields, record and value of each entry in bounds, until it says to stop.
pub(super) fn for_each_entry(
    txn: &Txn,
    run: Run,
    plan: &IndexPlan,
    mut visit: impl FnMut(&[u8], u64, &[u8]) -> Result<bool>,
) -> Result<()> {
    let (checks, mut spans, mut examined) = (plan.checks(), plan.spans(), 0);
    if plan.direction == Direction::Backward {
        spans.reverse();
    }
    for (start, end) in &spans {
        let range = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
        let ended = txn.visit(plan.index.space, range, plan.direction, |key, value| {
            run.cx.check()?;
            examined += 1;
            let (fields, record, value) = plan.index.split(key, &value);
            Ok(!covered::passes(&plan.index, &checks, fields) || visit(fields, record, value)?)
        })?;
        if !ended {
            break;
        }
    }
    txn.examined.add(examined, 0);
    Ok(())
}

/// Lower ranks go first, and of equal ranks the older record.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub rank: f64,
    pub record: u64,
}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank.total_cmp(&self.rank).then(other.record.cmp(&self.record))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Candidate {}

pub(super) struct Queue {
    candidates: BinaryHeap<Candidate>,
    reservation: Reservation,
    batch: usize,
    /// How many more rows can be wanted. Those that tie with the last of them are delivered too.
    wanted: u64,
    worst_wanted: f64,
}

impl Queue {
    pub fn new(limit: Option<u64>) -> Self {
        Self {
            candidates: BinaryHeap::new(),
            reservation: Reservation::default(),
            batch: limit.unwrap_or(32).clamp(1, MAX_BATCH as u64) as usize,
            wanted: u64::MAX,
            worst_wanted: f64::INFINITY,
        }
    }

    pub fn keeping_best(self, count: Option<u64>) -> Self {
        Self { wanted: count.unwrap_or(u64::MAX), ..self }
    }

    pub fn extend(
        &mut self,
        candidates: impl IntoIterator<Item = Candidate, IntoIter: ExactSizeIterator>,
    ) -> Result<()> {
        let candidates = candidates.into_iter();
        self.candidates.reserve(candidates.len());
        self.reservation.set(self.candidates.capacity() * size_of::<Candidate>())?;
        self.candidates.extend(candidates);
        Ok(())
    }

    /// Fetches the candidates ranked up to `bound`, in order, and hands on the rows that `admit` makes of them.
    pub fn deliver(
        &mut self,
        txn: &Txn,
        target: &Target,
        bound: f64,
        mut admit: impl FnMut(Candidate, Document) -> Result<Option<Row>>,
        sink: Sink,
    ) -> Result<Flow> {
        loop {
            let mut batch = SmallVec::<Candidate, 32>::new();
            while batch.len() < self.batch
                && self.candidates.peek().is_some_and(|next| next.rank <= bound.min(self.worst_wanted))
            {
                batch.extend(self.candidates.pop());
            }
            if batch.is_empty() {
                return Ok(Flow::Continue);
            }
            let mut documents =
                txn.each_record(&target.collection, batch.iter().map(|candidate| candidate.record));
            for (at, &candidate) in batch.iter().enumerate() {
                txn.examined.add(0, 1);
                let Some(row) =
                    documents.next()?.map(|document| admit(candidate, document)).transpose()?.flatten()
                else {
                    continue;
                };
                if self.wanted == 1 {
                    self.worst_wanted = candidate.rank;
                }
                self.wanted = self.wanted.saturating_sub(1);
                if sink(row)? == Flow::Stop {
                    self.candidates.extend(&batch[at + 1..]);
                    return Ok(Flow::Stop);
                }
            }
            self.batch = (self.batch * 2).min(MAX_BATCH);
        }
    }
}
