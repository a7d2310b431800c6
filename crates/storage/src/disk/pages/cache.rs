//! Decoded pages, kept within a memory budget by the clock algorithm.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::tree::Leaf;

const SHARDS: usize = 16;
/// Once a cache is full, it lets in one page in this many. Pages that are often wanted soon get in, and the
/// others are decoded into memory that the processor has at hand.
const LOOKUP_ADMISSION: u32 = 8;
const PASS_ADMISSION: u32 = 32;
/// How many of the pages that lookups were refused each shard keeps, as the next key is often a neighbour.
const VISITORS: usize = 2;
const MAX_VISITOR_BYTES: usize = 64 << 10;

/// Why a page is wanted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    /// It is likely to be wanted again.
    Lookup,
    /// A long scan or a checkpoint is going by. These fill free room but push little out, so the pages
    /// that lookups need stay, and a repeated scan finds the part that fits still there.
    Pass,
    /// The cache is neither read nor filled.
    Uncached,
}

impl Access {
    /// Whether a cache takes in a page that was wanted for this.
    pub(super) fn admits(self, is_full: bool) -> bool {
        let odds = match self {
            Self::Lookup => LOOKUP_ADMISSION,
            Self::Pass => PASS_ADMISSION,
            Self::Uncached => return false,
        };
        !is_full || fastrand::u32(..odds) == 0
    }
}

/// It holds nothing until it is given room.
#[derive(Default)]
pub(super) struct Cache {
    shards: [Mutex<Shard>; SHARDS],
    shard_bytes: AtomicUsize,
}

#[derive(Default)]
struct Shard {
    pages: HashMap<u64, Entry>,
    /// Ids in the order that the hand meets them, among them some that were removed.
    clock: VecDeque<u64>,
    bytes: usize,
    visitors: VecDeque<(u64, Arc<Leaf>)>,
}

struct Entry {
    page: Arc<Leaf>,
    bytes: usize,
    used: bool,
}

impl Cache {
    pub fn resize(&self, bytes: usize) {
        if self.shard_bytes.swap(bytes / SHARDS, Relaxed) > bytes / SHARDS {
            self.shards.iter().for_each(|shard| shard.lock().trim(bytes / SHARDS));
        }
    }

    fn shard(&self, id: u64) -> &Mutex<Shard> {
        // Large pages take runs of ids, so the low bits alone could all fall in one shard.
        &self.shards[(id.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize % SHARDS]
    }

    pub fn get(&self, id: u64, access: Access) -> Option<Arc<Leaf>> {
        if access == Access::Uncached {
            return None;
        }
        let shard = &mut *self.shard(id).lock();
        let Some(entry) = shard.pages.get_mut(&id) else {
            return shard.visitors.iter().find(|visitor| visitor.0 == id).map(|visitor| visitor.1.clone());
        };
        entry.used |= access == Access::Lookup;
        Some(entry.page.clone())
    }

    pub fn insert(&self, id: u64, page: &Arc<Leaf>, access: Access) {
        // The allocator rounds sizes up.
        let bytes = page.memory() + page.memory() / 8;
        let Some(room) = self.shard_bytes.load(Relaxed).checked_sub(bytes) else { return };
        let shard = &mut *self.shard(id).lock();
        if !access.admits(shard.bytes > room) {
            if access == Access::Lookup && bytes <= MAX_VISITOR_BYTES {
                shard.visitors.truncate(VISITORS - 1);
                shard.visitors.push_front((id, page.clone()));
            }
            return;
        } else if shard.pages.contains_key(&id) {
            return;
        }
        shard.trim(room);
        if shard.clock.len() > 2 * shard.pages.len() + 64 {
            shard.clock.retain(|id| shard.pages.contains_key(id));
        }
        shard.pages.insert(id, Entry { page: page.clone(), bytes, used: false });
        shard.clock.push_back(id);
        shard.bytes += bytes;
    }

    pub fn remove(&self, id: u64) {
        self.shard(id).lock().remove(id);
    }

    pub fn bytes(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().bytes).sum()
    }
}

impl Shard {
    fn trim(&mut self, room: usize) {
        while self.bytes > room
            && let Some(oldest) = self.clock.pop_front()
        {
            if self.pages.get_mut(&oldest).is_some_and(|entry| std::mem::take(&mut entry.used)) {
                self.clock.push_back(oldest);
            } else {
                self.remove(oldest);
            }
        }
    }

    fn remove(&mut self, id: u64) {
        self.bytes -= self.pages.remove(&id).map_or(0, |entry| entry.bytes);
    }
}
