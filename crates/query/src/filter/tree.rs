//! The parsed form of a filter, as the planner reads it.

use std::cmp::Ordering;
use std::sync::Arc;

use pulkdb_expression::Expression;
use pulkdb_script::Sandbox;
use pulkdb_search::geo::{GeoQuery, NearQuery};
use pulkdb_value::{Path, Pattern, Str, Value};

use super::{BitTest, TextSearch, TypeSet, ValueSet};
use crate::Schema;

/// A condition on a document. Negative operators are `Not` around their positive form, so
/// `{a: {$ne: 1}}` is `Not(Field(a, Compare(Eq, 1)))`.
#[derive(Clone)]
pub enum Node {
    And(Vec<Node>),
    Or(Vec<Node>),
    Nor(Vec<Node>),
    Not(Box<Node>),
    /// Holds if any value that the path reaches satisfies the predicate.
    Field(Path, Predicate),
    Always(bool),
    Expr(Expression),
    Where(Str, Sandbox),
    Schema(Arc<Schema>),
    Text(TextSearch),
}

/// A step down a tree: the place of an `$or` among a node's conjuncts, and of one of its branches.
#[derive(Clone, Copy)]
pub struct Branch {
    pub conjunct: usize,
    pub branch: usize,
}

/// A condition on one value.
#[derive(Clone)]
pub enum Predicate {
    /// Holds only within the operand's type, but MinKey and MaxKey bound everything, null stands
    /// for missing too, and NaN is only ever equal.
    Compare(Comparison, Value),
    In(ValueSet),
    Regex(Pattern),
    Exists,
    Type(TypeSet),
    Size(usize),
    Mod {
        divisor: i64,
        remainder: i64,
    },
    Bits(BitTest),
    Geo(Arc<GeoQuery>),
    Near(Arc<NearQuery>),
    /// Some element is a document or array that matches. The paths inside start at the element.
    ElemMatchObject(Box<Node>),
    /// Some element itself matches. The fields inside repeat the array's path and test the
    /// element as it is, without looking into it if it is an array.
    ElemMatchValue(Box<Node>),
    /// Implied by a sibling `$expr`, for index bounds. It compares across types, with missing
    /// below null, and holds for every document that has an array along the path.
    ExprCompare(Comparison, Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Comparison {
    Eq,
    Lte,
    Lt,
    Gt,
    Gte,
}

impl Comparison {
    pub fn name(self) -> &'static str {
        match self {
            Self::Eq => "$eq",
            Self::Lte => "$lte",
            Self::Lt => "$lt",
            Self::Gt => "$gt",
            Self::Gte => "$gte",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Eq, Self::Lte, Self::Lt, Self::Gt, Self::Gte].into_iter().find(|known| known.name() == name)
    }

    /// Whether a value in this order to the operand passes.
    #[inline]
    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Eq => order.is_eq(),
            Self::Lte => order.is_le(),
            Self::Lt => order.is_lt(),
            Self::Gt => order.is_gt(),
            Self::Gte => order.is_ge(),
        }
    }

    /// The same comparison with its sides swapped.
    pub fn flipped(self) -> Self {
        match self {
            Self::Eq => Self::Eq,
            Self::Lte => Self::Gte,
            Self::Lt => Self::Gt,
            Self::Gt => Self::Lt,
            Self::Gte => Self::Lte,
        }
    }
}

impl Node {
    pub fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }

    /// The operands of a logical operator.
    pub fn children(&self) -> &[Node] {
        match self {
            Self::And(children) | Self::Or(children) | Self::Nor(children) => children,
            Self::Not(child) => std::slice::from_ref(child),
            _ => &[],
        }
    }

    pub fn children_mut(&mut self) -> &mut [Node] {
        match self {
            Self::And(children) | Self::Or(children) | Self::Nor(children) => children,
            Self::Not(child) => std::slice::from_mut(child),
            _ => &mut [],
        }
    }

    /// The conditions that must all hold.
    pub fn conjuncts(&self) -> &[Node] {
        match self {
            Self::And(children) => children,
            Self::Always(true) => &[],
            other => std::slice::from_ref(other),
        }
    }

    /// Whether this node, or one under its logical operators, passes `test`.
    pub fn any(&self, test: &dyn Fn(&Node) -> bool) -> bool {
        test(self) || self.children().iter().any(|child| child.any(test))
    }
}
