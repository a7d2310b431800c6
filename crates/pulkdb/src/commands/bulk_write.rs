//! `bulkWrite`: inserts, updates and deletes on several collections, answered through a cursor.

use pulkdb_engine::{InsertOptions, Settings, Statement, UpdateSpec};
use pulkdb_expression::Environment;
use pulkdb_value::arguments::Flag;
use pulkdb_value::{
    Array, Code, Document, DocumentBuilder, Error, Namespace, Result, Str, Value, arguments, bail, doc, error,
};

use super::cursors::{self, CursorOptions};
use super::write::{check_batch_size, check_change, is_fatal, write_command};
use crate::auth::Action;
use crate::dispatch::{Command, Operation, check_hint};

// Each operation's privileges are checked as it is parsed.
pub const COMMANDS: &[Command] =
    &[write_command("bulkWrite", bulk_write).authorized_by(|_| Ok(())).admin_only()];

arguments! {
    struct BulkWrite {
        ordered: bool = true,
        errors_only: bool = false,
        cursor: Option<CursorOptions>,
        r#let: Option<Document>,
        bypass_empty_ts_replacement: bool = false,
        _bypass_document_validation: Flag,
        _stmt_id: Option<i32>,
        _stmt_ids: Option<Array>,
    }

    struct NamespaceInfo { ns: Str }

    struct Insert { insert: u64, document: Document }

    struct Update {
        update: u64,
        filter: Document,
        update_mods: Value,
        sort: Option<Document>,
        multi: bool = false,
        upsert: bool = false,
        array_filters: Vec<Document> = Vec::new(),
        hint: Option<Value>,
        constants: Option<Document>,
        collation: Option<Document>,
    }

    struct Delete { delete: u64, filter: Document, multi: bool = false, hint: Option<Value>, collation: Option<Document> }
}

enum Write {
    Insert(Document),
    Update(Box<Update>),
    Delete(Delete),
}

fn parse<'a>(
    op: &Operation,
    entry: &Document,
    namespaces: &'a [Namespace],
) -> Result<(&'a Namespace, Write)> {
    const PARENT: &str = "bulkWrite.ops";
    let (place, actions, write): (_, &[_], _) = match entry.names().next().unwrap_or_default() {
        "insert" => {
            let Insert { insert, document } = arguments::parse(entry, PARENT)?;
            (insert, &[Action::Insert], Write::Insert(document))
        }
        "update" => {
            let update: Update = arguments::parse(entry, PARENT)?;
            check_change(&update.update_mods)?;
            check_hint(update.hint.clone())?;
            let actions: &[_] =
                if update.upsert { &[Action::Update, Action::Insert] } else { &[Action::Update] };
            (update.update, actions, Write::Update(update.into()))
        }
        "delete" => {
            let delete: Delete = arguments::parse(entry, PARENT)?;
            check_hint(delete.hint.clone())?;
            (delete.delete, &[Action::Remove], Write::Delete(delete))
        }
        other => bail!(Code::IDLUnknownField, "BSON field '{PARENT}.{other}' is an unknown field."),
    };
    let Some(namespace) = namespaces.get(place as usize) else {
        bail!(Code::BadValue, "BulkWrite ops entry {entry} has an invalid nsInfo index.")
    };
    actions.iter().try_for_each(|action| op.require(*action, namespace))?;
    op.require_bypass(namespace)?;
    namespace.check_writable()?;
    Ok((namespace, write))
}

#[derive(Default)]
struct Tally {
    results: Vec<Document>,
    errors_only: bool,
    errors: usize,
    inserted: usize,
    matched: usize,
    modified: usize,
    upserted: usize,
    deleted: usize,
}

impl Tally {
    fn succeed(&mut self, index: usize, n: usize, modified: Option<usize>, upserted: Option<Value>) {
        if !self.errors_only {
            self.results.push(doc! {
                "ok": 1.0,
                "idx": Value::count(index),
                "n": Value::count(n),
                "nModified": modified.map(Value::count),
                "upserted": upserted.map(|id| doc! { "_id": id }),
            });
        }
    }

    fn fail(&mut self, op: &Operation, index: usize, fault: Error, is_update: bool) -> Result<()> {
        if is_fatal(op, &fault) {
            return Err(fault);
        }
        let mut result = DocumentBuilder::new();
        result
            .push("ok", 0.0)
            .push("idx", Value::count(index))
            .push("code", fault.code().0)
            .push("errmsg", fault.message());
        result.append(fault.details()).push("n", 0).push("nModified", is_update.then_some(0));
        self.results.push(result.finish());
        self.errors += 1;
        Ok(())
    }
}

fn bulk_write(op: &mut Operation) -> Result<Document> {
    let mut options: BulkWrite = op.arguments_besides(&["ops", "nsInfo"])?;
    options.ordered |= op.generic.in_transaction;
    let (entries, infos) = (op.documents("ops")?, op.documents("nsInfo")?);
    let namespace = |info| {
        let NamespaceInfo { ns } = arguments::parse(info, "bulkWrite.nsInfo")?;
        Namespace::parse(&ns)
            .map_err(|_| error!(Code::InvalidNamespace, "Invalid namespace specified for bulkWrite: '{ns}'"))
    };
    let namespaces: Vec<_> = infos.iter().map(namespace).collect::<Result<_>>()?;
    let writes: Vec<_> = entries.iter().map(|entry| parse(op, entry, &namespaces)).collect::<Result<_>>()?;
    check_batch_size(writes.len())?;

    let base = op.environment(&op.access.read()?);
    let mut tally = Tally { errors_only: options.errors_only, ..Tally::default() };
    let mut index = 0;
    // Neighbouring inserts into one collection share their commits.
    for group in
        writes.chunk_by(|a, b| a.0 == b.0 && matches!((&a.1, &b.1), (Write::Insert(_), Write::Insert(_))))
    {
        op.cx.check()?;
        match group[0].1.statement(group[0].0, &base, &options) {
            Some(statement) => modify(op, index, &statement, &mut tally)?,
            None => insert(op, index, group, &options, &mut tally)?,
        }
        index += group.len();
        if options.ordered && tally.errors > 0 {
            break;
        }
    }
    let listed = cursors::list(op, Namespace::new("admin", "$cmd.bulkWrite"), tally.results, options.cursor)?;
    Ok(doc! {
        "cursor": listed.get("cursor"),
        "nErrors": Value::count(tally.errors),
        "nInserted": Value::count(tally.inserted),
        "nMatched": Value::count(tally.matched),
        "nModified": Value::count(tally.modified),
        "nUpserted": Value::count(tally.upserted),
        "nDeleted": Value::count(tally.deleted),
    })
}

impl Write {
    /// `None` for an insert.
    fn statement<'a>(
        &'a self,
        namespace: &'a Namespace,
        base: &'a Environment,
        options: &'a BulkWrite,
    ) -> Option<Statement<'a>> {
        let (command, filter, multi, hint, collation, update) = match self {
            Self::Insert(_) => return None,
            Self::Update(it) => ("update", &it.filter, it.multi, &it.hint, &it.collation, Some(it)),
            Self::Delete(it) => ("delete", &it.filter, it.multi, &it.hint, &it.collation, None),
        };
        Some(Statement {
            command,
            namespace,
            settings: Settings { base, collation: collation.as_ref(), variables: options.r#let.as_ref() },
            filter,
            update: update.map(|it| UpdateSpec {
                change: &it.update_mods,
                array_filters: &it.array_filters,
                constants: it.constants.as_ref(),
                upsert: it.upsert,
                keep_empty_timestamps: options.bypass_empty_ts_replacement,
            }),
            multi,
            sort: update.and_then(|it| it.sort.as_ref()),
            hint: hint.as_ref(),
            with_scores: false,
        })
    }
}

fn insert(
    op: &mut Operation,
    first: usize,
    group: &[(&Namespace, Write)],
    options: &BulkWrite,
    tally: &mut Tally,
) -> Result<()> {
    let document = |(_, write): &(_, Write)| {
        if let Write::Insert(document) = write { Some(document.clone()) } else { None }
    };
    let documents: Vec<_> = group.iter().filter_map(document).collect();
    let options = InsertOptions {
        ordered: options.ordered,
        keep_empty_timestamps: options.bypass_empty_ts_replacement,
    };
    let inserted = pulkdb_engine::insert(&mut op.access, &op.cx, group[0].0, &documents, options);
    tally.inserted += inserted.count;
    let attempted = inserted.count + inserted.errors.len();
    let mut errors = inserted.errors.into_iter().peekable();
    for at in 0..attempted {
        match errors.next_if(|(failed, _)| *failed == at) {
            Some((_, fault)) => tally.fail(op, first + at, fault, false)?,
            None => tally.succeed(first + at, 1, None, None),
        }
    }
    Ok(())
}

fn modify(op: &mut Operation, index: usize, statement: &Statement, tally: &mut Tally) -> Result<()> {
    match statement.execute(&mut op.access, &op.cx) {
        Ok(outcome) if statement.update.is_some() => {
            let upserted = usize::from(outcome.upserted.is_some());
            tally.matched += outcome.matched;
            tally.modified += outcome.modified;
            tally.upserted += upserted;
            tally.succeed(index, outcome.matched + upserted, Some(outcome.modified), outcome.upserted);
        }
        Ok(outcome) => {
            tally.deleted += outcome.modified;
            tally.succeed(index, outcome.modified, None, None);
        }
        Err(fault) => tally.fail(op, index, fault, statement.update.is_some())?,
    }
    Ok(())
}
