//! A catalog entry: a collection's or view's options and indexes.

use std::sync::Arc;

use pulkdb_storage::Space;
use pulkdb_value::{Array, Binary, Code, Collation, Document, Namespace, Result, arguments, doc, ensure};

use crate::kinds::Validation;
use crate::{Cap, Index, TimeSeries};

/// The options, in the order that `listCollections` shows them.
const OPTIONS: &[&str] = &[
    "capped",
    "size",
    "max",
    "changeStreamPreAndPostImages",
    "storageEngine",
    "indexOptionDefaults",
    "validator",
    "validationLevel",
    "validationAction",
    "viewOn",
    "pipeline",
    "collation",
    "clusteredIndex",
    "expireAfterSeconds",
    "timeseries",
];

/// One version of a collection's definition. A change makes a new one, saved by [`crate::Txn::save`].
#[derive(Clone)]
pub struct Collection {
    pub namespace: Namespace,
    pub uuid: Binary,
    /// As `listCollections` shows them.
    pub options: Document,
    /// The documents, keyed by record id.
    pub records: Space,
    /// In order of creation, `_id_` first. Those still being built are included.
    pub indexes: Vec<Arc<Index>>,
    pub collation: Option<Collation>,
    /// Whether change events keep each document as it was before and after.
    pub keeps_images: bool,
    pub cap: Option<Cap>,
    pub series: Option<TimeSeries>,
    pub(crate) validation: Option<Arc<Validation>>,
    /// In a capped collection, the record id from which on there are no gaps. No lower one is given out.
    pub(crate) unbroken_from: u64,
    /// Set while `$out` is filling the collection: about when it last wrote.
    pub(crate) staged_at: Option<i64>,
}

arguments! {
    struct Stored { uuid: Binary, options: Document, records: u64, indexes: Vec<Document>, unbroken_from: u64 = 0, staged_at: Option<i64> }
}

impl Collection {
    pub(crate) fn decode(namespace: Namespace, entry: &Document) -> Result<Self> {
        let Stored { uuid, options, records, indexes, unbroken_from, staged_at } =
            arguments::parse(entry, "catalog")?;
        let indexes =
            indexes.iter().map(|index| Index::decode(index).map(Arc::new)).collect::<Result<_>>()?;
        Ok(Self { unbroken_from, staged_at, ..Self::new(namespace, uuid, options, records, indexes)? })
    }

    /// Compiles what the options say.
    pub fn new(
        namespace: Namespace,
        uuid: Binary,
        options: Document,
        records: Space,
        indexes: Vec<Arc<Index>>,
    ) -> Result<Self> {
        let collation = collation_of(&options)?;
        let images = options.get_ref("changeStreamPreAndPostImages").as_document();
        let keeps_images = images.is_some_and(|images| images.get("enabled").is_truthy());
        Ok(Self {
            cap: Cap::of(&options),
            series: TimeSeries::of(&options),
            validation: Validation::of(&options, &collation)?.map(Arc::new),
            unbroken_from: 0,
            staged_at: None,
            namespace,
            uuid,
            options,
            records,
            indexes,
            collation,
            keeps_images,
        })
    }

    /// This collection with some options set, or removed by a null.
    pub fn with_options(&self, changes: &Document) -> Result<Self> {
        let option = |name: &&'static str| {
            let value = if changes.contains(name) { changes.get(name) } else { self.options.get(name) };
            (!value.is_nullish()).then_some((*name, value))
        };
        let options = OPTIONS.iter().filter_map(option).collect();
        let changed = Self::new(
            self.namespace.clone(),
            self.uuid.clone(),
            options,
            self.records,
            self.indexes.clone(),
        )?;
        Ok(Self { unbroken_from: self.unbroken_from, staged_at: self.staged_at, ..changed })
    }

    /// Whether a write has nothing to obey but the indexes.
    pub(crate) fn is_plain(&self) -> bool {
        self.cap.is_none() && self.series.is_none() && self.validation.is_none()
    }

    /// As `listCollections` names it.
    pub fn type_name(&self) -> &'static str {
        match self.series {
            Some(_) => "timeseries",
            None if self.is_view() => "view",
            None => "collection",
        }
    }

    pub(crate) fn encode(&self) -> Document {
        doc! {
            "uuid": self.uuid,
            "options": self.options,
            "records": self.records as i64,
            "indexes": self.indexes.iter().map(|index| index.encode()).collect::<Array>(),
            "unbrokenFrom": (self.unbroken_from > 0).then_some(self.unbroken_from as i64),
            "stagedAt": self.staged_at,
        }
    }

    pub fn is_view(&self) -> bool {
        self.options.contains("viewOn")
    }

    pub fn refuse_view(&self) -> Result<()> {
        self.refuse_as_view(self.is_view())
    }

    /// For the commands to which mongod's time series are views.
    pub fn refuse_view_or_series(&self) -> Result<()> {
        self.refuse_as_view(self.is_view() || self.series.is_some())
    }

    fn refuse_as_view(&self, refused: bool) -> Result<()> {
        ensure!(
            !refused,
            Code::CommandNotSupportedOnView,
            "Namespace {} is a view, not a collection",
            self.namespace
        );
        Ok(())
    }

    /// The indexes that are fully built.
    pub fn ready_indexes(&self) -> impl Iterator<Item = &Arc<Index>> {
        self.indexes.iter().filter(|index| index.ready)
    }

    pub fn index(&self, name: &str) -> Option<&Arc<Index>> {
        self.listed_indexes().find(|index| index.name == name)
    }

    /// The indexes that clients know of: neither an internal one, nor one being built to replace its namesake.
    pub fn listed_indexes(&self) -> impl Iterator<Item = &Arc<Index>> {
        let replaces = |index: &Index| !index.ready && self.ready_indexes().any(|old| old.name == index.name);
        self.indexes.iter().filter(move |index| !index.internal && !replaces(index))
    }

    /// The finished indexes as replies count them, which is without a clustered one.
    pub fn index_count(&self) -> usize {
        self.listed_indexes().filter(|index| index.ready && !index.is_clustered()).count()
    }

    /// Views and time series have none.
    pub fn id_index(&self) -> Option<&Arc<Index>> {
        self.indexes.first().filter(|index| index.is_id())
    }

    /// The index that gives the natural order, where that is not the order of insertion. A time series
    /// comes by metadata and then by time, much as it does out of buckets.
    pub(crate) fn natural_index(&self) -> Option<&Arc<Index>> {
        let Some(series) = &self.series else { return self.id_index().filter(|index| index.is_clustered()) };
        let by_meta = series.first_indexes().into_iter().nth(1).and_then(|spec| {
            self.ready_indexes()
                .find(|index| index.spec.without(&["collation"]) == spec && !index.is_multikey())
        });
        by_meta.or(self.indexes.first())
    }

    /// The records and each index.
    pub fn spaces(&self) -> impl Iterator<Item = Space> {
        std::iter::once(self.records).chain(self.indexes.iter().map(|index| index.space))
    }
}

/// The `collation` field of collection options or of an index specification.
pub(crate) fn collation_of(options: &Document) -> Result<Option<Collation>> {
    options.get("collation").as_document().map_or(Ok(None), Collation::parse)
}
