//! How keys and values of any size become rows of a bounded size.
//!
//! A key longer than [`PREFIX`] is stored as that prefix and a digest, and the rest of it goes in front of
//! the value. Keys that share the prefix then lie together, and a scan sorts them. A value longer than
//! [`PART`] goes on in further rows, which follow all the entries of their space.

use std::borrow::Cow;
use std::ops::Bound;

use bytes::Bytes;
use ring::digest::{SHA256, digest};

use crate::{Error, KeyRange, Result};

/// PostgreSQL refuses an index entry of more than 2,704 bytes.
const PREFIX: usize = 1024;
pub const PART: usize = 128 << 10;

const ENTRY: &[u8] = &[0];
const CONTINUATION: &[u8] = &[1];

pub fn row_key(key: &[u8]) -> Vec<u8> {
    match key.len() > PREFIX {
        true => [ENTRY, &key[..PREFIX], digest(&SHA256, key).as_ref()].concat(),
        false => [ENTRY, key].concat(),
    }
}

/// The row key of a value's further part, counted from 1.
pub fn part_key(row_key: &[u8], part: i64) -> Vec<u8> {
    [CONTINUATION, row_key, &part.to_be_bytes()].concat()
}

/// What the row keys of long keys with one prefix have in common. `None` for a short key.
pub fn group(row_key: &[u8]) -> Option<&[u8]> {
    (row_key.len() > 1 + PREFIX).then(|| &row_key[..1 + PREFIX])
}

/// Row keys, the first included and the second not, between which all of `range` lies.
pub fn row_range((lower, upper): KeyRange) -> (Vec<u8>, Vec<u8>) {
    let around = |key: &[u8], short: &[u8], long: &[u8]| match key.len() > PREFIX {
        true => [ENTRY, &key[..PREFIX], long].concat(),
        false => [ENTRY, key, short].concat(),
    };
    let past_digests = &[0xFF; 33];
    let start = match lower {
        Bound::Included(key) => around(key, &[], &[]),
        Bound::Excluded(key) => around(key, &[0], &[]),
        Bound::Unbounded => ENTRY.to_vec(),
    };
    let end = match upper {
        Bound::Included(key) => around(key, &[0], past_digests),
        Bound::Excluded(key) => around(key, &[], past_digests),
        Bound::Unbounded => CONTINUATION.to_vec(),
    };
    (start, end)
}

pub fn payload<'a>(key: &[u8], value: &'a [u8]) -> Cow<'a, [u8]> {
    if key.len() > PREFIX { join(&key[PREFIX..], value).into() } else { value.into() }
}

/// The key and the value that a row key and its whole payload stand for.
pub fn entry(row_key: &[u8], payload: Bytes) -> Result<(Vec<u8>, Bytes)> {
    let Some(group) = group(row_key) else { return Ok((row_key[1..].to_vec(), payload)) };
    let (rest, value) = split(payload)?;
    Ok(([&group[1..], &rest].concat(), value))
}

pub fn join(first: &[u8], second: &[u8]) -> Vec<u8> {
    [&(first.len() as u32).to_be_bytes(), first, second].concat()
}

/// Undoes [`join`].
pub fn split(joined: Bytes) -> Result<(Bytes, Bytes)> {
    let end = joined.first_chunk().map(|length| 4 + u32::from_be_bytes(*length) as usize);
    let end = end.filter(|end| *end <= joined.len());
    let end = end.ok_or_else(|| Error::Corrupt("a row in PostgreSQL is cut short".into()))?;
    Ok((joined.slice(4..end), joined.slice(end..)))
}
