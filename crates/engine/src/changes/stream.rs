//! The cursor that reads the change log as events.

use pulkdb_pipeline::{Cursor, Flow, Progress, Run, Sink};
use pulkdb_storage::{Change, Position};
use pulkdb_value::display::Computed;
use pulkdb_value::{
    Code, Document, DocumentBuilder, Meta, Namespace, Result, Row, Value, bail, doc, ensure, error,
};

use super::note::{EventKind, Note};
use super::{Bookmark, Token};
use crate::Txn;
use crate::txn::storage_error;

const READ_AHEAD: usize = 256;

#[derive(Clone)]
pub enum Scope {
    Server,
    Database(String),
    Collection(Namespace),
}

/// Which version of a document goes with an event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Image {
    Off,
    /// The present one.
    Lookup,
    WhenAvailable,
    Required,
}

#[derive(Clone)]
pub struct StreamOptions {
    pub scope: Scope,
    /// `None` starts with the next commit.
    pub start: Option<Token>,
    pub before: Image,
    pub after: Image,
    pub expanded: bool,
    pub system_events: bool,
}

pub struct ChangeStream {
    options: StreamOptions,
    bookmark: Bookmark,
    /// Every change up to here has been dealt with.
    read: Position,
    /// The event that the client has seen already. Its invalidation may still be due.
    seen: Option<Position>,
    /// The last event, once the stream's collection or database is gone.
    invalidation: Option<Row>,
    ended: bool,
}

impl ChangeStream {
    pub fn open(txn: &Txn, options: StreamOptions, bookmark: Bookmark) -> Result<Self> {
        let start = options.start.unwrap_or(Token::Before(Position(txn.position().0 + 1)));
        let at = start.position();
        let read = if matches!(start, Token::Invalidate(_)) { at } else { Position(at.0.saturating_sub(1)) };
        bookmark.set(start);
        let seen = matches!(start, Token::Event(_)).then_some(at);
        let stream = Self { options, bookmark, read, seen, invalidation: None, ended: false };
        stream.changes(txn, 1)?;
        Ok(stream)
    }

    fn changes(&self, txn: &Txn, limit: usize) -> Result<Vec<Change>> {
        txn.engine.store().changes(self.read, limit).map_err(|fault| match fault {
            pulkdb_storage::Error::HistoryLost => error!(
                Code::ChangeStreamHistoryLost,
                "Resume of change stream was not possible, as the resume point may no longer be in the oplog."
            )
            .with_label("NonResumableChangeStreamError"),
            other => storage_error(other),
        })
    }

    fn watches(&self, database: &str, collection: Option<&str>) -> bool {
        let hidden =
            collection.is_some_and(|name| name.starts_with("system.")) && !self.options.system_events;
        match &self.options.scope {
            Scope::Server => !hidden && !matches!(database, "admin" | "config" | "local"),
            Scope::Database(name) => !hidden && name == database,
            Scope::Collection(own) => own.database() == database && collection == Some(own.collection()),
        }
    }

    fn wants(&self, note: &Note) -> bool {
        let renamed_here = || {
            let to = note.details.get_ref("to").as_document();
            to.is_some_and(|to| {
                self.watches(to.get("db").as_str().unwrap_or_default(), to.get("coll").as_str())
            })
        };
        (self.options.expanded || !note.kind.is_expanded())
            && (self.watches(note.database, note.collection)
                || note.kind == EventKind::Rename && renamed_here())
    }

    fn is_invalidated_by(&self, kind: EventKind) -> bool {
        match self.options.scope {
            Scope::Server => false,
            Scope::Database(_) => kind == EventKind::DropDatabase,
            Scope::Collection(_) => matches!(kind, EventKind::Drop | EventKind::Rename),
        }
    }

    fn event(&self, txn: &Txn, change: &Change, note: &Note) -> Result<Document> {
        let (details, expanded) = (&note.details, self.options.expanded);
        let written = change.value.clone().map(Document::from_stored);
        let id = written.as_ref().map_or_else(|| details.get("id"), |document| document.get("_id"));
        let is_update = note.kind == EventKind::Update;
        let mut event = DocumentBuilder::with_capacity(512);
        event
            .append(&details.get("txn").into_document().unwrap_or_default())
            .push("to", details.get_ref("to"));
        event
            .push("_id", Token::Event(change.position).to_document())
            .push("operationType", note.kind.name());
        event
            .push("clusterTime", Value::Timestamp(change.position.0))
            .push("collectionUUID", note.uuid().filter(|_| expanded));
        event
            .push("wallTime", Value::Date(note.wall_time))
            .push("fullDocument", written.as_ref().filter(|_| !is_update));
        event.push("ns", doc! { "db": note.database, "coll": note.collection });
        if id.is_missing() {
            if expanded {
                event.append(&details.without(&["txn", "to"]));
            }
            return Ok(event.finish());
        }
        event.push("documentKey", doc! { "_id": id });
        let description = details.get("description").into_document();
        event.push(
            "updateDescription",
            description.map(|all| if expanded { all } else { all.without(&["disambiguatedPaths"]) }),
        );
        if note.kind != EventKind::Insert {
            let events = "pre-image for all update, delete and replace events, but the pre-image";
            event.push(
                "fullDocumentBeforeChange",
                image(self.options.before, details.get("before"), events, note)?,
            );
        }
        if is_update {
            let after = if self.options.after == Image::Lookup { look_up(txn, note, &id)? } else { written };
            let events = "post-image for all update events, but the post-image";
            event.push("fullDocument", image(self.options.after, after.into(), events, note)?);
        }
        Ok(event.finish())
    }

    /// Hands on the event of one change, if it has one.
    fn deliver(&mut self, txn: &Txn, change: &Change, sink: Sink) -> Result<Flow> {
        let (note, at) = (Note::read(&change.note)?, change.position);
        self.read = at;
        if !self.wants(&note) {
            ensure!(
                self.seen != Some(at),
                Code::ChangeStreamFatalError,
                "cannot resume stream; the resume token was not found. {}",
                Computed(Token::Event(at).to_document())
            );
            return Ok(Flow::Continue);
        }
        if self.is_invalidated_by(note.kind) {
            let invalidation = doc! {
                "_id": Token::Invalidate(at).to_document(),
                "operationType": "invalidate",
                "clusterTime": Value::Timestamp(at.0),
                "wallTime": Value::Date(note.wall_time),
            };
            self.invalidation = Some(row(invalidation));
        }
        if self.seen == Some(at) {
            return Ok(Flow::Continue);
        }
        let event = self.event(txn, change, &note)?;
        self.bookmark.set(Token::Event(at));
        sink(row(event))
    }
}

/// An event carries its token beside it too, to show whether later stages tamper with it.
fn row(event: Document) -> Row {
    let mut row = Row::from(event);
    row.set_meta(Meta::SortKey, row.document.get("_id"));
    row
}

fn image(wanted: Image, found: Value, events: &str, note: &Note) -> Result<Value> {
    match wanted {
        Image::Off => Ok(Value::Missing),
        Image::Required if found.is_missing() => bail!(
            Code::NoMatchingDocument,
            "Change stream was configured to require a {events} was not found for event: \
             {{operationType: \"{}\", ns: {{db: \"{}\", coll: \"{}\"}}}}",
            note.kind.name(),
            note.database,
            note.collection.unwrap_or_default()
        ),
        _ => Ok(found.or_null()),
    }
}

/// The document as it is now, which is never older than the event.
fn look_up(txn: &Txn, note: &Note, id: &Value) -> Result<Option<Document>> {
    let txn = &txn.engine.access().read()?;
    let namespace = Namespace::new(note.database, note.collection.unwrap_or_default());
    let Some(collection) = txn.collection(&namespace)? else { return Ok(None) };
    Ok(txn.find_by_id(&collection, id.as_ref())?.map(|row| row.document))
}

impl Cursor for ChangeStream {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        let txn = Txn::of(run)?;
        while !self.ended {
            if let Some(invalidation) = self.invalidation.take() {
                self.ended = true;
                self.bookmark.set(Token::Invalidate(self.read));
                sink(invalidation)?;
                break;
            }
            let changes = self.changes(txn, READ_AHEAD)?;
            if changes.is_empty() {
                // The commits of this view were all in the log by the time it was read.
                self.read = self.read.max(txn.position());
                if self.bookmark.get().position() < self.read {
                    self.bookmark.set(Token::Before(Position(self.read.0 + 1)));
                }
                return Ok(Progress::Waiting);
            }
            for change in &changes {
                run.cx.check()?;
                if self.deliver(txn, change, sink)? == Flow::Stop {
                    return Ok(Progress::Paused);
                } else if self.invalidation.is_some() {
                    break;
                }
            }
        }
        Ok(Progress::Exhausted)
    }
}
