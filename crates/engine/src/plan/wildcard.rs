//! Plans for a wildcard index: it serves each path in the query as an ordered index on that path would.

use std::ops::Bound;
use std::sync::Arc;

use pulkdb_query::{Node, Predicate};
use pulkdb_storage::Direction;
use pulkdb_value::{Context, Document, Path, Result, Type, Value};

use super::bounds::{of_type, starting_with};
use super::intervals::{Cut, Interval, Intervals};
use super::{Chooser, IndexPlan};
use crate::Index;
use crate::index::{ArrayDepths, Marker, Wildcard};

/// Each number in a path may be a position or a name, which doubles the paths to read.
const MAX_SPELLINGS: usize = 256;

impl Chooser<'_> {
    /// A plan for each path that the conjuncts bound, or else one for the ordinary fields of the index.
    pub(super) fn wildcard_plans(
        &self,
        index: &Index,
        wildcard: &Wildcard,
        conjuncts: &[&Node],
    ) -> Result<Vec<IndexPlan>> {
        let mut paths = Vec::new();
        conjuncts.iter().for_each(|node| collect_paths(node, None, &mut paths));
        paths.sort();
        paths.dedup();
        let mut plans = Vec::new();
        for path in paths.into_iter().filter(|path| wildcard.covers(path.as_str())) {
            Context::check_current()?;
            plans.extend(self.plan_for_path(index, wildcard, path, conjuncts)?);
        }
        let at = index.derived_field();
        if plans.is_empty() && at > 0 {
            let mut plan =
                IndexPlan::new(&specialized(index, "$**".into(), repeats()), conjuncts, self.query);
            // Every entry but the markers.
            plan.bounds[at] =
                Some(Intervals::union(vec![Interval::point(Value::MinKey, None), starting_with("")]));
            plans.push(plan);
        }
        plans.retain(|plan| plan.complete);
        Ok(plans)
    }

    fn plan_for_path(
        &self,
        index: &Index,
        wildcard: &Wildcard,
        path: Path,
        conjuncts: &[&Node],
    ) -> Result<Option<IndexPlan>> {
        let Some((spellings, arrays)) = self.spellings(index, &path)? else { return Ok(None) };
        let at = index.derived_field();
        let mut plan = IndexPlan::new(&specialized(index, path, arrays), conjuncts, self.query);
        let Some(values) =
            plan.bounds[at + 1].as_ref().filter(|_| spellings.iter().all(|path| wildcard.covers(path)))
        else {
            return Ok(None);
        };
        let mut paths: Vec<_> =
            spellings.iter().map(|path| Interval::point(path.as_str().into(), None)).collect();
        if reaches_into_documents(values) {
            // A document shows only in the entries of its fields.
            paths.extend(spellings.iter().map(|path| starting_with(&format!("{path}."))));
            Arc::make_mut(&mut plan.index).fields[at + 1].arrays = repeats();
            plan.bounds[at + 1] = None;
            plan.exact = false;
        }
        plan.bounds[at] = Some(Intervals::union(paths));
        plan.orient(self.query);
        Ok(Some(plan))
    }

    /// The indexed paths that a query's path can stand for, and where it meets arrays. `None` if it can lead
    /// into a nested array, which is not indexed piece by piece.
    fn spellings(&self, index: &Index, path: &Path) -> Result<Option<(Vec<String>, ArrayDepths)>> {
        let mut arrays = ArrayDepths::default();
        if !index.is_multikey() {
            return Ok(Some((vec![path.to_string()], arrays)));
        }
        let mut spellings = vec![path.part(0).to_owned()];
        for depth in 1..=path.depth() {
            let next = (depth < path.depth()).then(|| path.part(depth));
            let mut longer = Vec::new();
            for spelling in spellings {
                longer.push(next.map_or_else(|| spelling.clone(), |next| format!("{spelling}.{next}")));
                if !self.is_marked(index, Marker::Array, &spelling)? {
                    continue;
                }
                arrays.insert(depth);
                if next.and_then(Path::position).is_some() {
                    let goes_on = depth + 1 < path.depth();
                    if goes_on && self.is_marked(index, Marker::NestedArray, &spelling)?
                        || longer.len() > MAX_SPELLINGS
                    {
                        return Ok(None);
                    }
                    longer.push(spelling);
                }
            }
            spellings = longer;
        }
        Ok(Some((spellings, arrays)))
    }

    fn is_marked(&self, index: &Index, marker: Marker, path: &str) -> Result<bool> {
        let mut start = Vec::new();
        index.encode_fields(&marker.values(path, index.derived_field(), index.fields.len()), &mut start);
        let end = [&start[..], &[0xFF]].concat();
        let range = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
        Ok(!self.txn.visit(index.space, range, Direction::Forward, |_, _| Ok(false))?)
    }
}

/// Makes a scan expect several entries for one document.
fn repeats() -> ArrayDepths {
    let mut arrays = ArrayDepths::default();
    arrays.insert(1);
    arrays
}

/// The index as a sparse one on `path`.
fn specialized(index: &Index, path: Path, arrays: ArrayDepths) -> Arc<Index> {
    let (mut index, at) = (index.clone(), index.derived_field());
    let mut pattern: Vec<_> = index.pattern.iter().collect();
    pattern[at].0 = path.as_str();
    pattern.insert(at, (index.fields[at].path.as_str(), 1.into()));
    index.pattern = pattern.into_iter().collect();
    (index.fields[at + 1].path, index.fields[at + 1].arrays, index.sparse) = (path, arrays, true);
    Arc::new(index)
}

fn reaches_into_documents(values: &Intervals) -> bool {
    let with_fields = of_type(Type::Document)
        .map(|all| Intervals::between(Cut::after(Document::new().into(), None), all.high));
    with_fields.is_some_and(|documents| !documents.intersect(values).as_slice().is_empty())
}

fn collect_paths(node: &Node, parent: Option<&Path>, paths: &mut Vec<Path>) {
    match node {
        Node::And(_) | Node::Not(_) => {
            node.children().iter().for_each(|child| collect_paths(child, parent, paths))
        }
        Node::Field(path, predicate) => {
            let path = parent.map_or_else(|| path.clone(), |parent| parent.join(path.as_str()));
            match predicate {
                Predicate::ElemMatchObject(inner) => collect_paths(inner, Some(&path), paths),
                _ => paths.push(path),
            }
        }
        _ => {}
    }
}
