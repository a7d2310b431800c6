//! Aggregation pipelines: their stages, their optimizer and the cursors that run them.
//!
//! A [`Pipeline`] parses to data, is rewritten, and is then opened as a chain of [`Cursor`]s over a
//! [`Source`]. Nothing here knows how documents are stored.
//!
//! ```text
//! let pipeline = Pipeline::parse(&array![doc! { "$count": "n" }], &ParseContext::new(namespace, environment))?;
//! pipeline.open(run)?.pull(run, &mut |row| { println!("{}", row.document); Ok(Flow::Continue) })?;
//! ```

mod ahead;
pub mod cursors;
mod edit;
mod groups;
mod join;
mod key_set;
mod numbers;
mod optimize;
mod parallel;
mod pipeline;
mod row_store;
mod runs;
mod sorter;
mod source;
mod spill;
mod stage;
mod stages;
mod update;

pub use optimize::Plan;
pub use parallel::{in_parts, share_out};
pub use pipeline::{ParseContext, Pipeline};
pub use row_store::RowStore;
pub use sorter::Sort;
pub use source::{
    Cursor, Flow, JoinIndex, NearRequest, Progress, Run, Scan, ScanRequest, Sink, Source, View,
};
pub use spill::Memory;
pub use stage::{Operation, Stage, StageKind, Trait};
pub use stages::{
    Merge, Output, OutputMode, WhenMatched, WhenNotMatched, stage_names, window_function_names,
};
pub use update::UpdatePipeline;
