//! Sort specifications, and the bytes that a row sorts by.
//!
//! A row with arrays on its sort paths has as many keys as an index would give it, and sorts by the
//! first of them: `{a: [3, 1]}` sorts as 1 going up and as 3 going down.

use std::cmp::Ordering;

use pulkdb_value::{
    Array, ArrayRef, Code, Collation, Context, Document, Meta, Path, Result, Row, Value, ValueRef, bail,
    compare, doc, ensure, key,
};
use smallvec::SmallVec;

use crate::operators::meta::MetaField;
use crate::{Dependencies, parse_field_path};

const MAX_KEYS: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct SortPattern {
    pub keys: Vec<SortKey>,
    /// The `$meta` keys, with the names they were given.
    meta: Vec<(Box<str>, &'static MetaField)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SortKey {
    pub source: SortSource,
    pub descending: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SortSource {
    Field(Path),
    Meta(Meta),
}

impl SortKey {
    pub fn path(&self) -> Option<&Path> {
        if let SortSource::Field(path) = &self.source { Some(path) } else { None }
    }
}

/// How far one key's path has been followed.
#[derive(Clone, Copy)]
struct Progress<'a> {
    value: ValueRef<'a>,
    /// The next part of the path; `None` once `value` is the key.
    next: Option<usize>,
}

type Candidate<'a> = SmallVec<Progress<'a>, 4>;

impl SortPattern {
    /// An empty specification is an empty pattern.
    pub fn parse(spec: &Document) -> Result<Self> {
        let mut pattern = Self::default();
        for (name, order) in spec.iter() {
            ensure!(pattern.keys.len() < MAX_KEYS, 13103, "too many compound keys");
            let key = if let Value::Document(expression) = &order {
                let field = parse_meta(expression)?;
                pattern.meta.push((name.into(), field));
                SortKey { source: SortSource::Meta(field.kind.unwrap_or(Meta::Score)), descending: true }
            } else {
                let Some(direction) = order.as_clamped_i64() else {
                    bail!(15974, "Illegal key in $sort specification: {name}: {order}")
                };
                ensure!(
                    matches!(direction, 1 | -1),
                    15975,
                    "$sort key ordering must be 1 (for ascending) or -1 (for descending)"
                );
                let source = SortSource::Field(parse_field_path(name)?);
                ensure!(
                    pattern.keys.iter().all(|key| key.source != source),
                    7472500,
                    "$sort key must not contain duplicate keys (duplicate: '{name}')"
                );
                SortKey { source, descending: direction < 0 }
            };
            pattern.keys.push(key);
        }
        Ok(pattern)
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn dependencies(&self, needs: &mut Dependencies) {
        self.keys.iter().filter_map(SortKey::path).for_each(|path| needs.add_field(path));
        self.meta.iter().for_each(|(_, field)| needs.add_meta(field));
    }

    pub fn to_document(&self) -> Document {
        let mut meta = self.meta.iter();
        let entries = self.keys.iter().filter_map(|key| match key.path() {
            Some(path) => Some((path.as_str(), Value::Int(if key.descending { -1 } else { 1 }))),
            None => meta.next().map(|(name, field)| (&**name, doc! { "$meta": field.name }.into())),
        });
        entries.collect()
    }

    /// Appends bytes that order rows as the pattern does.
    pub fn append_key(&self, row: &Row, collation: Option<&Collation>, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        for key in &self.keys {
            let Progress { value, next: None } = self.reach(key, row) else {
                // Arrays are expanded for all the keys together.
                out.truncate(start);
                for (key, progress) in self.keys.iter().zip(self.resolve(row, collation)?) {
                    key::encode_directed(progress.value, key.descending, collation, out);
                }
                break;
            };
            key::encode_directed(value, key.descending, collation, out);
        }
        Ok(())
    }

    /// The values that the row sorts by, one for each key.
    pub fn values(&self, row: &Row, collation: Option<&Collation>) -> Result<Array> {
        Ok(self.resolve(row, collation)?.iter().map(|progress| progress.value).collect())
    }

    fn resolve<'a>(&self, row: &'a Row, collation: Option<&Collation>) -> Result<Candidate<'a>> {
        self.expand(self.keys.iter().map(|key| self.reach(key, row)).collect(), collation)
    }

    /// Follows one key to its value, or to an array.
    #[inline(always)]
    fn reach<'a>(&self, key: &SortKey, row: &'a Row) -> Progress<'a> {
        match &key.source {
            // mongod takes `_id` alone for its index, which expects no array, though a `$group` can make one.
            SortSource::Field(path) if self.keys.len() == 1 && path.as_str() == "_id" => {
                settled(row.document.get_ref("_id"))
            }
            SortSource::Field(path) => advance(path, row.document.get_ref(path.part(0)), 1),
            SortSource::Meta(kind) => {
                let found = row.meta.iter().flat_map(|all| all.iter()).find(|(known, _)| known == kind);
                settled(found.map_or(ValueRef::Missing, |(_, value)| value.as_ref()))
            }
        }
    }

    /// The first of the keys that come of expanding the array at which some paths have stopped.
    fn expand<'a>(&self, stopped: Candidate<'a>, collation: Option<&Collation>) -> Result<Candidate<'a>> {
        let mut arrays = stopped.iter().filter(|it| it.next.is_some()).filter_map(|it| it.value.as_array());
        let Some(array) = arrays.next() else { return Ok(stopped) };
        ensure!(
            arrays.all(|other| std::ptr::eq(other.as_document().as_bytes(), array.as_document().as_bytes())),
            Code::BadValue,
            "cannot sort with keys that are parallel arrays"
        );
        let mut first: Option<Candidate> = None;
        for item in array.iter().chain(array.is_empty().then_some(ValueRef::Undefined)) {
            Context::check_current()?;
            let mut candidate = stopped.clone();
            for (key, progress) in self.keys.iter().zip(&mut candidate) {
                if let (Some(path), Some(next)) = (key.path(), progress.next) {
                    *progress = enter(path, next, array, item)?;
                }
            }
            let candidate = self.expand(candidate, collation)?;
            if first.as_ref().is_none_or(|first| self.compare(&candidate, first, collation).is_lt()) {
                first = Some(candidate);
            }
        }
        Ok(first.unwrap_or(stopped))
    }

    fn compare(&self, a: &Candidate, b: &Candidate, collation: Option<&Collation>) -> Ordering {
        let mut orders = self.keys.iter().zip(a.iter().zip(b)).map(|(key, (a, b))| {
            let order = compare(a.value, b.value, collation);
            if key.descending { order.reverse() } else { order }
        });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

fn parse_meta(expression: &Document) -> Result<&'static MetaField> {
    let Some(("$meta", name)) = expression.first() else {
        bail!(17312, "$meta is the only expression supported by $sort right now")
    };
    ensure!(
        expression.len() == 1,
        Code::FailedToParse,
        "Cannot have additional keys in a $meta sort specification"
    );
    match name.as_str().and_then(MetaField::find) {
        Some(field) if field.sortable => Ok(field),
        _ => bail!(31138, "Illegal $meta sort: $meta: {name}"),
    }
}

#[inline]
fn settled(value: ValueRef) -> Progress {
    Progress { value: if value.is_missing() { ValueRef::Null } else { value }, next: None }
}

/// Follows `path` from part `next` through documents, to its end or to an array.
#[inline(always)]
fn advance<'a>(path: &Path, mut value: ValueRef<'a>, mut next: usize) -> Progress<'a> {
    loop {
        value = match value {
            ValueRef::Array(_) => return Progress { value, next: Some(next) },
            _ if next == path.depth() => return settled(value),
            ValueRef::Document(document) => document.get(path.part(next)),
            _ => return settled(ValueRef::Null),
        };
        next += 1;
    }
}

/// Takes a path that stopped at `array` into one of its items, or to the position that it names.
fn enter<'a>(path: &Path, next: usize, array: ArrayRef<'a>, item: ValueRef<'a>) -> Result<Progress<'a>> {
    if next == path.depth() {
        return Ok(settled(item));
    }
    let part = path.part(next);
    let by_name = item.as_document().map_or(ValueRef::Missing, |document| document.get(part));
    let by_position = Path::position(part).map_or(ValueRef::Missing, |position| array.get(position));
    if by_position.is_missing() {
        return Ok(advance(path, by_name, next + 1));
    }
    ensure!(
        by_name.is_missing(),
        16746,
        "Ambiguous field name found in array (do not use numeric field names in embedded elements in an array), \
         field: '{part}' for array: {}",
        array.as_document()
    );
    Ok(if next + 1 == path.depth() { settled(by_position) } else { advance(path, by_position, next + 1) })
}
