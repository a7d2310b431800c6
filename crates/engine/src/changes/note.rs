//! The note of one change: its kind, wall time, collection UUID, namespace and a document of details.
//!
//! The log holds the document of an insert or a replacement beside the note, and only once.

use bytes::{Buf, BufMut, Bytes};
use pulkdb_value::{Binary, Code, Document, DocumentBuilder, Result, array, doc, error, time};

use crate::{Collection, Index, Txn};

macro_rules! kinds {
    ($($variant:ident $name:literal)*) => {
        /// Stored by position, so new kinds go last.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum EventKind { $($variant,)* }

        const KINDS: &[(EventKind, &str)] = &[$((EventKind::$variant, $name),)*];
    };
}

kinds! {
    Insert "insert" Update "update" Replace "replace" Delete "delete"
    Drop "drop" Rename "rename" DropDatabase "dropDatabase"
    Create "create" CreateIndexes "createIndexes" DropIndexes "dropIndexes" Modify "modify"
}

impl EventKind {
    pub fn name(self) -> &'static str {
        KINDS[self as usize].1
    }

    /// Whether only `showExpandedEvents` reports it.
    pub fn is_expanded(self) -> bool {
        self >= Self::Create
    }
}

/// Makes the notes of one transaction's changes to one namespace.
pub(crate) struct Notes {
    header: Vec<u8>,
    transaction: Option<Document>,
    /// All inserts have the same note.
    insert: Option<Bytes>,
}

impl Notes {
    pub fn new(txn: &Txn, namespace: &str, uuid: Option<[u8; 16]>) -> Self {
        let mut header = Vec::with_capacity(26 + namespace.len());
        header.put_i64_le(time::now());
        header.put_slice(&uuid.unwrap_or_default());
        header.put_u16_le(namespace.len() as u16);
        header.put_slice(namespace.as_bytes());
        Self { header, transaction: txn.owner.as_ref().map(|owner| owner.identity.clone()), insert: None }
    }

    pub fn make(&self, kind: EventKind, details: impl FnOnce(&mut DocumentBuilder)) -> Bytes {
        let mut fields = DocumentBuilder::with_capacity(256);
        details(fields.push("txn", &self.transaction));
        [&[kind as u8], &self.header[..], fields.finish().as_bytes()].concat().into()
    }

    pub fn insert(&mut self) -> Bytes {
        let note = self.insert.take().unwrap_or_else(|| self.make(EventKind::Insert, |_| {}));
        self.insert.insert(note).clone()
    }
}

impl Txn {
    /// Logs a change to a collection's definition. `details` holds the event's own fields, such as
    /// `operationDescription`.
    pub(crate) fn announce(&mut self, kind: EventKind, collection: &Collection, details: &Document) {
        let uuid = collection.uuid.as_uuid().filter(|_| !collection.is_view());
        let note = Notes::new(self, collection.namespace.as_str(), uuid)
            .make(kind, |fields| _ = fields.append(details));
        self.store.record(note);
    }

    pub(crate) fn announce_index(&mut self, kind: EventKind, collection: &Collection, index: &Index) {
        self.announce(
            kind,
            collection,
            &doc! { "operationDescription": doc! { "indexes": array![index.spec] } },
        );
    }

    pub(crate) fn announce_database_drop(&mut self, database: &str) {
        let note = Notes::new(self, database, None).make(EventKind::DropDatabase, |_| {});
        self.store.record(note);
    }
}

pub(super) struct Note<'a> {
    pub kind: EventKind,
    pub wall_time: i64,
    uuid: &'a [u8],
    pub database: &'a str,
    /// `None` for a change to the whole database.
    pub collection: Option<&'a str>,
    pub details: Document,
}

impl<'a> Note<'a> {
    pub fn read(bytes: &'a Bytes) -> Result<Self> {
        let read = || {
            let mut rest = &bytes[..];
            let kind = KINDS.get(usize::from(rest.try_get_u8().ok()?))?.0;
            let wall_time = rest.try_get_i64_le().ok()?;
            let uuid = rest.split_off(..16)?;
            let size = rest.try_get_u16_le().ok()?;
            let namespace = str::from_utf8(rest.split_off(..size.into())?).ok()?;
            let (database, collection) =
                namespace.split_once('.').map_or((namespace, None), |(db, name)| (db, Some(name)));
            Some(Self {
                kind,
                wall_time,
                uuid,
                database,
                collection,
                details: Document::from_stored(bytes.slice_ref(rest)),
            })
        };
        read().ok_or_else(|| {
            error!(Code::ChangeStreamFatalError, "the change log holds an entry that cannot be read")
        })
    }

    pub fn uuid(&self) -> Option<Binary> {
        (self.uuid != [0; 16]).then(|| Binary::new(Binary::UUID, self.uuid))
    }
}
