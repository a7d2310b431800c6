//! `$lookup`.
//!
//! The foreign pipeline is cut in two. The stages that are the same for every row feed a [`Join`].
//! Of the rest, those that read a `let` variable are parsed again for each row with its values as
//! constants, which lets their conditions use indexes.

use std::sync::Arc;

use pulkdb_expression::{Dependencies, Expression, Variable, parse_field_path};
use pulkdb_query::Node;
use pulkdb_value::{
    Array, Code, Document, Path, Result, Row, Str, Value, ValueRef, arguments, bail, doc, ensure,
};

use super::attach::{Attach, Finder, Search, parse_from};
use super::combine::parse_sub_pipeline;
use super::{Match, expect_options};
use crate::join::{self, Join, JoinKey};
use crate::pipeline::Written;
use crate::{Cursor, ParseContext, Pipeline, Run, Stage, StageKind};

pub(super) static STAGES: &[StageKind] = &[StageKind::new("$lookup", parse, &[])];

arguments! {
    struct Options {
        _from: Option<Value>,
        r#as: Str,
        local_field: Option<Str>,
        foreign_field: Option<Str>,
        r#let: Option<Document>,
        pipeline: Option<Value>,
    }

    struct Qualified { db: Option<Str>, coll: Option<Str> }
}

struct Lookup {
    foreign: Pipeline,
    /// `localField` and `foreignField`.
    equality: Option<(Path, Path)>,
    variables: Vec<(Box<str>, Variable, Expression)>,
}

fn parse(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let spec = expect_options("$lookup", argument)?;
    let from = match spec.get("from") {
        Value::Missing => {
            ensure!(
                spec.contains("pipeline"),
                Code::FailedToParse,
                "must specify 'pipeline' when 'from' is empty"
            );
            None
        }
        Value::Document(qualified) => {
            let Qualified { db, coll } = arguments::parse(&qualified, "from")?;
            bail!(
                Code::FailedToParse,
                "$lookup with syntax {{from: {{db:<>, coll:<>}},..}} is not supported for db: {} and coll: {}",
                db.unwrap_or_default(),
                coll.unwrap_or_default()
            )
        }
        from => Some(parse_from("$lookup", &from, context)?),
    };
    spec.contains("pipeline")
        .then(|| Pipeline::expect_stages(&spec.get("pipeline")).map(drop))
        .transpose()?;
    let options: Options = arguments::parse(spec, "$lookup")?;
    let given = |field: Option<Str>| field.filter(|field| !field.is_empty());
    let equality = match (given(options.local_field), given(options.foreign_field), &options.pipeline) {
        (Some(local), Some(foreign), _) => Some((parse_field_path(&local)?, parse_field_path(&foreign)?)),
        (None, None, Some(_)) => None,
        _ => bail!(
            Code::FailedToParse,
            "$lookup requires both or neither of 'localField' and 'foreignField' to be specified"
        ),
    };
    ensure!(
        options.pipeline.is_some() || options.r#let.is_none(),
        Code::FailedToParse,
        "$lookup with a 'let' argument must also specify 'pipeline'"
    );
    let output = parse_field_path(&options.r#as)?;
    let (mut inner, mut variables) = (context.clone(), Vec::new());
    for (name, value) in options.r#let.unwrap_or_default().iter() {
        let (environment, variable) = inner.environment.declare(name)?;
        inner.environment = environment;
        variables.push((name.into(), variable, Expression::parse(&value, &context.environment.apart())?));
    }
    let stages = options.pipeline.and_then(Value::into_array).unwrap_or_default();
    let foreign = parse_sub_pipeline("$lookup", 51047, from, &stages, &inner)?;
    Attach::stages("$lookup", Lookup { foreign, equality, variables }, output)
}

impl Search for Lookup {
    fn start(self: Arc<Self>, run: Run) -> Result<Finder> {
        let mut fixed = self.foreign.without_view(run)?.unwrap_or_else(|| self.foreign.clone());
        let own = fixed.written.len() - self.foreign.written.len();
        // A stage that makes its own rows comes before `foreignField` is tested.
        let start = own + usize::from(fixed.generates());
        let constant = fixed.written.iter().take_while(|written| self.is_constant(written)).count();
        let searches =
            |written: &Written| written.stages.iter().filter_map(Stage::get).any(Match::searches_text);
        let cut = if self.equality.is_some() { start } else { constant.max(start) };
        let rest = fixed.written.split_off(cut);
        let only_filters = !fixed.generates() && fixed.stages().all(|stage| stage.get::<Match>().is_some());
        let (key, probe) =
            match (&self.equality, rest.first().and_then(|written| self.find_equality(written))) {
                _ if constant < cut || rest.iter().any(searches) => (None, None),
                (Some((_, foreign)), _) => (Some(JoinKey::Field(foreign.clone())), None),
                (None, Some((path, probe))) => (Some(JoinKey::Expression(path)), Some(probe)),
                // An index may serve the rest together with the filters.
                (None, None) => ((rest.is_empty() || !only_filters).then_some(JoinKey::All), None),
            };
        let join = key.map(|key| Join::new(fixed.clone(), key, run)).transpose()?;
        let mark =
            |written: Vec<Written>| written.into_iter().map(|it| (self.reads_variables(&it), it)).collect();
        let (before, rest) = (mark(std::mem::take(&mut fixed.written)), mark(rest));
        let started = Started { lookup: self.clone(), empty: fixed, before, rest, join, probe };
        Ok(Box::new(move |row, run| started.find(row, run)))
    }

    fn foreign(&self) -> &Pipeline {
        &self.foreign
    }

    fn explain(&self) -> Document {
        let (local, foreign) =
            self.equality.as_ref().map(|(local, foreign)| (local.as_str(), foreign.as_str())).unzip();
        let piped = self.equality.is_none() || !self.foreign.written.is_empty();
        let variables: Document =
            self.variables.iter().map(|(name, _, value)| (name, value.to_value())).collect();
        let stages: Array = self.foreign.written.iter().map(Written::to_document).collect();
        doc! { "localField": local, "foreignField": foreign, "let": piped.then_some(variables), "pipeline": piped.then_some(stages) }
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        // A part of the path may be a position, so the whole field is needed.
        self.equality.iter().for_each(|(local, _)| needs.add_field(&local.part(0).into()));
        self.variables.iter().for_each(|(_, _, value)| value.dependencies(needs));
        self.foreign.outer_dependencies(needs)?;
        self.variables.iter().for_each(|(_, own, _)| _ = needs.variables.remove(own));
        Some(())
    }
}

/// What the values of a join by `$expr` come from.
enum Probe {
    Equal(Expression),
    In(Expression),
}

impl Lookup {
    fn is_constant(&self, written: &Written) -> bool {
        written
            .stages
            .iter()
            .all(|stage| stage.needs().is_some_and(|needs| !needs.random && needs.variables.is_empty()))
    }

    fn reads_variables(&self, written: &Written) -> bool {
        let reads = |stage: &Stage| stage.needs().is_none_or(|needs| !needs.variables.is_empty());
        !self.variables.is_empty() && written.stages.iter().any(reads)
    }

    /// A condition such as `{$eq: ["$path", "$$variable"]}` that a `$match` requires.
    fn find_equality(&self, written: &Written) -> Option<(Path, Probe)> {
        let Match(filter) = written.stages.first()?.get()?;
        filter
            .root
            .conjuncts()
            .iter()
            .find_map(|node| if let Node::Expr(test) = node { equality_in(test) } else { None })
    }
}

fn equality_in(test: &Expression) -> Option<(Path, Probe)> {
    let pair = |field: &Expression, value: &Expression, probe: fn(Expression) -> Probe| {
        let mut needs = Dependencies::default();
        value.dependencies(&mut needs);
        let from_variables =
            !(needs.variables.is_empty() || needs.reads_document() || needs.reads_any_meta() || needs.random);
        Some((field.as_field_path().filter(|_| from_variables)?.clone(), probe(value.clone())))
    };
    match test.as_call()? {
        ("$and", operands) => operands.iter().find_map(equality_in),
        ("$eq", [a, b]) => pair(a, b, Probe::Equal).or_else(|| pair(b, a, Probe::Equal)),
        ("$in", [field, list]) => pair(field, list, Probe::In),
        _ => None,
    }
}

struct Started {
    lookup: Arc<Lookup>,
    /// The foreign pipeline without its stages.
    empty: Pipeline,
    /// The stages on each side of the join, and whether each reads a variable.
    before: Vec<(bool, Written)>,
    rest: Vec<(bool, Written)>,
    join: Option<Join>,
    probe: Option<Probe>,
}

impl Started {
    fn find(&self, row: &Row, run: Run) -> Result<Box<dyn Cursor>> {
        let lookup = &*self.lookup;
        lookup.foreign.context.check_folding()?;
        let bindings = lookup
            .variables
            .iter()
            .map(|(_, variable, value)| Ok((*variable, value.evaluate_charged(row, run.cx)?)));
        let bindings: Vec<_> = bindings.collect::<Result<_>>()?;
        let rest: Vec<_> =
            self.bind(&self.rest, &bindings)?.into_iter().flat_map(|written| written.stages).collect();
        let mut local = lookup.equality.as_ref().map(|(local, _)| join::local_values(row, local));
        local.iter_mut().filter(|values| values.is_empty()).for_each(|values| values.push(ValueRef::Null));
        match (&self.join, &self.probe) {
            (Some(join), None) => return join.probe(&local.unwrap_or_default(), rest, run),
            // A faulty value is left for the `$match` to report.
            (Some(join), Some(probe @ (Probe::Equal(value) | Probe::In(value)))) => {
                match (probe, value.evaluate_with(row, &bindings, run.cx)) {
                    (Probe::Equal(_), Ok(value)) => return join.probe(&[value.as_ref()], rest, run),
                    (_, Ok(Value::Array(list))) => {
                        return join.probe(&list.refs().collect::<Vec<_>>(), rest, run);
                    }
                    _ => {}
                }
            }
            (None, _) => {}
        }
        let foreign = Pipeline { written: self.bind(&self.before, &bindings)?, ..self.empty.clone() };
        let collation = foreign.context.environment.collation();
        let filter = lookup
            .equality
            .as_ref()
            .zip(local)
            .map(|((_, path), values)| join::equality(path, &values, collation));
        join::query(&foreign, filter, rest, run)
    }

    /// The stages with the variables' values put in.
    fn bind(&self, stages: &[(bool, Written)], bindings: &[(Variable, Value)]) -> Result<Vec<Written>> {
        let mut context = None;
        let bind = |(correlated, written): &(bool, Written)| {
            if !correlated {
                return Ok(written.clone());
            }
            let context: &ParseContext = context.get_or_insert_with(|| {
                let mut context = self.lookup.foreign.context.clone();
                for ((name, ..), (_, value)) in self.lookup.variables.iter().zip(bindings) {
                    context.environment = context.environment.define(name, value.clone());
                }
                context
            });
            let bound = Written::parse(written.kind, written.argument.clone(), context)?;
            context.check_folding().map(|()| bound)
        };
        stages.iter().map(bind).collect()
    }
}
