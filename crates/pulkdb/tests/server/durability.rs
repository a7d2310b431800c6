//! The real program keeps its data through `kill -9`, backups and compaction.
//!
//! `PULKDB_KILLS=1000` raises the number of kills.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;
use pulkdb::Config;
use pulkdb_testkit::{Client, Result, ServerProcess, parse, parse_value};
use pulkdb_value::{Code, Document, Value, array, doc};

use crate::support::{BINARY, cursor_field, start};

const DB: &str = "test";
/// Each writer goes round this many documents, so the data stays the same size however long the test runs.
const SLOTS: i64 = 500;

/// Takes step `n` of a writer, which leaves document `n % SLOTS` of its collection holding `n`.
type Step = fn(&mut Client, i64) -> Result<()>;

const WRITERS: [(&str, Step); 3] = [("upserts", upsert), ("journaled", journaled), ("left", transaction)];

fn document(n: i64) -> Document {
    let mut rng = Rng::with_seed(n as u64);
    let padding: String = (0..rng.usize(..16_000)).map(|_| rng.alphanumeric()).collect();
    doc! { "_id": n % SLOTS, "n": n, "tags": array![rng.i32(..), rng.i32(..)], "padding": padding }
}

fn replacement(collection: &str, n: i64) -> Document {
    doc! { "update": collection, "updates": array![doc! { "q": doc! { "_id": n % SLOTS }, "u": document(n), "upsert": true }] }
}

fn upsert(client: &mut Client, n: i64) -> Result<()> {
    client.run(DB, &replacement("upserts", n)).map(drop)
}

fn journaled(client: &mut Client, n: i64) -> Result<()> {
    client.run(DB, &replacement("journaled", n).with("writeConcern", doc! { "j": true })).map(drop)
}

/// Keeps `left` and `right` alike.
fn transaction(client: &mut Client, n: i64) -> Result<()> {
    let session = parse("{id: UUID('00000000-0000-4000-8000-000000000001')}");
    // A number may have been used by a transaction that the kill cut short.
    let number = std::time::UNIX_EPOCH.elapsed()?.as_micros() as i64;
    let within = |command: Document| {
        command.with("lsid", &session).with("txnNumber", number).with("autocommit", false)
    };
    let delete =
        doc! { "delete": "right", "deletes": array![doc! { "q": doc! { "_id": n % SLOTS }, "limit": 1 }] };
    client.run(DB, &within(delete).with("startTransaction", true))?;
    client.run(DB, &within(replacement("left", n)))?;
    client.run(DB, &within(doc! { "insert": "right", "documents": array![document(n)] }))?;
    client.run("admin", &within(doc! { "commitTransaction": 1 })).map(drop)
}

fn insert_scratch(client: &mut Client, first: i64) -> Result<()> {
    client.insert(DB, "scratch", &Vec::from_iter((first..first + 100).map(|n| document(n).without(&["_id"]))))
}

/// Index builds, drops and compactions.
fn upheaval(client: &mut Client, n: i64) -> Result<()> {
    insert_scratch(client, n)?;
    client
        .run(DB, &parse("{createIndexes: 'upserts', indexes: [{key: {tags: -1, n: 1}, name: 'passing'}]}"))?;
    client.run(DB, &doc! { "drop": "scratch" })?;
    client.run(DB, &doc! { "dropIndexes": "upserts", "index": "passing" })?;
    if n % 3 == 0 {
        client.run(DB, &doc! { "compact": "upserts" })?;
    }
    Ok(())
}

/// Takes steps from `first` until the server is gone, and returns the first that was not acknowledged.
fn until_killed(mut client: Client, first: i64, step: Step) -> i64 {
    let failed = |n: &i64| match step(&mut client, *n) {
        Ok(()) => false,
        Err(error) if error.is::<pulkdb_value::Error>() => panic!("step {n} was refused: {error}"),
        Err(_) => true,
    };
    (first..).find(failed).unwrap()
}

/// Returns how many steps a collection has seen, once sure that it and its indexes hold exactly those.
fn steps_held(client: &mut Client, collection: &str) -> Result<i64> {
    let found = client
        .query(DB, &doc! { "find": collection, "sort": doc! { "n": 1 }, "hint": doc! { "$natural": 1 } })?;
    let steps = found.last().map_or(0, |last| if let Value::Long(n) = last.get("n") { n + 1 } else { -1 });
    let expected = ((steps - SLOTS).max(0)..steps).map(document);
    assert!(
        found.len() == expected.size_hint().0
            && expected.zip(&found).all(|(a, b)| a.as_bytes() == b.as_bytes()),
        "{collection}"
    );
    for index in client.query(DB, &doc! { "listIndexes": collection })? {
        // This finishes a build that the kill cut short.
        client.run(DB, &doc! { "createIndexes": collection, "indexes": array![index.clone()] })?;
        let counted = client.run(DB, &doc! { "count": collection, "hint": index.get("name") })?;
        assert!(
            matches!(counted.get("n"), Value::Int(n) if n as usize == found.len()),
            "{index} of {collection}"
        );
    }
    let report = client.run(DB, &doc! { "validate": collection, "full": true })?;
    assert!(report.get("valid").is_truthy(), "{report}");
    Ok(steps)
}

fn check(directory: &Path) -> Result<(Option<i32>, String)> {
    let output = Command::new(BINARY).args(["check", "--dbpath"]).arg(directory).output()?;
    Ok((output.status.code(), String::from_utf8([output.stdout, output.stderr].concat())?))
}

#[test]
fn acknowledged_writes_survive_kills() -> Result<()> {
    // So little memory that checkpoints run all the time.
    let mut server = ServerProcess::start(BINARY, &["--memoryBudgetMB", "32"])?;
    let indexes = parse_value("[{key: {n: 1}, name: 'n', unique: true}, {key: {tags: 1}, name: 'tags'}]");
    for collection in ["upserts", "journaled", "left", "right"] {
        server.connect()?.run(DB, &doc! { "createIndexes": collection, "indexes": indexes })?;
    }
    let mut rng = Rng::with_seed(0);
    let mut held = [0; 3];
    for round in 0..std::env::var("PULKDB_KILLS").map_or(Ok(8), |kills| kills.parse())? {
        let mut writers = Vec::new();
        for (step, first) in
            WRITERS.map(|writer| writer.1).into_iter().zip(held).chain([(upheaval as Step, round)])
        {
            let client = server.connect()?;
            writers.push(thread::spawn(move || until_killed(client, first, step)));
        }
        thread::sleep(Duration::from_millis(rng.u64(..500)));
        server.kill()?;
        let acknowledged: Vec<_> = writers.into_iter().map(|writer| writer.join().unwrap()).collect();

        let mut recovering = Command::new(BINARY);
        let mut recovering = recovering
            .args(["--port", "0", "--dbpath"])
            .arg(server.data_directory())
            .stdout(Stdio::null())
            .spawn()?;
        thread::sleep(Duration::from_micros(rng.u64(..30_000)));
        recovering.kill()?;
        recovering.wait()?;

        server.restart()?;
        let client = &mut server.connect()?;
        for (((collection, _), held), acknowledged) in WRITERS.iter().zip(&mut held).zip(acknowledged) {
            *held = steps_held(client, collection)?;
            // The step in flight may have been committed too.
            assert!(
                (0..=1).contains(&(*held - acknowledged)),
                "{collection} has {held} of {acknowledged} steps"
            );
        }
        assert_eq!(steps_held(client, "right")?, held[2], "a transaction is partial");
    }
    assert!(held.iter().all(|&steps| steps > 0) && server.stop()?.success());
    let (status, output) = check(&server.data_directory())?;
    assert_eq!(status, Some(0), "{output}");
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn writes_fail_without_room_and_resume_with_it() -> Result<()> {
    let mut server = ServerProcess::start(BINARY, &[])?;
    let limit_files = |bytes| {
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: `limit` is readable for the length of the call, and the process is this test's child.
        assert_eq!(
            unsafe { libc::prlimit(server.pid() as i32, libc::RLIMIT_FSIZE, &limit, std::ptr::null_mut()) },
            0
        );
    };
    let client = &mut server.connect()?;
    limit_files(200_000);
    let (steps, error) =
        (0..1000).find_map(|n| Some((n, journaled(client, n).err()?))).ok_or("no write failed")?;
    assert_eq!(error.downcast::<pulkdb_value::Error>()?.code(), Code::OutOfDiskSpace);
    assert_eq!(steps_held(client, "journaled")?, steps);

    limit_files(libc::RLIM_INFINITY);
    journaled(client, steps)?;
    server.restart()?;
    assert_eq!(steps_held(&mut server.connect()?, "journaled")?, steps + 1);
    Ok(())
}

#[test]
fn kept_snapshots_span_only_a_few_checkpoints() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (_server, client) = &mut start(Config::in_directory(directory.path()));
    let read = |time: Value| doc! { "find": "upserts", "readConcern": doc! { "level": "snapshot", "atClusterTime": time } };
    let mut times = Vec::new();
    for n in 0..4 {
        upsert(client, n)?;
        times.push(cursor_field(&client.run(DB, &read(Value::Missing))?, "atClusterTime"));
        client.run(DB, &doc! { "compact": "upserts" })?;
    }
    assert_eq!(client.query(DB, &read(times[1].clone()))?.len(), 2);
    assert_eq!(client.reply(DB, &read(times[0].clone()))?.get("codeName").as_str(), Some("SnapshotTooOld"));
    Ok(())
}

#[test]
fn a_backup_is_a_data_directory() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    for (name, config) in
        [("of memory", Config::in_memory()), ("of disk", Config::in_directory(scratch.path().join("live")))]
    {
        let (_server, client) = &mut start(config);
        client.run(DB, &parse("{createIndexes: 'upserts', indexes: [{key: {tags: 1}, name: 'tags'}]}"))?;
        (0..40).try_for_each(|n| upsert(client, n))?;
        let copy = scratch.path().join(name);
        let backup = doc! { "pulkdbBackup": copy.to_str().unwrap() };
        client.run("admin", &backup)?;
        upsert(client, 40)?;
        for (command, why) in [(backup, "not empty"), (doc! { "pulkdbBackup": "relative" }, "absolute path")]
        {
            assert!(client.run("admin", &command).is_err_and(|error| error.to_string().contains(why)));
        }

        assert_eq!(check(&copy)?.0, Some(0));
        let (_server, restored) = &mut start(Config::in_directory(&copy));
        assert_eq!(steps_held(restored, "upserts")?, 40);
    }
    Ok(())
}

#[test]
fn check_names_what_is_wrong() -> Result<()> {
    let mut server = ServerProcess::start(BINARY, &[])?;
    (0..200).try_for_each(|n| upsert(&mut server.connect()?, n))?;
    let directory = server.data_directory();
    let assert_says = |directory: &Path, status, words| {
        let (found, output) = check(directory).unwrap();
        assert!(found == Some(status) && output.contains(words), "{found:?} {output}");
    };
    assert_says(&directory, 2, "in use");
    assert_says(&directory.join("elsewhere"), 2, "not a pulkdb data directory");
    server.stop()?;
    assert_says(&directory, 0, "is sound");

    let pages = directory.join("pages-1/db");
    let mut bytes = fs::read(&pages)?;
    bytes[400_000..500_000].fill(1);
    fs::write(&pages, bytes)?;
    assert_says(&directory, 1, "pages-1");
    server.restart()?;
    let scan = server.connect()?.query(DB, &doc! { "find": "upserts" });
    assert!(scan.is_err_and(|error| error.to_string().contains("data is corrupt")));
    Ok(())
}

#[test]
fn compact_gives_space_back() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (_server, client) = &mut start(Config::in_directory(directory.path()));
    let megabytes =
        |client: &mut Client, command: &str, field: &str| match client.run(DB, &parse(command))?.get(field) {
            Value::Int(bytes) => Result::Ok(bytes >> 20),
            other => panic!("{field} is {other}"),
        };
    for batch in 0..10 {
        insert_scratch(client, batch * 100)?;
    }
    (0..10).try_for_each(|n| upsert(client, n))?;
    client.run(DB, &doc! { "compact": "scratch" })?;
    client.run(DB, &parse("{delete: 'scratch', deletes: [{q: {}, limit: 0}]}"))?;
    assert!(megabytes(client, "{compact: 'scratch', dryRun: true}", "estimatedBytesFreed")? >= 5);
    assert_eq!(megabytes(client, "{compact: 'scratch', freeSpaceTargetMB: 100}", "bytesFreed")?, 0);
    assert!(megabytes(client, "{compact: 'scratch'}", "bytesFreed")? >= 5);
    assert_eq!(megabytes(client, "{compact: 'scratch'}", "bytesFreed")?, 0);
    assert_eq!(steps_held(client, "upserts")?, 10);
    Ok(())
}
