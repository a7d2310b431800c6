//! What the engine relies on in every store.

use std::ops::Bound::{Excluded, Included};
use std::time::{Duration, Instant};

use pulkdb_storage::{
    Bytes, Direction, EVERYTHING, Error, FIRST_ID, Options, Position, Snapshot, Totals, Transaction,
};

use crate::support::*;

on_every_store!(
    snapshots_never_change,
    clones_are_savepoints,
    first_committer_wins,
    guards_conflict_like_writes,
    conflicts_are_found_however_old_the_snapshot,
    writes_to_a_dropped_space_conflict,
    totals_commute,
    copies_are_independent,
    large_keys_and_values_round_trip,
    large_values_are_read_a_few_at_a_time,
    large_changes_round_trip,
    values_do_not_pin_their_buffers,
    scans_may_commit,
    ids_and_positions_rise_across_restarts,
    changes_come_in_order,
    old_history_is_lost_loudly,
    waiting_ends_with_a_change,
    concurrent_transfers_keep_the_sum,
    many_spaces_stay_apart,
    a_closed_store_refuses_commits,
);

fn snapshots_never_change(make: Make) {
    let subject = make(cramped());
    let store = &*subject.store;
    fill(store, 1, 300, 0);
    store.checkpoint().unwrap();
    let old = store.snapshot().unwrap();
    for seed in 1..4 {
        fill(store, 1, 300, seed);
        store.checkpoint().unwrap();
    }
    write(store, |txn| txn.drop_space(1));
    store.checkpoint().unwrap();
    store.compact(&|| true).unwrap();
    assert!(all(&*old, 1) == filled(300, 0));
    assert_eq!(all(&begin(store), 1), []);
}

fn clones_are_savepoints(make: Make) {
    let subject = make(Options::default());
    let store = &*subject.store;
    let mut txn = begin(store);
    assert!(txn.is_empty());
    txn.put_recorded(1, b"a", "1".into(), "first".into());
    let saved = txn.clone();
    txn.put_recorded(1, b"a", "2".into(), "second".into());
    txn.put(2, b"b", "3");
    assert_eq!(get(store, 1, b"a"), None);
    store.commit(&saved).unwrap();
    assert_eq!((get(store, 1, b"a"), get(store, 2, b"b")), (Some("1".into()), None));
    assert_eq!(store.changes(Position(0), 10).unwrap().len(), 1);
}

fn first_committer_wins(make: Make) {
    let subject = make(Options::default());
    let store = &*subject.store;
    write(store, |txn| txn.put(1, b"old", "0"));
    let put: fn(&mut Transaction, &[u8]) = |txn, key| txn.put(1, key, "1");
    let delete: fn(&mut Transaction, &[u8]) = |txn, key| txn.delete(1, key);
    for (key, winner, loser) in [(b"new", put, put), (b"old", put, delete), (b"old", delete, put)] {
        let (mut late, mut elsewhere) = (begin(store), begin(store));
        write(store, |txn| winner(txn, key));
        loser(&mut late, key);
        late.put(2, b"side effect", "");
        assert_eq!(store.commit(&late), Err(Error::Conflict));
        elsewhere.put(1, b"other", key);
        store.commit(&elsewhere).unwrap();
    }
    assert_eq!(get(store, 2, b"side effect"), None);
}

fn guards_conflict_like_writes(make: Make) {
    let subject = make(Options::default());
    let store = &*subject.store;
    let guarded = |key: &[u8]| {
        let mut txn = begin(store);
        txn.guard(1, b"catalog");
        txn.put(2, key, "");
        txn
    };
    let (first, second, absent) = (guarded(b"a"), guarded(b"b"), guarded(b"c"));
    store.commit(&first).unwrap();
    store.commit(&second).unwrap();
    write(store, |txn| txn.put(1, b"catalog", "1"));
    assert_eq!(store.commit(&absent), Err(Error::Conflict));
    let present = guarded(b"d");
    write(store, |txn| txn.drop_space(1));
    assert_eq!(store.commit(&present), Err(Error::Conflict));
}

fn conflicts_are_found_however_old_the_snapshot(make: Make) {
    let subject = make(Options::default());
    let store = &*subject.store;
    write(store, |txn| [b"changed", b"deleted", b"unmoved"].into_iter().for_each(|key| txn.put(1, key, "0")));
    let old = begin(store);
    write(store, |txn| {
        txn.put(1, b"changed", "1");
        txn.delete(1, b"deleted");
    });
    write(store, |txn| (0..60_000u32).for_each(|n| txn.put(1, &n.to_be_bytes(), "")));
    store.checkpoint().unwrap();
    for (key, conflicts) in [(b"changed", true), (b"deleted", true), (b"unmoved", false), (b"missing", false)]
    {
        let mut txn = old.clone();
        txn.put(1, key, "2");
        assert_eq!(store.commit(&txn).err(), conflicts.then_some(Error::Conflict));
    }
}

fn writes_to_a_dropped_space_conflict(make: Make) {
    let subject = make(Options::default());
    let store = &*subject.store;
    write(store, |txn| {
        txn.put(1, b"catalog", "");
        txn.put(7, b"a", "");
    });
    let mut late = begin(store);
    late.guard(1, b"catalog");
    late.put(7, b"b", "");
    write(store, |txn| {
        txn.delete(1, b"catalog");
        txn.drop_space(7);
    });
    assert_eq!(store.commit(&late), Err(Error::Conflict));
    assert_eq!(store.space_usage(7), Ok(0));
}

fn totals_commute(make: Make) {
    let mut subject = make(Options::default());
    let (mut first, mut second) = (begin(&*subject.store), begin(&*subject.store));
    first.adjust_totals(1, 5, 500);
    second.adjust_totals(1, -2, -600);
    assert_eq!(second.totals(1), Ok(Totals { entries: -2, bytes: -600 }));
    subject.store.commit(&first).unwrap();
    subject.store.checkpoint().unwrap();
    subject.store.commit(&second).unwrap();
    subject.restart();
    assert_eq!(begin(&*subject.store).totals(1), Ok(Totals { entries: 3, bytes: -100 }));
}

fn copies_are_independent(make: Make) {
    let mut subject = make(Options::default());
    let store = &*subject.store;
    fill(store, 1, 50, 0);
    fill(store, 2, 60, 9);
    store.checkpoint().unwrap();
    write(store, |txn| {
        txn.delete(1, &49u64.to_be_bytes());
        txn.adjust_totals(1, 49, 0);
        txn.copy_space(1, 2);
        txn.delete(1, &48u64.to_be_bytes());
    });
    write(store, |txn| txn.drop_space(1));
    subject.restart();
    let snapshot = begin(&*subject.store);
    assert!(all(&snapshot, 2) == filled(49, 0));
    assert_eq!(snapshot.totals(2).unwrap().entries, 49);
}

fn large_keys_and_values_round_trip(make: Make) {
    let mut subject = make(Options::default());
    let long_key = |n: u8| [vec![0xFF; 100_000], vec![n]].concat();
    let mut entries: Entries =
        vec![(vec![], vec![]), (vec![1], noise(1, 100).repeat(160_000)), (vec![2], noise(2, 300_000))];
    entries.extend((0..12).map(|n| (long_key(n), vec![n])));
    write(&*subject.store, |txn| entries.iter().rev().for_each(|(key, value)| txn.put(1, key, value)));
    for _ in 0..2 {
        let snapshot = begin(&*subject.store);
        assert!(all(&snapshot, 1) == entries);
        let (from, to) = (long_key(3), long_key(6));
        let found = scan(&snapshot, 1, (Excluded(&from), Included(&to)), Direction::Backward, 9).unwrap();
        assert_eq!(found.iter().map(|entry| entry.1[0]).collect::<Vec<_>>(), [6, 5, 4]);
        subject.restart();
    }
}

fn large_values_are_read_a_few_at_a_time(make: Make) {
    let subject = make(cramped());
    let (store, keys) = (&*subject.store, Vec::from_iter((0..12_u8).map(|n| [n])));
    for key in &keys {
        write(store, |txn| txn.put(1, key, vec![key[0]; 1 << 20]));
    }
    store.checkpoint().unwrap();
    let (snapshot, keys) = (store.snapshot().unwrap(), Vec::from_iter(keys.iter().rev().map(|key| &key[..])));
    let mut read = Vec::new();
    while read.len() < keys.len() {
        let values = snapshot.get_many(1, &keys[read.len()..]).unwrap();
        // A store in memory has them all at hand.
        assert!((1..=5).contains(&values.len()) || !store.is_persistent());
        read.extend(values.into_iter().map(|value| value.unwrap()[0]));
    }
    assert_eq!(read, keys.concat());
}

fn large_changes_round_trip(make: Make) {
    let mut subject = make(Options::default());
    // Less than would make a restart start from a checkpoint.
    let values = [noise(0, 140_000), noise(1, 50), noise(2, 150_000), noise(3, 131_073)];
    let before = begin(&*subject.store).position();
    write(&*subject.store, |txn| {
        (0..)
            .zip(&values)
            .for_each(|(n, value)| txn.put_recorded(1, &[n], value.clone().into(), "note".into()));
    });
    subject.restart();
    assert!(all(&begin(&*subject.store), 1).iter().map(|entry| &entry.1).eq(&values));
    let changes = subject.store.changes(before, 9).unwrap();
    assert!(changes.into_iter().filter_map(|change| change.value).eq(values));
}

fn values_do_not_pin_their_buffers(make: Make) {
    let subject = make(Options::default());
    let request = Bytes::from(noise(0, 100_000));
    write(&*subject.store, |txn| {
        txn.put_recorded(1, b"small", request.slice(..100), request.slice(..10));
        txn.put_recorded(1, b"large", request.slice(100..), request.slice(..10));
    });
    assert!(request.is_unique());
}

fn scans_may_commit(make: Make) {
    let subject = make(cramped());
    let store = &*subject.store;
    fill(store, 1, 200, 0);
    let visit = &mut |key: &[u8], value: Bytes| {
        write(store, |txn| {
            txn.delete(1, key);
            txn.put(2, key, value);
        });
        true
    };
    store.snapshot().unwrap().scan(1, EVERYTHING, Direction::Backward, visit).unwrap();
    assert!(all(&begin(store), 1).is_empty() && all(&begin(store), 2) == filled(200, 0));
}

fn ids_and_positions_rise_across_restarts(make: Make) {
    let mut subject = make(Options::default());
    let (mut next_id, mut last) = (FIRST_ID, begin(&*subject.store).position());
    for round in 0..4 {
        let store = &*subject.store;
        let id = store.allocate(10).unwrap();
        let position = write(store, |txn| txn.put(1, b"id", id.to_be_bytes()));
        assert!(id >= next_id && position > last);
        assert!(begin(store).position() >= position);
        durable(store, position).unwrap();
        (next_id, last) = (id + 10, position);
        if round % 2 == 1 {
            store.checkpoint().unwrap();
        }
        subject.restart();
    }
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!(now.abs_diff(last.0 >> 32) < 600);
}

fn changes_come_in_order(make: Make) {
    let mut subject = make(Options::default());
    let start = begin(&*subject.store).position();
    let mut expected = Vec::new();
    for (round, count) in [1, 200, 0, 3, 90].into_iter().enumerate() {
        let last = write(&*subject.store, |txn| {
            txn.put(2, b"unrecorded", [round as u8]);
            for n in 0..count {
                let note = Bytes::from(format!("{round} {n}"));
                let value = (n % 5 != 4).then(|| Bytes::from(noise(n, n as usize * 3)));
                match value.clone() {
                    // Some keys are written twice, and each change keeps its own value.
                    Some(value) => txn.put_recorded(1, &[(n * 7 % 64) as u8], value, note.clone()),
                    None => txn.record(note.clone()),
                }
                expected.push((note, value));
            }
        });
        if count > 0 {
            assert_eq!(subject.store.changes(start, 1000).unwrap().last().unwrap().position, last);
        }
        if round == 1 {
            subject.store.checkpoint().unwrap();
        }
    }
    subject.restart();
    for limit in [1, 7, 1000] {
        let (mut after, mut found) = (start, Vec::new());
        while let changes @ [_, ..] = &subject.store.changes(after, limit).unwrap()[..] {
            assert!(changes.len() <= limit);
            for change in changes {
                assert!(change.position > after);
                after = change.position;
                found.push((change.note.clone(), change.value.clone()));
            }
        }
        assert!(found == expected, "reading {limit} at a time");
    }
}

fn old_history_is_lost_loudly(make: Make) {
    let mut subject = make(Options { oplog_bytes: Some(100_000), ..Options::default() });
    let record =
        |n| write(&*subject.store, |txn| txn.put_recorded(1, b"key", noise(n, 2000).into(), Bytes::new()));
    let positions: Vec<_> = (0..200).map(record).collect();
    subject.store.checkpoint().unwrap();
    subject.restart();
    let store = &*subject.store;
    assert_eq!(store.changes(positions[0], 1), Err(Error::HistoryLost));
    assert_eq!(store.changes(positions[169], 100).unwrap().len(), 30);
    let statistics = store.statistics();
    assert!(statistics.log_bytes < 150_000, "{statistics:?}");
    let first = &store.changes(statistics.history_start, 1).unwrap()[0];
    assert_eq!(
        Some(&first.position),
        positions.iter().find(|&&position| position > statistics.history_start)
    );
}

fn waiting_ends_with_a_change(make: Make) {
    let mut subject = make(Options::default());
    let store = &*subject.store;
    let start = write(store, |txn| txn.put(1, b"unrecorded", ""));
    assert_eq!(store.wait_for_change(Position(0), Instant::now()), Ok(false));
    let change = std::thread::scope(|scope| {
        let waiter = scope.spawn(|| store.wait_for_change(start, Instant::now() + Duration::from_secs(60)));
        let change = write(store, |txn| txn.record("note".into()));
        assert_eq!(waiter.join().unwrap(), Ok(true));
        change
    });
    write(store, |txn| txn.put(1, b"unrecorded", "again"));
    store.checkpoint().unwrap();
    subject.restart();
    assert_eq!(subject.store.wait_for_change(start, Instant::now()), Ok(true));
    assert_eq!(subject.store.wait_for_change(change, Instant::now()), Ok(false));
}

fn concurrent_transfers_keep_the_sum(make: Make) {
    const ACCOUNTS: u8 = 8;
    let subject = make(cramped());
    let store = &*subject.store;
    let number = |value: &[u8]| i64::from_le_bytes(*value.first_chunk().unwrap());
    let transfer = |rng: &mut fastrand::Rng| {
        try_write(store, |txn| {
            assert_eq!(all(txn, 1).iter().map(|entry| number(&entry.1)).sum::<i64>(), 0);
            for amount in [5, -5] {
                let account = [rng.u8(..ACCOUNTS)];
                let balance = txn.get(1, &account).unwrap().map_or(0, |value| number(&value));
                txn.put(1, &account, (balance + amount).to_le_bytes());
            }
            txn.put(2, &rng.u64(..).to_be_bytes(), [0; 900]);
            txn.adjust_totals(2, 1, 0);
        })
    };
    std::thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || {
                let mut rng = fastrand::Rng::with_seed(seed);
                for _ in seeds(200) {
                    while let Err(error) = transfer(&mut rng) {
                        assert_eq!(error, Error::Conflict);
                    }
                }
            });
        }
    });
    let (snapshot, commits) = (begin(store), 4 * seeds(200).end);
    assert_eq!(
        (all(&snapshot, 2).len() as u64, snapshot.totals(2).unwrap().entries as u64),
        (commits, commits)
    );
}

fn many_spaces_stay_apart(make: Make) {
    let mut subject = make(Options::default());
    let spaces = || (0..600u64).map(|n| n << (n % 50));
    write(&*subject.store, |txn| spaces().for_each(|space| txn.put(space, b"", space.to_be_bytes())));
    subject.store.checkpoint().unwrap();
    write(&*subject.store, |txn| {
        spaces().filter(|space| space % 3 == 0).for_each(|space| txn.drop_space(space))
    });
    subject.restart();
    for space in spaces() {
        let expected = (space % 3 != 0).then(|| space.to_be_bytes().to_vec().into());
        assert_eq!(get(&*subject.store, space, b""), expected);
    }
}

fn a_closed_store_refuses_commits(make: Make) {
    let subject = make(Options::default());
    let mut txn = begin(&*subject.store);
    txn.put(1, b"key", "");
    subject.store.close().unwrap();
    assert!(matches!(subject.store.commit(&txn), Err(Error::Unavailable(_))));
    subject.store.close().unwrap();
}
