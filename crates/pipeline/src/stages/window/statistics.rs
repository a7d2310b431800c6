//! Sums, deviations and covariances that rows can leave again.

use std::ops::Range;

use pulkdb_expression::Sum;
use pulkdb_value::number::LONG_LIMIT;
use pulkdb_value::{Decimal, Result, Rounding, Value, ValueRef};

use super::functions::{Function, Input, Kind, Site};
use super::{Frame, Window};
use crate::numbers::{divide, multiply, subtract};

pub(super) static FUNCTIONS: &[Kind] = &[("$covariancePop", covariance), ("$covarianceSamp", covariance)];

fn is_finite(number: &Value) -> bool {
    match number {
        Value::Double(n) => n.is_finite(),
        Value::Decimal(n) => n.is_finite(),
        _ => true,
    }
}

/// A sum with the type that the terms still in it call for. NaN and the infinities are only
/// counted, because no later subtraction would get rid of them.
#[derive(Clone, Default)]
pub(super) struct RunningSum {
    finite: Sum,
    count: i64,
    doubles: i64,
    decimals: i64,
    nans: i64,
    /// The negative ones and the positive ones.
    infinities: [i64; 2],
}

impl RunningSum {
    /// Adds a term if `times` is 1 and takes it out if it is -1. Only numbers count.
    pub fn change(&mut self, term: &Value, times: i64) {
        let Some(approximate) = term.as_f64() else { return };
        self.count += times;
        self.doubles += if matches!(term, Value::Double(_)) { times } else { 0 };
        self.decimals += if matches!(term, Value::Decimal(_)) { times } else { 0 };
        match *term {
            _ if term.is_nan() => self.nans += times,
            _ if !is_finite(term) => self.infinities[usize::from(approximate > 0.0)] += times,
            _ if times > 0 => _ = self.finite.push(term.as_ref()),
            Value::Double(n) => _ = self.finite.push(ValueRef::Double(-n)),
            Value::Decimal(n) => _ = self.finite.push(ValueRef::Decimal(-n)),
            _ => {
                // In two steps, because the least long has no negative.
                self.finite.push(ValueRef::Long(!term.as_exact_i64().unwrap_or(0)));
                self.finite.push(ValueRef::Int(1));
            }
        }
    }

    pub fn total(&self) -> Value {
        let special = match (self.nans, self.infinities) {
            (..=0, [..=0, ..=0]) => None,
            (..=0, [..=0, _]) => Some(f64::INFINITY),
            (..=0, [_, ..=0]) => Some(f64::NEG_INFINITY),
            _ => Some(f64::NAN),
        };
        match (special, self.finite.total()) {
            (Some(special), _) if self.decimals > 0 => Decimal::from_f64(special).into(),
            (Some(special), _) => special.into(),
            (None, total) if self.decimals > 0 => total,
            (None, total) if self.doubles > 0 => total.as_f64().into(),
            (None, Value::Double(total)) if total.abs() < LONG_LIMIT => Value::integer(total.round() as i64),
            (None, Value::Decimal(total)) => {
                total.to_i64(Rounding::HalfEven).map_or(total.to_f64().into(), Value::integer)
            }
            (None, Value::Long(total)) => Value::integer(total),
            (None, total) => total,
        }
    }

    pub fn mean(&self) -> Result<Value> {
        if self.count == 0 { Ok(Value::Null) } else { divide(&self.total(), &self.count.into()) }
    }
}

#[derive(Default)]
pub(super) struct RunningDeviation {
    sample: bool,
    count: i64,
    not_finite: i64,
    sum: Sum,
    /// The sum of the squared distances from the mean.
    squares: Sum,
}

impl RunningDeviation {
    pub fn new(sample: bool) -> Self {
        Self { sample, ..Self::default() }
    }

    fn change(&mut self, term: &Value, times: i64) -> Result<()> {
        let Some(number) = term.as_f64() else { return Ok(()) };
        let (before, sign) = (self.count as f64, times as f64);
        if !is_finite(term) {
            self.not_finite += times;
        } else if self.count + times == 0 {
            *self = Self::new(self.sample);
        } else {
            let distance = before * number - self.sum.total().as_f64().unwrap_or(0.0);
            if self.count > 0 {
                self.squares.push(ValueRef::Double(distance * distance * sign / ((before + sign) * before)));
            }
            self.sum.push(ValueRef::Double(number * sign));
            self.count += times;
        }
        Ok(())
    }
}

impl Window for RunningDeviation {
    fn add(&mut self, frame: &Frame, row: usize) -> Result<()> {
        self.change(&frame.inputs.get(row)?, 1)
    }

    fn remove(&mut self, frame: &Frame, row: usize) -> Result<()> {
        self.change(&frame.inputs.get(row)?, -1)
    }

    fn value(&mut self, _: &Frame, _: usize, _: Range<usize>) -> Result<Value> {
        let (divisor, squares) =
            (self.count - i64::from(self.sample), self.squares.total().as_f64().unwrap_or(0.0));
        Ok(if self.not_finite > 0 || divisor <= 0 {
            Value::Null
        } else if squares < 0.0 || self.count == 1 {
            // Whatever is left is rounding error.
            self.squares = Sum::default();
            Value::Int(0)
        } else {
            (squares / divisor as f64).sqrt().into()
        })
    }
}

fn covariance(name: &'static str, argument: &Value, site: &Site) -> Result<Function> {
    let bounds = site.bounds(name)?;
    let initial = Covariance { sample: name == "$covarianceSamp", ..Covariance::default() };
    Ok(Function::new(Input::Expression(site.expression(argument)?), bounds, initial))
}

/// Welford's running covariance.
#[derive(Clone, Default)]
struct Covariance {
    sample: bool,
    xs: RunningSum,
    ys: RunningSum,
    /// The sum of the products of the distances from the means.
    products: RunningSum,
}

impl Covariance {
    fn change(&mut self, pair: &Value, times: i64) -> Result<()> {
        let Some(Ok([x, y])) = pair.as_array().map(|pair| <[Value; 2]>::try_from(pair.to_vec())) else {
            return Ok(());
        };
        if !x.is_number() || !y.is_number() {
            return Ok(());
        } else if !is_finite(&x) || !is_finite(&y) {
            // The sign of a finite partner plays no part.
            let mut both = RunningSum::default();
            [&x, &y].into_iter().for_each(|value| both.change(value, 1));
            self.products.change(&both.total(), times);
            return Ok(());
        } else if self.xs.count + times == 0 {
            *self = Self { sample: self.sample, ..Self::default() };
            return Ok(());
        }
        let distance = |value: &Value, sum: &RunningSum| {
            subtract(value, &if sum.count == 0 { 0.into() } else { sum.mean()? })
        };
        // One distance is from the mean with the pair, and the other from the mean without it.
        let before = if times > 0 { distance(&x, &self.xs)? } else { distance(&y, &self.ys)? };
        self.xs.change(&x, times);
        self.ys.change(&y, times);
        let after = if times > 0 { distance(&y, &self.ys)? } else { distance(&x, &self.xs)? };
        self.products.change(&multiply(&before, &after)?, times);
        Ok(())
    }
}

impl Window for Covariance {
    fn add(&mut self, frame: &Frame, row: usize) -> Result<()> {
        self.change(&frame.inputs.get(row)?, 1)
    }

    fn remove(&mut self, frame: &Frame, row: usize) -> Result<()> {
        self.change(&frame.inputs.get(row)?, -1)
    }

    fn value(&mut self, _: &Frame, _: usize, _: Range<usize>) -> Result<Value> {
        match (self.xs.count, self.xs.count - i64::from(self.sample)) {
            (_, ..=0) => Ok(Value::Null),
            (1, _) => Ok(0.0.into()),
            (_, divisor) => divide(&self.products.total(), &(divisor as f64).into()),
        }
    }
}
