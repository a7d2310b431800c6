//! A stable sort by encoded keys that keeps only the top rows if it can, spills if it must, and
//! uses idle cores.
//!
//! Rows are gathered in batches, each batch is sorted into a run, and the runs are merged. Between
//! equal keys the earlier run wins, so neither spilling nor threads change the order.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::mem::take;
use std::sync::Arc;
use std::vec;

use bytes::Bytes;
use pulkdb_expression::SortPattern;
use pulkdb_value::{Code, Collation, Meta, Result, Row, ensure, sort};

use crate::parallel::in_parts;
use crate::spill::{SpillFile, footprint, take_entry};
use crate::{Cursor, Memory, Run, cursors};

/// How much of a spilled run is in memory while it is merged.
const BLOCK_SIZE: u64 = 64 * 1024;
/// A top-k batch takes at least this many rows more than it keeps before it is cut down.
const MIN_SURPLUS: usize = 64;

/// What `$sort` and `find` sort by.
#[derive(Clone)]
pub struct Sort {
    pub pattern: SortPattern,
    pub collation: Option<Collation>,
    /// How many rows are wanted.
    pub limit: Option<u64>,
    pub memory: Memory,
}

impl Sort {
    /// The rows of `input` in order. Equal rows keep the order they came in.
    pub fn open(self, input: Box<dyn Cursor>) -> Box<dyn Cursor> {
        cursors::deferred(move |run| {
            let encode =
                |row: &mut Row, key: &mut Vec<u8>| self.pattern.append_key(row, self.collation.as_ref(), key);
            Ok(sort(input, run, self.limit, self.memory, encode)?.into_cursor(self.limit))
        })
    }

    /// Gives each row what `{$meta: "sortKey"}` reads.
    pub fn add_sort_keys(&self, input: Box<dyn Cursor>) -> Box<dyn Cursor> {
        let Self { pattern, collation, .. } = self.clone();
        cursors::map(input, move |mut row, _| {
            row.set_meta(Meta::SortKey, pattern.values(&row, collation.as_ref())?.into());
            Ok(Some(row))
        })
    }
}

/// Sorts by the keys that `encode` writes. It may also change the row. With a limit, at least that
/// many of the first rows are returned.
pub(crate) fn sort(
    mut input: Box<dyn Cursor>,
    run: Run,
    limit: Option<u64>,
    memory: Memory,
    encode: impl Fn(&mut Row, &mut Vec<u8>) -> Result<()> + Sync,
) -> Result<Merge> {
    let keep = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX).max(1);
    let capacity = keep.saturating_add(keep.max(MIN_SURPLUS));
    let sort_part = |input: &mut dyn Cursor, parts: usize| {
        let (mut runs, mut batch, mut key) = (Runs::default(), Batch::default(), Vec::new());
        let share = memory.room(run) / parts;
        // No row at or past this key can be among the first.
        let mut cutoff: Option<Vec<u8>> = None;
        cursors::for_each(input, run, |mut row| {
            key.clear();
            encode(&mut row, &mut key)?;
            // Byte by byte, as `memcmp` would wait for the writes of the key to land.
            if cutoff.as_ref().is_some_and(|cutoff| key.iter().ge(cutoff)) {
                return Ok(());
            }
            batch.push(&key, row.kept());
            let mut room = share;
            if batch.len() >= capacity || (batch.len() > keep && batch.size > room) {
                cutoff = Some(batch.cut(keep)?);
                // A batch that is still nearly full would be cut again at every row.
                room -= if memory.allow_disk_use { room / 4 } else { 0 };
            }
            if batch.size <= room {
                return Ok(());
            }
            ensure!(
                memory.allow_disk_use,
                Code::QueryExceededMemoryLimitNoDiskUseAllowed,
                "Sort exceeded memory limit of {} bytes, but did not opt in to external sorting.",
                memory.limit
            );
            runs.spill(take(&mut batch), run)
        })?;
        runs.finish(batch)
    };
    // Whether the limit is passed must not depend on how the input was divided.
    let runs = match memory.allow_disk_use {
        true => in_parts(input, run, sort_part)?.into_iter().flatten().collect(),
        false => sort_part(&mut *input, 1)?,
    };
    Merge::new(runs)
}

/// Rows with their keys, in any order.
#[derive(Default)]
pub(crate) struct Batch {
    keys: Vec<u8>,
    entries: Vec<Entry>,
    rows: Vec<Row>,
    size: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// The start of the key, which settles most comparisons.
    prefix: [u64; 2],
    start: usize,
    length: u32,
    row: u32,
}

impl Entry {
    #[inline]
    fn key(self, keys: &[u8]) -> &[u8] {
        &keys[self.start..][..self.length as usize]
    }

    #[inline]
    fn compare(&self, other: &Self, keys: &[u8]) -> Ordering {
        let whole = || match self.length.max(other.length) as usize > size_of_val(&self.prefix) {
            true => self.key(keys).cmp(other.key(keys)),
            false => Ordering::Equal,
        };
        self.prefix.cmp(&other.prefix).then_with(whole).then(self.row.cmp(&other.row))
    }
}

impl Batch {
    fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn push(&mut self, key: &[u8], row: Row) {
        let mut prefix = [0; 16];
        let shared = key.len().min(prefix.len());
        prefix[..shared].copy_from_slice(&key[..shared]);
        let prefix = u128::from_be_bytes(prefix);
        self.entries.push(Entry {
            prefix: [(prefix >> 64) as u64, prefix as u64],
            start: self.keys.len(),
            length: key.len() as u32,
            row: self.rows.len() as u32,
        });
        self.keys.extend_from_slice(key);
        self.size += footprint(&row) + key.len() + size_of::<Entry>();
        self.rows.push(row);
    }

    fn sort(&mut self) -> Result<()> {
        sort::unstable(&mut self.entries, |a, b| a.compare(b, &self.keys))
    }

    /// Keeps the first `count` rows, and returns the key of the last of them.
    fn cut(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut old = take(self);
        old.sort()?;
        for entry in &old.entries[..count] {
            self.push(entry.key(&old.keys), take(&mut old.rows[entry.row as usize]));
        }
        Ok(old.entries[count - 1].key(&old.keys).to_vec())
    }
}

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

    pub fn spill(&mut self, mut batch: Batch, run: Run) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(SpillFile::create(run)?),
        };
        batch.sort()?;
        let (mut blocks, mut start) = (Vec::new(), file.end());
        for (at, entry) in batch.entries.iter().enumerate() {
            run.cx.check()?;
            file.append(entry.key(&batch.keys), &batch.rows[entry.row as usize])?;
            if file.end() - start >= BLOCK_SIZE || at + 1 == batch.len() {
                blocks.push((start, file.end()));
                start = file.end();
            }
        }
        self.blocks.push(blocks);
        file.flush()
    }

    /// The runs in order, of which the last stays in memory.
    pub fn finish(self, mut last: Batch) -> Result<Vec<SortedRun>> {
        last.sort()?;
        let file = self.file.map(Arc::new);
        let on_disk = self.blocks.into_iter().zip(file.iter().cycle()).map(|(blocks, file)| {
            SortedRun::Disk { file: file.clone(), blocks: blocks.into_iter(), block: Bytes::new() }
        });
        let Batch { keys, entries, rows, .. } = last;
        Ok(on_disk.chain([SortedRun::Memory { keys, entries: entries.into_iter(), rows }]).collect())
    }
}

pub(crate) enum SortedRun {
    Memory { keys: Vec<u8>, entries: vec::IntoIter<Entry>, rows: Vec<Row> },
    Disk { file: Arc<SpillFile>, blocks: vec::IntoIter<(u64, u64)>, block: Bytes },
}

impl SortedRun {
    /// The next row, whose key replaces `key`.
    fn next(&mut self, key: &mut Vec<u8>) -> Result<Option<Row>> {
        key.clear();
        match self {
            Self::Memory { keys, entries, rows } => Ok(entries.next().map(|entry| {
                key.extend_from_slice(entry.key(keys));
                take(&mut rows[entry.row as usize])
            })),
            Self::Disk { file, blocks, block } => {
                if block.is_empty() {
                    let Some((start, end)) = blocks.next() else { return Ok(None) };
                    *block = file.read(start, end)?;
                }
                let (found, row) = take_entry(block);
                key.extend_from_slice(&found);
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
}

impl Merge {
    pub fn new(runs: Vec<SortedRun>) -> Result<Self> {
        let mut merge = Self { runs: Vec::new(), heads: BinaryHeap::new() };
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
