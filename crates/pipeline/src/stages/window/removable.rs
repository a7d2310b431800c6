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
    "$minN" | "$top" | "$topN" => |spec, n| Box::new(Ranked { spec: spec.clone(), n, last: false, order: BTreeSet::new(), bytes: 0 }),
    "$maxN" | "$bottom" | "$bottomN" => |spec, n| Box::new(Ranked { spec: spec.clone(), n, last: true, order: BTreeSet::new(), bytes: 0 }),
    "$addToSet" | "$setUnion" => |spec, _| Box::new(Distinct { spec: spec.clone(), members: BTreeMap::new(), bytes: 0 }),
    "$median" | "$percentile" => |spec, _| Box::new(Ordered { percentiles: spec.percentiles().cloned(), numbers: Vec::new() }),
};

/// About what an entry of an ordered set takes beside its key.
const ENTRY_BYTES: usize = 80;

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
        self.state.add(frame.inputs.get(row)?.as_ref(), frame.cx)
    }

    fn value(&mut self, frame: &Frame, _: usize, _: Range<usize>) -> Result<Value> {
        let answer = self.answer.take().map_or_else(|| self.state.finish(frame.cx), Ok)?;
        Ok(self.answer.insert(answer).clone())
    }

    fn size(&self) -> usize {
        2 * self.state.size()
    }
}

/// What the accumulator makes of these rows alone.
fn accumulate(spec: &AccumulatorSpec, frame: &Frame, rows: impl IntoIterator<Item = usize>) -> Result<Value> {
    let mut state = spec.start(&Value::Missing, frame.cx)?;
    for row in rows {
        frame.cx.check()?;
        state.add(frame.inputs.get(row)?.as_ref(), frame.cx)?;
    }
    state.finish(frame.cx)
}

#[derive(Default)]
struct Total<const MEAN: bool>(RunningSum);

impl<const MEAN: bool> Window for Total<MEAN> {
    fn add(&mut self, frame: &Frame, row: usize) -> Result<()> {
        self.0.change(&frame.inputs.get(row)?, 1);
        Ok(())
    }

    fn remove(&mut self, frame: &Frame, row: usize) -> Result<()> {
        self.0.change(&frame.inputs.get(row)?, -1);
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
        let value = frame.inputs.get(row)?;
        if !value.is_nullish() {
            // Of equal values, the earlier is the least and the later is the greatest.
            while let Some(other) = self.candidates.back()
                && compare(&value, frame.inputs.get(*other)?, self.collation.as_ref()).is_ge()
                    == self.greatest
            {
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
        self.candidates.front().map_or(Ok(Value::Missing), |row| frame.inputs.get(*row))
    }

    fn size(&self) -> usize {
        self.candidates.capacity() * size_of::<usize>()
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
    bytes: usize,
}

impl Ranked {
    fn entry(&self, input: ValueRef, row: usize) -> Option<(Vec<u8>, usize)> {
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
        if let Some(entry) = self.entry(frame.inputs.get(row)?.as_ref(), row) {
            self.bytes += ENTRY_BYTES + entry.0.len();
            self.order.insert(entry);
        }
        Ok(())
    }

    fn remove(&mut self, frame: &Frame, row: usize) -> Result<()> {
        if let Some(entry) = self.entry(frame.inputs.get(row)?.as_ref(), row) {
            self.bytes -= ENTRY_BYTES + entry.0.len();
            self.order.remove(&entry);
        }
        Ok(())
    }

    fn size(&self) -> usize {
        self.bytes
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
    bytes: usize,
}

impl Distinct {
    /// As if it were the first of its kind.
    fn cost(item: &Value) -> usize {
        ENTRY_BYTES + 4 * size_of::<Value>() + 2 * item.size()
    }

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
        for item in self.items(&frame.inputs.get(row)?)? {
            self.bytes += Self::cost(&item);
            self.members.entry(key::to_vec(&item, self.spec.collation())).or_default().push_back(item);
        }
        Ok(())
    }

    fn remove(&mut self, frame: &Frame, row: usize) -> Result<()> {
        for item in self.items(&frame.inputs.get(row)?)? {
            self.bytes -= Self::cost(&item);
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

    fn size(&self) -> usize {
        self.bytes
    }
}

/// The window's numbers in order.
struct Ordered {
    percentiles: Option<Percentiles>,
    numbers: Vec<f64>,
}

impl Ordered {
    /// An input's number, and where it belongs.
    fn place(&self, input: Value) -> Option<(usize, f64)> {
        let number = input.as_f64().filter(|number| !number.is_nan())?;
        Some((self.numbers.partition_point(|other| *other < number), number))
    }
}

impl Window for Ordered {
    fn add(&mut self, frame: &Frame, row: usize) -> Result<()> {
        if let Some((place, number)) = self.place(frame.inputs.get(row)?) {
            self.numbers.insert(place, number);
        }
        Ok(())
    }

    fn remove(&mut self, frame: &Frame, row: usize) -> Result<()> {
        if let Some((place, _)) = self.place(frame.inputs.get(row)?) {
            self.numbers.remove(place);
        }
        Ok(())
    }

    fn value(&mut self, _: &Frame, _: usize, _: Range<usize>) -> Result<Value> {
        Ok(self.percentiles.as_ref().map(|percentiles| percentiles.of_sorted(&self.numbers)).into())
    }

    fn size(&self) -> usize {
        self.numbers.capacity() * size_of::<f64>()
    }
}
