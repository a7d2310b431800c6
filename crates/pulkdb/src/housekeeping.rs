//! Ending what clients have left behind, and deleting documents that have expired.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pulkdb_value::{Context, time};
use tracing::warn;

use crate::parameters::Parameter;
use crate::state::State;
use crate::{memory, sessions};

const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_SWEEP: u64 = 300;

pub async fn run(server: Arc<State>) {
    tokio::spawn(expire_documents(server.clone()));
    if let Some(trim) = server.config.trim_heap {
        tokio::spawn(memory::watch(server.clone(), trim));
    }
    for tick in (1..=TICKS_PER_SWEEP).cycle() {
        tokio::time::sleep(TICK).await;
        let server = server.clone();
        _ = tokio::task::spawn_blocking(move || tidy(&server, tick == TICKS_PER_SWEEP)).await;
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

fn tidy(server: &State, sweep: bool) {
    let (engine, parameters) = (&server.engine, &server.parameters);
    sessions::expire(server);
    let patience = Duration::from_millis(parameters.get(Parameter::CursorTimeoutMillis) as u64);
    engine.cursors.remove_where(|cursor, idle| !cursor.never_expires && idle > patience);
    engine.expire_snapshots(Duration::from_secs(
        parameters.get(Parameter::MinSnapshotHistoryWindowInSeconds) as u64,
    ));
    let cutoff = time::now() - sessions::timeout(server).as_millis() as i64;
    // Waiting for `fsyncUnlock` here would keep sessions and cursors from expiring.
    if sweep
        && !engine.are_writes_locked()
        && let Err(error) = engine.access().expire_receipts(&Context::default(), cutoff)
    {
        warn!(target: "storage", %error, "Failed to expire the results of retryable writes");
    }
}
