//! Owned and borrowed BSON values.

use bytes::Bytes;

use crate::{
    Array, ArrayRef, Binary, CodeWithScope, DbPointer, Decimal, Document, DocumentRef, ObjectId, Regex, Str,
};

/// An owned value. Cloning never copies more than a short string.
///
/// `==` is true for identical types and bytes; MongoDB's equality is [`crate::equal`].
#[derive(Clone, Default)]
pub enum Value {
    /// An absent field. It is not null, and builders skip it.
    #[default]
    Missing,
    MinKey,
    Undefined,
    Null,
    Int(i32),
    Long(i64),
    Double(f64),
    Decimal(Decimal),
    String(Str),
    Symbol(Str),
    Document(Document),
    Array(Array),
    Binary(Binary),
    ObjectId(ObjectId),
    Bool(bool),
    /// Milliseconds since the epoch.
    Date(i64),
    /// Seconds in the high half, a counter in the low half.
    Timestamp(u64),
    Regex(Regex),
    DbPointer(DbPointer),
    Code(Str),
    CodeWithScope(CodeWithScope),
    MaxKey,
}

/// A [`Value`] borrowed from a document's bytes.
#[derive(Clone, Copy, Default)]
// With a tag of one byte, an ObjectId would follow it at once, and every copy would move odd, overlapping pieces.
#[repr(u64)]
pub enum ValueRef<'a> {
    #[default]
    Missing,
    MinKey,
    Undefined,
    Null,
    Int(i32),
    Long(i64),
    Double(f64),
    Decimal(Decimal),
    String(&'a [u8]),
    Symbol(&'a [u8]),
    Document(DocumentRef<'a>),
    Array(ArrayRef<'a>),
    Binary(Binary<&'a [u8]>),
    ObjectId(ObjectId),
    Bool(bool),
    Date(i64),
    Timestamp(u64),
    Regex(Regex<&'a [u8]>),
    DbPointer(DbPointer<&'a [u8]>),
    Code(&'a [u8]),
    CodeWithScope(CodeWithScope<&'a [u8]>),
    MaxKey,
}

macro_rules! types {
    ($($variant:ident = $number:literal, $name:literal, $rank:literal;)*) => {
        /// A BSON type, numbered as `$type` numbers it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(i8)]
        pub enum Type { $($variant = $number,)* }

        impl Type {
            pub const ALL: &[Type] = &[$(Type::$variant,)*];

            /// The name that `$type` and error messages use.
            pub fn name(self) -> &'static str {
                match self { $(Type::$variant => $name,)* }
            }

            /// The place in the order across types. Types that compare by value share a rank.
            #[inline]
            pub const fn rank(self) -> u8 {
                match self { $(Type::$variant => $rank,)* }
            }
        }

        impl Value {
            #[inline]
            pub fn kind(&self) -> Type {
                match self { $(Value::$variant { .. } => Type::$variant,)* }
            }
        }

        impl ValueRef<'_> {
            #[inline]
            pub fn kind(self) -> Type {
                match self { $(ValueRef::$variant { .. } => Type::$variant,)* }
            }
        }
    };
}

// Ranks start each encoded key, so they are part of the storage format.
types! {
    MinKey = -1, "minKey", 10;
    Missing = 0, "missing", 20;
    Undefined = 6, "undefined", 20;
    Null = 10, "null", 30;
    Double = 1, "double", 40;
    Int = 16, "int", 40;
    Long = 18, "long", 40;
    Decimal = 19, "decimal", 40;
    String = 2, "string", 50;
    Symbol = 14, "symbol", 50;
    Document = 3, "object", 60;
    Array = 4, "array", 70;
    Binary = 5, "binData", 80;
    ObjectId = 7, "objectId", 90;
    Bool = 8, "bool", 100;
    Date = 9, "date", 110;
    Timestamp = 17, "timestamp", 120;
    Regex = 11, "regex", 130;
    DbPointer = 12, "dbPointer", 140;
    Code = 13, "javascript", 150;
    CodeWithScope = 15, "javascriptWithScope", 160;
    MaxKey = 127, "maxKey", 170;
}

impl Type {
    pub fn from_name(name: &str) -> Option<Type> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }

    pub fn from_number(number: i64) -> Option<Type> {
        Self::ALL.iter().copied().find(|&kind| kind as i64 == number)
    }

    #[inline]
    pub fn is_number(self) -> bool {
        self.rank() == Type::Int.rank()
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl Value {
    #[inline]
    pub fn as_ref(&self) -> ValueRef<'_> {
        match self {
            Self::Missing => ValueRef::Missing,
            Self::MinKey => ValueRef::MinKey,
            Self::Undefined => ValueRef::Undefined,
            Self::Null => ValueRef::Null,
            Self::Int(n) => ValueRef::Int(*n),
            Self::Long(n) => ValueRef::Long(*n),
            Self::Double(n) => ValueRef::Double(*n),
            Self::Decimal(n) => ValueRef::Decimal(*n),
            Self::String(text) => ValueRef::String(text.as_bytes()),
            Self::Symbol(text) => ValueRef::Symbol(text.as_bytes()),
            Self::Document(document) => ValueRef::Document(document.as_ref()),
            Self::Array(array) => ValueRef::Array(array.as_ref()),
            Self::Binary(binary) => ValueRef::Binary(Binary(&binary.0)),
            Self::ObjectId(id) => ValueRef::ObjectId(*id),
            Self::Bool(flag) => ValueRef::Bool(*flag),
            Self::Date(millis) => ValueRef::Date(*millis),
            Self::Timestamp(time) => ValueRef::Timestamp(*time),
            Self::Regex(regex) => ValueRef::Regex(Regex(&regex.0)),
            Self::DbPointer(pointer) => ValueRef::DbPointer(DbPointer(&pointer.0)),
            Self::Code(text) => ValueRef::Code(text.as_bytes()),
            Self::CodeWithScope(code) => ValueRef::CodeWithScope(CodeWithScope(&code.0)),
            Self::MaxKey => ValueRef::MaxKey,
        }
    }

    /// An int when the number fits, otherwise a long: how mongod reports counts.
    pub fn integer(n: i64) -> Self {
        i32::try_from(n).map_or(Self::Long(n), Self::Int)
    }

    pub fn count(n: usize) -> Self {
        Self::integer(n as i64)
    }

    /// A copy that does not keep the page or request it came from alive.
    pub fn detach(&self) -> Self {
        self.as_ref().to_value()
    }

    /// `self`, or null in place of missing.
    pub fn or_null(self) -> Self {
        if self.is_missing() { Self::Null } else { self }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub fn as_document(&self) -> Option<&Document> {
        if let Self::Document(document) = self { Some(document) } else { None }
    }

    pub fn as_array(&self) -> Option<&Array> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    pub fn into_document(self) -> Option<Document> {
        if let Self::Document(document) = self { Some(document) } else { None }
    }

    pub fn into_array(self) -> Option<Array> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }
}

/// Gives `Value` the by-value accessors of `ValueRef`.
macro_rules! forward_to_ref {
    ($($name:ident -> $output:ty;)*) => {
        impl Value {
            $(
                #[doc = concat!("See [`ValueRef::", stringify!($name), "`].")]
                #[inline]
                pub fn $name(&self) -> $output { self.as_ref().$name() }
            )*
        }
    };
}

forward_to_ref! {
    is_missing -> bool;
    is_nullish -> bool;
    is_number -> bool;
    is_nan -> bool;
    is_truthy -> bool;
    as_bool -> Option<bool>;
    as_f64 -> Option<f64>;
    as_decimal -> Option<Decimal>;
    as_exact_i64 -> Option<i64>;
    as_exact_i32 -> Option<i32>;
    as_clamped_i64 -> Option<i64>;
    size -> usize;
}

impl<'a> ValueRef<'a> {
    /// Copies the value. [`Document::share`] avoids the copy.
    pub fn to_value(self) -> Value {
        self.sharing(Bytes::copy_from_slice)
    }

    #[inline]
    pub(crate) fn sharing(self, share: impl FnOnce(&[u8]) -> Bytes) -> Value {
        match self {
            Self::Missing => Value::Missing,
            Self::MinKey => Value::MinKey,
            Self::Undefined => Value::Undefined,
            Self::Null => Value::Null,
            Self::Int(n) => Value::Int(n),
            Self::Long(n) => Value::Long(n),
            Self::Double(n) => Value::Double(n),
            Self::Decimal(n) => Value::Decimal(n),
            Self::String(text) => Value::String(Str::sharing(text, share)),
            Self::Symbol(text) => Value::Symbol(Str::from_bytes(text)),
            Self::Document(document) => Value::Document(Document(share(document.0))),
            Self::Array(array) => Value::Array(Array(Document(share(array.0.0)))),
            Self::Binary(binary) => Value::Binary(Binary(share(binary.0))),
            Self::ObjectId(id) => Value::ObjectId(id),
            Self::Bool(flag) => Value::Bool(flag),
            Self::Date(millis) => Value::Date(millis),
            Self::Timestamp(time) => Value::Timestamp(time),
            Self::Regex(regex) => Value::Regex(Regex(share(regex.0))),
            Self::DbPointer(pointer) => Value::DbPointer(DbPointer(share(pointer.0))),
            Self::Code(text) => Value::Code(Str::from_bytes(text)),
            Self::CodeWithScope(code) => Value::CodeWithScope(CodeWithScope(share(code.0))),
            Self::MaxKey => Value::MaxKey,
        }
    }

    #[inline]
    pub fn is_missing(self) -> bool {
        matches!(self, Self::Missing)
    }

    /// Missing, undefined or null.
    #[inline]
    pub fn is_nullish(self) -> bool {
        matches!(self, Self::Missing | Self::Undefined | Self::Null)
    }

    #[inline]
    pub fn is_number(self) -> bool {
        self.kind().is_number()
    }

    /// Everything but false, zero and the nullish values.
    #[inline]
    pub fn is_truthy(self) -> bool {
        match self {
            Self::Bool(flag) => flag,
            Self::Int(n) => n != 0,
            Self::Long(n) => n != 0,
            Self::Double(n) => n != 0.0,
            Self::Decimal(n) => !n.is_zero(),
            other => !other.is_nullish(),
        }
    }

    pub fn as_bool(self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(flag) } else { None }
    }

    /// The text of a string that is valid UTF-8.
    pub fn as_str(self) -> Option<&'a str> {
        if let Self::String(text) = self { str::from_utf8(text).ok() } else { None }
    }

    pub fn as_document(self) -> Option<DocumentRef<'a>> {
        if let Self::Document(document) = self { Some(document) } else { None }
    }

    pub fn as_array(self) -> Option<ArrayRef<'a>> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    /// The encoded size in bytes, without a type or a name.
    pub fn size(self) -> usize {
        match self {
            Self::Missing | Self::MinKey | Self::Undefined | Self::Null | Self::MaxKey => 0,
            Self::Bool(_) => 1,
            Self::Int(_) => 4,
            Self::Long(_) | Self::Double(_) | Self::Date(_) | Self::Timestamp(_) => 8,
            Self::ObjectId(_) => 12,
            Self::Decimal(_) => 16,
            Self::String(text) | Self::Symbol(text) | Self::Code(text) => text.len() + 5,
            Self::Binary(Binary(bytes)) => bytes.len() + 4,
            Self::Document(DocumentRef(bytes))
            | Self::Array(ArrayRef(DocumentRef(bytes)))
            | Self::Regex(Regex(bytes))
            | Self::DbPointer(DbPointer(bytes))
            | Self::CodeWithScope(CodeWithScope(bytes)) => bytes.len(),
        }
    }
}

impl PartialEq for ValueRef<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.kind() == other.kind()
            && match (*self, *other) {
                (Self::Double(a), Self::Double(b)) => a.to_bits() == b.to_bits(),
                (Self::Decimal(a), Self::Decimal(b)) => a.to_bytes() == b.to_bytes(),
                (Self::Document(a), Self::Document(b)) => a.0 == b.0,
                (Self::Array(a), Self::Array(b)) => a.0.0 == b.0.0,
                (Self::CodeWithScope(a), Self::CodeWithScope(b)) => a.0 == b.0,
                (a, b) => crate::equal(a, b, None),
            }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.as_ref() == other.as_ref()
    }
}

macro_rules! conversions {
    ($($source:ty => $variant:ident,)*) => {
        $(impl From<$source> for Value {
            #[inline]
            fn from(value: $source) -> Self { Self::$variant(value.into()) }
        })*
    };
}

conversions! {
    i32 => Int, i64 => Long, f64 => Double, Decimal => Decimal, bool => Bool, &str => String, String => String,
    Str => String, Document => Document, Array => Array, Binary => Binary, ObjectId => ObjectId, Regex => Regex,
}

/// `None` is missing.
impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Missing, Into::into)
    }
}
