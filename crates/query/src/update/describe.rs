//! A change stream's `updateDescription`.
//!
//! ```text
//! {updatedFields: {"a.1": 5}, removedFields: ["b"], truncatedArrays: [], disambiguatedPaths: {}}
//! ```

use std::collections::BTreeSet;

use pulkdb_value::{
    Array, ArrayBuilder, ArrayRef, Document, DocumentBuilder, DocumentRef, Path, Value, ValueRef, doc,
};

use super::edit::{Edit, FieldEdit};
use super::walk::{Part, dotted};

/// What mongod's log entry for a difference holds besides the difference.
const LOG_ENTRY_OVERHEAD: usize = 15;

#[derive(Default)]
struct Description {
    path: Vec<Part>,
    updated: DocumentBuilder,
    removed: ArrayBuilder,
    truncated: ArrayBuilder,
    disambiguated: DocumentBuilder,
}

impl Description {
    fn at(&mut self, part: Part, describe: impl FnOnce(&mut Self)) {
        self.path.push(part);
        describe(self);
        self.path.pop();
    }

    /// The dotted path, noting its parts if the dots alone would mislead.
    fn report_path(&mut self) -> String {
        let text = dotted(&self.path);
        let misleads = |(depth, part): (usize, &Part)| matches!(part, Part::Field(name) if name.contains('.') || depth > 0 && Path::position(name).is_some());
        if self.path.iter().enumerate().any(misleads) {
            let parts = self.path.iter().map(|part| match part {
                Part::Field(name) => Value::String(name.clone()),
                Part::Element(position) => Value::count(*position),
            });
            self.disambiguated.push(&text, parts.collect::<Array>());
        }
        text
    }

    fn update(&mut self, value: ValueRef) {
        let path = self.report_path();
        self.updated.push(&path, value);
    }

    fn remove(&mut self) {
        let path = self.report_path();
        self.removed.push(path);
    }

    fn finish(self) -> Document {
        doc! {
            "updatedFields": self.updated.finish(),
            "removedFields": self.removed.finish(),
            "truncatedArrays": self.truncated.finish(),
            "disambiguatedPaths": self.disambiguated.finish(),
        }
    }

    /// Changed fields come first, then new ones, then changes further down.
    fn fields(&mut self, original: DocumentRef, edits: &[FieldEdit]) {
        let group = |field: &&FieldEdit| match field.position {
            None => 1,
            Some(_) if is_partial(&field.edit) => 2,
            Some(_) => 0,
        };
        let mut edits: Vec<_> = edits.iter().collect();
        edits.sort_by_key(group);
        for field in edits {
            self.at(Part::Field(field.name.clone()), |this| match &field.edit {
                Edit::Remove => this.remove(),
                Edit::Set(value) => this.update(value.as_ref()),
                edit => this.edit(edit, original.get(&field.name)),
            });
        }
    }

    fn edit(&mut self, edit: &Edit, original: ValueRef) {
        match (edit, original) {
            (Edit::Remove, _) => self.update(ValueRef::Null),
            (Edit::Fields(edits), ValueRef::Document(fields)) => self.fields(fields, edits),
            (Edit::Append(values), ValueRef::Array(array)) => {
                for (position, value) in (array.len()..).zip(values) {
                    self.at(Part::Element(position), |this| this.update(value.as_ref()));
                }
            }
            (Edit::Elements(edits), ValueRef::Array(array)) if is_partial(edit) => {
                let items: Vec<_> = array.iter().collect();
                for (position, edit) in &edits.elements {
                    let item = items.get(*position).copied().unwrap_or_default();
                    self.at(Part::Element(*position), |this| match edits.filtered {
                        true => this.update(edit.result(item).or_null().as_ref()),
                        false => this.edit(edit, item),
                    });
                }
            }
            _ => self.update(edit.result(original).as_ref()),
        }
    }

    fn difference(&mut self, difference: &Difference) {
        if let Some(length) = difference.truncated_to {
            let path = self.report_path();
            self.truncated.push(doc! { "field": path, "newSize": Value::count(length) });
        }
        for (part, change) in &difference.changes {
            self.at(part.clone(), |this| match change {
                Change::Removed => this.remove(),
                Change::Updated(value) | Change::Inserted(value) => this.update(*value),
                Change::Within(inner) => this.difference(inner),
            });
        }
    }
}

fn is_partial(edit: &Edit) -> bool {
    match edit {
        Edit::Set(_) | Edit::Remove => false,
        Edit::Append(_) | Edit::Fields(_) => true,
        Edit::Elements(edits) => !edits.filtered || edits.elements.len() == 1,
    }
}

pub(super) fn describe_edits(original: DocumentRef, edits: &[FieldEdit]) -> Document {
    let mut description = Description::default();
    description.fields(original, edits);
    description.finish()
}

/// Describes what an update pipeline changed. `None` when that would take no less room than the
/// new document, which a change stream then reports as a replacement.
pub fn describe_difference(before: &Document, after: &Document) -> Option<Document> {
    let difference = Difference::of_documents(before.as_ref(), after.as_ref());
    (difference.size + LOG_ENTRY_OVERHEAD < after.size()).then(|| {
        let mut description = Description::default();
        description.difference(&difference);
        description.finish()
    })
}

struct Difference<'a> {
    changes: Vec<(Part, Change<'a>)>,
    truncated_to: Option<usize>,
    /// The bytes that mongod's encoding of it takes, which decides whether it is used.
    size: usize,
}

enum Change<'a> {
    Removed,
    Updated(ValueRef<'a>),
    Inserted(ValueRef<'a>),
    Within(Difference<'a>),
}

impl<'a> Change<'a> {
    fn between(before: ValueRef, after: ValueRef<'a>) -> Option<Self> {
        let within = match (before, after) {
            _ if before == after => return None,
            (ValueRef::Document(a), ValueRef::Document(b)) => Some(Difference::of_documents(a, b)),
            (ValueRef::Array(a), ValueRef::Array(b)) => Some(Difference::of_arrays(a, b)),
            _ => None,
        };
        Some(within.filter(|within| within.size < after.size()).map_or(Self::Updated(after), Self::Within))
    }

    /// The section of a document's difference that holds it, and the size of its value there.
    fn encoding(&self) -> (u8, usize) {
        match self {
            Self::Removed => (0, 1),
            Self::Updated(value) => (1, value.size()),
            Self::Inserted(value) => (2, value.size()),
            Self::Within(inner) => (3, inner.size),
        }
    }
}

impl<'a> Difference<'a> {
    /// Fields are paired in order, so one that moved counts as inserted, along with all after it.
    fn of_documents(before: DocumentRef, after: DocumentRef<'a>) -> Self {
        let (mut changes, mut removed) = (Vec::new(), BTreeSet::new());
        let mut rest = after.iter().peekable();
        for (name, old) in before.iter() {
            match rest.next_if(|(next, _)| *next == name) {
                Some((_, new)) => changes.extend(Change::between(old, new).map(|change| (name, change))),
                None => _ = removed.insert(name),
            }
        }
        for (name, new) in rest {
            removed.remove(name);
            changes.push((name, Change::Inserted(new)));
        }
        changes.extend(removed.into_iter().map(|name| (name, Change::Removed)));
        changes.sort_by_key(|(_, change)| change.encoding().0);
        let sections =
            (0..3).filter(|section| changes.iter().any(|(_, change)| change.encoding().0 == *section));
        let entry_size = |(name, change): &(&str, Change)| {
            name.len() + 2 + change.encoding().1 + usize::from(matches!(change, Change::Within(_)))
        };
        let size = 5 + 8 * sections.count() + changes.iter().map(entry_size).sum::<usize>();
        let changes = changes.into_iter().map(|(name, change)| (Part::Field(name.into()), change)).collect();
        Self { changes, truncated_to: None, size }
    }

    fn of_arrays(before: ArrayRef, after: ArrayRef<'a>) -> Self {
        let mut old = before.iter();
        let change = |(position, new)| {
            Change::between(old.next().unwrap_or_default(), new)
                .map(|change| (Part::Element(position), change))
        };
        let changes: Vec<_> = after.iter().enumerate().filter_map(change).collect();
        let truncated_to = old.next().map(|_| after.len());
        let entry_size = |(part, change): &(Part, Change)| part.to_string().len() + 3 + change.encoding().1;
        let size = 9 + truncated_to.map_or(0, |_| 7) + changes.iter().map(entry_size).sum::<usize>();
        Self { changes, truncated_to, size }
    }
}
