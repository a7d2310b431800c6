//! The one check that bytes from outside are BSON.

use bytes::Bytes;

use crate::document::{length_at, nul_position, value_size};
use crate::{Code, Document, Error, MAX_DEPTH, Result, Value, ValueRef, ensure, error};

const TOO_DEEP: &str = "BSONObj exceeds maximum nested object depth in element with field name '";

impl Value {
    /// Validates the element at the front of `bytes`, which has an empty name, and splits it off.
    pub fn parse_unnamed(bytes: &mut &[u8]) -> Result<Self> {
        let size = if let [tag, 0, value @ ..] = *bytes { value_size(*tag, value) } else { None };
        let element = size.and_then(|size| bytes.split_off(..size.checked_add(2)?));
        let element = element.ok_or_else(|| error!(Code::InvalidBSON, "Incorrect BSON length"))?;
        Ok(Document::parse([&(element.len() as u32 + 5).to_le_bytes(), element, &[0]].concat().into())?
            .get(""))
    }
}

impl Document {
    /// Validates exactly one document: lengths, types, terminators, names and depth.
    pub fn parse(bytes: Bytes) -> Result<Self> {
        check_document(&bytes, MAX_DEPTH + 1)?;
        Ok(Self(bytes))
    }

    /// Validates the document at the front of `bytes` and splits it off.
    pub fn parse_next(bytes: &mut Bytes) -> Result<Self> {
        let size = length_at(bytes, 0);
        ensure!(size <= bytes.len(), Code::InvalidBSON, "Incorrect BSON length");
        Self::parse(bytes.split_to(size))
    }
}

fn check_document(bytes: &[u8], levels: usize) -> Result<()> {
    ensure!(levels > 0, Code::Overflow, "{TOO_DEEP}' in object with unknown _id");
    ensure!(
        bytes.len() >= 5 && length_at(bytes, 0) == bytes.len(),
        Code::InvalidBSON,
        "Incorrect BSON length"
    );
    ensure!(bytes[bytes.len() - 1] == 0, Code::InvalidBSON, "BSON object not terminated with EOO");
    let mut rest = &bytes[4..];
    while let [tag, tail @ ..] = rest
        && !tail.is_empty()
    {
        let (name, tail) = tail.split_at(nul_position(tail));
        ensure!(
            name.is_ascii() || str::from_utf8(name).is_ok(),
            Code::InvalidBSON,
            "Field name is not valid UTF-8"
        );
        let tail = &tail[1..];
        let size = value_size(*tag, tail)
            .ok_or_else(|| error!(Code::InvalidBSON, "Unrecognized BSON type {}", *tag as i8))?;
        ensure!(size < tail.len(), Code::InvalidBSON, "BSON size is larger than buffer size");
        check_value(*tag, &tail[..size], levels).map_err(|fault| inside(name, fault))?;
        rest = &tail[size..];
    }
    Ok(())
}

/// Adds a field to the front of the path in a complaint about depth.
#[cold]
fn inside(name: &[u8], fault: Error) -> Error {
    let Some(path) = fault.message().strip_prefix(TOO_DEEP) else { return fault };
    let dot = if path.starts_with("' in object") { "" } else { "." };
    error!(Code::Overflow, "{TOO_DEEP}{}{dot}{path}", String::from_utf8_lossy(&name[..name.len().min(256)]))
}

#[inline]
fn check_value(tag: u8, value: &[u8], levels: usize) -> Result<()> {
    match tag {
        2 | 13 | 14 => check_string(value)?,
        3 | 4 => check_document(value, levels - 1)?,
        8 => ensure!(value[0] <= 1, Code::InvalidBSON, "BSON bool is neither false nor true"),
        11 => {
            ensure!(str::from_utf8(value).is_ok(), Code::InvalidBSON, "Regular expression is not valid UTF-8")
        }
        12 => check_string(&value[..value.len() - 12])?,
        15 => {
            let parts = value.get(4..).and_then(|parts| parts.split_at_checked(4 + length_at(parts, 0)));
            let (code, scope) = parts.ok_or_else(|| error!(Code::InvalidBSON, "Incorrect BSON length"))?;
            check_string(code)?;
            check_document(scope, levels - 1)?;
        }
        _ => {}
    }
    Ok(())
}

#[inline]
fn check_string(value: &[u8]) -> Result<()> {
    ensure!(value.len() > 4 && value[value.len() - 1] == 0, Code::InvalidBSON, "Not null terminated string");
    Ok(())
}

/// Whether a value has at most `levels` levels of documents and arrays, itself included.
pub fn check_depth(value: ValueRef, levels: usize) -> bool {
    let fields = match value {
        ValueRef::Document(document) => document,
        ValueRef::Array(array) => array.as_document(),
        _ => return true,
    };
    // Each further level takes at least seven bytes, so most values need no walk.
    fields.as_bytes().len() < 5 + 7 * levels
        || levels > 0 && fields.elements().all(|element| check_depth(element.value(), levels - 1))
}
