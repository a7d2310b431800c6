//! Plans in the shape of mongod's `explain`.

use std::time::Duration;

use pulkdb_query::{Filter, Node};
use pulkdb_search::geo::Surface;
use pulkdb_storage::Direction;
use pulkdb_value::{Array, Document, DocumentBuilder, Namespace, array, doc};

use super::{AccessPath, IndexPlan, Intervals, Plan, TextPlan};
use crate::Examined;

const MAX_REPEATED_FILTERS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verbosity {
    QueryPlanner,
    ExecutionStats,
    AllPlansExecution,
}

/// One node of an explained plan.
#[derive(Clone)]
pub struct PlanStage {
    name: &'static str,
    details: Document,
    inputs: Vec<PlanStage>,
}

impl PlanStage {
    pub fn leaf(name: &'static str, details: Document) -> Self {
        Self { name, details, inputs: Vec::new() }
    }

    /// A stage that reads from this one.
    pub fn then(self, name: &'static str, details: Document) -> Self {
        Self { name, details, inputs: vec![self] }
    }

    /// The same stage with more to say.
    pub fn with(mut self, details: Document) -> Self {
        self.details = self.details.elements().chain(details.elements()).collect();
        self
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    /// With `examined`, a stage also shows the counts that are its alone.
    fn render(&self, returned: Option<u64>, examined: Option<&Examined>) -> Document {
        let mut stage = DocumentBuilder::new();
        stage.push("stage", self.name).push("nReturned", returned.map(count)).append(&self.details);
        if let Some(examined) = examined {
            let reads_keys = self.name.ends_with("IXSCAN") || self.name.ends_with("_SCAN");
            let reads_documents = matches!(self.name, "COLLSCAN" | "FETCH" | "EXPRESS_IXSCAN");
            stage.push("keysExamined", reads_keys.then(|| count(examined.keys())));
            stage.push("docsExamined", reads_documents.then(|| count(examined.documents())));
        }
        match &self.inputs[..] {
            [] => &mut stage,
            [input] => stage.push("inputStage", input.render(None, examined)),
            inputs => stage
                .push("inputStages", inputs.iter().map(|input| input.render(None, None)).collect::<Array>()),
        };
        stage.finish()
    }

    /// The `executionStats` of a run of this plan.
    pub fn execution_stats(
        &self,
        verbosity: Verbosity,
        returned: u64,
        examined: &Examined,
        elapsed: Duration,
    ) -> Document {
        doc! {
            "executionSuccess": true,
            "nReturned": count(returned),
            "executionTimeMillis": count(elapsed.as_millis() as u64),
            "totalKeysExamined": count(examined.keys()),
            "totalDocsExamined": count(examined.documents()),
            "executionStages": self.render(Some(returned), Some(examined)),
            "allPlansExecution": (verbosity == Verbosity::AllPlansExecution).then(Array::new),
        }
    }
}

fn count(n: u64) -> pulkdb_value::Value {
    pulkdb_value::Value::integer(n as i64)
}

impl Plan<'_> {
    /// The stages that read the collection.
    pub fn stages(&self) -> PlanStage {
        self.describe(&self.path)
    }

    /// The `queryPlanner` section. `finish` adds the stages that follow the read, given whether it is sorted.
    pub fn query_planner(
        &self,
        namespace: &Namespace,
        finish: &dyn Fn(PlanStage, bool) -> PlanStage,
    ) -> Document {
        let render = |path: &AccessPath| {
            finish(self.describe(path), path.is_sorted() || self.is_sorted_by(path)).render(None, None)
        };
        doc! {
            "namespace": namespace,
            "parsedQuery": self.query.filter.to_document(),
            "indexFilterSet": false,
            "collation": self.query.collation.map(|collation| collation.to_document()),
            "winningPlan": render(&self.path),
            "rejectedPlans": self.rejected.iter().map(render).collect::<Array>(),
        }
    }

    fn describe(&self, path: &AccessPath) -> PlanStage {
        let root = &self.query.filter.root;
        let filter = (!matches!(root, Node::Always(true))).then(|| self.query.filter.to_document());
        match path {
            AccessPath::Nothing => PlanStage::leaf("EOF", doc! {}),
            AccessPath::Collection(direction) => PlanStage::leaf(
                "COLLSCAN",
                doc! { "filter": filter, "direction": direction_name(*direction) },
            ),
            AccessPath::Id(index, _) => PlanStage::leaf(
                "EXPRESS_IXSCAN",
                doc! { "keyPattern": index.pattern.to_string(), "indexName": index.name },
            ),
            AccessPath::Index(scan) => {
                let filter = filter.filter(|_| !scan.exact);
                let (early, late) = if scan.decides(root) { (filter, None) } else { (None, filter) };
                let name = if scan.skips_repeats(&self.query) { "DISTINCT_SCAN" } else { "IXSCAN" };
                let stage = index_stage(name, scan, early);
                if scan.covers(root, self.query.fields.as_deref()) {
                    stage
                } else {
                    stage.then("FETCH", doc! { "filter": late })
                }
            }
            AccessPath::Text(plan) => text_stages(plan),
            AccessPath::Near(plan) => {
                let index = &plan.scan.index;
                let name =
                    if matches!(plan.surface, Surface::Sphere) { "GEO_NEAR_2DSPHERE" } else { "GEO_NEAR_2D" };
                let details =
                    doc! { "keyPattern": index.pattern, "indexName": index.name, "indexVersion": 2 };
                filtered(PlanStage::leaf(name, details), &plan.scan, &plan.filter)
            }
            AccessPath::Union { scans, merged } => {
                let inputs = scans.iter().map(|scan| index_stage("IXSCAN", scan, None)).collect();
                let union =
                    PlanStage { name: if *merged { "SORT_MERGE" } else { "OR" }, details: doc! {}, inputs };
                union
                    .then("FETCH", doc! { "filter": filter.filter(|_| !scans.iter().all(|scan| scan.exact)) })
            }
        }
    }
}

fn text_stages(plan: &TextPlan) -> PlanStage {
    let index = &plan.scan.index;
    let mut inputs: Vec<_> = plan.term_scans().map(|scan| index_stage("IXSCAN", &scan, None)).collect();
    let terms = match (inputs.len(), plan.scored) {
        (0, _) => PlanStage::leaf("EOF", doc! {}).then("FETCH", doc! {}),
        (_, true) => PlanStage { name: "TEXT_OR", details: doc! {}, inputs },
        (1, false) => inputs.remove(0).then("FETCH", doc! {}),
        (_, false) => PlanStage { name: "OR", details: doc! {}, inputs }.then("FETCH", doc! {}),
    };
    let details = doc! {
        "indexPrefix": plan.prefix(),
        "indexName": index.name,
        "parsedTextQuery": plan.text.to_document(),
        "textIndexVersion": index.spec.get("textIndexVersion"),
    };
    let found = filtered(terms.then("TEXT_MATCH", details), &plan.scan, &plan.filter);
    let Some((filter, scans)) = &plan.otherwise else { return found };
    // The filter grows with the number of scans, so only a few may each repeat it.
    let shown = |scan| match index_stage("IXSCAN", scan, None) {
        stage if scans.len() <= MAX_REPEATED_FILTERS => filtered(stage, scan, filter),
        stage => stage.then("FETCH", doc! {}),
    };
    let others = scans.iter().map(shown);
    PlanStage { name: "OR", details: doc! {}, inputs: std::iter::once(found).chain(others).collect() }
}

/// Adds the check of what the scan's bounds leave open.
fn filtered(stage: PlanStage, scan: &IndexPlan, filter: &Filter) -> PlanStage {
    if scan.exact { stage } else { stage.then("FETCH", doc! { "filter": filter.to_document() }) }
}

fn direction_name(direction: Direction) -> &'static str {
    if direction == Direction::Forward { "forward" } else { "backward" }
}

fn index_stage(name: &'static str, scan: &IndexPlan, filter: Option<Document>) -> PlanStage {
    let index = &scan.index;
    let (mut arrays, mut bounds) = (DocumentBuilder::new(), DocumentBuilder::new());
    for (field, intervals) in index.fields.iter().zip(&scan.bounds) {
        let depths = (1..=field.path.depth()).filter(|&depth| field.arrays.contains(depth));
        arrays.push(field.path.as_str(), depths.map(|depth| field.path.prefix(depth)).collect::<Array>());
        let reversed = field.descending != (scan.direction == Direction::Backward);
        let intervals = intervals.clone().unwrap_or_else(Intervals::everything);
        let mut shown: Vec<_> =
            intervals.as_slice().iter().map(|interval| interval.describe(reversed)).collect();
        if reversed {
            shown.reverse();
        }
        bounds.push(field.path.as_str(), if scan.span.is_some() { array![] } else { shown.iter().collect() });
    }
    let details = doc! {
        "filter": filter,
        "keyPattern": index.pattern,
        "indexName": index.name,
        "collation": index.collation.as_ref().map(|collation| collation.to_document()),
        "isMultiKey": index.is_multikey(),
        "multiKeyPaths": arrays.finish(),
        "isUnique": index.unique,
        "isSparse": index.sparse,
        "isPartial": index.partial.is_some(),
        "indexVersion": 2,
        "direction": direction_name(scan.direction),
        "indexBounds": bounds.finish(),
    };
    PlanStage::leaf(name, details)
}
