//! The fields that an upsert takes from its filter.

use pulkdb_value::{Code, Context, Document, Path, Result, Value, bail, doc, ensure};

use super::array_filters::ArrayFilters;
use super::edit::edited;
use super::modifier::Modifier;
use super::tree::{Fields, Step, Target};
use super::walk::Walk;
use crate::filter::{Comparison, Filter, Node, Predicate};

fn equalities(filter: &Filter) -> impl Iterator<Item = (&Path, &Value)> {
    filter.root.conjuncts().iter().filter_map(|node| match node {
        Node::Field(path, Predicate::Compare(Comparison::Eq, value)) => Some((path, value)),
        _ => None,
    })
}

fn matched_twice<T>(path: &str) -> Result<T> {
    bail!(Code::NotSingleValueField, "cannot infer query fields to set, path '{path}' is matched twice")
}

/// The document that an upsert's operators or pipeline start from: the filter's equalities.
pub fn upsert_seed(filter: &Filter, cx: &Context) -> Result<Document> {
    let mut root = Target::Fields(Fields::default());
    for (path, value) in equalities(filter) {
        ensure!(!path.as_str().is_empty(), Code::IllegalOperation, "Cannot call setValue on the root object");
        // A filter's conditions are sorted by path, so a parent comes before what lies under it.
        match root.merge(Target::branch(path.parts().map(Step::Field), Modifier::Set(value.clone()))) {
            Err(at) if at.0.len() == path.depth() => return matched_twice(path.as_str()),
            Err(at) => bail!(
                Code::NotSingleValueField,
                "cannot infer query fields to set, both paths '{path}' and '{at}' are matched"
            ),
            Ok(()) => {}
        }
    }
    let (empty, no_filters) = (Document::new(), ArrayFilters::default());
    let mut walk = Walk::new(empty.as_ref(), &no_filters, cx);
    walk.inserting = true;
    let edits = walk.run(&root)?;
    Ok(edited(empty.as_ref(), &edits, walk.written))
}

/// A replacement takes only `_id` from the filter.
pub(super) fn id_seed(filter: &Filter) -> Result<Document> {
    let mut id = None;
    for (path, value) in equalities(filter).filter(|(path, _)| path.part(0) == "_id") {
        ensure!(
            path.depth() == 1,
            111,
            "field at '_id' must be exactly specified, field at sub-path '{path}'found"
        );
        if id.replace(value).is_some() {
            return matched_twice("_id");
        }
    }
    Ok(doc! { "_id": id })
}
