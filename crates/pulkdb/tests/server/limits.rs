//! What one client can hold is bounded, and is given back when it goes quiet or goes away.
//!
//! The limits on connections and on a stranger's messages are tested in `wire` and `accounts`.

use std::io::Write;

use pulkdb::Config;
use pulkdb_testkit::{Client, Request, parse};
use pulkdb_value::{Binary, Code, Value, array, doc};

use crate::support::{
    Commands, code_of, connect, cursor_id, eventually, following, operation, start, starting_transaction,
};

const DB: &str = "test";

fn status(client: &mut Client, path: &str) -> i64 {
    let status = client.ok("admin", "{serverStatus: 1}");
    pulkdb_value::Path::new(path).get(status.as_ref()).as_exact_i64().unwrap()
}

#[test]
fn a_session_past_the_limit_is_refused_until_another_ends() {
    let (_server, mut client) = start(Config::in_memory().with_parameter("maxSessions", 2));
    let sessions = [(); 3].map(|()| doc! { "id": Binary::random_uuid() });
    let codes = |client: &mut Client, order: [usize; 3]| {
        order.map(|at| code_of(&client.reply(DB, &doc! { "find": "c", "lsid": sessions[at] }).unwrap()))
    };
    assert_eq!(codes(&mut client, [0, 1, 2]), [0, 0, Code::TooManyLogicalSessions.0]);
    client.run("admin", &doc! { "endSessions": array![sessions[0]] }).unwrap();
    assert_eq!(codes(&mut client, [2, 1, 0]), [0, 0, Code::TooManyLogicalSessions.0]);
}

#[test]
fn a_transaction_past_its_size_is_aborted() {
    let (_server, mut client) =
        start(Config::in_memory().with_parameter("transactionLifetimeLimitSeconds", 600));
    let first = starting_transaction(&parse("{insert: 'c', documents: [{_id: 1}]}"));
    client.run(DB, &first).unwrap();
    let insert = Request::new(DB, &following(&first, &doc! { "insert": "c" }))
        .with_sequence("documents", &[doc! { "padding": Binary::new(0, &vec![0; 16_000_000]) }]);
    let refusal =
        (0..40).map(|n| (n, code_of(&client.exchange(&insert).unwrap()))).find(|(_, code)| *code != 0);
    assert_eq!(refusal, Some((34, Code::TransactionTooLargeForCache.0)));
    let commit = client.reply("admin", &following(&first, &doc! { "commitTransaction": 1 })).unwrap();
    assert_eq!(Code(code_of(&commit)), Code::NoSuchTransaction);
    client.ok(DB, "{insert: 'c', documents: [{_id: 1}]}");
    assert_eq!(client.ok(DB, "{count: 'c'}").get("n"), Value::Int(1));
}

#[test]
fn an_idle_cursor_expires_unless_it_asked_not_to() {
    let (_server, mut client) = start(Config::in_memory().with_parameter("cursorTimeoutMillis", 1));
    client.ok(DB, "{insert: 'c', documents: [{}, {}]}");
    let cursors = [true, false].map(|keep| {
        let reply = client.run(DB, &doc! { "find": "c", "batchSize": 1, "noCursorTimeout": keep }).unwrap();
        doc! { "getMore": cursor_id(&reply), "collection": "c" }
    });
    eventually("a cursor to expire", || status(&mut client, "metrics.cursor.open.total") < 2);
    assert_eq!(
        cursors.map(|get_more| code_of(&client.reply(DB, &get_more).unwrap())),
        [0, Code::CursorNotFound.0]
    );
}

#[test]
fn clients_that_vanish_leave_nothing_behind() {
    let (server, mut client) = start(Config::in_memory());
    client.insert(DB, "c", &[doc! { "padding": "x".repeat(15_000_000) }]).unwrap();
    let [halfway, mut deaf, mut waiting] = [(); 3].map(|()| connect(&server));
    halfway.socket().write_all(&40_000_000_i32.to_le_bytes()).unwrap();
    deaf.send(&Request::new(DB, &doc! { "find": "c" })).unwrap();
    let stream = waiting.ok(DB, "{aggregate: 'c', pipeline: [{$changeStream: {}}], cursor: {}}");
    let id = cursor_id(&stream);
    let get_more = doc! { "getMore": id, "collection": "c", "maxTimeMS": i32::MAX, "comment": "waiting" };
    waiting.send(&Request::new(DB, &get_more)).unwrap();
    eventually("the wait to start", || operation(&mut client, "waiting").is_some());
    assert_eq!(status(&mut client, "connections.current"), 4);
    // None of them is in the way meanwhile.
    client.ok(DB, "{insert: 'other', documents: [{}]}");

    drop((halfway, deaf, waiting));
    eventually("the connections to end", || status(&mut client, "connections.current") == 1);
    assert_eq!(status(&mut client, "metrics.cursor.open.total"), 0);
}
