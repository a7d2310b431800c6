//! Plays each text script of `tests/scripts` on an in-memory server of its own.

use std::path::Path;

use pulkdb::{Config, Server};
use pulkdb_testkit::{Result, script};

fn main() -> Result<()> {
    script::run_tests(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/scripts"), || {
        let server = Server::start(Config::in_memory().with_parameter("enableTestCommands", 1))?;
        let port = server.port();
        Ok((server, port))
    })
}
