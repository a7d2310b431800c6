//! Dates: the calendar, time zones, arithmetic, formatting and parsing.
//!
//! A date is milliseconds since 1970 in an `i64`, and everything here covers that whole range, which is
//! why the calendar is our own and `jiff` only supplies the offsets of named zones.

mod arithmetic;
pub(crate) mod calendar;
pub(crate) mod format;
pub(crate) mod parse;
mod zone;

pub use arithmetic::{TimeUnit, date_add, date_diff, date_trunc};
pub use zone::Zone;
