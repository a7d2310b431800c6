//! Random work on a store and on plain maps, which must agree.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use fastrand::Rng;
use pulkdb_storage::{Direction, Snapshot, Space, Totals, Transaction};

use crate::support::*;

on_every_store!(agrees_with_a_model);

const SPACES: Space = 4;

#[derive(Clone, Default)]
pub struct Model([Contents; SPACES as usize]);

#[derive(Clone, Default)]
struct Contents {
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    totals: Totals,
}

/// Keys of all lengths, many of them prefixes of others, in runs that share long prefixes.
fn key(n: u32) -> Vec<u8> {
    let mut key = (n / 4).to_be_bytes()[2..].to_vec();
    key.resize(2 + [0, 1, 7, 12][n as usize % 4], 0xFF * (n / 4 % 2) as u8);
    if n / 256 % 8 == 3 {
        key.splice(0..0, [0xFF; 700]);
    }
    key
}

fn any_key(rng: &mut Rng) -> Vec<u8> {
    key(rng.u32(..6000))
}

fn value(rng: &mut Rng) -> Vec<u8> {
    let len = match rng.u32(..400) {
        0 => rng.usize(..40_000),
        1..20 => rng.usize(900..1200),
        20..200 => rng.usize(..200),
        _ => 0,
    };
    noise(rng.u64(..), len)
}

impl Model {
    /// Makes one random change to both.
    pub fn change(&mut self, txn: &mut Transaction, rng: &mut Rng) {
        let space = rng.u64(..SPACES);
        let contents = &mut self.0[space as usize];
        let start = rng.u32(..6000);
        let (keys, deleting): (Vec<_>, _) = match rng.u32(..100) {
            0 => {
                *contents = Contents::default();
                return txn.drop_space(space);
            }
            1 => {
                let from = rng.u64(..SPACES);
                self.0[space as usize] = self.0[from as usize].clone();
                return txn.copy_space(from, space);
            }
            2..10 => {
                let change = Totals { entries: rng.i64(-9..9), bytes: rng.i64(-999..999) };
                contents.totals = contents.totals + change;
                return txn.adjust_totals(space, change.entries, change.bytes);
            }
            10..20 => ((start..start + rng.u32(..700)).map(key).collect(), false),
            20..24 => ((0..rng.u32(..300)).map(|_| any_key(rng)).collect(), false),
            24..30 => (
                contents
                    .entries
                    .range(key(start)..)
                    .take(rng.usize(..900))
                    .map(|entry| entry.0.clone())
                    .collect(),
                true,
            ),
            30..50 => (vec![key(start)], true),
            _ => (vec![key(start)], false),
        };
        for key in keys {
            if deleting {
                txn.delete(space, &key);
                contents.entries.remove(&key);
            } else {
                let value = value(rng);
                txn.put(space, &key, &value);
                contents.entries.insert(key, value);
            }
        }
    }

    /// Compares a few random reads.
    fn probe(&self, snapshot: &dyn Snapshot, rng: &mut Rng) {
        let space = rng.u64(..SPACES);
        let contents = &self.0[space as usize];
        let keys: Vec<_> = (0..6).map(|_| any_key(rng)).collect();
        let many = snapshot.get_many(space, &keys.iter().map(Vec::as_slice).collect::<Vec<_>>()).unwrap();
        for (key, found) in keys.iter().zip(many) {
            assert!(found.as_deref() == contents.entries.get(key).map(Vec::as_slice), "key {key:?}");
            assert!(found == snapshot.get(space, key).unwrap());
        }
        let mut bound = |at: usize| {
            [Bound::Included(&keys[at][..]), Bound::Excluded(&keys[at][..]), Bound::Unbounded][rng.usize(..3)]
        };
        let range = (bound(0), bound(1));
        let (direction, limit) =
            ([Direction::Forward, Direction::Backward][rng.usize(..2)], 1 << rng.u32(..10));
        let mut expected: Vec<_> = contents
            .entries
            .iter()
            .filter(|entry| RangeBounds::<[u8]>::contains(&range, &entry.0[..]))
            .collect();
        if direction == Direction::Backward {
            expected.reverse();
        }
        if rng.bool() {
            snapshot.prefetch_ranges(space, &[(Bound::Unbounded, range.0), range]).unwrap();
            snapshot.prefetch(space, &[&keys[0]]).unwrap();
            assert!(
                snapshot.get(space, &keys[0]).unwrap().as_deref()
                    == contents.entries.get(&keys[0]).map(Vec::as_slice)
            );
        }
        let found = scan(snapshot, space, range, direction, limit).unwrap();
        assert!(
            found.iter().map(|entry| (&entry.0, &entry.1)).eq(expected.into_iter().take(limit)),
            "{range:?} {direction:?}"
        );
        assert_eq!(snapshot.totals(space), Ok(contents.totals));
    }

    pub fn assert_held_by(&self, snapshot: &dyn Snapshot) {
        for (space, contents) in (0..).zip(&self.0) {
            assert!(
                all(snapshot, space).iter().map(|entry| (&entry.0, &entry.1)).eq(&contents.entries),
                "space {space}"
            );
            assert_eq!(snapshot.totals(space), Ok(contents.totals));
        }
    }
}

fn agrees_with_a_model(make: Make) {
    for seed in seeds(2) {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let mut subject = make(cramped());
        let mut model = Model::default();
        let mut old = (model.clone(), begin(&*subject.store));
        for _ in 0..200 {
            let mut txn = begin(&*subject.store);
            for _ in 0..rng.usize(1..4) {
                model.change(&mut txn, rng);
            }
            model.probe(&txn, rng);
            subject.store.commit(&txn).unwrap();
            model.probe(&*subject.store.snapshot().unwrap(), rng);
            old.0.probe(&old.1, rng);
            match rng.u32(..100) {
                0 => _ = subject.store.compact(&|| true).unwrap(),
                1..8 => subject.store.checkpoint().unwrap(),
                event @ 8..16 => {
                    if event < 10 {
                        subject.restart();
                    }
                    old = (model.clone(), begin(&*subject.store));
                }
                _ => {}
            }
        }
        subject.restart();
        model.assert_held_by(&begin(&*subject.store));
    }
}
