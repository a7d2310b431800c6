//! Finding the foreign documents that have a given value, for `$lookup` and `$graphLookup`.
//!
//! A join starts by querying, which is cheapest for a few probes or through an index. Once it has
//! been probed often enough to pay for reading everything, it builds a hash table, if there is
//! room for the keys.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use pulkdb_expression::Expression;
use pulkdb_query::{Filter, Node, Predicate, ValueSet};
use pulkdb_value::{Collation, Path, Reservation, Result, Row, Value, ValueRef, key, table_bytes};
use smallvec::SmallVec;

use crate::optimize::{Plan, chain, optimize};
use crate::stages::Match;
use crate::{Cursor, Flow, Pipeline, RowStore, Run, Stage};

/// Hashing this many documents costs about as much as one probe of an index.
const DOCUMENTS_PER_PROBE: u64 = 16;

/// What foreign documents are found by.
pub(crate) enum JoinKey {
    /// A path, as in the filter `{path: {$in: values}}`.
    Field(Path),
    /// The value of `"$path"`. The stages after the join test for it again, so it only narrows.
    Expression(Path),
    /// Nothing: every document is found.
    All,
}

pub(crate) struct Join {
    /// The stages that are the same for every probe.
    foreign: Pipeline,
    key: JoinKey,
    indexed: bool,
    /// How many probes are answered by queries.
    patience: u64,
    probes: AtomicU64,
    table: OnceLock<Result<Option<Table>>>,
}

struct Table {
    rows: Arc<RowStore>,
    places: HashMap<Key, Places>,
    _reservation: Reservation,
}

type Key = SmallVec<u8, 24>;
type Places = SmallVec<u32, 4>;

impl Join {
    /// `foreign` reads no view.
    pub fn new(foreign: Pipeline, key: JoinKey, run: Run) -> Result<Self> {
        let only_filters =
            !foreign.generates() && foreign.stages().all(|stage| stage.get::<Match>().is_some());
        let index = match &key {
            JoinKey::Field(path) | JoinKey::Expression(path) if only_filters => {
                run.source.join_index(foreign.namespace(), path, foreign.context.environment.collation())?
            }
            _ => None,
        };
        let patience = match &index {
            Some(index) if index.keeps_order && index.bytes <= foreign.context.memory.room(run) as u64 => {
                index.documents / DOCUMENTS_PER_PROBE + 1
            }
            Some(_) => u64::MAX,
            None => u64::from(only_filters && !matches!(key, JoinKey::All)),
        };
        Ok(Self {
            foreign,
            key,
            indexed: index.is_some(),
            patience,
            probes: AtomicU64::new(0),
            table: OnceLock::new(),
        })
    }

    /// The documents that have one of `values`, put through the stages `after`.
    pub fn probe(&self, values: &[ValueRef], after: Vec<Stage>, run: Run) -> Result<Box<dyn Cursor>> {
        // An index gives the documents of several values in its own order.
        let by_index = self.indexed && values.len() > 1 && matches!(self.key, JoinKey::Field(_));
        let is_early = || self.table.get().is_none() && self.probes.fetch_add(1, Relaxed) < self.patience;
        let table = match by_index || is_early() {
            true => &None,
            false => self.table.get_or_init(|| self.build(run)).as_ref().map_err(Clone::clone)?,
        };
        let Some(table) = table else {
            let filter = match &self.key {
                JoinKey::Field(path) => Some(equality(path, values, self.collation())),
                _ => None,
            };
            return query(&self.foreign, filter, after, run);
        };
        let found = match self.key {
            JoinKey::All => table.rows.cursor(0..table.rows.count()),
            _ => table
                .rows
                .cursor(table.find(values, self.collation()).into_iter().map(|place| place as usize)),
        };
        if after.is_empty() { Ok(found) } else { chain(found, &optimize(after), run) }
    }

    fn collation(&self) -> Option<&Collation> {
        self.foreign.context.environment.collation()
    }

    fn build(&self, run: Run) -> Result<Option<Table>> {
        let mut rows = RowStore::new(self.foreign.context.memory, run);
        let (mut places, mut key) = (HashMap::<_, Places>::default(), Vec::new());
        let (keys, mut reservation, mut bytes, mut fits) =
            (self.key_reader(), Reservation::default(), 0, true);
        query(&self.foreign, None, Vec::new(), run)?.pull(run, &mut |row| {
            let place = rows.count() as u32;
            keys(&row, run, &mut |value| {
                key.clear();
                key::encode(value, self.collation(), &mut key);
                let known = places.entry(SmallVec::from(&key[..])).or_default();
                bytes += if known.is_empty() { key.len() } else { 2 * size_of_val(&place) };
                if known.last() != Some(&place) {
                    known.push(place);
                }
            })?;
            // Each long key and list is a block of its own, which the allocator rounds up.
            fits = reservation.set(2 * bytes + table_bytes(&places)).is_ok();
            rows.push(row, run).map(|()| if fits { Flow::Continue } else { Flow::Stop })
        })?;
        rows.flush()?;
        Ok(fits.then(|| Table { rows: Arc::new(rows), places, _reservation: reservation }))
    }

    /// A function that visits the values under which a row is found.
    fn key_reader(&self) -> Box<KeyReader> {
        match &self.key {
            JoinKey::All => Box::new(|_, _, _| Ok(())),
            JoinKey::Expression(path) => {
                let field = Expression::field(path.clone());
                Box::new(move |row, run, visit| {
                    field.evaluate_ref(row, run.cx, &mut Value::Missing).map(visit)
                })
            }
            JoinKey::Field(path) => {
                let (path, is_null) = (path.clone(), equality(path, &[ValueRef::Null], None));
                Box::new(move |row, run, visit| {
                    let mut visit_present = |value: ValueRef| {
                        if !value.is_nullish() {
                            visit(value)
                        }
                    };
                    visit_matchable(ValueRef::Document(row.document.as_ref()), &path, 0, &mut visit_present);
                    is_null.matches(&row.document, run.cx).map(|null| {
                        if null {
                            visit(ValueRef::Null)
                        }
                    })
                })
            }
        }
    }
}

type KeyReader = dyn Fn(&Row, Run, &mut dyn FnMut(ValueRef)) -> Result<()>;

impl Table {
    /// The places of the rows that have one of `values`, in order.
    fn find(&self, values: &[ValueRef], collation: Option<&Collation>) -> Places {
        let (mut found, mut key) = (Places::new(), Vec::with_capacity(32));
        for value in values {
            key.clear();
            key::encode(value, collation, &mut key);
            found.extend_from_slice_copy(self.places.get(&key[..]).map_or(&[], |places| places));
            // Repeated values must not pile up.
            if found.len() > 2 * self.rows.count() {
                sort_distinct(&mut found);
            }
        }
        if values.len() > 1 {
            sort_distinct(&mut found);
        }
        found
    }
}

fn sort_distinct(places: &mut Places) {
    places.sort_unstable();
    places.dedup();
}

/// The filter `{path: {$in: values}}`, in which a regular expression only equals itself.
pub(crate) fn equality(path: &Path, values: &[ValueRef], collation: Option<&Collation>) -> Filter {
    let values = ValueSet::new(values.iter().map(|value| value.to_value()).collect(), Vec::new(), collation);
    Filter::new(Node::Field(path.clone(), Predicate::In(values)), collation.cloned())
}

/// Runs the stages of `foreign`, then `filter`, then `after`.
pub(crate) fn query(
    foreign: &Pipeline,
    filter: Option<Filter>,
    after: Vec<Stage>,
    run: Run,
) -> Result<Box<dyn Cursor>> {
    Plan::new(foreign, foreign.stages().cloned().chain(filter.map(Match::stage)).chain(after).collect())?
        .open(run)
}

/// Visits what a filter on `path` would compare with; `value` is where the parts before `next` led.
fn visit_matchable(value: ValueRef, path: &Path, next: usize, visit: &mut dyn FnMut(ValueRef)) {
    match value {
        _ if next == path.depth() => {
            value.as_array().into_iter().flat_map(|array| array.iter()).chain([value]).for_each(visit);
        }
        ValueRef::Document(fields) => visit_matchable(fields.get(path.part(next)), path, next + 1, visit),
        ValueRef::Array(array) => {
            for item in array.iter().filter(|item| item.as_document().is_some()) {
                visit_matchable(item, path, next, visit);
            }
            match Path::position(path.part(next)).map(|position| array.get(position)) {
                Some(item) if next + 1 == path.depth() => visit(item),
                Some(item) => visit_matchable(item, path, next + 1, visit),
                None => {}
            }
        }
        _ => {}
    }
}

/// The values that a document joins on: those at `path`, with an array at its end opened up.
pub(crate) fn local_values<'a>(row: &'a Row, path: &Path) -> SmallVec<ValueRef<'a>, 4> {
    fn gather<'a>(value: ValueRef<'a>, path: &Path, next: usize, found: &mut SmallVec<ValueRef<'a>, 4>) {
        match value {
            ValueRef::Missing => {}
            ValueRef::Array(array) if next == path.depth() => found.extend(array.iter()),
            _ if next == path.depth() => found.push(value),
            ValueRef::Document(fields) => gather(fields.get(path.part(next)), path, next + 1, found),
            ValueRef::Array(array) => match Path::position(path.part(next)) {
                Some(position) => gather(array.get(position), path, next + 1, found),
                None => {
                    let documents = array.iter().filter(|item| item.as_document().is_some());
                    documents.for_each(|item| gather(item, path, next, found));
                }
            },
            _ => {}
        }
    }
    let mut found = SmallVec::new();
    gather(ValueRef::Document(row.document.as_ref()), path, 0, &mut found);
    found
}
