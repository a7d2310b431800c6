//! What has been counted since the server started.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use pulkdb_value::Namespace;

use crate::dispatch::Operation;

/// The most collections that `top` follows.
const MAX_COLLECTIONS: usize = 20_000;
pub const KINDS: [&str; 6] = ["insert", "query", "update", "remove", "getmore", "command"];

#[derive(Default)]
pub struct Counter(AtomicI64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as i64, Relaxed);
    }

    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Timed {
    pub count: i64,
    pub time: Duration,
}

impl Timed {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.time += other.time;
    }
}

#[derive(Clone, Default)]
pub struct CollectionUse {
    /// In the order of [`KINDS`].
    pub by_kind: [Timed; 6],
    /// Of reads, writes, other commands, and whatever ran in a transaction.
    pub latencies: [Latencies; 4],
}

#[derive(Clone, Default)]
pub struct Latencies {
    pub runs: Timed,
    /// Counts by the highest bit of the microseconds taken.
    pub histogram: [u32; 24],
}

/// Which of [`CollectionUse::latencies`] a command counts in, outside a transaction.
pub fn latency_group(command: &str) -> usize {
    match command {
        "find" | "getMore" | "aggregate" | "count" | "distinct" => 0,
        "insert" | "update" | "delete" | "findAndModify" | "bulkWrite" => 1,
        _ => 2,
    }
}

#[derive(Clone, Default)]
pub struct Totals {
    /// In the order of [`KINDS`]. A write counts each of its statements.
    pub operations: [i64; 6],
    /// By name: the runs, and how many of them failed.
    pub commands: HashMap<&'static str, (Timed, i64)>,
    pub keys_examined: i64,
    pub documents_examined: i64,
}

#[derive(Default)]
struct Tables {
    totals: Totals,
    /// By a hash of the name, so that counting builds no name.
    collections: HashMap<u64, (Namespace, CollectionUse)>,
}

#[derive(Default)]
pub struct Counters {
    tables: Mutex<Tables>,
    pub bytes_in: Counter,
    pub bytes_out: Counter,
    pub transactions_started: Counter,
    pub transactions_committed: Counter,
}

impl Counters {
    pub fn count(&self, op: &Operation, succeeded: bool, time: Duration) {
        let (kind, collection) = super::classify(op.body);
        let slot = KINDS.iter().position(|known| *known == kind).unwrap_or(0);
        let statements = match (kind, op.sequences.first()) {
            ("insert" | "update" | "remove", Some(sequence)) => sequence.documents.len(),
            ("insert" | "update" | "remove", None) => {
                op.body.iter().find_map(|(_, list)| Some(list.as_array()?.len())).unwrap_or(0)
            }
            _ => 1,
        };
        let run = Timed { count: 1, time };
        let Tables { totals, collections } = &mut *self.tables.lock();
        totals.operations[slot] += statements as i64;
        totals.keys_examined += op.access.examined().keys() as i64;
        totals.documents_examined += op.access.examined().documents() as i64;
        let (runs, failed) = totals.commands.entry(op.command.name).or_default();
        runs.add(run);
        *failed += i64::from(!succeeded);

        let Some(collection) = collection.filter(|_| succeeded) else { return };
        let key = collections.hasher().hash_one((op.database, collection));
        if op.command.name == "drop" {
            collections.remove(&key);
        } else if collections.len() < MAX_COLLECTIONS || collections.contains_key(&key) {
            let (_, used) = collections
                .entry(key)
                .or_insert_with(|| (Namespace::new(op.database, collection), CollectionUse::default()));
            used.by_kind[slot].add(run);
            let latencies = &mut used.latencies
                [if op.generic.in_transaction { 3 } else { latency_group(op.command.name) }];
            latencies.runs.add(run);
            let bucket = &mut latencies.histogram[time.as_micros().max(1).ilog2().min(23) as usize];
            *bucket = bucket.saturating_add(1);
        }
    }

    pub fn totals(&self) -> Totals {
        self.tables.lock().totals.clone()
    }

    pub fn collections(&self) -> Vec<(Namespace, CollectionUse)> {
        self.tables.lock().collections.values().cloned().collect()
    }

    pub fn forget_database(&self, database: &str) {
        self.tables.lock().collections.retain(|_, (namespace, _)| namespace.database() != database);
    }
}
