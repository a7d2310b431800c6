//! Keeping the program's resident memory within its budget.
//!
//! The store's cache gives way to what operations reserve. What the allocator and sled take cannot be known
//! beforehand, so it is measured, and the cache makes up that difference too.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::host::{self, Process};
use crate::state::State;

const CALM_PAUSE: Duration = Duration::from_millis(100);
const BUSY_PAUSE: Duration = Duration::from_millis(20);
/// Work that comes in bursts would pay for fresh memory each time. So after giving much back, the server is
/// idle this long before it does so again.
const PATIENCE: Duration = Duration::from_secs(4);
const MUCH: u64 = 16 << 20;

/// The rest of the budget is for bursts between two looks.
fn aim(budget: u64) -> u64 {
    budget / 4 * 3
}

/// How much of its share the store is to leave unused.
struct Pressure {
    budget: u64,
    share: u64,
    shortfall: u64,
}

impl Pressure {
    /// Takes in a measurement, and says whether memory is tight.
    fn measure(&mut self, resident: u64, is_idle: bool) -> bool {
        let aim = aim(self.budget);
        // Trimming alone would do for a moment, but memory that goes and comes back all the time is slow.
        let is_tight = resident > aim + self.budget / 16 && !is_idle;
        self.shortfall = match is_tight {
            true => (self.shortfall + (resident - aim) / 4).min(self.share / 2),
            false => self.shortfall.saturating_sub(aim.saturating_sub(resident) / 32),
        };
        is_tight
    }
}

/// Tells from the process's CPU time when work has ended.
struct Activity {
    ticks: u64,
    last_busy: Instant,
    /// The CPU time at the last trim.
    trimmed_at: u64,
    patience: Duration,
}

impl Activity {
    fn is_idle(&mut self, ticks: u64) -> bool {
        let is_idle = std::mem::replace(&mut self.ticks, ticks) == ticks;
        if !is_idle {
            self.last_busy = Instant::now();
        }
        is_idle
    }

    fn calls_for_trim(&self) -> bool {
        self.ticks != self.trimmed_at && self.last_busy.elapsed() >= self.patience
    }

    fn trimmed(&mut self, before: u64, after: Process) {
        self.trimmed_at = after.ticks;
        self.patience = if before > after.resident + MUCH { PATIENCE } else { Duration::ZERO };
    }
}

/// Has the store leave what the operations ask for, and what was measured beyond that.
struct Keeper {
    server: Weak<State>,
    trim: fn(),
    /// [`Pressure::shortfall`].
    shortfall: AtomicU64,
    /// What the store was last told to leave.
    left: Mutex<u64>,
}

impl Keeper {
    fn wanted(&self, server: &State) -> u64 {
        let share = server.config.store_memory();
        let asked = share - server.config.store_memory_beside(server.pool.demand() as u64);
        (asked + self.shortfall.load(Relaxed)).min(share / 4 * 3)
    }

    fn size_store(&self) {
        let (Some(server), mut left) = (self.server.upgrade(), self.left.lock()) else { return };
        *left = self.wanted(&server);
        server.store.leave_memory(*left);
    }

    /// An operation that wants much memory cannot wait for the next look.
    fn make_room(&self, budget: u64) {
        self.size_store();
        if host::process().resident > aim(budget) {
            (self.trim)();
        }
    }
}

/// `trim` has the allocator give back its free memory, which it would otherwise keep until it is next busy.
pub async fn watch(server: Arc<State>, trim: fn()) {
    let budget = server.config.memory();
    let mut pressure = Pressure { budget, share: server.config.store_memory(), shortfall: 0 };
    let mut activity =
        Activity { ticks: 0, last_busy: Instant::now(), trimmed_at: 0, patience: Duration::ZERO };
    let keeper =
        Arc::new(Keeper { server: Arc::downgrade(&server), trim, shortfall: 0.into(), left: 0.into() });
    let called = keeper.clone();
    server.pool.on_demand(move || called.make_room(budget));
    tokio::time::sleep(CALM_PAUSE).await;
    loop {
        let Process { resident, ticks, .. } = host::process();
        let is_idle = activity.is_idle(ticks);
        let is_tight = pressure.measure(resident, is_idle);
        keeper.shortfall.store(pressure.shortfall, Relaxed);
        server.pool.relax();
        if keeper.left.try_lock().is_some_and(|left| *left != keeper.wanted(&server)) {
            let keeper = keeper.clone();
            _ = spawn_blocking(move || keeper.size_store()).await;
        }
        if is_tight || is_idle && activity.calls_for_trim() {
            _ = spawn_blocking(trim).await;
            activity.trimmed(resident, host::process());
        }
        tokio::time::sleep(if resident > budget / 2 { BUSY_PAUSE } else { CALM_PAUSE }).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_store_gives_way_under_pressure_and_then_gets_its_share_back() {
        let mut pressure = Pressure { budget: 256 << 20, share: 160 << 20, shortfall: 0 };
        assert!(!pressure.measure(200 << 20, false) && !pressure.measure(250 << 20, true));
        assert_eq!(pressure.shortfall, 0);
        assert!((0..100).all(|_| pressure.measure(250 << 20, false)));
        assert_eq!(pressure.shortfall, 80 << 20);
        assert!((0..100).all(|_| !pressure.measure(100 << 20, false)));
        assert_eq!(pressure.shortfall, 0);
    }
}
