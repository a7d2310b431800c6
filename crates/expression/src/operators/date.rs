//! Operators that take dates apart, put them together, write them and read them.

use std::borrow::Cow;
use std::sync::Arc;

use pulkdb_value::{Code, Result, Str, Value, ValueRef, bail, display::Computed, doc, ensure};

use crate::Expression;
use crate::call::{Args, or_null};
use crate::operator::{Constants, Named, Operands, Operator, Prepared, optional, required};
use crate::parse::Parser;
use crate::time::calendar::{Day, LocalTime, SECONDS_PER_DAY, out_of_range, to_date};
use crate::time::{Zone, format, parse};

pub(super) static OPERATORS: &[Operator] = &[
    part("$year", |args| local_part(args, |time| time.day().parts().0)),
    part("$month", |args| local_part(args, |time| time.day().parts().1)),
    part("$dayOfMonth", |args| local_part(args, |time| time.day().parts().2)),
    part("$dayOfYear", |args| local_part(args, |time| time.day().of_year())),
    part("$dayOfWeek", |args| local_part(args, |time| time.day().weekday())),
    part("$week", |args| local_part(args, |time| time.day().week())),
    part("$isoWeekYear", iso_week_year),
    part("$isoWeek", |args| local_part(args, |time| time.day().iso_week().1)),
    part("$isoDayOfWeek", |args| local_part(args, |time| time.day().iso_weekday())),
    part("$hour", |args| local_part(args, LocalTime::hour)),
    part("$minute", |args| local_part(args, LocalTime::minute)),
    part("$second", |args| local_part(args, LocalTime::second)),
    part("$millisecond", |args| local_part(args, |time| time.millisecond)),
    Operator::named("$dateToParts", &TO_PARTS, date_to_parts).prepare(prepare_zone),
    Operator::custom("$dateFromParts", parse_from_parts, date_from_parts).prepare(prepare_zone),
    Operator::named("$dateToString", &TO_STRING, date_to_string).prepare(prepare_zone),
    Operator::named("$dateFromString", &FROM_STRING, date_from_string).prepare(prepare_zone),
];

/// Every date operator has its `timezone` as this operand.
pub(super) const TIMEZONE: usize = 1;

/// A date, or the time in a timestamp or an object id.
pub(super) fn as_date(value: ValueRef) -> Option<i64> {
    match value {
        ValueRef::Date(date) => Some(date),
        ValueRef::Timestamp(time) => Some((time >> 32) as i64 * 1000),
        ValueRef::ObjectId(id) => Some(id.date()),
        _ => None,
    }
}

fn coerce_date(value: &Value) -> Result<i64> {
    as_date(value.as_ref())
        .ok_or_else(|| pulkdb_value::error!(16006, "can't convert from BSON type {} to Date", value.kind()))
}

/// `None` for a nullish value.
fn parse_zone(operator: &str, value: &Value) -> Result<Option<Zone>> {
    let zone = match value {
        Value::String(name) => Zone::parse(name).map(Some),
        other if other.is_nullish() => Ok(None),
        other => {
            Err(pulkdb_value::error!(40517, "timezone must evaluate to a string, found {}", other.kind()))
        }
    };
    zone.map_err(|error| match operator {
        "$dateDiff" | "$dateTrunc" => {
            error.context(format_args!("{operator} parameter 'timezone' value parsing failed"))
        }
        _ => error,
    })
}

/// When every operand is constant, evaluating them finds the faults, and in another order.
pub(super) fn prepare_zone(constants: &Constants) -> Result<Option<Prepared>> {
    match constants.get(TIMEZONE) {
        Some(value) if !constants.are_all() => {
            Ok(parse_zone(constants.name(), value)?.map(|zone| Arc::new(zone) as Prepared))
        }
        _ => Ok(None),
    }
}

/// UTC if no zone was given; `None` if it is nullish.
pub(super) fn zone<'a>(args: &Args<'a>) -> Result<Option<Cow<'a, Zone>>> {
    match args.prepared::<Zone>() {
        Some(zone) => Ok(Some(Cow::Borrowed(zone))),
        None if !args.has(TIMEZONE) => Ok(Some(Cow::Owned(Zone::UTC))),
        None => Ok(parse_zone(args.name(), &args.get(TIMEZONE)?)?.map(Cow::Owned)),
    }
}

const fn part(name: &'static str, evaluate: fn(&Args) -> Result<Value>) -> Operator {
    Operator::custom(name, parse_part, evaluate).prepare(prepare_zone)
}

/// A date, a list of one date, or `{date, timezone}`.
fn parse_part(parser: &Parser, name: &'static str, argument: &Value) -> Result<Operands> {
    static OPTIONS: Named = Named {
        not_object: (40535, ""),
        unknown: (40535, "unrecognized option to {op}: \"{name}\""),
        fields: &[optional("date"), optional("timezone")],
    };
    let operands = match argument {
        Value::Document(options) if !options.names().next().is_some_and(|first| first.starts_with('$')) => {
            let operands = OPTIONS.parse(parser, name, argument)?;
            ensure!(
                options.contains("date"),
                40539,
                "missing 'date' argument to {name}, provided: {name}: {options}"
            );
            operands
        }
        Value::Array(items) => {
            let count = items.len();
            ensure!(
                count == 1,
                40536,
                "{name} accepts exactly one argument if given an array, but was given {count}"
            );
            parser.parse_each(items)?
        }
        date => vec![parser.parse(date)?],
    };
    Ok(operands.into())
}

/// A long, unlike every other part.
fn iso_week_year(args: &Args) -> Result<Value> {
    let year = local_part(args, |time| time.day().iso_week().0)?;
    Ok(year.as_exact_i64().map_or(year, Value::Long))
}

#[inline]
fn local_part(args: &Args, part: impl Fn(LocalTime) -> i64) -> Result<Value> {
    let date = args.get(0)?;
    if date.is_nullish() {
        return Ok(Value::Null);
    }
    let date = coerce_date(&date)?;
    Ok(Value::integer(part(or_null!(zone(args)?).local(date))))
}

static TO_PARTS: Named = Named {
    not_object: (40524, "{op} only supports an object as its argument"),
    unknown: (40520, "Unrecognized argument to {op}: {name}"),
    fields: &[
        required("date", 40522, "Missing 'date' parameter to {op}"),
        optional("timezone"),
        optional("iso8601"),
    ],
};

fn date_to_parts(args: &Args) -> Result<Value> {
    let date = args.get(0)?;
    let zone = or_null!(zone(args)?);
    let complaint = (40521, "iso8601 must evaluate to a bool, found {type}");
    let iso = args.has(2) && or_null!(args.typed(2, complaint, |flag| flag.as_bool().ok_or(flag))?);
    if date.is_nullish() {
        return Ok(Value::Null);
    }
    let time = zone.local(coerce_date(&date)?);
    let (names, (a, b, c)) = match iso {
        true => (ISO_PARTS, (time.day().iso_week().0, time.day().iso_week().1, time.day().iso_weekday())),
        false => (NATURAL_PARTS, time.day().parts()),
    };
    let parts = doc! {
        (names[0]): a as i32, (names[1]): b as i32, (names[2]): c as i32,
        "hour": time.hour() as i32, "minute": time.minute() as i32, "second": time.second() as i32, "millisecond": time.millisecond as i32,
    };
    Ok(parts.into())
}

const NATURAL_PARTS: [&str; 3] = ["year", "month", "day"];
const ISO_PARTS: [&str; 3] = ["isoWeekYear", "isoWeek", "isoDayOfWeek"];

static FROM_PARTS: Named = Named {
    not_object: (40519, "{op} only supports an object as its argument"),
    unknown: (40518, "Unrecognized argument to {op}: {name}"),
    fields: &[
        optional("hour"),
        optional("timezone"),
        optional("minute"),
        optional("second"),
        optional("millisecond"),
        optional(NATURAL_PARTS[0]),
        optional(NATURAL_PARTS[1]),
        optional(NATURAL_PARTS[2]),
        optional(ISO_PARTS[0]),
        optional(ISO_PARTS[1]),
        optional(ISO_PARTS[2]),
    ],
};
const YEAR: usize = 5;
const ISO_YEAR: usize = 8;

fn parse_from_parts(parser: &Parser, name: &'static str, argument: &Value) -> Result<Operands> {
    let operands = FROM_PARTS.parse(parser, name, argument)?;
    let given =
        |first: usize, count: usize| !operands[first..first + count].iter().all(Expression::is_absent);
    ensure!(
        given(YEAR, 1) || given(ISO_YEAR, 1),
        40516,
        "{name} requires either 'year' or 'isoWeekYear' to be present"
    );
    ensure!(
        !given(YEAR, 1) || !given(ISO_YEAR, 3),
        40489,
        "{name} does not allow mixing natural dates with ISO dates"
    );
    ensure!(
        !given(ISO_YEAR, 1) || !given(YEAR, 3),
        40525,
        "{name} does not allow mixing ISO dates with natural dates"
    );
    Ok(operands.into())
}

/// One part of `$dateFromParts`; `None` if it is nullish.
fn given_part(args: &Args, index: usize) -> Result<Option<i64>> {
    if !args.has(index) {
        return Ok(Some(i64::from(index > YEAR)));
    }
    let (name, value) = (FROM_PARTS.fields[index].name, args.get(index)?);
    if value.is_nullish() {
        return Ok(None);
    }
    let Some(n) = value.as_exact_i64() else {
        bail!(
            40515,
            "'{name}' must evaluate to an integer, found {} with value {}",
            value.kind(),
            Computed(&value)
        )
    };
    match name {
        "second" | "millisecond" => {}
        "year" | "isoWeekYear" => ensure!(
            (1..=9999).contains(&n),
            if index == YEAR { 40523 } else { 31095 },
            "'{name}' must evaluate to an integer in the range 1 to 9999, found {n}"
        ),
        _ => ensure!(
            i16::try_from(n).is_ok(),
            31034,
            "'{name}' must evaluate to a value in the range [-32768, 32767]; value {n} is not in range"
        ),
    }
    Ok(Some(n))
}

fn date_from_parts(args: &Args) -> Result<Value> {
    let (hour, minute) = (or_null!(given_part(args, 0)?), or_null!(given_part(args, 2)?));
    let (second, millisecond) = (or_null!(given_part(args, 3)?), or_null!(given_part(args, 4)?));
    let zone = or_null!(zone(args)?);
    let (first, build): (_, fn(_, _, _) -> _) =
        if args.has(YEAR) { (YEAR, Day::new) } else { (ISO_YEAR, Day::from_iso) };
    let Day(day) = build(
        or_null!(given_part(args, first)?),
        or_null!(given_part(args, first + 1)?),
        or_null!(given_part(args, first + 2)?),
    );
    let local = day * SECONDS_PER_DAY + hour * 3600 + minute * 60 + millisecond.div_euclid(1000);
    let local = local.checked_add(second).ok_or_else(out_of_range)?;
    to_date(zone.to_utc(local), millisecond.rem_euclid(1000)).map(Value::Date)
}

const FORMAT: usize = 2;
const ON_NULL: usize = 3;
const ON_ERROR: usize = 4;

fn format_operand(args: &Args, code: i32, allowed: &str) -> Result<Option<Str>> {
    let format = args.string(
        FORMAT,
        (code, "{op} requires that 'format' be a string, found: {type} with value {value}"),
    )?;
    format.as_ref().map_or(Ok(()), |format| format::validate(format, allowed))?;
    Ok(format)
}

/// The operand's value, or null if it was not given.
pub(super) fn fallback(args: &Args, index: usize) -> Result<Value> {
    if args.has(index) { args.get(index) } else { Ok(Value::Null) }
}

/// Replaces a failure to convert, and no other error, with the `onError` at `index`.
pub(super) fn or_on_error(args: &Args, index: usize, outcome: Result<Value>) -> Result<Value> {
    match outcome {
        Err(error) if error.code() == Code::ConversionFailure && args.has(index) => args.get(index),
        outcome => outcome,
    }
}

static TO_STRING: Named = Named {
    not_object: (18629, "{op} only supports an object as its argument"),
    unknown: (18534, "Unrecognized argument to {op}: {name}"),
    fields: &[
        required("date", 18628, "Missing 'date' parameter to {op}"),
        optional("timezone"),
        optional("format"),
        optional("onNull"),
    ],
};

fn date_to_string(args: &Args) -> Result<Value> {
    let date = args.get(0)?;
    let format = format_operand(args, 18533, format::WRITABLE)?;
    let zone = zone(args)?;
    if date.is_nullish() {
        return fallback(args, ON_NULL);
    }
    let zone = or_null!(zone);
    let format = match &format {
        Some(format) => format,
        None if args.has(FORMAT) => return Ok(Value::Null),
        None if zone.is_utc() => format::ISO_UTC,
        None => format::ISO_LOCAL,
    };
    super::string::checked_text(format::format(coerce_date(&date)?, format, &zone)?.as_bytes())
}

static FROM_STRING: Named = Named {
    not_object: (40540, "{op} only supports an object as an argument, found: {type}"),
    unknown: (40541, "Unrecognized argument to {op}: {name}"),
    fields: &[
        required("dateString", 40542, "Missing 'dateString' parameter to {op}"),
        optional("timezone"),
        optional("format"),
        optional("onNull"),
        optional("onError"),
    ],
};

fn date_from_string(args: &Args) -> Result<Value> {
    let text = args.get(0)?;
    let format = format_operand(args, 40684, format::READABLE)?;
    let zone = zone(args)?;
    let date = match (&text, zone) {
        (text, _) if text.is_nullish() => return fallback(args, ON_NULL),
        (Value::String(text), Some(zone)) if format.is_some() || !args.has(FORMAT) => {
            parse::parse(text, format.as_deref(), &zone).map(Value::Date)
        }
        (Value::String(_), _) => Ok(Value::Null),
        (other, _) => Err(args.complain(
            (241, "{op} requires that 'dateString' be a string, found: {type} with value {value}"),
            other,
        )),
    };
    or_on_error(args, ON_ERROR, date)
}
