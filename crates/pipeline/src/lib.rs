//! Aggregation stages and their optimizer.

mod source;

pub use source::{Cursor, Flow, Progress, Run, Sink, Source};
