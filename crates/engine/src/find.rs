//! A read of one collection or view: the common form of `find`, `count` and `distinct`.

use std::sync::Arc;

use pulkdb_expression::{Dependencies, Environment, SortPattern};
use pulkdb_pipeline::{Cursor, Memory, ParseContext, Pipeline, Run, Sort, cursors, in_parts};
use pulkdb_query::{Features, Filter, Node, Projection};
use pulkdb_storage::Direction;
use pulkdb_value::{
    Array, Code, Context, Document, Meta, Namespace, Path, Result, Row, Value, bail, doc, ensure, equal,
};

use crate::changes::{OplogScan, is_oplog};
use crate::plan::natural;
use crate::{Collection, Plan, PlanStage, Query, Settings, Txn, Verbosity};

pub struct Find<'a> {
    pub namespace: &'a Namespace,
    pub settings: Settings<'a>,
    pub filter: Document,
    pub wanted: Wanted<'a>,
    pub sort: Document,
    pub hint: Option<Value>,
    pub skip: u64,
    /// Zero for no limit.
    pub limit: u64,
    pub min: Document,
    pub max: Document,
    pub show_record_id: bool,
    pub tailable: bool,
    pub memory: Memory,
}

/// What the rows are read for.
pub enum Wanted<'a> {
    /// Under this projection, which may be empty.
    Documents(Document),
    IndexKeys,
    /// Nothing but their number.
    Count,
    /// Each value of this path at least once.
    Distinct(&'a Path),
}

/// A read parsed under its collection's collation.
struct Parsed {
    filter: Filter,
    sort: SortPattern,
    projection: Option<Projection>,
    hint: Option<Value>,
    /// What the sort and the projection read.
    needs: Dependencies,
}

impl<'a> Find<'a> {
    pub fn new(
        namespace: &'a Namespace,
        settings: Settings<'a>,
        filter: Document,
        wanted: Wanted<'a>,
    ) -> Self {
        Self {
            namespace,
            settings,
            filter,
            wanted,
            sort: Document::new(),
            hint: None,
            skip: 0,
            limit: 0,
            min: Document::new(),
            max: Document::new(),
            show_record_id: false,
            tailable: false,
            memory: Memory::default(),
        }
    }

    pub fn open(&self, txn: &Txn, cx: &Context) -> Result<Box<dyn Cursor>> {
        let collection = txn.collection(self.namespace)?;
        let environment = self.settings.environment(collection.as_deref(), cx)?;
        if collection.as_ref().is_some_and(|collection| collection.is_view()) {
            return self.as_pipeline(environment)?.open(Run { cx, source: txn });
        }
        let mut parsed = self.parse(&environment)?;
        if is_oplog(self.namespace) {
            let backward = parsed
                .hint
                .as_ref()
                .and_then(Value::as_document)
                .is_some_and(|hint| natural(hint, "hint").ok() == Some(Direction::Backward));
            let direction = if backward { Direction::Backward } else { Direction::Forward };
            let (rows, projection) = (
                OplogScan::open(txn, parsed.filter.clone(), direction, self.tailable),
                parsed.projection.take(),
            );
            return Ok(self.finish(rows, false, &parsed, projection));
        } else if self.tailable {
            self.prepare_tail(collection.as_deref(), &mut parsed)?;
        }
        let projection = parsed.projection.take();
        let plan = self.plan(txn, collection, &parsed, projection.as_ref())?;
        let sorted = plan.is_sorted();
        Ok(self.finish(plan.open(txn), sorted, &parsed, projection))
    }

    /// The number of rows. That of a whole collection is known without reading it.
    pub fn count(&self, txn: &Txn, cx: &Context) -> Result<u64> {
        let rows = self.open(txn, cx)?;
        let whole = self.filter.is_empty() && self.hint.is_none();
        match txn.collection(self.namespace)?.filter(|collection| whole && !collection.is_view()) {
            Some(collection) => {
                let total = txn.collection_totals(&collection)?.entries as u64;
                Ok(total.min(self.rows_read().unwrap_or(u64::MAX)).saturating_sub(self.skip))
            }
            None => count_rows(rows, Run { cx, source: txn }).map_err(|fault| {
                fault.context(format_args!(
                    "Executor error during count command on namespace: {}",
                    self.namespace
                ))
            }),
        }
    }

    /// `queryPlanner` and, if asked for, `executionStats`.
    pub fn explain(&self, txn: &Txn, verbosity: Verbosity, cx: &Context) -> Result<Document> {
        let collection = txn.collection(self.namespace)?;
        let environment = self.settings.environment(collection.as_deref(), cx)?;
        if collection.as_ref().is_some_and(|collection| collection.is_view()) {
            return crate::explain_pipeline(&self.as_pipeline(environment)?, txn, verbosity, cx);
        }
        let parsed = self.parse(&environment)?;
        let plan = self.plan(txn, collection, &parsed, parsed.projection.as_ref())?;
        let later_stages = |stage, sorted| self.later_stages(stage, sorted, &parsed);
        let planner = plan.query_planner(self.namespace, &later_stages);
        let (stages, sorted) = (later_stages(plan.stages(), plan.is_sorted()), plan.is_sorted());
        if verbosity == Verbosity::QueryPlanner {
            return Ok(doc! { "queryPlanner": planner });
        }
        let rows = self.finish(plan.open(txn), sorted, &parsed, parsed.projection.clone());
        let returned = count_rows(rows, Run { cx, source: txn })?;
        let (stages, returned) = match self.wanted {
            Wanted::Count => (stages.with(doc! { "nCounted": Value::integer(returned as i64) }), 0),
            _ => (stages, returned),
        };
        let stats = stages.execution_stats(verbosity, returned, txn.examined(), cx.started().elapsed());
        Ok(doc! { "queryPlanner": planner, "executionStats": stats })
    }

    /// A tailable cursor reads a capped collection in its natural order.
    fn prepare_tail(&self, collection: Option<&Collection>, parsed: &mut Parsed) -> Result<()> {
        let root = &parsed.filter.root;
        ensure!(
            !root.any(&Node::is_near),
            Code::BadValue,
            "Tailable cursors and geo $near cannot be used together"
        );
        ensure!(
            !root.any(&Node::is_text),
            Code::BadValue,
            "text and tailable cursor not allowed in same query"
        );
        if collection.is_some_and(|collection| collection.cap.is_none()) {
            let amount = |name, n: u64| if n > 0 { format!(" {name}={n}") } else { String::new() };
            bail!(
                Code::BadValue,
                "error processing query: ns={}{}{}Tree: {}Sort: {{}}\nProj: {}\n tailable cursor requested on non capped collection",
                self.namespace,
                amount("limit", self.limit),
                amount("skip", self.skip),
                root.outline(),
                self.projection().cloned().unwrap_or_default()
            );
        }
        parsed.hint.get_or_insert_with(|| doc! { "$natural": 1 }.into());
        Ok(())
    }

    fn projection(&self) -> Option<&Document> {
        if let Wanted::Documents(projection) = &self.wanted {
            Some(projection).filter(|it| !it.is_empty())
        } else {
            None
        }
    }

    fn parse(&self, environment: &Environment) -> Result<Parsed> {
        let (sort, hint) = order(&self.sort, self.hint.as_ref())?;
        let filter = Filter::parse(&self.filter, environment, Features::ALL)?;
        if self.sort.contains("$natural") {
            for (is_search, name) in
                [(Node::is_text as fn(&Node) -> bool, "text"), (Node::is_near, "geoNear")]
            {
                ensure!(
                    !filter.root.any(&is_search),
                    Code::BadValue,
                    "{name} expression not allowed with $natural sort order"
                );
            }
        }
        let projection = self
            .projection()
            .map(|spec| Projection::for_find(spec, &self.filter, environment))
            .transpose()?;
        let sort = sort.map(SortPattern::parse).transpose()?.unwrap_or_default();
        let mut needs = Dependencies::default();
        sort.dependencies(&mut needs);
        projection.iter().for_each(|projection| projection.dependencies(&mut needs));
        if needs.reads_any_meta() {
            let text = filter.root.any(&Node::is_text).then_some([Meta::TextScore, Meta::Score]);
            let near = filter.root.any(&Node::is_near).then_some([Meta::GeoNearDistance, Meta::GeoNearPoint]);
            needs.check_meta(&text.into_iter().chain(near).flatten().collect::<Vec<_>>())?;
            ensure!(
                !needs.reads_meta(Meta::SortKey) || !sort.is_empty(),
                Code::BadValue,
                "cannot use sortKey $meta projection without a sort"
            );
        }
        Ok(Parsed { filter, sort, projection, hint, needs })
    }

    fn plan<'p>(
        &'p self,
        txn: &Txn,
        collection: Option<Arc<Collection>>,
        parsed: &'p Parsed,
        projection: Option<&Projection>,
    ) -> Result<Plan<'p>> {
        crate::plan::check_text_target(
            &parsed.filter,
            self.namespace,
            collection.is_some() || matches!(self.wanted, Wanted::Count),
        )?;
        let needs = &parsed.needs;
        let (fields, distinct) = match self.wanted {
            Wanted::Count => (Some(Vec::new()), None),
            Wanted::Distinct(path) => (Some(vec![path.clone()]), Some(path)),
            _ if projection.is_some_and(Projection::is_inclusion) && !needs.whole_document => {
                (Some(needs.fields.iter().cloned().collect()), None)
            }
            _ => (None, None),
        };
        let query = Query {
            fields,
            distinct,
            hint: parsed.hint.as_ref(),
            limit: self.rows_read(),
            between: (!self.min.is_empty() || !self.max.is_empty()).then_some((&self.min, &self.max)),
            with_scores: needs.reads_any_meta(),
            with_keys: matches!(self.wanted, Wanted::IndexKeys) || needs.reads_meta(Meta::IndexKey),
            tailable: self.tailable,
            ..Query::new(&parsed.filter)
        };
        Plan::new(txn, collection, query.sorted_by(&parsed.sort))
    }

    fn rows_read(&self) -> Option<u64> {
        (self.limit > 0).then(|| self.limit.saturating_add(self.skip))
    }

    /// Adds what follows the read: sort, skip, limit and projection.
    fn finish(
        &self,
        mut rows: Box<dyn Cursor>,
        sorted: bool,
        parsed: &Parsed,
        projection: Option<Projection>,
    ) -> Box<dyn Cursor> {
        let with_sort_keys = parsed.needs.reads_meta(Meta::SortKey);
        if !parsed.sort.is_empty() && (!sorted || with_sort_keys) {
            let collation = parsed.filter.collation.clone();
            let sort = Sort {
                pattern: parsed.sort.clone(),
                collation,
                limit: self.rows_read(),
                memory: self.memory,
            };
            if with_sort_keys {
                rows = sort.add_sort_keys(rows);
            }
            if !sorted {
                rows = sort.open(rows);
            }
        }
        rows = cursors::skip(rows, self.skip);
        if self.limit > 0 {
            rows = cursors::limit(rows, self.limit);
        }
        if let Some(projection) = projection {
            rows = cursors::project(rows, projection);
        }
        if matches!(self.wanted, Wanted::IndexKeys) {
            let key = |row: &Row| row.meta(Meta::IndexKey).into_document().unwrap_or_default();
            rows = cursors::map(rows, move |row, _| Ok(Some(row.with_document(key(&row)))));
        } else if self.show_record_id {
            rows = cursors::map(rows, |row, _| {
                Ok(Some(row.with_document(row.document.with("$recordId", row.record as i64))))
            });
        }
        rows
    }

    /// [`Find::finish`], as `explain` shows it.
    fn later_stages(&self, mut stage: PlanStage, sorted: bool, parsed: &Parsed) -> PlanStage {
        let amount = |n: u64| Value::integer(n.min(i64::MAX as u64) as i64);
        let covered = matches!(stage.name(), "IXSCAN" | "DISTINCT_SCAN");
        let sorts = !parsed.sort.is_empty() && !sorted;
        if sorts {
            let details = doc! {
                "sortPattern": parsed.sort.to_document(),
                "memLimit": Value::count(self.memory.limit),
                "limitAmount": self.rows_read().map(amount),
            };
            stage = stage.then("SORT", details);
        }
        if self.skip > 0 {
            stage = stage.then("SKIP", doc! { "skipAmount": amount(self.skip) });
        }
        if let Some((spec, projection)) = self.projection().zip(parsed.projection.as_ref()) {
            let simple = projection.is_plain()
                && spec.iter().all(|(name, rule)| !name.contains('.') && rule.as_document().is_none());
            let name = match (simple, covered) {
                (true, true) => "PROJECTION_COVERED",
                (true, false) => "PROJECTION_SIMPLE",
                (false, _) => "PROJECTION_DEFAULT",
            };
            stage = stage.then(name, doc! { "transformBy": spec });
        }
        if self.limit > 0 && !sorts {
            stage = stage.then("LIMIT", doc! { "limitAmount": amount(self.limit) });
        }
        match self.wanted {
            Wanted::Count => stage.then("COUNT", doc! {}),
            Wanted::IndexKeys => stage.then("RETURN_KEY", doc! {}),
            Wanted::Distinct(path) if covered => stage
                .then("PROJECTION_COVERED", doc! { "transformBy": doc! { "_id": 0, (path.as_str()): 1 } }),
            _ => stage,
        }
    }

    /// A view is read through a pipeline.
    fn as_pipeline(&self, environment: Environment) -> Result<Pipeline> {
        ensure!(
            !self.tailable,
            Code::InvalidPipelineOperator,
            "Tailable cursors are not supported in aggregation."
        );
        let unsupported = [
            ("min", !self.min.is_empty()),
            ("max", !self.max.is_empty()),
            ("returnKey", matches!(self.wanted, Wanted::IndexKeys)),
            ("showRecordId", self.show_record_id),
        ];
        for (option, given) in unsupported {
            ensure!(!given, Code::InvalidPipelineOperator, "Option {option} not supported in aggregation.");
        }
        let (sort, hint) = order(&self.sort, self.hint.as_ref())?;
        let amount = |n: u64| (n > 0).then_some(n as i64);
        let stages = [
            doc! { "$match": Some(&self.filter).filter(|filter| !filter.is_empty()) },
            doc! { "$sort": sort },
            doc! { "$skip": amount(self.skip) },
            doc! { "$limit": amount(self.limit) },
            doc! { "$project": self.projection() },
        ];
        let stages: Array = stages.iter().filter(|stage| !stage.is_empty()).collect();
        let mut context = ParseContext::new(self.namespace.clone(), environment);
        context.memory = self.memory;
        let mut pipeline = Pipeline::parse(&stages, &context)?;
        pipeline.hint = hint;
        Ok(pipeline)
    }
}

/// The sort and the hint, once a `$natural` sort has become the hint that it is.
pub(crate) fn order<'a>(
    sort: &'a Document,
    hint: Option<&Value>,
) -> Result<(Option<&'a Document>, Option<Value>)> {
    if !sort.contains("$natural") {
        return Ok((Some(sort).filter(|sort| !sort.is_empty()), hint.cloned()));
    }
    ensure!(sort.len() == 1, Code::BadValue, "Cannot include '$natural' in compound sort: {sort}");
    natural(sort, "sort")?;
    if let Some(hint) = hint.filter(|hint| **hint != Value::Document(Document::new())) {
        let is_natural = hint.as_document().is_some_and(|hint| hint.contains("$natural"));
        ensure!(is_natural, Code::BadValue, "index hint not allowed with $natural sort order");
        ensure!(
            equal(hint, sort, None),
            Code::BadValue,
            "$natural hint must be in the same direction as $natural sort order"
        );
    }
    Ok((None, Some(sort.clone().into())))
}

pub(crate) fn count_rows(rows: Box<dyn Cursor>, run: Run) -> Result<u64> {
    let counts = in_parts(rows, run, |part, _| {
        let mut count = 0;
        cursors::for_each(part, run, |_| {
            count += 1;
            Ok(())
        })?;
        Ok(count)
    })?;
    Ok(counts.into_iter().sum())
}
