//! A list of stages: parsing it, checking where each stage stands, and opening it.

use std::any::Any;
use std::sync::Arc;

use pulkdb_expression::{Dependencies, Environment};
use pulkdb_value::{Array, Code, Document, Meta, Namespace, Result, Value, bail, doc, ensure, error};

use crate::optimize::Plan;
use crate::{Cursor, Memory, Output, Run, Stage, StageKind, Trait, ahead, cursors, stages};

pub(crate) const MAX_STAGES: usize = 200;
const MAX_NESTING: usize = 20;
/// Each stage on the way into a sub-pipeline takes stack while a row passes through.
const MAX_NESTED_STAGES: usize = 1000;

/// The stages that mongod runs as part of a `find`.
const FIND_STAGES: [&str; 4] = ["$sort", "$skip", "$limit", "$project"];

/// What a stage can know when it is parsed. Cloning is cheap.
#[derive(Clone)]
pub struct ParseContext {
    /// For `{aggregate: 1}`, the collection is [`ParseContext::COLLECTIONLESS`].
    pub namespace: Namespace,
    pub environment: Environment,
    pub memory: Memory,
    pub in_transaction: bool,
    pub api_strict: bool,
    /// More rows for the stage table: the stages that only the engine or the server can answer.
    pub extensions: &'static [&'static [StageKind]],
    /// Whatever those stages need to know of the server and the client.
    pub host: Option<Arc<dyn Any + Send + Sync>>,
    /// Whether the pipeline is one of a `$facet`'s own.
    pub(crate) in_facet: bool,
    nesting: usize,
    enclosing_stages: usize,
}

impl ParseContext {
    pub const COLLECTIONLESS: &str = "$cmd.aggregate";

    pub fn new(namespace: Namespace, environment: Environment) -> Self {
        Self {
            namespace,
            environment,
            memory: Memory::default(),
            in_transaction: false,
            api_strict: false,
            extensions: &[],
            host: None,
            in_facet: false,
            nesting: 0,
            enclosing_stages: 0,
        }
    }

    pub fn is_collectionless(&self) -> bool {
        self.namespace.collection() == Self::COLLECTIONLESS
    }

    /// Whether the pipeline stands inside a stage such as `$lookup`.
    fn is_nested(&self) -> bool {
        self.nesting > 0
    }

    /// The context of a sub-pipeline that reads `namespace`.
    pub(crate) fn nested(&self, namespace: Namespace) -> Result<Self> {
        ensure!(
            self.nesting < MAX_NESTING,
            232,
            "Maximum number of nested sub-pipelines exceeded. Limit is {MAX_NESTING}"
        );
        Ok(Self {
            namespace,
            environment: self.environment.apart(),
            in_facet: false,
            nesting: self.nesting + 1,
            ..self.clone()
        })
    }

    pub(crate) fn kind(&self, name: &str) -> Result<&'static StageKind> {
        let mut kinds = self.extensions.iter().copied().flatten().chain(stages::kinds());
        kinds
            .find(|kind| kind.name == name)
            .ok_or_else(|| error!(40324, "Unrecognized pipeline stage name: '{name}'"))
    }

    /// Reports the first constant that could not be folded.
    pub(crate) fn check_folding(&self) -> Result<()> {
        self.environment
            .folding_error()
            .map_or(Ok(()), |error| Err(error.context("Failed to optimize pipeline")))
    }

    /// Parses one stage, for a stage that is shorthand for others.
    pub fn parse_stage(&self, name: &str, argument: impl Into<Value>) -> Result<Vec<Stage>> {
        (self.kind(name)?.parse)(&argument.into(), self)
    }
}

/// A stage as the user wrote it, and what it parsed to.
#[derive(Clone)]
pub(crate) struct Written {
    pub kind: &'static StageKind,
    pub argument: Value,
    pub stages: Vec<Stage>,
}

impl Written {
    pub fn parse(kind: &'static StageKind, argument: Value, context: &ParseContext) -> Result<Self> {
        Ok(Self { kind, stages: (kind.parse)(&argument, context)?, argument })
    }

    pub fn to_document(&self) -> Document {
        doc! { (self.kind.name): self.argument }
    }

    /// The name that mongod's complaints about its place use.
    pub fn reported_name(&self) -> &'static str {
        self.stages.first().map_or(self.kind.name, |stage| stage.name)
    }
}

#[derive(Clone)]
pub struct Pipeline {
    pub(crate) written: Vec<Written>,
    pub(crate) context: ParseContext,
    /// The index that the scan must use.
    pub hint: Option<Value>,
}

impl Pipeline {
    /// Parses and checks the pipeline of a command or a view.
    pub fn parse(stages: &Array, context: &ParseContext) -> Result<Self> {
        let pipeline = Self::parse_definition(stages, context)?;
        context.check_folding().map(|()| pipeline)
    }

    /// [`Pipeline::parse`] for stages that do not run yet, so that their constants cannot fail.
    pub fn parse_definition(stages: &Array, context: &ParseContext) -> Result<Self> {
        let pipeline = Self::parse_stages(stages, context)?;
        pipeline.check().map(|()| pipeline)
    }

    /// The array of stages that `value` must be.
    pub fn expect_stages(value: &Value) -> Result<&Array> {
        let Some(stages) = value.as_array() else {
            bail!(Code::TypeMismatch, "A pipeline must be an array of objects")
        };
        ensure!(
            stages.refs().all(|stage| stage.as_document().is_some()),
            Code::TypeMismatch,
            "Each element of the 'pipeline' array must be an object"
        );
        Ok(stages)
    }

    /// Parses each stage, wherever it stands.
    pub(crate) fn parse_stages(stages: &Array, context: &ParseContext) -> Result<Self> {
        let listed = Self::expect_stages(&stages.clone().into())?
            .iter()
            .filter_map(Value::into_document)
            .collect::<Vec<_>>();
        ensure!(
            listed.len() <= MAX_STAGES,
            7749501,
            "Pipeline length must be no longer than {MAX_STAGES} stages."
        );
        let context =
            ParseContext { enclosing_stages: context.enclosing_stages + listed.len(), ..context.clone() };
        ensure!(
            context.enclosing_stages <= MAX_NESTED_STAGES,
            7749501,
            "A pipeline and those around it must have no more than {MAX_NESTED_STAGES} stages."
        );
        let kinds: Vec<_> = listed.iter().map(|stage| identify(stage, &context)).collect::<Result<_>>()?;
        let parse = |(kind, argument)| Written::parse(kind, argument, &context);
        let written = kinds.into_iter().map(parse).collect::<Result<_>>()?;
        Ok(Self { written, context, hint: None })
    }

    /// Checks that each stage may stand where it does.
    pub(crate) fn check(&self) -> Result<()> {
        let context = &self.context;
        if context.is_collectionless() {
            let Some(first) = self.written.first() else {
                bail!(Code::InvalidNamespace, "{{aggregate: 1}} is not valid for an empty pipeline.")
            };
            ensure!(
                first.kind.has(Trait::Collectionless),
                Code::InvalidNamespace,
                "{{aggregate: 1}} is not valid for '{}'; a collection is required.",
                first.reported_name()
            );
        }
        let is_change_stream = self.find(Trait::ChangeStream).is_some();
        for (at, written) in self.written.iter().enumerate() {
            let (kind, name) = (written.kind, written.reported_name());
            if at > 0 {
                stages::check_not_first(written, &self.written[..at])?;
                ensure!(
                    !kind.has(Trait::Generates),
                    40602,
                    "{name} is only valid as the first stage in a pipeline"
                );
            }
            ensure!(
                !kind.has(Trait::Writes) || at + 1 == self.written.len(),
                40601,
                "{name} can only be the final stage in the pipeline"
            );
            if context.in_transaction {
                check_in_transaction(kind)?;
            }
        }
        if let Some(other) =
            self.written.iter().skip(1).find(|it| is_change_stream && !it.kind.has(Trait::InChangeStream))
        {
            bail!(
                Code::IllegalOperation,
                "{} is not permitted in a $changeStream pipeline",
                other.reported_name()
            );
        }
        stages::check_first(self)?;
        self.check_meta()
    }

    fn check_meta(&self) -> Result<()> {
        let mut available: Vec<Meta> = Vec::new();
        for stage in self.stages() {
            stage.needs().map_or(Ok(()), |needs| needs.check_meta(&available)).map_err(|error| {
                let leads = |stage: &&Stage| stage.name == "$match" || stage.name == "$sort";
                match stage.name == "$sort"
                    && self.stages().take_while(leads).any(|lead| std::ptr::eq(lead, stage))
                {
                    true => error.context(
                        "Failed to determine whether query system can provide a DISTINCT_SCAN grouping",
                    ),
                    false => error,
                }
            })?;
            stage.operation.update_meta(&mut available);
        }
        Ok(())
    }

    pub fn stages(&self) -> impl DoubleEndedIterator<Item = &Stage> {
        self.written.iter().flat_map(|written| &written.stages)
    }

    /// The table rows of the stages, as they were written.
    pub fn kinds(&self) -> impl Iterator<Item = &'static StageKind> {
        self.written.iter().map(|written| written.kind)
    }

    /// The first stage with this trait, here or in a sub-pipeline.
    pub fn find(&self, wanted: Trait) -> Option<&'static StageKind> {
        self.kinds()
            .find(|kind| kind.has(wanted))
            .or_else(|| self.sub_pipelines().find_map(|inner| inner.find(wanted)))
    }

    /// Refuses `$rankFusion` and `$scoreFusion` on a time-series collection, at any depth.
    pub fn check_fusions(&self, is_series: &dyn Fn(&Namespace) -> Result<bool>) -> Result<()> {
        ensure!(
            !(self.kinds().any(|kind| stages::is_fusion(kind.name)) && is_series(self.namespace())?),
            10557301,
            "$rankFusion and $scoreFusion are unsupported on timeseries collections"
        );
        self.sub_pipelines().try_for_each(|inner| inner.check_fusions(is_series))
    }

    pub fn sub_pipelines(&self) -> impl Iterator<Item = &Pipeline> {
        self.stages().flat_map(|stage| stage.operation.sub_pipelines())
    }

    pub fn namespace(&self) -> &Namespace {
        &self.context.namespace
    }

    /// Whether the first stage makes its own rows.
    pub fn generates(&self) -> bool {
        self.kinds().next().is_some_and(|kind| kind.has(Trait::Generates))
    }

    /// The collections and views whose documents it reads, sub-pipelines included.
    pub fn namespaces(&self) -> Vec<Namespace> {
        let own = (!self.generates() && !self.context.is_collectionless()).then(|| self.namespace().clone());
        let mut all: Vec<_> =
            own.into_iter().chain(self.sub_pipelines().flat_map(Self::namespaces)).collect();
        all.sort();
        all.dedup();
        all
    }

    /// Where `$out` or `$merge` wants the rows written.
    pub fn output(&self) -> Option<&Output> {
        self.stages().next_back()?.get()
    }

    /// Adds the variables and the randomness that the stages depend on.
    pub(crate) fn outer_dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        for stage in self.stages() {
            let inner = stage.needs()?;
            needs.random |= inner.random;
            needs.variables.extend(inner.variables);
        }
        Some(())
    }

    /// The same rows read from a collection: a view's stages come before the pipeline's own.
    pub(crate) fn without_view(&self, run: Run) -> Result<Option<Self>> {
        let view = if self.generates() { None } else { run.source.view(self.namespace())? };
        let Some(view) = view else { return Ok(None) };
        ensure!(
            view.collation == self.context.environment.collation,
            Code::OptionNotSupportedOnView,
            "Cannot override a view's default collation{}",
            if self.context.is_nested() { self.namespace().as_str() } else { "" }
        );
        let context = ParseContext { namespace: view.collection, ..self.context.clone() };
        let mut joined = Self::parse_stages(&view.pipeline, &context)?;
        joined.written.extend_from_slice(&self.written);
        joined.hint = self.hint.clone();
        joined.check()?;
        Ok(Some(joined))
    }

    /// The optimized stages and the scan that feeds them.
    pub fn plan(&self, run: Run) -> Result<Plan> {
        // Views that join views can open more pipelines than they ever read rows.
        run.cx.check()?;
        let resolved = self.without_view(run)?;
        let pipeline = resolved.as_ref().unwrap_or(self);
        Plan::new(pipeline, pipeline.stages().cloned().collect())
    }

    /// Optimizes the pipeline and starts it.
    pub fn open(&self, run: Run) -> Result<Box<dyn Cursor>> {
        let mut plan = self.plan(run)?;
        // Clients see whether a batch that ends at a `$limit` closes its cursor.
        let has_limit = self.stages().any(|stage| stage.name == "$limit");
        let closes_at_limit = has_limit && plan.stages.iter().all(|stage| FIND_STAGES.contains(&stage.name));
        // A change stream's position is that of the last row read.
        let may_read_ahead =
            || !closes_at_limit && !self.context.is_nested() && self.find(Trait::ChangeStream).is_none();
        if self.context.environment.script_count() > 0 && may_read_ahead() {
            ahead::insert(&mut plan.stages);
        }
        let rows = plan.open(run)?;
        Ok(if has_limit && !closes_at_limit { cursors::concatenate(rows, cursors::empty()) } else { rows })
    }
}

pub(crate) fn check_in_transaction(kind: &StageKind) -> Result<()> {
    const CODE: Code = Code::OperationNotSupportedInTransaction;
    let name = kind.name;
    ensure!(!kind.has(Trait::Writes), CODE, "{name} cannot be used in a transaction");
    if !kind.has(Trait::NotInTransaction) {
        Ok(())
    } else if kind.has(Trait::ChangeStream) || kind.has(Trait::LocalRead) {
        let refusal =
            error!(CODE, "Aggregation stage {name} cannot run within a multi-document transaction.");
        Err(refusal.context("Operation not permitted in transaction"))
    } else {
        bail!(CODE, "Stage not supported inside of a multi-document transaction: {name}")
    }
}

fn identify(stage: &Document, context: &ParseContext) -> Result<(&'static StageKind, Value)> {
    let (Some((name, argument)), 1) = (stage.first(), stage.len()) else {
        bail!(40323, "A pipeline stage specification object must contain exactly one field.")
    };
    let kind = context.kind(name)?;
    ensure!(
        !(context.api_strict && kind.has(Trait::NotStrict)),
        Code::APIStrictError,
        "{name} is not allowed with 'apiStrict: true' in API Version 1"
    );
    Ok((kind, argument))
}
