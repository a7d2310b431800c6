//! Keeping the program's resident memory within its budget.
//!
//! What the allocator, sled and the queries under way take cannot be known beforehand. So it is measured,
//! and the store's cache makes up the difference.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;

use crate::host;
use crate::state::State;

const CALM_PAUSE: Duration = Duration::from_millis(200);
/// Work that comes in bursts would pay for fresh memory each time. So after giving much back, the server is
/// idle this long before it does so again.
const PATIENCE: Duration = Duration::from_secs(4);
const MUCH: u64 = 16 << 20;
const BUSY_PAUSE: Duration = Duration::from_millis(20);

/// `trim` has the allocator give back its free memory, which it would otherwise keep until it is next busy.
pub async fn watch(server: Arc<State>, trim: fn()) {
    let (budget, share) = (server.config.memory(), server.config.store_memory());
    // The rest of the budget is for bursts between two looks.
    let aim = budget / 4 * 3;
    let (mut last_ticks, mut trimmed_at, mut shortfall, mut pause) = (0, 0, 0, CALM_PAUSE);
    let (mut last_busy, mut patience) = (Instant::now(), Duration::ZERO);
    loop {
        tokio::time::sleep(pause).await;
        let host::Process { resident, ticks, .. } = host::process();
        let is_idle = std::mem::replace(&mut last_ticks, ticks) == ticks;
        last_busy = if is_idle { last_busy } else { Instant::now() };
        pause = if resident > budget / 2 { BUSY_PAUSE } else { CALM_PAUSE };
        let before = shortfall;
        // Trimming alone would do for a moment, but memory that goes and comes back all the time is slow.
        let is_tight = resident > aim + budget / 16 && !is_idle;
        shortfall = match is_tight {
            true => (shortfall + (resident - aim) / 4).min(share / 2),
            false => shortfall.saturating_sub(aim.saturating_sub(resident) / 32),
        };
        if shortfall != before {
            let store = server.store.clone();
            _ = spawn_blocking(move || store.leave_memory(shortfall)).await;
        }
        if is_tight || is_idle && ticks != trimmed_at && last_busy.elapsed() >= patience {
            _ = spawn_blocking(trim).await;
            let after = host::process();
            trimmed_at = after.ticks;
            patience = if resident > after.resident + MUCH { PATIENCE } else { Duration::ZERO };
        }
    }
}
