//! Group commit: one `fdatasync` serves everyone who is waiting, and a timer covers the rest.

use std::fs::{self, File};
use std::mem::take;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::disk::codec::{seal, unseal};
use crate::disk::directory::{self, Doing};
use crate::local::closed;
use crate::{Error, OnDurable, Position, Result};

/// The longest that a commit stays unsynced when nobody waits for it.
const INTERVAL: Duration = Duration::from_millis(100);
/// From this many awaited syncs in a row, the journal expects more.
const BUSY_STREAK: u32 = 8;

pub(crate) struct Syncer {
    journal: PathBuf,
    /// Holds a position that is known to be synced, which is how recovery tells damage from a torn end.
    /// The file itself is never synced: an older position is still true.
    marker: File,
    progress: Mutex<Progress>,
    wake: Condvar,
}

#[derive(Default)]
struct Progress {
    written: Position,
    durable: Position,
    /// The files written since the last sync began, oldest first.
    files: Vec<Arc<File>>,
    /// Directories with new entries, and files left unsynced by an earlier run.
    paths: Vec<PathBuf>,
    waiters: Vec<(Position, OnDurable)>,
    /// How many syncs in a row had someone waiting.
    streak: u32,
    /// After a failed sync the system may have dropped the writes, and a second try would not say so.
    /// The journal is then of no use until a checkpoint has covered everything in it.
    failure: Option<Error>,
    stopping: bool,
}

pub(super) fn marker_path(journal: &Path) -> PathBuf {
    journal.join("synced")
}

pub(super) fn read_marker(journal: &Path) -> Position {
    let bytes = fs::read(marker_path(journal)).unwrap_or_default();
    Position(unseal(&bytes, 0).and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_le_bytes))
}

impl Syncer {
    pub(super) fn new(
        journal: &Path,
        paths: Vec<PathBuf>,
        durable: Position,
        written: Position,
    ) -> Result<Self> {
        let marker = marker_path(journal);
        Ok(Self {
            journal: journal.to_owned(),
            marker: directory::open_or_create(&marker).doing("open", &marker)?,
            progress: Mutex::new(Progress { written, durable, paths, ..Progress::default() }),
            wake: Condvar::new(),
        })
    }

    /// Fails while the journal cannot be trusted. Otherwise, says whether syncs are in demand.
    pub(super) fn accept_writes(&self) -> Result<bool> {
        let progress = self.progress.lock();
        progress.failure.clone().map_or(Ok(progress.streak >= BUSY_STREAK), Err)
    }

    pub(super) fn add_path(&self, path: PathBuf) {
        self.progress.lock().paths.push(path);
    }

    pub(super) fn wrote(&self, position: Position, file: &Arc<File>) {
        let mut progress = self.progress.lock();
        if progress.written <= progress.durable {
            self.wake.notify_one();
        }
        progress.written = position;
        if progress.files.last().is_none_or(|last| !Arc::ptr_eq(last, file)) {
            progress.files.push(file.clone());
        }
    }

    pub(super) fn checkpointed(&self, position: Position) {
        let mut progress = self.progress.lock();
        if progress.failure.is_some() && position >= progress.written {
            (progress.failure, progress.durable) = (None, position);
            progress.files.clear();
        }
    }

    pub fn has_failed(&self) -> bool {
        self.progress.lock().failure.is_some()
    }

    pub fn when_durable(&self, position: Position, done: OnDurable) {
        let mut progress = self.progress.lock();
        let position = position.min(progress.written);
        let outcome = match &progress.failure {
            _ if position <= progress.durable => Ok(()),
            Some(error) => Err(error.clone()),
            None if progress.stopping => Err(closed()),
            None => {
                progress.waiters.push((position, done));
                drop(progress);
                self.wake.notify_one();
                return;
            }
        };
        drop(progress);
        done(outcome);
    }

    /// Waits until everything written so far is durable.
    pub fn sync(&self) -> Result<()> {
        let (sender, receiver) = mpsc::channel();
        self.when_durable(Position(u64::MAX), Box::new(move |outcome| drop(sender.send(outcome))));
        receiver.recv().unwrap_or_else(|_| Err(closed()))
    }

    pub fn stop(&self) {
        self.progress.lock().stopping = true;
        self.wake.notify_one();
    }

    /// Syncs until stopped. `on_failure` should bring about a checkpoint.
    pub fn run(&self, on_failure: impl Fn()) {
        let mut progress = self.progress.lock();
        loop {
            let idle = |p: &Progress| p.written <= p.durable || p.failure.is_some();
            self.wake.wait_while(&mut progress, |p| idle(p) && !p.stopping);
            if idle(&progress) {
                return;
            }
            let due = Instant::now() + INTERVAL;
            self.wake.wait_while_until(&mut progress, |p| p.waiters.is_empty() && !p.stopping, due);
            progress.streak = if progress.waiters.is_empty() { 0 } else { progress.streak.saturating_add(1) };

            let (target, files, paths) =
                (progress.written, take(&mut progress.files), take(&mut progress.paths));
            let outcome = MutexGuard::unlocked(&mut progress, || self.sync_all(&files, &paths));
            match &outcome {
                Ok(()) => progress.durable = target,
                Err(error) => {
                    tracing::error!("{error}; writes are refused until a checkpoint succeeds");
                    progress.failure = Some(error.clone());
                    progress.paths.extend(paths);
                }
            }
            let served = |waiter: &mut (Position, _)| outcome.is_err() || waiter.0 <= target;
            let served: Vec<_> = progress.waiters.extract_if(.., served).collect();
            MutexGuard::unlocked(&mut progress, || {
                served.into_iter().for_each(|(_, done)| done(outcome.clone()));
                match outcome {
                    Ok(()) => self.write_marker(target),
                    Err(_) => on_failure(),
                }
            });
        }
    }

    fn sync_all(&self, files: &[Arc<File>], paths: &[PathBuf]) -> Result<()> {
        files.iter().try_for_each(|file| file.sync_data()).doing("sync", &self.journal)?;
        // A segment may have been retired meanwhile.
        paths.iter().try_for_each(|path| {
            directory::sync(path).or_else(|error| if path.exists() { Err(error) } else { Ok(()) })
        })
    }

    fn write_marker(&self, position: Position) {
        let mut bytes = position.0.to_le_bytes().to_vec();
        seal(&mut bytes, 0);
        // A marker that lags loses nothing.
        let _ = self.marker.write_all_at(&bytes, 0);
    }
}
