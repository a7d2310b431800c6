//! Creating, listing, rebuilding and dropping indexes.

use std::sync::Arc;

use pulkdb_engine::{Collection, Index, is_index_option, rebuild_indexes};
use pulkdb_value::arguments::{Flag, wrong_type};
use pulkdb_value::{Array, Code, Document, Result, Type, Value, arguments, bail, doc, ensure, equal};

use super::collections::{Uuid, check_uuid, resolve};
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
    Command::new("reIndex", re_index).needs(&[Action::ReIndex]),
];

fn create_indexes(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct Create {
            commit_quorum: Option<Value>,
            ignore_unknown_index_options: Flag,
            uuid as "collectionUUID": Option<Uuid>,
            _return_on_start: Flag,
        }
    }
    let namespace = op.namespace()?;
    let arguments: Create = op.arguments_besides(&["indexes"])?;
    let mut specs = op.documents("indexes")?.into_owned();
    let quorum = arguments.commit_quorum.map_or(Ok("votingMembers".into()), check_quorum)?;
    ensure!(!specs.is_empty(), Code::BadValue, "Must specify at least one index to create");
    namespace.check_creatable()?;
    check_uuid(&op.access.read()?, &namespace, arguments.uuid.as_ref())?;
    for spec in specs.iter_mut().filter(|_| arguments.ignore_unknown_index_options.0) {
        *spec = spec.elements().filter(|option| is_index_option(option.name())).collect();
    }
    let created = pulkdb_engine::create_indexes(&mut op.access, &op.cx, &namespace, &specs)?;
    let added = created.indexes_after > created.indexes_before;
    Ok(doc! {
        "numIndexesBefore": Value::count(created.indexes_before),
        "numIndexesAfter": Value::count(created.indexes_after),
        "createdCollectionAutomatically": (added || created.collection_created).then_some(created.collection_created),
        "commitQuorum": quorum,
        "note": created.repeated.then_some(if added { "index already exists" } else { "all indexes already exist" }),
    })
}

/// The quorums that a set of one member can meet.
fn check_quorum(quorum: Value) -> Result<Value> {
    match (quorum.as_str(), quorum.as_clamped_i64()) {
        (Some("majority" | "votingMembers"), _) => Ok(quorum),
        (Some(mode), _) => bail!(
            Code::UnknownReplWriteConcern,
            "No write concern mode named '{mode}' found in replica set configuration"
        ),
        (_, Some(members @ 0..=1)) => Ok(Value::integer(members)),
        (_, Some(2..=50)) => bail!(278, "Not enough data-bearing nodes to satisfy commit quorum"),
        (_, Some(_)) => {
            bail!(Code::FailedToParse, "commitQuorum has to be a non-negative number and not greater than 50")
        }
        _ => Err(wrong_type(
            "createIndexes.commitQuorum",
            quorum,
            &[Type::Int, Type::String, Type::Long, Type::Double, Type::Decimal],
        )),
    }
}

fn list_indexes(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct List { cursor: Option<CursorOptions>, build_uuids as "includeBuildUUIDs": Flag, include_index_build_info: Flag }
    }
    let namespace = op.namespace()?;
    let List { cursor, build_uuids, include_index_build_info: Flag(build_info) } = op.arguments()?;
    ensure!(
        !(build_uuids.0 && build_info),
        Code::InvalidOptions,
        "The includeBuildUUIDs flag and includeBuildIndexInfo flag cannot both be set to true"
    );
    let Some(collection) = resolve(&op.access.read()?, &namespace)? else {
        bail!(Code::NamespaceNotFound, "ns does not exist: {namespace}")
    };
    collection.refuse_view()?;
    let describe = |index: &Arc<Index>| match (build_info, index.listed(&collection)) {
        (true, spec) => doc! { "spec": spec, "indexBuildInfo": (!index.ready).then(|| doc! {}) },
        (false, spec) => spec,
    };
    cursors::list(op, namespace, collection.listed_indexes().map(describe).collect(), cursor)
}

fn drop_indexes(op: &mut Operation) -> Result<Document> {
    arguments! { struct Drop { index: Value, uuid as "collectionUUID": Option<Uuid> } }
    let namespace = op.namespace()?;
    let Drop { index: wanted, uuid } = op.arguments()?;
    let wanted = match wanted {
        Value::Array(names) if names.iter().all(|name| name.as_str().is_some()) => names.to_vec(),
        Value::Array(_) => bail!(
            Code::TypeMismatch,
            "BSON field 'dropIndexes.index' is the wrong type 'array', expected types '[string]'"
        ),
        Value::String(_) | Value::Document(_) => vec![wanted],
        other => return Err(wrong_type("dropIndexes.index", other, &[Type::String, Type::Document])),
    };
    op.access.write(&op.cx, |txn| {
        check_uuid(txn, &namespace, uuid.as_ref())?;
        let Some(before) = txn.writable(&namespace)? else { bail!(Code::NamespaceNotFound, "ns not found {namespace}") };
        let all = matches!(&wanted[..], [only] if only.as_str() == Some("*"));
        let mut doomed: Vec<_> = before.listed_indexes().filter(|index| all && !index.is_id()).collect();
        for index in wanted.iter().filter(|_| !all).filter_map(|wanted| find_index(&before, wanted).transpose()) {
            let index = index?;
            ensure!(!index.is_clustered(), 5979800, "It is illegal to drop the clusteredIndex");
            ensure!(!index.is_id(), Code::InvalidOptions, "cannot drop _id index");
            doomed.push(index);
        }
        // An index that is being rebuilt is there twice.
        let is_doomed = |index: &&Arc<Index>| !index.internal && doomed.iter().any(|doomed| doomed.name == index.name);
        before.indexes.iter().filter(is_doomed).fold(before.clone(), |collection, index| txn.drop_index(&collection, index));
        Ok(doc! { "nIndexesWas": Value::count(before.index_count()), "msg": all.then_some("non-_id indexes dropped for collection") })
    })
}

/// The index with this name or key pattern. To drop one that is not there is no error.
fn find_index<'a>(collection: &'a Collection, wanted: &Value) -> Result<Option<&'a Arc<Index>>> {
    let Value::Document(pattern) = wanted else {
        return Ok(wanted.as_str().and_then(|name| collection.index(name)));
    };
    let same: Vec<_> =
        collection.listed_indexes().filter(|index| equal(&index.pattern, pattern, None)).collect();
    if let [first, second, ..] = same[..] {
        bail!(
            181,
            "{} indexes found for key: {pattern}, identify by name instead. Conflicting indexes: {}, {}",
            same.len(),
            first.spec,
            second.spec
        );
    }
    Ok(same.first().copied())
}

fn re_index(op: &mut Operation) -> Result<Document> {
    let namespace = op.namespace()?;
    ensure!(
        op.server.config.replica_set.is_none(),
        Code::IllegalOperation,
        "reIndex is only allowed on a standalone mongod instance. Cannot reIndex '{namespace}' while replication is active"
    );
    let Some(collection) = op.access.read()?.collection(&namespace)? else {
        bail!(Code::NamespaceNotFound, "collection does not exist")
    };
    ensure!(collection.view_definition().is_none(), Code::CommandNotSupportedOnView, "can't re-index a view");
    let specs: Vec<_> = collection.ready_indexes().map(|index| index.spec.clone()).collect();
    rebuild_indexes(&mut op.access, &op.cx, &namespace, &specs)?;
    let count = Value::count(collection.index_count());
    Ok(doc! { "nIndexesWas": count, "nIndexes": count, "indexes": Array::from_iter(specs) })
}
