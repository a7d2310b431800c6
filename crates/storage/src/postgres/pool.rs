//! The connections of one server. Each is lent for a few round trips, never for a snapshot's life.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_postgres::Row;
use tracing::{info, warn};

use super::Url;
use super::connection::{Connection, Fault, Outcome, Step};
use super::tls::Tls;
use crate::local::closed;
use crate::{Error, Result};

/// How long after an outage began calls still wait for its end. Drivers retry only once, and at once.
const GRACE: Duration = Duration::from_secs(10);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// Races after which a call gives up.
const MAX_RACES: u32 = 16;

pub struct Pool {
    url: Url,
    tls: Tls,
    reactor: Handle,
    state: Mutex<State>,
    returned: Condvar,
}

#[derive(Default)]
struct State {
    /// `None` once closed.
    runtime: Option<Runtime>,
    idle: Vec<Connection>,
    lent: usize,
    /// Rises when a connection is lost, since the next may lead to another machine.
    epoch: u64,
    outage_began: Option<Instant>,
}

/// A place in the pool, given back even by a panic.
struct Loan<'a>(&'a Pool);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.state.lock().lent -= 1;
        self.0.returned.notify_one();
    }
}

pub fn unreachable(cause: &str) -> Error {
    Error::Unavailable(format!("PostgreSQL is out of reach: {cause}"))
}

impl Pool {
    /// Fails at once if no connection can be made.
    pub fn open(url: &Url) -> Result<Self> {
        let tls = Tls::new(url)?;
        let runtime =
            Builder::new_multi_thread().worker_threads(1).thread_name("pulkdb-postgres").enable_all().build();
        let runtime = runtime.map_err(|error| Error::Io(format!("cannot start a thread: {error}")))?;
        let reactor = runtime.handle().clone();
        let state = Mutex::new(State { runtime: Some(runtime), ..State::default() });
        let pool = Self { url: url.clone(), tls, reactor, state, returned: Condvar::new() };
        match pool.connect(0) {
            Ok(connection) => pool.state.lock().idle.push(connection),
            Err(Fault::Lost(cause)) => {
                return Err(Error::Open(format!(
                    "cannot connect to PostgreSQL: {cause}; check the storage URL"
                )));
            }
            Err(Fault::Raced) => {}
            Err(Fault::Failed(error)) => return Err(error),
        }
        Ok(pool)
    }

    /// Runs `work`, and runs it again if it loses a race or its connection.
    pub fn run<T>(&self, mut work: impl FnMut(&mut Connection) -> Outcome<T>) -> Result<T> {
        let (mut races, mut losses, started) = (0, 0, Instant::now());
        loop {
            match self.lend(&mut work) {
                Ok(output) => return Ok(output),
                Err(Fault::Failed(error)) => return Err(error),
                Err(Fault::Raced) if races == MAX_RACES => return Err(Error::Conflict),
                Err(Fault::Raced) => races += 1,
                Err(Fault::Lost(cause)) => {
                    let began = *self.state.lock().outage_began.get_or_insert_with(|| {
                        warn!(target: "storage", cause, "Lost the connection to PostgreSQL");
                        Instant::now()
                    });
                    if losses > 0 && began.min(started).elapsed() > GRACE {
                        return Err(unreachable(&cause));
                    }
                    std::thread::sleep(RECONNECT_PAUSE * losses.min(1));
                    losses += 1;
                }
            }
        }
    }

    /// The rows of one statement that is safe to repeat.
    pub fn query(&self, step: Step) -> Result<Vec<Row>> {
        self.run(|connection| Ok(connection.batch(std::slice::from_ref(&step))?.swap_remove(0)))
    }

    pub fn lend<T>(&self, work: impl FnOnce(&mut Connection) -> Outcome<T>) -> Outcome<T> {
        let mut state = self.state.lock();
        self.returned
            .wait_while(&mut state, |state| state.lent >= self.url.pool_size && state.runtime.is_some());
        if state.runtime.is_none() {
            return Err(closed().into());
        }
        state.lent += 1;
        let (idle, epoch) = (state.idle.pop(), state.epoch);
        drop(state);
        let _loan = Loan(self);
        let mut connection = idle.map_or_else(|| self.connect(epoch), Ok)?;
        let outcome = work(&mut connection);
        let mut state = self.state.lock();
        if connection.epoch == state.epoch {
            if matches!(outcome, Err(Fault::Lost(_))) {
                state.epoch += 1;
                state.idle.clear();
            } else {
                state.idle.push(connection);
                if state.outage_began.take().is_some() {
                    info!(target: "storage", "Connected to PostgreSQL again");
                }
            }
        }
        outcome
    }

    fn connect(&self, epoch: u64) -> Outcome<Connection> {
        let (sender, receiver) = mpsc::channel();
        let opening = Connection::open(self.url.clone(), self.tls.clone(), epoch);
        self.reactor.spawn(async move { _ = sender.send(opening.await) });
        let mut connection = receiver.recv().map_err(|_| closed())??;
        connection.configure(&self.url.schema)?;
        Ok(connection)
    }

    /// Fails the calls under way and all later ones.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.epoch += 1;
        state.idle.clear();
        if let Some(runtime) = state.runtime.take() {
            runtime.shutdown_background();
        }
        self.returned.notify_all();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.close();
    }
}
