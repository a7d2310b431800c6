//! Ordered bytes with snapshots, atomic commits and a change log.
//!
//! Keys live in numbered [`Space`]s, one for each collection or index. A writer takes a [`Snapshot`],
//! gathers its changes in a [`Transaction`] and hands that to [`Store::commit`], starting over on
//! [`Error::Conflict`]:
//!
//! ```text
//! let mut txn = Transaction::new(store.snapshot()?);
//! txn.put(space, b"key", b"value");
//! store.commit(&txn)?;
//! ```
//!
//! This crate knows nothing of BSON or queries. `docs/storage.md` describes the files.

mod disk;
mod error;
mod local;
mod memory;
pub mod postgres;
mod store;
mod transaction;
mod tree;

pub use bytes::Bytes;
pub use disk::{Report, check, open};
#[doc(hidden)]
pub use disk::{decode_unchecked, encoded_samples};
pub use error::{Error, Result};
pub use memory::memory;
pub use store::{
    Change, Direction, EVERYTHING, FIRST_ID, IsWanted, KeyRange, OnDurable, Options, Position, Snapshot,
    Space, Statistics, Store, Totals, Visit,
};
pub use transaction::Transaction;
