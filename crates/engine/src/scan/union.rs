//! Several index scans as one, each record once.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use pulkdb_pipeline::{Cursor, Flow, Progress, Run, Sink};
use pulkdb_value::{Collation, Path, Reservation, Result, Row, key};

use super::index::IndexScan;
use super::seen::Seen;

/// One scan after another.
pub(super) struct Concatenation {
    scans: VecDeque<Box<dyn Cursor>>,
    seen: Seen,
}

impl Concatenation {
    pub fn new(scans: impl Iterator<Item = IndexScan>) -> Self {
        Self { scans: scans.map(|scan| Box::new(scan) as _).collect(), seen: Seen::default() }
    }

    pub fn after(mut self, first: Box<dyn Cursor>) -> Self {
        self.scans.push_front(first);
        self
    }
}

impl Cursor for Concatenation {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        while let Some(scan) = self.scans.front_mut() {
            match scan.pull(run, &mut |row| {
                if self.seen.insert(row.record)? { sink(row) } else { Ok(Flow::Continue) }
            })? {
                Progress::Exhausted => self.scans.pop_front(),
                paused => return Ok(paused),
            };
        }
        Ok(Progress::Exhausted)
    }
}

/// Sorted scans, interleaved in their common order.
pub(super) struct Merge {
    inputs: Vec<Input>,
    /// The inputs whose next row is yet to be looked at.
    due: Vec<usize>,
    /// The sort key of every other input's next row.
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
    sort: Vec<(Path, bool)>,
    collation: Option<Collation>,
    seen: Seen,
}

struct Input {
    scan: IndexScan,
    rows: VecDeque<Row>,
    refill: usize,
    reservation: Reservation,
}

impl Input {
    const MAX_REFILL: usize = 256;
    const REFILL_BYTES: usize = 64 << 10;

    fn peek(&mut self, run: Run) -> Result<Option<&Row>> {
        if self.rows.is_empty() {
            self.scan.set_batch(self.refill);
            let mut bytes = 0;
            self.scan.pull(run, &mut |row| {
                bytes += self.rows.push_back_mut(row.kept()).document.size();
                Ok(if self.rows.len() < self.refill && bytes < Self::REFILL_BYTES {
                    Flow::Continue
                } else {
                    Flow::Stop
                })
            })?;
            self.reservation.set(bytes)?;
            let growth = if bytes < Self::REFILL_BYTES { 2 } else { 1 };
            self.refill = (self.rows.len() * growth).clamp(1, Self::MAX_REFILL);
        }
        Ok(self.rows.front())
    }
}

impl Merge {
    pub fn new(
        scans: impl Iterator<Item = IndexScan>,
        sort: Vec<(Path, bool)>,
        collation: Option<Collation>,
    ) -> Self {
        let inputs: Vec<_> = scans
            .map(|scan| Input { scan, rows: VecDeque::new(), refill: 1, reservation: Reservation::default() })
            .collect();
        Self {
            due: (0..inputs.len()).collect(),
            inputs,
            heads: BinaryHeap::new(),
            sort,
            collation,
            seen: Seen::default(),
        }
    }
}

impl Cursor for Merge {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        loop {
            while let Some(at) = self.due.pop() {
                if let Some(row) = self.inputs[at].peek(run)? {
                    let mut head = Vec::new();
                    // The planner merges only on paths that have never held an array.
                    for (path, descending) in &self.sort {
                        let value = row.document.share(path.get(row.document.as_ref())).or_null();
                        key::encode_directed(value, *descending, self.collation.as_ref(), &mut head);
                    }
                    self.heads.push(Reverse((head, at)));
                }
            }
            let Some(Reverse((_, at))) = self.heads.pop() else { return Ok(Progress::Exhausted) };
            self.due.push(at);
            if let Some(row) = self.inputs[at].rows.pop_front()
                && self.seen.insert(row.record)?
                && sink(row)? == Flow::Stop
            {
                return Ok(Progress::Paused);
            }
        }
    }
}
