//! `convertToCapped` and `cloneCollectionAsCapped`.

use std::sync::Arc;

use pulkdb_engine::{Collection, Txn, trim};
use pulkdb_value::{Code, Document, Namespace, Result, Value, bail, doc, ensure};

use super::options::MAX_CAPPED_SIZE;
use super::resolve;
use crate::auth::Action;
use crate::dispatch::{Operation, collection_name};

pub fn convert_to_capped(op: &mut Operation) -> Result<Document> {
    let namespace = match op.subject() {
        Value::String(name) => Namespace::checked(op.database, &name)?,
        other => collection_name(op.database, &other)?,
    };
    let size = size(op)?;
    op.access.write(&op.cx, |txn| {
        let source = source(txn, &namespace)?;
        // mongod copies through a collection with a longer name, which has to be valid as well.
        let copy = namespace.sibling(&format!("tmp_____.convertToCapped.{}", namespace.collection()));
        ensure!(!namespace.is_system(), Code::BadValue, "Invalid namespace: {copy}");
        copy.check_creatable()?;
        txn.convert_to_capped(&source, size)
    })?;
    trim(&mut op.access, &op.cx, &namespace).map(|()| doc! {})
}

pub fn clone_collection_as_capped(op: &mut Operation) -> Result<Document> {
    let name = |field, role| {
        let Value::String(name) = op.body.get(field) else {
            bail!(Code::TypeMismatch, "'{field}' must be of type String")
        };
        match Namespace::checked(op.database, &name) {
            Ok(namespace) if !name.contains('$') => Ok(namespace),
            _ => bail!(Code::InvalidNamespace, "Invalid {role} collection name: {name}"),
        }
    };
    let (from, to) = (name("cloneCollectionAsCapped", "source")?, name("toCollection", "target")?);
    [Action::Insert, Action::CreateIndex, Action::ConvertToCapped]
        .into_iter()
        .try_for_each(|action| op.require(action, &to))?;
    let size = size(op)?;
    op.access.write_copies(
        &op.cx,
        |txn| Ok(vec![txn.as_capped(&*source(txn, &from)?, &to, size)?]),
        |txn, copies| {
            for copy in copies {
                txn.add(copy);
            }
            Ok(())
        },
    )?;
    trim(&mut op.access, &op.cx, &to).map(|()| doc! {})
}

fn size(op: &Operation) -> Result<i64> {
    let size = op.body.get_ref("size").as_clamped_i64().unwrap_or(0);
    ensure!(size > 0, Code::InvalidOptions, "Capped collection size must be greater than zero");
    ensure!(size <= MAX_CAPPED_SIZE, Code::BadValue, "size cannot exceed 1 PB");
    Ok(size)
}

fn source(txn: &Txn, namespace: &Namespace) -> Result<Arc<Collection>> {
    let Some(source) = resolve(txn, namespace)? else {
        let database = namespace.database();
        ensure!(
            !txn.collections(database)?.is_empty(),
            Code::NamespaceNotFound,
            "database {database} not found"
        );
        bail!(Code::NamespaceNotFound, "source collection {namespace} does not exist")
    };
    ensure!(
        source.namespace == *namespace,
        Code::IllegalOperation,
        "Cannot convert a timeseries collection to a capped collection"
    );
    source.refuse_view_or_series()?;
    Ok(source)
}
