//! Starting and stopping a server.

use std::fmt;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use pulkdb_storage::{Options, Store};
use pulkdb_wire::Message;
use tokio::runtime::Runtime;
use tracing::{info, warn};

use crate::client::Client;
use crate::config::{Config, Storage};
use crate::dispatch::{self, Reply};
use crate::monitoring::prometheus;
use crate::net::{self, Sockets};
use crate::parameters::Parameters;
use crate::state::State;
use crate::{MONGODB_VERSION, VERSION, seed, topology};

/// How long a shutdown waits for operations that it has killed.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(2);

/// A running server. Dropping it shuts it down.
///
/// It has threads of its own, so it works the same inside and outside an async runtime.
pub struct Server {
    uri: String,
    port: u16,
    stopper: Stopper,
    supervisor: Option<JoinHandle<io::Result<()>>>,
}

/// A server that holds its port and its store, and does not accept connections yet.
pub struct OpenedServer {
    state: Arc<State>,
    sockets: Sockets,
    stop_requests: mpsc::Receiver<()>,
}

/// Asks a server to shut down, from any thread.
#[derive(Clone)]
pub struct Stopper(mpsc::Sender<()>);

/// Why a server did not start, in one line that says what to do.
#[derive(Debug)]
pub enum StartError {
    Config(String),
    Listen(String),
    Storage(String),
}

impl Server {
    /// Returns once clients can connect.
    pub fn start(config: Config) -> Result<Self, StartError> {
        Self::open(config)?.listen()
    }

    /// The first half of [`Server::start`], for a program with work to do before clients arrive.
    pub fn open(config: Config) -> Result<OpenedServer, StartError> {
        let parameters = Parameters::new(&config.parameters).map_err(StartError::Config)?;
        if config.replica_set.as_ref().is_some_and(String::is_empty) {
            return Err(StartError::Config("the name of the replica set is empty".into()));
        }
        // The port comes first, so that a busy one leaves no data directory behind.
        let sockets = Sockets::bind(&config)?;
        let store = open_store(&config).map_err(|error| StartError::Storage(error.to_string()))?;
        let (stopper, stop_requests) = mpsc::channel();
        let state = State::new(config, parameters, store, sockets.address(), Stopper(stopper))
            .map_err(|error| StartError::Storage(error.to_string()))?;
        let state = Arc::new(state);
        if let Err(error) = seed::prepare(&state) {
            // The seed's error is the one to report.
            let _ = state.store.close();
            return Err(error);
        }
        Ok(OpenedServer { state, sockets, stop_requests })
    }

    /// A connection string for any MongoDB driver.
    pub fn uri(&self) -> &str {
        &self.uri
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Blocks until a [`Stopper`] or the `shutdown` command has stopped the server.
    pub fn wait(mut self) -> io::Result<()> {
        self.join()
    }

    /// Like dropping the server, but reports a failure to close the store.
    pub fn shutdown(self) -> io::Result<()> {
        self.stopper.stop();
        self.wait()
    }

    fn join(&mut self) -> io::Result<()> {
        let Some(supervisor) = self.supervisor.take() else { return Ok(()) };
        supervisor.join().map_err(|_| io::Error::other("the shutdown panicked"))?
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopper.stop();
        if let Err(error) = self.join() {
            warn!(target: "control", %error, "Failed to close the store");
        }
    }
}

impl OpenedServer {
    pub fn stopper(&self) -> Stopper {
        self.state.stopper.clone()
    }

    /// Runs a command on this thread, with no socket between. It is for the fuzzer.
    #[doc(hidden)]
    pub fn answer(&self, message: &Message) -> Reply {
        dispatch::run(&self.state, &Arc::new(Client::new(0, -1, None)), message)
    }

    pub fn listen(self) -> Result<Server, StartError> {
        let Self { state, sockets, stop_requests } = self;
        let no_threads = |error| StartError::Listen(format!("cannot start threads: {error}"));
        let (uri, port, stopper) = (sockets.uri(&state.config), sockets.port(), state.stopper.clone());
        let runtime = net::runtime().map_err(no_threads)?;
        let handle = runtime.handle().clone();
        let supervisor = thread::Builder::new()
            .name("shutdown".into())
            .spawn({
                let state = state.clone();
                move || {
                    let _ = stop_requests.recv();
                    shut_down(&state, runtime)
                }
            })
            .map_err(no_threads)?;
        let server = Server { uri, port, stopper, supervisor: Some(supervisor) };

        let storage = state.store.name();
        info!(target: "control", pulkdb = VERSION, version = MONGODB_VERSION, pid = std::process::id(), storage, "Starting");
        for warning in state.startup_warnings() {
            warn!(target: "control", "{warning}");
        }
        sockets.serve(&state, &handle)?;
        if let Some(port) = state.config.metrics_port {
            prometheus::start(&state, port, &handle).map_err(|error| {
                StartError::Listen(format!(
                    "cannot serve metrics on port {port}: {error}; pick another --metricsPort"
                ))
            })?;
        }
        handle.spawn(crate::housekeeping::run(state.clone()));
        // Test harnesses wait for this phrase, and count the lines that have it.
        let ssl = if state.config.tls.is_some() { "on" } else { "off" };
        info!(target: "network", port, ssl, uri = server.uri, "Waiting for connections");
        if state.topology.config().is_some() {
            topology::announce_primary();
        }
        Ok(server)
    }
}

impl Stopper {
    /// Returns at once; [`Server::wait`] returns when it is done.
    pub fn stop(&self) {
        // Nobody listens once the server has stopped.
        let _ = self.0.send(());
    }
}

fn open_store(config: &Config) -> pulkdb_storage::Result<Arc<dyn Store>> {
    let options = Options {
        cache_bytes: config.store_memory(),
        fills_cache: config.cache_size.is_some(),
        oplog_bytes: config.oplog_size,
    };
    match &config.storage {
        Storage::Memory => Ok(pulkdb_storage::memory(options)),
        Storage::Directory(directory) => pulkdb_storage::open(directory, options),
        Storage::Postgres(url) => pulkdb_storage::postgres::connect(url, options),
    }
}

fn shut_down(state: &State, runtime: Runtime) -> io::Result<()> {
    info!(target: "control", "Shutting down");
    state.clients.interrupt_for_shutdown();
    // Closing the store also wakes the operations that wait on it.
    let closed = state.store.close();
    runtime.shutdown_timeout(SHUTDOWN_PATIENCE);
    closed.map_err(io::Error::other)
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Config(message) | Self::Listen(message) | Self::Storage(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for StartError {}
