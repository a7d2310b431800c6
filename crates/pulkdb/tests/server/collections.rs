//! What a script cannot show of collections: time passing, waiting and racing.

use std::thread;

use pulkdb::{Config, Server};
use pulkdb_testkit::{Client, Request, ServerProcess, batch_of, parse};
use pulkdb_value::{Document, Value, doc};

use crate::support::{BINARY, Commands, connect, cursor_id, endless, eventually, start};

fn start_for_tests() -> (Server, Client) {
    start(Config::in_memory().with_parameter("enableTestCommands", 1))
}

fn ids(client: &mut Client, collection: &str) -> Vec<i64> {
    let found = client.query("db", &doc! { "find": collection, "sort": doc! { "_id": 1 } }).unwrap();
    found.iter().filter_map(|document| document.get_ref("_id").as_exact_i64()).collect()
}

fn expired(client: &mut Client, by: &str) -> Value {
    client.ok("admin", &format!("{{moveClock: {by}}}")).get("expired")
}

#[test]
fn ttl_indexes_expire_only_what_they_cover() {
    let (_server, mut client) = start_for_tests();
    expired(&mut client, "ISODate('2030-01-01')");
    client.ok(
        "db",
        "{createIndexes: 'c', indexes: [
            {key: {at: -1}, name: 'at', expireAfterSeconds: 3600, hidden: true, partialFilterExpression: {guest: true}}]}",
    );
    client.ok(
        "db",
        "{insert: 'c', documents: [
            {_id: 1, guest: true, at: ISODate('2030-01-01')},
            {_id: 2, guest: true, at: [ISODate('2040-01-01'), ISODate('2030-01-01')]},
            {_id: 3, guest: true, at: ISODate('2030-01-02')},
            {_id: 4, at: ISODate('2030-01-01')},
            {_id: 5, guest: true, at: 0}, {_id: 6, guest: true}]}",
    );
    assert_eq!(expired(&mut client, "1800"), 0.into());
    assert_eq!(expired(&mut client, "1800"), 2.into());
    assert_eq!(ids(&mut client, "c"), [3, 4, 5, 6]);

    client.ok("admin", "{setParameter: 1, ttlMonitorEnabled: false}");
    assert_eq!(expired(&mut client, "86400"), 0.into());
    client.ok("admin", "{setParameter: 1, ttlMonitorEnabled: true}");
    assert_eq!(expired(&mut client, "0"), 1.into());
}

#[test]
fn time_series_and_clustered_collections_expire() {
    let (_server, mut client) = start_for_tests();
    expired(&mut client, "ISODate('2030-01-01')");
    client.ok("db", "{create: 't', timeseries: {timeField: 'at'}, expireAfterSeconds: 600}");
    client.ok("db", "{create: 'k', clusteredIndex: {key: {_id: 1}, unique: true}, expireAfterSeconds: 600}");
    client.ok("db", "{insert: 't', documents: [{_id: 1, at: ISODate('2030-01-01')}, {_id: 2, at: ISODate('2031-01-01')}]}");
    client.ok("db", "{insert: 'k', documents: [{_id: ISODate('2030-01-01')}, {_id: 7}]}");
    assert_eq!(expired(&mut client, "600"), 2.into());
    assert_eq!((ids(&mut client, "t"), ids(&mut client, "k")), (vec![2], vec![7]));
}

#[test]
fn the_monitor_expires_documents_by_itself() {
    let (_server, mut client) = start_for_tests();
    client.ok("db", "{createIndexes: 'c', indexes: [{key: {at: 1}, name: 'at', expireAfterSeconds: 0}]}");
    client.ok("db", "{insert: 'c', documents: [{_id: 1, at: ISODate('2001-01-01')}]}");
    let stream = client.ok("db", "{aggregate: 'c', pipeline: [{$changeStream: {}}], cursor: {}}");
    client.ok("admin", "{setParameter: 1, ttlMonitorSleepSecs: 1}");
    assert_eq!(await_batch(&mut client, &stream)[0].get("operationType"), "delete".into());
}

#[test]
fn each_server_has_a_clock_of_its_own() {
    let years = |client: &mut Client| {
        client.ok("db", "{update: 'c', updates: [{q: {}, u: {$currentDate: {at: true}}, upsert: true}]}");
        let read = "{find: 'c', projection: {_id: 0, a: {$year: '$at'}, b: {$year: '$$NOW'}, c: {$year: {$currentDate: {}}}}}";
        client.query("db", &parse(read)).unwrap().remove(0)
    };
    let ((_moved, mut client), (_other, mut other)) = (start_for_tests(), start_for_tests());
    expired(&mut client, "ISODate('1990-06-01')");
    assert_eq!(years(&mut client), parse("{a: 1990, b: 1990, c: 1990}"));
    assert_ne!(years(&mut other).get("b"), 1990.into());
    assert_eq!(client.ok("admin", "{moveClock: 'reset'}").get("offsetMillis"), 0_i64.into());
    for wrong in ["NaN", "1e300", "-1e12", "'soon'"] {
        assert_eq!(client.code("admin", &format!("{{moveClock: {wrong}}}")), 2);
    }
    let (_plain, mut client) = start(Config::in_memory());
    assert_eq!(client.code("admin", "{moveClock: 1}"), 59);
}

/// Waits for more from the cursor on `db.c` that `opened` is the reply for.
fn await_batch(client: &mut Client, opened: &Document) -> Vec<Document> {
    let id = cursor_id(opened);
    batch_of(&client.run("db", &doc! { "getMore": id, "collection": "c", "maxTimeMS": 30_000 }).unwrap())
}

#[test]
fn a_tailable_cursor_misses_nothing_while_writers_race() {
    let (server, mut client) = start(Config::in_memory());
    client.ok("db", "{create: 'c', capped: true, size: 1000000}");
    client.ok("db", "{insert: 'c', documents: [{_id: -1}]}");
    let opened = client.ok("db", "{find: 'c', tailable: true, awaitData: true}");
    let mut seen = Vec::new();
    thread::scope(|scope| {
        for writer in 0..4 {
            let mut client = connect(&server);
            scope.spawn(move || {
                (0..50).for_each(|n| {
                    _ = client
                        .ok("db", &format!("{{insert: 'c', documents: [{{_id: {}}}]}}", writer * 50 + n))
                });
            });
        }
        while seen.len() < 200 {
            let batch = await_batch(&mut client, &opened);
            assert!(!batch.is_empty(), "the cursor stopped after {} documents", seen.len());
            seen.extend(batch);
        }
    });
    assert_eq!(seen, client.query("db", &parse("{find: 'c', skip: 1}")).unwrap());
}

#[test]
fn a_fork_lists_its_own_views() {
    let (_server, mut client) = start(Config::in_memory());
    client.ok("db", "{create: 'v', viewOn: 'c'}");
    client.ok("db", "{forkDatabase: 'fork'}");
    let listed = client.query("fork", &parse("{find: 'system.views'}")).unwrap();
    assert_eq!(listed, [parse("{_id: 'fork.v', viewOn: 'c', pipeline: []}")]);
}

#[test]
fn a_damaged_bucket_is_refused_whole() {
    let (_server, mut client) = start(Config::in_memory());
    client.ok("db", "{create: 't', timeseries: {timeField: 'at'}}");
    // A date and two differences, cut short at each length; and a bucket whose second row has no time.
    let column = b"\x09\0\0\xe8\x66\x5e\x6f\x01\0\0\x80\x0d\x7d\0\0\0\0\0\0\0";
    let cut = (0..column.len()).map(|length| doc! { "at": pulkdb_value::Binary::new(7, &column[..length]) });
    for data in cut.chain([parse("{at: {'0': Date(1)}, v: {'1': 5}}")]) {
        let insert =
            doc! { "insert": "system.buckets.t", "documents": pulkdb_value::array![doc! { "data": data }] };
        assert!(client.reply("db", &insert).unwrap().contains("writeErrors"), "{insert}");
    }
    assert_eq!(client.ok("db", "{count: 't'}").get("n"), 0.into());
}

#[test]
fn re_index_keeps_every_index() {
    let (_server, mut client) = start(Config::in_memory());
    client.ok("db", "{createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a', unique: true}]}");
    client.ok("db", "{insert: 'c', documents: [{_id: 1, a: [1, 2]}, {_id: 2, a: 3}]}");
    let reads = [
        "{listIndexes: 'c'}",
        "{find: 'c', filter: {a: {$gt: 0}}, hint: 'a'}",
        "{find: 'c', filter: {_id: 2}}",
    ];
    let contents = |client: &mut Client| reads.map(|read| client.query("db", &parse(read)).unwrap());
    let before = contents(&mut client);
    assert_eq!(client.ok("db", "{reIndex: 'c'}").get("nIndexes"), 2.into());
    assert_eq!(contents(&mut client), before);
}

#[test]
fn what_a_crash_leaves_of_out_is_dropped_and_nothing_else() {
    const LOOKALIKE: &str = "tmp.agg_out.00000000-0000-4000-8000-000000000000";
    let mut server = ServerProcess::start(BINARY, &["--setParameter", "enableTestCommands=1"]).unwrap();
    let names = |client: &mut Client| {
        let listed = client.query("out", &parse("{listCollections: 1}")).unwrap();
        Vec::from_iter(listed.iter().map(|entry| entry.get("name").as_str().unwrap().to_owned()))
    };
    let (mut client, mut filling) = (server.connect().unwrap(), server.connect().unwrap());
    client.insert("out", LOOKALIKE, &[parse("{n: 1000}")]).unwrap();
    let out = |first: &str| {
        parse(&format!("{{aggregate: '{LOOKALIKE}', pipeline: [{first}, {{$out: 'target'}}], cursor: {{}}}}"))
    };
    client.run("out", &out("{$match: {}}")).unwrap();
    filling.send(&Request::new("out", &out(&format!("{{$set: {{n: {}}}}}", endless("'$n'"))))).unwrap();
    eventually("$out to start", || names(&mut client).len() == 3);
    client.ok("admin", "{moveClock: 0}");
    assert_eq!(names(&mut client).len(), 3, "it is still being filled");

    server.restart().unwrap();
    let mut client = server.connect().unwrap();
    client.ok("admin", "{moveClock: 0}");
    assert_eq!(names(&mut client), ["target", LOOKALIKE]);
}

/// mongod has no answer to record: the first of these changes stops it.
#[test]
fn a_wildcard_index_cannot_be_given_the_options_that_it_cannot_be_created_with() {
    let (_server, mut client) = start(Config::in_memory());
    client.ok("shop", "{createIndexes: 'c', indexes: [{key: {'a.$**': 1}, name: 'all'}]}");
    let change = |option| format!("{{collMod: 'c', index: {{name: 'all', {option}}}}}");
    assert_eq!(client.code("shop", &change("expireAfterSeconds: 5")), 67);
    client.ok("shop", &change("prepareUnique: true"));
    assert_eq!(client.code("shop", &change("unique: true")), 67);
}
