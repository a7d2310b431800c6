//! How one ordered index can serve a query: its bounds, its order, and what it saves fetching.

use std::sync::Arc;

use pulkdb_query::{Branch, Node, Predicate};
use pulkdb_search::geo::GeoQuery;
use pulkdb_storage::Direction;
use pulkdb_value::Path;
use smallvec::SmallVec;

use super::Query;
use super::bounds::{FieldBounds, Leaf};
use super::implication::Implication;
use super::intervals::Intervals;
use crate::Index;
use crate::index::{Field, Kind, Role};

/// The most ranges that the points of several fields are multiplied into.
const MAX_RANGES: usize = 10_000;
/// The most scans that are merged to avoid a sort.
const MAX_MERGED: usize = 200;

/// Entries from `start` up to, and not including, `end`.
pub type KeySpan = (Vec<u8>, Vec<u8>);

#[derive(Clone)]
pub struct IndexPlan {
    pub index: Arc<Index>,
    /// For each field of the index, the values wanted; `None` for all.
    pub bounds: Vec<Option<Intervals>>,
    /// The `min` and `max` of the query, which stand in for bounds.
    pub span: Option<KeySpan>,
    /// What the point in a geospatial entry must match.
    pub regions: Vec<Arc<GeoQuery>>,
    /// The branch of an `$or` that the scan answers for, from the filter's root down. Empty for the whole filter.
    pub route: Vec<Branch>,
    pub direction: Direction,
    /// The entries come in the order that the query asks for.
    pub sorted: bool,
    /// Every entry within the bounds is a match.
    pub exact: bool,
    /// The index holds every document that can match.
    pub complete: bool,
}

impl IndexPlan {
    pub fn new(index: &Arc<Index>, conjuncts: &[&Node], query: &Query) -> Self {
        let mut used: Vec<(&Field, Option<(usize, usize)>)> = Vec::new();
        let mut settled = vec![false; conjuncts.len()];
        let mut present = false;
        // A geospatial index leaves out the documents that have no location.
        let is_geo = matches!(index.kind, Kind::Geo { .. });
        let mut bounds = Vec::with_capacity(index.fields.len());
        let mut leaves: Vec<Leaf> = Vec::new();
        let mut origins = Vec::new();
        for field in &index.fields {
            let source = FieldBounds {
                field,
                index_collation: index.collation.as_ref(),
                query_collation: query.collation,
            };
            for (at, conjunct) in conjuncts.iter().enumerate() {
                source.collect(conjunct, &mut leaves);
                origins.resize(leaves.len(), at);
            }
            let mut found: Vec<_> = leaves.drain(..).zip(origins.drain(..)).collect();
            // Of conditions that cannot be combined the first wins, so the narrowest go first.
            found.sort_by_key(|(leaf, _)| !leaf.bounds.intervals.are_points());
            let mut wanted = SmallVec::<Intervals, 2>::new();
            for (leaf, origin) in found {
                present |= leaf.bounds.present && (!is_geo || matches!(field.role, Role::Cell(_)));
                if used.iter().all(|&other| share_entry((field, leaf.element), other)) {
                    if !used.last().is_some_and(|last| std::ptr::eq(last.0, field) && last.1 == leaf.element)
                    {
                        used.push((field, leaf.element));
                    }
                    settled[origin] |= leaf.bounds.exact;
                    wanted.push(leaf.bounds.intervals);
                }
            }
            bounds.push(Intervals::intersect_all(&mut wanted));
        }
        let mut regions = Vec::new();
        if let Some(field) = index.located_field().map(|at| &index.fields[at]) {
            for (conjunct, settled) in conjuncts.iter().zip(&mut settled) {
                if let Node::Field(path, Predicate::Geo(region)) = conjunct
                    && *path == field.path
                {
                    regions.push(region.clone());
                    *settled = field.arrays.is_empty();
                }
            }
        }
        let mut plan = Self {
            index: index.clone(),
            bounds,
            span: None,
            regions,
            route: Vec::new(),
            direction: Direction::Forward,
            sorted: false,
            exact: settled.iter().all(|&settled| settled),
            complete: Self::implies_partial(index, conjuncts, query)
                && (present || !(index.sparse || is_geo)),
        };
        plan.orient(query);
        plan
    }

    /// Whether every match passes the index's partial filter, if it has one.
    pub fn implies_partial(index: &Index, conjuncts: &[&Node], query: &Query) -> bool {
        let implication =
            Implication { index_collation: index.collation.as_ref(), query_collation: query.collation };
        index.partial.as_ref().is_none_or(|partial| implication.holds(conjuncts, &partial.root))
    }

    /// Sets `sorted` and `direction` from the bounds.
    pub fn orient(&mut self, query: &Query) {
        let direction = query.sort.as_deref().and_then(|sort| self.order_for(sort, query));
        self.sorted = direction.is_some();
        self.direction = direction.unwrap_or(Direction::Forward);
    }

    fn order_for(&self, sort: &[(Path, bool)], query: &Query) -> Option<Direction> {
        let index = &self.index;
        let fixed = |at: usize| self.bounds[at].as_ref().is_some_and(Intervals::is_one_point);
        let mut next = 0;
        let mut reversed = None;
        for (path, descending) in sort {
            let at = index
                .fields
                .iter()
                .position(|field| field.path == *path && matches!(field.role, Role::Value | Role::Leaf))?;
            if !index.fields[at].arrays.is_empty() || index.collation.as_ref() != query.collation {
                return None;
            }
            if !fixed(at) {
                let backward = *descending != index.fields[at].descending;
                if at < next || !(next..at).all(fixed) || *reversed.get_or_insert(backward) != backward {
                    return None;
                }
                next = at + 1;
            }
        }
        Some(if reversed == Some(true) { Direction::Backward } else { Direction::Forward })
    }

    /// One sorted scan for each combination of the leading fields' points, as for `$in` with a sort.
    pub fn explode(&self, query: &Query) -> Option<Vec<Self>> {
        let mut scans = vec![self.clone()];
        for (at, points) in self.bounds.iter().enumerate() {
            let points = points.as_ref().filter(|points| points.are_points())?.as_slice();
            if !(1..=MAX_MERGED).contains(&(scans.len() * points.len())) {
                return None;
            }
            let narrowed = |scan: &Self, point: &super::intervals::Interval| {
                let mut scan = scan.clone();
                scan.bounds[at] = Some(point.clone().into());
                scan.orient(query);
                scan
            };
            scans =
                scans.iter().flat_map(|scan| points.iter().map(move |point| narrowed(scan, point))).collect();
            if scans.iter().all(|scan| scan.sorted) {
                return Some(scans);
            }
        }
        None
    }

    pub fn is_bounded(&self) -> bool {
        self.bounds[0].is_some()
    }

    /// Whether at most one entry can be in bounds.
    pub fn is_unique_lookup(&self) -> bool {
        self.index.unique
            && self.bounds.iter().all(|bounds| bounds.as_ref().is_some_and(Intervals::is_one_point))
    }

    /// The fields whose bounds narrow the ranges: leading points, and then one more.
    pub fn ranged_fields(&self) -> &[Field] {
        let (mut count, mut ranges) = (0, 1);
        for bounds in self.bounds.iter().map_while(Option::as_ref) {
            ranges *= bounds.as_slice().len();
            if count > 0 && ranges > MAX_RANGES {
                break;
            }
            count += 1;
            if !bounds.are_points() {
                break;
            }
        }
        &self.index.fields[..count]
    }

    /// The bounds that the spans do not express, by field; empty if there are none.
    pub fn checks(&self) -> Vec<Option<Intervals>> {
        let ranged = self.ranged_fields().len();
        if self.bounds[ranged..].iter().all(Option::is_none) {
            return Vec::new();
        }
        std::iter::repeat_n(None, ranged).chain(self.bounds[ranged..].iter().cloned()).collect()
    }

    /// The spans of entries to read, in key order. Later fields' bounds are checked entry by entry.
    pub fn spans(&self) -> Vec<KeySpan> {
        if let Some(span) = &self.span {
            return vec![span.clone()];
        }
        let fields = self.ranged_fields();
        let mut spans = vec![(Vec::new(), vec![0xFF])];
        for (at, (field, bounds)) in fields.iter().zip(self.bounds.iter().flatten()).enumerate() {
            let mut narrowed = Vec::with_capacity(spans.len() * bounds.as_slice().len());
            for (prefix, _) in &spans {
                let first = narrowed.len();
                for interval in bounds.as_slice() {
                    let (from, to) = if field.descending {
                        (&interval.high, &interval.low)
                    } else {
                        (&interval.low, &interval.high)
                    };
                    let (mut start, mut end) = (prefix.clone(), Vec::new());
                    from.append_to(field.descending, &mut start);
                    if at + 1 == fields.len() {
                        end.clone_from(prefix);
                        to.append_to(field.descending, &mut end);
                    }
                    narrowed.push((start, end));
                }
                if field.descending {
                    narrowed[first..].reverse();
                }
            }
            spans = narrowed;
        }
        spans
    }

    /// Whether the scan may leap over the other entries of each value that it has returned.
    pub fn skips_repeats(&self, query: &Query) -> bool {
        let leading = &self.index.fields[0];
        query.distinct == Some(&leading.path)
            && matches!(leading.role, Role::Value)
            && leading.arrays.is_empty()
            && self.index.collation.as_ref() == query.collation
    }

    /// Whether an entry alone gives the value at `path`.
    pub fn provides(&self, path: &Path) -> bool {
        let index = &self.index;
        let is_clear = |field: &Field| {
            index.fields.iter().all(|other| other.path == field.path || !other.path.overlaps(&field.path))
        };
        index.collation.is_none()
            && matches!(index.kind, Kind::Ordered)
            && index
                .fields
                .iter()
                .any(|field| field.path == *path && field.arrays.is_empty() && is_clear(field))
    }

    /// `None` stands for whole documents.
    pub fn provides_all(&self, fields: Option<&[Path]>) -> bool {
        fields.is_some_and(|fields| fields.iter().all(|path| self.provides(path)))
    }

    /// Whether an entry alone can be tested against a condition.
    pub fn decides(&self, node: &Node) -> bool {
        match node {
            Node::Field(_, Predicate::ExprCompare(..)) => false,
            Node::Field(path, _) => self.provides(path),
            Node::And(_) | Node::Or(_) | Node::Nor(_) | Node::Not(_) | Node::Always(_) => {
                node.children().iter().all(|child| self.decides(child))
            }
            _ => false,
        }
    }

    /// Whether the query needs nothing but the entries.
    pub fn covers(&self, filter: &Node, fields: Option<&[Path]>) -> bool {
        self.provides_all(fields) && (self.exact || self.decides(filter))
    }
}

/// Whether a matching document must have one entry that satisfies both conditions. Conditions that
/// pass through the same array may be met by different elements, unless one `$elemMatch` holds both.
fn share_entry(a: (&Field, Option<(usize, usize)>), b: (&Field, Option<(usize, usize)>)) -> bool {
    let together = a.1.filter(|_| a.1 == b.1).map_or(0, |(_, depth)| depth);
    let common = a.0.path.parts().zip(b.0.path.parts()).take_while(|(a, b)| a == b).count();
    !(together + 1..=common).any(|depth| a.0.arrays.contains(depth) || b.0.arrays.contains(depth))
}
