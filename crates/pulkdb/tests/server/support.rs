//! What the tests share.

use std::io::Read;
use std::time::{Duration, Instant};

use pulkdb::{Config, Server};
use pulkdb_testkit::{Client, parse};
use pulkdb_value::{Binary, Document, Value, doc};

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

/// A field of a reply's cursor.
#[track_caller]
pub fn cursor_field(reply: &Document, name: &str) -> Value {
    let Value::Document(cursor) = reply.get("cursor") else { panic!("no cursor in {reply}") };
    cursor.get(name)
}

#[track_caller]
pub fn cursor_id(reply: &Document) -> i64 {
    cursor_field(reply, "id").as_exact_i64().unwrap()
}

/// The seeds of a random test: `PULKDB_SEEDS` of them, or else `quick`.
pub fn seeds(quick: u64) -> std::ops::Range<u64> {
    0..std::env::var("PULKDB_SEEDS").map_or(quick, |count| count.parse().expect("PULKDB_SEEDS is a number"))
}

/// Whether the server ends the connection without sending anything more.
pub fn is_closed(mut socket: impl Read) -> bool {
    match socket.read(&mut [0]) {
        Ok(length) => length == 0,
        Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
    }
}

/// Waits for something that the server does in its own time.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited a minute for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// An expression that would take days, in little memory. `size` is an expression for 1,000.
pub fn endless(size: &str) -> String {
    (0..4).fold("0".to_owned(), |inner, _| {
        format!("{{$reduce: {{input: {{$range: [0, {size}]}}, initialValue: 0, in: {{$add: ['$$value', {inner}]}}}}}}")
    })
}

/// The `opid` of the running operation that has this comment.
pub fn operation(client: &mut Client, comment: &str) -> Option<Value> {
    let running = client.run("admin", &doc! { "currentOp": 1, "command.comment": comment }).unwrap();
    Some(running.get("inprog").into_array()?.get(0).into_document()?.get("opid"))
}

/// Makes a command the first of a new session's transaction.
pub fn starting_transaction(command: &Document) -> Document {
    let session = doc! { "id": Binary::random_uuid() };
    command
        .with("lsid", session)
        .with("txnNumber", 1_i64)
        .with("autocommit", false)
        .with("startTransaction", true)
}

/// Makes a command part of the transaction that `first` started.
pub fn following(first: &Document, command: &Document) -> Document {
    ["lsid", "txnNumber", "autocommit"]
        .iter()
        .fold(command.clone(), |command, name| command.with(name, first.get(name)))
}
