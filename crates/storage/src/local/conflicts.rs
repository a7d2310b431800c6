//! Finds out whether a key has changed since a snapshot, in fixed memory however old the snapshot is.
//!
//! A small table remembers the last write to each of its buckets. It settles nearly every case at
//! once: the bucket is untouched since the snapshot, or its last write was to this very key. When
//! another key has taken the bucket, the values then and now are compared.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use super::State;
use crate::transaction::Edit;
use crate::{Position, Result, Space};

const BUCKETS: usize = 1 << 13;

#[derive(Default)]
pub(super) struct LastWrites {
    hasher: RandomState,
    /// The hash of a key and the position of its write. Empty until the first write.
    buckets: Vec<(u64, u64)>,
}

impl LastWrites {
    pub fn note(&mut self, edit: &Edit, position: Position) {
        if self.buckets.is_empty() {
            self.buckets = vec![(0, 0); BUCKETS];
        }
        for (key, _) in edit.writes.entries() {
            let hash = self.hash(edit.space, key);
            self.buckets[hash as usize % BUCKETS] = (hash, position.0);
        }
    }

    /// Whether an edit made on the snapshot `then` must not be applied to `now`.
    pub fn conflicts(&self, edit: &Edit, then: &State, now: &State) -> Result<bool> {
        let space = edit.space;
        let (old, new) = (then.spaces.get(space), now.spaces.get(space));
        if old.map(|old| old.changed) == new.map(|new| new.changed) {
            return Ok(false);
        }
        let dropped = old.is_some_and(|old| new.is_none_or(|new| new.created != old.created));
        if dropped && !edit.replaces() && !edit.writes.is_empty() {
            return Ok(true);
        }
        // Drops and copies change keys without a trace in the table.
        let traced = new.is_some_and(|new| new.created <= then.position);
        for (key, _) in edit.guards.entries().chain(edit.writes.entries()) {
            let hash = self.hash(space, key);
            let (last_hash, written) = self.buckets[hash as usize % BUCKETS];
            let touched = written > then.position.0;
            if touched && last_hash == hash {
                return Ok(true);
            }
            if (touched || !traced) && now.differs(then, space, key)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn hash(&self, space: Space, key: &[u8]) -> u64 {
        self.hasher.hash_one((space, key))
    }
}
