//! Sums, averages and standard deviations. All of them pass over what is not a number.

use pulkdb_value::{Code, Context, Decimal, Document, Result, Value, ValueRef, array, ensure};

use super::{Accumulator, AccumulatorOperands, Kind, start, unpack};
use crate::{Environment, Expression};

pub(super) static ACCUMULATORS: &[Kind] = &[
    Kind::unary("$sum", start::<Sum>),
    Kind::new("$count", parse_count, start::<Sum>),
    Kind::unary("$avg", |spec, _, _| Ok(Box::new(Avg { slot_based: spec.slot_based, ..Avg::default() }))),
    Kind::unary("$stdDevPop", start::<StdDev<false>>),
    Kind::unary("$stdDevSamp", start::<StdDev<true>>),
];

fn parse_count(_: &str, argument: &Value, _: &Environment) -> Result<AccumulatorOperands> {
    ensure!(
        argument.as_document().is_some_and(Document::is_empty),
        Code::TypeMismatch,
        "$count takes no arguments, i.e. $count:{{}}"
    );
    Ok(Expression::constant(1).into())
}

/// A sum of doubles with a second double that carries the rounding error of the first.
#[derive(Clone, Copy, Default)]
struct Compensated {
    sum: f64,
    error: f64,
    /// The plain sum, which stays right when an infinity turns the other two into NaN.
    plain: f64,
}

impl Compensated {
    #[inline]
    fn add(&mut self, n: f64) {
        self.plain += n;
        let corrected = n + self.error;
        let carried = self.error - (corrected - n);
        let sum = self.sum + corrected;
        let from_sum = sum - corrected;
        self.error = carried + ((self.sum - from_sum) + (corrected - (sum - from_sum)));
        self.sum = sum;
    }

    /// Adds in pieces that a double holds exactly.
    #[inline]
    fn add_integer(&mut self, n: i128) {
        let (low, high) = (n % (1 << 32), n / (1 << 64) * (1 << 64));
        self.add(low as i64 as f64);
        self.add((n - high - low) as f64);
        if high != 0 {
            self.add(high as f64);
        }
    }

    fn to_f64(self) -> f64 {
        if self.sum.is_nan() { self.plain } else { self.sum }
    }

    fn to_decimal(self) -> Decimal {
        match self.sum.is_finite() {
            true => Decimal::from_f64_precise(self.sum) + Decimal::from_f64_precise(self.error),
            false => Decimal::from_f64_precise(self.plain),
        }
    }
}

/// A total with the widest type among its terms, widened further if it overflows.
#[derive(Clone, Default)]
pub struct Sum {
    /// The exact total of the integers that came before any double.
    integers: i128,
    has_long: bool,
    /// From the first double on, the total of everything but the decimals.
    doubles: Option<Compensated>,
    decimals: Option<Decimal>,
}

impl Sum {
    /// Adds a number, and tells whether it was one.
    #[inline]
    pub fn push(&mut self, value: ValueRef) -> bool {
        match value {
            ValueRef::Int(n) => match &mut self.doubles {
                Some(doubles) => doubles.add(n.into()),
                None => self.integers += i128::from(n),
            },
            ValueRef::Long(n) => {
                self.has_long = true;
                self.push_integer(n.into());
            }
            ValueRef::Double(n) => self.doubles().add(n),
            ValueRef::Decimal(n) => self.decimals = Some(self.decimals.unwrap_or(Decimal::ZERO) + n),
            _ => return false,
        }
        true
    }

    #[inline]
    fn push_integer(&mut self, n: i128) {
        match &mut self.doubles {
            Some(doubles) => doubles.add_integer(n),
            None => self.integers += n,
        }
    }

    #[inline]
    fn doubles(&mut self) -> &mut Compensated {
        self.doubles.get_or_insert_with(|| {
            let mut doubles = Compensated::default();
            doubles.add_integer(self.integers);
            doubles
        })
    }

    pub fn total(&self) -> Value {
        match (self.decimals, self.doubles, i64::try_from(self.integers)) {
            (Some(decimals), Some(doubles), _) => (decimals + doubles.to_decimal()).into(),
            (Some(decimals), None, _) => (decimals + Decimal::new(self.integers, 0)).into(),
            (None, Some(doubles), _) => doubles.to_f64().into(),
            (None, None, Ok(n)) if self.has_long => Value::Long(n),
            (None, None, Ok(n)) => Value::integer(n),
            (None, None, Err(_)) => Value::Double(self.integers as f64),
        }
    }

    /// The mean of `count` terms: null if there are none, otherwise a decimal or a double.
    pub fn mean(&self, count: i64) -> Value {
        match self.total() {
            _ if count == 0 => Value::Null,
            Value::Decimal(total) => (total / count.into()).into(),
            total => total.as_f64().map(|total| total / count as f64).into(),
        }
    }
}

impl Accumulator for Sum {
    #[inline]
    fn add(&mut self, input: ValueRef, _: &Context) -> Result<()> {
        self.push(input);
        Ok(())
    }

    fn partial(&self, _: &Context) -> Result<Value> {
        let rest: Value = match self.doubles {
            Some(Compensated { sum, error, plain }) => array![sum, error, plain].into(),
            None => array![(self.integers >> 64) as i64, self.integers as i64].into(),
        };
        Ok(array![self.has_long, self.decimals, rest].into())
    }

    fn merge(&mut self, partial: ValueRef, _: &Context) -> Result<()> {
        let [has_long, decimals, rest] = unpack(partial);
        self.has_long |= has_long.is_truthy();
        self.push(decimals);
        match unpack(rest) {
            [ValueRef::Double(sum), ValueRef::Double(error), _] if sum.is_finite() => {
                self.doubles().add(sum);
                self.doubles().add(error);
            }
            [ValueRef::Long(high), ValueRef::Long(low), _] => {
                self.push_integer(i128::from(high) << 64 | i128::from(low as u64));
            }
            [.., plain] => _ = self.push(plain),
        }
        Ok(())
    }

    fn finish(&self, _: &Context) -> Result<Value> {
        Ok(self.total())
    }
}

#[derive(Default)]
pub(super) struct Avg {
    sum: Sum,
    count: i64,
    slot_based: bool,
}

impl Accumulator for Avg {
    #[inline]
    fn add(&mut self, input: ValueRef, _: &Context) -> Result<()> {
        // mongod's classic engine averages in doubles, which shows once a long is too large for one.
        if !self.slot_based
            && matches!(input, ValueRef::Long(n) if n.unsigned_abs() >> f64::MANTISSA_DIGITS != 0)
        {
            self.sum.doubles();
        }
        self.count += i64::from(self.sum.push(input));
        Ok(())
    }

    fn partial(&self, cx: &Context) -> Result<Value> {
        Ok(array![self.sum.partial(cx)?, self.count].into())
    }

    fn merge(&mut self, partial: ValueRef, cx: &Context) -> Result<()> {
        let [sum, count] = unpack(partial);
        self.count += count.as_exact_i64().unwrap_or(0);
        self.sum.merge(sum, cx)
    }

    fn finish(&self, _: &Context) -> Result<Value> {
        Ok(self.sum.mean(self.count))
    }
}

/// Welford's running variance, in doubles whatever the inputs are.
#[derive(Default)]
pub(super) struct StdDev<const SAMPLE: bool> {
    count: f64,
    mean: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
}

impl<const SAMPLE: bool> Accumulator for StdDev<SAMPLE> {
    fn add(&mut self, input: ValueRef, _: &Context) -> Result<()> {
        if let Some(n) = input.as_f64() {
            let distance = n - self.mean;
            self.count += 1.0;
            self.mean += distance / self.count;
            self.squares += distance * (n - self.mean);
        }
        Ok(())
    }

    fn partial(&self, _: &Context) -> Result<Value> {
        Ok(array![self.count, self.mean, self.squares].into())
    }

    fn merge(&mut self, partial: ValueRef, _: &Context) -> Result<()> {
        let [count, mean, squares] = unpack(partial).map(|n| n.as_f64().unwrap_or(0.0));
        if self.count == 0.0 {
            *self = Self { count, mean, squares };
        } else if count > 0.0 {
            let (total, distance) = (self.count + count, mean - self.mean);
            self.mean = (self.count * self.mean + count * mean) / total;
            self.squares += distance * distance * (self.count * count / total) + squares;
            self.count = total;
        }
        Ok(())
    }

    fn finish(&self, _: &Context) -> Result<Value> {
        let divisor = if SAMPLE { self.count - 1.0 } else { self.count };
        Ok(if divisor > 0.0 { (self.squares / divisor).sqrt().into() } else { Value::Null })
    }
}
