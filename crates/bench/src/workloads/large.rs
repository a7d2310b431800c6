//! Large documents, long arrays and many collections.

use pulkdb_testkit::{Request, Result};
use pulkdb_value::{Array, Binary, doc};

use super::{Deployment, Workload};
use crate::data;
use crate::trial::{DATABASE, Measurement, Trial, find, insert, request, update_one};

const MEGABYTE: usize = 1 << 20;

pub static WORKLOADS: &[Workload] = &[
    Workload::new("1 MB document, insert and find", |trial| write_and_read(trial, MEGABYTE, 60)),
    Workload::new("15 MB document, insert and find", |trial| write_and_read(trial, 15 * MEGABYTE, 4)),
    Workload::new("GridFS upload and download", gridfs).per("megabyte"),
    Workload::new("$in with 10,000 values", long_in),
    Workload::new("$push onto an array of 10,000", push),
    Workload::new("10,000 collections", many_collections).per("collection").on(Deployment::Fresh).slow(),
];

fn write_and_read(trial: &mut Trial, size: usize, count: i32) -> Result<Measurement> {
    trial.recreate("large", &[])?;
    let count = trial.scaled(count);
    let document = |n| {
        let mut random = data::random_for(n);
        // Each line takes about a kilobyte.
        let lines = (0..size / 1024)
            .map(|line| doc! { "line": line as i32, "text": data::sentence(&mut random, 124) });
        doc! { "_id": n, "lines": lines.collect::<Array>() }
    };
    let writes = (0..count).map(|n| request(&insert("large", document(n))));
    let reads = (0..count).map(|n| request(&find("large", doc! { "_id": n })));
    let measurement = trial.time_requests(1, &writes.chain(reads).collect::<Vec<_>>())?;
    trial.compare(&find("large", doc! { "_id": count - 1 }))?;
    trial.run(&doc! { "drop": "large" })?;
    Ok(measurement.per(count))
}

/// Files of 4 MB, in the commands that drivers send for them.
fn gridfs(trial: &mut Trial) -> Result<Measurement> {
    const FILE_MEGABYTES: i32 = 4;
    const CHUNK_SIZE: usize = 255 * 1024;
    trial.recreate("fs.files", &["{filename: 1, uploadDate: 1}"])?;
    trial.recreate("fs.chunks", &["{files_id: 1, n: 1}"])?;
    let files = trial.scaled(16);
    let chunks_of = |file: i32| find("fs.chunks", doc! { "files_id": file }).with("sort", doc! { "n": 1 });
    let mut requests = Vec::new();
    for file in 0..files {
        let content = data::bytes(file, FILE_MEGABYTES as usize * MEGABYTE);
        let chunk = |(bytes, n): (&[u8], i32)| {
            doc! { "_id": file * 1000 + n, "files_id": file, "n": n, "data": Binary::new(0, bytes) }
        };
        let chunks: Vec<_> = content.chunks(CHUNK_SIZE).zip(0..).map(chunk).collect();
        let entry = doc! { "_id": file, "filename": data::word(file), "length": content.len() as i64 };
        requests.push(Request::insert(DATABASE, "fs.chunks", &chunks));
        requests.extend(
            [insert("fs.files", entry), find("fs.files", doc! { "_id": file }), chunks_of(file)]
                .iter()
                .map(request),
        );
    }
    let measurement = trial.time_requests(1, &requests)?;
    trial.compare(&chunks_of(files - 1))?;
    Ok(measurement.per(files * FILE_MEGABYTES))
}

fn long_in(trial: &mut Trial) -> Result<Measurement> {
    data::orders(trial)?;
    let documents = trial.documents();
    trial.time_each(1, trial.scaled(12), |_, random| {
        let ids: Array = (0..10_000).map(|_| random.i32(0..documents)).collect();
        find("orders", doc! { "_id": doc! { "$in": ids } }).with("sort", doc! { "_id": 1 })
    })
}

fn push(trial: &mut Trial) -> Result<Measurement> {
    const LISTS: i32 = 10;
    trial.recreate("lists", &[])?;
    trial.load("lists", LISTS, |n| doc! { "_id": n, "values": (0..10_000).collect::<Array>() })?;
    let push_one = |n| update_one("lists", doc! { "_id": n % LISTS }, doc! { "$push": doc! { "values": n } });
    let measurement = trial.time_each(1, trial.scaled(300), |n, _| push_one(n))?;
    trial.compare(&find("lists", doc! {}))?;
    Ok(measurement)
}

/// Creates each with an insert, reads from each, and lists them.
fn many_collections(trial: &mut Trial) -> Result<Measurement> {
    let collections = trial.scaled(10_000);
    let writes = (0..collections).map(|n| insert(&format!("c{n}"), doc! { "_id": n }));
    let reads = (0..collections).map(|n| find(&format!("c{n}"), doc! { "_id": n }));
    let listing =
        doc! { "listCollections": 1, "nameOnly": true, "filter": doc! { "name": doc! { "$regex": "^c0" } } };
    let requests: Vec<_> = writes.chain(reads).chain([listing]).map(|command| request(&command)).collect();
    Ok(trial.time_requests(1, &requests)?.per(collections))
}
