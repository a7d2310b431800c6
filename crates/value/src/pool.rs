//! The memory that all the operations of a server share.
//!
//! Whatever grows with the data keeps a [`Reservation`] in the [`Pool`]. An owner that can spill, or hand on what
//! it has, does so sooner as the pool fills, which leaves most of it to those that cannot. They are refused once
//! it is full.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::{Code, Context, Result, error};

/// Smaller amounts and changes are not worth a visit to the pool.
pub(crate) const LARGE: usize = 64 << 10;
/// An owner that can spill may always hold this much.
const LEAST_SHARE: usize = 512 << 10;
/// Room is asked for in steps of this size.
const STEP: usize = 8 << 20;

pub struct Pool {
    limit: usize,
    held: AtomicUsize,
    /// What room has been asked for.
    demand: AtomicUsize,
    make_room: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Pool {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, held: 0.into(), demand: 0.into(), make_room: OnceLock::new() })
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// About the most that has been held lately.
    pub fn demand(&self) -> usize {
        self.demand.load(Relaxed)
    }

    /// `make_room` is called whenever the demand rises, before the operation that raised it goes on.
    pub fn on_demand(&self, make_room: impl Fn() + Send + Sync + 'static) {
        self.make_room.get_or_init(|| Box::new(make_room));
    }

    /// Lets the demand sink a little towards what is held.
    pub fn relax(&self) {
        self.demand.update(Relaxed, Relaxed, |demand| (demand / 32 * 31).max(self.held().min(demand)));
    }

    /// An empty reservation, for an owner that is no part of a command.
    pub fn reserve(self: &Arc<Self>) -> Reservation {
        Reservation { bytes: 0, pool: Some(self.clone()) }
    }

    /// Adds to what is held, unless that would then pass `limit`.
    fn take(&self, bytes: usize, limit: usize) -> bool {
        let grown = |held: usize| held.checked_add(bytes).filter(|held| *held <= limit);
        let Ok(before) = self.held.try_update(Relaxed, Relaxed, grown) else { return false };
        let held = before + bytes;
        if held > self.demand() + STEP / 2 {
            self.demand.fetch_max(held + STEP / 2, Relaxed);
            self.make_room.get().inspect(|make_room| make_room());
        }
        true
    }
}

/// Some of a pool, until dropped. By default that is the pool of the thread's [`Context`], if it has one.
#[derive(Default)]
pub struct Reservation {
    bytes: usize,
    pool: Option<Arc<Pool>>,
}

impl Reservation {
    /// Says how much the owner holds now, and fails if there is no room for it.
    #[inline]
    pub fn set(&mut self, bytes: usize) -> Result<()> {
        self.change(bytes).map_or(Ok(()), |bytes| self.settle(bytes))
    }

    /// Whether there is room for this much more.
    #[inline]
    pub fn check(bytes: usize) -> Result<()> {
        Self::default().set(bytes)
    }

    /// Has room made for this much, which is about to be used briefly and cannot be refused.
    #[inline]
    pub fn expect(bytes: usize) {
        Self::default().note(bytes);
    }

    /// [`Reservation::set`] for memory that cannot be refused.
    #[inline]
    pub fn note(&mut self, bytes: usize) {
        if let Some(bytes) = self.change(bytes) {
            self.resize(bytes, |_| usize::MAX);
        }
    }

    /// [`Reservation::note`], which also says whether an owner that can spill should.
    #[inline]
    pub fn outgrows_share(&mut self, bytes: usize) -> bool {
        self.change(bytes).is_some_and(|bytes| self.resize(bytes, |_| usize::MAX) && bytes > self.share())
    }

    /// What an owner that can spill may hold: half of what the others leave of a quarter of the pool.
    pub fn share(&mut self) -> usize {
        let own = self.bytes;
        let left = |pool: &Pool| (pool.limit / 4).saturating_sub(pool.held().saturating_sub(own));
        self.pool().map_or(usize::MAX, |pool| LEAST_SHARE.max(left(pool) / 2))
    }

    /// Whether it has had to visit the pool, and over a quarter of that is taken.
    pub fn is_crowded(&self) -> bool {
        self.pool.as_ref().is_some_and(|pool| self.bytes > 0 && pool.held() > pool.limit / 4)
    }

    /// [`Reservation::set`], however small the change.
    #[cold]
    pub(crate) fn settle(&mut self, bytes: usize) -> Result<()> {
        if self.resize(bytes, |pool| pool.limit) {
            return Ok(());
        }
        let refusal = error!(
            Code::ExceededMemoryLimit,
            "The operations under way would hold over {} MB, which is all that --memoryBudgetMB leaves them",
            self.pool().map_or(0, |pool| pool.limit >> 20)
        );
        Err(refusal.into_shortage())
    }

    /// What to hold from now on, if that is worth a visit to the pool.
    #[inline]
    fn change(&self, bytes: usize) -> Option<usize> {
        let bytes = if bytes < LARGE { 0 } else { bytes };
        (bytes.abs_diff(self.bytes) >= LARGE).then_some(bytes)
    }

    fn pool(&mut self) -> Option<&Pool> {
        if self.pool.is_none() {
            (self.pool, self.bytes) = (Context::with_current(|cx| cx.account.pool.clone()), 0);
        }
        self.pool.as_deref()
    }

    #[cold]
    fn resize(&mut self, bytes: usize, limit: fn(&Pool) -> usize) -> bool {
        self.pool();
        match (&self.pool, bytes.checked_sub(self.bytes)) {
            (Some(pool), Some(more)) if !pool.take(more, limit(pool)) => return false,
            (Some(pool), None) => _ = pool.held.fetch_sub(self.bytes - bytes, Relaxed),
            _ => {}
        }
        self.bytes = bytes;
        true
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            pool.held.fetch_sub(self.bytes, Relaxed);
        }
    }
}

/// What to reserve for a hash table. One that is nearly full will soon stand beside another of twice its size.
#[inline]
pub fn table_bytes<K, V, S>(table: &HashMap<K, V, S>) -> usize {
    let bytes = table.capacity() * (size_of::<(K, V)>() + 1) / 7 * 8;
    if table.len() > table.capacity() / 8 * 7 { 3 * bytes } else { bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    #[test]
    fn a_refusal_takes_nothing_and_a_drop_gives_all_back() {
        let pool = Pool::new(100 * MB);
        let (mut first, mut second) = (pool.reserve(), pool.reserve());
        first.set(70 * MB).unwrap();
        assert_eq!(second.set(40 * MB).unwrap_err().code(), Code::ExceededMemoryLimit);
        assert_eq!(pool.held(), 70 * MB);
        drop(first);
        second.set(40 * MB).unwrap();
        drop(second);
        assert_eq!(pool.held(), 0);
    }

    #[test]
    fn owners_that_spill_leave_most_to_the_others() {
        let pool = Pool::new(128 * MB);
        let fill = |_| {
            let mut owner = pool.reserve();
            let full = (0..).step_by(LARGE).find(|bytes| owner.outgrows_share(*bytes));
            owner.note(full.unwrap() - LARGE);
            owner
        };
        let owners = Vec::from_iter((0..12).map(fill));
        assert!(owners[0].bytes == 16 * MB && owners[11].bytes == LEAST_SHARE);
        assert!(pool.held() <= 36 * MB);
    }

    #[test]
    fn room_is_asked_for_as_the_demand_rises() {
        let (pool, calls) = (Pool::new(100 * MB), Arc::new(AtomicUsize::new(0)));
        let counter = calls.clone();
        pool.on_demand(move || _ = counter.fetch_add(1, Relaxed));
        for bytes in [MB, 40 * MB, 41 * MB, 30 * MB] {
            pool.reserve().note(bytes);
        }
        assert_eq!((calls.load(Relaxed), pool.demand()), (1, 44 * MB));
        let mut kept = pool.reserve();
        kept.note(10 * MB);
        (0..100).for_each(|_| pool.relax());
        assert_eq!(pool.demand(), 10 * MB);
    }
}
