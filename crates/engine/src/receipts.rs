//! What lets a retried write apply once: its result is stored in the same commit as its changes.

use std::ops::Bound;

use pulkdb_storage::{Direction, Space};
use pulkdb_value::{Code, Context, Document, Result, Value, doc, ensure, time};

use crate::{Access, Txn};

/// Keyed by logical session and step. A later command of the session overwrites them.
const RECEIPTS: Space = 2;
const SWEEP_BATCH: usize = 1000;

/// One command, or one transaction, of a logical session.
#[derive(Clone, Copy)]
pub struct Attempt {
    /// The session's id and part of its owner's digest.
    pub session: [u8; 24],
    pub number: i64,
}

/// A result that can be stored for a retry.
pub trait Receipt: Sized {
    fn save(&self) -> Value;
    fn restore(saved: Value) -> Self;
}

impl Receipt for Document {
    fn save(&self) -> Value {
        self.clone().into()
    }

    fn restore(saved: Value) -> Self {
        saved.into_document().unwrap_or_default()
    }
}

impl Attempt {
    /// The step under which a transaction's commit is noted.
    pub(crate) const COMMIT: u32 = u32::MAX;

    fn key(&self, step: u32) -> [u8; 28] {
        let mut key = [0; 28];
        key[..24].copy_from_slice(&self.session);
        key[24..].copy_from_slice(&step.to_be_bytes());
        key
    }

    pub(crate) fn prefetch(&self, txn: &Txn, steps: std::ops::Range<u32>) -> Result<()> {
        txn.prefetch(RECEIPTS, &Vec::from_iter(steps.map(|step| self.key(step))))
    }

    /// The result of this step, if it has been committed.
    pub(crate) fn find(&self, txn: &Txn, step: u32) -> Result<Option<Value>> {
        let Some(receipt) = txn.get(RECEIPTS, &self.key(step))?.map(Document::from_stored) else {
            return Ok(None);
        };
        let number = receipt.get_ref("n").as_exact_i64().unwrap_or(-1);
        ensure!(
            number <= self.number,
            Code::TransactionTooOld,
            "Retryable write with txnNumber {} is prohibited because a newer one with txnNumber {number} has already started on this session.",
            self.number
        );
        Ok((number == self.number).then(|| receipt.get("r")))
    }

    pub(crate) fn note(&self, txn: &mut Txn, step: u32, result: Value) {
        let receipt = doc! { "n": self.number, "t": Value::Date(time::now()), "r": result };
        txn.store.put(RECEIPTS, &self.key(step), receipt.as_bytes());
    }
}

impl Access {
    /// Forgets the results that were stored before `cutoff`.
    pub fn expire_receipts(&mut self, cx: &Context, cutoff: i64) -> Result<()> {
        let mut after = Some(Vec::new());
        while let Some(start) = after {
            after = self.write(cx, |txn| {
                let mut expired = Vec::new();
                let range = (Bound::Excluded(&start[..]), Bound::Unbounded);
                let ended = txn.visit(RECEIPTS, range, Direction::Forward, |key, receipt| {
                    if matches!(Document::from_stored(receipt).get("t"), Value::Date(stored) if stored < cutoff) {
                        expired.push(key.to_vec());
                    }
                    Ok(expired.len() < SWEEP_BATCH)
                })?;
                expired.iter().for_each(|key| txn.store.delete(RECEIPTS, key));
                Ok(expired.pop().filter(|_| !ended))
            })?;
        }
        Ok(())
    }
}
