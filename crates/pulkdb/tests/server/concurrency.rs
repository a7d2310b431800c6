//! What concurrent clients may rely on, with the data on disk and checkpoints going on.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use fastrand::Rng;
use pulkdb::{Config, Server};
use pulkdb_testkit::{Client, batch_of, parse};
use pulkdb_value::{Code, Document, array, doc};
use tempfile::TempDir;

use crate::support::{
    Commands, code_of, connect, cursor_id, eventually, following, start, starting_transaction,
};

const DB: &str = "test";
const CHECKPOINT: &str = "{fsync: 1}";

/// The directory comes first, so that it is dropped last.
fn on_disk() -> (TempDir, Server, Client) {
    let directory = tempfile::tempdir().unwrap();
    let config =
        Config::in_directory(directory.path()).with_parameter("transactionLifetimeLimitSeconds", 600);
    let (server, client) = start(config);
    (directory, server, client)
}

fn update(filter: Document, update: Document, upsert: bool) -> Document {
    doc! { "update": "c", "updates": array![doc! { "q": filter, "u": update, "upsert": upsert }] }
}

fn numbers(documents: &[Document], name: &str) -> Vec<i32> {
    documents.iter().map(|document| document.get(name).as_exact_i32().unwrap()).collect()
}

#[track_caller]
fn assert_valid(client: &mut Client) {
    let report = client.ok(DB, "{validate: 'c'}");
    assert!(report.get("valid").is_truthy(), "{report}");
}

#[test]
fn racing_upserts_and_updates_keep_a_key_unique() {
    const CLIENTS: i32 = 4;
    const KEYS: i32 = 100;
    let (_directory, server, mut client) = on_disk();
    client.ok(DB, "{createIndexes: 'c', indexes: [{key: {key: 1}, name: 'key', unique: true}]}");
    let together = Barrier::new(CLIENTS as usize);
    // Nothing is asserted before the last barrier, where the others would wait for ever.
    let race = |own: i32| {
        let mut client = connect(&server);
        let round = |key: i32| {
            if own == 0 && key % 25 == 0 {
                client.code("admin", CHECKPOINT);
            }
            let mut run = |command: Document| {
                together.wait();
                client.reply(DB, &command).unwrap_or_default()
            };
            let upserted = run(update(doc! { "key": key }, parse("{$inc: {n: 1}}"), true));
            // Each makes a document of its own, and then tries to give it the same new key.
            let private = doc! { "key": -1 - key * CLIENTS - own };
            run(doc! { "insert": "c", "documents": array![private] });
            (upserted, run(update(private, doc! { "$set": doc! { "key": KEYS + key } }, false)))
        };
        Vec::from_iter((0..KEYS).map(round))
    };
    let replies = thread::scope(|scope| {
        let racers = Vec::from_iter((0..CLIENTS).map(|own| scope.spawn(move || race(own))));
        Vec::from_iter(racers.into_iter().map(|racer| racer.join().unwrap()))
    });
    for key in 0..KEYS as usize {
        let round = || replies.iter().map(|replies| &replies[key]);
        assert!(round().all(|(upsert, _)| code_of(upsert) == 0));
        assert_eq!(round().filter(|(upsert, _)| upsert.contains("upserted")).count(), 1);
        let mut codes = Vec::from_iter(round().map(|(_, update)| code_of(update)));
        codes.sort_unstable();
        assert_eq!(codes, [0, 11000, 11000, 11000]);
    }
    let stored = client
        .query(DB, &parse("{find: 'c', filter: {key: {$gte: 0}}, sort: {key: 1}, hint: {$natural: 1}}"))
        .unwrap();
    assert_eq!(numbers(&stored, "key"), Vec::from_iter(0..2 * KEYS));
    assert_eq!(numbers(&stored[..KEYS as usize], "n"), [CLIENTS; KEYS as usize]);
    assert_valid(&mut client);
}

#[test]
fn a_cursor_returns_each_untouched_document_once() {
    const COUNT: i32 = 1200;
    let (_directory, server, mut client) = on_disk();
    let document = |id: i32, rng: &mut Rng| {
        let tags = array![rng.i32(0..50), rng.i32(0..50)];
        doc! { "_id": id, "a": rng.i32(0..50), "tags": tags, "padding": "x".repeat(rng.usize(..400)) }
    };
    let rng = &mut Rng::with_seed(0);
    client.insert(DB, "c", &Vec::from_iter((0..COUNT).map(|id| document(id, rng)))).unwrap();
    client
        .ok(DB, "{createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a'}, {key: {tags: 1}, name: 'tags'}]}");
    let readers = [
        "{find: 'c'}",
        "{find: 'c', sort: {$natural: -1}}",
        "{find: 'c', sort: {_id: -1}}",
        "{find: 'c', filter: {a: {$gte: 0}}, hint: 'a'}",
        "{find: 'c', filter: {tags: {$gte: 0}}, hint: 'tags'}",
        "{find: 'c', filter: {$or: [{a: {$lt: 30}}, {a: {$gt: 20}, tags: {$gte: 0}}]}}",
        "{aggregate: 'c', pipeline: [{$project: {a: 1}}], cursor: {batchSize: 0}}",
    ];
    let mut cursors = readers.map(|reader| {
        let command = parse(reader);
        let reply =
            client.run(DB, &command.with("batchSize", command.contains("find").then_some(0))).unwrap();
        (cursor_id(&reply), Vec::new())
    });

    let (done, writes) = (AtomicBool::new(false), AtomicUsize::new(0));
    // Only documents with odd ids are replaced, deleted and inserted again.
    let write = || {
        let mut writer = connect(&server);
        while !done.load(Relaxed) {
            let id = rng.i32(0..COUNT) | 1;
            let command = match rng.u8(..3) {
                0 => doc! { "findAndModify": "c", "query": doc! { "_id": id }, "remove": true },
                _ => update(doc! { "_id": id }, document(id, rng), true),
            };
            writer.run(DB, &command).unwrap();
            writes.fetch_add(1, Relaxed);
        }
    };
    let upkeep = [
        ("admin", CHECKPOINT),
        (DB, "{createIndexes: 'c', indexes: [{key: {tags: 1, a: -1}, name: 'new'}]}"),
        (DB, "{compact: 'c', freeSpaceTargetMB: 1}"),
        (DB, "{dropIndexes: 'c', index: 'new'}"),
    ];
    let read = || {
        for (database, command) in upkeep.iter().cycle().take(12) {
            let goal = writes.load(Relaxed) + 20;
            client.ok(database, command);
            eventually("more writes", || writes.load(Relaxed) >= goal);
            // Twelve of these are fewer than the untouched documents, which may be all that a cursor meets.
            cursors.iter_mut().for_each(|cursor| read_on(&mut client, cursor, 49));
        }
    };
    thread::scope(|scope| {
        scope.spawn(write);
        let reading = scope.spawn(read).join();
        done.store(true, Relaxed);
        reading.unwrap();
    });
    for (reader, cursor) in readers.iter().zip(&mut cursors) {
        assert_ne!(cursor.0, 0, "{reader} ended before the writes did");
        read_on(&mut client, cursor, i32::MAX);
        let mut untouched = Vec::from_iter(cursor.1.iter().copied().filter(|id| id % 2 == 0));
        untouched.sort_unstable();
        assert_eq!(untouched, Vec::from_iter((0..COUNT).step_by(2)), "{reader}");
    }
    assert_valid(&mut client);
}

fn read_on(client: &mut Client, (cursor, ids): &mut (i64, Vec<i32>), count: i32) {
    let reply = client.run(DB, &doc! { "getMore": *cursor, "collection": "c", "batchSize": count }).unwrap();
    *cursor = cursor_id(&reply);
    ids.extend(numbers(&batch_of(&reply), "_id"));
}

/// One connection does it all, so a write that had to wait for the others would wait for ever.
#[test]
fn idle_cursors_and_transactions_stall_no_unrelated_writer() {
    let (_directory, _server, mut client) = on_disk();
    let original = Vec::from_iter((0..10).map(|id| doc! { "_id": id, "n": 0 }));
    client.insert(DB, "c", &original).unwrap();
    client.ok("admin", CHECKPOINT);
    let cursors =
        ["{find: 'c', batchSize: 1}", "{find: 'c', batchSize: 1, readConcern: {level: 'snapshot'}}"]
            .map(|find| cursor_id(&client.ok(DB, find)));
    let increment = |id: i32| update(doc! { "_id": id }, parse("{$inc: {n: 1}}"), false);
    let (reading, writing) =
        (starting_transaction(&doc! { "find": "c" }), starting_transaction(&increment(0)));
    client.run(DB, &reading).unwrap();
    client.run(DB, &writing).unwrap();

    for round in 0..3 {
        (1..10).for_each(|id| drop(client.run(DB, &increment(id)).unwrap()));
        client.insert(DB, "other", &vec![doc! { "padding": "x".repeat(10_000) }; 100]).unwrap();
        client.ok(
            DB,
            &format!("{{createIndexes: 'other', indexes: [{{key: {{k{round}: 1}}, name: 'k{round}'}}]}}"),
        );
        client.ok("admin", CHECKPOINT);
        client.ok(DB, "{drop: 'other'}");
        client.ok(DB, "{compact: 'c'}");
    }

    assert_eq!(client.query(DB, &following(&reading, &doc! { "find": "c" })).unwrap(), original);
    client.run("admin", &following(&writing, &doc! { "commitTransaction": 1 })).unwrap();
    let rest = cursors.map(|id| client.run(DB, &doc! { "getMore": id, "collection": "c" }).unwrap());
    assert_eq!(rest.map(|reply| numbers(&batch_of(&reply), "n")), [[3; 9], [0; 9]]);
    assert_eq!(
        numbers(&client.query(DB, &doc! { "find": "c" }).unwrap(), "n"),
        [1, 3, 3, 3, 3, 3, 3, 3, 3, 3]
    );
}

#[test]
fn a_transaction_shows_no_anomaly_that_snapshot_isolation_forbids() {
    let (_directory, _server, mut client) = on_disk();
    client.ok(DB, "{insert: 'c', documents: [{_id: 1, n: 0}, {_id: 2, n: 0}]}");
    client.ok(DB, "{createIndexes: 'c', indexes: [{key: {n: 1}, name: 'n'}]}");
    let set = |id: i32, n: i32| update(doc! { "_id": id }, doc! { "n": n }, true);
    let (find, commit) = (
        parse("{find: 'c', filter: {n: {$gte: 0}}, sort: {_id: 1}, hint: 'n'}"),
        doc! { "commitTransaction": 1 },
    );
    let seen = |client: &mut Client, transaction: &Document| {
        client.ok("admin", CHECKPOINT);
        numbers(&client.query(DB, &following(transaction, &find)).unwrap(), "n")
    };
    let [writer, aborted, reader, rival] = [set(1, 1), set(9, 9), find.clone(), find.clone()].map(|first| {
        let first = starting_transaction(&first);
        client.run(DB, &first).unwrap();
        first
    });
    assert_eq!([seen(&mut client, &reader), seen(&mut client, &doc! {})], [[0, 0]; 2], "a dirty read");
    let overwrite = client.reply(DB, &starting_transaction(&set(1, 5))).unwrap();
    assert_eq!(Code(code_of(&overwrite)), Code::WriteConflict, "a dirty write");

    client.run("admin", &following(&aborted, &doc! { "abortTransaction": 1 })).unwrap();
    client.run(DB, &following(&writer, &set(2, 1))).unwrap();
    client.run(DB, &following(&writer, &set(3, 1))).unwrap();
    assert_eq!(seen(&mut client, &writer), [1, 1, 1], "its own writes");
    client.run("admin", &following(&writer, &commit)).unwrap();
    assert_eq!(seen(&mut client, &doc! {}), [1, 1, 1], "an aborted read");
    assert_eq!(seen(&mut client, &reader), [0, 0], "read skew or a phantom");
    let late = client.reply(DB, &following(&rival, &set(2, 7))).unwrap();
    assert_eq!(Code(code_of(&late)), Code::WriteConflict, "a lost update");
}
