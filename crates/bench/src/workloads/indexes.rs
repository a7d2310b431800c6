//! Queries through text, geospatial and wildcard indexes, and on a time-series collection.

use fastrand::Rng;
use pulkdb_testkit::{Result, parse};
use pulkdb_value::{Array, Document, Value, array, doc};

use super::Workload;
use crate::data::{self, EPOCH, VOCABULARY};
use crate::trial::{Measurement, Trial, create_indexes, find};

const CONNECTIONS: usize = 8;

pub static WORKLOADS: &[Workload] = &[
    Workload::new("Text search, top 10 by score", text),
    Workload::new("$near, closest 10", near),
    Workload::new("$geoWithin a polygon", within),
    Workload::new("Wildcard lookup", wildcard),
    Workload::new("Time-series range", time_series),
];

/// Fills a collection and then builds its index.
fn indexed(
    trial: &mut Trial,
    collection: &'static str,
    key: &str,
    fields: fn(&mut Rng) -> Document,
) -> Result<()> {
    trial.prepare(collection, |trial| {
        trial.load(collection, trial.documents(), |n| fields(&mut data::random_for(n)).with("_id", n))?;
        trial.run(&create_indexes(collection, &[key])).map(drop)
    })
}

fn text(trial: &mut Trial) -> Result<Measurement> {
    indexed(trial, "articles", "{body: 'text'}", |random| {
        let words = random.usize(4..12);
        doc! { "body": data::sentence(random, words) }
    })?;
    let by_score = parse("{score: {$meta: 'textScore'}, _id: 1}");
    trial.time_each(CONNECTIONS, trial.scaled(300), |_, random| {
        let search = doc! { "$text": doc! { "$search": data::sentence(random, 2) } };
        find("articles", search).with("sort", &by_score).with("limit", 10)
    })
}

/// Longitude and latitude, somewhere in a region ten degrees wide.
fn position(random: &mut Rng) -> (f64, f64) {
    (5.0 + 10.0 * random.f64(), 45.0 + 10.0 * random.f64())
}

fn point(random: &mut Rng) -> Document {
    let (x, y) = position(random);
    doc! { "type": "Point", "coordinates": array![x, y] }
}

fn places(trial: &mut Trial) -> Result<()> {
    let place =
        |random: &mut Rng| doc! { "name": data::word(random.i32(0..VOCABULARY)), "location": point(random) };
    indexed(trial, "places", "{location: '2dsphere'}", place)
}

fn near(trial: &mut Trial) -> Result<Measurement> {
    places(trial)?;
    trial.time_each(CONNECTIONS, trial.scaled(1000), |_, random| {
        find("places", doc! { "location": doc! { "$near": doc! { "$geometry": point(random) } } })
            .with("limit", 10)
    })
}

fn within(trial: &mut Trial) -> Result<Measurement> {
    places(trial)?;
    trial.time_each(CONNECTIONS, trial.scaled(600), |_, random| {
        let (x, y) = position(random);
        let corners = [(0.0, 0.0), (0.2, 0.0), (0.3, 0.2), (0.1, 0.3), (0.0, 0.0)];
        let ring: Array = corners.iter().map(|(east, north)| array![x + east, y + north]).collect();
        let polygon = doc! { "type": "Polygon", "coordinates": array![ring] };
        let inside = doc! { "location": doc! { "$geoWithin": doc! { "$geometry": polygon } } };
        find("places", inside).with("sort", doc! { "_id": 1 })
    })
}

fn wildcard(trial: &mut Trial) -> Result<Measurement> {
    const NAMES: i32 = 50;
    const VALUES: i32 = 4000;
    indexed(trial, "products", "{'attributes.$**': 1}", |random| {
        let first = random.i32(0..NAMES);
        let attributes = (first..first + 4).map(|name| (data::word(name % NAMES), random.i32(0..VALUES)));
        doc! { "attributes": attributes.collect::<Document>() }
    })?;
    trial.time_each(CONNECTIONS, trial.scaled(5000), |_, random| {
        let path = &format!("attributes.{}", data::word(random.i32(0..NAMES)));
        find("products", doc! { path: random.i32(0..VALUES) }).with("sort", doc! { "_id": 1 })
    })
}

/// A hundredth of the whole period, for one sensor.
fn time_series(trial: &mut Trial) -> Result<Measurement> {
    const SENSORS: i32 = 20;
    let moment = |n: i32| Value::Date(EPOCH + i64::from(n) * 100);
    let documents = trial.documents();
    trial.prepare("readings", |trial| {
        trial.run(&parse("{create: 'readings', timeseries: {timeField: 'at', metaField: 'sensor'}}"))?;
        let reading =
            |n| doc! { "at": moment(n), "sensor": n % SENSORS, "level": data::random_for(n).i32(0..1000) };
        trial.load("readings", documents, reading)
    })?;
    // mongod does not keep the order of a measurement's fields.
    let shape = parse("{_id: 0, reading: ['$at', '$level']}");
    trial.time_each(CONNECTIONS, trial.scaled(600), |_, random| {
        let first = random.i32(0..documents);
        let period = doc! { "$gte": moment(first), "$lt": moment(first + documents / 100) };
        let readings = find("readings", doc! { "sensor": random.i32(0..SENSORS), "at": period });
        readings.with("sort", doc! { "at": 1 }).with("projection", &shape)
    })
}
