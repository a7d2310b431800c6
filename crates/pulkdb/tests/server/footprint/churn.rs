//! Disk and memory level off under churn.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use fastrand::Rng;
use pulkdb_testkit::{Client, Result, ServerProcess, parse};
use pulkdb_value::{Value, array, doc};

use super::{DB, MB, counted, document, load, memory, setting};
use crate::support::{BINARY, Commands};

/// Files may go away meanwhile.
fn disk(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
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
