//! The `pulkdb` program.

mod cli;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    match pulkdb_shell::arguments(&arguments) {
        Some(arguments) => pulkdb_shell::run(arguments),
        None => cli::run(&arguments),
    }
}
