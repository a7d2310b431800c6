//! Powers, logarithms and rounding.

use pulkdb_value::display::{Computed, general};
use pulkdb_value::number::{LONG_LIMIT, Pair};
use pulkdb_value::{Decimal, Result, Rounding, Value, ValueRef, bail, ensure, error};

use super::arithmetic::{CANNOT_MULTIPLY, plus, quotient, times};
use super::decimal_power;
use crate::call::{Args, or_null};
use crate::operator::Arity::{Between, Exactly};
use crate::operator::{Complaint, Operands, Operator, complain};
use crate::parse::Parser;

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("$abs", Exactly(1), abs),
    Operator::new("$ceil", Exactly(1), |args| to_whole(args, f64::ceil, Rounding::Ceiling)),
    Operator::new("$floor", Exactly(1), |args| to_whole(args, f64::floor, Rounding::Floor)),
    Operator::new("$round", Between(1, 2), |args| to_place(args, f64::round_ties_even, Rounding::HalfEven)),
    Operator::new("$trunc", Between(1, 2), |args| to_place(args, f64::trunc, Rounding::TowardZero)),
    Operator::new("$sqrt", Exactly(1), sqrt),
    Operator::new("$exp", Exactly(1), |args| real(args, f64::exp, Decimal::exp)),
    Operator::new("$pow", Exactly(2), pow),
    Operator::new("$ln", Exactly(1), |args| logarithm(args, 28766, f64::ln, Decimal::ln)),
    Operator::new("$log10", Exactly(1), |args| logarithm(args, 28761, f64::log10, Decimal::log10)),
    Operator::new("$log", Exactly(2), log),
    Operator::custom("$sigmoid", parse_sigmoid, sigmoid),
];

pub(super) const NOT_NUMERIC: Complaint = (28765, "{op} only supports numeric types, not {type}");

/// A function that gives a decimal for a decimal and a double for any other number.
pub(super) fn real(args: &Args, double: fn(f64) -> f64, decimal: fn(Decimal) -> Decimal) -> Result<Value> {
    Ok(apply(&or_null!(args.number(0, NOT_NUMERIC)?), double, decimal))
}

pub(super) fn apply(number: &Value, double: fn(f64) -> f64, decimal: fn(Decimal) -> Decimal) -> Value {
    match number {
        Value::Decimal(n) => decimal(*n).into(),
        other => other.as_f64().map(double).into(),
    }
}

fn to_f64(number: &Value) -> f64 {
    number.as_f64().unwrap_or(f64::NAN)
}

/// Pads the coefficient with zeros to all 34 digits.
fn with_all_digits(n: Decimal) -> Decimal {
    n + Decimal::new(0, -6176)
}

/// mongod's lenient reading of an argument as a long, which drops a fraction. Only a double can be
/// out of range: such a decimal reads as the least long.
pub(crate) fn coerce_to_long(value: ValueRef) -> Result<i64> {
    let whole = match value {
        ValueRef::Double(n) => (-LONG_LIMIT..LONG_LIMIT).contains(&n).then_some(n as i64),
        ValueRef::Decimal(n) => n.to_i64(Rounding::TowardZero).or(Some(i64::MIN)),
        other if other.is_number() => other.as_exact_i64(),
        other => bail!(16004, "can't convert from BSON type {} to long", other.kind()),
    };
    whole.ok_or_else(|| error!(31109, "Can't coerce out of range value {} to long", Computed(value)))
}

fn abs(args: &Args) -> Result<Value> {
    Ok(match or_null!(args.number(0, NOT_NUMERIC)?) {
        Value::Int(n) => Value::integer(i64::from(n).abs()),
        Value::Long(i64::MIN) => bail!(28680, "can't take $abs of long long min"),
        Value::Long(n) => n.abs().into(),
        other => apply(&other, f64::abs, Decimal::abs),
    })
}

fn to_whole(args: &Args, double: fn(f64) -> f64, rounding: Rounding) -> Result<Value> {
    Ok(match or_null!(args.number(0, NOT_NUMERIC)?) {
        Value::Double(n) => double(n).into(),
        Value::Decimal(n) => n.quantize(Decimal::ZERO, rounding).into(),
        whole => whole,
    })
}

fn to_place(args: &Args, double: fn(f64) -> f64, rounding: Rounding) -> Result<Value> {
    let name = args.name();
    let number = or_null!(args.number(0, (51081, NOT_NUMERIC.1))?);
    let given = if args.has(1) { args.get(1)? } else { Value::Int(0) };
    if given.is_nullish() {
        return Ok(Value::Null);
    }
    let place = coerce_to_long(given.as_ref())?;
    ensure!(given.as_exact_i32().is_some(), 51082, "precision argument to  {name} must be a integral value");
    ensure!(
        (-20..=100).contains(&place),
        51083,
        "cannot apply {name} with precision value {place} value must be in [-20, 100]"
    );
    let place = place as i32;
    let quantize = |n: Decimal| match n.quantize(Decimal::new(1, -place), rounding) {
        rounded if rounded.is_nan() => with_all_digits(n),
        rounded => rounded,
    };
    Ok(match number {
        Value::Decimal(n) => quantize(n).into(),
        Value::Double(n) => round_in_binary(n, place, double)
            .unwrap_or_else(|| quantize(Decimal::from_f64_precise(n)).to_f64())
            .into(),
        whole if place >= 0 => whole,
        whole => match whole.as_decimal().map(quantize).and_then(Decimal::to_exact_i64) {
            Some(n) if matches!(whole, Value::Int(_)) => Value::integer(n),
            Some(n) => Value::Long(n),
            None => bail!(
                51080,
                "invalid conversion from Decimal128 result in {name} resulting from arguments: [{whole}, {place}]"
            ),
        },
    })
}

/// Rounds without decimal arithmetic when the error of scaling cannot tip the answer.
fn round_in_binary(n: f64, place: i32, round: fn(f64) -> f64) -> Option<f64> {
    const MARGIN: f64 = 1e-3;
    if place == 0 {
        return Some(round(n));
    }
    let scale = 10_u64.checked_pow(place.try_into().ok()?)? as f64;
    let scaled = n * scale;
    (scaled.abs() < 1e12 && round(scaled - MARGIN) == round(scaled + MARGIN)).then(|| round(scaled) / scale)
}

fn sqrt(args: &Args) -> Result<Value> {
    let number = or_null!(args.number(0, NOT_NUMERIC)?);
    let negative = if let Value::Decimal(n) = number { n < Decimal::ZERO } else { to_f64(&number) < 0.0 };
    ensure!(!negative, 28714, "$sqrt's argument must be greater than or equal to 0");
    Ok(apply(&number, f64::sqrt, Decimal::sqrt))
}

/// Both operands, unless either is nullish.
fn two_numbers(args: &Args, complaints: [Complaint; 2]) -> Result<Option<(Value, Value, Pair)>> {
    let (a, b) = (args.get(0)?, args.get(1)?);
    match Pair::widen(a.as_ref(), b.as_ref()) {
        Some(pair) => Ok(Some((a, b, pair))),
        None if a.is_nullish() || b.is_nullish() => Ok(None),
        None if a.is_number() => Err(args.complain(complaints[1], b)),
        None => Err(args.complain(complaints[0], a)),
    }
}

fn pow(args: &Args) -> Result<Value> {
    let complaints = [
        (28762, "$pow's base must be numeric, not {type}"),
        (28763, "$pow's exponent must be numeric, not {type}"),
    ];
    let (base, exponent, pair) = or_null!(two_numbers(args, complaints)?);
    let zero = !base.is_truthy();
    let (base, exponent) = (to_f64(&base), to_f64(&exponent));
    ensure!(!(zero && exponent < 0.0), 28764, "$pow cannot take a base of 0 and a negative exponent");
    let exact = match pair {
        Pair::Int(base, exponent) => integer_power(base.into(), exponent.into()).map(Value::integer),
        Pair::Long(base, exponent) => integer_power(base, exponent).map(Value::Long),
        Pair::Double(..) => None,
        Pair::Decimal(base, exponent) => {
            Some(Value::Decimal(with_all_digits(decimal_power::power(base, exponent))))
        }
    };
    Ok(exact.unwrap_or_else(|| base.powf(exponent).into()))
}

fn integer_power(base: i64, exponent: i64) -> Option<i64> {
    match base {
        0 => Some((exponent == 0).into()),
        1 | -1 => Some(if exponent % 2 == 0 { 1 } else { base }),
        _ => base.checked_pow(exponent.try_into().ok()?),
    }
}

/// A decimal that is not positive is judged as a double, so a decimal NaN gives a double one.
fn logarithm(
    args: &Args,
    code: i32,
    double: fn(f64) -> f64,
    decimal: fn(Decimal) -> Decimal,
) -> Result<Value> {
    match or_null!(args.number(0, NOT_NUMERIC)?) {
        Value::Decimal(n) if n > Decimal::ZERO => Ok(decimal(n).into()),
        other => Ok(double(positive(args, code, &other)?).into()),
    }
}

fn positive(args: &Args, code: i32, number: &Value) -> Result<f64> {
    let n = to_f64(number);
    ensure!(
        n > 0.0 || n.is_nan(),
        code,
        "{}'s argument must be a positive number, but is {}",
        args.name(),
        general(n, 6)
    );
    Ok(n)
}

fn log(args: &Args) -> Result<Value> {
    let complaints = [
        (28756, "$log's argument must be numeric, not {type}"),
        (28757, "$log's base must be numeric, not {type}"),
    ];
    let (number, base, pair) = or_null!(two_numbers(args, complaints)?);
    if let Pair::Decimal(n, base) = pair
        && n > Decimal::ZERO
        && base > Decimal::ZERO
        && base != Decimal::ONE
    {
        return Ok(Value::Decimal(n.ln() / base.ln()));
    }
    let (n, base) = (positive(args, 28758, &number)?, to_f64(&base));
    ensure!(
        (base > 0.0 && base != 1.0) || base.is_nan(),
        28759,
        "$log's base must be a positive number not equal to 1, but is {}",
        general(base, 6)
    );
    Ok((n.ln() / base.ln()).into())
}

fn parse_sigmoid(parser: &Parser, name: &str, argument: &Value) -> Result<Operands> {
    let literal_text = argument.as_str().is_some_and(|text| !text.starts_with('$'));
    if literal_text || argument.as_array().is_some() {
        return Err(complain((14, NOT_NUMERIC.1), name, argument));
    }
    Ok(vec![parser.parse(argument)?].into())
}

/// mongod spells this out as `1 / (1 + exp(-1 * x))`, so its complaint is that of `$multiply`.
fn sigmoid(args: &Args) -> Result<Value> {
    const ONE: ValueRef = ValueRef::Int(1);
    let number = or_null!(args.number(0, CANNOT_MULTIPLY)?);
    let negated = or_null!(times(ValueRef::Int(-1), number.as_ref()));
    let divisor = or_null!(plus(ONE, apply(&negated, f64::exp, Decimal::exp).as_ref()));
    or_null!(quotient(ONE, divisor.as_ref()))
}
