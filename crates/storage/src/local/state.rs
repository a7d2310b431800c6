//! The immutable state of a store after some commit. It is its own snapshot.

use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;

use super::SpaceMap;
use crate::disk::{Generation, Root};
use crate::transaction::Edit;
use crate::tree::{Tree, look_up_each, warm};
use crate::{Direction, KeyRange, Position, Result, Snapshot, Space, Totals, Visit};

/// The size at which [`Layers::recent`] is folded into the delta.
const MAX_RECENT_BYTES: usize = 2 << 10;

#[derive(Clone, Default)]
pub(crate) struct State {
    pub position: Position,
    pub spaces: SpaceMap<Layers>,
    /// The pages under the roots. A store in memory has none.
    pub generation: Option<Arc<Generation>>,
    /// The sum of [`Layers::delta_bytes`].
    pub delta_bytes: usize,
    pub frozen_bytes: usize,
}

/// The contents of one space, newest layer first. In memory, only the first two are used.
#[derive(Clone, Default)]
pub(crate) struct Layers {
    /// The last few writes. Some snapshot always shares the delta, so writing to it means copying a
    /// path; gathering writes in one small leaf lets dozens of commits share that cost.
    pub recent: Tree,
    pub delta: Tree,
    /// What a checkpoint is merging into the pages.
    pub frozen: Tree,
    pub root: Option<Root>,
    pub totals: Totals,
    /// The commit that first wrote to the space, which tells it from a dropped one of the same number.
    pub created: Position,
    pub changed: Position,
}

impl Layers {
    /// The entry for a key in memory, as [`Tree::get`] gives it.
    fn buffered(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.recent.get(key).or_else(|| self.delta.get(key)).or_else(|| self.frozen.get(key))
    }

    fn delta_bytes(&self) -> usize {
        self.recent.bytes() + self.delta.bytes()
    }

    fn write(&mut self, writes: &Tree) {
        if self.recent.bytes() + writes.bytes() <= MAX_RECENT_BYTES {
            self.recent.absorb(writes, true);
        } else {
            self.fold(writes);
        }
    }

    /// Moves the recent writes, and then `writes`, into the delta.
    fn fold(&mut self, writes: &Tree) {
        let has_more_below = !self.frozen.is_empty() || self.root.is_some();
        self.delta.absorb(&take(&mut self.recent), has_more_below);
        self.delta.absorb(writes, has_more_below);
    }
}

impl State {
    /// Applies the edit of the commit at `self.position`, whose snapshot was `origin`.
    pub fn apply(&mut self, edit: &Edit, origin: &State) {
        let below = if edit.replaces() {
            let source = edit.base.and_then(|base| origin.spaces.get(base));
            source.map(|source| Layers { created: self.position, ..source.clone() })
        } else {
            self.spaces.get(edit.space).cloned()
        };
        if below.is_none() && edit.writes.is_empty() && edit.totals == Totals::default() {
            return self.set(edit.space, None);
        }
        let mut layers = below.unwrap_or_else(|| Layers { created: self.position, ..Layers::default() });
        layers.write(&edit.writes);
        layers.totals = layers.totals + edit.totals;
        layers.changed = self.position;
        self.set(edit.space, Some(layers));
    }

    fn set(&mut self, space: Space, layers: Option<Layers>) {
        let sizes = |layers: Option<&Layers>| {
            layers.map_or((0, 0), |layers| (layers.delta_bytes(), layers.frozen.bytes()))
        };
        let (old, new) = (sizes(self.spaces.get(space)), sizes(layers.as_ref()));
        self.delta_bytes = self.delta_bytes + new.0 - old.0;
        self.frozen_bytes = self.frozen_bytes + new.1 - old.1;
        self.spaces.set(space, layers);
    }

    /// Makes every write so far part of the frozen layer, which holds some already if a checkpoint failed.
    pub fn freeze(&mut self) {
        for (space, layers) in self.spaces.clone().entries() {
            if layers.delta_bytes() > 0 {
                let mut layers = layers.clone();
                layers.fold(&Tree::default());
                match take(&mut layers.delta) {
                    delta if layers.frozen.is_empty() => layers.frozen = delta,
                    delta => layers.frozen.absorb(&delta, true),
                }
                self.set(space, Some(layers));
            }
        }
    }

    /// Replaces the frozen layer of a space with the pages that now hold it, unless it was dropped meanwhile.
    pub fn thaw(&mut self, space: Space, created: Position, root: Option<Root>) {
        if let Some(layers) = self.spaces.get(space)
            && layers.created == created
            && (layers.root != root || !layers.frozen.is_empty())
        {
            self.set(space, Some(Layers { frozen: Tree::default(), root, ..layers.clone() }));
        }
    }

    /// All the entries in memory, frozen or not.
    pub fn buffered_bytes(&self) -> usize {
        self.delta_bytes + self.frozen_bytes
    }

    pub fn usage(&self, space: Space) -> u64 {
        self.spaces.get(space).map_or(0, |layers| {
            (layers.delta_bytes() + layers.frozen.bytes()) as u64 + layers.root.map_or(0, |root| root.bytes)
        })
    }

    /// Whether a key holds something else here than in `other`.
    pub fn differs(&self, other: &State, space: Space, key: &[u8]) -> Result<bool> {
        if let (Some(ours), Some(theirs)) = (self.spaces.get(space), other.spaces.get(space))
            && ours.root == theirs.root
            && ours.buffered(key) == theirs.buffered(key)
        {
            return Ok(false);
        }
        Ok(self.get(space, key)? != other.get(space, key)?)
    }
}

impl Snapshot for State {
    fn position(&self) -> Position {
        self.position
    }

    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Bytes>> {
        let Some(layers) = self.spaces.get(space) else { return Ok(None) };
        match (layers.buffered(key), layers.root, &self.generation) {
            (None, Some(root), Some(generation)) => generation.pages.get(root.page, key),
            (buffered, ..) => Ok(buffered.flatten()),
        }
    }

    fn get_many(&self, space: Space, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>> {
        /// As much of a value as a reader is likely to want first.
        const WARMED: usize = 512;
        /// The values keep their pages in memory.
        const PAGE_BYTES: usize = 2 << 20;
        let mut answers = vec![None; keys.len()];
        if let Some(layers) = self.spaces.get(space) {
            [&layers.recent, &layers.delta, &layers.frozen]
                .into_iter()
                .try_for_each(|tree| tree.get_each(keys, &mut answers))?;
            if let Some((root, generation)) = layers.root.zip(self.generation.as_ref()) {
                let leaf_for = |key: &[u8]| generation.pages.leaf_for(root.page, key);
                let done = look_up_each(keys, &mut answers, Some(PAGE_BYTES), leaf_for)?;
                answers.truncate(done);
            }
        }
        answers.iter().flatten().flatten().for_each(|value: &Bytes| warm(&value[..value.len().min(WARMED)]));
        Ok(answers.into_iter().map(Option::flatten).collect())
    }

    fn scan(&self, space: Space, range: KeyRange, direction: Direction, visit: &mut Visit) -> Result<()> {
        let Some(layers) = self.spaces.get(space) else { return Ok(()) };
        let pages = |visit: &mut Visit| match (layers.root, &self.generation) {
            (Some(root), Some(generation)) => {
                generation.pages.scan(root.page, range, direction, visit).map(|()| 0)
            }
            _ => Ok(0),
        };
        let frozen = |visit: &mut Visit| layers.frozen.scan_over(range, direction, visit, pages);
        let delta = |visit: &mut Visit| layers.delta.scan_over(range, direction, visit, frozen);
        let skipped = layers.recent.scan_over(range, direction, visit, delta)?;
        if let Some(generation) = &self.generation {
            generation.schedule.skipped(skipped);
        }
        Ok(())
    }

    fn generation(&self) -> u64 {
        self.generation.as_ref().map_or(0, |generation| generation.number)
    }

    fn totals(&self, space: Space) -> Result<Totals> {
        Ok(self.spaces.get(space).map(|layers| layers.totals).unwrap_or_default())
    }
}
