//! How an operation reaches the data: each write on its own, or all inside a client's transaction.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::RwLockReadGuard;
use pulkdb_storage::{Position, Snapshot, Transaction};
use pulkdb_value::{Code, Context, Document, Result, Value};

use crate::locks::Owner;
use crate::receipts::{Attempt, Receipt};
use crate::txn::storage_error;
use crate::{Engine, Examined, Txn};

/// Conflicts after which a writer pauses, so that rivals for one document take turns.
const EAGER_RETRIES: u32 = 8;
/// Enough to number the steps of a command, which has at most 100,000 statements.
const STEP_BITS: u32 = 20;

pub struct Access {
    engine: Arc<Engine>,
    examined: Arc<Examined>,
    /// The client's multi-statement transaction, if the operation runs in one.
    pub transaction: Option<Txn>,
    /// What a snapshot read sees in place of the latest data.
    pub snapshot: Option<Arc<dyn Snapshot>>,
    /// Set for a write that the client may send again.
    pub attempt: Option<Attempt>,
    /// Set by `bypassDocumentValidation`.
    pub bypass_validation: bool,
    steps: u32,
    committed: Option<Position>,
}

impl Access {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            examined: Arc::default(),
            transaction: None,
            snapshot: None,
            attempt: None,
            bypass_validation: false,
            steps: 0,
            committed: None,
        }
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn examined(&self) -> &Examined {
        &self.examined
    }

    /// A position that covers this operation's writes, if it has any.
    pub fn committed(&self) -> Option<Position> {
        self.committed
    }

    /// The data as this operation sees it.
    pub fn read(&self) -> Result<Txn> {
        match (&self.transaction, &self.snapshot) {
            (Some(txn), _) => Ok(Txn { examined: self.examined.clone(), ..txn.clone() }),
            (None, Some(snapshot)) => Ok(self.on(snapshot.clone())),
            (None, None) => self.latest(),
        }
    }

    fn latest(&self) -> Result<Txn> {
        let snapshot = self.engine.store().snapshot().map_err(storage_error)?;
        self.engine.observe(snapshot.position());
        Ok(self.on(snapshot))
    }

    fn on(&self, snapshot: Arc<dyn Snapshot>) -> Txn {
        let (engine, examined) = (self.engine.clone(), self.examined.clone());
        Txn {
            engine,
            store: Transaction::new(snapshot),
            examined,
            owner: None,
            blocked_by: None,
            bypass_validation: self.bypass_validation,
        }
    }

    /// Runs `work` and commits what it wrote, all or nothing. After a conflict it runs again on newer
    /// data, so it must have no other effects. In a client's transaction it runs once and commits nothing.
    pub fn write<T>(&mut self, cx: &Context, mut work: impl FnMut(&mut Txn) -> Result<T>) -> Result<T> {
        if let Some(txn) = &mut self.transaction {
            txn.examined = self.examined.clone();
            txn.bypass_validation = self.bypass_validation;
            return work(txn);
        }
        let mut conflicts = 0;
        loop {
            let mut txn = self.latest()?;
            match work(&mut txn).and_then(|output| self.commit(&txn, cx).map(|()| output)) {
                Err(fault) if fault.code() == Code::WriteConflict => conflicts += 1,
                outcome => return outcome,
            }
            self.pause(txn, conflicts, cx)?;
        }
    }

    fn pause(&self, failed: Txn, conflicts: u32, cx: &Context) -> Result<()> {
        let blocked_by = failed.blocked_by;
        drop(failed);
        cx.check_now()?;
        if let Some(lock) = blocked_by {
            self.engine.locks.wait_for(lock, cx)?;
        } else if conflicts > EAGER_RETRIES {
            let pause = Duration::from_micros(fastrand::u64(..u64::from(conflicts).min(100) * 20));
            cx.blocking(|| std::thread::sleep(pause));
        }
        Ok(())
    }

    /// [`Access::write`] for the next step of a command that can be retried. A step that an earlier
    /// attempt committed gives that result again.
    pub fn write_once<T: Receipt>(
        &mut self,
        cx: &Context,
        work: impl FnMut(&mut Txn) -> Result<T>,
    ) -> Result<T> {
        self.write_part(cx, 0, work)
    }

    /// [`Access::write_once`] for a step that takes several commits, of which the earlier have dealt with `done`
    /// documents. However it is divided, the step after it has the same number.
    pub(crate) fn write_part<T: Receipt>(
        &mut self,
        cx: &Context,
        done: usize,
        mut work: impl FnMut(&mut Txn) -> Result<T>,
    ) -> Result<T> {
        let Some(attempt) = self.attempt else { return self.write(cx, work) };
        self.steps += u32::from(done == 0);
        let (step, mut replayed) = ((self.steps - 1) | (done as u32) << STEP_BITS, None);
        let output = self.write(cx, |txn| {
            if let Some(saved) = attempt.find(txn, step)? {
                replayed = Some(txn.position());
                return Ok(T::restore(saved));
            }
            let output = work(txn)?;
            if !txn.store.is_empty() {
                attempt.note(txn, step, output.save());
            }
            Ok(output)
        });
        self.committed = self.committed.max(replayed);
        output
    }

    /// The results of up to `count` steps, done in one commit: `work` does one, or says that the commit is
    /// full. If any has been done before, nothing is written and there are no results. A conflict is an error.
    pub(crate) fn write_together<T: Receipt>(
        &mut self,
        cx: &Context,
        count: usize,
        mut work: impl FnMut(&mut Txn, usize) -> Result<Option<T>>,
    ) -> Result<Vec<T>> {
        let (mut txn, mut outputs) = (self.latest()?, Vec::new());
        let steps = self.steps..self.steps + count as u32;
        self.attempt.map(|attempt| attempt.prefetch(&txn, steps.clone())).transpose()?;
        for step in steps {
            if let Some(attempt) = self.attempt
                && attempt.find(&txn, step)?.is_some()
            {
                return Ok(Vec::new());
            }
            let changes = txn.store.change_count();
            let Some(output) = work(&mut txn, outputs.len())? else { break };
            if let Some(attempt) = self.attempt.filter(|_| txn.store.change_count() > changes) {
                attempt.note(&mut txn, step, output.save());
            }
            outputs.push(output);
        }
        self.commit(&txn, cx)?;
        self.steps += outputs.len() as u32;
        Ok(outputs)
    }

    /// Whether an earlier attempt at this command committed its first step.
    pub fn has_receipt(&self) -> Result<bool> {
        self.attempt.map_or(Ok(false), |attempt| Ok(attempt.find(&self.latest()?, 0)?.is_some()))
    }

    fn commit(&mut self, txn: &Txn, cx: &Context) -> Result<()> {
        if !txn.store.is_empty() {
            let _unlocked = self.engine.await_unlocked(cx)?;
            if self.engine.store().is_behind() {
                cx.blocking(|| ());
            }
            let position = self.engine.store().commit(&txn.store).map_err(storage_error)?;
            self.engine.observe(position);
            self.committed = Some(position);
        }
        Ok(())
    }

    /// Starts a client's transaction. `identity` goes into its change events.
    pub fn begin_transaction(&self, identity: Document) -> Result<Txn> {
        Ok(Txn { owner: Some(Arc::new(Owner::new(self.engine.clone(), identity))), ..self.read()? })
    }

    pub fn commit_transaction(&mut self, mut txn: Txn, attempt: Attempt, cx: &Context) -> Result<()> {
        if !txn.store.is_empty() {
            attempt.note(&mut txn, Attempt::COMMIT, Value::Null);
        }
        self.commit(&txn, cx)
    }

    /// Whether the transaction was committed, be it before a restart or by another server.
    ///
    /// In a shared store its commit may still be on its way. So a "no" is written in the place of its
    /// receipt, where that commit would conflict with it.
    pub fn find_commit(&mut self, cx: &Context, attempt: Attempt) -> Result<bool> {
        const REFUSED: Value = Value::Bool(false);
        self.committed = self.write(cx, |txn| {
            let receipt = attempt.find(txn, Attempt::COMMIT)?;
            if receipt.is_none() && txn.engine.store().is_remote() {
                attempt.note(txn, Attempt::COMMIT, REFUSED);
            }
            Ok(receipt.filter(|receipt| *receipt != REFUSED).map(|_| txn.position()))
        })?;
        Ok(self.committed.is_some())
    }
}

impl Engine {
    pub fn access(self: &Arc<Self>) -> Access {
        Access::new(self.clone())
    }

    /// The latest position that this server has read or written.
    pub fn cluster_time(&self) -> Position {
        Position(self.observed.load(Relaxed))
    }

    /// Holds back all commits, once those under way are done. Returns how many such locks there are.
    pub fn lock_writes(&self) -> usize {
        let mut locks = self.write_locks.write();
        *locks += 1;
        *locks
    }

    /// How many locks remain; `None` if there was none.
    pub fn unlock_writes(&self) -> Option<usize> {
        let mut locks = self.write_locks.write();
        *locks = locks.checked_sub(1)?;
        Some(*locks)
    }

    pub fn are_writes_locked(&self) -> bool {
        *self.write_locks.read() > 0
    }

    fn await_unlocked(&self, cx: &Context) -> Result<RwLockReadGuard<'_, usize>> {
        loop {
            if let Some(unlocked) = self.write_locks.try_read().filter(|locks| **locks == 0) {
                return Ok(unlocked);
            }
            cx.check_now()?;
            cx.blocking(|| std::thread::sleep(Duration::from_millis(5)));
        }
    }

    fn observe(&self, position: Position) {
        if self.cluster_time() < position {
            self.observed.fetch_max(position.0, Relaxed);
        }
    }
}
