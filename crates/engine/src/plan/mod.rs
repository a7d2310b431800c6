//! The planner: from a filter and a sort to a way of reading a collection.

mod bounds;
mod choose;
mod explain;
mod hint;
mod implication;
mod index_plan;
mod intervals;
mod search;
mod usage;
mod wildcard;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pulkdb_expression::{SortKey, SortPattern, SortSource};
use pulkdb_pipeline::NearRequest;
use pulkdb_query::{Comparison, Filter, Node, Predicate};
use pulkdb_storage::Direction;
use pulkdb_value::{Code, Collation, Document, Meta, Namespace, Path, Result, Value, bail, ensure, key};

use choose::Chooser;
pub use explain::{PlanStage, Verbosity};
use hint::Hint;
pub use hint::natural;
pub(crate) use index_plan::{IndexPlan, KeySpan};
pub(crate) use intervals::{Interval, Intervals};
pub(crate) use search::{NearPlan, TextPlan, check_text_target};
pub use usage::Usage;

use crate::{Collection, Index, Txn};

/// What is wanted of a collection.
#[derive(Clone)]
pub struct Query<'a> {
    pub filter: &'a Filter,
    pub collation: Option<&'a Collation>,
    /// Paths, each with whether it descends. The plan says whether it gives this order.
    pub sort: Option<Vec<(Path, bool)>>,
    /// The only paths that will be read, if not whole documents.
    pub fields: Option<Vec<Path>>,
    pub hint: Option<&'a Value>,
    /// How many rows will be read at most. It guides the plan and is not enforced.
    pub limit: Option<u64>,
    /// One row for each value of this path is enough.
    pub distinct: Option<&'a Path>,
    /// `min` and `max`, either of which may be empty.
    pub between: Option<(&'a Document, &'a Document)>,
    /// Rows carry the index key that found them.
    pub with_keys: bool,
    /// Rows carry their text score or their distance.
    pub with_scores: bool,
    /// The search of a `$geoNear` stage, which the filter narrows.
    pub near: Option<&'a NearRequest>,
    /// At the end of a capped collection, the scan waits for more.
    pub tailable: bool,
    /// With `limit`, this lets a text search leave out the rows that cannot be among the best.
    pub by_score: Option<ByScore>,
}

/// The place of the text score in the order that is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ByScore {
    Only,
    /// Other keys settle ties.
    First,
}

impl<'a> Query<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self {
            filter,
            collation: filter.collation.as_ref(),
            sort: None,
            fields: None,
            hint: None,
            limit: None,
            distinct: None,
            between: None,
            with_keys: false,
            with_scores: false,
            near: None,
            by_score: None,
            tailable: false,
        }
    }

    /// Asks for an order, if it is one that an index could give.
    pub fn sorted_by(mut self, sort: &SortPattern) -> Self {
        let keys = sort.keys.iter().map(|key| Some((key.path()?.clone(), key.descending)));
        self.sort = if sort.is_empty() { None } else { keys.collect() };
        let is_score = |key: &SortKey| key.source == SortSource::Meta(Meta::TextScore);
        self.by_score = sort.keys.first().is_some_and(is_score).then_some(if sort.keys.len() == 1 {
            ByScore::Only
        } else {
            ByScore::First
        });
        self
    }
}

#[derive(Clone)]
pub(crate) enum AccessPath {
    Nothing,
    Collection(Direction),
    /// One encoded key of the `_id` index.
    Id(Arc<Index>, Vec<u8>),
    Index(IndexPlan),
    /// Several scans without repeats, one after another or merged in sort order.
    Union {
        scans: Vec<IndexPlan>,
        merged: bool,
    },
    Text(Box<TextPlan>),
    Near(Box<NearPlan>),
}

impl AccessPath {
    pub fn scans(&self) -> &[IndexPlan] {
        match self {
            Self::Index(scan) => std::slice::from_ref(scan),
            Self::Union { scans, .. } => scans,
            Self::Nothing | Self::Collection(_) | Self::Id(..) | Self::Text(_) | Self::Near(_) => &[],
        }
    }

    fn is_sorted(&self) -> bool {
        match self {
            Self::Nothing | Self::Id(..) => true,
            Self::Collection(_) | Self::Text(_) | Self::Near(_) => false,
            Self::Index(scan) => scan.sorted,
            Self::Union { merged, .. } => *merged,
        }
    }
}

/// The chosen way to read a collection. [`Plan::open`] runs it, and [`Plan::stages`] explains it.
pub struct Plan<'a> {
    pub(crate) query: Query<'a>,
    pub(crate) collection: Option<Arc<Collection>>,
    pub(crate) path: AccessPath,
    rejected: Vec<AccessPath>,
}

impl<'a> Plan<'a> {
    /// A collection that does not exist has no documents.
    pub fn new(txn: &Txn, collection: Option<Arc<Collection>>, query: Query<'a>) -> Result<Self> {
        let (path, rejected) = match &collection {
            Some(collection) => choose(&Chooser { txn, collection, query: &query })?,
            None => (AccessPath::Nothing, Vec::new()),
        };
        let plan = Self { query, collection, path, rejected };
        ensure!(
            !(txn.engine.forbids_scans.load(Relaxed) && plan.filters_by_scanning()),
            Code::NoQueryExecutionPlans,
            "No indexed plans available, and running with 'notablescan' 2"
        );
        Ok(plan)
    }

    /// Whether it reads all of a user's collection to find some of it.
    fn filters_by_scanning(&self) -> bool {
        let is_users = |namespace: &Namespace| {
            !namespace.is_system() && !matches!(namespace.database(), "admin" | "config" | "local")
        };
        matches!(self.path, AccessPath::Collection(..))
            && !matches!(self.query.filter.root, Node::Always(true))
            && self.collection.as_ref().is_some_and(|collection| is_users(&collection.namespace))
    }

    /// Whether the rows come in the query's sort order.
    pub fn is_sorted(&self) -> bool {
        self.is_sorted_by(&self.path)
    }

    fn is_sorted_by(&self, path: &AccessPath) -> bool {
        match path {
            AccessPath::Text(_) => self.query.by_score == Some(ByScore::Only),
            _ => self.query.sort.is_some() && path.is_sorted(),
        }
    }
}

fn choose(chooser: &Chooser) -> Result<(AccessPath, Vec<AccessPath>)> {
    let Chooser { collection, query, .. } = chooser;
    if let Some(path) = chooser.search()? {
        return Ok((path, Vec::new()));
    }
    let hint = query.hint.map(|hint| Hint::resolve(hint, collection)).transpose()?.flatten();
    let conjuncts = || query.filter.root.conjuncts().iter().collect::<Vec<_>>();
    let path = match (hint, query.between) {
        (Some(Hint::Index(index)), Some((min, max))) => {
            let mut plan = IndexPlan::new(&index, &[], query);
            plan.span = Some(hint::span(&index, min, max)?);
            plan.exact = conjuncts().is_empty();
            AccessPath::Index(plan)
        }
        (_, Some(_)) => bail!(291, "When using min()/max() a hint of which index to use must be provided"),
        (Some(Hint::Index(index)), None) => chooser.hinted(&index, &conjuncts())?,
        (Some(Hint::Natural(direction)), None) => AccessPath::Collection(direction),
        (None, None) if matches!(query.filter.root, Node::Always(false)) => AccessPath::Nothing,
        (None, None) => match by_id(collection, query) {
            Some(path) => path,
            None => {
                let mut ranked = chooser.rank(&conjuncts(), 0)?.into_iter();
                return Ok((
                    ranked.next().unwrap_or(AccessPath::Collection(Direction::Forward)),
                    ranked.collect(),
                ));
            }
        },
    };
    Ok((path, Vec::new()))
}

/// The commonest query, `{_id: value}`, skips the search for a plan.
fn by_id(collection: &Collection, query: &Query) -> Option<AccessPath> {
    let Node::Field(path, Predicate::Compare(Comparison::Eq, value)) = &query.filter.root else {
        return None;
    };
    let index = collection.id_index()?;
    let usable = path.as_str() == "_id" && index.collation.as_ref() == query.collation && !query.with_keys;
    usable.then(|| AccessPath::Id(index.clone(), key::to_vec(value, query.collation)))
}
