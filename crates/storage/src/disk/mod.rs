//! The store in a directory. `docs/storage.md` describes its files.
//!
//! A commit goes to the [`journal`] and to the delta in memory. Now and then a [`checkpoint`] merges the
//! delta into [`pages`] in sled. A read looks at the delta, at the one being merged, then at the pages.

mod budget;
mod checkpoint;
mod codec;
mod copies;
mod directory;
mod fuzzing;
mod journal;
mod manifest;
mod pages;
mod schedule;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use parking_lot::Mutex;

use crate::local::{Head, Layers, State};
use crate::{
    Change, Error, IsWanted, OnDurable, Options, Position, Result, Snapshot, Space, Statistics, Store,
    Transaction,
};
use budget::Budget;
use checkpoint::Checkpointer;
pub use copies::{Report, check};
pub(crate) use copies::{backup, ensure_data_directory};
use directory::{Doing, Lock};
pub use fuzzing::{decode_unchecked, encoded_samples};
use journal::Journal;
use journal::record::Record;
use manifest::Manifest;
use pages::Pages;
pub(crate) use pages::Root;
use schedule::{MIN_REPLAY_BYTES, Schedule};

const DEFAULT_OPLOG_BYTES: u64 = 1 << 30;

/// Opens the store in a directory, which is created if need be and stays locked until the store closes.
pub fn open(path: &Path, options: Options) -> Result<Arc<dyn Store>> {
    let (disk, lock) = DiskStore::recover(path, &options)?;
    let disk = Arc::new(disk);
    let spawn = |name: &str, work: fn(&Disk)| {
        let disk = disk.clone();
        thread::Builder::new().name(name.into()).spawn(move || work(&disk)).doing("start a thread for", path)
    };
    let syncer = spawn("pulkdb-journal", |disk| disk.journal.syncer.run(|| disk.schedule.request()))?;
    let checkpointer =
        spawn("pulkdb-checkpoint", Disk::maintain).inspect_err(|_| disk.journal.syncer.stop())?;
    Ok(Arc::new(DiskStore { disk, running: Mutex::new(Some(Running { syncer, checkpointer, lock })) }))
}

/// The pages as of one checkpoint. Those that the next one replaces are kept while this lives.
pub(crate) struct Generation {
    pub number: u64,
    pub pages: Arc<Pages>,
    pub schedule: Arc<Schedule>,
}

/// The owner of a [`Disk`], which closes it when dropped.
struct DiskStore {
    disk: Arc<Disk>,
    running: Mutex<Option<Running>>,
}

struct Running {
    syncer: JoinHandle<()>,
    checkpointer: JoinHandle<()>,
    lock: Lock,
}

/// What the store shares with its two threads.
struct Disk {
    path: PathBuf,
    head: Head,
    journal: Journal,
    checkpointer: Mutex<Checkpointer>,
    schedule: Arc<Schedule>,
    budget: Budget,
    garbage_pages: AtomicU64,
    swept_pages: AtomicU64,
}

impl DiskStore {
    fn recover(path: &Path, options: &Options) -> Result<(Disk, Lock)> {
        let lock = Lock::take(path)?;
        let path = &std::path::absolute(path).doing("find", path)?;
        let found = Manifest::read(path)?;
        let manifest = found.clone().unwrap_or_default();
        let pages = Pages::new(directory::page_directory(path, manifest.pages), manifest.next_page);
        let schedule = Arc::new(Schedule::default());
        let generation =
            Arc::new(Generation { number: 0, pages: Arc::new(pages), schedule: schedule.clone() });

        let mut state =
            State { position: manifest.position, generation: Some(generation.clone()), ..State::default() };
        for (&space, stored) in &manifest.spaces {
            state
                .spaces
                .set(space, Some(Layers { root: stored.root, totals: stored.totals, ..Layers::default() }));
        }
        let (mut next_id, mut last_change) = (manifest.next_id, manifest.last_change);
        let (limit, no_copies) = (options.oplog_bytes.unwrap_or(DEFAULT_OPLOG_BYTES), State::default());
        let journal = Journal::open(path, limit, manifest.position, |commit, position, id| {
            (state.position, next_id) = (position, next_id.max(id));
            if commit.has_changes {
                last_change = position;
            }
            commit.edits.iter().for_each(|edit| state.apply(edit, &no_copies));
        })?;

        for number in directory::page_directories(path)? {
            if found.is_none() {
                let path = path.display();
                return Err(Error::Corrupt(format!(
                    "{path} has pages but no checkpoint file: restore a backup"
                )));
            }
            // Left by a compaction, or by a first checkpoint that did not finish.
            if number != manifest.pages || manifest.next_page == 0 {
                let unused = directory::page_directory(path, number);
                // The manifest that makes them unused may have been renamed just before a crash.
                directory::sync(path)?;
                std::fs::remove_dir_all(&unused).doing("delete", &unused)?;
            }
        }
        if state.position == Position(0) {
            state.position = state.position.advance(0);
        }
        let budget = Budget::new(options, &manifest, &state);
        let checkpointer = Checkpointer::new(manifest, generation);
        let disk = Disk {
            path: path.clone(),
            head: Head::new(state, next_id, last_change),
            journal,
            garbage_pages: checkpointer.garbage_pages().into(),
            checkpointer: Mutex::new(checkpointer),
            schedule,
            budget,
            swept_pages: 0.into(),
        };
        Ok((disk, lock))
    }
}

impl Disk {
    /// Runs a checkpoint or a compaction on the caller's thread.
    fn write_pages<T>(&self, work: impl FnOnce(&mut Checkpointer, &Self) -> Result<T>) -> Result<T> {
        let mut checkpointer = self.checkpointer.lock();
        self.head.ensure_open()?;
        let outcome = work(&mut checkpointer, self);
        if !matches!(outcome, Err(Error::Stopped)) {
            self.schedule.finished(outcome.as_ref().err());
        }
        self.schedule.request();
        outcome
    }
}

impl Store for DiskStore {
    fn name(&self) -> &'static str {
        "sled"
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn snapshot(&self) -> Result<Arc<dyn Snapshot>> {
        Ok(self.disk.head.latest())
    }

    fn commit(&self, txn: &Transaction) -> Result<Position> {
        let disk = &*self.disk;
        let txn = &*txn.without_copies()?;
        if !txn.is_empty() {
            disk.throttle(txn)?;
        }
        let mut record = Record::new(txn);
        let position = disk
            .head
            .commit(txn, |position| disk.journal.append(&mut record, position, disk.head.allocate(0)))?;
        if disk.is_full() {
            disk.schedule.request();
        }
        if disk.budget.is_stale(disk.head.buffered_bytes()) {
            disk.budget.size_cache(&disk.head.latest());
        }
        Ok(position)
    }

    fn is_behind(&self) -> bool {
        self.disk.is_behind()
    }

    fn allocate(&self, count: u64) -> Result<u64> {
        Ok(self.disk.head.allocate(count))
    }

    fn when_durable(&self, position: Position, done: OnDurable) {
        self.disk.journal.syncer.when_durable(position, done);
    }

    fn changes(&self, after: Position, limit: usize) -> Result<Vec<Change>> {
        self.disk.journal.changes(after, self.disk.head.latest().position, limit)
    }

    fn wait_for_change(&self, after: Position, until: Instant) -> Result<bool> {
        self.disk.head.wait_for_change(after, until)
    }

    fn space_usage(&self, space: Space) -> Result<u64> {
        Ok(self.disk.head.latest().usage(space))
    }

    fn statistics(&self) -> Statistics {
        let disk = &*self.disk;
        let state = disk.head.latest();
        let pages = state.generation.as_ref().map(|generation| &generation.pages);
        let disk_bytes = pages.map_or(0, |pages| pages.file_bytes());
        let stored_bytes = disk.budget.stored_bytes();
        let dirty_bytes = disk.head.buffered_bytes() as u64;
        let (log_bytes, history_start) = disk.journal.extent();
        Statistics {
            checkpoints: state.generation(),
            cache_bytes: dirty_bytes + pages.map_or(0, |pages| pages.cached_bytes()),
            dirty_bytes,
            disk_bytes,
            // sled adds about a sixth to what it is given, and rounds up to whole segments.
            reclaimable_bytes: disk_bytes.saturating_sub(stored_bytes + stored_bytes / 6 + (1 << 20)),
            garbage_pages: disk.garbage_pages.load(Relaxed),
            swept_pages: disk.swept_pages.load(Relaxed),
            log_bytes,
            history_start,
            ..disk.head.statistics()
        }
    }

    fn leave_memory(&self, bytes: u64) {
        self.disk.budget.leave(bytes, &self.disk.head.latest());
        self.disk.schedule.request();
    }

    fn checkpoint(&self) -> Result<()> {
        self.disk.write_pages(Checkpointer::checkpoint)
    }

    fn compact(&self, is_wanted: IsWanted) -> Result<u64> {
        let outcome = self.disk.write_pages(|checkpointer, disk| checkpointer.compact(disk, is_wanted));
        if outcome == Err(Error::Stopped) {
            // What it froze still has to be written.
            self.checkpoint()?;
        }
        outcome
    }

    fn backup(&self, directory: &Path, is_wanted: IsWanted) -> Result<Position> {
        backup(&self.disk.head, directory, is_wanted)
    }

    fn close(&self) -> Result<()> {
        let mut running = self.running.lock();
        let Some(Running { syncer, checkpointer, lock }) = running.take() else { return Ok(()) };
        let disk = &*self.disk;
        disk.head.close();
        disk.schedule.stop();
        let _ = checkpointer.join();
        let mut checkpointer = disk.checkpointer.lock();
        let mut outcome = disk.journal.close();
        if outcome.is_err()
            || disk.journal.replay_bytes() >= MIN_REPLAY_BYTES
            || disk.head.latest().frozen_bytes > 0
        {
            // Either the journal or the checkpoint is enough.
            let checkpointed = checkpointer.checkpoint(disk);
            outcome = outcome.or(checkpointed);
        }
        checkpointer.pages().close();
        disk.journal.syncer.stop();
        let _ = syncer.join();
        drop(lock);
        outcome
    }
}

impl Drop for DiskStore {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("{error}");
        }
    }
}
