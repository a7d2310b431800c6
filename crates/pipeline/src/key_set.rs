//! A set of encoded keys that takes little more than their bytes.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use pulkdb_value::{Collation, Reservation, Result, ValueRef, key};

#[derive(Default)]
pub(crate) struct KeySet {
    keys: Vec<u8>,
    /// Where each key starts.
    starts: HashTable<usize>,
    hasher: RandomState,
    reservation: Reservation,
}

impl KeySet {
    /// Whether the value is new.
    pub fn insert(&mut self, value: ValueRef, collation: Option<&Collation>) -> Result<bool> {
        let start = self.keys.len();
        key::encode(value, collation, &mut self.keys);
        if self.starts.len() == self.starts.capacity() {
            Reservation::check(2 * self.starts.allocation_size())?;
        }
        let (keys, new) = (&self.keys, &self.keys[start..]);
        let hash = |at: &usize| self.hasher.hash_one(&keys[*at..][..key::size(&keys[*at..], false)]);
        // No key is a prefix of another.
        match self.starts.entry(self.hasher.hash_one(new), |at| keys[*at..].starts_with(new), hash) {
            Entry::Vacant(entry) => _ = entry.insert(start),
            Entry::Occupied(_) => {
                self.keys.truncate(start);
                return Ok(false);
            }
        }
        // The keys are copied when they outgrow their buffer.
        self.reservation.set(2 * self.keys.len() + self.starts.allocation_size()).map(|()| true)
    }
}
