//! Reading on from a cursor, and closing it.

use pulkdb_engine::{ClientCursor, CursorInfo};
use pulkdb_pipeline::{Run, cursors};
use pulkdb_value::arguments::{Field, FromArgument, wrong_type};
use pulkdb_value::{
    Array, Code, Document, DocumentBuilder, Namespace, Result, Str, Type, Value, arguments, array, bail,
    display, doc, ensure,
};

use crate::dispatch::{Command, Ending, Operation};

pub const COMMANDS: &[Command] = &[
    Command::new("getMore", get_more).for_any_user().in_transactions().stable(),
    Command::new("killCursors", kill_cursors).for_any_user().in_transactions().stable(),
];

arguments! {
    /// The `cursor` argument of commands that list things.
    pub struct CursorOptions { batch_size: Option<u64> }
}

/// Answers with a cursor over results that are all at hand.
pub fn list(
    op: &Operation,
    namespace: Namespace,
    results: Vec<Document>,
    options: Option<CursorOptions>,
) -> Result<Document> {
    let size = options.and_then(|options| options.batch_size).unwrap_or(u64::MAX);
    let ending = if results.is_empty() { Ending::Close } else { Ending::LookAhead };
    op.first_batch(&op.access.read()?, op.cursor(namespace, cursors::rows(results)), size, ending)
}

/// No other type of number will do.
struct CursorId(i64);

impl FromArgument for CursorId {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        if let Value::Long(id) = value { Ok(Self(id)) } else { Err(wrong_type(field, value, &[Type::Long])) }
    }

    fn is_given(value: pulkdb_value::ValueRef) -> bool {
        !value.is_missing()
    }
}

fn get_more(op: &mut Operation) -> Result<Document> {
    arguments! { struct GetMore { get_more: CursorId, collection: Str, batch_size: Option<u64>, _term: Option<i64> } }
    let GetMore { get_more: CursorId(id), collection, batch_size, .. } = op.arguments()?;
    ensure!(!collection.is_empty(), Code::InvalidNamespace, "Collection names cannot be empty");
    let namespace = Namespace::checked(op.database, &collection)?;
    let cursors = &op.server.engine.cursors;
    let mut cursor = cursors.take(id, |info| check_owner(op, id, &namespace, info))?;
    op.cx.set_deadline(cursor.info.time_left.map(|left| op.cx.started() + left));
    let reply = next_batch(op, id, &mut cursor, batch_size.filter(|size| *size > 0).unwrap_or(u64::MAX));
    if reply.is_err() || cursor.is_finished() {
        cursors.remove(id);
    } else {
        cursor.spend(op.cx.started().elapsed());
        ensure!(cursors.put_back(id, cursor), Code::CursorKilled, "cursor killed while pinned");
    }
    reply
}

fn check_owner(op: &Operation, id: i64, namespace: &Namespace, info: &CursorInfo) -> Result<()> {
    op.require_cursor(id, info)?;
    ensure!(
        info.namespace == *namespace,
        Code::Unauthorized,
        "Requested getMore on namespace '{namespace}', but cursor belongs to a different namespace {}",
        info.namespace
    );
    let show = |session| display::uuid(&session);
    match (info.session.map(show), op.generic.session.map(show)) {
        (None, Some(now)) => bail!(
            50736,
            "Cannot run getMore on cursor {id}, which was not created in a session, in session {now}"
        ),
        (Some(own), None) => bail!(
            50737,
            "Cannot run getMore on cursor {id}, which was created in session {own}, without an lsid"
        ),
        (Some(own), Some(now)) if own != now => {
            bail!(
                50738,
                "Cannot run getMore on cursor {id}, which was created in session {own}, in session {now}"
            )
        }
        _ => {}
    }
    ensure!(
        !op.body.contains("maxTimeMS"),
        Code::BadValue,
        "cannot set maxTimeMS on getMore command for a non-awaitData cursor"
    );
    Ok(())
}

fn next_batch(op: &Operation, id: i64, cursor: &mut ClientCursor, size: u64) -> Result<Document> {
    let txn = op.access.read()?;
    let mut reply = DocumentBuilder::with_capacity(4096);
    reply
        .push_document("cursor", |fields| {
            let filled = fields
                .push_array("nextBatch", |batch| cursor.fill(Run { cx: &op.cx, source: &txn }, size, batch));
            fields.push("id", if cursor.is_finished() { 0 } else { id }).push("ns", &cursor.info.namespace);
            filled
        })
        .map_err(|fault| {
            if fault.code() == Code::QueryPlanKilled {
                fault
            } else {
                fault.context("Executor error during getMore")
            }
        })?;
    Ok(reply.finish())
}

fn kill_cursors(op: &mut Operation) -> Result<Document> {
    arguments! { struct KillCursors { cursors: Vec<CursorId> } }
    op.namespace()?;
    let KillCursors { cursors } = op.arguments()?;
    let ids = cursors.iter().map(|CursorId(id)| *id);
    if !ids.clone().filter_map(|id| op.server.engine.cursors.info(id)).all(|cursor| op.may_kill(&cursor)) {
        return Err(op.unauthorized());
    }
    let (killed, not_found): (Vec<_>, Vec<_>) = ids.partition(|id| op.server.engine.cursors.remove(*id));
    Ok(doc! {
        "cursorsKilled": Array::from_iter(killed),
        "cursorsNotFound": Array::from_iter(not_found),
        "cursorsAlive": array![],
        "cursorsUnknown": array![],
    })
}
