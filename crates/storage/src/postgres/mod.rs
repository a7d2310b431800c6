//! The store in PostgreSQL, which any number of servers can share. `docs/scaling.md` gives an overview,
//! and `schema.sql` the tables.
//!
//! Rows carry the numbers of the commits that made and replaced them, so a snapshot ([`view`]) is only a
//! number. [`log`] orders the commits, [`commit`] finds conflicts with row locks, and [`sweep`] deletes what
//! no snapshot sees.

mod changes;
mod commit;
mod connection;
mod import;
mod layout;
mod log;
mod pool;
mod sweep;
mod tls;
mod url;
mod view;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::warn;

use crate::{
    Change, Error, OnDurable, Options, Position, Result, Snapshot, Space, Statistics, Store, Transaction,
};
use commit::Commit;
use connection::{Connection, Fault, Outcome, step};
pub use import::import;
use log::{Log, Mark, signed};
use pool::Pool;
pub use url::Url;
use view::View;

const FORMAT: i64 = 1;
const DEFAULT_OPLOG_BYTES: u64 = 1 << 30;
/// The step of the sequence `ids`.
const MAX_ALLOCATION: u64 = 1024;
const SWEEP_PAUSE: Duration = Duration::from_secs(1);

/// Opens the store that a URL names. Its tables are created if need be.
pub fn connect(url: &Url, options: Options) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(Postgres::open(url, &options)?))
}

struct Postgres {
    shared: Arc<Shared>,
    /// Dropping it stops the sweeper.
    running: Mutex<Option<mpsc::Sender<()>>>,
    commits: AtomicU64,
    conflicts: AtomicU64,
}

/// What the store shares with its snapshots and its sweeper.
struct Shared {
    pool: Pool,
    log: Arc<Log>,
    cache: view::Cache,
    /// Names this server's lease.
    id: i64,
    history_bytes: i64,
    history_start: Mutex<Mark>,
    /// The horizon up to which nothing is left to sweep.
    swept: AtomicI64,
}

impl Postgres {
    fn open(url: &Url, options: &Options) -> Result<Self> {
        let shared = Arc::new(Shared {
            pool: Pool::open(url)?,
            log: Arc::default(),
            cache: view::Cache::default(),
            id: fastrand::i64(..),
            history_bytes: options.oplog_bytes.unwrap_or(DEFAULT_OPLOG_BYTES) as i64,
            history_start: Mutex::default(),
            swept: AtomicI64::new(-1),
        });
        shared.pool.run(|connection| prepare_schema(connection, &url.schema))?;
        shared.sweep()?;
        let ((running, stopped), sweeper) = (mpsc::channel(), shared.clone());
        let sweep = move || {
            let mut pause = SWEEP_PAUSE;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let outcome = sweeper.sweep();
                pause = if outcome == Ok(true) { Duration::ZERO } else { SWEEP_PAUSE };
                // The pool has logged an outage already.
                if let Some(error) = outcome.err().filter(|error| !matches!(error, Error::Unavailable(_))) {
                    warn!(target: "storage", %error, "Failed to sweep old rows");
                }
            }
        };
        let spawned = thread::Builder::new().name("pulkdb-sweep".into()).spawn(sweep);
        spawned.map_err(|error| Error::Io(format!("cannot start a thread: {error}")))?;
        Ok(Self { shared, running: Mutex::new(Some(running)), commits: 0.into(), conflicts: 0.into() })
    }
}

fn prepare_schema(connection: &mut Connection, schema: &str) -> Outcome<()> {
    const FIND: &str = "
        SELECT EXISTS (SELECT 1 FROM pg_namespace WHERE nspname = $1::text),
            EXISTS (SELECT 1 FROM pg_tables WHERE schemaname = $1::text AND tablename = 'meta')";
    let find = |connection: &mut Connection| -> Outcome<(bool, bool)> {
        let found = connection.query(step!(FIND, schema))?;
        Ok((found[0].get(0), found[0].get(1)))
    };
    if let (has_schema, false) = find(connection)? {
        let create = if has_schema { String::new() } else { format!("CREATE SCHEMA \"{schema}\";") };
        let (tables, now, never) = (include_str!("schema.sql"), signed(Position::now()), signed(Position(0)));
        let meta = format!("INSERT INTO meta VALUES (1, {FORMAT}, true, 0, 0, {now}, '{never}', 0)");
        match connection.script(&format!("{create}{tables}{meta}")) {
            // Another server was quicker.
            Err(Fault::Failed(_)) if find(connection)?.1 => {}
            outcome => outcome?,
        }
    }
    let meta = connection.query(step!("SELECT format, ready FROM meta WHERE one = 1"))?;
    let problem = match meta.first().map(|row| (row.get::<_, i64>(0), row.get::<_, bool>(1))) {
        Some((FORMAT, true)) => return Ok(()),
        Some((FORMAT, false)) => "holds an unfinished copy: wait for it, or drop the schema and copy again",
        _ => "was written by another version of pulkdb: run that version",
    };
    Err(Error::Open(format!("the schema {schema} {problem}")).into())
}

impl Store for Postgres {
    fn name(&self) -> &'static str {
        "postgres"
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn snapshot(&self) -> Result<Arc<dyn Snapshot>> {
        Ok(Arc::new(View::latest(&self.shared)?))
    }

    fn snapshot_at(&self, position: Position) -> Result<Option<Arc<dyn Snapshot>>> {
        let mark = self.shared.pool.run(|connection| Mark::at(connection, position))?;
        Ok(mark.map(|mark| Arc::new(View::new(&self.shared, self.shared.log.pin(Some(mark)))) as _))
    }

    fn commit(&self, txn: &Transaction) -> Result<Position> {
        let origin: &View = (&**txn.snapshot() as &dyn Any)
            .downcast_ref()
            .ok_or_else(|| Error::Unavailable("the transaction did not start from this store".into()))?;
        let outcome = Commit::new(&self.shared, &*txn.without_copies()?, &origin.pin).run();
        self.commits.fetch_add(outcome.is_ok().into(), Relaxed);
        self.conflicts.fetch_add((outcome == Err(Error::Conflict)).into(), Relaxed);
        outcome
    }

    /// Asks the sequence every time, so that a client's inserts keep their order whichever servers it uses.
    fn allocate(&self, count: u64) -> Result<u64> {
        if count > MAX_ALLOCATION {
            return Err(Error::Io(format!("cannot take more than {MAX_ALLOCATION} ids at a time")));
        }
        Ok(self.shared.pool.query(step!("SELECT nextval('ids')"))?[0].get::<_, i64>(0) as u64)
    }

    /// A commit returns only when PostgreSQL has acknowledged it.
    fn when_durable(&self, _: Position, done: OnDurable) {
        done(Ok(()));
    }

    fn changes(&self, after: Position, limit: usize) -> Result<Vec<Change>> {
        let head = self.shared.log.head();
        if after >= head.last_change {
            return Ok(Vec::new());
        }
        self.shared.pool.run(|connection| changes::read(connection, after, limit, head.number))
    }

    fn wait_for_change(&self, after: Position, until: Instant) -> Result<bool> {
        self.shared.log.wait_for_change(&self.shared.pool, after, until)
    }

    fn space_usage(&self, space: Space) -> Result<u64> {
        View::latest(&self.shared)?.usage(space)
    }

    fn statistics(&self) -> Statistics {
        let start = *self.shared.history_start.lock();
        Statistics {
            commits: self.commits.load(Relaxed),
            conflicts: self.conflicts.load(Relaxed),
            log_bytes: (self.shared.log.head().bytes - start.bytes).max(0) as u64,
            history_start: start.last_change,
            ..Statistics::default()
        }
    }

    fn checkpoint(&self) -> Result<()> {
        while self.shared.sweep()? {}
        Ok(())
    }

    fn close(&self) -> Result<()> {
        if self.running.lock().take().is_some() {
            // A lease that stays behind expires.
            _ = self.shared.pool.lend(|connection| connection.query(step!(sweep::RESIGN, self.shared.id)));
            self.shared.pool.close();
        }
        Ok(())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = self.close();
    }
}
