//! `$percentile` and `$median`.
//!
//! The expressions are exact. The accumulators keep a t-digest (Dunning and Ertl), which is exact
//! up to 2,000 values and from there on gives mongod's approximations.

use std::sync::Arc;

use pulkdb_value::display::Computed;
use pulkdb_value::{
    Array, Code, Context, Result, Str, Value, ValueRef, arguments, array, bail, ensure, sort,
};

use super::pick::NOT_OBJECT;
use super::{Accumulator, AccumulatorOperands, AccumulatorSpec, Kind, items, unpack};
use crate::call::{Args, or_null};
use crate::fold::Folding::Opaque;
use crate::operator::{Operands, Operator, complain};
use crate::parse::Parser;
use crate::{Environment, Expression};

pub(super) static ACCUMULATORS: &[Kind] = &[
    Kind::new("$percentile", parse_accumulator::<7429703>, start),
    Kind::new("$median", parse_accumulator::<7436100>, start),
];

pub(crate) static OPERATORS: &[Operator] = &[
    Operator::custom("$percentile", parse_expression::<7436200>, percentile).folding(Opaque),
    Operator::custom("$median", parse_expression::<7436201>, percentile).folding(Opaque),
];

/// The ranks that a `$percentile` or a `$median` asks for.
#[derive(Clone)]
pub struct Percentiles {
    /// `None` for the median, which is a number rather than a list of them.
    fractions: Option<Arc<[f64]>>,
}

impl Percentiles {
    fn answer(&self, mut at: impl FnMut(f64) -> Option<f64>) -> Value {
        match &self.fractions {
            Some(fractions) => fractions.iter().map(|fraction| at(*fraction)).collect::<Array>().into(),
            None => Value::from(at(0.5)).or_null(),
        }
    }

    /// The exact answer for numbers that are in order and free of NaN.
    pub fn of_sorted(&self, numbers: &[f64]) -> Value {
        self.answer(|fraction| numbers.get(rank(numbers.len() as f64, fraction) as usize).copied())
    }
}

/// The position, from zero, of the least value with this fraction of all the values at or below it.
fn rank(count: f64, fraction: f64) -> f64 {
    ((count * fraction).ceil() - 1.0).max(0.0)
}

fn number(value: ValueRef) -> Option<f64> {
    value.as_f64().filter(|n| !n.is_nan())
}

arguments! {
    struct PercentileArguments { input: Value, method: Str, p: Value }
    struct MedianArguments { input: Value, method: Str }
}

/// The unparsed input, and the ranks.
fn parse(code: i32, name: &str, argument: &Value, environment: &Environment) -> Result<(Value, Percentiles)> {
    let Value::Document(given) = argument else { return Err(complain((code, NOT_OBJECT), name, argument)) };
    let (input, method, fractions) = if name == "$median" {
        let MedianArguments { input, method } = arguments::parse(given, name)?;
        (input, method, None)
    } else {
        let PercentileArguments { input, method, p } = arguments::parse(given, name)?;
        (input, method, Some(parse_fractions(&p, environment)?))
    };
    ensure!(
        method == "approximate",
        Code::BadValue,
        "Currently only 'approximate' can be used as a percentile 'method'."
    );
    Ok((input, Percentiles { fractions }))
}

fn parse_fractions(p: &Value, environment: &Environment) -> Result<Arc<[f64]>> {
    const EXPECTED: &str = "The $percentile 'p' field must be an array of";
    const NUMBERS: &str = "numbers from [0.0, 1.0], but found:";
    let expression = Expression::parse(p, environment)?;
    expression.check_folding()?;
    let list = match expression.as_constant() {
        Some(Value::Array(list)) if !list.is_empty() => list,
        Some(other) => bail!(7750301, "{EXPECTED} {NUMBERS} {}", Computed(other)),
        None => bail!(7750300, "{EXPECTED} constant values, but found value: {p}."),
    };
    let fractions = list.refs().map(|item| match item.as_f64() {
        Some(fraction) if (0.0..=1.0).contains(&fraction) => Ok(fraction),
        Some(other) => bail!(7750303, "{EXPECTED} {NUMBERS} {}", Computed(other)),
        None => bail!(7750302, "{EXPECTED} {NUMBERS} {}", Computed(item)),
    });
    fractions.collect()
}

fn parse_expression<const CODE: i32>(parser: &Parser, name: &str, argument: &Value) -> Result<Operands> {
    let (input, percentiles) = parse(CODE, name, argument, &parser.environment)?;
    Ok(Operands::from(vec![parser.parse(&input)?]).with_prepared(percentiles))
}

fn percentile(args: &Args) -> Result<Value> {
    let mut numbers: Vec<f64> = match args.borrow(0, &mut Value::Missing)? {
        ValueRef::Array(input) => input.iter().filter_map(number).collect(),
        single => number(single).into_iter().collect(),
    };
    // Adding zero makes the two zeros tie, so that they keep their order.
    let bytes = size_of_val(&numbers[..]);
    sort::by_keys(&mut numbers, bytes, |a, b| (a + 0.0).total_cmp(&(b + 0.0)))?;
    Ok(or_null!(args.prepared::<Percentiles>()).of_sorted(&numbers))
}

fn parse_accumulator<const CODE: i32>(
    name: &str,
    argument: &Value,
    environment: &Environment,
) -> Result<AccumulatorOperands> {
    let (input, percentiles) = parse(CODE, name, argument, environment)?;
    Ok(AccumulatorOperands {
        prepared: Some(Arc::new(percentiles)),
        ..Expression::parse(&input, environment)?.into()
    })
}

fn start(spec: &AccumulatorSpec, _: Value, _: &Context) -> Result<Box<dyn Accumulator>> {
    let percentiles = spec.percentiles().cloned().unwrap_or(Percentiles { fractions: None });
    Ok(Box::new(Percentile { percentiles, digest: Digest::default() }))
}

/// How many centroids span the whole range of ranks.
const COMPRESSION: f64 = 2000.0;
const BUFFER_LENGTH: usize = 6000;

#[derive(Clone, Copy)]
struct Centroid {
    mean: f64,
    weight: f64,
}

#[derive(Clone, Default)]
struct Digest {
    /// Of the finite values, in order.
    centroids: Vec<Centroid>,
    /// Finite values not yet merged into the centroids.
    buffer: Vec<f64>,
    /// The least and the greatest finite value.
    bounds: Option<(f64, f64)>,
    negative_infinities: f64,
    positive_infinities: f64,
}

impl Digest {
    fn add(&mut self, n: f64) {
        match n {
            f64::NEG_INFINITY => self.negative_infinities += 1.0,
            f64::INFINITY => self.positive_infinities += 1.0,
            _ => {
                self.widen(n);
                self.buffer.push(n);
                if self.buffer.len() == BUFFER_LENGTH {
                    self.compress();
                }
            }
        }
    }

    fn widen(&mut self, n: f64) {
        self.bounds = Some(self.bounds.map_or((n, n), |(least, greatest)| (least.min(n), greatest.max(n))));
    }

    fn weight(&self) -> f64 {
        self.centroids.iter().map(|centroid| centroid.weight).sum()
    }

    /// Takes in the buffer, joining neighbours as far as their place among the ranks allows.
    fn compress(&mut self) {
        self.buffer.sort_unstable_by(f64::total_cmp);
        self.centroids.extend(self.buffer.drain(..).map(|mean| Centroid { mean, weight: 1.0 }));
        self.centroids.sort_by(|a, b| a.mean.total_cmp(&b.mean));
        let total = self.weight();
        let (mut before, mut limit) = (0.0, total * centroid_end(0.0));
        self.centroids.dedup_by(|next, current| {
            let weight = current.weight + next.weight;
            let fits = before + weight <= limit;
            if fits {
                *current = Centroid {
                    mean: (current.mean * current.weight + next.mean * next.weight) / weight,
                    weight,
                };
            } else {
                before += current.weight;
                limit = total * centroid_end(before / total);
            }
            fits
        });
    }

    /// Needs an empty buffer.
    fn quantile(&self, fraction: f64) -> Option<f64> {
        let finite = self.weight();
        let count = self.negative_infinities + finite + self.positive_infinities;
        let mut rank = rank(count, fraction) - self.negative_infinities;
        if count == 0.0 {
            return None;
        } else if rank < 0.0 || rank >= finite {
            return Some(f64::INFINITY.copysign(rank));
        }
        let (least, greatest) = self.bounds?;
        if rank == 0.0 || rank == finite - 1.0 {
            return Some(if rank == 0.0 { least } else { greatest });
        }
        let at = self.centroids.iter().position(|centroid| {
            rank -= centroid.weight;
            rank < 0.0
        })?;
        // Away from a centroid's middle, the answer moves towards its neighbour on that side.
        let Centroid { mean, weight } = self.centroids[at];
        let offset = rank + 1.0 + weight / 2.0;
        let neighbour = match offset {
            ..0.0 => at.checked_sub(1),
            0.0..=1.0 => None,
            _ => Some(at + 1),
        };
        Some(match neighbour.and_then(|at| self.centroids.get(at)) {
            Some(other) => mean + (other.mean - mean) * offset.abs() / ((weight + other.weight) / 2.0),
            None => mean,
        })
    }
}

/// Where a centroid that starts at this fraction of the ranks must end. Centroids are narrowest at
/// the two extremes.
fn centroid_end(start: f64) -> f64 {
    let scale = if start <= 0.5 { (start / 2.0).sqrt() } else { 1.0 - ((1.0 - start) / 2.0).sqrt() };
    match (COMPRESSION * scale + 1.0) / COMPRESSION {
        end @ ..=0.5 => 2.0 * end * end,
        end @ ..1.0 => 1.0 - 2.0 * (1.0 - end) * (1.0 - end),
        _ => 1.0,
    }
}

struct Percentile {
    percentiles: Percentiles,
    digest: Digest,
}

impl Accumulator for Percentile {
    fn add(&mut self, input: ValueRef, _: &Context) -> Result<()> {
        number(input).inspect(|n| self.digest.add(*n));
        Ok(())
    }

    fn partial(&self, _: &Context) -> Result<Value> {
        let Digest { centroids, buffer, bounds, negative_infinities, positive_infinities } = &self.digest;
        let centroids: Array =
            centroids.iter().map(|centroid| array![centroid.mean, centroid.weight]).collect();
        let bounds: Array = bounds.iter().flat_map(|(least, greatest)| [least, greatest]).collect();
        Ok(array![
            centroids,
            buffer.iter().collect::<Array>(),
            bounds,
            negative_infinities,
            positive_infinities
        ]
        .into())
    }

    fn merge(&mut self, partial: ValueRef, _: &Context) -> Result<()> {
        let [centroids, buffer, bounds, negative_infinities, positive_infinities] = unpack(partial);
        let digest = &mut self.digest;
        let known = digest.centroids.len();
        digest.centroids.extend(items(centroids).filter_map(|pair| {
            let [mean, weight] = unpack(pair).map(number);
            Some(Centroid { mean: mean?, weight: weight? })
        }));
        if digest.centroids.len() > known {
            digest.compress();
        }
        items(buffer).filter_map(number).for_each(|n| digest.add(n));
        items(bounds).filter_map(number).for_each(|n| digest.widen(n));
        digest.negative_infinities += number(negative_infinities).unwrap_or(0.0);
        digest.positive_infinities += number(positive_infinities).unwrap_or(0.0);
        Ok(())
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.digest.centroids[..]) + size_of_val(&self.digest.buffer[..])
    }

    fn finish(&self, _: &Context) -> Result<Value> {
        let mut digest = self.digest.clone();
        if !digest.buffer.is_empty() {
            digest.compress();
        }
        Ok(self.percentiles.answer(|fraction| digest.quantile(fraction)))
    }
}
