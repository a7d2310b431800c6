//! What the server says it is: a router, or the only member of a replica set.
//!
//! Drivers allow transactions on a router and look for no other hosts behind it, so that identity
//! needs no set-up and works through a mapped port. Only `--replSet` selects the other.

use pulkdb_value::{Document, ObjectId, Value, doc};
use tokio::sync::watch;
use tracing::info;

/// With one member there is never another election.
pub const TERM: i64 = 1;
pub const ELECTION_ID: ObjectId = ObjectId([0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, TERM as u8]);

pub struct Topology {
    pub set_name: Option<String>,
    pub process_id: ObjectId,
    current: watch::Sender<Version>,
}

#[derive(Default)]
struct Version {
    counter: i64,
    config: Option<Document>,
}

impl Topology {
    pub(crate) fn new(set_name: Option<String>) -> Self {
        Self { set_name, process_id: ObjectId::generate(), current: watch::Sender::default() }
    }

    /// The replica set's configuration, once it has been initiated.
    pub fn config(&self) -> Option<Document> {
        self.current.borrow().config.clone()
    }

    pub fn is_primary(&self) -> bool {
        self.set_name.is_none() || self.current.borrow().config.is_some()
    }

    pub fn counter(&self) -> i64 {
        self.current.borrow().counter
    }

    /// The `topologyVersion` of replies.
    pub fn version(&self) -> Document {
        doc! { "processId": self.process_id, "counter": self.counter() }
    }

    pub(crate) fn configure(&self, config: Document) {
        self.current
            .send_modify(|version| *version = Version { counter: version.counter + 1, config: Some(config) });
    }

    pub(crate) async fn changed_since(&self, counter: i64) {
        // The sender lives as long as `self`, so this cannot fail.
        let _ = self.current.subscribe().wait_for(|version| version.counter > counter).await;
    }
}

pub fn op_time(timestamp: u64) -> Document {
    doc! { "ts": Value::Timestamp(timestamp), "t": TERM }
}

pub fn wall_time(timestamp: u64) -> Value {
    Value::Date((timestamp >> 32) as i64 * 1000)
}

/// Test harnesses wait for this phrase.
pub fn announce_primary() {
    info!(target: "repl", term = TERM, "Transition to primary complete; database writes are now permitted");
}
