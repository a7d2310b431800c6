//! What the stores in memory and on disk share: the latest state, and the commit that replaces it.

mod conflicts;
mod space_map;
mod state;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use crate::{Error, Position, Result, Statistics, Transaction};
use conflicts::LastWrites;
pub(crate) use space_map::SpaceMap;
pub(crate) use state::{Layers, State};

/// About 20 µs.
const SPINS: usize = 1000;

/// Readers take the latest state and never wait for a commit. Commits take turns.
pub(crate) struct Head {
    latest: RwLock<Arc<State>>,
    /// Held for the length of a commit.
    turn: Mutex<LastWrites>,
    closed: AtomicBool,
    /// As in the latest state, for those who look on every commit.
    delta_bytes: AtomicUsize,
    buffered_bytes: AtomicUsize,
    next_id: AtomicU64,
    /// The position of the last recorded change.
    last_change: Mutex<Position>,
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
            delta_bytes: state.delta_bytes.into(),
            buffered_bytes: state.buffered_bytes().into(),
            latest: RwLock::new(Arc::new(state)),
            turn: Mutex::default(),
            closed: false.into(),
            next_id: next_id.into(),
            last_change: Mutex::new(last_change),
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
        let mut last_writes = self.take_turn();
        self.ensure_open()?;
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
        self.publish(next);
        self.commits.fetch_add(1, Relaxed);
        if txn.change_count() > 0 {
            *self.last_change.lock() = position;
            drop(last_writes);
            self.changed.notify_all();
        }
        Ok(position)
    }

    /// A commit is over sooner than a sleeping thread can be woken, so it pays to spin for a while.
    fn take_turn(&self) -> MutexGuard<'_, LastWrites> {
        for _ in 0..SPINS {
            if let Some(turn) = self.turn.try_lock() {
                return turn;
            }
            std::hint::spin_loop();
        }
        self.turn.lock()
    }

    /// Changes how the latest state is held, between two commits. What it holds must stay the same.
    pub fn rearrange<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let current;
        let _turn = self.turn.lock();
        current = self.latest();
        let mut next = State::clone(&current);
        let outcome = change(&mut next);
        self.publish(next);
        outcome
    }

    fn publish(&self, state: State) {
        self.delta_bytes.store(state.delta_bytes, Relaxed);
        self.buffered_bytes.store(state.buffered_bytes(), Relaxed);
        let state = Arc::new(state);
        *self.latest.write() = state;
    }

    pub fn delta_bytes(&self) -> usize {
        self.delta_bytes.load(Relaxed)
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes.load(Relaxed)
    }

    pub fn last_change(&self) -> Position {
        *self.last_change.lock()
    }

    pub fn wait_for_change(&self, after: Position, until: Instant) -> Result<bool> {
        let mut last = self.last_change.lock();
        self.changed.wait_while_until(&mut last, |last| *last <= after && !self.closed.load(Relaxed), until);
        self.ensure_open().map(|()| *last > after)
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
        let _locks = (self.turn.lock(), self.last_change.lock());
        self.closed.store(true, Relaxed);
        self.changed.notify_all();
    }

    pub fn ensure_open(&self) -> Result<()> {
        if self.closed.load(Relaxed) { Err(closed()) } else { Ok(()) }
    }
}
