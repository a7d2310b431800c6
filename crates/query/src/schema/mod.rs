//! `$jsonSchema`: draft 4 of JSON Schema with `bsonType`, and without references, formats or defaults.
//!
//! A schema is a list of rules. A rule for another type than the value's holds, so `minimum` says
//! nothing about a string. Arrays are never looked into implicitly, and collation does not apply.

mod explain;
mod parse;

use foldhash::HashSet;
use pulkdb_value::{
    Array, ArrayRef, Context, Document, DocumentRef, Element, Path, Pattern, Result, Type, Value, ValueRef,
    compare, key,
};

use crate::filter::{Arrays, Comparison, Matcher, Subject, TypeSet, ValueSet};

const ENCRYPTED_SUBTYPE: u8 = 6;
/// An encrypted value names its own type after a kind byte and a key id.
const ENCRYPTED_TYPE_OFFSET: usize = 17;

pub struct Schema {
    /// As it was given.
    pub source: Document,
    /// In the order that mongod reports them.
    rules: Vec<Rule>,
}

struct Rule {
    keyword: &'static str,
    check: Check,
}

enum Check {
    Type(TypeSet),
    /// Holds values whose documents have their fields sorted.
    Enum(ValueSet),
    AllOf(Vec<Schema>),
    AnyOf(Vec<Schema>),
    OneOf(Vec<Schema>),
    Not(Schema),
    /// With the types that the hidden value may have.
    Encrypted(Option<TypeSet>),
    Bound(Comparison, Value),
    MultipleOf(Value),
    Pattern(Pattern),
    /// The characters of a string, the items of an array or the fields of a document.
    Count(Type, Comparison, u64),
    UniqueItems,
    /// Each item from a position on; `None` allows no item there.
    ItemsFrom(usize, Option<Schema>),
    ItemsInOrder(Vec<Schema>),
    Properties(Vec<(Path, Schema)>),
    PatternProperties(Vec<(Pattern, Schema)>),
    AdditionalProperties(Additional),
    Required(Vec<Path>),
    Dependencies(Vec<(Path, Dependency)>),
}

struct Additional {
    named: HashSet<Box<str>>,
    patterns: Vec<Pattern>,
    /// `None` allows no other property.
    schema: Option<Schema>,
}

enum Dependency {
    Properties(Vec<Path>),
    Schema(Schema),
}

impl Schema {
    pub fn accepts(&self, value: ValueRef, cx: &Context) -> Result<bool> {
        cx.check()?;
        all(&self.rules, |rule| rule.check.accepts(value, cx))
    }
}

fn all<T>(items: impl IntoIterator<Item = T>, test: impl Fn(T) -> Result<bool>) -> Result<bool> {
    items.into_iter().map(test).find(|outcome| !matches!(outcome, Ok(true))).unwrap_or(Ok(true))
}

fn accepts_if_allowed(schema: Option<&Schema>, value: ValueRef, cx: &Context) -> Result<bool> {
    schema.map_or(Ok(false), |schema| schema.accepts(value, cx))
}

impl Check {
    fn accepts(&self, value: ValueRef, cx: &Context) -> Result<bool> {
        Ok(match (self, value) {
            (Self::Type(types), _) => types.contains(value.kind()),
            (Self::Enum(values), ValueRef::Document(_) | ValueRef::Array(_)) => {
                values.contains(with_sorted_fields(value).as_ref(), None)
            }
            (Self::Enum(values), _) => values.contains(value, None),
            (Self::AllOf(schemas), _) => all(schemas, |schema| schema.accepts(value, cx))?,
            (Self::AnyOf(schemas), _) => !all(schemas, |schema| Ok(!schema.accepts(value, cx)?))?,
            (Self::OneOf(schemas), _) => accepting(schemas, value, cx)?.len() == 1,
            (Self::Not(schema), _) => !schema.accepts(value, cx)?,
            (Self::Encrypted(types), _) => {
                encrypted_type(value).is_some_and(|kind| types.is_none_or(|types| types.contains(kind)))
            }
            (Self::Bound(comparison, bound), _) if value.is_number() => {
                value.is_nan() == bound.is_nan() && comparison.accepts(compare(value, bound, None))
            }
            (Self::MultipleOf(divisor), _) => value
                .as_decimal()
                .zip(divisor.as_decimal())
                .is_none_or(|(n, divisor)| (n % divisor).is_zero()),
            (Self::Pattern(pattern), ValueRef::String(text)) => pattern.accepts(text)?,
            (Self::Count(kind, comparison, limit), _) if value.kind() == *kind => {
                comparison.accepts((count(value) as u64).cmp(limit))
            }
            (Self::UniqueItems, ValueRef::Array(items)) => first_duplicate(items).is_none(),
            (Self::ItemsFrom(start, schema), ValueRef::Array(items)) => {
                all(items.iter().skip(*start), |item| accepts_if_allowed(schema.as_ref(), item, cx))?
            }
            (Self::ItemsInOrder(schemas), ValueRef::Array(items)) => {
                all(schemas.iter().zip(items.iter()), |(schema, item)| schema.accepts(item, cx))?
            }
            (_, ValueRef::Document(fields)) => self.accepts_fields(fields, cx)?,
            _ => true,
        })
    }

    fn accepts_fields(&self, fields: DocumentRef, cx: &Context) -> Result<bool> {
        let has_all = |paths: &[Path]| all(paths, |path| has(fields, path, cx));
        match self {
            Self::Properties(properties) => all(properties, |(path, schema)| {
                with_property(fields, path, cx, |value| Ok(value.is_missing() || schema.accepts(value, cx)?))
            }),
            Self::PatternProperties(patterns) => {
                all(patterns, |(pattern, schema)| Ok(first_refused(fields, pattern, schema, cx)?.is_none()))
            }
            Self::AdditionalProperties(additional) => all(fields.elements(), |field| {
                Ok(!additional.includes(field.name())?
                    || accepts_if_allowed(additional.schema.as_ref(), field.value(), cx)?)
            }),
            Self::Required(paths) => has_all(paths),
            Self::Dependencies(dependencies) => all(dependencies, |(path, dependency)| match dependency {
                _ if !has(fields, path, cx)? => Ok(true),
                Dependency::Properties(paths) => has_all(paths),
                Dependency::Schema(schema) => schema.accepts(ValueRef::Document(fields), cx),
            }),
            _ => Ok(true),
        }
    }
}

impl Additional {
    fn includes(&self, name: &str) -> Result<bool> {
        Ok(!self.named.contains(name)
            && all(&self.patterns, |pattern| Ok(!pattern.accepts(name.as_bytes())?))?)
    }
}

/// A dotted property name is a path, as in a filter; the first value that it reaches counts.
fn with_property<T>(
    fields: DocumentRef,
    path: &Path,
    cx: &Context,
    read: impl FnOnce(ValueRef) -> Result<T>,
) -> Result<T> {
    cx.check()?;
    if path.depth() == 1 {
        return read(fields.get(path.as_str()));
    }
    let values = Matcher::new(Subject::None, None, cx).reached(path, fields, Arrays::Whole)?;
    read(values.iter().map(Value::as_ref).find(|value| !value.is_missing()).unwrap_or_default())
}

fn has(fields: DocumentRef, path: &Path, cx: &Context) -> Result<bool> {
    with_property(fields, path, cx, |value| Ok(!value.is_missing()))
}

/// The first field that `pattern` names and `schema` refuses.
fn first_refused<'a>(
    fields: DocumentRef<'a>,
    pattern: &Pattern,
    schema: &Schema,
    cx: &Context,
) -> Result<Option<Element<'a>>> {
    for field in fields.elements() {
        cx.check()?;
        if pattern.accepts(field.name().as_bytes())? && !schema.accepts(field.value(), cx)? {
            return Ok(Some(field));
        }
    }
    Ok(None)
}

/// The positions of the schemas that accept `value`.
fn accepting(schemas: &[Schema], value: ValueRef, cx: &Context) -> Result<Vec<i32>> {
    let position =
        |(at, schema): (i32, &Schema)| schema.accepts(value, cx).map(|fits| fits.then_some(at)).transpose();
    (0..).zip(schemas).filter_map(position).collect()
}

fn count(value: ValueRef) -> usize {
    match value {
        ValueRef::String(text) => text.iter().filter(|byte| **byte & 0xC0 != 0x80).count(),
        ValueRef::Array(items) => items.len(),
        other => other.as_document().map_or(0, |fields| fields.elements().count()),
    }
}

fn encrypted_type(value: ValueRef) -> Option<Type> {
    let ValueRef::Binary(binary) = value else { return None };
    let kind = binary.data().get(ENCRYPTED_TYPE_OFFSET).filter(|_| binary.subtype() == ENCRYPTED_SUBTYPE)?;
    Some(Type::from_number((*kind as i8).into()).unwrap_or(Type::Missing))
}

fn first_duplicate(items: ArrayRef<'_>) -> Option<ValueRef<'_>> {
    let mut seen = HashSet::default();
    items.iter().find(|item| !seen.insert(key::to_vec(with_sorted_fields(*item), None)))
}

/// JSON Schema's equality ignores the order of fields.
fn with_sorted_fields(value: ValueRef) -> Value {
    match value {
        ValueRef::Array(items) => items.iter().map(with_sorted_fields).collect::<Array>().into(),
        ValueRef::Document(fields) => {
            let mut fields: Vec<_> =
                fields.iter().map(|(name, value)| (name, with_sorted_fields(value))).collect();
            fields.sort_by_key(|(name, _)| *name);
            fields.into_iter().collect::<Document>().into()
        }
        scalar => scalar.to_value(),
    }
}
