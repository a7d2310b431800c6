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
mod catalog;
mod collection;
mod cursors;
mod find;
mod index;
mod insert;
mod modify;
mod plan;
mod records;
mod scan;
mod settings;
mod source;
mod txn;

use std::sync::Arc;

use pulkdb_storage::Store;

pub use access::Access;
pub use collection::Collection;
pub use cursors::{ClientCursor, CursorInfo, Cursors};
pub use find::{Find, Wanted};
pub use index::{Created, Index, create_indexes};
pub use insert::{InsertOptions, Inserted, insert};
pub use modify::{Outcome, Statement, UpdateSpec};
pub use plan::{Plan, PlanStage, Query, Verbosity, natural};
pub use records::Writer;
pub use settings::Settings;
pub use txn::{Examined, Txn, storage_error};

pub struct Engine {
    store: Arc<dyn Store>,
    catalog: catalog::Cache,
    pub cursors: Cursors,
}

impl Engine {
    pub fn new(store: Arc<dyn Store>) -> Arc<Self> {
        Arc::new(Self { store, catalog: catalog::Cache::default(), cursors: Cursors::default() })
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }
}
