//! Sorted runs of rows, in memory or on disk, and their merging. Between equal keys the earlier run wins.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::mem::take;
use std::sync::Arc;
use std::vec;

use bytes::Bytes;
use pulkdb_value::{Reservation, Result, Row};

use crate::sorter::{Batch, Sorted};
use crate::spill::{Holding, SpillFile, take_entry};
use crate::{Cursor, Memory, Run, cursors};

/// How much of a spilled run is in memory while it is merged, but for a last row that passes this.
const BLOCK_SIZE: u64 = 64 * 1024;

/// The runs of one thread, which share a file.
#[derive(Default)]
pub(crate) struct Runs {
    file: Option<SpillFile>,
    /// Where each run's blocks start and end.
    blocks: Vec<Vec<(u64, u64)>>,
}

impl Runs {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn spill(&mut self, batch: Batch, run: Run) -> Result<()> {
        let mut sorted = batch.into_sorted()?;
        self.write(run, |key| Ok(sorted.next(key))).map(drop)
    }

    /// Writes the rows that `next` gives as one run, and returns its cost.
    fn write(
        &mut self,
        run: Run,
        mut next: impl FnMut(&mut Vec<u8>) -> Result<Option<Row>>,
    ) -> Result<usize> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(SpillFile::create(run)?),
        };
        let (mut blocks, mut start, mut key) = (Vec::new(), file.end(), Vec::new());
        while let Some(row) = next(&mut key)? {
            run.cx.check()?;
            file.append(&key, &row)?;
            if file.end() - start >= BLOCK_SIZE {
                blocks.push((std::mem::replace(&mut start, file.end()), file.end()));
            }
        }
        blocks.extend((start < file.end()).then_some((start, file.end())));
        file.flush()?;
        Ok(largest(self.blocks.push_mut(blocks)))
    }

    /// The runs in order. The last stays in memory if there is room, as its cursor may then idle for long.
    pub fn finish(mut self, last: Batch, holding: Holding, run: Run) -> Result<Vec<SortedRun>> {
        if holding.is_crowded() {
            self.spill(last, run)?;
            return Ok(self.into_runs().collect());
        }
        let last = SortedRun::Memory { rows: last.into_sorted()?, _holding: holding };
        Ok(self.into_runs().chain([last]).collect())
    }

    fn into_runs(self) -> impl Iterator<Item = SortedRun> {
        let file = self.file.map(Arc::new);
        self.blocks.into_iter().zip(file.into_iter().cycle()).map(|(blocks, file)| SortedRun::Disk {
            file,
            blocks: blocks.into_iter(),
            block: Bytes::new(),
        })
    }
}

fn largest(blocks: &[(u64, u64)]) -> usize {
    blocks.iter().map(|(start, end)| (end - start) as usize).max().unwrap_or(0)
}

pub(crate) enum SortedRun {
    Memory { rows: Sorted, _holding: Holding },
    Disk { file: Arc<SpillFile>, blocks: vec::IntoIter<(u64, u64)>, block: Bytes },
}

impl SortedRun {
    /// The memory that it takes to read.
    fn cost(&self) -> usize {
        if let Self::Disk { blocks, .. } = self { largest(blocks.as_slice()) } else { 0 }
    }

    /// The next row, whose key replaces `key`.
    fn next(&mut self, key: &mut Vec<u8>) -> Result<Option<Row>> {
        match self {
            Self::Memory { rows, .. } => Ok(rows.next(key)),
            Self::Disk { file, blocks, block } => {
                if block.is_empty() {
                    let Some((start, end)) = blocks.next() else { return Ok(None) };
                    *block = file.read(start, end)?;
                }
                let (found, row) = take_entry(block);
                found[..].clone_into(key);
                Ok(Some(row))
            }
        }
    }
}

/// The rows of several runs, in order.
pub(crate) struct Merge {
    runs: Vec<(SortedRun, Row)>,
    /// The key of each run's next row, and the run's place.
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
    reservation: Reservation,
}

impl Merge {
    /// If there is no room to read all the runs at once, neighbours are first merged into longer runs.
    pub fn new(mut runs: Vec<SortedRun>, memory: Memory, run: Run) -> Result<Self> {
        loop {
            let mut total: usize = runs.iter().map(SortedRun::cost).sum();
            if total == 0 || runs.len() <= 2 {
                return Self::of(runs);
            }
            let room = memory.room(run).min(Reservation::default().share());
            if total <= room {
                return Self::of(runs);
            }
            let (mut longer, mut rest) = (Runs::default(), runs.into_iter().peekable());
            while total > room && rest.len() > 1 {
                let mut group = Vec::from_iter(rest.by_ref().take(2));
                let mut cost: usize = group.iter().map(SortedRun::cost).sum();
                while let Some(next) = rest.next_if(|next| cost + next.cost() <= room) {
                    cost += group.push_mut(next).cost();
                }
                let mut merge = Self::of(group)?;
                total = total - cost
                    + longer.write(run, |key| {
                        merge.peek().unwrap_or_default().clone_into(key);
                        merge.next()
                    })?;
            }
            runs = longer.into_runs().chain(rest).collect();
        }
    }

    fn of(runs: Vec<SortedRun>) -> Result<Self> {
        let mut merge =
            Self { runs: Vec::new(), heads: BinaryHeap::new(), reservation: Reservation::default() };
        merge.reservation.set(runs.iter().map(SortedRun::cost).sum())?;
        for mut run in runs {
            let mut key = Vec::new();
            if let Some(row) = run.next(&mut key)? {
                merge.heads.push(Reverse((key, merge.runs.len())));
                merge.runs.push((run, row));
            }
        }
        Ok(merge)
    }

    /// The key of the next row.
    pub fn peek(&self) -> Option<&[u8]> {
        self.heads.peek().map(|head| &head.0.0[..])
    }

    pub fn next(&mut self) -> Result<Option<Row>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let (key, place) = &mut head.0;
        let (run, waiting) = &mut self.runs[*place];
        let row = take(waiting);
        match run.next(key)? {
            Some(next) => *waiting = next,
            None => drop(PeekMut::pop(head)),
        }
        Ok(Some(row))
    }

    pub fn into_cursor(mut self, limit: Option<u64>) -> Box<dyn Cursor> {
        cursors::limit(cursors::produce(move |_| self.next()), limit.unwrap_or(u64::MAX))
    }
}
