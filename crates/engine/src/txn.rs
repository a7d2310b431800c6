//! One consistent view of the data, with its private changes.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use pulkdb_pipeline::Run;
use pulkdb_storage::{self as storage, Direction, KeyRange, Position, Snapshot, Space, Totals};
use pulkdb_value::{Code, Error, Result, error};

use crate::locks::Owner;
use crate::{Engine, Index};

/// How much of a long write is offered to one commit.
pub(crate) const COMMIT_DOCUMENTS: usize = 1024;
pub(crate) const COMMIT_BYTES: usize = 4 << 20;
/// That much, and ordinary index entries.
const FULL_BYTES: usize = COMMIT_BYTES / 2 * 3;

/// What one operation has examined, for `explain`, the slow log and the profiler.
#[derive(Default)]
pub struct Examined {
    keys: AtomicU64,
    documents: AtomicU64,
    /// The index that the first plan read, or `None` for a collection scan.
    plan: OnceLock<Option<Arc<Index>>>,
}

impl Examined {
    pub fn keys(&self) -> u64 {
        self.keys.load(Relaxed)
    }

    pub fn documents(&self) -> u64 {
        self.documents.load(Relaxed)
    }

    pub fn plan_summary(&self) -> Option<String> {
        Some(self.plan.get()?.as_ref().map_or("COLLSCAN".into(), |index| format!("IXSCAN {}", index.pattern)))
    }

    pub(crate) fn note_plan(&self, index: Option<&Arc<Index>>) {
        self.plan.get_or_init(|| index.cloned());
    }

    pub(crate) fn add(&self, keys: u64, documents: u64) {
        self.keys.fetch_add(keys, Relaxed);
        self.documents.fetch_add(documents, Relaxed);
    }
}

/// A snapshot and the changes made on top of it. Every read and write of the engine goes through one.
#[derive(Clone)]
pub struct Txn {
    pub(crate) engine: Arc<Engine>,
    pub(crate) store: storage::Transaction,
    pub(crate) examined: Arc<Examined>,
    /// Set in a client's transaction.
    pub(crate) owner: Option<Arc<Owner>>,
    /// The lock that a plain write ran into, and must wait for.
    pub(crate) blocked_by: Option<u64>,
    pub(crate) bypass_validation: bool,
}

impl Txn {
    /// The transaction behind a cursor's run.
    pub fn of(run: Run<'_>) -> Result<&Self> {
        (run.source as &dyn Any)
            .downcast_ref()
            .ok_or_else(|| error!(Code::InternalError, "cursor has no storage"))
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn examined(&self) -> &Examined {
        &self.examined
    }

    /// The last commit that this view includes.
    pub fn position(&self) -> Position {
        self.store.position()
    }

    /// Whether a write of many documents should commit what it has. Their index entries can far exceed them.
    pub(crate) fn is_full(&self) -> bool {
        self.owner.is_none() && self.store.size() >= FULL_BYTES
    }

    pub(crate) fn get(&self, space: Space, key: &[u8]) -> Result<Option<Bytes>> {
        self.store.get(space, key).map_err(storage_error)
    }

    pub(crate) fn get_many(&self, space: Space, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>> {
        self.store.get_many(space, keys).map_err(storage_error)
    }

    pub(crate) fn totals(&self, space: Space) -> Result<Totals> {
        self.store.totals(space).map_err(storage_error)
    }

    /// Visits entries while `visit` says to go on, and tells whether it reached the end of the range.
    pub(crate) fn visit(
        &self,
        space: Space,
        range: KeyRange,
        direction: Direction,
        mut visit: impl FnMut(&[u8], Bytes) -> Result<bool>,
    ) -> Result<bool> {
        let mut outcome = Ok(true);
        let mut step = |key: &[u8], value| {
            outcome = visit(key, value);
            matches!(outcome, Ok(true))
        };
        self.store.scan(space, range, direction, &mut step).map_err(storage_error)?;
        outcome
    }

    pub(crate) fn allocate(&self, count: u64) -> Result<u64> {
        self.engine.store().allocate(count).map_err(storage_error)
    }
}

/// Whether an error is the whole attempt's, and says nothing about the document that met it.
pub(crate) fn ends_attempt(fault: &Error) -> bool {
    fault.is_interruption()
        || matches!(fault.code(), Code::WriteConflict | Code::HostUnreachable | Code::SnapshotTooOld)
}

pub fn storage_error(fault: storage::Error) -> Error {
    let code = match fault {
        storage::Error::Conflict => {
            return error!(
                Code::WriteConflict,
                "Write conflict during plan execution and yielding is disabled. :: Please retry your operation or \
                 multi-document transaction."
            );
        }
        storage::Error::SnapshotExpired => Code::SnapshotTooOld,
        storage::Error::HistoryLost => Code::ChangeStreamHistoryLost,
        storage::Error::Unavailable(..) => Code::HostUnreachable,
        storage::Error::DiskFull { .. } => Code::OutOfDiskSpace,
        _ => Code::OperationFailed,
    };
    error!(code, "{fault}")
}
