//! The update operators: how each is read, and what it does to the value at its path.

use std::cmp::Ordering;
use std::sync::Arc;

use pulkdb_expression::Environment;
use pulkdb_value::{Code, Path, Result, Value, ValueRef, bail, compare, ensure, error, number::Pair, time};

use super::arrays::{self, ArrayModifier};
use super::edit::Edit;
use super::rename;
use super::walk::{Slot, Walk};

#[derive(Clone)]
pub(super) enum Modifier {
    Set(Value),
    SetOnInsert(Value),
    Unset,
    Inc(Value),
    Mul(Value),
    /// Replaces a value that is in this order to the operand: `$min` and `$max`.
    Bound(Ordering, Value),
    Bit(Vec<(BitOperation, Value)>),
    /// Holds the offset of the server's clock.
    CurrentDate(i64),
    CurrentTimestamp,
    /// The destination of a `$rename`, with its source. An `Unset` stands at the source.
    RenameFrom(Path),
    Array(Arc<ArrayModifier>),
}

type BitOperation = fn(i64, i64) -> i64;

/// One field of an operator's document.
pub(super) struct Operand<'a> {
    pub path: &'a str,
    pub value: Value,
    pub environment: &'a Environment,
}

pub(super) type ParseModifier = fn(Operand) -> Result<Modifier>;

pub(super) static UPDATE_OPERATORS: &[(&str, ParseModifier)] = &[
    ("$set", |operand| Ok(Modifier::Set(operand.value))),
    ("$inc", |operand| number("increment", operand).map(Modifier::Inc)),
    ("$push", arrays::push),
    ("$unset", |_| Ok(Modifier::Unset)),
    ("$setOnInsert", |operand| Ok(Modifier::SetOnInsert(operand.value))),
    ("$mul", |operand| number("multiply", operand).map(Modifier::Mul)),
    ("$min", |operand| Ok(Modifier::Bound(Ordering::Greater, operand.value))),
    ("$max", |operand| Ok(Modifier::Bound(Ordering::Less, operand.value))),
    ("$bit", bit),
    ("$currentDate", current_date),
    ("$rename", rename::parse),
    ("$addToSet", arrays::add_to_set),
    ("$pop", arrays::pop),
    ("$pull", arrays::pull),
    ("$pullAll", arrays::pull_all),
];

fn number(verb: &str, Operand { path, value, .. }: Operand) -> Result<Value> {
    ensure!(
        value.is_number(),
        Code::TypeMismatch,
        "Cannot {verb} with non-numeric argument: {{{path}: {value}}}"
    );
    Ok(value)
}

fn bit(Operand { value, .. }: Operand) -> Result<Modifier> {
    const FORMAT: &str = "{$bit: {field: {and/or/xor: #}}";
    let Value::Document(operations) = &value else {
        bail!(
            Code::BadValue,
            "The $bit modifier is not compatible with a {}. You must pass in an embedded document: {FORMAT}",
            value.kind()
        );
    };
    ensure!(
        !operations.is_empty(),
        Code::BadValue,
        "You must pass in at least one bitwise operation. The format is: {FORMAT}"
    );
    let parse = |(name, mask): (&str, Value)| {
        let operation: BitOperation = match name {
            "and" => |a, b| a & b,
            "or" => |a, b| a | b,
            "xor" => |a, b| a ^ b,
            _ => bail!(
                Code::BadValue,
                "The $bit modifier only supports 'and', 'or', and 'xor', not '{name}' which is an unknown operator: \
                 {{{name}: {mask}}}"
            ),
        };
        ensure!(
            matches!(mask, Value::Int(_) | Value::Long(_)),
            Code::BadValue,
            "The $bit modifier field must be an Integer(32/64 bit); a '{}' is not supported here: {{{name}: {mask}}}",
            mask.kind()
        );
        Ok((operation, mask))
    };
    Ok(Modifier::Bit(operations.iter().map(parse).collect::<Result<_>>()?))
}

fn current_date(Operand { value, environment, .. }: Operand) -> Result<Modifier> {
    let options = match value {
        Value::Bool(_) => return Ok(Modifier::CurrentDate(environment.clock_offset)),
        Value::Document(options) => options,
        other => bail!(
            Code::BadValue,
            "{} is not valid type for $currentDate. Please use a boolean ('true') or a $type expression \
             ({{$type: 'timestamp/date'}}).",
            other.kind()
        ),
    };
    if let Some(unknown) = options.names().find(|name| *name != "$type") {
        bail!(Code::BadValue, "Unrecognized $currentDate option: {unknown}");
    }
    match options.get_ref("$type").as_str() {
        Some("date") => Ok(Modifier::CurrentDate(environment.clock_offset)),
        Some("timestamp") => Ok(Modifier::CurrentTimestamp),
        _ => bail!(
            Code::BadValue,
            "The '$type' string field is required to be 'date' or 'timestamp': \
             {{$currentDate: {{field : {{$type: 'date'}}}}}}"
        ),
    }
}

impl Modifier {
    /// `None` leaves the document as it is. The caller refuses an edit at a blocked path.
    pub fn apply(&self, walk: &Walk, slot: Slot) -> Result<Option<Edit>> {
        let current = if let Slot::Present(value) = slot { value } else { ValueRef::Missing };
        let new = match self {
            Self::Unset => return Ok((!current.is_missing()).then_some(Edit::Remove)),
            Self::Array(modifier) => return modifier.apply(walk, slot),
            Self::SetOnInsert(_) if !walk.inserting => None,
            Self::Set(value) | Self::SetOnInsert(value) => (value.as_ref() != current).then(|| value.clone()),
            Self::Inc(step) if current.is_missing() => Some(step.clone()),
            Self::Inc(step) => arithmetic(walk, "$inc", Pair::checked_add, current, step)?,
            Self::Mul(factor) if current.is_missing() => {
                Pair::widen(factor.as_ref(), ValueRef::Int(0)).and_then(Pair::checked_mul)
            }
            Self::Mul(factor) => arithmetic(walk, "$mul", Pair::checked_mul, current, factor)?,
            Self::Bound(order, bound) => (current.is_missing()
                || compare(current, bound, walk.collation) == *order)
                .then(|| bound.clone()),
            Self::Bit(operations) => bitwise(walk, operations, current)?,
            Self::CurrentDate(offset) => Some(Value::Date(time::now() + offset)),
            Self::CurrentTimestamp => Some(Value::Timestamp(time::next_timestamp())),
            Self::RenameFrom(source) => rename::moved_value(walk, source, slot)?,
        };
        Ok(new.map(Edit::Set))
    }
}

/// A result of the same type that compares equal is no change, even `-0.0` for `0.0`.
fn arithmetic(
    walk: &Walk,
    operator: &str,
    operation: fn(Pair) -> Option<Value>,
    current: ValueRef,
    operand: &Value,
) -> Result<Option<Value>> {
    let Some(pair) = Pair::widen(operand.as_ref(), current) else {
        bail!(
            Code::TypeMismatch,
            "Cannot apply {operator} to a value of non-numeric type. {{{}}} has the field '{}' of non-numeric type {}",
            walk.id("no id"),
            walk.name(),
            current.kind()
        );
    };
    let result = operation(pair).ok_or_else(|| {
        let kind = if matches!(current, ValueRef::Int(_)) { "NumberInt" } else { "NumberLong" };
        let id = walk.id("no id");
        error!(
            Code::BadValue,
            "Failed to apply {operator} operations to current value (({kind}){current}) for document {{{id}}}"
        )
    })?;
    let same = result.kind() == current.kind() && !result.is_nan() && compare(&result, current, None).is_eq();
    Ok((!same).then_some(result))
}

fn bitwise(walk: &Walk, operations: &[(BitOperation, Value)], current: ValueRef) -> Result<Option<Value>> {
    let (mut bits, mut is_long) = match current {
        ValueRef::Missing => (0, false),
        ValueRef::Int(n) => (n.into(), false),
        ValueRef::Long(n) => (n, true),
        other => bail!(
            Code::BadValue,
            "Cannot apply $bit to a value of non-integral type.{} has the field {} of non-integer type {}",
            walk.id("INVALID-MUTABLE-ELEMENT"),
            walk.name(),
            other.kind()
        ),
    };
    for (operation, mask) in operations {
        bits = operation(bits, mask.as_exact_i64().unwrap_or(0));
        is_long |= matches!(mask, Value::Long(_));
    }
    let result = if is_long { Value::Long(bits) } else { Value::integer(bits) };
    Ok((result.as_ref() != current).then_some(result))
}
