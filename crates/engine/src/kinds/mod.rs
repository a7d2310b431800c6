//! What sets some collections apart: validators, caps, time series, views and expiry.
//!
//! A plain collection has none of these, and its writes pay one test for them all.

mod bucketing;
mod buckets;
mod capped;
mod column;
mod expiry;
mod series;
mod validation;
mod views;

use pulkdb_value::{Code, Document, Result, ensure};

pub use bucketing::{SeriesChange, SeriesOptions};
pub use capped::{Cap, trim};
pub use expiry::{check_expiry, sweep};
pub use series::{BUCKETS_PREFIX, TimeSeries};
pub(crate) use validation::Validation;

use crate::Writer;

impl Writer<'_> {
    /// Applies the collection's own rules to a change, and returns the document to store.
    pub(crate) fn admit(&self, old: Option<&Document>, new: Option<&Document>) -> Result<Option<Document>> {
        let (collection, in_transaction) = (&self.collection, self.txn.owner.is_some());
        let namespace = &collection.namespace;
        ensure!(
            !(in_transaction && collection.cap.is_some()),
            Code::OperationNotSupportedInTransaction,
            "Collection '{namespace}' is a capped collection. Writes in transactions are not allowed on capped collections."
        );
        if let Some(series) = &collection.series {
            ensure!(
                !in_transaction,
                Code::OperationNotSupportedInTransaction,
                "Cannot {} a time-series collection in a multi-document transaction: {namespace}",
                if old.is_none() {
                    "insert into"
                } else if new.is_none() {
                    "remove from"
                } else {
                    "perform an update on"
                }
            );
            return new.map(|new| series.measurement(new)).transpose();
        }
        if let (Some(validation), Some(new), false) =
            (&collection.validation, new, self.txn.bypass_validation)
        {
            validation.check(self, old, new)?;
        }
        Ok(new.cloned())
    }
}
