//! Writing a tree of pages from left to right, out of new entries and the untouched parts of an old tree.

use std::mem::{replace, take};
use std::ops::Range;

use super::{Access, PAGE_BYTES, PageRef, Pages, Root};
use crate::tree::{Cursor, Leaf, Tree, Value, compare, separator};
use crate::{Direction, EVERYTHING, Result, Snapshot, Space};

pub(crate) struct Builder<'a> {
    pages: &'a Pages,
    /// How the new pages enter the cache.
    access: Access,
    /// The pages being filled, from the leaves up.
    levels: Vec<Level>,
    /// The last key written to a leaf, unless an old page has been reused since.
    last_key: Option<Vec<u8>>,
    /// The stored length of the tree so far.
    bytes: u64,
}

#[derive(Default)]
struct Level {
    /// A full page, held back so that a small remainder can join it.
    full: Option<Leaf>,
    filling: Leaf,
    filling_bytes: usize,
}

impl Level {
    fn is_empty(&self) -> bool {
        self.full.is_none() && self.filling.len() == 0
    }

    fn is_sparse(&self) -> bool {
        self.full.is_none() && (1..PAGE_BYTES / 4).contains(&self.filling_bytes)
    }
}

impl<'a> Builder<'a> {
    fn new(pages: &'a Pages, access: Access, bytes: u64) -> Self {
        Self { pages, access, levels: Vec::new(), last_key: None, bytes }
    }

    /// The tree that is `old` with `writes` applied. The pages that it no longer needs go to `replaced`.
    pub fn merge(
        pages: &'a Pages,
        old: Option<Root>,
        writes: &Tree,
        replaced: &mut Vec<Range<u64>>,
    ) -> Result<Option<Root>> {
        let mut builder = Self::new(pages, Access::Pass, old.map_or(0, |old| old.bytes));
        let mut writes = writes.entries();
        match old {
            Some(old) => builder.rewrite(old.page, None, &mut writes, replaced)?,
            None => writes.try_for_each(|(key, value)| builder.add(0, key, value))?,
        }
        builder.finish()
    }

    /// A new tree with what a snapshot holds in one space. An error from `check` stops the work.
    pub fn copy(
        pages: &'a Pages,
        snapshot: &dyn Snapshot,
        space: Space,
        check: impl Fn() -> Result<()>,
    ) -> Result<Option<Root>> {
        let mut builder = Self::new(pages, Access::Uncached, 0);
        let mut outcome = Ok(());
        snapshot.scan(space, EVERYTHING, Direction::Forward, &mut |key, value| {
            outcome = check().and_then(|()| builder.add(0, key, Value::Borrowed(&value)));
            outcome.is_ok()
        })?;
        outcome.and_then(|()| builder.finish())
    }

    /// Adds the entries of an old page, merged with the writes that come before `end`.
    fn rewrite(
        &mut self,
        page: PageRef,
        end: Option<&[u8]>,
        writes: &mut Cursor,
        replaced: &mut Vec<Range<u64>>,
    ) -> Result<()> {
        let node = self.pages.load(page, Access::Pass)?;
        replaced.push(page.ids());
        self.bytes = self.bytes.saturating_sub(page.len.into());
        if page.height == 0 {
            // Its successor is about to need the room.
            self.pages.forget(page.id);
            let mut at = 0;
            while let Some((key, value)) = next_before(writes, end) {
                let found = node.search(key);
                let (Ok(until) | Err(until)) = found;
                (at..until).try_for_each(|at| self.add(0, node.key(at), node.value(at)))?;
                self.add(0, key, value)?;
                at = until + usize::from(found.is_ok());
            }
            return (at..node.len()).try_for_each(|at| self.add(0, node.key(at), node.value(at)));
        }
        for at in 0..node.len() {
            let child = self.pages.child(page, &node, at)?;
            let end = (at + 1 < node.len()).then(|| node.key(at + 1)).or(end);
            // A page left nearly empty takes in its neighbour, unless that is one large value.
            let sparse = self.levels.iter().take(page.height.into()).any(Level::is_sparse);
            if has_before(writes, end) || sparse && child.len as usize <= 2 * PAGE_BYTES {
                self.rewrite(child, end, writes, replaced)?;
            } else {
                (0..page.height).try_for_each(|height| self.flush(height))?;
                self.last_key = None;
                self.link(node.key(at), child)?;
            }
        }
        Ok(())
    }

    fn link(&mut self, key: &[u8], child: PageRef) -> Result<()> {
        let mut link = Vec::with_capacity(16);
        child.encode(&mut link);
        self.add(child.height + 1, key, Value::Borrowed(&link))
    }

    #[inline]
    fn add(&mut self, height: u8, key: &[u8], value: Value) -> Result<()> {
        let Some(contents) = value.bytes() else { return Ok(()) };
        let bytes = Leaf::bytes_for(key, contents);
        if self.levels.len() <= height.into() {
            self.levels.resize_with(usize::from(height) + 1, Level::default);
        }
        // A large value gets a leaf to itself, so that its neighbours come and go without it.
        if height == 0 && bytes >= PAGE_BYTES {
            self.flush(0)?;
            let mut page = Leaf::default();
            page.push(key, value);
            return self.write(0, page);
        }
        let level = &mut self.levels[usize::from(height)];
        // A cached page that shared the delta's values would keep the allocator from freeing those around them.
        level.filling.push_inline(key, contents);
        level.filling_bytes += bytes;
        if level.filling_bytes >= PAGE_BYTES && level.filling.len() > 1 {
            let next =
                Leaf::with_capacity(level.filling.len() + 8, level.filling.packed_bytes() + PAGE_BYTES / 8);
            level.filling_bytes = 0;
            if let Some(earlier) = level.full.replace(replace(&mut level.filling, next)) {
                self.write(height, earlier)?;
            }
        }
        Ok(())
    }

    /// Writes out what one level holds.
    fn flush(&mut self, height: u8) -> Result<()> {
        let Some(level) = self.levels.get_mut(usize::from(height)) else { return Ok(()) };
        let Level { mut full, mut filling, filling_bytes } = take(level);
        if let Some(full) = full.as_mut().filter(|_| filling_bytes < PAGE_BYTES / 2) {
            let rest = take(&mut filling);
            (0..rest.len())
                .for_each(|at| full.push_inline(rest.key(at), rest.value(at).bytes().unwrap_or_default()));
        }
        full.into_iter()
            .chain([filling])
            .filter(|page| page.len() > 0)
            .try_for_each(|page| self.write(height, page))
    }

    fn write(&mut self, height: u8, mut page: Leaf) -> Result<()> {
        let mut key = page.key(0);
        if height == 0
            && let Some(previous) = self.last_key.replace(page.key(page.len() - 1).to_vec())
        {
            key = separator(&previous, key);
        }
        let key = key.to_vec();
        page.shrink();
        let page = self.pages.store(page, height, self.access)?;
        self.bytes += u64::from(page.len);
        self.link(&key, page)
    }

    fn finish(mut self) -> Result<Option<Root>> {
        let mut height = 0;
        while let [level, above @ ..] = &self.levels[usize::from(height)..] {
            if height > 0
                && level.full.is_none()
                && level.filling.len() == 1
                && above.iter().all(Level::is_empty)
            {
                let page = self.pages.child(PageRef { id: 0, len: 0, height }, &level.filling, 0)?;
                return Ok(Some(Root { page, bytes: self.bytes }));
            }
            self.flush(height)?;
            height += 1;
        }
        Ok(None)
    }
}

fn has_before(writes: &Cursor, end: Option<&[u8]>) -> bool {
    writes.key().is_some_and(|key| end.is_none_or(|end| compare(key, end).is_lt()))
}

fn next_before<'a>(writes: &mut Cursor<'a>, end: Option<&[u8]>) -> Option<(&'a [u8], Value<'a>)> {
    if has_before(writes, end) { writes.next() } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cached_page_shares_only_a_value_that_fills_it() -> Result<()> {
        let directory = tempfile::tempdir().unwrap();
        let pages = Pages::new(directory.path().join("pages"), 0);
        pages.cache_within(16 << 20, 0);
        for (len, is_shared) in [(2000, false), (PAGE_BYTES, true)] {
            let value = bytes::Bytes::from(vec![7; len]);
            let mut builder = Builder::new(&pages, Access::Pass, 0);
            builder.add(0, b"key", Value::Shared(&value))?;
            let page = pages.load(builder.finish()?.unwrap().page, Access::Lookup)?;
            assert_eq!((page.value(0).bytes(), value.is_unique()), (Some(&value[..]), !is_shared));
        }
        Ok(())
    }
}
