//! Writing raw BSON.

use crate::{
    Array, ArrayRef, Binary, CodeWithScope, DbPointer, Decimal, Document, DocumentRef, Element, ObjectId,
    Regex, Str, Value, ValueRef,
};

/// Builds a [`Document`]: `doc! { "n": 1, name: value }`. Missing values and `None` are left out.
#[macro_export]
macro_rules! doc {
    () => { $crate::Document::new() };
    ($($name:tt : $value:expr),+ $(,)?) => {{
        let mut builder = $crate::DocumentBuilder::new();
        $(#[allow(unused_parens)] builder.push($name, &$value);)+
        builder.finish()
    }};
}

/// Builds an [`Array`]: `array![1, "two"]`.
#[macro_export]
macro_rules! array {
    () => { $crate::Array::new() };
    ($($value:expr),+ $(,)?) => {{
        let mut builder = $crate::ArrayBuilder::new();
        $(builder.push(&$value);)+
        builder.finish()
    }};
}

/// Anything that a builder can write.
pub trait ToValueRef {
    fn to_value_ref(&self) -> ValueRef<'_>;
}

macro_rules! to_value_ref {
    ($($source:ty => |$it:ident| $value:expr,)*) => {
        $(impl ToValueRef for $source {
            #[inline]
            fn to_value_ref(&self) -> ValueRef<'_> {
                let $it = self;
                $value
            }
        })*
    };
}

to_value_ref! {
    ValueRef<'_> => |it| *it,
    Value => |it| it.as_ref(),
    i32 => |it| ValueRef::Int(*it),
    i64 => |it| ValueRef::Long(*it),
    f64 => |it| ValueRef::Double(*it),
    Decimal => |it| ValueRef::Decimal(*it),
    bool => |it| ValueRef::Bool(*it),
    str => |it| ValueRef::String(it.as_bytes()),
    String => |it| ValueRef::String(it.as_bytes()),
    Str => |it| ValueRef::String(it.as_bytes()),
    Document => |it| ValueRef::Document(it.as_ref()),
    DocumentRef<'_> => |it| ValueRef::Document(*it),
    Array => |it| ValueRef::Array(it.as_ref()),
    ArrayRef<'_> => |it| ValueRef::Array(*it),
    Binary => |it| ValueRef::Binary(Binary(&it.0)),
    Regex => |it| ValueRef::Regex(Regex(&it.0)),
    ObjectId => |it| ValueRef::ObjectId(*it),
}

impl<T: ToValueRef + ?Sized> ToValueRef for &T {
    #[inline]
    fn to_value_ref(&self) -> ValueRef<'_> {
        (**self).to_value_ref()
    }
}

impl<T: ToValueRef> ToValueRef for Option<T> {
    #[inline]
    fn to_value_ref(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Missing, T::to_value_ref)
    }
}

/// Appends fields in order. It does not look for duplicate names.
#[derive(Clone)]
pub struct DocumentBuilder(Vec<u8>);

impl Default for DocumentBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl DocumentBuilder {
    pub fn new() -> Self {
        Self::with_capacity(128)
    }

    #[inline]
    pub fn with_capacity(capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.extend_from_slice(&[0; 4]);
        Self(bytes)
    }

    /// The size of the document if it were finished now.
    pub fn size(&self) -> usize {
        self.0.len() + 1
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == 4
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.0.reserve(bytes);
    }

    /// Appends a field, unless the value is missing. A name ends at its first NUL, so callers
    /// refuse computed names that hold one.
    #[inline]
    pub fn push(&mut self, name: &str, value: impl ToValueRef) -> &mut Self {
        self.write(name, value.to_value_ref());
        self
    }

    #[inline]
    pub fn push_element(&mut self, element: Element) -> &mut Self {
        self.0.extend_from_slice(element.raw);
        self
    }

    /// Appends every field of `document`.
    pub fn append(&mut self, document: &Document) -> &mut Self {
        self.0.extend_from_slice(&document.as_bytes()[4..document.size() - 1]);
        self
    }

    /// Builds a subdocument in place.
    pub fn push_document<T>(&mut self, name: &str, fill: impl FnOnce(&mut Self) -> T) -> T {
        self.write_header(3, name);
        self.nested(fill)
    }

    /// Builds an array in place.
    pub fn push_array<T>(&mut self, name: &str, fill: impl FnOnce(&mut ArrayBuilder) -> T) -> T {
        self.write_header(4, name);
        self.nested(|bytes| bytes.as_array(fill))
    }

    #[inline]
    pub fn finish(mut self) -> Document {
        self.close(0);
        Document(self.0.into())
    }

    fn as_array<T>(&mut self, fill: impl FnOnce(&mut ArrayBuilder) -> T) -> T {
        let mut array = ArrayBuilder { fields: Self(std::mem::take(&mut self.0)), length: 0 };
        let output = fill(&mut array);
        *self = array.fields;
        output
    }

    fn nested<T>(&mut self, fill: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.0.len();
        self.0.extend_from_slice(&[0; 4]);
        let output = fill(self);
        self.close(start);
        output
    }

    #[inline]
    fn close(&mut self, start: usize) {
        self.0.push(0);
        let size = (self.0.len() - start) as u32;
        self.0[start..start + 4].copy_from_slice(&size.to_le_bytes());
    }

    #[inline]
    fn write_header(&mut self, tag: u8, name: &str) {
        let name = name.as_bytes();
        self.0.push(tag);
        self.0.extend_from_slice(&name[..crate::document::nul_position(name)]);
        self.0.push(0);
    }

    fn write(&mut self, name: &str, value: ValueRef) {
        if value.is_missing() {
            return;
        }
        self.write_header(value.kind() as u8, name);
        let out = &mut self.0;
        match value {
            ValueRef::Missing
            | ValueRef::MinKey
            | ValueRef::Undefined
            | ValueRef::Null
            | ValueRef::MaxKey => {}
            ValueRef::Int(n) => out.extend_from_slice(&n.to_le_bytes()),
            ValueRef::Long(n) | ValueRef::Date(n) => out.extend_from_slice(&n.to_le_bytes()),
            ValueRef::Timestamp(n) => out.extend_from_slice(&n.to_le_bytes()),
            ValueRef::Double(n) => out.extend_from_slice(&n.to_le_bytes()),
            ValueRef::Decimal(n) => out.extend_from_slice(&n.to_bytes()),
            ValueRef::Bool(flag) => out.push(flag.into()),
            ValueRef::ObjectId(id) => out.extend_from_slice(&id.0),
            ValueRef::String(text) | ValueRef::Symbol(text) | ValueRef::Code(text) => {
                out.extend_from_slice(&(text.len() as u32 + 1).to_le_bytes());
                out.extend_from_slice(text);
                out.push(0);
            }
            ValueRef::Binary(Binary(bytes)) => {
                out.extend_from_slice(&(bytes.len() as u32 - 1).to_le_bytes());
                out.extend_from_slice(bytes);
            }
            ValueRef::Document(DocumentRef(bytes))
            | ValueRef::Array(ArrayRef(DocumentRef(bytes)))
            | ValueRef::Regex(Regex(bytes))
            | ValueRef::DbPointer(DbPointer(bytes))
            | ValueRef::CodeWithScope(CodeWithScope(bytes)) => out.extend_from_slice(bytes),
        }
    }
}

#[derive(Clone, Default)]
pub struct ArrayBuilder {
    fields: DocumentBuilder,
    length: usize,
}

impl ArrayBuilder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with_capacity(bytes: usize) -> Self {
        Self { fields: DocumentBuilder::with_capacity(bytes), length: 0 }
    }

    /// Copies an element that keeps its position.
    #[inline]
    pub fn push_element(&mut self, element: Element) -> &mut Self {
        self.length += 1;
        self.fields.push_element(element);
        self
    }

    /// Copies the elements of `array` in one piece to a builder that has none yet.
    pub fn start_with(&mut self, array: ArrayRef) -> &mut Self {
        let bytes = array.0.0;
        self.fields.0.extend_from_slice(&bytes[4..bytes.len() - 1]);
        self.length = array.len();
        self
    }

    /// Continues an array whose elements are copied in one piece.
    pub fn extending(array: ArrayRef) -> Self {
        let mut builder = Self::with_capacity(array.0.0.len() + 64);
        builder.start_with(array);
        builder
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The bytes written so far, with those of the enclosing documents when building in place.
    pub fn size(&self) -> usize {
        self.fields.size()
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.fields.reserve(bytes);
    }

    /// Appends a value. An array cannot hold missing, which becomes null.
    #[inline]
    pub fn push(&mut self, value: impl ToValueRef) -> &mut Self {
        let value = value.to_value_ref();
        self.next(|fields, name| fields.write(name, if value.is_missing() { ValueRef::Null } else { value }));
        self
    }

    pub fn push_document<T>(&mut self, fill: impl FnOnce(&mut DocumentBuilder) -> T) -> T {
        self.next(|fields, name| fields.push_document(name, fill))
    }

    pub fn push_array<T>(&mut self, fill: impl FnOnce(&mut ArrayBuilder) -> T) -> T {
        self.next(|fields, name| fields.push_array(name, fill))
    }

    pub fn finish(self) -> Array {
        Array(self.fields.finish())
    }

    #[inline]
    fn next<T>(&mut self, write: impl FnOnce(&mut DocumentBuilder, &str) -> T) -> T {
        self.length += 1;
        write(&mut self.fields, itoa::Buffer::new().format(self.length - 1))
    }
}

impl<T: ToValueRef> Extend<T> for ArrayBuilder {
    fn extend<I: IntoIterator<Item = T>>(&mut self, values: I) {
        for value in values {
            self.push(value);
        }
    }
}

impl<T: ToValueRef> FromIterator<T> for Array {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut builder = ArrayBuilder::new();
        builder.extend(values);
        builder.finish()
    }
}

impl<N: AsRef<str>, T: ToValueRef> FromIterator<(N, T)> for Document {
    fn from_iter<I: IntoIterator<Item = (N, T)>>(fields: I) -> Self {
        let mut builder = DocumentBuilder::new();
        for (name, value) in fields {
            builder.push(name.as_ref(), value);
        }
        builder.finish()
    }
}

impl<'a> FromIterator<Element<'a>> for Document {
    fn from_iter<I: IntoIterator<Item = Element<'a>>>(elements: I) -> Self {
        let mut builder = DocumentBuilder::new();
        for element in elements {
            builder.push_element(element);
        }
        builder.finish()
    }
}
