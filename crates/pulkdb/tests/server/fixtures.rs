//! Snapshots and forks. mongod has neither, so each test compares a copy with its original.

use pulkdb::Config;
use pulkdb_testkit::{Client, ServerProcess, batch_of, parse};
use pulkdb_value::{Document, doc};

use crate::support::{BINARY, Commands, cursor_id, start};

fn fill(client: &mut Client) {
    client.ok("shop", "{create: 'items', collation: {locale: 'en', strength: 2}}");
    client.ok("shop", "{createIndexes: 'items', indexes: [{key: {tags: 1}, name: 'tags', unique: true}]}");
    client.ok("shop", "{insert: 'items', documents: [{_id: 2, tags: ['a', 'b']}, {_id: 1, tags: 'c'}]}");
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
    contents.push(doc! { "n": client.ok(database, "{count: 'items'}").get("n") });
    contents.iter().map(|entry| entry.without(&["info"])).collect()
}

fn spoil(client: &mut Client, database: &str) {
    client.ok(database, "{delete: 'items', deletes: [{q: {_id: 2}, limit: 1}]}");
    client.ok(database, "{dropIndexes: 'items', index: 'tags'}");
    client.ok(database, "{insert: 'extra', documents: [{}]}");
}

#[test]
fn a_snapshot_restores_again_and_again() {
    let (_server, client) = &mut start(Config::in_memory());
    fill(client);
    let original = contents(client, "shop");
    client.ok("shop", "{createSnapshot: 'base'}");
    assert_eq!(client.code("shop", "{createSnapshot: 'base'}"), 48);
    for _ in 0..2 {
        spoil(client, "shop");
        client.ok("shop", "{restoreSnapshot: 'base'}");
        assert_eq!(contents(client, "shop"), original);
    }
    client.ok("shop", "{dropDatabase: 1}");
    client.ok("shop", "{restoreSnapshot: 'base'}");
    assert_eq!(client.ok("shop", "{listSnapshots: 1}").get("snapshots").into_array().unwrap().len(), 1);
    assert_eq!(client.code("other", "{restoreSnapshot: 'base'}"), 26);
    client.ok("shop", "{dropSnapshot: 'base'}");
    assert_eq!(client.code("shop", "{restoreSnapshot: 'base'}"), 26);
    assert_eq!(contents(client, "shop"), original);
}

#[test]
fn a_restore_ends_cursors_and_change_streams() {
    let (_server, client) = &mut start(Config::in_memory());
    fill(client);
    client.ok("shop", "{createSnapshot: 'base'}");
    let [cursor, stream] = [
        "{find: 'items', batchSize: 1}",
        "{aggregate: 'items', pipeline: [{$changeStream: {}}], cursor: {}}",
    ]
    .map(|open| doc! { "getMore": cursor_id(&client.ok("shop", open)), "collection": "items" });
    client.ok("shop", "{restoreSnapshot: 'base'}");
    assert_eq!(client.reply("shop", &cursor).unwrap().get("code"), 175.into());
    let events = batch_of(&client.run("shop", &stream).unwrap());
    assert_eq!(
        events.iter().map(|event| event.get("operationType")).collect::<Vec<_>>(),
        ["drop".into(), "invalidate".into()]
    );
}

#[test]
fn forks_and_snapshots_are_independent_and_survive_a_crash() {
    let mut server = ServerProcess::start(BINARY, &[]).unwrap();
    let client = &mut server.connect().unwrap();
    fill(client);
    let original = contents(client, "shop");
    for command in ["{createSnapshot: 'base'}", "{forkDatabase: 'one'}", "{forkDatabase: 'two'}"] {
        client.ok("shop", command);
    }
    assert_eq!(client.code("shop", "{forkDatabase: 'two'}"), 48);
    assert_eq!(client.code("shop", "{forkDatabase: 'a.b'}"), 73);
    spoil(client, "one");
    client.ok("shop", "{dropDatabase: 1}");

    server.restart().unwrap();
    let client = &mut server.connect().unwrap();
    client.ok("shop", "{restoreSnapshot: 'base'}");
    assert_eq!([contents(client, "shop"), contents(client, "two")], [original.clone(), original]);
    assert_eq!(client.ok("one", "{count: 'items'}").get("n"), 1.into());
}

#[test]
fn a_fork_leaves_the_profile_behind() {
    let (_server, mut client) = start(Config::in_memory());
    client.ok("shop", "{profile: 2}");
    fill(&mut client);
    client.ok("shop", "{forkDatabase: 'copy'}");
    let names = batch_of(&client.ok("copy", "{listCollections: 1, nameOnly: true}"));
    assert_eq!(names, [parse("{name: 'items', type: 'collection'}")]);
}

#[test]
fn a_copy_that_takes_many_commits_is_whole_or_absent() {
    let directory = tempfile::tempdir().unwrap();
    let (_server, client) = &mut start(Config::in_directory(directory.path()));
    fill(client);
    for n in 10..30 {
        client.insert("shop", "items", &[doc! { "_id": n, "tags": n, "text": "x".repeat(1 << 20) }]).unwrap();
    }
    let original = contents(client, "shop");
    assert_eq!(client.code("shop", "{forkDatabase: 'fork', maxTimeMS: 1}"), 50);
    client.ok("shop", "{forkDatabase: 'fork'}");
    client.ok("shop", "{createSnapshot: 'base'}");
    spoil(client, "shop");
    client.ok("shop", "{restoreSnapshot: 'base'}");
    for database in ["shop", "fork"] {
        assert!(contents(client, database) == original);
        assert!(client.ok(database, "{validate: 'items'}").get("valid").is_truthy());
    }
    client.ok("shop", "{cloneCollectionAsCapped: 'items', toCollection: 'capped', size: 100000000}");
    assert_eq!(client.ok("shop", "{count: 'capped'}").get("n"), 22.into());
}
