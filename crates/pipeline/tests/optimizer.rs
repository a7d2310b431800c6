//! Random pipelines give the same rows however they are run: stage by stage as written, or
//! optimized, spilled to disk, divided between threads and read a few rows at a time.

use std::collections::VecDeque;

use fastrand::Rng;
use pulkdb_expression::Environment;
use pulkdb_pipeline::{
    Cursor, Flow, JoinIndex, Memory, ParseContext, Pipeline, Progress, Run, Scan, ScanRequest, Sink, Sort,
    Source, View, cursors,
};
use pulkdb_testkit::{format, parse, parse_value};
use pulkdb_value::{Code, Collation, Context, Document, Namespace, Path, Result, Row};

/// One collection under every name.
struct Rows {
    documents: Vec<Document>,
    /// Whether scans take every liberty that they are given, and joins may hash.
    eager: bool,
}

struct Divisible(VecDeque<Row>);

impl Cursor for Divisible {
    fn pull(&mut self, _: Run, sink: Sink) -> Result<Progress> {
        while let Some(row) = self.0.pop_front() {
            if sink(row)? == Flow::Stop {
                return Ok(Progress::Paused);
            }
        }
        Ok(Progress::Exhausted)
    }

    fn split(&mut self, _: Run, parts: usize) -> Result<Option<Vec<Box<dyn Cursor>>>> {
        let size = self.0.len().div_ceil(parts).max(1);
        Ok(Some(
            self.0
                .make_contiguous()
                .chunks(size)
                .map(|part| Box::new(Self(part.to_vec().into())) as _)
                .collect(),
        ))
    }
}

impl Source for Rows {
    fn scan(&self, request: ScanRequest, cx: &Context) -> Result<Scan> {
        let filter = request.filter;
        let mut rows = cursors::map(cursors::rows(self.documents.clone()), move |row, run| {
            Ok(filter.matches(&row.document, run.cx)?.then_some(row))
        });
        if !self.eager {
            return Ok(Scan { cursor: rows, sorted: false });
        }
        let sorted = request.sort.is_some() && self.documents.len().is_multiple_of(2);
        if let Some(pattern) = request.sort.clone().filter(|_| sorted) {
            rows = Sort { pattern, collation: None, limit: None, memory: Memory::default() }.open(rows);
        }
        if let Some(limit) = request.limit.filter(|_| sorted || request.sort.is_none()) {
            rows = cursors::limit(rows, limit);
        }
        let is_read = |name: &str| {
            request.fields.as_ref().is_none_or(|paths| paths.iter().any(|path| path.part(0) == name))
        };
        let trim = |document: Document| {
            document.elements().filter(|field| is_read(field.name())).collect::<Document>().into()
        };
        let rows = read(rows, Run { cx, source: self }, usize::MAX)?.into_iter().map(trim).collect();
        Ok(Scan { cursor: Box::new(Divisible(rows)), sorted })
    }

    fn view(&self, _: &Namespace) -> Result<Option<View>> {
        Ok(None)
    }

    fn join_index(&self, _: &Namespace, _: &Path, _: Option<&Collation>) -> Result<Option<JoinIndex>> {
        Ok((!self.eager).then_some(JoinIndex { documents: 0, bytes: 0, keeps_order: false }))
    }
}

/// Reads everything, pausing after each `batch` rows.
fn read(mut rows: Box<dyn Cursor>, run: Run, batch: usize) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    let mut sink = |row: Row| {
        documents.push(row.document);
        Ok(if documents.len() % batch == 0 { Flow::Stop } else { Flow::Continue })
    };
    while rows.pull(run, &mut sink)? != Progress::Exhausted {}
    Ok(documents)
}

/// Each `FIELD`, `PATH`, `VALUE` and `COUNT` is drawn afresh. Spilled groups come in another order,
/// so each `$group` is followed by a `$sort`.
const STAGES: &[&str] = &[
    "{$match: {'PATH': VALUE}}",
    "{$match: {'PATH': {$ne: VALUE}, _id: {$gte: COUNT}}}",
    "{$match: {$or: [{'PATH': {$gt: 1}}, {'PATH': {$exists: false}}]}}",
    "{$match: {$expr: {$lte: ['$PATH', '$PATH']}}}",
    "{$group: {_id: '$FIELD', n: {$sum: 1}}}, {$match: {_id: {$in: [VALUE, VALUE]}}}, {$set: {_id: {k: '$_id'}}}, {$sort: {_id: 1}}",
    "{$group: {_id: {k: '$FIELD', l: '$n'}}}, {$match: {'_id.k': {$gte: VALUE}}}, {$sort: {_id: 1}}",
    "{$set: {a: '$FIELD'}}, {$match: {'PATH': VALUE}}",
    "{$sort: {'PATH': 1}}",
    "{$sort: {n: -1, 'FIELD': 1}}",
    "{$skip: COUNT}",
    "{$limit: COUNT}",
    "{$project: {'PATH': 1, n: 1}}",
    "{$project: {FIELD: '$PATH', n: 1}}",
    "{$set: {'PATH': '$PATH'}}",
    "{$unset: 'PATH'}",
    "{$replaceWith: {a: '$PATH', b: '$$ROOT', n: '$n'}}",
    "{$unwind: '$PATH'}",
    "{$unwind: {path: '$PATH', preserveNullAndEmptyArrays: true, includeArrayIndex: 'FIELD'}}",
    "{$group: {_id: {k: '$PATH'}, a: {$push: '$PATH'}, b: {$last: '$PATH'}, n: {$sum: 1}}}, {$sort: {_id: 1}}",
    "{$group: {_id: {k: '$n', l: '$PATH'}, a: {$addToSet: '$PATH'}, c: {$first: '$PATH'}}}, {$sort: {_id: 1}}",
    "{$count: 'n'}",
    "{$bucketAuto: {groupBy: '$n', buckets: COUNT, output: {a: {$first: '$PATH'}, n: {$sum: 1}}}}",
    "{$lookup: {from: 'c', localField: 'PATH', foreignField: 'PATH', as: 'FIELD'}}",
    "{$lookup: {from: 'c', localField: 'PATH', foreignField: 'PATH', as: 'b'}}, {$unwind: '$b'}, {$limit: 40}",
    "{$lookup: {from: 'c', localField: 'n', foreignField: 'PATH', as: 'c.a'}}, \
     {$unwind: {path: '$c.a', preserveNullAndEmptyArrays: true, includeArrayIndex: 'FIELD'}}, {$limit: 40}",
    "{$lookup: {from: 'c', let: {v: '$PATH'}, pipeline: [{$match: {$expr: {$eq: ['$PATH', '$$v']}}}, {$limit: COUNT}], as: 'FIELD'}}",
    "{$graphLookup: {from: 'c', startWith: '$n', connectFromField: 'PATH', connectToField: 'PATH', as: 'FIELD', maxDepth: 1}}",
    "{$setWindowFields: {partitionBy: '$n', sortBy: {_id: 1}, output: {'PATH': {$last: '$PATH', window: {documents: [-1, 1]}}}}}",
    "{$unionWith: {coll: 'c', pipeline: [{$skip: COUNT}]}}",
    "{$facet: {a: [{$match: {'PATH': VALUE}}, {$count: 'n'}], b: [{$limit: COUNT}, {$project: {'PATH': 1}}]}}",
];

const VALUES: &[&str] = &[
    "1",
    "2",
    "2.0",
    "'x'",
    "null",
    "[]",
    "[1, 2]",
    "[[1], null]",
    "{a: 1}",
    "{a: [1, 2], b: 2}",
    "[{a: 1}, {a: 2}, {b: 1}]",
];

fn fill(template: &str, rng: &mut Rng) -> String {
    let choices: [(&str, &[&str]); 4] = [
        ("FIELD", &["a", "b", "c"]),
        ("PATH", &["a", "b", "c", "a.a", "b.a", "c.b", "a.0"]),
        ("VALUE", VALUES),
        ("COUNT", &["1", "3", "9"]),
    ];
    choices.iter().fold(template.to_owned(), |mut text, (blank, options)| {
        while text.contains(blank) {
            text = text.replacen(blank, options[rng.usize(..options.len())], 1);
        }
        text
    })
}

fn documents(count: usize, rng: &mut Rng) -> Vec<Document> {
    let document = |id| {
        let fields: String = ["a", "b", "c"]
            .iter()
            .filter(|_| rng.u8(..5) > 0)
            .map(|name| format!(", {name}: VALUE"))
            .collect();
        parse(&fill(&format!("{{_id: {id}, n: COUNT{fields}}}"), rng))
    };
    (0..count).map(document).collect()
}

fn pipeline(text: &str, memory: Memory) -> Pipeline {
    let mut context = ParseContext::new(Namespace::new("test", "c"), Environment::default());
    context.memory = memory;
    Pipeline::parse(parse_value(text).as_array().unwrap(), &context)
        .unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[test]
fn optimizing_never_changes_an_answer() {
    let (cx, mut compared) = (Context::default(), 0);
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let documents = documents(rng.usize(..14), &mut rng);
        let stages: Vec<_> =
            (0..rng.usize(1..6)).map(|_| fill(STAGES[rng.usize(..STAGES.len())], &mut rng)).collect();
        let text = format!("[{}]", stages.join(", "));

        let plain = Rows { documents: documents.clone(), eager: false };
        let run = Run { cx: &cx, source: &plain };
        let written = pipeline(&text, Memory::default());
        let rows = written.stages().try_fold(cursors::rows(documents.clone()), |rows, stage| {
            stage.operation.clone().open(rows, run)
        });
        // Optimizing may spare a row the stage that fails on it.
        let Ok(expected) = rows.and_then(|rows| read(rows, run, usize::MAX)) else { continue };

        let eager = Rows { documents, eager: true };
        let run = Run { cx: &cx, source: &eager };
        let memory = Memory { limit: if rng.bool() { 400 } else { 1 << 20 }, allow_disk_use: true };
        let found = pipeline(&text, memory).open(run).and_then(|rows| read(rows, run, rng.usize(1..5)));
        let shown = |documents: &[Document]| documents.iter().map(format).collect::<Vec<_>>();
        let found = found.unwrap_or_else(|error| panic!("seed {seed}: {text}: {error}"));
        assert_eq!(shown(&found), shown(&expected), "seed {seed}: {text}");
        compared += 1;
    }
    assert!(compared > 1200, "only {compared} pipelines ran");
}

#[test]
fn sorts_and_groups_that_may_not_spill_fail_past_their_memory() {
    let source = Rows { documents: documents(2000, &mut Rng::with_seed(1)), eager: false };
    let run = Run { cx: &Context::default(), source: &source };
    let outcome = |text, allow_disk_use| {
        let rows = pipeline(text, Memory { limit: 20_000, allow_disk_use }).open(run);
        rows.and_then(|rows| read(rows, run, usize::MAX))
            .map(|documents| documents.len())
            .map_err(|error| error.code())
    };
    for text in ["[{$sort: {n: 1}}]", "[{$group: {_id: '$_id', all: {$push: '$$ROOT'}}}]"] {
        assert_eq!(outcome(text, true), Ok(2000));
        assert_eq!(outcome(text, false), Err(Code::QueryExceededMemoryLimitNoDiskUseAllowed));
    }
    assert_eq!(outcome("[{$sort: {n: 1}}, {$limit: 50}]", false), Ok(50));
    assert_eq!(outcome("[{$group: {_id: '$n'}}]", false), Ok(3));
}
