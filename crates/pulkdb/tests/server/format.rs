//! `tests/format-1` is a data directory that every later version must read and go on writing.
//!
//! It is never to be changed. For a new format, add another: when `DIRECTORY` is missing, this test writes it.

use std::path::Path;
use std::{fs, io};

use pulkdb::{Config, Server};
use pulkdb_testkit::{Client, Result, parse};
use pulkdb_value::{Document, Value, doc};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/format-1");
const DB: &str = "shop";

const SCHEMA: &[&str] = &[
    "{create: 'orders', validator: {total: {$ne: -1}}}",
    "{createIndexes: 'orders', indexes: [
        {key: {number: 1}, name: 'unique', unique: true},
        {key: {total: -1, placed: 1}, name: 'compound'},
        {key: {mixed: 1}, name: 'multikey'},
        {key: {name: 1}, name: 'collated', collation: {locale: 'de', strength: 2}},
        {key: {name: 'hashed'}, name: 'hashed'},
        {key: {'extra.$**': 1}, name: 'wildcard'},
        {key: {note: 'text'}, name: 'text'},
        {key: {place: '2dsphere'}, name: 'sphere'}]}",
    "{create: 'large', viewOn: 'orders', pipeline: [{$match: {total: {$gt: 100}}}]}",
    "{create: 'recent', capped: true, size: 4096, max: 3}",
    "{create: 'clustered', clusteredIndex: {key: {_id: 1}, unique: true}}",
    "{createUser: 'ada', pwd: 'only for this test', roles: ['read']}",
];

/// Each goes through a different part of what is stored.
const READS: &[&str] = &[
    "{find: 'orders'}",
    "{count: 'orders'}",
    "{find: 'orders', filter: {_id: {$in: [3, 210]}}}",
    "{find: 'orders', filter: {number: {$gte: 'N19'}}, hint: 'unique'}",
    "{find: 'orders', filter: {total: {$lt: 30.25}}, hint: 'compound'}",
    "{find: 'orders', filter: {mixed: {$in: [NumberDecimal('7.5'), {a: [8]}, Timestamp(9, 1), Date(10)]}}, hint: 'multikey'}",
    "{find: 'orders', filter: {name: 'MÜLLER 2'}, collation: {locale: 'de', strength: 2}, hint: 'collated'}",
    "{find: 'orders', filter: {name: 'Müller 3'}, hint: 'hashed'}",
    "{find: 'orders', filter: {'extra.size': 4}, hint: 'wildcard'}",
    "{find: 'orders', filter: {$text: {$search: 'delivery'}}, sort: {_id: 1}}",
    "{find: 'orders', filter: {place: {$near: {$geometry: {type: 'Point', coordinates: [3, 4]}}}}, limit: 1}",
    "{find: 'large'}",
    "{find: 'recent'}",
    "{find: 'clustered', filter: {_id: {$gt: 2}}}",
    "{listIndexes: 'orders'}",
];

fn order(n: i32) -> Document {
    parse(&format!(
        "{{_id: {n}, number: 'N{n}', total: {n}.5, placed: Date({n}000), name: 'Müller {}', extra: {{size: {}}},
          mixed: [NumberDecimal('{n}.50'), {{a: [{n}]}}, Timestamp({n}, 1), Date({n}), NumberLong({n}), null, true],
          note: '{}', place: {{type: 'Point', coordinates: [{}, 4]}}}}",
        n % 9,
        n % 7,
        if n % 5 == 0 { "two deliveries" } else { "顾客 طلب" },
        f64::from(n) / 4.0,
    ))
}

/// Adds, changes and deletes documents.
fn write(client: &mut Client, first: i32, count: i32) -> Result<()> {
    client.insert(DB, "orders", &(first..first + count).map(order).collect::<Vec<_>>())?;
    for collection in ["recent", "clustered"] {
        client.insert(DB, collection, &(first..first + 5).map(|n| doc! { "_id": n }).collect::<Vec<_>>())?;
    }
    let (changed, deleted) = (first / 10 + 1, first / 10);
    client.run(
        DB,
        &parse(&format!(
            "{{update: 'orders', updates: [{{q: {{_id: {changed}}}, u: {{$inc: {{total: 500}}}}}}]}}"
        )),
    )?;
    client
        .run(DB, &parse(&format!("{{delete: 'orders', deletes: [{{q: {{_id: {deleted}}}, limit: 1}}]}}")))
        .map(drop)
}

/// Leaves some of the data in pages and the rest in the journal alone.
fn populate(server: &Server) -> Result<()> {
    let client = &mut Client::connect(server.port())?;
    SCHEMA.iter().try_for_each(|command| client.run(DB, &parse(command)).map(drop))?;
    write(client, 0, 200)?;
    client.run(DB, &doc! { "compact": "orders" })?;
    write(client, 200, 20)
}

fn read(client: &mut Client, command: &str) -> Result<String> {
    let command = parse(command);
    let found: Vec<Value> = match command.get("count") {
        Value::Missing => client.query(DB, &command)?.into_iter().map(Value::from).collect(),
        _ => vec![client.run(DB, &command)?.get("n")],
    };
    assert!(!found.is_empty(), "{command} finds nothing");
    Ok(format!("{found:?}"))
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_file() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?
        .try_for_each(|entry| entry.and_then(|entry| copy(&entry.path(), &to.join(entry.file_name()))))
}

#[test]
fn a_directory_of_format_1_answers_as_a_new_one_does() -> Result<()> {
    if !Path::new(DIRECTORY).exists() {
        populate(&Server::start(Config::in_directory(DIRECTORY))?)?;
        return Err(format!("{DIRECTORY} was missing, and has been written").into());
    }
    let scratch = tempfile::tempdir()?;
    copy(DIRECTORY.as_ref(), scratch.path())?;
    let (old, new) =
        (Server::start(Config::in_directory(scratch.path()))?, Server::start(Config::in_memory())?);
    populate(&new)?;
    let [old, new] = &mut [Client::connect(old.port())?, Client::connect(new.port())?];

    for first in [300, 400] {
        for command in READS {
            assert!(read(old, command)? == read(new, command)?, "{command}");
        }
        write(old, first, 5).and(write(new, first, 5))?;
    }
    for (refused, why) in [(doc! { "number": "N7" }, "duplicate key"), (doc! { "total": -1 }, "validation")] {
        assert!(old.insert(DB, "orders", &[refused]).is_err_and(|error| error.to_string().contains(why)));
    }
    assert!(
        old.run(DB, &doc! { "usersInfo": "ada" })?
            .get("users")
            .into_array()
            .is_some_and(|users| !users.is_empty())
    );
    let history = "{aggregate: 'clustered', pipeline: [{$changeStream: {startAtOperationTime: Timestamp(1, 1)}}], cursor: {}}";
    assert_eq!(pulkdb_testkit::batch_of(&old.run(DB, &parse(history))?).len(), 20);
    Ok(())
}
