//! Resident memory stays within the budget.

use std::thread;

use fastrand::Rng;
use pulkdb_testkit::{Client, Request, Result, ServerProcess, batch_of, parse};
use pulkdb_value::{Array, Binary, Code, Value, array, doc};

use super::{DB, MB, counted, load, memory, setting};
use crate::support::{BINARY, Commands, code_of, cursor_id, starting_transaction};

struct Watched {
    server: ServerProcess,
    budget: u64,
    data: u64,
}

impl Watched {
    fn start() -> Result<Self> {
        let (budget, data) = (setting("PULKDB_BUDGET_MB", 256), setting("PULKDB_DATA_MB", 300));
        Ok(Self {
            server: ServerProcess::start(BINARY, &["--memoryBudgetMB", &budget.to_string()])?,
            budget,
            data,
        })
    }

    #[track_caller]
    fn assert_within(&self, work: &str) {
        let (Self { budget, data, .. }, peak) = (self, memory(&self.server, "VmHWM"));
        println!("{data} MB of data, budget {budget} MB, peak {peak} MB after {work}");
        assert!(peak <= *budget, "{peak} MB after {work}");
    }

    fn at_once(&self, clients: usize, work: impl Fn(&mut Client) + Sync) {
        thread::scope(|scope| {
            (0..clients).for_each(|_| _ = scope.spawn(|| work(&mut self.server.connect().unwrap())))
        });
    }
}

#[test]
fn resident_memory_stays_within_the_budget() -> Result<()> {
    let watched = Watched::start()?;
    let (client, rng) = (&mut watched.server.connect()?, &mut Rng::with_seed(0));
    let count = (watched.data * MB / 1000) as i64;

    load(client, "c", count, rng)?;
    watched.assert_within("loading");
    client.ok(DB, "{createIndexes: 'c', indexes: [{key: {key: 1}, name: 'key'}]}");
    watched.assert_within("an index build");
    for _ in 0..count / 100 {
        assert_eq!(
            client.query(DB, &doc! { "find": "c", "filter": doc! { "_id": rng.i64(0..count) } })?.len(),
            1
        );
    }
    watched.assert_within("lookups");
    assert_eq!(
        counted(client, "{$sort: {text: 1}}, {$skip: 1}, {$match: {noise: {$exists: true}}}"),
        Value::Int(count as i32 - 1)
    );
    assert_eq!(counted(client, "{$group: {_id: '$key', text: {$max: '$text'}}}"), Value::Int(count as i32));
    watched.assert_within("a sort and a group");
    client
        .ok(DB, "{update: 'c', updates: [{q: {group: {$mod: [4, 0]}}, u: {$inc: {group: 2}}, multi: true}]}");
    client.ok(DB, "{delete: 'c', deletes: [{q: {group: {$mod: [4, 1]}}, limit: 0}]}");
    watched.assert_within("updates and deletes");
    Ok(())
}

/// Stages that give a row for each document. `key` and `next` are indexed.
const READS: &[&str] = &[
    "{$match: {key: {$gte: 0}}}",
    "{$match: {$or: [{next: {$gte: 0}}, {_id: 0}]}}",
    "{$match: {$text: {$search: 'tea'}}}, {$sort: {score: {$meta: 'textScore'}}}",
    "{$geoNear: {near: [0, 0], distanceField: 'distance', spherical: true}}",
    "{$sort: {group: 1}}, {$skip: 0}",
    "{$group: {_id: '$key', noise: {$last: '$noise'}}}",
    "{$setWindowFields: {sortBy: {_id: 1}, output: {other: {$shift: {output: '$noise', by: 1}}}}}",
];

/// Runs each kind of operation whose memory could grow with the data, on documents of this size.
fn exercise(document_bytes: u64) -> Result<()> {
    let watched = Watched::start()?;
    let (client, count) = (&mut watched.server.connect()?, (watched.data * MB / document_bytes) as i64);
    let noise = |seed| {
        let mut noise = vec![0; document_bytes as usize];
        Rng::with_seed(seed as u64).fill(&mut noise);
        Binary::new(0, &noise)
    };
    let document = |n: i64| {
        let (next, place) = (array![2 * n + 1, 2 * n + 2], array![n * 170 / count, 0]);
        doc! { "_id": n, "key": count - n, "group": n % 10, "next": next, "text": "tea", "place": place, "noise": noise(n) }
    };
    let per_megabyte = (MB / document_bytes) as i64;
    for first in (0..count).step_by(per_megabyte as usize) {
        client.insert(DB, "c", &Vec::from_iter((first..count.min(first + per_megabyte)).map(document)))?;
    }
    client.ok(
        DB,
        "{createIndexes: 'c', indexes: [{key: {key: 1}, name: 'a'}, {key: {next: 1}, name: 'b'},
            {key: {text: 'text'}, name: 'c'}, {key: {place: '2dsphere'}, name: 'd'}]}",
    );
    watched.assert_within("loading");
    let whole = "{$match: {$expr: {$gt: [{$bsonSize: '$$ROOT'}, 0]}}}";
    for stages in READS {
        assert_eq!(counted(client, &format!("{stages}, {whole}")), Value::Int(count as i32), "{stages}");
        watched.assert_within(stages);
    }

    // `next` makes a binary tree of all the documents. A walk cannot spill what it has met, so a long one is refused.
    let walk = |depth| {
        let links = "from: 'c', startWith: 0, connectFromField: 'next', connectToField: '_id', as: 'x'";
        format!("{{$match: {{_id: 0}}}}, {{$graphLookup: {{{links}, maxDepth: {depth}}}}}, {{$unwind: '$x'}}")
    };
    assert_eq!(counted(client, &walk(17)), Value::Int(count.min((1 << 18) - 1) as i32));
    let longest = format!("{{aggregate: 'c', pipeline: [{}, {{$count: 'n'}}], cursor: {{}}}}", walk(64));
    let reply = client.reply(DB, &parse(&longest))?;
    assert!(
        Code(code_of(&reply)) == Code::ExceededMemoryLimit
            || batch_of(&reply) == [doc! { "n": count as i32 }]
    );
    watched.assert_within("walking a graph");

    let some = |megabytes: i64| format!("{{_id: {{$lt: {}}}}}", megabytes * per_megabyte);
    let join = "{$limit: 3}, {$lookup: {from: 'c', localField: 'noise', foreignField: 'noise', as: 'x'}}, {$unwind: '$x'}";
    assert_eq!(counted(client, join), Value::Int(3));
    watched.assert_within("a join on large keys");
    let push = format!("{{$match: {}}}, {{$group: {{_id: 1, all: {{$push: '$noise'}}}}}}", some(150));
    let push = format!("{{aggregate: 'c', pipeline: [{push}], cursor: {{}}}}");
    assert_eq!(Code(client.code(DB, &push)), Code::ExceededMemoryLimit);
    watched.assert_within("too large a group");

    let sorted = parse(&format!("{{find: 'c', filter: {}, sort: {{group: 1}}, batchSize: 1}}", some(12)));
    let cursors = Vec::from_iter((0..20).map(|_| cursor_id(&client.run(DB, &sorted).unwrap())));
    watched.at_once(8, |client| {
        assert_eq!(
            client.query(DB, &sorted.without(&["batchSize"])).unwrap().len() as i64,
            12 * per_megabyte
        );
    });
    for cursor in cursors {
        assert!(!batch_of(&client.run(DB, &doc! { "getMore": cursor, "collection": "c" })?).is_empty());
    }
    watched.assert_within("idle cursors, and sorts at once");
    let insert = Request::insert(DB, "more", &vec![doc! { "noise": noise(0) }; 40 * per_megabyte as usize]);
    watched.at_once(3, |client| assert_eq!(code_of(&client.exchange(&insert).unwrap()), 0));
    watched.assert_within("large messages at once");

    let update = parse("{update: 'c', updates: [{q: {}, u: {$inc: {group: 1}}, multi: true}]}");
    let reply = client.reply(DB, &starting_transaction(&update))?;
    assert_eq!(Code(code_of(&reply)), Code::TransactionTooLargeForCache);
    watched.assert_within("too large a transaction");
    assert_eq!(client.run(DB, &update)?.get("nModified"), Value::Int(count as i32));
    watched.assert_within("an update of all");
    client.ok(DB, "{forkDatabase: 'fork'}");
    watched.assert_within("a fork");
    assert_eq!(
        client.ok("fork", "{delete: 'c', deletes: [{q: {}, limit: 0}]}").get("n"),
        Value::Int(count as i32)
    );
    watched.assert_within("a delete of all");
    Ok(())
}

#[test]
fn resident_memory_stays_within_the_budget_with_large_documents() -> Result<()> {
    exercise(MB)
}

#[test]
#[ignore = "takes minutes"]
fn resident_memory_stays_within_the_budget_with_small_documents() -> Result<()> {
    exercise(1 << 10)
}

#[test]
fn resident_memory_stays_within_the_budget_when_keys_far_exceed_their_documents() -> Result<()> {
    const COUNT: i32 = 200;
    let watched = Watched::start()?;
    let client = &mut watched.server.connect()?;
    let document = |n| doc! { "_id": n, "text": format!("{n:10000}"), "list": Array::from_iter(0..100) };
    let documents = Vec::from_iter((0..COUNT).map(document));
    let index =
        |name| format!("{{createIndexes: '{name}', indexes: [{{key: {{text: 1, list: 1}}, name: 'i'}}]}}");
    client.insert(DB, "c", &documents)?;
    for name in ["c", "more"] {
        client.ok(DB, &index(name));
    }
    watched.assert_within("building an index of large keys");
    client.insert(DB, "more", &documents)?;
    client.ok(DB, "{delete: 'more', deletes: [{q: {}, limit: 0}]}");
    client.ok(DB, "{aggregate: 'c', pipeline: [{$merge: 'more'}], cursor: {}}");
    watched.assert_within("writing large keys");
    for name in ["c", "more"] {
        let keys = client.ok(DB, &format!("{{validate: '{name}'}}")).get("keysPerIndex");
        assert_eq!(keys, doc! { "_id_": COUNT, "i": 100 * COUNT }.into());
    }
    Ok(())
}

#[test]
fn the_cache_stays_within_the_size_that_mongod_would_be_given() -> Result<()> {
    let server = ServerProcess::start(BINARY, &["--wiredTigerCacheSizeGB", "0.25"])?;
    let client = &mut server.connect()?;
    for n in 0..300 {
        let mut noise = vec![0; MB as usize];
        Rng::with_seed(n).fill(&mut noise);
        client.insert(DB, "c", &[doc! { "noise": Binary::new(0, &noise) }])?;
    }
    assert_eq!(counted(client, "{$match: {noise: {$type: 'binData'}}}"), Value::Int(300));
    let cached = pulkdb_value::Path::new("pulkdb.cacheBytes")
        .get(client.ok(DB, "{serverStatus: 1}").as_ref())
        .as_exact_i64();
    assert!((100 * MB..256 * MB).contains(&(cached.unwrap() as u64)), "{cached:?}");
    Ok(())
}
