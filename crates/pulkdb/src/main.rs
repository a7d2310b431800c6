//! The `pulkdb` program.

mod allocator;
mod cli;

use std::process::ExitCode;

fn main() -> ExitCode {
    allocator::configure();
    let arguments: Vec<_> = std::env::args_os().collect();
    match pulkdb_shell::arguments(&arguments) {
        Some(arguments) => pulkdb_shell::run(arguments),
        None => cli::run(&arguments),
    }
}
