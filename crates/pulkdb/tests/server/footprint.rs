//! The real program stays within its memory budget, and its memory and disk level off.
//!
//! `tests/long memory churn` runs these at full size.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use fastrand::Rng;
use pulkdb_testkit::{Client, Result, ServerProcess, batch_of, parse};
use pulkdb_value::{Document, Value, array, doc};

use crate::support::{BINARY, Commands};

const DB: &str = "test";
const MB: u64 = 1 << 20;
/// The average size of a [`document`].
const DOCUMENT_BYTES: u64 = 1000;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn document(n: i64, rng: &mut Rng) -> Document {
    let text = format!("{:032x}", rng.u128(..)).repeat(rng.usize(1..8));
    let mut noise = vec![0; rng.usize(..1600)];
    rng.fill(&mut noise);
    let noise = pulkdb_value::Binary::new(0, &noise);
    doc! { "_id": n, "key": rng.i64(..), "group": n % 100_000, "text": text, "noise": noise }
}

fn load(client: &mut Client, collection: &str, count: i64, rng: &mut Rng) -> Result<()> {
    (0..count).step_by(1000).try_for_each(|first| {
        let batch: Vec<_> = (first..count.min(first + 1000)).map(|n| document(n, rng)).collect();
        client.insert(DB, collection, &batch)
    })
}

/// A figure of the process's memory, in megabytes.
fn memory(server: &ServerProcess, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().unwrap() / 1024
}

/// Files may go away meanwhile.
fn disk(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

fn counted(client: &mut Client, stages: &str) -> Value {
    let command = format!("{{aggregate: 'c', pipeline: [{stages}, {{$count: 'n'}}], cursor: {{}}}}");
    batch_of(&client.ok(DB, &command))[0].get("n")
}

#[test]
fn resident_memory_stays_within_the_budget() -> Result<()> {
    let (budget, data) = (setting("PULKDB_BUDGET_MB", 256), setting("PULKDB_DATA_MB", 300));
    let server = ServerProcess::start(BINARY, &["--memoryBudgetMB", &budget.to_string()])?;
    let (client, rng) = (&mut server.connect()?, &mut Rng::with_seed(0));
    let count = (data * MB / DOCUMENT_BYTES) as i64;
    let assert_within = |work| {
        let peak = memory(&server, "VmHWM");
        println!("{data} MB of data, budget {budget} MB, peak after {work}: {peak} MB");
        assert!(peak <= budget, "{peak} MB after {work}");
    };

    load(client, "c", count, rng)?;
    assert_within("loading");
    client.ok(DB, "{createIndexes: 'c', indexes: [{key: {key: 1}, name: 'key'}]}");
    assert_within("an index build");
    for _ in 0..count / 100 {
        assert_eq!(
            client.query(DB, &doc! { "find": "c", "filter": doc! { "_id": rng.i64(0..count) } })?.len(),
            1
        );
    }
    assert_within("lookups");
    assert_eq!(
        counted(client, "{$sort: {text: 1}}, {$skip: 1}, {$match: {noise: {$exists: true}}}"),
        Value::Int(count as i32 - 1)
    );
    assert_eq!(counted(client, "{$group: {_id: '$key', text: {$max: '$text'}}}"), Value::Int(count as i32));
    assert_within("a sort and a group");
    client
        .ok(DB, "{update: 'c', updates: [{q: {group: {$mod: [4, 0]}}, u: {$inc: {group: 2}}, multi: true}]}");
    client.ok(DB, "{delete: 'c', deletes: [{q: {group: {$mod: [4, 1]}}, limit: 0}]}");
    assert_within("updates and deletes");
    Ok(())
}

#[test]
fn the_cache_stays_within_the_size_that_mongod_would_be_given() -> Result<()> {
    let server = ServerProcess::start(BINARY, &["--wiredTigerCacheSizeGB", "0.25"])?;
    let client = &mut server.connect()?;
    for n in 0..300 {
        let mut noise = vec![0; MB as usize];
        Rng::with_seed(n).fill(&mut noise);
        client.insert(DB, "c", &[doc! { "noise": pulkdb_value::Binary::new(0, &noise) }])?;
    }
    assert_eq!(counted(client, "{$match: {noise: {$type: 'binData'}}}"), Value::Int(300));
    let cached = pulkdb_value::Path::new("pulkdb.cacheBytes")
        .get(client.ok(DB, "{serverStatus: 1}").as_ref())
        .as_exact_i64();
    assert!((100 * MB..256 * MB).contains(&(cached.unwrap() as u64)), "{cached:?}");
    Ok(())
}

/// Replaces, deletes and inserts among a fixed number of documents.
fn churn_documents(mut client: Client, count: i64, end: Instant) -> Result<u64> {
    let (rng, mut writes) = (&mut Rng::with_seed(1), 0);
    while Instant::now() < end {
        let n = rng.i64(0..count);
        let (filter, document) = (doc! { "_id": n }, document(n, rng));
        if rng.bool() {
            client
                .run(DB, &doc! { "update": "c", "updates": array![doc! { "q": filter, "u": document }] })?;
        } else {
            client.run(DB, &doc! { "delete": "c", "deletes": array![doc! { "q": filter, "limit": 1 }] })?;
            client.insert(DB, "c", &[document])?;
        }
        writes += 1;
    }
    Ok(writes)
}

#[test]
#[ignore = "takes 20 minutes"]
fn disk_and_memory_level_off_under_churn() -> Result<()> {
    const DOCUMENTS: i64 = 100_000;
    let length = Duration::from_secs(setting("PULKDB_CHURN_SECONDS", 1200));
    let server = ServerProcess::start(BINARY, &["--memoryBudgetMB", "256", "--oplogSize", "64"])?;
    let (client, rng) = (&mut server.connect()?, &mut Rng::with_seed(0));
    let index =
        |name| parse(&format!("{{createIndexes: '{name}', indexes: [{{key: {{key: 1}}, name: 'key'}}]}}"));
    client.run(DB, &index("c"))?;
    load(client, "c", DOCUMENTS, rng)?;

    let (start, writer) = (Instant::now(), server.connect()?);
    let writer = thread::spawn(move || churn_documents(writer, DOCUMENTS, start + length));
    let (mut peaks, mut drops) = ([[0; 2]; 4], 0);
    while let Some(peak) = peaks.get_mut((4.0 * start.elapsed().div_duration_f64(length)) as usize) {
        load(client, "passing", 5000, rng)?;
        client.run(DB, &index("passing"))?;
        thread::sleep(Duration::from_millis(500));
        client.ok(DB, "{drop: 'passing'}");
        drops += 1;
        *peak = [peak[0].max(disk(&server.data_directory()) / MB), peak[1].max(memory(&server, "VmRSS"))];
    }
    let writes = writer.join().unwrap()?;
    println!(
        "{writes} documents rewritten, {drops} drops; peak MB of disk and memory in each quarter: {peaks:?}"
    );
    for figure in 0..2 {
        assert!(peaks[3][figure] * 10 <= peaks[1][figure] * 11, "{peaks:?}");
    }
    assert!(client.ok(DB, "{validate: 'c', full: true}").get("valid").is_truthy());
    assert_eq!(counted(client, "{$skip: 0}"), Value::Int(DOCUMENTS as i32));
    let before = disk(&server.data_directory()) / MB;
    println!(
        "{before} MB, of which compact freed {} bytes",
        client.ok(DB, "{compact: 'c'}").get("bytesFreed")
    );
    Ok(())
}
