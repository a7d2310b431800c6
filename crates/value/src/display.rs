//! Values as mongod writes them in messages.
//!
//! mongod has two styles. `Display` is the one for commands and filters, `{ a: 1.0, b: [ 1 ] }`,
//! which shortens long strings (`{:#}` does not). [`Computed`] is the one for the values of
//! expressions, `{a: 1, b: [1]}`.

use std::fmt::{self, Display, Formatter};

use crate::{Array, Document, DocumentRef, ToValueRef, Value, ValueRef, time};

/// A double as C's `%.{digits}g` writes it.
pub fn general(n: f64, digits: usize) -> String {
    if !n.is_finite() {
        return n.to_string().to_lowercase();
    }
    let trim = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    let scientific = format!("{n:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: i32 = exponent.parse().unwrap_or(0);
    if exponent < -4 || exponent >= digits as i32 {
        format!("{}e{exponent:+03}", trim(mantissa))
    } else {
        trim(&format!("{n:.*}", (digits as i32 - 1 - exponent) as usize))
    }
}

pub fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

/// Sixteen bytes as `xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx`.
pub fn uuid(bytes: &[u8; 16]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&bytes[part])).join("-")
}

fn lossy(text: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(text)
}

fn list<T>(
    f: &mut Formatter,
    (open, close): (&str, &str),
    items: impl Iterator<Item = T>,
    write: impl Fn(&mut Formatter, T) -> fmt::Result,
) -> fmt::Result {
    let mut empty = true;
    for item in items {
        f.write_str(if empty { open } else { ", " })?;
        write(f, item)?;
        empty = false;
    }
    if empty { write!(f, "{}{}", open.trim(), close.trim()) } else { f.write_str(close) }
}

impl Display for DocumentRef<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        list(f, ("{ ", " }"), self.iter(), |f, (name, value)| {
            write!(f, "{name}: ")?;
            value.fmt(f)
        })
    }
}

impl Display for ValueRef<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let shorten = !f.alternate();
        let cut = |bytes: &[u8], limit: usize| match shorten && bytes.len() > limit {
            true => (limit - 10, "..."),
            false => (bytes.len(), ""),
        };
        match *self {
            Self::Missing => f.write_str("EOO"),
            Self::MinKey => f.write_str("MinKey"),
            Self::MaxKey => f.write_str("MaxKey"),
            Self::Undefined => f.write_str("undefined"),
            Self::Null => f.write_str("null"),
            Self::Int(n) => write!(f, "{n}"),
            Self::Long(n) => write!(f, "{n}"),
            Self::Decimal(n) => write!(f, "{n}"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Double(n) => {
                let text = general(n, 16);
                write!(f, "{text}{}", if text.contains(['.', 'e', 'n']) { "" } else { ".0" })
            }
            Self::String(text) | Self::Symbol(text) => {
                let (end, dots) = if text.len() == 160 { (150, "...") } else { cut(text, 160) };
                write!(f, "\"{}{dots}\"", lossy(&text[..end]))
            }
            Self::Code(text) => {
                let (end, dots) = cut(text, 80);
                write!(f, "{}{dots}", lossy(&text[..end]))
            }
            Self::Document(document) => document.fmt(f),
            Self::Array(array) => list(f, ("[ ", " ]"), array.iter(), |f, item| item.fmt(f)),
            Self::Binary(binary) => match binary.as_uuid() {
                Some(bytes) => write!(f, "UUID(\"{}\")", uuid(&bytes)),
                None => {
                    let (end, dots) = cut(binary.data(), 80);
                    write!(
                        f,
                        "BinData({}, {}{dots})",
                        binary.subtype(),
                        hex(&binary.data()[..end]).to_uppercase()
                    )
                }
            },
            Self::ObjectId(id) => write!(f, "ObjectId('{id}')"),
            Self::Date(millis) => write!(f, "new Date({millis})"),
            Self::Timestamp(time) => write!(f, "Timestamp({}, {})", time >> 32, time as u32),
            Self::Regex(regex) => write!(f, "/{}/{}", regex.pattern(), regex.flags()),
            Self::DbPointer(pointer) => write!(f, "DBRef('{}',{})", lossy(pointer.namespace()), pointer.id()),
            Self::CodeWithScope(code) => write!(f, "CodeWScope( {}, {})", lossy(code.code()), code.scope()),
        }
    }
}

/// Displays a value in the style of expression errors.
pub struct Computed<T>(pub T);

impl<T: ToValueRef> Display for Computed<T> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.0.to_value_ref() {
            ValueRef::Missing => f.write_str("MISSING"),
            ValueRef::Double(n) => f.write_str(&general(n, 6)),
            ValueRef::String(text) => write!(f, "\"{}\"", lossy(text)),
            ValueRef::Symbol(text) => write!(f, "Symbol(\"{}\")", lossy(text)),
            ValueRef::Code(text) => write!(f, "Code(\"{}\")", lossy(text)),
            ValueRef::Document(document) => list(f, ("{", "}"), document.iter(), |f, (name, value)| {
                write!(f, "{name}: {}", Computed(value))
            }),
            ValueRef::Array(array) => list(f, ("[", "]"), array.iter(), |f, item| Computed(item).fmt(f)),
            ValueRef::Binary(binary) => {
                write!(f, "BinData({}, \"{}\")", binary.subtype(), hex(binary.data()).to_uppercase())
            }
            ValueRef::ObjectId(id) => id.fmt(f),
            ValueRef::Date(millis) => f.write_str(&time::iso(millis)),
            ValueRef::DbPointer(pointer) => {
                write!(f, "DBRef(\"{}\", {})", lossy(pointer.namespace()), pointer.id())
            }
            ValueRef::CodeWithScope(code) => {
                write!(f, "CodeWScope(\"{}\", {})", lossy(code.code()), code.scope())
            }
            other => other.fmt(f),
        }
    }
}

macro_rules! display_as_value {
    ($($source:ty),*) => {
        $(impl Display for $source {
            fn fmt(&self, f: &mut Formatter) -> fmt::Result { self.to_value_ref().fmt(f) }
        })*
    };
}

macro_rules! debug_as_display {
    ($($source:ty),*) => {
        $(impl fmt::Debug for $source {
            fn fmt(&self, f: &mut Formatter) -> fmt::Result { write!(f, "{:#}", self.to_value_ref()) }
        })*
    };
}

display_as_value!(Value, Document, Array);
debug_as_display!(Value, Document, Array, ValueRef<'_>, DocumentRef<'_>, crate::Binary, crate::Regex);
