//! A stable sort by encoded keys that keeps only the top rows if it can, spills if it must, and
//! uses idle cores.
//!
//! Rows are gathered in batches, each batch is sorted into a run, and the runs are merged. Between
//! equal keys the earlier run wins, so neither spilling nor threads change the order.

use std::cmp::Ordering;
use std::mem::take;
use std::vec;

use pulkdb_expression::SortPattern;
use pulkdb_value::{Code, Collation, Meta, Result, Row, ensure, sort};

use crate::parallel::in_parts;
use crate::runs::{Merge, Runs};
use crate::spill::footprint;
use crate::{Cursor, Memory, Run, cursors};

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
        let mut holding = memory.holding(run, parts);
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
            let mut is_full = holding.is_full(batch.size)?;
            if batch.len() >= capacity || (is_full && batch.len() > keep) {
                cutoff = Some(batch.cut(keep)?);
                // A batch that is still nearly full would be cut again at every row.
                is_full =
                    holding.is_full(batch.size + if memory.allow_disk_use { batch.size / 3 } else { 0 })?;
            }
            if !is_full {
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
        runs.finish(batch, holding, run)
    };
    // Whether the limit is passed must not depend on how the input was divided.
    let runs = match memory.allow_disk_use {
        true => in_parts(input, run, sort_part)?.into_iter().flatten().collect(),
        false => sort_part(&mut *input, 1)?,
    };
    Merge::new(runs, memory, run)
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
struct Entry {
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
        sort::by_distinct_keys(&mut self.entries, self.keys.len(), |a, b| a.compare(b, &self.keys))
    }

    pub fn into_sorted(mut self) -> Result<Sorted> {
        self.sort()?;
        Ok(Sorted { keys: self.keys, entries: self.entries.into_iter(), rows: self.rows })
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

/// A batch on its way out, in order.
pub(crate) struct Sorted {
    keys: Vec<u8>,
    entries: vec::IntoIter<Entry>,
    rows: Vec<Row>,
}

impl Sorted {
    /// The next row, whose key replaces `key`.
    #[inline]
    pub fn next(&mut self, key: &mut Vec<u8>) -> Option<Row> {
        let entry = self.entries.next()?;
        entry.key(&self.keys).clone_into(key);
        Some(take(&mut self.rows[entry.row as usize]))
    }
}
