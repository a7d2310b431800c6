//! `$rankFusion` and `$scoreFusion`: one ranking out of several.
//!
//! The rows of all inputs are sorted by `_id`, so that those of one document meet, and then by their fused scores.

mod parse;

use std::sync::Arc;

use pulkdb_expression::{Expression, SortPattern, Variable};
use pulkdb_value::{
    Array, Context, Document, Error, Meta, Reservation, Result, Row, Value, array, doc, error, key,
};

use super::SortStage;
use super::score::{Normalization, expect_score, quote};
use crate::Trait::{Collectionless, Generates, NotStrict};
use crate::optimize::{chain, optimize};
use crate::runs::Merge;
use crate::{
    Cursor, Operation, ParseContext, Pipeline, RowStore, Run, Sort, Stage, StageKind, cursors, sorter,
};

pub(super) static STAGES: &[StageKind] = &[
    StageKind::new("$rankFusion", parse::rank_fusion, &[Generates, Collectionless, NotStrict]),
    StageKind::new("$scoreFusion", parse::score_fusion, &[Generates, Collectionless, NotStrict]),
];

/// Added to each rank, so that the first few do not outweigh all the others.
const RANK_OFFSET: f64 = 60.0;

struct Fusion {
    /// In the order of their names.
    inputs: Vec<Input>,
    method: Method,
    with_details: bool,
    /// Inside a `$facet`, the first input reads the facet's rows and the others read the collection.
    in_facet: bool,
    order: Sort,
    written: Value,
}

struct Input {
    name: Box<str>,
    pipeline: Pipeline,
    weight: f64,
}

enum Method {
    Ranks,
    Average(Normalization),
    /// An expression as written and as parsed, with a variable for each input.
    Custom(Normalization, Value, Expression, Vec<Variable>),
}

pub(crate) fn is_fusion(stage: &str) -> bool {
    STAGES.iter().any(|kind| kind.name == stage)
}

pub(super) fn misplaced() -> Error {
    error!(10170100, "$rankFusion/$scoreFusion can only be the first stage of an aggregation pipeline.")
}

/// What one input made of a document.
#[derive(Clone)]
struct Entry {
    rank: usize,
    /// The input's own score and details.
    raw: Value,
    details: Value,
    /// What it adds to the fused score.
    score: f64,
}

/// Normalizes the scores of one input.
type Scale = Box<dyn Fn(f64) -> f64 + Send>;

/// Where a row notes its input and its rank there, on its way through the sort by `_id`.
const ORIGIN: Meta = Meta::SortKey;

fn raw_score(row: &Row) -> Value {
    let scores = [Meta::Score, Meta::TextScore].map(|kind| row.meta(kind));
    scores.into_iter().find(|score| !score.is_missing()).into()
}

impl Fusion {
    fn stages(
        name: &'static str,
        written: &Value,
        inputs: Vec<Input>,
        method: Method,
        with_details: bool,
        context: &ParseContext,
    ) -> Result<Vec<Stage>> {
        let pattern = SortPattern::parse(&doc! { "score": doc! { "$meta": "score" }, "_id": 1 })?;
        let order = Sort {
            pattern,
            collation: context.environment.collation.clone(),
            limit: None,
            memory: context.memory,
        };
        Stage::only(
            name,
            Self {
                inputs,
                method,
                with_details,
                in_facet: context.in_facet,
                order,
                written: written.clone(),
            },
        )
    }

    /// Adds the rows of the input at place `at` to `found`.
    fn read(
        &self,
        at: usize,
        mut rows: Box<dyn Cursor>,
        found: &mut RowStore,
        run: Run,
    ) -> Result<Option<Scale>> {
        // Rows that tie in the last `$sort` share a rank.
        let sort = self.inputs[at]
            .pipeline
            .stages()
            .rev()
            .find_map(Stage::get::<SortStage>)
            .map(|stage| &stage.sort);
        let (mut scores, mut previous, mut rank) = (Vec::new(), Vec::new(), 0);
        let mut reservation = Reservation::default();
        cursors::for_each(&mut *rows, run, |mut row| {
            let mut key = Vec::new();
            sort.map(|sort| sort.pattern.append_key(&row, sort.collation.as_ref(), &mut key)).transpose()?;
            if key.is_empty() || key != previous {
                (rank, previous) = (scores.len() + 1, key);
            }
            scores.push(raw_score(&row).as_f64().unwrap_or(0.0));
            reservation.set(scores.capacity() * size_of::<f64>())?;
            row.set_meta(ORIGIN, array![Value::count(at), Value::count(rank)].into());
            found.push(row, run)
        })?;
        Ok(self
            .normalization()
            .map(|normalization| Box::new(normalization.over(&mut scores.into_iter())) as _))
    }

    fn normalization(&self) -> Option<Normalization> {
        match self.method {
            Method::Ranks => None,
            Method::Average(normalization) | Method::Custom(normalization, ..) => Some(normalization),
        }
    }

    fn fuse(self: Arc<Self>, mut given: Option<Box<dyn Cursor>>, run: Run) -> Result<Box<dyn Cursor>> {
        let (mut found, mut scales) = (RowStore::new(self.order.memory, run), Vec::new());
        for (at, input) in self.inputs.iter().enumerate() {
            let rows = match given.take() {
                Some(rows) => chain(rows, &optimize(input.pipeline.stages().cloned().collect()), run)?,
                None => input.pipeline.open(run)?,
            };
            scales.push(self.read(at, rows, &mut found, run)?);
        }
        let mut by_id = sorter::sort(found.into_cursor()?, run, None, self.order.memory, |row, id| {
            key::encode(row.document.get_ref("_id"), self.order.collation.as_ref(), id);
            Ok(())
        })?;
        Ok(cursors::produce(move |run| self.next_document(&mut by_id, &scales, run.cx)))
    }

    /// Fuses the rows that have the next `_id`. The earliest input gives the document.
    fn next_document(
        &self,
        by_id: &mut Merge,
        scales: &[Option<Scale>],
        cx: &Context,
    ) -> Result<Option<Row>> {
        let Some(id) = by_id.peek().map(<[u8]>::to_vec) else { return Ok(None) };
        let (mut document, mut entries) = (None, vec![None; self.inputs.len()]);
        while by_id.peek() == Some(&id)
            && let Some(row) = by_id.next()?
        {
            let origin = row.meta(ORIGIN).into_array().unwrap_or_default();
            let [at, rank] = [0, 1].map(|part| origin.get(part).as_exact_i64().unwrap_or(0) as usize);
            let raw = raw_score(&row);
            let score = match &scales[at] {
                Some(scale) => scale(raw.as_f64().unwrap_or(0.0)),
                None => 1.0 / (rank as f64 + RANK_OFFSET),
            };
            let details = row.meta(Meta::ScoreDetails);
            entries[at] = Some(Entry { rank, raw, details, score: self.inputs[at].weight * score });
            document.get_or_insert(row.document);
        }
        let mut row = Row::from(document.unwrap_or_default());
        let scores = entries.iter().map(|entry| entry.as_ref().map_or(0.0, |entry| entry.score));
        let score = match &self.method {
            // Zero is added so that a weight of -0 gives 0.
            Method::Ranks => scores.sum::<f64>() + 0.0,
            Method::Average(_) => scores.sum::<f64>() / entries.len() as f64,
            Method::Custom(_, _, expression, variables) => {
                let bindings: Vec<_> = variables.iter().copied().zip(scores.map(Value::Double)).collect();
                expect_score(expression.evaluate_with(&row, &bindings, cx)?)?
            }
        };
        row.set_meta(Meta::Score, score.into());
        if self.with_details {
            row.set_meta(Meta::ScoreDetails, self.details(score, &entries).into());
        }
        Ok(Some(row))
    }

    fn details(&self, score: f64, entries: &[Option<Entry>]) -> Document {
        let describe = |(Input { name, weight, .. }, entry): (&Input, &Option<Entry>)| {
            let name: &str = name;
            let inner = entry.as_ref().map(|entry| {
                if entry.details.is_missing() { array![].into() } else { entry.details.clone() }
            });
            match (&self.method, entry) {
                (Method::Ranks, None) => doc! { "inputPipelineName": name, "rank": "NA" },
                (Method::Ranks, Some(Entry { rank, raw, .. })) => {
                    doc! { "inputPipelineName": name, "rank": Value::count(*rank), "weight": weight, "value": raw, "details": inner }
                }
                (_, None) => {
                    doc! { "inputPipelineName": name, "inputPipelineRawScore": 0, "weight": weight, "value": 0 }
                }
                (_, Some(Entry { raw, score, .. })) => {
                    doc! { "inputPipelineName": name, "inputPipelineRawScore": raw, "weight": weight, "value": score, "details": inner }
                }
            }
        };
        let combination = match &self.method {
            Method::Ranks => None,
            Method::Average(_) => Some(doc! { "method": "average" }),
            Method::Custom(_, written, ..) => {
                Some(doc! { "method": "custom expression", "expression": quote(written) })
            }
        };
        let description = match combination {
            None => {
                "value output by reciprocal rank fusion algorithm, computed as sum of (weight * (1 / (60 + rank))) across input pipelines from which this document is output, from:"
            }
            Some(_) => {
                "the value calculated by combining the scores (either normalized or raw) across input pipelines from which this document is output from:"
            }
        };
        doc! {
            "value": score,
            "description": description,
            "normalization": self.normalization().map(Normalization::name),
            "combination": combination,
            "details": self.inputs.iter().zip(entries).map(describe).collect::<Array>(),
        }
    }
}

impl Operation for Fusion {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        let given = self.in_facet.then_some(input);
        Ok(cursors::deferred(move |run| Ok(self.order.clone().open(self.fuse(given, run)?))))
    }

    fn explain(&self) -> Value {
        self.written.clone()
    }

    fn update_meta(&self, available: &mut Vec<Meta>) {
        available.push(Meta::Score);
        available.extend(self.with_details.then_some(Meta::ScoreDetails));
    }

    fn sub_pipelines(&self) -> Vec<&Pipeline> {
        self.inputs.iter().map(|input| &input.pipeline).collect()
    }
}
