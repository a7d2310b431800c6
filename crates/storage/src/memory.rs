//! The store that writes nothing: its trees are the whole database.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::local::{Head, State};
use crate::transaction::Recorded;
use crate::{
    Change, Error, FIRST_ID, OnDurable, Options, Position, Result, Snapshot, Space, Statistics, Store,
    Transaction,
};

const DEFAULT_OPLOG_BYTES: u64 = 64 << 20;

/// Makes an empty store in memory.
pub fn memory(options: Options) -> Arc<dyn Store> {
    let state = State { position: Position::now().advance(0), ..State::default() };
    let history = History { limit: options.oplog_bytes.unwrap_or(DEFAULT_OPLOG_BYTES), ..History::default() };
    Arc::new(Memory { head: Head::new(state, FIRST_ID, Position(0)), history: Mutex::new(history) })
}

struct Memory {
    head: Head,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    changes: VecDeque<Kept>,
    bytes: u64,
    limit: u64,
    /// The position of the last change thrown away.
    start: Position,
}

/// A change in one allocation of its own: the note, then the value.
struct Kept {
    position: Position,
    bytes: Bytes,
    value_start: Option<u32>,
}

impl Kept {
    fn new(position: Position, change: &Recorded) -> Self {
        let bytes = [&change.note[..], change.value.as_deref().unwrap_or_default()].concat().into();
        Self { position, bytes, value_start: change.value.as_ref().map(|_| change.note.len() as u32) }
    }

    fn size(&self) -> u64 {
        (size_of::<Self>() + self.bytes.len()) as u64
    }

    fn to_change(&self) -> Change {
        let mut note = self.bytes.clone();
        let value = self.value_start.map(|start| note.split_off(start as usize));
        Change { position: self.position, note, value }
    }
}

impl History {
    /// Adds the changes of a commit. Room is made first, so the last commit is always kept whole.
    fn append(&mut self, txn: &Transaction, position: Position) {
        while self.bytes > self.limit
            && let Some(oldest) = self.changes.pop_front()
        {
            self.bytes -= oldest.size();
            self.start = oldest.position;
        }
        for (position, change) in position.of_changes(txn.change_count()).zip(txn.recorded()) {
            let kept = Kept::new(position, change);
            self.bytes += kept.size();
            self.changes.push_back(kept);
        }
    }
}

impl Store for Memory {
    fn name(&self) -> &'static str {
        "inMemory"
    }

    fn is_persistent(&self) -> bool {
        false
    }

    fn snapshot(&self) -> Result<Arc<dyn Snapshot>> {
        Ok(self.head.latest())
    }

    fn commit(&self, txn: &Transaction) -> Result<Position> {
        self.head.commit(txn, |position| {
            if txn.change_count() > 0 {
                self.history.lock().append(txn, position);
            }
            Ok(())
        })
    }

    fn allocate(&self, count: u64) -> Result<u64> {
        Ok(self.head.allocate(count))
    }

    fn when_durable(&self, _: Position, done: OnDurable) {
        done(Ok(()));
    }

    fn changes(&self, after: Position, limit: usize) -> Result<Vec<Change>> {
        // A commit is logged a moment before snapshots see it, and must not be reported until they do.
        let visible = self.head.latest().position;
        let history = self.history.lock();
        if after < history.start {
            return Err(Error::HistoryLost);
        }
        let first = history.changes.partition_point(|kept| kept.position <= after);
        let changes = history.changes.range(first..).take_while(|kept| kept.position <= visible);
        Ok(changes.take(limit).map(Kept::to_change).collect())
    }

    fn wait_for_change(&self, after: Position, until: Instant) -> Result<bool> {
        self.head.wait_for_change(after, until)
    }

    fn space_usage(&self, space: Space) -> Result<u64> {
        Ok(self.head.latest().usage(space))
    }

    fn statistics(&self) -> Statistics {
        let cache_bytes = self.head.buffered_bytes() as u64;
        let history = self.history.lock();
        Statistics {
            cache_bytes,
            log_bytes: history.bytes,
            history_start: history.start,
            ..self.head.statistics()
        }
    }

    fn backup(&self, directory: &Path, is_wanted: crate::IsWanted) -> Result<Position> {
        crate::disk::backup(&self.head, directory, is_wanted)
    }

    fn close(&self) -> Result<()> {
        self.head.close();
        Ok(())
    }
}
