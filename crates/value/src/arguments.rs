//! Declarative parsing of the named arguments of commands, stages and operators.
//!
//! ```text
//! arguments! {
//!     struct Distinct { key: Str, query: Option<Document>, single_batch: bool = false, id as "_id": Value }
//! }
//! let Distinct { key, .. } = arguments::parse(&body, "distinct")?;
//! ```
//!
//! Names are the fields' in camelCase, less a leading `_` (accepted but unused) or `r#`. A wrong
//! type is 14, a missing field 40414, an unknown one 40415 and a repeated one 40413. Null counts
//! as absent, except for a `Value`. A declared struct can be the type of another's field.

use std::fmt::{self, Display};

use crate::{
    Array, Code, Document, Error, Result, Str, ToValueRef, Type, Value, ValueRef, bail, ensure, error,
};

#[macro_export]
macro_rules! arguments {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $field:ident $(as $rename:literal)? : $kind:ty $(= $default:expr)?),* $(,)?
        }
    )*) => {$(
        $(#[$attribute])*
        $visibility struct $name { $($(#[$field_attribute])* $visibility $field: $kind,)* }

        impl $crate::arguments::Arguments for $name {
            #[allow(unused_variables, unused_mut)]
            fn parse_with(
                document: &$crate::Document,
                parent: &dyn std::fmt::Display,
                other: $crate::arguments::Other,
            ) -> $crate::Result<Self> {
                use $crate::arguments::{Field, FromArgument, Name};
                const NAMES: &[Name] = &[$($crate::arguments!(@name $field $($rename)?),)*];
                let mut slots = [$crate::ValueRef::Missing; NAMES.len()];
                $crate::arguments::gather(document, parent, NAMES, &mut slots, other)?;
                let mut at = 0;
                Ok(Self {$(
                    $field: {
                        at += 1;
                        let field = Field { parent, name: &NAMES[at - 1] };
                        match slots[at - 1] {
                            value if <$kind as FromArgument>::is_given(value) => {
                                <$kind as FromArgument>::from_argument(document.share(value), field)?
                            }
                            _ => $crate::arguments!(@absent $kind, field $(, $default)?),
                        }
                    },
                )*})
            }
        }

        impl $crate::arguments::FromArgument for $name {
            fn from_argument(value: $crate::Value, field: $crate::arguments::Field) -> $crate::Result<Self> {
                $crate::arguments::parse(&$crate::arguments::FromArgument::from_argument(value, field)?, field)
            }
        }
    )*};
    (@name $field:ident) => { Name::camel_case(stringify!($field)) };
    (@name $field:ident $rename:literal) => { Name::exactly($rename) };
    (@absent $kind:ty, $field:ident) => { <$kind as FromArgument>::absent($field)? };
    (@absent $kind:ty, $field:ident, $default:expr) => { $default };
}

/// Decides about a field that the declaration lacks: `Ok(true)` lets it pass, `Ok(false)` makes it
/// unknown, and an error replaces 40415.
pub type Other<'a> = &'a dyn Fn(&str) -> Result<bool>;

pub trait Arguments: Sized {
    fn parse_with(document: &Document, parent: &dyn Display, other: Other) -> Result<Self>;
}

/// Parses `document`, which messages call `parent`.
pub fn parse<T: Arguments>(document: &Document, parent: impl Display) -> Result<T> {
    T::parse_with(document, &parent, &|_| Ok(false))
}

/// An argument's name, worked out at compile time.
pub struct Name([u8; 63], u8);

impl Name {
    pub const fn exactly(name: &str) -> Self {
        let mut bytes = [0; 63];
        bytes.split_at_mut(name.len()).0.copy_from_slice(name.as_bytes());
        Self(bytes, name.len() as u8)
    }

    pub const fn camel_case(field: &str) -> Self {
        let field = field.as_bytes();
        let mut name = Self([0; 63], 0);
        let mut at = if field.len() > 2 && field[1] == b'#' { 2 } else { 0 };
        while at < field.len() {
            if field[at] != b'_' {
                let capital = name.1 > 0 && field[at - 1] == b'_';
                name.0[name.1 as usize] = if capital { field[at].to_ascii_uppercase() } else { field[at] };
                name.1 += 1;
            }
            at += 1;
        }
        name
    }

    fn as_bytes(&self) -> &[u8] {
        &self.0[..usize::from(self.1)]
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(self.as_bytes()))
    }
}

/// Where an argument stands; displays as `parent.name`.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub parent: &'a dyn Display,
    pub name: &'a dyn Display,
}

impl Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.parent, self.name)
    }
}

#[doc(hidden)]
pub fn gather<'a>(
    document: &'a Document,
    parent: &dyn Display,
    names: &[Name],
    slots: &mut [ValueRef<'a>],
    other: Other,
) -> Result<()> {
    for element in document.elements() {
        let name = element.name();
        match names.iter().position(|known| known.as_bytes() == name.as_bytes()) {
            Some(at) if slots[at].is_missing() => slots[at] = element.value(),
            Some(_) => bail!(Code::IDLDuplicateField, "BSON field '{parent}.{name}' is a duplicate field"),
            None => ensure!(
                other(name)?,
                Code::IDLUnknownField,
                "BSON field '{parent}.{name}' is an unknown field."
            ),
        }
    }
    Ok(())
}

pub fn wrong_type(field: impl Display, value: impl ToValueRef, expected: &[Type]) -> Error {
    let names = expected.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ");
    let expected = if expected.len() == 1 { format!("type '{names}'") } else { format!("types '[{names}]'") };
    let kind = value.to_value_ref().kind();
    error!(Code::TypeMismatch, "BSON field '{field}' is the wrong type '{kind}', expected {expected}")
}

pub fn missing(field: impl Display) -> Error {
    error!(Code::IDLFailedToParse, "BSON field '{field}' is missing but a required field")
}

pub fn bad_enumeration(field: impl Display, value: impl Display) -> Error {
    error!(Code::BadValue, "Enumeration value '{value}' for field '{field}' is not a valid value.")
}

pub fn check_range(name: impl Display, n: i64, min: i64, max: i64) -> Result<i64> {
    ensure!(n >= min, Code::BadValue, "BSON field '{name}' value must be >= {min}, actual value '{n}'");
    ensure!(n <= max, Code::BadValue, "BSON field '{name}' value must be <= {max}, actual value '{n}'");
    Ok(n)
}

/// A number that must be a whole one, with mongod's complaint (9) when it is not.
pub fn exact_integer(name: impl Display, value: impl ToValueRef) -> Result<i64> {
    let value = value.to_value_ref();
    value.as_exact_i64().ok_or_else(|| {
        let complaint = match value {
            ValueRef::Double(n) if n.is_nan() => "Expected an integer, but found NaN in",
            ValueRef::Double(n) if n.abs() < crate::number::LONG_LIMIT => "Expected an integer",
            _ if value.is_number() => "Cannot represent as a 64-bit integer",
            _ => "Expected a number in",
        };
        error!(Code::FailedToParse, "{complaint}: {name}: {value}")
    })
}

/// A type that an argument can have, with its coercions and range checks.
pub trait FromArgument: Sized {
    fn from_argument(value: Value, field: Field) -> Result<Self>;

    fn is_given(value: ValueRef) -> bool {
        !value.is_nullish()
    }

    fn absent(field: Field) -> Result<Self> {
        Err(missing(field))
    }
}

impl<T: FromArgument> FromArgument for Option<T> {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        T::from_argument(value, field).map(Some)
    }

    fn is_given(value: ValueRef) -> bool {
        T::is_given(value)
    }

    fn absent(_: Field) -> Result<Self> {
        Ok(None)
    }
}

impl FromArgument for Value {
    fn from_argument(value: Value, _: Field) -> Result<Self> {
        Ok(value)
    }

    fn is_given(value: ValueRef) -> bool {
        !value.is_missing()
    }
}

macro_rules! exact_type {
    ($($target:ty => $variant:ident,)*) => {
        $(impl FromArgument for $target {
            fn from_argument(value: Value, field: Field) -> Result<Self> {
                match value {
                    Value::$variant(inner) => Ok(inner),
                    other => Err(wrong_type(field, other, &[Type::$variant])),
                }
            }
        })*
    };
}

exact_type! { bool => Bool, Str => String, Document => Document, Array => Array, crate::Binary => Binary, }

impl FromArgument for String {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        Ok(Str::from_argument(value, field)?.to_string())
    }
}

impl<T: FromArgument> FromArgument for Vec<T> {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        let items = Array::from_argument(value, field)?;
        items
            .iter()
            .enumerate()
            // As in mongod, a null entry counts as none.
            .filter(|(_, item)| T::is_given(item.as_ref()))
            .map(|(at, item)| T::from_argument(item, Field { parent: &field, name: &at }))
            .collect()
    }
}

pub const NUMBER_TYPES: &[Type] = &[Type::Int, Type::Long, Type::Double, Type::Decimal];

impl FromArgument for f64 {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        value.as_f64().ok_or_else(|| wrong_type(field, value, NUMBER_TYPES))
    }
}

/// Any number, truncated and clamped.
impl FromArgument for i64 {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        value.as_clamped_i64().ok_or_else(|| wrong_type(field, value, NUMBER_TYPES))
    }
}

impl FromArgument for i32 {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        Ok(i64::from_argument(value, field)?.clamp(i32::MIN.into(), i32::MAX.into()) as i32)
    }
}

/// Any number that is not negative once truncated.
impl FromArgument for u64 {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        Ok(check_range(field.name, i64::from_argument(value, field)?, 0, i64::MAX)? as u64)
    }
}

/// A number that must be whole.
#[derive(Clone, Copy)]
pub struct Exact(pub i64);

impl FromArgument for Exact {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        f64::from_argument(value.clone(), field)?;
        exact_integer(field.name, value).map(Self)
    }
}

/// A boolean that may be written as a number. Absent is false.
#[derive(Clone, Copy, Default)]
pub struct Flag(pub bool);

impl FromArgument for Flag {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        match value.is_number() || value.kind() == Type::Bool {
            true => Ok(Self(value.is_truthy())),
            false => Err(wrong_type(
                field,
                value,
                &[Type::Int, Type::Long, Type::Double, Type::Decimal, Type::Bool],
            )),
        }
    }

    fn absent(_: Field) -> Result<Self> {
        Ok(Self(false))
    }
}

/// A boolean for which null is a wrong type. Absent is false.
#[derive(Clone, Copy, Default)]
pub struct Switch(pub bool);

impl FromArgument for Switch {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        match value {
            Value::Bool(flag) => Ok(Self(flag)),
            other => bail!(
                Code::TypeMismatch,
                "Field '{}' should be a boolean value, but found: {}",
                field.name,
                other.kind()
            ),
        }
    }

    fn is_given(value: ValueRef) -> bool {
        !value.is_missing()
    }

    fn absent(_: Field) -> Result<Self> {
        Ok(Self(false))
    }
}
