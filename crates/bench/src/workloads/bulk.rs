//! Loading, indexing, reading, changing and deleting many documents at once.

use pulkdb_testkit::{Result, parse};
use pulkdb_value::{Document, Value, array, doc};

use super::Workload;
use crate::data::{self, BY_RECEIPT, BY_USER};
use crate::trial::{Measurement, Trial, count, create_indexes, find, request};

pub static WORKLOADS: &[Workload] = &[
    Workload::new("Bulk insert", bulk_insert).per("document").core(),
    Workload::new("Building two indexes", build_indexes).per("document").core(),
    Workload::new("Paging by key, 5,000 at a time", page).per("document").core(),
    Workload::new("Update many", update_many).per("document changed").core(),
    Workload::new("Delete many", delete_many).per("document deleted").core(),
];

fn bulk_insert(trial: &mut Trial) -> Result<Measurement> {
    trial.recreate("loaded", &[])?;
    let documents = trial.documents();
    let measurement = trial.time_load("loaded", documents, |n| data::order(n, documents))?;
    trial.compare(&count("loaded", doc! { "status": "new" }))?;
    trial.run(&doc! { "drop": "loaded" })?;
    Ok(measurement)
}

fn build_indexes(trial: &mut Trial) -> Result<Measurement> {
    trial.prepare("unindexed", |trial| data::load_orders(trial, "unindexed", trial.documents(), &[]))?;
    let build = request(&create_indexes("unindexed", &[BY_USER, BY_RECEIPT]));
    let measurement = trial.time_requests(1, &[build])?.per(trial.documents());
    for key in [BY_USER, BY_RECEIPT] {
        trial.compare(&find("unindexed", doc! {}).with("hint", parse(key)).with("limit", 100))?;
    }
    trial.run(&doc! { "dropIndexes": "unindexed", "index": "*" })?;
    Ok(measurement)
}

fn page(trial: &mut Trial) -> Result<Measurement> {
    const PAGE: i32 = 5000;
    data::orders(trial)?;
    let page_from = |first: i32| {
        let rest = find("orders", doc! { "_id": doc! { "$gte": first } });
        request(&rest.with("sort", doc! { "_id": 1 }).with("limit", PAGE))
    };
    let requests: Vec<_> = (0..trial.documents()).step_by(PAGE as usize).map(page_from).collect();
    Ok(trial.time_requests(1, &requests)?.per(trial.documents()))
}

/// A quarter of the orders.
fn update_many(trial: &mut Trial) -> Result<Measurement> {
    data::ledger(trial)?;
    let status = format!("many {}", trial.round);
    let update = doc! { "$set": doc! { "status": status }, "$inc": doc! { "total": 1 } };
    let statement = doc! { "q": parse("{rating: {$lt: 0.25}}"), "u": update, "multi": true };
    let measurement = time_write(trial, doc! { "update": "ledger", "updates": array![statement] })?;
    trial.compare(&count("ledger", doc! { "status": status }))?;
    Ok(measurement)
}

/// Half of a collection with three indexes.
fn delete_many(trial: &mut Trial) -> Result<Measurement> {
    data::load_orders(trial, "deleted", trial.documents() / 2, &[BY_USER, BY_RECEIPT])?;
    let delete = parse("{delete: 'deleted', deletes: [{q: {rating: {$lt: 0.5}}, limit: 0}]}");
    let measurement = time_write(trial, delete)?;
    trial.compare(&count("deleted", parse("{user: {$gte: 0}}")))?;
    trial.run(&doc! { "drop": "deleted" })?;
    Ok(measurement)
}

/// The time for each document that a command writes.
fn time_write(trial: &mut Trial, command: Document) -> Result<Measurement> {
    let measurement = trial.time_requests(1, &[request(&command)])?;
    match trial.answers.last().map(|answer| answer.get("n")) {
        Some(Value::Int(written @ 1..)) => Ok(measurement.per(written)),
        _ => Err("no document was written".into()),
    }
}
