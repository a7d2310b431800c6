//! The four operations and the remainder. An answer has the widest type among its operands; ints
//! overflow into longs, and longs into doubles.

use pulkdb_value::number::{LONG_LIMIT, Pair};
use pulkdb_value::{Code, Error, Result, Rounding, Value, ValueRef, bail, ensure, error};

use crate::call::Args;
use crate::fold::Folding;
use crate::operator::Arity::{Any, Exactly};
use crate::operator::{Complaint, Operator};

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("$add", Any, add).folding(Folding::Leading),
    Operator::new("$multiply", Any, multiply).folding(Folding::Leading),
    Operator::new("$subtract", Exactly(2), subtract),
    Operator::new("$divide", Exactly(2), divide),
    Operator::new("$mod", Exactly(2), remainder),
];

pub(super) const CANNOT_MULTIPLY: Complaint = (14, "$multiply only supports numeric types, not {type}");

macro_rules! widening {
    ($($name:ident = $checked:ident or $operator:tt;)*) => {$(
        /// `None` unless both are numbers.
        #[inline(always)]
        pub fn $name(a: ValueRef, b: ValueRef) -> Option<Value> {
            Pair::widen(a, b)?.$checked().or_else(|| Some(Value::Double(a.as_f64()? $operator b.as_f64()?)))
        }
    )*};
}

widening! {
    plus = checked_add or +;
    minus = checked_sub or -;
    times = checked_mul or *;
}

/// A total of ints that strayed out of range and came back is an int again.
#[inline]
fn narrow(total: Value, only_ints: bool) -> Value {
    match total {
        Value::Long(n) if only_ints => Value::integer(n),
        total => total,
    }
}

fn add(args: &Args) -> Result<Value> {
    let (mut total, mut only_ints, mut slot) = (Value::Int(0), true, Value::Missing);
    for index in 0..args.len() {
        let term = args.borrow(index, &mut slot)?;
        only_ints &= matches!(term, ValueRef::Int(_));
        total = match (total.as_ref(), term) {
            (ValueRef::Date(_), ValueRef::Date(_)) => {
                bail!(16612, "only one date allowed in an $add expression")
            }
            (ValueRef::Date(date), n) | (n, ValueRef::Date(date)) if n.is_number() => {
                shift(date, n, i64::checked_add)?
            }
            (total, term) => match plus(total, term) {
                Some(total) => total,
                None if term.is_nullish() => return Ok(Value::Null),
                None => {
                    return Err(
                        args.complain((14, "$add only supports numeric or date types, not {type}"), term)
                    );
                }
            },
        };
    }
    Ok(narrow(total, only_ints))
}

/// Moves a date by a number of milliseconds. Doubles round their halves up and decimals to even.
fn shift(date: i64, millis: ValueRef, operation: fn(i64, i64) -> Option<i64>) -> Result<Value> {
    let millis = match millis {
        ValueRef::Double(n) => (-LONG_LIMIT..LONG_LIMIT).contains(&n).then(|| n.round() as i64),
        ValueRef::Decimal(n) => n.to_i64(Rounding::HalfEven),
        whole => whole.as_exact_i64(),
    };
    millis
        .and_then(|millis| operation(date, millis))
        .map(Value::Date)
        .ok_or_else(|| error!(Code::Overflow, "date overflow"))
}

fn multiply(args: &Args) -> Result<Value> {
    let (mut product, mut only_ints, mut slot) = (Value::Int(1), true, Value::Missing);
    for index in 0..args.len() {
        let factor = args.borrow(index, &mut slot)?;
        only_ints &= matches!(factor, ValueRef::Int(_));
        product = match times(product.as_ref(), factor) {
            Some(product) => product,
            None if factor.is_nullish() => return Ok(Value::Null),
            None => return Err(args.complain(CANNOT_MULTIPLY, factor)),
        };
    }
    Ok(narrow(product, only_ints))
}

/// Applies `operation` to both operands. It returns `None` for types that it does not take.
#[inline]
fn binary(
    args: &Args,
    operation: impl FnOnce(ValueRef, ValueRef) -> Option<Result<Value>>,
    mismatch: impl FnOnce(ValueRef, ValueRef) -> Error,
) -> Result<Value> {
    let (mut left, mut right) = (Value::Missing, Value::Missing);
    let (a, b) = (args.borrow(0, &mut left)?, args.borrow(1, &mut right)?);
    operation(a, b).unwrap_or_else(|| {
        if a.is_nullish() || b.is_nullish() { Ok(Value::Null) } else { Err(mismatch(a, b)) }
    })
}

fn subtract(args: &Args) -> Result<Value> {
    let operation = |a: ValueRef, b: ValueRef| match (a, b) {
        (ValueRef::Date(a), ValueRef::Date(b)) => Some(Ok(Value::Long(a.wrapping_sub(b)))),
        (ValueRef::Date(date), n) if n.is_number() => Some(shift(date, n, i64::checked_sub)),
        _ => minus(a, b).map(Ok),
    };
    binary(args, operation, |a, b| {
        let from = if let ValueRef::Date(_) = a { "Date" } else { a.kind().name() };
        error!(Code::TypeMismatch, "can't $subtract {} from {from}", b.kind())
    })
}

/// `None` unless both are numbers.
#[inline]
pub fn quotient(a: ValueRef, b: ValueRef) -> Option<Result<Value>> {
    let answer = match Pair::widen(a, b)? {
        _ if !b.is_truthy() => return Some(Err(error!(Code::BadValue, "can't $divide by zero"))),
        Pair::Decimal(a, b) => Value::Decimal(a / b),
        _ => Value::Double(a.as_f64()? / b.as_f64()?),
    };
    Some(Ok(answer))
}

fn divide(args: &Args) -> Result<Value> {
    binary(args, quotient, |a, b| {
        error!(Code::TypeMismatch, "$divide only supports numeric types, not {} and {}", a.kind(), b.kind())
    })
}

fn remainder(args: &Args) -> Result<Value> {
    let of = |pair: Pair, divisor: ValueRef| {
        let code = if let Pair::Decimal(..) = pair { 5733415 } else { 16610 };
        ensure!(divisor.is_truthy(), code, "can't $mod by zero");
        Ok(match pair {
            Pair::Int(a, b) => a.wrapping_rem(b).into(),
            Pair::Long(a, b) => a.wrapping_rem(b).into(),
            Pair::Double(a, b) => (a % b).into(),
            Pair::Decimal(a, b) => (a % b).into(),
        })
    };
    binary(
        args,
        |a, b| Some(of(Pair::widen(a, b)?, b)),
        |a, b| error!(16611, "$mod only supports numeric types, not {} and {}", a.kind(), b.kind()),
    )
}
