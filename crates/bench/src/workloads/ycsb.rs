//! The mixes of the Yahoo! Cloud Serving Benchmark, on records of ten 100-byte fields with a
//! skewed choice of keys. A time is for one operation of the mix.

use fastrand::Rng;
use pulkdb_testkit::Result;
use pulkdb_value::{Array, Document, array, doc};

use self::Operation::{Insert, Read, ReadAndUpdate, ReadLatest, Scan, Update};
use super::Workload;
use crate::data;
use crate::trial::{Measurement, Trial, count, find, insert, request, update_one};

macro_rules! on_1_8_and_128_connections {
    ($($name:literal: $mix:expr,)*) => {
        &[$(
            Workload::new(concat!($name, ", 1 connection"), |trial| run(trial, $name, $mix, 1)),
            Workload::new(concat!($name, ", 8 connections"), |trial| run(trial, $name, $mix, 8)),
            Workload::new(concat!($name, ", 128 connections"), |trial| run(trial, $name, $mix, 128)),
        )*]
    };
}

pub static WORKLOADS: &[Workload] = on_1_8_and_128_connections! {
    "YCSB A, half updates": Mix { usual: Read, other: Update, percent_other: 50, operations: 4000 },
    "YCSB B, mostly reads": Mix { usual: Read, other: Update, percent_other: 5, operations: 4000 },
    "YCSB C, only reads": Mix { usual: Read, other: Read, percent_other: 0, operations: 4000 },
    "YCSB D, latest reads": Mix { usual: ReadLatest, other: Insert, percent_other: 5, operations: 4000 },
    "YCSB E, short ranges": Mix { usual: Scan, other: Insert, percent_other: 5, operations: 1500 },
    "YCSB F, read and modify": Mix { usual: Read, other: ReadAndUpdate, percent_other: 50, operations: 3000 },
};

struct Mix {
    usual: Operation,
    other: Operation,
    percent_other: u8,
    operations: i32,
}

#[derive(Clone, Copy)]
enum Operation {
    Read,
    ReadLatest,
    Scan,
    Update,
    ReadAndUpdate,
    Insert,
}

fn run(trial: &mut Trial, name: &str, mix: Mix, connections: usize) -> Result<Measurement> {
    // Half as many records as documents elsewhere, since each is over three times the size.
    let records = trial.documents() / 2;
    trial.prepare("ycsb", |trial| trial.load("ycsb", records, record))?;
    let operations = trial.scaled(mix.operations);
    // No update may find its value already there, which would spare the server the write.
    let mark = &format!("{name} {connections} {} ", trial.round);
    let (mut commands, mut next, random) = (Vec::new(), records, &mut trial.random);
    for operation in 0..operations {
        let rank = zipfian(random, records);
        let read =
            |n| doc! { "find": "ycsb", "filter": doc! { "_id": key(n) }, "limit": 1, "singleBatch": true };
        let written = doc! { "field0": format!("{:<100}", format!("{mark}{operation}")) };
        let update = || update_one("ycsb", doc! { "_id": key(rank) }, doc! { "$set": written });
        match if random.u8(..100) < mix.percent_other { mix.other } else { mix.usual } {
            Read => commands.push(read(rank)),
            ReadLatest => commands.push(read(next - 1 - rank)),
            Update => commands.push(update()),
            ReadAndUpdate => commands.extend([read(rank), update()]),
            Scan => {
                let onwards = find("ycsb", doc! { "_id": doc! { "$gte": key(rank) } });
                commands.push(onwards.with("sort", doc! { "_id": 1 }).with("limit", random.i32(1..=100)));
            }
            Insert => {
                commands.push(insert("ycsb", record(next)));
                next += 1;
            }
        }
    }
    let measurement = trial.time_requests(connections, &commands.iter().map(request).collect::<Vec<_>>())?;

    // What a read sees of `field0` depends on races with the writes, this mix's or an earlier one's.
    trial.answers.clear();
    let popular = doc! { "_id": doc! { "$in": (0..100).map(key).collect::<Array>() } };
    trial.compare(&find("ycsb", popular).with("projection", doc! { "field0": 0 }))?;
    if mix.percent_other > 0 {
        trial.compare(&count("ycsb", doc! { "field0": doc! { "$gte": mark, "$lt": format!("{mark}~") } }))?;
        let inserted = doc! { "_id": doc! { "$in": (records..next).map(key).collect::<Array>() } };
        trial.compare(&doc! { "delete": "ycsb", "deletes": array![doc! { "q": inserted, "limit": 0 }] })?;
    }
    Ok(measurement.per(operations))
}

/// Scattered, so that the popular keys are not neighbours.
fn key(n: i32) -> String {
    format!("user{}", data::random_for(n).u64(..))
}

fn record(n: i32) -> Document {
    let mut random = data::random_for(n);
    let field = |index| (format!("field{index}"), (0..100).map(|_| random.alphanumeric()).collect());
    std::iter::once(("_id".to_owned(), key(n))).chain((0..10).map(field)).collect()
}

/// A rank below `count`, by inverting the continuous power law with YCSB's exponent of 0.99.
fn zipfian(random: &mut Rng, count: i32) -> i32 {
    const POWER: f64 = 1.0 - 0.99;
    let rank = (1.0 + random.f64() * (f64::from(count + 1).powf(POWER) - 1.0)).powf(1.0 / POWER);
    (rank as i32 - 1).clamp(0, count - 1)
}
