//! The seam between pipelines and whatever holds the data.

use std::any::Any;

use pulkdb_value::{Context, Result, Row};

/// A sink's answer to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    /// The row was taken, and no more are wanted for now.
    Stop,
}

/// Why [`Cursor::pull`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The sink said stop. Rows may remain.
    Paused,
    /// A tailable cursor has nothing for now.
    Waiting,
    Exhausted,
}

pub type Sink<'a> = &'a mut dyn FnMut(Row) -> Result<Flow>;

/// What each pull is handed. A cursor outlives its command, so it keeps none of this.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub cx: &'a Context,
    pub source: &'a dyn Source,
}

/// A resumable stream of rows.
pub trait Cursor: Send {
    /// Hands rows to `sink` until it says stop or there are none. The next pull goes on from there.
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress>;

    /// Divides a large, unstarted stream into at most `parts` cursors that can run on different
    /// threads. Their rows, one part after another, are this cursor's rows, and it is not pulled after.
    fn split(&mut self, _run: Run, _parts: usize) -> Result<Option<Vec<Box<dyn Cursor>>>> {
        Ok(None)
    }
}

/// The data as one operation sees it. The engine's own cursors downcast it to reach the store.
pub trait Source: Any + Sync {}
