//! A snapshot plus private changes, the same for every store.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::tree::{Tree, Value};
use crate::{Direction, EVERYTHING, KeyRange, Position, Result, Snapshot, Space, Totals, Visit};

/// Recorded changes are shared between clones in chunks of this many.
const CHUNK: usize = 64;

/// Reads through its [`Snapshot`] methods see its own writes. A clone is cheap and independent, so it
/// serves as a savepoint.
#[derive(Clone)]
pub struct Transaction {
    snapshot: Arc<dyn Snapshot>,
    /// Sorted by space.
    edits: Vec<Edit>,
    recorded: SmallVec<Arc<Vec<Recorded>>, 1>,
    note_bytes: usize,
}

/// What a transaction does to one space.
#[derive(Clone)]
pub(crate) struct Edit {
    pub space: Space,
    /// The space of the snapshot that lies under `writes`: this one, the one it is a copy of, or none
    /// if it was dropped.
    pub base: Option<Space>,
    pub writes: Tree,
    pub guards: Tree,
    pub totals: Totals,
}

impl Edit {
    pub fn new(space: Space) -> Self {
        let (writes, guards, totals) = Default::default();
        Self { space, base: Some(space), writes, guards, totals }
    }

    /// Whether the space is dropped or replaced by a copy.
    pub fn replaces(&self) -> bool {
        self.base != Some(self.space)
    }

    pub fn changes_nothing(&self) -> bool {
        self.writes.is_empty() && !self.replaces() && self.totals == Totals::default()
    }
}

/// A change on its way to the change log.
#[derive(Clone)]
pub(crate) struct Recorded {
    pub note: Bytes,
    pub value: Option<Bytes>,
}

impl Transaction {
    pub fn new(snapshot: Arc<dyn Snapshot>) -> Self {
        Self { snapshot, edits: Vec::new(), recorded: SmallVec::new(), note_bytes: 0 }
    }

    /// The snapshot that the transaction started from.
    pub fn snapshot(&self) -> &Arc<dyn Snapshot> {
        &self.snapshot
    }

    /// Sets a key. The value is copied, so the buffer it came from is not kept alive.
    pub fn put(&mut self, space: Space, key: &[u8], value: impl AsRef<[u8]>) {
        self.edit_mut(space).writes.insert(key, Value::Borrowed(value.as_ref()));
    }

    pub fn delete(&mut self, space: Space, key: &[u8]) {
        self.edit_mut(space).writes.insert(key, Value::Tombstone);
    }

    /// Makes the commit fail if this key, present or absent, has changed since the snapshot.
    pub fn guard(&mut self, space: Space, key: &[u8]) {
        let guards = &mut self.edit_mut(space).guards;
        if guards.find(key).is_none() {
            guards.insert(key, Value::Borrowed(&[]));
        }
    }

    /// Empties a space and zeroes its totals, along with whatever others commit to it meanwhile.
    pub fn drop_space(&mut self, space: Space) {
        let edit = self.edit_mut(space);
        (edit.base, edit.writes, edit.totals) = Default::default();
    }

    /// Replaces the entries and totals of `to` with those that this transaction now sees in `from`.
    pub fn copy_space(&mut self, from: Space, to: Space) {
        let source = self.edit(from).cloned().unwrap_or_else(|| Edit::new(from));
        let edit = self.edit_mut(to);
        (edit.base, edit.writes, edit.totals) = (source.base, source.writes, source.totals);
    }

    /// Adds to the counters behind [`Snapshot::totals`]. This never causes a conflict.
    pub fn adjust_totals(&mut self, space: Space, entries: i64, bytes: i64) {
        let edit = self.edit_mut(space);
        edit.totals = edit.totals + Totals { entries, bytes };
    }

    /// Adds a change without a value to the change log.
    pub fn record(&mut self, note: Bytes) {
        self.push(Recorded { note, value: None });
    }

    /// Sets a key, and adds a change with the same value to the change log.
    pub fn put_recorded(&mut self, space: Space, key: &[u8], value: Bytes, note: Bytes) {
        self.put(space, key, &value);
        self.push(Recorded { note, value: Some(value) });
    }

    /// Whether a commit would write nothing.
    pub fn is_empty(&self) -> bool {
        self.recorded.is_empty() && self.edits.iter().all(Edit::changes_nothing)
    }

    /// Roughly how many bytes a commit would write.
    pub fn size(&self) -> usize {
        self.note_bytes + self.edits.iter().map(|edit| edit.writes.bytes()).sum::<usize>()
    }

    /// How many changes have been recorded, each of which takes a position.
    pub fn change_count(&self) -> usize {
        self.recorded.last().map_or(0, |last| (self.recorded.len() - 1) * CHUNK + last.len())
    }

    /// The same transaction with each copy spelt out as a drop and puts, for stores whose spaces share nothing.
    pub(crate) fn without_copies(&self) -> Result<Cow<'_, Self>> {
        let mut plain = Cow::Borrowed(self);
        for edit in self.edits.iter().filter(|edit| edit.replaces() && edit.base.is_some()) {
            let (plain, totals) = (plain.to_mut(), self.totals(edit.space)?);
            plain.drop_space(edit.space);
            plain.adjust_totals(edit.space, totals.entries, totals.bytes);
            self.scan(edit.space, EVERYTHING, Direction::Forward, &mut |key, value| {
                plain.put(edit.space, key, value);
                true
            })?;
        }
        Ok(plain)
    }

    pub(crate) fn edits(&self) -> &[Edit] {
        &self.edits
    }

    pub(crate) fn recorded(&self) -> impl Iterator<Item = &Recorded> {
        self.recorded.iter().flat_map(|chunk| chunk.iter())
    }

    fn push(&mut self, change: Recorded) {
        self.note_bytes += change.note.len();
        match self.recorded.last_mut() {
            Some(chunk) if chunk.len() < CHUNK => Arc::make_mut(chunk).push(change),
            _ => self.recorded.push(Arc::new(vec![change])),
        }
    }

    fn edit(&self, space: Space) -> Option<&Edit> {
        self.edits.binary_search_by_key(&space, |edit| edit.space).ok().map(|at| &self.edits[at])
    }

    fn edit_mut(&mut self, space: Space) -> &mut Edit {
        let at = self.edits.binary_search_by_key(&space, |edit| edit.space).unwrap_or_else(|at| {
            self.edits.reserve(8);
            self.edits.insert(at, Edit::new(space));
            at
        });
        &mut self.edits[at]
    }
}

impl Snapshot for Transaction {
    fn position(&self) -> Position {
        self.snapshot.position()
    }

    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Bytes>> {
        let Some(edit) = self.edit(space) else { return self.snapshot.get(space, key) };
        match (edit.writes.get(key), edit.base) {
            (Some(written), _) => Ok(written),
            (None, Some(base)) => self.snapshot.get(base, key),
            (None, None) => Ok(None),
        }
    }

    fn get_many(&self, space: Space, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>> {
        let Some(edit) = self.edit(space) else { return self.snapshot.get_many(space, keys) };
        let below = match edit.base {
            Some(base) => self.snapshot.get_many(base, keys)?,
            None => vec![None; keys.len()],
        };
        Ok(keys.iter().zip(below).map(|(key, below)| edit.writes.get(key).unwrap_or(below)).collect())
    }

    fn prefetch(&self, space: Space, keys: &[&[u8]]) -> Result<()> {
        self.snapshot.prefetch(space, keys)
    }

    fn prefetch_ranges(&self, space: Space, ranges: &[KeyRange]) -> Result<()> {
        self.snapshot.prefetch_ranges(space, ranges)
    }

    fn scan(&self, space: Space, range: KeyRange, direction: Direction, visit: &mut Visit) -> Result<()> {
        let Some(edit) = self.edit(space) else { return self.snapshot.scan(space, range, direction, visit) };
        let below = |visit: &mut Visit| {
            edit.base.map_or(Ok(()), |base| self.snapshot.scan(base, range, direction, visit)).map(|()| 0)
        };
        edit.writes.scan_over(range, direction, visit, below).map(drop)
    }

    fn totals(&self, space: Space) -> Result<Totals> {
        let Some(edit) = self.edit(space) else { return self.snapshot.totals(space) };
        let below = edit.base.map(|base| self.snapshot.totals(base)).transpose()?;
        Ok(below.unwrap_or_default() + edit.totals)
    }
}
