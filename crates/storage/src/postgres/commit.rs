//! A commit: one PostgreSQL transaction in two round trips.
//!
//! The first locks the current rows of the written and guarded keys, and learns whether any is newer than
//! the snapshot. The second takes a number, writes, commits and settles. Since the number comes after the
//! locks, commits that meet on a row are numbered in the order in which they held it.

use std::borrow::Cow;

use tokio_postgres::Row;

use super::connection::{Connection, Fault, Outcome, Step, step};
use super::log::{Mark, Pin, Stop, TRACKED, signed};
use super::pool::unreachable;
use super::{Shared, changes, layout};
use crate::{Error, Position, Result, Totals, Transaction};

/// About what a row takes beside its data.
const ROW_BYTES: usize = 100;
const STATEMENT_BYTES: usize = 4 << 20;

/// The current rows of the keys in `$1` and `$2`.
macro_rules! current {
    ($lock:literal) => {
        concat!(
            " FROM unnest($1::bigint[], $2::bytea[]) WITH ORDINALITY AS wanted (space, key, nth), LATERAL (
                SELECT since, parts, value FROM entries
                WHERE space = wanted.space AND key = wanted.key AND until = 9223372036854775807 LIMIT 1 ",
            $lock,
            ") AS found"
        )
    };
}

const LOCK_WRITTEN: &str = concat!("SELECT since, nth, parts", current!("FOR UPDATE"));
const LOCK_GUARDED: &str = concat!("SELECT since, nth, parts", current!("FOR SHARE"));
const CHECK_SPACES: &str = "
    SELECT (SELECT coalesce(max(number), 0) FROM drops WHERE space = ANY($1)), horizon FROM meta WHERE one = 1";
const IMPATIENT: &str = "SET LOCAL lock_timeout = '250ms'";
/// A stream of shared locks can keep an exclusive one waiting for ever. An unsettled number stops the
/// stream, as each writer waits for it after its own commit.
const HOLD_OTHERS_BACK: &str = "INSERT INTO commits (number) VALUES (nextval('numbers'))";
const TAKE_NUMBER: &str = "
    INSERT INTO commits VALUES (nextval('numbers'), $1, $2, $3, $4, $5, $6, $7, $8) RETURNING number";
const KEEP_VERSIONS: &str = concat!(
    "INSERT INTO entries SELECT space, key, currval('numbers'), since, currval('numbers'), parts, value",
    current!(""),
    " WHERE value IS NOT NULL"
);
/// A key that had no row to lock may have got one since. Then `since` turns null, which fails the statement.
const WRITE: &str = "
    INSERT INTO entries
    SELECT space, key, 9223372036854775807, currval('numbers'), CASE WHEN value IS NULL THEN currval('numbers') END, parts, value
    FROM unnest($1::bigint[], $2::bytea[], $3::bigint[], $4::bytea[]) AS given (space, key, parts, value)
    ON CONFLICT (space, key, until) DO UPDATE SET since = CASE WHEN entries.since <= $5 THEN excluded.since END,
        expires = excluded.expires, parts = excluded.parts, value = excluded.value";
const DROP: &str = "INSERT INTO drops SELECT unnest($1::bigint[]), currval('numbers')";
const ADJUST: &str = "
    INSERT INTO totals SELECT space, currval('numbers'), entries, bytes
    FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS given (space, entries, bytes)";
const RECORD: &str = "
    INSERT INTO changes SELECT currval('numbers'), ordinal, part, data
    FROM unnest($1::bigint[], $2::bigint[], $3::bytea[]) AS given (ordinal, part, data)";

/// A key that the transaction writes or guards.
struct Claim<'a> {
    space: i64,
    row_key: Vec<u8>,
    written: bool,
    /// `None` deletes.
    payload: Option<Cow<'a, [u8]>>,
}

/// A row of `entries` on its way.
struct Version<'a> {
    space: i64,
    key: Cow<'a, [u8]>,
    parts: i64,
    value: Option<&'a [u8]>,
}

pub struct Commit<'a> {
    shared: &'a Shared,
    txn: &'a Transaction,
    origin: &'a Pin,
    /// By space, so that all commits lock in much the same order.
    claims: Vec<Claim<'a>>,
    changes: Vec<Vec<u8>>,
}

fn column<'a, R, T>(rows: &'a [R], field: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}

/// Cuts rows into the shares of several statements.
fn shares<R>(rows: &[R], size: impl Fn(&R) -> usize) -> Vec<&[R]> {
    let mut bytes = 0;
    let is_full = |row: &R| {
        bytes = if bytes > STATEMENT_BYTES { 0 } else { bytes } + size(row) + ROW_BYTES;
        bytes > STATEMENT_BYTES
    };
    rows.split_inclusive(is_full).collect()
}

fn lock<'a>(run: &'a [Claim]) -> Step<'a> {
    let sql = if run[0].written { LOCK_WRITTEN } else { LOCK_GUARDED };
    step!(sql, column(run, |claim| claim.space), column(run, |claim| &claim.row_key[..]))
}

impl<'a> Commit<'a> {
    /// `txn` has no copies.
    pub fn new(shared: &'a Shared, txn: &'a Transaction, origin: &'a Pin) -> Self {
        let mut claims = Vec::new();
        for edit in txn.edits() {
            let claim = |key: &[u8], written, payload| Claim {
                space: edit.space as i64,
                row_key: layout::row_key(key),
                written,
                payload,
            };
            let guards = edit.guards.entries().filter(|(key, _)| edit.writes.find(key).is_none());
            claims.extend(guards.map(|(key, _)| claim(key, false, None)));
            for (key, value) in edit.writes.entries() {
                claims.push(claim(key, true, value.bytes().map(|value| layout::payload(key, value))));
            }
        }
        Self { shared, txn, origin, claims, changes: txn.recorded().map(changes::encode).collect() }
    }

    pub fn run(&self) -> Result<Position> {
        let (mut attempts, mut in_doubt) = (0, false);
        let outcome = self.shared.pool.run(|connection| {
            // After a failover, ids that the transaction took from the old primary may be given out again.
            if in_doubt || connection.epoch != self.origin.epoch {
                return Err(Error::Conflict.into());
            }
            attempts += 1;
            let outcome = self.attempt(connection, attempts > 1, &mut in_doubt);
            if matches!(outcome, Err(Fault::Raced | Fault::Failed(_))) {
                connection.script("ROLLBACK")?;
            }
            outcome
        });
        let unknown = || unreachable("the connection broke during a commit, which may have succeeded");
        outcome.map_err(|error| if in_doubt { unknown() } else { error })
    }

    fn attempt(&self, connection: &mut Connection, insists: bool, in_doubt: &mut bool) -> Outcome<Position> {
        let runs: Vec<_> = self.claims.chunk_by(|one, other| one.written == other.written).collect();
        let mut steps = vec![step!("BEGIN"), step!(if insists { HOLD_OTHERS_BACK } else { IMPATIENT })];
        steps.extend(runs.iter().map(|run| lock(run)));
        let locked = self.check(connection, steps)?.split_off(2);
        let mut head = self.shared.log.head();
        if self.txn.is_empty() {
            return connection.script("ROLLBACK").map(|()| head.position);
        }

        let (versions, replaces) = versions(&runs, &locked);
        let (mut steps, mut number) = (vec![self.take_number(&head)], None);
        // An absent key cannot be locked, so its guard waits for every earlier commit and looks again.
        if runs.iter().zip(&locked).any(|(run, rows)| !run[0].written && rows.len() < run.len()) {
            number = Some(connection.batch(&std::mem::take(&mut steps))?[0][0].get(0));
            let guards = runs.iter().filter(|run| !run[0].written).map(|run| lock(run));
            self.check(connection, std::iter::once(head.settle(number)).chain(guards).collect())?;
        }
        self.write(&versions, replaces, &mut steps);
        steps.push(step!("COMMIT"));
        let committed = steps.len();
        steps.extend([head.settle(None), head.commits_after()]);

        *in_doubt = true;
        let mut answers = connection.try_each(&steps)?;
        let after = answers.split_off(committed);
        let written: Outcome<Vec<_>> = answers.into_iter().collect();
        *in_doubt = matches!(written, Ok(_) | Err(Fault::Lost(_)));
        let number = written.map(|rows| number.unwrap_or_else(|| rows[0][0].get(0)))?;
        let mut rows = after.into_iter().last().transpose()?.unwrap_or_default();
        let mut position = None;
        loop {
            let stop = head.follow(&rows, |mark, _| {
                position = position.or((mark.number == number).then_some(mark.position))
            });
            self.shared.log.publish(head, connection.epoch);
            match position {
                Some(position) => return Ok(position),
                None if matches!(stop, Stop::Trimmed | Stop::End) => return Err(Fault::Raced),
                None => {
                    rows =
                        connection.batch(&[head.settle(Some(number)), head.commits_after()])?.swap_remove(1)
                }
            }
        }
    }

    /// Runs steps whose rows each start with the number of a commit, which the snapshot must include.
    fn check<'s>(&self, connection: &mut Connection, mut steps: Vec<Step<'s>>) -> Outcome<Vec<Vec<Row>>> {
        let edits = self.txn.edits().iter();
        let relied_on =
            edits.filter(|edit| !edit.guards.is_empty() || !edit.replaces() && !edit.writes.is_empty());
        steps.push(step!(CHECK_SPACES, relied_on.map(|edit| edit.space as i64).collect::<Vec<_>>()));
        let (answers, seen) = (connection.batch(&steps)?, self.origin.mark.number);
        if answers[steps.len() - 1].iter().any(|meta| meta.get::<_, i64>(1) > seen) {
            return Err(Error::SnapshotExpired.into());
        }
        let newest = answers.iter().flatten().map(|row| row.get::<_, i64>(0)).max().unwrap_or(0);
        if newest > seen {
            // The next snapshot must see the winner, even if its server died before it had settled.
            connection.batch(&[
                step!("ROLLBACK"),
                self.shared.log.head().settle(Some(newest)),
                step!("BEGIN"),
            ])?;
            return Err(Error::Conflict.into());
        }
        Ok(answers)
    }

    fn take_number(&self, head: &Mark) -> Step<'static> {
        let bytes = ROW_BYTES + self.changes.iter().map(|data| ROW_BYTES + data.len()).sum::<usize>();
        let tracked =
            self.txn.edits().iter().filter(|edit| edit.space < TRACKED as u64 && !edit.changes_nothing());
        step!(
            TAKE_NUMBER,
            (Position::now().0 >> 32).max(1) as i64,
            self.changes.len() as i64,
            bytes as i64,
            tracked.map(|edit| 1_i64 << edit.space).sum::<i64>(),
            head.number,
            signed(head.position),
            signed(head.last_change),
            head.bytes,
        )
    }

    fn write<'s>(&'s self, versions: &'s [Version], replaces: bool, steps: &mut Vec<Step<'s>>) {
        for share in shares(versions, |row| row.key.len() + row.value.map_or(0, <[u8]>::len)) {
            let (spaces, keys) = (column(share, |row| row.space), column(share, |row| &row.key[..]));
            if replaces {
                steps.push(step!(KEEP_VERSIONS, spaces.clone(), keys.clone()));
            }
            let (parts, values) = (column(share, |row| row.parts), column(share, |row| row.value));
            steps.push(step!(WRITE, spaces, keys, parts, values, self.origin.mark.number));
        }
        let edits = || self.txn.edits().iter();
        let dropped: Vec<_> = edits().filter(|edit| edit.replaces()).map(|edit| edit.space as i64).collect();
        if !dropped.is_empty() {
            steps.push(step!(DROP, dropped));
        }
        let adjusted: Vec<_> = edits().filter(|edit| edit.totals != Totals::default()).collect();
        if !adjusted.is_empty() {
            let (entries, bytes) =
                (column(&adjusted, |it| it.totals.entries), column(&adjusted, |it| it.totals.bytes));
            steps.push(step!(ADJUST, column(&adjusted, |edit| edit.space as i64), entries, bytes));
        }
        let mut parts: Vec<(i64, i64, &[u8])> = Vec::new();
        for (ordinal, data) in (0..).zip(&self.changes) {
            parts.extend((0..).zip(data.chunks(layout::PART)).map(|(part, data)| (ordinal, part, data)));
        }
        for share in shares(&parts, |row| row.2.len()) {
            steps.push(step!(
                RECORD,
                column(share, |row| row.0),
                column(share, |row| row.1),
                column(share, |row| row.2)
            ));
        }
    }
}

/// The rows to write, and whether any takes the place of another. The parts that a shorter value no longer
/// needs are deleted.
fn versions<'a>(runs: &[&'a [Claim]], locked: &[Vec<Row>]) -> (Vec<Version<'a>>, bool) {
    let (mut versions, mut replaces) = (Vec::new(), false);
    for (run, rows) in runs.iter().zip(locked).filter(|(run, _)| run[0].written) {
        let mut old_parts = vec![0_i64; run.len()];
        rows.iter().for_each(|row| old_parts[row.get::<_, i64>(1) as usize - 1] = row.get(2));
        replaces |= !rows.is_empty();
        for (claim, old_parts) in run.iter().zip(old_parts) {
            let (space, payload) = (claim.space, claim.payload.as_deref());
            let mut pieces = payload.unwrap_or_default().chunks(layout::PART);
            let value = payload.map(|_| pieces.next().unwrap_or_default());
            let parts = pieces.len() as i64;
            versions.push(Version { space, key: claim.row_key[..].into(), parts, value });
            for part in 1..=parts.max(old_parts) {
                let key = layout::part_key(&claim.row_key, part).into();
                versions.push(Version { space, key, parts: 0, value: pieces.next() });
            }
        }
    }
    (versions, replaces)
}
