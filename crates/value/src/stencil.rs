//! Making many documents that differ only in the value at one path.

use bytes::BytesMut;

use crate::document::length_at;
use crate::{Document, Element, Path, ValueRef};

/// Documents are made side by side in buffers of this size.
const BUFFER_SIZE: usize = 8 << 10;

/// A document with a hole in the place of one value.
#[derive(Default)]
pub struct Stencil {
    bytes: Vec<u8>,
    /// Where the documents around the hole start.
    around: Vec<usize>,
    /// Where the hole's type goes, and its value.
    type_at: usize,
    hole: usize,
    buffer: BytesMut,
}

impl Stencil {
    /// Starts again with these fields, and returns the value that it cut out of them. If that is missing, there
    /// is no hole to fill.
    #[inline]
    pub fn cut<'a>(&mut self, fields: impl Iterator<Item = Element<'a>>, path: &Path) -> ValueRef<'a> {
        self.bytes.clear();
        self.around.clear();
        self.copy(fields, path).map_or(ValueRef::Missing, Element::value)
    }

    fn copy<'a>(&mut self, fields: impl Iterator<Item = Element<'a>>, path: &Path) -> Option<Element<'a>> {
        let (start, name) = (self.bytes.len(), path.part(self.around.len()));
        self.around.push(start);
        self.bytes.extend_from_slice(&[0; 4]);
        let mut found = None;
        for field in fields {
            if found.is_some() || !field.is_named(name) {
                self.bytes.extend_from_slice(field.raw);
                continue;
            }
            self.type_at = self.bytes.len();
            self.bytes.extend_from_slice(&field.raw[..field.value_at]);
            self.hole = self.bytes.len();
            found = Some(match self.around.len() == path.depth() {
                true => Some(field),
                false => field.as_document().and_then(|inner| self.copy(inner.elements(), path)),
            });
        }
        self.bytes.push(0);
        let size = (self.bytes.len() - start) as u32;
        self.bytes[start..start + 4].copy_from_slice(&size.to_le_bytes());
        found.flatten()
    }

    /// The document with the value of `element` in the hole.
    #[inline]
    pub fn fill(&mut self, element: Element) -> Document {
        let value = &element.raw[element.value_at..];
        let (out, size) = (&mut self.buffer, self.bytes.len() + value.len());
        if out.capacity() < size {
            out.reserve(size.max(BUFFER_SIZE));
        }
        out.extend_from_slice(&self.bytes[..self.hole]);
        out.extend_from_slice(value);
        out.extend_from_slice(&self.bytes[self.hole..]);
        out[self.type_at] = element.raw[0];
        for &start in &self.around {
            let size = (length_at(&self.bytes, start) + value.len()) as u32;
            out[start..start + 4].copy_from_slice(&size.to_le_bytes());
        }
        Document(out.split().freeze())
    }
}
