//! Ending what clients have left behind, deleting documents that have expired, and giving back memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pulkdb_value::{Context, time};
use tracing::warn;

use crate::parameters::Parameter;
use crate::state::State;
use crate::{host, sessions};

const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_SWEEP: u64 = 300;

pub async fn run(server: Arc<State>) {
    tokio::spawn(expire_documents(server.clone()));
    if let Some(trim) = server.config.trim_heap {
        tokio::spawn(trim_heap(trim, server.config.memory()));
    }
    for tick in 1_u64.. {
        tokio::time::sleep(TICK).await;
        let server = server.clone();
        _ = tokio::task::spawn_blocking(move || tidy(&server, tick.is_multiple_of(TICKS_PER_SWEEP))).await;
    }
}

/// Has a task of its own, as a pass can be long. It looks at its parameters every tick, so that a test which
/// shortens the pause need not sit out the old one.
async fn expire_documents(server: Arc<State>) {
    let mut last_pass = Instant::now();
    loop {
        tokio::time::sleep(TICK).await;
        let pause = Duration::from_secs(server.parameters.get(Parameter::TtlMonitorSleepSecs) as u64);
        if last_pass.elapsed() >= pause && server.parameters.is_on(Parameter::TtlMonitorEnabled) {
            let engine = server.engine.clone();
            let pass =
                tokio::task::spawn_blocking(move || pulkdb_engine::sweep(&engine, &Context::default()));
            if let Ok(Err(error)) = pass.await {
                warn!(target: "index", %error, "Failed to expire documents");
            }
            last_pass = Instant::now();
        }
    }
}

/// An allocator keeps freed memory for the next burst of work, and only notices that none has come when it is
/// next called.
async fn trim_heap(trim: fn(), budget: u64) {
    let (mut last_ticks, mut trimmed_at, mut pause) = (0, 0, TICK / 5);
    loop {
        tokio::time::sleep(pause).await;
        let process = host::process();
        let is_idle = std::mem::replace(&mut last_ticks, process.ticks) == process.ticks;
        let is_tight = process.resident > budget / 8 * 7;
        if process.ticks != trimmed_at && (is_idle || is_tight) {
            trimmed_at = process.ticks;
            _ = tokio::task::spawn_blocking(trim).await;
        }
        pause = if is_tight && !is_idle { TICK / 50 } else { TICK / 5 };
    }
}

fn tidy(server: &State, sweep: bool) {
    let (engine, parameters) = (&server.engine, &server.parameters);
    sessions::expire(server);
    let patience = Duration::from_millis(parameters.get(Parameter::CursorTimeoutMillis) as u64);
    engine.cursors.remove_where(|cursor, idle| !cursor.never_expires && idle > patience);
    engine.expire_snapshots(Duration::from_secs(
        parameters.get(Parameter::MinSnapshotHistoryWindowInSeconds) as u64,
    ));
    let cutoff = time::now() - sessions::timeout(server).as_millis() as i64;
    if sweep && let Err(error) = engine.access().expire_receipts(&Context::default(), cutoff) {
        warn!(target: "storage", %error, "Failed to expire the results of retryable writes");
    }
}
