//! A page as it is stored: entries with their shared key prefixes removed, under LZ4.
//!
//! Like bytes are kept together, because they then compress to almost nothing: the lengths of all the
//! entries, and in a page of small entries their *tails*. An index entry ends in a record id, whose high
//! bytes hardly vary. A page of documents keeps its keys whole instead, so that it is ready once decompressed.

use crate::disk::codec::{Reader, put_bytes, put_number};
use crate::tree::{Leaf, shared_prefix};

/// LZ4 cannot shrink anything by more than this factor.
const MAX_RATIO: u64 = 255;
/// More than the shared prefixes of short keys can add up to in a page. Long keys come two to a page.
const MAX_PREFIX_BYTES: u64 = 1 << 20;
const TAIL: usize = 8;
/// Tails are set apart only if the entries are at most this long on average.
const SMALL_ENTRY: usize = 64;
/// Keys stay whole if they make up at most one part in this many of a page.
const SMALL_KEYS: usize = 16;

pub(crate) fn encode(page: &Leaf) -> Vec<u8> {
    let entries = (0..page.len()).map(|at| (page.key(at), page.value(at).bytes().unwrap_or_default()));
    let sizes = entries.clone().map(|(key, value)| key.len() + value.len());
    let (count, bytes) = (page.len(), sizes.clone().sum::<usize>());
    let tail = if bytes <= count * SMALL_ENTRY && sizes.min() >= Some(TAIL) { TAIL } else { 0 };
    let whole_keys = entries.clone().map(|(key, _)| key.len()).sum::<usize>() * SMALL_KEYS <= bytes;

    let mut plain = Vec::with_capacity(bytes + 6 * count);
    plain.resize(tail * count, 0);
    let mut lengths = [(); 3].map(|()| Vec::with_capacity(2 * count));
    let mut previous: &[u8] = &[];
    for (at, (key, value)) in entries.enumerate() {
        let shared = shared_prefix(previous, key).min(key.len() + value.len() - tail);
        for (column, len) in lengths.iter_mut().zip([shared, key.len(), value.len()]) {
            put_number(column, len as u64);
        }
        plain.extend_from_slice(&key[shared..]);
        plain.extend_from_slice(value);
        let end = plain.len() - tail;
        (0..tail).for_each(|column| plain[column * count + at] = plain[end + column]);
        plain.truncate(end);
        previous = if whole_keys { &[] } else { key };
    }
    let contents = plain.len();
    lengths.iter().for_each(|column| plain.extend_from_slice(column));
    let (sizes, compressed) =
        ([count, bytes, tail, contents, plain.len()], lz4_flex::block::compress(&plain));
    // A page may hold 16 MB, so no more than two copies of it stand at once.
    drop(plain);
    let mut out = Vec::with_capacity(compressed.len() + 40);
    sizes.into_iter().for_each(|len| put_number(&mut out, len as u64));
    put_bytes(&mut out, &compressed);
    out
}

fn decompress(compressed: &[u8], len: usize) -> Option<Vec<u8>> {
    let (from, room) = (compressed.len().try_into().ok()?, len.try_into().ok()?);
    let mut plain = Vec::<u8>::with_capacity(len);
    // SAFETY: whatever the input, the library reads only `from` bytes and writes only `room`. It returns how
    // many it has written.
    unsafe {
        if lz4_sys::LZ4_decompress_safe(compressed.as_ptr().cast(), plain.as_mut_ptr().cast(), from, room)
            != room
        {
            return None;
        }
        plain.set_len(len);
    }
    Some(plain)
}

pub(crate) fn parse(stored: &[u8]) -> Option<Leaf> {
    let mut header = Reader(stored);
    let mut number = || header.number().filter(|&number| number <= i32::MAX as u64);
    let (count, bytes, tail, contents, plain_len) = (number()?, number()?, number()?, number()?, number()?);
    let compressed = header.bytes()?;
    if plain_len > compressed.len() as u64 * MAX_RATIO
        || bytes > 3 * plain_len + MAX_PREFIX_BYTES
        || !(1..=plain_len / 3).contains(&count)
        || ![0, TAIL as u64].contains(&tail)
    {
        return None;
    }
    let mut decompressed = decompress(compressed, plain_len as usize)?;
    let mut plain = Reader(&decompressed);
    let mut contents = Reader(plain.take(contents)?);
    let tails = contents.take(tail * count)?;
    let (count, bytes) = (count as usize, bytes as usize);
    let mut lengths = vec![0; 3 * count];
    for len in &mut lengths {
        *len = u32::try_from(plain.number()?).ok()?;
    }
    let (shared, lengths) = lengths.split_at(count);
    let (keys, values) = lengths.split_at(count);
    if tail == 0 && shared.iter().all(|&shared| shared == 0) {
        let size = lengths.iter().copied().map(u64::from).sum::<u64>();
        let fits = size <= contents.0.len() as u64;
        decompressed.truncate(size as usize);
        return fits.then(|| Leaf::packed(decompressed, keys, values));
    }

    let mut ends = vec![[0; TAIL]; tails.len() / TAIL];
    for (column, bytes) in tails.chunks(count).enumerate() {
        ends.iter_mut().zip(bytes).for_each(|(end, &byte)| end[column] = byte);
    }
    let mut data = Vec::with_capacity(bytes);
    let mut previous = 0..0;
    for (at, ((&shared, &key), &value)) in shared.iter().zip(keys).zip(values).enumerate() {
        let (start, size) = (data.len(), u64::from(key) + u64::from(value));
        if shared as usize > previous.len() || size > (bytes - start) as u64 {
            return None;
        }
        data.extend_from_within(previous.start..previous.start + shared as usize);
        data.extend_from_slice(contents.take(size.checked_sub(u64::from(shared) + tail)?)?);
        if let Some(end) = ends.get(at) {
            data.extend_from_slice(end);
        }
        previous = start..start + key as usize;
    }
    Some(Leaf::packed(data, keys, values))
}
