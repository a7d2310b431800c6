//! How the memory in [`Options::cache_bytes`] is shared out. Pages get what writes and sled leave.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::Options;
use crate::local::State;

/// sled's buffers, and the nodes that it has yet to evict.
const SLED_BYTES: usize = 32 << 20;
/// sled also keeps track of each node, which takes one part in this many of their size.
const SLED_TRACKING: usize = 32;
const MIN_DELTA_BYTES: usize = 16 << 20;
const MAX_DELTA_BYTES: usize = 256 << 20;

pub(super) struct Budget {
    bytes: usize,
    /// The length of the pages that the last checkpoint uses.
    stored_bytes: AtomicUsize,
    /// What writes took when the cache was last sized.
    buffered_bytes: AtomicUsize,
}

impl Budget {
    pub fn new(options: &Options) -> Self {
        let bytes = usize::try_from(options.cache_bytes).unwrap_or(usize::MAX);
        Self { bytes, stored_bytes: 0.into(), buffered_bytes: 0.into() }
    }

    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes.load(Relaxed) as u64
    }

    /// The size of delta that starts a checkpoint. Scattered writes make a checkpoint rewrite most of an
    /// index however few they are, so the delta grows with the data, which keeps the cost of each write level.
    pub fn delta_bytes(&self) -> usize {
        let most = (self.bytes / 8).clamp(16 << 10, MAX_DELTA_BYTES);
        self.stored_bytes.load(Relaxed).max(MIN_DELTA_BYTES).min(most)
    }

    pub fn checkpointed(&self, stored_bytes: u64, state: &State) {
        self.stored_bytes.store(usize::try_from(stored_bytes).unwrap_or(usize::MAX), Relaxed);
        self.size_cache(state);
    }

    /// Whether writes have grown or shrunk enough to call for [`Self::size_cache`].
    pub fn is_stale(&self, buffered_bytes: usize) -> bool {
        buffered_bytes.abs_diff(self.buffered_bytes.load(Relaxed)) > self.bytes / 64
    }

    pub fn size_cache(&self, state: &State) {
        let (buffered, stored) = (state.delta_bytes + state.frozen_bytes, self.stored_bytes.load(Relaxed));
        self.buffered_bytes.store(buffered, Relaxed);
        // The leaves of a delta are about two thirds full.
        let taken = buffered + buffered / 2 + SLED_BYTES + stored / SLED_TRACKING;
        if let Some(generation) = &state.generation {
            generation.pages.cache_within(self.bytes.saturating_sub(taken).max(self.bytes / 8), stored);
        }
    }
}
