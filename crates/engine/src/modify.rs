//! One update or delete statement: finding its documents and changing them.

use std::hash::BuildHasher;
use std::sync::Arc;

use pulkdb_expression::{Environment, SortPattern};
use pulkdb_pipeline::{Flow, Run, UpdatePipeline, cursors};
use pulkdb_query::{
    Features, Filter, Update, describe_difference, finish_replacement, finish_upsert, upsert_seed,
};
use pulkdb_value::{Code, Context, Document, Meta, Namespace, Result, Row, Value, array, bail, doc, ensure};

use crate::find::order;
use crate::matches::{Match, Matches};
use crate::plan::natural;
use crate::txn::ends_attempt;
use crate::{Access, Collection, Plan, PlanStage, Query, Receipt, Settings, Txn, Verbosity, Writer};

/// The most matches that one commit changes.
const MAX_CHUNK: usize = 512;

pub struct Statement<'a> {
    /// The command, for messages.
    pub command: &'a str,
    pub namespace: &'a Namespace,
    pub settings: Settings<'a>,
    pub filter: &'a Document,
    /// `None` deletes.
    pub update: Option<UpdateSpec<'a>>,
    pub multi: bool,
    /// Which one of several matches to change.
    pub sort: Option<&'a Document>,
    pub hint: Option<&'a Value>,
    /// Whether the outcome carries the document's text score or distance.
    pub with_scores: bool,
}

pub struct UpdateSpec<'a> {
    /// Operators, a replacement or a pipeline.
    pub change: &'a Value,
    pub array_filters: &'a [Document],
    pub constants: Option<&'a Document>,
    pub upsert: bool,
    pub keep_empty_timestamps: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub matched: usize,
    /// Changed or deleted.
    pub modified: usize,
    pub upserted: Option<Value>,
    /// The one document before and after, when the statement is not `multi`.
    pub before: Option<Document>,
    pub after: Option<Document>,
    pub meta: Option<Arc<Vec<(Meta, Value)>>>,
}

impl Receipt for Outcome {
    fn save(&self) -> Value {
        array![self.matched > 0, self.modified > 0, doc! { "_id": self.upserted }].into()
    }

    fn restore(saved: Value) -> Self {
        let saved = saved.into_array().unwrap_or_default();
        let upserted = saved.get(2).into_document().and_then(|fields| Some(fields.first()?.1));
        Self {
            matched: saved.get(0).is_truthy().into(),
            modified: saved.get(1).is_truthy().into(),
            upserted,
            ..Self::default()
        }
    }
}

/// A statement parsed under its collection's collation.
struct Compiled {
    filter: Filter,
    sort: SortPattern,
    hint: Option<Value>,
    change: Change,
}

enum Change {
    Delete,
    Update(Update),
    Pipeline { pipeline: UpdatePipeline, stamps_time: bool },
}

impl Statement<'_> {
    fn upserts(&self) -> bool {
        self.update.as_ref().is_some_and(|update| update.upsert)
    }

    fn compile(&self, collection: Option<&Collection>, cx: &Context) -> Result<Compiled> {
        let environment = self.settings.environment(collection, cx)?;
        let (sort, hint) = match self.sort {
            // A write has one complaint for a wrong direction and for a compound sort.
            Some(sort) if sort.contains("$natural") => {
                natural(sort, "sort").and_then(|_| order(sort, self.hint))?
            }
            sort => (sort, self.hint.cloned()),
        };
        let sort = sort.map(SortPattern::parse).transpose()?.unwrap_or_default();
        ensure!(sort.is_empty() || !self.multi, Code::FailedToParse, "Cannot specify sort with multi=true");
        let change = self.update.as_ref().map(|update| update.compile(self, &environment)).transpose()?;
        let filter = Filter::parse(
            self.filter,
            &environment,
            if self.upserts() { Features::UPSERT } else { Features::ALL },
        )?;
        if let Some((series, update)) = collection.and_then(|it| it.series.as_ref()).zip(self.update.as_ref())
        {
            series.check_update(self, update, &filter)?;
        }
        Ok(Compiled { filter, sort, hint, change: change.unwrap_or(Change::Delete) })
    }

    fn plan<'a>(
        &'a self,
        txn: &Txn,
        collection: Option<Arc<Collection>>,
        compiled: &'a Compiled,
    ) -> Result<Plan<'a>> {
        crate::plan::check_text_target(&compiled.filter, self.namespace, collection.is_some())?;
        let query = Query {
            with_scores: self.with_scores || compiled.sort.keys.iter().any(|key| key.path().is_none()),
            hint: compiled.hint.as_ref(),
            limit: (!self.multi).then_some(1),
            ..Query::new(&compiled.filter)
        };
        Plan::new(txn, collection, query.sorted_by(&compiled.sort))
    }

    pub fn execute(&self, access: &mut Access, cx: &Context) -> Result<Outcome> {
        let everything = if self.update.is_some() { "multi=true" } else { "limit=0" };
        ensure!(
            !self.multi || access.attempt.is_none(),
            Code::InvalidOptions,
            "Cannot use (or request) retryable writes with {everything}"
        );
        let outcome = if self.multi {
            self.change_many(access, cx)
        } else {
            access.write_once(cx, |txn| self.change_one(txn, cx))
        };
        // As in mongod, even an upsert that fails leaves its collection behind.
        if outcome.is_err() && self.upserts() && access.transaction.is_none() {
            _ = access.write(cx, |txn| txn.writable_or_create(self.namespace));
        }
        outcome
    }

    /// Plans the statement and, for its statistics, finds its matches. Nothing is written.
    pub fn explain(&self, txn: &Txn, verbosity: Verbosity, cx: &Context) -> Result<Document> {
        let collection = txn.collection(self.namespace)?;
        let compiled = self.compile(collection.as_deref(), cx)?;
        let plan = self.plan(txn, collection, &compiled)?;
        let name = if self.update.is_some() { "UPDATE" } else { "DELETE" };
        let planner = plan.query_planner(self.namespace, &|stage: PlanStage, _| stage.then(name, doc! {}));
        if verbosity == Verbosity::QueryPlanner {
            return Ok(doc! { "queryPlanner": planner });
        }
        let (stages, mut matched, mut modified) = (plan.stages(), 0, 0);
        let mut count = |row: Row| {
            matched += 1;
            modified += usize::from(self.update.is_some() && compiled.updated(&row, cx)?.is_some());
            Ok(())
        };
        match self.multi {
            true => cursors::for_each(&mut *plan.open(txn), Run { cx, source: txn }, count)?,
            false => compiled.first_match(plan, txn, cx)?.map_or(Ok(()), &mut count)?,
        }
        let counts = match self.update {
            Some(_) => doc! {
                "nMatched": Value::count(matched),
                "nWouldModify": Value::count(modified),
                "nWouldUpsert": i32::from(self.upserts() && matched == 0),
            },
            None => doc! { "nWouldDelete": Value::count(matched) },
        };
        let stats =
            stages.then(name, counts).execution_stats(verbosity, 0, txn.examined(), cx.started().elapsed());
        Ok(doc! { "queryPlanner": planner, "executionStats": stats })
    }

    /// Changes the first match, or upserts.
    pub fn change_one(&self, txn: &mut Txn, cx: &Context) -> Result<Outcome> {
        let collection = txn.writable(self.namespace)?;
        let compiled = self.compile(collection.as_deref(), cx)?;
        let plan = self.plan(txn, collection.clone(), &compiled)?;
        let outcome = match (compiled.first_match(plan, txn, cx), collection) {
            (Ok(Some(row)), Some(collection)) => compiled
                .apply(&mut Writer::new(txn, collection).under(cx), &row, cx)
                .map(|(modified, after)| Outcome {
                    matched: 1,
                    modified: modified.into(),
                    upserted: None,
                    before: Some(row.document),
                    meta: row.meta,
                    after,
                }),
            (found, _) => found.and_then(|_| self.upsert(txn, &compiled, cx)),
        };
        outcome.map_err(|fault| self.in_executor(fault))
    }

    fn in_executor(&self, fault: pulkdb_value::Error) -> pulkdb_value::Error {
        fault.context(format_args!("Plan executor error during {}", self.command))
    }

    fn upsert(&self, txn: &mut Txn, compiled: &Compiled, cx: &Context) -> Result<Outcome> {
        let document = match &compiled.change {
            Change::Update(update) if self.upserts() => update.upsert(&compiled.filter, cx)?,
            Change::Pipeline { pipeline, stamps_time } if self.upserts() => {
                let seed = upsert_seed(&compiled.filter, cx)?;
                finish_upsert(&finish_replacement(&seed, &pipeline.apply(&seed, cx)?, *stamps_time)?)?
            }
            _ => return Ok(Outcome::default()),
        };
        let collection = txn.writable_or_create(self.namespace)?;
        Writer::new(txn, collection).under(cx).insert(&document)?;
        Ok(Outcome { upserted: Some(document.get("_id")), after: Some(document), ..Outcome::default() })
    }

    /// Finds every match first, so that no document is met twice, then changes them a commit at a
    /// time. As in mongod, each document changes atomically, and those before an error stay changed.
    fn change_many(&self, access: &mut Access, cx: &Context) -> Result<Outcome> {
        let hasher = foldhash::quality::RandomState::default();
        let (compiled, mut matches, mut outcome) = access.write(cx, |txn| {
            let collection = txn.writable(self.namespace)?;
            let compiled = self.compile(collection.as_deref(), cx)?;
            let (mut cursor, run) =
                (self.plan(txn, collection, &compiled)?.open(txn), Run { cx, source: txn });
            let mut matches = Matches::new(run);
            let note = |row: Row| matches.push([row.record, hasher.hash_one(&row.document)], run);
            let outcome =
                cursors::for_each(&mut *cursor, run, note).and_then(|()| match matches.front()? {
                    [] => self.upsert(txn, &compiled, cx),
                    _ => Ok(Outcome::default()),
                });
            Ok((compiled, matches, outcome.map_err(|fault| self.in_executor(fault))?))
        })?;

        let mut size = MAX_CHUNK;
        while let remaining @ [_, ..] = matches.front()? {
            let mut attempts = 0;
            let (chunk, stop) = access.write(cx, |txn| {
                // A commit that keeps meeting other writers shrinks until it slips between them.
                attempts += 1;
                size = if attempts > 1 { size.div_ceil(4) } else { (size * 2).min(MAX_CHUNK) };
                let mut chunk = Chunk::default();
                let unchanged = |document: &Document, hash| hasher.hash_one(document) == hash;
                match compiled.apply_all(
                    txn,
                    self.namespace,
                    &remaining[..size.min(remaining.len())],
                    &unchanged,
                    &mut chunk,
                    cx,
                ) {
                    Err(fault) if ends_attempt(&fault) => Err(fault),
                    stop => Ok((chunk, stop)),
                }
            })?;
            stop.map_err(|fault| self.in_executor(fault))?;
            outcome.matched += chunk.matched;
            outcome.modified += chunk.modified;
            size = size.min(chunk.visited);
            matches.advance(chunk.visited);
        }
        Ok(outcome)
    }
}

#[derive(Default)]
struct Chunk {
    visited: usize,
    matched: usize,
    modified: usize,
}

impl UpdateSpec<'_> {
    fn compile(&self, statement: &Statement, environment: &Environment) -> Result<Change> {
        let stamps_time = !self.keep_empty_timestamps;
        match self.change {
            Value::Document(change) => {
                ensure!(
                    self.constants.is_none(),
                    51198,
                    "Constant values may only be specified for pipeline updates"
                );
                let mut update = Update::parse(change, self.array_filters, environment)?;
                update.stamps_time = stamps_time;
                ensure!(
                    !(statement.multi && update.is_replacement()),
                    Code::FailedToParse,
                    "multi update is not supported for replacement-style update"
                );
                Ok(Change::Update(update))
            }
            Value::Array(stages) => {
                ensure!(
                    self.array_filters.is_empty(),
                    Code::FailedToParse,
                    "arrayFilters may not be specified for pipeline-style updates"
                );
                let constants = self.constants.iter().flat_map(|constants| constants.iter());
                let environment =
                    constants.fold(environment.clone(), |scope, (name, value)| scope.define(name, value));
                let pipeline = UpdatePipeline::parse(stages, statement.namespace, &environment)?;
                Ok(Change::Pipeline { pipeline, stamps_time })
            }
            _ => bail!(Code::FailedToParse, "Update argument must be either an object or an array"),
        }
    }
}

impl Compiled {
    /// The match that sorts first.
    fn first_match(&self, plan: Plan, txn: &Txn, cx: &Context) -> Result<Option<Row>> {
        let in_order = self.sort.is_empty() || plan.is_sorted();
        let mut best: Option<(Vec<u8>, Row)> = None;
        let mut key = Vec::new();
        plan.open(txn).pull(Run { cx, source: txn }, &mut |row| {
            if !in_order {
                key.clear();
                self.sort.append_key(&row, self.filter.collation.as_ref(), &mut key)?;
            }
            if best.as_ref().is_none_or(|(least, _)| key < *least) {
                best = Some((key.clone(), row));
            }
            Ok(if in_order { Flow::Stop } else { Flow::Continue })
        })?;
        Ok(best.map(|(_, row)| row))
    }

    /// What an update makes of a match, with its `updateDescription`; `None` if it stays as it is.
    fn updated(&self, row: &Row, cx: &Context) -> Result<Option<(Document, Option<Document>)>> {
        let old = &row.document;
        Ok(match &self.change {
            Change::Delete => None,
            Change::Update(update) => {
                update.apply(old, &self.filter, cx)?.map(|new| (new.document.clone(), new.description()))
            }
            Change::Pipeline { pipeline, stamps_time } => {
                let new = finish_replacement(old, &pipeline.apply(old, cx)?, *stamps_time)?;
                (new != *old).then(|| (new.clone(), describe_difference(old, &new)))
            }
        })
    }

    /// Changes one match. Says whether it did change, and what is stored now.
    fn apply(&self, writer: &mut Writer, row: &Row, cx: &Context) -> Result<(bool, Option<Document>)> {
        if matches!(self.change, Change::Delete) {
            return writer.delete(row).map(|()| (true, None));
        }
        match self.updated(row, cx)? {
            Some((document, description)) => {
                writer.update(row, &document, description).map(|()| (true, Some(document)))
            }
            None => Ok((false, Some(row.document.clone()))),
        }
    }

    /// Changes records that matched earlier. One that has changed since must match again.
    fn apply_all(
        &self,
        txn: &mut Txn,
        namespace: &Namespace,
        matches: &[Match],
        unchanged: &dyn Fn(&Document, u64) -> bool,
        chunk: &mut Chunk,
        cx: &Context,
    ) -> Result<()> {
        let Some(collection) = txn.writable(namespace)? else {
            bail!(Code::QueryPlanKilled, "collection dropped")
        };
        let documents =
            txn.records(&collection, &Vec::from_iter(matches.iter().map(|[record, _]| *record)))?;
        let mut writer = Writer::new(txn, collection).under(cx);
        for (&[record, hash], document) in matches.iter().zip(documents) {
            cx.check()?;
            chunk.visited += 1;
            let Some(document) = document else { continue };
            if unchanged(&document, hash) || self.filter.matches(&document, cx)? {
                let (modified, _) = self.apply(&mut writer, &Row { document, record, meta: None }, cx)?;
                chunk.matched += 1;
                chunk.modified += usize::from(modified);
                if writer.txn.is_full() {
                    break;
                }
            }
        }
        Ok(())
    }
}
