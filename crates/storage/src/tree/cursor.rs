//! Walking a tree in order, alone or over the layers below it.

use std::ops::{Bound, Range};

use smallvec::SmallVec;

use super::{Branch, Node, Tree, Value, Values, compare};
use crate::{Direction, EVERYTHING, KeyRange, Result, Visit};

/// Yields the entries of a range, tombstones included.
pub(crate) struct Cursor<'a> {
    range: KeyRange<'a>,
    forward: bool,
    /// The branches above the current leaf, each with the child taken.
    path: SmallVec<(&'a Branch, usize), 6>,
    /// The current leaf, or `None` at the end.
    values: Option<Values<'a>>,
    /// The entries of the current leaf still to come. Empty only at the end.
    left: Range<usize>,
    skipped: usize,
}

impl Tree {
    pub fn entries(&self) -> Cursor<'_> {
        Cursor::new(self, EVERYTHING, Direction::Forward)
    }

    /// Scans this tree laid over the entries that `below` scans. Both return the number of tombstones
    /// that they stepped over.
    pub fn scan_over(
        &self,
        range: KeyRange,
        direction: Direction,
        visit: &mut Visit,
        below: impl FnOnce(&mut Visit) -> Result<usize>,
    ) -> Result<usize> {
        if self.is_empty() {
            return below(visit);
        }
        let mut cursor = Cursor::new(self, range, direction);
        let mut next = cursor.key();
        if next.is_none() {
            return below(visit);
        }
        let mut going = true;
        let skipped = below(&mut |key, value| {
            while let Some(own) = next {
                let order = if cursor.forward { compare(own, key) } else { compare(key, own) };
                if order.is_gt() {
                    break;
                }
                going = cursor.emit(visit);
                next = cursor.key();
                if !going || order.is_eq() {
                    return going;
                }
            }
            going = visit(key, value);
            going
        })?;
        while going && cursor.values.is_some() {
            going = cursor.emit(visit);
        }
        Ok(skipped + cursor.skipped)
    }
}

impl<'a> Cursor<'a> {
    fn new(tree: &'a Tree, range: KeyRange<'a>, direction: Direction) -> Self {
        let forward = direction == Direction::Forward;
        let mut cursor = Self { range, forward, path: SmallVec::new(), values: None, left: 0..0, skipped: 0 };
        if let Some(root) = &tree.root {
            cursor.descend(root, if forward { range.0 } else { range.1 });
            cursor.settle();
        }
        cursor
    }

    /// The key that comes next.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.values.as_ref().map(|values| values.leaf.key(self.at()))
    }

    #[inline]
    fn at(&self) -> usize {
        if self.forward { self.left.start } else { self.left.end - 1 }
    }

    /// Visits the next entry, unless it is a tombstone, and says whether to go on.
    #[inline]
    fn emit(&mut self, visit: &mut Visit) -> bool {
        let at = self.at();
        let Some(values) = &mut self.values else { return false };
        let value = values.get(at);
        self.skipped += usize::from(value.is_none());
        let going = value.is_none_or(|value| visit(values.leaf.key(at), value));
        self.step();
        going
    }

    #[inline]
    fn step(&mut self) {
        if self.forward {
            self.left.start += 1;
        } else {
            self.left.end -= 1;
        }
        if self.left.is_empty() {
            self.settle();
        }
    }

    fn descend(&mut self, mut node: &'a Node, from: Bound<&[u8]>) {
        loop {
            match node {
                Node::Branch(branch) => {
                    let at = match from {
                        Bound::Included(key) | Bound::Excluded(key) => branch.separators.count_through(key),
                        Bound::Unbounded if self.forward => 0,
                        Bound::Unbounded => branch.children.len() - 1,
                    };
                    self.path.push((branch, at));
                    node = &branch.children[at];
                }
                Node::Leaf(leaf) => {
                    self.left = leaf.within(self.range);
                    if if self.forward { self.left.end < leaf.len() } else { self.left.start > 0 } {
                        // The range ends in this leaf.
                        self.path.clear();
                    }
                    self.values = Some(Values::of(leaf));
                    return;
                }
            }
        }
    }

    /// Moves on to a leaf with entries left, if there is one.
    fn settle(&mut self) {
        while self.left.is_empty() {
            let Some((branch, at)) = self.path.pop() else {
                self.values = None;
                return;
            };
            let at = if self.forward { at + 1 } else { at.wrapping_sub(1) };
            if let Some(child) = branch.children.get(at) {
                self.path.push((branch, at));
                self.descend(child, Bound::Unbounded);
                self.values.iter().for_each(|values| values.leaf.warm());
            }
        }
    }
}

impl<'a> Iterator for Cursor<'a> {
    type Item = (&'a [u8], Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let leaf = self.values.as_ref()?.leaf;
        let at = self.at();
        self.step();
        Some((leaf.key(at), leaf.value(at)))
    }
}
