//! The targets that run commands, each input on a new server in memory.

use pulkdb::{Config, OpenedServer, Server};
use pulkdb_value::{Document, Value, doc};
use pulkdb_wire::Message;

use crate::{PATIENCE, assert_valid, documents, parse};

pub const DATABASE: &str = "test";
/// These write files, or change the log of the whole process.
const LEFT_OUT: [&str; 2] = ["pulkdbBackup", "logRotate"];

struct Session {
    server: OpenedServer,
    cursor: Value,
}

impl Session {
    fn new() -> Self {
        let server = Server::open(Config::in_memory()).expect("a server in memory opens");
        Self { server, cursor: Value::Long(0) }
    }

    /// Says whether the command succeeded. A `getMore` reads the cursor that was opened last.
    fn run(&mut self, command: &Document) -> bool {
        let limit = PATIENCE.as_millis() as i32;
        let body = match command.names().next() {
            Some(name) if LEFT_OUT.contains(&name) => return false,
            Some("getMore") => {
                let wait = command.contains("maxTimeMS").then_some(1);
                command.with("getMore", &self.cursor).with("maxTimeMS", wait)
            }
            _ => command.with("maxTimeMS", limit),
        };
        let reply = self.server.answer(&Message { body, sequences: Vec::new() });
        let message = reply.document.get("errmsg");
        assert!(
            !message.as_str().is_some_and(|text| text.starts_with("This is a bug")),
            "{message} in {command}"
        );
        assert_valid(&reply.document);
        assert_valid(&reply.trailer);
        if let Value::Document(cursor) = reply.document.get("cursor") {
            self.cursor = cursor.get("id");
        }
        reply.succeeded()
    }
}

/// `{commands}`.
pub fn commands(bytes: &[u8]) -> bool {
    let Some(input) = parse(bytes) else { return false };
    let mut session = Session::new();
    documents(&input, "commands").iter().filter(|command| session.run(command)).count() > 0
}

/// `{pipeline, collation, let, documents}`. The documents are the collection `c`.
pub fn pipeline(bytes: &[u8]) -> bool {
    let Some(input) = parse(bytes) else { return false };
    let mut session = Session::new();
    let stored = input.get("documents");
    let target = if stored.is_missing() { Value::Int(1) } else { "c".into() };
    session.run(&doc! { "insert": "c", "documents": stored, "ordered": false, "$db": DATABASE });
    session.run(&doc! {
        "aggregate": target,
        "pipeline": input.get("pipeline"),
        "collation": input.get("collation"),
        "let": input.get("let"),
        "cursor": doc! {},
        "$db": DATABASE,
    })
}
