//! The records that an update or delete of many is to change, in the order in which they were found.

use std::collections::VecDeque;

use pulkdb_pipeline::{Memory, RowStore, Run};
use pulkdb_value::{Binary, Result, ValueRef, doc};

/// How many matches make one row of the store.
const PACKED: usize = 1024;

/// A record id, and the hash of the document that matched.
pub(crate) type Match = [u64; 2];

/// They are all pushed before the first is looked at.
pub(crate) struct Matches {
    /// All but the last few, which may go to disk.
    packed: RowStore,
    last: Vec<Match>,
    /// How many rows of the store have gone into `first`.
    unpacked: usize,
    first: VecDeque<Match>,
}

impl Matches {
    pub fn new(run: Run) -> Self {
        let packed = RowStore::new(Memory::default(), run);
        Self { packed, last: Vec::new(), unpacked: 0, first: VecDeque::new() }
    }

    pub fn push(&mut self, found: Match, run: Run) -> Result<()> {
        self.last.push(found);
        if self.last.len() < PACKED {
            return Ok(());
        }
        let bytes = Vec::from_iter(self.last.drain(..).flatten().flat_map(u64::to_ne_bytes));
        self.packed.push(doc! { "": Binary::new(0, &bytes) }.into(), run)
    }

    /// Some of the first that remain; none only if none do.
    pub fn front(&mut self) -> Result<&[Match]> {
        if self.first.is_empty() && self.unpacked == self.packed.count() {
            self.first = std::mem::take(&mut self.last).into();
        } else if self.first.is_empty() {
            self.packed.flush()?;
            let row = self.packed.get(self.unpacked)?;
            if let ValueRef::Binary(packed) = row.document.get_ref("") {
                let pairs = packed.data().as_chunks().0.as_chunks().0;
                self.first.extend(pairs.iter().map(|pair: &[_; 2]| pair.map(u64::from_ne_bytes)));
            }
            self.unpacked += 1;
        }
        Ok(self.first.make_contiguous())
    }

    pub fn advance(&mut self, count: usize) {
        self.first.drain(..count);
    }
}
