//! Dotted field paths.

use std::fmt;
use std::sync::Arc;

use crate::{DocumentRef, Element, ValueRef};

/// A path such as `items.0.price`, split once. Cloning is cheap.
///
/// Any text is a path here: filters, updates and expressions each refuse their own bad names.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path {
    text: Arc<str>,
    /// Where each part but the last ends; empty, and so unallocated, for a top-level field.
    dots: Option<Arc<[usize]>>,
}

impl Path {
    pub fn new(text: &str) -> Self {
        let dots = text.contains('.').then(|| text.match_indices('.').map(|(at, _)| at).collect());
        Self { text: text.into(), dots }
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The number of parts, at least one.
    #[inline]
    pub fn depth(&self) -> usize {
        self.dots().len() + 1
    }

    #[inline]
    fn dots(&self) -> &[usize] {
        self.dots.as_deref().unwrap_or(&[])
    }

    #[inline]
    fn start(&self, index: usize) -> usize {
        if index == 0 { 0 } else { self.dots()[index - 1] + 1 }
    }

    #[inline]
    fn end(&self, index: usize) -> usize {
        self.dots().get(index).copied().unwrap_or(self.text.len())
    }

    #[inline]
    pub fn part(&self, index: usize) -> &str {
        if self.dots.is_none() { &self.text } else { &self.text[self.start(index)..self.end(index)] }
    }

    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator + Clone {
        (0..self.depth()).map(|index| self.part(index))
    }

    /// The first `depth` parts, still dotted.
    pub fn prefix(&self, depth: usize) -> &str {
        if depth == 0 { "" } else { &self.text[..self.end(depth - 1)] }
    }

    /// The parts from `index` on, still dotted.
    pub fn suffix(&self, index: usize) -> &str {
        if index < self.depth() { &self.text[self.start(index)..] } else { "" }
    }

    pub fn join(&self, rest: &str) -> Self {
        Self::new(&format!("{self}.{rest}"))
    }

    /// Whether `other` is this path or lies under it.
    pub fn contains(&self, other: &Path) -> bool {
        other.text.strip_prefix(&*self.text).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Whether either path contains the other.
    pub fn overlaps(&self, other: &Path) -> bool {
        self.contains(other) || other.contains(self)
    }

    /// The array position that a part names: digits with no leading zero.
    pub fn position(part: &str) -> Option<usize> {
        let canonical =
            part.bytes().all(|byte| byte.is_ascii_digit()) && (part == "0" || !part.starts_with('0'));
        if canonical { part.parse().ok() } else { None }
    }

    /// Follows the path through documents only; an array or a scalar on the way gives missing.
    #[inline]
    pub fn get<'a>(&self, document: DocumentRef<'a>) -> ValueRef<'a> {
        self.element(document).map_or(ValueRef::Missing, Element::value)
    }

    /// As [`Path::get`], with the field still encoded.
    #[inline(always)]
    pub fn element<'a>(&self, mut document: DocumentRef<'a>) -> Option<Element<'a>> {
        let mut start = 0;
        for &dot in self.dots() {
            document = document.element(&self.text[start..dot])?.as_document()?;
            start = dot + 1;
        }
        document.element(&self.text[start..])
    }
}

impl From<&str> for Path {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Path {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(f)
    }
}
