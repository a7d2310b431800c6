//! What the commands that read or write collections have in common.

use pulkdb_engine::{ClientCursor, CursorInfo, Txn};
use pulkdb_expression::Environment;
use pulkdb_pipeline::{Cursor, Run};
use pulkdb_query::{Features, Filter};
use pulkdb_value::arguments::Switch;
use pulkdb_value::{Code, Document, DocumentBuilder, Namespace, Result, Type, Value, bail, ensure};

use super::Operation;
use crate::parameters::Parameter;

/// The collection that a command's field names.
pub fn collection_name(database: &str, name: &Value) -> Result<Namespace> {
    let Value::String(collection) = name else {
        let is_uuid = matches!(name, Value::Binary(binary) if binary.as_uuid().is_some());
        ensure!(
            !is_uuid,
            Code::InvalidNamespace,
            "Collection name must be provided. UUID is not valid in this context"
        );
        bail!(Code::InvalidNamespace, "Collection name has invalid type {}", name.kind())
    };
    ensure!(!collection.is_empty(), Code::InvalidNamespace, "Invalid namespace specified: {database}");
    Namespace::checked(database, collection)
}

pub fn check_hint(hint: Option<Value>) -> Result<Option<Value>> {
    let valid = hint.as_ref().is_none_or(|hint| matches!(hint.kind(), Type::String | Type::Document));
    ensure!(valid, Code::FailedToParse, "Hint must be a string or an object");
    Ok(hint)
}

impl Operation<'_> {
    /// The collection that the command's first field names.
    pub fn namespace(&self) -> Result<Namespace> {
        collection_name(self.database, &self.subject())
    }

    /// What the command's expressions can know of the server and the client.
    pub fn environment(&self, txn: &Txn) -> Environment {
        let mut environment = txn.environment();
        environment.no_scripting = !self.server.config.scripting;
        if self.rights.is_some() {
            environment.user_roles = self.user_roles();
        }
        environment
    }

    /// The entries of a listing that pass its filter.
    pub fn matching(
        &self,
        entries: Vec<Document>,
        filter: &Document,
        environment: &Environment,
    ) -> Result<Vec<Document>> {
        let filter = Filter::parse(filter, environment, Features::VALIDATOR)?;
        let kept = |entry| filter.matches(&entry, &self.cx).map(|kept| kept.then_some(entry)).transpose();
        entries.into_iter().filter_map(kept).collect()
    }

    /// What the command's `allowDiskUse` comes to.
    pub fn allows_disk_use(&self, asked: Option<Switch>) -> bool {
        asked.map_or_else(
            || self.server.parameters.is_on(Parameter::AllowDiskUseByDefault),
            |allowed| allowed.0,
        )
    }

    /// A cursor for this client that has yet to be read.
    pub fn cursor(&self, namespace: Namespace, rows: Box<dyn Cursor>) -> ClientCursor {
        let info = CursorInfo {
            namespace,
            session: self.generic.session,
            owner: self.cursor_owner(),
            transaction: self.generic.txn_number.filter(|_| self.generic.in_transaction),
            snapshot: self.access.snapshot.clone().filter(|_| !self.generic.in_transaction),
            bookmark: None,
            never_expires: false,
            awaits_data: false,
            tailable: false,
            time_left: self.generic.max_time,
        };
        ClientCursor::new(rows, info)
    }

    /// The reply that opens a cursor. `ending` says what becomes of it after the first batch.
    pub fn first_batch(
        &self,
        txn: &Txn,
        mut cursor: ClientCursor,
        size: u64,
        ending: Ending,
    ) -> Result<Document> {
        let run = Run { cx: &self.cx, source: txn };
        let mut reply = DocumentBuilder::with_capacity(1024);
        reply.push_document("cursor", |fields| {
            fields
                .push_array("firstBatch", |batch| cursor.fill(run, size, ending == Ending::Close, batch))?;
            if ending == Ending::LookAhead && size > 0 {
                cursor.look_ahead(run)?;
            }
            cursor.describe_batch(fields);
            let namespace = cursor.info.namespace.clone();
            let id =
                if cursor.is_finished() || ending == Ending::Close { 0 } else { self.keep_cursor(cursor)? };
            fields.push("id", id).push("ns", namespace);
            Ok::<_, pulkdb_value::Error>(())
        })?;
        Ok(reply.finish())
    }

    fn keep_cursor(&self, mut cursor: ClientCursor) -> Result<i64> {
        cursor.spend(self.cx.started().elapsed());
        self.server.engine.cursors.register(cursor)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// It stays open unless the batch itself reached the end.
    Keep,
    /// It stays open only if another result follows.
    LookAhead,
    Close,
}
