//! Filters, projections, updates and JSON Schema, all working on raw BSON. This crate knows no storage.
//!
//! ```text
//! let filter = Filter::parse(&doc! { "qty": doc! { "$lt": 5 } }, &environment, Features::ALL)?;
//! let update = Update::parse(&doc! { "$inc": doc! { "qty": 1 } }, &[], &environment)?;
//! if filter.matches(&item, &cx)? {
//!     let updated = update.apply(&item, &filter, &cx)?;
//! }
//! ```

mod filter;
mod integer;
mod projection;
mod schema;
mod update;
mod validator;

pub use filter::{
    BitTest, Bits, Branch, Comparison, Features, Filter, Node, Predicate, TextSearch, TypeSet, ValueSet,
};
pub use projection::Projection;
pub use schema::Schema;
pub use update::{
    Update, Updated, describe_difference, finish_insert, finish_replacement, finish_upsert, upsert_seed,
};
pub use validator::Validator;
