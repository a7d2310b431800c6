//! The engine as pipelines see it.

use pulkdb_pipeline::{JoinIndex, Scan, ScanRequest, Source, View};
use pulkdb_value::{Array, Code, Collation, Context, Namespace, Path, Result, ensure};

use crate::{Plan, Query, Txn};

const MAX_VIEW_DEPTH: usize = 20;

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
        Plan::new(self, collection, query)
    }
}

impl Source for Txn {
    fn scan(&self, request: ScanRequest, _: &Context) -> Result<Scan> {
        let plan = self.plan(&request)?;
        Ok(Scan { sorted: plan.is_sorted(), cursor: plan.open(self) })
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
