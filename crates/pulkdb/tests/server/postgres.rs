//! Several servers on one store in PostgreSQL.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pulkdb::{Config, Server};
use pulkdb_testkit::{Client, Postgres, ServerProcess, batch_of, format, parse};
use pulkdb_value::{Binary, Document, array, doc};

use crate::support::{BINARY, Commands, code_of, connect, cursor_field, cursor_id, start};

struct Pair {
    servers: [Server; 2],
    _cluster: Arc<Postgres>,
}

fn pair() -> Option<(Pair, Client, Client)> {
    let cluster = Postgres::is_available().then(|| Postgres::shared().unwrap())?;
    let config =
        Config::in_postgres(cluster.new_store().parse().unwrap()).with_parameter("enableTestCommands", true);
    let ((first, one), (second, other)) = (start(config.clone()), start(config));
    Some((Pair { servers: [first, second], _cluster: cluster }, one, other))
}

fn found(client: &mut Client, command: &str) -> Vec<Document> {
    client.query("d", &parse(command)).unwrap()
}

fn numbered(session: &Binary, number: i64, command: &str) -> Document {
    parse(command).with("lsid", doc! { "id": session }).with("txnNumber", number)
}

#[test]
fn writes_and_definitions_take_effect_everywhere() {
    let Some((_pair, mut one, mut other)) = pair() else { return };
    one.ok("d", "{insert: 'c', documents: [{_id: 9, a: 1}]}");
    other.ok("d", "{insert: 'c', documents: [{_id: 5, a: 2}]}");
    one.ok("d", "{insert: 'c', documents: [{_id: 7, a: 3}]}");
    let ids = [doc! { "_id": 9 }, doc! { "_id": 5 }, doc! { "_id": 7 }];
    assert_eq!(found(&mut other, "{find: 'c', projection: {a: 0}}"), ids);

    one.ok("d", "{createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a', unique: true}]}");
    assert_eq!(other.code("d", "{insert: 'c', documents: [{a: 1}]}"), 11000);
    one.ok("d", "{collMod: 'c', validator: {a: {$lt: 10}}}");
    assert_eq!(other.code("d", "{insert: 'c', documents: [{a: 11}]}"), 121);
    one.ok("d", "{createUser: 'u', pwd: 'p', roles: []}");
    assert_eq!(other.code("d", "{createUser: 'u', pwd: 'p', roles: []}"), 51003);
    one.ok("d", "{drop: 'c'}");
    other.ok("d", "{insert: 'c', documents: [{_id: 9, a: 11}]}");
    assert_eq!(found(&mut one, "{find: 'c'}"), [doc! { "_id": 9, "a": 11 }]);
}

#[test]
fn an_index_build_misses_no_write_of_another_server() {
    let Some((_pair, mut one, mut other)) = pair() else { return };
    one.insert("d", "c", &Vec::from_iter((0..1500).map(|n| doc! { "_id": n, "a": n }))).unwrap();
    let built = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for n in (0..500).take_while(|_| !built.load(Relaxed)) {
                other.ok(
                    "d",
                    &format!("{{update: 'c', updates: [{{q: {{_id: {}}}, u: {{$mul: {{a: -1}}}}}}]}}", n * 3),
                );
                other
                    .ok("d", &format!("{{delete: 'c', deletes: [{{q: {{_id: {}}}, limit: 1}}]}}", n * 3 + 1));
                other.insert("d", "c", &[doc! { "a": 2000 + n }]).unwrap();
            }
        });
        let code = one.code("d", "{createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a', unique: true}]}");
        built.store(true, Relaxed);
        assert_eq!(code, 0);
    });
    let by = |hint| format!("{{find: 'c', sort: {{a: 1}}, projection: {{_id: 0, a: 1}}, hint: {hint}}}");
    assert!(found(&mut one, &by("'a'")) == found(&mut other, &by("{$natural: 1}")));
}

#[test]
fn racing_inserts_of_a_unique_key_have_one_winner() {
    let Some((pair, mut one, _)) = pair() else { return };
    one.ok("d", "{createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a', unique: true}]}");
    let insert_all = |server| {
        let mut client = connect(server);
        Vec::from_iter(
            (0..60).map(|a| client.code("d", &format!("{{insert: 'c', documents: [{{a: {a}}}]}}"))),
        )
    };
    let [first, second] = std::thread::scope(|scope| {
        pair.servers
            .each_ref()
            .map(|server| scope.spawn(move || insert_all(server)))
            .map(|it| it.join().unwrap())
    });
    assert!(
        first.iter().zip(&second).all(|codes| matches!(codes, (0, 11000) | (11000, 0))),
        "{first:?} {second:?}"
    );
    assert_eq!(found(&mut one, "{find: 'c'}").len(), 60);
}

#[test]
fn a_write_retried_on_another_server_applies_once() {
    let Some((_pair, mut one, mut other)) = pair() else { return };
    let statement = |id| format!("{{q: {{_id: {id}}}, u: {{$inc: {{n: 1}}}}, upsert: true}}");
    let updates = format!("{{update: 'c', updates: [{}]}}", [1, 2, 1].map(statement).join(","));
    let command = numbered(&Binary::random_uuid(), 1, &updates);
    let mut replies = [&mut one, &mut other].map(|client| client.run("d", &command).unwrap());
    replies = replies.map(|reply| reply.without(&["$clusterTime", "operationTime"]));
    assert_eq!(replies[0], replies[1]);
    assert_eq!(found(&mut one, "{find: 'c'}"), [doc! { "_id": 1, "n": 2 }, doc! { "_id": 2, "n": 1 }]);
}

#[test]
fn a_failed_statement_leaves_its_neighbours_as_on_one_machine() {
    let Some((_pair, mut one, _)) = pair() else { return };
    one.ok("d", "{insert: 'c', documents: [{_id: 1, n: 0}, {_id: 2, n: 'text'}, {_id: 3, n: 0}]}");
    let updates = [1, 2, 3].map(|id| format!("{{q: {{_id: {id}}}, u: {{$inc: {{n: 1}}}}}}")).join(",");
    for ordered in [true, false] {
        assert_eq!(one.code("d", &format!("{{update: 'c', updates: [{updates}], ordered: {ordered}}}")), 14);
    }
    let counted = found(&mut one, "{find: 'c', filter: {_id: {$in: [1, 3, 4]}}, sort: {_id: -1}}");
    assert_eq!(counted, [doc! { "_id": 3, "n": 1 }, doc! { "_id": 1, "n": 2 }]);
}

#[test]
fn transactions_hold_across_servers() {
    let Some((_pair, mut one, mut other)) = pair() else { return };
    one.ok("d", "{insert: 'c', documents: [{_id: 1, n: 0}]}");
    let (winner, loser) = (Binary::random_uuid(), Binary::random_uuid());
    let add =
        "{update: 'c', updates: [{q: {}, u: {$inc: {n: 1}}}], startTransaction: true, autocommit: false}";
    let commit = |client: &mut Client, session, number| {
        code_of(
            &client
                .reply("admin", &numbered(session, number, "{commitTransaction: 1, autocommit: false}"))
                .unwrap(),
        )
    };
    one.run("d", &numbered(&winner, 1, add)).unwrap();
    other.run("d", &numbered(&loser, 1, add)).unwrap();
    assert_eq!((commit(&mut one, &winner, 1), commit(&mut other, &loser, 1)), (0, 112));
    assert_eq!(commit(&mut other, &winner, 1), 0);

    // Once a server has said that a transaction did not commit, it never does.
    one.run("d", &numbered(&winner, 2, add)).unwrap();
    assert_eq!(commit(&mut other, &winner, 2), 251);
    assert_eq!((commit(&mut one, &winner, 2), commit(&mut other, &winner, 2)), (112, 251));
    assert_eq!(found(&mut other, "{find: 'c'}"), [doc! { "_id": 1, "n": 1 }]);
}

#[test]
fn a_snapshot_read_goes_on_at_another_server() {
    let Some((_pair, mut one, mut other)) = pair() else { return };
    one.ok("d", "{insert: 'c', documents: [{_id: 1}]}");
    let first = one.ok("d", "{find: 'c', readConcern: {level: 'snapshot'}}");
    let time = cursor_field(&first, "atClusterTime");
    other.ok("d", "{drop: 'c'}");
    let again = doc! { "find": "c", "readConcern": doc! { "level": "snapshot", "atClusterTime": time } };
    assert_eq!(other.query("d", &again).unwrap(), [doc! { "_id": 1 }]);
}

#[test]
fn a_change_stream_has_one_order_and_resumes_anywhere() {
    let Some((pair, mut one, mut other)) = pair() else { return };
    let watch = |options: Document| {
        doc! { "aggregate": "c", "pipeline": array![doc! { "$changeStream": options }], "cursor": doc! {} }
    };
    let stream = cursor_id(&one.run("d", &watch(doc! {})).unwrap());
    let mut events = Vec::new();
    std::thread::scope(|scope| {
        for server in pair.servers.iter().chain(&pair.servers) {
            let mut client = connect(server);
            scope.spawn(move || (0..20).for_each(|n| client.insert("d", "c", &[doc! { "n": n }]).unwrap()));
        }
        for _ in 0..200 {
            if events.len() < 80 {
                events
                    .extend(batch_of(&one.run("d", &doc! { "getMore": stream, "collection": "c" }).unwrap()));
            }
        }
    });
    assert_eq!(events.len(), 80);
    let resumed = other.run("d", &watch(doc! { "resumeAfter": events[9].get("_id") })).unwrap();
    assert!(batch_of(&resumed) == events[10..]);
}

#[test]
fn every_server_may_expire_documents() {
    let Some((pair, mut one, _)) = pair() else { return };
    one.ok("d", "{createIndexes: 'c', indexes: [{key: {at: 1}, name: 'at', expireAfterSeconds: 3600}]}");
    let at = pulkdb_value::Value::Date(pulkdb_value::time::now());
    one.insert("d", "c", &Vec::from_iter((0..700).map(|_| doc! { "at": at }).chain([doc! { "_id": 1 }])))
        .unwrap();
    let sweep =
        |server| connect(server).ok("admin", "{moveClock: 7200}").get("expired").as_exact_i32().unwrap();
    let expired = std::thread::scope(|scope| {
        pair.servers.each_ref().map(|server| scope.spawn(move || sweep(server))).map(|it| it.join().unwrap())
    });
    assert_eq!(expired[0] + expired[1], 700);
    assert_eq!(found(&mut one, "{find: 'c'}"), [doc! { "_id": 1 }]);
    assert_eq!(one.ok("d", "{count: 'c'}").get("n").as_exact_i32(), Some(1));
}

#[test]
fn an_outage_gives_retryable_errors_and_ends_unaided() {
    if !Postgres::is_available() {
        return;
    }
    let mut cluster = Postgres::start(None).unwrap();
    let (_server, mut client) = start(Config::in_postgres(cluster.new_store().parse().unwrap()));
    client.ok("d", "{insert: 'c', documents: [{_id: 1}]}");
    cluster.crash().unwrap();
    let insert = numbered(&Binary::random_uuid(), 1, "{insert: 'c', documents: [{_id: 2}]}");
    let refusal = client.reply("d", &insert).unwrap();
    assert_eq!((code_of(&refusal), refusal.get("errorLabels")), (6, array!["RetryableWriteError"].into()));
    client.ok("admin", "{hello: 1}");
    cluster.resume().unwrap();
    client.run("d", &insert).unwrap();
    assert_eq!(found(&mut client, "{find: 'c'}").len(), 2);
}

#[test]
fn tls_is_verified_and_the_password_stays_hidden() {
    if !Postgres::is_available() {
        return;
    }
    let certificates = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/server/certificates");
    let cluster = Postgres::start(Some(&certificates.join("server.pem"))).unwrap();
    let trusting =
        |name| format!("{}?sslrootcert={}", Postgres::url(&[&cluster]), certificates.join(name).display());
    let refusal =
        ServerProcess::start(BINARY, &["--storageUrl", &trusting("stranger.pem")]).err().unwrap().to_string();
    assert!(refusal.contains("certificate") && !refusal.contains(Postgres::PASSWORD), "{refusal}");

    let server = ServerProcess::start(BINARY, &["-v", "--storageUrl", &trusting("authority.pem")]).unwrap();
    let shown = format(server.connect().unwrap().ok("admin", "{getCmdLineOpts: 1}")) + &server.log().unwrap();
    assert!(shown.contains("--storageUrl") && !shown.contains(Postgres::PASSWORD), "{shown}");
    let encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'pulkdb'";
    assert_eq!(cluster.sql(encrypted).unwrap(), "t");
}

#[test]
fn a_copied_directory_serves_the_same_data() {
    let Some(cluster) = Postgres::is_available().then(|| Postgres::shared().unwrap()) else { return };
    let (directory, url) = (tempfile::tempdir().unwrap(), cluster.new_store());
    let (server, mut client) = start(Config::in_directory(directory.path()));
    client.ok("d", "{insert: 'c', documents: [{_id: 2, a: 1}]}");
    client.ok("d", "{createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a', unique: true}]}");
    server.shutdown().unwrap();
    let copy = Command::new(BINARY)
        .args(["copy", "--dbpath"])
        .arg(directory.path())
        .env("PULKDB_STORAGE_URL", &url)
        .output();
    assert!(copy.as_ref().unwrap().status.success(), "{copy:?}");

    let (_server, mut client) = start(Config::in_postgres(url.parse().unwrap()));
    assert_eq!(client.code("d", "{insert: 'c', documents: [{_id: 1, a: 2}, {a: 1}]}"), 11000);
    assert_eq!(found(&mut client, "{find: 'c'}"), [doc! { "_id": 2, "a": 1 }, doc! { "_id": 1, "a": 2 }]);
}
