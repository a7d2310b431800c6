//! Accumulators that keep the `n` values at one end of an order: `$minN`, `$maxN`, `$top`, `$bottom`
//! and the `N` forms of those two.

use std::collections::BinaryHeap;

use pulkdb_value::{
    Array, ArrayBuilder, Binary, Collation, Context, Result, Row, Value, ValueRef, array, bail, ensure, key,
    sort,
};

use super::pick::{BY_VALUE, MISSING, NOT_OBJECT, check_kept_size, parse_n_and_input};
use super::{Accumulator, AccumulatorOperands, AccumulatorSpec, Kind, items, unpack};
use crate::operator::{Field, Named, required};
use crate::{Environment, Expression, SortPattern};

pub(super) static ACCUMULATORS: &[Kind] = &[
    Kind::new("$minN", parse_by_value, start),
    Kind::new("$maxN", parse_by_value, start),
    Kind::new("$top", parse_one, start),
    Kind::new("$bottom", parse_one, start),
    Kind::new("$topN", parse_several, start),
    Kind::new("$bottomN", parse_several, start),
];

const OUTPUT: Field = required("output", 5788004, MISSING);
const SORT_BY: Field = required("sortBy", 5788005, MISSING);
const ONE: Named = Named {
    not_object: (5788001, NOT_OBJECT),
    unknown: (5788002, "Unknown argument to {op} '{name}'"),
    fields: &[OUTPUT, SORT_BY],
};
const SEVERAL: Named = Named { fields: &[required("n", 5788003, MISSING), OUTPUT, SORT_BY], ..ONE };

fn parse_by_value(name: &str, argument: &Value, environment: &Environment) -> Result<AccumulatorOperands> {
    parse_n_and_input(&BY_VALUE.gather(name, argument)?, environment)
}

fn parse_one(name: &str, argument: &Value, environment: &Environment) -> Result<AccumulatorOperands> {
    let given = ONE.gather(name, argument)?;
    Ok(AccumulatorOperands {
        sort_by: parse_sort_by(&given[1])?,
        ..Expression::parse(&given[0], environment)?.into()
    })
}

fn parse_several(name: &str, argument: &Value, environment: &Environment) -> Result<AccumulatorOperands> {
    let given = SEVERAL.gather(name, argument)?;
    Ok(AccumulatorOperands { sort_by: parse_sort_by(&given[2])?, ..parse_n_and_input(&given, environment)? })
}

fn parse_sort_by(given: &Value) -> Result<Option<SortPattern>> {
    let spec = match given {
        Value::Document(spec) => spec,
        Value::Array(spec) => spec.as_document(),
        _ => bail!(10065, "invalid parameter: expected an object (sortBy)"),
    };
    ensure!(!spec.is_empty(), 9657900, "Value for 'sortBy' must be a non-empty object");
    SortPattern::parse(spec).map(Some)
}

fn start(spec: &AccumulatorSpec, n: Value, _: &Context) -> Result<Box<dyn Accumulator>> {
    let n = if spec.initializer().is_some() { spec.n(&n)? } else { 1 };
    Ok(Box::new(Ranked::new(spec.name(), n, spec.collation())))
}

/// What an accumulator with a `sortBy` is fed: the row's sort key and its output.
pub(super) fn keyed(key: &[u8], output: ValueRef) -> Array {
    array![Binary::new(0, key), output]
}

/// Entries order from the best to the first to be dropped.
struct Entry {
    key: Vec<u8>,
    arrival: i64,
    output: Value,
}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        (&self.key, self.arrival).cmp(&(&other.key, other.arrival))
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Entry {}

impl Entry {
    fn size(&self) -> usize {
        size_of::<Self>() + self.key.len() + self.output.size()
    }
}

pub(super) struct Ranked {
    name: &'static str,
    n: usize,
    /// Whether values rank by themselves rather than by a `sortBy`.
    by_value: bool,
    /// Whether the far end of the order is wanted. Keys and arrivals are then inverted.
    far_end: bool,
    collation: Option<Collation>,
    kept: BinaryHeap<Entry>,
    /// The key of the value on offer.
    key: Vec<u8>,
    arrivals: i64,
    bytes: usize,
}

impl Ranked {
    pub fn new(name: &'static str, n: usize, collation: Option<&Collation>) -> Self {
        Self {
            name,
            n,
            by_value: matches!(name, "$minN" | "$maxN"),
            far_end: matches!(name, "$maxN" | "$bottom" | "$bottomN"),
            collation: collation.cloned(),
            kept: BinaryHeap::new(),
            key: Vec::new(),
            arrivals: 0,
            bytes: 0,
        }
    }

    /// Keeps the output if `self.key` beats the worst entry. A tie does not.
    fn offer(&mut self, output: impl FnOnce() -> Result<Value>) -> Result<()> {
        if self.far_end {
            key::invert(&mut self.key);
        }
        let full = self.kept.len() == self.n;
        if full && self.kept.peek().is_some_and(|worst| self.key >= worst.key) {
            return Ok(());
        }
        self.arrivals += if self.far_end { -1 } else { 1 };
        let entry =
            Entry { key: std::mem::take(&mut self.key), arrival: self.arrivals, output: output()?.or_null() };
        if full && let Some(worst) = self.kept.pop() {
            self.bytes -= worst.size();
            self.key = worst.key;
        }
        self.bytes += entry.size();
        self.kept.push(entry);
        check_kept_size(self.name, self.bytes)
    }

    fn offer_keyed(&mut self, pair: ValueRef) -> Result<()> {
        let [ValueRef::Binary(key), output] = unpack(pair) else { return Ok(()) };
        self.key.clear();
        self.key.extend_from_slice(key.data());
        self.offer(|| Ok(output.to_value()))
    }
}

impl Accumulator for Ranked {
    fn add(&mut self, input: ValueRef, _: &Context) -> Result<()> {
        if !self.by_value {
            return self.offer_keyed(input);
        } else if input.is_nullish() {
            return Ok(());
        }
        self.key.clear();
        key::encode(input, self.collation.as_ref(), &mut self.key);
        self.offer(|| Ok(input.to_value()))
    }

    /// The output is evaluated only for a row that is kept.
    fn add_row(&mut self, spec: &AccumulatorSpec, row: &Row, cx: &Context) -> Result<()> {
        let mut slot = Value::Missing;
        let Some(pattern) = spec.sort_by() else {
            return self.add(spec.expression().evaluate_ref(row, cx, &mut slot)?, cx);
        };
        self.key.clear();
        pattern.append_key(row, self.collation.as_ref(), &mut self.key)?;
        self.offer(|| Ok(spec.expression().evaluate_ref(row, cx, &mut slot)?.to_value()))
    }

    fn partial(&self, _: &Context) -> Result<Value> {
        let mut entries: Vec<_> = self.kept.iter().collect();
        entries.sort_unstable_by_key(|entry| entry.arrival.abs());
        let mut pairs = ArrayBuilder::new();
        for Entry { key, output, .. } in entries {
            let mut key = key.clone();
            if self.far_end {
                key::invert(&mut key);
            }
            pairs.push(keyed(&key, output.as_ref()));
        }
        Ok(pairs.finish().into())
    }

    fn merge(&mut self, partial: ValueRef, _: &Context) -> Result<()> {
        items(partial).try_for_each(|pair| self.offer_keyed(pair))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.bytes
    }

    fn finish(&self, _: &Context) -> Result<Value> {
        let mut entries: Vec<_> = self.kept.iter().collect();
        sort::by_distinct_keys(&mut entries, self.bytes, Ord::cmp)?;
        if self.name == "$bottomN" {
            entries.reverse();
        }
        let mut outputs = entries.into_iter().map(|entry| &entry.output);
        Ok(match self.name {
            "$top" | "$bottom" => outputs.next().cloned().unwrap_or(Value::Null),
            _ => outputs.collect::<Array>().into(),
        })
    }
}
