//! Catalog, indexes, planner and cursors: MongoDB's collections on top of ordered bytes.
//!
//! An operation gets an [`Access`], reads through a [`Txn`] and writes through [`Access::write`]:
//!
//! ```text
//! access.write(cx, |txn| {
//!     let collection = txn.writable_or_create(&namespace)?;
//!     Writer::new(txn, collection).insert(&document)
//! })?;
//! ```
//!
//! Whatever must be right is kept in the store, so several engines can share one. This crate
//! knows neither sockets nor sled.

mod access;
mod bulk;
mod catalog;
mod changes;
mod clock;
mod collection;
mod copying;
mod cursors;
mod explain_pipeline;
mod find;
mod fixtures;
mod history;
mod index;
mod insert;
mod kinds;
mod locks;
mod matches;
mod modify;
mod output;
mod plan;
mod prefetch;
mod receipts;
mod records;
mod scan;
mod settings;
mod source;
mod staging;
mod storage_options;
mod txn;
mod validate;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use pulkdb_storage::Store;

pub use access::Access;
pub use bulk::Bulk;
pub use changes::{Bookmark, ChangeStream, EventKind, Image, Scope, StreamOptions, Token, is_oplog};
pub use collection::Collection;
pub use cursors::{ClientCursor, CursorInfo, Cursors};
pub use explain_pipeline::explain_pipeline;
pub use find::{Find, Wanted};
pub use fixtures::SavedSnapshot;
pub use index::{Created, Index, create_indexes, id_index_spec, is_index_option, rebuild_indexes};
pub use insert::{InsertOptions, Inserted, insert};
pub use kinds::{BUCKETS_PREFIX, Cap, SeriesChange, SeriesOptions, TimeSeries, check_expiry, sweep, trim};
pub use modify::{Outcome, Statement, UpdateSpec};
pub use output::{check_output, write_output};
pub use plan::{Plan, PlanStage, Query, Verbosity};
pub use receipts::{Attempt, Receipt};
pub use records::Writer;
pub use settings::Settings;
pub use storage_options::check_storage_engine;
pub use txn::{Examined, Txn, storage_error};

pub struct Engine {
    store: Arc<dyn Store>,
    catalog: catalog::Cache,
    locks: locks::Locks,
    history: history::History,
    staged: staging::Staged,
    observed: AtomicU64,
    clock_offset: AtomicI64,
    /// Shared by the index builds that this server is running.
    builds: parking_lot::RwLock<()>,
    /// How many times `fsync` has locked writes. Each commit holds it for reading.
    write_locks: parking_lot::RwLock<usize>,
    pub cursors: Cursors,
    pub usage: plan::Usage,
    /// `notablescan`: a filter that no index serves is an error.
    pub forbids_scans: AtomicBool,
    /// About how much one sort, group or index build may hold.
    pub working_memory: AtomicUsize,
    /// Where large queries keep temporary files, if not in the system's directory for them.
    pub spill_directory: OnceLock<PathBuf>,
}

impl Engine {
    pub fn new(store: Arc<dyn Store>) -> Arc<Self> {
        Arc::new(Self {
            catalog: catalog::Cache::default(),
            locks: locks::Locks::default(),
            history: history::History::default(),
            observed: AtomicU64::new(store.snapshot().map_or(0, |snapshot| snapshot.position().0)),
            clock_offset: AtomicI64::new(0),
            staged: Default::default(),
            builds: Default::default(),
            write_locks: parking_lot::RwLock::new(0),
            cursors: Cursors::default(),
            usage: plan::Usage::default(),
            forbids_scans: AtomicBool::new(false),
            working_memory: AtomicUsize::new(usize::MAX),
            spill_directory: OnceLock::new(),
            store,
        })
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }
}
