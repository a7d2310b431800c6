//! The server as a process: starting, memory, disk and staying responsive.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use pulkdb_testkit::Result;
use pulkdb_value::doc;

use super::Deployment::Fresh;
use super::{Workload, scans};
use crate::traffic::Traffic;
use crate::trial::{Measurement, Trial, count, request};
use crate::{data, usage};

pub static WORKLOADS: &[Workload] = &[
    Workload::new("Start to first reply, empty", start_empty).on(Fresh).target(20.0),
    Workload::new("Start to first reply, five times the documents", start_loaded).on(Fresh).slow(),
    Workload::new("Idle memory", memory).on(Fresh).in_bytes().target(10.0),
    Workload::new("Memory after loading and querying", memory_after_work).on(Fresh).in_bytes(),
    Workload::new("Memory with 5,000 idle connections", memory_with_connections).on(Fresh).in_bytes(),
    Workload::new("Data directory, journals aside", disk).on(Fresh).in_bytes().target(1.0),
    Workload::new("Slowest ping while queries fill the cores", ping_under_load).target(1.0),
];

fn start_empty(trial: &mut Trial) -> Result<Measurement> {
    Ok(Measurement::of(trial.server.process.start_up().as_secs_f64()))
}

/// To the first reply that needs the stored data.
fn start_loaded(trial: &mut Trial) -> Result<Measurement> {
    let stored = 5 * trial.documents();
    data::load_orders(trial, "orders", stored, &[data::BY_USER])?;
    trial.server.process.stop()?;
    let start = Instant::now();
    trial.server.process.restart()?;
    trial.client = trial.server.process.connect()?;
    trial.compare(&count("orders", doc! { "_id": stored - 1 }))?;
    Ok(Measurement::of(start.elapsed().as_secs_f64()))
}

fn memory(trial: &mut Trial) -> Result<Measurement> {
    thread::sleep(Duration::from_millis(500));
    usage::settled_cpu_time(trial.server.process.pid())?;
    usage::resident_bytes(trial.server.process.pid()).map(Measurement::of)
}

fn memory_after_work(trial: &mut Trial) -> Result<Measurement> {
    data::orders(trial)?;
    trial.compare(&scans::group())?;
    trial.compare(&scans::unwind())?;
    memory(trial)
}

fn memory_with_connections(trial: &mut Trial) -> Result<Measurement> {
    let _connections = Traffic::connect(trial.server.process.port(), trial.scaled(5000) as usize)?;
    memory(trial)
}

fn disk(trial: &mut Trial) -> Result<Measurement> {
    data::ledger(trial)?;
    trial.server.process.stop()?;
    Ok(Measurement::of(size_without_journals(&trial.server.process.data_directory())? as f64))
}

fn size_without_journals(path: &Path) -> Result<u64> {
    if path.ends_with("journal") || path.ends_with("diagnostic.data") {
        return Ok(0);
    }
    if !path.is_dir() {
        return Ok(path.metadata()?.len());
    }
    fs::read_dir(path)?.map(|entry| size_without_journals(&entry?.path())).sum()
}

fn ping_under_load(trial: &mut Trial) -> Result<Measurement> {
    data::orders(trial)?;
    let connections = 2 * thread::available_parallelism()?.get();
    let mut traffic = Traffic::connect(trial.server.process.port(), connections)?;
    let queries = vec![request(&scans::unwind()); connections];
    let load = thread::spawn(move || traffic.send(&queries).and_then(|()| traffic.into_answers()));
    let mut slowest = Duration::ZERO;
    while slowest.is_zero() || !load.is_finished() {
        thread::sleep(Duration::from_millis(2));
        let start = Instant::now();
        trial.run(&doc! { "ping": 1 })?;
        slowest = slowest.max(start.elapsed());
    }
    trial.answers = load.join().map_err(|_| "the load's thread panicked")??;
    Ok(Measurement::of(slowest.as_secs_f64()))
}
