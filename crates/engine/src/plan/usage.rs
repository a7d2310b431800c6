//! What the plans that ran have used and lacked: counts for each index, and the shapes of the
//! queries that scanned a collection or sorted in memory.

use foldhash::HashMap;
use parking_lot::Mutex;
use pulkdb_query::{Comparison, Node, Predicate};
use pulkdb_storage::Space;
use pulkdb_value::{Array, Document, DocumentBuilder, Namespace, Path, Value, doc, time};

use super::{AccessPath, Plan};
use crate::{Collection, Txn};

const MAX_SHAPES: usize = 10_000;
/// Bounds the table, and the work of a suggestion, which grows with the square of a shape's fields.
const MAX_SHAPE_SIZE: usize = 8 << 10;

#[derive(Default)]
pub struct Usage {
    /// How often each space has been read, and since when.
    reads: Mutex<HashMap<Space, (i64, i64)>>,
    shapes: Mutex<Shapes>,
}

#[derive(Default)]
struct Shapes {
    /// By collection name, filter and sort. Tests that each have a database of their own add up.
    seen: HashMap<Document, Lack>,
    /// Queries that came when the table was full, or were too large for it.
    uncounted: i64,
}

struct Lack {
    namespace: Namespace,
    scans: i64,
    sorts: i64,
    indexes: Array,
}

impl Usage {
    /// The reads of an index or the scans of a collection, and when counting began.
    pub fn of(&self, space: Space) -> (i64, i64) {
        *self.reads.lock().entry(space).or_insert_with(|| (0, time::now()))
    }

    fn count(&self, space: Space) {
        self.reads.lock().entry(space).or_insert_with(|| (0, time::now())).0 += 1;
    }

    pub(crate) fn forget(&self, spaces: impl Iterator<Item = Space>) {
        let mut reads = self.reads.lock();
        spaces.for_each(|space| _ = reads.remove(&space));
    }

    /// Each shape, the most frequent first, and the number of queries that found no room.
    pub fn report(&self, reset: bool) -> (Vec<Document>, i64) {
        let mut shapes = self.shapes.lock();
        let mut seen: Vec<_> = shapes.seen.iter().collect();
        seen.sort_by_key(|(shape, lack)| (-lack.scans.max(lack.sorts), shape.as_bytes()));
        let describe = |(shape, lack): (&Document, &Lack)| {
            let mut entry = DocumentBuilder::new();
            entry.push("ns", &lack.namespace).append(&shape.without(&["collection"]));
            entry
                .push("collectionScans", lack.scans)
                .push("memorySorts", lack.sorts)
                .push("suggestedIndexes", &lack.indexes);
            entry.finish()
        };
        let report = (seen.into_iter().map(describe).collect(), shapes.uncounted);
        if reset {
            *shapes = Shapes::default();
        }
        report
    }

    fn note_lack(
        &self,
        namespace: &Namespace,
        filter: &Node,
        sort: &[(Path, bool)],
        scans: bool,
        sorts: bool,
    ) {
        let pattern = (!sort.is_empty())
            .then(|| sort.iter().map(|(path, down)| (path.as_str(), direction(*down))).collect::<Document>());
        let shape = doc! { "collection": namespace.collection(), "filter": without_values(&filter.to_document()), "sort": pattern };
        let Shapes { seen, uncounted } = &mut *self.shapes.lock();
        if shape.size() > MAX_SHAPE_SIZE || seen.len() >= MAX_SHAPES && !seen.contains_key(&shape) {
            *uncounted += 1;
            return;
        }
        let lack = seen.entry(shape).or_insert_with(|| Lack {
            namespace: namespace.clone(),
            scans: 0,
            sorts: 0,
            indexes: suggest(filter, sort),
        });
        lack.scans += i64::from(scans);
        lack.sorts += i64::from(sorts);
    }

    /// Notes a join that found no index on its foreign field.
    pub(crate) fn note_join(&self, collection: &Collection, path: &Path) {
        let filter = Node::Field(path.clone(), Predicate::Compare(Comparison::Eq, Value::Null));
        self.note_lack(&collection.namespace, &filter, &[], true, false);
    }
}

impl Plan<'_> {
    /// Counts a plan that is about to run.
    pub(crate) fn note_use(&self, txn: &Txn) {
        let usage = &txn.engine.usage;
        let single = match &self.path {
            AccessPath::Id(index, _) => Some(index),
            AccessPath::Text(plan) => Some(&plan.scan.index),
            AccessPath::Near(plan) => Some(&plan.scan.index),
            _ => None,
        };
        let mut last = None;
        for index in single.into_iter().chain(self.path.scans().iter().map(|scan| &scan.index)) {
            if last.replace(index.space) != Some(index.space) {
                usage.count(index.space);
                txn.examined.note_plan(Some(index));
            }
        }
        if matches!(self.path, AccessPath::Collection(_)) {
            self.collection.iter().for_each(|collection| usage.count(collection.records));
            txn.examined.note_plan(None);
        }
        let sort = self.query.sort.as_deref().unwrap_or_default();
        let (scans, sorts) = (self.filters_by_scanning(), !sort.is_empty() && !self.is_sorted());
        if let Some(collection) =
            self.collection.as_ref().filter(|it| scans || sorts && !it.namespace.is_system())
        {
            usage.note_lack(&collection.namespace, &self.query.filter.root, sort, scans, sorts);
        }
    }
}

fn direction(descending: bool) -> i32 {
    if descending { -1 } else { 1 }
}

/// A filter with `"?"` for each operand.
fn without_values(filter: &Document) -> Document {
    let shape = |(name, value): (&str, Value)| match value {
        Value::Array(branches) if matches!(name, "$and" | "$or" | "$nor") => branches
            .iter()
            .filter_map(Value::into_document)
            .map(|branch| without_values(&branch))
            .collect::<Array>()
            .into(),
        Value::Document(inner) if !name.starts_with('$') || matches!(name, "$not" | "$elemMatch") => {
            without_values(&inner).into()
        }
        _ => Value::from("?"),
    };
    filter.names().zip(filter.iter().map(shape)).collect()
}

/// The key patterns that would serve a query: equalities, then the sort, then ranges. An `$or`
/// needs one for each branch.
fn suggest(filter: &Node, sort: &[(Path, bool)]) -> Array {
    let patterns =
        match (pattern_for(filter, sort), filter.conjuncts().iter().find(|node| matches!(node, Node::Or(_))))
        {
            (_, Some(or)) if pattern_for(filter, &[]).is_empty() => {
                or.children().iter().map(|branch| pattern_for(branch, sort)).collect()
            }
            (pattern, _) => vec![pattern],
        };
    if patterns.iter().any(Document::is_empty) { Array::new() } else { Array::from_iter(patterns) }
}

fn pattern_for(filter: &Node, sort: &[(Path, bool)]) -> Document {
    let (mut equalities, mut ranges) = (Vec::new(), Vec::new());
    gather_fields(filter, None, &mut equalities, &mut ranges);
    let fields = equalities
        .into_iter()
        .chain(sort.iter().map(|(path, down)| (path.clone(), direction(*down).into())))
        .chain(ranges);
    fields.fold(Document::new(), |pattern, (path, kind)| {
        if pattern.contains(path.as_str()) { pattern } else { pattern.with(path.as_str(), kind) }
    })
}

fn gather_fields(
    node: &Node,
    array: Option<&Path>,
    equalities: &mut Vec<(Path, Value)>,
    ranges: &mut Vec<(Path, Value)>,
) {
    for conjunct in node.conjuncts() {
        let (negated, positive) =
            if let Node::Not(inner) = conjunct { (true, &**inner) } else { (false, conjunct) };
        let Node::Field(path, predicate) = positive else { continue };
        let path = array.map_or_else(|| path.clone(), |array| array.join(path.as_str()));
        match predicate {
            Predicate::Compare(Comparison::Eq, _)
            | Predicate::ExprCompare(Comparison::Eq, _)
            | Predicate::In(_)
                if !negated =>
            {
                equalities.push((path, 1.into()));
            }
            Predicate::ElemMatchObject(inner) if !negated => {
                gather_fields(inner, Some(&path), equalities, ranges)
            }
            Predicate::Geo(_) if !negated => ranges.push((path, "2dsphere".into())),
            Predicate::Size(_) | Predicate::Bits(_) | Predicate::ElemMatchObject(_) | Predicate::Geo(_) => {}
            _ => ranges.push((path, 1.into())),
        }
    }
}
