//! A sorted run of entries packed into one buffer, so that copying it is two `memcpy`s.
//!
//! A search costs what its cache misses cost. So each slot carries the four key bytes that follow the
//! prefix common to the leaf, and a search reads slots in two sweeps whose misses overlap. It looks at
//! whole keys only to settle ties.

use std::ops::{Bound, Range};

use bytes::Bytes;
use smallvec::SmallVec;

use super::{compare, shared_prefix, warm};
use crate::KeyRange;

/// Longer values get an allocation of their own, which copies of the leaf share.
const MAX_INLINE: usize = 1024;
/// In [`Slot::value`], marks an index into [`Leaf::shared`].
const SHARED: u32 = 1 << 31;
const TOMBSTONE: u32 = u32::MAX;
const MAX_PREFIX: usize = 31;
/// The first sweep of a search reads one slot in this many.
const STRIDE: usize = 16;

/// What an entry holds.
#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Borrowed(&'a [u8]),
    Shared(&'a Bytes),
    /// Hides the key in the layers below.
    Tombstone,
}

impl<'a> Value<'a> {
    pub fn bytes(self) -> Option<&'a [u8]> {
        match self {
            Self::Borrowed(bytes) => Some(bytes),
            Self::Shared(bytes) => Some(bytes),
            Self::Tombstone => None,
        }
    }
}

#[derive(Clone, Copy)]
struct Slot {
    /// As [`head`] gives it.
    head: u32,
    /// Where the key starts. An inline value follows it.
    offset: u32,
    key_len: u32,
    /// The length of an inline value, or else [`SHARED`] with an index, or [`TOMBSTONE`].
    value: u32,
}

impl Slot {
    fn key_end(self) -> usize {
        self.offset as usize + self.key_len as usize
    }

    fn inline_len(self) -> usize {
        if self.value < SHARED { self.value as usize } else { 0 }
    }
}

#[derive(Default)]
pub(crate) struct Leaf {
    /// Entries in the order of their arrival.
    data: Vec<u8>,
    /// In the order of their keys.
    slots: SmallVec<Slot, 2>,
    shared: Vec<Bytes>,
    /// The bytes of `data` that no slot points to.
    garbage: usize,
    /// Every key starts with the first `prefix_len` bytes of this.
    prefix: [u8; MAX_PREFIX],
    prefix_len: u8,
}

/// The four bytes after the prefix, padded with zeros. Heads are in the order of their keys.
#[inline]
fn head(key: &[u8], prefix_len: u8) -> u32 {
    let rest = &key[prefix_len.into()..];
    match rest.first_chunk() {
        Some(bytes) => u32::from_be_bytes(*bytes),
        None => rest.iter().zip([24, 16, 8]).map(|(&byte, shift)| u32::from(byte) << shift).sum(),
    }
}

impl Leaf {
    pub fn with_capacity(entries: usize, bytes: usize) -> Self {
        Self { data: Vec::with_capacity(bytes), slots: SmallVec::with_capacity(entries), ..Self::default() }
    }

    /// The leaf whose entries lie in `data` one after another, with keys and values of these lengths.
    pub fn packed(data: Vec<u8>, keys: &[u32], values: &[u32]) -> Self {
        let mut end = 0;
        let slot = |(&key_len, &value): (&u32, &u32)| {
            let offset = end;
            end += key_len + value;
            Slot { head: 0, offset, key_len, value }
        };
        let slots = SmallVec::from_vec(keys.iter().zip(values).map(slot).collect());
        let mut leaf = Self { data, slots, ..Self::default() };
        if let Some(&shortest) = keys.iter().min() {
            let first = &leaf.data[..MAX_PREFIX.min(shortest as usize)];
            leaf.prefix[..first.len()].copy_from_slice(first);
            leaf.shorten_prefix(shared_prefix(first, leaf.key(leaf.len() - 1)));
        }
        leaf
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// The bytes that a copy has to move.
    pub fn packed_bytes(&self) -> usize {
        self.data.len() - self.garbage
    }

    /// The work of a copy, in bytes: those that it moves, and a charge for each reference to a shared value.
    pub fn copy_cost(&self) -> usize {
        self.packed_bytes() + self.shared.len().min(self.len()) * MAX_INLINE / 4
    }

    /// The memory taken by one entry.
    pub fn entry_bytes(&self, at: usize) -> usize {
        /// Few such keys fit in a leaf, so their copies in the branches above weigh as much or more.
        const LONG_KEY: usize = 1 << 10;
        let key = self.key(at);
        let copies = if key.len() > LONG_KEY { 2 * key.len() } else { 0 };
        Self::bytes_for(key, self.value(at).bytes().unwrap_or_default()) + copies
    }

    pub fn bytes_for(key: &[u8], value: &[u8]) -> usize {
        size_of::<Slot>() + key.len() + value.len()
    }

    /// The memory taken by the whole leaf.
    pub fn memory(&self) -> usize {
        let shared: usize = self.shared.iter().map(|value| size_of::<Bytes>() + value.len()).sum();
        size_of::<Self>() + self.data.capacity() + self.slots.capacity() * size_of::<Slot>() + shared
    }

    /// Every [`Value::Borrowed`] is a slice of this.
    pub(super) fn buffer(&self) -> &[u8] {
        &self.data
    }

    /// Brings the entries into the processor's cache ahead of a scan.
    pub fn warm(&self) {
        warm(&self.data);
    }

    pub fn shrink(&mut self) {
        self.data.shrink_to_fit();
        self.slots.shrink_to_fit();
    }

    #[inline]
    pub fn key(&self, at: usize) -> &[u8] {
        self.key_in(self.slots[at])
    }

    #[inline]
    fn key_in(&self, slot: Slot) -> &[u8] {
        &self.data[slot.offset as usize..slot.key_end()]
    }

    #[inline]
    pub fn value(&self, at: usize) -> Value<'_> {
        let slot = self.slots[at];
        match slot.value {
            TOMBSTONE => Value::Tombstone,
            SHARED.. => Value::Shared(&self.shared[(slot.value - SHARED) as usize]),
            _ => Value::Borrowed(&self.data[slot.key_end()..][..slot.inline_len()]),
        }
    }

    /// Where a key is, or else where it would go.
    #[inline]
    pub fn search(&self, key: &[u8]) -> Result<usize, usize> {
        let shared = shared_prefix(&self.prefix, key);
        if shared < self.prefix_len.into() {
            return Err(if key.get(shared) < Some(&self.prefix[shared]) { 0 } else { self.len() });
        }
        let head = head(key, self.prefix_len);
        let blocks =
            self.slots.as_chunks::<STRIDE>().0.iter().filter(|block| block[STRIDE - 1].head < head).count();
        let block = &self.slots[blocks * STRIDE..];
        let first = blocks * STRIDE + block.iter().take(STRIDE).filter(|slot| slot.head < head).count();
        let rest = &self.slots[first..];
        let ties = rest.iter().take_while(|slot| slot.head == head).count();
        let found = rest[..ties].binary_search_by(|&slot| compare(self.key_in(slot), key));
        found.map(|at| first + at).map_err(|at| first + at)
    }

    /// As [`Self::search`], for a key that is likely to come after all the others.
    #[inline]
    pub fn search_from_end(&self, key: &[u8]) -> Result<usize, usize> {
        match self.slots.last() {
            Some(&last) if compare(self.key_in(last), key).is_ge() => self.search(key),
            _ => Err(self.len()),
        }
    }

    /// How many keys are at most `key`.
    #[inline]
    pub fn count_through(&self, key: &[u8]) -> usize {
        self.search(key).map_or_else(|at| at, |at| at + 1)
    }

    /// The entries that lie in `range`.
    pub fn within(&self, (lower, upper): KeyRange) -> Range<usize> {
        let start = match lower {
            Bound::Included(key) => self.count_before(key),
            Bound::Excluded(key) => self.count_through(key),
            Bound::Unbounded => 0,
        };
        let end = match upper {
            Bound::Included(key) => self.count_through(key),
            Bound::Excluded(key) => self.count_before(key),
            Bound::Unbounded => self.len(),
        };
        start..end
    }

    fn count_before(&self, key: &[u8]) -> usize {
        self.search(key).unwrap_or_else(|at| at)
    }

    /// Adds an entry whose key is above all the others.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: Value) {
        let slot = self.append(key, value);
        self.slots.push(slot);
    }

    /// [`Self::push`], with the value in the leaf's own buffer however long it is.
    #[inline]
    pub fn push_inline(&mut self, key: &[u8], value: &[u8]) {
        let slot = self.write(key, value, value.len() as u32);
        self.slots.push(slot);
    }

    #[inline]
    pub fn insert(&mut self, at: usize, key: &[u8], value: Value) {
        let slot = self.append(key, value);
        if self.slots.len() == self.slots.capacity() {
            self.slots.reserve_exact(self.len() / 2 + 4);
        }
        self.slots.insert(at, slot);
    }

    #[inline]
    fn append(&mut self, key: &[u8], value: Value) -> Slot {
        let (inline, value): (&[u8], _) = match value {
            Value::Tombstone => (&[], TOMBSTONE),
            Value::Borrowed(bytes) if bytes.len() <= MAX_INLINE => (bytes, bytes.len() as u32),
            Value::Borrowed(bytes) => (&[], self.share(Bytes::copy_from_slice(bytes))),
            Value::Shared(bytes) => (&[], self.share(bytes.clone())),
        };
        self.write(key, inline, value)
    }

    #[inline]
    fn write(&mut self, key: &[u8], inline: &[u8], value: u32) -> Slot {
        self.cover(key);
        let head = head(key, self.prefix_len);
        let slot = Slot { head, offset: self.data.len() as u32, key_len: key.len() as u32, value };
        let needed = key.len() + inline.len();
        if self.data.capacity() - self.data.len() < needed {
            self.data.reserve_exact(needed + self.data.len() / 2);
        }
        self.data.extend_from_slice(key);
        self.data.extend_from_slice(inline);
        slot
    }

    /// Makes the prefix one that `key` starts with too.
    #[inline]
    fn cover(&mut self, key: &[u8]) {
        if self.slots.is_empty() {
            let len = key.len().min(MAX_PREFIX);
            self.prefix[..len].copy_from_slice(&key[..len]);
            self.prefix_len = len as u8;
            return;
        }
        let shared = shared_prefix(&self.prefix, key);
        if shared < self.prefix_len.into() {
            self.shorten_prefix(shared);
        }
    }

    fn shorten_prefix(&mut self, len: usize) {
        self.prefix_len = len as u8;
        for slot in &mut self.slots {
            slot.head = head(&self.data[slot.offset as usize..slot.key_end()], self.prefix_len);
        }
    }

    fn share(&mut self, value: Bytes) -> u32 {
        self.shared.push(value);
        SHARED + self.shared.len() as u32 - 1
    }

    pub fn replace(&mut self, at: usize, key: &[u8], value: Value) {
        let slot = self.slots[at];
        match value {
            Value::Borrowed(bytes) if slot.value < SHARED && bytes.len() == slot.inline_len() => {
                self.data[slot.key_end()..][..bytes.len()].copy_from_slice(bytes);
            }
            _ => {
                self.remove(at);
                self.insert(at, key, value);
            }
        }
    }

    pub fn remove(&mut self, at: usize) {
        let slot = self.slots.remove(at);
        if (SHARED..TOMBSTONE).contains(&slot.value) {
            self.shared[(slot.value - SHARED) as usize] = Bytes::new();
        }
        self.garbage += slot.key_len as usize + slot.inline_len();
        if self.garbage * 3 > self.data.len() || self.shared.len() > 2 * self.len() + 8 {
            *self = self.part(0..self.len());
        }
    }

    /// Moves the last entry to a new leaf, which has room to grow as large as this one.
    pub fn split_last(&mut self) -> Self {
        let last = self.len() - 1;
        let mut upper =
            Self::with_capacity(self.len(), self.data.len().min(super::MAX_LEAF_BYTES) + self.room());
        upper.push(self.key(last), self.value(last));
        self.remove(last);
        if self.data.capacity() > self.data.len() * 5 / 4 {
            self.shrink();
        }
        upper
    }

    pub fn split_half(&mut self) -> Self {
        let upper = self.part(self.len() / 2..self.len());
        *self = self.part(0..self.len() / 2);
        upper
    }

    /// Enough for one more entry like those so far.
    fn room(&self) -> usize {
        (self.data.len() / self.len().max(1)).min(MAX_INLINE) + 16
    }

    /// A tightly packed copy of some entries.
    pub fn part(&self, range: Range<usize>) -> Self {
        let bytes = self.slots[range.clone()].iter().map(|slot| slot.key_len as usize + slot.inline_len());
        let mut part = Self::with_capacity(range.len(), bytes.sum());
        for at in range {
            part.push(self.key(at), self.value(at));
        }
        part
    }
}

impl Clone for Leaf {
    /// A leaf is copied in order to be added to, so the copy has room to spare.
    fn clone(&self) -> Self {
        let spare = self.len() / 8 + 1;
        let mut data = Vec::with_capacity(self.data.len() + spare * self.room());
        data.extend_from_slice(&self.data);
        let mut slots = SmallVec::with_capacity(self.len() + spare);
        slots.extend_from_slice_copy(&self.slots);
        Self { data, slots, shared: self.shared.clone(), ..*self }
    }
}
