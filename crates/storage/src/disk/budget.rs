//! How the memory in [`Options::cache_bytes`] is shared out. Pages get what writes and sled leave.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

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
    shares: Mutex<Shares>,
    /// As the shares have them, for those who look on every commit.
    delta_bytes: AtomicUsize,
    max_delta_bytes: AtomicUsize,
    /// What writes took when the cache was last sized.
    buffered_bytes: AtomicUsize,
    /// How far writes may drift from that.
    tolerance: usize,
}

impl Budget {
    pub fn new(options: &Options, manifest: &Manifest, state: &State) -> Self {
        let bytes = saturated(options.cache_bytes);
        let shares = Mutex::new(Shares { bytes, fills_cache: options.fills_cache, ..Shares::default() });
        let (delta_bytes, max_delta_bytes, buffered_bytes) = Default::default();
        let budget = Self { shares, delta_bytes, max_delta_bytes, buffered_bytes, tolerance: bytes / 64 };
        budget.checkpointed(manifest, state);
        budget
    }

    pub fn stored_bytes(&self) -> u64 {
        self.shares.lock().stored_bytes as u64
    }

    /// The size of delta that starts a checkpoint.
    pub fn delta_bytes(&self) -> usize {
        self.delta_bytes.load(Relaxed)
    }

    /// The size of delta at which commits start to be held back.
    pub fn max_delta_bytes(&self) -> usize {
        self.max_delta_bytes.load(Relaxed)
    }

    pub fn checkpointed(&self, manifest: &Manifest, state: &State) {
        let data_bytes = manifest.spaces.values().map(|stored| stored.totals.bytes.max(0) as usize);
        let sizes = (data_bytes.fold(0, usize::saturating_add), saturated(manifest.stored_bytes()));
        self.share_out(state, |shares| (shares.data_bytes, shares.stored_bytes) = sizes);
    }

    pub fn leave(&self, bytes: u64, state: &State) {
        self.share_out(state, |shares| shares.left_bytes = saturated(bytes));
    }

    fn share_out(&self, state: &State, change: impl FnOnce(&mut Shares)) {
        let mut shares = self.shares.lock();
        change(&mut shares);
        self.delta_bytes.store(shares.delta_bytes(), Relaxed);
        self.max_delta_bytes.store(shares.max_delta_bytes(), Relaxed);
        drop(shares);
        self.size_cache(state);
    }

    /// Whether writes have grown or shrunk enough to call for [`Self::size_cache`].
    pub fn is_stale(&self, buffered_bytes: usize) -> bool {
        buffered_bytes.abs_diff(self.buffered_bytes.load(Relaxed)) > self.tolerance
    }

    pub fn size_cache(&self, state: &State) {
        self.buffered_bytes.store(state.buffered_bytes(), Relaxed);
        if let Some(generation) = &state.generation {
            let (decoded, stored) = self.shares.lock().cache_bytes(state.buffered_bytes());
            generation.pages.cache_within(decoded, stored);
        }
    }
}

/// What decides the shares of writes and of pages.
#[derive(Default)]
struct Shares {
    bytes: usize,
    fills_cache: bool,
    /// What the rest of the program has asked to have of `bytes`.
    left_bytes: usize,
    /// The length of the pages that the last checkpoint uses.
    stored_bytes: usize,
    /// The size of the values in them, as the totals have it.
    data_bytes: usize,
}

impl Shares {
    fn available(&self) -> usize {
        self.bytes.saturating_sub(self.left_bytes)
    }

    /// Scattered writes make a checkpoint rewrite most of an index however few they are, so the delta grows
    /// with the data, which keeps the cost of each write level.
    fn delta_bytes(&self) -> usize {
        self.stored_bytes.max(MIN_DELTA_BYTES).min(self.max_delta_bytes())
    }

    fn max_delta_bytes(&self) -> usize {
        /// The least delta whose worst case is a whole number of bytes.
        const UNIT: usize = 4;
        let room = self.left_by(0).saturating_sub(self.available() / 10);
        let most = room / in_leaves(most_buffered(UNIT)) * UNIT;
        most.max(self.available() / 8).clamp(16 << 10, MAX_DELTA_BYTES)
    }

    /// The room for pages beside sled and this many bytes of writes.
    fn left_by(&self, writes: usize) -> usize {
        let sled = SLED_BYTES + self.stored_bytes / SLED_TRACKING;
        self.available().saturating_sub(in_leaves(writes) + sled)
    }

    /// The room for decoded pages and for stored ones, beside this many bytes of writes.
    fn cache_bytes(&self, buffered: usize) -> (usize, usize) {
        let stored = self.stored_bytes;
        // Evicting decoded pages gives the system little back, so they make do with what is always there.
        let certain = self.left_by(most_buffered(self.max_delta_bytes()));
        let modest = (self.data_bytes / 10 * 9).saturating_sub(stored).max(MODEST_BYTES);
        let wanted = if self.fills_cache { usize::MAX } else { modest };
        if stored.saturating_mul(EXPANSION) <= certain.min(wanted) {
            return (certain.min(wanted), 0);
        }
        let decoded = certain.saturating_sub(stored).max(self.available() / 10).min(wanted);
        (decoded, self.left_by(buffered).saturating_sub(decoded))
    }
}

/// At worst there is a frozen delta, and another half as large again.
fn most_buffered(delta: usize) -> usize {
    delta * 5 / 2
}

/// The memory that writes take, in leaves that are about two thirds full.
fn in_leaves(writes: usize) -> usize {
    writes + writes / 2
}

fn saturated(bytes: u64) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    /// For 900 MB of data that takes 300 MB stored.
    fn shares(megabytes: usize, fills_cache: bool) -> Shares {
        Shares {
            bytes: megabytes * MB,
            fills_cache,
            left_bytes: 0,
            stored_bytes: 300 * MB,
            data_bytes: 900 * MB,
        }
    }

    #[test]
    fn spare_memory_is_taken_only_when_asked() {
        let (decoded, stored) = shares(8000, false).cache_bytes(0);
        assert!(stored >= 300 * MB && decoded + 300 * MB < 900 * MB);
        let (decoded, stored) = shares(8000, true).cache_bytes(0);
        assert!(decoded > 900 * MB && stored == 0);
    }

    #[test]
    fn pages_and_the_largest_deltas_fit_together() {
        for megabytes in [160, 256, 1000] {
            let shares = shares(megabytes, true);
            let writes = shares.max_delta_bytes() * 5 / 2;
            let (decoded, stored) = shares.cache_bytes(writes);
            assert!(decoded + stored + writes * 3 / 2 + SLED_BYTES <= megabytes * MB);
        }
    }
}
