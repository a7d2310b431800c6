//! Rows that are read more than once, by their places.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use pulkdb_value::{Result, Row};

use crate::spill::{Holding, SpillFile, footprint, take_entry};
use crate::{Cursor, Memory, Run, cursors};

/// Small, since a join reads a block for one row.
const BLOCK_SIZE: u64 = 4 << 10;
/// Windows read from several places in turn, so some blocks are kept.
const RECENT_BLOCKS: usize = 32;
const RECENT_BYTES: u64 = 2 << 20;

/// Rows in a temporary file.
pub(crate) struct Tape {
    file: SpillFile,
    len: usize,
    /// The place of each block's first row, and where the block starts.
    blocks: Vec<(usize, u64)>,
    /// The latest comes first.
    recent: Mutex<VecDeque<Block>>,
}

struct Block {
    first: usize,
    rows: Vec<Row>,
    bytes: u64,
}

impl Tape {
    pub fn create(run: Run) -> Result<Self> {
        Ok(Self { file: SpillFile::create(run)?, len: 0, blocks: Vec::new(), recent: Mutex::default() })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, row: &Row) -> Result<()> {
        if self.blocks.last().is_none_or(|(_, start)| self.file.end() - start >= BLOCK_SIZE) {
            self.blocks.push((self.len, self.file.end()));
        }
        self.len += 1;
        self.file.append(&[], row)
    }

    /// Must come between pushing and reading.
    pub fn flush(&mut self) -> Result<()> {
        self.file.flush()
    }

    pub fn get(&self, place: usize) -> Result<Row> {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(row) = recent.iter().find_map(|block| block.rows.get(place.checked_sub(block.first)?)) {
            return Ok(row.clone());
        }
        let at = self.blocks.partition_point(|(first, _)| *first <= place) - 1;
        let ((first, start), end) =
            (self.blocks[at], self.blocks.get(at + 1).map_or(self.file.end(), |(_, next)| *next));
        let mut bytes = self.file.read(start, end)?;
        let rows =
            Vec::from_iter(std::iter::from_fn(|| (!bytes.is_empty()).then(|| take_entry(&mut bytes).1)));
        let mut kept = 0;
        recent.truncate(RECENT_BLOCKS - 1);
        recent.retain(|block| {
            kept += block.bytes;
            kept <= RECENT_BYTES
        });
        Ok(recent.push_front_mut(Block { first, rows, bytes: end - start }).rows[place - first].clone())
    }
}

/// The first rows stay in memory, and those for which there is no room go to a file.
pub struct RowStore {
    rows: Vec<Row>,
    bytes: usize,
    holding: Holding,
    overflow: Option<Tape>,
}

impl RowStore {
    pub fn new(memory: Memory, run: Run) -> Self {
        Self { rows: Vec::new(), bytes: 0, holding: Holding::spilling(memory.room(run)), overflow: None }
    }

    pub fn count(&self) -> usize {
        self.rows.len() + self.overflow.as_ref().map_or(0, Tape::len)
    }

    pub fn push(&mut self, row: Row, run: Run) -> Result<()> {
        if let Some(tape) = &mut self.overflow {
            return tape.push(&row);
        }
        self.bytes += footprint(&row);
        if self.holding.is_full(self.bytes)? {
            return self.overflow.insert(Tape::create(run)?).push(&row);
        }
        self.rows.push(row.kept());
        Ok(())
    }

    /// Must come between pushing and reading.
    pub fn flush(&mut self) -> Result<()> {
        self.overflow.as_mut().map_or(Ok(()), Tape::flush)
    }

    pub fn get(&self, place: usize) -> Result<Row> {
        match (&self.overflow, place.checked_sub(self.rows.len())) {
            (Some(tape), Some(at)) => tape.get(at),
            _ => Ok(self.rows[place].clone()),
        }
    }

    /// All the rows, once the last has been pushed.
    pub(crate) fn into_cursor(mut self) -> Result<Box<dyn Cursor>> {
        self.flush()?;
        let count = self.count();
        Ok(Arc::new(self).cursor(0..count))
    }

    /// The rows at these places.
    pub(crate) fn cursor(
        self: &Arc<Self>,
        mut places: impl Iterator<Item = usize> + Send + 'static,
    ) -> Box<dyn Cursor> {
        let store = self.clone();
        cursors::produce(move |_| places.next().map(|place| store.get(place)).transpose())
    }
}
