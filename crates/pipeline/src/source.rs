//! The seam between pipelines and whatever holds the data.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use pulkdb_expression::{Environment, SortPattern};
use pulkdb_query::Filter;
use pulkdb_search::geo::NearQuery;
use pulkdb_value::{Array, Collation, Context, Namespace, Path, Result, Row, Value};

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
pub trait Source: Any + Sync {
    /// Plans a read of one collection. A collection that does not exist is empty.
    fn scan(&self, request: ScanRequest, cx: &Context) -> Result<Scan>;

    /// Documents drawn at random and without repeats, if that is cheaper than reading them all.
    fn sample(&self, _namespace: &Namespace, _size: u64, _cx: &Context) -> Result<Option<Vec<Row>>> {
        Ok(None)
    }

    /// The view of this name, if there is one.
    fn view(&self, namespace: &Namespace) -> Result<Option<View>>;

    /// How an index could find the documents with a given value at `path`; `None` if none can.
    fn join_index(
        &self,
        namespace: &Namespace,
        path: &Path,
        collation: Option<&Collation>,
    ) -> Result<Option<JoinIndex>>;

    /// How much a stage that may use the disk should hold, if the server cannot spare its whole limit.
    fn working_memory(&self) -> usize {
        usize::MAX
    }

    /// Where rows that do not fit in memory go.
    fn spill_directory(&self) -> PathBuf {
        std::env::temp_dir()
    }
}

#[derive(Clone)]
pub struct ScanRequest {
    pub namespace: Namespace,
    pub filter: Filter,
    /// An order to read in, if an index gives it.
    pub sort: Option<SortPattern>,
    /// The paths that the reader looks at; `None` for the whole document. Rows may hold more.
    pub fields: Option<Vec<Path>>,
    pub hint: Option<Value>,
    /// The most rows that will be read, provided that they come in the order of `sort`.
    pub limit: Option<u64>,
    /// Of the rows with one value at this path, only the first is used.
    pub first_of_each: Option<Path>,
    /// Asks for the rows in order of distance.
    pub near: Option<NearRequest>,
    /// Whether the reader looks at text scores or distances.
    pub with_scores: bool,
    /// Whether it looks at the index key that found each row.
    pub with_keys: bool,
    pub environment: Environment,
}

#[derive(Clone)]
pub struct NearRequest {
    /// `None` for the field of the collection's only geospatial index.
    pub key: Option<Path>,
    pub query: Arc<NearQuery>,
}

/// The rows that pass a [`ScanRequest`]'s filter.
pub struct Scan {
    pub cursor: Box<dyn Cursor>,
    /// Whether they come in the requested order.
    pub sorted: bool,
}

/// A view, with any views that it stands on already put in.
pub struct View {
    pub collection: Namespace,
    pub pipeline: Array,
    pub collation: Option<Collation>,
}

/// What a join weighs against reading the whole collection into a hash table.
pub struct JoinIndex {
    pub documents: u64,
    pub bytes: u64,
    /// Whether documents with the same value come in the collection's own order.
    pub keeps_order: bool,
}
