//! A document on its way through a query.

use std::sync::Arc;

use crate::{Document, Value};

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub document: Document,
    /// The id of the record it was read from; zero for a computed row.
    pub record: u64,
    /// What `$meta` reads. Most rows have none.
    pub meta: Option<Arc<Vec<(Meta, Value)>>>,
}

/// The kinds of metadata, other than the record id, that a row can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Meta {
    TextScore,
    Score,
    ScoreDetails,
    GeoNearDistance,
    GeoNearPoint,
    IndexKey,
    SortKey,
    RandVal,
}

impl Meta {
    pub const ALL: &[Self] = &[
        Self::TextScore,
        Self::Score,
        Self::ScoreDetails,
        Self::GeoNearDistance,
        Self::GeoNearPoint,
        Self::IndexKey,
        Self::SortKey,
        Self::RandVal,
    ];
}

impl Row {
    /// The row for keeping: a small document is copied, so that it does not keep its whole page alive.
    pub fn kept(self) -> Self {
        if self.document.size() < 8 << 10 { Self { document: self.document.detach(), ..self } } else { self }
    }

    /// The same record and metadata around another document.
    #[inline]
    pub fn with_document(&self, document: Document) -> Self {
        Self { document, record: self.record, meta: self.meta.clone() }
    }

    pub fn meta(&self, kind: Meta) -> Value {
        let found = self.meta.iter().flat_map(|all| all.iter()).find(|(known, _)| *known == kind);
        found.map(|(_, value)| value.clone()).unwrap_or_default()
    }

    pub fn set_meta(&mut self, kind: Meta, value: Value) {
        let all = Arc::make_mut(self.meta.get_or_insert_default());
        all.retain(|(known, _)| *known != kind);
        all.push((kind, value));
    }
}

impl From<Document> for Row {
    #[inline]
    fn from(document: Document) -> Self {
        Self { document, record: 0, meta: None }
    }
}
