//! `$out` and `$merge`. They only say what is to be written: rows pass through them, and whoever
//! runs the pipeline finds [`crate::Pipeline::output`] and writes them.

use std::collections::BTreeSet;
use std::sync::Arc;

use pulkdb_expression::{Environment, Expression, parse_field_path};
use pulkdb_value::{
    Array, Code, Context, Document, Namespace, Path, Result, Row, Str, Value, arguments, bail, doc, ensure,
};

use crate::{Cursor, Operation, ParseContext, Pipeline, Run, Stage, StageKind, Trait, UpdatePipeline};

pub(super) static STAGES: &[StageKind] =
    &[StageKind::new("$out", out, &[Trait::Writes]), StageKind::new("$merge", merge, &[Trait::Writes])];

const INTERNAL_DATABASES: [&str; 3] = ["admin", "config", "local"];

pub struct Output {
    pub target: Namespace,
    pub mode: OutputMode,
}

pub enum OutputMode {
    /// `$out`, with the options of a time-series collection if it asks for one.
    Replace {
        timeseries: Option<Document>,
    },
    Merge(Merge),
}

pub struct Merge {
    pub on: Vec<Path>,
    pub when_matched: WhenMatched,
    pub when_not_matched: WhenNotMatched,
    pub environment: Environment,
    variables: Vec<(Box<str>, Expression)>,
}

#[derive(Clone, PartialEq)]
pub enum WhenMatched {
    Merge,
    Replace,
    KeepExisting,
    Fail,
    Pipeline(Array),
}

#[derive(Clone, Copy, PartialEq)]
pub enum WhenNotMatched {
    Insert,
    Discard,
    Fail,
}

const WHEN_MATCHED: [(&str, WhenMatched); 4] = [
    ("merge", WhenMatched::Merge),
    ("replace", WhenMatched::Replace),
    ("keepExisting", WhenMatched::KeepExisting),
    ("fail", WhenMatched::Fail),
];
const WHEN_NOT_MATCHED: [(&str, WhenNotMatched); 3] = [
    ("insert", WhenNotMatched::Insert),
    ("discard", WhenNotMatched::Discard),
    ("fail", WhenNotMatched::Fail),
];

arguments! {
    struct OutOptions { db: Str, coll: Str, timeseries: Option<Document> }

    struct MergeOptions {
        into: Value,
        on: Option<Value>,
        r#let: Option<Document>,
        when_matched: Option<Value>,
        when_not_matched: Option<Str>,
    }

    struct Into { db: Option<Str>, coll: Option<Str> }
}

/// A namespace as messages show it.
fn shown(target: &Namespace) -> &str {
    if target.collection().is_empty() { target.database() } else { target.as_str() }
}

fn is_valid(target: &Namespace) -> bool {
    Namespace::is_valid_database(target.database()) && !target.collection().is_empty()
}

fn target(database: &str, collection: &str) -> Result<Namespace> {
    if !collection.is_empty() {
        Namespace::checked("checked", collection)?;
    }
    Ok(Namespace::new(database, collection))
}

fn out(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let (target, timeseries) = match argument {
        Value::String(collection) => (target(context.namespace.database(), collection)?, None),
        Value::Document(options) => {
            let OutOptions { db, coll, timeseries } = arguments::parse(options, "$out")?;
            (target(&db, &coll)?, timeseries)
        }
        other => bail!(16990, "$out only supports a string or object argument, but found {}", other.kind()),
    };
    ensure!(is_valid(&target), Code::InvalidNamespace, "Invalid $out target namespace, {}", shown(&target));
    ensure!(!target.is_system(), 17385, "Can't $out to special collection: {}", target.collection());
    ensure!(
        !INTERNAL_DATABASES.contains(&target.database()),
        31321,
        "Can't $out to internal database: {}",
        target.database()
    );
    Stage::only("$out", Output { target, mode: OutputMode::Replace { timeseries } })
}

fn merge(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let options = match argument {
        Value::String(into) => MergeOptions {
            into: doc! { "coll": into }.into(),
            on: None,
            r#let: None,
            when_matched: None,
            when_not_matched: None,
        },
        Value::Document(options) => arguments::parse(options, "$merge")?,
        other => bail!(
            Code::TypeMismatch,
            "$merge requires a string or object argument, but found {}",
            other.kind()
        ),
    };
    let own = context.namespace.database();
    let target = match &options.into {
        Value::String(into) if into.is_empty() => {
            bail!(5786800, "$merge 'into' field cannot be an empty string")
        }
        Value::String(into) => target(own, into)?,
        Value::Document(into) => {
            let Into { db, coll } = arguments::parse(into, "into")?;
            let Some(coll) = coll.filter(|coll| !coll.is_empty() || argument.as_str().is_some()) else {
                bail!(
                    5786801,
                    "$merge 'into' field must specify a 'coll' that is not empty, null or undefined"
                )
            };
            target(db.as_deref().filter(|db| !db.is_empty()).unwrap_or(own), &coll)?
        }
        other => bail!(
            51178,
            "$merge 'into' field  must be either a string or an object, but found {}",
            other.kind()
        ),
    };
    let on = options.on.as_ref().map_or(Ok(vec![Path::new("_id")]), parse_on)?;
    let (matched_name, when_matched) = match options.when_matched.unwrap_or("merge".into()) {
        Value::String(name) => choose(WHEN_MATCHED, "whenMatched", &name)?,
        stages @ Value::Array(_) => {
            ("pipeline", WhenMatched::Pipeline(Pipeline::expect_stages(&stages)?.clone()))
        }
        other => bail!(
            51191,
            "$merge 'whenMatched' field  must be either a string or an array, but found {}",
            other.kind()
        ),
    };
    let (unmatched_name, when_not_matched) = choose(
        WHEN_NOT_MATCHED,
        "$merge.whenNotMatched",
        options.when_not_matched.as_deref().unwrap_or("insert"),
    )?;
    ensure!(
        is_valid(&target),
        Code::InvalidNamespace,
        "Invalid $merge target namespace: '{}'",
        shown(&target)
    );
    ensure!(
        when_not_matched == WhenNotMatched::Insert
            || !matches!(when_matched, WhenMatched::KeepExisting | WhenMatched::Fail),
        51181,
        "Combination of $merge modes 'whenMatched: {matched_name}' and 'whenNotMatched: {unmatched_name}' is not supported"
    );
    ensure!(!target.is_system(), 31319, "Cannot $merge to special collection: {}", target.collection());
    ensure!(
        !INTERNAL_DATABASES.contains(&target.database()),
        31320,
        "Cannot $merge to internal database: {}",
        target.database()
    );
    ensure!(
        options.r#let.is_none() || matched_name == "pipeline",
        51199,
        "Cannot use 'let' variables with 'whenMatched: {matched_name}' mode"
    );
    let variables = options.r#let.unwrap_or_default();
    ensure!(
        !variables.contains("new") || variables.get_ref("new").as_str() == Some("$$ROOT"),
        51273,
        "'let' may not define a value for the reserved 'new' variable other than '$$ROOT'"
    );
    let environment = context.environment.clone();
    let parse = |(name, value): (&str, Value)| {
        environment.declare(name)?;
        Ok((name.into(), Expression::parse(&value, &environment.apart())?))
    };
    let variables = variables.with("new", "$$ROOT").iter().map(parse).collect::<Result<_>>()?;
    let merge = Merge { on, when_matched, when_not_matched, environment, variables };
    Stage::only("$merge", Output { target, mode: OutputMode::Merge(merge) })
}

fn choose<T, const N: usize>(
    modes: [(&'static str, T); N],
    field: &str,
    name: &str,
) -> Result<(&'static str, T)> {
    modes.into_iter().find(|(known, _)| *known == name).ok_or_else(|| arguments::bad_enumeration(field, name))
}

fn parse_on(on: &Value) -> Result<Vec<Path>> {
    let names = match on {
        Value::String(_) => vec![on.clone()],
        Value::Array(names) => names.to_vec(),
        other => bail!(
            51186,
            "$merge 'on' field  must be either a string or an array of strings, but found {}",
            other.kind()
        ),
    };
    ensure!(
        !names.is_empty(),
        51187,
        "If explicitly specifying $merge 'on', must include at least one field"
    );
    let mut paths = BTreeSet::new();
    for name in names {
        let Some(name) = name.as_str() else {
            bail!(51134, "$merge 'on' array elements must be strings, but found {}", name.kind())
        };
        ensure!(paths.insert(parse_field_path(name)?), 31465, "Found a duplicate field '{name}'");
    }
    Ok(paths.into_iter().collect())
}

impl Merge {
    /// The `whenMatched` pipeline with its variables set from an incoming document. A variable that
    /// comes out missing is not defined.
    pub fn update(
        &self,
        stages: &Array,
        target: &Namespace,
        incoming: &Document,
        cx: &Context,
    ) -> Result<UpdatePipeline> {
        let (row, mut environment) = (Row::from(incoming.clone()), self.environment.clone());
        for (name, expression) in &self.variables {
            match expression.evaluate_charged(&row, cx)? {
                Value::Missing => {}
                value => environment = environment.define(name, value),
            }
        }
        UpdatePipeline::parse(stages, target, &environment)
    }
}

impl Operation for Output {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        Ok(input)
    }

    fn explain(&self) -> Value {
        let (db, coll) = (self.target.database(), self.target.collection());
        let merge = match &self.mode {
            OutputMode::Replace { timeseries } => {
                return doc! { "coll": coll, "db": db, "timeseries": timeseries }.into();
            }
            OutputMode::Merge(merge) => merge,
        };
        let when_matched: Value = match &merge.when_matched {
            WhenMatched::Pipeline(stages) => stages.clone().into(),
            mode => WHEN_MATCHED.into_iter().find(|(_, known)| known == mode).map(|(name, _)| name).into(),
        };
        let shown = doc! {
            "into": doc! { "db": db, "coll": coll },
            "on": merge.on.iter().map(Path::as_str).collect::<Array>(),
            "whenMatched": when_matched,
            "whenNotMatched": WHEN_NOT_MATCHED[merge.when_not_matched as usize].0,
        };
        shown.into()
    }
}
