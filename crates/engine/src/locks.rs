//! What open client transactions have written, so that a second writer learns of it at once.
//!
//! As in mongod, another transaction then fails, and a plain write waits. Only that timing rests
//! on this table: the store checks every commit, also against other servers' writes.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use foldhash::{HashSet, quality::RandomState};
use parking_lot::{Condvar, Mutex};
use pulkdb_storage::{Error::Conflict, Space};
use pulkdb_value::{Code, Context, Document, Reservation, Result, ensure, error};

use crate::txn::storage_error;
use crate::{Engine, Txn};

/// The most that one client transaction may write.
const MAX_TRANSACTION_BYTES: usize = 512 << 20;
/// A commit copies its writes to the journal and to the store.
const COPIES: usize = 3;
/// How often a waiting writer looks at its deadline and its kill switch.
const PATIENCE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Locks {
    /// Hashes of spaces and keys.
    held: Mutex<HashSet<u64>>,
    /// The size of `held`, so that plain writers mostly need not lock it.
    count: AtomicUsize,
    released: Condvar,
    hasher: RandomState,
}

impl Locks {
    pub fn wait_for(&self, lock: u64, cx: &Context) -> Result<()> {
        cx.blocking(|| {
            let mut held = self.held.lock();
            while held.contains(&lock) {
                cx.check_now()?;
                self.released.wait_for(&mut held, PATIENCE);
            }
            Ok(())
        })
    }
}

/// A client's transaction. Its locks last as long as it does.
pub(crate) struct Owner {
    engine: Arc<Engine>,
    /// `txnNumber` and `lsid`, as change events show them.
    pub identity: Document,
    locks: Mutex<HashSet<u64>>,
    reservation: Mutex<Reservation>,
}

impl Owner {
    pub fn new(engine: Arc<Engine>, identity: Document) -> Self {
        Self { engine, identity, locks: Mutex::default(), reservation: Mutex::default() }
    }

    fn make_room(&self, written: usize) -> Result<()> {
        const TOO_LARGE: Code = Code::TransactionTooLargeForCache;
        ensure!(
            written <= MAX_TRANSACTION_BYTES,
            TOO_LARGE,
            "transaction is too large: it may write {} MB",
            MAX_TRANSACTION_BYTES >> 20
        );
        let reserved = self.reservation.lock().set(COPIES * written);
        reserved.map_err(|fault| error!(TOO_LARGE, "transaction is too large: {}", fault.message()))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let (own, table) = (self.locks.get_mut(), &self.engine.locks);
        if !own.is_empty() {
            let mut held = table.held.lock();
            own.iter().for_each(|lock| _ = held.remove(lock));
            table.count.store(held.len(), SeqCst);
            table.released.notify_all();
        }
    }
}

impl Txn {
    /// Announces a write of a record or of a unique index's key, and fails if another writer came first.
    pub(crate) fn claim(&mut self, space: Space, key: &[u8]) -> Result<()> {
        let table = &self.engine.locks;
        let lock = || table.hasher.hash_one((space, key));
        let Some(owner) = &self.owner else {
            if table.count.load(SeqCst) > 0 && table.held.lock().contains(&lock()) {
                self.blocked_by = Some(lock());
                return Err(storage_error(Conflict));
            }
            return Ok(());
        };
        owner.make_room(self.store.size())?;
        let mut own = owner.locks.lock();
        if own.contains(&lock()) {
            return Ok(());
        }
        let mut held = table.held.lock();
        if !held.insert(lock()) {
            return Err(storage_error(Conflict));
        }
        table.count.store(held.len(), SeqCst);
        drop(held);
        own.insert(lock());
        let unchanged = || {
            let (then, now) = (self.store.snapshot(), self.engine.store().snapshot()?);
            let same = then.position() == now.position() || then.get(space, key)? == now.get(space, key)?;
            if same { Ok(()) } else { Err(Conflict) }
        };
        unchanged().map_err(storage_error)
    }
}
