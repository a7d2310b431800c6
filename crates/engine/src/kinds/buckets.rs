//! `system.buckets.NAME`, through which mongodump and mongorestore reach a time series.
//!
//! Reading it gives an uncompressed bucket for each measurement. Inserting into it unpacks any bucket.

use std::sync::Arc;

use pulkdb_value::{
    Code, Context, Document, DocumentBuilder, MAX_STORED_DEPTH, Namespace, Result, ToValueRef, Value, array,
    bail, check_depth, doc, ensure,
};

use super::{BUCKETS_PREFIX, TimeSeries, column};
use crate::{Collection, Txn, Writer};

/// mongod fills a bucket with 1,000 measurements at most, unless told otherwise.
const MAX_MEASUREMENTS: usize = 100_000;
const MAX_UNPACKED_BYTES: usize = 256 << 20;

impl Txn {
    /// The time series whose buckets mongod would keep under this name.
    pub fn series_behind(&self, namespace: &Namespace) -> Result<Option<Arc<Collection>>> {
        let Some(name) = namespace.collection().strip_prefix(BUCKETS_PREFIX) else { return Ok(None) };
        Ok(self.collection(&namespace.sibling(name))?.filter(|collection| collection.series.is_some()))
    }

    /// A view that is not in the catalog, and shows a time series as buckets.
    pub(crate) fn buckets_view(&self, namespace: &Namespace) -> Result<Option<Arc<Collection>>> {
        let Some(source) = self.series_behind(namespace)? else { return Ok(None) };
        let pipeline = source.series.as_ref().map(|series| array![doc! { "$replaceWith": series.packing() }]);
        let options = doc! { "viewOn": source.namespace.collection(), "pipeline": pipeline };
        Ok(Some(Arc::new(Collection::new(namespace.clone(), source.uuid.clone(), options, 0, Vec::new())?)))
    }

    /// Inserts all the measurements of a bucket.
    pub(crate) fn insert_bucket(
        &mut self,
        namespace: &Namespace,
        bucket: &Document,
        cx: &Context,
    ) -> Result<()> {
        let source = self
            .series_behind(namespace)?
            .map(|source| self.writable(&source.namespace))
            .transpose()?
            .flatten();
        let Some((series, collection)) = source.and_then(|source| Some((source.series.clone()?, source)))
        else {
            bail!(
                Code::NamespaceNotFound,
                "{namespace} holds the buckets of a time-series collection, which must be created first"
            )
        };
        let measurements = series.unpack(bucket, cx)?;
        let mut writer = Writer::new(self, collection).under(cx).expecting(measurements.len());
        measurements.iter().try_for_each(|measurement| writer.insert(measurement))
    }
}

impl TimeSeries {
    /// An expression that makes a bucket of one measurement. Its `_id` must start with its least time.
    fn packing(&self) -> Document {
        let call = |operator: &str, operand: Value| Value::from(doc! { (operator): operand });
        let field = |name: &str| call("$getField", call("$literal", name.into()));
        let without_meta = |meta| call("$unsetField", doc! { "field": meta, "input": "$$ROOT" }.into());
        let fields = self.meta_field.as_ref().map_or("$$ROOT".into(), without_meta);
        let start = doc! { "$dateTrunc": doc! { "date": field(&self.time_field), "unit": "second" } };
        // The added bit keeps the leading zeros, and is cut off again.
        let seconds = call("$toLong", call("$divide", array![doc! { "$toLong": start }, 1000].into()));
        let padded =
            doc! { "$bitOr": array![doc! { "$bitAnd": array![seconds, 0xFFFF_FFFF_i64] }, 1_i64 << 32] };
        let hex = doc! { "$convert": doc! { "input": padded, "to": "string", "base": 16 } };
        let unique = doc! { "$toString": doc! { "$createObjectId": doc! {} } };
        let id = array![
            doc! { "$substrBytes": array![hex, 1, 8] },
            doc! { "$substrBytes": array![unique, 8, 16] }
        ];
        let column = doc! { "k": "$$this.k", "v": doc! { "0": "$$this.v" } };
        doc! {
            "_id": doc! { "$toObjectId": doc! { "$concat": id } },
            "control": doc! {
                "version": doc! { "$literal": 1 },
                "min": doc! { "$setField": doc! { "field": self.time_field, "input": fields, "value": start } },
                "max": fields,
            },
            "meta": self.meta_field.as_deref().map(field),
            "data": doc! { "$arrayToObject": doc! { "$map": doc! { "input": doc! { "$objectToArray": fields }, "in": column } } },
        }
    }

    fn unpack(&self, bucket: &Document, cx: &Context) -> Result<Vec<Document>> {
        let Value::Document(columns) = bucket.get("data") else {
            bail!(Code::BadValue, "A bucket must have a 'data' object")
        };
        let (mut rows, mut bytes) = (Vec::<DocumentBuilder>::new(), 0);
        let meta = bucket.get_ref("meta");
        for (name, column) in columns.iter() {
            let mut set = |row: usize, value: Value| {
                cx.check()?;
                bytes += name.len() + value.as_ref().size() + meta.size();
                ensure!(
                    row < MAX_MEASUREMENTS && bytes < MAX_UNPACKED_BYTES,
                    Code::BadValue,
                    "The bucket is too large to unpack"
                );
                rows.resize_with(rows.len().max(row + 1), DocumentBuilder::new);
                rows[row].push(name, value);
                Ok(())
            };
            match column {
                Value::Document(values) => values
                    .iter()
                    .try_for_each(|(row, value)| set(row.parse().unwrap_or(usize::MAX), value))?,
                Value::Binary(packed) if packed.subtype() == column::SUBTYPE => {
                    column::decode(packed.data(), &mut set)?
                }
                _ => {
                    bail!(Code::BadValue, "The bucket's column '{name}' is neither an object nor compressed")
                }
            }
        }
        let finish = |mut row: DocumentBuilder| {
            self.meta_field.iter().for_each(|name| _ = row.push(name, meta));
            let measurement = row.finish();
            let fits = measurement.size() <= pulkdb_value::MAX_DOCUMENT_SIZE
                && check_depth(measurement.to_value_ref(), MAX_STORED_DEPTH);
            ensure!(fits, Code::BadValue, "The bucket holds a measurement that is too large or too deep");
            Ok(measurement)
        };
        rows.into_iter().map(finish).collect()
    }
}
