//! Choosing among the indexes that could serve a query.
//!
//! Plans that another plan beats on every count are dropped. If several remain, their entries are
//! counted, further and further, until one of them runs out. There are no statistics to go stale.

use std::ops::Bound;
use std::sync::Arc;

use pulkdb_query::{Branch, Node};
use pulkdb_storage::Direction;
use pulkdb_value::{Code, Context, Result, any, bail, ensure};
use smallvec::SmallVec;

use super::{AccessPath, IndexPlan, Query};
use crate::index::Kind;
use crate::{Collection, Index, Txn};

const COUNT_LIMITS: [usize; 3] = [32, 512, 8192];
/// How many more entries a plan may read and still win, if it needs no sort.
const SORT_ADVANTAGE: usize = 4;
const MAX_OR_DEPTH: usize = 4;

pub struct Chooser<'a> {
    pub txn: &'a Txn,
    pub collection: &'a Collection,
    pub query: &'a Query<'a>,
}

impl Chooser<'_> {
    /// The paths through indexes for a conjunction, best first.
    pub fn rank(&self, conjuncts: &[&Node], depth: usize) -> Result<Vec<AccessPath>> {
        let mut paths = Vec::new();
        for index in self.collection.ready_indexes().filter(|index| !index.hidden) {
            match &index.kind {
                Kind::Text(_) => continue,
                Kind::Wildcard(wildcard) => {
                    let plans = self.wildcard_plans(index, wildcard, conjuncts)?;
                    paths.extend(plans.into_iter().filter(IndexPlan::is_bounded).map(AccessPath::Index));
                    continue;
                }
                Kind::Ordered | Kind::Hashed | Kind::Geo { .. } => {}
            }
            let leading = &index.fields[0].path;
            let orders = depth == 0 && self.query.sort.iter().flatten().any(|(path, _)| path == leading);
            let lists = conjuncts.is_empty() && self.query.distinct == Some(leading) && !index.is_multikey();
            if !orders && !lists && !conjuncts.iter().any(|node| may_bound(node, leading)) {
                continue;
            }
            let plan = IndexPlan::new(index, conjuncts, self.query);
            if !plan.complete {
                continue;
            } else if plan.is_unique_lookup() {
                return Ok(vec![AccessPath::Index(plan)]);
            } else if plan.is_bounded() || orders && plan.sorted || lists {
                paths.push(self.merged(plan));
            }
        }
        for (at, conjunct) in conjuncts.iter().enumerate().filter(|_| depth < MAX_OR_DEPTH) {
            if let Node::Or(branches) = conjunct {
                let others = conjuncts
                    .iter()
                    .enumerate()
                    .filter(|(other, node)| *other != at && !matches!(node, Node::Or(_)));
                paths.extend(self.union(
                    at,
                    branches,
                    &others.map(|(_, node)| *node).collect::<Vec<_>>(),
                    depth,
                )?);
            }
        }
        if paths.len() > 1 {
            paths.sort_by_key(|path| std::cmp::Reverse(self.merit(path)));
            let best = self.race(&paths)?;
            paths[..=best].rotate_right(1);
        }
        Ok(paths)
    }

    /// The best use of the index that a hint names.
    pub fn hinted(&self, index: &Arc<Index>, conjuncts: &[&Node]) -> Result<AccessPath> {
        let Kind::Wildcard(wildcard) = &index.kind else {
            return Ok(self.merged(IndexPlan::new(index, conjuncts, self.query)));
        };
        let mut paths: Vec<_> =
            self.wildcard_plans(index, wildcard, conjuncts)?.into_iter().map(AccessPath::Index).collect();
        if !paths.is_empty() {
            return Ok(paths.swap_remove(self.race(&paths)?));
        }
        ensure!(!conjuncts.is_empty(), Code::NoQueryExecutionPlans, "No query solutions");
        // It may still serve each branch of an `$or`.
        let collection = Collection { indexes: vec![index.clone()], ..self.collection.clone() };
        match (Chooser { collection: &collection, ..*self }).rank(conjuncts, 0)?.into_iter().next() {
            Some(path) => Ok(path),
            None => bail!(
                Code::NoQueryExecutionPlans,
                "$hint: refusing to build whole-index solution, because it's a wildcard index"
            ),
        }
    }

    /// The plan itself, or its parts merged if that saves a sort.
    pub fn merged(&self, plan: IndexPlan) -> AccessPath {
        let parts = (self.query.sort.is_some() && !plan.sorted).then(|| plan.explode(self.query)).flatten();
        parts.map_or(AccessPath::Index(plan), |scans| AccessPath::Union { scans, merged: true })
    }

    /// A scan for each branch of an `$or`, if each has an index. It is the conjunct at place `at`.
    fn union(
        &self,
        at: usize,
        branches: &[Node],
        outer: &[&Node],
        depth: usize,
    ) -> Result<Option<AccessPath>> {
        let mut scans = Vec::new();
        for (place, branch) in branches.iter().enumerate() {
            Context::check_current()?;
            let conjuncts: Vec<_> = branch.conjuncts().iter().chain(outer.iter().copied()).collect();
            let Some(best) = self.rank(&conjuncts, depth + 1)?.into_iter().next() else { return Ok(None) };
            for scan in best.scans() {
                // Each scan answers for its own branch only, whose bounds leave out any other `$or`.
                let route = [&[Branch { conjunct: at, branch: place }], &scan.route[..]].concat();
                scans.push(IndexPlan { route, exact: false, ..scan.clone() });
            }
        }
        Ok(Some(AccessPath::Union { merged: scans.iter().all(|scan| scan.sorted), scans }))
    }

    /// What can be told without looking at the data; greater is better.
    fn merit(&self, path: &AccessPath) -> impl Ord + use<> {
        let least =
            |measure: &dyn Fn(&IndexPlan) -> usize| path.scans().iter().map(measure).min().unwrap_or(0);
        // It takes a walk over the filter, and the scans of one index agree.
        let mut asked = SmallVec::<_, 2>::new();
        let covers = path.scans().iter().all(|scan| {
            asked.contains(&scan.index.space) || {
                asked.push(scan.index.space);
                scan.covers(&self.query.filter.root, self.query.fields.as_deref())
            }
        });
        let bounded = least(&|scan| scan.bounds.iter().flatten().count());
        let narrow = least(&|scan| usize::MAX - scan.index.fields.len());
        (
            least(&|scan| scan.ranged_fields().len()),
            path.is_sorted(),
            bounded,
            covers,
            usize::MAX - path.scans().len(),
            narrow,
        )
    }

    /// The place of the best path, given paths in order of merit.
    fn race(&self, paths: &[AccessPath]) -> Result<usize> {
        let mut rivals = Vec::new();
        for (at, path) in paths.iter().enumerate() {
            if !any(&paths[..at], |better| Ok(beats(better, path)))? {
                rivals.push(at);
            }
        }
        let sorted = rivals.iter().copied().find(|&at| paths[at].is_sorted());
        for limit in COUNT_LIMITS.into_iter().filter(|_| rivals.len() > 1) {
            let mut finished = Vec::new();
            for &at in &rivals {
                let weight = if paths[at].is_sorted() { 1 } else { SORT_ADVANTAGE };
                let allowed = limit * SORT_ADVANTAGE / weight;
                let count = self.count(&paths[at], allowed)?;
                finished.extend((count < allowed).then_some((count * weight, at)));
            }
            if let Some((_, at)) = finished.into_iter().min() {
                return Ok(at);
            }
            // A sorted scan stops at the query's limit, however many entries follow.
            if let Some(at) = sorted.filter(|_| self.query.limit.is_some() && limit > COUNT_LIMITS[0]) {
                return Ok(at);
            }
        }
        Ok(0)
    }

    /// The entries that a path would read, counted up to `limit`.
    fn count(&self, path: &AccessPath, limit: usize) -> Result<usize> {
        let mut count = 0;
        for scan in path.scans() {
            let spans = scan.spans();
            for (at, (start, end)) in spans.iter().enumerate() {
                self.txn.prefetch_spans(scan.index.space, at, spans[at..].iter())?;
                let range = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
                self.txn.visit(scan.index.space, range, Direction::Forward, |_, _| {
                    count += 1;
                    Ok(count < limit)
                })?;
                if count >= limit {
                    return Ok(limit);
                }
            }
        }
        Ok(count)
    }
}

/// Whether `a` is narrowed by every field that narrows `b`, and is sorted if `b` is.
fn beats(a: &AccessPath, b: &AccessPath) -> bool {
    let (AccessPath::Index(a), AccessPath::Index(b)) = (a, b) else { return false };
    let narrows = |path| a.ranged_fields().iter().any(|field| field.path == path);
    a.sorted >= b.sorted
        && b.index.partial.is_none()
        && b.ranged_fields().iter().all(|field| narrows(field.path.clone()))
}

/// A quick test that spares most indexes the work of computing bounds.
fn may_bound(node: &Node, field: &pulkdb_value::Path) -> bool {
    match node {
        Node::Field(path, _) => path.contains(field),
        Node::Not(inner) => may_bound(inner, field),
        _ => false,
    }
}
