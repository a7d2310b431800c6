//! The real program stays within its memory budget, and its memory and disk level off.
//!
//! `tests/long memory churn` runs these at full size.

mod budget;
mod churn;

use std::{env, fs};

use fastrand::Rng;
use pulkdb_testkit::{Client, Result, ServerProcess, batch_of};
use pulkdb_value::{Document, Value, doc};

use crate::support::Commands;

const DB: &str = "test";
const MB: u64 = 1 << 20;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// It has 1,000 bytes on average.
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

fn counted(client: &mut Client, stages: &str) -> Value {
    let command = format!("{{aggregate: 'c', pipeline: [{stages}, {{$count: 'n'}}], cursor: {{}}}}");
    batch_of(&client.ok(DB, &command))[0].get("n")
}
