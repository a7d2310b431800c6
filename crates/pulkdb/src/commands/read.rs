//! `find` and `count`.

use std::sync::Arc;

use pulkdb_engine::{Collection, Find, Settings, Wanted};
use pulkdb_value::arguments::{Switch, exact_integer};
use pulkdb_value::{Code, Document, Error, Result, Value, arguments, doc, ensure, equal};

use crate::auth::Action;
use crate::dispatch::{Command, Ending, Operation, check_hint};

pub const COMMANDS: &[Command] = &[
    Command::new("find", find)
        .parsed_as("FindCommandRequest")
        .needs(&[Action::Find])
        .reads()
        .in_transactions()
        .stable()
        .explainable(),
    Command::new("count", count).needs(&[Action::Find]).reads_without_snapshot().stable().explainable(),
];

/// The size of a first batch when the client names none.
pub const FIRST_BATCH: u64 = 101;

arguments! {
    struct FindArguments {
        filter: Document = Document::new(),
        projection: Document = Document::new(),
        sort: Document = Document::new(),
        hint: Option<Value>,
        collation: Option<Document>,
        skip: u64 = 0,
        limit: u64 = 0,
        batch_size: u64 = FIRST_BATCH,
        single_batch: Switch,
        allow_disk_use: Option<Switch>,
        min: Document = Document::new(),
        max: Document = Document::new(),
        return_key: Switch,
        show_record_id: Switch,
        tailable: Switch,
        await_data: Switch,
        no_cursor_timeout: Switch,
        r#let: Option<Document>,
        _allow_partial_results: Switch,
        _oplog_replay: Switch,
        _term: Option<i64>,
    }
}

fn find(op: &mut Operation) -> Result<Document> {
    let namespace = op.namespace()?;
    let arguments: FindArguments = op.arguments()?;
    ensure!(
        arguments.tailable.0 || !arguments.await_data.0,
        Code::FailedToParse,
        "Cannot set 'awaitData' without also setting 'tailable'"
    );
    if arguments.tailable.0 {
        check_tailable(op, &arguments)?;
    }
    let txn = op.access.read()?;
    let mut base = op.environment(&txn);
    base.let_precedes_clock = true;
    let settings = Settings {
        base: &base,
        collation: arguments.collation.as_ref(),
        variables: arguments.r#let.as_ref(),
    };
    let wanted =
        if arguments.return_key.0 { Wanted::IndexKeys } else { Wanted::Documents(arguments.projection) };
    let mut find = Find {
        sort: arguments.sort,
        hint: check_hint(arguments.hint)?,
        skip: arguments.skip,
        limit: arguments.limit,
        min: arguments.min,
        max: arguments.max,
        show_record_id: arguments.show_record_id.0,
        tailable: arguments.tailable.0,
        ..Find::new(&namespace, settings, arguments.filter, wanted)
    };
    find.memory.allow_disk_use = op.allows_disk_use(arguments.allow_disk_use);
    if let Some(verbosity) = op.explain {
        return find.explain(&txn, verbosity, &op.cx);
    }
    let mut cursor = op.cursor(namespace.clone(), find.open(&txn, &op.cx)?);
    cursor.info.never_expires = arguments.no_cursor_timeout.0;
    cursor.info.awaits_data = arguments.await_data.0;
    cursor.info.tailable = find.tailable;
    // An empty collection has no position to go on from.
    let has_documents = |collection: Arc<Collection>| Ok(txn.collection_totals(&collection)?.entries > 0);
    let is_dead = find.tailable
        && !pulkdb_engine::is_oplog(&namespace)
        && !txn.collection(&namespace)?.map_or(Ok::<_, Error>(false), has_documents)?;
    let ending = match arguments.single_batch.0 || is_dead {
        true => Ending::Close,
        false if arguments.limit == arguments.batch_size => Ending::LookAhead,
        false => Ending::Keep,
    };
    op.first_batch(&txn, cursor, arguments.batch_size, ending)
        .map_err(|fault| fault.context(format_args!("Executor error during find command: {namespace}")))
}

fn check_tailable(op: &Operation, arguments: &FindArguments) -> Result<()> {
    let is_natural = arguments.sort.is_empty() || equal(&arguments.sort, doc! { "$natural": 1 }, None);
    ensure!(is_natural, Code::BadValue, "cannot use tailable option with a sort other than {{$natural: 1}}");
    ensure!(
        !arguments.single_batch.0,
        Code::BadValue,
        "cannot use tailable option with the 'singleBatch' option"
    );
    ensure!(
        !op.generic.in_transaction,
        Code::InvalidOptions,
        "It is illegal to open a tailable cursor in a transaction"
    );
    Ok(())
}

fn count(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct Count {
            query: Document = Document::new(),
            limit: Option<Value>,
            skip: u64 = 0,
            hint: Option<Value>,
            collation: Option<Document>,
            _fields: Option<Value>,
        }
    }
    let namespace = op.namespace()?;
    let Count { query, limit, skip, hint, collation, .. } = op.arguments()?;
    ensure!(limit.as_ref().is_none_or(Value::is_number), Code::BadValue, "limit value is not a valid number");
    let limit = limit.map_or(Ok(0), |limit| exact_integer("limit", limit))?;
    ensure!(limit != i64::MIN, Code::BadValue, "limit value for count cannot be min long");
    let txn = op.access.read()?;
    let base = op.environment(&txn).without_clock();
    let settings = Settings { base: &base, collation: collation.as_ref(), variables: None };
    let find = Find {
        hint: check_hint(hint)?,
        skip,
        limit: limit.unsigned_abs(),
        ..Find::new(&namespace, settings, query, Wanted::Count)
    };
    if let Some(verbosity) = op.explain {
        return find.explain(&txn, verbosity, &op.cx);
    }
    Ok(doc! { "n": Value::integer(find.count(&txn, &op.cx)? as i64) })
}
