//! A sorted run of entries packed into one buffer, so that copying it is two `memcpy`s.

use std::cmp::Ordering;
use std::ops::{Bound, Range};
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::KeyRange;

/// Longer values get an allocation of their own, which copies of the leaf share.
const MAX_INLINE: usize = 1024;
/// In [`Slot::value`], marks an index into [`Leaf::shared`].
const SHARED: u32 = 1 << 31;
const TOMBSTONE: u32 = u32::MAX;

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
    slots: SmallVec<[Slot; 2]>,
    shared: Vec<Bytes>,
    /// The bytes of `data` that no slot points to.
    garbage: usize,
}

/// Orders keys. Most differ in their first eight bytes, which spares the call to `memcmp`.
#[inline]
pub(crate) fn compare(a: &[u8], b: &[u8]) -> Ordering {
    if let (Some(a), Some(b)) = (a.first_chunk::<8>(), b.first_chunk::<8>())
        && a != b
    {
        return u64::from_be_bytes(*a).cmp(&u64::from_be_bytes(*b));
    }
    a.cmp(b)
}

impl Leaf {
    pub fn with_capacity(entries: usize, bytes: usize) -> Self {
        Self { data: Vec::with_capacity(bytes), slots: SmallVec::with_capacity(entries), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// The bytes that a copy has to move.
    pub fn packed_bytes(&self) -> usize {
        self.data.len() - self.garbage
    }

    /// The memory taken by one entry.
    pub fn entry_bytes(&self, at: usize) -> usize {
        Self::bytes_for(self.key(at), self.value(at).bytes().unwrap_or_default())
    }

    pub fn bytes_for(key: &[u8], value: &[u8]) -> usize {
        size_of::<Slot>() + key.len() + value.len()
    }

    /// The memory taken by the whole leaf.
    pub fn memory(&self) -> usize {
        let shared: usize = self.shared.iter().map(|value| size_of::<Bytes>() + value.len()).sum();
        size_of::<Self>() + self.data.capacity() + self.slots.capacity() * size_of::<Slot>() + shared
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
        self.slots.binary_search_by(|&slot| compare(self.key_in(slot), key))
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
        let Some(last) = self.len().checked_sub(1) else { return 0..0 };
        let start = match lower {
            Bound::Included(key) if compare(key, self.key(0)).is_gt() => self.count_before(key),
            Bound::Excluded(key) if compare(key, self.key(0)).is_ge() => self.count_through(key),
            _ => 0,
        };
        let end = match upper {
            Bound::Included(key) if compare(key, self.key(last)).is_lt() => self.count_through(key),
            Bound::Excluded(key) if compare(key, self.key(last)).is_le() => self.count_before(key),
            _ => self.len(),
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

    #[inline]
    pub fn insert(&mut self, at: usize, key: &[u8], value: Value) {
        let slot = self.append(key, value);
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
        let slot = Slot { offset: self.data.len() as u32, key_len: key.len() as u32, value };
        self.data.reserve(key.len() + inline.len());
        self.data.extend_from_slice(key);
        self.data.extend_from_slice(inline);
        slot
    }

    fn share(&mut self, value: Bytes) -> u32 {
        self.shared.push(value);
        SHARED + self.shared.len() as u32 - 1
    }

    pub fn remove(&mut self, at: usize) {
        let slot = self.slots.remove(at);
        if (SHARED..TOMBSTONE).contains(&slot.value) {
            self.shared[(slot.value - SHARED) as usize] = Bytes::new();
        }
        self.garbage += slot.key_len as usize + slot.inline_len();
        if self.garbage * 2 > self.data.len() || self.shared.len() > 2 * self.len() + 8 {
            *self = self.part(0..self.len());
        }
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
    /// A leaf is copied in order to be added to, so the copy has room for one more average entry.
    fn clone(&self) -> Self {
        let room = (self.data.len() / self.len().max(1)).min(MAX_INLINE) + 16;
        let mut data = Vec::with_capacity(self.data.len() + room);
        data.extend_from_slice(&self.data);
        let mut slots = SmallVec::with_capacity(self.len() + 1);
        slots.insert_from_slice(0, &self.slots);
        Self { data, slots, shared: self.shared.clone(), garbage: self.garbage }
    }
}

/// Hands out the values of one leaf without copying them.
pub(crate) struct Values<'a> {
    pub leaf: &'a Arc<Leaf>,
    /// The leaf's buffer, made on first need: most index entries have empty values.
    buffer: Option<Bytes>,
}

struct Owner(Arc<Leaf>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0.data
    }
}

impl<'a> Values<'a> {
    pub fn of(leaf: &'a Arc<Leaf>) -> Self {
        Self { leaf, buffer: None }
    }

    /// The value of an entry, or `None` for a tombstone.
    #[inline]
    pub fn get(&mut self, at: usize) -> Option<Bytes> {
        match self.leaf.value(at) {
            Value::Borrowed([]) => Some(Bytes::new()),
            Value::Borrowed(bytes) => Some(
                self.buffer
                    .get_or_insert_with(|| Bytes::from_owner(Owner(self.leaf.clone())))
                    .slice_ref(bytes),
            ),
            Value::Shared(bytes) => Some(bytes.clone()),
            Value::Tombstone => None,
        }
    }
}
