//! The change log as `local.oplog.rs`, for the tools that read it directly.

use pulkdb_pipeline::{Cursor, Flow, Progress, Run, Sink};
use pulkdb_query::{Comparison, Filter, Node, Predicate};
use pulkdb_storage::{Change, Direction, Position};
use pulkdb_value::{Document, DocumentBuilder, Namespace, Result, Value, doc};

use super::note::{EventKind, Note};
use crate::Txn;
use crate::txn::storage_error;

const READ_AHEAD: usize = 256;

pub fn is_oplog(namespace: &Namespace) -> bool {
    namespace.as_str() == "local.oplog.rs"
}

pub struct OplogScan {
    filter: Filter,
    direction: Direction,
    tailable: bool,
    /// The changes after the first position, up to the second, are yet to be read.
    unread: (Position, Position),
    /// How far back the next backward read reaches.
    reach: u64,
    /// The next one last.
    pending: Vec<Change>,
}

impl OplogScan {
    pub fn open(txn: &Txn, filter: Filter, direction: Direction, tailable: bool) -> Box<dyn Cursor> {
        let lower_bound = |node: &Node| match node {
            Node::Field(
                path,
                Predicate::Compare(Comparison::Eq | Comparison::Gt | Comparison::Gte, Value::Timestamp(time)),
            ) if path.as_str() == "ts" => Some(Position(time.saturating_sub(1))),
            _ => None,
        };
        let oldest = txn.engine.store().statistics().history_start;
        let start = filter.root.conjuncts().iter().filter_map(lower_bound).fold(oldest, Position::max);
        let end = if tailable { Position(u64::MAX) } else { txn.position() };
        Box::new(Self { filter, direction, tailable, unread: (start, end), reach: 1, pending: Vec::new() })
    }

    /// The log can only be read forwards, so a backward scan reads ever longer stretches before the last one.
    fn refill(&mut self, run: Run) -> Result<()> {
        let (store, (start, end)) = (Txn::of(run)?.engine.store(), &mut self.unread);
        let read = |after: Position, end: Position| {
            run.cx.check()?;
            let changes = store.changes(after, READ_AHEAD).map_err(storage_error)?;
            Ok::<Vec<_>, pulkdb_value::Error>(
                changes.into_iter().filter(|change| change.position <= end).collect(),
            )
        };
        if self.direction == Direction::Forward {
            self.pending = read(*start, *end)?;
            self.pending.reverse();
            *start = self.pending.first().map_or(*start, |change| change.position);
        }
        while self.direction == Direction::Backward && self.pending.is_empty() && start < end {
            let from = Position(end.0.saturating_sub(self.reach)).max(*start);
            while let more = read(self.pending.last().map_or(from, |change| change.position), *end)?
                && !more.is_empty()
            {
                self.pending.extend(more);
            }
            *end = from;
            self.reach = if self.pending.len() < READ_AHEAD { self.reach.saturating_mul(2) } else { 1 };
        }
        Ok(())
    }
}

impl Cursor for OplogScan {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        loop {
            if self.pending.is_empty() {
                self.refill(run)?;
            }
            let Some(change) = self.pending.pop() else {
                return Ok(if self.tailable { Progress::Waiting } else { Progress::Exhausted });
            };
            let entry = entry(&change)?;
            if self.filter.matches(&entry, run.cx)? && sink(entry.into())? == Flow::Stop {
                return Ok(Progress::Paused);
            }
        }
    }
}

fn entry(change: &Change) -> Result<Document> {
    let note = Note::read(&change.note)?;
    let (name, written) =
        (note.collection.unwrap_or_default(), change.value.clone().map(Document::from_stored));
    let id = doc! { "_id": written.as_ref().map_or_else(|| note.details.get("id"), |document| document.get("_id")) };
    let details = |field| note.details.get(field).into_document().unwrap_or_default();
    let command = |verb: &str, subject: Value| {
        let mut command = DocumentBuilder::new();
        command.push(verb, subject).append(&details("operationDescription"));
        ("c", command.finish(), None)
    };
    let (op, object, target) = match note.kind {
        EventKind::Insert => ("i", written.unwrap_or_default(), Some(id)),
        EventKind::Replace => ("u", written.unwrap_or_default(), Some(id)),
        EventKind::Update => ("u", operators(&details("description")), Some(id)),
        EventKind::Delete => ("d", id, None),
        EventKind::DropDatabase => command("dropDatabase", 1.into()),
        EventKind::Rename => command("renameCollection", format!("{}.{name}", note.database).into()),
        EventKind::Modify => command("collMod", name.into()),
        other => command(other.name(), name.into()),
    };
    Ok(doc! {
        "op": op,
        "ns": format!("{}.{}", note.database, if op == "c" { "$cmd" } else { name }),
        "ui": note.uuid(),
        "o": object,
        "o2": target,
        "ts": Value::Timestamp(change.position.0),
        "t": 1_i64,
        "v": 2_i64,
        "wall": Value::Date(note.wall_time),
    })
}

/// An `updateDescription` as update operators.
fn operators(description: &Document) -> Document {
    let listed = |field| description.get(field).into_array().unwrap_or_default().to_vec();
    let removed: Document =
        listed("removedFields").iter().filter_map(Value::as_str).map(|path| (path, true)).collect();
    let cut = |array: &Document| {
        (
            array.get("field").as_str().unwrap_or_default().to_owned(),
            doc! { "$each": pulkdb_value::array![], "$slice": array.get("newSize") },
        )
    };
    let truncated: Document =
        listed("truncatedArrays").iter().filter_map(Value::as_document).map(cut).collect();
    let all = [
        ("$set", description.get("updatedFields").into_document().unwrap_or_default()),
        ("$unset", removed),
        ("$push", truncated),
    ];
    let mut operators = DocumentBuilder::new();
    operators.push("$v", 1);
    all.iter()
        .filter(|(_, fields)| !fields.is_empty())
        .for_each(|(name, fields)| _ = operators.push(name, fields));
    operators.finish()
}
