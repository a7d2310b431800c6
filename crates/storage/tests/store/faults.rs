//! Crashes, power cuts, full disks and I/O errors, on a simulated [`Machine`].

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use fastrand::Rng;
use pulkdb_storage::{Error, Options, Position, Snapshot, Store, check};

use crate::machine::{Call, Crash, Machine};
use crate::model::Model;
use crate::support::*;

/// The space that counts commits, in its totals.
const COUNTER: u64 = 99;

fn options() -> Options {
    Options { oplog_bytes: Some(400_000), ..cramped() }
}

/// How many commits have been acknowledged, and how many of those as durable.
struct Promised {
    committed: AtomicU64,
    durable: AtomicU64,
}

/// A directory as a crash left it, and how many commits it must hold.
struct Image {
    path: PathBuf,
    crash: Crash,
    promised: u64,
    during: PathBuf,
}

/// Commit `n` of a history depends only on the seed and the commits before it.
fn commit(store: &dyn Store, model: &mut Model, seed: u64, n: u64) -> Position {
    write(store, |txn| {
        model.change(txn, &mut Rng::with_seed(seed << 32 | n));
        // Enough bulk that sled goes through its segments and comes to use them again.
        txn.put(COUNTER, &[(n % 7) as u8], noise(n, 30_000));
        txn.adjust_totals(COUNTER, 1, 0);
        txn.record(n.to_string().into());
    })
}

/// Opens an image and returns how many commits it holds, once sure that it holds exactly those.
fn recovered(image: &Image, history: &[Model]) -> u64 {
    let what = format!("{:?} at {}", image.crash, image.during.display());
    println!("{what}");
    let path = &image.path.join("data");
    let store = pulkdb_storage::open(path, options()).unwrap_or_else(|error| panic!("{what}: {error}"));
    let snapshot = begin(&*store);
    let count = snapshot.totals(COUNTER).unwrap().entries as u64;
    assert!(count >= image.promised, "{what}: {count} commits are left of {} promised", image.promised);
    history[count as usize].assert_held_by(&snapshot);
    let changes = store.changes(store.statistics().history_start, usize::MAX).unwrap();
    let notes = (count - changes.len() as u64..count).map(|n| n.to_string());
    assert!(notes.eq(changes.iter().map(|change| str::from_utf8(&change.note).unwrap())), "{what}");
    store.close().unwrap();
    assert_eq!(check(path).unwrap().problems, [], "{what}");
    count
}

/// Runs a store from recovery to close, and returns images of crashes at random calls along the way.
fn live(root: &Path, history: &mut Vec<Model>, seed: u64, rng: &mut Rng, images: PathBuf) -> Vec<Image> {
    let machine = Machine::start(root);

    let mut n = history.len() as u64 - 1;
    let promised = Arc::new(Promised { committed: n.into(), durable: n.into() });

    let (sender, receiver) = mpsc::channel();
    let (seen, mut dice, mut files) = (promised.clone(), rng.fork(), BTreeSet::new());
    machine.hardware().observer = Some(Box::new(move |disk, during| {
        // Most calls are the journal's, so the others get better odds, and the first on each file the best.
        let in_journal = during.parent().is_some_and(|parent| parent.ends_with("journal"));
        let odds = if in_journal {
            120
        } else if files.insert(during.to_owned()) {
            8
        } else {
            30
        };
        if dice.u32(..odds) == 0 {
            let crash = [Crash::Kill, Crash::LoseAll, Crash::Tear, Crash::Tear][dice.usize(..4)];
            let promised = if crash == Crash::Kill { &seen.committed } else { &seen.durable }.load(SeqCst);
            let path = images.join(dice.u64(..).to_string());
            disk.crash(crash, &mut dice, &path);
            sender.send(Image { path, crash, promised, during: during.to_owned() }).unwrap();
        }
    }));

    let store = &*pulkdb_storage::open(&root.join("data"), options()).unwrap();
    for _ in 0..60 {
        let mut model = history[n as usize].clone();
        let position = commit(store, &mut model, seed, n);
        history.push(model);
        n += 1;
        promised.committed.store(n, SeqCst);
        match rng.u32(..120) {
            0 => _ = store.compact(&|| true).unwrap(),
            1..30 => durable(store, position).map(|()| promised.durable.store(n, SeqCst)).unwrap(),
            _ => {}
        }
    }
    store.close().unwrap();
    machine.hardware().observer = None;
    receiver.into_iter().collect()
}

#[test]
fn crashes_lose_nothing_that_was_promised() {
    let mut crashes = 0;
    for seed in seeds(1) {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let scratch = tempfile::tempdir().unwrap();
        let mut root = scratch.path().join("first");
        std::fs::create_dir(&root).unwrap();
        let mut history = vec![Model::default()];
        // Each life starts from a crash of the one before, unrecovered, so crashes land in recovery too.
        for _ in 0..if seeds(1).end > 1 { 10 } else { 3 } {
            let mut images = live(&root, &mut history, seed, rng, scratch.path().to_owned());
            let Some(next) = images.pop() else { continue };
            root = next.path.with_extension("next");
            Machine::start(&next.path).hardware().disk.crash(Crash::Kill, rng, &root);
            for image in &images {
                recovered(image, &history);
                std::fs::remove_dir_all(&image.path).unwrap();
            }
            history.truncate(recovered(&next, &history) as usize + 1);
            crashes += images.len() + 1;
        }
    }
    println!("{crashes} crashes");
    assert!(crashes > 0);
}

/// A store on a machine, with 300 entries in pages that are not cached.
struct Faulty {
    store: Arc<dyn Store>,
    machine: Machine,
    directory: tempfile::TempDir,
}

impl Faulty {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let machine = Machine::start(directory.path());
        let store =
            pulkdb_storage::open(directory.path(), Options { cache_bytes: 100_000, ..Options::default() })
                .unwrap();
        fill(&*store, 1, 300, 0);
        store.checkpoint().unwrap();
        Self { store, machine, directory }
    }

    fn fail(&self, errno: i32, calls: &'static [Call], within: &'static str) {
        let hits = move |call, path: &Path| calls.contains(&call) && path.to_str().unwrap().contains(within);
        self.machine.hardware().fault = Some(Box::new(move |call, path| hits(call, path).then_some(errno)));
    }

    /// Writes until a write fails, and checks that reads go on. Then mends the fault, and checks that writes
    /// resume and that a power cut leaves exactly those that were acknowledged.
    fn assert_rides_out(self, expected: impl Fn(&Error) -> bool) {
        let store = &*self.store;
        let put = |n: u64| try_write(store, |txn| txn.put(2, &n.to_be_bytes(), noise(n, 1000)));
        let mut count = 0;
        eventually("a write fails", || {
            let outcome = (0..50).try_for_each(|_| put(count).map(|_| count += 1));
            outcome.inspect_err(|error| assert!(expected(error), "{error:?}")).is_err()
        });
        assert!(all(&begin(store), 1) == filled(300, 0) && all(&begin(store), 2) == filled(count, 0));

        self.machine.hardware().fault = None;
        eventually("writes resume", || put(count).is_ok());
        durable(store, put(count + 1).unwrap()).unwrap();
        store.checkpoint().unwrap();
        let image = tempfile::tempdir().unwrap();
        self.machine.hardware().disk.crash(Crash::LoseAll, &mut Rng::with_seed(0), image.path());
        store.close().unwrap();
        for path in [image.path(), self.directory.path()] {
            let store = open(path);
            assert!(
                all(&begin(&*store), 1) == filled(300, 0) && all(&begin(&*store), 2) == filled(count + 2, 0)
            );
        }
    }
}

const WRITES: &[Call] = &[Call::Append, Call::Overwrite];

#[test]
fn a_full_disk_fails_writes_until_there_is_room() {
    let faulty = Faulty::new();
    faulty.fail(libc::ENOSPC, &[Call::Append], "/");
    faulty.assert_rides_out(|error| matches!(error, Error::DiskFull(why) if why.contains("No space left")));
}

#[test]
fn checkpoints_that_find_no_room_end_by_failing_writes() {
    let faulty = Faulty::new();
    faulty.fail(libc::ENOSPC, WRITES, "/pages-");
    faulty.assert_rides_out(|error| matches!(error, Error::DiskFull(why) if why.contains("pages-1")));
}

#[test]
fn a_manifest_that_cannot_be_synced_is_tried_again() {
    let faulty = Faulty::new();
    faulty.fail(libc::EIO, &[Call::Sync], "/checkpoint");
    faulty.assert_rides_out(|error| matches!(error, Error::Io(why) if why.contains("checkpoint")));
}

#[test]
fn a_failed_write_to_the_journal_leaves_no_trace() {
    let faulty = Faulty::new();
    faulty.fail(libc::EIO, WRITES, "/journal/");
    faulty.assert_rides_out(|error| matches!(error, Error::Io(why) if why.contains(".log")));
}

#[test]
fn a_failed_sync_is_reported_and_mended_by_a_checkpoint() {
    let faulty = Faulty::new();
    faulty.fail(libc::EIO, &[Call::Sync], "/");
    let position = write(&*faulty.store, |txn| txn.put(3, b"key", ""));
    assert!(matches!(durable(&*faulty.store, position), Err(Error::Io(_))));
    faulty.assert_rides_out(|error| matches!(error, Error::Io(_)));
}

#[test]
fn a_compaction_without_room_changes_nothing() {
    let faulty = Faulty::new();
    faulty.fail(libc::ENOSPC, &[Call::Append], "/pages-2/db");
    assert!(matches!(faulty.store.compact(&|| true), Err(Error::DiskFull(_))));
    assert!(!faulty.directory.path().join("pages-2").exists());
    fill(&*faulty.store, 1, 300, 1);
    assert!(all(&begin(&*faulty.store), 1) == filled(300, 1));
}
