//! The kinds of index. All are laid out alike, as entries sorted by their key fields; they differ in the
//! values that a document gives those fields.
//!
//! | Kind | Key fields, beside ordinary ones |
//! |---|---|
//! | hashed | The hash of the value |
//! | `2d`, `2dsphere` | A cell that the location lies in. The entry's value holds a point's coordinates |
//! | text | A term, then its score |
//! | wildcard | A path, then the value there |

use std::sync::Arc;

use pulkdb_search::geo::{Point, Surface};
use pulkdb_search::text::TextFields;
use pulkdb_value::{
    Code, Collation, Document, DocumentRef, Path, Result, Value, ValueRef, bail, ensure, key,
};

use super::wildcard::{self, Wildcard};
use super::{ArrayDepths, Field, Index, geo, hashed, text};
use crate::Collection;

#[derive(Clone)]
pub enum Kind {
    Ordered,
    Hashed,
    Geo { version: i64 },
    Text(Arc<TextFields>),
    Wildcard(Arc<Wildcard>),
}

/// What a key field holds.
#[derive(Clone, Copy)]
pub enum Role {
    /// The value at its path.
    Value,
    /// The value at its path, unless that is a document with fields: a wildcard index looks inside those.
    Leaf,
    Hash,
    Cell(Surface),
    /// A term, a score or a path, which no condition bounds directly.
    Derived,
}

/// Receives the values of an entry's key fields, and the coordinates that go with it.
pub(super) type Emit<'a> = &'a mut dyn FnMut(&[ValueRef], Option<Point>) -> Result<()>;

impl Kind {
    /// The kind of a checked specification. Gives `fields` their roles.
    pub(super) fn of(spec: &Document, pattern: &Document, fields: &mut Vec<Field>) -> Result<Self> {
        match plugin(pattern) {
            Some("hashed") => hashed::compile(spec, pattern, fields),
            Some("2d" | "2dsphere") => geo::compile(spec, pattern, fields),
            Some("text") => text::compile(spec, fields),
            Some(_) => Wildcard::compile(spec, fields),
            None => Ok(Self::Ordered),
        }
    }

    /// False for wildcard indexes whose projections differ in more than spelling.
    pub(super) fn holds_same_paths(&self, other: &Self) -> bool {
        !matches!((self, other), (Self::Wildcard(ours), Self::Wildcard(theirs)) if ours != theirs)
    }

    /// Whether two versions of a document differ in what the index reads beyond its key fields' paths.
    pub(super) fn differs_elsewhere(&self, old: &Document, new: &Document) -> bool {
        match self {
            Self::Text(text) => {
                text.inputs().is_none_or(|mut names| names.any(|name| old.get_ref(name) != new.get_ref(name)))
            }
            Self::Wildcard(wildcard) => !wildcard.inputs(old).eq(wildcard.inputs(new)),
            Self::Ordered | Self::Hashed | Self::Geo { .. } => false,
        }
    }
}

/// The name of the index type, unless it is an ordinary index.
pub(super) fn plugin(pattern: &Document) -> Option<&str> {
    pattern.as_ref().iter().find_map(|(path, value)| field_plugin(path, value))
}

fn field_plugin<'a>(path: &str, value: ValueRef<'a>) -> Option<&'a str> {
    value.as_str().or(Wildcard::root_of(path).map(|_| "wildcard"))
}

/// Checks the strings in a key pattern.
pub(super) fn check_plugins(pattern: &Document) -> Result<()> {
    const CODE: Code = Code::CannotCreateIndex;
    let Some(first) = plugin(pattern) else { return Ok(()) };
    ensure!(first != "geoHaystack", CODE, "GeoHaystack indexes cannot be created in version 5.0 and above");
    ensure!(
        matches!(first, "hashed" | "2d" | "2dsphere" | "text" | "wildcard"),
        CODE,
        "Unknown index plugin '{first}'"
    );
    for (path, value) in pattern.as_ref().iter() {
        let Some(name) = value.as_str() else { continue };
        ensure!(name == first, CODE, "Can't use more than one index plugin for a single index.");
        if name == "wildcard" {
            ensure!(
                Wildcard::root_of(path).is_some(),
                7246202,
                "No wildcard index field is specified for the wildcard index"
            );
            bail!(
                CODE,
                "The key pattern value for an 'wildcard' index must be a non-zero number, not a string."
            );
        }
    }
    Ok(())
}

/// The parts of a path in a key pattern, less a final `$**` where the index type allows one.
pub(super) fn named_parts<'a>(pattern: &Document, path: &'a str) -> impl Iterator<Item = &'a str> {
    let has_wildcard = match plugin(pattern) {
        Some("text") => path == "$**",
        name => name == Some("wildcard") && Wildcard::root_of(path).is_some(),
    };
    path.split('.').take(path.split('.').count() - usize::from(has_wildcard))
}

pub(super) fn check_collation(spec: &Document, collation: Option<&Collation>) -> Result<()> {
    let pattern = spec.get("key").into_document().unwrap_or_default();
    if let (Some(name @ ("text" | "2d")), Some(collation)) = (plugin(&pattern), collation) {
        bail!(
            Code::CannotCreateIndex,
            "Index type '{name}' does not support collation: {}",
            collation.to_document()
        );
    }
    Ok(())
}

/// Checks the options that belong to the index's type, and fills in their defaults.
pub(super) fn complete(spec: &Document) -> Result<Document> {
    let pattern = spec.get("key").into_document().unwrap_or_default();
    match plugin(&pattern) {
        Some("text") => text::complete(spec, &pattern),
        _ if spec.contains("weights") => bail!(
            Code::CannotCreateIndex,
            "Invalid index specification {spec}; the field 'weights' can only be specified with text indexes"
        ),
        Some("2dsphere") => geo::complete(spec),
        Some("wildcard") => wildcard::check_options(spec).map(|()| spec.clone()),
        _ => Ok(spec.clone()),
    }
}

pub(super) fn check_single_text_index(wanted: &Index, collection: &Collection) -> Result<()> {
    let is_text = |index: &Index| matches!(index.kind, Kind::Text(_));
    match collection.indexes.iter().find(|index| is_text(index) && is_text(wanted)) {
        Some(other) => bail!(
            Code::CannotCreateIndex,
            "only one text index per collection allowed, found existing text index \"{}\"",
            other.name
        ),
        None => Ok(()),
    }
}

impl Field {
    pub(super) fn derived(name: &str) -> Self {
        Self { path: Path::new(name), descending: false, arrays: ArrayDepths::default(), role: Role::Derived }
    }

    /// Appends the key of a value. Hashes and cells are longs, kept as dates for their shorter keys.
    #[inline]
    pub(crate) fn encode(&self, value: ValueRef, collation: Option<&Collation>, out: &mut Vec<u8>) {
        match (self.role, value) {
            (_, ValueRef::Missing) => key::encode_directed(ValueRef::Null, self.descending, None, out),
            (Role::Hash | Role::Cell(_), ValueRef::Long(bits)) => key::encode(Value::Date(bits), None, out),
            (Role::Derived, _) => key::encode(value, None, out),
            _ => key::encode_directed(value, self.descending, collation, out),
        }
    }
}

/// The value at a path, or the length of the part of the path that leads to an array.
pub(super) fn scalar_at<'a>(document: DocumentRef<'a>, path: &Path) -> Result<ValueRef<'a>, usize> {
    (1..=path.depth()).try_fold(ValueRef::Document(document), |parent, depth| {
        match parent.as_document().map_or(ValueRef::Missing, |fields| fields.get(path.part(depth - 1))) {
            ValueRef::Array(_) => Err(depth),
            value => Ok(value),
        }
    })
}
