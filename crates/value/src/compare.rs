//! MongoDB's total order on values. [`crate::key`] encodes the same order as bytes.

use std::cmp::Ordering;

use crate::{Collation, Decimal, DocumentRef, ToValueRef, ValueRef};

/// Orders by type rank, then by value. Numbers compare exactly across their four types, with NaN
/// lowest and equal to itself. Missing ranks with undefined, below null.
#[inline]
pub fn compare(a: impl ToValueRef, b: impl ToValueRef, collation: Option<&Collation>) -> Ordering {
    match (a.to_value_ref(), b.to_value_ref()) {
        (ValueRef::Int(a), ValueRef::Int(b)) => a.cmp(&b),
        (ValueRef::Double(a), ValueRef::Double(b)) => compare_doubles(a, b),
        (ValueRef::String(a), ValueRef::String(b)) if collation.is_none() => a.cmp(b),
        (a, b) => compare_any(a, b, collation),
    }
}

#[inline]
pub fn equal(a: impl ToValueRef, b: impl ToValueRef, collation: Option<&Collation>) -> bool {
    match (a.to_value_ref(), b.to_value_ref()) {
        (ValueRef::String(a), ValueRef::String(b)) if collation.is_none() => a == b,
        (a, b) => compare(a, b, collation).is_eq(),
    }
}

/// Field by field: the value's rank, then the name, then the value.
pub fn compare_documents(a: DocumentRef, b: DocumentRef, collation: Option<&Collation>) -> Ordering {
    lexicographic(a.iter(), b.iter(), |(a_name, a), (b_name, b)| {
        let head = (a.kind().rank(), a_name).cmp(&(b.kind().rank(), b_name));
        head.then_with(|| compare_any(a, b, collation))
    })
}

fn compare_any(a: ValueRef, b: ValueRef, collation: Option<&Collation>) -> Ordering {
    use ValueRef as V;
    match (a, b) {
        (V::Int(a), V::Int(b)) => a.cmp(&b),
        (V::Int(a), V::Long(b)) => i64::from(a).cmp(&b),
        (V::Long(a), V::Int(b)) => a.cmp(&b.into()),
        (V::Long(a), V::Long(b)) | (V::Date(a), V::Date(b)) => a.cmp(&b),
        (V::Double(a), V::Double(b)) => compare_doubles(a, b),
        (V::Int(a), V::Double(b)) => compare_doubles(a.into(), b),
        (V::Double(a), V::Int(b)) => compare_doubles(a, b.into()),
        (V::Long(a), V::Double(b)) => compare_long_to_double(a, b),
        (V::Double(a), V::Long(b)) => compare_long_to_double(b, a).reverse(),
        (V::Decimal(a), b) if b.is_number() => a.total_cmp(precise_decimal(b)),
        (a, V::Decimal(b)) if a.is_number() => precise_decimal(a).total_cmp(b),
        (V::String(a) | V::Symbol(a), V::String(b) | V::Symbol(b)) => {
            collation.map_or_else(|| a.cmp(b), |collation| collation.compare(a, b))
        }
        (V::Document(a), V::Document(b)) => compare_documents(a, b, collation),
        (V::Array(a), V::Array(b)) => lexicographic(a.iter(), b.iter(), |a, b| compare_any(a, b, collation)),
        (V::Binary(a), V::Binary(b)) => (a.0.len(), a.0).cmp(&(b.0.len(), b.0)),
        (V::DbPointer(a), V::DbPointer(b)) => (a.0.len(), a.0).cmp(&(b.0.len(), b.0)),
        (V::ObjectId(a), V::ObjectId(b)) => a.cmp(&b),
        (V::Bool(a), V::Bool(b)) => a.cmp(&b),
        (V::Timestamp(a), V::Timestamp(b)) => a.cmp(&b),
        (V::Regex(a), V::Regex(b)) => a.0.cmp(b.0),
        (V::Code(a), V::Code(b)) => a.cmp(b),
        (V::CodeWithScope(a), V::CodeWithScope(b)) => {
            a.code().cmp(b.code()).then_with(|| compare_documents(a.scope(), b.scope(), None))
        }
        (a, b) => a.kind().rank().cmp(&b.kind().rank()),
    }
}

fn lexicographic<T>(
    mut a: impl Iterator<Item = T>,
    mut b: impl Iterator<Item = T>,
    compare: impl Fn(T, T) -> Ordering,
) -> Ordering {
    loop {
        let order = match (a.next(), b.next()) {
            (Some(a), Some(b)) => compare(a, b),
            (a, b) => return a.is_some().cmp(&b.is_some()),
        };
        if order.is_ne() {
            return order;
        }
    }
}

#[inline]
fn compare_doubles(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan()))
}

pub(crate) fn compare_long_to_double(a: i64, b: f64) -> Ordering {
    // When the rounded long ties with the double, the double is an integer that fits in an i128.
    compare_doubles(a as f64, b).then_with(|| i128::from(a).cmp(&(b as i128)))
}

/// Comparison widens a double to 34 digits, where arithmetic widens it to 15.
fn precise_decimal(number: ValueRef) -> Decimal {
    match number {
        ValueRef::Double(n) => Decimal::from_f64_precise(n),
        other => other.as_decimal().unwrap_or(Decimal::NAN),
    }
}
