//! Reads the inputs, weights and method of `$rankFusion` and `$scoreFusion`.

use pulkdb_expression::Expression;
use pulkdb_value::display::general;
use pulkdb_value::{Code, Document, Result, Str, Value, ValueRef, arguments, bail, ensure, error};

use super::{Fusion, Input, Method, is_fusion, misplaced};
use crate::Trait::Selects;
use crate::pipeline::{MAX_STAGES, Written, check_in_transaction};
use crate::stages::Match;
use crate::stages::combine::check_pipeline_name;
use crate::stages::score::Normalization;
use crate::{ParseContext, Pipeline, Stage};

arguments! {
    struct RankOptions { input: RankInput, combination: Option<RankCombination>, score_details: bool = false }
    struct RankInput { pipelines: Document }
    struct RankCombination { weights: Document }

    struct ScoreOptions { input: ScoreInput, combination: Option<ScoreCombination>, score_details: bool = false }
    struct ScoreInput { pipelines: Document, normalization: Normalization }
    #[derive(Default)]
    struct ScoreCombination { weights: Option<Document>, method: Option<Str>, expression: Option<Value> }
}

fn expect_object<'a>(stage: &str, argument: &'a Value) -> Result<&'a Document> {
    argument.as_document().ok_or_else(|| {
        error!(Code::FailedToParse, "{stage} must take a nested object but found: {stage}: {argument}")
    })
}

pub(super) fn rank_fusion(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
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

pub(super) fn score_fusion(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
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
    if let Some([first, _]) = inputs.array_windows().find(|[a, b]| a.name == b.name) {
        bail!(9921000, "{stage} pipeline names must be unique, but found duplicate name '{}'.", first.name);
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
