//! Operations on one document or a few. Waking an idle core can cost more than such an operation,
//! so they run on several connections.

use pulkdb_testkit::{Request, Result, parse};
use pulkdb_value::{Document, doc};

use super::Workload;
use crate::data::{self, BY_RECEIPT, BY_USER};
use crate::trial::{Measurement, Trial, count, create_indexes, find, insert, update_one};

const CONNECTIONS: usize = 8;

pub static WORKLOADS: &[Workload] = &[
    Workload::new("Test cycle: index, insert 20, find, update, drop", test_cycle).target(15.0),
    Workload::new("Find by _id", find_by_id).core(),
    Workload::new("Last five by a compound index", last_five).core(),
    Workload::new("Insert one with 3 indexes", insert_one).core(),
    Workload::new("Update one by index", |trial| update_by_index(trial, None)).core(),
    Workload::new("Update one with j: true", |trial| update_by_index(trial, Some(doc! { "j": true }))).core(),
];

fn test_cycle(trial: &mut Trial) -> Result<Measurement> {
    let orders: Vec<_> = (0..20).map(|n| data::order(n, 100)).collect();
    let cycle = [
        Request::new("cycle", &create_indexes("orders", &[BY_USER, BY_RECEIPT])),
        Request::insert("cycle", "orders", &orders),
        Request::new("cycle", &find("orders", doc! { "user": 1 })),
        Request::new("cycle", &update_one("orders", doc! { "_id": 3 }, parse("{$set: {status: 'closed'}}"))),
        Request::new("cycle", &doc! { "dropDatabase": 1 }),
    ];
    let cycles = trial.scaled(50);
    let requests: Vec<_> = (0..cycles).flat_map(|_| cycle.clone()).collect();
    Ok(trial.time_requests(1, &requests)?.per(cycles))
}

fn find_by_id(trial: &mut Trial) -> Result<Measurement> {
    data::orders(trial)?;
    let documents = trial.documents();
    trial.time_each(CONNECTIONS, trial.scaled(20_000), |_, random| {
        doc! { "find": "orders", "filter": doc! { "_id": random.i32(0..documents) }, "limit": 1, "singleBatch": true }
    })
}

fn last_five(trial: &mut Trial) -> Result<Measurement> {
    data::orders(trial)?;
    let users = data::users(trial.documents());
    trial.time_each(CONNECTIONS, trial.scaled(12_000), |_, random| {
        let filter = doc! { "user": random.i32(0..users) };
        doc! { "find": "orders", "filter": filter, "sort": doc! { "created": -1 }, "limit": 5 }
    })
}

fn insert_one(trial: &mut Trial) -> Result<Measurement> {
    trial.recreate("inserted", &[BY_USER, BY_RECEIPT])?;
    let documents = trial.documents();
    let measurement = trial
        .time_each(CONNECTIONS, trial.scaled(15_000), |n, _| insert("inserted", data::order(n, documents)))?;
    trial.compare(&count("inserted", parse("{user: {$gte: 0}}")))?;
    Ok(measurement)
}

fn update_by_index(trial: &mut Trial, write_concern: Option<Document>) -> Result<Measurement> {
    data::ledger(trial)?;
    let documents = trial.documents();
    let status = format!("round {} {}", trial.round, write_concern.is_some());
    let measurement = trial.time_each(CONNECTIONS, trial.scaled(10_000), |_, random| {
        let filter = doc! { "receipt": data::receipt(random.i32(0..documents)) };
        let update = doc! { "$set": doc! { "status": status }, "$inc": doc! { "total": 1 } };
        update_one("ledger", filter, update).with("writeConcern", &write_concern)
    })?;
    trial.compare(&count("ledger", doc! { "status": status }))?;
    Ok(measurement)
}
