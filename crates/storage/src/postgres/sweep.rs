//! Deleting old versions, dropped spaces and old history.
//!
//! Each server renews a lease that names its oldest snapshot, and the *horizon* follows the oldest lease.
//! Every step is right on its own and beside the same step of another server, so all of them sweep.

use std::sync::atomic::Ordering::Relaxed;

use super::Shared;
use super::connection::{Connection, Outcome, step};
use super::log::{HORIZON, Mark, Stop, signed};
use crate::{Position, Result};

/// The most rows that one statement deletes, give or take a commit.
const BATCH: i64 = 10_000;

const RENEW: &str = "
    INSERT INTO leases VALUES ($1, $2, now())
    ON CONFLICT (server) DO UPDATE SET oldest = excluded.oldest, renewed = excluded.renewed";
pub const RESIGN: &str = "DELETE FROM leases WHERE server = $1";
const EXPIRE_LEASES: &str = "DELETE FROM leases WHERE renewed < now() - interval '60 seconds'";
const ADVANCE: &str = "
    UPDATE meta SET horizon = (SELECT min(oldest) FROM leases)
    WHERE one = 1 AND horizon < (SELECT min(oldest) FROM leases)";
const SWEEP_VERSIONS: &str = "
    WITH gone AS (
        DELETE FROM entries WHERE expires <= coalesce(
            (SELECT expires FROM entries WHERE expires <= $1 ORDER BY expires OFFSET $2 LIMIT 1), $1)
        RETURNING 1)
    SELECT count(*) FROM gone";
const DROPS: &str = "SELECT space, number FROM drops WHERE number <= $1 LIMIT 256";
const SWEEP_SPACE: &str = "
    WITH gone AS (
        DELETE FROM entries WHERE space = $1 AND since < $2 AND key <= coalesce(
            (SELECT key FROM entries WHERE space = $1 AND since < $2 ORDER BY key OFFSET $3 LIMIT 1), '\\x02')
        RETURNING 1)
    SELECT count(*) FROM gone";
const SWEEP_TOTALS: &str = "DELETE FROM totals WHERE space = $1 AND number < $2";
const FORGET_DROP: &str = "DELETE FROM drops WHERE space = $1 AND number = $2";
const SCATTERED_TOTALS: &str =
    "SELECT space FROM totals WHERE number <= $1 GROUP BY space HAVING count(*) > 1";
const MERGE_TOTALS: &str = "
    WITH gone AS (
        DELETE FROM totals WHERE space = $1 AND number <= $2
            AND NOT EXISTS (SELECT 1 FROM drops WHERE space = $1 AND number <= $2)
        RETURNING space, number, entries, bytes)
    INSERT INTO totals SELECT space, max(number), sum(entries), sum(bytes) FROM gone GROUP BY space";
const MOVE_START: &str = "
    UPDATE meta SET base = $1, base_position = $2, base_change = $3, base_bytes = $4 WHERE one = 1 AND base < $1";
const TRIM_COMMITS: &str = "DELETE FROM commits WHERE number <= $1";
const TRIM_CHANGES: &str = "DELETE FROM changes WHERE number <= $1";

impl Shared {
    /// Renews the lease, and does a share of the sweeping. Says whether more is left.
    pub fn sweep(&self) -> Result<bool> {
        self.pool.run(|connection| {
            if let Stop::Hole { before } = self.log.refresh(connection)? {
                connection.query(self.log.head().settle(Some(before)))?;
            }
            let steps = [
                step!(RENEW, self.id, self.log.oldest()),
                step!(EXPIRE_LEASES),
                step!(ADVANCE),
                step!(HORIZON),
            ];
            let horizon: i64 = connection.batch(&steps)?[3].first().map_or(0, |row| row.get(0));
            if horizon == self.swept.load(Relaxed) {
                return Ok(false);
            }
            let more = sweep_spaces(connection, horizon)?
                | (connection.query(step!(SWEEP_VERSIONS, horizon, BATCH))?[0].get::<_, i64>(0) >= BATCH)
                | self.trim(connection, horizon)?;
            if !more {
                self.swept.store(horizon, Relaxed);
            }
            Ok(more)
        })
    }

    fn trim(&self, connection: &mut Connection, horizon: i64) -> Outcome<bool> {
        let cutoff = self.log.head().bytes - self.history_bytes;
        let (mut start, _) = Mark::find(connection, Position(0))?;
        let before = start.number;
        if start.bytes < cutoff {
            let (rows, mut mark) = (connection.query(start.commits_after())?, start);
            mark.follow(&rows, |mark, _| {
                if mark.bytes <= cutoff && mark.number <= horizon {
                    start = *mark;
                }
            });
        }
        if start.number > before {
            start_log_at(connection, &start)?;
        }
        *self.history_start.lock() = start;
        Ok(start.number > before)
    }
}

pub fn start_log_at(connection: &mut Connection, start: &Mark) -> Outcome<()> {
    let (number, position, change) = (start.number, signed(start.position), signed(start.last_change));
    connection.query(step!(MOVE_START, number, position, change, start.bytes))?;
    connection.batch(&[step!(TRIM_CHANGES, number), step!(TRIM_COMMITS, number)]).map(drop)
}

fn sweep_spaces(connection: &mut Connection, horizon: i64) -> Outcome<bool> {
    let found = connection.batch(&[step!(DROPS, horizon), step!(SCATTERED_TOTALS, horizon)])?;
    let merges: Vec<_> =
        found[1].iter().map(|row| step!(MERGE_TOTALS, row.get::<_, i64>(0), horizon)).collect();
    connection.batch(&merges)?;
    for row in &found[0] {
        let (space, number): (i64, i64) = (row.get(0), row.get(1));
        let swept = connection
            .batch(&[step!(SWEEP_SPACE, space, number, BATCH), step!(SWEEP_TOTALS, space, number)])?;
        if swept[0][0].get::<_, i64>(0) >= BATCH {
            return Ok(true);
        }
        connection.query(step!(FORGET_DROP, space, number))?;
    }
    Ok(!found[0].is_empty())
}
