//! What the server knows about each connection.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use pulkdb_value::{Binary, Code, Document, KillSwitch};

use crate::auth::Login;
use crate::sessions::SessionKey;

pub struct Client {
    pub id: u64,
    pub uuid: Binary,
    pub(crate) socket: RawFd,
    /// `None` on a Unix socket.
    pub addresses: Option<Addresses>,
    /// Stops the operation that the client is running.
    pub kill: Arc<KillSwitch>,
    /// What the driver said about itself in its first `hello`, once there has been one.
    pub metadata: OnceLock<Option<Document>>,
    pub login: Login,
    pub running: Mutex<Option<Running>>,
}

/// The operation that a client is running.
#[derive(Clone)]
pub struct Running {
    /// Zero until somebody lists the operation.
    pub id: i32,
    pub body: Document,
    pub started: Instant,
    pub session: Option<SessionKey>,
    pub transaction_started: Option<Instant>,
}

#[derive(Clone, Copy)]
pub struct Addresses {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

impl Client {
    pub(crate) fn new(id: u64, socket: RawFd, addresses: Option<Addresses>) -> Self {
        Self {
            id,
            uuid: Binary::random_uuid(),
            socket,
            addresses,
            kill: Arc::default(),
            metadata: OnceLock::new(),
            login: Login::default(),
            running: Mutex::new(None),
        }
    }

    pub fn remote(&self) -> String {
        self.addresses
            .map_or_else(|| "anonymous unix socket".into(), |addresses| addresses.client.to_string())
    }

    /// Interrupts the present operation if it is the chosen one, and never the one after it.
    pub fn kill_if(&self, chosen: impl FnOnce(&Running) -> bool) {
        if let Some(running) = &*self.running.lock()
            && chosen(running)
        {
            self.kill.kill(Code::Interrupted);
        }
    }

    pub fn note_transaction(&self, started: Instant) {
        self.running.lock().iter_mut().for_each(|running| running.transaction_started = Some(started));
    }

    pub fn is_local(&self) -> bool {
        self.addresses.is_none_or(|addresses| addresses.client.ip().is_loopback())
    }

    pub fn application_name(&self) -> Option<&str> {
        self.metadata.get()?.as_ref()?.get_ref("application").as_document()?.get("name").as_str()
    }
}

/// The open connections.
#[derive(Default)]
pub struct Clients {
    open: Mutex<BTreeMap<u64, Arc<Client>>>,
    created: AtomicU64,
    shutting_down: AtomicBool,
}

impl Clients {
    /// `None` if `limit` are open already.
    pub(crate) fn add(
        &self,
        socket: RawFd,
        addresses: Option<Addresses>,
        limit: usize,
    ) -> Option<Arc<Client>> {
        let mut open = self.open.lock();
        if open.len() >= limit {
            return None;
        }
        let client =
            Arc::new(Client::new(self.created.fetch_add(1, Ordering::Relaxed) + 1, socket, addresses));
        open.insert(client.id, client.clone());
        Some(client)
    }

    pub(crate) fn remove(&self, client: &Client) {
        self.open.lock().remove(&client.id);
    }

    pub fn created(&self) -> u64 {
        self.created.load(Ordering::Relaxed)
    }

    pub fn all(&self) -> Vec<Arc<Client>> {
        self.open.lock().values().cloned().collect()
    }

    pub(crate) fn interrupt_for_shutdown(&self) {
        self.shutting_down.store(true, Ordering::SeqCst);
        self.all().iter().for_each(|client| client.kill.kill(Code::InterruptedAtShutdown));
    }

    pub fn are_shutting_down(&self) -> bool {
        self.shutting_down.load(Ordering::SeqCst)
    }
}
