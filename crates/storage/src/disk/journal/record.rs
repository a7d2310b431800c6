//! One commit as the journal holds it: a header, the recorded changes, then the edits.

use std::hash::BuildHasher;
use std::mem::replace;

use bytes::Bytes;
use foldhash::fast::FixedState;
use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use crate::disk::codec::{Reader, checksum, checksum_of, put_bytes, put_number, put_signed};
use crate::transaction::Edit;
use crate::tree::Value;
use crate::{Change, Position, Totals, Transaction};

pub(crate) const HEADER_LEN: usize = 32;

/// How a value is written. Higher tags are `INLINE` plus the length of the bytes that follow.
const ABSENT: u64 = 0;
const SAME_AS_CHANGE: u64 = 1;
const INLINE: u64 = 2;

/// Shorter values are not worth looking for among the changes.
const MIN_SHARED_LEN: usize = 32;
/// Copying a longer value costs more than a write of its own.
const MAX_COPIED_LEN: usize = 128 << 10;

pub(super) struct Header {
    pub body_len: u64,
    /// The position of the commit's last change.
    pub position: Position,
    /// Ids from here up had not been allocated.
    pub next_id: u64,
    body_checksum: [u8; 4],
}

impl Header {
    /// The checksum is salted with the position of the record before, so records form a chain that no
    /// leftover bytes can join.
    pub fn decode(bytes: &[u8; HEADER_LEN], previous: Position) -> Option<Self> {
        let (words, checksums) = bytes.as_chunks::<8>().0.split_at(3);
        let word = |at: usize| u64::from_le_bytes(words[at]);
        let body_checksum = *checksums[0].first_chunk()?;
        let header = Self { body_len: word(0), position: Position(word(1)), next_id: word(2), body_checksum };
        (header.position > previous && checksum(&bytes[..28], previous.0) == bytes[28..]).then_some(header)
    }

    pub fn matches(&self, body: &[u8]) -> bool {
        checksum(body, 0) == self.body_checksum
    }
}

/// A commit encoded before its turn comes, waiting for its position.
pub(crate) struct Record {
    bytes: Vec<u8>,
    /// The large values of changes, each with the place in `bytes` where it belongs.
    apart: Vec<(usize, Bytes)>,
    len: u64,
}

impl Record {
    pub fn new(txn: &Transaction) -> Self {
        let (mut out, mut apart) = (Vec::with_capacity(copied_bytes(txn) + 128), Vec::new());
        out.resize(HEADER_LEN, 0);
        let mut values = ChangeValues::default();
        put_number(&mut out, txn.change_count() as u64);
        for change in txn.recorded() {
            put_bytes(&mut out, &change.note);
            match &change.value {
                Some(value) if value.len() > MAX_COPIED_LEN => {
                    put_number(&mut out, INLINE + value.len() as u64);
                    apart.push((out.len(), value.clone()));
                }
                value => put_value(&mut out, value.as_deref()),
            }
            values.all.extend(change.value.as_deref());
        }
        for edit in txn.edits().iter().filter(|edit| !edit.changes_nothing()) {
            put_number(&mut out, edit.space);
            put_number(&mut out, edit.replaces().into());
            put_signed(&mut out, edit.totals.entries);
            put_signed(&mut out, edit.totals.bytes);
            for (key, value) in edit.writes.entries() {
                put_value(&mut out, Some(key));
                match value.bytes().and_then(|value| values.find(value)) {
                    Some(index) => {
                        put_number(&mut out, SAME_AS_CHANGE);
                        put_number(&mut out, index as u64);
                    }
                    None => put_value(&mut out, value.bytes()),
                }
            }
            put_value(&mut out, None);
        }
        let len = (out.len() + apart.iter().map(|(_, value)| value.len()).sum::<usize>()) as u64;
        let mut record = Self { bytes: out, apart, len };
        let body_len = len - HEADER_LEN as u64;
        let body_checksum = checksum_of(record.pieces_from(HEADER_LEN), 0);
        record.bytes[..8].copy_from_slice(&body_len.to_le_bytes());
        record.bytes[24..28].copy_from_slice(&body_checksum);
        record
    }

    pub fn finish(&mut self, previous: Position, position: Position, next_id: u64) {
        self.bytes[8..16].copy_from_slice(&position.0.to_le_bytes());
        self.bytes[16..24].copy_from_slice(&next_id.to_le_bytes());
        let checksum = checksum(&self.bytes[..28], previous.0);
        self.bytes[28..HEADER_LEN].copy_from_slice(&checksum);
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Its bytes from a place in the header on.
    pub fn pieces_from(&self, mut start: usize) -> impl Iterator<Item = &[u8]> {
        let rest = &self.bytes[self.apart.last().map_or(start, |(at, _)| *at)..];
        let pairs = self
            .apart
            .iter()
            .flat_map(move |(at, value)| [&self.bytes[replace(&mut start, *at)..*at], value]);
        pairs.chain([rest])
    }
}

/// Roughly how much of a transaction is not kept apart.
fn copied_bytes(txn: &Transaction) -> usize {
    let size = txn.size();
    if size <= MAX_COPIED_LEN {
        return size;
    }
    let lengths = txn.recorded().filter_map(|change| change.value.as_ref()).map(Bytes::len);
    size.saturating_sub(lengths.filter(|&len| len > MAX_COPIED_LEN).sum())
}

fn put_value(out: &mut Vec<u8>, value: Option<&[u8]>) {
    put_number(out, value.map_or(ABSENT, |value| INLINE + value.len() as u64));
    out.extend_from_slice(value.unwrap_or_default());
}

/// Finds a written value among those of the changes, so that it is logged once.
#[derive(Default)]
struct ChangeValues<'a> {
    all: SmallVec<&'a [u8], 4>,
    /// Writes come in key order, which for inserts is the order of the changes.
    next: usize,
    by_fingerprint: Option<HashMap<u64, usize>>,
}

impl ChangeValues<'_> {
    fn find(&mut self, value: &[u8]) -> Option<usize> {
        if value.len() < MIN_SHARED_LEN || self.all.is_empty() {
            return None;
        }
        if self.all.get(self.next) != Some(&value) {
            let fingerprint =
                |value: &[u8]| FixedState::default().hash_one((value.len(), &value[..value.len().min(64)]));
            let known = self.by_fingerprint.get_or_insert_with(|| {
                let mut known = HashMap::with_capacity(self.all.len());
                known.extend(self.all.iter().map(|value| fingerprint(value)).zip(0..));
                known
            });
            self.next = *known.get(&fingerprint(value)).filter(|&&index| self.all[index] == value)?;
        }
        self.next += 1;
        Some(self.next - 1)
    }
}

/// A note and its value.
type RawChange<'a> = (&'a [u8], Option<&'a [u8]>);

fn read_value<'a>(reader: &mut Reader<'a>, shared: &[&'a [u8]]) -> Option<Option<&'a [u8]>> {
    match reader.number()? {
        ABSENT => Some(None),
        SAME_AS_CHANGE => shared.get(usize::try_from(reader.number()?).ok()?).map(|value| Some(*value)),
        tag => reader.take(tag - INLINE).map(Some),
    }
}

fn read_changes<'a>(reader: &mut Reader<'a>) -> Option<Vec<RawChange<'a>>> {
    reader.list(|reader| Some((reader.bytes()?, read_value(reader, &[])?)))
}

/// The changes of the commit at `position`.
pub(crate) fn changes(body: &Bytes, position: Position) -> Option<Vec<Change>> {
    let changes = read_changes(&mut Reader(body))?;
    let changes = position.of_changes(changes.len()).zip(changes).map(|(position, (note, value))| Change {
        position,
        note: body.slice_ref(note),
        value: value.map(|value| body.slice_ref(value)),
    });
    Some(changes.collect())
}

/// A commit read back for replay.
pub(crate) struct Commit {
    pub edits: Vec<Edit>,
    pub has_changes: bool,
}

pub(crate) fn commit(body: &[u8]) -> Option<Commit> {
    let mut reader = Reader(body);
    let changes = read_changes(&mut reader)?;
    let shared: Vec<_> = changes.iter().filter_map(|change| change.1).collect();
    let mut edits = Vec::new();
    while !reader.0.is_empty() {
        let mut edit = Edit::new(reader.number()?);
        if reader.number()? != 0 {
            edit.base = None;
        }
        edit.totals = Totals { entries: reader.signed()?, bytes: reader.signed()? };
        while let Some(key) = read_value(&mut reader, &[])? {
            edit.writes
                .insert(key, read_value(&mut reader, &shared)?.map_or(Value::Tombstone, Value::Borrowed));
        }
        edits.push(edit);
    }
    Some(Commit { edits, has_changes: !changes.is_empty() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_room_is_reserved_for_a_value_that_is_kept_apart() {
        let mut txn = Transaction::new(crate::memory(Default::default()).snapshot().unwrap());
        txn.put_recorded(1, b"key", vec![7; 4 * MAX_COPIED_LEN].into(), "note".into());
        let record = Record::new(&txn);
        assert!(record.bytes.capacity() < 1000);
        assert_eq!(record.len(), record.pieces_from(0).flatten().count() as u64);
    }
}
