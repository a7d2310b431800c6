//! The records that a scan has met.

use foldhash::HashMap;
use pulkdb_value::{Reservation, Result, table_bytes};

/// Ids mostly come in long runs, so each takes a bit.
#[derive(Default)]
pub(super) struct Seen {
    words: HashMap<u64, u64>,
    reservation: Reservation,
}

impl Seen {
    #[inline]
    pub fn contains(&self, record: u64) -> bool {
        self.words.get(&(record / 64)).is_some_and(|word| word >> (record % 64) & 1 == 1)
    }

    /// Whether the record is new.
    #[inline]
    pub fn insert(&mut self, record: u64) -> Result<bool> {
        self.reservation.set(table_bytes(&self.words))?;
        let (word, bit) = (self.words.entry(record / 64).or_default(), 1 << (record % 64));
        Ok(std::mem::replace(word, *word | bit) & bit == 0)
    }
}
