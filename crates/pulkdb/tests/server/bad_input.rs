//! Input that is meant to exhaust the server gets an error, and a panic costs only its request.

use pulkdb::{Config, OpenedServer, Server};
use pulkdb_testkit::parse;
use pulkdb_value::{Code, Document, Value, array, doc};
use pulkdb_wire::Message;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::support::{code_of, following, starting_transaction};

#[cfg(target_os = "linux")]
mod under_a_memory_cap {
    use std::io::Write;

    use pulkdb_testkit::{Client, ServerProcess};
    use pulkdb_value::{Array, Binary};

    use super::*;
    use crate::support::{BINARY, Commands, is_closed};

    const DB: &str = "test";

    /// The real program, which would end if it mapped 2 GB more, and must never have 600 MB resident.
    struct Capped {
        server: ServerProcess,
        client: Client,
    }

    impl Capped {
        fn start() -> Self {
            let server = ServerProcess::start(BINARY, &["--storageEngine", "inMemory"]).unwrap();
            let capped = Self { client: server.connect().unwrap(), server };
            let bytes = (capped.megabytes("VmSize:") + 2000) << 20;
            let (process, limit) =
                (capped.server.pid() as i32, libc::rlimit { rlim_cur: bytes, rlim_max: bytes });
            // SAFETY: `limit` is readable for the length of the call, and the process is this test's child.
            assert_eq!(unsafe { libc::prlimit(process, libc::RLIMIT_AS, &limit, std::ptr::null_mut()) }, 0);
            capped
        }

        fn megabytes(&self, name: &str) -> u64 {
            let status = std::fs::read_to_string(format!("/proc/{}/status", self.server.pid())).unwrap();
            status.split_whitespace().skip_while(|word| *word != name).nth(1).unwrap().parse::<u64>().unwrap()
                >> 10
        }

        #[track_caller]
        fn answers(&mut self, command: &Document, code: i32) {
            let reply = self.client.reply(DB, command).unwrap();
            let shown = |document: &Document| String::from_iter(document.to_string().chars().take(300));
            assert_eq!(code_of(&reply), code, "{}: {}", shown(command), shown(&reply));
            assert!(self.megabytes("VmHWM:") < 600, "{}", shown(command));
        }
    }

    fn evaluate(expression: &str) -> Document {
        parse(&format!("{{find: 'c', projection: {{x: {expression}}}}}"))
    }

    fn update(update: Document) -> Document {
        doc! { "update": "c", "updates": array![doc! { "q": doc! {}, "u": update }] }
    }

    #[test]
    fn depths_and_lengths_are_refused() {
        let mut capped = Capped::start();
        capped.client.ok(DB, "{insert: 'c', documents: [{a: [1]}]}");
        let openings = (0..100_000)
            .rev()
            .flat_map(|depth: u32| [&(13 + depth * 8).to_le_bytes()[..], b"\x03a\0"].concat());
        let nested = Document::from_stored(openings.chain([5, 0, 0, 0]).chain(vec![0; 100_001]).collect());
        let reply = capped.client.reply(DB, &doc! { "find": "c", "filter": nested }).unwrap();
        assert_eq!(Code(code_of(&reply)), Code::Overflow);

        let mut lying = doc! { "text": "x" }.as_bytes().to_vec();
        lying[10..14].copy_from_slice(&i32::MAX.to_le_bytes());
        let lying = doc! { "insert": "c", "documents": array![Document::from_stored(lying.into())] };
        assert_eq!(Code(code_of(&capped.client.reply(DB, &lying).unwrap())), Code::InvalidBSON);
        let other = capped.server.connect().unwrap();
        other.socket().write_all(&i32::MAX.to_le_bytes()).unwrap();
        assert!(is_closed(other.socket()));

        let path = ["a"; 5000].join(".");
        capped.answers(&doc! { "find": "c", "filter": doc! { (&path): 1 } }, 5729100);
        capped.answers(&doc! { "find": "c", "projection": doc! { (&path): 1 } }, 15);
        capped.answers(&doc! { "find": "c", "sort": doc! { (&path): 1 } }, 15);
        capped.answers(&evaluate(&format!("'${path}'")), 15);
        capped.answers(&update(doc! { "$set": doc! { (&path): 1 } }), 10396001);
        capped.answers(&update(parse("{$set: {'a.2000000000': 1}}")), 34);
        capped.answers(&evaluate("{$function: {body: 'function() { return JSON.parse(\"[\".repeat(1e5)) }', args: [], lang: 'js'}}"), 139);
    }

    #[test]
    fn values_that_double_are_refused() {
        let mut capped = Capped::start();
        let text = "x".repeat(1_000_000);
        capped
            .client
            .insert(DB, "c", &[doc! { "s": text, "a": array![text], "n": Array::from_iter(0..10_000) }])
            .unwrap();
        let reduce = |start: &str, step: &str| {
            evaluate(&format!("{{$reduce: {{input: '$n', initialValue: {start}, in: {step}}}}}"))
        };
        capped.answers(&reduce("'$s'", "{$concat: ['$$value', '$$value']}"), 10334);
        capped.answers(&reduce("'$a'", "{$concatArrays: ['$$value', '$$value']}"), 146);
        capped.answers(&reduce("'$s'", "{a: '$$value', b: '$$value'}"), 146);
        capped.answers(&reduce("1", "['$$value']"), 15);
        capped.answers(&evaluate("{$range: [0, 2000000000]}"), 146);
        capped.answers(&update(doc! { "$set": doc! { "n.$[]": text } }), 10334);
    }

    fn repeated(count: usize, item: impl Fn(usize) -> String) -> String {
        Vec::from_iter((0..count).map(item)).join(", ")
    }

    fn array_of(bytes: usize) -> Array {
        array![Binary::new(0, &vec![0; bytes])]
    }

    fn with_large_array() -> Capped {
        let mut capped = Capped::start();
        capped
            .client
            .insert(DB, "c", &[doc! { "s": array_of(5_000_000), "small": array_of(60_000) }])
            .unwrap();
        capped
    }

    fn aggregate(stages: &str) -> Document {
        parse(&format!("{{aggregate: 'c', pipeline: [{stages}], cursor: {{}}}}"))
    }

    #[test]
    fn many_large_values_are_refused() {
        let large = "{$concatArrays: ['$s', '$s', '$s']}";
        let constant = large.replace("$s", "$$s");
        let binding = |count, value: &str| {
            let (variables, uses) = (
                repeated(count, |n| format!("v{n}: {value}")),
                repeated(count, |n| format!("{{$type: '$$v{n}'}}")),
            );
            evaluate(&format!("{{$let: {{vars: {{{variables}}}, in: [{uses}]}}}}"))
        };
        let nested = (0..60).fold("1".to_owned(), |inner, _| format!("{{$cmp: [{large}, {inner}]}}"));
        let accumulators = |operator: &str| repeated(200, |n| format!("f{n}: {{{operator}: '$s'}}"));
        let variables = parse(&format!("{{s: '', {}}}", repeated(200, |n| format!("v{n}: {constant}"))));
        let bits = Binary::new(9, &[&[0x10, 0][..], &vec![0; 10_000_000]].concat());
        let seed = doc! { "s": array_of(5_000_000) };
        for (command, code) in [
            (aggregate(&repeated(200, |_| format!("{{$set: {{a: {constant}}}}}"))).with("let", &seed), 146),
            (doc! { "find": "c", "let": variables.with("s", seed.get("s")) }, 146),
            (binding(200, large), 146),
            (binding(10_000, "['$small']"), 146),
            (evaluate(&nested), 146),
            (aggregate(&format!("{{$group: {{_id: 1, {}}}}}", accumulators("$push"))), 146),
            (aggregate(&format!("{{$group: {{_id: 1, {}}}}}", accumulators("$last"))), 146),
            (aggregate(&repeated(100, |_| format!("{{$set: {{a: [{large}, 1]}}}}, {{$unwind: '$a'}}"))), 146),
            (
                aggregate(&format!(
                    "{{$lookup: {{from: 'c', let: {{{}}}, pipeline: [], as: 'x'}}}}",
                    repeated(200, |n| format!("v{n}: {large}"))
                )),
                146,
            ),
            (evaluate("{$similarityCosine: ['$$bits', '$$bits']}").with("let", doc! { "bits": bits }), 146),
            // What is shared, or given back, does not add up.
            (binding(200, "'$s'"), 0),
            (evaluate(&format!("[{}]", repeated(50, |_| format!("{{$type: {large}}}")))), 0),
        ] {
            with_large_array().answers(&command, code);
        }
    }

    #[test]
    fn many_large_rows_spill() {
        let mut capped = with_large_array();
        let rows = "{$set: {_id: {$range: [0, 125]}}}, {$unwind: '$_id'}";
        capped.client.ok(DB, &format!("{{create: 'rows', viewOn: 'c', pipeline: [{rows}]}}"));
        for stage in [
            "{$group: {_id: '$_id', s: {$last: '$s'}}}",
            "{$rankFusion: {input: {pipelines: {only: [{$sort: {_id: 1}}]}}}}",
        ] {
            let command = aggregate(&format!("{stage}, {{$group: {{_id: {{$size: '$s'}}}}}}"));
            capped.answers(&command.with("aggregate", "rows"), 0);
        }
    }

    #[test]
    fn keys_and_plans_stay_in_proportion() {
        let mut capped = Capped::start();
        capped.client.ok(DB, "{createIndexes: 'c', indexes: [{key: {a: 1, b: 1}, name: 'i'}]}");
        // Each scan, or each row, would take minutes in all if it looked at every branch.
        let branches = Vec::from_iter((0..60_000).map(|n| doc! { "a": n, "b": n }));
        capped.client.insert(DB, "c", &branches).unwrap();
        let count = doc! { "count": "c", "query": doc! { "$or": Array::from_iter(&branches) } };
        assert_eq!(capped.client.run(DB, &count).unwrap().get("n"), Value::Int(60_000));
        capped.answers(&doc! { "delete": "c", "deletes": array![doc! { "q": doc! {}, "limit": 0 }] }, 0);
        // So would the advice on an index for a scan with this many fields.
        capped.answers(
            &doc! { "find": "c", "filter": Document::from_iter((0..100_000).map(|n| (format!("f{n}"), 1))) },
            0,
        );
        let exclusions = Array::from_iter((0..40_000).map(|n| doc! { "a": doc! { "$ne": n } }));
        capped.answers(&doc! { "find": "c", "filter": doc! { "$and": exclusions } }, 0);
        let document = doc! { "a": Binary::new(0, &vec![1; 1_000_000]), "b": Array::from_iter(0..10_000) };
        capped.answers(&doc! { "insert": "c", "documents": array![document] }, 146);
    }

    #[test]
    fn regular_expressions_and_javascript_give_up() {
        let mut capped = Capped::start();
        let document = doc! { "short": format!("{}b", "a".repeat(60)), "long": "a".repeat(15_000_000) };
        capped.client.insert(DB, "c", &[document]).unwrap();
        for (field, regex) in [("short", "/(a+)+$/"), ("long", "/^(?:(a)|(b)|(c)|(d)|(e)|(f)|(g)|(h))*[^a]/")]
        {
            capped.answers(&parse(&format!("{{find: 'c', filter: {{{field}: {regex}}}}}")), 0);
            capped.answers(
                &evaluate(&format!("{{$regexMatch: {{input: '${field}', regex: {regex}}}}}")),
                51156,
            );
        }
        for (source, code) in [
            ("for (;;);", 50),
            ("(function f() { f() })()", 139),
            ("for (var a = [];;) a.push(new ArrayBuffer(1e8))", 139),
        ] {
            let limit = (code == 50).then_some(50);
            capped.answers(
                &doc! { "find": "c", "filter": doc! { "$where": source }, "maxTimeMS": limit },
                code,
            );
        }
    }
}

/// Panics at a warning. A validator that only warns then makes a panic in the middle of a write.
struct Brittle;

impl Subscriber for Brittle {
    fn enabled(&self, metadata: &Metadata) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, _: &Event) {
        panic!("a warning");
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Runs a command on this thread, without the validation that its bytes would get on the wire.
fn answer(server: &OpenedServer, command: &Document) -> Document {
    let reply = server.answer(&Message { body: command.with("$db", "test"), sequences: Vec::new() });
    Document::from_iter(reply.document.iter().chain(reply.trailer.iter()))
}

#[test]
fn a_panic_closes_the_cursor_in_use() {
    let server = Server::open(Config::in_memory()).unwrap();
    // Reading past a string that is longer than its document panics.
    let mut lying = doc! { "text": "x" }.as_bytes().to_vec();
    lying[10] = 100;
    let rows = array![doc! { "a": Document::from_stored(lying.into()) }];
    let pipeline = array![doc! { "$documents": doc! { "$literal": rows } }, parse("{$project: {b: '$a.b'}}")];
    let opened =
        answer(&server, &doc! { "aggregate": 1, "pipeline": pipeline, "cursor": doc! { "batchSize": 0 } });
    let get_more = doc! { "getMore": opened.get("cursor").into_document().unwrap().get("id"), "collection": "$cmd.aggregate" };
    let codes = [(); 2].map(|()| Code(code_of(&answer(&server, &get_more))));
    assert_eq!(codes, [Code::InternalError, Code::CursorNotFound]);
}

#[test]
fn a_panic_costs_its_request_and_releases_what_it_held() {
    let server = Server::open(Config::in_memory()).unwrap();
    let run = |command: &Document| answer(&server, &command.with("maxTimeMS", 60_000));
    let panicking = |command: &Document| tracing::subscriber::with_default(Brittle, || run(command));
    run(&parse("{create: 'c', validator: {valid: true}, validationAction: 'warn'}"));
    let insert = parse("{insert: 'c', documents: [{_id: 1, valid: true}, {_id: 2}]}");

    // It holds its session, and a claim on the first document.
    let first = starting_transaction(&insert);
    let reply = panicking(&first);
    assert_eq!(
        (Code(code_of(&reply)), reply.get("errmsg")),
        (Code::InternalError, "This is a bug in pulkdb: a warning".into())
    );
    assert_eq!(Code(code_of(&run(&following(&first, &insert)))), Code::NoSuchTransaction);
    assert_eq!(run(&insert).get("n"), Value::Int(2));

    // It has changed the first document, and not committed.
    let update = parse(
        "{update: 'c', updates: [{q: {}, u: [{$set: {valid: {$eq: ['$_id', 1]}, n: 1}}], multi: true}]}",
    );
    assert_eq!(Code(code_of(&panicking(&update))), Code::InternalError);
    assert_eq!(run(&doc! { "validate": "c" }).get("valid"), Value::Bool(true));
    assert_eq!(run(&update).get("n"), Value::Int(2));
}
