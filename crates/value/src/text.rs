//! BSON strings.

use std::{fmt, hash, ops::Deref, sync::Arc};

use bytes::Bytes;

const INLINE: usize = 38;

/// An immutable string that is cheap to clone and dereferences to `str`.
///
/// mongod stores strings that are not UTF-8. They keep their bytes here ([`Str::as_bytes`]) and
/// read as text with replacement characters.
#[derive(Clone)]
pub struct Str(pub(crate) Repr);

#[derive(Clone)]
pub(crate) enum Repr {
    Inline(u8, [u8; INLINE]),
    Shared(Bytes),
    Invalid(Arc<(Vec<u8>, String)>),
}

impl Str {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self::sharing(bytes, Bytes::copy_from_slice)
    }

    /// `share` is asked for a handle on the bytes only when they are too long to hold inline.
    #[inline]
    pub(crate) fn sharing(bytes: &[u8], share: impl FnOnce(&[u8]) -> Bytes) -> Self {
        if !bytes.is_ascii() && str::from_utf8(bytes).is_err() {
            return Self(Repr::Invalid(Arc::new((
                bytes.to_vec(),
                String::from_utf8_lossy(bytes).into_owned(),
            ))));
        }
        if bytes.len() > INLINE {
            return Self(Repr::Shared(share(bytes)));
        }
        let mut inline = [0; INLINE];
        inline[..bytes.len()].copy_from_slice(bytes);
        Self(Repr::Inline(bytes.len() as u8, inline))
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline(length, bytes) => &bytes[..usize::from(*length)],
            Repr::Shared(bytes) => bytes,
            Repr::Invalid(both) => &both.0,
        }
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Repr::Invalid(both) => &both.1,
            // SAFETY: the other variants are built only from a `String` or from checked bytes.
            // Checking again would make each access linear in the string's length.
            _ => unsafe { str::from_utf8_unchecked(self.as_bytes()) },
        }
    }

    pub fn is_utf8(&self) -> bool {
        !matches!(self.0, Repr::Invalid(_))
    }
}

impl Default for Str {
    fn default() -> Self {
        Self::from("")
    }
}

impl From<&str> for Str {
    fn from(text: &str) -> Self {
        Self::from_bytes(text.as_bytes())
    }
}

impl From<String> for Str {
    fn from(text: String) -> Self {
        if text.len() > INLINE { Self(Repr::Shared(text.into())) } else { Self::from(text.as_str()) }
    }
}

impl Deref for Str {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl PartialEq for Str {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Str {}

impl PartialEq<&str> for Str {
    fn eq(&self, other: &&str) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl hash::Hash for Str {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

impl fmt::Display for Str {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self)
    }
}

impl fmt::Debug for Str {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}
