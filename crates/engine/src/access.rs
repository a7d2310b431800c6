//! How an operation reaches the data: each write on its own, or all inside a client's transaction.

use std::sync::Arc;
use std::time::Duration;

use pulkdb_storage::{Position, Transaction};
use pulkdb_value::{Code, Context, Result};

use crate::txn::storage_error;
use crate::{Engine, Examined, Txn};

/// Conflicts after which a writer pauses, so that rivals for one document take turns.
const EAGER_RETRIES: u32 = 8;

pub struct Access {
    engine: Arc<Engine>,
    examined: Arc<Examined>,
    /// The client's multi-statement transaction, if the operation runs in one.
    pub transaction: Option<Txn>,
    committed: Option<Position>,
}

impl Access {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, examined: Arc::default(), transaction: None, committed: None }
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn examined(&self) -> &Examined {
        &self.examined
    }

    /// The position of this operation's last commit.
    pub fn committed(&self) -> Option<Position> {
        self.committed
    }

    /// The latest data, or the client transaction's view of it.
    pub fn read(&self) -> Result<Txn> {
        let store = match &self.transaction {
            Some(txn) => txn.store.clone(),
            None => Transaction::new(self.engine.store().snapshot().map_err(storage_error)?),
        };
        Ok(Txn { engine: self.engine.clone(), store, examined: self.examined.clone() })
    }

    /// Runs `work` and commits what it wrote, all or nothing. After a conflict it runs again on newer
    /// data, so it must have no other effects. In a client's transaction it runs once and commits nothing.
    pub fn write<T>(&mut self, cx: &Context, mut work: impl FnMut(&mut Txn) -> Result<T>) -> Result<T> {
        if let Some(txn) = &mut self.transaction {
            txn.examined = self.examined.clone();
            return work(txn);
        }
        let mut conflicts = 0;
        loop {
            let mut txn = self.read()?;
            match work(&mut txn).and_then(|output| self.commit(&txn).map(|()| output)) {
                Err(fault) if fault.code() == Code::WriteConflict => conflicts += 1,
                outcome => return outcome,
            }
            cx.check_now()?;
            if conflicts > EAGER_RETRIES {
                let pause = Duration::from_micros(fastrand::u64(..u64::from(conflicts).min(100) * 20));
                cx.blocking(|| std::thread::sleep(pause));
            }
        }
    }

    fn commit(&mut self, txn: &Txn) -> Result<()> {
        if !txn.store.is_empty() {
            self.committed = Some(self.engine.store().commit(&txn.store).map_err(storage_error)?);
        }
        Ok(())
    }
}
