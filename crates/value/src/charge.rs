//! The bound on the values that one command holds at a time.
//!
//! Whatever input can multiply keeps a [`Charge`] on the account of the thread's [`Context`], and gives it back
//! when dropped. Only large amounts reach the account, so an ordinary row pays one comparison.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use crate::text::Repr;
use crate::{Array, Binary, Code, Context, Document, Pool, Reservation, Result, Str, Value, ensure, pool};

/// Four times what one value or accumulator may take.
const ALLOWANCE: usize = 400 << 20;

/// One command's charges.
#[derive(Default)]
pub(crate) struct Account {
    sum: AtomicUsize,
    pub pool: Option<Arc<Pool>>,
}

/// Some of a command's allowance of memory, which is also reserved in the server's pool.
#[derive(Default)]
pub struct Charge {
    bytes: usize,
    account: Option<Arc<Account>>,
    reservation: Reservation,
}

impl Charge {
    /// Smaller values and changes are not worth a visit to the account.
    pub const LARGE: usize = pool::LARGE;

    /// Says how much the owner holds now.
    #[inline]
    pub fn set(&mut self, bytes: usize) -> Result<()> {
        if bytes.abs_diff(self.bytes) < Self::LARGE { Ok(()) } else { self.settle(bytes) }
    }

    /// Whether the command could hold this much more.
    #[inline]
    pub fn check(bytes: usize) -> Result<()> {
        if bytes < Self::LARGE { Ok(()) } else { Self::default().settle(bytes) }
    }

    /// [`Charge::set`], however small the change.
    #[cold]
    pub(crate) fn settle(&mut self, bytes: usize) -> Result<()> {
        let account = self.account.get_or_insert_with(|| Context::with_current(|cx| cx.account.clone()));
        let before = std::mem::replace(&mut self.bytes, bytes);
        match bytes.checked_sub(before) {
            Some(more) => ensure!(
                account.sum.fetch_add(more, Relaxed) + more <= ALLOWANCE,
                Code::ExceededMemoryLimit,
                "The values that this command holds at one time exceed {ALLOWANCE} bytes"
            ),
            None => _ = account.sum.fetch_sub(before - bytes, Relaxed),
        }
        self.reservation.settle(bytes)
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        if let Some(account) = &self.account {
            account.sum.fetch_sub(self.bytes, Relaxed);
        }
    }
}

struct Charged(Bytes, Charge);

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Value {
    /// Charges a newly computed value of `least` bytes or more, until its last clone or part is dropped. Bytes
    /// that have another owner, such as the row, are free. So are those that are charged already.
    #[inline]
    pub fn charge(&mut self, least: usize) -> Result<()> {
        let bytes = match self {
            Self::Document(Document(bytes))
            | Self::Array(Array(Document(bytes)))
            | Self::Binary(Binary(bytes)) => bytes,
            Self::String(Str(Repr::Shared(bytes))) => bytes,
            _ => return Ok(()),
        };
        if bytes.len() < least { Ok(()) } else { attach_charge(bytes) }
    }
}

#[cold]
fn attach_charge(bytes: &mut Bytes) -> Result<()> {
    // Bytes that come from an owner never count as unique.
    if bytes.is_unique() {
        let mut charged = Charged(bytes.clone(), Charge::default());
        charged.1.settle(bytes.len())?;
        *bytes = Bytes::from_owner(charged);
    }
    Ok(())
}

impl Document {
    /// The same document without a charge, for one that the store may keep.
    pub fn uncharged(self) -> Self {
        if self.0.is_unique() { self } else { self.detach() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doc;

    #[test]
    fn a_value_is_charged_once_and_for_as_long_as_a_part_of_it_lives() {
        let cx = Context::default();
        let (_current, held) = (cx.enter(), || cx.account.sum.load(Relaxed));
        let mut value = Value::from(doc! { "text": "x".repeat(1000) });
        let size = value.size();
        for _ in 0..2 {
            value.charge(100).unwrap();
            assert_eq!(held(), size);
        }
        let document = value.into_document().unwrap();
        let (mut part, copy) = (document.get("text"), document.uncharged());
        part.charge(100).unwrap();
        assert_eq!(held(), size);
        drop(part);
        assert_eq!((held(), copy.size()), (0, size));
    }

    #[test]
    fn charges_share_the_allowance() {
        let _current = Context::default().enter();
        let mut first = Charge::default();
        first.set(ALLOWANCE - Charge::LARGE).unwrap();
        assert_eq!(Charge::check(2 * Charge::LARGE).unwrap_err().code(), Code::ExceededMemoryLimit);
        first.set(0).unwrap();
        Charge::check(ALLOWANCE).unwrap();
    }
}
