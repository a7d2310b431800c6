//! Server-side JavaScript.

use pulkdb_testkit::{Result, parse};
use pulkdb_value::{Document, doc};

use super::Workload;
use super::features::{SOME, some};
use crate::data;
use crate::trial::{Measurement, Trial, aggregate, count, find};

pub static WORKLOADS: &[Workload] = &[
    Workload::new("$function", |trial| some(trial, FUNCTION, None)).per("document"),
    Workload::new("$function, 8 at once", |trial| crowd(trial, FUNCTION)).per("document"),
    Workload::new("$function under $cond, 8 at once", |trial| crowd(trial, CONDITIONAL)).per("document"),
    Workload::new("$function in a filter, 8 at once", filter).per("document"),
    Workload::new("$accumulator", |trial| some(trial, ACCUMULATOR, None)).per("document"),
    Workload::new("mapReduce", map_reduce).per("document"),
    Workload::new("$where", scan_where).per("document"),
    Workload::new("$where on one document", short_where),
];

const FUNCTION: &str = "{$group: {_id: null, all: {$sum: {$function: {
    body: 'function(total, note) { return total + note.length }', args: ['$total', '$note'], lang: 'js',
}}}}}";

const CONDITIONAL: &str = "{$group: {_id: null, all: {$sum: {$cond: ['$note', {$function: {
    body: 'function(total, note) { return total + note.length }', args: ['$total', '$note'], lang: 'js',
}}, 0]}}}}";

const FILTER: &str = "{$expr: {$function: {
    body: 'function(total, note) { return total % 50 == note.length }', args: ['$total', '$note'], lang: 'js',
}}}";

const ACCUMULATOR: &str = "{$group: {_id: '$status', totals: {$accumulator: {
    init: 'function() { return {count: 0, sum: 0} }',
    accumulate: 'function(state, total) { return {count: state.count + 1, sum: state.sum + total} }',
    merge: 'function(a, b) { return {count: a.count + b.count, sum: a.sum + b.sum} }',
    accumulateArgs: ['$total'], lang: 'js',
}}}}, {$sort: {_id: 1}}";

/// [`some`] on more connections than there are cores.
fn crowd(trial: &mut Trial, stages: &str) -> Result<Measurement> {
    data::orders(trial)?;
    let documents = trial.scaled(SOME);
    let command = aggregate("orders", &format!("[{{$limit: {documents}}}, {stages}]"));
    Ok(trial.time_each(8, 8, |_, _| command.clone())?.per(documents))
}

fn filter(trial: &mut Trial) -> Result<Measurement> {
    data::orders(trial)?;
    let command = count("orders", parse(FILTER));
    Ok(trial.time_each(8, 8, |_, _| command.clone())?.per(trial.documents()))
}

fn map_reduce(trial: &mut Trial) -> Result<Measurement> {
    data::orders(trial)?;
    let documents = trial.scaled(SOME);
    let command = parse(
        "{mapReduce: 'orders', map: 'function() { emit(this.status, this.total) }',
        reduce: 'function(key, totals) { return Array.sum(totals) }', out: 'totals'}",
    );
    let measurement = trial.time_each(1, 2, |_, _| command.with("limit", documents))?.per(documents);
    trial.compare(&find("totals", doc! {}).with("sort", doc! { "_id": 1 }))?;
    Ok(measurement)
}

fn scan_where(trial: &mut Trial) -> Result<Measurement> {
    data::orders(trial)?;
    let documents = trial.scaled(SOME);
    let command = count("orders", with_where(doc! { "$lt": documents }));
    Ok(trial.time_each(1, 1, |_, _| command.clone())?.per(documents))
}

fn short_where(trial: &mut Trial) -> Result<Measurement> {
    data::orders(trial)?;
    let documents = trial.documents();
    let command = |id| find("orders", with_where(doc! { "$eq": id }));
    trial.time_each(1, trial.scaled(300), |_, random| command(random.i32(0..documents)))
}

fn with_where(id: Document) -> Document {
    doc! { "_id": id, "$where": "this.total > 100 * this.items.length" }
}
