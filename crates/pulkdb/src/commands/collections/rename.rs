//! `renameCollection`.

use pulkdb_engine::Txn;
use pulkdb_value::arguments::{Field, FromArgument, wrong_type};
use pulkdb_value::{
    Binary, Code, Document, Namespace, Result, Str, Type, Value, ValueRef, arguments, bail, doc, ensure,
    error,
};

use super::{Uuid, check_uuid, is_oplog};
use crate::auth::{Action, Resource};
use crate::dispatch::Operation;

const CODE: Code = Code::IllegalOperation;

arguments! {
    struct Rename {
        rename_collection: Str,
        to: Str,
        drop_target: DropTarget = DropTarget::No,
        uuid as "collectionUUID": Option<Uuid>,
        _stay_temp: Option<bool>,
    }
}

enum DropTarget {
    No,
    Yes,
    IfItIs(Uuid),
}

impl FromArgument for DropTarget {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        match value {
            Value::Bool(false) => Ok(Self::No),
            Value::Bool(true) => Ok(Self::Yes),
            Value::Binary(uuid) if uuid.subtype() == Binary::UUID && uuid.as_uuid().is_some() => {
                Ok(Self::IfItIs(Uuid(uuid)))
            }
            Value::Binary(_) => {
                bail!(Code::InvalidUUID, "uuid must be a 16-byte binary field with UUID (4) subtype")
            }
            other => Err(wrong_type(field, other, &[Type::Bool, Type::Binary])),
        }
    }

    fn is_given(value: ValueRef) -> bool {
        !value.is_missing()
    }
}

impl Rename {
    fn names(&self) -> Result<(Namespace, Namespace)> {
        let parse = |text: &str, role| {
            let (database, collection) = text.split_once('.').unwrap_or((text, ""));
            ensure!(
                database.len() < 64,
                Code::InvalidNamespace,
                "db name must be at most 63 characters, found: {}",
                database.len()
            );
            let is_valid = Namespace::is_valid_database(database) && !collection.is_empty();
            ensure!(
                is_valid,
                Code::InvalidNamespace,
                "Invalid {role} namespace: {}",
                if collection.is_empty() { database } else { text }
            );
            Namespace::checked(database, collection)
        };
        Ok((parse(&self.rename_collection, "source")?, parse(&self.to, "target")?))
    }
}

/// A rename must not let a user read, or write, what it could not before.
pub fn authorize(op: &Operation) -> Result<()> {
    let arguments: Rename = op.arguments()?;
    let (source, target) = arguments.names()?;
    if !matches!(arguments.drop_target, DropTarget::No) {
        op.require(Action::DropCollection, &target)?;
    }
    let may_within_database = source.database() == target.database()
        && !(source.is_system() || target.is_system())
        && op.may(Action::RenameCollectionSameDB, Resource::Database(source.database()))
        && (op.may(Action::Find, &source) || !op.may(Action::Find, &target));
    if may_within_database {
        return Ok(());
    }
    let needs = [
        (Action::Find, &source),
        (Action::DropCollection, &source),
        (Action::Insert, &target),
        (Action::CreateIndex, &target),
    ];
    needs.into_iter().try_for_each(|(action, namespace)| op.require(action, namespace))
}

pub fn rename_collection(op: &mut Operation) -> Result<Document> {
    let arguments: Rename = op.arguments()?;
    let (source, target) = arguments.names()?;
    ensure!(source != target, CODE, "Can't rename a collection to itself");
    check_names(&source, &target)?;
    let expected_target =
        if let DropTarget::IfItIs(uuid) = &arguments.drop_target { Some(uuid) } else { None };
    ensure!(
        source.database() == target.database() || arguments.uuid.is_none() && expected_target.is_none(),
        Code::InvalidOptions,
        "Cannot provide an expected collection UUID when renaming across databases"
    );
    op.access.write(&op.cx, |txn| {
        check_uuid(txn, &source, arguments.uuid.as_ref())?;
        check_uuid(txn, &target, expected_target)?;
        let Some(collection) = txn.collection(&source)? else {
            return Err(not_found(txn, &source, &target)?);
        };
        ensure!(
            collection.view_definition().is_none(),
            Code::CommandNotSupportedOnView,
            "cannot rename view: {source}"
        );
        ensure!(
            collection.indexes.iter().all(|index| index.ready),
            12587,
            "cannot perform operation: an index build is currently running for collection {source}"
        );
        let replaced = txn.collection(&target)?;
        if let Some(replaced) = &replaced {
            ensure!(
                replaced.view_definition().is_none(),
                Code::NamespaceExists,
                "a view already exists with that name: {target}"
            );
            ensure!(
                !matches!(arguments.drop_target, DropTarget::No),
                Code::NamespaceExists,
                "target namespace exists"
            );
        }
        txn.rename(&collection, &target, replaced.as_deref())
    })?;
    Ok(doc! {})
}

fn check_names(source: &Namespace, target: &Namespace) -> Result<()> {
    ensure!(!is_oplog(source), CODE, "can't rename live oplog while replicating");
    ensure!(!is_oplog(target), CODE, "can't rename to live oplog while replicating");
    for (namespace, role) in [(source, "source"), (target, "target")] {
        namespace.check_writable().map_err(|fault| error!(CODE, "error with {role} namespace: {fault}"))?;
    }
    ensure!(
        source.as_str() != "admin.system.version",
        CODE,
        "renaming the server configuration collection (admin.system.version) is not allowed"
    );
    if let Some(name) =
        [source, target].into_iter().find(|namespace| namespace.is_system()).map(Namespace::collection)
    {
        bail!(CODE, "renaming {name} collection or renaming to {name} is not allowed");
    }
    Ok(())
}

fn not_found(txn: &Txn, source: &Namespace, target: &Namespace) -> Result<pulkdb_value::Error> {
    let database = source.database();
    Ok(match database == target.database() {
        false => error!(Code::NamespaceNotFound, "source namespace does not exist"),
        true if txn.collections(database)?.is_empty() => {
            error!(Code::NamespaceNotFound, "Database {database} does not exist or is drop pending")
        }
        true => error!(Code::NamespaceNotFound, "Source collection {source} does not exist"),
    })
}
