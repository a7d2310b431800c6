//! Files damaged at rest. A torn end is cut off; anything else is named, never served or skipped.

use std::fs;
use std::path::{Path, PathBuf};

use pulkdb_storage::{Bytes, Direction, EVERYTHING, Error, Options, Position, Result, Snapshot, check};

use crate::support::*;

fn segments(path: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(path.join("journal")).unwrap().map(|entry| entry.unwrap().path());
    let mut segments: Vec<_> = files.filter(|path| path.extension().is_some_and(|it| it == "log")).collect();
    segments.sort();
    segments
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Flips a bit of the value that [`fill`] wrote with this seed, wherever the file has it.
fn flip_value(path: &Path, seed: u64) {
    let needle = &noise(seed, 1000)[500..516];
    edit(path, |bytes| {
        let found: Vec<_> = (0..bytes.len() - 16)
            .filter(|&at| bytes[at] == needle[0] && bytes[at..].starts_with(needle))
            .collect();
        assert!(!found.is_empty());
        found.into_iter().for_each(|at| bytes[at] ^= 1);
    });
}

fn assert_names<T>(outcome: Result<T>, name: &str) {
    match outcome.err() {
        Some(Error::Corrupt(what)) if what.contains(name) => {}
        other => panic!("expected corruption in {name}, not {other:?}"),
    }
}

fn three_commits(path: &Path) {
    let store = open(path);
    (0..3).for_each(|n| {
        _ = write(&*store, |txn| txn.put_recorded(1, &[n], noise(n.into(), 1000).into(), Bytes::new()))
    });
}

#[test]
fn a_torn_end_is_cut_off() {
    for lost in [1, 500, 1030, 1040] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path();
        three_commits(path);
        let marker = fs::read(path.join("journal/synced")).unwrap();
        fill(&*open(path), 2, 1, 0);
        // As if the last commit had never been synced.
        fs::write(path.join("journal/synced"), marker).unwrap();
        edit(&segments(path)[0], |bytes| bytes.truncate(bytes.len() - lost));

        fill(&*open(path), 3, 1, 0);
        let snapshot = begin(&*open(path));
        assert_eq!([1, 2, 3].map(|space| all(&snapshot, space).len()), [3, 0, 1], "{lost} bytes lost");
    }
}

#[test]
fn damage_to_synced_commits_stops_the_start() {
    for damaged in 0..3 {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path();
        three_commits(path);
        flip_value(&segments(path)[0], damaged);
        assert_names(pulkdb_storage::open(path, Options::default()), "0000000000000000.log");

        // The way out that the message offers.
        fs::remove_file(path.join("journal/synced")).unwrap();
        assert_eq!(all(&begin(&*open(path)), 1).len() as u64, damaged);
    }
}

#[test]
fn a_missing_file_stops_the_start() {
    let directory = tempfile::tempdir().unwrap();
    let (live, copy) = (&directory.path().join("live"), &directory.path().join("copy"));
    three_commits(live);
    open(live).backup(copy, &|| true).unwrap();
    fs::remove_file(&segments(live)[0]).unwrap();
    assert_names(pulkdb_storage::open(live, Options::default()), ".log is missing");
    edit(&copy.join("checkpoint"), |bytes| bytes[3] ^= 1);
    assert_names(pulkdb_storage::open(copy, Options::default()), "checkpoint fails its checksum");
    fs::remove_file(copy.join("checkpoint")).unwrap();
    assert_names(pulkdb_storage::open(copy, Options::default()), "no checkpoint file");
}

#[test]
fn damaged_history_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    three_commits(path);
    open(path).checkpoint().unwrap();
    flip_value(&segments(path)[0], 1);
    assert_eq!(check(path).unwrap().problems.len(), 1);
    let store = open(path);
    assert_eq!(all(&begin(&*store), 1).len(), 3);
    assert_names(store.changes(Position(0), 10), ".log");
}

#[test]
fn a_damaged_page_is_named_and_can_be_dropped() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    let store = open(path);
    fill(&*store, 1, 1500, 0);
    fill(&*store, 2, 1500, 5000);
    store.close().unwrap();
    let report = check(path).unwrap();
    assert_eq!((report.spaces, report.entries, report.commits, report.problems), (2, 3000, 2, vec![]));

    flip_value(&path.join("pages-1/db"), 700);
    assert_names(check(path).unwrap().problems.pop().map_or(Ok(()), Err), "pages-1");
    let store = open(path);
    assert_names(begin(&*store).get(1, &700u64.to_be_bytes()), "pages-1");
    assert_names(scan(&begin(&*store), 1, EVERYTHING, Direction::Forward, usize::MAX), "pages-1");
    assert!(all(&begin(&*store), 2) == filled(1500, 5000));

    write(&*store, |txn| txn.put(1, &700u64.to_be_bytes(), "new"));
    assert_names(store.checkpoint(), "pages-1");
    write(&*store, |txn| txn.drop_space(1));
    store.compact(&|| true).unwrap();
    store.close().unwrap();
    assert_eq!(check(path).unwrap().problems, []);
}

#[test]
fn a_snapshot_that_sled_left_unfinished_is_ignored() {
    let directory = tempfile::tempdir().unwrap();
    fill(&*open(directory.path()), 1, 600, 0);
    fs::write(directory.path().join("pages-1/snap.7FFFFFFFFFFFFFFF.generating"), "torn").unwrap();
    assert!(all(&begin(&*open(directory.path())), 1) == filled(600, 0));
}

#[test]
fn random_damage_is_never_served() {
    for seed in seeds(4) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path();
        fill(&*open(path), 1, 600, 0);
        let rng = &mut fastrand::Rng::with_seed(seed);
        match seed % 4 {
            0 => edit(&path.join("pages-1/db"), |bytes| bytes.truncate(rng.usize(..600_000))),
            1 => fs::remove_dir_all(path.join("pages-1")).unwrap(),
            _ => {
                edit(&path.join("pages-1/db"), |bytes| bytes[rng.usize(..600_000)..][..4096].fill(rng.u8(..)))
            }
        }
        let store = open(path);
        match scan(&begin(&*store), 1, EVERYTHING, Direction::Forward, usize::MAX) {
            Ok(entries) => assert!(entries == filled(600, 0), "seed {seed}"),
            Err(error) => assert!(error.to_string().contains("pages-1"), "seed {seed}: {error}"),
        }
    }
}
