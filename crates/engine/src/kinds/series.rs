//! Time-series collections. A measurement is an ordinary record, and an internal index orders them by time.
//!
//! mongod packs measurements into buckets, which limits what can be updated and indexed. The same limits
//! hold here, so that what passes on pulkdb also passes there.

use pulkdb_query::{Filter, Node};
use pulkdb_value::{Array, Code, Document, DocumentBuilder, Result, Str, Value, bail, doc, ensure};

use crate::{Statement, UpdateSpec};

/// Starts the name under which mongod keeps a time series' buckets.
pub const BUCKETS_PREFIX: &str = "system.buckets.";

const CODE: Code = Code::InvalidOptions;

#[derive(Clone)]
pub struct TimeSeries {
    pub time_field: Str,
    pub meta_field: Option<Str>,
}

impl TimeSeries {
    pub(crate) fn of(options: &Document) -> Option<Self> {
        let series = options.get_ref("timeseries").as_document()?;
        let field = |name| series.get(name).as_str().map(Str::from);
        Some(Self { time_field: field("timeField")?, meta_field: field("metaField") })
    }

    /// The indexes that the collection starts with, less their collation.
    pub(crate) fn first_indexes(&self) -> Vec<Document> {
        let time: &str = &self.time_field;
        let by_time = doc! { "v": 2, "key": doc! { (time): 1 }, "name": "_time_", "internal": true };
        let by_meta = self.meta_field.as_deref().map(|meta| {
            doc! { "v": 2, "key": doc! { (meta): 1, (time): 1 }, "name": format!("{meta}_1_{time}_1") }
        });
        [by_time].into_iter().chain(by_meta).collect()
    }

    /// A document as it comes back out of a bucket: its time, its metadata with sorted fields, and the rest.
    pub(crate) fn measurement(&self, document: &Document) -> Result<Document> {
        let (time, meta) = (&*self.time_field, self.meta_field.as_deref());
        let moment = document.get(time);
        ensure!(
            matches!(moment, Value::Date(_)),
            Code::BadValue,
            "'{time}' must be present and contain a valid BSON UTC datetime value"
        );
        let mut stored = DocumentBuilder::with_capacity(document.size());
        stored.push(time, moment);
        meta.map(|meta| stored.push(meta, sort_fields(document.get(meta))));
        for element in document.elements().filter(|it| it.name() != time && Some(it.name()) != meta) {
            stored.push_element(element);
        }
        Ok(stored.finish())
    }

    fn is_meta(&self, path: &str) -> bool {
        path.split('.').next() == self.meta_field.as_deref()
    }

    fn reads_only_meta(&self, node: &Node) -> bool {
        !node.any(&|node| matches!(node, Node::Field(path, _) if !self.is_meta(path.as_str())))
    }

    /// An update may only change the metadata of all the measurements that some metadata selects.
    pub(crate) fn check_update(
        &self,
        statement: &Statement,
        update: &UpdateSpec,
        filter: &Filter,
    ) -> Result<()> {
        const REFUSAL: &str = "Cannot perform an update on a time-series collection";
        ensure!(statement.multi, CODE, "Cannot perform a non-multi update on a time-series collection");
        ensure!(!update.upsert, CODE, "Cannot perform an upsert on a time-series collection");
        let Some(meta) = &self.meta_field else { bail!(CODE, "{REFUSAL} that does not have a metaField") };
        const EITHER: &str = "an update or delete on a time-series collection";
        ensure!(!statement.filter.contains("$expr"), CODE, "Cannot use $expr when performing {EITHER}");
        ensure!(
            self.reads_only_meta(&filter.root),
            CODE,
            "Cannot perform {EITHER} when querying on a field that is not the metaField '{meta}'"
        );
        let Value::Document(change) = update.change else { bail!(CODE, "{REFUSAL} using a pipeline update") };
        ensure!(
            change.names().any(|name| name.starts_with('$')),
            CODE,
            "{REFUSAL} using a replacement document"
        );
        for (operator, operands) in change.as_ref().iter() {
            for (path, operand) in operands.as_document().into_iter().flat_map(|operands| operands.iter()) {
                let destination = operand.as_str().filter(|_| operator == "$rename");
                ensure!(
                    self.is_meta(path) && destination.is_none_or(|path| self.is_meta(path)),
                    CODE,
                    "{REFUSAL} which updates a field that is not the metaField '{meta}'"
                );
            }
        }
        Ok(())
    }

    /// Checks a specification whose fields are known to have the right types.
    pub fn check_index(&self, spec: &Document, partial: Option<&Filter>) -> Result<()> {
        let pattern = spec.get("key").into_document().unwrap_or_default();
        for (path, kind) in pattern.iter() {
            ensure!(
                kind.as_str() != Some("text"),
                CODE,
                "Text indexes are not supported on time-series collections"
            );
            let rule = match kind.as_str() {
                Some(_) if path == &*self.time_field => {
                    "the time field must be ascending or descending (numbers only)"
                }
                Some(plugin) if plugin != "2dsphere" && !self.is_meta(path) => {
                    "measurement fields must be ascending or descending (numbers only), or '2dsphere'"
                }
                _ if path.ends_with("$**") && !self.is_meta(path) => {
                    return Err(wildcard_refusal(spec, path, &kind));
                }
                _ => continue,
            };
            bail!(
                Code::CannotCreateIndex,
                "BadValue: Invalid index spec for time-series collection: {pattern}. Indexes on {rule}: {path}: {kind}"
            );
        }
        // An index of that name is unique, and cannot be dropped.
        ensure!(
            spec.get_ref("name").as_str() != Some("_id_"),
            Code::BadValue,
            "The index name '_id_' is reserved for the _id index, which must have key pattern {{_id: 1}}, found key: \
             {{ control.min._id: 1, control.max._id: 1 }}"
        );
        let asks = |option| spec.get_ref(option).is_truthy();
        ensure!(!asks("unique"), CODE, "Unique indexes are not supported on time-series collections");
        ensure!(
            !asks("sparse") || pattern.names().all(|path| self.is_meta(path) || path == &*self.time_field),
            CODE,
            "Sparse indexes are not supported on time-series measurements"
        );
        ensure!(
            !(spec.contains("partialFilterExpression") && spec.contains("collation")),
            Code::IndexOptionsConflict,
            "On a time-series collection, partialFilterExpression and collation arguments are incompatible"
        );
        if spec.contains("expireAfterSeconds") {
            ensure!(
                partial.is_some_and(|filter| self.reads_only_meta(&filter.root)),
                CODE,
                "TTL indexes on time-series collections require a partialFilterExpression on the metaField"
            );
            ensure!(
                pattern.names().eq([&*self.time_field]),
                CODE,
                "TTL indexes on time-series collections require a single key on the time field"
            );
        }
        Ok(())
    }

    /// The entry of `system.views` that stands for the collection.
    pub(crate) fn unpacking(&self, options: &Document) -> Array {
        let span =
            options.get_ref("timeseries").as_document().map(|series| series.get("bucketMaxSpanSeconds"));
        let unpack =
            doc! { "timeField": self.time_field, "metaField": self.meta_field, "bucketMaxSpanSeconds": span };
        pulkdb_value::array![doc! { "$_internalUnpackBucket": unpack }]
    }
}

/// mongod indexes a measurement field's minimum and maximum, and complains of those two.
fn wildcard_refusal(spec: &Document, path: &str, direction: &Value) -> pulkdb_value::Error {
    let bounds: Document =
        ["min", "max"].iter().map(|end| (format!("control.{end}.{path}"), direction.clone())).collect();
    let shown = doc! { "name": spec.get("name"), "key": bounds, "originalSpec": spec };
    pulkdb_value::error!(7246201, "Index Key can contain only one wildcard index field")
        .context(format_args!("Error in specification {shown}"))
}

fn sort_fields(value: Value) -> Value {
    match value {
        Value::Array(items) => Value::Array(items.iter().map(sort_fields).collect()),
        Value::Document(document) => {
            let mut fields: Vec<_> =
                document.iter().map(|(name, value)| (name, sort_fields(value))).collect();
            fields.sort_by_key(|(name, _)| *name);
            Value::Document(fields.into_iter().collect())
        }
        other => other,
    }
}
