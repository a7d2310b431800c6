//! The commit log. Its tail is replayed after a crash, and all of it serves as the change log.
//!
//! A commit is acknowledged once `write` has returned, which is enough to survive the death of the
//! process. [`Syncer`] makes it survive the death of the machine.

mod history;
pub(super) mod record;
mod recovery;
mod segment;
mod syncer;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::directory::{self, Doing};
use crate::{Change, Position, Result};
use record::Record;
use segment::{Mark, Segment};
use syncer::Syncer;

/// Every checkpoint starts a file, so many small ones could otherwise pile up.
const MAX_SEGMENTS: usize = 1024;
/// How far a file is filled with zeros ahead of its records while commits wait for syncs.
const PREFILL: usize = 512 << 10;

pub(super) struct Journal {
    path: PathBuf,
    /// How many bytes to keep for the sake of the change log.
    limit: u64,
    tail: Mutex<Tail>,
    /// The bytes written since the last [`Self::cut`], which a restart would have to replay.
    replay_bytes: AtomicU64,
    /// The changes of a large commit that a reader has not finished, to save decoding it again.
    unfinished: Mutex<Arc<[Change]>>,
    pub syncer: Syncer,
}

struct Tail {
    segments: VecDeque<Segment>,
    /// The last segment, unless the next commit is to start another.
    active: Option<Active>,
    /// The position of the last commit.
    last: Position,
}

struct Active {
    path: PathBuf,
    file: Arc<File>,
    /// The length of the file, zeros included.
    filled: u64,
}

impl Tail {
    fn start(&self) -> Position {
        self.segments.front().map_or(self.last, |first| first.base)
    }

    fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.len).sum()
    }

    fn finish_segment(&mut self) {
        if let (Some(active), Some(segment)) = (self.active.take(), self.segments.back())
            && active.filled > segment.len
        {
            // Readers stop at the zeros anyway.
            let _ = active.file.set_len(segment.len);
        }
    }
}

impl Journal {
    /// Writes a commit. If this fails, the next one takes its place in the file.
    pub fn append(&self, record: &mut Record, position: Position, next_id: u64) -> Result<()> {
        let prefill = self.syncer.accept_writes()?;
        let tail = &mut *self.tail.lock();
        if tail.segments.back().is_some_and(|last| last.len >= (self.limit / 8).clamp(16 << 10, 64 << 20)) {
            tail.finish_segment();
        }
        let active = match &mut tail.active {
            Some(active) => active,
            none => none.insert(self.start_segment(&mut tail.segments, tail.last)?),
        };
        let segment = tail.segments.back_mut().expect("the active file is a segment");
        record.finish(tail.last, position, next_id);
        let end = segment.len + record.len();
        let write =
            |at: u64, piece: &[u8]| active.file.write_all_at(piece, at).map(|()| at + piece.len() as u64);
        if let Err(error) = record.pieces_from(0).try_fold(segment.len, write) {
            // Only to give the room back: what is left of the record is not part of the chain.
            let _ = active.file.set_len(segment.len);
            active.filled = segment.len;
            return Err(error).doing("write", &active.path);
        }
        if end > active.filled {
            // Syncing is much quicker when the file does not grow.
            let filled = prefill && active.file.write_all_at(&vec![0; PREFILL], end).is_ok();
            active.filled = if filled { end + PREFILL as u64 } else { end };
        }
        segment.len = end;
        segment.note(Mark { after: position, offset: end });
        tail.last = position;
        self.replay_bytes.fetch_add(record.len(), Relaxed);
        self.syncer.wrote(position, &active.file);
        Ok(())
    }

    fn start_segment(&self, segments: &mut VecDeque<Segment>, base: Position) -> Result<Active> {
        let path = segment::path(&self.path, base);
        let file = Arc::new(directory::open_or_create(&path).doing("create", &path)?);
        // It is there already if its first write failed.
        if segments.back().is_none_or(|last| last.base != base) {
            segments.push_back(Segment::new(base, 0));
        }
        self.syncer.add_path(self.path.clone());
        Ok(Active { path, file, filled: 0 })
    }

    /// Ends the current file, so that replay can start at the next, and returns the last position.
    pub fn cut(&self) -> Position {
        let mut tail = self.tail.lock();
        tail.finish_segment();
        self.replay_bytes.store(0, Relaxed);
        tail.last
    }

    /// Takes note of a durable checkpoint, and deletes the files that neither replay nor history needs.
    pub fn retire(&self, checkpoint: Position) {
        self.syncer.checkpointed(checkpoint);
        // Its reader may have left.
        *self.unfinished.lock() = Arc::default();
        let mut retired = Vec::new();
        let mut tail = self.tail.lock();
        let mut bytes = tail.bytes();
        while let Some(oldest) = tail.segments.front()
            && oldest.base < checkpoint
            && tail.segments.len() > 1
            && (bytes - oldest.len >= self.limit || tail.segments.len() > MAX_SEGMENTS)
        {
            bytes -= oldest.len;
            retired.push(segment::path(&self.path, oldest.base));
            tail.segments.pop_front();
        }
        drop(tail);
        // One at a time, so that a power cut cannot leave a gap in the history.
        let delete = |path: &PathBuf| {
            fs::remove_file(path).doing("delete", path).and_then(|()| directory::sync(&self.path))
        };
        if let Err(error) = retired.iter().try_for_each(delete) {
            tracing::warn!("{error}");
        }
    }

    pub fn replay_bytes(&self) -> u64 {
        self.replay_bytes.load(Relaxed)
    }

    /// The size of the files, and the earliest position that they hold everything after.
    pub fn extent(&self) -> (u64, Position) {
        let tail = self.tail.lock();
        (tail.bytes(), tail.start())
    }

    pub fn close(&self) -> Result<()> {
        self.tail.lock().finish_segment();
        self.syncer.sync()
    }
}
