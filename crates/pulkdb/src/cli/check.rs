//! `pulkdb check`: reads all of a data directory that no server has open.

use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command, value_parser};
use pulkdb_storage::{Error, Report};

use super::{DEFAULT_DIRECTORY, Failure};

pub const NAME: &str = "check";

pub fn command() -> Command {
    let directory = Arg::new("dbpath").long("dbpath").value_name("DIRECTORY").help("Data directory");
    Command::new(NAME)
        .about("Verify every checksum in a data directory or backup that no server is using")
        .arg(directory.default_value(DEFAULT_DIRECTORY).value_parser(value_parser!(PathBuf)))
}

/// Exits with 1 if the directory is damaged, and with 2 if it could not be checked.
pub fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let path: &PathBuf = matches.get_one("dbpath").expect("it has a default");
    let problems = match pulkdb_storage::check(path) {
        Ok(Report { spaces, entries, commits, problems }) => {
            println!(
                "read {entries} entries in pages and {commits} commits in the journal, in {spaces} key spaces"
            );
            problems
        }
        Err(problem @ Error::Corrupt(_)) => vec![problem],
        Err(error) => return Err(Failure::usage(error)),
    };
    problems.iter().for_each(|problem| println!("{problem}"));
    if !problems.is_empty() {
        return Err(Failure { message: format!("{} is damaged", path.display()), code: 1 });
    }
    println!("{} is sound", path.display());
    Ok(())
}
