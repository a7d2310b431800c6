//! Index entries gathered in one buffer, for a write or for a whole index build.

use pulkdb_value::{Code, Context, Document, Reservation, Result, ensure, key, sort};
use smallvec::SmallVec;

use super::{ArrayDepths, Index, Kind, geo};
use crate::records::record_key;

/// For one document in one index. Each element of an array repeats the other fields, so it can far exceed the document.
const MAX_BYTES: usize = 256 << 20;
/// Keys go on to the transaction, the journal and the store.
const COPIES: usize = 4;
/// For sorting an entry, and for its place in a leaf.
const SPAN_BYTES: usize = 96;
/// Under a collation, a longer key is slow to make.
const LONG_KEY: usize = 16 << 10;

type Arrays = SmallVec<ArrayDepths, 4>;

#[derive(Default)]
pub(crate) struct Entries {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    arrays: Vec<(usize, Arrays)>,
}

#[derive(Clone, Copy)]
struct Span {
    start: usize,
    key_size: u32,
    value_size: u16,
    slot: u16,
}

impl Span {
    fn entry(self, bytes: &[u8]) -> Entry<'_> {
        let (key, rest) = bytes[self.start..].split_at(self.key_size as usize);
        Entry { slot: self.slot.into(), key, value: &rest[..self.value_size.into()] }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    /// The index's place among its collection's.
    pub slot: usize,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl Entries {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.arrays.clear();
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Entry<'_>> + Clone {
        self.spans.iter().map(|span| span.entry(&self.bytes))
    }

    /// About what they take on their way from documents to the store.
    pub fn weight(&self) -> usize {
        COPIES * self.bytes.len() + SPAN_BYTES * self.spans.len()
    }

    /// For each index that met arrays, where each of its fields met them.
    pub fn arrays(&self) -> &[(usize, Arrays)] {
        &self.arrays
    }

    /// The entry with the same index and key, given that one document's indexes were added in order.
    pub fn find(&self, wanted: &Entry) -> Option<Entry<'_>> {
        let found = self.spans.binary_search_by_key(&(wanted.slot, wanted.key), |span| {
            (span.slot.into(), span.entry(&self.bytes).key)
        });
        found.ok().map(|at| self.spans[at].entry(&self.bytes))
    }

    /// Adds the entries of one document in one index, sorted and without repeats. It stops with the thread's
    /// context, which `cx` should be, and that error says nothing about the document.
    pub fn add(
        &mut self,
        slot: usize,
        index: &Index,
        record: u64,
        document: &Document,
        cx: &Context,
    ) -> Result<()> {
        if let Some(filter) = &index.partial
            && !filter.matches(document, cx)?
        {
            return Ok(());
        }
        let (first, start) = (self.spans.len(), self.bytes.len());
        let mut arrays = SmallVec::from_elem(ArrayDepths::default(), index.fields.len());
        let (mut reservation, weight) = (Reservation::default(), self.weight());
        index.visit_keys(document, &mut arrays, &mut |values, point| {
            let before = self.bytes.len();
            let fields = |out: &mut Vec<u8>| index.encode_fields(values, out);
            if let Some(point) = point {
                self.push(slot, index, record, fields, geo::encode_point(point));
            } else {
                let typed = matches!(index.kind, Kind::Ordered)
                    && !values.iter().all(|&value| key::is_decodable(value));
                let types = values.iter().filter(|_| typed).map(|value| value.kind() as u8);
                self.push(slot, index, record, fields, types);
            }
            ensure!(
                self.bytes.len() - start <= MAX_BYTES,
                Code::ExceededMemoryLimit,
                "the keys of one document in index {} would take over {} MB",
                index.name,
                MAX_BYTES >> 20
            );
            reservation.set(self.weight() - weight)?;
            if self.bytes.len() - before > LONG_KEY { cx.check_now() } else { cx.check() }
        })?;
        if self.spans.len() > first + 1 {
            let mut added = self.spans.split_off(first);
            let key = |span: &Span| span.entry(&self.bytes).key;
            sort::by_keys(&mut added, self.bytes.len() - start, |a, b| key(a).cmp(key(b)))?;
            added.dedup_by_key(|span| span.entry(&self.bytes).key);
            self.spans.append(&mut added);
        }
        if arrays.iter().any(|seen| !seen.is_empty()) {
            self.note_arrays(slot, arrays);
        }
        Ok(())
    }

    /// Adds one entry: `fields` writes its key fields, and `extra` ends its value.
    pub(super) fn push(
        &mut self,
        slot: usize,
        index: &Index,
        record: u64,
        fields: impl FnOnce(&mut Vec<u8>),
        extra: impl Iterator<Item = u8>,
    ) {
        if self.bytes.capacity() == 0 {
            self.bytes.reserve(256);
        }
        let start = self.bytes.len();
        fields(&mut self.bytes);
        let key_size = self.bytes.len() - start + if index.unique { 0 } else { 8 };
        self.bytes.extend_from_slice(&record_key(record));
        self.bytes.extend(extra);
        let value_size = self.bytes.len() - start - key_size;
        self.spans.push(Span {
            start,
            key_size: key_size as u32,
            value_size: value_size as u16,
            slot: slot as u16,
        });
    }

    fn note_arrays(&mut self, slot: usize, arrays: Arrays) {
        match self.arrays.iter_mut().find(|(known, _)| *known == slot) {
            Some((_, known)) => known.iter_mut().zip(arrays).for_each(|(known, seen)| known.0 |= seen.0),
            None => self.arrays.push((slot, arrays)),
        }
    }

    /// Merges the sorted entries of two parts of a build.
    pub fn merge(mut self, other: Self) -> Result<Self> {
        let offset = self.bytes.len();
        self.bytes.extend_from_slice(&other.bytes);
        self.spans.extend(other.spans.iter().map(|span| Span { start: span.start + offset, ..*span }));
        other.arrays.into_iter().for_each(|(slot, arrays)| self.note_arrays(slot, arrays));
        self.sort().map(|()| self)
    }

    /// Orders the entries of a build by key.
    pub fn sort(&mut self) -> Result<()> {
        // Most comparisons are settled by the first bytes, which then need no trip to the buffer.
        let head = |span: &Span| {
            let key = span.entry(&self.bytes).key;
            let mut head = [[0; 8]; 3];
            let size = key.len().min(24);
            head.as_flattened_mut()[..size].copy_from_slice(&key[..size]);
            head.map(u64::from_be_bytes)
        };
        let mut headed: Vec<_> = self.spans.iter().map(|span| (head(span), *span)).collect();
        sort::by_keys(&mut headed, self.bytes.len(), |(a_head, a), (b_head, b)| {
            a_head.cmp(b_head).then_with(|| a.entry(&self.bytes).key.cmp(b.entry(&self.bytes).key))
        })?;
        self.spans = headed.into_iter().map(|(_, span)| span).collect();
        Ok(())
    }
}
