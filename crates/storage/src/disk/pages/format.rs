//! A page as it is stored: entries with their shared key prefixes removed, under LZ4 and a checksum.

use crate::disk::codec::{Reader, put_bytes, put_number, seal, unseal};
use crate::tree::{Leaf, Value, shared_prefix};

/// LZ4 cannot shrink anything by more than this factor.
const MAX_RATIO: u64 = 255;
/// More than the shared prefixes of short keys can add up to in a page. Long keys come two to a page.
const MAX_PREFIX_BYTES: u64 = 1 << 20;

pub(crate) fn encode(page: &Leaf, id: u64) -> Vec<u8> {
    // The lengths are kept together, because they repeat and so compress to almost nothing.
    let mut lengths = Vec::with_capacity(page.len() * 4);
    let mut plain = Vec::with_capacity(page.packed_bytes() + page.len() * 4 + 16);
    let mut previous: &[u8] = &[];
    for at in 0..page.len() {
        let (key, value) = (page.key(at), page.value(at).bytes().unwrap_or_default());
        let shared = shared_prefix(previous, key);
        for len in [shared, key.len() - shared, value.len()] {
            put_number(&mut lengths, len as u64);
        }
        plain.extend_from_slice(&key[shared..]);
        plain.extend_from_slice(value);
        previous = key;
    }
    let mut out = Vec::with_capacity(plain.len() + 32);
    put_number(&mut out, page.len() as u64);
    put_number(&mut out, page.packed_bytes() as u64);
    put_number(&mut out, lengths.len() as u64);
    plain.extend_from_slice(&lengths);
    put_number(&mut out, plain.len() as u64);
    put_bytes(&mut out, &lz4_flex::block::compress(&plain));
    seal(&mut out, id);
    out
}

pub(super) fn decode(stored: &[u8], id: u64) -> Option<Leaf> {
    parse(unseal(stored, id)?)
}

/// Decodes a page without its checksum.
pub(crate) fn parse(bytes: &[u8]) -> Option<Leaf> {
    let mut header = Reader(bytes);
    let (count, packed_bytes, lengths_len, plain_len) =
        (header.number()?, header.number()?, header.number()?, header.number()?);
    let compressed = header.bytes()?;
    if plain_len > compressed.len() as u64 * MAX_RATIO || count == 0 || count > lengths_len {
        return None;
    }
    let plain = lz4_flex::block::decompress(compressed, plain_len as usize).ok()?;
    let (contents, lengths) = plain.split_at(plain.len().checked_sub(usize::try_from(lengths_len).ok()?)?);
    let (mut contents, mut lengths) = (Reader(contents), Reader(lengths));
    if packed_bytes > 3 * plain_len + MAX_PREFIX_BYTES {
        return None;
    }
    let mut page = Leaf::with_capacity(count as usize, packed_bytes as usize);
    let mut key = Vec::new();
    for _ in 0..count {
        key.truncate(usize::try_from(lengths.number()?).ok()?);
        key.extend_from_slice(contents.take(lengths.number()?)?);
        page.push(&key, Value::Borrowed(contents.take(lengths.number()?)?));
        if page.packed_bytes() as u64 > packed_bytes {
            return None;
        }
    }
    Some(page)
}
