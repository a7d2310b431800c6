//! Reading, cutting and joining arrays.

use std::sync::Arc;

use foldhash::HashSet;
use pulkdb_value::display::Computed;
use pulkdb_value::{
    Array, ArrayBuilder, Charge, Code, Context, Result, Value, ValueRef, bail, ensure, equal, key,
};

use crate::call::{Args, or_null};
use crate::fold::Folding;
use crate::limits::{self, MAX_BYTES};
use crate::operator::Arity::{Any, Between, Exactly};
use crate::operator::{Complaint, Constants, Named, Operands, Operator, Prepared, complain, optional};
use crate::parse::Parser;

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("$isArray", Exactly(1), |args| {
        Ok(args.borrow(0, &mut Value::Missing)?.as_array().is_some().into())
    }),
    Operator::new("$size", Exactly(1), size),
    Operator::new("$arrayElemAt", Exactly(2), array_elem_at),
    Operator::new("$first", Exactly(1), |args| Ok(item_at(&or_null!(args.array(0, END_OF_NON_ARRAY)?), 0))),
    Operator::new("$last", Exactly(1), |args| Ok(item_at(&or_null!(args.array(0, END_OF_NON_ARRAY)?), -1))),
    Operator::new("$in", Exactly(2), is_in).prepare(hash_long_list),
    Operator::new("$indexOfArray", Between(2, 4), index_of_array).prepare(check_searched_array),
    Operator::new("$slice", Between(2, 3), slice),
    Operator::new("$concatArrays", Any, concat_arrays).folding(Folding::Associative),
    Operator::new("$reverseArray", Exactly(1), reverse_array),
    Operator::new("$range", Between(2, 3), range),
    Operator::custom("$zip", parse_zip, zip).unfolded(),
];

const END_OF_NON_ARRAY: Complaint = (28689, "{op}'s argument must be an array, but is {type}");

/// A number that is exactly an int. The complaints are for a non-number and for any other number.
fn int(args: &Args, value: &Value, not_numeric: Complaint, not_int: Complaint) -> Result<i32> {
    value.as_exact_i32().ok_or_else(|| match value.as_f64() {
        Some(n) => args.complain(not_int, n),
        None => args.complain(not_numeric, value),
    })
}

fn size(args: &Args) -> Result<Value> {
    match args.borrow(0, &mut Value::Missing)? {
        ValueRef::Array(array) => Ok(Value::count(array.len())),
        other => {
            Err(args
                .complain((17124, "The argument to $size must be an array, but was of type: {type}"), other))
        }
    }
}

/// A negative index counts from the end.
fn item_at(array: &Array, index: i32) -> Value {
    let distance = index.unsigned_abs() as usize;
    let index = if index < 0 { array.len().checked_sub(distance) } else { Some(distance) };
    index.map_or(Value::Missing, |index| array.get(index))
}

fn array_elem_at(args: &Args) -> Result<Value> {
    let (array, index) = (args.get(0)?, args.get(1)?);
    if array.is_nullish() || index.is_nullish() {
        return Ok(Value::Null);
    }
    let Value::Array(array) = array else {
        return Err(args.complain((28689, "{op}'s first argument must be an array, but is {type}"), array));
    };
    let not_numeric = (28690, "{op}'s second argument must be a numeric value, but is {type}");
    let not_int = (28691, "{op}'s second argument must be representable as a 32-bit integer: {value}");
    Ok(item_at(&array, int(args, &index, not_numeric, not_int)?))
}

#[derive(Default)]
struct Keys(HashSet<Vec<u8>>, Charge);

fn hash_long_list(constants: &Constants) -> Result<Option<Prepared>> {
    const WORTH_HASHING: usize = 16;
    let list = constants.get(1).and_then(Value::as_array).filter(|list| list.len() >= WORTH_HASHING);
    let Some(list) = list else { return Ok(None) };
    let (mut keys, mut bytes) = (Keys::default(), 0);
    for item in list.refs() {
        Context::check_current()?;
        let key = key::to_vec(item, constants.collation());
        bytes += size_of_val(&key) + key.capacity();
        keys.1.set(bytes)?;
        keys.0.insert(key);
    }
    Ok(Some(Arc::new(keys)))
}

fn is_in(args: &Args) -> Result<Value> {
    let mut slot = Value::Missing;
    let wanted = args.borrow(0, &mut slot)?;
    if let Some(Keys(keys, _)) = args.prepared() {
        return Ok(keys.contains(&key::to_vec(wanted, args.collation())).into());
    }
    match args.borrow(1, &mut Value::Missing)? {
        ValueRef::Array(list) => Ok(list.iter().any(|item| equal(item, wanted, args.collation())).into()),
        other => {
            Err(args.complain((40081, "$in requires an array as a second argument, found: {type}"), other))
        }
    }
}

fn check_searched_array(constants: &Constants) -> Result<Option<Prepared>> {
    match constants.get(0) {
        Some(other) if !constants.are_all() && !other.is_nullish() && other.as_array().is_none() => {
            bail!(
                50809,
                "First operand of $indexOfArray must be an array. First argument is of type: {}",
                other.kind()
            )
        }
        _ => Ok(None),
    }
}

fn index_of_array(args: &Args) -> Result<Value> {
    let bound = |index: usize, which: &str| {
        if !args.has(index) {
            return Ok(None);
        }
        let given = args.get(index)?;
        let Some(bound) = given.as_exact_i32() else {
            bail!(
                9711600,
                "$indexOfArrayrequires an integral {which} index, found a value of type: {}, with value: {}",
                given.kind(),
                Computed(&given)
            )
        };
        ensure!(bound >= 0, 9711601, "$indexOfArray requires a nonnegative {which} index, found: {bound}");
        Ok(Some(bound as usize))
    };
    let array =
        or_null!(args.array(0, (40090, "{op} requires an array as a first argument, found: {type}"))?);
    let (start, end) = (bound(2, "starting")?.unwrap_or(0), bound(3, "ending")?.unwrap_or(usize::MAX));
    let wanted = args.get(1)?;
    let found = array.refs().take(end).skip(start).position(|item| equal(item, &wanted, args.collation()));
    Ok(found.map_or(Value::Int(-1), |offset| Value::count(start + offset)))
}

fn slice(args: &Args) -> Result<Value> {
    let (array, second) = (args.get(0)?, args.get(1)?);
    if array.is_nullish() || second.is_nullish() {
        return Ok(Value::Null);
    }
    let Value::Array(array) = array else {
        return Err(args
            .complain((28724, "First argument to $slice must be an array, but is of type: {type}"), array));
    };
    let not_numeric = (28725, "Second argument to $slice must be a numeric value, but is of type: {type}");
    let not_int = (28726, "Second argument to $slice can't be represented as a 32-bit integer: {value}");
    let second = int(args, &second, not_numeric, not_int)?;
    let distance = second.unsigned_abs() as usize;
    let position = if second < 0 { array.len().saturating_sub(distance) } else { distance };
    let (start, count) = if args.has(2) {
        let not_numeric = (28727, "Third argument to $slice must be numeric, but is of type: {type}");
        let not_int = (28728, "Third argument to $slice can't be represented as a 32-bit integer: {value}");
        let count = int(args, &or_null!(args.number(2, not_numeric)?), not_numeric, not_int)?;
        ensure!(count > 0, 28729, "Third argument to $slice must be positive: {count}");
        (position, count as usize)
    } else {
        (if second < 0 { position } else { 0 }, distance)
    };
    Ok(array.refs().skip(start).take(count).collect::<Array>().into())
}

fn concat_arrays(args: &Args) -> Result<Value> {
    let mut joined = ArrayBuilder::with_capacity(0);
    for index in 0..args.len() {
        let array = or_null!(args.array(index, (28664, "$concatArrays only supports arrays, not {type}"))?);
        limits::check_size(args.name(), joined.size() + array.size())?;
        if joined.is_empty() {
            joined = ArrayBuilder::extending(array.as_ref());
        } else {
            joined.extend(array.refs());
        }
    }
    Ok(joined.finish().into())
}

fn reverse_array(args: &Args) -> Result<Value> {
    let array =
        or_null!(args.array(0, (34435, "The argument to {op} must be an array, but was of type: {type}"))?);
    Ok(array.refs().collect::<Vec<_>>().into_iter().rev().collect::<Array>().into())
}

fn range(args: &Args) -> Result<Value> {
    let bound = |index: usize, not_numeric: Complaint, not_int: Complaint| {
        let given = args.get(index)?;
        given
            .as_exact_i32()
            .map(i64::from)
            .ok_or_else(|| args.complain(if given.is_number() { not_int } else { not_numeric }, given))
    };
    let start = bound(
        0,
        (34443, "$range requires a numeric starting value, found value of type: {type}"),
        (
            34444,
            "$range requires a starting value that can be represented as a 32-bit integer, found value: {value}",
        ),
    )?;
    let end = bound(
        1,
        (34445, "$range requires a numeric ending value, found value of type: {type}"),
        (
            34446,
            "$range requires an ending value that can be represented as a 32-bit integer, found value: {value}",
        ),
    )?;
    let step = match args.has(2) {
        true => bound(
            2,
            (34447, "$range requires a numeric step value, found value of type:{type}"),
            (
                34448,
                "$range requires a step value that can be represented as a 32-bit integer, found value: {value}",
            ),
        )?,
        false => 1,
    };
    ensure!(step != 0, 34449, "$range requires a non-zero step value");
    // The limit is on what mongod would need: 16 bytes for each number and 40 for the list.
    let needed = 40 + 16 * ((end - start) / step);
    ensure!(
        needed < MAX_BYTES as i64,
        Code::ExceededMemoryLimit,
        "$range would use too much memory ({needed} bytes) and cannot spill to disk. Memory limit: {MAX_BYTES} bytes"
    );
    let numbers = (0..).map(|count| start + count * step).take_while(|n| (end - n).signum() == step.signum());
    Ok(numbers.map(|n| args.cx.check().map(|()| n as i32)).collect::<Result<Array>>()?.into())
}

struct Zip {
    /// The operands are this many inputs, then their defaults if there are any.
    inputs: usize,
    longest: bool,
}

fn parse_zip(parser: &Parser, name: &str, argument: &Value) -> Result<Operands> {
    const ZIP: Named = Named {
        not_object: (34460, "$zip only supports an object as an argument, found {type}"),
        unknown: (34464, "$zip found an unknown argument: {name}"),
        fields: &[optional("inputs"), optional("defaults"), optional("useLongestLength")],
    };
    let (mut inputs, mut defaults, mut longest) = (Vec::new(), Vec::new(), false);
    ZIP.visit(name, argument, |index, value| {
        match (index, value) {
            (0, Value::Array(items)) => inputs = parser.parse_each(&items)?,
            (1, Value::Array(items)) => defaults = parser.parse_each(&items)?,
            (2, Value::Bool(flag)) => longest = flag,
            (0, other) => {
                return Err(complain(
                    (34461, "inputs must be an array of expressions, found {type}"),
                    name,
                    other,
                ));
            }
            (1, other) => {
                return Err(complain(
                    (34462, "defaults must be an array of expressions, found {type}"),
                    name,
                    other,
                ));
            }
            _ => bail!(34463, "useLongestLength must be a bool, found object"),
        }
        Ok(())
    })?;
    ensure!(!inputs.is_empty(), 34465, "$zip requires at least one input array");
    ensure!(longest || defaults.is_empty(), 34466, "cannot specify defaults unless useLongestLength is true");
    ensure!(
        defaults.is_empty() || defaults.len() == inputs.len(),
        34467,
        "defaults and inputs must have the same length"
    );
    let zip = Zip { inputs: inputs.len(), longest };
    inputs.append(&mut defaults);
    Ok(Operands::from(inputs).with_prepared(zip))
}

fn zip(args: &Args) -> Result<Value> {
    let Zip { inputs, longest } = *or_null!(args.prepared());
    let mut arrays = Vec::with_capacity(inputs);
    for index in 0..inputs {
        arrays.push(or_null!(
            args.array(index, (34468, "$zip found a non-array expression in input: {value}"))?
        ));
    }
    let (mut shortest, mut greatest) = (usize::MAX, 0);
    for length in arrays.iter().map(Array::len) {
        args.cx.check()?;
        (shortest, greatest) = (shortest.min(length), greatest.max(length));
    }
    let shortest = shortest.min(greatest);
    let length = if longest { greatest } else { shortest };
    let mut columns = Vec::with_capacity(inputs);
    for (index, array) in (inputs..).zip(&arrays) {
        let default = if length > shortest && args.has(index) { args.get(index)? } else { Value::Null };
        columns.push((array.refs(), default));
    }
    let mut rows = ArrayBuilder::new();
    for _ in 0..length {
        args.cx.check()?;
        rows.push_array(|row| {
            let items =
                columns.iter_mut().map(|(items, default)| items.next().unwrap_or(Value::as_ref(default)));
            items.filter(|item| !item.is_missing()).try_for_each(|item| limits::push(args.name(), row, item))
        })?;
    }
    Ok(rows.finish().into())
}
