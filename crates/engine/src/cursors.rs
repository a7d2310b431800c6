//! Cursors between a client's commands, and the batches taken from them.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use pulkdb_pipeline::{Cursor, Flow, Progress, Run};
use pulkdb_storage::Snapshot;
use pulkdb_value::{
    ArrayBuilder, Code, Document, DocumentBuilder, MAX_COMMAND_SIZE, MAX_DOCUMENT_SIZE, Namespace,
    Reservation, Result, Value, bail, ensure,
};

use crate::{Bookmark, Token};

/// Open cursors allowed at once.
const MAX_CURSORS: usize = 100_000;

/// A stream of results that a client reads in batches.
pub struct ClientCursor {
    rows: Box<dyn Cursor>,
    /// A result that was read and did not fit in its batch.
    held: Option<Document>,
    exhausted: bool,
    /// In a change stream, the token of the last event that went into a batch.
    last_token: Value,
    pub info: CursorInfo,
}

/// What can be known of a cursor while a command is using it.
#[derive(Clone)]
pub struct CursorInfo {
    pub namespace: Namespace,
    /// The logical session it was opened in.
    pub session: Option<[u8; 16]>,
    /// Who may read on, in terms that only the server knows.
    pub owner: Option<Arc<dyn Any + Send + Sync>>,
    /// The number of the transaction it was opened in.
    pub transaction: Option<i64>,
    /// What it reads, if it belongs to a snapshot read.
    pub snapshot: Option<Arc<dyn Snapshot>>,
    /// Set for a change stream.
    pub bookmark: Option<Bookmark>,
    pub never_expires: bool,
    /// A `getMore` that finds nothing waits for a commit.
    pub awaits_data: bool,
    /// It stays open even when it can have no more results.
    pub tailable: bool,
    /// What is left of the opening command's `maxTimeMS`.
    pub time_left: Option<Duration>,
}

impl ClientCursor {
    pub fn new(rows: Box<dyn Cursor>, info: CursorInfo) -> Self {
        Self { rows, held: None, exhausted: false, last_token: Value::Missing, info }
    }

    pub fn is_finished(&self) -> bool {
        self.exhausted && self.held.is_none() && !self.info.tailable
    }

    /// Charges a command's time to the cursor's `maxTimeMS`.
    pub fn spend(&mut self, time: Duration) {
        self.info.time_left = self.info.time_left.map(|left| left.saturating_sub(time));
    }

    /// Appends up to `limit` results, and no more than fit in a reply. While the server is short of memory it
    /// appends fewer, unless the client will ask for no more.
    pub fn fill(&mut self, run: Run, limit: u64, is_last: bool, batch: &mut ArrayBuilder) -> Result<()> {
        if limit == 0 {
            return Ok(());
        }
        let mut add = |batch: &mut ArrayBuilder, document: &Document| {
            batch.push(document);
            if self.info.bookmark.is_some() {
                self.last_token = document.get("_id");
            }
        };
        self.held.take().inspect(|held| add(batch, held));
        if self.exhausted || batch.len() as u64 == limit {
            return Ok(());
        }
        let mut reservation = Reservation::default();
        let progress = self.rows.pull(run, &mut |row| {
            let size = row.document.size();
            ensure!(
                size <= MAX_COMMAND_SIZE,
                Code::BSONObjectTooLarge,
                "BSONObj size: {size} (0x{size:X}) is invalid. Size must be between 0 and {MAX_COMMAND_SIZE}(16MB)"
            );
            if !batch.is_empty() && batch.size() + size > MAX_DOCUMENT_SIZE {
                self.held = Some(row.document);
                return Ok(Flow::Stop);
            }
            add(batch, &row.document);
            let is_short = reservation.outgrows_share(batch.size()) && !is_last;
            Ok(if batch.len() as u64 == limit || is_short { Flow::Stop } else { Flow::Continue })
        })?;
        self.exhausted = progress == Progress::Exhausted;
        Ok(())
    }

    /// Appends what a reply says of the batch before it: where to resume, or which snapshot it is from.
    pub fn describe_batch(&self, fields: &mut DocumentBuilder) {
        let token = |bookmark: &Bookmark| {
            if self.held.is_some() { self.last_token.clone() } else { bookmark.get().to_document().into() }
        };
        fields.push("postBatchResumeToken", self.info.bookmark.as_ref().map(token));
        let ended =
            |bookmark: &Bookmark| self.is_finished() && matches!(bookmark.get(), Token::Invalidate(_));
        fields.push("invalidated", self.info.bookmark.as_ref().is_some_and(ended).then_some(true));
        fields.push(
            "atClusterTime",
            self.info.snapshot.as_ref().map(|snapshot| Value::Timestamp(snapshot.position().0)),
        );
    }

    /// Reads one result ahead, so that a batch that ends the results can say so.
    pub fn look_ahead(&mut self, run: Run) -> Result<()> {
        if !self.exhausted && self.held.is_none() {
            let progress = self.rows.pull(run, &mut |row| {
                self.held = Some(row.kept().document);
                Ok(Flow::Stop)
            })?;
            self.exhausted = progress == Progress::Exhausted;
        }
        Ok(())
    }
}

struct Slot {
    /// `None` while a command is using it.
    cursor: Option<ClientCursor>,
    info: CursorInfo,
    used: Instant,
}

/// A server's open cursors, by id.
#[derive(Default)]
pub struct Cursors(Mutex<HashMap<i64, Slot>>);

impl Cursors {
    /// Keeps a cursor for `getMore`, and gives its id.
    pub fn register(&self, cursor: ClientCursor) -> Result<i64> {
        let mut slots = self.0.lock();
        ensure!(
            slots.len() < MAX_CURSORS,
            Code::ExceededMemoryLimit,
            "{MAX_CURSORS} cursors are open; close some to open another"
        );
        let id =
            std::iter::repeat_with(|| fastrand::i64(1..)).find(|id| !slots.contains_key(id)).unwrap_or(1);
        slots.insert(id, Slot { info: cursor.info.clone(), cursor: Some(cursor), used: Instant::now() });
        Ok(id)
    }

    /// Takes a cursor for one command, if `allowed` agrees. The command then calls `put_back` or `remove`.
    pub fn take(&self, id: i64, allowed: impl FnOnce(&CursorInfo) -> Result<()>) -> Result<ClientCursor> {
        let mut slots = self.0.lock();
        let Some(slot) = slots.get_mut(&id) else { bail!(Code::CursorNotFound, "cursor id {id} not found") };
        allowed(&slot.info)?;
        let Some(cursor) = slot.cursor.take() else { bail!(143, "cursor id {id} is already in use") };
        Ok(cursor)
    }

    /// Returns a cursor. False if it was killed while in use.
    pub fn put_back(&self, id: i64, cursor: ClientCursor) -> bool {
        let mut slots = self.0.lock();
        slots
            .get_mut(&id)
            .map(|slot| {
                *slot = Slot { info: cursor.info.clone(), cursor: Some(cursor), used: Instant::now() }
            })
            .is_some()
    }

    pub fn info(&self, id: i64) -> Option<CursorInfo> {
        self.0.lock().get(&id).map(|slot| slot.info.clone())
    }

    pub fn remove(&self, id: i64) -> bool {
        let removed = self.0.lock().remove(&id);
        removed.is_some()
    }

    /// Closes the cursors that `doomed` picks, given how long each has been idle, and counts them.
    pub fn remove_where(&self, doomed: impl Fn(&CursorInfo, Duration) -> bool) -> usize {
        let idle = |slot: &Slot| if slot.cursor.is_some() { slot.used.elapsed() } else { Duration::ZERO };
        let removed: Vec<_> = self.0.lock().extract_if(|_, slot| doomed(&slot.info, idle(slot))).collect();
        removed.len()
    }

    /// The cursors that no command is using.
    pub fn idle(&self) -> Vec<(i64, CursorInfo)> {
        self.0
            .lock()
            .iter()
            .filter(|(_, slot)| slot.cursor.is_some())
            .map(|(id, slot)| (*id, slot.info.clone()))
            .collect()
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_past_the_limit_is_refused_until_another_closes() {
        let info = CursorInfo {
            namespace: Namespace::new("db", "c"),
            session: None,
            owner: None,
            transaction: None,
            snapshot: None,
            bookmark: None,
            never_expires: true,
            awaits_data: false,
            tailable: false,
            time_left: None,
        };
        let cursors = Cursors::default();
        let open = || {
            cursors.register(ClientCursor::new(pulkdb_pipeline::cursors::produce(|_| Ok(None)), info.clone()))
        };
        let ids = Vec::from_iter((0..100_000).map(|_| open().unwrap()));
        assert_eq!(open().unwrap_err().code(), Code::ExceededMemoryLimit);
        cursors.remove(ids[0]);
        open().unwrap();
    }
}
