//! `insert`, `update` and `delete`.

use std::borrow::Cow;

use pulkdb_engine::{Bulk, InsertOptions, Outcome, Settings, Statement, UpdateSpec};
use pulkdb_value::arguments::{Arguments, Flag};
use pulkdb_value::{
    Array, Code, Document, DocumentBuilder, Error, Namespace, Result, Type, Value, arguments, doc, ensure,
};

use super::hello::MAX_WRITE_BATCH_SIZE;
use crate::auth::Action;
use crate::dispatch::{Command, Operation, check_hint};

pub const COMMANDS: &[Command] = &[
    write_command("insert", insert).needs(&[Action::Insert]),
    write_command("update", update).needs(&[Action::Update]).explainable(),
    write_command("delete", delete).needs(&[Action::Remove]).explainable(),
];

/// Past this many bytes of them, write errors lose their messages so that the reply still fits.
const MAX_ERROR_BYTES: usize = 1 << 20;

pub const fn write_command(name: &'static str, handler: crate::dispatch::Handler) -> Command {
    Command::new(name, handler).writes().retryable().in_transactions().stable()
}

arguments! {
    struct Batch {
        ordered: bool = true,
        r#let: Option<Document>,
        bypass_empty_ts_replacement: bool = false,
        _bypass_document_validation: Flag,
        _stmt_id: Option<i32>,
        _stmt_ids: Option<Array>,
    }

    struct UpdateStatement {
        q: Document,
        u: Value,
        c: Option<Document>,
        sort: Option<Document>,
        array_filters: Vec<Document> = Vec::new(),
        multi: bool = false,
        upsert: bool = false,
        hint: Option<Value>,
        collation: Option<Document>,
    }

    struct DeleteStatement { q: Document, limit: Value, hint: Option<Value>, collation: Option<Document> }
}

pub fn check_batch_size(size: usize) -> Result<()> {
    ensure!(
        (1..=MAX_WRITE_BATCH_SIZE).contains(&size),
        Code::InvalidLength,
        "Write batch sizes must be between 1 and {MAX_WRITE_BATCH_SIZE}. Got {size} operations."
    );
    Ok(())
}

pub fn check_change(change: &Value) -> Result<()> {
    let valid = matches!(change.kind(), Type::Document | Type::Array);
    ensure!(valid, Code::FailedToParse, "Update argument must be either an object or an array");
    Ok(())
}

/// The collection, the options and the statements of a batch.
fn batch<'a>(op: &Operation<'a>, field: &str) -> Result<(Namespace, Batch, Cow<'a, [Document]>)> {
    let (namespace, options, statements) =
        (op.namespace()?, op.arguments_besides(&[field])?, op.documents(field)?);
    check_batch_size(statements.len())?;
    namespace.check_writable()?;
    ensure!(
        op.explain.is_none() || statements.len() == 1,
        Code::InvalidLength,
        "explained write batches must be of size 1"
    );
    Ok((namespace, options, statements))
}

fn parse_each<T: Arguments>(statements: &[Document], parent: &str) -> Result<Vec<T>> {
    statements.iter().map(|statement| arguments::parse(statement, parent)).collect()
}

/// Whether an error ends the whole command, rather than being one statement's.
pub fn is_fatal(op: &Operation, fault: &Error) -> bool {
    fault.is_interruption()
        || fault.code() == Code::HostUnreachable
        || op.generic.in_transaction && fault.code() == Code::WriteConflict
}

fn write_errors(op: &Operation, errors: &[(usize, Error)]) -> Result<Option<Array>> {
    let mut size = 0;
    let entry = |(index, fault): &(usize, Error)| {
        if is_fatal(op, fault) {
            return Err(fault.clone());
        }
        let mut entry = DocumentBuilder::new();
        entry.push("index", Value::count(*index)).push("code", fault.code().0);
        match size < MAX_ERROR_BYTES {
            true => entry.push("errmsg", fault.message()).append(fault.details()),
            false => entry.push("errmsg", ""),
        };
        size += entry.size();
        Ok(entry.finish())
    };
    (!errors.is_empty()).then(|| errors.iter().map(entry).collect()).transpose()
}

fn reply(
    op: &Operation,
    n: usize,
    errors: &[(usize, Error)],
    upserted: &[Document],
    modified: Option<usize>,
) -> Result<Document> {
    // A client that asks for no acknowledgement learns nothing, even if it reads the reply.
    if op
        .generic
        .write_concern
        .as_ref()
        .is_some_and(|concern| concern.w == Value::Int(0) && !concern.is_durable())
    {
        return Ok(doc! { "n": 0, "nModified": modified.map(|_| 0) });
    }
    Ok(doc! {
        "n": Value::count(n),
        "writeErrors": write_errors(op, errors)?,
        "upserted": (!upserted.is_empty()).then(|| Array::from_iter(upserted)),
        "nModified": modified.map(Value::count),
    })
}

fn insert(op: &mut Operation) -> Result<Document> {
    let (namespace, batch, documents) = batch(op, "documents")?;
    let ordered = batch.ordered || op.generic.in_transaction;
    let options = InsertOptions { ordered, keep_empty_timestamps: batch.bypass_empty_ts_replacement };
    let inserted = pulkdb_engine::insert(&mut op.access, &op.cx, &namespace, &documents, options);
    reply(op, inserted.count, &inserted.errors, &[], None)
}

#[derive(Default)]
struct Totals {
    matched: usize,
    modified: usize,
    upserted: Vec<Document>,
    errors: Vec<(usize, Error)>,
}

fn run_all<'a>(op: &mut Operation, statements: impl Iterator<Item = Statement<'a>>, ordered: bool) -> Totals {
    let mut totals = Totals::default();
    let (mut bulk, mut indexes) = (Bulk::new(statements), 0..);
    while let Some((outcome, index)) = bulk.next(&mut op.access, &op.cx).zip(indexes.next()) {
        match outcome {
            Ok(Outcome { matched, modified, upserted, .. }) => {
                totals.matched += matched;
                totals.modified += modified;
                totals.upserted.extend(upserted.map(|id| doc! { "index": Value::count(index), "_id": id }));
            }
            Err(fault) => {
                let stops = ordered || op.generic.in_transaction || is_fatal(op, &fault);
                totals.errors.push((index, fault));
                if stops {
                    break;
                }
            }
        }
    }
    totals
}

fn update(op: &mut Operation) -> Result<Document> {
    let (namespace, batch, updates) = batch(op, "updates")?;
    let updates: Vec<UpdateStatement> = parse_each(&updates, "update.updates")?;
    for update in &updates {
        check_change(&update.u)?;
        ensure!(
            !update.multi || update.sort.is_none(),
            Code::FailedToParse,
            "Cannot specify sort with multi=true"
        );
        check_hint(update.hint.clone())?;
        if update.upsert {
            op.require(Action::Insert, &namespace)?;
        }
    }
    let base = op.environment(&op.access.read()?);
    let mut statements = updates.iter().map(|update| Statement {
        command: "update",
        namespace: &namespace,
        settings: Settings {
            base: &base,
            collation: update.collation.as_ref(),
            variables: batch.r#let.as_ref(),
        },
        filter: &update.q,
        update: Some(UpdateSpec {
            change: &update.u,
            array_filters: &update.array_filters,
            constants: update.c.as_ref(),
            upsert: update.upsert,
            keep_empty_timestamps: batch.bypass_empty_ts_replacement,
        }),
        multi: update.multi,
        sort: update.sort.as_ref(),
        hint: update.hint.as_ref(),
        with_scores: false,
    });
    if let Some(explained) = explain(op, &mut statements) {
        return explained;
    }
    let totals = run_all(op, statements, batch.ordered);
    reply(op, totals.matched + totals.upserted.len(), &totals.errors, &totals.upserted, Some(totals.modified))
}

fn delete(op: &mut Operation) -> Result<Document> {
    let (namespace, batch, deletes) = batch(op, "deletes")?;
    let deletes: Vec<DeleteStatement> = parse_each(&deletes, "delete.deletes")?;
    // A limit that is not a number counts as zero.
    let limit = |delete: &DeleteStatement| delete.limit.as_f64().unwrap_or(0.0);
    for delete in &deletes {
        let valid = limit(delete) == 0.0 || limit(delete) == 1.0;
        ensure!(
            valid,
            Code::FailedToParse,
            "The limit field in delete objects must be 0 or 1. Got {}",
            limit(delete)
        );
        check_hint(delete.hint.clone())?;
    }
    let base = op.environment(&op.access.read()?);
    let mut statements = deletes.iter().map(|delete| Statement {
        command: "delete",
        namespace: &namespace,
        settings: Settings {
            base: &base,
            collation: delete.collation.as_ref(),
            variables: batch.r#let.as_ref(),
        },
        filter: &delete.q,
        update: None,
        multi: limit(delete) == 0.0,
        sort: None,
        hint: delete.hint.as_ref(),
        with_scores: false,
    });
    if let Some(explained) = explain(op, &mut statements) {
        return explained;
    }
    let totals = run_all(op, statements, batch.ordered);
    reply(op, totals.modified, &totals.errors, &[], None)
}

/// Under `explain`, the explanation of the only statement.
pub fn explain<'a>(
    op: &Operation,
    statements: &mut dyn Iterator<Item = Statement<'a>>,
) -> Option<Result<Document>> {
    let (verbosity, statement) = (op.explain?, statements.next()?);
    Some(op.access.read().and_then(|txn| statement.explain(&txn, verbosity, &op.cx)))
}
