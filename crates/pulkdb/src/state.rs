//! What all connections of one server share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use pulkdb_engine::{Engine, storage_error};
use pulkdb_storage::{Snapshot, Space, Store, Transaction};
use pulkdb_value::{Context, Document, Pool, Result};

use crate::client::Clients;
use crate::config::{Config, Storage};
use crate::fail_points::FailPoints;
use crate::monitoring::counters::Counters;
use crate::monitoring::profiler::Profiler;
use crate::net::Intake;
use crate::parameters::{Parameter, Parameters};
use crate::server::Stopper;
use crate::sessions::Sessions;
use crate::topology::Topology;

/// The fixed space of the store that holds the server's own settings, a document each.
const SETTINGS: Space = 1000;

pub struct State {
    pub config: Config,
    pub parameters: Parameters,
    pub store: Arc<dyn Store>,
    pub engine: Arc<Engine>,
    /// The memory of the operations under way, their messages and their cursors.
    pub pool: Arc<Pool>,
    pub intake: Intake,
    pub clients: Clients,
    /// The id of the client that sent the latest request.
    pub last_client: AtomicU64,
    pub sessions: Sessions,
    pub counters: Counters,
    pub profiler: Profiler,
    pub fail_points: FailPoints,
    pub topology: Topology,
    /// The first address listened on. `None` if there are only Unix sockets.
    pub address: Option<SocketAddr>,
    pub started: Instant,
    pub stopper: Stopper,
    /// Whether `setDefaultRWConcern` has made writes wait for the disk.
    pub durable_by_default: AtomicBool,
}

impl State {
    pub(crate) fn new(
        config: Config,
        parameters: Parameters,
        store: Arc<dyn Store>,
        address: Option<SocketAddr>,
        stopper: Stopper,
    ) -> Result<Self> {
        let engine = Engine::new(store.clone());
        engine.working_memory.store(config.working_memory(), Relaxed);
        if let Storage::Directory(directory) = &config.storage {
            engine.spill_directory.get_or_init(|| directory.clone());
        }
        let pool = Pool::new(config.pool_memory());
        let state = Self {
            intake: Intake::new(&pool, config.pool_memory() / 2),
            pool,
            topology: Topology::new(config.replica_set.clone()),
            clients: Clients::default(),
            last_client: AtomicU64::new(0),
            sessions: Sessions::default(),
            counters: Counters::default(),
            profiler: Profiler::new(config.slow_threshold),
            fail_points: FailPoints::default(),
            engine,
            started: Instant::now(),
            durable_by_default: AtomicBool::new(false),
            config,
            parameters,
            store,
            address,
            stopper,
        };
        state.apply_parameters();
        crate::commands::restore_settings(&state)?;
        Ok(state)
    }

    /// Passes on the parameters that other layers obey.
    pub fn apply_parameters(&self) {
        self.engine.forbids_scans.store(self.parameters.is_on(Parameter::NoTableScan), Relaxed);
    }

    /// The position of the latest commit, as a BSON timestamp.
    pub fn cluster_time(&self) -> Result<u64> {
        Ok(self.store.snapshot().map_err(storage_error)?.position().0)
    }

    pub fn port(&self) -> u16 {
        self.address.map_or(self.config.port, |address| address.port())
    }

    /// `machine:port`, as diagnostics name the server.
    pub fn host_name(&self) -> String {
        format!("{}:{}", crate::host::kernel().host_name, self.port())
    }

    pub fn setting(&self, name: &str) -> Result<Option<Document>> {
        read_setting(&*self.store.snapshot().map_err(storage_error)?, name)
    }

    /// Replaces a setting by what `change` makes of it, atomically.
    pub fn change_setting(
        &self,
        name: &str,
        cx: &Context,
        change: impl Fn(Option<Document>) -> Result<Document>,
    ) -> Result<Document> {
        loop {
            cx.check_now()?;
            let mut txn = Transaction::new(self.store.snapshot().map_err(storage_error)?);
            let setting = change(read_setting(&txn, name)?)?;
            txn.put(SETTINGS, name.as_bytes(), setting.as_bytes());
            match self.store.commit(&txn) {
                Err(pulkdb_storage::Error::Conflict) => {}
                result => return result.map(|_| setting).map_err(storage_error),
            }
        }
    }

    pub fn startup_warnings(&self) -> impl Iterator<Item = &'static str> {
        let exposed = !self.config.auth && self.address.is_some_and(|address| !address.ip().is_loopback());
        exposed
            .then_some("Access control is off and other machines can connect; anyone may read and write")
            .into_iter()
    }
}

fn read_setting(snapshot: &dyn Snapshot, name: &str) -> Result<Option<Document>> {
    Ok(snapshot.get(SETTINGS, name.as_bytes()).map_err(storage_error)?.map(Document::from_stored))
}
