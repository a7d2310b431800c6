//! String operators. They work on bytes wherever they can, so text that is not UTF-8 passes through.

use std::ops::Range;

use memchr::memmem;
use pulkdb_value::{Result, Str, Value, ValueRef, bail, display, ensure, number};

use super::regex::{self, Patterns};
use crate::call::{Args, or_null};
use crate::fold::Folding;
use crate::limits::{self, check_size};
use crate::operator::Arity::{Any, Between, Exactly};
use crate::operator::{Complaint, Named, Operator, optional, required};
use crate::time::{Zone, format};

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("$concat", Any, concat).folding(Folding::Associative),
    Operator::new("$toLower", Exactly(1), |args| {
        Ok(text(&coerced(args, 0)?.as_bytes().to_ascii_lowercase()))
    }),
    Operator::new("$toUpper", Exactly(1), |args| {
        Ok(text(&coerced(args, 0)?.as_bytes().to_ascii_uppercase()))
    }),
    Operator::new("$strcasecmp", Exactly(2), strcasecmp),
    Operator::new("$strLenBytes", Exactly(1), |args| str_len(args, 34473, <[u8]>::len)),
    Operator::new("$strLenCP", Exactly(1), |args| str_len(args, 34471, count_code_points)),
    Operator::custom(
        "$substr",
        |parser, _, argument| Ok(Exactly(3).parse(parser, "$substrBytes", argument)?.into()),
        substr_bytes,
    ),
    Operator::new("$substrBytes", Exactly(3), substr_bytes),
    Operator::new("$substrCP", Exactly(3), substr_cp),
    Operator::new("$indexOfBytes", Between(2, 4), index_of_bytes),
    Operator::new("$indexOfCP", Between(2, 4), index_of_cp),
    Operator::named("$trim", &TRIM, trim::<true, true>),
    Operator::named("$ltrim", &TRIM, trim::<true, false>),
    Operator::named("$rtrim", &TRIM, trim::<false, true>),
    Operator::new("$split", Exactly(2), split).prepare(Patterns::prepare_empty),
    Operator::named("$replaceOne", &REPLACE, |args| replace(args, 1))
        .prepare(Patterns::prepare_empty)
        .unfolded(),
    Operator::named("$replaceAll", &REPLACE, |args| replace(args, usize::MAX))
        .prepare(Patterns::prepare_empty)
        .unfolded(),
];

pub(super) fn text(bytes: &[u8]) -> Value {
    Value::String(Str::from_bytes(bytes))
}

/// A computed string, which like any other must fit in a document.
pub(super) fn checked_text(bytes: &[u8]) -> Result<Value> {
    check_length(bytes.len())?;
    Ok(text(bytes))
}

pub(super) fn check_length(length: usize) -> Result<()> {
    const LIMIT: usize = pulkdb_value::MAX_DOCUMENT_SIZE;
    ensure!(length < LIMIT, 10334, "RCString too large. Requires size={length} < limit={LIMIT}");
    Ok(())
}

fn continues_character(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}

pub(super) fn count_code_points(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| !continues_character(**byte)).count()
}

/// Where code point `index` starts, or the length if there are not that many.
pub(super) fn code_point_offset(bytes: &[u8], index: usize) -> usize {
    (0..bytes.len()).filter(|at| !continues_character(bytes[*at])).nth(index).unwrap_or(bytes.len())
}

/// The older operators take numbers and dates as text, and null as the empty string.
fn coerced(args: &Args, index: usize) -> Result<Str> {
    Ok(match args.get(index)? {
        Value::String(text) | Value::Symbol(text) | Value::Code(text) => text,
        Value::Missing | Value::Undefined | Value::Null => Str::default(),
        Value::Double(n) => display::general(n, 6).into(),
        number @ (Value::Int(_) | Value::Long(_) | Value::Decimal(_)) => number.to_string().into(),
        Value::Date(date) => format::format(date, format::ISO_UTC, &Zone::UTC)
            .map_err(|error| error.context("failed while coercing date to string"))?
            .into(),
        Value::Timestamp(time) => {
            let written = format::format((time >> 32) as i64 * 1000, "%b %d %H:%M:%S", &Zone::UTC)?;
            let (month, rest) = written.split_at(4);
            format!("{month}{:>11}:{}", rest.strip_prefix('0').unwrap_or(rest), time as u32).into()
        }
        other => bail!(16007, "can't convert from BSON type {} to String", other.kind()),
    })
}

fn concat(args: &Args) -> Result<Value> {
    let mut joined = smallvec::SmallVec::<u8, 128>::new();
    for index in 0..args.len() {
        match args.borrow(index, &mut Value::Missing)? {
            ValueRef::String(part) => {
                check_size("$concat", joined.len() + part.len())?;
                joined.extend_from_slice_copy(part);
            }
            other if other.is_nullish() => return Ok(Value::Null),
            other => bail!(16702, "$concat only supports strings, not {}", other.kind()),
        }
    }
    checked_text(&joined)
}

fn strcasecmp(args: &Args) -> Result<Value> {
    let (a, b) = (coerced(args, 0)?, coerced(args, 1)?);
    let [a, b] = [&a, &b].map(|text| text.as_bytes().iter().map(u8::to_ascii_uppercase));
    Ok(Value::Int(a.cmp(b) as i32))
}

fn str_len(args: &Args, code: i32, measure: fn(&[u8]) -> usize) -> Result<Value> {
    match args.borrow(0, &mut Value::Missing)? {
        ValueRef::String(text) => Ok(Value::count(measure(text))),
        other => Err(args.complain((code, "{op} requires a string argument, found: {type}"), other)),
    }
}

/// A negative length means the rest of the string.
fn substr_bytes(args: &Args) -> Result<Value> {
    let (whole, start, length) = (coerced(args, 0)?, args.get(1)?, args.get(2)?);
    for (value, code, what) in [(&start, 16034, "starting index"), (&length, 16035, "length")] {
        ensure!(
            value.is_number(),
            code,
            "$substrBytes:  {what} must be a numeric type (is BSON type {})",
            value.kind()
        );
    }
    let start = truncated(&start)?;
    ensure!(start >= 0, 50752, "$substrBytes:  starting index must be non-negative (got: {start})");
    let bytes = whole.as_bytes();
    let start = bytes.len().min(start as usize);
    let end = bytes.len().min(start.saturating_add(truncated(&length)? as usize));
    let splits = |at: usize| bytes.get(at).copied().is_some_and(continues_character);
    ensure!(
        !splits(start),
        28656,
        "$substrBytes:  Invalid range, starting index is a UTF-8 continuation byte."
    );
    ensure!(
        !splits(end),
        28657,
        "$substrBytes:  Invalid range, ending index is in the middle of a UTF-8 character."
    );
    Ok(text(&bytes[start..end]))
}

/// A decimal is rounded instead, and one that does not fit becomes the least long.
fn truncated(value: &Value) -> Result<i64> {
    match *value {
        Value::Decimal(n) => Ok(n.to_i64(pulkdb_value::Rounding::HalfEven).unwrap_or(i64::MIN)),
        Value::Double(n) if !(-number::LONG_LIMIT..number::LONG_LIMIT).contains(&n) => {
            bail!(31109, "Can't coerce out of range value {} to long", display::Computed(value))
        }
        _ => Ok(value.as_clamped_i64().unwrap_or(0)),
    }
}

fn substr_cp(args: &Args) -> Result<Value> {
    let (whole, start, length) = (coerced(args, 0)?, args.get(1)?, args.get(2)?);
    let integer = |value: &Value, code: i32, what: &str| {
        ensure!(
            value.is_number(),
            code,
            "$substrCP: {what} must be a numeric type (is BSON type {})",
            value.kind()
        );
        let shown = display::Computed(value);
        value.as_exact_i32().ok_or_else(|| {
            pulkdb_value::error!(
                code + 1,
                "$substrCP: {what} cannot be represented as a 32-bit integral value: {shown}"
            )
        })
    };
    let (start, length) = (integer(&start, 34450, "starting index")?, integer(&length, 34452, "length")?);
    ensure!(length >= 0, 34454, "$substrCP: length must be a nonnegative integer.");
    ensure!(start >= 0, 34455, "$substrCP: the starting index must be nonnegative integer.");
    let rest = &whole.as_bytes()[code_point_offset(whole.as_bytes(), start as usize)..];
    Ok(text(&rest[..code_point_offset(rest, length as usize)]))
}

/// The text, what to look for and the range to look in; `None` if the text is nullish.
fn search_operands(args: &Args, code: i32) -> Result<Option<(Str, Str, Range<usize>)>> {
    let Some(whole) =
        args.string(0, (code, "{op} requires a string as the first argument, found: {type}"))?
    else {
        return Ok(None);
    };
    let wanted = match args.get(1)? {
        Value::String(wanted) => wanted,
        other => {
            return Err(args.complain(
                (code + 1, "{op} requires a string as the second argument, found: {type}"),
                other,
            ));
        }
    };
    let bound = |index: usize, what: &str, default: usize| {
        if !args.has(index) {
            return Ok(default);
        }
        let (name, value) = (args.name(), args.get(index)?);
        let Some(n) = value.as_exact_i32() else {
            let (kind, shown) = (value.kind(), display::Computed(&value));
            bail!(
                40096,
                "{name}requires an integral {what} index, found a value of type: {kind}, with value: {shown}"
            )
        };
        ensure!(n >= 0, 40097, "{name} requires a nonnegative {what} index, found: {n}");
        Ok(n as usize)
    };
    Ok(Some((whole, wanted, bound(2, "starting", 0)?..bound(3, "ending", usize::MAX)?)))
}

fn position(found: Option<usize>) -> Result<Value> {
    Ok(found.map_or(Value::Int(-1), Value::count))
}

fn index_of_bytes(args: &Args) -> Result<Value> {
    let (whole, wanted, range) = or_null!(search_operands(args, 40091)?);
    let part = whole.as_bytes().get(range.start..range.end.min(whole.as_bytes().len()));
    position(part.and_then(|part| memmem::find(part, wanted.as_bytes())).map(|at| range.start + at))
}

/// Unlike `$indexOfBytes`, it finds the empty string only inside the range, or in an empty text.
fn index_of_cp(args: &Args) -> Result<Value> {
    let (whole, wanted, range) = or_null!(search_operands(args, 40093)?);
    let bytes = whole.as_bytes();
    if bytes.is_empty() && wanted.is_empty() && range.start == 0 {
        return position(Some(0));
    }
    let rest = &bytes[code_point_offset(bytes, range.start)..];
    let found = memmem::find(rest, wanted.as_bytes()).filter(|_| !rest.is_empty());
    position(found.map(|at| range.start + count_code_points(&rest[..at])).filter(|index| *index < range.end))
}

static TRIM: Named = Named {
    not_object: (50696, "{op} only supports an object as an argument, found {type}"),
    unknown: (50694, "{op} found an unknown argument: {name}"),
    fields: &[required("input", 50695, "{op} requires an 'input' field"), optional("chars")],
};

fn trim<const START: bool, const END: bool>(args: &Args) -> Result<Value> {
    const INPUT: Complaint =
        (50699, "{op} requires its input to be a string, got {value} (of type {type}) instead.");
    const CHARS: Complaint =
        (50700, "{op} requires 'chars' to be a string, got {value} (of type {type}) instead.");
    const MAX_CHARS: usize = 4096;
    let input = or_null!(args.string(0, INPUT)?);
    let chars = if args.has(1) { Some(or_null!(args.string(1, CHARS)?)) } else { None };
    let length = chars.as_ref().map_or(0, |chars| chars.len());
    ensure!(
        length <= MAX_CHARS,
        12066800,
        "{} requires 'chars' to be not greater than {MAX_CHARS} bytes, got {length} bytes instead.",
        args.name()
    );
    let unwanted = |character: char| match &chars {
        Some(chars) => chars.contains(character),
        None => {
            matches!(character, '\0' | '\t'..='\r' | ' ' | '\u{a0}' | '\u{1680}' | '\u{2000}'..='\u{200a}')
        }
    };
    let kept = if START { input.trim_start_matches(unwanted) } else { &input };
    Ok(if END { kept.trim_end_matches(unwanted) } else { kept }.into())
}

/// What a regex's groups capture goes between the pieces.
fn split(args: &Args) -> Result<Value> {
    const INPUT: Complaint =
        (40085, "{op} requires an expression that evaluates to a string as a first argument, found: {type}");
    const SEPARATOR: Complaint = (
        40086,
        "{op} requires an expression that evaluates to a string or regular expression as a second argument, found: {type}",
    );
    let (input, separator) = (args.get(0)?, args.get(1)?);
    if input.is_nullish() || separator.is_nullish() {
        return Ok(Value::Null);
    }
    let ValueRef::String(input) = input.as_ref() else { return Err(args.complain(INPUT, input)) };
    match &separator {
        Value::String(separator) => {
            ensure!(!separator.is_empty(), 40087, "$split requires a non-empty separator")
        }
        Value::Regex(_) => {}
        other => return Err(args.complain(SEPARATOR, other)),
    }
    let (mut pieces, mut from) = (pulkdb_value::ArrayBuilder::new(), 0);
    let mut push = |range: Range<usize>| limits::push("$split", &mut pieces, ValueRef::String(&input[range]));
    each_occurrence(args, input, &separator, usize::MAX, |found, groups| {
        push(from..found.start)?;
        from = found.end;
        groups.iter().try_for_each(|group| push(group.clone().unwrap_or_default()))
    })?;
    push(from..input.len())?;
    Ok(pieces.finish().into())
}

static REPLACE: Named = Named {
    not_object: (51751, "{op} requires an object as an argument, found: {type}"),
    unknown: (51750, "{op} found an unknown argument: {name}"),
    fields: &[
        required("input", 51749, "{op} requires 'input' to be specified"),
        required("find", 51748, "{op} requires 'find' to be specified"),
        required("replacement", 51747, "{op} requires 'replacement' to be specified"),
    ],
};

fn replace(args: &Args, most: usize) -> Result<Value> {
    const FIND: Complaint =
        (10503903, "{op} requires that 'find' be a string or regular expression, found: {value}");
    let input = args.string(0, (10503904, "{op} requires that 'input' be a string, found: {value}"))?;
    let find = args.typed(1, FIND, |find| {
        if matches!(find, Value::String(_) | Value::Regex(_)) { Ok(find) } else { Err(find) }
    })?;
    let replacement =
        args.string(2, (10503902, "{op} requires that 'replacement' be a string, found: {value}"))?;
    let ((input, find), replacement) = or_null!(input.zip(find).zip(replacement));
    let (input, replacement) = (input.as_bytes(), replacement.as_bytes());
    let (mut replaced, mut from) = (Vec::with_capacity(input.len()), 0);
    each_occurrence(args, input, &find, most, |found, _| {
        replaced.extend_from_slice(&input[from..found.start]);
        replaced.extend_from_slice(replacement);
        from = found.end;
        check_size(args.name(), replaced.len())
    })?;
    replaced.extend_from_slice(&input[from..]);
    checked_text(&replaced)
}

/// Visits the first `most` places where a string or a regex occurs, with what its groups captured.
fn each_occurrence(
    args: &Args,
    input: &[u8],
    wanted: &Value,
    most: usize,
    mut visit: impl FnMut(Range<usize>, &[Option<Range<usize>>]) -> Result<()>,
) -> Result<()> {
    match wanted.as_ref() {
        ValueRef::Regex(wanted) => {
            let pattern = Patterns::compile(args, wanted.pattern(), wanted.flags())?;
            regex::matches(args, &pattern, input).take(most).try_for_each(|found| {
                let found = found?;
                visit(found.range(), found.groups())
            })
        }
        ValueRef::String(wanted) => memmem::find_iter(input, wanted).take(most).try_for_each(|at| {
            args.cx.check()?;
            visit(at..at + wanted.len(), &[])
        }),
        _ => Ok(()),
    }
}
