//! Bit operations on ints and longs.

use pulkdb_value::{Result, Value};

use super::math::NOT_NUMERIC;
use crate::call::{Args, or_null};
use crate::fold::Folding::Commutative;
use crate::operator::Arity::{Any, Exactly};
use crate::operator::Operator;

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("$bitAnd", Any, |args| combine(args, -1, |a, b| a & b)).folding(Commutative),
    Operator::new("$bitOr", Any, |args| combine(args, 0, |a, b| a | b)).folding(Commutative),
    Operator::new("$bitXor", Any, |args| combine(args, 0, |a, b| a ^ b)).folding(Commutative),
    Operator::new("$bitNot", Exactly(1), bit_not),
];

fn combine(args: &Args, identity: i64, operation: fn(i64, i64) -> i64) -> Result<Value> {
    let (mut bits, mut long) = (identity, false);
    for operand in args.values() {
        let operand = match operand? {
            Value::Int(n) => n.into(),
            Value::Long(n) => {
                long = true;
                n
            }
            other if other.is_nullish() => return Ok(Value::Null),
            other => return Err(args.complain((14, "{op} only supports int and long operands."), other)),
        };
        bits = operation(bits, operand);
    }
    Ok(if long { Value::Long(bits) } else { Value::integer(bits) })
}

fn bit_not(args: &Args) -> Result<Value> {
    match or_null!(args.number(0, NOT_NUMERIC)?) {
        Value::Int(n) => Ok(Value::Int(!n)),
        Value::Long(n) => Ok(Value::Long(!n)),
        other => Err(args.complain((14, "$bitNot only supports int and long, not: {type}."), other)),
    }
}
