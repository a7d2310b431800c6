//! `pulkdb copy`: moves the data of a directory into PostgreSQL.

use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command, value_parser};
use pulkdb::StorageUrl;

use super::{DEFAULT_DIRECTORY, Failure, URL_VARIABLE};

pub const NAME: &str = "copy";

pub fn command() -> Command {
    let directory = Arg::new("dbpath").long("dbpath").value_name("DIRECTORY").help("Data directory");
    let url = Arg::new("storageUrl").long("storageUrl").value_name("URL").help("The store to fill");
    Command::new(NAME)
        .about("Copy a data directory or backup that no server is using into a new PostgreSQL store")
        .arg(directory.default_value(DEFAULT_DIRECTORY).value_parser(value_parser!(PathBuf)))
        .arg(url.env(URL_VARIABLE).hide_env_values(true).required(true))
}

pub fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let path: &PathBuf = matches.get_one("dbpath").expect("it has a default");
    let url: &String = matches.get_one("storageUrl").expect("it is required");
    let url: StorageUrl = url.parse().map_err(Failure::usage)?;
    let entries = pulkdb_storage::postgres::import(path, &url)
        .map_err(|error| Failure::system(format_args!("copy {}", path.display()), error))?;
    println!("copied {entries} entries from {}", path.display());
    Ok(())
}
