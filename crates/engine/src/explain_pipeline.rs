//! A pipeline in the shape of mongod's `explain`.
//!
//! A pipeline that `find` could have run is shown as `find` shows it. Any other is a list of
//! stages, of which the first is the scan.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pulkdb_pipeline::{Cursor, Pipeline, Run, Stage, cursors};
use pulkdb_value::{Array, Context, Document, Result, Value, doc};

use crate::find::count_rows;
use crate::{PlanStage, Txn, Verbosity};

pub fn explain_pipeline(
    pipeline: &Pipeline,
    txn: &Txn,
    verbosity: Verbosity,
    cx: &Context,
) -> Result<Document> {
    let (run, executes) = (Run { cx, source: txn }, verbosity > Verbosity::QueryPlanner);
    let plan = pipeline.plan(run)?;
    let scan = plan.scan.as_ref().map(|request| txn.plan(request).map(|scan| (request, scan))).transpose()?;
    let is_sorted = scan.as_ref().is_some_and(|(_, scan)| scan.is_sorted());
    let stages = &plan.stages[usize::from(is_sorted)..];
    // These become part of the scan.
    let absorbed = if scan.is_some() {
        stages.iter().take_while(|stage| as_find_stage(stage).is_some()).count()
    } else {
        0
    };
    let finish = |read: PlanStage, sorted: bool| {
        let unsorted = plan.stages[..usize::from(is_sorted && !sorted)].iter();
        unsorted
            .chain(&stages[..absorbed])
            .filter_map(as_find_stage)
            .fold(read, |below, (name, details)| below.then(name, details))
    };
    let shown = scan.as_ref().map(|(request, scan)| {
        (scan.query_planner(&request.namespace, &finish), finish(scan.stages(), is_sorted))
    });
    let rows = scan.map_or_else(cursors::empty, |(_, scan)| scan.open(txn));
    let returned = if executes { Some(count_each(rows, stages, run)?) } else { None };
    let elapsed = cx.started().elapsed();
    let cursor = shown.map(|(planner, tree)| {
        let stats = returned
            .as_ref()
            .map(|returned| tree.execution_stats(verbosity, returned[absorbed], txn.examined(), elapsed));
        let planner = planner.with("optimizedPipeline", (absorbed == stages.len()).then_some(true));
        doc! { "queryPlanner": planner, "executionStats": stats }
    });
    if let Some(cursor) = cursor.as_ref().filter(|_| absorbed == stages.len()) {
        return Ok(cursor.clone());
    }
    let is_near = plan.scan.as_ref().is_some_and(|request| request.near.is_some());
    let scan = cursor
        .map(|cursor| (absorbed, doc! { (if is_near { "$geoNearCursor" } else { "$cursor" }): cursor }));
    let later = stages
        .iter()
        .enumerate()
        .skip(absorbed)
        .filter(|(_, stage)| stage.name != "$geoNear")
        .map(|(at, stage)| (at + 1, stage.explain()));
    let listed = scan
        .into_iter()
        .chain(later)
        .map(|(at, stage)| stage.with("nReturned", returned.as_ref().map(|returned| returned[at] as i64)));
    Ok(doc! { "stages": listed.collect::<Array>() })
}

/// Runs the stages, and counts the rows that enter the first and that leave each.
fn count_each(mut rows: Box<dyn Cursor>, stages: &[Stage], run: Run) -> Result<Vec<u64>> {
    let counters: Arc<[AtomicU64]> = stages.iter().map(|_| AtomicU64::new(0)).collect();
    for (at, stage) in stages.iter().enumerate() {
        let counters = counters.clone();
        let counted = cursors::map(rows, move |row, _| {
            counters[at].fetch_add(1, Relaxed);
            Ok(Some(row))
        });
        rows = stage.operation.clone().open(counted, run)?;
    }
    let last = count_rows(rows, run)?;
    Ok(counters.iter().map(|counter| counter.load(Relaxed)).chain([last]).collect())
}

/// The node that stands for a stage in the plan of a `find`.
fn as_find_stage(stage: &Stage) -> Option<(&'static str, Document)> {
    let argument = stage.operation.explain();
    let amount = |amount: Value| amount.as_exact_i64().map(Value::integer);
    Some(match stage.name {
        "$sort" => {
            let sort = argument.as_document()?;
            ("SORT", doc! { "sortPattern": sort.get("sortKey"), "limitAmount": amount(sort.get("limit")) })
        }
        "$skip" => ("SKIP", doc! { "skipAmount": amount(argument) }),
        "$limit" => ("LIMIT", doc! { "limitAmount": amount(argument) }),
        "$project" => {
            let is_simple = argument.as_document()?.iter().all(|(_, rule)| rule.as_bool().is_some());
            (
                if is_simple { "PROJECTION_SIMPLE" } else { "PROJECTION_DEFAULT" },
                doc! { "transformBy": argument },
            )
        }
        _ => return None,
    })
}
