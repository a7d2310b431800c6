//! Brings a filter's tree to the one shape that the planner expects.
//!
//! Nested `$and`s and `$or`s are flattened, constants and single children are unwrapped, and an
//! `$or` of equalities on one path becomes an `$in`. Operands are sorted as mongod sorts them,
//! because their order decides which array position `$` means and which errors a document raises.

use std::cmp::Ordering;

use pulkdb_value::{Collation, Path, Pattern, Value};

use super::{Comparison, Node, Predicate, ValueSet};

pub(crate) fn normalize(node: Node, collation: Option<&Collation>) -> Node {
    match node {
        Node::And(children) => join(flatten(children, true, collation), true),
        Node::Or(children) => join(merge_equalities(flatten(children, false, collation), collation), false),
        Node::Nor(children) => match normalize(Node::Or(children), collation) {
            Node::Or(children) => Node::Nor(children),
            single => negate(single),
        },
        Node::Not(child) => negate(normalize(*child, collation)),
        Node::Field(path, predicate) => field(path, predicate, collation),
        Node::Expr(expression) => match expression.as_constant() {
            Some(constant) => Node::Always(constant.is_truthy()),
            None => Node::Expr(expression),
        },
        other => other,
    }
}

fn negate(node: Node) -> Node {
    match node {
        Node::Always(outcome) => Node::Always(!outcome),
        other => other.negated(),
    }
}

fn field(path: Path, predicate: Predicate, collation: Option<&Collation>) -> Node {
    let inner = |node: Box<Node>| Box::new(normalize(*node, collation));
    let predicate = match predicate {
        Predicate::In(set) => match (set.values(), set.patterns()) {
            ([], []) => return Node::Always(false),
            ([value], []) => Predicate::Compare(Comparison::Eq, value.clone()),
            ([], [pattern]) => Predicate::Regex(pattern.clone()),
            _ => Predicate::In(set),
        },
        Predicate::ElemMatchObject(node) => Predicate::ElemMatchObject(inner(node)),
        Predicate::ElemMatchValue(node) => Predicate::ElemMatchValue(inner(node)),
        other => other,
    };
    Node::Field(path, predicate)
}

/// The normal operands of an `$and`, whose neutral constant is true, or of an `$or`.
fn flatten(children: Vec<Node>, neutral: bool, collation: Option<&Collation>) -> Vec<Node> {
    let mut flat = Vec::with_capacity(children.len());
    for child in children {
        match (normalize(child, collation), neutral) {
            (Node::Always(outcome), _) if outcome == neutral => {}
            (decisive @ Node::Always(_), _) => return vec![decisive],
            (Node::And(nested), true) | (Node::Or(nested), false) => flat.extend(nested),
            (other, _) => flat.push(other),
        }
    }
    flat
}

fn join(mut children: Vec<Node>, neutral: bool) -> Node {
    children.sort_by(order);
    match children.len() {
        0 => Node::Always(neutral),
        1 => children.swap_remove(0),
        _ if neutral => Node::And(children),
        _ => Node::Or(children),
    }
}

/// Joins the alternatives that an `$in` can express, path by path.
fn merge_equalities(alternatives: Vec<Node>, collation: Option<&Collation>) -> Vec<Node> {
    let mut merged = Vec::new();
    let mut members: Vec<(Path, Vec<Value>, Vec<Pattern>)> = Vec::new();
    for alternative in alternatives {
        match alternative {
            Node::Field(path, Predicate::Compare(Comparison::Eq, value))
                if !matches!(value, Value::Regex(_)) =>
            {
                members.push((path, vec![value], Vec::new()))
            }
            Node::Field(path, Predicate::Regex(pattern)) => members.push((path, Vec::new(), vec![pattern])),
            Node::Field(path, Predicate::In(set)) => {
                members.push((path, set.values().to_vec(), set.patterns().to_vec()))
            }
            other => merged.push(other),
        }
    }
    members.sort_by(|a, b| a.0.cmp(&b.0));
    members.dedup_by(|later, first| {
        later.0 == first.0 && {
            first.1.append(&mut later.1);
            first.2.append(&mut later.2);
            true
        }
    });
    for (path, values, patterns) in members {
        merged.push(field(path, Predicate::In(ValueSet::new(values, patterns, collation)), collation));
    }
    merged
}

fn order(a: &Node, b: &Node) -> Ordering {
    (rank(a), path(a)).cmp(&(rank(b), path(b))).then_with(|| {
        let (a, b) = (a.children(), b.children());
        a.iter().zip(b).map(|(a, b)| order(a, b)).find(|order| order.is_ne()).unwrap_or(a.len().cmp(&b.len()))
    })
}

fn path(node: &Node) -> &str {
    if let Node::Field(path, _) = node { path.as_str() } else { "" }
}

fn rank(node: &Node) -> u8 {
    match node {
        Node::And(_) => 0,
        Node::Or(_) => 1,
        Node::Field(_, predicate) => match predicate {
            Predicate::ElemMatchObject(_) => 2,
            Predicate::ElemMatchValue(_) => 3,
            Predicate::Size(_) => 4,
            Predicate::Compare(comparison, _) => 10 + *comparison as u8,
            Predicate::Regex(_) => 20,
            Predicate::Mod { .. } => 21,
            Predicate::Exists => 22,
            Predicate::In(_) => 23,
            Predicate::Bits(test) => 30 + test.kind as u8,
            Predicate::Type(_) => 42,
            Predicate::Geo(_) => 43,
            Predicate::Near(_) => 51,
            Predicate::ExprCompare(comparison, _) => 60 + *comparison as u8,
        },
        Node::Not(_) => 40,
        Node::Nor(_) => 41,
        Node::Text(_) => 50,
        Node::Schema(_) => 69,
        Node::Where(..) => 70,
        Node::Expr(_) => 71,
        Node::Always(_) => 72,
    }
}
