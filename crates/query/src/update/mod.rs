//! Updates: operators such as `{$set: {"a.b": 1}, $inc: {n: 1}}`, or a replacement document.
//!
//! Operators are parsed into a [tree] of paths. Applying them [walk]s that tree over a document to
//! collect [edit]s, and then writes the new document in one pass.

mod array_filters;
mod arrays;
mod describe;
mod edit;
mod modifier;
mod parse;
mod rename;
mod storable;
mod tree;
mod upsert;
mod walk;

use pulkdb_expression::Environment;
use pulkdb_value::{Collation, Context, Document, Result};

use self::array_filters::ArrayFilters;
pub use self::describe::describe_difference;
use self::edit::{Edit, FieldEdit, edited};
use self::parse::Operators;
pub use self::storable::{finish_insert, finish_replacement, finish_upsert};
pub use self::upsert::upsert_seed;
use self::walk::Walk;
use crate::Filter;

pub struct Update {
    kind: Kind,
    collation: Option<Collation>,
    /// Whether a top-level `Timestamp(0, 0)` of a replacement becomes the present.
    pub stamps_time: bool,
}

enum Kind {
    Operators(Operators),
    Replacement(Document),
}

/// A document that an update changed.
pub struct Updated<'a> {
    pub document: Document,
    original: &'a Document,
    edits: Option<Vec<FieldEdit>>,
}

impl Updated<'_> {
    /// A change stream's `updateDescription`; `None` for a replacement.
    pub fn description(&self) -> Option<Document> {
        self.edits.as_ref().map(|edits| describe::describe_edits(self.original.as_ref(), edits))
    }
}

impl Update {
    pub fn operator_names() -> impl Iterator<Item = &'static str> {
        modifier::UPDATE_OPERATORS.iter().map(|(name, _)| *name)
    }

    pub fn parse(update: &Document, array_filters: &[Document], environment: &Environment) -> Result<Self> {
        let array_filters = ArrayFilters::parse(array_filters, environment)?;
        let kind = match update.names().next() {
            Some(first) if first.starts_with('$') => {
                Kind::Operators(Operators::parse(update, array_filters, environment)?)
            }
            _ => Kind::Replacement(update.clone()),
        };
        Ok(Self { kind, collation: environment.collation().cloned(), stamps_time: true })
    }

    pub fn is_replacement(&self) -> bool {
        matches!(self.kind, Kind::Replacement(_))
    }

    /// Updates a document that `filter` matched; `None` if that does not count as a change.
    pub fn apply<'a>(
        &self,
        original: &'a Document,
        filter: &Filter,
        cx: &Context,
    ) -> Result<Option<Updated<'a>>> {
        match &self.kind {
            // Like mongod, this counts a replacement that only leaves out `_id` as a change.
            Kind::Replacement(replacement) if replacement == original => Ok(None),
            Kind::Replacement(replacement) => {
                Ok(Some(Updated { document: self.replace(original, replacement)?, original, edits: None }))
            }
            Kind::Operators(operators) => {
                let mut walk = Walk::new(original.as_ref(), &operators.array_filters, cx);
                if operators.is_positional {
                    walk.position = filter.matched_position(original, cx)?;
                }
                self.run(operators, original, walk)
            }
        }
    }

    /// The document to insert when `filter` matched nothing, with its `_id` first.
    pub fn upsert(&self, filter: &Filter, cx: &Context) -> Result<Document> {
        match &self.kind {
            Kind::Replacement(replacement) => {
                finish_upsert(&self.replace(&upsert::id_seed(filter)?, replacement)?)
            }
            Kind::Operators(operators) => {
                let seed = upsert_seed(filter, cx)?;
                let mut walk = Walk::new(seed.as_ref(), &operators.array_filters, cx);
                walk.inserting = true;
                let updated = self.run(operators, &seed, walk)?;
                finish_upsert(updated.as_ref().map_or(&seed, |updated| &updated.document))
            }
        }
    }

    fn run<'a, 'w>(
        &'w self,
        operators: &Operators,
        original: &'a Document,
        mut walk: Walk<'w>,
    ) -> Result<Option<Updated<'a>>> {
        walk.collation = self.collation.as_ref();
        let edits = walk.run(&operators.root)?;
        if edits.is_empty() {
            return Ok(None);
        }
        let document = edited(original.as_ref(), &edits, walk.written + 16);
        // A field that starts with `$` can be removed or changed inside, but not written.
        let writes_dollar_field = |field: &&FieldEdit| {
            field.name.as_bytes().starts_with(b"$")
                && (field.position.is_none() || matches!(field.edit, Edit::Set(_)))
        };
        for field in edits.iter().filter(writes_dollar_field) {
            storable::check_dollar_fields(document.as_ref(), "", |name| name == field.name.as_str())?;
        }
        Ok(Some(Updated {
            document: storable::check_size(document, walk.inserting)?,
            original,
            edits: Some(edits),
        }))
    }

    fn replace(&self, original: &Document, replacement: &Document) -> Result<Document> {
        storable::check_dollar_fields(replacement.as_ref(), "", |_| true)?;
        finish_replacement(original, replacement, self.stamps_time)
    }
}
