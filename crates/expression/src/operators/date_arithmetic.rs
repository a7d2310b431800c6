//! `$dateAdd`, `$dateSubtract`, `$dateDiff` and `$dateTrunc`.

use pulkdb_value::{Result, Value, ensure, error};

use super::date::{as_date, prepare_zone, zone};
use crate::call::{Args, or_null};
use crate::operator::{Constants, Named, Operator, Prepared, complain, optional, required};
use crate::time::calendar::weekday_named;
use crate::time::{self, TimeUnit};

pub(super) static OPERATORS: &[Operator] = &[
    Operator::named("$dateAdd", &ADD, |args| date_add(args, 1)).prepare(prepare),
    Operator::named("$dateSubtract", &ADD, |args| date_add(args, -1)).prepare(prepare),
    Operator::named("$dateDiff", &DIFF, date_diff).prepare(prepare),
    Operator::named("$dateTrunc", &TRUNC, date_trunc).prepare(prepare),
];

const UNIT: usize = 3;
const START_OF_WEEK: usize = 4;
const SUNDAY: i64 = 7;

/// A faulty constant is an error even if no row would reach it.
fn prepare(constants: &Constants) -> Result<Option<Prepared>> {
    let name = constants.name();
    let constant = |index| constants.get(index).filter(|value| !value.is_nullish() && !constants.are_all());
    constant(UNIT).map(|unit| parse_unit(name, unit)).transpose()?;
    constant(START_OF_WEEK).map(|day| parse_weekday(name, day)).transpose()?;
    constant(2).filter(|_| name == "$dateTrunc").map(parse_bin_size).transpose()?;
    prepare_zone(constants)
}

fn parse_unit(operator: &str, unit: &Value) -> Result<TimeUnit> {
    let name = unit.as_str().ok_or_else(|| {
        complain((5439013, "{op} requires 'unit' to be a string, but got {type}"), operator, unit)
    })?;
    TimeUnit::parse(name)
        .map_err(|error| error.context(format_args!("{operator} parameter 'unit' value parsing failed")))
}

fn parse_weekday(operator: &str, day: &Value) -> Result<i64> {
    let name = day.as_str().ok_or_else(|| {
        complain((5439015, "{op} requires 'startOfWeek' to be a string, but got {type}"), operator, day)
    })?;
    weekday_named(name).ok_or_else(|| {
        error!(
            5439016,
            "{operator} parameter 'startOfWeek' value cannot be recognized as a day of a week: {name}"
        )
    })
}

fn parse_bin_size(size: &Value) -> Result<i64> {
    let complaint =
        (5439017, "{op} requires 'binSize' to be a 64-bit integer, but got value '{value}' of type {type}");
    let size = size.as_exact_i64().ok_or_else(|| complain(complaint, "$dateTrunc", size))?;
    ensure!(size > 0, 5439018, "$dateTrunc requires 'binSize' to be greater than 0, but got value {size}");
    Ok(size)
}

/// `None` for a nullish operand.
fn present(args: &Args, index: usize) -> Result<Option<Value>> {
    Ok(Some(args.get(index)?).filter(|value| !value.is_nullish()))
}

fn date_operand(args: &Args, name: &str, value: &Value) -> Result<i64> {
    as_date(value.as_ref()).ok_or_else(|| {
        error!(5166307, "{} requires '{name}' to be a date, but got {}", args.name(), value.kind())
    })
}

/// The unit and the day that weeks start on, which is read only if the unit is a week.
fn unit_operands(args: &Args) -> Result<Option<(TimeUnit, i64)>> {
    let Some(unit) = present(args, UNIT)? else { return Ok(None) };
    let unit = parse_unit(args.name(), &unit)?;
    if unit != TimeUnit::Week || !args.has(START_OF_WEEK) {
        return Ok(Some((unit, SUNDAY)));
    }
    present(args, START_OF_WEEK)?.map(|day| Ok((unit, parse_weekday(args.name(), &day)?))).transpose()
}

const INCOMPLETE: &str = "{op} requires startDate, unit, and amount to be present";

static ADD: Named = Named {
    not_object: (5166400, "{op} expects an object as its argument"),
    unknown: (
        5166401,
        "Unrecognized argument to {op}: {name}. Expected arguments are startDate, unit, amount, and optionally timezone.",
    ),
    fields: &[
        required("startDate", 5166402, INCOMPLETE),
        optional("timezone"),
        required("amount", 5166402, INCOMPLETE),
        required("unit", 5166402, INCOMPLETE),
    ],
};

fn date_add(args: &Args, sign: i64) -> Result<Value> {
    let start = or_null!(present(args, 0)?);
    let (unit, _) = or_null!(unit_operands(args)?);
    let amount = or_null!(present(args, 2)?);
    let zone = or_null!(zone(args)?);
    let name = args.name();
    let start = as_date(start.as_ref())
        .ok_or_else(|| error!(5166403, "{name} requires startDate to be convertible to a date"))?;
    let amount = amount
        .as_exact_i64()
        .ok_or_else(|| error!(5166405, "{name} expects integer amount of time units"))?;
    let amount = amount
        .checked_mul(sign)
        .ok_or_else(|| error!(6045000, "invalid {name} 'amount' parameter value: {amount}"))?;
    time::date_add(start, unit, amount, &zone).map(Value::Date)
}

const MISSING: &str = "Missing '{name}' parameter to {op}";

static DIFF: Named = Named {
    not_object: (5166301, "{op} only supports an object as its argument"),
    unknown: (5166302, "Unrecognized argument to {op}: {name}"),
    fields: &[
        required("startDate", 5166303, MISSING),
        optional("timezone"),
        required("endDate", 5166304, MISSING),
        required("unit", 5166305, MISSING),
        optional("startOfWeek"),
    ],
};

fn date_diff(args: &Args) -> Result<Value> {
    let (start, end) = (or_null!(present(args, 0)?), or_null!(present(args, 2)?));
    let (unit, start_of_week) = or_null!(unit_operands(args)?);
    let zone = or_null!(zone(args)?);
    let (start, end) = (date_operand(args, "startDate", &start)?, date_operand(args, "endDate", &end)?);
    time::date_diff(start, end, unit, &zone, start_of_week).map(Value::Long)
}

static TRUNC: Named = Named {
    not_object: (5439007, "{op} only supports an object as its argument"),
    unknown: (
        5439008,
        "Unrecognized argument to {op}: {name}. Expected arguments are date, unit, and optionally, binSize, timezone, startOfWeek",
    ),
    fields: &[
        required("date", 5439009, MISSING),
        optional("timezone"),
        optional("binSize"),
        required("unit", 5439010, MISSING),
        optional("startOfWeek"),
    ],
};

fn date_trunc(args: &Args) -> Result<Value> {
    let date = or_null!(present(args, 0)?);
    let size = if args.has(2) { parse_bin_size(&or_null!(present(args, 2)?))? } else { 1 };
    let (unit, start_of_week) = or_null!(unit_operands(args)?);
    let zone = or_null!(zone(args)?);
    time::date_trunc(date_operand(args, "date", &date)?, unit, size, &zone, start_of_week).map(Value::Date)
}
