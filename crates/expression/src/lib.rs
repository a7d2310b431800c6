//! Aggregation expressions, accumulators and sort patterns.
//!
//! An [`Expression`] is parsed once in an [`Environment`], which folds its constants, and is then
//! evaluated on many rows from any thread.
//!
//! ```text
//! let total = Expression::parse(&doc! { "$multiply": array!["$price", "$qty"] }.into(), &environment)?;
//! total.evaluate(&doc! { "price": 5, "qty": 2 }.into(), &cx)?   // 10
//! ```
//!
//! Errors carry no prefix such as `Invalid $project`: whoever embeds the expression adds it.

mod accumulators;
mod call;
mod dependencies;
mod environment;
mod evaluate;
mod expression;
mod fold;
mod item_order;
mod limits;
mod operator;
mod operators;
mod parse;
mod script_call;
mod slot_based;
mod sort;
mod time;

pub use accumulators::{Accumulator, AccumulatorSpec, Percentiles, Sum, accumulator_names, parse_n};
pub use dependencies::Dependencies;
pub use environment::{Environment, Variable};
pub use expression::Expression;
pub use item_order::ItemOrder;
pub use limits::check_nesting;
pub use operators::{hashed_index_key, minus, operator_names, plus, quotient, times};
pub use parse::{check_field_name, parse_field_path};
pub use script_call::ScriptCall;
pub use slot_based::use_slot_based_habits;
pub use sort::{SortKey, SortPattern, SortSource};
pub use time::{TimeUnit, Zone, date_add, date_diff, date_trunc};
