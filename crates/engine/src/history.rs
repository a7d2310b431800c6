//! The snapshots that snapshot reads have used, kept so that later reads can name them by time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use pulkdb_storage::{Position, Snapshot};
use pulkdb_value::{Code, Result, Value, bail, ensure};

use crate::Engine;
use crate::txn::storage_error;

const MAX_KEPT: usize = 1000;
/// Bounds the memory that kept snapshots hold on to. See [`Snapshot::generation`].
const MAX_GENERATIONS: usize = 3;

#[derive(Default)]
pub(crate) struct History(Mutex<BTreeMap<Position, Kept>>);

type Kept = (Arc<dyn Snapshot>, Instant);

impl Engine {
    /// The data as of `time`, or the latest. It is kept until [`Engine::expire_snapshots`] lets it go.
    pub fn snapshot_at(&self, time: Option<Position>) -> Result<Arc<dyn Snapshot>> {
        let latest = self.store().snapshot().map_err(storage_error)?;
        let time = time.unwrap_or(latest.position());
        let mut kept = self.history.0.lock();
        if let Some((snapshot, used)) = kept.get_mut(&time) {
            *used = Instant::now();
            return Ok(snapshot.clone());
        }
        let shown = Value::Timestamp(time.0);
        ensure!(
            time <= latest.position(),
            Code::InvalidOptions,
            "readConcern atClusterTime value must not be greater than the current clusterTime. Requested clusterTime: {shown}"
        );
        let found = match time < latest.position() {
            true => {
                MutexGuard::unlocked(&mut kept, || self.store().snapshot_at(time)).map_err(storage_error)?
            }
            false => Some(latest),
        };
        let Some(found) = found else {
            bail!(
                Code::SnapshotTooOld,
                "Read timestamp {shown} is older than the oldest available timestamp."
            )
        };
        if kept.len() >= MAX_KEPT {
            kept.pop_first();
        }
        kept.insert(time, (found.clone(), Instant::now()));
        let mut generations = Vec::from_iter(kept.values().map(|(snapshot, _)| snapshot.generation()));
        generations.dedup();
        if generations.len() > MAX_GENERATIONS {
            kept.retain(|_, (snapshot, _)| snapshot.generation() != generations[0]);
        }
        Ok(found)
    }

    pub fn expire_snapshots(&self, unused_for: Duration) {
        self.history.0.lock().retain(|_, (_, used)| used.elapsed() < unused_for);
    }
}
