//! The operators, a file for each family.

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::operator::Operator;

mod convert;
mod date;
mod date_arithmetic;
mod ejson;
mod identifier;
mod javascript;
mod logic;
pub(crate) mod meta;
mod regex;
mod string;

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
