//! The differential tester: random commands run on pulkdb and on mongod, and must get the same
//! answers. Each disagreement is shrunk and printed as the steps of a test script.

mod answer;
mod case;
mod grammar;
mod server;
mod shrink;
mod tester;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use pulkdb_testkit::{Client, Result, ServerProcess};

use crate::grammar::Grammar;
use crate::server::Server;
use crate::tester::{Tally, Tester};

/// Runs random commands on pulkdb and on mongod, and shrinks each disagreement to a small case.
#[derive(Parser)]
struct Options {
    /// A mongod binary to start, or the port of a running one.
    #[arg(long, value_name = "PATH|PORT")]
    mongod: PathBuf,
    /// A pulkdb binary to start, or the port of a running one [default: the binary beside this one].
    #[arg(long, value_name = "PATH|PORT")]
    pulkdb: Option<PathBuf>,
    /// Stops after the round in which this many cases have run.
    #[arg(long, default_value_t = 10_000)]
    cases: usize,
    /// The first round's seed; each further round takes the next.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Runs only these suites [default: all, in turn].
    #[arg(long)]
    suite: Vec<String>,
    /// Error messages must agree too, not only their codes.
    #[arg(long)]
    messages: bool,
    /// Stops after the round in which this many cases have disagreed.
    #[arg(long, default_value_t = 10)]
    disagreements: usize,
}

/// A server's port, and its process if it was started here.
fn reach(server: PathBuf, flags: &[&str]) -> Result<(u16, Option<ServerProcess>)> {
    match server.to_str().and_then(|port| port.parse().ok()) {
        Some(port) => Ok((port, None)),
        None => ServerProcess::start(server, flags).map(|process| (process.port(), Some(process))),
    }
}

fn run(options: Options) -> Result<bool> {
    let grammar = Grammar::load();
    let mut suites = grammar.suites();
    if let Some(unknown) = options.suite.iter().find(|name| !suites.contains(&name.as_str())) {
        return Err(format!("there is no suite {unknown}; the suites are {}", suites.join(", ")).into());
    }
    suites.retain(|suite| options.suite.is_empty() || options.suite.iter().any(|name| name == suite));
    let beside = std::env::current_exe()?.with_file_name("pulkdb");
    let (mongod, _mongod_process) = reach(options.mongod, &[])?;
    let (pulkdb, _pulkdb_process) =
        reach(options.pulkdb.unwrap_or(beside), &["--storageEngine", "inMemory"])?;
    let connect = |name, port, suffix| -> Result<Server> {
        Ok(Server::new(name, Client::connect(port)?, format!("differential_{}{suffix}", std::process::id())))
    };
    let mut tester = Tester {
        grammar,
        mongod: connect("mongod", mongod, "")?,
        unindexed: connect("mongod", mongod, "_unindexed")?,
        pulkdb: connect("pulkdb", pulkdb, "")?,
        messages: options.messages,
        tallies: Default::default(),
    };
    let total =
        |tester: &Tester, count: fn(&Tally) -> usize| tester.tallies.values().map(count).sum::<usize>();
    for (seed, suite) in (options.seed..).zip(suites.into_iter().cycle()) {
        tester.round(suite, seed)?;
        if total(&tester, |it| it.cases) >= options.cases
            || total(&tester, |it| it.disagreements) >= options.disagreements
        {
            break;
        }
    }
    [&mut tester.mongod, &mut tester.unindexed, &mut tester.pulkdb]
        .into_iter()
        .try_for_each(Server::drop_database)?;
    println!(
        "| Suite | Cases | Refused by both | Empty in both | Unstable in mongod | Disagreements |\n|---|---|---|---|---|---|"
    );
    for (suite, Tally { cases, refused, empty, unstable, disagreements }) in &tester.tallies {
        println!("| {suite} | {cases} | {refused} | {empty} | {unstable} | {disagreements} |");
    }
    let disagreements = total(&tester, |it| it.disagreements);
    println!("\n{disagreements} of {} cases disagree", total(&tester, |it| it.cases));
    Ok(disagreements == 0)
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(fault) => {
            eprintln!("{fault}");
            ExitCode::from(2)
        }
    }
}
