//! The immutable state of a store after some commit. It is its own snapshot.

use bytes::Bytes;

use super::SpaceMap;
use crate::transaction::Edit;
use crate::tree::Tree;
use crate::{Direction, KeyRange, Position, Result, Snapshot, Space, Totals, Visit};

/// The size at which [`Layers::recent`] is folded into the delta.
const MAX_RECENT_BYTES: usize = 2 << 10;

#[derive(Clone, Default)]
pub(crate) struct State {
    pub position: Position,
    pub spaces: SpaceMap<Layers>,
}

/// The contents of one space, newest layer first.
#[derive(Clone, Default)]
pub(crate) struct Layers {
    /// The last few writes. Some snapshot always shares the delta, so writing to it means copying a
    /// path; gathering writes in one small leaf lets dozens of commits share that cost.
    pub recent: Tree,
    pub delta: Tree,
    pub totals: Totals,
    /// The commit that first wrote to the space, which tells it from a dropped one of the same number.
    pub created: Position,
    pub changed: Position,
}

impl Layers {
    /// The entry for a key in memory, as [`Tree::get`] gives it.
    pub fn buffered(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.recent.get(key).or_else(|| self.delta.get(key))
    }

    pub fn buffered_bytes(&self) -> usize {
        self.recent.bytes() + self.delta.bytes()
    }

    fn write(&mut self, writes: &Tree) {
        if self.recent.bytes() + writes.bytes() <= MAX_RECENT_BYTES {
            self.recent.absorb(writes, true);
        } else {
            self.delta.absorb(&std::mem::take(&mut self.recent), false);
            self.delta.absorb(writes, false);
        }
    }
}

impl State {
    /// Applies the edit of the commit at `self.position`, whose snapshot was `origin`.
    pub fn apply(&mut self, edit: &Edit, origin: &State) {
        let below = if edit.replaces() {
            edit.base
                .and_then(|base| origin.spaces.get(base))
                .map(|copy| Layers { created: self.position, ..copy.clone() })
        } else {
            self.spaces.get(edit.space).cloned()
        };
        if below.is_none() && edit.writes.is_empty() && edit.totals == Totals::default() {
            return self.spaces.set(edit.space, None);
        }
        let mut layers = below.unwrap_or_else(|| Layers { created: self.position, ..Layers::default() });
        layers.write(&edit.writes);
        layers.totals = layers.totals + edit.totals;
        layers.changed = self.position;
        self.spaces.set(edit.space, Some(layers));
    }
}

impl Snapshot for State {
    fn position(&self) -> Position {
        self.position
    }

    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.spaces.get(space).and_then(|layers| layers.buffered(key)).flatten())
    }

    fn scan(&self, space: Space, range: KeyRange, direction: Direction, visit: &mut Visit) -> Result<()> {
        let Some(layers) = self.spaces.get(space) else { return Ok(()) };
        layers.recent.scan_over(range, direction, visit, |visit| {
            layers.delta.scan_over(range, direction, visit, |_| Ok(()))
        })
    }

    fn totals(&self, space: Space) -> Result<Totals> {
        Ok(self.spaces.get(space).map(|layers| layers.totals).unwrap_or_default())
    }
}
