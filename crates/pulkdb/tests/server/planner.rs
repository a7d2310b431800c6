//! An index never changes an answer: random queries on two collections with the same documents,
//! of which one has random indexes.

use fastrand::Rng;
use pulkdb::Config;
use pulkdb_testkit::{Client, parse, parse_value};
use pulkdb_value::{Array, Document, DocumentBuilder, Value, array, doc};

use crate::support::{seeds, start};

const DB: &str = "test";
const PATHS: &[&str] = &["a", "b", "c", "a.x", "a.y", "b.x", "a.0", "a.x.y", "_id"];
const SCALARS: &str = "[0, 1, 2, 3, 1.0, 2.5, -0.0, NumberLong(2), NumberLong(9007199254740993), NumberDecimal('2.50'), \
    NaN, Infinity, '', 'a', 'A', 'ab', 'b', 'a\\u0000', null, true, Date(1), Timestamp(1, 1), MinKey, MaxKey, BinData(0, 'AA==')]";

struct Generator {
    rng: Rng,
    scalars: Vec<Value>,
    /// Without arrays, the planner has more shortcuts to get wrong.
    arrays: bool,
}

impl Generator {
    fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.rng.usize(..from.len())].clone()
    }

    fn some<T>(&mut self, counts: std::ops::Range<usize>, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.usize(counts)).map(|_| make(self)).collect()
    }

    fn value(&mut self, depth: u32) -> Value {
        match self.rng.u32(..10) {
            0 | 1 if depth > 0 => self.fields(&["x", "y"], depth - 1).into(),
            2 | 3 if depth > 0 && self.arrays => {
                self.some(0..4, |it| it.value(depth - 1)).iter().collect::<Array>().into()
            }
            4..=7 => self.rng.i32(0..4).into(),
            _ => self.scalars[self.rng.usize(..self.scalars.len())].clone(),
        }
    }

    fn fields(&mut self, names: &[&str], depth: u32) -> Document {
        names.iter().map(|name| (name, (self.rng.u32(..5) > 0).then(|| self.value(depth)))).collect()
    }

    fn operators(&mut self, depth: u32) -> Document {
        let mut operators = Document::new();
        for _ in 0..self.rng.u32(1..3) {
            let (name, operand): (_, Value) = match self.rng.u32(..16) {
                0..=7 => {
                    (self.pick(&["$eq", "$eq", "$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), self.value(1))
                }
                8 | 9 => (
                    self.pick(&["$in", "$in", "$nin", "$all"]),
                    self.some(0..4, |it| it.value(1)).iter().collect::<Array>().into(),
                ),
                10 => ("$exists", self.rng.bool().into()),
                11 => ("$type", self.pick(&["number", "int", "string", "null", "array", "object"]).into()),
                12 => ("$regex", self.pick(&["^a", "^ab?", "b", "^a$", "^"]).into()),
                13 if depth > 0 => ("$not", self.operators(depth - 1).into()),
                14 if depth > 0 => ("$elemMatch", self.operators(depth - 1).into()),
                _ => ("$elemMatch", doc! { "x": self.value(0), "y": doc! { "$gte": self.value(0) } }.into()),
            };
            operators = operators.with(name, operand);
        }
        operators
    }

    fn filter(&mut self, paths: &[&str], depth: u32) -> Document {
        let mut filter = Document::new();
        for _ in 0..self.rng.u32(1..3) {
            let path = self.pick(paths);
            filter = match self.rng.u32(..10) {
                0 | 1 if depth > 0 => {
                    let branches: Array = self.some(1..4, |it| it.filter(paths, depth - 1)).iter().collect();
                    filter.with(self.pick(&["$or", "$or", "$and", "$nor"]), branches)
                }
                2 => {
                    let operands = array![format!("${path}"), doc! { "$literal": self.value(0) }];
                    filter.with("$expr", doc! { (self.pick(&["$eq", "$gt", "$lte"])): operands })
                }
                3 | 4 => filter.with(path, self.value(1)),
                _ => filter.with(path, self.operators(1)),
            };
        }
        filter
    }

    fn pattern(&mut self, paths: &[&str]) -> Document {
        (0..self.rng.u32(1..4))
            .fold(Document::new(), |pattern, _| pattern.with(self.pick(paths), self.pick(&[1, -1])))
    }

    fn collation(&mut self) -> Option<Document> {
        (self.rng.u32(..6) == 0).then(|| doc! { "locale": "en", "strength": 2 })
    }

    fn index(&mut self, paths: &[&str], name: usize) -> Document {
        let mut spec = DocumentBuilder::new();
        let (pattern, path) = (self.pattern(paths), self.pick(paths));
        let pattern = match self.rng.u32(..12) {
            0 => pattern.with(path, "hashed"),
            1 => doc! { "$**": self.pick(&[1, -1]) },
            2 => doc! { "c": 1, (self.pick(&["a.$**", "b.$**", "a.x.$**"])): 1 },
            3 => {
                spec.push("wildcardProjection", doc! { path: self.rng.bool() });
                doc! { "$**": 1 }
            }
            _ => pattern,
        };
        spec.push("key", pattern).push("name", name.to_string()).push("collation", self.collation());
        match self.rng.u32(..6) {
            0 => spec.push("sparse", true),
            1 => spec.push("partialFilterExpression", self.filter(paths, 1)),
            _ => &mut spec,
        };
        spec.finish()
    }
}

/// Covered queries give fields in the index's order, as in mongod.
fn with_sorted_fields(document: &Document) -> String {
    let show = |(name, value): (&str, Value)| match value {
        Value::Document(inner) => format!("{name}: {{{}}}", with_sorted_fields(&inner)),
        other => format!("{name}: {} {other:?}", other.kind()),
    };
    let mut fields: Vec<_> = document.iter().map(show).collect();
    fields.sort();
    fields.join(", ")
}

/// Returns how many queries found something. One that is refused, or finds nothing, shows little.
fn check_seed(client: &mut Client, seed: u64) -> u64 {
    let scalars = parse_value(SCALARS).into_array().unwrap().to_vec();
    let mut generator = Generator { rng: Rng::with_seed(seed), scalars, arrays: seed.is_multiple_of(2) };
    let paths = generator.some(2..5, |it| it.pick(PATHS));
    client.run(DB, &parse("{dropDatabase: 1}")).unwrap();
    let indexes: Vec<_> = (0..4).map(|name| generator.index(&paths, name)).collect();
    for id in 0..40 {
        // Some indexes are built on existing documents. One that is refused is simply absent.
        if let Some(index) = indexes.get(id / 10).filter(|_| id % 10 == 0) {
            _ = client.run(DB, &doc! { "createIndexes": "indexed", "indexes": array![index] });
        }
        let (filter, document) =
            (doc! { "_id": generator.rng.i32(..30).rem_euclid(30) }, generator.fields(&["a", "b", "c"], 2));
        let write = |collection| doc! { "update": collection, "updates": array![doc! { "q": filter, "u": document, "upsert": true }] };
        if client.run(DB, &write("indexed")).is_ok() {
            client.run(DB, &write("plain")).unwrap();
        }
    }
    let mut fruitful = 0;
    for _ in 0..40 {
        let sort = generator.rng.bool().then(|| generator.pattern(&paths));
        let projection = (generator.rng.u32(..3) == 0)
            .then(|| doc! { (generator.pick(&paths)): 1 })
            .map(|kept| if kept.contains("_id") { kept } else { kept.with("_id", 0) });
        let options = doc! {
            "filter": generator.filter(&paths, 2),
            "sort": sort,
            "projection": projection,
            "collation": generator.collation(),
            "batchSize": generator.rng.i32(1..20),
        };
        let mut answer = |collection: &str, options: &Document| {
            let mut command = DocumentBuilder::new();
            command.push("find", collection).append(options);
            client.query(DB, &command.finish()).ok()
        };
        let Some(expected) = answer("plain", &options) else { continue };
        fruitful += u64::from(!expected.is_empty());
        let story = format!("seed {seed}: {options:?} with {indexes:?}");
        let unordered = |rows: &[Document]| {
            let mut rows: Vec<_> = rows.iter().map(with_sorted_fields).collect();
            rows.sort();
            rows
        };
        assert_eq!(unordered(&answer("indexed", &options).expect(&story)), unordered(&expected), "{story}");
        // Ties may come in any order, so the order is judged by the sort keys.
        if let Some(sort) = &sort {
            let collation = options
                .get("collation")
                .into_document()
                .and_then(|spec| pulkdb_value::Collation::parse(&spec).unwrap());
            let rows = answer("indexed", &options.without(&["projection"])).unwrap();
            let pattern = pulkdb_expression::SortPattern::parse(sort).unwrap();
            let key = |row: &Document| {
                let mut key = Vec::new();
                pattern.append_key(&row.clone().into(), collation.as_ref(), &mut key).unwrap();
                key
            };
            assert!(rows.iter().map(key).is_sorted(), "{story}");
        }
    }
    fruitful
}

#[test]
fn an_index_never_changes_an_answer() {
    let (_server, mut client) = start(Config::in_memory());
    let fruitful: u64 = seeds(150).map(|seed| check_seed(&mut client, seed)).sum();
    assert!(fruitful > 5 * seeds(150).end, "only {fruitful} queries found anything");
}

/// Rare matches are searched for on several cores, across gaps in the record ids.
#[test]
fn a_large_scan_keeps_its_order() {
    let (_server, mut client) = start(Config::in_memory());
    let documents: Vec<_> = (0..60_000).map(|n| doc! { "_id": n }).collect();
    client.insert(DB, "large", &documents[..30_000]).unwrap();
    client.insert(DB, "between", &documents).unwrap();
    client.insert(DB, "large", &documents[30_000..]).unwrap();
    let expected: Vec<_> = documents.iter().step_by(997).cloned().collect();
    let find = parse("{find: 'large', filter: {_id: {$mod: [997, 0]}}, hint: {$natural: 1}}");
    assert_eq!(client.query(DB, &find).unwrap(), expected);
    assert_eq!(client.query(DB, &find.with("batchSize", 20)).unwrap(), expected);
}
