//! Resume tokens. They are spelled as mongod's are, since tools read the time out of them.

use std::sync::Arc;

use parking_lot::Mutex;
use pulkdb_storage::Position;
use pulkdb_value::{Code, Document, Result, Type, Value, bail, display::Computed, doc, ensure};

const HIGH_WATER: &str = "2B0429296E";
const EVENT: &str = "2B042C0100296E";
const INVALIDATE: &str = "2B042C0100296F";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Token {
    /// Every change before this position has been seen.
    Before(Position),
    Event(Position),
    /// One part, counted from one, of an event that was split.
    Fragment(Position, u8),
    /// The end of a stream, caused by the change at this position.
    Invalidate(Position),
}

impl Token {
    pub fn position(self) -> Position {
        let (Self::Before(at) | Self::Event(at) | Self::Fragment(at, _) | Self::Invalidate(at)) = self;
        at
    }

    pub fn to_document(self) -> Document {
        let time = self.position().0;
        let data = match self {
            Self::Before(_) => format!("82{time:016X}{HIGH_WATER}1404"),
            Self::Event(_) => format!("82{time:016X}{EVENT}1404"),
            Self::Fragment(_, number) => format!("82{time:016X}{EVENT}142B{number:02X}04"),
            Self::Invalidate(_) => format!("82{time:016X}{INVALIDATE}1404"),
        };
        doc! { "_data": data }
    }

    pub fn parse(token: &Document) -> Result<Self> {
        let Value::String(data) = token.get("_data") else {
            bail!(
                40647,
                "Bad resume token: _data of missing or of wrong type. Expected string, got {}",
                Computed(token)
            )
        };
        let type_bits = token.get_ref("_typeBits").kind();
        ensure!(
            matches!(type_bits, Type::Missing | Type::Binary),
            40648,
            "Bad resume token: _typeBits of wrong type {}",
            Computed(token)
        );
        let is_hex = data.len().is_multiple_of(2) && data.bytes().all(|digit| digit.is_ascii_hexdigit());
        ensure!(is_hex, Code::FailedToParse, "resume token string was not a valid hex string");
        ensure!(!data.is_empty(), 40649, "invalid empty resume token");
        let data = data.to_ascii_uppercase();
        let Some(rest) = data.strip_prefix("82") else {
            bail!(
                50811,
                "KeyString format error: Unknown type: {}",
                u8::from_str_radix(&data[..2], 16).unwrap_or(0)
            )
        };
        let parts = rest
            .split_at_checked(16)
            .filter(|(_, kind)| kind.ends_with("04") && kind.len() > HIGH_WATER.len());
        let Some((time, kind)) = parts else {
            bail!(Code::Overflow, "Invalid advance (1) past end of buffer[0] at offset: 0")
        };
        let at = Position(u64::from_str_radix(time, 16).unwrap_or(0));
        Ok(match kind.strip_prefix(EVENT).map(|tail| tail.strip_prefix("142B")) {
            Some(Some(number)) => {
                Self::Fragment(at, u8::from_str_radix(&number[..2.min(number.len())], 16).unwrap_or(0))
            }
            Some(None) => Self::Event(at),
            None if kind.starts_with(INVALIDATE) => Self::Invalidate(at),
            None if kind.starts_with(HIGH_WATER) => Self::Before(at),
            None => bail!(
                Code::ChangeStreamFatalError,
                "cannot resume stream; the resume token was not found. {token}"
            ),
        })
    }
}

/// Where a stream would resume after its last event, shared with the cursor that reports it.
#[derive(Clone)]
pub struct Bookmark(Arc<Mutex<Token>>);

impl Default for Bookmark {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Token::Before(Position(0)))))
    }
}

impl Bookmark {
    pub fn get(&self) -> Token {
        *self.0.lock()
    }

    pub fn set(&self, token: Token) {
        *self.0.lock() = token;
    }
}
