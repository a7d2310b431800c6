//! The operators, a file for each family.

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::accumulators::{expression_forms, percentile};
use crate::operator::Operator;

mod arithmetic;
mod array;
mod binding;
mod bitwise;
mod convert;
mod date;
mod date_arithmetic;
mod decimal_power;
mod ejson;
mod identifier;
pub(crate) mod javascript;
mod logic;
mod math;
pub(crate) mod meta;
mod object;
mod regex;
mod scalar;
mod set;
mod similarity;
mod sorting;
mod string;
mod trigonometry;

pub use arithmetic::{minus, plus, quotient, times};
pub(crate) use math::coerce_to_long;
pub(crate) use object::last_value_wins;
pub use scalar::hashed_index_key;

static FAMILIES: &[&[Operator]] = &[
    convert::OPERATORS,
    date::OPERATORS,
    date_arithmetic::OPERATORS,
    ejson::OPERATORS,
    identifier::OPERATORS,
    javascript::OPERATORS,
    regex::OPERATORS,
    string::OPERATORS,
    logic::OPERATORS,
    arithmetic::OPERATORS,
    array::OPERATORS,
    binding::OPERATORS,
    bitwise::OPERATORS,
    math::OPERATORS,
    object::OPERATORS,
    scalar::OPERATORS,
    set::OPERATORS,
    similarity::OPERATORS,
    sorting::OPERATORS,
    trigonometry::OPERATORS,
    expression_forms::OPERATORS,
    percentile::OPERATORS,
    meta::OPERATORS,
];

fn all() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().copied().flatten()
}

pub(crate) fn find(name: &str) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<&str, &Operator>> =
        LazyLock::new(|| all().map(|operator| (operator.name, operator)).collect());
    BY_NAME.get(name).copied()
}

/// Every expression operator, in no order.
pub fn operator_names() -> impl Iterator<Item = &'static str> {
    all().map(|operator| operator.name).chain(["$literal", "$const", "$expr"])
}
