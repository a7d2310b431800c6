//! `$sortArray`, and the expressions that take one end of a sorted array.

use std::cmp::Ordering;

use pulkdb_value::{Array, Result, Value, ValueRef, bail, error, sort};

use crate::ItemOrder;
use crate::call::{Args, or_null};
use crate::operator::{Named, Operands, Operator, optional, required};
use crate::parse::Parser;

const NOT_OBJECT: &str = "{op} requires an object as an argument, found: {type}";
const UNKNOWN: &str = "{op} found an unknown argument: {name}";
const REQUIRED: &str = "{op} requires '{name}' to be specified";
const NOT_ARRAY: &str = "The input argument to {op} must be an array, but was of type: {type}";

/// A row, from the codes for an argument that is no object, an unknown one, and then each field's.
macro_rules! sorting {
    ($name:literal, $not_object:literal, $unknown:literal, $fields:expr, $evaluate:expr) => {{
        const NAMED: Named =
            Named { not_object: ($not_object, NOT_OBJECT), unknown: ($unknown, UNKNOWN), fields: &$fields };
        Operator::custom($name, |parser, name, argument| parse(&NAMED, parser, name, argument), $evaluate)
            .unfolded()
    }};
}

pub(super) static OPERATORS: &[Operator] = &[
    sorting!(
        "$sortArray",
        2942500,
        2942501,
        [required("input", 2942502, REQUIRED), required("sortBy", 2942503, REQUIRED)],
        sort_array
    ),
    sorting!("$top", 7212113, 7212114, [required("input", 7212115, REQUIRED), optional("sortBy")], |args| {
        extreme(args, 721213, Ordering::Less)
    }),
    sorting!(
        "$bottom",
        7212122,
        7212123,
        [required("input", 7212124, REQUIRED), optional("sortBy")],
        |args| { extreme(args, 721217, Ordering::Greater) }
    ),
    sorting!(
        "$topN",
        721218,
        721219,
        [required("n", 7212110, REQUIRED), required("input", 7212111, REQUIRED), optional("sortBy")],
        |args| end(args, [721210, 721211, 721212], |_, _| 0)
    ),
    sorting!(
        "$bottomN",
        7212117,
        7212118,
        [required("n", 7212119, REQUIRED), required("input", 7212120, REQUIRED), optional("sortBy")],
        |args| end(args, [721214, 721215, 721216], usize::saturating_sub)
    ),
];

fn parse_order(sort_by: &Value) -> Result<ItemOrder> {
    if sort_by.is_missing() {
        return Ok(ItemOrder::ascending());
    }
    ItemOrder::parse(sort_by.as_ref()).map_err(|fault| match sort_by {
        Value::Document(_) => error!(2942505, "BadValue: {fault}"),
        other => fault.with_code(if other.is_number() { 2942506 } else { 2942507 }),
    })
}

/// `sortBy` is the last of the fields; the others become the operands.
fn parse(named: &Named, parser: &Parser, name: &str, argument: &Value) -> Result<Operands> {
    let mut given = named.gather(name, argument)?;
    let order = parse_order(&given.pop().unwrap_or_default())?;
    let operands = given.iter().map(|operand| parser.parse(operand)).collect::<Result<Vec<_>>>()?;
    Ok(Operands::from(operands).with_prepared(order))
}

fn comparison<'a>(args: &'a Args) -> impl Fn(&ValueRef, &ValueRef) -> Ordering + 'a {
    let order = args.prepared::<ItemOrder>();
    move |a, b| order.map_or(Ordering::Equal, |order| order.compare(*a, *b, args.collation()))
}

fn sorted<'a>(args: &Args, input: &'a Array) -> Result<Vec<ValueRef<'a>>> {
    let mut items: Vec<_> = input.refs().collect();
    sort::stable(&mut items, comparison(args))?;
    Ok(items)
}

fn sort_array(args: &Args) -> Result<Value> {
    let input = or_null!(args.array(0, (2942504, NOT_ARRAY))?);
    Ok(sorted(args, &input)?.into_iter().collect::<Array>().into())
}

/// The earliest item that no other is `beyond`.
fn extreme(args: &Args, code: i32, beyond: Ordering) -> Result<Value> {
    let (input, compare) = (or_null!(args.array(0, (code, NOT_ARRAY))?), comparison(args));
    let best = input.refs().reduce(|best, item| if compare(&item, &best) == beyond { item } else { best });
    Ok(input.as_document().share(or_null!(best)))
}

/// `n` items of the sorted input, from the position that `start` works out from its length and `n`.
fn end(
    args: &Args,
    [not_integer, not_array, negative]: [i32; 3],
    start: fn(usize, usize) -> usize,
) -> Result<Value> {
    let (n, input) = (args.get(0)?, args.get(1)?);
    if n.is_nullish() || input.is_nullish() {
        return Ok(Value::Null);
    }
    let complaint = (not_integer, "The 'n' argument to {op} must be an integer, but was of type: {type}");
    let n = n.as_exact_i64().ok_or_else(|| args.complain(complaint, &n))?;
    let Value::Array(input) = input else { return Err(args.complain((not_array, NOT_ARRAY), input)) };
    let Ok(n) = usize::try_from(n) else {
        bail!(negative, "{} requires 'n' to be non-negative", args.name())
    };
    let items = sorted(args, &input)?;
    Ok(items.iter().skip(start(items.len(), n)).take(n).collect::<Array>().into())
}
