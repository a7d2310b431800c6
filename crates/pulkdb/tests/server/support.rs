//! What the tests of connections, accounts and the command line share.

use std::io::Read;

use pulkdb::{Config, Server};
use pulkdb_testkit::{Client, parse};
use pulkdb_value::Document;

pub const BINARY: &str = env!("CARGO_BIN_EXE_pulkdb");

pub fn start(config: Config) -> (Server, Client) {
    let server = Server::start(config).unwrap();
    let client = connect(&server);
    (server, client)
}

pub fn connect(server: &Server) -> Client {
    Client::connect(server.port()).unwrap()
}

/// Commands in the notation of the scripts.
pub trait Commands {
    /// The reply to a command that must succeed.
    fn ok(&mut self, database: &str, command: &str) -> Document;
    /// The error code, or zero for success.
    fn code(&mut self, database: &str, command: &str) -> i32;
}

impl Commands for Client {
    #[track_caller]
    fn ok(&mut self, database: &str, command: &str) -> Document {
        match self.run(database, &parse(command)) {
            Ok(reply) => reply,
            Err(error) => panic!("{command}: {error}"),
        }
    }

    fn code(&mut self, database: &str, command: &str) -> i32 {
        code_of(&self.reply(database, &parse(command)).unwrap())
    }
}

pub fn code_of(reply: &Document) -> i32 {
    pulkdb_testkit::check_reply(reply.clone()).map_or_else(|error| error.code().0, |_| 0)
}

/// Whether the server ends the connection without sending anything more.
pub fn is_closed(mut socket: impl Read) -> bool {
    match socket.read(&mut [0]) {
        Ok(length) => length == 0,
        Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
    }
}
