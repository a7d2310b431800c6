//! `$collStats`, `$indexStats`, `$listCatalog` and `$planCacheStats`.

use pulkdb_engine::{Collection, Txn};
use pulkdb_pipeline::{ParseContext, Run, Stage, StageKind, Trait, cursors};
use pulkdb_value::arguments::{Switch, check_range};
use pulkdb_value::{
    Array, Code, Document, Namespace, Result, Value, arguments, bail, doc, ensure, error, time,
};

use super::Host;
use crate::auth::Action;
use crate::commands::collections::resolve;
use crate::dispatch::{Command, Operation};
use crate::monitoring::counters::Latencies;
use crate::monitoring::sizes::storage_stats;
use crate::state::State;

const TRAITS: &[Trait] = &[Trait::Generates, Trait::NotInTransaction, Trait::NotStrict];

pub const STAGES: &[StageKind] = &[
    StageKind::new("$collStats", coll_stats, &[Trait::Generates, Trait::NotInTransaction]),
    StageKind::new("$indexStats", index_stats, TRAITS),
    StageKind::new(
        "$listCatalog",
        list_catalog,
        &[Trait::Generates, Trait::Collectionless, Trait::NotStrict],
    ),
    StageKind::new(
        "$planCacheStats",
        plan_cache_stats,
        &[Trait::Generates, Trait::NotInTransaction, Trait::NotStrict, Trait::LocalRead],
    ),
];

pub const COMMANDS: &[Command] =
    &[Command::new("planCacheClear", plan_cache_clear).needs(&[Action::PlanCacheWrite])];

/// A stage whose rows are worked out when the first is asked for.
fn rows_of(
    name: &'static str,
    argument: &Value,
    context: &ParseContext,
    rows: impl Fn(&State, &Txn, &Namespace) -> Result<Vec<Document>> + Clone + Send + Sync + 'static,
) -> Result<Vec<Stage>> {
    let (server, namespace) = (Host::of(context)?.server.clone(), context.namespace.clone());
    Stage::generator(name, argument, move |_| {
        let (rows, server, namespace) = (rows.clone(), server.clone(), namespace.clone());
        Ok(cursors::deferred(move |run: Run| Ok(cursors::rows(rows(&server, Txn::of(run)?, &namespace)?))))
    })
}

fn expect_empty(argument: &Value, code: i32, complaint: &str) -> Result<()> {
    ensure!(argument.as_document().is_some_and(Document::is_empty), code, "{complaint}");
    Ok(())
}

arguments! {
    #[derive(Clone)]
    struct CollStats {
        latency_stats: Option<LatencyOptions>,
        storage_stats: Option<StorageOptions>,
        count: Option<Document>,
        query_exec_stats: Option<Document>,
    }

    #[derive(Clone)]
    struct LatencyOptions { histograms: Switch }

    #[derive(Clone)]
    struct StorageOptions { scale: i32 = 1, _verbose: Switch, _wait_for_lock: Switch, _numeric_only: Switch }
}

fn coll_stats(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Value::Document(spec) = argument else {
        bail!(5447000, "$collStats must take a nested object but found: $collStats: {argument}")
    };
    // Here mongod lets a repeated option replace the earlier one.
    let spec = &spec.iter().fold(Document::new(), |options, (name, value)| options.with(name, value));
    let wanted: CollStats = arguments::parse(spec, "$collStats")?;
    for options in [&wanted.count, &wanted.query_exec_stats].into_iter().flatten() {
        ensure!(options.is_empty(), 31170, "expected an empty object, but got {options}");
    }
    wanted
        .storage_stats
        .as_ref()
        .map(|options| check_range("scale", options.scale.into(), 1, i64::MAX))
        .transpose()?;
    ensure!(
        !context.api_strict || spec.names().all(|name| name == "count"),
        Code::APIStrictError,
        "only the 'count' option to $collStats is supported in API Version 1"
    );
    rows_of("$collStats", argument, context, move |server, txn, namespace| {
        Ok(vec![wanted.describe(server, txn, namespace)?])
    })
}

impl CollStats {
    fn describe(&self, server: &State, txn: &Txn, namespace: &Namespace) -> Result<Document> {
        let found = resolve(txn, namespace)?;
        let collection = |section: &str| match found.as_deref() {
            Some(collection) => collection.refuse_view().map(|()| collection),
            None => Err(error!(Code::NamespaceNotFound, "Collection [{namespace}] not found.")
                .context(format_args!("Unable to retrieve {section} in $collStats stage"))),
        };
        let latencies = self.latency_stats.as_ref().map(|options| {
            let used = server.counters.collections().into_iter().find(|(known, _)| known == namespace).map_or_default(|(_, used)| used);
            let show = |latencies: &Latencies| {
                let buckets = (0..).zip(latencies.histogram).filter(|(_, count)| *count > 0);
                let histogram: Array = buckets.map(|(bit, count)| doc! { "micros": (1_i64 << bit) & !1, "count": i64::from(count) }).collect();
                let Latencies { runs, .. } = latencies;
                doc! { "histogram": options.histograms.0.then_some(histogram), "latency": runs.time.as_micros() as i64, "ops": runs.count }
            };
            ["reads", "writes", "commands", "transactions"].into_iter().zip(used.latencies.iter().map(show)).collect::<Document>()
        });
        let storage = |options: &StorageOptions| {
            storage_stats(txn, Some(collection("storageStats")?), options.scale.into())
        };
        let count =
            |_| txn.collection_totals(collection("count")?).map(|totals| Value::integer(totals.entries));
        let scans = |_| {
            collection("queryExecStats")
                .map(|it| doc! { "collectionScans": doc! { "total": txn.engine().usage.of(it.records).0 } })
        };
        Ok(doc! {
            "ns": namespace,
            "host": server.host_name(),
            "localTime": Value::Date(time::now()),
            "latencyStats": latencies,
            "storageStats": self.storage_stats.as_ref().map(storage).transpose()?,
            "count": self.count.as_ref().map(count).transpose()?,
            "queryExecStats": self.query_exec_stats.as_ref().map(scans).transpose()?,
        })
    }
}

fn index_stats(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    expect_empty(argument, 28803, "The $indexStats stage specification must be an empty object")?;
    rows_of("$indexStats", argument, context, |server, txn, namespace| {
        let Some(collection) = resolve(txn, namespace)? else { return Ok(Vec::new()) };
        let describe = |index: &std::sync::Arc<pulkdb_engine::Index>| {
            let (reads, since) = txn.engine().usage.of(index.space);
            doc! {
                "name": index.name,
                "key": index.pattern,
                "accesses": doc! { "ops": reads, "since": Value::Date(since) },
                "host": server.host_name(),
                "spec": index.listed(&collection),
                "building": (!index.ready).then_some(true),
            }
        };
        Ok(collection.listed_indexes().map(describe).collect())
    })
}

fn list_catalog(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    expect_empty(argument, 6200600, "The $listCatalog stage specification must be an empty object")?;
    let everything = context.is_collectionless();
    ensure!(
        !everything || context.namespace.database() == "admin",
        Code::InvalidNamespace,
        "Collectionless $listCatalog must be run against the 'admin' database with {{aggregate: 1}}"
    );
    rows_of("$listCatalog", argument, context, move |_, txn, namespace| {
        let collections = match everything {
            true => txn
                .databases()?
                .iter()
                .map(|name| txn.collections(name))
                .collect::<Result<Vec<_>>>()?
                .concat(),
            false => Vec::from_iter(txn.collection(namespace)?),
        };
        Ok(collections.iter().map(|collection| catalog_entry(collection)).collect())
    })
}

fn catalog_entry(collection: &Collection) -> Document {
    let index = |index: &std::sync::Arc<pulkdb_engine::Index>| doc! { "spec": index.spec, "ready": index.ready, "multikey": index.is_multikey() };
    let (namespace, indexes) =
        (&collection.namespace, collection.listed_indexes().map(index).collect::<Array>());
    doc! {
        "db": namespace.database(),
        "name": namespace.collection(),
        "type": collection.type_name(),
        "md": doc! { "ns": namespace, "options": collection.options.with("uuid", &collection.uuid), "indexes": indexes },
        "ns": namespace,
    }
}

/// Every query is planned afresh, so the plan cache is always empty.
fn plan_cache_stats(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Value::Document(options) = argument else {
        bail!(Code::FailedToParse, "$planCacheStats value must be an object. Found: {}", argument.kind())
    };
    ensure!(
        options.names().all(|name| name == "allHosts"),
        Code::FailedToParse,
        "$planCacheStats parameters object may only contain 'allHosts'"
    );
    rows_of("$planCacheStats", argument, context, |_, txn, namespace| {
        ensure!(txn.collection(namespace)?.is_some(), 50933, "collection '{namespace}' does not exist");
        Ok(Vec::new())
    })
}

fn plan_cache_clear(op: &mut Operation) -> Result<Document> {
    op.access.read()?.collection(&op.namespace()?)?.map(|collection| collection.refuse_view()).transpose()?;
    Ok(doc! {})
}
