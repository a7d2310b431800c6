//! mongod's words for the outcome of each operator.

use pulkdb_value::Type;

use crate::filter::{Predicate, TypeSet};

pub(crate) const ALWAYS_FALSE: &str = "expression always evaluates to false";

/// How an operator's outcome is told.
pub(super) struct Wording {
    pub failed: &'static str,
    pub succeeded: &'static str,
    /// The types that it can match at all.
    pub expected: Option<TypeSet>,
    /// Whether it considers an array rather than the elements.
    pub whole_arrays: bool,
}

/// `None` is `$all`.
pub(super) fn wording(predicate: Option<&Predicate>) -> Wording {
    const TEXT: TypeSet =
        TypeSet::of(Type::String).union(TypeSet::of(Type::Symbol)).union(TypeSet::of(Type::Regex));
    const ARRAY: TypeSet = TypeSet::of(Type::Array);
    let (failed, succeeded, expected) = match predicate {
        None => {
            ("array did not contain all specified values", "array did contain all specified values", None)
        }
        Some(Predicate::In(_)) => ("no matching value found in array", "matching value found in array", None),
        Some(Predicate::Exists) => ("path does not exist", "path does exist", None),
        Some(Predicate::Type(_)) => ("type did not match", "type did match", None),
        Some(Predicate::Regex(_)) => {
            ("regular expression did not match", "regular expression did match", Some(TEXT))
        }
        Some(Predicate::Mod { .. }) => (
            "$mod did not evaluate to expected remainder",
            "$mod did evaluate to expected remainder",
            Some(TypeSet::NUMBERS),
        ),
        Some(Predicate::Bits(_)) => (
            "bitwise operator failed to match",
            "bitwise operator matched successfully",
            Some(TypeSet::NUMBERS.union(TypeSet::of(Type::Binary))),
        ),
        Some(Predicate::Size(_)) => {
            ("array length was not equal to given size", "array length was equal to given size", Some(ARRAY))
        }
        Some(Predicate::ElemMatchObject(_) | Predicate::ElemMatchValue(_)) => (
            "array did not satisfy the child predicate",
            "array did satisfy the child predicate",
            Some(ARRAY),
        ),
        Some(Predicate::Geo(query)) if query.source.contains("$geoIntersects") => (
            "none of the considered geometries intersected the expression’s geometry",
            "at least one of considered geometries intersected the expression’s geometry",
            None,
        ),
        Some(Predicate::Geo(_)) => (
            "none of the considered geometries were contained within the expression’s geometry",
            "at least one of considered geometries was contained within the expression’s geometry",
            None,
        ),
        Some(_) => ("comparison failed", "comparison succeeded", None),
    };
    Wording { failed, succeeded, expected, whole_arrays: predicate.is_none() || expected == Some(ARRAY) }
}
