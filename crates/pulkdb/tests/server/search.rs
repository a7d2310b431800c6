//! A geospatial or text index never changes an answer: each search is compared with looking at every document.

use fastrand::Rng;
use pulkdb::Config;
use pulkdb_search::geo::{Geometry, NearQuery};
use pulkdb_search::text::{Language, Sensitivity, TextFields, TextQuery};
use pulkdb_testkit::{Client, parse};
use pulkdb_value::{Array, Document, Value, array, doc};

use crate::support::{Commands, cursor_id, seeds, start};

const DB: &str = "test";

fn for_each_seed(count: u64, mut check: impl FnMut(&mut Client, Rng, u64)) {
    let (_server, mut client) = start(Config::in_memory());
    for seed in seeds(count) {
        client.ok(DB, "{dropDatabase: 1}");
        check(&mut client, Rng::with_seed(seed), seed);
    }
}

/// Writes random versions of random documents, and returns those that the index accepted last.
fn fill(client: &mut Client, key: Document, mut version: impl FnMut() -> (i32, Document)) -> Vec<Document> {
    client
        .run(DB, &doc! { "createIndexes": "c", "indexes": array![doc! { "key": key, "name": "i" }] })
        .unwrap();
    let update = |(id, document)| doc! { "q": doc! { "_id": id }, "u": document, "upsert": true };
    let updates: Array = (0..120).map(|_| update(version())).collect();
    _ = client.run(DB, &doc! { "update": "c", "updates": updates, "ordered": false });
    let accepted = client.query(DB, &parse("{find: 'c'}")).unwrap();
    assert!(!accepted.is_empty(), "every write was refused");
    accepted
}

fn ids(documents: &[Document]) -> Vec<i32> {
    let mut ids: Vec<_> =
        documents.iter().filter_map(|document| document.get("_id").as_exact_i32()).collect();
    ids.sort();
    ids
}

/// Shapes of about one size around one place, which may be a pole, the antimeridian or a corner of the cube.
struct Neighbourhood {
    rng: Rng,
    center: [f64; 2],
    size: f64,
}

impl Neighbourhood {
    fn new(mut rng: Rng) -> Self {
        let center =
            rng.choice([[0.0, 0.0], [180.0, 10.0], [30.0, 90.0], [45.0, 35.264], [-73.9, 40.7]]).unwrap();
        Self { size: rng.choice([1e-6, 1e-3, 1.0, 20.0, 180.0]).unwrap(), center, rng }
    }

    /// Half of the points are on a coarse grid, so that shapes touch.
    fn point(&mut self) -> Array {
        let on_grid = self.rng.bool();
        let [x, y] = self.center.map(|middle| {
            let offset = self.rng.f64() * 2.0 - 1.0;
            middle + self.size * if on_grid { (offset * 2.0).round() / 2.0 } else { offset }
        });
        array![if x.abs() > 180.0 { x - 360f64.copysign(x) } else { x }, y.clamp(-90.0, 90.0)]
    }

    fn geojson(&mut self, kind: &str) -> Document {
        let [a, b, c] = [(); 3].map(|()| self.point());
        let coordinates = match kind {
            "Point" => a,
            "Polygon" => array![array![a, b, c, a]],
            _ => array![a, b, c],
        };
        doc! { "type": kind, "coordinates": coordinates }
    }

    fn any_geojson(&mut self) -> Document {
        let kind = self.rng.choice(["Point", "LineString", "Polygon", "MultiPoint"]).unwrap();
        self.geojson(kind)
    }

    fn region(&mut self) -> Document {
        let radius = self.size * self.rng.f64();
        let within = |shape| doc! { "$geoWithin": shape };
        match self.rng.u32(..6) {
            0 => within(doc! { "$box": array![self.point(), self.point()] }),
            1 => within(doc! { "$center": array![self.point(), radius] }),
            2 => within(doc! { "$polygon": array![self.point(), self.point(), self.point()] }),
            3 => within(doc! { "$centerSphere": array![self.point(), radius.to_radians()] }),
            4 => within(doc! { "$geometry": self.geojson("Polygon") }),
            _ => doc! { "$geoIntersects": doc! { "$geometry": self.any_geojson() } },
        }
    }

    fn near(&mut self, flat: bool) -> Document {
        let size = if flat { self.size } else { self.size.to_radians() };
        let [min, max] = [0.5, 2.0].map(|most| self.rng.bool().then(|| size * most * self.rng.f64()));
        doc! { (if flat { "$near" } else { "$nearSphere" }): self.point(), "$minDistance": min, "$maxDistance": max }
    }
}

#[test]
fn a_geospatial_index_never_changes_an_answer() {
    let (mut compared, mut refused) = (0, 0);
    for_each_seed(25, |client, rng, seed| {
        let mut area = Neighbourhood::new(rng);
        let keys = [
            "{at: '2d'}",
            "{at: '2d', n: 1}",
            "{at: '2dsphere'}",
            "{at: '2dsphere', n: -1}",
            "{n: -1, at: '2dsphere'}",
        ];
        let key = parse(keys[seed as usize % keys.len()]);
        let (is_plane, only_points) = (key.get_ref("at").as_str() == Some("2d"), area.rng.bool());
        let documents = fill(client, key, || {
            let at: Value = match area.rng.u32(..10) {
                0 => Value::Missing,
                1..=5 if !only_points && is_plane => array![area.point(), area.point()].into(),
                1..=5 if !only_points => area.any_geojson().into(),
                _ => area.point().into(),
            };
            (area.rng.i32(0..100), doc! { "at": at, "n": area.rng.i32(0..3) })
        });
        for _ in 0..15 {
            let least = area.rng.i32(0..3);
            let n = if area.rng.bool() {
                doc! { "$gte": least }
            } else {
                doc! { "$in": (least..3).collect::<Array>() }
            };
            let find = doc! { "find": "c", "filter": doc! { "at": area.region(), "n": n }, "batchSize": 7 };
            if let Ok(scanned) = client.query(DB, &find.with("hint", doc! { "$natural": 1 })) {
                assert_eq!(ids(&client.query(DB, &find).unwrap()), ids(&scanned), "seed {seed}: {find:?}");
                compared += 1;
            } else {
                refused += 1;
            }

            let flat = is_plane && area.rng.bool();
            let near = NearQuery::parse(&area.near(flat)).unwrap();
            let distance = |document: &Document| {
                let at = document.get_ref("at");
                let locations =
                    std::iter::once(at).chain(at.as_array().into_iter().flat_map(|list| list.iter()));
                locations
                    .filter_map(|location| near.distance_to(&Geometry::read(location, None).unwrap()?))
                    .reduce(f64::min)
            };
            let selected =
                documents.iter().filter(|document| document.get("n").as_exact_i32() >= Some(least));
            let mut expected: Vec<_> = selected.filter_map(distance).collect();
            expected.retain(|distance| (near.min_distance..=near.max_distance).contains(distance));
            expected.sort_by(f64::total_cmp);
            let limit = area.rng.choice([1, 10, 1000]).unwrap();
            expected.truncate(limit);
            let find = find.with("filter", doc! { "at": near.source, "n": n }).with("limit", limit as i32);
            let found: Vec<_> = client.query(DB, &find).unwrap().iter().filter_map(distance).collect();
            assert_eq!(found, expected, "seed {seed}: {find:?}");
        }
    });
    assert!(compared > refused, "{refused} regions were refused, and only {compared} compared");
}

fn sentence(rng: &mut Rng, words: &[&str]) -> String {
    (0..rng.u32(..5)).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_text_index_never_changes_an_answer() {
    const WORDS: &[&str] =
        &["dog", "Dogs", "cat", "café", "cafe", "the", "running", "-cat", "\"dog cat\"", "-\"the dog\""];
    let english = Language::named("english").unwrap();
    let fields = TextFields {
        weights: vec![("a".into(), 1.0), ("b".into(), 1.0)],
        wildcard: false,
        default_language: english,
        language_override: "language".into(),
    };
    for_each_seed(10, |client, mut rng, seed| {
        let key = parse(
            rng.choice([
                "{a: 'text', b: 'text'}",
                "{n: -1, a: 'text', b: 'text'}",
                "{a: 'text', b: 'text', n: 1}",
            ])
            .unwrap(),
        );
        let documents = fill(client, key, || {
            let [a, b, c] = [(); 3].map(|()| sentence(&mut rng, WORDS));
            (rng.i32(0..60), doc! { "a": a, "b": array![b, c], "n": rng.i32(0..2) })
        });
        for _ in 0..20 {
            let (search, case) = (sentence(&mut rng, WORDS), rng.bool());
            let query = TextQuery::read(&search, english, Sensitivity { case, diacritics: false }).unwrap();
            let score = |document: &Document| -> f64 {
                let scores = fields.scores(document.as_ref()).unwrap();
                query.index_terms.iter().filter_map(|term| scores.get(term)).sum()
            };
            let mut expected = documents.clone();
            expected.retain(|it| {
                it.get("n").is_truthy() && score(it) > 0.0 && query.matches(&fields, it.as_ref()).unwrap()
            });
            let text = doc! { "$search": search, "$caseSensitive": case };
            let find = doc! { "find": "c", "filter": doc! { "$text": text, "n": 1 }, "batchSize": 5 };
            assert_eq!(ids(&client.query(DB, &find).unwrap()), ids(&expected), "seed {seed}: {find:?}");

            let by_score = parse("{score: {$meta: 'textScore'}}");
            let ranked =
                client.query(DB, &find.with("sort", &by_score).with("projection", &by_score)).unwrap();
            assert_eq!(ids(&ranked), ids(&expected), "seed {seed}: {find:?}");
            assert!(
                ranked.iter().all(|it| it.get("score").as_f64() == Some(score(it))),
                "seed {seed}: {find:?}"
            );
            assert!(ranked.iter().rev().map(score).is_sorted(), "seed {seed}: {find:?}");

            expected.sort_by(|a, b| {
                score(b)
                    .total_cmp(&score(a))
                    .then(b.get("_id").as_exact_i32().cmp(&a.get("_id").as_exact_i32()))
            });
            let best = find.with("sort", by_score.with("_id", -1)).with("skip", 2).with("limit", 3);
            expected = expected.into_iter().skip(2).take(3).collect();
            assert_eq!(ids(&client.query(DB, &best).unwrap()), ids(&expected), "seed {seed}: {best:?}");
        }
    });
}

#[test]
fn a_waiting_search_drops_documents_that_no_longer_match() {
    let (_server, mut client) = start(Config::in_memory());
    client.ok(
        DB,
        "{createIndexes: 'c', indexes: [{key: {at: '2d'}, name: 'at'}, {key: {a: 'text'}, name: 'a'}]}",
    );
    for search in [
        "filter: {at: {$near: [0, 0], $maxDistance: 9}}",
        "filter: {$text: {$search: 'dog'}}, sort: {s: {$meta: 'textScore'}}",
    ] {
        client.ok(DB, "{delete: 'c', deletes: [{q: {}, limit: 0}]}");
        let documents: Array =
            (1..=3).map(|id| doc! { "_id": id, "at": array![id, 0], "a": "dog" }).collect();
        client.run(DB, &doc! { "insert": "c", "documents": documents }).unwrap();
        let first = client.ok(DB, &format!("{{find: 'c', {search}, batchSize: 1}}"));
        client.ok(DB, "{update: 'c', updates: [{q: {_id: 3}, u: {at: [50, 0], a: 'cat'}}]}");
        let cursor = cursor_id(&first);
        let rest = client.query(DB, &doc! { "getMore": cursor, "collection": "c" }).unwrap();
        assert_eq!(ids(&rest), [2], "{search}");
    }
}
