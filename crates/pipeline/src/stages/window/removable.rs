//! Accumulators as window functions.
//!
//! A window that only grows is the accumulator itself. One that slides needs a way to forget rows:
//! it keeps a running total, or an order from which it picks the few rows to hand to the accumulator.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use pulkdb_expression::{Accumulator, AccumulatorSpec, Percentiles, parse_n};
use pulkdb_value::display::Computed;
use pulkdb_value::{Code, Collation, Document, Result, Value, ValueRef, bail, compare, ensure, key};

use super::functions::{Function, Input, Kind, Site};
use super::statistics::{RunningDeviation, RunningSum};
use super::{Frame, Window};

macro_rules! accumulators {
    ($($($name:literal)|+ => $slide:expr,)*) => {
        &[$($(($name, |name, argument, site| accumulator(name, argument, site, $slide)),)+)*]
    };
}

pub(super) static FUNCTIONS: &[Kind] = accumulators! {
    "$sum" | "$count" => |_, _| Box::new(Total::<false>::default()),
    "$avg" => |_, _| Box::new(Total::<true>::default()),
    "$stdDevPop" => |_, _| Box::new(RunningDeviation::new(false)),
    "$stdDevSamp" => |_, _| Box::new(RunningDeviation::new(true)),
    "$min" => |spec, _| Box::new(Extreme::new(spec, false)),
    "$max" => |spec, _| Box::new(Extreme::new(spec, true)),
    "$first" | "$firstN" => |spec, n| Box::new(Ends { spec: spec.clone(), n, last: false }),
    "$last" | "$lastN" => |spec, n| Box::new(Ends { spec: spec.clone(), n, last: true }),
    "$push" | "$concatArrays" | "$mergeObjects" => |spec, _| Box::new(Ends { spec: spec.clone(), n: usize::MAX, last: false }),
    "$minN" | "$top" | "$topN" => |spec, n| Box::new(Ranked { spec: spec.clone(), n, last: false, order: BTreeSet::new() }),
    "$maxN" | "$bottom" | "$bottomN" => |spec, n| Box::new(Ranked { spec: spec.clone(), n, last: true, order: BTreeSet::new() }),
    "$addToSet" | "$setUnion" => |spec, _| Box::new(Distinct { spec: spec.clone(), members: BTreeMap::new() }),
    "$median" | "$percentile" => |spec, _| Box::new(Ordered { percentiles: spec.percentiles().cloned(), numbers: Vec::new() }),
};

/// Starts the sliding form of an accumulator, given its `n`.
type Slide = fn(&AccumulatorSpec, usize) -> Box<dyn Window>;

fn accumulator(name: &'static str, argument: &Value, site: &Site, slide: Slide) -> Result<Function> {
    let bounds = site.bounds(name)?;
    ensure!(
        name != "$count" || argument.as_document().is_some_and(Document::is_empty),
        Code::FailedToParse,
        "$count only accepts an empty object as input"
    );
    ensure!(
        name != "$mergeObjects" || !bounds.slides(),
        5461500,
        "Window function $mergeObjects is not supported with a removable window"
    );
    let spec = AccumulatorSpec::parse_for_window(name, argument, site.environment)?;
    let n = spec.initializer().map_or(Ok(1), |n| parse_n(n.as_constant().unwrap_or(&Value::Missing)))?;
    // A digest would be sorted afresh for every row of a growing window.
    let slides = bounds.slides() || (spec.percentiles().is_some() && !bounds.is_whole());
    Ok(Function::starting(Input::Accumulator(spec.clone()), bounds, move |cx| match slides {
        true => Ok(slide(&spec, n)),
        false => Ok(Box::new(Growing { state: spec.start(&Value::Missing, cx)?, answer: None })),
    }))
}

struct Growing {
    state: Box<dyn Accumulator>,
    /// Holds until another row is added.
    answer: Option<Value>,
}

impl Window for Growing {
    fn add(&mut self, frame: &Frame, row: usize) -> Result<()> {
        self.answer = None;
        self.state.add(frame.inputs[row].as_ref(), frame.cx)
    }

    fn value(&mut self, frame: &Frame, _: usize, _: Range<usize>) -> Result<Value> {
        let answer = self.answer.take().map_or_else(|| self.state.finish(frame.cx), Ok)?;
        Ok(self.answer.insert(answer).clone())
    }
}

/// What the accumulator makes of these rows alone.
fn accumulate(spec: &AccumulatorSpec, frame: &Frame, rows: impl IntoIterator<Item = usize>) -> Result<Value> {
    let mut state = spec.start(&Value::Missing, frame.cx)?;
    for row in rows {
        frame.cx.check()?;
        state.add(frame.inputs[row].as_ref(), frame.cx)?;
    }
    state.finish(frame.cx)
}

#[derive(Default)]
struct Total<const MEAN: bool>(RunningSum);

impl<const MEAN: bool> Window for Total<MEAN> {
    fn add(&mut self, frame: &Frame, row: usize) -> Result<()> {
        self.0.change(&frame.inputs[row], 1);
        Ok(())
    }

    fn remove(&mut self, frame: &Frame, row: usize) -> Result<()> {
        self.0.change(&frame.inputs[row], -1);
        Ok(())
    }

    fn value(&mut self, _: &Frame, _: usize, _: Range<usize>) -> Result<Value> {
        if MEAN { self.0.mean() } else { Ok(self.0.total()) }
    }
}

/// The rows that can still become the least or the greatest, best first.
#[derive(Clone)]
pub(super) struct Extreme {
    candidates: VecDeque<usize>,
    greatest: bool,
    collation: Option<Collation>,
}

impl Extreme {
    fn new(spec: &AccumulatorSpec, greatest: bool) -> Self {
        Self { collation: spec.collation().cloned(), ..Self::of_numbers(greatest) }
    }

    pub fn of_numbers(greatest: bool) -> Self {
        Self { candidates: VecDeque::new(), greatest, collation: None }
    }
}

impl Window for Extreme {
    fn add(&mut self, frame: &Frame, row: usize) -> Result<()> {
        let value = &frame.inputs[row];
        // Of equal values, the earlier is the least and the later is the greatest.
        let is_beaten = |other: &usize| {
            compare(value, &frame.inputs[*other], self.collation.as_ref()).is_ge() == self.greatest
        };
        if !value.is_nullish() {
            while self.candidates.back().is_some_and(is_beaten) {
                self.candidates.pop_back();
            }
            self.candidates.push_back(row);
        }
        Ok(())
    }

    fn remove(&mut self, _: &Frame, row: usize) -> Result<()> {
        self.candidates.pop_front_if(|first| *first == row);
        Ok(())
    }

    fn value(&mut self, frame: &Frame, _: usize, _: Range<usize>) -> Result<Value> {
        Ok(self.candidates.front().map(|row| frame.inputs[*row].clone()).into())
    }
}

/// The first or last `n` rows of the window.
struct Ends {
    spec: AccumulatorSpec,
    n: usize,
    last: bool,
}

impl Window for Ends {
    fn value(&mut self, frame: &Frame, _: usize, rows: Range<usize>) -> Result<Value> {
        let count = self.n.min(rows.len());
        let start = if self.last { rows.end - count } else { rows.start };
        accumulate(&self.spec, frame, start..start + count)
    }
}

/// The first or last `n` rows by their value, or by the accumulator's `sortBy`.
struct Ranked {
    spec: AccumulatorSpec,
    n: usize,
    last: bool,
    order: BTreeSet<(Vec<u8>, usize)>,
}

impl Ranked {
    fn entry(&self, frame: &Frame, row: usize) -> Option<(Vec<u8>, usize)> {
        let input = frame.inputs[row].as_ref();
        let key = match input.as_array().filter(|_| self.spec.sort_by().is_some()).map(|pair| pair.get(0)) {
            Some(ValueRef::Binary(key)) => key.data().to_vec(),
            _ if input.is_nullish() => return None,
            _ => key::to_vec(input, self.spec.collation()),
        };
        Some((key, row))
    }
}

impl Window for Ranked {
    fn add(&mut self, frame: &Frame, row: usize) -> Result<()> {
        self.order.extend(self.entry(frame, row));
        Ok(())
    }

    fn remove(&mut self, frame: &Frame, row: usize) -> Result<()> {
        self.entry(frame, row).map(|entry| self.order.remove(&entry));
        Ok(())
    }

    fn value(&mut self, frame: &Frame, _: usize, _: Range<usize>) -> Result<Value> {
        let rows = self.order.iter().map(|(_, row)| *row);
        let mut picked: Vec<_> =
            if self.last { rows.rev().take(self.n).collect() } else { rows.take(self.n).collect() };
        picked.sort_unstable();
        accumulate(&self.spec, frame, picked)
    }
}

/// The window's distinct values in order, each with its occurrences.
struct Distinct {
    spec: AccumulatorSpec,
    members: BTreeMap<Vec<u8>, VecDeque<Value>>,
}

impl Distinct {
    fn items(&self, input: &Value) -> Result<Vec<Value>> {
        Ok(match input {
            Value::Missing => Vec::new(),
            _ if self.spec.name() == "$addToSet" => vec![input.clone()],
            Value::Array(items) => items.to_vec(),
            other => bail!(
                Code::TypeMismatch,
                "$setUnion requires array inputs, but input {} is of type {}",
                Computed(other),
                other.kind()
            ),
        })
    }
}

impl Window for Distinct {
    fn add(&mut self, frame: &Frame, row: usize) -> Result<()> {
        for item in self.items(&frame.inputs[row])? {
            self.members.entry(key::to_vec(&item, self.spec.collation())).or_default().push_back(item);
        }
        Ok(())
    }

    fn remove(&mut self, frame: &Frame, row: usize) -> Result<()> {
        for item in self.items(&frame.inputs[row])? {
            let key = key::to_vec(item, self.spec.collation());
            if self
                .members
                .get_mut(&key)
                .is_some_and(|occurrences| occurrences.pop_front().is_some() && occurrences.is_empty())
            {
                self.members.remove(&key);
            }
        }
        Ok(())
    }

    fn value(&mut self, _: &Frame, _: usize, _: Range<usize>) -> Result<Value> {
        Ok(Value::Array(self.members.values().filter_map(VecDeque::front).collect()))
    }
}

/// The window's numbers in order.
struct Ordered {
    percentiles: Option<Percentiles>,
    numbers: Vec<f64>,
}

impl Ordered {
    /// A row's number, and where it belongs.
    fn place(&self, frame: &Frame, row: usize) -> Option<(usize, f64)> {
        let number = frame.inputs[row].as_f64().filter(|number| !number.is_nan())?;
        Some((self.numbers.partition_point(|other| *other < number), number))
    }
}

impl Window for Ordered {
    fn add(&mut self, frame: &Frame, row: usize) -> Result<()> {
        if let Some((place, number)) = self.place(frame, row) {
            self.numbers.insert(place, number);
        }
        Ok(())
    }

    fn remove(&mut self, frame: &Frame, row: usize) -> Result<()> {
        if let Some((place, _)) = self.place(frame, row) {
            self.numbers.remove(place);
        }
        Ok(())
    }

    fn value(&mut self, _: &Frame, _: usize, _: Range<usize>) -> Result<Value> {
        Ok(self.percentiles.as_ref().map(|percentiles| percentiles.of_sorted(&self.numbers)).into())
    }
}
