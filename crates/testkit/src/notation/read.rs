//! Reading the notation.

use base64::prelude::{BASE64_STANDARD, Engine};
use pulkdb_value::{Binary, CodeWithScope, DbPointer, Decimal, Document, ObjectId, Regex, Str, Value};

use super::is_name_character;
use crate::{Error, Result};

/// Reads values and punctuation off the front of a text.
pub struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        Self(text)
    }

    /// What is left, from the next thing that is not a space.
    pub fn rest(&self) -> &'a str {
        self.0.trim_start()
    }

    /// Takes `token` if it comes next.
    pub fn take(&mut self, token: &str) -> bool {
        self.rest().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn end(&self) -> Result<()> {
        if self.rest().is_empty() { Ok(()) } else { Err(self.expected("nothing more")) }
    }

    pub fn take_while(&mut self, accept: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let (taken, left) = rest.split_at(rest.find(|character| !accept(character)).unwrap_or(rest.len()));
        self.0 = left;
        taken
    }

    /// A field or collection name, quoted or not.
    pub fn name(&mut self) -> Result<String> {
        if self.rest().starts_with(['\'', '"']) {
            return Ok(self.string()?.to_string());
        }
        match self.take_while(is_name_character) {
            "" => Err(self.expected("a name")),
            name => Ok(name.to_owned()),
        }
    }

    pub fn document(&mut self) -> Result<Document> {
        self.expect("{")?;
        let field = |reader: &mut Self| {
            let name = reader.name()?;
            reader.expect(":")?;
            Ok((name, reader.value()?))
        };
        Ok(self.list("}", field)?.into_iter().collect())
    }

    pub fn value(&mut self) -> Result<Value> {
        match self.rest().chars().next() {
            Some('{') => Ok(Value::Document(self.document()?)),
            Some('\'' | '"') => Ok(Value::String(self.string()?)),
            _ if self.take("[") => Ok(Value::Array(self.list("]", Self::value)?.into_iter().collect())),
            _ if self.take("/") => self.regex(),
            _ => self.word(),
        }
    }

    /// Items with commas between them, up to and including `close`.
    pub fn list<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(close) {
            items.push(item(self)?);
            if !self.take(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok(items)
    }

    /// A number, a constant or a call of a constructor.
    fn word(&mut self) -> Result<Value> {
        let start = self.rest();
        let word =
            self.take_while(|character| is_name_character(character) || matches!(character, '+' | '-'));
        let value = match word {
            "" => return Err(self.expected("a value")),
            _ if self.take("(") => construct(word, &self.list(")", Self::value)?),
            _ => constant(word),
        };
        value.ok_or_else(|| format!("cannot read `{}`", &start[..start.len() - self.0.len()]).into())
    }

    fn string(&mut self) -> Result<Str> {
        self.0 = self.rest();
        let quote = self.character('\'')?;
        let mut bytes = Vec::new();
        loop {
            let character = match self.character(quote)? {
                end if end == quote => return Ok(Str::from_bytes(&bytes)),
                '\\' => match self.character(quote)? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    '0' => '\0',
                    'u' => char::from_u32(self.hex(4)?).ok_or("a surrogate is not a character")?,
                    'x' => {
                        bytes.push(self.hex(2)? as u8);
                        continue;
                    }
                    itself @ ('\\' | '\'' | '"' | '/') => itself,
                    other => return Err(format!("unknown escape `\\{other}`; a backslash is `\\\\`").into()),
                },
                other => other,
            };
            bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }

    fn hex(&mut self, digits: usize) -> Result<u32> {
        let number = self.0.get(..digits).and_then(|text| u32::from_str_radix(text, 16).ok());
        let number = number.ok_or_else(|| self.expected("hexadecimal digits"))?;
        self.0 = &self.0[digits..];
        Ok(number)
    }

    /// As in JavaScript, a slash that is escaped or in a class does not end the pattern.
    fn regex(&mut self) -> Result<Value> {
        let (mut pattern, mut in_class) = (String::new(), false);
        loop {
            let character = self.character('/')?;
            match character {
                '/' if !in_class => break,
                '[' | ']' => in_class = character == '[',
                _ => {}
            }
            pattern.push(character);
            if character == '\\' {
                pattern.push(self.character('/')?);
            }
        }
        let has_flags = self.0.starts_with(char::is_alphabetic);
        let flags = if has_flags { self.take_while(char::is_alphabetic) } else { "" };
        Ok(Value::Regex(Regex::new(&pattern, flags)?))
    }

    /// The next character of something that `close` ends.
    fn character(&mut self, close: char) -> Result<char> {
        let character = self.0.chars().next().ok_or_else(|| self.expected(&format!("`{close}`")))?;
        self.0 = &self.0[character.len_utf8()..];
        Ok(character)
    }

    fn expected(&self, what: &str) -> Error {
        match self.rest().chars().take(40).collect::<String>().as_str() {
            "" => format!("expected {what} at the end").into(),
            here => format!("expected {what} at `{here}`").into(),
        }
    }
}

fn constant(word: &str) -> Option<Value> {
    Some(match word {
        "null" => Value::Null,
        "true" => Value::Bool(true),
        "false" => Value::Bool(false),
        "undefined" => Value::Undefined,
        "MinKey" => Value::MinKey,
        "MaxKey" => Value::MaxKey,
        _ => word.parse().map(Value::integer).or_else(|_| word.parse().map(Value::Double)).ok()?,
    })
}

fn construct(name: &str, arguments: &[Value]) -> Option<Value> {
    use Value::String as Text;
    Some(match (name, arguments) {
        ("MinKey" | "MaxKey", []) => constant(name)?,
        ("NumberInt", [n]) => Value::Int(integer(n)?),
        ("NumberLong", [n]) => Value::Long(integer(n)?),
        ("NumberDecimal", [Text(text)]) => Value::Decimal(Decimal::parse(text)?),
        ("NumberDecimal", [n]) => Value::Decimal(integer::<i64>(n)?.into()),
        ("ISODate", [Text(text)]) => Value::Date(date(text)?),
        ("Date", [millis]) => Value::Date(integer(millis)?),
        ("Timestamp", [seconds, counter]) => {
            Value::Timestamp(u64::from(integer::<u32>(seconds)?) << 32 | u64::from(integer::<u32>(counter)?))
        }
        ("ObjectId", [Text(hex)]) => Value::ObjectId(ObjectId::from_hex(hex)?),
        ("UUID", [Text(hex)]) => {
            let uuid = u128::from_str_radix(&hex.replace('-', ""), 16).ok()?;
            Value::Binary(Binary::new(Binary::UUID, &uuid.to_be_bytes()))
        }
        ("BinData", [subtype, Text(data)]) => {
            Value::Binary(Binary::new(integer(subtype)?, &BASE64_STANDARD.decode(data.as_bytes()).ok()?))
        }
        ("RegExp", [Text(pattern), Text(flags)]) => Value::Regex(Regex::new(pattern, flags).ok()?),
        ("Code", [Text(code)]) => Value::Code(code.clone()),
        ("Code", [Text(code), Value::Document(scope)]) => {
            Value::CodeWithScope(CodeWithScope::new(code, scope))
        }
        ("Symbol", [Text(text)]) => Value::Symbol(text.clone()),
        ("DBPointer", [Text(namespace), Value::ObjectId(id)]) => {
            Value::DbPointer(DbPointer::new(namespace, *id))
        }
        _ => return None,
    })
}

fn integer<T: TryFrom<i64>>(value: &Value) -> Option<T> {
    let n = match value {
        Value::Int(n) => i64::from(*n),
        Value::Long(n) => *n,
        _ => value.as_str()?.parse().ok()?,
    };
    n.try_into().ok()
}

/// A time without an offset is in UTC.
fn date(text: &str) -> Option<i64> {
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse()?);
    text.parse().or_else(|_| in_utc()).ok().map(jiff::Timestamp::as_millisecond)
}
