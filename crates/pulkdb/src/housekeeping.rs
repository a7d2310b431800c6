//! Ending what clients have left behind.

use std::sync::Arc;
use std::time::Duration;

use pulkdb_value::{Context, time};
use tracing::warn;

use crate::parameters::Parameter;
use crate::sessions;
use crate::state::State;

const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_SWEEP: u64 = 300;

pub async fn run(server: Arc<State>) {
    for tick in 1_u64.. {
        tokio::time::sleep(TICK).await;
        let server = server.clone();
        _ = tokio::task::spawn_blocking(move || tidy(&server, tick.is_multiple_of(TICKS_PER_SWEEP))).await;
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
