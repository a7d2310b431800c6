//! The BSON scalars with parts. Each wraps its encoding, owned (`Bytes`) or borrowed (`&[u8]`).

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;

use crate::document::length_at;
use crate::{Document, DocumentRef, Result, ensure, time};

/// A subtype byte followed by the data.
#[derive(Clone, Copy)]
pub struct Binary<B = Bytes>(pub(crate) B);

impl Binary {
    pub const UUID: u8 = 4;

    pub fn new(subtype: u8, data: &[u8]) -> Self {
        Self([&[subtype], data].concat().into())
    }

    /// A random (version 4) UUID.
    pub fn random_uuid() -> Self {
        let mut bytes = fastrand::u128(..).to_be_bytes();
        bytes[6] = bytes[6] & 0x0f | 0x40;
        bytes[8] = bytes[8] & 0x3f | 0x80;
        Self::new(Self::UUID, &bytes)
    }
}

impl<B: AsRef<[u8]>> Binary<B> {
    pub fn subtype(&self) -> u8 {
        self.0.as_ref()[0]
    }

    pub fn data(&self) -> &[u8] {
        &self.0.as_ref()[1..]
    }

    pub fn as_uuid(&self) -> Option<[u8; 16]> {
        self.data().try_into().ok().filter(|_| self.subtype() == Binary::UUID)
    }
}

/// A pattern and its flags, each ended by NUL. [`crate::Pattern`] is the compiled form.
#[derive(Clone, Copy)]
pub struct Regex<B = Bytes>(pub(crate) B);

impl Regex {
    pub fn new(pattern: &str, flags: &str) -> Result<Self> {
        ensure!(!pattern.contains('\0'), 2, "Regular expression cannot contain an embedded null byte");
        ensure!(
            !flags.contains('\0'),
            2,
            "Regular expression options string cannot contain an embedded null byte"
        );
        Ok(Self(format!("{pattern}\0{flags}\0").into()))
    }
}

impl<B: AsRef<[u8]>> Regex<B> {
    pub fn pattern(&self) -> &str {
        self.part(0)
    }

    pub fn flags(&self) -> &str {
        self.part(1)
    }

    fn part(&self, index: usize) -> &str {
        self.0
            .as_ref()
            .split(|&byte| byte == 0)
            .nth(index)
            .and_then(|part| str::from_utf8(part).ok())
            .unwrap_or("")
    }
}

/// A length-prefixed namespace and an object id.
#[derive(Clone, Copy)]
pub struct DbPointer<B = Bytes>(pub(crate) B);

impl DbPointer {
    pub fn new(namespace: &str, id: ObjectId) -> Self {
        Self([&(namespace.len() as i32 + 1).to_le_bytes(), namespace.as_bytes(), &[0], &id.0].concat().into())
    }
}

impl<B: AsRef<[u8]>> DbPointer<B> {
    pub fn namespace(&self) -> &[u8] {
        let bytes = self.0.as_ref();
        &bytes[4..bytes.len() - 13]
    }

    pub fn id(&self) -> ObjectId {
        ObjectId(self.0.as_ref().last_chunk().copied().unwrap_or_default())
    }
}

/// A total length, length-prefixed JavaScript and a document.
#[derive(Clone, Copy)]
pub struct CodeWithScope<B = Bytes>(pub(crate) B);

impl CodeWithScope {
    pub fn new(code: &str, scope: &Document) -> Self {
        let total = (9 + code.len() + scope.size()) as i32;
        let length = code.len() as i32 + 1;
        Self(
            [&total.to_le_bytes(), &length.to_le_bytes(), code.as_bytes(), &[0], scope.as_bytes()]
                .concat()
                .into(),
        )
    }
}

impl<B: AsRef<[u8]>> CodeWithScope<B> {
    pub fn code(&self) -> &[u8] {
        let bytes = self.0.as_ref();
        &bytes[8..7 + length_at(bytes, 4)]
    }

    pub fn scope(&self) -> DocumentRef<'_> {
        let bytes = self.0.as_ref();
        DocumentRef(&bytes[8 + length_at(bytes, 4)..])
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct ObjectId(pub [u8; 12]);

impl ObjectId {
    /// Seconds, five bytes that are random per process, and a counter.
    pub fn generate() -> Self {
        static SEED: LazyLock<(u64, AtomicU32)> =
            LazyLock::new(|| (fastrand::u64(..), AtomicU32::new(fastrand::u32(..))));
        let mut bytes = [0; 12];
        bytes[..4].copy_from_slice(&((time::now() / 1000) as u32).to_be_bytes());
        bytes[4..9].copy_from_slice(&SEED.0.to_be_bytes()[..5]);
        bytes[9..].copy_from_slice(&SEED.1.fetch_add(1, Ordering::Relaxed).to_be_bytes()[1..]);
        Self(bytes)
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        if text.len() != 24 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        u128::from_str_radix(text, 16).ok()?.to_be_bytes().last_chunk().copied().map(Self)
    }

    /// The creation time, in milliseconds since the epoch. mongod reads the seconds as signed.
    pub fn date(self) -> i64 {
        i64::from(i32::from_be_bytes([self.0[0], self.0[1], self.0[2], self.0[3]])) * 1000
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&crate::display::hex(&self.0))
    }
}
