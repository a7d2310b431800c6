//! `system.views`, which mirrors a database's views and time series for clients that read it.

use pulkdb_value::{Array, Document, Namespace, Result, ToValueRef, doc};

use super::BUCKETS_PREFIX;
use crate::{Collection, Txn, Writer};

impl Collection {
    /// The source and the pipeline of a view, or of the view that mongod makes for a time series.
    pub fn view_definition(&self) -> Option<(Namespace, Array)> {
        let sibling = |name: &str| self.namespace.sibling(name);
        match &self.series {
            Some(series) => {
                let buckets = format!("{BUCKETS_PREFIX}{}", self.namespace.collection());
                Some((sibling(&buckets), series.unpacking(&self.options)))
            }
            None => Some((
                sibling(self.options.get_ref("viewOn").as_str()?),
                self.options.get("pipeline").into_array()?,
            )),
        }
    }
}

impl Txn {
    /// Brings the mirror of `view` up to date, or removes it.
    pub(crate) fn mirror_view(&mut self, view: &Collection, exists: bool) -> Result<()> {
        let Some((source, pipeline)) = view.view_definition() else { return Ok(()) };
        let mirror = self.writable_or_create(&view.namespace.sibling("system.views"))?;
        let old = self.find_by_id(&mirror, view.namespace.to_value_ref())?;
        let new: Document = doc! {
            "_id": view.namespace,
            "viewOn": source.collection(),
            "pipeline": pipeline,
            "collation": view.options.get("collation"),
        };
        let mut writer = Writer::new(self, mirror);
        match (old, exists) {
            (Some(old), true) => writer.replace(&old, &new),
            (Some(old), false) => writer.delete(&old),
            (None, true) => writer.insert(&new),
            (None, false) => Ok(()),
        }
    }
}
