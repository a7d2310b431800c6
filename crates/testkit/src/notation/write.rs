//! Writing the notation.

use base64::prelude::{BASE64_STANDARD, Engine};
use pulkdb_value::{ToValueRef, ValueRef, display, time};

use super::is_name_character;

/// From year 0 to the start of 9999.
const ISO_DATES: std::ops::Range<i64> = -62_167_219_200_000..253_370_764_800_000;

/// One line that reads back as the same value.
pub fn format(value: impl ToValueRef) -> String {
    text_of(value.to_value_ref())
}

fn text_of(value: ValueRef) -> String {
    match value {
        ValueRef::Missing => "(missing)".into(),
        ValueRef::MinKey => "MinKey".into(),
        ValueRef::MaxKey => "MaxKey".into(),
        ValueRef::Undefined => "undefined".into(),
        ValueRef::Null => "null".into(),
        ValueRef::Bool(flag) => flag.to_string(),
        ValueRef::Int(n) => n.to_string(),
        ValueRef::Long(n) => format!("NumberLong({n})"),
        ValueRef::Double(n) => format!("{n:?}").replace("inf", "Infinity"),
        ValueRef::Decimal(n) => format!("NumberDecimal('{n}')"),
        ValueRef::String(text) => quoted(text),
        ValueRef::Symbol(text) => format!("Symbol({})", quoted(text)),
        ValueRef::Code(code) => format!("Code({})", quoted(code)),
        ValueRef::CodeWithScope(code) => format!("Code({}, {})", quoted(code.code()), format(code.scope())),
        ValueRef::Document(document) => {
            let fields =
                document.iter().map(|(name, value)| format!("{}: {}", field_name(name), text_of(value)));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
        }
        ValueRef::Array(array) => format!("[{}]", array.iter().map(text_of).collect::<Vec<_>>().join(", ")),
        ValueRef::Binary(binary) => match binary.as_uuid() {
            Some(uuid) => format!("UUID('{}')", display::uuid(&uuid)),
            None => format!("BinData({}, '{}')", binary.subtype(), BASE64_STANDARD.encode(binary.data())),
        },
        ValueRef::ObjectId(id) => format!("ObjectId('{id}')"),
        ValueRef::Date(millis) if ISO_DATES.contains(&millis) => {
            format!("ISODate('{}')", time::iso(millis).replace(".000Z", "Z"))
        }
        ValueRef::Date(millis) => format!("Date({millis})"),
        ValueRef::Timestamp(time) => format!("Timestamp({}, {})", time >> 32, time as u32),
        ValueRef::Regex(regex) => regex_text(regex.pattern(), regex.flags()),
        ValueRef::DbPointer(pointer) => {
            format!("DBPointer({}, {})", quoted(pointer.namespace()), format(pointer.id()))
        }
    }
}

fn field_name(name: &str) -> String {
    if !name.is_empty() && name.chars().all(is_name_character) {
        name.into()
    } else {
        quoted(name.as_bytes())
    }
}

fn regex_text(pattern: &str, flags: &str) -> String {
    let literal = format!("/{pattern}/{flags}");
    let mut reader = super::Reader::new(&literal);
    let reads_back = reader.value().is_ok() && reader.end().is_ok();
    if reads_back && !pattern.is_empty() && !literal.contains(char::is_control) {
        literal
    } else {
        format!("RegExp({}, {})", quoted(pattern.as_bytes()), quoted(flags.as_bytes()))
    }
}

fn quoted(bytes: &[u8]) -> String {
    let mut text = String::from("'");
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\'' | '\\' | '\n' | '\r' | '\t' => text.extend(character.escape_default()),
                _ if character.is_control() => text += &format!("\\u{:04x}", u32::from(character)),
                _ => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text + "'"
}
