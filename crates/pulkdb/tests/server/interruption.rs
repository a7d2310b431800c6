//! `maxTimeMS` and `killOp` stop an operation wherever it spends its time.

use pulkdb::{Config, Server};
use pulkdb_testkit::{Client, Request, parse};
use pulkdb_value::{Array, Code, Document, Value, array, doc};

use crate::support::{
    Commands, code_of, connect, endless, eventually, operation, start, starting_transaction,
};

const DB: &str = "test";

fn repeated(count: usize, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(item)).join(", ")
}

/// The command has to run for minutes if nothing stops it.
#[track_caller]
fn assert_stops(server: &Server, command: &str) {
    assert_command_stops(server, &parse(command));
}

#[track_caller]
fn assert_command_stops(server: &Server, command: &Document) {
    let shown = &String::from_iter(command.to_string().chars().take(200));
    let mut client = connect(server);
    let reply = client.reply(DB, &command.with("maxTimeMS", 20)).expect(shown);
    assert_eq!(Code(code_of(&reply)), Code::MaxTimeMSExpired, "{shown}: {reply}");
    assert_killed(server, client, command);
}

fn assert_killed(server: &Server, mut client: Client, command: &Document) {
    client.send(&Request::new(DB, &command.with("comment", "victim"))).unwrap();
    let (mut killer, mut id) = (connect(server), None);
    eventually("the operation to start", || {
        id = operation(&mut killer, "victim");
        id.is_some()
    });
    killer.run("admin", &doc! { "killOp": 1, "op": id }).unwrap();
    let reply = client.receive().unwrap();
    assert_eq!(Code(code_of(&reply)), Code::Interrupted, "{reply}");
}

fn aggregate(collection: &str, stages: &str) -> String {
    format!("{{aggregate: '{collection}', pipeline: [{stages}], cursor: {{}}}}")
}

#[test]
fn expressions_stop_wherever_they_run() {
    let (server, mut client) = start(Config::in_memory());
    client.ok(DB, "{insert: 'c', documents: [{_id: 1, n: 1000}]}");
    let (per_row, constant) = (endless("'$n'"), endless("1000"));
    client.ok(DB, &format!("{{create: 'checked', validator: {{$expr: {per_row}}}}}"));
    for command in [
        format!("{{find: 'c', filter: {{$expr: {per_row}}}}}"),
        format!("{{find: 'c', projection: {{x: {per_row}}}}}"),
        format!("{{find: 'c', let: {{x: {constant}}}}}"),
        format!("{{count: 'c', query: {{$expr: {per_row}}}}}"),
        format!("{{distinct: 'c', key: 'n', query: {{$expr: {per_row}}}}}"),
        format!("{{explain: {{find: 'c', filter: {{$expr: {per_row}}}}}}}"),
        format!("{{update: 'c', updates: [{{q: {{}}, u: [{{$set: {{x: {per_row}}}}}]}}]}}"),
        format!("{{findAndModify: 'c', query: {{$expr: {per_row}}}, remove: true}}"),
        format!("{{delete: 'c', deletes: [{{q: {{$expr: {per_row}}}, limit: 0}}]}}"),
        format!("{{listCollections: 1, filter: {{$expr: {constant}}}}}"),
        "{insert: 'checked', documents: [{n: 1000}]}".into(),
        aggregate("c", &format!("{{$group: {{_id: 1, x: {{$sum: {per_row}}}}}}}")),
        aggregate("c", &format!("{{$set: {{x: {per_row}}}}}, {{$out: 'out'}}")),
        aggregate("c", &format!("{{$merge: {{into: 'c', whenMatched: [{{$set: {{x: {per_row}}}}}]}}}}")),
    ] {
        assert_stops(&server, &command);
    }
    assert_eq!(client.query(DB, &parse("{find: 'c'}")).unwrap(), [parse("{_id: 1, n: 1000}")]);
    assert_eq!(client.query(DB, &parse("{listCollections: 1}")).unwrap().len(), 2);
}

#[test]
fn folding_constants_stops() {
    let (server, mut client) = start(Config::in_memory());
    client.ok(DB, "{insert: 'c', documents: [{n: 200000}]}");
    let sum = |size: &str| {
        format!("{{$add: [{}]}}", repeated(5000, |_| format!("{{$size: {{$range: [0, {size}]}}}}")))
    };
    let (constant, bound) = (sum("200000"), sum("'$$n'"));
    for command in [
        format!("{{find: 'c', filter: {{$expr: {constant}}}}}"),
        format!("{{create: 'checked', validator: {{$expr: {constant}}}}}"),
        aggregate(
            "c",
            &format!(
                "{{$lookup: {{from: 'c', let: {{n: '$n'}}, pipeline: [{{$set: {{x: {bound}}}}}], as: 'x'}}}}"
            ),
        ),
    ] {
        assert_stops(&server, &command);
    }
}

#[test]
fn stages_that_multiply_rows_stop() {
    let (server, mut client) = start(Config::in_memory());
    client
        .insert(DB, "c", &Vec::from_iter((0..5000).map(|id| doc! { "_id": id, "next": id + 1, "all": 1 })))
        .unwrap();
    let billions = repeated(4, |_| "{$set: {a: {$range: [0, 1000]}}}, {$unwind: '$a'}".into());
    let twice =
        |stage: &str| format!("{stage}, {{$unwind: '$x'}}, {stage}, {{$group: {{_id: {{$size: '$x'}}}}}}");
    let join = |inner: &str| format!("{{$lookup: {{from: 'c', pipeline: [{inner}], as: 'x'}}}}");
    for stages in [
        format!("{billions}, {{$group: {{_id: '$a'}}}}"),
        format!("{billions}, {{$sort: {{a: 1}}}}, {{$limit: 1}}"),
        format!("{billions}, {{$skip: 1e15}}"),
        format!("{{$facet: {{a: [{billions}, {{$count: 'n'}}]}}}}"),
        format!("{{$unionWith: {{coll: 'c', pipeline: [{billions}]}}}}, {{$count: 'n'}}"),
        join(&format!("{billions}, {{$count: 'n'}}")),
        twice("{$lookup: {from: 'c', localField: 'all', foreignField: 'all', as: 'x'}}"),
        twice("{$graphLookup: {from: 'c', startWith: 0, connectFromField: 'next', connectToField: '_id', as: 'x'}}"),
        "{$lookup: {from: 'c', let: {id: '$_id'}, as: 'x', pipeline: [{$set: {id: '$$id'}},
            {$densify: {field: 'next', range: {step: 1, bounds: [0, 400000]}}}, {$count: 'n'}]}}, {$sort: {x: 1}}".into(),
    ] {
        assert_stops(&server, &aggregate("c", &stages));
    }
    for level in 0..6 {
        let unions = repeated(40, |_| format!("{{$unionWith: 'v{level}'}}"));
        client.ok(DB, &format!("{{create: 'v{}', viewOn: 'empty', pipeline: [{unions}]}}", level + 1));
    }
    assert_stops(&server, "{find: 'v6'}");
}

#[test]
fn regular_expressions_and_javascript_stop() {
    let (server, mut client) = start(Config::in_memory());
    // Each place where a match may start takes many steps, and none so many that PCRE2 gives up.
    let hard = |places: usize| format!("{}b", "a".repeat(15)).repeat(places);
    client.insert(DB, "short", &vec![doc! { "s": hard(2000) }; 1000]).unwrap();
    client.insert(DB, "long", &[doc! { "s": hard(900_000) }]).unwrap();
    let words = String::from_iter((0..3000).map(|n| format!("|w{n}")));
    client.insert(DB, "plain", &vec![doc! { "s": "a".repeat(32_000) }; 10]).unwrap();
    let variables = String::from_iter((0..60_000).map(|n| format!("let v{n};")));
    let spin = "'function() { for (;;); }'";
    for command in [
        "{find: 'short', filter: {s: /(a+)+$/}}".into(),
        "{find: 'long', filter: {s: /(a+)+$/}}".into(),
        format!("{{find: 'long', filter: {{s: /(a+)+${words}/}}}}"),
        "{find: 'plain', filter: {s: /(?:a*+[xy]|a){1,60}[yz]/}}".into(),
        "{find: 'long', filter: {$jsonSchema: {properties: {s: {pattern: '(a+)+$'}}}}}".into(),
        aggregate("long", "{$set: {s: {$regexFindAll: {input: '$s', regex: '(a+)+$'}}}}"),
        format!("{{find: 'long', filter: {{$where: {spin}}}}}"),
        "{find: 'plain', filter: {$where: 'a = []; for (i = 0; i < 60; i++) a = [a, a]; Object.bsonsize({a})'}}".into(),
        "{find: 'long', filter: {$where: 'sleep(1e9)'}}".into(),
        "{find: 'long', filter: {$where: '[].reverse.call({length: 2 ** 53 - 1})'}}".into(),
        format!("{{find: 'long', filter: {{$where: 'function() {{ {variables}{} }}'}}}}", "v0;".repeat(1_000_000)),
        aggregate("long", &format!(
            "{{$group: {{_id: 1, a: {{$accumulator: {{init: '1', accumulate: {spin}, accumulateArgs: [], merge: '1'}}}}}}}}"
        )),
        "{find: 'long', filter: {$where: 'function() {}, (function() { for (;;); })()'}}".into(),
        format!("{{mapReduce: 'long', map: {spin}, reduce: {spin}, out: {{inline: 1}}}}"),
        aggregate("long", &format!("{{$set: {{s: {{$function: {{body: {spin}, args: [], lang: 'js'}}}}}}}}")),
    ] {
        assert_stops(&server, &command);
    }
}

#[test]
fn one_wide_operator_on_one_document_stops() {
    let (server, mut client) = start(Config::in_memory());
    client.insert(DB, "c", &[doc! { "a": Array::from_iter(0..20_000), "t": "x ".repeat(100_000) }]).unwrap();
    client.ok(DB, "{createIndexes: 'c', indexes: [{key: {t: 'text'}, name: 't'}]}");
    let operands = repeated(50_000, |_| "'$a'".into());
    let phrases = repeated(50_000, |n| format!("-\"x x {n}\""));
    for command in [
        aggregate("c", &format!("{{$set: {{a: {{$setEquals: [{operands}]}}}}}}")),
        aggregate("c", &format!("{{$set: {{{}}}}}", repeated(50_000, |n| format!("f{n}: {{$max: '$a'}}")))),
        format!("{{find: 'c', filter: {{$text: {{$search: 'x {phrases}'}}}}}}"),
    ] {
        assert_stops(&server, &command);
    }
}

#[test]
fn waits_stop() {
    let (server, mut client) = start(Config::in_memory());
    client.ok(DB, "{insert: 'c', documents: [{_id: 1}]}");
    let update = "{update: 'c', updates: [{q: {_id: 1}, u: {$inc: {n: 1}}}]}";
    client.run(DB, &starting_transaction(&parse(update))).unwrap();
    assert_stops(&server, update);

    client.ok("admin", "{fsync: 1, lock: true}");
    assert_stops(&server, "{insert: 'c', documents: [{}]}");
    client.ok("admin", "{fsyncUnlock: 1}");

    let stream = client.ok(DB, &aggregate("c", "{$changeStream: {}}")).get("cursor").into_document().unwrap();
    assert_killed(
        &server,
        client,
        &doc! { "getMore": stream.get("id"), "collection": "c", "maxTimeMS": i32::MAX },
    );
}

/// A zigzag of long edges that lie close together. Those of another `shift` lie between them.
fn zigzag(edges: i32, shift: f64) -> Vec<Array> {
    let vertex = |n| array![f64::from(n % 2) * 60.0, f64::from(n) * 1e-14 + shift];
    (0..edges).map(vertex).collect()
}

#[test]
fn geometry_stops() {
    let (server, mut client) = start(Config::in_memory());
    let shape = |kind: &str, coordinates: Array| doc! { "type": kind, "coordinates": coordinates };
    let points = |x: f64| shape("MultiPoint", (0..200_000).map(|n| array![x, f64::from(n) * 1e-4]).collect());
    let line = |shift| shape("LineString", zigzag(200_000, shift).iter().collect());
    client.insert(DB, "points", &[doc! { "at": points(1.0) }]).unwrap();
    client.insert(DB, "line", &[doc! { "at": line(0.0) }]).unwrap();
    client.insert(DB, "costly", &[doc! { "at": costly_to_validate() }]).unwrap();
    for (collection, other) in [
        ("points", points(2.0)),
        ("line", line(1e-8)),
        ("costly", points(2.0)),
        ("points", costly_to_validate()),
    ] {
        let filter = doc! { "at": doc! { "$geoIntersects": doc! { "$geometry": other } } };
        assert_command_stops(&server, &doc! { "find": collection, "filter": filter });
    }
}

/// Valid polygons, in each of which every two holes have to be compared.
fn costly_to_validate() -> Document {
    let triangle = |x: f64, y: f64, size: f64| {
        array![array![x, y], array![x + size, y], array![x, y + size], array![x, y]]
    };
    let holes = (0..19_000)
        .map(|n| triangle(1.0 + f64::from(n % 140) * 0.01, 1.0 + f64::from(n / 140) * 0.01, 0.005));
    let polygon = Array::from_iter([triangle(0.0, 0.0, 20.0)].into_iter().chain(holes));
    doc! { "type": "MultiPolygon", "coordinates": Array::from_iter([&polygon; 4]) }
}

#[test]
fn working_out_the_keys_of_one_document_stops() {
    let (server, mut client) = start(Config::in_memory());
    let inside = "{$geoWithin: {$centerSphere: [[0, 0], 1]}}";
    let weights = repeated(20_000, |n| format!("f{n}: 1"));
    for (name, index, document) in [
        ("shape", "key: {at: '2dsphere'}".into(), doc! { "at": costly_to_validate() }),
        (
            "partial",
            format!("key: {{n: 1}}, partialFilterExpression: {{at: {inside}}}"),
            doc! { "at": costly_to_validate() },
        ),
        (
            "text",
            format!("key: {{t: 'text'}}, weights: {{{weights}}}"),
            doc! { "t": Array::from_iter(vec!["a"; 200_000]) },
        ),
        (
            "collated",
            "key: {a: 1, b: 1}, collation: {locale: 'fr'}".into(),
            doc! { "a": Array::from_iter(0..10_000), "b": "é".repeat(20_000) },
        ),
    ] {
        let create = |collection: &str| {
            format!("{{createIndexes: '{collection}', indexes: [{{name: 'i', {index}}}]}}")
        };
        client.ok(DB, &create(name));
        assert_command_stops(&server, &doc! { "insert": name, "documents": array![&document] });
        assert_eq!(client.ok(DB, &format!("{{count: '{name}'}}")).get("n"), Value::Int(0));

        let filled = format!("{name}_filled");
        client.insert(DB, &filled, &[document]).unwrap();
        assert_stops(&server, &create(&filled));
        assert_eq!(client.query(DB, &doc! { "listIndexes": filled }).unwrap().len(), 1);
    }
}

#[test]
fn a_long_search_and_wide_stages_stop() {
    let (server, mut client) = start(Config::in_memory());
    let wide = Document::from_iter((0..50_000).map(|n| (format!("f{n}"), n)));
    client.insert(DB, "c", &[wide]).unwrap();
    client.ok(DB, "{createIndexes: 'c', indexes: [{key: {t: 'text'}, name: 't'}]}");
    let search = doc! { "$search": repeated(900_000, |n| format!("word{n}ing")) };
    assert_command_stops(&server, &doc! { "find": "c", "filter": doc! { "$text": search } });
    let sums = repeated(50_000, |n| format!("f{n}: {{$sum: '$f{n}'}}"));
    assert_stops(&server, &aggregate("c", &format!("{{$group: {{_id: 1, {sums}}}}}")));
    let (names, conditions) =
        (repeated(50_000, |n| format!("g{n}: '$f{n}'")), repeated(1000, |n| format!("g{n}: 1")));
    assert_stops(
        &server,
        &aggregate("c", &format!("{{$project: {{{names}}}}}, {{$match: {{{conditions}}}}}")),
    );
}

#[test]
fn sorts_of_arrays_stop() {
    let (_server, mut client) = start(Config::in_memory());
    // Each comparison has far to read.
    let texts = Array::from_iter((0..200_000).map(|n| format!("{}{}", "é".repeat(20), n * 7919 % 200_003)));
    client.insert(DB, "c", &[doc! { "a": texts }]).unwrap();
    let collated =
        |command: Document| command.with("collation", doc! { "locale": "fr", "alternate": "shifted" });
    for expression in
        ["{$sortArray: {input: '$a', sortBy: 1}}", "{$setUnion: '$a'}", "{$maxN: {input: '$a', n: 200000}}"]
    {
        let command = parse(&aggregate("c", &format!("{{$project: {{n: {{$size: {expression}}}}}}}")));
        let reply = client.reply(DB, &collated(command).with("maxTimeMS", 20)).unwrap();
        assert_eq!(Code(code_of(&reply)), Code::MaxTimeMSExpired, "{expression}");
    }
}

/// For a command that ends by itself, so that a kill can come too late. `prepare` makes it for each attempt.
#[track_caller]
fn assert_stops_at_times(server: &Server, database: &str, mut prepare: impl FnMut() -> Document) {
    let (mut client, mut killer) = (connect(server), connect(server));
    eventually("a kill to come in time", || {
        let command = prepare().with("comment", "victim");
        let reply = std::thread::scope(|scope| {
            let victim = scope.spawn(|| client.reply(database, &command).unwrap());
            while !victim.is_finished() {
                // The command is under way by the second look.
                if operation(&mut killer, "victim").is_some()
                    && let Some(id) = operation(&mut killer, "victim")
                {
                    killer.run("admin", &doc! { "killOp": 1, "op": id }).unwrap();
                    break;
                }
            }
            victim.join().unwrap()
        });
        assert!([Code(0), Code::Interrupted].contains(&Code(code_of(&reply))), "{reply}");
        code_of(&reply) != 0
    });
}

const COUNT: i32 = 60_000;

fn fill(client: &mut Client) {
    client.ok(DB, "{drop: 'c'}");
    let documents = (0..COUNT).map(|id| doc! { "_id": id, "s": format!("{id:x} words to search") });
    client.insert(DB, "c", &Vec::from_iter(documents)).unwrap();
}

#[test]
fn a_kill_stops_work_on_a_whole_collection() {
    let (server, mut client) = start(Config::in_memory());
    fill(&mut client);
    for command in ["{validate: 'c'}", "{dbHash: 1}"] {
        assert_stops_at_times(&server, DB, || parse(command));
    }
    assert_stops_at_times(&server, DB, || {
        client.ok(DB, "{dropIndexes: 'c', index: '*'}");
        parse("{createIndexes: 'c', indexes: [{key: {s: 1}, name: 's'}]}")
    });
    assert_eq!(client.query(DB, &parse("{listIndexes: 'c'}")).unwrap().len(), 1);
    for command in [
        "{update: 'c', updates: [{q: {}, u: {$set: {changed: true}}, multi: true}]}",
        "{delete: 'c', deletes: [{q: {changed: null}, limit: 0}]}",
    ] {
        assert_stops_at_times(&server, DB, || {
            fill(&mut client);
            parse(command)
        });
        assert!(client.ok(DB, "{count: 'c', query: {changed: null}}").get("n").is_truthy(), "{command}");
    }
    assert_eq!(client.ok(DB, "{validate: 'c'}").get("valid"), Value::Bool(true));
}

#[test]
fn a_stopped_backup_is_not_taken_for_a_whole_one() {
    let (server, mut client) = start(Config::in_memory());
    fill(&mut client);
    let (parent, mut attempts) = (tempfile::tempdir().unwrap(), 0);
    let directory = |attempt: i32| parent.path().join(attempt.to_string());
    let backup = |attempt| doc! { "pulkdbBackup": directory(attempt).to_str() };
    let reply = client.reply("admin", &backup(0).with("maxTimeMS", 1)).unwrap();
    assert_eq!(Code(code_of(&reply)), Code::MaxTimeMSExpired);
    assert_stops_at_times(&server, "admin", || {
        attempts += 1;
        backup(attempts)
    });
    client.run("admin", &backup(-1)).unwrap();
    assert_eq!(
        [0, attempts, -1].map(|attempt| pulkdb_storage::check(&directory(attempt)).is_ok()),
        [false, false, true]
    );
}

#[test]
fn a_deadline_stops_work_on_a_whole_collection() {
    let (_server, mut client) = start(Config::in_memory());
    fill(&mut client);
    for command in [
        "{find: 'c', filter: {s: /[s-t]\\w+ x/i}}",
        "{find: 'c', filter: {s: /[s-t]\\w+ x/i}, hint: {_id: 1}}",
        "{find: 'c', sort: {s: 1}}",
        "{distinct: 'c', key: 's'}",
        &aggregate("c", "{$group: {_id: '$s'}}"),
        &aggregate("c", "{$bucketAuto: {groupBy: '$s', buckets: 2}}"),
        &aggregate("c", "{$setWindowFields: {sortBy: {s: 1}, output: {n: {$rank: {}}}}}"),
        "{createIndexes: 'c', indexes: [{key: {s: 1}, name: 's'}]}",
        "{createIndexes: 'c', indexes: [{key: {s: 'text'}, name: 's'}]}",
        "{validate: 'c'}",
        "{dbHash: 1}",
        "{cloneCollectionAsCapped: 'c', toCollection: 'capped', size: 1000}",
        "{update: 'c', updates: [{q: {}, u: {$set: {changed: true}}, multi: true}]}",
        "{delete: 'c', deletes: [{q: {changed: null}, limit: 0}]}",
    ] {
        let reply = client.reply(DB, &parse(command).with("maxTimeMS", 1)).unwrap();
        assert_eq!(Code(code_of(&reply)), Code::MaxTimeMSExpired, "{command}");
    }
    let untouched = client.ok(DB, "{count: 'c', query: {changed: null}}").get("n");
    assert!(untouched.as_exact_i32() > Some(COUNT / 2));
    let report = client.ok(DB, "{validate: 'c'}");
    assert_eq!([report.get("valid"), report.get("nIndexes")], [Value::Bool(true), Value::Int(1)]);
}
