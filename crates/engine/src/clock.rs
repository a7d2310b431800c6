//! The server's clock, which tests may move. Expiry, `$$NOW` and `$currentDate` read it.

use std::sync::atomic::Ordering::Relaxed;

use pulkdb_expression::Environment;
use pulkdb_value::time;

use crate::{Engine, Txn};

impl Engine {
    /// How many milliseconds the server's clock is ahead of the machine's.
    pub fn clock_offset(&self) -> i64 {
        self.clock_offset.load(Relaxed)
    }

    pub fn set_clock_offset(&self, millis: i64) {
        self.clock_offset.store(millis, Relaxed);
    }

    pub fn now(&self) -> i64 {
        time::now().saturating_add(self.clock_offset())
    }
}

impl Txn {
    /// The times that expressions see.
    pub fn environment(&self) -> Environment {
        let mut environment = Environment::default();
        environment.cluster_time = Some(self.position().0);
        environment.clock_offset = self.engine.clock_offset();
        environment
    }
}
