//! The order of commits, which needs no row that every writer locks.
//!
//! A commit takes a number from a sequence and inserts a row of `commits` under it. The *head* is the end
//! of the unbroken run of those rows, and a snapshot is the head's number. After its own commit a writer
//! *settles*: it inserts an empty row for each earlier number that it has not seen. That waits for a commit
//! in flight, does nothing where one has landed, and fills the hole that a failed one has left. So the head
//! covers every acknowledged write, and nothing ever appears behind it.
//!
//! Positions are not stored. Each server works them out from the rows, in order, and all get the same.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio_postgres::Row;

use super::connection::{Connection, Outcome, Step, step};
use super::pool::Pool;
use crate::{Position, Result};

/// The spaces below this are few keys that every command reads, so their writes are tracked.
pub const TRACKED: usize = 8;
/// How often a server with waiting change streams asks for other servers' commits.
const POLL: Duration = Duration::from_millis(25);
/// As in [`COMMITS_AFTER`].
const PAGE: usize = 1024;

/// A first row numbered -1 says that the log has been trimmed past the number.
const COMMITS_AFTER: &str = "
    (SELECT number, seconds, changes, bytes, spaces FROM commits WHERE number > $1 ORDER BY number LIMIT 1024)
    UNION ALL SELECT -1, 0, 0, 0, 0 FROM meta WHERE one = 1 AND base > $1 ORDER BY 1";
const START: &str = "SELECT base, base_position, base_change, base_bytes FROM meta WHERE one = 1";
pub const HORIZON: &str = "SELECT horizon FROM meta WHERE one = 1";
const MARK_BEFORE: &str = "
    SELECT base, base_position, base_change, base_bytes FROM commits
    WHERE base_position <= $1 ORDER BY base_position DESC LIMIT 1";
/// Settles the numbers between two, or up to this connection's last if the second is null.
const SETTLE: &str = "
    INSERT INTO commits (number) SELECT generate_series(
        greatest($1::bigint, (SELECT base FROM meta WHERE one = 1)) + 1, coalesce($2::bigint, currval('numbers')) - 1)
    ON CONFLICT DO NOTHING";

/// What the commits up to one number add up to.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub number: i64,
    pub position: Position,
    pub last_change: Position,
    /// The size of the log since the store was made.
    pub bytes: i64,
    /// For each tracked space, a number since which it has not changed.
    pub written: [i64; TRACKED],
}

/// Keeps the order of positions in a signed column, also after 2038.
pub fn signed(position: Position) -> i64 {
    position.0 as i64 ^ i64::MIN
}

impl Mark {
    fn read(row: &Row) -> Self {
        let position = |column| Position((row.get::<usize, i64>(column) ^ i64::MIN) as u64);
        let number = row.get(0);
        Self {
            number,
            position: position(1),
            last_change: position(2),
            bytes: row.get(3),
            written: [number; TRACKED],
        }
    }

    /// Where the log starts, and the latest stored mark that is not past `position`.
    pub fn find(connection: &mut Connection, position: Position) -> Outcome<(Self, Self)> {
        let rows = connection.batch(&[step!(MARK_BEFORE, signed(position)), step!(START)])?;
        let start = rows[1].first().map(Self::read).unwrap_or_default();
        Ok((
            start,
            rows[0].first().map(Self::read).filter(|mark| mark.number > start.number).unwrap_or(start),
        ))
    }

    /// The last commit that is not past `position`, unless the horizon has left it behind.
    pub fn at(connection: &mut Connection, position: Position) -> Outcome<Option<Self>> {
        let (_, mut mark) = Self::find(connection, position)?;
        let (mut found, mut stop) = (None, Stop::More);
        while stop == Stop::More && mark.position <= position {
            found = Some(mark);
            let rows = connection.query(mark.commits_after())?;
            stop = mark
                .follow(&rows, |next, _| found = Some(*next).filter(|it| it.position <= position).or(found));
        }
        let horizon: i64 = connection.query(step!(HORIZON))?.first().map_or(0, |row| row.get(0));
        Ok(found.filter(|mark| stop != Stop::Trimmed && mark.number >= horizon))
    }

    pub fn commits_after(&self) -> Step<'static> {
        step!(COMMITS_AFTER, self.number)
    }

    pub fn settle(&self, before: Option<i64>) -> Step<'static> {
        step!(SETTLE, self.number, before)
    }

    /// Moves over the answer to [`Mark::commits_after`], up to the first hole, and shows `visit` each
    /// commit's mark and number of changes.
    pub fn follow(&mut self, rows: &[Row], mut visit: impl FnMut(&Self, i64)) -> Stop {
        for row in rows {
            let [number, seconds, changes, bytes, spaces] =
                [0_usize, 1, 2, 3, 4].map(|at| row.get::<_, i64>(at));
            if number != self.number + 1 {
                return if number < 0 { Stop::Trimmed } else { Stop::Hole { before: number } };
            }
            (self.number, self.bytes) = (number, self.bytes + bytes);
            if seconds != 0 {
                self.position = Position(self.position.0.max((seconds as u64) << 32) + changes.max(1) as u64);
            }
            if changes > 0 {
                self.last_change = self.position;
            }
            (0..TRACKED)
                .filter(|space| spaces >> space & 1 == 1)
                .for_each(|space| self.written[space] = number);
            visit(self, changes);
        }
        if rows.len() < PAGE { Stop::End } else { Stop::More }
    }
}

/// Why [`Mark::follow`] stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    End,
    More,
    Hole { before: i64 },
    Trimmed,
}

/// What this server knows of the log.
#[derive(Default)]
pub struct Log {
    known: Mutex<Known>,
    advanced: Condvar,
}

#[derive(Default)]
struct Known {
    head: Mark,
    /// That of the connections that the head was read on.
    epoch: Option<u64>,
    polled: Option<Instant>,
    /// How many snapshots use each number.
    pinned: BTreeMap<i64, usize>,
}

/// Keeps the versions that a snapshot sees from being swept.
pub struct Pin {
    log: Arc<Log>,
    pub mark: Mark,
    pub epoch: u64,
}

impl Drop for Pin {
    fn drop(&mut self) {
        let pinned = &mut self.log.known.lock().pinned;
        match pinned.get_mut(&self.mark.number) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = pinned.remove(&self.mark.number),
        }
    }
}

impl Log {
    pub fn head(&self) -> Mark {
        self.known.lock().head
    }

    /// Pins an earlier mark, or else the head.
    pub fn pin(self: &Arc<Self>, earlier: Option<Mark>) -> Pin {
        let known = &mut *self.known.lock();
        let mark = earlier.unwrap_or(known.head);
        *known.pinned.entry(mark.number).or_default() += 1;
        Pin { log: self.clone(), mark, epoch: known.epoch.unwrap_or(0) }
    }

    /// No snapshot of this server, present or future, is older.
    pub fn oldest(&self) -> i64 {
        let known = self.known.lock();
        known.pinned.keys().next().copied().unwrap_or(known.head.number)
    }

    /// Reads on to the head.
    pub fn refresh(&self, connection: &mut Connection) -> Outcome<Stop> {
        let known = self.known.lock();
        let mut trusted = (known.epoch == Some(connection.epoch)).then_some(known.head);
        drop(known);
        loop {
            let mut mark = match trusted {
                Some(mark) => mark,
                None => Mark::find(connection, Position(u64::MAX))?.1,
            };
            let rows = connection.query(mark.commits_after())?;
            match mark.follow(&rows, |_, _| {}) {
                Stop::More => trusted = Some(mark),
                Stop::Trimmed => trusted = None,
                stop => {
                    self.publish(mark, connection.epoch);
                    return Ok(stop);
                }
            }
        }
    }

    pub fn publish(&self, mark: Mark, epoch: u64) {
        let mut known = self.known.lock();
        if (Some(epoch), mark.number) > (known.epoch, known.head.number) {
            (known.head, known.epoch) = (mark, Some(epoch));
            self.advanced.notify_all();
        }
    }

    /// This server's commits wake the waiters. For those of others, one waiter polls on behalf of all.
    pub fn wait_for_change(&self, pool: &Pool, after: Position, until: Instant) -> Result<bool> {
        let mut known = self.known.lock();
        while known.head.last_change <= after && Instant::now() < until {
            match known.polled.filter(|polled| polled.elapsed() < POLL) {
                Some(polled) => _ = self.advanced.wait_until(&mut known, until.min(polled + POLL)),
                None => {
                    known.polled = Some(Instant::now());
                    drop(known);
                    pool.run(|connection| self.refresh(connection))?;
                    known = self.known.lock();
                }
            }
        }
        Ok(known.head.last_change > after)
    }
}
