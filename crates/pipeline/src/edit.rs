//! Rebuilding a document around one changed path.

use pulkdb_expression::check_nesting;
use pulkdb_value::{
    Document, DocumentBuilder, DocumentRef, Element, Path, Result, ToValueRef, Value, ValueRef,
};

/// A copy with `value` at `path`, or without the path if the value is missing. Whatever is not a
/// document on the way is replaced by one.
pub(crate) fn set_path(document: &Document, path: &Path, value: impl ToValueRef) -> Document {
    let value = value.to_value_ref();
    let mut out = DocumentBuilder::with_capacity(document.size() + path.as_str().len() + value.size() + 8);
    write_path(&mut out, document.elements(), path, 0, value);
    out.finish()
}

/// Writes `fields` with `value` at the parts of `path` from `at` on.
pub(crate) fn write_path<'a>(
    out: &mut DocumentBuilder,
    fields: impl Iterator<Item = Element<'a>>,
    path: &Path,
    at: usize,
    value: ValueRef,
) {
    let name = path.part(at);
    let write = |out: &mut DocumentBuilder, old: ValueRef| match old {
        _ if at + 1 == path.depth() => _ = out.push(name, value),
        ValueRef::Document(inner) => {
            out.push_document(name, |out| write_path(out, inner.elements(), path, at + 1, value));
        }
        _ => out.push_document(name, |out| write_path(out, Document::new().elements(), path, at + 1, value)),
    };
    let mut written = false;
    for field in fields {
        if !written && field.is_named(name) {
            write(out, field.value());
            written = true;
        } else {
            out.push_element(field);
        }
    }
    if !written {
        write(out, ValueRef::Missing);
    }
}

/// The top-level fields that later stages read. A stage that copies its rows leaves the others behind.
/// There are fewer than 32.
#[derive(Clone, Default)]
pub(crate) struct Carried(pub Option<Vec<Box<str>>>);

impl Carried {
    #[inline]
    pub fn fields<'a>(&'a self, document: &'a Document) -> impl Iterator<Item = Element<'a>> {
        // A bit for each name not met yet. Once there is none, the rest of the document is not read.
        let mut awaited = self.0.as_ref().map_or(1, |names| (1u32 << names.len()) - 1);
        let mut fields = document.elements();
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let Some(names) = &self.0 else { return fields.next() };
                while awaited != 0 {
                    let field = fields.next()?;
                    if let Some(at) = names.iter().position(|name| field.is_named(name)) {
                        awaited &= !(1 << at);
                        return Some(field);
                    }
                }
                None
            },
        )
    }

    pub fn trim(&self, document: Document) -> Document {
        if self.0.is_some() { self.fields(&document).collect() } else { document }
    }
}

/// A copy with `value` at `path` as `$addFields` puts it there: in every element of an array on the way.
pub(crate) fn add_field(document: &Document, path: &Path, value: ValueRef) -> Result<Document> {
    /// `used` grows with each copy of the value.
    fn below(old: ValueRef, path: &Path, at: usize, value: ValueRef, used: &mut usize) -> Result<Value> {
        Ok(match old {
            _ if at == path.depth() => {
                *used += value.size() + path.as_str().len();
                check_nesting(ADDING, *used, ValueRef::Null).map(|()| value.to_value())?
            }
            ValueRef::Array(items) => Value::Array(
                items.iter().map(|item| below(item, path, at, value, used)).collect::<Result<_>>()?,
            ),
            _ => {
                let fields = old.as_document().map(DocumentRef::to_document).unwrap_or_default();
                fields
                    .with(path.part(at), below(fields.get_ref(path.part(at)), path, at + 1, value, used)?)
                    .into()
            }
        })
    }
    const ADDING: &str = "$setWindowFields";
    check_nesting(ADDING, document.size(), value)?;
    let name = path.part(0);
    Ok(match path.depth() {
        1 => document.with(name, value),
        _ => document.with(name, below(document.get_ref(name), path, 1, value, &mut document.size())?),
    })
}
