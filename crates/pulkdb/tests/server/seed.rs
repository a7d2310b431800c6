//! `--seed`. The client tests load what the real mongodump writes.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use pulkdb::{Config, Server};
use pulkdb_testkit::{Client, parse};
use pulkdb_value::{Document, Value};
use tempfile::TempDir;

use crate::support::{BINARY, Commands, cursor_field, start};

fn files(contents: &[(&str, &[u8])]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, content) in contents {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    directory
}

#[track_caller]
fn check(client: &mut Client, database: &str, collection: &str, expected: &str) {
    let reply = client.ok(database, &format!("{{find: '{collection}', projection: {{_id: 0}}}}"));
    let batch = cursor_field(&reply, "firstBatch");
    assert_eq!(batch.to_string(), parse(&format!("{{rows: {expected}}}")).get("rows").to_string());
}

fn refusal(config: Config) -> String {
    Server::start(config).err().expect("the start must fail").to_string()
}

#[test]
fn json_is_read_however_it_is_laid_out() {
    let layouts: [&[u8]; 5] = [
        b"{\"n\": 1}\n{\"n\": 2}",
        b"\xef\xbb\xbf{\"n\": 1}\r\n\r\n{\"n\": 2}\r\n\r\n",
        b"[{\"n\":1},{\"n\":2}]",
        b"\xef\xbb\xbf\n[\r\n\t{\r\n\t\t\"n\": 1\r\n\t},\r\n\t{\"n\": 2}\r\n]\r\n",
        b"{\n  \"n\": 1\n}\n{\n  \"n\": 2\n}\n",
    ];
    for layout in layouts {
        let seed = files(&[("shop/orders.json", layout)]);
        let (_server, mut client) = start(Config::in_memory().with_seed(seed.path()));
        check(&mut client, "shop", "orders", "[{n: 1}, {n: 2}]");
    }
}

#[test]
fn numbers_and_dates_are_exact() {
    let text = br#"{"int": 1, "long": 9007199254740993, "double": 1.0, "close": 51.248178375505404,
        "wrapped": {"$numberLong": "1"}, "at": {"$date": "1969-12-31T23:59:59.5Z"},
        "offset": [{"$date": "1970-01-01T01:00:01+0100"}]}"#;
    let seed = files(&[("values.json", text)]);
    let (_server, mut client) = start(Config::in_memory().with_seed(seed.path().join("values.json")));
    let reply = client.ok("test", "{findAndModify: 'values', remove: true, fields: {_id: 0}}");
    let expected: Document = pulkdb_value::doc! {
        "int": 1, "long": 9007199254740993_i64, "double": 1.0, "close": 51.248178375505404,
        "wrapped": 1_i64, "at": Value::Date(-500), "offset": pulkdb_value::array![Value::Date(1000)],
    };
    assert_eq!(reply.get("value").into_document().unwrap().as_bytes(), expected.as_bytes());
}

#[test]
fn names_map_to_collections() {
    let row: &[u8] = br#"{"n": 1}"#;
    let seed = files(&[
        ("shop/fs.files.json", row),
        ("shop/prelude.JSON", row),
        ("shop/.orders.json", b"an editor's leftover"),
        ("shop/empty.ndjson", b""),
        ("blog.posts.jsonl", row),
        ("notes.json", row),
        ("README.md", b"Fixtures"),
    ]);
    let (_server, mut client) = start(Config::in_memory().with_seed(seed.path()));
    for (database, collection) in
        [("shop", "fs.files"), ("shop", "prelude"), ("blog", "posts"), ("test", "notes")]
    {
        check(&mut client, database, collection, "[{n: 1}]");
    }
    client.ok("shop", "{listIndexes: 'empty'}");
}

#[test]
fn errors_name_the_file_and_the_place() {
    let cases: [(&str, &[u8], &str); 12] = [
        ("a.json", br#"{"at": {"$date": "2025-03-01"}}"#, "a.json, line 1: expected a date such as"),
        ("a.json", b"{}\n\n{\n\"n\": oops}", "a.json, line 4: expected value"),
        ("a.json", b"{}\n{\"n\":\n1\n", "a.json, line 2: EOF while parsing an object"),
        ("a.json", b"[{},\n{}", "a.json, line 2: the file ends before its array does"),
        ("a.json", b"[{},\n7]", "a.json, line 2: expected a JSON document in UTF-8, found '7'"),
        ("a.json", b"\xff\xfe{\0}\0", "a.json, line 1: expected a JSON document in UTF-8"),
        ("a.json", b"{}\n{\"_id\": {\"$oid\": \"short\"}}", "a.json, line 2: invalid Extended JSON"),
        ("a.json", b"{\"_id\":\n1}\n{\"_id\": 1}", "a.json, line 3: E11000 duplicate key"),
        ("d/a.bson", b"\x05\0\0\0\0\x09\0\0\0\0", "a.bson, document 2: the document is cut short"),
        ("d/a.bson", b"{\"n\": 1}", "a.bson, document 1: this is not BSON"),
        ("d/a.metadata.json", br#"{"options": {"capped": true}}"#, "a.metadata.json: the 'size' field"),
        ("a.csv", b"n\n1", "nothing to load"),
    ];
    for (name, content, expected) in cases {
        let message = refusal(Config::in_memory().with_seed(files(&[(name, content)]).path()));
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }
}

#[test]
fn only_an_empty_store_is_seeded() {
    let (store, seed) = (files(&[]), files(&[("a.json", br#"{"n": 1}"#), ("b.json", b"broken")]));
    let config = Config::in_directory(store.path()).with_seed(seed.path());
    refusal(config.clone());
    fs::remove_file(seed.path().join("b.json")).unwrap();
    {
        let (_server, mut client) = start(config.clone());
        client.ok("test", "{insert: 'a', documents: [{n: 2}]}");
    }
    let (_server, mut client) = start(config);
    check(&mut client, "test", "a", "[{n: 1}, {n: 2}]");
}

/// Kills a server that has loaded `a.json` and is reading `b.json`.
fn interrupt(store: &Path, seed: &Path) {
    let pipe = seed.join("b.json");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let mut server = Command::new(BINARY);
    server.args(["--port", "0", "--dbpath"]).arg(store).arg("--seed").arg(seed).stdout(Stdio::null());
    let mut server = server.spawn().unwrap();
    // Opening a pipe waits for its reader.
    let mut writer = fs::File::create(&pipe).unwrap();
    writer.write_all(b"{").unwrap();
    server.kill().unwrap();
    server.wait().unwrap();
    fs::remove_file(pipe).unwrap();
}

#[test]
fn an_interrupted_seed_is_never_served() {
    let (store, seed) = (files(&[]), files(&[("a.json", br#"{"n": 1}"#)]));
    interrupt(store.path(), seed.path());
    assert!(refusal(Config::in_directory(store.path())).contains("interrupted seed"));

    fs::write(seed.path().join("b.json"), br#"{"n": 2}"#).unwrap();
    let (_server, mut client) = start(Config::in_directory(store.path()).with_seed(seed.path()));
    check(&mut client, "test", "a", "[{n: 1}]");
    check(&mut client, "test", "b", "[{n: 2}]");
}
