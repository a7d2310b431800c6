//! Rebuilding the indexed part of a document from an index entry.

use pulkdb_value::{Document, DocumentBuilder, Path, Type, Value, key};
use smallvec::SmallVec;

use crate::Index;
use crate::plan::Intervals;

/// The encoded fields of an entry, each as it would be in an ascending index.
fn for_each_field(index: &Index, mut fields: &[u8], mut visit: impl FnMut(usize, &[u8]) -> bool) -> bool {
    index.fields.iter().enumerate().all(|(at, field)| {
        let (encoded, rest) = fields.split_at(key::size(fields, field.descending));
        fields = rest;
        if !field.descending {
            return visit(at, encoded);
        }
        let mut ascending = SmallVec::<u8, 32>::from(encoded);
        key::invert(&mut ascending);
        visit(at, &ascending)
    })
}

/// Whether an entry's fields are within the bounds that its span does not express.
#[inline]
pub(super) fn passes(index: &Index, checks: &[Option<Intervals>], fields: &[u8]) -> bool {
    checks.is_empty()
        || for_each_field(index, fields, |at, field| {
            checks[at].as_ref().is_none_or(|bounds| bounds.contains(field))
        })
}

/// An entry's key from the field at place `at` on.
pub(super) fn field<'a>(index: &Index, fields: &'a [u8], at: usize) -> &'a [u8] {
    index.fields[..at].iter().fold(fields, |rest, field| &rest[key::size(rest, field.descending)..])
}

/// A document of the `wanted` fields, or `None` if the entry does not hold enough of one of them.
pub(super) fn rebuild(index: &Index, wanted: &[bool], fields: &[u8], types: &[u8]) -> Option<Document> {
    let mut values = SmallVec::<(&Path, Value), 4>::new();
    let complete = for_each_field(index, fields, |at, encoded| {
        let path = &index.fields[at].path;
        let kind = types.get(at).and_then(|&tag| Type::from_number((tag as i8).into()));
        !wanted[at] || decode(encoded, kind, path).map(|value| values.push((path, value))).is_some()
    });
    complete.then(|| {
        let mut document = DocumentBuilder::new();
        nest(&mut document, &values.iter().collect::<SmallVec<_, 4>>(), 0);
        document.finish()
    })
}

fn decode(encoded: &[u8], kind: Option<Type>, path: &Path) -> Option<Value> {
    let Some(kind) = kind else { return Some(key::decode(encoded)) };
    let value = key::decode(encoded);
    match kind {
        // Of a dotted path, the entry does not say how much is there.
        Type::Missing => (path.depth() == 1).then_some(Value::Missing),
        Type::Long => value.as_exact_i64().filter(|n| n.unsigned_abs() < 1 << 53).map(Value::Long),
        // Zero and NaN have several forms.
        Type::Double => value.as_f64().filter(|n| *n != 0.0 && !n.is_nan()).map(Value::Double),
        Type::String if encoded.contains(&1) => None,
        _ => (value.kind() == kind).then_some(value),
    }
}

fn nest(out: &mut DocumentBuilder, values: &[&(&Path, Value)], depth: usize) {
    for (at, (path, value)) in values.iter().enumerate() {
        let name = path.part(depth);
        let same = |entry: &&(&Path, Value)| entry.0.part(depth) == name;
        if values[..at].iter().any(same) {
            continue;
        } else if path.depth() == depth + 1 {
            out.push(name, value);
        } else {
            let inner: Vec<_> = values.iter().copied().filter(same).collect();
            out.push_document(name, |out| nest(out, &inner, depth + 1));
        }
    }
}
