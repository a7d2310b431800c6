//! `aggregate`.

use pulkdb_engine::{Settings, Txn, Verbosity, check_output, explain_pipeline, write_output};
use pulkdb_pipeline::{ParseContext, Pipeline, Run, Trait, cursors};
use pulkdb_value::arguments::{Flag, Switch};
use pulkdb_value::{Array, Code, Document, Error, Namespace, Result, Value, arguments, bail, ensure, error};

use super::collections::{Uuid, check_uuid, resolve};
use super::explain;
use super::read::FIRST_BATCH;
use crate::dispatch::{Command, Ending, Level, Operation, check_hint};
use crate::stages::{self, Host, change_stream};

// What it needs depends on its stages, so the handler asks.
pub const COMMANDS: &[Command] = &[Command::new("aggregate", aggregate)
    .authorized_by(|_| Ok(()))
    .reads()
    .writes()
    .in_transactions()
    .stable()
    .explainable()];

arguments! {
    struct Aggregate {
        pipeline: Value,
        cursor: Option<Value>,
        explain: Option<Value>,
        allow_disk_use: Option<Switch>,
        hint: Option<Value>,
        collation: Option<Document>,
        r#let: Option<Document>,
        uuid as "collectionUUID": Option<Uuid>,
        _bypass_document_validation: Flag,
    }

    struct CursorOptions { batch_size: u64 = FIRST_BATCH }
}

fn aggregate(op: &mut Operation) -> Result<Document> {
    let namespace = namespace(op)?;
    let arguments: Aggregate = op.arguments()?;
    let stages = Pipeline::expect_stages(&arguments.pipeline)?;
    let hint = check_hint(arguments.hint)?;
    let explains = explains(op, arguments.explain)?;
    let batch_size = match arguments.cursor {
        Some(Value::Document(options)) => arguments::parse::<CursorOptions>(&options, "cursor")?.batch_size,
        Some(_) => bail!(Code::TypeMismatch, "cursor field must be missing or an object"),
        None if explains || op.explain.is_some() => FIRST_BATCH,
        None => bail!(
            Code::FailedToParse,
            "The 'cursor' option is required, except for aggregate with the explain argument"
        ),
    };
    let txn = op.access.read()?;
    let mut base = op.environment(&txn);
    base.let_precedes_clock = true;
    let settings = Settings {
        base: &base,
        collation: arguments.collation.as_ref(),
        variables: arguments.r#let.as_ref(),
    };
    let mut context = ParseContext::new(
        namespace.clone(),
        settings.environment(txn.collection(&namespace)?.as_deref(), &op.cx)?,
    );
    context.memory.allow_disk_use = op.allows_disk_use(arguments.allow_disk_use);
    let host = Host::new(op);
    context.host = Some(host.clone());
    let mut pipeline = parse(op, stages, context)?;
    // Its error names a collection, so it follows the check of privileges.
    check_uuid(&txn, &namespace, arguments.uuid.as_ref())?;
    pipeline.hint = hint;
    let is_series =
        |namespace: &Namespace| Ok(resolve(&txn, namespace)?.is_some_and(|it| it.series.is_some()));
    pipeline.check_fusions(&is_series)?;
    match pipeline.output() {
        Some(output) => check_output(output, &txn)?,
        // With nothing to write, any write concern is met.
        None => op.generic.write_concern = None,
    }
    if let Some(verbosity) = op.explain {
        return explain_pipeline(&pipeline, &txn, verbosity, &op.cx);
    } else if explains {
        return Ok(explain::reply(
            op,
            op.body,
            &explain_pipeline(&pipeline, &txn, Verbosity::QueryPlanner, &op.cx)?,
        ));
    }
    run(op, &pipeline, &txn, &host, batch_size)
}

/// The collection, or for `{aggregate: 1}` the database.
fn namespace(op: &Operation) -> Result<Namespace> {
    let subject = op.subject();
    if !subject.is_number() {
        return op.namespace();
    }
    ensure!(
        subject.as_f64() == Some(1.0),
        Code::BadValue,
        "Invalid command format: the 'aggregate' field must specify a collection name or 1"
    );
    Namespace::checked(op.database, ParseContext::COLLECTIONLESS)
}

/// Whether the command has `explain: true`.
fn explains(op: &Operation, explain: Option<Value>) -> Result<bool> {
    let flag = explain
        .map(|flag| flag.as_bool().ok_or_else(|| error!(Code::TypeMismatch, "explain must be a boolean")))
        .transpose()?;
    ensure!(
        flag.is_none() || op.generic.api.strict != Some(true),
        Code::APIStrictError,
        "BSON field 'explain' is not allowed with apiStrict:true."
    );
    ensure!(
        flag.is_none() || op.explain.is_none(),
        Code::FailedToParse,
        "The 'explain' option is illegal when a explain verbosity is also provided"
    );
    let explains = flag == Some(true);
    ensure!(
        !(explains || op.explain.is_some()) || op.generic.write_concern.is_none(),
        Code::FailedToParse,
        "Aggregation explain does not support the'writeConcern' option"
    );
    ensure!(
        !explains || !op.generic.in_transaction,
        Code::OperationNotSupportedInTransaction,
        "Explain for the aggregate command cannot run within a multi-document transaction"
    );
    Ok(explains)
}

/// Parses a client's pipeline, and checks that the client may run it.
pub fn parse(op: &Operation, stages: &Array, mut context: ParseContext) -> Result<Pipeline> {
    context.host.get_or_insert_with(|| Host::new(op));
    context.extensions = stages::ALL;
    context.in_transaction = op.generic.in_transaction;
    context.api_strict = op.generic.api.strict == Some(true);
    let pipeline = Pipeline::parse(stages, &context)?;
    op.require_pipeline(&pipeline)?;
    check_read_concern(op, &pipeline)?;
    Ok(pipeline)
}

fn check_read_concern(op: &Operation, pipeline: &Pipeline) -> Result<()> {
    let Some((concern, level)) = op.generic.read_concern.and_then(|concern| Some((concern, concern.level?)))
    else {
        return Ok(());
    };
    let only = [(Trait::LocalRead, Level::Local), (Trait::ChangeStream, Level::Majority)];
    let unmet = only
        .into_iter()
        .find_map(|(kind, only)| Some((pipeline.find(kind).filter(|_| level != only)?, only)));
    let reason = match (pipeline.find(Trait::Writes), unmet) {
        (Some(stage), _) if level == Level::Linearizable => {
            format!("{} cannot be used with a 'linearizable' read concern level", stage.name)
        }
        (_, Some((stage, only))) => format!(
            "Aggregation stage {} cannot run with a readConcern other than '{}'. Current readConcern: {}",
            stage.name,
            only.name(),
            level.name()
        ),
        _ => return Ok(()),
    };
    Err(error!(Code::InvalidOptions, "{reason}")
        .context(format_args!("Command aggregate does not support {}", concern.shown())))
}

fn run(
    op: &mut Operation,
    pipeline: &Pipeline,
    txn: &Txn,
    host: &Host,
    mut batch_size: u64,
) -> Result<Document> {
    let (namespace, run) = (pipeline.namespace(), Run { cx: &op.cx, source: txn });
    let failed = |fault: Error| {
        fault.context(format_args!("Executor error during aggregate command on namespace: {namespace}"))
    };
    let mut rows = pipeline.open(run)?;
    if let Some(output) = pipeline.output() {
        write_output(output, &mut *rows, run, &mut op.access).map_err(failed)?;
        (rows, batch_size) = (cursors::empty(), 1);
    }
    let is_stream = pipeline.find(Trait::ChangeStream).is_some();
    let mut cursor =
        op.cursor(namespace.clone(), if is_stream { change_stream::guard_tokens(rows) } else { rows });
    cursor.info.awaits_data = is_stream;
    cursor.info.bookmark = is_stream.then(|| host.bookmark.clone());
    op.first_batch(txn, cursor, batch_size, Ending::Keep).map_err(failed)
}
