//! `$rankFusion` and `$scoreFusion`: one ranking out of several.

mod parse;

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use pulkdb_expression::{Expression, SortPattern, Variable};
use pulkdb_value::{Array, Document, Error, Meta, Result, Row, Value, array, doc, error, key};

use super::SortStage;
use super::score::{Normalization, expect_score, quote};
use crate::Trait::{Collectionless, Generates, NotStrict};
use crate::optimize::{chain, optimize};
use crate::{Cursor, Operation, ParseContext, Pipeline, Run, Sort, Stage, StageKind, cursors};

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

    fn read(&self, input: &Input, mut rows: Box<dyn Cursor>, run: Run) -> Result<Vec<(Document, Entry)>> {
        // Rows that tie in the last `$sort` share a rank.
        let sort = input.pipeline.stages().rev().find_map(Stage::get::<SortStage>).map(|stage| &stage.sort);
        let (mut found, mut previous, mut rank) = (Vec::<(Document, Entry)>::new(), Vec::new(), 0);
        cursors::for_each(&mut *rows, run, |row| {
            let mut key = Vec::new();
            sort.map(|sort| sort.pattern.append_key(&row, sort.collation.as_ref(), &mut key)).transpose()?;
            if key.is_empty() || key != previous {
                (rank, previous) = (found.len() + 1, key);
            }
            let raw = [Meta::Score, Meta::TextScore]
                .map(|kind| row.meta(kind))
                .into_iter()
                .find(|score| !score.is_missing());
            found.push((
                row.document.clone(),
                Entry { rank, raw: raw.into(), details: row.meta(Meta::ScoreDetails), score: 0.0 },
            ));
            Ok(())
        })?;
        let raw = |entry: &Entry| entry.raw.as_f64().unwrap_or(0.0);
        let scale = self
            .normalization()
            .map(|normalization| normalization.over(&mut found.iter().map(|(_, entry)| raw(entry))));
        for (_, entry) in &mut found {
            entry.score = input.weight
                * scale.as_ref().map_or(1.0 / (entry.rank as f64 + RANK_OFFSET), |scale| scale(raw(entry)));
        }
        Ok(found)
    }

    fn normalization(&self) -> Option<Normalization> {
        match self.method {
            Method::Ranks => None,
            Method::Average(normalization) | Method::Custom(normalization, ..) => Some(normalization),
        }
    }

    fn fuse(&self, mut given: Option<Box<dyn Cursor>>, run: Run) -> Result<Vec<Row>> {
        let mut documents = IndexMap::<_, _, RandomState>::default();
        for (at, input) in self.inputs.iter().enumerate() {
            let rows = match given.take() {
                Some(rows) => chain(rows, &optimize(input.pipeline.stages().cloned().collect()), run)?,
                None => input.pipeline.open(run)?,
            };
            for (document, entry) in self.read(input, rows, run)? {
                let id = key::to_vec(document.get_ref("_id"), self.order.collation.as_ref());
                documents.entry(id).or_insert_with(|| (document, vec![None; self.inputs.len()])).1[at] =
                    Some(entry);
            }
        }
        let finish = |(document, entries): (Document, Vec<Option<Entry>>)| {
            run.cx.check()?;
            let mut row = Row::from(document);
            let scores = entries.iter().map(|entry| entry.as_ref().map_or(0.0, |entry| entry.score));
            let score = match &self.method {
                // Zero is added so that a weight of -0 gives 0.
                Method::Ranks => scores.sum::<f64>() + 0.0,
                Method::Average(_) => scores.sum::<f64>() / entries.len() as f64,
                Method::Custom(_, _, expression, variables) => {
                    let bindings: Vec<_> = variables.iter().copied().zip(scores.map(Value::Double)).collect();
                    expect_score(expression.evaluate_with(&row, &bindings, run.cx)?)?
                }
            };
            row.set_meta(Meta::Score, score.into());
            if self.with_details {
                row.set_meta(Meta::ScoreDetails, self.details(score, &entries).into());
            }
            Ok(row)
        };
        documents.into_values().map(finish).collect()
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
        Ok(cursors::deferred(move |run| Ok(self.order.clone().open(cursors::rows(self.fuse(given, run)?)))))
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
