//! Walks an update's tree over a document and collects the edits.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;

use pulkdb_value::{
    ArrayRef, Code, Collation, Context, DocumentRef, Error, MAX_DOCUMENT_SIZE, MAX_STORED_DEPTH, Result, Str,
    ValueRef, bail, ensure, error,
};
use smallvec::SmallVec;

use super::array_filters::ArrayFilters;
use super::edit::{ArrayEdit, Edit, FieldEdit};
use super::modifier::Modifier;
use super::storable;
use super::tree::{Conflict, FieldName, Fields, Target};

const MAX_BACKFILL: usize = 1_500_000;
/// Up to this many names, comparing each with every field beats searching for each field.
const FEW_NAMES: usize = 8;

/// What a path leads to.
#[derive(Clone, Copy)]
pub(super) enum Slot<'a> {
    Present(ValueRef<'a>),
    /// Nothing, but the path can be created.
    Absent,
    /// The first `depth` parts lead to a value that cannot hold the next one.
    Blocked {
        depth: usize,
        value: ValueRef<'a>,
    },
}

#[derive(Clone)]
pub(super) enum Part {
    Field(Str),
    Element(usize),
}

impl std::fmt::Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Field(name) => f.write_str(name),
            Self::Element(position) => position.fmt(f),
        }
    }
}

pub(super) struct Walk<'a> {
    pub root: DocumentRef<'a>,
    pub collation: Option<&'a Collation>,
    pub array_filters: &'a ArrayFilters,
    /// What `$` stands for.
    pub position: Option<usize>,
    pub inserting: bool,
    pub cx: &'a Context,
    /// Where the walk is.
    pub path: SmallVec<Part, 4>,
    /// About how many bytes the edits so far write.
    pub written: usize,
}

pub(super) fn dotted(path: &[Part]) -> String {
    let mut text = String::new();
    for (at, part) in path.iter().enumerate() {
        _ = write!(text, "{}{part}", if at == 0 { "" } else { "." });
    }
    text
}

impl<'a> Walk<'a> {
    pub fn new(root: DocumentRef<'a>, array_filters: &'a ArrayFilters, cx: &'a Context) -> Self {
        let path = SmallVec::new();
        Self { root, collation: None, array_filters, position: None, inserting: false, cx, path, written: 0 }
    }

    pub fn run(&mut self, target: &Target) -> Result<Vec<FieldEdit>> {
        match self.visit(target, Slot::Present(ValueRef::Document(self.root)))? {
            Some(Edit::Fields(edits)) => Ok(edits),
            _ => Ok(Vec::new()),
        }
    }

    pub fn dotted(&self) -> String {
        dotted(&self.path)
    }

    /// The last part of the path.
    pub fn name(&self) -> String {
        self.path.last().map(Part::to_string).unwrap_or_default()
    }

    /// The document's `_id` as messages show it.
    pub fn id(&self, if_missing: &str) -> String {
        match self.root.get("_id") {
            ValueRef::Missing => if_missing.to_owned(),
            id => format!("_id: {id}"),
        }
    }

    fn is_in_id(&self) -> bool {
        matches!(self.path.first(), Some(Part::Field(name)) if name.as_bytes() == b"_id")
    }

    fn descend(&mut self, part: Part, target: &Target, slot: Slot) -> Result<Option<Edit>> {
        self.cx.check()?;
        self.path.push(part);
        let edit = self.visit(target, slot)?;
        self.path.pop();
        Ok(edit)
    }

    fn visit(&mut self, target: &Target, slot: Slot) -> Result<Option<Edit>> {
        match (target, slot) {
            (Target::Modify(modifier), _) => self.modify(modifier, slot),
            (Target::Fields(fields), Slot::Present(ValueRef::Array(array))) => {
                self.in_array(&*self.resolve_positional(fields)?, array)
            }
            (Target::Fields(fields), _) => self.in_document(&*self.resolve_positional(fields)?, slot),
            (Target::Elements(targets), Slot::Present(ValueRef::Array(array))) => {
                self.filtered(targets, array)
            }
            (Target::Elements(_), Slot::Present(value)) => {
                bail!(
                    Code::BadValue,
                    "Cannot apply array updates to non-array element {}: {value}",
                    self.name()
                )
            }
            (Target::Elements(_), _) => bail!(
                Code::BadValue,
                "The path '{}' must exist in the document in order to apply array updates.",
                self.dotted()
            ),
        }
    }

    fn modify(&mut self, modifier: &Modifier, slot: Slot) -> Result<Option<Edit>> {
        let Some(edit) = modifier.apply(self, slot)? else { return Ok(None) };
        match slot {
            Slot::Blocked { depth, value } => bail!(
                Code::PathNotViable,
                "Cannot create field '{}' in element {{{}: {value}}}",
                self.path[depth],
                self.path[depth - 1]
            ),
            Slot::Present(_) if self.is_in_id() => bail!(
                Code::ImmutableField,
                "Performing an update on the path '{}' would modify the immutable field '_id'",
                self.dotted()
            ),
            _ => {}
        }
        let (values, depth) = match &edit {
            Edit::Set(value) => (std::slice::from_ref(value), self.path.len()),
            Edit::Append(values) => (&values[..], self.path.len() + 1),
            _ => return Ok(Some(edit)),
        };
        for value in values {
            storable::check_nesting(value.as_ref(), MAX_STORED_DEPTH.checked_sub(depth))?;
            self.count_written(value.size())?;
        }
        Ok(Some(edit))
    }

    /// Stops an update that repeats a value across an array before it builds a huge document.
    fn count_written(&mut self, bytes: usize) -> Result<()> {
        self.written += bytes + 2;
        if self.written > MAX_DOCUMENT_SIZE { Err(storable::too_large(self.inserting)) } else { Ok(()) }
    }

    fn resolve_positional<'t>(&self, fields: &'t Fields) -> Result<Cow<'t, Fields>> {
        let Some(target) = &fields.positional else { return Ok(Cow::Borrowed(fields)) };
        let Some(position) = self.position else {
            bail!(Code::BadValue, "The positional operator did not find the match needed from the query.");
        };
        let mut resolved = Fields { named: fields.named.clone(), positional: None };
        resolved
            .add(FieldName::new(&position.to_string()), target.clone())
            .map_err(|at| self.conflict(at))?;
        Ok(Cow::Owned(resolved))
    }

    fn conflict(&self, at: Conflict) -> Error {
        error!(Code::ConflictingUpdateOperators, "Update created a conflict at '{}.{at}'", self.dotted())
    }

    fn in_document(&mut self, fields: &Fields, slot: Slot) -> Result<Option<Edit>> {
        let (document, otherwise) = match slot {
            Slot::Present(ValueRef::Document(document)) => (Some(document), Slot::Absent),
            Slot::Present(value) => (None, Slot::Blocked { depth: self.path.len(), value }),
            missing => (None, missing),
        };
        let mut edits = Vec::new();
        for ((name, target), found) in fields.named.iter().zip(locate(fields, document)) {
            let slot = found.map_or(otherwise, |(_, value)| Slot::Present(value));
            if let Some(edit) = self.descend(Part::Field(name.text.clone()), target, slot)? {
                self.count_written(found.map_or(name.text.len(), |_| 0))?;
                edits.push(FieldEdit { name: name.text.clone(), position: found.map(|(at, _)| at), edit });
                if let (None, Some(document), true) = (found, document, self.is_in_id()) {
                    return Err(self.id_extended(&Edit::Fields(edits), ValueRef::Document(document)));
                }
            }
        }
        Ok((!edits.is_empty()).then_some(Edit::Fields(edits)))
    }

    fn id_extended(&self, edit: &Edit, original: ValueRef) -> Error {
        let (path, name, value) = (self.dotted(), self.name(), edit.result(original));
        error!(
            Code::ImmutableField,
            "Updating the path '{path}' to {name}: {value} would modify the immutable field '_id'"
        )
    }

    fn in_array(&mut self, fields: &Fields, array: ArrayRef) -> Result<Option<Edit>> {
        let (original, items) = (ValueRef::Array(array), array.as_document().elements().collect::<Vec<_>>());
        let mut length = items.len();
        let mut edit = ArrayEdit::default();
        for (name, target) in &fields.named {
            let is_digits = name.text.bytes().all(|byte| byte.is_ascii_digit());
            let Some(position) = name.text.parse::<usize>().ok().filter(|_| is_digits) else {
                self.name_in_array(&name.text, target, array, &edit)?;
                continue;
            };
            let slot = items.get(position).map_or(Slot::Absent, |item| Slot::Present(item.value()));
            let Some(change) = self.descend(Part::Element(position), target, slot)? else { continue };
            let padding = position.saturating_sub(length);
            ensure!(padding <= MAX_BACKFILL, 34, "can't backfill more than {MAX_BACKFILL} elements");
            self.count_written(3 * padding)?;
            length = length.max(position + 1);
            // Leading zeros can name an element twice, or out of order.
            match edit.elements.binary_search_by_key(&position, |(at, _)| *at) {
                Ok(_) => return Err(self.conflict(Conflict(vec![position.to_string()]))),
                Err(at) => edit.elements.insert(at, (position, change)),
            }
        }
        let edit = (!edit.elements.is_empty()).then_some(Edit::Elements(edit));
        match edit {
            Some(edit) if self.is_in_id() => Err(self.id_extended(&edit, original)),
            edit => Ok(edit),
        }
    }

    /// A name that is no position changes nothing in an array, but some operators fail on it.
    fn name_in_array(
        &mut self,
        name: &Str,
        target: &Target,
        array: ArrayRef,
        so_far: &ArrayEdit,
    ) -> Result<()> {
        let depth = self.path.len();
        let mut visit = |array: ArrayRef| {
            self.path.truncate(depth);
            self.descend(
                Part::Field(name.clone()),
                target,
                Slot::Blocked { depth, value: ValueRef::Array(array) },
            )
        };
        // The message shows the array with the edits so far.
        visit(array).map(drop).map_err(|fault| visit(so_far.result(array).as_ref()).err().unwrap_or(fault))
    }

    /// Applies `$[]` and `$[identifier]` to each element that their filters select.
    fn filtered(&mut self, targets: &BTreeMap<String, Target>, array: ArrayRef) -> Result<Option<Edit>> {
        let mut elements = Vec::new();
        for (position, item) in array.iter().enumerate() {
            let mut selected: Option<Cow<Target>> = None;
            for (identifier, target) in targets {
                self.cx.check()?;
                if !self.array_filters.selects(identifier, item, self.collation, self.cx)? {
                    continue;
                }
                match &mut selected {
                    None => selected = Some(Cow::Borrowed(target)),
                    Some(first) => {
                        let merged = first.to_mut().merge(target.clone());
                        merged.map_err(|at| self.conflict(at.under(position)))?
                    }
                }
            }
            if let Some(target) = selected
                && let Some(edit) = self.descend(Part::Element(position), &target, Slot::Present(item))?
            {
                elements.push((position, edit));
            }
        }
        Ok((!elements.is_empty())
            .then_some(Edit::Elements(ArrayEdit { elements, filtered: array.iter().nth(1).is_some() })))
    }
}

/// The position and value of each named field, in one pass over the document.
fn locate<'a>(
    fields: &Fields,
    document: Option<DocumentRef<'a>>,
) -> SmallVec<Option<(usize, ValueRef<'a>)>, FEW_NAMES> {
    let names: SmallVec<&FieldName, FEW_NAMES> = fields.named.keys().collect();
    let mut found = SmallVec::from_elem(None, names.len());
    let mut wanted = names.len();
    for (position, element) in document.into_iter().flat_map(DocumentRef::elements).enumerate() {
        let at = match names.len() {
            ..=FEW_NAMES => names.iter().position(|name| element.name().as_bytes() == name.text.as_bytes()),
            _ => names.binary_search(&&FieldName::new(element.name())).ok(),
        };
        if let Some(vacant @ None) = at.map(|at| &mut found[at]) {
            *vacant = Some((position, element.value()));
            wanted -= 1;
            if wanted == 0 {
                break;
            }
        }
    }
    found
}
