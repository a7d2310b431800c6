//! BSON as text, much as mongosh writes it, but with exact types: `{n: 1, x: 1.0, big: NumberLong(1)}`.
//! `tests/README.md` lists the forms.

mod read;
mod write;

use pulkdb_value::{Document, Value};
pub use read::Reader;
pub use write::format;

/// Reads a document that a test spells out.
///
/// # Panics
/// If the text is not one document.
#[track_caller]
pub fn parse(text: &str) -> Document {
    parse_value(text).into_document().expect("the text is not a document")
}

/// Reads a value that a test spells out.
///
/// # Panics
/// If the text is not one value.
#[track_caller]
pub fn parse_value(text: &str) -> Value {
    let mut reader = Reader::new(text);
    match reader.value().and_then(|value| reader.end().map(|()| value)) {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// Whether a character may be in a name that has no quotes.
fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$' | '.')
}

#[cfg(test)]
mod tests {
    use pulkdb_value::{array, doc};

    use super::*;

    #[test]
    fn every_type_is_written_as_it_was_read() {
        let text = r"[1, -2, NumberLong(3), 1.0, -0.0, 1e300, NaN, -Infinity, NumberDecimal('1.50'), null, true,
            undefined, MinKey, MaxKey, 'it\'s\n\u0000\xff 茶', {}, [], {a.b: 1, '': 2, 'a b': 3, a.b: 4},
            ISODate('2025-03-01T08:00:00Z'), ISODate('1969-12-31T23:59:59.999Z'), Date(9223372036854775807),
            Timestamp(4294967295, 2), /^a\d[b]/im, RegExp('a/b', ''), RegExp('', 'i'), BinData(128, 'AP8='),
            UUID('00112233-4455-6677-8899-aabbccddeeff'), ObjectId('0123456789abcdef01234567'), Code('f()'),
            Code('x', {x: 1}), Symbol('s'), DBPointer('db.c', ObjectId('0123456789abcdef01234567'))]";
        assert_eq!(format(parse_value(text)), text.replace("\n            ", " "));
    }

    #[test]
    fn relaxed_forms_give_exact_types() {
        let read =
            parse(r#"{"a": 2147483648, b: [1e3, NumberLong('7'),], c: ISODate("1970-01-02"), 0: /a[/]\//}"#);
        let regex = pulkdb_value::Regex::new(r"a[/]\/", "").unwrap();
        let date = Value::Date(86_400_000);
        assert_eq!(read, doc! { "a": 2_147_483_648_i64, "b": array![1000.0, 7_i64], "c": date, "0": regex });
    }

    #[test]
    fn mistakes_are_located() {
        let error = |text| Reader::new(text).value().unwrap_err().to_string();
        assert_eq!(error("{a: 1 b: 2}"), "expected `}` at `b: 2}`");
        assert_eq!(error("['a"), "expected `'` at the end");
        assert_eq!(error("ObjectId(1)"), "cannot read `ObjectId(1)`");
    }
}
