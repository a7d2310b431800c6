//! The rest of the query language and the other ways to write, a row each.

use pulkdb_testkit::{Result, parse};
use pulkdb_value::{Array, Document, doc};

use super::Workload;
use super::scans::scan;
use crate::data;
use crate::trial::{Measurement, Trial, aggregate, batches, count, find, request};

/// The slower features read only this many orders.
pub const SOME: i32 = 20_000;

pub static WORKLOADS: &[Workload] = &[
    Workload::new("distinct", |trial| scan(trial, 1, parse("{distinct: 'orders', key: 'address.city'}")))
        .per("document"),
    Workload::new("Count of an index range", count_range).per("document"),
    Workload::new("Sort without a limit", |trial| some(trial, SORT, None)).per("document"),
    Workload::new("Sort under a collation", |trial| some(trial, SORT, Some("de"))).per("document"),
    Workload::new("String, date and array expressions", |trial| some(trial, EXPRESSIONS, None))
        .per("document"),
    Workload::new("Decimal arithmetic", |trial| some(trial, DECIMALS, None)).per("document"),
    Workload::new("$facet of buckets and counts", |trial| some(trial, FACET, None)).per("document"),
    Workload::new("$out", |trial| copy(trial, "{$out: 'copy'}")).per("document"),
    Workload::new("$merge", |trial| copy(trial, "{$merge: 'copy'}")).per("document"),
    Workload::new("$graphLookup", graph).per("document reached"),
    Workload::new("findAndModify", find_and_modify),
    Workload::new("Upserts, 1,000 to a command", upserts).per("document"),
    Workload::new("Insert under a validator", |trial| insert_into(trial, VALIDATED)).per("document"),
    Workload::new("Insert into a capped collection", |trial| insert_into(trial, CAPPED)).per("document"),
    Workload::new("Insert into a time series", |trial| insert_into(trial, SERIES)).per("document"),
];

const SORT: &str = "{$sort: {note: 1, _id: 1}}, {$group: {_id: null, last: {$lastN: {n: 5, input: '$_id'}}}}";

const EXPRESSIONS: &str = "
    {$project: {
        day: {$dateToString: {date: '$created', format: '%Y-%m-%d %H', timezone: 'Europe/Paris'}},
        word: {$toUpper: {$first: {$split: ['$note', ' ']}}},
        cost: {$sum: {$map: {input: '$items', in: {$multiply: ['$$this.price', '$$this.quantity']}}}},
    }},
    {$group: {_id: null, day: {$max: '$day'}, word: {$min: '$word'}, cost: {$sum: '$cost'}}}";

const DECIMALS: &str = "{$group: {_id: null, tax: {$sum: {$round: [{$multiply: [{$toDecimal: '$total'}, NumberDecimal('0.075')]}, 2]}}}}";

const FACET: &str = "{$facet: {
    totals: [{$bucket: {groupBy: '$total', boundaries: [0, 1000, 5000, 10000]}}],
    zips: [{$bucketAuto: {groupBy: '$address.zip', buckets: 5}}],
    statuses: [{$sortByCount: '$status'}, {$sort: {_id: 1}}],
}}";

const VALIDATED: &str =
    "{create: 'special', validator: {$jsonSchema: {required: ['user', 'items'], properties: {
    status: {enum: ['new', 'paid', 'served', 'cancelled']},
    items: {bsonType: 'array', items: {properties: {price: {bsonType: 'int', minimum: 0}}}},
}}}}";
const CAPPED: &str = "{create: 'special', capped: true, size: 10000000, max: 1000}";
const SERIES: &str = "{create: 'special', timeseries: {timeField: 'created', metaField: 'status'}}";

/// The time for each of the first orders to go through some stages.
pub fn some(trial: &mut Trial, stages: &str, locale: Option<&str>) -> Result<Measurement> {
    data::orders(trial)?;
    let documents = trial.scaled(SOME);
    let command = aggregate("orders", &format!("[{{$limit: {documents}}}, {stages}]"))
        .with("collation", locale.map(|locale| doc! { "locale": locale }));
    Ok(trial.time_each(1, 2, |_, _| command.clone())?.per(documents))
}

fn count_range(trial: &mut Trial) -> Result<Measurement> {
    scan(trial, 3, count("orders", parse("{user: {$gte: 0}}")))
}

fn copy(trial: &mut Trial, stage: &str) -> Result<Measurement> {
    trial.run(&doc! { "drop": "copy" })?;
    let measurement = some(trial, stage, None)?;
    trial.compare(&count("copy", doc! { "status": "new" }))?;
    Ok(measurement)
}

/// Walks a tree from its root.
fn graph(trial: &mut Trial) -> Result<Measurement> {
    let nodes = trial.scaled(SOME);
    trial.prepare("tree", |trial| {
        trial.recreate("tree", &["{parent: 1}"])?;
        trial.load("tree", nodes, |n| doc! { "_id": n + 1, "parent": n / 4 })
    })?;
    let pipeline = "[
        {$match: {_id: 1}},
        {$graphLookup: {from: 'tree', startWith: 0, connectFromField: '_id', connectToField: 'parent', as: 'below'}},
        {$project: {below: {$size: '$below'}}},
    ]";
    Ok(trial.time_each(1, 2, |_, _| aggregate("tree", pipeline))?.per(nodes))
}

fn find_and_modify(trial: &mut Trial) -> Result<Measurement> {
    data::ledger(trial)?;
    let (documents, round) = (trial.documents(), trial.round);
    trial.time_each(8, trial.scaled(10_000), |_, random| {
        let (query, update) =
            (doc! { "_id": random.i32(0..documents) }, doc! { "$set": doc! { "seen": round } });
        doc! { "findAndModify": "ledger", "query": query, "update": update, "new": true }
    })
}

/// Half of them insert.
fn upserts(trial: &mut Trial) -> Result<Measurement> {
    trial.recreate("counters", &[])?;
    let documents = trial.scaled(SOME);
    let upsert =
        |n| doc! { "q": doc! { "_id": n % (documents / 2) }, "u": parse("{$inc: {n: 1}}"), "upsert": true };
    let command =
        |batch: Vec<Document>| doc! { "update": "counters", "updates": batch.iter().collect::<Array>() };
    let requests: Vec<_> = batches(documents, upsert).map(|batch| request(&command(batch))).collect();
    let measurement = trial.time_requests(1, &requests)?.per(documents);
    trial.compare(&find("counters", doc! {}))?;
    Ok(measurement)
}

fn insert_into(trial: &mut Trial, create: &str) -> Result<Measurement> {
    trial.run(&doc! { "drop": "special" })?;
    trial.run(&parse(create))?;
    let documents = trial.scaled(SOME);
    let measurement = trial.time_load("special", documents, |n| data::order(n, documents))?;
    trial.compare(&count("special", doc! { "status": "new" }))?;
    Ok(measurement)
}
