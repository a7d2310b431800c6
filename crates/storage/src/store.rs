//! The contract that every store keeps.

use std::any::Any;
use std::ops::{Add, Bound};
use std::path::Path;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use bytes::Bytes;

use crate::{Error, Result, Transaction};

/// Names one ordered set of keys. A space needs no creating: it is empty until written.
pub type Space = u64;

/// The first id that [`Store::allocate`] hands out. Lower numbers are free for fixed spaces.
pub const FIRST_ID: u64 = 1024;

pub type KeyRange<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

pub const EVERYTHING: KeyRange<'static> = (Bound::Unbounded, Bound::Unbounded);

/// Takes a key and its value, and says whether the scan goes on.
pub type Visit<'a> = dyn FnMut(&[u8], Bytes) -> bool + 'a;

/// Long work asks this as it goes, and gives up with [`Error::Stopped`] on a no.
pub type IsWanted<'a> = &'a dyn Fn() -> bool;

pub type OnDurable = Box<dyn FnOnce(Result<()>) + Send>;

/// A point in the order of commits: `seconds << 32 | counter`, so it serves as a BSON timestamp.
/// Positions increase strictly, also across restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u64);

impl Position {
    /// The start of the current second.
    pub(crate) fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() << 32))
    }

    /// The last of the positions taken by the next commit, which records `changes` changes.
    pub(crate) fn advance(self, changes: usize) -> Self {
        Self(self.max(Self::now()).0 + changes.max(1) as u64)
    }

    /// The positions of the changes recorded by the commit that ended here.
    pub(crate) fn of_changes(self, changes: usize) -> impl Iterator<Item = Self> {
        (0..changes as u64).rev().map(move |back| Self(self.0.saturating_sub(back)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// One entry of the change log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub position: Position,
    pub note: Bytes,
    /// The value, if the change came from [`Transaction::put_recorded`].
    pub value: Option<Bytes>,
}

/// The sums of every [`Transaction::adjust_totals`] on a space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub entries: i64,
    pub bytes: i64,
}

impl Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            entries: self.entries.wrapping_add(other.entries),
            bytes: self.bytes.wrapping_add(other.bytes),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    /// The memory that a store on disk may use, for cached pages, for writes awaiting a checkpoint and for sled.
    pub cache_bytes: u64,
    /// Whether to take all of that if it speeds up reads. Otherwise most pages of a large store stay compressed.
    pub fills_cache: bool,
    /// How much history the change log keeps. The default is 1 GB on disk and 64 MB in memory.
    pub oplog_bytes: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Self { cache_bytes: 1 << 30, fills_cache: false, oplog_bytes: None }
    }
}

/// Figures for monitoring. Those that mean nothing for a store are zero.
#[derive(Clone, Debug, Default)]
pub struct Statistics {
    pub commits: u64,
    pub conflicts: u64,
    pub checkpoints: u64,
    /// The data held in memory, `dirty_bytes` included.
    pub cache_bytes: u64,
    /// The writes awaiting a checkpoint.
    pub dirty_bytes: u64,
    /// The size of the data files, the log aside.
    pub disk_bytes: u64,
    /// About how much of that [`Store::compact`] would give back.
    pub reclaimable_bytes: u64,
    /// The replaced pages that are still to be deleted.
    pub garbage_pages: u64,
    pub swept_pages: u64,
    pub log_bytes: u64,
    /// The earliest position that [`Store::changes`] accepts.
    pub history_start: Position,
}

/// The whole store as of one commit. It never changes.
pub trait Snapshot: Any + Send + Sync {
    fn position(&self) -> Position;

    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Bytes>>;

    /// The values of the first `keys`, in their order: at least one, and fewer than all if they would take much
    /// memory. A remote store reads them in one round trip.
    fn get_many(&self, space: Space, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>> {
        keys.iter().map(|key| self.get(space, key)).collect()
    }

    /// Says that these keys are about to be read one by one, so that a remote store can read them together.
    fn prefetch(&self, _space: Space, _keys: &[&[u8]]) -> Result<()> {
        Ok(())
    }

    /// [`Snapshot::prefetch`] for ranges that are about to be scanned, and mostly hold a few entries.
    fn prefetch_ranges(&self, _space: Space, _ranges: &[KeyRange]) -> Result<()> {
        Ok(())
    }

    /// Visits the entries of `range` (lower bound first, whatever the direction) until `visit` returns
    /// false. No lock is held meanwhile, so `visit` may read and commit.
    fn scan(&self, space: Space, range: KeyRange, direction: Direction, visit: &mut Visit) -> Result<()>;

    fn totals(&self, space: Space) -> Result<Totals>;

    /// Rises with each checkpoint. Snapshots of one generation share nearly all their memory, while each
    /// older generation that is kept holds on to the writes that were awaiting its checkpoint.
    fn generation(&self) -> u64 {
        0
    }
}

pub trait Store: Send + Sync {
    /// The name of the storage engine, for `serverStatus`.
    fn name(&self) -> &'static str;

    /// Whether the data outlives the process.
    fn is_persistent(&self) -> bool;

    /// Whether every call waits on the network, and other servers may share the data.
    fn is_remote(&self) -> bool {
        false
    }

    fn snapshot(&self) -> Result<Arc<dyn Snapshot>>;

    /// An earlier snapshot, which a shared store still has while another server holds it.
    fn snapshot_at(&self, _position: Position) -> Result<Option<Arc<dyn Snapshot>>> {
        Ok(None)
    }

    /// Applies all of a transaction or none of it, and returns the position of its last change.
    ///
    /// Fails with [`Error::Conflict`] if a written or guarded key has changed since the transaction's
    /// snapshot. A key that was rewritten but holds the same bytes as before may count as unchanged.
    fn commit(&self, txn: &Transaction) -> Result<Position>;

    /// Whether a commit may be held back for a while, until the store has caught up.
    fn is_behind(&self) -> bool {
        false
    }

    /// The first of `count` consecutive ids, 1,024 at most, for records and spaces. An id that was allocated
    /// before some commit is never handed out again.
    fn allocate(&self, count: u64) -> Result<u64>;

    /// Calls `done` once the commits up to `position` would survive a power cut. Never blocks.
    fn when_durable(&self, position: Position, done: OnDurable);

    /// The first `limit` changes past `after`. Fewer come back if they are very large, but none only
    /// if there are none.
    fn changes(&self, after: Position, limit: usize) -> Result<Vec<Change>>;

    /// Waits for a change past `after`, and says whether one came in time.
    fn wait_for_change(&self, after: Position, until: Instant) -> Result<bool>;

    /// Roughly how many bytes a space takes up.
    fn space_usage(&self, space: Space) -> Result<u64>;

    fn statistics(&self) -> Statistics;

    /// Has the store cache and buffer less, so that this much of [`Options::cache_bytes`] stays unused from now on.
    fn leave_memory(&self, _bytes: u64) {}

    /// Writes every commit so far to the data files.
    fn checkpoint(&self) -> Result<()> {
        Ok(())
    }

    /// Gives unused space back to the system while serving, and returns the bytes freed.
    fn compact(&self, _is_wanted: IsWanted) -> Result<u64> {
        Ok(0)
    }

    /// Writes one snapshot as a new data directory, and returns its position.
    fn backup(&self, _directory: &Path, _is_wanted: IsWanted) -> Result<Position> {
        Err(Error::Open(format!("the {} storage engine makes no backups", self.name())))
    }

    /// Makes everything durable and lets go of the files. Later commits fail.
    fn close(&self) -> Result<()>;
}
