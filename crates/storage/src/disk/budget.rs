//! How the memory in [`Options::cache_bytes`] is shared out. Pages get what writes and sled leave.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::manifest::Manifest;
use crate::Options;
use crate::local::State;

/// sled's buffers, and the nodes that it has yet to evict.
const SLED_BYTES: usize = 40 << 20;
/// sled also keeps track of each node, which takes one part in this many of their size.
const SLED_TRACKING: usize = 48;
/// About how much larger a page is decoded than stored.
const EXPANSION: usize = 3;
/// Unless the cache is to be filled, it stays a tenth smaller than the data, or has this much for decoded pages.
const MODEST_BYTES: usize = 192 << 20;
/// Also the most that is left in memory once writes have ended.
pub(super) const MIN_DELTA_BYTES: usize = 32 << 20;
const MAX_DELTA_BYTES: usize = 256 << 20;

pub(super) struct Budget {
    bytes: usize,
    fills_cache: bool,
    /// What the rest of the program has asked to have of that.
    left_bytes: AtomicUsize,
    /// The length of the pages that the last checkpoint uses.
    stored_bytes: AtomicUsize,
    /// The size of the values in them, as the totals have it.
    data_bytes: AtomicUsize,
    /// What writes took when the cache was last sized.
    buffered_bytes: AtomicUsize,
}

impl Budget {
    pub fn new(options: &Options) -> Self {
        let bytes = usize::try_from(options.cache_bytes).unwrap_or(usize::MAX);
        let (left_bytes, stored_bytes, data_bytes, buffered_bytes) = Default::default();
        Self { bytes, fills_cache: options.fills_cache, left_bytes, stored_bytes, data_bytes, buffered_bytes }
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
        // At worst there is a frozen delta, and another half as large again, in leaves that are two thirds full.
        let bytes = self.available();
        let most = self.left_by(0).saturating_sub(bytes / 10) / 15 * 4;
        most.max(bytes / 8).clamp(16 << 10, MAX_DELTA_BYTES)
    }

    /// The room for pages beside sled and this many bytes of writes.
    fn left_by(&self, writes: usize) -> usize {
        let sled = SLED_BYTES + self.stored_bytes.load(Relaxed) / SLED_TRACKING;
        // The leaves of a delta are about two thirds full.
        self.available().saturating_sub(writes + writes / 2 + sled)
    }

    pub fn checkpointed(&self, manifest: &Manifest, state: &State) {
        let data_bytes = manifest.spaces.values().map(|stored| stored.totals.bytes.max(0) as usize);
        self.data_bytes.store(data_bytes.fold(0, usize::saturating_add), Relaxed);
        self.stored_bytes.store(usize::try_from(manifest.stored_bytes()).unwrap_or(usize::MAX), Relaxed);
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
        self.buffered_bytes.store(state.buffered_bytes(), Relaxed);
        if let Some(generation) = &state.generation {
            let (decoded, stored) = self.cache_bytes(state.buffered_bytes());
            generation.pages.cache_within(decoded, stored);
        }
    }

    /// The room for decoded pages and for stored ones, beside this many bytes of writes.
    fn cache_bytes(&self, buffered: usize) -> (usize, usize) {
        let stored = self.stored_bytes.load(Relaxed);
        // Evicting decoded pages gives the system little back, so they make do with what is always there.
        let certain = self.left_by(self.max_delta_bytes() * 5 / 2);
        let modest = (self.data_bytes.load(Relaxed) / 10 * 9).saturating_sub(stored).max(MODEST_BYTES);
        let wanted = if self.fills_cache { usize::MAX } else { modest };
        if stored.saturating_mul(EXPANSION) <= certain.min(wanted) {
            return (certain.min(wanted), 0);
        }
        let decoded = certain.saturating_sub(stored).max(self.available() / 10).min(wanted);
        (decoded, self.left_by(buffered).saturating_sub(decoded))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    /// For 900 MB of data that takes 300 MB stored.
    fn budget(megabytes: usize, fills_cache: bool) -> Budget {
        let budget =
            Budget::new(&Options { cache_bytes: (megabytes * MB) as u64, fills_cache, oplog_bytes: None });
        budget.data_bytes.store(900 * MB, Relaxed);
        budget.stored_bytes.store(300 * MB, Relaxed);
        budget
    }

    #[test]
    fn spare_memory_is_taken_only_when_asked() {
        let (decoded, stored) = budget(8000, false).cache_bytes(0);
        assert!(stored >= 300 * MB && decoded + 300 * MB < 900 * MB);
        let (decoded, stored) = budget(8000, true).cache_bytes(0);
        assert!(decoded > 900 * MB && stored == 0);
    }

    #[test]
    fn pages_and_the_largest_deltas_fit_together() {
        for megabytes in [160, 256, 1000] {
            let budget = budget(megabytes, true);
            let writes = budget.max_delta_bytes() * 5 / 2;
            let (decoded, stored) = budget.cache_bytes(writes);
            assert!(decoded + stored + writes * 3 / 2 + SLED_BYTES <= megabytes * MB);
        }
    }
}
