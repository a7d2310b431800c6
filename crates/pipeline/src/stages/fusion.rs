//! `$rankFusion` and `$scoreFusion`: one ranking out of several.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use pulkdb_expression::{Expression, SortPattern, Variable};
use pulkdb_value::display::general;
use pulkdb_value::{
    Array, Code, Document, Error, Meta, Result, Row, Str, Value, ValueRef, arguments, array, bail, doc,
    ensure, error, key,
};

use super::combine::check_pipeline_name;
use super::score::{Normalization, expect_score, quote};
use super::{Match, SortStage};
use crate::Trait::{Collectionless, Generates, NotStrict, Selects};
use crate::optimize::{chain, optimize};
use crate::pipeline::{MAX_STAGES, Written, check_in_transaction};
use crate::{Cursor, Operation, ParseContext, Pipeline, Run, Sort, Stage, StageKind, cursors};

pub(super) static STAGES: &[StageKind] = &[
    StageKind::new("$rankFusion", rank_fusion, &[Generates, Collectionless, NotStrict]),
    StageKind::new("$scoreFusion", score_fusion, &[Generates, Collectionless, NotStrict]),
];

/// Added to each rank, so that the first few do not outweigh all the others.
const RANK_OFFSET: f64 = 60.0;

arguments! {
    struct RankOptions { input: RankInput, combination: Option<RankCombination>, score_details: bool = false }
    struct RankInput { pipelines: Document }
    struct RankCombination { weights: Document }

    struct ScoreOptions { input: ScoreInput, combination: Option<ScoreCombination>, score_details: bool = false }
    struct ScoreInput { pipelines: Document, normalization: Normalization }
    #[derive(Default)]
    struct ScoreCombination { weights: Option<Document>, method: Option<Str>, expression: Option<Value> }
}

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

fn expect_object<'a>(stage: &str, argument: &'a Value) -> Result<&'a Document> {
    argument.as_document().ok_or_else(|| {
        error!(Code::FailedToParse, "{stage} must take a nested object but found: {stage}: {argument}")
    })
}

fn rank_fusion(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    const NAME: &str = "$rankFusion";
    const RULE: &str = "All subpipelines to the $rankFusion stage must begin with one of $search, $vectorSearch, $geoNear, or \
                        have a custom $sort in the pipeline.";
    let options: RankOptions = arguments::parse(expect_object(NAME, argument)?, NAME)?;
    let mut inputs = parse_inputs(NAME, RULE, &options.input.pipelines, context, |pipeline| {
        let has = |name| pipeline.kinds().any(|kind| kind.name == name);
        ensure!(!pipeline.written.is_empty(), 9834300, "{NAME} input pipeline cannot be empty. {RULE}");
        ensure!(
            has("$sort")
                || pipeline
                    .kinds()
                    .next()
                    .is_some_and(|kind| ["$geoNear", "$search", "$vectorSearch"].contains(&kind.name)),
            9191100,
            "Pipeline did not begin with a ranked stage and did not contain an explicit $sort stage. {RULE}"
        );
        ensure!(!has("$score"), 10614800, "{NAME} input pipelines must not contain a $score stage.");
        check_selects(pipeline, 9191103)
    })?;
    options.combination.map(|combination| weigh(NAME, &mut inputs, &combination.weights)).transpose()?;
    Fusion::stages(NAME, argument, inputs, Method::Ranks, options.score_details, context)
}

fn score_fusion(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    const NAME: &str = "$scoreFusion";
    const RULE: &str = "All subpipelines to the $scoreFusion stage must begin with one of $search, $vectorSearch, or have a \
                        custom $score in the pipeline.";
    let options: ScoreOptions = arguments::parse(expect_object(NAME, argument)?, NAME)?;
    let ScoreCombination { weights, method, expression } = options.combination.unwrap_or_default();
    if let Some(other) = method.as_ref().filter(|method| !["avg", "expression"].contains(&method.as_str())) {
        return Err(arguments::bad_enumeration("$scoreFusion.combination.method", other));
    }
    let mut inputs = parse_inputs(NAME, RULE, &options.input.pipelines, context, |pipeline| {
        let has = |name| pipeline.kinds().any(|kind| kind.name == name);
        ensure!(!pipeline.written.is_empty(), 9402503, "{NAME} input pipeline cannot be empty. {RULE}");
        ensure!(
            has("$score")
                || has("$search")
                || has("$vectorSearch")
                || pipeline.stages().filter_map(Stage::get).any(Match::searches_text),
            9402500,
            "{RULE} Pipeline did not begin with a scored stage and did not contain an explicit $score stage."
        );
        check_selects(pipeline, 9402502)
    })?;
    ensure!(
        expression.is_some() == method.is_some_and(|method| method == "expression"),
        10017300,
        "combination.expression must be specified if and only if combination.method is \"expression\""
    );
    ensure!(
        expression.is_none() || weights.is_none(),
        10017301,
        "both combination.expression and combination.weights cannot be specified"
    );
    weights.map(|weights| weigh(NAME, &mut inputs, &weights)).transpose()?;
    let normalization = options.input.normalization;
    let method = match expression {
        None => Method::Average(normalization),
        Some(written) => {
            let (mut environment, mut variables) = (context.environment.clone(), Vec::new());
            for input in &inputs {
                let (inner, variable) = environment.declare(&input.name)?;
                environment = inner;
                variables.push(variable);
            }
            let expression = Expression::parse(&written, &environment)?;
            Method::Custom(normalization, written, expression, variables)
        }
    };
    Fusion::stages(NAME, argument, inputs, method, options.score_details, context)
}

fn parse_inputs(
    stage: &str,
    rule: &str,
    pipelines: &Document,
    context: &ParseContext,
    check: impl Fn(&Pipeline) -> Result<()>,
) -> Result<Vec<Input>> {
    ensure!(
        !pipelines.is_empty(),
        Code::BadValue,
        "A hybrid scoring stage should be run with at least one pipeline."
    );
    // mongod makes a stage of each.
    ensure!(
        pipelines.len() <= MAX_STAGES,
        7749501,
        "Pipeline length must be no longer than {MAX_STAGES} stages."
    );
    let (inner, mut inputs) = (context.nested(context.namespace.clone())?, Vec::new());
    for (name, stages) in pipelines.iter() {
        let stages = Pipeline::expect_stages(&stages)
            .map_err(|error| error.context("Error parsing $rankFusion/$scoreFusion.input.pipelines"))?;
        let nests = |stage: ValueRef| {
            stage.as_document().is_some_and(|stage| stage.iter().any(|(name, _)| is_fusion(name)))
        };
        match stages.refs().position(nests) {
            Some(0) => bail!(
                if stage == "$rankFusion" { 10473002 } else { 10473003 },
                "{stage} input pipeline has a nested hybrid search stage ($rankFusion/$scoreFusion). {rule}"
            ),
            Some(_) => return Err(misplaced()),
            None => {}
        }
        let pipeline = Pipeline::parse_stages(stages, &inner)?;
        check(&pipeline)?;
        pipeline.check()?;
        inner.check_folding()?;
        check_pipeline_name(stage, name)?;
        inputs.push(Input { name: name.into(), pipeline, weight: 1.0 });
    }
    // mongod joins the inputs with this stage.
    if context.in_transaction && inputs.len() > 1 {
        check_in_transaction(context.kind("$unionWith")?)?;
    }
    inputs.sort_by(|a, b| a.name.cmp(&b.name));
    if let Some(pair) = inputs.windows(2).find(|pair| pair[0].name == pair[1].name) {
        bail!(9921000, "{stage} pipeline names must be unique, but found duplicate name '{}'.", pair[0].name);
    }
    Ok(inputs)
}

fn check_selects(pipeline: &Pipeline, code: i32) -> Result<()> {
    const ONLY: &str = "Only stages that retrieve, limit, or order documents are allowed.";
    for Written { kind, argument, .. } in &pipeline.written {
        let adds_fields = argument
            .as_document()
            .is_some_and(|spec| spec.contains("includeLocs") || spec.contains("distanceField"));
        ensure!(
            kind.name != "$geoNear" || !adds_fields,
            code,
            "$geoNear is only a selection stage if 'includeLocs' and 'distanceField' are not specified, because these \
             options modify the input documents by adding output fields. {ONLY}"
        );
        ensure!(
            kind.has(Selects),
            code,
            "{} is not a selection stage because it modifies or transforms the input documents. {ONLY}",
            kind.name
        );
    }
    Ok(())
}

fn weigh(stage: &str, inputs: &mut [Input], weights: &Document) -> Result<()> {
    let mut unknown = Vec::new();
    for (name, weight) in weights.iter() {
        let Some(input) = inputs.iter_mut().find(|input| *input.name == *name) else {
            unknown.push(name);
            continue;
        };
        let Some(number) = weight.as_f64() else {
            bail!(13118, "expected {name} to have a numeric type, but it is a {}", weight.kind())
        };
        ensure!(
            number >= 0.0,
            9460300,
            "{stage}'s pipeline weight must be non-negative, but given {} for pipeline '{name}'.",
            general(number, 6)
        );
        input.weight = number;
    }
    ensure!(
        weights.len() <= inputs.len(),
        9460301,
        "{stage} input has more weights ({}) than pipelines ({}). If 'combination.weights' is specified, there must be a less \
         or equal number of weights as pipelines, each of which is unique and existing. Possible extraneous specified weights = [{}]",
        weights.len(),
        inputs.len(),
        unknown.join(", ")
    );
    let unweighted: Vec<&str> =
        inputs.iter().map(|input| &*input.name).filter(|name| !weights.contains(name)).collect();
    let suggestions: Vec<_> = unknown.iter().map(|name| suggest(name, &unweighted)).collect();
    ensure!(
        unknown.is_empty(),
        9967500,
        "${stage} stage contained ({}) weight(s) in 'combination.weights' that did not reference valid pipeline names. \
         Suggestions for valid pipeline names: {}",
        unknown.len(),
        suggestions.join(", ")
    );
    Ok(())
}

/// Names the candidates that are the fewest edits away from `name`.
fn suggest(name: &str, candidates: &[&str]) -> String {
    /// Longer names are told apart by their start, which bounds the work.
    const COMPARED: usize = 128;
    let distance = |other: &str| {
        let mut costs: Vec<usize> = (0..=other.len().min(COMPARED)).collect();
        for a in name.bytes().take(COMPARED) {
            let mut diagonal = costs[0];
            costs[0] += 1;
            for (at, b) in other.bytes().take(COMPARED).enumerate() {
                let cost = (diagonal + usize::from(a != b)).min(costs[at] + 1).min(costs[at + 1] + 1);
                diagonal = std::mem::replace(&mut costs[at + 1], cost);
            }
        }
        costs.last().copied()
    };
    let least = candidates.iter().map(|other| distance(other)).min();
    match &candidates.iter().copied().filter(|other| Some(distance(other)) == least).collect::<Vec<_>>()[..] {
        [only] => format!("(provided: '{name}' -> suggested: '{only}')"),
        several => format!("(provided: '{name}' -> suggestions: [{}])", several.join(", ")),
    }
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
