//! The engine as pipelines see it.

use std::path::PathBuf;

use foldhash::HashSet;
use pulkdb_pipeline::{JoinIndex, Scan, ScanRequest, Source, View};
use pulkdb_storage::Direction;
use pulkdb_value::{Array, Code, Collation, Context, Namespace, Path, Result, Row, ensure};

use crate::changes::{OplogScan, is_oplog};
use crate::{Plan, Query, Txn};

const MAX_VIEW_DEPTH: usize = 20;
/// Scanning this many documents costs about as much as fetching one.
const DOCUMENTS_PER_GUESS: u64 = 20;
/// Larger samples are drawn by a sort, which can spill.
const MAX_DRAWN: u64 = 10_000;
const MAX_DRAWN_BYTES: u64 = 16 << 20;

impl Txn {
    /// Plans the scan at the start of a pipeline.
    pub fn plan<'a>(&self, request: &'a ScanRequest) -> Result<Plan<'a>> {
        let mut query = Query {
            collation: request.environment.collation(),
            fields: request.fields.clone(),
            hint: request.hint.as_ref(),
            limit: request.limit,
            near: request.near.as_ref(),
            with_scores: request.with_scores,
            with_keys: request.with_keys,
            ..Query::new(&request.filter)
        };
        if let Some(sort) = &request.sort {
            query = query.sorted_by(sort);
        }
        let (namespace, collection) = (&request.namespace, self.collection(&request.namespace)?);
        ensure!(
            collection.is_some() || request.near.is_none(),
            Code::NamespaceNotFound,
            "$geoNear needs a collection to run, but {namespace} does not exist"
        );
        crate::plan::check_text_target(&request.filter, namespace, collection.is_some())?;
        let Some(path) = &request.first_of_each else { return Plan::new(self, collection, query) };
        // Passing over a value's later rows is right only if the index gives the order that makes them later.
        let plan = Plan::new(self, collection.clone(), Query { distinct: Some(path), ..query.clone() })?;
        if request.sort.is_none() || plan.is_sorted() { Ok(plan) } else { Plan::new(self, collection, query) }
    }
}

impl Source for Txn {
    fn scan(&self, request: ScanRequest, _: &Context) -> Result<Scan> {
        if is_oplog(&request.namespace) {
            return Ok(Scan {
                sorted: false,
                cursor: OplogScan::open(self, request.filter, Direction::Forward, false),
            });
        }
        let plan = self.plan(&request)?;
        Ok(Scan { sorted: plan.is_sorted(), cursor: plan.open(self) })
    }

    fn sample(&self, namespace: &Namespace, size: u64, cx: &Context) -> Result<Option<Vec<Row>>> {
        let Some(collection) = self.collection(namespace)? else { return Ok(None) };
        let totals = self.collection_totals(&collection)?;
        let (documents, average) = (totals.entries as u64, (totals.bytes / totals.entries.max(1)) as u64);
        let first = self.end_record(&collection, Direction::Forward)?;
        let ids = first..=self.end_record(&collection, Direction::Backward)?;
        // Ids have gaps, so it takes this many guesses on average.
        let guesses = size.saturating_mul((ids.end() - first) / documents.max(1) + 1);
        if guesses > documents / DOCUMENTS_PER_GUESS || size > MAX_DRAWN || size * average > MAX_DRAWN_BYTES {
            return Ok(None);
        }
        let (mut rows, mut tried) = (Vec::new(), HashSet::default());
        while (rows.len() as u64) < size {
            cx.check()?;
            let record = fastrand::u64(ids.clone());
            if tried.insert(record) {
                rows.extend(
                    self.record(&collection, record)?
                        .map(|document| Row { document, record, meta: None }.kept()),
                );
            }
        }
        self.examined.add(0, size);
        Ok(Some(rows))
    }

    fn working_memory(&self) -> usize {
        self.engine.working_memory.load(std::sync::atomic::Ordering::Relaxed)
    }

    fn spill_directory(&self) -> PathBuf {
        self.engine.spill_directory.get().cloned().unwrap_or_else(std::env::temp_dir)
    }

    fn view(&self, namespace: &Namespace) -> Result<Option<View>> {
        let (mut views, mut collection) = (Vec::new(), namespace.clone());
        while let Some(view) = self.collection(&collection)?.filter(|entry| entry.is_view()) {
            ensure!(
                views.len() < MAX_VIEW_DEPTH,
                Code::ViewDepthLimitExceeded,
                "View depth too deep or view cycle detected; maximum depth is {MAX_VIEW_DEPTH}"
            );
            collection = collection.sibling(view.options.get_ref("viewOn").as_str().unwrap_or_default());
            views.push(view);
        }
        let pipelines = views.iter().rev().filter_map(|view| view.options.get_ref("pipeline").as_array());
        let pipeline: Array = pipelines.flat_map(|stages| stages.iter()).collect();
        Ok(views.first().map(|view| View { collection, pipeline, collation: view.collation.clone() }))
    }

    fn join_index(
        &self,
        namespace: &Namespace,
        path: &Path,
        collation: Option<&Collation>,
    ) -> Result<Option<JoinIndex>> {
        let Some(collection) = self.collection(namespace)? else { return Ok(None) };
        let usable = collection.ready_indexes().filter(|index| {
            index.fields.first().is_some_and(|field| field.path == *path)
                && !index.hidden
                && index.partial.is_none()
                && index.collation.as_ref() == collation
        });
        let Some(keeps_order) = usable.map(|index| index.fields.len() == 1).max() else {
            self.engine.usage.note_join(&collection, path);
            return Ok(None);
        };
        let totals = self.collection_totals(&collection)?;
        Ok(Some(JoinIndex { documents: totals.entries as u64, bytes: totals.bytes as u64, keeps_order }))
    }
}
