//! Reading raw BSON. The bytes were validated on arrival or built here, so scanning trusts them.

use bytes::Bytes;

use crate::{
    Binary, CodeWithScope, DbPointer, Decimal, DocumentBuilder, ObjectId, Regex, ToValueRef, Value, ValueRef,
};

const EMPTY: &[u8] = &[5, 0, 0, 0, 0];

/// Shared raw BSON. `==` compares bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Document(pub(crate) Bytes);

#[derive(Clone, Copy)]
pub struct DocumentRef<'a>(pub(crate) &'a [u8]);

/// Shared raw BSON whose field names are positions. Length and indexing scan it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Array(pub(crate) Document);

#[derive(Clone, Copy)]
pub struct ArrayRef<'a>(pub(crate) DocumentRef<'a>);

/// One field, still encoded: copying it to a builder is a single `memcpy`.
#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub(crate) raw: &'a [u8],
    pub(crate) value_at: usize,
}

#[derive(Clone)]
pub struct Elements<'a>(&'a [u8]);

#[inline]
fn chunk<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or([0; N])
}

#[inline]
pub(crate) fn length_at(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(chunk(&bytes[at..])) as usize
}

/// The position of the first NUL, or the length. Names are short, so a word at a time beats `memchr`.
#[inline(always)]
pub(crate) fn nul_position(bytes: &[u8]) -> usize {
    let mut at = 0;
    while let Some(word) = bytes[at..].first_chunk().copied().map(u64::from_le_bytes) {
        let zeros = word.wrapping_sub(0x0101_0101_0101_0101) & !word & 0x8080_8080_8080_8080;
        if zeros != 0 {
            return at + zeros.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + bytes[at..].iter().take_while(|&&byte| byte != 0).count()
}

/// [`nul_position`] in a row of fields. Documents of one collection are much alike, so the processor predicts
/// these branches and goes on to the next field without waiting for this one's bytes.
#[inline(always)]
fn name_length(bytes: &[u8]) -> usize {
    let short = bytes.first_chunk::<12>().and_then(|start| start.iter().position(|&byte| byte == 0));
    short.unwrap_or_else(|| nul_position(bytes))
}

/// The size of the value of type `tag` that starts `bytes`; `None` for an unknown type.
#[inline(always)]
pub(crate) fn value_size(tag: u8, bytes: &[u8]) -> Option<usize> {
    const REGEX: u8 = 11;
    const UNKNOWN: u8 = u8::MAX;
    // By type: a fixed size, and whether the length that starts the value is added to it. That is a
    // branch, so that skipping a fixed size need not wait for a load.
    const SIZES: [(u8, bool); 256] = {
        let mut table = [(UNKNOWN, false); 256];
        let mut tag = 0;
        while tag < 256 {
            table[tag] = match tag {
                1 | 9 | 17 | 18 => (8, false),
                2 | 13 | 14 => (4, true),
                3 | 4 | 15 => (0, true),
                5 => (5, true),
                6 | 10 | 127 | 255 => (0, false),
                7 => (12, false),
                8 => (1, false),
                12 => (16, true),
                16 => (4, false),
                19 => (16, false),
                _ => (UNKNOWN, false),
            };
            tag += 1;
        }
        table
    };
    match SIZES[usize::from(tag)] {
        (UNKNOWN, _) => regex_size(bytes).filter(|_| tag == REGEX),
        (fixed, false) => Some(fixed.into()),
        (fixed, true) => Some(usize::from(fixed) + length_at(bytes, 0)),
    }
}

#[cold]
fn regex_size(bytes: &[u8]) -> Option<usize> {
    let flags = nul_position(bytes) + 1;
    Some(flags + nul_position(bytes.get(flags..)?) + 1)
}

impl<'a> Iterator for Elements<'a> {
    type Item = Element<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Element<'a>> {
        let (&tag, rest) = self.0.split_first().filter(|(tag, _)| **tag != 0)?;
        let value_at = name_length(rest) + 2;
        let (raw, rest) = self.0.split_at(value_at + value_size(tag, &self.0[value_at..])?);
        self.0 = rest;
        Some(Element { raw, value_at })
    }
}

impl<'a> Element<'a> {
    #[inline]
    pub fn name(self) -> &'a str {
        // SAFETY: validation refuses names that are not UTF-8, and builders take names as `&str`.
        // Checking each name again makes reading a 20th field several times slower.
        unsafe { str::from_utf8_unchecked(&self.raw[1..self.value_at - 1]) }
    }

    /// Whether the field has this name. Names are short and mostly differ at once, so a loop beats `memcmp`.
    #[inline(always)]
    pub fn is_named(self, name: &str) -> bool {
        self.value_at == name.len() + 2 && name.bytes().zip(&self.raw[1..]).all(|(a, b)| a == *b)
    }

    #[inline(always)]
    pub fn as_document(self) -> Option<DocumentRef<'a>> {
        (self.raw[0] == 3).then(|| DocumentRef(&self.raw[self.value_at..]))
    }

    #[inline(always)]
    pub fn value(self) -> ValueRef<'a> {
        let bytes = &self.raw[self.value_at..];
        let text = || &bytes[4..bytes.len() - 1];
        match self.raw[0] {
            1 => ValueRef::Double(f64::from_le_bytes(chunk(bytes))),
            2 => ValueRef::String(text()),
            3 => ValueRef::Document(DocumentRef(bytes)),
            4 => ValueRef::Array(ArrayRef(DocumentRef(bytes))),
            5 => ValueRef::Binary(Binary(&bytes[4..])),
            6 => ValueRef::Undefined,
            7 => ValueRef::ObjectId(ObjectId(chunk(bytes))),
            8 => ValueRef::Bool(bytes[0] != 0),
            9 => ValueRef::Date(i64::from_le_bytes(chunk(bytes))),
            10 => ValueRef::Null,
            11 => ValueRef::Regex(Regex(bytes)),
            12 => ValueRef::DbPointer(DbPointer(bytes)),
            13 => ValueRef::Code(text()),
            14 => ValueRef::Symbol(text()),
            15 => ValueRef::CodeWithScope(CodeWithScope(bytes)),
            16 => ValueRef::Int(i32::from_le_bytes(chunk(bytes))),
            17 => ValueRef::Timestamp(u64::from_le_bytes(chunk(bytes))),
            18 => ValueRef::Long(i64::from_le_bytes(chunk(bytes))),
            19 => ValueRef::Decimal(Decimal::from_bytes(chunk(bytes))),
            127 => ValueRef::MaxKey,
            _ => ValueRef::MinKey,
        }
    }
}

impl<'a> DocumentRef<'a> {
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.len() <= EMPTY.len()
    }

    #[inline]
    pub fn elements(self) -> Elements<'a> {
        Elements(&self.0[4..])
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a str, ValueRef<'a>)> + Clone {
        self.elements().map(|element| (element.name(), element.value()))
    }

    /// The first field of this name, or missing.
    #[inline]
    pub fn get(self, name: &str) -> ValueRef<'a> {
        let Some(element) = self.element(name) else { return ValueRef::Missing };
        element.value()
    }

    #[inline(always)]
    pub fn element(self, name: &str) -> Option<Element<'a>> {
        /// Its answer fits in registers. Copying a larger one that has just been written stalls the processor.
        #[inline(never)]
        fn find<'a>(document: DocumentRef<'a>, name: &str) -> Option<&'a [u8]> {
            for element in document.elements() {
                if element.is_named(name) {
                    return Some(element.raw);
                }
            }
            None
        }
        find(self, name).map(|raw| Element { raw, value_at: name.len() + 2 })
    }

    pub fn to_document(self) -> Document {
        Document(Bytes::copy_from_slice(self.0))
    }
}

impl<'a> ArrayRef<'a> {
    /// The same bytes as a document whose field names are positions.
    pub fn as_document(self) -> DocumentRef<'a> {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn len(self) -> usize {
        self.0.elements().count()
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = ValueRef<'a>> + Clone {
        self.0.elements().map(Element::value)
    }

    pub fn get(self, index: usize) -> ValueRef<'a> {
        self.0.elements().nth(index).map_or(ValueRef::Missing, Element::value)
    }
}

impl Default for Document {
    fn default() -> Self {
        Self::new()
    }
}

impl Document {
    pub const fn new() -> Self {
        Self(Bytes::from_static(EMPTY))
    }

    /// Wraps bytes that were once a `Document` and have been checksummed since. Anything else
    /// goes through [`Document::parse`].
    #[inline]
    pub fn from_stored(bytes: Bytes) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn as_ref(&self) -> DocumentRef<'_> {
        DocumentRef(&self.0)
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_bytes(self) -> Bytes {
        self.0
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.as_ref().is_empty()
    }

    /// The number of fields.
    pub fn len(&self) -> usize {
        self.elements().count()
    }

    /// A copy that does not keep the page or request it came from alive.
    pub fn detach(&self) -> Self {
        self.as_ref().to_document()
    }

    /// Owns a value that was borrowed from this document, at any depth, without copying it.
    /// A value from elsewhere is copied.
    #[inline]
    pub fn share(&self, value: ValueRef) -> Value {
        value.sharing(|part| match self.0.as_ptr_range().contains(&part.as_ptr()) {
            true => self.0.slice_ref(part),
            false => Bytes::copy_from_slice(part),
        })
    }

    #[inline]
    pub fn get(&self, name: &str) -> Value {
        self.share(self.get_ref(name))
    }

    #[inline]
    pub fn get_ref(&self, name: &str) -> ValueRef<'_> {
        self.as_ref().get(name)
    }

    pub fn contains(&self, name: &str) -> bool {
        !self.get_ref(name).is_missing()
    }

    #[inline]
    pub fn elements(&self) -> Elements<'_> {
        self.as_ref().elements()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Value)> + Clone {
        self.elements().map(|element| (element.name(), self.share(element.value())))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.elements().map(Element::name)
    }

    pub fn first(&self) -> Option<(&str, Value)> {
        self.iter().next()
    }

    /// A copy with one top-level field replaced in place, appended, or (for missing) removed.
    pub fn with(&self, name: &str, value: impl ToValueRef) -> Self {
        let value = value.to_value_ref();
        let mut copy = DocumentBuilder::with_capacity(self.size() + name.len() + value.size() + 2);
        let mut pending = Some(value);
        for element in self.elements() {
            match element.is_named(name) {
                true => copy.push(name, pending.take()),
                false => copy.push_element(element),
            };
        }
        copy.push(name, pending);
        copy.finish()
    }

    /// A copy without these top-level fields.
    pub fn without(&self, names: &[&str]) -> Self {
        self.elements().filter(|element| !names.contains(&element.name())).collect()
    }
}

impl Array {
    pub const fn new() -> Self {
        Self(Document::new())
    }

    #[inline]
    pub fn as_ref(&self) -> ArrayRef<'_> {
        ArrayRef(self.0.as_ref())
    }

    /// The same bytes as a document whose field names are positions.
    pub fn as_document(&self) -> &Document {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn size(&self) -> usize {
        self.0.size()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Value> + Clone {
        self.refs().map(|value| self.0.share(value))
    }

    #[inline]
    pub fn refs(&self) -> impl Iterator<Item = ValueRef<'_>> + Clone {
        self.as_ref().iter()
    }

    pub fn get(&self, index: usize) -> Value {
        self.0.share(self.as_ref().get(index))
    }

    pub fn to_vec(&self) -> Vec<Value> {
        self.iter().collect()
    }
}
