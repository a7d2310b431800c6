//! What a document must satisfy after an update: its `_id`, its size, its depth and its `$` fields.

use pulkdb_value::{
    Code, Document, DocumentBuilder, DocumentRef, Error, MAX_DOCUMENT_SIZE, MAX_STORED_DEPTH, ObjectId,
    Result, Type, ValueRef, bail, check_depth, ensure, equal, error, time,
};

pub(super) fn too_large(inserting: bool) -> Error {
    let subject = if inserting { "Document to upsert" } else { "Resulting document after update" };
    error!(Code::BSONObjectTooLarge, "{subject} is larger than {MAX_DOCUMENT_SIZE}")
}

pub(super) fn check_size(document: Document, inserting: bool) -> Result<Document> {
    if document.size() > MAX_DOCUMENT_SIZE { Err(too_large(inserting)) } else { Ok(document) }
}

/// `levels` is how many more the value may add; `None` when its place is already too deep.
pub(super) fn check_nesting(value: ValueRef, levels: Option<usize>) -> Result<()> {
    if levels.is_some_and(|levels| check_depth(value, levels)) { Ok(()) } else { Err(too_deep()) }
}

fn too_deep() -> Error {
    error!(Code::Overflow, "Document exceeds maximum nesting depth of {MAX_STORED_DEPTH}")
}

/// Refuses the chosen fields if they start with `$`, unless they form a DBRef.
pub(super) fn check_dollar_fields(
    document: DocumentRef,
    prefix: &str,
    chosen: impl Fn(&str) -> bool,
) -> Result<()> {
    let mut previous = "";
    let mut fields = document.iter().peekable();
    while let Some((name, value)) = fields.next() {
        if name.starts_with('$') && chosen(name) {
            let fault = match (name, value.kind()) {
                ("$ref" | "$db", kind) if kind != Type::String => {
                    Some(format!("The DBRef {name} field must be a String, not a {kind}"))
                }
                ("$ref", _) => (fields.peek().is_none_or(|(next, _)| *next != "$id"))
                    .then(|| "The DBRef $ref field must be followed by a $id field".to_owned()),
                ("$id" | "$db", _) => {
                    let before = if name == "$id" { "$ref" } else { "$id" };
                    (previous != before).then(|| {
                        format!("Found {name} field without a {before} before it, which is invalid.")
                    })
                }
                _ => bail!(
                    Code::DollarPrefixedFieldName,
                    "The dollar ($) prefixed field '{name}' in '{prefix}{name}' is not allowed in the context of an \
                     update's replacement document. Consider using an aggregation pipeline with $replaceWith."
                ),
            };
            fault.map_or(Ok(()), |fault| Err(error!(Code::InvalidDBRef, "{fault}")))?;
        }
        previous = name;
    }
    Ok(())
}

fn check_id(id: ValueRef) -> Result<()> {
    let kind = id.kind();
    let allowed = !matches!(kind, Type::Array | Type::Regex | Type::Undefined);
    ensure!(allowed, Code::InvalidIdField, "The '_id' value cannot be of type {kind}");
    check_names_within(id, "_id")
}

fn check_names_within(value: ValueRef, path: &str) -> Result<()> {
    let Some(fields) = value.as_document().or(value.as_array().map(|array| array.as_document())) else {
        return Ok(());
    };
    check_dollar_fields(fields, &format!("{path}."), |_| true)?;
    fields.iter().try_for_each(|(name, value)| check_names_within(value, &format!("{path}.{name}")))
}

/// `document` behind `id`, without an `_id` of its own.
fn with_leading_id(id: ValueRef, document: &Document, stamp_time: bool) -> Document {
    let mut out = DocumentBuilder::with_capacity(document.size() + id.size() + 5);
    out.push("_id", id);
    for element in document.elements().filter(|element| !element.is_named("_id")) {
        match element.value() {
            ValueRef::Timestamp(0) if stamp_time => {
                out.push(element.name(), ValueRef::Timestamp(time::next_timestamp()))
            }
            _ => out.push_element(element),
        };
    }
    out.finish()
}

/// Checks a document that a client inserts, and gives it a leading `_id`. With `stamp_time`, a
/// top-level `Timestamp(0, 0)` becomes the present.
pub fn finish_insert(document: &Document, stamp_time: bool) -> Result<Document> {
    let (mut id, mut untouched) = (None, !document.is_empty());
    for (at, element) in document.elements().enumerate() {
        if element.is_named("_id") {
            let first = id.replace(element.value()).is_none();
            ensure!(first, Code::BadValue, "can't have multiple _id fields in one document");
        } else if at == 0 || stamp_time && matches!(element.value(), ValueRef::Timestamp(0)) {
            untouched = false;
        }
    }
    let id = id.unwrap_or_else(|| ValueRef::ObjectId(ObjectId::generate()));
    check_id(id).map_err(|fault| match fault.message().split('\'').nth(1) {
        Some(name) if fault.code() == Code::DollarPrefixedFieldName => {
            error!(
                fault.code(),
                "_id fields may not contain '$'-prefixed fields: {name} is not valid for storage."
            )
        }
        _ => fault,
    })?;
    // mongod reports the size as sent, if that is already too large.
    let sent = Some(document.size()).filter(|size| *size > MAX_DOCUMENT_SIZE);
    let document = if untouched { document.clone() } else { with_leading_id(id, document, stamp_time) };
    ensure!(
        document.size() <= MAX_DOCUMENT_SIZE,
        Code::BSONObjectTooLarge,
        "object to insert too large. size in bytes: {}, max size: {MAX_DOCUMENT_SIZE}",
        sent.unwrap_or(document.size())
    );
    ensure!(
        check_depth(ValueRef::Document(document.as_ref()), MAX_STORED_DEPTH),
        Code::Overflow,
        "cannot insert document because it exceeds {MAX_STORED_DEPTH} levels of nesting"
    );
    Ok(document)
}

/// Checks the document that an upsert is about to insert, and gives it a leading `_id`.
pub fn finish_upsert(document: &Document) -> Result<Document> {
    let id = match document.get_ref("_id") {
        ValueRef::Missing => ValueRef::ObjectId(ObjectId::generate()),
        given => given,
    };
    check_id(id)?;
    check_size(with_leading_id(id, document, false), true)
}

/// Checks a whole new version of `original`, as a replacement or an update pipeline makes, and
/// gives it the original's `_id` if it has none. `stamp_time` is as in [`finish_insert`].
pub fn finish_replacement(original: &Document, replacement: &Document, stamp_time: bool) -> Result<Document> {
    let (old, new) = (original.get_ref("_id"), replacement.get_ref("_id"));
    check_id(new)?;
    check_nesting(ValueRef::Document(replacement.as_ref()), Some(MAX_STORED_DEPTH))?;
    ensure!(
        old.is_missing() || new.is_missing() || equal(old, new, None),
        Code::ImmutableField,
        "After applying the update, the (immutable) field '_id' was found to have been altered to _id: {new}"
    );
    let id = if new.is_missing() { old } else { new };
    check_size(with_leading_id(id, replacement, stamp_time), old.is_missing())
}
