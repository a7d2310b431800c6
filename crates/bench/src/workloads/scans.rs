//! Queries and aggregations that read a whole collection. Each has a small result in a fixed order.

use pulkdb_testkit::{Result, parse};
use pulkdb_value::{Document, doc};

use super::Workload;
use crate::data;
use crate::trial::{Measurement, Trial, aggregate, count, find};

pub static WORKLOADS: &[Workload] = &[
    Workload::new("Filtered scan", filtered_scan).per("document").target(4.0).core(),
    Workload::new("Regex count", regex_count).per("document").target(4.0).core(),
    Workload::new("Top 10 without an index", top_ten).per("document").target(4.0).core(),
    Workload::new("$group", |trial| scan(trial, 1, group())).per("document").target(5.0).core(),
    Workload::new("$unwind + $group", |trial| scan(trial, 1, unwind())).per("document").target(5.0).core(),
    Workload::new("$lookup", lookup).per("joined document").target(5.0).core(),
    Workload::new("Window function", |trial| scan(trial, 1, aggregate("orders", WINDOW))).per("document"),
];

/// 10,000 groups at most. With 100,000 mongod spills, and takes minutes.
const GROUP: &str = "[
    {$group: {
        _id: {$mod: ['$user', 10000]},
        orders: {$sum: 1}, spent: {$sum: '$total'}, mean: {$avg: '$total'}, last: {$max: '$created'},
    }},
    {$sort: {spent: -1, _id: 1}},
    {$limit: 100},
]";

const UNWIND: &str = "[
    {$unwind: '$items'},
    {$group: {_id: '$items.product', revenue: {$sum: {$multiply: ['$items.price', '$items.quantity']}}}},
    {$sort: {_id: 1}},
]";

const WINDOW: &str = "[
    {$setWindowFields: {partitionBy: '$address.city', sortBy: {created: 1}, output: {
        recent: {$sum: '$total', window: {documents: [-9, 0]}},
    }}},
    {$group: {_id: '$status', highest: {$max: '$recent'}, all: {$sum: '$recent'}}},
    {$sort: {_id: 1}},
]";

pub fn group() -> Document {
    aggregate("orders", GROUP)
}

pub fn unwind() -> Document {
    aggregate("orders", UNWIND)
}

/// The time for each document of `orders`.
pub fn scan(trial: &mut Trial, repeats: i32, command: Document) -> Result<Measurement> {
    data::orders(trial)?;
    Ok(trial.time_each(1, repeats, |_, _| command.clone())?.per(trial.documents()))
}

fn filtered_scan(trial: &mut Trial) -> Result<Measurement> {
    scan(trial, 3, find("orders", parse("{status: 'paid', total: {$gt: 9000}, address.zip: {$lt: 20000}}")))
}

fn regex_count(trial: &mut Trial) -> Result<Measurement> {
    scan(trial, 3, count("orders", parse("{note: /BA[dg]o.*mak/i}")))
}

fn top_ten(trial: &mut Trial) -> Result<Measurement> {
    scan(trial, 3, parse("{find: 'orders', sort: {rating: -1}, limit: 10}"))
}

/// Joins a fifth of the orders to their users.
fn lookup(trial: &mut Trial) -> Result<Measurement> {
    data::orders(trial)?;
    let user = |n| doc! { "_id": n, "name": data::word(n), "tier": n % 5 };
    trial.prepare("users", |trial| trial.load("users", data::users(trial.documents()), user))?;
    let joined = trial.documents() / 5;
    let pipeline = format!(
        "[
            {{$limit: {joined}}},
            {{$lookup: {{from: 'users', localField: 'user', foreignField: '_id', as: 'buyer'}}}},
            {{$unwind: '$buyer'}},
            {{$group: {{_id: '$buyer.tier', spent: {{$sum: '$total'}}}}}},
            {{$sort: {{_id: 1}}}},
        ]"
    );
    Ok(trial.time_each(1, 1, |_, _| aggregate("orders", &pipeline))?.per(joined))
}
