//! Copying a data directory into an empty store.

use std::any::Any;
use std::path::Path;

use super::connection::step;
use super::log::Mark;
use super::sweep::start_log_at;
use super::{Postgres, Url};
use crate::local::State;
use crate::{Direction, EVERYTHING, Error, Options, Result, Snapshot, Space, Store, Transaction};

const COMMIT_BYTES: usize = 2 << 20;

const BEGIN: &str = "
    UPDATE meta SET ready = false WHERE one = 1 AND ready AND base = 0 AND NOT EXISTS (SELECT 1 FROM commits)
        AND NOT EXISTS (SELECT 1 FROM leases WHERE server <> $1 AND renewed > now() - interval '60 seconds')
    RETURNING 1";
const SKIP_IDS: &str = "SELECT setval('ids', $1)";
const FINISH: &str = "UPDATE meta SET ready = true WHERE one = 1";

/// Copies everything but the history of changes from a directory that no server has open, and counts the
/// entries. No server starts on the copy until it is complete.
pub fn import(directory: &Path, url: &Url) -> Result<u64> {
    crate::disk::ensure_data_directory(directory)?;
    let source = crate::open(directory, Options::default())?;
    let target = Postgres::open(url, &Options::default())?;
    let (shared, snapshot) = (&target.shared, source.snapshot()?);
    if shared.pool.query(step!(BEGIN, shared.id))?.is_empty() {
        return Err(Error::Open(format!(
            "the schema {} is in use or holds data: name a new one with ?schema= in the storage URL",
            url.schema
        )));
    }
    shared.pool.query(step!(SKIP_IDS, source.allocate(1)? as i64))?;
    let state: &State = (&*snapshot as &dyn Any).downcast_ref().expect("a directory's snapshot is a state");
    let mut entries = 0;
    for (space, _) in state.spaces.entries() {
        entries += copy_space(state, space, &target)?;
    }
    // A resume token from before the move must be refused, not taken for the start of history.
    let head = shared.log.head();
    let start = Mark { last_change: head.position, ..head };
    shared.pool.run(|connection| start_log_at(connection, &start))?;
    shared.pool.query(step!(FINISH))?;
    source.close().map(|()| entries)
}

fn copy_space(source: &dyn Snapshot, space: Space, target: &dyn Store) -> Result<u64> {
    let (mut txn, mut entries, mut outcome) = (Transaction::new(target.snapshot()?), 0, Ok(()));
    source.scan(space, EVERYTHING, Direction::Forward, &mut |key, value| {
        txn.put(space, key, value);
        entries += 1;
        if txn.size() >= COMMIT_BYTES {
            outcome =
                target.commit(&txn).and_then(|_| target.snapshot()).map(|next| txn = Transaction::new(next));
        }
        outcome.is_ok()
    })?;
    outcome?;
    let totals = source.totals(space)?;
    txn.adjust_totals(space, totals.entries, totals.bytes);
    target.commit(&txn).map(|_| entries)
}
