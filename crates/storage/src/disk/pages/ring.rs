//! Pages as they are stored, packed into slabs of which the oldest goes first.
//!
//! This cache grows and shrinks with the memory that writes leave. Were each page allocated on its own,
//! evicting some would leave holes of every size, and give nothing back.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;

use super::Access;

const MAX_SLAB_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Ring {
    limit: usize,
    pages: HashMap<u64, Bytes>,
    /// The size of each slab, and the ids that were put in it.
    slabs: VecDeque<(usize, Vec<u64>)>,
    /// What is left of the last slab.
    room: BytesMut,
    slab_bytes: usize,
    page_bytes: usize,
}

impl Ring {
    pub fn resize(&mut self, limit: usize) {
        self.limit = limit;
        self.trim(limit);
    }

    pub fn get(&self, id: u64, access: Access) -> Option<Bytes> {
        self.pages.get(&id).filter(|_| access != Access::Uncached).cloned()
    }

    pub fn insert(&mut self, id: u64, page: &[u8], access: Access) {
        let is_full = self.page_bytes > self.limit / 8 * 7;
        if page.len() > self.limit / 4 || !access.admits(is_full) || self.pages.contains_key(&id) {
            return;
        }
        if self.room.capacity() < page.len() {
            let size = (self.limit / 16).min(MAX_SLAB_BYTES).max(page.len());
            self.trim(self.limit - size);
            self.room = BytesMut::with_capacity(size);
            self.slabs.push_back((size, Vec::new()));
            self.slab_bytes += size;
        }
        if let Some((_, ids)) = self.slabs.back_mut() {
            ids.push(id);
            self.room.extend_from_slice(page);
            self.pages.insert(id, self.room.split().freeze());
            self.page_bytes += page.len();
        }
    }

    pub fn remove(&mut self, id: u64) {
        self.page_bytes -= self.pages.remove(&id).map_or(0, |page| page.len());
    }

    pub fn bytes(&self) -> usize {
        self.slab_bytes
    }

    fn trim(&mut self, limit: usize) {
        while self.slab_bytes > limit
            && let Some((size, ids)) = self.slabs.pop_front()
        {
            self.slab_bytes -= size;
            ids.into_iter().for_each(|id| self.remove(id));
        }
        if self.slabs.is_empty() {
            self.room = BytesMut::new();
        }
    }
}
