//! Reading a tree of pages. A branch has an entry for each child: the least key that belongs there,
//! and the child's [`PageRef`].

use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;

use super::{Access, PageRef, Pages};
use crate::disk::codec::Reader;
use crate::tree::{Leaf, Values};
use crate::{Direction, Error, KeyRange, Result, Visit};

/// A scan that has read this many leaves is a long one.
const SHORT_SCAN_LEAVES: usize = 4;

fn child_for(branch: &Leaf, key: &[u8]) -> usize {
    branch.count_through(key).saturating_sub(1)
}

struct Scan<'a, 'v> {
    pages: &'a Pages,
    range: KeyRange<'a>,
    forward: bool,
    visit: &'a mut Visit<'v>,
    leaves: usize,
}

impl Pages {
    pub(super) fn child(&self, parent: PageRef, branch: &Leaf, at: usize) -> Result<PageRef> {
        let child = branch.value(at).bytes().and_then(|bytes| PageRef::decode(&mut Reader(bytes)));
        child
            .filter(|child| child.height == parent.height - 1)
            .ok_or_else(|| self.damage(parent, "has a bad link"))
    }

    /// The leaf where a key belongs.
    pub fn leaf_for(&self, mut page: PageRef, key: &[u8]) -> Result<Arc<Leaf>> {
        loop {
            let node = self.load(page, Access::Lookup)?;
            if page.height == 0 {
                return Ok(node);
            }
            page = self.child(page, &node, child_for(&node, key))?;
        }
    }

    pub fn get(&self, root: PageRef, key: &[u8]) -> Result<Option<Bytes>> {
        let leaf = self.leaf_for(root, key)?;
        Ok(leaf.search(key).ok().and_then(|at| Values::of(&leaf).get(at)))
    }

    pub fn scan(
        &self,
        root: PageRef,
        range: KeyRange,
        direction: Direction,
        visit: &mut Visit,
    ) -> Result<()> {
        Scan { pages: self, range, forward: direction == Direction::Forward, visit, leaves: 0 }
            .page(root)
            .map(drop)
    }

    /// Lists the pages of a tree without reading its leaves.
    pub fn list(&self, page: PageRef, found: &mut impl FnMut(PageRef)) -> Result<()> {
        found(page);
        if page.height > 0 {
            let branch = self.load(page, Access::Pass)?;
            (0..branch.len()).try_for_each(|at| self.list(self.child(page, &branch, at)?, found))?;
        }
        Ok(())
    }

    /// Reads every page from the disk and checks that the keys are in order and within `bounds`. Adds what
    /// is wrong to `problems`, and returns the number of entries that can be read.
    pub fn verify(&self, page: PageRef, bounds: (&[u8], Option<&[u8]>), problems: &mut Vec<Error>) -> u64 {
        let mut verify = || {
            let node = self.load(page, Access::Uncached)?;
            let keys = (0..node.len()).map(|at| node.key(at));
            if node.key(0) < bounds.0 || !keys.chain(bounds.1).is_sorted_by(|a, b| a < b) {
                return Err(self.damage(page, "has keys out of order"));
            }
            if page.height == 0 {
                return Ok(node.len() as u64);
            }
            let children = (0..node.len()).map(|at| {
                let end = (at + 1 < node.len()).then(|| node.key(at + 1)).or(bounds.1);
                Ok(self.verify(self.child(page, &node, at)?, (node.key(at), end), problems))
            });
            children.sum()
        };
        verify().unwrap_or_else(|problem| {
            problems.push(problem);
            0
        })
    }
}

impl Scan<'_, '_> {
    /// Returns whether the scan goes on.
    fn page(&mut self, page: PageRef) -> Result<bool> {
        let long = page.height == 0 && self.leaves >= SHORT_SCAN_LEAVES;
        let node = self.pages.load(page, if long { Access::Pass } else { Access::Lookup })?;
        if page.height == 0 {
            if long {
                node.warm();
            }
            self.leaves += 1;
            let mut values = Values::of(&node);
            let mut entries = node.within(self.range);
            while let Some(at) = if self.forward { entries.next() } else { entries.next_back() } {
                if let Some(value) = values.get(at)
                    && !(self.visit)(node.key(at), value)
                {
                    return Ok(false);
                }
            }
            return Ok(true);
        }
        let edge = |bound, unbounded| match bound {
            Bound::Included(key) | Bound::Excluded(key) => child_for(&node, key),
            Bound::Unbounded => unbounded,
        };
        let mut children = edge(self.range.0, 0)..=edge(self.range.1, node.len() - 1);
        while let Some(at) = if self.forward { children.next() } else { children.next_back() } {
            if !self.page(self.pages.child(page, &node, at)?)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
