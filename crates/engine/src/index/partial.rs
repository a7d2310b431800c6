//! The `partialFilterExpression` of an index.

use pulkdb_expression::Environment;
use pulkdb_query::{Features, Filter, Node, Predicate};
use pulkdb_value::{Code, Collation, Document, Result, bail, ensure};

const MAX_DEPTH: usize = 4;

pub(super) fn filter_of(spec: &Document, collation: Option<&Collation>) -> Result<Option<Filter>> {
    let Some(filter) = spec.get("partialFilterExpression").into_document() else { return Ok(None) };
    Filter::parse(&filter, &Environment::default().with_collation(collation.cloned()), Features::NONE)
        .map(Some)
}

/// Refuses what an index cannot be partial by.
pub(super) fn check(spec: &Document, filter: &Filter) -> Result<()> {
    ensure!(
        !spec.get_ref("sparse").is_truthy(),
        Code::CannotCreateIndex,
        "cannot mix \"partialFilterExpression\" and \"sparse\" options"
    );
    // Parsing has turned a `$nor` of one clause into a `$not`.
    let is_nor = spec
        .get_ref("partialFilterExpression")
        .as_document()
        .is_some_and(|written| !written.get("$nor").is_missing());
    match &filter.root {
        Node::Not(clause) if is_nor => check_node(&Node::Nor(vec![Node::clone(clause)]), 1),
        root => check_node(root, 1),
    }
}

fn check_node(node: &Node, depth: usize) -> Result<()> {
    ensure!(
        depth <= MAX_DEPTH,
        Code::CannotCreateIndex,
        "partialFilterExpression depth may not exceed {MAX_DEPTH}"
    );
    match node {
        Node::And(children) | Node::Or(children) => {
            children.iter().try_for_each(|child| check_node(child, depth + 1))
        }
        Node::Always(_)
        | Node::Field(
            _,
            Predicate::Compare(..)
            | Predicate::In(_)
            | Predicate::Exists
            | Predicate::Type(_)
            | Predicate::Geo(_),
        ) => Ok(()),
        _ => bail!(Code::CannotCreateIndex, "Expression not supported in partial index: {}", node.outline()),
    }
}
