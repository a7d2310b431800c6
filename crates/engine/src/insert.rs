//! Inserting a batch of documents, many to a commit.

use pulkdb_query::finish_insert;
use pulkdb_value::{Array, Context, Document, Error, Namespace, Result, Value, array, error};

use crate::txn::{COMMIT_BYTES, COMMIT_DOCUMENTS, ends_attempt};
use crate::{Access, BUCKETS_PREFIX, Receipt, Writer};

#[derive(Clone, Copy)]
pub struct InsertOptions {
    /// Stop at the first document that is refused.
    pub ordered: bool,
    /// Store a top-level `Timestamp(0, 0)` as it is, not as the present time.
    pub keep_empty_timestamps: bool,
}

#[derive(Default)]
pub struct Inserted {
    pub count: usize,
    /// The refused documents, by position.
    pub errors: Vec<(usize, Error)>,
}

impl Receipt for Inserted {
    /// The count, then each error.
    fn save(&self) -> Value {
        let error = |(at, fault): &(usize, Error)| {
            array![*at as i64, fault.code().0, fault.message(), fault.details()].into()
        };
        std::iter::once(Value::count(self.count))
            .chain(self.errors.iter().map(error))
            .collect::<Array>()
            .into()
    }

    fn restore(saved: Value) -> Self {
        let saved = saved.into_array().unwrap_or_default();
        let number = |value: Value| value.as_exact_i32().unwrap_or(0);
        let error = |entry: Array| {
            let fault = error!(number(entry.get(1)), "{}", entry.get(2).as_str().unwrap_or_default());
            (
                number(entry.get(0)) as usize,
                fault.with_details(entry.get(3).into_document().unwrap_or_default()),
            )
        };
        Self {
            count: number(saved.get(0)) as usize,
            errors: saved.iter().filter_map(Value::into_array).map(error).collect(),
        }
    }
}

pub fn insert(
    access: &mut Access,
    cx: &Context,
    namespace: &Namespace,
    documents: &[Document],
    options: InsertOptions,
) -> Inserted {
    if namespace.collection().starts_with(BUCKETS_PREFIX) {
        return insert_buckets(access, cx, namespace, documents, options.ordered);
    }
    let mut total = Inserted::default();
    // A retry must divide the documents as the first attempt did. So each step's share depends on them alone.
    let (mut first, mut start, mut end) = (0, 0, 0);
    while start < documents.len() && (total.errors.is_empty() || !options.ordered) {
        let mut bytes = 0;
        let fits = |document: &&Document| {
            bytes += document.size();
            bytes <= COMMIT_BYTES
        };
        if start == end {
            first = start;
            end += documents[start..].iter().take(COMMIT_DOCUMENTS).take_while(fits).count().max(1);
        }
        let chunk = &documents[start..end];
        let outcome: Result<Inserted> = access.write_part(cx, start - first, |txn| {
            // Documents that could be stored nowhere do not create the collection.
            let attempted = &chunk[..if options.ordered { 1 } else { chunk.len() }];
            let refusal = |(at, document)| Some((start + at, finish_insert(document, false).err()?));
            let collection = match txn.writable(namespace)? {
                Some(collection) => collection,
                None => match attempted.iter().enumerate().map(refusal).collect() {
                    Some(errors) => return Ok(Inserted { count: 0, errors }),
                    None => txn.writable_or_create(namespace)?,
                },
            };
            // A measurement gets no `_id` from the server.
            let is_series = collection.series.is_some();
            let finished =
                if is_series { None } else { txn.prefetch_inserts(&collection, chunk, options, cx)? };
            let chunk = finished.as_deref().unwrap_or(chunk);
            let mut writer = Writer::new(txn, collection).under(cx).expecting(chunk.len());
            let mut inserted = Inserted::default();
            for (at, document) in chunk.iter().enumerate() {
                cx.check()?;
                match finish_insert(document, !options.keep_empty_timestamps)
                    .and_then(|finished| writer.insert(if is_series { document } else { &finished }))
                {
                    Ok(()) => inserted.count += 1,
                    Err(fault) if ends_attempt(&fault) => return Err(fault),
                    Err(fault) => {
                        inserted.errors.push((start + at, fault));
                        if options.ordered {
                            break;
                        }
                    }
                }
                if writer.txn.is_full() {
                    break;
                }
            }
            Ok(inserted)
        });
        match outcome {
            Ok(inserted) => {
                start += (inserted.count + inserted.errors.len()).max(1);
                total.count += inserted.count;
                total.errors.extend(inserted.errors);
            }
            // What stopped the commit stops every document that is left.
            Err(fault) => {
                let end = if options.ordered { start + 1 } else { documents.len() };
                total.errors.extend((start..end).map(|at| (at, fault.clone())));
                break;
            }
        }
    }
    total
}

/// Each bucket's measurements are one commit.
fn insert_buckets(
    access: &mut Access,
    cx: &Context,
    namespace: &Namespace,
    buckets: &[Document],
    ordered: bool,
) -> Inserted {
    let mut total = Inserted::default();
    for (at, bucket) in buckets.iter().enumerate() {
        let one = || Inserted { count: 1, errors: Vec::new() };
        match access.write_once(cx, |txn| txn.insert_bucket(namespace, bucket, cx).map(|()| one())) {
            Ok(inserted) => total.count += inserted.count,
            Err(fault) => total.errors.push((at, fault)),
        }
        if total.errors.last().is_some_and(|(_, fault)| ordered || fault.is_interruption()) {
            break;
        }
    }
    total
}
