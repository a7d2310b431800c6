//! Opening directories, right and wrong, and backing them up.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pulkdb_storage::{Error, Options, Position, Snapshot, check};

use crate::support::*;

fn refusal(path: &Path) -> String {
    match pulkdb_storage::open(path, Options::default()).err() {
        Some(Error::Open(line)) if !line.contains('\n') && line.contains(path.to_str().unwrap()) => line,
        other => panic!("expected one line that names the directory, not {other:?}"),
    }
}

#[test]
fn a_directory_has_one_owner_at_a_time() {
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("not yet/there");
    let store = open(path);
    assert!(refusal(path).contains("in use by another pulkdb"));
    assert!(matches!(check(path), Err(Error::Open(_))));
    store.close().unwrap();
    open(path);
}

#[test]
fn mongods_directory_is_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("WiredTiger"), "WiredTiger\n").unwrap();
    assert!(refusal(directory.path()).contains("mongodump"));
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn a_newer_format_asks_for_an_upgrade() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("pulkdb.format"), "pulkdb data directory, format 2\n").unwrap();
    assert!(refusal(directory.path()).contains("upgrade pulkdb"));
}

#[test]
fn a_file_is_not_a_directory() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(refusal(file.path()).contains("--dbpath"));
}

#[test]
fn foreign_files_are_kept() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir_all(directory.path().join("journal")).unwrap();
    let foreign =
        ["keyfile", "pages-of-notes", "pages-9", "journal/1.log"].map(|name| directory.path().join(name));
    foreign.iter().for_each(|path| fs::write(path, "mine").unwrap());
    for _ in 0..2 {
        let store = open(directory.path());
        fill(&*store, 1, 10, 0);
        store.compact(&|| true).unwrap();
    }
    foreign.iter().for_each(|path| assert_eq!(fs::read(path).unwrap(), b"mine"));
}

#[test]
fn a_little_data_never_opens_sled() {
    let directory = tempfile::tempdir().unwrap();
    fill(&*open(directory.path()), 1, 100, 0);
    assert!(all(&begin(&*open(directory.path())), 1) == filled(100, 0));
    assert!(!directory.path().join("pages-1").exists());
}

#[test]
fn a_backup_taken_under_load_is_one_snapshot() {
    let directory = tempfile::tempdir().unwrap();
    let store = &*pulkdb_storage::open(&directory.path().join("live"), cramped()).unwrap();
    let generation = |n: u64| {
        write(store, |txn| {
            for space in [1, 2] {
                filled(100, n).iter().for_each(|(key, value)| txn.put(space, key, value));
            }
            txn.put(3, b"generation", n.to_le_bytes());
            txn.adjust_totals(3, 1, 0);
        })
    };
    generation(1);
    let id = store.allocate(1).unwrap();
    let (copy, done) = (&directory.path().join("copy"), AtomicBool::new(false));
    let position = std::thread::scope(|scope| {
        scope.spawn(|| (2..).take_while(|_| !done.load(Relaxed)).for_each(|n| _ = generation(n)));
        eventually("checkpoints run", || store.statistics().checkpoints > 1);
        let position = store.backup(copy, &|| true);
        done.store(true, Relaxed);
        position.unwrap()
    });
    assert!(matches!(store.backup(copy, &|| true), Err(Error::Open(why)) if why.contains("not empty")));

    assert_eq!(check(copy).unwrap().problems, []);
    let restored = open(copy);
    let snapshot = begin(&*restored);
    let n = u64::from_le_bytes(*snapshot.get(3, b"generation").unwrap().unwrap().first_chunk().unwrap());
    assert!(all(&snapshot, 1) == filled(100, n) && all(&snapshot, 2) == filled(100, n));
    assert_eq!((snapshot.position(), snapshot.totals(3).unwrap().entries), (position, n as i64));
    assert!(restored.allocate(1).unwrap() > id);
    assert_eq!(restored.changes(Position(1), 1), Err(Error::HistoryLost));
    assert!(write(&*restored, |txn| txn.record("note".into())) > position);
    assert_eq!(restored.changes(position, 9).unwrap().len(), 1);

    restored.close().unwrap();
    fs::remove_file(copy.join("pulkdb.format")).unwrap();
    assert!(refusal(copy).contains("unfinished backup"));
}
