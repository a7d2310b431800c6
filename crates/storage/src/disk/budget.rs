//! How the memory in [`Options::cache_bytes`] is shared out. Pages get what writes and sled leave.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::Options;
use crate::local::State;

/// sled's buffers, and the nodes that it has yet to evict.
const SLED_BYTES: usize = 40 << 20;
/// sled also keeps track of each node, which takes one part in this many of their size.
const SLED_TRACKING: usize = 48;
/// About how much larger a page is decoded than stored.
const EXPANSION: usize = 3;
const MIN_DELTA_BYTES: usize = 32 << 20;
const MAX_DELTA_BYTES: usize = 256 << 20;

pub(super) struct Budget {
    bytes: usize,
    /// What the rest of the program has asked to have of that.
    left_bytes: AtomicUsize,
    /// The length of the pages that the last checkpoint uses.
    stored_bytes: AtomicUsize,
    /// What writes took when the cache was last sized.
    buffered_bytes: AtomicUsize,
}

impl Budget {
    pub fn new(options: &Options) -> Self {
        let bytes = usize::try_from(options.cache_bytes).unwrap_or(usize::MAX);
        Self { bytes, left_bytes: 0.into(), stored_bytes: 0.into(), buffered_bytes: 0.into() }
    }

    fn available(&self) -> usize {
        self.bytes.saturating_sub(self.left_bytes.load(Relaxed))
    }

    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes.load(Relaxed) as u64
    }

    /// The size of delta that starts a checkpoint. Scattered writes make a checkpoint rewrite most of an
    /// index however few they are, so the delta grows with the data, which keeps the cost of each write level.
    pub fn delta_bytes(&self) -> usize {
        self.stored_bytes.load(Relaxed).max(MIN_DELTA_BYTES).min(self.max_delta_bytes())
    }

    /// The size of delta at which commits start to be held back.
    pub fn max_delta_bytes(&self) -> usize {
        (self.available() / 8).clamp(16 << 10, MAX_DELTA_BYTES)
    }

    pub fn checkpointed(&self, stored_bytes: u64, state: &State) {
        self.stored_bytes.store(usize::try_from(stored_bytes).unwrap_or(usize::MAX), Relaxed);
        self.size_cache(state);
    }

    pub fn leave(&self, bytes: u64, state: &State) {
        self.left_bytes.store(usize::try_from(bytes).unwrap_or(usize::MAX), Relaxed);
        self.size_cache(state);
    }

    /// Whether writes have grown or shrunk enough to call for [`Self::size_cache`].
    pub fn is_stale(&self, buffered_bytes: usize) -> bool {
        buffered_bytes.abs_diff(self.buffered_bytes.load(Relaxed)) > self.bytes / 64
    }

    pub fn size_cache(&self, state: &State) {
        let (buffered, stored) = (state.buffered_bytes(), self.stored_bytes.load(Relaxed));
        self.buffered_bytes.store(buffered, Relaxed);
        let bytes = self.available();
        // The leaves of a delta are about two thirds full.
        let left_by =
            |writes: usize| bytes.saturating_sub(writes + writes / 2 + SLED_BYTES + stored / SLED_TRACKING);
        // Evicting decoded pages gives the system little back, so they make do with what is always there.
        let certain = left_by(self.max_delta_bytes() * 5 / 2);
        let all_fit = stored.saturating_mul(EXPANSION) <= certain;
        let decoded = match all_fit {
            true => certain,
            false => certain.saturating_sub(stored).max(bytes / 10),
        };
        if let Some(generation) = &state.generation {
            let rest = if all_fit { 0 } else { left_by(buffered).saturating_sub(decoded) };
            generation.pages.cache_within(decoded, rest);
        }
    }
}
