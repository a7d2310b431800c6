//! Sets of values of one index field, as sorted disjoint intervals.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use pulkdb_search::geo::CellId;
use pulkdb_value::{Collation, Value, key};

use crate::index::Field;

/// A place between values: just before or just after one.
#[derive(Clone)]
pub struct Cut {
    value: Value,
    key: Vec<u8>,
    after: bool,
}

impl Cut {
    pub fn before(value: Value, collation: Option<&Collation>) -> Self {
        Self { key: key::to_vec(&value, collation), value, after: false }
    }

    pub fn after(value: Value, collation: Option<&Collation>) -> Self {
        Self { after: true, ..Self::before(value, collation) }
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    fn place(&self) -> (&[u8], bool) {
        (&self.key, self.after)
    }

    /// Appends the bytes that divide an index's entries here. No key goes on with `0xFF`.
    pub fn append_to(&self, descending: bool, out: &mut Vec<u8>) {
        self.append_value(descending, out);
        if self.after != descending {
            out.push(0xFF);
        }
    }

    pub fn append_value(&self, descending: bool, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.key);
        if descending {
            key::invert(&mut out[start..]);
        }
    }
}

#[derive(Clone)]
pub struct Interval {
    pub low: Cut,
    pub high: Cut,
}

impl Interval {
    pub fn point(value: Value, collation: Option<&Collation>) -> Self {
        let low = Cut::before(value, collation);
        Self { high: Cut { after: true, ..low.clone() }, low }
    }

    /// A range of hashes or cells, which are longs with the keys of dates.
    pub fn of_bits(range: RangeInclusive<i64>) -> Self {
        let cut =
            |bits, after| Cut { value: Value::Long(bits), key: key::to_vec(Value::Date(bits), None), after };
        Self { low: cut(*range.start(), false), high: cut(*range.end(), true) }
    }

    pub fn is_point(&self) -> bool {
        self.low.key == self.high.key
    }

    /// As `explain` shows it, in the order of the scan.
    pub fn describe(&self, reversed: bool) -> String {
        let (from, to) = if reversed { (&self.high, &self.low) } else { (&self.low, &self.high) };
        let open = if from.after == reversed { '[' } else { '(' };
        let close = if to.after == reversed { ')' } else { ']' };
        format!("{open}{}, {}{close}", from.value, to.value)
    }
}

#[derive(Clone, Default)]
pub struct Intervals(Vec<Interval>);

impl Intervals {
    pub fn everything() -> Self {
        Self::between(Cut::before(Value::MinKey, None), Cut::after(Value::MaxKey, None))
    }

    pub fn between(low: Cut, high: Cut) -> Self {
        Self(if low.place() < high.place() { vec![Interval { low, high }] } else { Vec::new() })
    }

    /// The union of intervals given in any order.
    pub fn union(mut intervals: Vec<Interval>) -> Self {
        intervals.retain(|interval| interval.low.place() < interval.high.place());
        intervals.sort_by(|a, b| a.low.place().cmp(&b.low.place()));
        intervals.dedup_by(|next, kept| {
            let joins = next.low.place() <= kept.high.place();
            if joins && next.high.place() > kept.high.place() {
                kept.high = next.high.clone();
            }
            joins
        });
        Self(intervals)
    }

    /// The entries of a geospatial field that can overlap the cells.
    pub fn of_cells(cells: &[CellId], field: &Field) -> Self {
        let mut ranges: Vec<_> = cells.iter().map(|cell| cell.descendants()).collect();
        // Only shapes are filed under larger cells, and they make the field multikey.
        if !field.arrays.is_empty() {
            ranges.extend(cells.iter().flat_map(|cell| cell.ancestors()).map(|cell| cell.key()..=cell.key()));
        }
        ranges.sort_unstable_by_key(|range| *range.start());
        // Between neighbours lies the number of a common ancestor, which is cheaper to read than to skip.
        ranges.dedup_by(|next, kept| {
            let joins = *next.start() <= kept.end().saturating_add(2);
            if joins {
                *kept = *kept.start()..=*kept.end().max(next.end());
            }
            joins
        });
        Self(ranges.into_iter().map(Interval::of_bits).collect())
    }

    pub fn as_slice(&self) -> &[Interval] {
        &self.0
    }

    pub fn into_vec(self) -> Vec<Interval> {
        self.0
    }

    pub fn intersect(&self, other: &Self) -> Self {
        let (mut ours, mut theirs) = (self.0.iter().peekable(), other.0.iter().peekable());
        let mut shared = Vec::new();
        while let (Some(&a), Some(&b)) = (ours.peek(), theirs.peek()) {
            let low = if a.low.place() >= b.low.place() { &a.low } else { &b.low };
            let high = if a.high.place() <= b.high.place() {
                ours.next().map(|_| &a.high)
            } else {
                theirs.next().map(|_| &b.high)
            };
            if let Some(high) = high.filter(|high| low.place() < high.place()) {
                shared.push(Interval { low: low.clone(), high: high.clone() });
            }
        }
        Self(shared)
    }

    /// Empties `sets`. It goes by halves, since each of many `$ne`s adds an interval to all that the next must walk.
    pub fn intersect_all(sets: &mut [Self]) -> Option<Self> {
        if sets.len() < 2 {
            return sets.first_mut().map(std::mem::take);
        }
        let (first, second) = sets.split_at_mut(sets.len() / 2);
        Some(Self::intersect_all(first)?.intersect(&Self::intersect_all(second)?))
    }

    pub fn complement(self) -> Self {
        let mut low = Cut::before(Value::MinKey, None);
        let mut gaps = Vec::with_capacity(self.0.len() + 1);
        for interval in self.0 {
            gaps.push(Interval { low: std::mem::replace(&mut low, interval.high), high: interval.low });
        }
        gaps.push(Interval { low, high: Cut::after(Value::MaxKey, None) });
        Self::union(gaps)
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.intersect(&other.clone().complement()).0.is_empty()
    }

    /// Whether the value with this ascending key is in the set.
    pub fn contains(&self, key: &[u8]) -> bool {
        let side = |interval: &Interval| match (key, false) {
            place if place < interval.low.place() => Ordering::Greater,
            place if place >= interval.high.place() => Ordering::Less,
            _ => Ordering::Equal,
        };
        self.0.binary_search_by(side).is_ok()
    }

    pub fn contains_null(&self) -> bool {
        self.contains(&[pulkdb_value::Type::Null.rank()])
    }

    pub fn are_points(&self) -> bool {
        self.0.iter().all(Interval::is_point)
    }

    pub fn is_one_point(&self) -> bool {
        self.0.len() == 1 && self.are_points()
    }
}

impl From<Interval> for Intervals {
    fn from(interval: Interval) -> Self {
        Self(vec![interval])
    }
}
