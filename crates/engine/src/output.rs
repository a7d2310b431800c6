//! The writes of `$out` and `$merge`.

use std::sync::Arc;

use pulkdb_pipeline::{Cursor, Flow, Merge, Output, OutputMode, Progress, Run, WhenMatched, WhenNotMatched};
use pulkdb_query::{Comparison, Filter, Node, Predicate, Update, finish_insert, finish_replacement};
use pulkdb_value::{
    Code, Context, Document, Error, Namespace, Result, Row, Value, ValueRef, arguments, bail, doc, ensure,
    error, time,
};

use crate::staging::Staging;
use crate::txn::{COMMIT_BYTES, COMMIT_DOCUMENTS, ends_attempt};
use crate::{Access, Collection, Index, Plan, Query, SeriesOptions, Txn, Writer};

/// Refuses what can be known to fail before any row is read.
pub fn check_output(output: &Output, txn: &Txn) -> Result<()> {
    let merge = match &output.mode {
        OutputMode::Replace { timeseries } => {
            return timeseries.iter().try_for_each(|options| series_options(options).map(drop));
        }
        OutputMode::Merge(merge) => merge,
    };
    let target = txn.collection(&output.target)?;
    target.as_deref().map(Collection::refuse_view).transpose()?;
    ensure!(
        target.as_ref().is_none_or(|target| target.series.is_none()),
        1074330,
        "Cannot find index to verify that join fields will be unique: Timeseries collections cannot have unique indexes "
    );
    let on_id = matches!(&merge.on[..], [only] if only.as_str() == "_id");
    ensure!(
        on_id || target.is_some_and(|target| unique_index(&target, merge).is_some()),
        51183,
        "Cannot find index to verify that join fields will be unique"
    );
    Ok(())
}

/// Writes every row of a pipeline that ends in `output`. The rows are read from `run`'s snapshot, so
/// they never include what is being written.
pub fn write_output(output: &Output, rows: &mut dyn Cursor, run: Run, access: &mut Access) -> Result<()> {
    match &output.mode {
        OutputMode::Replace { timeseries } => replace(&output.target, timeseries.as_ref(), rows, run, access),
        OutputMode::Merge(merge) => {
            in_batches(rows, run, |batch| merge_batch(merge, &output.target, batch, access, run.cx))
        }
    }
}

/// `write` says how many of the first documents it has written.
fn in_batches(
    rows: &mut dyn Cursor,
    run: Run,
    mut write: impl FnMut(&[Document]) -> Result<usize>,
) -> Result<()> {
    loop {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let progress = rows.pull(run, &mut |row| {
            bytes += row.document.size();
            batch.push(row.document);
            Ok(if batch.len() < COMMIT_DOCUMENTS && bytes < COMMIT_BYTES {
                Flow::Continue
            } else {
                Flow::Stop
            })
        })?;
        while !batch.is_empty() {
            batch.drain(..write(&batch)?);
        }
        if progress != Progress::Paused {
            return Ok(());
        }
    }
}

/// Fills a new collection that is defined like the target, and then gives it the target's name.
fn replace(
    target: &Namespace,
    series: Option<&Document>,
    rows: &mut dyn Cursor,
    run: Run,
    access: &mut Access,
) -> Result<()> {
    target
        .check_creatable()
        .map_err(|fault| error!(Code::IllegalOperation, "error with target namespace: {fault}"))?;
    let staging = Staging::beside(target, access.engine());
    let original = access.write(run.cx, |txn| create_like(target, series, &staging.namespace, txn))?;
    let filled = in_batches(rows, run, |batch| {
        access.write(run.cx, |txn| {
            let collection = staging.collection(txn)?;
            let mut writer = Writer::new(txn, collection).under(run.cx).expecting(batch.len());
            let mut written = 0;
            while let Some(document) = batch.get(written).filter(|_| !writer.txn.is_full()) {
                writer.insert(&finish_insert(document, true)?)?;
                written += 1;
            }
            Ok(written)
        })
    });
    let renamed = filled.and_then(|()| {
        access.write(run.cx, |txn| {
            let current = txn.writable(target)?;
            ensure!(
                current.is_none() || definition(current.as_deref()) == definition(original.as_deref()),
                Code::CommandFailed,
                "options or indexes of target collection {target} changed during processing"
            );
            let collection = staging.collection(txn)?;
            txn.rename(&collection, target, current.as_deref())
        })
    });
    if renamed.is_err() {
        // The operation may have been killed, and its first error is the one to report.
        _ = access.write(&Context::default(), |txn| {
            staging.collection(txn).and_then(|staged| txn.drop_collection(&staged))
        });
    }
    renamed
}

/// A collection's options and secondary indexes.
fn definition(collection: Option<&Collection>) -> (Document, Vec<&Document>) {
    let indexes = collection.iter().flat_map(|it| it.ready_indexes()).filter(|index| !index.is_id());
    (collection.map_or_default(|it| it.options.clone()), indexes.map(|index| &index.spec).collect())
}

/// Creates `staging` with the definition of `target`, which it returns.
fn create_like(
    target: &Namespace,
    series: Option<&Document>,
    staging: &Namespace,
    txn: &mut Txn,
) -> Result<Option<Arc<Collection>>> {
    let original = txn.collection(target)?;
    let (mut options, indexes) = definition(original.as_deref());
    if let Some(asked) = series {
        let normal = series_options(asked)?.with_default_bucketing()?;
        let order =
            ["timeField", "metaField", "granularity", "bucketRoundingSeconds", "bucketMaxSpanSeconds"];
        let asked: Document = order.into_iter().map(|name| (name, asked.get_ref(name))).collect();
        match options.get("timeseries") {
            _ if original.is_none() => options = doc! { "timeseries": normal },
            Value::Document(found) => ensure!(
                found == normal,
                7406103,
                "Time-series options inputted must match the existing time-series collection. Received: {asked}Found: timeseries: {found}"
            ),
            _ => bail!(
                7268700,
                "Cannot create a time-series collection from a non time-series collection or view."
            ),
        }
    }
    if let Some(original) = &original {
        original.refuse_view()?;
        ensure!(original.cap.is_none(), 17152, "namespace '{target}' is capped so it can't be used for $out");
    }
    let mut staged = Collection::clone(&*txn.create(staging, options)?);
    for spec in indexes {
        let index = Index::new(spec.clone(), txn.allocate(1)?, true)?;
        if staged.indexes.iter().all(|other| other.name != index.name) {
            staged.indexes.push(Arc::new(index));
        }
    }
    txn.save(Collection { staged_at: Some(time::now()), ..staged });
    Ok(original)
}

fn series_options(options: &Document) -> Result<SeriesOptions> {
    arguments::parse(options, "$out.timeseries")
}

/// The index that makes the `on` fields unique.
fn unique_index<'a>(target: &'a Collection, merge: &Merge) -> Option<&'a Arc<Index>> {
    target.ready_indexes().find(|index| {
        (index.unique || index.is_id())
            && index.partial.is_none()
            && index.collation == merge.environment.collation
            && index.fields.len() == merge.on.len()
            && index.fields.iter().all(|field| merge.on.contains(&field.path))
    })
}

/// Merges documents in one commit. Those before a document that fails are kept.
fn merge_batch(
    merge: &Merge,
    target: &Namespace,
    batch: &[Document],
    access: &mut Access,
    cx: &Context,
) -> Result<usize> {
    let (failure, written) = access.write(cx, |txn| {
        let (mut failure, mut written) = (None, 0);
        while let Some(document) = batch.get(written).filter(|_| !txn.is_full()) {
            written += 1;
            cx.check()?;
            match merge_one(merge, target, document, txn, cx) {
                Err(fault) if ends_attempt(&fault) => return Err(fault),
                Err(fault) => {
                    failure.get_or_insert(explain_failure(fault, merge));
                }
                Ok(()) => {}
            }
        }
        Ok((failure, written))
    })?;
    failure.map_or(Ok(written), Err)
}

fn explain_failure(fault: Error, merge: &Merge) -> Error {
    const UPDATE: &str = "Plan executor error during update";
    match fault.code() {
        Code::DuplicateKey if merge.when_matched == WhenMatched::Fail => {
            fault.context("$merge with whenMatched: fail found an existing document with the same values for the 'on' fields")
        }
        Code::DuplicateKey => fault.context(UPDATE).context("$merge failed due to a DuplicateKey error"),
        Code::ImmutableField => fault
            .context(UPDATE)
            .context("$merge failed to update the matching document, did you attempt to modify the _id or the shard key?"),
        Code::DollarPrefixedFieldName => fault.context(UPDATE),
        _ => fault,
    }
}

fn merge_one(
    merge: &Merge,
    target: &Namespace,
    incoming: &Document,
    txn: &mut Txn,
    cx: &Context,
) -> Result<()> {
    let collection = txn.writable(target)?;
    let pipeline = match &merge.when_matched {
        WhenMatched::Pipeline(stages) => Some(merge.update(stages, target, incoming, cx)?),
        _ => None,
    };
    let existing = find_match(merge, collection.as_ref(), incoming, txn, cx)?;
    let (Some(collection), Some(existing)) =
        (collection, existing.filter(|_| merge.when_matched != WhenMatched::Fail))
    else {
        return match merge.when_not_matched {
            WhenNotMatched::Insert => {
                let stamps = !matches!(merge.when_matched, WhenMatched::Merge | WhenMatched::KeepExisting);
                let (collection, document) =
                    (txn.writable_or_create(target)?, finish_insert(incoming, stamps)?);
                Writer::new(txn, collection).under(cx).insert(&document)
            }
            WhenNotMatched::Discard => Ok(()),
            WhenNotMatched::Fail => bail!(
                Code::MergeStageNoMatchingDocument,
                "$merge could not find a matching document in the target collection for at least one document in the source collection"
            ),
        };
    };
    let old = &existing.document;
    let new = match (&merge.when_matched, pipeline) {
        (_, Some(pipeline)) => pipeline.apply(old, cx)?,
        (WhenMatched::Replace, _) => incoming.clone(),
        (WhenMatched::Merge, _) if !incoming.is_empty() => {
            let set = Update::parse(&doc! { "$set": incoming }, &[], &merge.environment)?;
            let Some(updated) = set.apply(old, &Filter::default(), cx)? else { return Ok(()) };
            return Writer::new(txn, collection).under(cx).update(
                &existing,
                &updated.document,
                updated.description(),
            );
        }
        _ => return Ok(()),
    };
    let new = finish_replacement(old, &new, true)?;
    if new == *old { Ok(()) } else { Writer::new(txn, collection).under(cx).replace(&existing, &new) }
}

/// The document of the target that has the same `on` fields.
fn find_match(
    merge: &Merge,
    target: Option<&Arc<Collection>>,
    incoming: &Document,
    txn: &Txn,
    cx: &Context,
) -> Result<Option<Row>> {
    let is_sparse = target.and_then(|target| unique_index(target, merge)).is_some_and(|index| index.sparse);
    let mut conditions = Vec::new();
    for path in &merge.on {
        let value = match path.get(incoming.as_ref()) {
            ValueRef::Array(_) => bail!(51185, "$merge write error: 'on' field '{path}' is an array"),
            // It is about to get a new one.
            ValueRef::Missing if path.as_str() == "_id" => return Ok(None),
            value if value.is_nullish() && is_sparse => {
                bail!(
                    51132,
                    "$merge write error: 'on' field '{path}' cannot be missing, null or undefined if supporting index is sparse"
                )
            }
            value => value.to_value().or_null(),
        };
        conditions.push(Node::Field(path.clone(), Predicate::Compare(Comparison::Eq, value)));
    }
    let filter = Filter::new(Node::And(conditions), merge.environment.collation.clone());
    let mut found = None;
    Plan::new(txn, target.cloned(), Query { limit: Some(1), ..Query::new(&filter) })?.open(txn).pull(
        Run { cx, source: txn },
        &mut |row| {
            found = Some(row);
            Ok(Flow::Stop)
        },
    )?;
    Ok(found)
}
