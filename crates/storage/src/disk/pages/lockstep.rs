//! Keeps threads from getting far ahead of one that is stalled in sled.
//!
//! sled frees what it evicts only once every call that was then under way has returned. While one waits for the
//! disk, all that the others read would pile up.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::RwLock;

const LEAST_LEAD: usize = 256;

#[derive(Default)]
pub(super) struct Lockstep {
    /// Shared by the steps under way.
    gate: RwLock<()>,
    steps: AtomicUsize,
    lead: AtomicUsize,
}

impl Lockstep {
    /// Sets how many steps may go by while one is stalled.
    pub fn allow(&self, lead: usize) {
        self.lead.store(lead, Relaxed);
    }

    pub fn step<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.steps.fetch_add(1, Relaxed) >= self.lead.load(Relaxed).max(LEAST_LEAD) {
            let _alone = self.gate.write();
            self.steps.store(0, Relaxed);
        }
        let _under_way = self.gate.read();
        work()
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn others_wait_for_a_stalled_step_once_their_lead_is_used_up() {
        let (lockstep, done) = (Lockstep::default(), AtomicUsize::new(0));
        thread::scope(|scope| {
            lockstep.step(|| {
                let other =
                    scope.spawn(|| (0..1000).for_each(|_| _ = lockstep.step(|| done.fetch_add(1, Relaxed))));
                while lockstep.gate.try_read().is_some() && !other.is_finished() {
                    thread::yield_now();
                }
                assert_eq!(done.load(Relaxed), LEAST_LEAD - 1);
            });
        });
        assert_eq!(done.into_inner(), 1000);
    }
}
