//! Plans for `$text` and `$near`, which only an index can answer.

use std::sync::Arc;

use pulkdb_pipeline::NearRequest;
use pulkdb_query::{Filter, Node, Predicate, TextSearch};
use pulkdb_search::geo::{NearQuery, Surface};
use pulkdb_search::text::{TextFields, TextQuery};
use pulkdb_storage::Direction;
use pulkdb_value::{Code, Document, Namespace, Path, Result, Value, bail, ensure, error};

use super::hint::Hint;
use super::intervals::{Interval, Intervals};
use super::{AccessPath, Chooser, IndexPlan, Query};
use crate::index::{Kind, Role};

#[derive(Clone)]
pub struct TextPlan {
    /// Bounds on the fields around the term.
    pub scan: IndexPlan,
    pub text: Arc<TextQuery>,
    pub fields: Arc<TextFields>,
    /// What else a document that has the text must match.
    pub filter: Filter,
    /// If `$text` is under an `$or`: the filter as it is without that branch, and the scans for it.
    pub otherwise: Option<(Filter, Vec<IndexPlan>)>,
    /// Rows carry their scores, and come best first.
    pub scored: bool,
}

impl TextPlan {
    /// The values of the fields before the term, for `explain`.
    pub fn prefix(&self) -> Document {
        let fields =
            self.scan.index.fields.iter().zip(&self.scan.bounds).take(self.scan.index.derived_field());
        let value = |bounds: &Option<Intervals>| {
            bounds.iter().flat_map(Intervals::as_slice).next().map(|point| point.low.value().clone())
        };
        fields.map(|(field, bounds)| (field.path.as_str(), Value::from(value(bounds)))).collect()
    }

    /// A scan for each term, which meets the highest scores first.
    pub fn term_scans(&self) -> impl Iterator<Item = IndexPlan> {
        self.text.index_terms.iter().map(|term| {
            let mut scan = IndexPlan { direction: Direction::Backward, ..self.scan.clone() };
            scan.bounds[scan.index.derived_field()] =
                Some(Interval::point(term.as_str().into(), None).into());
            scan
        })
    }
}

#[derive(Clone)]
pub struct NearPlan {
    /// Bounds on the other fields.
    pub scan: IndexPlan,
    /// The place of the geospatial field in the index.
    pub at: usize,
    pub surface: Surface,
    pub near: Arc<NearQuery>,
    /// What else a document must match.
    pub filter: Filter,
}

impl Chooser<'_> {
    /// The plan for a filter with `$text` or `$near`, if it has either.
    pub(super) fn search(&self) -> Result<Option<AccessPath>> {
        if let Some(NearRequest { key, query }) = self.query.near {
            let path = key.as_ref().map_or_else(|| self.only_geo_field(), Ok)?;
            return Ok(Some(AccessPath::Near(Box::new(self.near_plan(
                path,
                query,
                self.query.filter.clone(),
            )?))));
        }
        let root = &self.query.filter.root;
        let mut others = Vec::new();
        let found = root.any(&|node| node.is_text() || node.is_near()).then(|| isolate(root, &mut others));
        let others = || {
            Filter::new(
                Node::And(others.iter().copied().cloned().collect()),
                self.query.filter.collation.clone(),
            )
        };
        Ok(match found.flatten() {
            Some(Node::Text(text)) => Some(AccessPath::Text(Box::new(self.text_plan(text, others())?))),
            Some(Node::Field(path, Predicate::Near(near))) => {
                Some(AccessPath::Near(Box::new(self.near_plan(path, near, others())?)))
            }
            _ => None,
        })
    }

    fn text_plan(&self, search: &TextSearch, filter: Filter) -> Result<TextPlan> {
        let found = self.collection.ready_indexes().find_map(|index| match &index.kind {
            Kind::Text(fields) => Some((index, fields.clone())),
            _ => None,
        });
        let Some((index, fields)) = found else {
            bail!(Code::IndexNotFound, "text index required for $text query")
        };
        let is_empty = |hint: &Value| hint.as_document().is_some_and(Document::is_empty);
        ensure!(
            self.query.hint.is_none_or(is_empty),
            Code::BadValue,
            "text and hint not allowed in same query"
        );
        ensure!(!index.hidden, Code::NoQueryExecutionPlans, "need exactly one text index for $text query");
        let scan = self.scan_for(index, &filter);
        let prefix = &scan.bounds[..index.derived_field()];
        ensure!(
            scan.complete && prefix.iter().all(|bounds| bounds.as_ref().is_some_and(Intervals::is_one_point)),
            Code::NoQueryExecutionPlans,
            "failed to use text index to satisfy $text query (if text index is compound, are equality predicates \
             given for all prefix fields?)"
        );
        let language = search.language.unwrap_or(fields.default_language);
        let text = Arc::new(TextQuery::read(&search.search, language, search.sensitivity)?);
        let scored = self.query.with_scores || self.query.by_score.is_some();
        Ok(TextPlan { scan, text, fields, filter, otherwise: self.plan_without_text()?, scored })
    }

    fn plan_without_text(&self) -> Result<Option<(Filter, Vec<IndexPlan>)>> {
        let Filter { mut root, collation } = self.query.filter.clone();
        falsify_text(&mut root);
        let filter = Filter::new(root, collation);
        if matches!(filter.root, Node::Always(false)) {
            return Ok(None);
        }
        let query = Query { collation: self.query.collation, ..Query::new(&filter) };
        let ranked = Chooser { query: &query, ..*self }
            .rank(&filter.root.conjuncts().iter().collect::<Vec<_>>(), 0)?;
        let Some(best) = ranked.first() else {
            bail!(
                Code::NoQueryExecutionPlans,
                "error processing query: ns={} planner returned error :: caused by :: Failed to produce a solution for \
                 TEXT under OR - other non-TEXT clauses under OR have to be indexed as well.",
                self.collection.namespace
            )
        };
        let scans = best.scans().to_vec();
        Ok(Some((filter, scans)))
    }

    /// What `$geoNear` searches when it has no `key`. A `2d` index goes before a `2dsphere` one.
    fn only_geo_field(&self) -> Result<&Path> {
        for plugin in ["2d", "2dsphere"] {
            let mut fields =
                self.collection.ready_indexes().filter(|index| !index.hidden).filter_map(|index| {
                    let at = index.pattern.iter().position(|(_, value)| value.as_str() == Some(plugin))?;
                    Some(&index.fields[at].path)
                });
            if let Some(path) = fields.next() {
                ensure!(
                    fields.next().is_none(),
                    Code::IndexNotFound,
                    "There is more than one {plugin} index on {}; unsure which to use for $geoNear",
                    self.collection.namespace
                );
                return Ok(path);
            }
        }
        bail!(Code::IndexNotFound, "$geoNear requires a 2d or 2dsphere index, but none were found")
    }

    fn near_plan(&self, path: &Path, near: &Arc<NearQuery>, filter: Filter) -> Result<NearPlan> {
        let hinted =
            match self.query.hint.map(|hint| Hint::resolve(hint, self.collection)).transpose()?.flatten() {
                Some(Hint::Natural(_)) => {
                    bail!(Code::BadValue, "geoNear expression not allowed with $natural hint")
                }
                Some(Hint::Index(index)) => Some(index.space),
                None => None,
            };
        let indexes = self
            .collection
            .ready_indexes()
            .filter(|index| hinted.map_or(!index.hidden, |space| index.space == space));
        let plans = indexes.filter_map(|index| {
            let at = index.fields.iter().position(|field| field.path == *path)?;
            let Role::Cell(surface) = index.fields[at].role else { return None };
            let mut scan = self.scan_for(index, &filter);
            // The search sets this field's bounds itself, ring by ring.
            scan.exact &= scan.bounds[at].take().is_none() && scan.regions.is_empty();
            (near.suits(surface) && scan.complete && (at == 0 || scan.is_bounded()))
                .then_some((scan, at, surface))
        });
        let merit = |(scan, _, surface): &(IndexPlan, usize, Surface)| {
            (matches!(surface, Surface::Sphere), scan.bounds.iter().flatten().count())
        };
        let (scan, at, surface) = plans
            .max_by_key(merit)
            .ok_or_else(|| error!(Code::NoQueryExecutionPlans, "unable to find index for $geoNear query"))?;
        // mongod cannot bound a geospatial index by a negation.
        let leading = &scan.index.fields[0].path;
        let is_positive = |node: &Node| matches!(node, Node::Field(path, _) if path.contains(leading));
        ensure!(
            at == 0 || filter.root.conjuncts().iter().any(is_positive),
            Code::NoQueryExecutionPlans,
            "No query solutions"
        );
        Ok(NearPlan { scan, at, surface, near: near.clone(), filter })
    }

    /// The bounds that the rest of the filter puts on an index, which holds whatever the search can find.
    fn scan_for(&self, index: &Arc<crate::Index>, filter: &Filter) -> IndexPlan {
        let conjuncts: Vec<_> = filter.root.conjuncts().iter().collect();
        let complete = IndexPlan::implies_partial(index, &conjuncts, self.query);
        IndexPlan { complete, ..IndexPlan::new(index, &conjuncts, self.query) }
    }
}

/// Unlike other queries, `$text` finds a missing collection an error.
pub(crate) fn check_text_target(filter: &Filter, namespace: &Namespace, exists: bool) -> Result<()> {
    ensure!(
        exists || !filter.root.any(&Node::is_text),
        Code::IndexNotFound,
        "text index required for $text query (no such collection '{namespace}')"
    );
    Ok(())
}

/// Finds the `$text` or `$near`, and gathers the conditions that are joined to it by `$and`.
fn isolate<'a>(node: &'a Node, others: &mut Vec<&'a Node>) -> Option<&'a Node> {
    if node.is_text() || node.is_near() {
        return Some(node);
    }
    let children = node.children();
    let (at, found) =
        children.iter().enumerate().find_map(|(at, child)| Some((at, isolate(child, others)?)))?;
    if matches!(node, Node::And(_)) {
        others.extend(children[..at].iter().chain(&children[at + 1..]));
    }
    Some(found)
}

fn falsify_text(node: &mut Node) {
    if node.is_text() {
        *node = Node::Always(false);
    }
    node.children_mut().iter_mut().for_each(falsify_text);
}
