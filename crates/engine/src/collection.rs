//! A catalog entry: a collection's or view's options and indexes.

use std::sync::Arc;

use pulkdb_storage::Space;
use pulkdb_value::{Array, Binary, Code, Collation, Document, Namespace, Result, arguments, doc, ensure};

use crate::Index;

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
}

arguments! {
    struct Stored { uuid: Binary, options: Document, records: u64, indexes: Vec<Document> }
}

impl Collection {
    pub(crate) fn decode(namespace: Namespace, entry: &Document) -> Result<Self> {
        let Stored { uuid, options, records, indexes } = arguments::parse(entry, "catalog")?;
        let indexes =
            indexes.iter().map(|index| Index::decode(index).map(Arc::new)).collect::<Result<_>>()?;
        Self::new(namespace, uuid, options, records, indexes)
    }

    /// Compiles what the options say.
    pub(crate) fn new(
        namespace: Namespace,
        uuid: Binary,
        options: Document,
        records: Space,
        indexes: Vec<Arc<Index>>,
    ) -> Result<Self> {
        let collation = collation_of(&options)?;
        let images = options.get_ref("changeStreamPreAndPostImages").as_document();
        let keeps_images = images.is_some_and(|images| images.get("enabled").is_truthy());
        Ok(Self { namespace, uuid, options, records, indexes, collation, keeps_images })
    }

    pub(crate) fn encode(&self) -> Document {
        doc! {
            "uuid": self.uuid,
            "options": self.options,
            "records": self.records as i64,
            "indexes": self.indexes.iter().map(|index| index.encode()).collect::<Array>(),
        }
    }

    pub fn is_view(&self) -> bool {
        self.options.contains("viewOn")
    }

    pub fn refuse_view(&self) -> Result<()> {
        ensure!(
            !self.is_view(),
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
        self.indexes.iter().find(|index| index.name == name)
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
