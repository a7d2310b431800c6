//! The changes to one document, worked out before any byte is written.
//!
//! Writing copies whatever an edit does not touch as raw bytes. The same edit is what a change
//! stream's `updateDescription` is made from.

use pulkdb_value::{
    Array, ArrayBuilder, ArrayRef, Document, DocumentBuilder, DocumentRef, Str, Value, ValueRef,
};
use smallvec::SmallVec;

pub(super) enum Edit {
    Set(Value),
    /// Removes a field, or sets an element to null.
    Remove,
    /// Adds to the end of an array.
    Append(Vec<Value>),
    /// Changes inside a document, which is created if it is missing.
    Fields(Vec<FieldEdit>),
    Elements(ArrayEdit),
}

pub(super) struct FieldEdit {
    pub name: Str,
    /// The position among the document's fields; `None` for a new field.
    pub position: Option<usize>,
    pub edit: Edit,
}

#[derive(Default)]
pub(super) struct ArrayEdit {
    /// By ascending position. Nulls fill any gap past the end.
    pub elements: Vec<(usize, Edit)>,
    /// Picked by `$[]` or `$[id]` from several elements. A description then gives the one that changed
    /// as a whole, or the whole array if more did.
    pub filtered: bool,
}

/// `original` with the edits made.
pub(super) fn edited(original: DocumentRef, edits: &[FieldEdit], growth: usize) -> Document {
    let mut out = DocumentBuilder::with_capacity(original.as_bytes().len() + growth);
    write_fields(&mut out, Some(original), edits);
    out.finish()
}

impl ArrayEdit {
    pub fn result(&self, original: ArrayRef) -> Array {
        let mut out = ArrayBuilder::new();
        write_elements(&mut out, original, &self.elements);
        out.finish()
    }
}

impl Edit {
    /// The value that this edit makes of `original`.
    pub fn result(&self, original: ValueRef) -> Value {
        let mut out = DocumentBuilder::new();
        self.write_field(&mut out, "", original);
        out.finish().get("")
    }

    fn write_field(&self, out: &mut DocumentBuilder, name: &str, original: ValueRef) {
        match self {
            Self::Set(value) => _ = out.push(name, value),
            Self::Remove => {}
            Self::Fields(edits) => {
                out.push_document(name, |out| write_fields(out, original.as_document(), edits))
            }
            Self::Append(_) | Self::Elements(_) => {
                out.push_array(name, |out| self.write_array(out, original))
            }
        }
    }

    fn write_element(&self, out: &mut ArrayBuilder, original: ValueRef) {
        match self {
            Self::Set(value) => _ = out.push(value),
            Self::Remove => _ = out.push(ValueRef::Null),
            Self::Fields(edits) => out.push_document(|out| write_fields(out, original.as_document(), edits)),
            Self::Append(_) | Self::Elements(_) => out.push_array(|out| self.write_array(out, original)),
        }
    }

    fn write_array(&self, out: &mut ArrayBuilder, original: ValueRef) {
        let empty = Array::new();
        let original = original.as_array().unwrap_or(empty.as_ref());
        match self {
            Self::Append(values) => out.start_with(original).extend(values),
            Self::Elements(edit) => write_elements(out, original, &edit.elements),
            _ => {}
        }
    }
}

fn write_fields(out: &mut DocumentBuilder, original: Option<DocumentRef>, edits: &[FieldEdit]) {
    let mut in_place: SmallVec<&FieldEdit, 8> = edits.iter().filter(|edit| edit.position.is_some()).collect();
    in_place.sort_unstable_by_key(|edit| edit.position);
    let mut in_place = in_place.into_iter().peekable();
    for (position, element) in original.into_iter().flat_map(DocumentRef::elements).enumerate() {
        match in_place.next_if(|field| field.position == Some(position)) {
            Some(field) => field.edit.write_field(out, element.name(), element.value()),
            None => _ = out.push_element(element),
        }
    }
    for field in edits.iter().filter(|field| field.position.is_none()) {
        field.edit.write_field(out, &field.name, ValueRef::Missing);
    }
}

fn write_elements(out: &mut ArrayBuilder, original: ArrayRef, edits: &[(usize, Edit)]) {
    let mut edits = edits.iter().peekable();
    for (position, element) in original.as_document().elements().enumerate() {
        match edits.next_if(|(at, _)| *at == position) {
            Some((_, edit)) => edit.write_element(out, element.value()),
            None => _ = out.push_element(element),
        }
    }
    for (position, edit) in edits {
        out.extend(std::iter::repeat_n(ValueRef::Null, position - out.len()));
        edit.write_element(out, ValueRef::Missing);
    }
}
