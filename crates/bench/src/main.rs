//! The benchmark: runs the same workloads on pulkdb and on mongod in alternating rounds, checks
//! that their answers agree, and prints a Markdown table. It knows a server only as a binary.

mod chart;
mod contender;
mod data;
mod report;
mod traffic;
mod trial;
mod usage;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use clap::{Parser, value_parser};
use contender::Contender;
use pulkdb_testkit::Result;
use report::Row;
use workloads::Workload;

/// Runs the same workloads on pulkdb and on mongod, checks that the answers agree and prints ratios.
///
/// The servers keep their data on disk, under TMPDIR, with their default durability.
#[derive(Parser)]
pub struct Options {
    /// Run only the workloads whose name or family holds one of these words
    filters: Vec<String>,
    /// A mongod to compare with; given several times, the fastest on each workload is the peer.
    /// With none, pulkdb runs alone, which suits a profiler
    #[arg(long, value_name = "BINARY")]
    mongod: Vec<PathBuf>,
    /// Compare pulkdb on this PostgreSQL with pulkdb on disk. It leaves schemas named bench_* behind
    #[arg(long, value_name = "URL", conflicts_with = "mongod")]
    storage_url: Option<String>,
    /// [default: the pulkdb beside this program]
    #[arg(long, value_name = "BINARY")]
    pulkdb: Option<PathBuf>,
    /// The size of the collections
    #[arg(long, default_value_t = 200_000, value_parser = value_parser!(i32).range(1000..=100_000_000))]
    documents: i32,
    /// How many times each server runs each workload
    #[arg(long, default_value_t = 3, value_parser = value_parser!(i32).range(1..))]
    rounds: i32,
    /// The cache of each server [default: the servers' own]
    #[arg(long, value_name = "MEGABYTES", value_parser = value_parser!(u32).range(256..))]
    cache: Option<u32>,
    /// Where mongoimport and mongorestore are [default: on the PATH]
    #[arg(long, value_name = "DIRECTORY")]
    tools: Option<PathBuf>,
    /// Also run the workloads that take mongod a minute or more
    #[arg(long)]
    all: bool,
    /// Write a chart of the ratios
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Print the names of the workloads, and run none
    #[arg(long)]
    list: bool,
}

fn main() -> ExitCode {
    run(&Options::parse()).unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::FAILURE
    })
}

fn run(options: &Options) -> Result<ExitCode> {
    let selected = select(options);
    if selected.is_empty() {
        return Err("no workload matches; --list prints their names".into());
    }
    if options.list {
        selected.iter().for_each(|(family, workload)| println!("{family}: {}", workload.name));
        return Ok(ExitCode::SUCCESS);
    }

    let pulkdb = options.pulkdb.clone().unwrap_or(env::current_exe()?.with_file_name("pulkdb"));
    let binaries = std::iter::once(&pulkdb).chain(&options.mongod);
    let mut contenders =
        binaries.map(|binary| Contender::new(binary, options.cache)).collect::<Result<Vec<_>>>()?;
    if let Some(url) = &options.storage_url {
        contenders.insert(0, Contender::new(&pulkdb, options.cache)?.in_postgres(url));
    }
    let mut rows = Vec::new();
    for (index, (_, workload)) in selected.iter().enumerate() {
        let row = compete(workload, &mut contenders, options);
        eprintln!("[{}/{}] {}", index + 1, selected.len(), row.summary());
        rows.push(row);
    }

    let names: Vec<_> = contenders.iter().map(|contender| contender.name.as_str()).collect();
    println!("{}\n\n{}", report::conditions(options), report::table(&names, &rows));
    if let Some(path) = &options.svg {
        fs::write(path, chart::svg(&rows)).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(if rows.iter().all(|row| row.faults.is_empty()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn select(options: &Options) -> Vec<(&'static str, &'static Workload)> {
    let all = workloads::FAMILIES.iter().flat_map(|(family, rows)| rows.iter().map(|row| (*family, row)));
    let is_selected = |(family, workload): &(&str, &Workload)| {
        let name = format!("{family}: {}", workload.name).to_lowercase();
        match options.filters.as_slice() {
            [] => options.all || options.list || !workload.is_slow,
            filters => filters.iter().any(|filter| name.contains(&filter.to_lowercase())),
        }
    };
    all.filter(is_selected).collect()
}

/// A server that fails is out of this workload, and the others go on.
fn compete(workload: &'static Workload, contenders: &mut [Contender], options: &Options) -> Row {
    let mut row = Row::new(workload, contenders.len());
    let mut running: Vec<_> = (0..contenders.len()).collect();
    for round in 0..if workload.runs_once { 1 } else { options.rounds } {
        let mut answers = Vec::new();
        running.retain(|&index| match contenders[index].run(workload, options, round) {
            Ok((measurement, answer)) => {
                row.measurements[index].push(measurement);
                answers.push((index, answer));
                true
            }
            Err(error) => {
                row.measurements[index].clear();
                row.faults.push(format!("{} failed: {error}", contenders[index].name));
                false
            }
        });
        for pair in answers.windows(2) {
            if let [(one, ours), (other, theirs)] = pair
                && let Some(difference) = report::difference(ours, theirs)
            {
                let (one, other) = (&contenders[*one].name, &contenders[*other].name);
                row.faults.push(format!("{one} and {other} disagree: {difference}"));
                row.measurements.iter_mut().for_each(Vec::clear);
                return row;
            }
        }
        // No server always goes first.
        running.reverse();
    }
    row
}
