//! Reading on from a cursor, and closing it.

use std::time::{Duration, Instant};

use pulkdb_engine::{ClientCursor, CursorInfo, Cursors, Txn, storage_error};
use pulkdb_pipeline::{Cursor, Flow, Progress, Run, Sink};
use pulkdb_storage::Position;
use pulkdb_value::arguments::{Field, FromArgument, wrong_type};
use pulkdb_value::{
    Array, Code, Document, DocumentBuilder, Namespace, Result, Str, Type, Value, arguments, array, bail,
    display, doc, ensure,
};

use crate::dispatch::{Command, Ending, Operation};
use crate::fail_points;

pub const COMMANDS: &[Command] = &[
    Command::new("getMore", get_more).for_any_user().reads().in_transactions().stable(),
    Command::new("killCursors", kill_cursors).for_any_user().in_transactions().stable(),
];

/// How long an `awaitData` cursor waits when `getMore` has no `maxTimeMS`.
const DEFAULT_WAIT: Duration = Duration::from_secs(1);
/// A commit ends a wait at once, but a kill is noticed only this often.
const KILL_CHECK: Duration = Duration::from_millis(100);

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
    let ending = if results.is_empty() { Ending::Close } else { Ending::Keep };
    op.first_batch(
        &op.access.read()?,
        op.cursor(namespace, Box::new(Listing(results.into_iter()))),
        size,
        ending,
    )
}

/// Unlike a query, it knows that it has ended along with its last result.
struct Listing(std::vec::IntoIter<Document>);

impl Cursor for Listing {
    fn pull(&mut self, _: Run, sink: Sink) -> Result<Progress> {
        while let Some(result) = self.0.next() {
            if sink(result.into())? == Flow::Stop && self.0.len() > 0 {
                return Ok(Progress::Paused);
            }
        }
        Ok(Progress::Exhausted)
    }
}

/// No other type of number will do.
struct CursorId(i64);

impl FromArgument for CursorId {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        if let Value::Long(id) = value { Ok(Self(id)) } else { Err(wrong_type(field, value, &[Type::Long])) }
    }
}

/// Closes a cursor whose `getMore` panics. It would otherwise count as in use, and never expire.
struct Pin<'a>(&'a Cursors, i64);

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.remove(self.1);
        }
    }
}

fn get_more(op: &mut Operation) -> Result<Document> {
    arguments! { struct GetMore { get_more: CursorId, collection: Str, batch_size: Option<u64>, _term: Option<i64> } }
    let GetMore { get_more: CursorId(id), collection, batch_size, .. } = op.arguments()?;
    ensure!(!collection.is_empty(), Code::InvalidNamespace, "Collection names cannot be empty");
    let namespace = Namespace::checked(op.database, &collection)?;
    let cursors = &op.server.engine.cursors;
    let mut cursor = cursors.take(id, |info| check_owner(op, id, &namespace, info))?;
    let _pin = Pin(cursors, id);
    let time_left = cursor.info.time_left.filter(|_| !cursor.info.awaits_data);
    op.cx.set_deadline(time_left.map(|left| op.cx.started() + left));
    let _current = op.cx.enter();
    op.access.snapshot.clone_from(&cursor.info.snapshot);
    op.reads_change_stream = cursor.info.bookmark.is_some();
    let size = batch_size.filter(|size| *size > 0).unwrap_or(u64::MAX);
    let reply = fail_points::after_cursor_checkout(op).and_then(|()| await_batch(op, id, &mut cursor, size));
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
    match (info.transaction, op.generic.txn_number) {
        (None, Some(now)) => bail!(
            50739,
            "Cannot run getMore on cursor {id}, which was not created in a transaction, in transaction {now}"
        ),
        (Some(own), None) => bail!(
            50740,
            "Cannot run getMore on cursor {id}, which was created in transaction {own}, without a txnNumber"
        ),
        (Some(own), Some(now)) if own != now => {
            bail!(
                50741,
                "Cannot run getMore on cursor {id}, which was created in transaction {own}, in transaction {now}"
            )
        }
        _ => {}
    }
    ensure!(
        info.awaits_data || op.body.get_ref("maxTimeMS").is_nullish(),
        Code::BadValue,
        "cannot set maxTimeMS on getMore command for a non-awaitData cursor"
    );
    Ok(())
}

/// The next batch. An `awaitData` cursor reads again after each commit, until it has results or its
/// `maxTimeMS` is up.
fn await_batch(op: &Operation, id: i64, cursor: &mut ClientCursor, size: u64) -> Result<Document> {
    let asked = op.body.get_ref("maxTimeMS").as_exact_i64();
    let until = op.cx.started() + asked.map_or(DEFAULT_WAIT, |millis| Duration::from_millis(millis as u64));
    loop {
        let txn = op.access.read()?;
        let (reply, is_empty) = next_batch(op, &txn, id, cursor, size)?;
        let seen = txn.position();
        drop(txn);
        if !(is_empty
            && cursor.info.awaits_data
            && !cursor.is_finished()
            && await_change(op, id, seen, until)?)
        {
            return Ok(reply);
        }
    }
}

/// Whether something changed after `seen` in time, with the cursor still open.
fn await_change(op: &Operation, id: i64, seen: Position, until: Instant) -> Result<bool> {
    while Instant::now() < until && op.server.engine.cursors.info(id).is_some() {
        let pause = until.min(Instant::now() + KILL_CHECK);
        let changed = op.cx.blocking(|| op.server.store.wait_for_change(seen, pause));
        op.cx.check_now()?;
        if changed.map_err(storage_error)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The reply, and whether its batch is empty.
fn next_batch(
    op: &Operation,
    txn: &Txn,
    id: i64,
    cursor: &mut ClientCursor,
    size: u64,
) -> Result<(Document, bool)> {
    let mut reply = DocumentBuilder::with_capacity(4096);
    let is_empty = reply
        .push_document("cursor", |fields| {
            let filled = fields.push_array("nextBatch", |batch| {
                cursor.fill(Run { cx: &op.cx, source: txn }, size, false, batch).map(|()| batch.is_empty())
            });
            cursor.describe_batch(fields);
            fields.push("id", if cursor.is_finished() { 0 } else { id }).push("ns", &cursor.info.namespace);
            filled
        })
        .map_err(|fault| {
            if fault.code() == Code::QueryPlanKilled
                || fault.code() == Code::CappedPositionLost && !cursor.info.tailable
            {
                fault
            } else {
                fault.context("Executor error during getMore")
            }
        })?;
    Ok((reply.finish(), is_empty))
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
