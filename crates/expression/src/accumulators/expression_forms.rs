//! Accumulators as expressions, over their operands or over the items of an array.

use pulkdb_value::{Result, Value};

use super::collect::MergeObjects;
use super::numeric::{Avg, StdDev};
use super::pick::{BY_PLACE, BY_VALUE, Extreme, FirstN, LastN, parse_n};
use super::ranked::Ranked;
use super::{Accumulator, Sum};
use crate::call::Args;
use crate::fold::Folding::{Commutative, Opaque};
use crate::operator::Arity::Any;
use crate::operator::Operator;

pub(crate) static OPERATORS: &[Operator] = &[
    Operator::new("$sum", Any, |args| over_operands(args, Sum::default())).folding(Commutative),
    Operator::new("$avg", Any, |args| over_operands(args, Avg::default())),
    Operator::new("$stdDevPop", Any, |args| over_operands(args, StdDev::<false>::default())),
    Operator::new("$stdDevSamp", Any, |args| over_operands(args, StdDev::<true>::default())),
    Operator::new("$min", Any, |args| over_operands(args, Extreme::<false>::new(args.collation(), false)))
        .folding(Commutative),
    Operator::new("$max", Any, |args| over_operands(args, Extreme::<true>::new(args.collation(), false)))
        .folding(Commutative),
    Operator::new("$mergeObjects", Any, |args| over_operands(args, MergeObjects::default())),
    Operator::named("$firstN", &BY_PLACE, |args| over_input(args, FirstN::new)).folding(Opaque),
    Operator::named("$lastN", &BY_PLACE, |args| over_input(args, LastN::new)).folding(Opaque),
    Operator::named("$minN", &BY_VALUE, |args| {
        over_input(args, |n| Ranked::new(args.name(), n, args.collation()))
    })
    .folding(Opaque),
    Operator::named("$maxN", &BY_VALUE, |args| {
        over_input(args, |n| Ranked::new(args.name(), n, args.collation()))
    })
    .folding(Opaque),
];

/// A lone operand that is an array stands for its items.
#[inline]
fn over_operands(args: &Args, mut accumulator: impl Accumulator) -> Result<Value> {
    let mut slot = Value::Missing;
    for index in 0..args.len() {
        let operand = args.borrow(index, &mut slot)?;
        match operand.as_array().filter(|_| args.len() == 1) {
            Some(items) => items.iter().try_for_each(|item| accumulator.add(item, args.cx))?,
            None => accumulator.add(operand, args.cx)?,
        }
    }
    accumulator.finish(args.cx)
}

fn over_input<A: Accumulator>(args: &Args, start: impl FnOnce(usize) -> A) -> Result<Value> {
    let mut accumulator = start(parse_n(&args.get(0)?)?);
    match args.get(1)? {
        Value::Array(input) => {
            input.refs().try_for_each(|item| args.cx.check().and_then(|()| accumulator.add(item, args.cx)))?
        }
        other => return Err(args.complain((5788200, "Input must be an array"), other)),
    }
    accumulator.finish(args.cx)
}
