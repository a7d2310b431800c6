//! Wildcard indexes. The field `$**` becomes two key fields: a path, and the value there.
//!
//! Paths skip array positions. An array inside an array is one value, an empty array is undefined, and a
//! document is a value only if it gives no other entry. Arrays also get a [`Marker`] entry, which is
//! how the planner learns whether a path is multikey.

use std::sync::Arc;

use pulkdb_expression::Environment;
use pulkdb_query::Projection;
use pulkdb_value::{
    Code, Context, Document, DocumentRef, Path, Result, Type, Value, ValueRef, bail, ensure, error,
};
use smallvec::SmallVec;

use super::kind::{Emit, scalar_at};
use super::{ArrayDepths, Field, Index, Kind, Role};

const PROJECTION: &str = "wildcardProjection";

/// The paths that an index holds.
#[derive(PartialEq)]
pub struct Wildcard {
    /// With `inclusion`, the only subtrees that are indexed; otherwise, those that are not.
    paths: Vec<String>,
    inclusion: bool,
}

/// Stands in place of the path in an entry whose value is a path.
#[derive(Clone, Copy)]
pub(crate) enum Marker {
    Array = 1,
    NestedArray = 2,
}

fn is_under(path: &str, ancestor: &str) -> bool {
    path.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Wildcard {
    /// The path before `.$**`, which is empty for `$**` itself.
    pub(super) fn root_of(field: &str) -> Option<&str> {
        if field == "$**" { Some("") } else { field.strip_suffix(".$**") }
    }

    pub(super) fn compile(spec: &Document, fields: &mut Vec<Field>) -> Result<Kind> {
        let found =
            fields.iter().enumerate().find_map(|(at, field)| Some((at, Self::root_of(field.path.as_str())?)));
        let (at, root) = found
            .ok_or_else(|| error!(7246202, "No wildcard index field is specified for the wildcard index"))?;
        let wildcard = match spec.get(PROJECTION).as_document() {
            Some(projection) => Self::project(projection)?,
            None if root.is_empty() => Self { paths: vec!["_id".to_owned()], inclusion: false },
            None => Self { paths: vec![root.to_owned()], inclusion: true },
        };
        fields[at].role = Role::Leaf;
        fields.insert(at, Field::derived("$_path"));
        Ok(Kind::Wildcard(Arc::new(wildcard)))
    }

    /// `_id` is left out unless the projection includes it.
    fn project(projection: &Document) -> Result<Self> {
        let mut flags = Vec::new();
        let parsed = flatten(projection.as_ref(), "", &mut flags)
            .and_then(|()| Projection::for_project(projection, &Environment::default()))
            .map_err(|fault| fault.context("Failed to parse projection: wildcardProjection"))?;
        let inclusion = parsed.is_inclusion();
        if !flags.iter().any(|(path, _)| is_under(path, "_id")) {
            flags.push(("_id".to_owned(), false));
        }
        let paths = flags.into_iter().filter(|(_, included)| *included == inclusion).map(|(path, _)| path);
        let mut paths: Vec<_> = paths.collect();
        paths.sort();
        Ok(Self { paths, inclusion })
    }

    /// Whether the values at this path are indexed.
    pub(crate) fn covers(&self, path: &str) -> bool {
        self.paths.iter().any(|listed| is_under(path, listed)) == self.inclusion
    }

    fn reaches(&self, path: &str) -> bool {
        self.covers(path) || self.inclusion && self.paths.iter().any(|listed| is_under(listed, path))
    }

    /// The top-level fields that can give entries.
    pub(super) fn inputs<'a>(&self, document: &'a Document) -> impl Iterator<Item = (&'a str, ValueRef<'a>)> {
        document.as_ref().iter().filter(|(name, _)| self.reaches(name))
    }

    pub(super) fn visit(
        &self,
        index: &Index,
        document: &Document,
        arrays: &mut [ArrayDepths],
        emit: Emit,
    ) -> Result<()> {
        let value_of = |field: &Field| match field.role {
            Role::Value => scalar_at(document.as_ref(), &field.path).map_err(|_| {
                error!(7246301, "field {} cannot be indexed as an array (multikey)", field.path)
            }),
            _ => Ok(ValueRef::MinKey),
        };
        let others = index.fields.iter().map(value_of).collect::<Result<_>>()?;
        let at = index.derived_field();
        let mut walk = Walk {
            wildcard: self,
            others,
            at,
            emit,
            arrays: &mut arrays[at + 1],
            path: String::new(),
            entries: 0,
        };
        walk.fields(document.as_ref(), false)?;
        // A query on the ordinary fields alone must find the document too.
        let is_present =
            |(field, value): (&Field, &ValueRef)| matches!(field.role, Role::Value) && !value.is_missing();
        if walk.entries == 0 && index.fields.iter().zip(&walk.others).any(is_present) {
            (walk.emit)(&walk.others, None)?;
        }
        Ok(())
    }
}

impl Marker {
    /// The key fields of the marker for `path`, in an index of `count` fields whose path field is `at`.
    pub(crate) fn values(self, path: &str, at: usize, count: usize) -> SmallVec<ValueRef<'_>, 4> {
        let mut values = SmallVec::from_elem(ValueRef::MinKey, count);
        (values[at], values[at + 1]) = (ValueRef::Int(self as i32), ValueRef::String(path.as_bytes()));
        values
    }
}

struct Walk<'a> {
    wildcard: &'a Wildcard,
    /// An entry's key fields, of which the path and the value are yet to be filled in.
    others: SmallVec<ValueRef<'a>, 4>,
    at: usize,
    emit: Emit<'a>,
    arrays: &'a mut ArrayDepths,
    path: String,
    entries: usize,
}

impl Walk<'_> {
    fn fields(&mut self, document: DocumentRef, nested: bool) -> Result<()> {
        let parent = self.path.len();
        // No query can name a field that has a dot in it.
        for (name, value) in document.iter().filter(|(name, _)| !name.contains('.')) {
            Context::check_current()?;
            if nested {
                self.path.push('.');
            }
            self.path.push_str(name);
            if self.wildcard.reaches(&self.path) {
                self.value(value)?;
            }
            self.path.truncate(parent);
        }
        Ok(())
    }

    fn value(&mut self, value: ValueRef) -> Result<()> {
        match value {
            ValueRef::Document(fields) => {
                let before = self.entries;
                self.fields(fields, true)?;
                if self.entries == before {
                    self.add(ValueRef::Document(Document::new().as_ref()))?;
                }
            }
            ValueRef::Array(array) => {
                self.mark(Marker::Array)?;
                for item in array.iter().chain(array.is_empty().then_some(ValueRef::Undefined)) {
                    if item.as_array().is_some() {
                        self.mark(Marker::NestedArray)?;
                        self.add(item)?;
                    } else {
                        self.value(item)?;
                    }
                }
            }
            scalar => self.add(scalar)?,
        }
        Ok(())
    }

    fn add(&mut self, value: ValueRef) -> Result<()> {
        Context::check_current()?;
        if self.wildcard.covers(&self.path) {
            let mut values = SmallVec::<ValueRef, 4>::from(&self.others[..]);
            (values[self.at], values[self.at + 1]) = (ValueRef::String(self.path.as_bytes()), value);
            (self.emit)(&values, None)?;
            self.entries += 1;
        }
        Ok(())
    }

    fn mark(&mut self, marker: Marker) -> Result<()> {
        self.arrays.insert(1);
        (self.emit)(&marker.values(&self.path, self.at, self.others.len()), None)
    }
}

/// Lists each path of a projection, and whether it is included.
fn flatten(projection: DocumentRef, parent: &str, flags: &mut Vec<(String, bool)>) -> Result<()> {
    for (name, value) in projection.iter() {
        let path = if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") };
        match value {
            ValueRef::Document(inner) if !inner.iter().any(|(name, _)| name.starts_with('$')) => {
                flatten(inner, &path, flags)?
            }
            _ if value.is_number() || value.as_bool().is_some() => flags.push((path, value.is_truthy())),
            _ => bail!(
                51271,
                "Bad projection specification, cannot use computed fields when parsing a spec in kBanComputedFields mode"
            ),
        }
    }
    Ok(())
}

pub(super) fn check_projection_type(name: &str, value: &Value) -> Result<()> {
    let kind = value.kind();
    ensure!(
        kind == Type::Document,
        Code::TypeMismatch,
        "The field '{name}' must be a non-empty object, but got {kind}"
    );
    Ok(())
}

/// Checks the key pattern against the projection.
pub(super) fn check_paths(spec: &Document, pattern: &Document) -> Result<()> {
    let (roots, ordinary): (Vec<_>, Vec<_>) =
        pattern.names().partition(|name| Wildcard::root_of(name).is_some());
    let root = roots
        .first()
        .and_then(|name| Wildcard::root_of(name))
        .filter(|_| super::kind::plugin(pattern) == Some("wildcard"));
    let projection = spec.get(PROJECTION).into_document();
    let Some(root) = root else {
        ensure!(
            projection.is_none(),
            Code::BadValue,
            "The field '{PROJECTION}' is only allowed in 'wildcard' indexes"
        );
        return Ok(());
    };
    ensure!(roots.len() == 1, 7246201, "Index Key can contain only one wildcard index field");
    let Some(projection) = projection else {
        ensure!(
            !root.is_empty() || ordinary.is_empty(),
            Code::CannotCreateIndex,
            "Compound wildcard indexes on all fields must also specify '{PROJECTION}' option"
        );
        if let Some(field) = ordinary.iter().find(|field| is_under(field, root)) {
            bail!(
                7246204,
                "A wildcard index field should not overlap with and index key fields if wildcard projection is empty, \
                 however '{field}' is overlapping with the wildcard index field."
            );
        }
        return Ok(());
    };
    ensure!(
        root.is_empty(),
        Code::FailedToParse,
        "The field '{PROJECTION}' is only allowed when 'key' is {{\"$**\": ±1}}"
    );
    ensure!(!projection.is_empty(), Code::FailedToParse, "The '{PROJECTION}' field can't be an empty object");
    let wildcard = Wildcard::project(&projection)?;
    let listed = || wildcard.paths.iter().filter(|path| *path != "_id" || projection.contains("_id"));
    for field in ordinary {
        match (listed().find(|path| is_under(field, path)), wildcard.inclusion) {
            (Some(path), true) => bail!(
                7246208,
                "Index Key and Wildcard Projection cannot contain overlapping fields, however '{field}' index field is \
                 overlapping with '{path}' wildcardProjection path"
            ),
            (None, false) => bail!(
                if listed().any(|path| Path::new(path) > Path::new(field)) { 7246209 } else { 7246210 },
                "wildcardProjection paths must exclude all regular index fields, however '{field}'is not excluded"
            ),
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn check_options(spec: &Document) -> Result<()> {
    const CODE: Code = Code::CannotCreateIndex;
    ensure!(
        spec.get_ref("v").as_exact_i64() != Some(1),
        CODE,
        "Index type 'wildcard' is not allowed with index version v: 1"
    );
    for option in ["sparse", "unique"] {
        ensure!(
            !spec.get_ref(option).is_truthy(),
            CODE,
            "Index type 'wildcard' does not support the '{option}' option"
        );
    }
    ensure!(
        !spec.contains("expireAfterSeconds"),
        CODE,
        "cannot make a TTL index :: caused by :: Index type 'wildcard' does not support the 'expireAfterSeconds' option"
    );
    Ok(())
}
