//! Disk and memory stay in proportion to the data.

use std::time::{Duration, Instant};

use pulkdb_storage::{Error, Options, Snapshot};

use crate::support::*;

const MB: u64 = 1 << 20;

#[test]
fn churn_levels_off() {
    let subject = Subject::disk(Options { cache_bytes: 4 * MB, oplog_bytes: Some(MB), ..Options::default() });
    let store = &*subject.store;
    let rng = &mut fastrand::Rng::with_seed(0);
    // Each round writes about 1 MB, and about 1.5 MB is ever live. sled keeps some 15 MB of slack.
    for round in seeds(60) {
        fill(store, 100 + round, 400, round);
        write(store, |txn| {
            txn.drop_space(99 + round);
            for _ in 0..200 {
                txn.put(1, &rng.u16(..600).to_be_bytes(), noise(rng.u64(..), 1000));
                txn.delete(1, &rng.u16(..600).to_be_bytes());
            }
        });
        store.checkpoint().unwrap();
        let statistics = store.statistics();
        assert!(
            statistics.disk_bytes < 24 * MB && statistics.log_bytes < 3 * MB,
            "round {round}: {statistics:?}"
        );
        assert!(statistics.cache_bytes < 4 * MB, "round {round}: {statistics:?}");
    }
}

#[test]
fn data_far_larger_than_the_budget_stays_within_it() {
    let subject = Subject::disk(cramped());
    let store = &*subject.store;
    let within_budget = || assert!(store.statistics().cache_bytes <= MB + MB / 8, "{:?}", store.statistics());
    for space in 0..200 {
        fill(store, space, 50, space);
        within_budget();
    }
    for space in 0..200 {
        assert!(all(&begin(store), space) == filled(50, space));
        within_budget();
    }
    store.checkpoint().unwrap();
    assert!(store.statistics().disk_bytes < 13 * MB, "10 MB of data took {:?}", store.statistics());
}

#[test]
fn a_large_delta_is_written_out_once_writes_end() {
    let subject = Subject::disk(Options::default());
    let store = &*subject.store;
    // With this much stored, the second delta is too small to start a checkpoint by its size.
    for (space, megabytes) in [(1, 48), (2, 36)] {
        write(store, |txn| (0..megabytes).for_each(|n| txn.put(space, &[n], noise(n.into(), MB as usize))));
        eventually("the delta is in pages", || store.statistics().dirty_bytes == 0);
        store.checkpoint().unwrap();
    }
}

#[test]
fn compact_gives_space_back() {
    let directory = tempfile::tempdir().unwrap();
    let store = &*open(directory.path());
    fill(store, 1, 6000, 0);
    store.checkpoint().unwrap();
    let old = begin(store);
    write(store, |txn| (100..6000u64).for_each(|n| txn.delete(1, &n.to_be_bytes())));
    assert!(store.compact(&|| true).unwrap() > 5 * MB);
    assert!(store.statistics().disk_bytes < MB && store.space_usage(1).unwrap() < 110_000);
    assert!(all(&begin(store), 1) == filled(100, 0));

    assert_eq!(old.get(1, &5999u64.to_be_bytes()).unwrap().unwrap(), noise(5999, 1000));
    drop(old);
    eventually("the old pages are deleted", || !directory.path().join("pages-1").exists());
}

#[test]
fn a_compaction_that_is_no_longer_wanted_leaves_the_store_as_it_was() {
    let directory = tempfile::tempdir().unwrap();
    let store = &*open(directory.path());
    fill(store, 1, 600, 0);
    let asked = std::cell::Cell::new(0);
    assert_eq!(store.compact(&|| asked.replace(asked.get() + 1) < 300), Err(Error::Stopped));
    assert!(!directory.path().join("pages-2").exists() && !store.is_behind());
    assert!(all(&begin(store), 1) == filled(600, 0));
}

#[test]
fn the_sweep_of_a_dropped_space_resumes_after_a_restart() {
    let mut subject = Subject::disk(Options::default());
    fill(&*subject.store, 1, 5000, 0);
    subject.store.checkpoint().unwrap();
    // The snapshot keeps the sweep from starting before the restart.
    let _reader = begin(&*subject.store);
    write(&*subject.store, |txn| txn.drop_space(1));
    subject.store.checkpoint().unwrap();
    let garbage = subject.store.statistics().garbage_pages;
    assert!(garbage > 300);
    subject.restart();
    eventually("the sweep ends", || subject.store.statistics().swept_pages == garbage);
}

#[test]
fn scans_over_many_deleted_keys_bring_on_a_checkpoint() {
    let subject = Subject::disk(Options::default());
    let store = &*subject.store;
    write(store, |txn| (0..20_001u32).for_each(|n| txn.put(1, &n.to_be_bytes(), "")));
    store.checkpoint().unwrap();
    write(store, |txn| (0..20_000u32).for_each(|n| txn.delete(1, &n.to_be_bytes())));
    (0..110).for_each(|_| assert_eq!(all(&begin(store), 1).len(), 1));
    eventually("the tombstones are gone", || store.statistics().dirty_bytes == 0);
}

/// Waits for work that must not be left to the look that a quiet store takes once a minute.
fn soon(what: &str, holds: impl FnMut() -> bool) {
    let start = Instant::now();
    eventually(what, holds);
    assert!(start.elapsed() < Duration::from_secs(45), "it took {:?} until {what}", start.elapsed());
}

#[test]
fn a_quiet_store_wakes_for_less_memory_and_for_replaced_pages() {
    let subject = Subject::disk(Options::default());
    let store = &*subject.store;
    let fall_quiet = || std::thread::sleep(Duration::from_secs(1));
    fill(store, 1, 300, 0);
    fall_quiet();
    store.leave_memory(u64::MAX);
    soon("the delta is in pages", || store.statistics().dirty_bytes == 0);

    fall_quiet();
    let reader = begin(store);
    write(store, |txn| txn.drop_space(1));
    store.checkpoint().unwrap();
    fall_quiet();
    assert!(store.statistics().garbage_pages > 0);
    drop(reader);
    soon("the sweep ends", || store.statistics().garbage_pages == 0);
}
