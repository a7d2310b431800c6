//! Snapshots and forks. mongod has neither, so each test compares a copy with its original.

use pulkdb::{Config, Server};
use pulkdb_testkit::{Client, ServerProcess, batch_of, parse};
use pulkdb_value::{Document, Value, doc};

fn run(client: &mut Client, database: &str, command: &str) -> Document {
    client.run(database, &parse(command)).unwrap_or_else(|error| panic!("{command}: {error}"))
}

fn code(client: &mut Client, database: &str, command: &str) -> Value {
    client.reply(database, &parse(command)).unwrap().get("code")
}

fn fill(client: &mut Client) {
    run(client, "shop", "{create: 'items', collation: {locale: 'en', strength: 2}}");
    run(client, "shop", "{createIndexes: 'items', indexes: [{key: {tags: 1}, name: 'tags', unique: true}]}");
    run(client, "shop", "{insert: 'items', documents: [{_id: 2, tags: ['a', 'b']}, {_id: 1, tags: 'c'}]}");
}

/// Everything that a copy must keep.
fn contents(client: &mut Client, database: &str) -> Vec<Document> {
    let reads = [
        "{listCollections: 1}",
        "{listIndexes: 'items'}",
        "{find: 'items'}",
        "{find: 'items', filter: {tags: {$gte: 'A'}}, hint: 'tags'}",
    ];
    let mut contents: Vec<_> =
        reads.iter().flat_map(|read| client.query(database, &parse(read)).unwrap()).collect();
    contents.push(doc! { "n": run(client, database, "{count: 'items'}").get("n") });
    contents.iter().map(|entry| entry.without(&["info"])).collect()
}

fn spoil(client: &mut Client, database: &str) {
    run(client, database, "{delete: 'items', deletes: [{q: {_id: 2}, limit: 1}]}");
    run(client, database, "{dropIndexes: 'items', index: 'tags'}");
    run(client, database, "{insert: 'extra', documents: [{}]}");
}

#[test]
fn a_snapshot_restores_again_and_again() {
    let server = Server::start(Config::in_memory()).unwrap();
    let client = &mut Client::connect(server.port()).unwrap();
    fill(client);
    let original = contents(client, "shop");
    run(client, "shop", "{createSnapshot: 'base'}");
    assert_eq!(code(client, "shop", "{createSnapshot: 'base'}"), 48.into());
    for _ in 0..2 {
        spoil(client, "shop");
        run(client, "shop", "{restoreSnapshot: 'base'}");
        assert_eq!(contents(client, "shop"), original);
    }
    run(client, "shop", "{dropDatabase: 1}");
    run(client, "shop", "{restoreSnapshot: 'base'}");
    assert_eq!(run(client, "shop", "{listSnapshots: 1}").get("snapshots").into_array().unwrap().len(), 1);
    assert_eq!(code(client, "other", "{restoreSnapshot: 'base'}"), 26.into());
    run(client, "shop", "{dropSnapshot: 'base'}");
    assert_eq!(code(client, "shop", "{restoreSnapshot: 'base'}"), 26.into());
    assert_eq!(contents(client, "shop"), original);
}

#[test]
fn a_restore_ends_cursors_and_change_streams() {
    let server = Server::start(Config::in_memory()).unwrap();
    let client = &mut Client::connect(server.port()).unwrap();
    fill(client);
    run(client, "shop", "{createSnapshot: 'base'}");
    let [cursor, stream] = ["{find: 'items', batchSize: 1}", "{aggregate: 'items', pipeline: [{$changeStream: {}}], cursor: {}}"]
        .map(|open| doc! { "getMore": run(client, "shop", open).get("cursor").into_document().unwrap().get("id"), "collection": "items" });
    run(client, "shop", "{restoreSnapshot: 'base'}");
    assert_eq!(client.reply("shop", &cursor).unwrap().get("code"), 175.into());
    let events = batch_of(&client.run("shop", &stream).unwrap());
    assert_eq!(
        events.iter().map(|event| event.get("operationType")).collect::<Vec<_>>(),
        ["drop".into(), "invalidate".into()]
    );
}

#[test]
fn forks_and_snapshots_are_independent_and_survive_a_crash() {
    let mut server = ServerProcess::start(env!("CARGO_BIN_EXE_pulkdb"), &[]).unwrap();
    let client = &mut server.connect().unwrap();
    fill(client);
    let original = contents(client, "shop");
    for command in ["{createSnapshot: 'base'}", "{forkDatabase: 'one'}", "{forkDatabase: 'two'}"] {
        run(client, "shop", command);
    }
    assert_eq!(code(client, "shop", "{forkDatabase: 'two'}"), 48.into());
    assert_eq!(code(client, "shop", "{forkDatabase: 'a.b'}"), 73.into());
    spoil(client, "one");
    run(client, "shop", "{dropDatabase: 1}");

    server.kill().unwrap();
    server.restart().unwrap();
    let client = &mut server.connect().unwrap();
    run(client, "shop", "{restoreSnapshot: 'base'}");
    assert_eq!([contents(client, "shop"), contents(client, "two")], [original.clone(), original]);
    assert_eq!(run(client, "one", "{count: 'items'}").get("n"), 1.into());
}
