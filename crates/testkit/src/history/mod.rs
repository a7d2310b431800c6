//! Runs clients at once against servers that share their data, while the caller breaks things, and checks
//! that what the clients were told could have happened one step at a time.
//!
//! The clients increment and read counters, move money in transactions, race for unique keys and watch a
//! change stream. They move between the servers and retry as drivers do, until every outcome is known.

mod clients;
mod verdict;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use crate::process::poll;
use crate::{Client, Result, parse};
use clients::Session;

const DATABASE: &str = "history";
const CLIENTS: u64 = 6;
const COUNTERS: i32 = 3;
const ACCOUNTS: i32 = 6;

/// What a client was told.
#[derive(Clone, Copy, Debug)]
enum Fact {
    Incremented {
        counter: i32,
        value: i32,
    },
    Read {
        counter: i32,
        value: i32,
    },
    /// One unit was moved, and entered in the ledger under `id`.
    Transferred {
        id: i64,
        from: i32,
        to: i32,
    },
    Claimed {
        key: i32,
        id: i64,
        won: bool,
    },
}

#[derive(Clone, Copy, Debug)]
struct Operation {
    fact: Fact,
    start: Instant,
    end: Instant,
}

/// A run under way.
#[derive(Default)]
pub struct Run {
    completed: AtomicUsize,
    over: AtomicBool,
}

impl Run {
    /// Waits until the clients have completed this many more operations.
    pub fn advance(&self, operations: usize) -> Result<()> {
        let goal = self.completed.load(Relaxed) + operations;
        poll("make progress", || {
            Ok((self.completed.load(Relaxed) >= goal || self.over.load(Relaxed)).then_some(()))
        })
    }
}

/// The clients run for as long as `disturb` does. Gives the number of operations, or the first anomaly.
pub fn check(ports: &[u16], disturb: impl FnOnce(&Run) -> Result<()>) -> Result<usize> {
    let mut client = Client::connect(ports[0])?;
    let zeroes = |count| Vec::from_iter((0..count).map(|id| parse(&format!("{{_id: {id}, n: 0}}"))));
    client.insert(DATABASE, "counters", &zeroes(COUNTERS))?;
    client.insert(DATABASE, "accounts", &zeroes(ACCOUNTS))?;
    client.run(DATABASE, &parse("{create: 'ledger'}"))?;
    client.run(
        DATABASE,
        &parse("{createIndexes: 'claims', indexes: [{key: {key: 1}, name: 'key', unique: true}]}"),
    )?;
    let mut watcher = Session::new(ports, CLIENTS).watch()?;

    let run = &Run::default();
    let operations = thread::scope(|scope| -> Result<Vec<Operation>> {
        let work = |seed| {
            scope.spawn(move || {
                let operations = Session::new(ports, seed).work(run);
                run.over.store(true, Relaxed);
                operations
            })
        };
        let clients = Vec::from_iter((0..CLIENTS).map(work));
        let watching = scope.spawn(|| watcher.read_until(|_| run.over.load(Relaxed)));
        let disturbed = disturb(run);
        run.over.store(true, Relaxed);
        let mut operations = Vec::new();
        for client in clients {
            operations.extend(client.join().map_err(|_| "a client panicked")??);
        }
        watching.join().map_err(|_| "the watcher panicked")??;
        disturbed.map(|()| operations)
    })?;

    let increments = operations.iter().filter(|it| matches!(it.fact, Fact::Incremented { .. })).count();
    watcher.read_until(|events| events >= increments)?;
    verdict::check_counters(&operations, &watcher.events)?;
    verdict::check_contents(&operations, &mut Session::new(ports, CLIENTS + 1))?;
    Ok(operations.len())
}
