//! Arithmetic as the expression operators do it, for the stages that compute.

use pulkdb_expression::{minus, plus, quotient, times};
use pulkdb_value::{Code, Error, Result, Value, error};

fn not_numbers(operator: &str, a: &Value, b: &Value) -> Error {
    error!(Code::TypeMismatch, "{operator} only supports numeric types, not {} and {}", a.kind(), b.kind())
}

pub(crate) fn add(a: &Value, b: &Value) -> Result<Value> {
    plus(a.as_ref(), b.as_ref()).ok_or_else(|| not_numbers("$add", a, b))
}

/// Also gives the milliseconds between two dates, and null if either side is.
pub(crate) fn subtract(a: &Value, b: &Value) -> Result<Value> {
    match (a, b) {
        (Value::Date(a), Value::Date(b)) => subtract(&Value::Long(*a), &Value::Long(*b)),
        _ if a.is_nullish() || b.is_nullish() => Ok(Value::Null),
        _ => minus(a.as_ref(), b.as_ref())
            .ok_or_else(|| error!(Code::TypeMismatch, "can't $subtract {} from {}", b.kind(), a.kind())),
    }
}

pub(crate) fn multiply(a: &Value, b: &Value) -> Result<Value> {
    times(a.as_ref(), b.as_ref()).ok_or_else(|| not_numbers("$multiply", a, b))
}

pub(crate) fn divide(a: &Value, b: &Value) -> Result<Value> {
    quotient(a.as_ref(), b.as_ref()).unwrap_or_else(|| Err(not_numbers("$divide", a, b)))
}
