//! What the stores in memory and on disk share: the latest state, and the commit that replaces it.

mod conflicts;
mod space_map;
mod state;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::{Condvar, Mutex, RwLock};

use crate::{Error, Position, Result, Statistics, Transaction};
use conflicts::LastWrites;
pub(crate) use space_map::SpaceMap;
pub(crate) use state::State;

/// Readers take the latest state and never wait for a commit. Commits take turns.
pub(crate) struct Head {
    latest: RwLock<Arc<State>>,
    /// Held for the length of a commit. `None` once the store is closed.
    turn: Mutex<Option<LastWrites>>,
    next_id: AtomicU64,
    /// The position of the last recorded change. `None` once the store is closed.
    last_change: Mutex<Option<Position>>,
    changed: Condvar,
    commits: AtomicU64,
    conflicts: AtomicU64,
}

pub(crate) fn closed() -> Error {
    Error::Unavailable("the store is closed".into())
}

impl Head {
    pub fn new(state: State, next_id: u64, last_change: Position) -> Self {
        Self {
            latest: RwLock::new(Arc::new(state)),
            turn: Mutex::new(Some(LastWrites::default())),
            next_id: next_id.into(),
            last_change: Mutex::new(Some(last_change)),
            changed: Condvar::new(),
            commits: 0.into(),
            conflicts: 0.into(),
        }
    }

    pub fn latest(&self) -> Arc<State> {
        self.latest.read().clone()
    }

    pub fn allocate(&self, count: u64) -> u64 {
        self.next_id.fetch_add(count, Relaxed)
    }

    /// Checks for conflicts, has `log` write the commit down under its position, and publishes it.
    pub fn commit(&self, txn: &Transaction, log: impl FnOnce(Position) -> Result<()>) -> Result<Position> {
        let snapshot: &dyn Any = &**txn.snapshot();
        let origin: &State = snapshot
            .downcast_ref()
            .ok_or_else(|| Error::Unavailable("the transaction did not start from this store".into()))?;
        // Declared first so that the old state is freed after the turn has passed on.
        let current;
        let mut turn = self.turn.lock();
        let last_writes = turn.as_mut().ok_or_else(closed)?;
        current = self.latest();
        if current.position != origin.position {
            for edit in txn.edits() {
                if last_writes.conflicts(edit, origin, &current)? {
                    self.conflicts.fetch_add(1, Relaxed);
                    return Err(Error::Conflict);
                }
            }
        }
        if txn.is_empty() {
            return Ok(current.position);
        }

        let position = current.position.advance(txn.change_count());
        log(position)?;
        let mut next = State { position, ..State::clone(&current) };
        for edit in txn.edits().iter().filter(|edit| !edit.changes_nothing()) {
            next.apply(edit, origin);
            last_writes.note(edit, position);
        }
        *self.latest.write() = Arc::new(next);
        self.commits.fetch_add(1, Relaxed);
        if txn.change_count() > 0 {
            *self.last_change.lock() = Some(position);
            drop(turn);
            self.changed.notify_all();
        }
        Ok(position)
    }

    pub fn wait_for_change(&self, after: Position, until: Instant) -> Result<bool> {
        let mut last = self.last_change.lock();
        self.changed.wait_while_until(&mut last, |last| last.is_some_and(|last| last <= after), until);
        Ok(last.ok_or_else(closed)? > after)
    }

    pub fn statistics(&self) -> Statistics {
        Statistics {
            commits: self.commits.load(Relaxed),
            conflicts: self.conflicts.load(Relaxed),
            ..Statistics::default()
        }
    }

    /// Refuses further commits and wakes those who wait for one.
    pub fn close(&self) {
        *self.turn.lock() = None;
        *self.last_change.lock() = None;
        self.changed.notify_all();
    }
}
