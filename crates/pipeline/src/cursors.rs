//! The cursors that stages and `find` are put together from.

use std::sync::Arc;

use pulkdb_query::Projection;
use pulkdb_value::{Charge, Result, Row};

use crate::{Cursor, Flow, Progress, Run, Sink};

type Parts = Option<Vec<Box<dyn Cursor>>>;

/// Hands every remaining row to `visit`.
pub fn for_each(cursor: &mut dyn Cursor, run: Run, mut visit: impl FnMut(Row) -> Result<()>) -> Result<()> {
    cursor.pull(run, &mut |row| visit(row).map(|()| Flow::Continue)).map(drop)
}

/// Rows that are already at hand.
pub fn rows<I>(rows: I) -> Box<dyn Cursor>
where
    I: IntoIterator<Item: Into<Row>, IntoIter: Send + 'static>,
{
    let mut rows = rows.into_iter();
    produce(move |_| Ok(rows.next().map(Into::into)))
}

pub fn empty() -> Box<dyn Cursor> {
    produce(|_| Ok(None))
}

/// The rows that `next` returns, up to its first `None`.
pub fn produce(next: impl FnMut(Run) -> Result<Option<Row>> + Send + 'static) -> Box<dyn Cursor> {
    Box::new(Produce(next))
}

struct Produce<F>(F);

impl<F: FnMut(Run) -> Result<Option<Row>> + Send> Cursor for Produce<F> {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        while let Some(row) = (self.0)(run)? {
            run.cx.check()?;
            if sink(row)? == Flow::Stop {
                return Ok(Progress::Paused);
            }
        }
        Ok(Progress::Exhausted)
    }
}

/// The cursor that `open` returns when the first row is asked for. A stage that needs all its
/// input reads it in `open`.
pub fn deferred(open: impl FnOnce(Run) -> Result<Box<dyn Cursor>> + Send + 'static) -> Box<dyn Cursor> {
    Box::new(Deferred { open: Some(open), opened: empty() })
}

struct Deferred<F> {
    open: Option<F>,
    opened: Box<dyn Cursor>,
}

impl<F: FnOnce(Run) -> Result<Box<dyn Cursor>> + Send> Cursor for Deferred<F> {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        if let Some(open) = self.open.take() {
            self.opened = open(run)?;
        }
        self.opened.pull(run, sink)
    }
}

/// Changes each row, or drops it by returning `None`.
pub fn map(
    input: Box<dyn Cursor>,
    change: impl Fn(Row, Run) -> Result<Option<Row>> + Send + Sync + 'static,
) -> Box<dyn Cursor> {
    Box::new(Map { input, change: Arc::new(change) })
}

struct Map<F> {
    input: Box<dyn Cursor>,
    change: Arc<F>,
}

impl<F: Fn(Row, Run) -> Result<Option<Row>> + Send + Sync + 'static> Cursor for Map<F> {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        self.input.pull(run, &mut |row| (self.change)(row, run)?.map_or(Ok(Flow::Continue), &mut *sink))
    }

    fn split(&mut self, run: Run, parts: usize) -> Result<Parts> {
        let wrap = |input| Box::new(Self { input, change: self.change.clone() }) as _;
        Ok(self.input.split(run, parts)?.map(|parts| parts.into_iter().map(wrap).collect()))
    }
}

pub fn project(input: Box<dyn Cursor>, projection: Projection) -> Box<dyn Cursor> {
    map(input, move |row, run| Ok(Some(Row { document: projection.apply(&row, run.cx)?, ..row })))
}

/// The same rows, which are never split among threads.
pub(crate) fn undivided(input: Box<dyn Cursor>) -> Box<dyn Cursor> {
    Box::new(Skip { input, remaining: 0 })
}

/// Passes over the first `count` rows.
pub fn skip(input: Box<dyn Cursor>, count: u64) -> Box<dyn Cursor> {
    if count == 0 { input } else { Box::new(Skip { input, remaining: count }) }
}

struct Skip {
    input: Box<dyn Cursor>,
    remaining: u64,
}

impl Cursor for Skip {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        self.input.pull(run, &mut |row| match self.remaining.checked_sub(1) {
            Some(remaining) => {
                self.remaining = remaining;
                Ok(Flow::Continue)
            }
            None => sink(row),
        })
    }
}

/// Ends after `count` rows, and says so along with the last of them.
pub fn limit(input: Box<dyn Cursor>, count: u64) -> Box<dyn Cursor> {
    Box::new(Limit { input, remaining: count })
}

struct Limit {
    input: Box<dyn Cursor>,
    remaining: u64,
}

impl Cursor for Limit {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        if self.remaining == 0 {
            return Ok(Progress::Exhausted);
        }
        let progress = self.input.pull(run, &mut |row| {
            self.remaining -= 1;
            let flow = sink(row)?;
            Ok(if self.remaining == 0 { Flow::Stop } else { flow })
        })?;
        Ok(if self.remaining == 0 { Progress::Exhausted } else { progress })
    }
}

/// The rows of `first` and then those of `second`.
pub(crate) fn concatenate(first: Box<dyn Cursor>, second: Box<dyn Cursor>) -> Box<dyn Cursor> {
    Box::new(Concatenation { first: Some(first), second })
}

struct Concatenation {
    first: Option<Box<dyn Cursor>>,
    second: Box<dyn Cursor>,
}

impl Cursor for Concatenation {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        if let Some(first) = &mut self.first {
            let mut flow = Flow::Continue;
            match first.pull(run, &mut |row| sink(row).inspect(|answer| flow = *answer))? {
                _ if flow == Flow::Stop => return Ok(Progress::Paused),
                Progress::Exhausted => self.first = None,
                progress => return Ok(progress),
            }
        }
        self.second.pull(run, sink)
    }
}

/// A stage that turns a row into any number of rows, now or later.
pub(crate) trait Expansion: Send + Sized + 'static {
    /// Is called only when nothing is left to drain.
    fn accept(&mut self, row: Row, run: Run) -> Result<()>;

    /// The input has ended.
    fn end(&mut self, _run: Run) -> Result<()> {
        Ok(())
    }

    /// Hands over the rows that are ready, until there are none or the sink says stop.
    fn drain(&mut self, run: Run, sink: Sink) -> Result<Flow>;

    /// A fresh copy for another part of the input, if rows do not affect one another.
    fn fork(&self) -> Option<Self> {
        None
    }
}

pub(crate) fn expand(input: Box<dyn Cursor>, expansion: impl Expansion) -> Box<dyn Cursor> {
    Box::new(Expand { input: Some(input), expansion, charge: Charge::default() })
}

struct Expand<E> {
    input: Option<Box<dyn Cursor>>,
    expansion: E,
    /// For the row that the expansion is working on, a copy of the parts that it repeats, and the row that it makes.
    charge: Charge,
}

impl<E: Expansion> Cursor for Expand<E> {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        let mut flow = self.expansion.drain(run, sink)?;
        if let (Flow::Continue, Some(input)) = (flow, &mut self.input) {
            let progress = input.pull(run, &mut |row| {
                self.charge.set(3 * row.document.size())?;
                self.expansion.accept(row, run)?;
                flow = self.expansion.drain(run, sink)?;
                Ok(flow)
            })?;
            match (flow, progress) {
                (Flow::Stop, _) => {}
                (_, Progress::Exhausted) => {
                    self.input = None;
                    self.expansion.end(run)?;
                    flow = self.expansion.drain(run, sink)?;
                }
                _ => return Ok(progress),
            }
        }
        Ok(if flow == Flow::Stop { Progress::Paused } else { Progress::Exhausted })
    }

    fn split(&mut self, run: Run, parts: usize) -> Result<Parts> {
        let (Some(input), Some(_)) = (&mut self.input, self.expansion.fork()) else { return Ok(None) };
        let wrap = |input| Some(expand(input, self.expansion.fork()?));
        Ok(input.split(run, parts)?.and_then(|parts| parts.into_iter().map(wrap).collect()))
    }
}
