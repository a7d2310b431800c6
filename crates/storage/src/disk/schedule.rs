//! When checkpoints run, and how writers are slowed when checkpoints fall behind.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Disk;
use super::budget::MIN_DELTA_BYTES;
use crate::{Error, Result, Transaction};

/// How often a quiet store looks whether a checkpoint is worth its while.
const INTERVAL: Duration = Duration::from_secs(60);
/// How soon to try again after a failure, and to look whether writes have ended or snapshots have let go of
/// replaced pages.
const RETRY: Duration = Duration::from_millis(500);
/// A shorter journal is replayed in less time than sled takes to open, so it is left as it is.
pub(super) const MIN_REPLAY_BYTES: u64 = 512 << 10;
/// Once scans have stepped over this many deleted keys, a checkpoint is cheaper than going on so.
const MAX_SKIPPED: usize = 2_000_000;
/// The delay for each byte written when the delta is about to reach its limit.
const MAX_NANOS_PER_BYTE: u64 = 20;

#[derive(Default)]
pub(crate) struct Schedule {
    wanted: AtomicBool,
    /// Whether the status has a failure, for those who look on every commit.
    failing: AtomicBool,
    skipped: AtomicUsize,
    /// The delay that writers owe, in nanoseconds. Small ones are paid together.
    debt: AtomicU64,
    status: Mutex<Status>,
    wake: Condvar,
    progressed: Condvar,
}

#[derive(Default)]
struct Status {
    /// Why the last checkpoint failed.
    failure: Option<Error>,
    stopping: bool,
}

impl Schedule {
    /// Has the checkpoint thread look at the store, and see what the caller has done to it.
    pub(super) fn request(&self) {
        if !self.wanted.swap(true, AcqRel) {
            let _status = self.status.lock();
            self.wake.notify_one();
        }
    }

    /// Counts the tombstones that a scan stepped over.
    pub fn skipped(&self, tombstones: usize) {
        if tombstones > 0 && self.skipped.fetch_add(tombstones, Relaxed) > MAX_SKIPPED {
            self.request();
        }
    }

    /// Takes note of how a checkpoint went.
    pub(super) fn finished(&self, failure: Option<&Error>) {
        let mut status = self.status.lock();
        if let Some(error) = failure.filter(|&error| status.failure.as_ref() != Some(error)) {
            tracing::error!("a checkpoint failed and will be tried again: {error}");
        }
        status.failure = failure.cloned();
        self.failing.store(failure.is_some(), Relaxed);
        self.skipped.store(0, Relaxed);
        self.progressed.notify_all();
    }

    pub(super) fn stop(&self) {
        self.status.lock().stopping = true;
        self.wake.notify_one();
        self.progressed.notify_all();
    }
}

impl Disk {
    /// The work of the checkpoint thread.
    pub(super) fn maintain(&self) {
        let schedule = &*self.schedule;
        let mut last_look = Instant::now();
        let mut pause = RETRY;
        let mut last_write = (self.head.latest().position, Instant::now());
        loop {
            let mut status = schedule.status.lock();
            let failed = status.failure.is_some();
            if failed {
                schedule.wake.wait_while_for(&mut status, |status| !status.stopping, RETRY);
            } else if !schedule.wanted.load(Relaxed) && !status.stopping {
                schedule.wake.wait_for(&mut status, pause);
            }
            if status.stopping {
                return;
            }
            drop(status);

            let mut checkpointer = self.checkpointer.lock();
            schedule.wanted.swap(false, AcqRel);
            let mut due = failed || self.journal.syncer.has_failed() || self.is_full();
            due |= schedule.skipped.load(Relaxed) > MAX_SKIPPED;
            let position = self.head.latest().position;
            if position != last_write.0 {
                last_write = (position, Instant::now());
            }
            due |= last_write.1.elapsed() >= RETRY && self.head.delta_bytes() > MIN_DELTA_BYTES;
            if last_look.elapsed() >= INTERVAL {
                last_look = Instant::now();
                due |= self.journal.replay_bytes() >= MIN_REPLAY_BYTES
                    || checkpointer.has_dropped(&self.head.latest());
            }
            if due {
                schedule.finished(checkpointer.checkpoint(self).as_ref().err());
            }
            pause = match checkpointer.sweep(self) {
                Ok(true) => Duration::ZERO,
                Ok(false) if due || self.needs_watching() => RETRY,
                Ok(false) => INTERVAL.saturating_sub(last_look.elapsed()),
                Err(error) => {
                    tracing::warn!("replaced pages could not be deleted: {error}");
                    INTERVAL
                }
            };
            // Whoever waits to checkpoint or compact goes before the next step of the sweep.
            MutexGuard::unlock_fair(checkpointer);
        }
    }

    /// Whether work can fall due with no request: when a snapshot lets go of replaced pages, or when writes end
    /// with a delta that is large but not full.
    fn needs_watching(&self) -> bool {
        self.garbage_pages.load(Relaxed) > 0 || self.budget.delta_bytes() > MIN_DELTA_BYTES
    }

    /// Whether the delta, or the journal that a restart would replay, calls for a checkpoint.
    pub(super) fn is_full(&self) -> bool {
        let limit = self.budget.delta_bytes();
        self.head.delta_bytes() >= limit || self.journal.replay_bytes() >= 4 * limit as u64
    }

    pub(super) fn is_behind(&self) -> bool {
        self.head.delta_bytes() >= self.budget.max_delta_bytes() || self.schedule.failing.load(Relaxed)
    }

    /// Holds a commit back while checkpoints are behind: a little at first, and fully once the delta is
    /// half as large again as it should be. If checkpoints are failing, so does the commit then.
    pub(super) fn throttle(&self, txn: &Transaction) -> Result<()> {
        let schedule = &*self.schedule;
        if !self.is_behind() {
            return Ok(());
        }
        schedule.request();
        let limit = self.budget.max_delta_bytes();
        let excess = || self.head.delta_bytes().saturating_sub(limit) as u64;
        let allowed = limit as u64 / 2;
        let delay = txn.size() as u64 * MAX_NANOS_PER_BYTE * (excess().min(allowed) * 256 / allowed) / 256;
        let owed = schedule.debt.fetch_add(delay, Relaxed) + delay;
        let mut status = schedule.status.lock();
        if owed >= 1_000_000 {
            schedule.progressed.wait_for(&mut status, Duration::from_nanos(schedule.debt.swap(0, Relaxed)));
        }
        // A drop is let through, as it may be what cures the failure.
        let drops = txn.edits().iter().any(|edit| edit.replaces() && edit.writes.is_empty());
        while !drops
            && !status.stopping
            && (excess() > allowed || status.failure.is_some() && self.head.buffered_bytes() > 2 * limit)
        {
            if let Some(error) = &status.failure {
                return Err(error.clone());
            }
            // Freezing makes room without a word, well before the checkpoint ends.
            schedule.progressed.wait_for(&mut status, Duration::from_millis(2));
        }
        Ok(())
    }
}
