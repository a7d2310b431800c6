//! Stages that make rows of their own or run other pipelines: `$documents`, `$unionWith` and `$facet`.

use std::sync::Arc;

use pulkdb_expression::{Dependencies, Expression, check_field_name, check_nesting};
use pulkdb_query::Filter;
use pulkdb_value::{
    Array, Code, Document, DocumentBuilder, Meta, Namespace, Path, Reservation, Result, Row, Str, Value,
    ValueRef, arguments, bail, doc, ensure, error,
};

use super::fusion::is_fusion;
use super::reshape::expect_root;
use super::{Match, check_not_first};
use crate::Trait::{ChangeStream, Collectionless, Generates, NotInFacet, NotInTransaction, Writes};
use crate::optimize::{chain, optimize};
use crate::pipeline::Written;
use crate::row_store::RowStore;
use crate::{Cursor, Memory, Operation, ParseContext, Pipeline, Run, Stage, StageKind, cursors};

pub(super) static STAGES: &[StageKind] = &[
    StageKind::new("$documents", documents, &[Generates, Collectionless]),
    StageKind::new("$unionWith", union_with, &[NotInTransaction]),
    StageKind::new("$facet", facet, &[NotInFacet]),
];

const MAX_FACET_SIZE: usize = 100 * 1024 * 1024;

struct Documents(Expression);

fn documents(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let list = Expression::parse(argument, &context.environment)
        .map_err(|error| error.context("Invalid $documents"))?;
    Stage::only("$documents", Documents(list))
}

impl Operation for Documents {
    fn open(self: Arc<Self>, _: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        Ok(cursors::deferred(move |run| {
            let Value::Array(list) = self.0.evaluate(&Row::default(), run.cx)? else {
                bail!(5858203, "an array is expected")
            };
            let mut items = list.to_vec().into_iter();
            let what = "elements within the array passed to $documents";
            let to_row = move |item| {
                expect_root(item, what, |item| doc! { "_tempDocumentsField": item }).map(Row::from)
            };
            Ok(cursors::produce(move |_| items.next().map(to_row).transpose()))
        }))
    }

    fn explain(&self) -> Value {
        self.0.to_value()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        self.0.dependencies(needs);
        Some(())
    }
}

/// The pipeline inside `stage`, which reads `from` or else makes its own rows. `code` refuses a
/// stage that may not be there.
pub(super) fn parse_sub_pipeline(
    stage: &str,
    code: i32,
    from: Option<Namespace>,
    stages: &Array,
    context: &ParseContext,
) -> Result<Pipeline> {
    let first = stages.get(0).into_document().and_then(|first| context.kind(first.names().next()?).ok());
    ensure!(
        from.is_some() || first.is_some_and(|kind| kind.has(Collectionless)),
        Code::FailedToParse,
        "{stage} stage without explicit collection must have a pipeline with $documents as first stage"
    );
    let namespace = from.unwrap_or_else(|| context.namespace.sibling(ParseContext::COLLECTIONLESS));
    let pipeline = Pipeline::parse_stages(stages, &context.nested(namespace)?)?;
    if let Some(other) =
        pipeline.written.iter().find(|written| written.kind.has(Writes) || written.kind.has(ChangeStream))
    {
        bail!(code, "{} is not allowed within a {stage}'s sub-pipeline", other.reported_name());
    }
    pipeline.check().map(|()| pipeline)
}

arguments! {
    struct UnionOptions { coll: Option<Str>, pipeline: Option<Value> }
}

pub(crate) struct UnionWith(Pipeline);

fn union_with(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let UnionOptions { coll, pipeline } = match argument {
        Value::String(coll) => UnionOptions { coll: Some(coll.clone()), pipeline: None },
        Value::Document(options) => arguments::parse(options, "$unionWith")?,
        other => bail!(
            Code::FailedToParse,
            "the $unionWith stage specification must be an object or string, but found {}",
            other.kind()
        ),
    };
    let stages = pipeline.as_ref().map(Pipeline::expect_stages).transpose()?.cloned().unwrap_or_default();
    let from = coll.map(|coll| Namespace::checked(context.namespace.database(), &coll)).transpose()?;
    let pipeline = parse_sub_pipeline("$unionWith", 31441, from, &stages, context)?;
    check_folding(&pipeline)?;
    Stage::only("$unionWith", UnionWith(pipeline))
}

/// mongod says that it failed to optimize once for each level.
fn check_folding(inner: &Pipeline) -> Result<()> {
    inner.context.check_folding().map_err(|error| error.context("Failed to optimize pipeline"))
}

impl UnionWith {
    /// The same union with a filter at the end of its own pipeline.
    pub fn filtered(&self, filter: Filter) -> Self {
        let mut pipeline = self.0.clone();
        pipeline.written.push(Match::written(filter));
        Self(pipeline)
    }
}

impl Operation for UnionWith {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, run: Run) -> Result<Box<dyn Cursor>> {
        let plan = self.0.plan(run)?;
        Ok(cursors::concatenate(input, cursors::deferred(|run| plan.open(run))))
    }

    fn explain(&self) -> Value {
        let collection = (!self.0.context.is_collectionless()).then(|| self.0.namespace().collection());
        let stages: Array = self.0.written.iter().map(Written::to_document).collect();
        doc! { "coll": collection, "pipeline": stages }.into()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        self.0.outer_dependencies(needs)
    }

    /// Provided that the filter is also given to [`UnionWith::filtered`].
    fn commutes_with_filter(&self, _: &Path) -> bool {
        true
    }

    fn update_meta(&self, available: &mut Vec<Meta>) {
        let mut theirs = Vec::new();
        self.0.stages().for_each(|stage| stage.operation.update_meta(&mut theirs));
        available.extend(theirs);
    }

    fn sub_pipelines(&self) -> Vec<&Pipeline> {
        vec![&self.0]
    }
}

struct Facet {
    pipelines: Vec<(Box<str>, Pipeline)>,
    memory: Memory,
}

/// Refuses a name that `stage` cannot give to a pipeline.
pub(super) fn check_pipeline_name(stage: &str, name: &str) -> Result<()> {
    check_field_name(name).map_err(|error| {
        let reason = error.message().rsplit(" :: caused by :: ").next().unwrap_or_default();
        error!(error.code(), "{reason}").context(format_args!(
            "{stage} pipeline names must follow the naming rules of field path expressions."
        ))
    })
}

fn facet(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Some(spec) = argument.as_document().filter(|spec| !spec.is_empty()) else {
        bail!(40169, "the $facet specification must be a non-empty object, but found: $facet: {argument}")
    };
    let (mut inner, mut pipelines) = (context.nested(context.namespace.clone())?, Vec::new());
    inner.in_facet = true;
    for (name, stages) in spec.iter() {
        check_pipeline_name("$facet", name)?;
        let Value::Array(stages) = stages else {
            bail!(40170, "arguments to $facet must be arrays, {name} is type {}", stages.kind())
        };
        if let Some((at, other)) = stages.refs().enumerate().find(|(_, stage)| stage.as_document().is_none())
        {
            bail!(
                40171,
                "elements of arrays in $facet spec must be non-empty objects, {name} argument contained an element of \
                 type {}: {at}: {other}",
                other.kind()
            );
        }
        let pipeline = Pipeline::parse_stages(&stages, &inner)?;
        if let Some(stage) = barred_from_facet(&pipeline) {
            bail!(40600, "{stage} is not allowed to be used within a $facet stage");
        }
        pipeline.written.iter().skip(1).try_for_each(|written| check_not_first(written, &[]))?;
        let searches = pipeline.stages().filter_map(Stage::get).any(Match::searches_text);
        ensure!(!searches, 40218, "query requires text score metadata, but it is not available");
        check_folding(&pipeline)?;
        pipelines.push((name.into(), pipeline));
    }
    Stage::only("$facet", Facet { pipelines, memory: context.memory })
}

fn barred_from_facet(pipeline: &Pipeline) -> Option<String> {
    let is_barred =
        |kind: &StageKind| [Generates, Writes, NotInFacet].into_iter().any(|barred| kind.has(barred));
    pipeline.written.iter().find_map(|written| {
        if is_barred(written.kind) && !is_fusion(written.kind.name) {
            return Some(written.reported_name().to_owned());
        }
        let mut nested = written.stages.iter().flat_map(|stage| stage.operation.sub_pipelines());
        nested.find_map(barred_from_facet).map(|inner| format!("{inner} inside of {}", written.kind.name))
    })
}

impl Facet {
    fn run(&self, mut input: Box<dyn Cursor>, run: Run) -> Result<Document> {
        let mut rows = RowStore::new(self.memory, run);
        cursors::for_each(&mut *input, run, |row| rows.push(row, run))?;
        rows.flush()?;
        let (rows, mut out) = (Arc::new(rows), DocumentBuilder::new());
        let mut reservation = Reservation::default();
        for (name, pipeline) in &self.pipelines {
            let mut results =
                chain(rows.cursor(0..rows.count()), &optimize(pipeline.stages().cloned().collect()), run)?;
            out.push_array(name, |array| {
                cursors::for_each(&mut *results, run, |row| {
                    check_nesting("$facet", 0, ValueRef::Document(row.document.as_ref()))?;
                    let size = array.push(row.document).size();
                    ensure!(
                        size <= MAX_FACET_SIZE,
                        Code::ExceededMemoryLimit,
                        "document constructed by $facet is {size} bytes, which exceeds the limit of {MAX_FACET_SIZE} bytes"
                    );
                    reservation.set(2 * size)
                })
            })?;
        }
        Ok(out.finish())
    }
}

impl Operation for Facet {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        Ok(cursors::deferred(move |run| Ok(cursors::rows([self.run(input, run)?]))))
    }

    fn explain(&self) -> Value {
        let shown = |pipeline: &Pipeline| {
            optimize(pipeline.stages().cloned().collect()).iter().map(Stage::explain).collect::<Array>()
        };
        self.pipelines.iter().map(|(name, pipeline)| (name, shown(pipeline))).collect::<Document>().into()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        for (_, pipeline) in &self.pipelines {
            pipeline.stages().try_for_each(|stage| stage.operation.dependencies(needs))?;
            needs.whole_document |= !pipeline.stages().any(|stage| stage.operation.replaces_document());
        }
        Some(())
    }

    fn replaces_document(&self) -> bool {
        true
    }

    fn sub_pipelines(&self) -> Vec<&Pipeline> {
        self.pipelines.iter().map(|(_, pipeline)| pipeline).collect()
    }
}
