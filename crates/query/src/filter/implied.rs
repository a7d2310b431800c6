//! Field conditions that follow from an `$expr`, so that an index can serve it.
//!
//! `{$expr: {$gt: ["$a", 5]}}` gains `ExprCompare(Gt, 5)` on `a`. The `$expr` stays: the implied
//! conditions only ever hold for more documents than it does.

use pulkdb_expression::Expression;
use pulkdb_value::{Collation, Path, Value};

use super::{Comparison, Node, Predicate, ValueSet};

pub(super) fn with_implied(expression: Expression, collation: Option<&Collation>) -> Node {
    match implied(&expression, collation) {
        Some(implied) => Node::And(vec![implied, Node::Expr(expression)]),
        None => Node::Expr(expression),
    }
}

fn implied(expression: &Expression, collation: Option<&Collation>) -> Option<Node> {
    let of_each = |operands| implied_by_each(operands, collation);
    match expression.as_call()? {
        ("$and", operands) => Some(Node::And(of_each(operands).flatten().collect())),
        ("$or", operands) => of_each(operands).collect::<Option<_>>().map(Node::Or),
        ("$coerceToBool", [operand]) => implied(operand, collation),
        ("$in", [field, list]) => {
            let (path, values) = (field.as_field_path()?, list.as_constant()?.as_array()?.to_vec());
            // Where the path meets an array `$expr` sees an array, which equals none of these values.
            let set =
                values.iter().all(is_plain).then(|| ValueSet::checked(values, Vec::new(), collation))?;
            Some(Node::Field(path.clone(), Predicate::In(set.ok()?)))
        }
        (name, [left, right]) => {
            let comparison = Comparison::from_name(name)?;
            bound(left, comparison, right).or_else(|| bound(right, comparison.flipped(), left))
        }
        _ => None,
    }
}

fn implied_by_each<'a>(
    operands: &'a [Expression],
    collation: Option<&'a Collation>,
) -> impl Iterator<Item = Option<Node>> {
    operands.iter().map(move |operand| implied(operand, collation))
}

fn bound(field: &Expression, comparison: Comparison, constant: &Expression) -> Option<Node> {
    let (path, value): (&Path, _) = (field.as_field_path()?, constant.as_constant()?);
    is_plain(value).then(|| Node::Field(path.clone(), Predicate::ExprCompare(comparison, value.clone())))
}

/// Whether an index key can stand for the value.
fn is_plain(value: &Value) -> bool {
    !matches!(value, Value::Array(_) | Value::Missing | Value::Undefined | Value::Regex(_))
}
