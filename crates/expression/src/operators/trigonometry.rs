//! Circular and hyperbolic functions.

use std::f64::consts::PI;

use pulkdb_value::display::general;
use pulkdb_value::number::Pair;
use pulkdb_value::{Decimal, Result, Value, bail};

use super::math::{NOT_NUMERIC, apply, real};
use crate::call::{Args, or_null};
use crate::operator::Arity::Exactly;
use crate::operator::Operator;

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("$sin", Exactly(1), |args| bounded(args, Domain::Finite, f64::sin, Decimal::sin)),
    Operator::new("$cos", Exactly(1), |args| bounded(args, Domain::Finite, f64::cos, Decimal::cos)),
    Operator::new("$tan", Exactly(1), |args| bounded(args, Domain::Finite, f64::tan, Decimal::tan)),
    Operator::new("$asin", Exactly(1), |args| bounded(args, Domain::Unit, f64::asin, Decimal::asin)),
    Operator::new("$acos", Exactly(1), |args| bounded(args, Domain::Unit, f64::acos, Decimal::acos)),
    Operator::new("$atan", Exactly(1), |args| real(args, f64::atan, Decimal::atan)),
    Operator::new("$atan2", Exactly(2), atan2),
    Operator::new("$sinh", Exactly(1), |args| real(args, f64::sinh, Decimal::sinh)),
    Operator::new("$cosh", Exactly(1), |args| real(args, f64::cosh, Decimal::cosh)),
    Operator::new("$tanh", Exactly(1), |args| real(args, f64::tanh, Decimal::tanh)),
    Operator::new("$asinh", Exactly(1), |args| real(args, |n| asinh(n), Decimal::asinh)),
    Operator::new("$acosh", Exactly(1), |args| bounded(args, Domain::FromOne, |n| acosh(n), Decimal::acosh)),
    Operator::new("$atanh", Exactly(1), |args| bounded(args, Domain::Unit, |n| atanh(n), Decimal::atanh)),
    Operator::new("$degreesToRadians", Exactly(1), |args| {
        real(args, |n| n * (PI / 180.0), |n| n * RADIANS_PER_DEGREE)
    }),
    Operator::new("$radiansToDegrees", Exactly(1), |args| {
        real(args, |n| n * (180.0 / PI), |n| n * DEGREES_PER_RADIAN)
    }),
];

const RADIANS_PER_DEGREE: Decimal = Decimal::new(1745329251994329576923690768488613, -35);
const DEGREES_PER_RADIAN: Decimal = Decimal::new(5729577951308232087679815481410517, -32);

// Rust computes these three from logarithms, which costs the last digits and overflows early.
// SAFETY: they are pure functions of the C library, defined for every double.
unsafe extern "C" {
    safe fn asinh(n: f64) -> f64;
    safe fn acosh(n: f64) -> f64;
    safe fn atanh(n: f64) -> f64;
}

#[derive(Clone, Copy)]
enum Domain {
    Finite,
    Unit,
    FromOne,
}

impl Domain {
    fn contains<N: PartialOrd + std::ops::Neg<Output = N> + Copy>(self, n: N, one: N, infinity: N) -> bool {
        match self {
            Self::Finite => -infinity < n && n < infinity,
            Self::Unit => -one <= n && n <= one,
            Self::FromOne => one <= n,
        }
    }

    fn interval(self) -> &'static str {
        match self {
            Self::Finite => "(-inf,inf)",
            Self::Unit => "[-1,1]",
            Self::FromOne => "[1,inf]",
        }
    }
}

fn bounded(
    args: &Args,
    domain: Domain,
    double: fn(f64) -> f64,
    decimal: fn(Decimal) -> Decimal,
) -> Result<Value> {
    let number = or_null!(args.number(0, NOT_NUMERIC)?);
    let outside = match &number {
        nan if nan.is_nan() => return Ok(number),
        Value::Decimal(n) => (!domain.contains(*n, Decimal::ONE, Decimal::INFINITY)).then(|| n.to_string()),
        other => other.as_f64().filter(|n| !domain.contains(*n, 1.0, f64::INFINITY)).map(|n| general(n, 6)),
    };
    match outside {
        Some(n) => {
            bail!(50989, "cannot apply {} to {n}, value must be in {}", args.name(), domain.interval())
        }
        None => Ok(apply(&number, double, decimal)),
    }
}

fn atan2(args: &Args) -> Result<Value> {
    let y = or_null!(args.number(0, (51044, NOT_NUMERIC.1))?);
    let x = or_null!(args.number(1, (51045, NOT_NUMERIC.1))?);
    Ok(match Pair::widen(y.as_ref(), x.as_ref()) {
        Some(Pair::Decimal(y, x)) => y.atan2(x).into(),
        _ => y.as_f64().zip(x.as_f64()).map(|(y, x)| y.atan2(x)).into(),
    })
}
