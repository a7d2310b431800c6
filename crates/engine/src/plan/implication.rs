//! Whether a query asks only for documents that a partial index holds.

use pulkdb_query::{Node, Predicate};
use pulkdb_value::{Collation, Path, Type};

use super::bounds::{Bounds, FieldBounds, of_type};
use crate::index::{ArrayDepths, Field, Role};

pub struct Implication<'a> {
    pub index_collation: Option<&'a Collation>,
    pub query_collation: Option<&'a Collation>,
}

impl Implication<'_> {
    /// Whether every document that matches all of `query` matches `partial`. False when unsure.
    pub fn holds(&self, query: &[&Node], partial: &Node) -> bool {
        match partial {
            Node::Always(holds) => *holds,
            Node::And(parts) => parts.iter().all(|part| self.holds(query, part)),
            Node::Or(branches) if branches.iter().any(|branch| self.holds(query, branch)) => true,
            _ => query.iter().any(|conjunct| self.follows_from(conjunct, partial)),
        }
    }

    fn follows_from(&self, conjunct: &Node, partial: &Node) -> bool {
        match (conjunct, partial) {
            (Node::Or(branches), _) => branches
                .iter()
                .all(|branch| self.holds(&branch.conjuncts().iter().collect::<Vec<_>>(), partial)),
            (Node::Field(path, known), Node::Field(other, wanted)) if path == other => {
                self.narrows(path, known, wanted)
                    || self.index_collation == self.query_collation
                        && conjunct.to_document() == partial.to_document()
            }
            (Node::Not(inner), Node::Field(path, Predicate::Exists)) => match &**inner {
                Node::Field(other, excluded) if other == path && path.depth() == 1 => self
                    .bounds(path, excluded, self.query_collation)
                    .is_some_and(|bounds| bounds.exact && !bounds.present),
                _ => false,
            },
            _ => false,
        }
    }

    fn narrows(&self, path: &Path, known: &Predicate, wanted: &Predicate) -> bool {
        if matches!(known, Predicate::ExprCompare(..)) {
            return false;
        }
        let bounds = self.bounds(path, known, self.query_collation);
        match (known, wanted) {
            (
                Predicate::ElemMatchObject(_) | Predicate::ElemMatchValue(_) | Predicate::Size(_),
                Predicate::Exists,
            ) => true,
            (Predicate::Geo(_), Predicate::Exists) => true,
            (Predicate::Geo(narrow), Predicate::Geo(wide)) => narrow.implies(wide),
            (_, Predicate::Exists) => bounds.is_some_and(|bounds| bounds.present),
            (Predicate::Type(narrow), Predicate::Type(wide)) => {
                narrow.types().all(|kind| wide.contains(kind))
            }
            // A comparison cannot tell apart the types of one rank, so all of them must be allowed.
            (Predicate::Compare(..) | Predicate::In(_), Predicate::Type(types)) => {
                bounds.is_some_and(|bounds| {
                    let whole_rank = |kind: &Type| {
                        Type::ALL.iter().all(|other| other.rank() != kind.rank() || types.contains(*other))
                    };
                    let allowed = types.types().filter(whole_rank).filter_map(of_type).collect();
                    bounds.present && bounds.intervals.is_within(&super::Intervals::union(allowed))
                })
            }
            _ => bounds
                .zip(self.bounds(path, wanted, self.index_collation))
                .is_some_and(|(known, wanted)| wanted.exact && known.intervals.is_within(&wanted.intervals)),
        }
    }

    fn bounds(
        &self,
        path: &Path,
        predicate: &Predicate,
        query_collation: Option<&Collation>,
    ) -> Option<Bounds> {
        let field = Field {
            path: path.clone(),
            descending: false,
            role: Role::Value,
            arrays: ArrayDepths::default(),
        };
        FieldBounds { field: &field, index_collation: self.index_collation, query_collation }
            .of_predicate(predicate)
    }
}
