//! Logical sessions: who has used which, and where each one's transaction stands.

mod labels;
pub mod transaction;

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use pulkdb_engine::Attempt;
use pulkdb_value::{Binary, Code, Document, Result, display, doc, ensure};
use ring::digest::{SHA256, digest};

pub use labels::error_labels;
use transaction::Progress;

use crate::auth::{Name, opener};
use crate::dispatch::{Operation, SessionId};
use crate::parameters::Parameter;
use crate::state::State;

/// The SHA-256 of a user's `name@database`, or of nothing.
pub type Owner = [u8; 32];

pub fn owner(user: Option<&Name>) -> Owner {
    static NOBODY: std::sync::LazyLock<Owner> = std::sync::LazyLock::new(|| hash(""));
    fn hash(text: &str) -> Owner {
        digest(&SHA256, text.as_bytes()).as_ref().try_into().unwrap_or_default()
    }
    user.map_or_else(|| *NOBODY, |user| hash(&user.to_string()))
}

/// Two users who pick the same id have different sessions.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SessionKey {
    pub id: SessionId,
    pub owner: Owner,
}

impl SessionKey {
    pub fn to_document(self) -> Document {
        doc! { "id": Binary::new(Binary::UUID, &self.id), "uid": Binary::new(0, &self.owner) }
    }

    fn attempt(self, number: i64) -> Attempt {
        let mut session = [0; 24];
        session[..16].copy_from_slice(&self.id);
        session[16..].copy_from_slice(&self.owner[..8]);
        Attempt { session, number }
    }
}

impl std::fmt::Display for SessionKey {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        use base64::Engine;
        write!(
            f,
            "{} - {} -  - ",
            display::uuid(&self.id),
            base64::prelude::BASE64_STANDARD.encode(self.owner)
        )
    }
}

struct Session {
    last_use: Instant,
    /// Locked by the command that is using the session. Sessions that only read never have one.
    progress: Option<Arc<Mutex<Progress>>>,
}

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<SessionKey, Session>>);

impl Operation<'_> {
    pub fn owner(&self) -> Owner {
        owner(self.user().filter(|_| self.server.config.auth))
    }

    pub fn session_key(&self, id: SessionId) -> SessionKey {
        SessionKey { id, owner: self.owner() }
    }
}

impl Sessions {
    /// Starts the session, or keeps it alive.
    pub fn touch(&self, op: &Operation, key: SessionKey) -> Result<()> {
        self.with(op, key, |_| ())
    }

    fn progress(&self, op: &Operation, key: SessionKey) -> Result<Arc<Mutex<Progress>>> {
        self.with(op, key, |session| session.progress.get_or_insert_default().clone())
    }

    fn with<T>(&self, op: &Operation, key: SessionKey, read: impl FnOnce(&mut Session) -> T) -> Result<T> {
        let (mut sessions, now) = (self.0.lock(), op.cx.started());
        ensure!(
            sessions.len() < op.server.parameters.get(Parameter::MaxSessions) as usize
                || sessions.contains_key(&key),
            Code::TooManyLogicalSessions,
            "Unable to add session ID {key} into the cache because the number of active sessions is too high"
        );
        let session = sessions.entry(key).or_insert(Session { last_use: now, progress: None });
        session.last_use = now;
        Ok(read(session))
    }

    /// Each session, and how long ago it was used.
    pub fn list(&self) -> Vec<(SessionKey, Duration)> {
        self.0.lock().iter().map(|(key, session)| (*key, session.last_use.elapsed())).collect()
    }

    fn with_progress(&self) -> Vec<(SessionKey, Arc<Mutex<Progress>>)> {
        self.0.lock().iter().filter_map(|(key, session)| Some((*key, session.progress.clone()?))).collect()
    }
}

/// Stops the operations, cursors and transactions of the chosen sessions, sparing the operation of `spared`.
/// It waits for those operations to stop.
pub fn kill(server: &State, spared: Option<u64>, chosen: &dyn Fn(&SessionKey) -> bool) {
    for client in server.clients.all().iter().filter(|client| Some(client.id) != spared) {
        client.kill_if(|running| running.session.as_ref().is_some_and(chosen));
    }
    close_cursors(server, chosen);
    for (_, progress) in server.sessions.with_progress().iter().filter(|(key, _)| chosen(key)) {
        progress.lock().abort();
    }
}

/// Forgets sessions, along with their transactions and cursors.
pub fn end(server: &State, keys: &[SessionKey]) {
    let ended: HashMap<_, _> = {
        let mut sessions = server.sessions.0.lock();
        keys.iter().filter_map(|key| Some((*key, sessions.remove(key)?))).collect()
    };
    if !ended.is_empty() {
        close_cursors(server, &|key| ended.contains_key(key));
    }
}

fn close_cursors(server: &State, chosen: &dyn Fn(&SessionKey) -> bool) {
    server.engine.cursors.remove_where(|cursor, _| {
        cursor.session.is_some_and(|id| chosen(&SessionKey { id, owner: owner(opener(cursor)) }))
    });
}

/// Aborts the transactions, and ends the sessions, that have outlived their limits.
pub fn expire(server: &State) {
    let lifetime =
        Duration::from_secs(server.parameters.get(Parameter::TransactionLifetimeLimitSeconds) as u64);
    for (key, progress) in server.sessions.with_progress() {
        match progress.try_lock() {
            Some(mut progress) => progress.abort_if_older(lifetime),
            None => server.clients.all().iter().for_each(|client| {
                client.kill_if(|running| {
                    running.session == Some(key)
                        && running.transaction_started.is_some_and(|at| at.elapsed() > lifetime)
                });
            }),
        }
    }
    let idle = server.sessions.list().into_iter().filter(|(_, idle)| *idle > timeout(server));
    end(server, &idle.map(|(key, _)| key).collect::<Vec<_>>());
}

/// How long an unused session lasts.
pub fn timeout(server: &State) -> Duration {
    Duration::from_mins(server.parameters.get(Parameter::LocalLogicalSessionTimeoutMinutes) as u64)
}
