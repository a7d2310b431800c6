//! `mapReduce`, which runs as a pipeline: `$match`, `$sort`, `$limit`, the map function's pairs grouped by
//! key and reduced, the finalize function, and `$out` or `$merge`.

use pulkdb_engine::{Settings, check_output, explain_pipeline, write_output};
use pulkdb_pipeline::{ParseContext, Run, cursors};
use pulkdb_value::{
    Array, ArrayBuilder, Code, Document, Error, MAX_DOCUMENT_SIZE, Namespace, Result, Str, Value, arguments,
    array, bail, doc, ensure,
};

use super::aggregate;
use crate::auth::Action;
use crate::dispatch::{Command, Operation};

// What its output needs is asked for with the pipeline.
pub const COMMANDS: &[Command] = &[Command::new("mapReduce", map_reduce)
    .aliases(&["mapreduce"])
    .needs(&[Action::Find])
    .reads()
    .writes()
    .explainable()];

arguments! {
    struct MapReduce {
        map: Value,
        reduce: Value,
        out: Value,
        finalize: Option<Value>,
        scope: Option<Value>,
        query: Option<Document>,
        sort: Option<Document>,
        limit: Option<i64>,
        collation: Option<Document>,
        _js_mode: Option<bool>,
        _verbose: Option<bool>,
        _bypass_document_validation: Option<bool>,
    }
}

/// Where the results go, unless they are inline.
struct Out {
    /// `replace`, `merge` or `reduce`.
    action: &'static str,
    target: Namespace,
    names_database: bool,
}

fn map_reduce(op: &mut Operation) -> Result<Document> {
    let namespace = op.namespace()?;
    let arguments: MapReduce = op.arguments()?;
    let out = Out::parse(&arguments.out, op.database)?;
    let stages = stages(&arguments, out.as_ref())?;
    let scope = match arguments.scope.filter(|scope| !scope.is_nullish()) {
        None => Document::new(),
        Some(Value::Document(scope)) => scope,
        Some(_) => bail!(Code::BadValue, "'scope' must be an object"),
    };
    let txn = op.access.read()?;
    let collection = txn.collection(&namespace)?;
    ensure!(
        collection.as_ref().is_none_or(|collection| collection.view_definition().is_none()),
        Code::CommandNotSupportedOnView,
        "mapReduce on a view is not supported"
    );
    let base = op.environment(&txn).with_javascript_globals(scope);
    let settings = Settings { base: &base, collation: arguments.collation.as_ref(), variables: None };
    let mut context =
        ParseContext::new(namespace.clone(), settings.environment(collection.as_deref(), &op.cx)?);
    context.memory.allow_disk_use = op.allows_disk_use(None);
    let pipeline = aggregate::parse(op, &stages, context).map_err(|fault| match fault.code() {
        Code::Unauthorized => fault,
        _ => fault.context("MapReduce internal error"),
    })?;
    pipeline.output().map(|output| check_output(output, &txn)).transpose()?;
    if let Some(verbosity) = op.explain {
        return explain_pipeline(&pipeline, &txn, verbosity, &op.cx);
    }

    let run = Run { cx: &op.cx, source: &txn };
    let failed = |fault: Error| {
        fault.context(format_args!("Executor error during MapReduce command on namespace: {namespace}"))
    };
    let mut rows = pipeline.open(run).map_err(failed)?;
    if let Some((out, output)) = out.zip(pipeline.output()) {
        write_output(output, &mut *rows, run, &mut op.access).map_err(failed)?;
        return Ok(out.reply());
    }
    let mut results = ArrayBuilder::new();
    cursors::for_each(&mut *rows, run, |row| {
        results.push(&row.document);
        ensure!(
            results.size() < MAX_DOCUMENT_SIZE,
            Code::BSONObjectTooLarge,
            "too much data for in memory map/reduce"
        );
        Ok(())
    })
    .map_err(failed)?;
    Ok(doc! { "results": results.finish() })
}

fn stages(arguments: &MapReduce, out: Option<&Out>) -> Result<Array> {
    let (map, reduce) = (function("map", &arguments.map)?, function("reduce", &arguments.reduce)?);
    let finalize = arguments.finalize.as_ref().filter(|finalize| !finalize.is_nullish());
    let finalize = finalize
        .map(|finalize| Ok::<_, Error>(apply(&function("finalize", finalize)?, "$value".into())))
        .transpose()?;
    let mut stages = Vec::from_iter(arguments.query.as_ref().map(|query| doc! { "$match": query }));
    if let Some(sort) = &arguments.sort {
        ensure!(!sort.is_empty(), 15976, "The mapReduce sort option must have at least one sort key");
        stages.push(doc! { "$sort": sort });
    }
    if let Some(limit) = arguments.limit {
        ensure!(limit > 0, 15958, "The limit specified to mapReduce must be positive");
        stages.push(doc! { "$limit": limit });
    }
    stages.extend([
        doc! { "$project": doc! { "_id": false, "emits": doc! { "$_internalJsEmit": doc! { "eval": map, "this": "$$ROOT" } } } },
        doc! { "$unwind": "$emits" },
        doc! { "$group": doc! { "_id": "$emits.k", "value": doc! { "$_internalJsReduce": doc! { "data": "$emits", "eval": reduce } } } },
    ]);
    stages.extend(finalize.clone());
    if let Some(Out { action, target, .. }) = out {
        let target = doc! { "db": target.database(), "coll": target.collection() };
        stages.push(match *action {
            "replace" => doc! { "$out": target },
            "merge" => doc! { "$merge": doc! { "into": target, "whenMatched": "replace" } },
            _ => {
                let again: Array = [apply(&reduce, array!["$value", "$$new.value"].into())]
                    .into_iter()
                    .chain(finalize)
                    .collect();
                doc! { "$merge": doc! { "into": target, "whenMatched": again } }
            }
        });
    }
    Ok(stages.into_iter().collect())
}

/// As code, so that source which starts with `$` is not taken for a field path.
fn function(name: &str, source: &Value) -> Result<Value> {
    match source {
        Value::String(source) | Value::Code(source) => Ok(Value::Code(Str::clone(source))),
        _ => bail!(Code::BadValue, "'{name}' must be of string or code type"),
    }
}

/// The stage that sets `value` to what `function` makes of the key and `argument`.
fn apply(function: &Value, argument: Value) -> Document {
    let call = doc! { "body": function, "args": array!["$_id", argument], "lang": "js" };
    doc! { "$project": doc! { "value": doc! { "$function": call } } }
}

impl Out {
    fn parse(out: &Value, database: &str) -> Result<Option<Self>> {
        let options = match out {
            Value::String(collection) => &doc! { "replace": collection },
            Value::Document(options) => options,
            _ => bail!(Code::BadValue, "'out' must be either a string or an object"),
        };
        if options.contains("inline") {
            ensure!(options.len() == 1, Code::InvalidOptions, "'inline' must be specified alone");
            ensure!(
                options.get_ref("inline").as_f64() == Some(1.0),
                Code::BadValue,
                "'inline' takes only numeric '1'"
            );
            return Ok(None);
        }
        let Some(action) = ["replace", "merge", "reduce"].into_iter().find(|action| options.contains(action))
        else {
            bail!(Code::BadValue, "'out' requires 'replace', 'merge' or 'reduce'")
        };
        let Some(collection) = options.get_ref(action).as_str() else {
            bail!(Code::BadValue, "'{action}' supports only string consisting of output collection name")
        };
        let mut named = None;
        for (name, value) in options.as_ref().iter().filter(|(name, _)| *name != action) {
            match (name, value.as_str()) {
                ("db", None) => bail!(Code::BadValue, "db field value must be string"),
                ("db", text) => named = text,
                ("sharded" | "nonAtomic", _) => {
                    ensure!(value.as_bool() == Some(true), Code::BadValue, "{name} field value must be true")
                }
                _ => bail!(
                    Code::BadValue,
                    "'out' supports only output type with collection name, optional 'sharded' and optional 'db'"
                ),
            }
        }
        ensure!(
            !options.contains("sharded"),
            Code::InvalidOptions,
            "MapReduce internal error :: caused by :: Cannot use mapReduce to create a new sharded collection. \
             Please create and shard the target collection before proceeding."
        );
        let target = Namespace::checked(named.unwrap_or(database), collection)?;
        ensure!(
            !target.is_system(),
            17385,
            "Can't output mapReduce results to special collection {collection}"
        );
        ensure!(
            !matches!(target.database(), "admin" | "config" | "local"),
            Code::CommandNotSupported,
            "cannot target internal database as output"
        );
        Ok(Some(Self { action, target, names_database: named.is_some() }))
    }

    fn reply(&self) -> Document {
        match self.names_database {
            true => {
                doc! { "result": doc! { "db": self.target.database(), "collection": self.target.collection() } }
            }
            false => doc! { "result": self.target.collection() },
        }
    }
}
