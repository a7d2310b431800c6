//! Creating, listing and dropping indexes.

use std::sync::Arc;

use pulkdb_engine::{Collection, Index};
use pulkdb_value::arguments::{Flag, wrong_type};
use pulkdb_value::{Code, Document, Result, Type, Value, arguments, bail, doc, ensure, equal, error};

use super::cursors::{self, CursorOptions};
use crate::auth::Action;
use crate::dispatch::{Command, Operation};

pub const COMMANDS: &[Command] = &[
    Command::new("createIndexes", create_indexes)
        .needs(&[Action::CreateIndex])
        .writes()
        .in_transactions()
        .stable(),
    Command::new("listIndexes", list_indexes).needs(&[Action::ListIndexes]).stable(),
    Command::new("dropIndexes", drop_indexes)
        .aliases(&["deleteIndexes"])
        .needs(&[Action::DropIndex])
        .writes()
        .stable(),
];

fn create_indexes(op: &mut Operation) -> Result<Document> {
    arguments! { struct Create { indexes: Vec<Document>, _commit_quorum: Option<Value>, _ignore_unknown_index_options: Flag } }
    let namespace = op.namespace()?;
    let Create { indexes, .. } = op.arguments()?;
    ensure!(!indexes.is_empty(), Code::BadValue, "Must specify at least one index to create");
    let created = pulkdb_engine::create_indexes(&mut op.access, &op.cx, &namespace, &indexes)?;
    let unchanged = created.indexes_after == created.indexes_before && !created.collection_created;
    Ok(doc! {
        "numIndexesBefore": Value::count(created.indexes_before),
        "numIndexesAfter": Value::count(created.indexes_after),
        "createdCollectionAutomatically": (!unchanged).then_some(created.collection_created),
        "note": unchanged.then_some("all indexes already exist"),
    })
}

fn list_indexes(op: &mut Operation) -> Result<Document> {
    arguments! { struct List { cursor: Option<CursorOptions> } }
    let namespace = op.namespace()?;
    let List { cursor } = op.arguments()?;
    let Some(collection) = op.access.read()?.collection(&namespace)? else {
        bail!(Code::NamespaceNotFound, "ns does not exist: {namespace}")
    };
    collection.refuse_view()?;
    cursors::list(op, namespace, collection.indexes.iter().map(|index| index.spec.clone()).collect(), cursor)
}

fn drop_indexes(op: &mut Operation) -> Result<Document> {
    arguments! { struct Drop { index: Value } }
    let namespace = op.namespace()?;
    let Drop { index: wanted } = op.arguments()?;
    op.access.write(&op.cx, |txn| {
        let Some(before) = txn.writable(&namespace)? else { bail!(Code::NamespaceNotFound, "ns not found {namespace}") };
        let all = wanted.as_str() == Some("*");
        let doomed = match &wanted {
            _ if all => before.indexes.iter().filter(|index| !index.is_id()).collect(),
            Value::Array(names) => names.iter().map(|name| find_index(&before, &name)).collect::<Result<_>>()?,
            one => vec![find_index(&before, one)?],
        };
        ensure!(!doomed.iter().any(|index| index.is_id()), Code::InvalidOptions, "cannot drop _id index");
        doomed.into_iter().fold(before.clone(), |collection, index| txn.drop_index(&collection, index));
        Ok(doc! { "nIndexesWas": Value::count(before.indexes.len()), "msg": all.then_some("non-_id indexes dropped for collection") })
    })
}

/// The index with this name or key pattern.
fn find_index<'a>(collection: &'a Collection, wanted: &Value) -> Result<&'a Arc<Index>> {
    match wanted {
        Value::String(name) => collection
            .index(name)
            .ok_or_else(|| error!(Code::IndexNotFound, "index not found with name [{name}]")),
        Value::Document(pattern) => {
            let same: Vec<_> =
                collection.indexes.iter().filter(|index| equal(&index.pattern, pattern, None)).collect();
            match same[..] {
                [] => bail!(Code::IndexNotFound, "can't find index with key: {pattern}"),
                [index] => Ok(index),
                [first, second, ..] => bail!(
                    181,
                    "{} indexes found for key: {pattern}, identify by name instead. Conflicting indexes: {}, {}",
                    same.len(),
                    first.spec,
                    second.spec
                ),
            }
        }
        other => Err(wrong_type("dropIndexes.index", other, &[Type::String, Type::Document])),
    }
}
