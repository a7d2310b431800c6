//! Plain JSON to a document or an array. Numbers take the narrowest type that holds them exactly, and
//! of two fields with one name the second gives the value and the first the place.

use indexmap::IndexMap;
use pulkdb_value::{ArrayBuilder, Document, Error, MAX_DEPTH, Result, Type, Value, ensure, error};

use crate::limits;

pub(super) fn parse(text: &str, kind: Type) -> Result<Value> {
    let mut reader = Reader(text);
    let value = reader.value(0)?;
    if reader.peek().is_some() {
        return Err(invalid(""));
    }
    if !matches!(value, Value::Document(_) | Value::Array(_)) {
        return Err(invalid(": Unexpected standalone value"));
    }
    ensure!(value.kind() == kind, 241, "Input doesn't match expected type '{kind}'");
    Ok(value)
}

fn invalid(detail: &str) -> Error {
    error!(241, "Input doesn't represent valid JSON{detail}")
}

/// The text not yet read.
struct Reader<'a>(&'a str);

impl Reader<'_> {
    fn peek(&mut self) -> Option<u8> {
        self.0 = self.0.trim_start_matches([' ', '\t', '\n', '\r']);
        self.0.bytes().next()
    }

    fn take(&mut self, token: &str) -> bool {
        self.peek();
        self.0.strip_prefix(token).inspect(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(invalid("")) }
    }

    fn value(&mut self, depth: usize) -> Result<Value> {
        match self.peek() {
            Some(b'[' | b'{') if depth >= MAX_DEPTH => Err(invalid(&format!(
                ": Result exceeds maximum depth limit of {MAX_DEPTH} levels of nesting"
            ))),
            Some(b'[') => {
                let mut items = ArrayBuilder::new();
                self.list("[", "]", |reader| {
                    limits::push("$convert", &mut items, reader.value(depth + 1)?.as_ref())
                })?;
                Ok(items.finish().into())
            }
            Some(b'{') => {
                let mut fields = IndexMap::new();
                self.list("{", "}", |reader| {
                    let name = reader.string()?;
                    if name.contains('\0') {
                        return Err(invalid(": Illegal embedded null byte"));
                    }
                    reader.expect(":")?;
                    fields.insert(name, reader.value(depth + 1)?);
                    Ok(())
                })?;
                Ok(fields.into_iter().collect::<Document>().into())
            }
            Some(b'"') => self.string().map(Value::from),
            Some(b'n') => self.expect("null").map(|()| Value::Null),
            Some(b't') => self.expect("true").map(|()| true.into()),
            Some(b'f') => self.expect("false").map(|()| false.into()),
            _ => self.number().ok_or_else(|| invalid("")),
        }
    }

    fn list(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect(open)?;
        if self.take(close) {
            return Ok(());
        }
        item(self)?;
        while self.take(",") {
            item(self)?;
        }
        self.expect(close)
    }

    fn string(&mut self) -> Result<String> {
        let mut strings = serde_json::Deserializer::from_str(self.0).into_iter();
        let text = strings.next().and_then(Result::ok).ok_or_else(|| invalid(""))?;
        self.0 = &self.0[strings.byte_offset()..];
        Ok(text)
    }

    /// `serde_json` judges the syntax only, as it does not always find the nearest double.
    fn number(&mut self) -> Option<Value> {
        let length = self.0.bytes().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
        let text;
        (text, self.0) = self.0.split_at(length);
        text.parse::<serde_json::Number>().ok()?;
        text.parse().map(Value::integer).or_else(|_| text.parse().map(Value::Double)).ok()
    }
}
