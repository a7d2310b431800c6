//! Follows a dotted path through documents and arrays, trying each value that it reaches.

use std::cell::RefCell;

use pulkdb_value::{ArrayRef, DocumentRef, Path, Result, Value, ValueRef};

use super::{Matcher, Predicate};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arrays {
    /// An array at the path's end is tried element by element, then as a whole.
    Expand,
    /// It is only tried as a whole.
    Whole,
    /// Only its elements are tried.
    Elements,
    /// Any array along the path is a match.
    Match,
}

/// What is done with each value, until it says true.
pub(super) trait Probe {
    fn arrays(&self) -> Arrays;
    fn test(&self, matcher: &Matcher, value: ValueRef) -> Result<bool>;
}

impl Probe for Predicate {
    #[inline]
    fn arrays(&self) -> Arrays {
        match self {
            Self::Size(_) | Self::ElemMatchObject(_) | Self::ElemMatchValue(_) => Arrays::Whole,
            Self::ExprCompare(..) => Arrays::Match,
            _ => Arrays::Expand,
        }
    }

    #[inline]
    fn test(&self, matcher: &Matcher, value: ValueRef) -> Result<bool> {
        matcher.test(self, value)
    }
}

struct Collector(RefCell<Vec<Value>>, Arrays);

impl Probe for Collector {
    fn arrays(&self) -> Arrays {
        self.1
    }

    fn test(&self, _: &Matcher, value: ValueRef) -> Result<bool> {
        self.0.borrow_mut().push(value.to_value());
        Ok(false)
    }
}

impl Matcher<'_> {
    /// The values at the end of `path`, with missing for each document that lacks it.
    pub fn reached(&self, path: &Path, fields: DocumentRef, arrays: Arrays) -> Result<Vec<Value>> {
        let collector = Collector(RefCell::default(), arrays);
        self.in_document(path, 0, &collector, fields)?;
        Ok(collector.0.into_inner())
    }

    /// Follows `path` from its part `at`.
    #[inline]
    pub(super) fn in_document(
        &self,
        path: &Path,
        at: usize,
        probe: &impl Probe,
        fields: DocumentRef,
    ) -> Result<bool> {
        self.in_value(path, at + 1, probe, fields.get(path.part(at)))
    }

    /// `value` is what the parts before `next` led to.
    pub(super) fn in_value(
        &self,
        path: &Path,
        next: usize,
        probe: &impl Probe,
        value: ValueRef,
    ) -> Result<bool> {
        match value {
            ValueRef::Array(_) if probe.arrays() == Arrays::Match => Ok(true),
            ValueRef::Array(array) if next == path.depth() => self.at_array(probe, array),
            ValueRef::Array(array) => self.through_array(path, next, probe, array),
            _ if next == path.depth() => probe.test(self, value),
            ValueRef::Document(fields) => self.in_document(path, next, probe, fields),
            _ => probe.test(self, ValueRef::Missing),
        }
    }

    /// The path ends at an array: its elements count, then the array as a whole.
    fn at_array(&self, probe: &impl Probe, array: ArrayRef) -> Result<bool> {
        Ok(probe.arrays() != Arrays::Whole && self.find_element(array, |item| probe.test(self, item))?
            || probe.arrays() != Arrays::Elements && probe.test(self, ValueRef::Array(array))?)
    }

    /// The path goes on past an array: into each document in it, and into the element that a
    /// numeric part names. Other elements give nothing, not even missing.
    fn through_array(&self, path: &Path, next: usize, probe: &impl Probe, array: ArrayRef) -> Result<bool> {
        if path.suffix(next).is_empty() {
            return self.at_array(probe, array);
        }
        let named = Path::position(path.part(next));
        self.any(array.iter().enumerate(), |(position, item)| {
            if let ValueRef::Document(fields) = item
                && self.in_document(path, next, probe, fields)?
            {
                self.position.set(Some(position));
                return Ok(true);
            }
            match item {
                _ if named != Some(position) => Ok(false),
                _ if next + 1 == path.depth() => probe.test(self, item),
                ValueRef::Document(fields) => self.in_document(path, next + 1, probe, fields),
                ValueRef::Array(inner) => self.through_array(path, next + 1, probe, inner),
                _ => Ok(false),
            }
        })
    }

    #[inline]
    pub(super) fn find_element(
        &self,
        array: ArrayRef,
        test: impl Fn(ValueRef) -> Result<bool>,
    ) -> Result<bool> {
        self.any(array.iter().enumerate(), |(position, item)| {
            let before = self.position.get();
            let found = test(item)?;
            self.position.set(if found { Some(position) } else { before });
            Ok(found)
        })
    }
}
