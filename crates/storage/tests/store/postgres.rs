//! What only the store in PostgreSQL does: being shared, sweeping its rows, and taking over a directory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use pulkdb_storage::postgres::{connect, import};
use pulkdb_storage::{Error, Options, Position, Snapshot, Store, Totals};
use pulkdb_testkit::Postgres;

use crate::support::*;

struct Shared {
    stores: [Arc<dyn Store>; 2],
    url: String,
    cluster: Arc<Postgres>,
}

impl Shared {
    /// Both servers start at the same moment on a schema that does not exist.
    fn open() -> Option<Self> {
        let cluster = Postgres::is_available().then(|| Postgres::shared().unwrap())?;
        let url = cluster.new_store();
        let open = || connect(&url.parse().unwrap(), Options::default()).unwrap();
        let stores =
            std::thread::scope(|scope| [scope.spawn(open), scope.spawn(open)].map(|it| it.join().unwrap()));
        Some(Self { stores, url, cluster })
    }

    fn sql(&self, statement: &str) -> String {
        self.cluster.sql(&statement.replace('@', self.url.rsplit('=').next().unwrap())).unwrap()
    }

    fn sweep(&self) {
        self.stores.iter().chain(&self.stores).for_each(|store| store.checkpoint().unwrap());
    }
}

#[test]
fn a_hole_in_the_numbers_holds_nothing_up() {
    let Some(shared) = Shared::open() else { return };
    let [one, other] = &shared.stores;
    let start = begin(&**other).position();
    shared.sql("SELECT nextval('@.numbers') FROM generate_series(1, 2000)");
    let position = write(&**one, |txn| txn.put_recorded(1, b"key", "value".into(), "note".into()));
    assert_eq!(other.wait_for_change(start, Instant::now() + Duration::from_secs(60)), Ok(true));
    assert_eq!(other.changes(start, 9).unwrap()[0].position, position);
    assert_eq!(get(&**other, 1, b"key"), Some("value".into()));
}

/// Writers note the version of a key that they guard, while another keeps raising or deleting it.
#[test]
fn no_commit_follows_a_change_of_what_it_guards() {
    let Some(shared) = Shared::open() else { return };
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for store in shared.stores.iter().chain(&shared.stores) {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    let outcome = try_write(&**store, |txn| {
                        txn.guard(1, b"version");
                        txn.record(txn.get(1, b"version").unwrap().unwrap_or_default());
                    });
                    assert!(matches!(outcome, Ok(_) | Err(Error::Conflict)), "{outcome:?}");
                }
            });
        }
        let change = |version: u8| {
            try_write(&*shared.stores[0], |txn| {
                txn.put_recorded(
                    2,
                    b"",
                    Vec::from_iter((!version.is_multiple_of(3)).then_some(version)).into(),
                    "set".into(),
                );
                if version.is_multiple_of(3) {
                    txn.delete(1, b"version")
                } else {
                    txn.put(1, b"version", [version])
                }
            })
        };
        let outcome = (1..40).try_for_each(|version| change(version).map(drop));
        done.store(true, Relaxed);
        outcome.unwrap();
    });
    shared.sweep();
    let (mut version, mut after, mut guarded) = (Default::default(), Position(0), 0);
    while let changes @ [.., last] = &shared.stores[1].changes(after, 1000).unwrap()[..] {
        assert_eq!(changes, shared.stores[0].changes(after, 1000).unwrap());
        for change in changes {
            match &change.value {
                Some(value) => version = value.clone(),
                None => assert_eq!(change.note, version),
            }
            guarded += usize::from(change.value.is_none());
        }
        after = last.position;
    }
    assert!(guarded > 0);
}

#[test]
fn rows_are_swept_once_no_server_sees_them() {
    let Some(shared) = Shared::open() else { return };
    let [one, other] = shared.stores.each_ref().map(|store| &**store);
    fill(one, 7, 50, 0);
    write(one, |txn| txn.put(8, b"large", noise(0, 500_000)));
    let old = other.snapshot().unwrap();
    for round in 0..3 {
        write(one, |txn| {
            txn.drop_space(7);
            txn.put(8, b"large", [round]);
            txn.delete(8, b"absent");
            txn.adjust_totals(8, 1, 0);
        });
    }
    shared.sweep();
    assert!(all(&*old, 7) == filled(50, 0) && old.get(8, b"large").unwrap().unwrap() == noise(0, 500_000));
    drop(old);
    let counts =
        "SELECT (SELECT count(*) FROM @.entries), (SELECT count(*) FROM @.totals), count(*) FROM @.drops";
    eventually("only live rows are left", || shared.sql(counts) == "1|1|0");
    assert_eq!(begin(other).totals(8), Ok(Totals { entries: 3, bytes: 0 }));
}

#[test]
fn a_snapshot_behind_the_horizon_is_refused() {
    let Some(shared) = Shared::open() else { return };
    let store = &*shared.stores[0];
    let mut old = begin(store);
    old.put(9, b"other", "");
    write(store, |txn| txn.put(9, b"key", ""));
    shared.sql("UPDATE @.meta SET horizon = (SELECT max(number) FROM @.commits)");
    assert_eq!(old.get(9, b"key"), Err(Error::SnapshotExpired));
    assert_eq!(store.commit(&old), Err(Error::SnapshotExpired));
}

#[test]
fn a_directory_is_copied_once() {
    let Some(shared) = Shared::open() else { return };
    let directory = tempfile::tempdir().unwrap();
    let source = open(directory.path());
    let taken = source.allocate(1000).unwrap() + 1000;
    fill(&*source, 5, 2500, 0);
    let before = write(&*source, |txn| txn.adjust_totals(5, 2500, 7));
    source.close().unwrap();

    assert!(matches!(import(directory.path(), &shared.url.parse().unwrap()), Err(Error::Open(_))));
    let url = shared.cluster.new_store().parse().unwrap();
    assert_eq!(import(directory.path(), &url), Ok(2500));
    assert!(matches!(import(directory.path(), &url), Err(Error::Open(_))));
    let copy = connect(&url, Options::default()).unwrap();
    assert!(all(&begin(&*copy), 5) == filled(2500, 0));
    assert_eq!(begin(&*copy).totals(5), Ok(Totals { entries: 2500, bytes: 7 }));
    assert!(copy.allocate(1).unwrap() >= taken);
    assert_eq!(copy.changes(Position(before.0 - (1 << 32)), 1), Err(Error::HistoryLost));
}
