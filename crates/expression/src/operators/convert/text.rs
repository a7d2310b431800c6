//! Conversions to strings. Documents and arrays become plain JSON, in which other types are strings.

use std::fmt::Write;

use pulkdb_value::display::Computed;
use pulkdb_value::{Result, Str, Value, ValueRef, error};

use super::binary::{self, Format};
use super::{Conversion, UNHANDLED};
use crate::limits::check_size;
use crate::operators::string::checked_text;
use crate::time::{Zone, format};

pub(super) fn convert(input: &Value, conversion: Conversion) -> Result<Value> {
    let text = match (input, conversion.base) {
        (Value::String(text) | Value::Symbol(text) | Value::Code(text), _) => return Ok(text.clone().into()),
        (Value::Binary(data), _) => binary::encode(
            data.subtype(),
            data.data(),
            Format::required(conversion.format, "binData", "string")?,
        )?,
        (number, Some(base)) if number.is_number() => in_base(number, base)?,
        (other, _) => plain(other.as_ref())?,
    };
    checked_text(text.as_bytes())
}

fn in_base(number: &Value, base: u32) -> Result<String> {
    let whole = if let Value::Long(n) = number { Some(*n) } else { number.as_exact_i32().map(i64::from) };
    let whole = whole
        .ok_or_else(|| error!(241, "Base conversion is not supported for non-integers {UNHANDLED}: "))?;
    let (sign, magnitude) = (if whole < 0 { "-" } else { "" }, whole.unsigned_abs());
    Ok(match base {
        2 => format!("{sign}{magnitude:b}"),
        8 => format!("{sign}{magnitude:o}"),
        16 => format!("{sign}{magnitude:X}"),
        _ => whole.to_string(),
    })
}

/// The fewest digits that read back as the same double.
pub(crate) fn double(n: f64) -> String {
    if n.is_infinite() {
        return if n < 0.0 { "-Infinity" } else { "Infinity" }.into();
    }
    if n.is_nan() || n == 0.0 || (1e-4..1e16).contains(&n.abs()) {
        return n.to_string();
    }
    let scientific = format!("{n:e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}

fn plain(value: ValueRef) -> Result<String> {
    Ok(match value {
        ValueRef::Double(n) => double(n),
        ValueRef::Date(date) => format::format(date, format::ISO_UTC, &Zone::UTC)?,
        ValueRef::String(text) | ValueRef::Symbol(text) | ValueRef::Code(text) => {
            Str::from_bytes(text).to_string()
        }
        ValueRef::Binary(data) => binary::encode(data.subtype(), data.data(), Format::Auto)?,
        ValueRef::Document(_) | ValueRef::Array(_) => {
            let mut json = String::new();
            write_json(&mut json, value)?;
            json
        }
        other => Computed(other).to_string(),
    })
}

fn write_json(json: &mut String, value: ValueRef) -> Result<()> {
    let (fields, named) = match value {
        ValueRef::Document(document) => (document, true),
        ValueRef::Array(array) => (array.as_document(), false),
        _ => {
            match value {
                ValueRef::Undefined | ValueRef::Null => json.push_str("null"),
                ValueRef::Bool(_) | ValueRef::Int(_) | ValueRef::Long(_) => json.push_str(&plain(value)?),
                ValueRef::Double(n) if n.is_finite() => json.push_str(&plain(value)?),
                ValueRef::Decimal(n) if n.is_finite() => json.push_str(&plain(value)?),
                _ => write_quoted(json, &plain(value)?),
            }
            return check_size("$convert", json.len());
        }
    };
    json.push(if named { '{' } else { '[' });
    for (index, (name, field)) in fields.iter().enumerate() {
        if index > 0 {
            json.push(',');
        }
        if named {
            write_quoted(json, name);
            json.push(':');
        }
        write_json(json, field)?;
    }
    json.push(if named { '}' } else { ']' });
    Ok(())
}

fn write_quoted(json: &mut String, text: &str) {
    json.push('"');
    for character in text.chars() {
        match "\"\\\u{8}\u{c}\n\r\t".find(character) {
            Some(index) => json.extend(['\\', char::from(b"\"\\bfnrt"[index])]),
            None if character.is_ascii_control() => drop(write!(json, "\\u{:04x}", u32::from(character))),
            None => json.push(character),
        }
    }
    json.push('"');
}
