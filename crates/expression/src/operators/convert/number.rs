//! Conversions to numbers.

use std::num::IntErrorKind;

use pulkdb_value::display::Computed;
use pulkdb_value::number::LONG_LIMIT;
use pulkdb_value::{Decimal, Error, Result, Rounding, Type, Value, ensure, error};

use super::{Conversion, UNHANDLED, binary, unparsable};

/// `None` if there is no conversion between the two types.
pub(super) fn convert(input: &Value, conversion: Conversion) -> Result<Option<Value>> {
    let kind = conversion.kind;
    let number = match input {
        Value::Bool(flag) => &Value::Int((*flag).into()),
        Value::Date(date) if kind != Type::Int => &Value::Long(*date),
        Value::String(text) => &parse(text, conversion)?,
        Value::Binary(data) if kind != Type::Decimal => &binary::to_number(data, conversion)?,
        number if number.is_number() => number,
        _ => return Ok(None),
    };
    Ok(match (kind, number) {
        (Type::Int, _) => Some(Value::Int(truncate(number, kind)? as i32)),
        (Type::Long, _) => Some(Value::Long(truncate(number, kind)?)),
        (Type::Double, Value::Decimal(n)) => {
            let double = n.to_f64();
            let fits = !n.is_finite() || n.is_zero() || double.is_normal();
            Some(if fits { double.into() } else { return Err(overflow(number)) })
        }
        (Type::Double, _) => number.as_f64().map(Value::Double),
        _ => number.as_decimal().map(Value::Decimal),
    })
}

/// A number without its fraction, if that fits `kind`: an int or a long.
pub(super) fn truncate(number: &Value, kind: Type) -> Result<i64> {
    ensure!(!number.is_nan(), 241, "Attempt to convert NaN value to integer type {UNHANDLED}");
    let (whole, infinite) = match *number {
        Value::Double(n) if kind == Type::Int => {
            ((f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(&n).then_some(n as i64), n.is_infinite())
        }
        Value::Double(n) => ((-LONG_LIMIT..LONG_LIMIT).contains(&n).then_some(n as i64), n.is_infinite()),
        Value::Decimal(n) => (n.to_i64(Rounding::TowardZero), n.is_infinite()),
        _ => (number.as_exact_i64(), false),
    };
    ensure!(!infinite, 241, "Attempt to convert infinity value to integer type {UNHANDLED}");
    whole.filter(|n| kind == Type::Long || i32::try_from(*n).is_ok()).ok_or_else(|| overflow(number))
}

/// mongod leaves a long out of the message.
fn overflow(number: &Value) -> Error {
    let shown = if let Value::Long(_) = number { String::new() } else { Computed(number).to_string() };
    error!(241, "Conversion would overflow target type {UNHANDLED}: {shown}")
}

fn parse(text: &str, conversion: Conversion) -> Result<Value> {
    ensure!(
        !text.starts_with("0x") && !text.starts_with("0X"),
        241,
        "Illegal hexadecimal input {UNHANDLED}: {text}"
    );
    let number = match (conversion.base, conversion.kind) {
        (Some(base), _) => parse_integer(text, base).map(Value::Long),
        (None, Type::Int) => {
            parse_integer(text, 10).and_then(|n| i32::try_from(n).map_err(|_| "Overflow")).map(Value::Int)
        }
        (None, Type::Long) => parse_integer(text, 10).map(Value::Long),
        (None, Type::Double) => parse_double(text).map(Value::Double),
        (None, _) => parse_decimal(text).map(Value::Decimal),
    };
    number.map_err(|reason| unparsable("number", text, reason))
}

fn parse_integer(text: &str, base: u32) -> Result<i64, &'static str> {
    i64::from_str_radix(text, base).map_err(|fault| match fault.kind() {
        IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => "Overflow",
        _ if matches!(text, "" | "+" | "-") => "No digits",
        _ => "Did not consume whole string.",
    })
}

pub(crate) fn parse_double(text: &str) -> Result<f64, &'static str> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if let Some(n) = unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X")).and_then(parse_hexadecimal) {
        return if n.is_infinite() {
            Err("Out of range")
        } else {
            Ok(if text.starts_with('-') { -n } else { n })
        };
    }
    let starts_with =
        |word: &str| unsigned.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    let numeric =
        unsigned.strip_prefix('.').unwrap_or(unsigned).starts_with(|first: char| first.is_ascii_digit());
    match text.parse::<f64>() {
        Ok(n) if numeric && (n.is_infinite() || n == 0.0 && has_nonzero_mantissa(unsigned)) => {
            Err("Out of range")
        }
        Ok(n) => Ok(n),
        Err(_) if text.is_empty() => Err("Empty string"),
        Err(_) if text.starts_with(|first| matches!(first, ' ' | '\t'..='\r')) => Err("Leading whitespace"),
        Err(_) if numeric || starts_with("inf") || starts_with("nan") => Err("Did not consume whole string"),
        Err(_) => Err("Invalid number"),
    }
}

/// C's form, as in `1.8p1`. mongod refuses hexadecimal only when no sign comes before it.
fn parse_hexadecimal(text: &str) -> Option<f64> {
    let (mantissa, exponent) = text.split_once(['p', 'P']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits =
        u128::from_str_radix(&format!("{whole}{fraction}"), 16).ok().filter(|_| !mantissa.contains('+'))?;
    let exponent =
        (i64::from(exponent.parse::<i32>().ok()?) - 4 * fraction.len() as i64).clamp(-2000, 2000) as i32;
    // In two steps, as the power alone may be out of range when the product is not.
    Some(digits as f64 * 2_f64.powi(exponent / 2) * 2_f64.powi(exponent - exponent / 2))
}

fn has_nonzero_mantissa(text: &str) -> bool {
    text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e')).any(|byte| matches!(byte, b'1'..=b'9'))
}

pub(crate) fn parse_decimal(text: &str) -> Result<Decimal, &'static str> {
    match Decimal::parse_rounding(text, Rounding::TowardZero) {
        _ if text.is_empty() => Err("Empty string"),
        Some((n, true)) => Ok(n),
        Some((n, false)) if n.abs() < Decimal::ONE => {
            Err("Conversion from string to decimal would underflow")
        }
        Some(_) => Err("Conversion from string to decimal would overflow"),
        None => Err("Failed to parse string to decimal"),
    }
}
