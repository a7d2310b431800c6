//! Accumulators that pick values by their place or as the least or greatest.

use std::collections::VecDeque;

use pulkdb_value::display::Computed;
use pulkdb_value::{
    Array, ArrayBuilder, Code, Collation, Context, Result, Row, Value, ValueRef, compare, ensure,
};

use super::{Accumulator, AccumulatorOperands, AccumulatorSpec, Kind, items, start};
use crate::limits::MAX_BYTES;
use crate::operator::{Named, required};
use crate::operators::coerce_to_long;
use crate::{Environment, Expression};

pub(super) static ACCUMULATORS: &[Kind] = &[
    Kind::unary("$first", start::<End<false>>),
    Kind::unary("$last", start::<End<true>>),
    Kind::unary("$min", |spec, _, _| Ok(Box::new(Extreme::<false>::new(spec.collation(), spec.slot_based)))),
    Kind::unary("$max", |spec, _, _| Ok(Box::new(Extreme::<true>::new(spec.collation(), spec.slot_based)))),
    Kind::new("$firstN", parse_by_place, |spec, n, _| Ok(Box::new(FirstN::new(spec.n(&n)?)))),
    Kind::new("$lastN", parse_by_place, |spec, n, _| Ok(Box::new(LastN::new(spec.n(&n)?)))),
];

pub(super) const NOT_OBJECT: &str = "specification must be an object; found {op}: {source}";
pub(super) const MISSING: &str = "Missing value for '{name}'";

/// The arguments of `$minN` and `$maxN`.
pub(super) const BY_VALUE: Named = Named {
    not_object: (5787900, NOT_OBJECT),
    unknown: (5787901, "Unknown argument for 'n' operator: {name}"),
    fields: &[required("n", 5787906, MISSING), required("input", 5787907, MISSING)],
};

/// The arguments of `$firstN` and `$lastN`.
pub(super) const BY_PLACE: Named = Named { not_object: (5787801, NOT_OBJECT), ..BY_VALUE };

fn parse_by_place(name: &str, argument: &Value, environment: &Environment) -> Result<AccumulatorOperands> {
    parse_n_and_input(&BY_PLACE.gather(name, argument)?, environment)
}

pub(super) fn parse_n_and_input(given: &[Value], environment: &Environment) -> Result<AccumulatorOperands> {
    let initializer = Some(Expression::parse(&given[0], environment)?);
    Ok(AccumulatorOperands { initializer, ..Expression::parse(&given[1], environment)?.into() })
}

/// How many values an accumulator is to keep.
pub fn parse_n(given: &Value) -> Result<usize> {
    const NOT_INTEGRAL: &str = "Value for 'n' must be of integral type, but found";
    ensure!(given.is_number(), 5787902, "{NOT_INTEGRAL} {}", Computed(given));
    let n = coerce_to_long(given.as_ref())?;
    ensure!(given.as_f64() == Some(n as f64), 5787903, "{NOT_INTEGRAL} {}", Computed(given));
    ensure!(n > 0, 5787908, "'n' must be greater than 0, found {n}");
    Ok(n as usize)
}

pub(super) fn check_kept_size(name: &str, used: usize) -> Result<()> {
    ensure!(
        used < MAX_BYTES,
        Code::ExceededMemoryLimit,
        "{name} used too much memory and spilling to disk cannot reduce memory consumption any further. Used: {used} \
         bytes. Memory limit: {MAX_BYTES} bytes"
    );
    Ok(())
}

/// `$first` and `$last`. Missing until a row comes; a row without the value gives null.
#[derive(Default)]
struct End<const LAST: bool>(Value);

impl<const LAST: bool> Accumulator for End<LAST> {
    fn add(&mut self, input: ValueRef, _: &Context) -> Result<()> {
        if LAST || self.0.is_missing() {
            self.0 = input.to_value().or_null();
        }
        Ok(())
    }

    fn add_row(&mut self, spec: &AccumulatorSpec, row: &Row, cx: &Context) -> Result<()> {
        // The slot-based engine evaluates later rows too, and so meets their errors.
        if LAST || self.0.is_missing() || (spec.slot_based && spec.expression().as_field_path().is_none()) {
            self.add(spec.expression().evaluate_ref(row, cx, &mut Value::Missing)?, cx)?;
        }
        Ok(())
    }

    fn merge(&mut self, partial: ValueRef, cx: &Context) -> Result<()> {
        if partial.is_missing() { Ok(()) } else { self.add(partial, cx) }
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.0.size()
    }

    fn finish(&self, _: &Context) -> Result<Value> {
        Ok(self.0.clone())
    }
}

/// `$min` and `$max`, which pass over nullish values.
pub(super) struct Extreme<const GREATEST: bool> {
    best: Value,
    collation: Option<Collation>,
    /// Which of `1` and `1.0` is kept.
    later_wins_ties: bool,
}

impl<const GREATEST: bool> Extreme<GREATEST> {
    pub fn new(collation: Option<&Collation>, later_wins_ties: bool) -> Self {
        Self { best: Value::Null, collation: collation.cloned(), later_wins_ties }
    }
}

impl<const GREATEST: bool> Accumulator for Extreme<GREATEST> {
    #[inline]
    fn add(&mut self, input: ValueRef, _: &Context) -> Result<()> {
        let order = compare(input, &self.best, self.collation.as_ref());
        let better = if order.is_eq() { self.later_wins_ties } else { order.is_gt() == GREATEST };
        if (better || matches!(self.best, Value::Null)) && !input.is_nullish() {
            self.best = input.to_value();
        }
        Ok(())
    }

    fn merge(&mut self, partial: ValueRef, cx: &Context) -> Result<()> {
        self.add(partial, cx)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.best.size()
    }

    fn finish(&self, _: &Context) -> Result<Value> {
        Ok(self.best.clone())
    }
}

pub(super) struct FirstN {
    n: usize,
    kept: ArrayBuilder,
}

impl FirstN {
    pub fn new(n: usize) -> Self {
        Self { n, kept: ArrayBuilder::with_capacity(0) }
    }
}

impl Accumulator for FirstN {
    fn add(&mut self, input: ValueRef, _: &Context) -> Result<()> {
        if self.kept.len() < self.n {
            check_kept_size("$firstN", self.kept.size() + input.size())?;
            self.kept.push(input);
        }
        Ok(())
    }

    fn merge(&mut self, partial: ValueRef, cx: &Context) -> Result<()> {
        items(partial).try_for_each(|item| self.add(item, cx))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.kept.size()
    }

    fn finish(&self, _: &Context) -> Result<Value> {
        Ok(self.kept.clone().finish().into())
    }
}

pub(super) struct LastN {
    n: usize,
    kept: VecDeque<Value>,
    bytes: usize,
}

impl LastN {
    pub fn new(n: usize) -> Self {
        Self { n, kept: VecDeque::new(), bytes: 0 }
    }
}

impl Accumulator for LastN {
    fn add(&mut self, input: ValueRef, _: &Context) -> Result<()> {
        if self.kept.len() == self.n {
            self.bytes -= self.kept.pop_front().map_or(0, |oldest| oldest.size());
        }
        self.bytes += input.size();
        self.kept.push_back(input.to_value());
        check_kept_size("$lastN", self.size())
    }

    fn merge(&mut self, partial: ValueRef, cx: &Context) -> Result<()> {
        items(partial).try_for_each(|item| self.add(item, cx))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.kept.len() * size_of::<Value>() + self.bytes
    }

    fn finish(&self, _: &Context) -> Result<Value> {
        Ok(self.kept.iter().collect::<Array>().into())
    }
}
