//! Running a command under a transaction number: in a transaction, or as a write that can be retried.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use pulkdb_engine::{Engine, Txn};
use pulkdb_storage::Position;
use pulkdb_value::{Code, Document, Error, Result, bail, doc, ensure, error};

use super::SessionKey;
use crate::dispatch::{Api, Level, Operation};
use crate::fail_points;
use crate::state::State;

/// A session's latest transaction number, and what became of it.
pub struct Progress {
    number: i64,
    phase: Phase,
    /// The Stable API arguments that the transaction started with.
    api: Api,
}

enum Phase {
    /// The number is a retryable write's, or there is none yet.
    NoTransaction,
    Open(Txn, Box<Open>),
    Committed(Option<Position>),
    Aborted,
}

struct Open {
    started: Instant,
    engine: Arc<Engine>,
    /// They end with the transaction.
    cursors: Vec<i64>,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.cursors.iter().for_each(|id| _ = self.engine.cursors.remove(*id));
    }
}

impl Default for Progress {
    fn default() -> Self {
        Self { number: -1, phase: Phase::NoTransaction, api: Api::default() }
    }
}

impl Progress {
    pub fn abort(&mut self) {
        self.abort_if_older(Duration::ZERO);
    }

    pub fn abort_if_older(&mut self, age: Duration) {
        if matches!(&self.phase, Phase::Open(_, open) if open.started.elapsed() >= age) {
            self.phase = Phase::Aborted;
        }
    }

    fn check_not_stale(&self, key: SessionKey, number: i64) -> Result<()> {
        ensure!(
            number >= self.number,
            Code::TransactionTooOld,
            "Cannot start transaction {number} on session {key} because a newer transaction with txnNumber {} has already \
             started on this session.",
            self.number
        );
        Ok(())
    }

    fn begin(&mut self, op: &Operation, key: SessionKey, number: i64) -> Result<()> {
        ensure!(
            number > self.number,
            Code::ConflictingOperationInProgress,
            "Only servers in a sharded cluster can start a new transaction at the active transaction number"
        );
        // The one before it lets go of its locks first.
        *self = Self { number, phase: Phase::Aborted, api: op.generic.api };
        let txn = op.access.begin_transaction(doc! { "txnNumber": number, "lsid": key.to_document() })?;
        let open = Open { started: op.cx.started(), engine: op.server.engine.clone(), cursors: Vec::new() };
        self.phase = Phase::Open(txn, Box::new(open));
        op.server.counters.transactions_started.add(1);
        Ok(())
    }

    /// Takes the open transaction. It counts as aborted until it is put back.
    fn take(&mut self, op: &Operation, key: SessionKey, number: i64) -> Result<(Txn, Box<Open>)> {
        ensure!(
            number == self.number && !matches!(self.phase, Phase::NoTransaction),
            Code::NoSuchTransaction,
            "Given transaction number {number} on session {key} using txnRetryCounter 0 does not match any in-progress \
             transactions. The active transaction number is {}",
            self.number
        );
        ensure!(
            op.generic.api == self.api,
            Code::APIMismatchError,
            "API parameter mismatch: {} used other API parameters than the transaction's first command",
            op.command.name
        );
        ensure!(
            !matches!(self.phase, Phase::Committed(_)),
            Code::TransactionCommitted,
            "Transaction with {{ txnNumber: {number} }} has been committed."
        );
        match std::mem::replace(&mut self.phase, Phase::Aborted) {
            Phase::Open(txn, open) => Ok((txn, open)),
            _ => {
                bail!(Code::NoSuchTransaction, "Transaction with {{ txnNumber: {number} }} has been aborted.")
            }
        }
    }
}

/// One command at a time uses a session.
fn check_out<'a>(op: &Operation, progress: &'a Mutex<Progress>) -> Result<MutexGuard<'a, Progress>> {
    let mut held = progress.try_lock();
    loop {
        match held {
            Some(progress) => return Ok(progress),
            None => op.cx.check_now()?,
        }
        held = op.cx.blocking(|| progress.try_lock_for(Duration::from_millis(10)));
    }
}

/// Calls the command's handler in whatever its session arguments ask for.
pub fn run(op: &mut Operation, key: Option<SessionKey>) -> Result<Document> {
    let (name, concern) = (op.command.name, op.generic.read_concern.unwrap_or_default());
    let ends = matches!(name, "commitTransaction" | "abortTransaction");
    if op.generic.in_transaction {
        check_arguments(op, ends)?;
    }
    // A transaction reads one snapshot whatever its read concern.
    if concern.level == Some(Level::Snapshot)
        && (!op.generic.in_transaction || concern.at_cluster_time.is_some())
    {
        op.access.snapshot = Some(op.server.engine.snapshot_at(concern.at_cluster_time.map(Position))?);
    }
    let Some((key, number)) = key.zip(op.generic.txn_number).filter(|_| !ends) else {
        key.map(|key| op.server.sessions.touch(op, key)).transpose()?;
        return (op.command.handler)(op);
    };
    let progress = op.server.sessions.progress(op, key)?;
    let mut progress = check_out(op, &progress)?;
    progress.check_not_stale(key, number)?;
    if op.generic.in_transaction {
        in_transaction(op, &mut progress, key, number)
    } else {
        retryable(op, &mut progress, key, number)
    }
}

fn check_arguments(op: &Operation, ends: bool) -> Result<()> {
    const CODE: Code = Code::InvalidOptions;
    const UNSUPPORTED: Code = Code::OperationNotSupportedInTransaction;
    let (generic, name) = (&op.generic, op.command.name);
    ensure!(
        ends || generic.write_concern.is_none(),
        CODE,
        "writeConcern is not allowed within a multi-statement transaction"
    );
    let concern = generic.read_concern.unwrap_or_default();
    ensure!(
        generic.start_transaction || concern.level.is_none() && concern.after_cluster_time.is_none(),
        CODE,
        "Only the first command in a transaction may specify a readConcern"
    );
    ensure!(
        !matches!(concern.level, Some(Level::Available | Level::Linearizable)),
        CODE,
        "The readConcern level must be either 'local' (default), 'majority' or 'snapshot' in order to run in a transaction"
    );
    let is_ddl = matches!(name, "create" | "createIndexes");
    ensure!(
        !is_ddl || matches!(concern.level, None | Some(Level::Local)),
        CODE,
        "Command {name} does not support this transaction's {} :: caused by :: read concern not supported",
        concern.shown()
    );
    ensure!(
        op.database != "config",
        UNSUPPORTED,
        "Cannot run command against the config database in a transaction."
    );
    ensure!(
        op.database != "local",
        UNSUPPORTED,
        "Cannot run command against the 'local' database in a transaction."
    );
    Ok(())
}

fn in_transaction(
    op: &mut Operation,
    progress: &mut Progress,
    key: SessionKey,
    number: i64,
) -> Result<Document> {
    if op.generic.start_transaction {
        let name = op.command.name;
        ensure!(
            !matches!(name, "killCursors" | "getMore"),
            Code::OperationNotSupportedInTransaction,
            "Cannot run {name} as the first operation in a multi-document transaction."
        );
        progress.begin(op, key, number)?;
    }
    let (txn, mut open) = progress.take(op, key, number)?;
    op.client.note_transaction(open.started);
    op.access.transaction = Some(txn);
    let reply = (op.command.handler)(op);
    let txn = op.access.transaction.take();
    let reply = reply.map_err(conflict_in_transaction)?;
    // Any failure aborts the transaction, also that of one statement.
    if let Some(txn) = txn.filter(|_| !reply.contains("writeErrors") && !reply.get_ref("nErrors").is_truthy())
    {
        let cursor = reply.get_ref("cursor").as_document().and_then(|cursor| cursor.get("id").as_exact_i64());
        open.cursors.extend(cursor.filter(|id| *id != 0 && op.command.name != "getMore"));
        progress.phase = Phase::Open(txn, open);
    }
    Ok(reply)
}

fn conflict_in_transaction(fault: Error) -> Error {
    match fault.message().rsplit(":: caused by :: ").next() {
        Some(cause) if fault.code() == Code::WriteConflict => {
            error!(Code::WriteConflict, "Caused by :: {cause}")
        }
        _ => fault,
    }
}

fn retryable(op: &mut Operation, progress: &mut Progress, key: SessionKey, number: i64) -> Result<Document> {
    ensure!(
        number > progress.number || matches!(progress.phase, Phase::NoTransaction),
        Code::IncompleteTransactionHistory,
        "Cannot retry a retryable write that has been converted into a transaction"
    );
    *progress = Progress { number, ..Progress::default() };
    op.access.attempt = Some(key.attempt(number));
    fail_points::around_retryable_write(op)
}

/// `commitTransaction`, or else `abortTransaction`.
pub fn finish(op: &mut Operation, commit: bool) -> Result<()> {
    let session = op.generic.session.zip(op.generic.txn_number).filter(|_| op.generic.in_transaction);
    let Some((key, number)) = session.map(|(id, number)| (op.session_key(id), number)) else {
        bail!(Code::CommandFailed, "{} must be run within a transaction", op.command.name)
    };
    let progress = op.server.sessions.progress(op, key)?;
    let mut progress = check_out(op, &progress)?;
    progress.check_not_stale(key, number)?;
    if op.generic.start_transaction {
        progress.begin(op, key, number)?;
    }
    // A commit may be sent again, also to a server that has no memory of it.
    match progress.phase {
        Phase::Committed(position) if commit && number == progress.number => {
            op.committed = position;
            return Ok(());
        }
        Phase::Open(..) if number == progress.number => {}
        _ if commit && op.access.find_commit(&op.cx, key.attempt(number))? => return Ok(()),
        _ => {}
    }
    let (txn, _open) = progress.take(op, key, number)?;
    if commit {
        op.access.commit_transaction(txn, key.attempt(number), &op.cx).map_err(conflict_in_transaction)?;
        op.server.counters.transactions_committed.add(1);
        progress.phase = Phase::Committed(op.access.committed());
    }
    Ok(())
}

/// The transactions that are open between commands: session, number and age.
pub fn idle(server: &State) -> Vec<(SessionKey, i64, Duration)> {
    let open = |(key, progress): &(SessionKey, Arc<Mutex<Progress>>)| {
        let progress = progress.try_lock()?;
        if let Phase::Open(_, open) = &progress.phase {
            Some((*key, progress.number, open.started.elapsed()))
        } else {
            None
        }
    };
    server.sessions.with_progress().iter().filter_map(open).collect()
}
