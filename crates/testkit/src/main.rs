//! Records the answers of text scripts from a mongod, or checks them against any server.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Parser, ValueEnum};
use pulkdb_testkit::script::{self, Script};
use pulkdb_testkit::{Result, ServerProcess};

/// Records the answers of text scripts from a mongod, or checks them against any server.
#[derive(Parser)]
#[command(group = ArgGroup::new("server").required(true))]
struct Arguments {
    action: Action,
    /// Scripts, or directories of them
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Start this binary as a one-member replica set
    #[arg(long, group = "server", value_name = "BINARY")]
    mongod: Option<PathBuf>,
    /// Use the server that runs on this port of 127.0.0.1
    #[arg(long, group = "server")]
    port: Option<u16>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Action {
    /// Write the server's answers into the scripts
    Record,
    /// Compare the server's answers with the recorded ones
    Check,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(0) => return ExitCode::SUCCESS,
        Ok(_) => {}
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::FAILURE
}

/// Returns how many scripts failed.
fn run(Arguments { action, paths, mongod, port }: Arguments) -> Result<usize> {
    let flags = ["--setParameter", "enableTestCommands=1"];
    let server = mongod.map(|binary| ServerProcess::start_replica_set(binary, &flags)).transpose()?;
    let port = port.or(server.as_ref().map(ServerProcess::port)).ok_or("give --mongod or --port")?;
    let (mut passed, mut failed) = (0, 0);
    for path in paths.iter().map(|path| script::find(path)).collect::<Result<Vec<_>>>()?.concat() {
        let outcome = Script::read(&path).and_then(|mut script| match action {
            Action::Record => script.record(port),
            Action::Check => script.check(port),
        });
        match outcome {
            Ok(()) => passed += 1,
            Err(error) => {
                failed += 1;
                println!("FAILED {}: {error}", path.display());
            }
        }
    }
    println!("{passed} passed, {failed} failed");
    Ok(failed)
}
