//! Stores to test, and shorthand for using them.

use std::path::Path;
use std::sync::{Arc, mpsc};

use pulkdb_storage::{
    Bytes, Direction, EVERYTHING, KeyRange, Options, Position, Result, Snapshot, Space, Store, Transaction,
};
use pulkdb_testkit::Postgres;

pub type Entries = Vec<(Vec<u8>, Vec<u8>)>;

/// A store under test.
pub struct Subject {
    pub store: Arc<dyn Store>,
    /// Opens the same data again, if it outlives the store.
    open: Option<Box<dyn Fn() -> Arc<dyn Store>>>,
}

impl Subject {
    pub fn memory(options: Options) -> Self {
        Self { store: pulkdb_storage::memory(options), open: None }
    }

    pub fn disk(options: Options) -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self::persistent(move || pulkdb_storage::open(directory.path(), options.clone()).unwrap())
    }

    pub fn postgres(options: Options) -> Self {
        let cluster = Postgres::shared().unwrap();
        let url = cluster.new_store().parse().unwrap();
        Self::persistent(move || {
            let _running = &cluster;
            pulkdb_storage::postgres::connect(&url, options.clone()).unwrap()
        })
    }

    pub fn persistent(open: impl Fn() -> Arc<dyn Store> + 'static) -> Self {
        Self { store: open(), open: Some(Box::new(open)) }
    }

    /// Closes the store and opens it again. A store in memory stays as it is.
    pub fn restart(&mut self) {
        if let Some(open) = &self.open {
            self.store.close().unwrap();
            self.store = open();
        }
    }
}

/// Makes a test of each function for each store. A function takes the way to make its [`Subject`].
macro_rules! on_every_store {
    ($($test:ident),* $(,)?) => {
        crate::support::on_every_store!(@ memory if true, $($test)*);
        crate::support::on_every_store!(@ disk if true, $($test)*);
        crate::support::on_every_store!(@ postgres if pulkdb_testkit::Postgres::is_available(), $($test)*);
    };
    (@ $store:ident if $available:expr, $($test:ident)*) => {
        mod $store {
            $(#[test]
            fn $test() {
                if $available {
                    super::$test(crate::support::Subject::$store);
                }
            })*
        }
    };
}
pub(crate) use on_every_store;

pub type Make = fn(Options) -> Subject;

/// So little memory that checkpoints, throttling and eviction happen all the time.
pub fn cramped() -> Options {
    Options { cache_bytes: 1 << 20, ..Options::default() }
}

pub fn open(path: &Path) -> Arc<dyn Store> {
    pulkdb_storage::open(path, Options::default()).unwrap()
}

/// The seeds of a random test.
pub fn seeds(quick: u64) -> std::ops::Range<u64> {
    0..quick
        * std::env::var("PULKDB_ROUNDS")
            .map_or(1, |rounds| rounds.parse().expect("PULKDB_ROUNDS is a number"))
}

pub fn begin(store: &dyn Store) -> Transaction {
    Transaction::new(store.snapshot().unwrap())
}

pub fn try_write(store: &dyn Store, work: impl FnOnce(&mut Transaction)) -> Result<Position> {
    let mut txn = begin(store);
    work(&mut txn);
    store.commit(&txn)
}

pub fn write(store: &dyn Store, work: impl FnOnce(&mut Transaction)) -> Position {
    try_write(store, work).unwrap()
}

pub fn get(store: &dyn Store, space: Space, key: &[u8]) -> Option<Bytes> {
    store.snapshot().unwrap().get(space, key).unwrap()
}

pub fn scan(
    snapshot: &dyn Snapshot,
    space: Space,
    range: KeyRange,
    direction: Direction,
    limit: usize,
) -> Result<Entries> {
    let mut entries = Vec::new();
    snapshot.scan(space, range, direction, &mut |key, value| {
        entries.push((key.to_vec(), value.to_vec()));
        entries.len() < limit
    })?;
    Ok(entries)
}

pub fn all(snapshot: &dyn Snapshot, space: Space) -> Entries {
    scan(snapshot, space, EVERYTHING, Direction::Forward, usize::MAX).unwrap()
}

pub fn durable(store: &dyn Store, position: Position) -> Result<()> {
    let (sender, receiver) = mpsc::channel();
    store.when_durable(position, Box::new(move |outcome| sender.send(outcome).unwrap()));
    receiver.recv().unwrap()
}

/// Bytes that do not compress.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Writes `count` values of 1,000 bytes, each the [`noise`] of its number plus `seed`.
pub fn fill(store: &dyn Store, space: Space, count: u64, seed: u64) {
    write(store, |txn| (0..count).for_each(|n| txn.put(space, &n.to_be_bytes(), noise(n + seed, 1000))));
}

/// What [`fill`] writes.
pub fn filled(count: u64, seed: u64) -> Entries {
    (0..count).map(|n| (n.to_be_bytes().to_vec(), noise(n + seed, 1000))).collect()
}

/// Waits for background work.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..3000 {
        if holds() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    panic!("gave up waiting until {what}");
}
