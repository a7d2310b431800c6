//! Values as bytes that sort as [`crate::compare`] does: index keys, sort keys and hash keys.
//!
//! Equal values have equal keys (`5`, `5.0` and `NumberLong(5)` share one) and no key is a prefix
//! of another, so keys can be concatenated and inverted for descending order. A key starts with
//! its type's rank, which is never `0x00` or `0xFF` either way round.

use crate::compare::compare_long_to_double;
use crate::{Collation, Decimal, DocumentRef, ObjectId, Str, ToValueRef, Type, Value, ValueRef};

const END: u8 = 0;
const ESCAPE: u8 = 1;
/// Follows a number's nearest double from below: the number is that double, or its digits follow.
const EXACT: u8 = 0;
const INEXACT: u8 = 1;
const DIGITS_SIZE: usize = 18;
const SIGN: u64 = 1 << 63;

/// Appends the key of `value`.
#[inline]
pub fn encode(value: impl ToValueRef, collation: Option<&Collation>, out: &mut Vec<u8>) {
    let value = value.to_value_ref();
    out.push(value.kind().rank());
    encode_body(value, collation, out);
}

/// Appends the key of `value`, inverted if `descending`.
#[inline]
pub fn encode_directed(
    value: impl ToValueRef,
    descending: bool,
    collation: Option<&Collation>,
    out: &mut Vec<u8>,
) {
    let start = out.len();
    encode(value, collation, out);
    if descending {
        invert(&mut out[start..]);
    }
}

pub fn to_vec(value: impl ToValueRef, collation: Option<&Collation>) -> Vec<u8> {
    let mut out = Vec::with_capacity(24);
    encode(value, collation, &mut out);
    out
}

#[inline]
pub fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

fn encode_body(value: ValueRef, collation: Option<&Collation>, out: &mut Vec<u8>) {
    match value {
        ValueRef::Missing | ValueRef::MinKey | ValueRef::Undefined | ValueRef::Null | ValueRef::MaxKey => {}
        ValueRef::Int(n) => encode_number(n.into(), None, out),
        ValueRef::Double(n) => encode_number(n, None, out),
        ValueRef::Long(n) => {
            encode_near(n as f64, compare_long_to_double(n, n as f64), || Decimal::from(n), out);
        }
        ValueRef::Decimal(n) => {
            let near = n.to_f64();
            encode_near(near, n.total_cmp(Decimal::from_f64_precise(near)), || n, out);
        }
        ValueRef::String(text) | ValueRef::Symbol(text) => match collation {
            Some(collation) => encode_text(&collation.sort_key(text), out),
            None => encode_text(text, out),
        },
        ValueRef::Code(text) => encode_text(text, out),
        ValueRef::Document(document) => encode_fields(document, collation, out),
        ValueRef::Array(array) => {
            array.iter().for_each(|item| encode(item, collation, out));
            out.push(END);
        }
        ValueRef::Binary(crate::Binary(bytes)) | ValueRef::DbPointer(crate::DbPointer(bytes)) => {
            out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
            out.extend_from_slice(bytes);
        }
        ValueRef::ObjectId(id) => out.extend_from_slice(&id.0),
        ValueRef::Bool(flag) => out.push(flag.into()),
        ValueRef::Date(millis) => out.extend_from_slice(&(millis as u64 ^ SIGN).to_be_bytes()),
        ValueRef::Timestamp(time) => out.extend_from_slice(&time.to_be_bytes()),
        ValueRef::Regex(regex) => out.extend_from_slice(regex.0),
        ValueRef::CodeWithScope(code) => {
            encode_text(code.code(), out);
            encode_fields(code.scope(), None, out);
        }
    }
}

fn encode_fields(document: DocumentRef, collation: Option<&Collation>, out: &mut Vec<u8>) {
    for (name, value) in document.iter() {
        out.push(value.kind().rank());
        out.extend_from_slice(name.as_bytes());
        out.push(END);
        encode_body(value, collation, out);
    }
    out.push(END);
}

#[inline]
fn encode_text(text: &[u8], out: &mut Vec<u8>) {
    if text.iter().fold(false, |found, &byte| found | (byte <= ESCAPE)) {
        for &byte in text {
            if byte <= ESCAPE { out.extend_from_slice(&[ESCAPE, byte + 1]) } else { out.push(byte) }
        }
    } else {
        out.extend_from_slice(text);
    }
    out.push(END);
}

/// Encodes a number from its nearest double and the side of it on which the number lies.
#[inline]
fn encode_near(near: f64, side: std::cmp::Ordering, exact: impl FnOnce() -> Decimal, out: &mut Vec<u8>) {
    let floor = if side.is_lt() { near.next_down() } else { near };
    encode_number(floor, side.is_ne().then(exact), out);
}

#[inline]
fn encode_number(floor: f64, exact: Option<Decimal>, out: &mut Vec<u8>) {
    let bits = (floor + 0.0).to_bits();
    let ordered = if floor.is_nan() {
        0
    } else if bits & SIGN == 0 {
        bits | SIGN
    } else {
        !bits
    };
    out.extend_from_slice(&ordered.to_be_bytes());
    out.push(if exact.is_some() { INEXACT } else { EXACT });
    if let Some(exact) = exact {
        let (coefficient, exponent) = exact.parts();
        let padding = 33 - coefficient.checked_ilog10().unwrap_or(0);
        let start = out.len();
        out.extend_from_slice(&((exponent - padding as i32 + 8192) as u16).to_be_bytes());
        out.extend_from_slice(&(coefficient * 10u128.pow(padding)).to_be_bytes());
        if exact.is_negative() {
            invert(&mut out[start..]);
        }
    }
}

/// The size of the key that starts `bytes`.
pub fn size(bytes: &[u8], descending: bool) -> usize {
    let mask = if descending { 0xFF } else { 0 };
    1 + body_size(bytes[0] ^ mask, &bytes[1..], mask)
}

fn body_size(rank: u8, bytes: &[u8], mask: u8) -> usize {
    let text = |at: usize| at + memchr::memchr(END ^ mask, &bytes[at..]).unwrap_or(0) + 1;
    let members = |mut at: usize, named: bool| {
        while bytes[at] ^ mask != END {
            let body = if named { text(at + 1) } else { at + 1 };
            at = body + body_size(bytes[at] ^ mask, &bytes[body..], mask);
        }
        at + 1
    };
    match kind_of(rank) {
        Type::Double if bytes[8] ^ mask == EXACT => 9,
        Type::Double => 9 + DIGITS_SIZE,
        Type::String | Type::Code => text(0),
        Type::Document => members(0, true),
        Type::Array => members(0, false),
        Type::Binary | Type::DbPointer => {
            4 + bytes[..4].iter().fold(0, |n, byte| n << 8 | usize::from(byte ^ mask))
        }
        Type::ObjectId => 12,
        Type::Bool => 1,
        Type::Date | Type::Timestamp => 8,
        Type::Regex => text(text(0)),
        Type::CodeWithScope => members(text(0), true),
        _ => 0,
    }
}

/// The first type of a rank.
fn kind_of(rank: u8) -> Type {
    const BY_RANK: [Type; 256] = {
        let mut table = [Type::Missing; 256];
        let mut at = Type::ALL.len();
        while at > 0 {
            at -= 1;
            table[Type::ALL[at].rank() as usize] = Type::ALL[at];
        }
        table
    };
    BY_RANK[usize::from(rank)]
}

/// Whether [`decode`] gives back this very value from its uncollated key.
#[inline]
pub fn is_decodable(value: ValueRef) -> bool {
    match value {
        ValueRef::Double(n) => !n.is_nan() && f64::from(n as i32) != n,
        ValueRef::String(text) => text.iter().all(|&byte| byte > ESCAPE),
        ValueRef::Null | ValueRef::Int(_) | ValueRef::ObjectId(_) | ValueRef::Bool(_) | ValueRef::Date(_) => {
            true
        }
        _ => false,
    }
}

/// The value of an ascending key, for values that [`is_decodable`] accepts.
pub fn decode(key: &[u8]) -> Value {
    let word = || key[1..].first_chunk().copied().map_or(0, u64::from_be_bytes);
    match kind_of(key[0]) {
        Type::Double => {
            let n = f64::from_bits(if word() & SIGN == 0 { !word() } else { word() ^ SIGN });
            if f64::from(n as i32) == n { Value::Int(n as i32) } else { Value::Double(n) }
        }
        Type::String => Value::String(Str::from_bytes(&key[1..key.len() - 1])),
        Type::ObjectId => Value::ObjectId(ObjectId(key[1..].first_chunk().copied().unwrap_or_default())),
        Type::Bool => Value::Bool(key[1] != 0),
        Type::Date => Value::Date((word() ^ SIGN) as i64),
        _ => Value::Null,
    }
}
