//! `$derivative` and `$integral`: slopes and areas along the sort field.

use std::ops::Range;

use pulkdb_expression::TimeUnit;
use pulkdb_value::{Result, Value, bail, ensure};

use super::bounds::Bounds;
use super::functions::{Function, Input, Kind, Site};
use super::series::{PARSE, is_date, stepwise};
use super::statistics::RunningSum;
use super::{Frame, Window};
use crate::numbers::{add, divide, multiply, subtract};

pub(super) static FUNCTIONS: &[Kind] = &[("$derivative", derivative), ("$integral", integral)];

/// The input of `$derivative` or `$integral`, and its unit in milliseconds.
fn parse_calculus(name: &str, argument: &Value, site: &Site) -> Result<(Input, Bounds, Option<i64>)> {
    if let Some(other) = site.other_field(name) {
        bail!(PARSE, "{name} got unexpected argument: {other}");
    }
    let Some(options) = argument.as_document() else {
        bail!(PARSE, "{name} expects an object, but got a {}: {name}: {argument}", argument.kind())
    };
    if let Some(other) = options.without(&["input", "unit"]).names().next() {
        bail!(PARSE, "{name} got unexpected argument: {other}");
    }
    let unit = match options.get("unit") {
        Value::Missing => None,
        Value::String(unit) => match TimeUnit::parse(&unit)?.milliseconds() {
            None => bail!(5490710, "unit must be 'week' or smaller"),
            length => length,
        },
        other => bail!(PARSE, "unit' must be a string, but got {}", other.kind()),
    };
    ensure!(options.contains("input"), PARSE, "{name} requires an 'input' expression");
    ensure!(site.sort_by.is_some(), PARSE, "{name} requires a sortBy");
    let Some(key) = site.only_sort_key() else { bail!(PARSE, "{name} requires a non-compound sortBy") };
    ensure!(key.path().is_some(), PARSE, "{name} requires a non-expression sortBy");
    Ok((Input::Expression(site.expression(&options.get("input"))?), Bounds::parse(site)?, unit))
}

fn derivative(name: &'static str, argument: &Value, site: &Site) -> Result<Function> {
    let (input, bounds, unit) = parse_calculus(name, argument, site)?;
    ensure!(site.spec.contains("window"), PARSE, "$derivative requires explicit window bounds");
    let function = stepwise(input, bounds, move |frame, _, rows| {
        let (Some(first), Some(last)) = (rows.clone().next(), rows.last()) else { return Ok(Value::Null) };
        let (xs, ys) = (frame.positions, frame.inputs);
        for x in [&xs.get(first)?, &xs.get(last)?] {
            ensure!(
                unit.is_none() || is_date(x),
                5624900,
                "$derivative with 'unit' expects the sortBy field to be a Date"
            );
            ensure!(
                unit.is_some() || !is_date(x),
                5624901,
                "$derivative where the sortBy is a Date requires an 'unit'"
            );
            ensure!(
                unit.is_some() || x.is_number(),
                5624902,
                "$derivative (with no 'unit') expects the sortBy field to be numeric"
            );
        }
        let (run, rise) =
            (subtract(&xs.get(last)?, &xs.get(first)?)?, subtract(&ys.get(last)?, &ys.get(first)?)?);
        ensure!(!rise.is_nullish(), 5624903, "$derivative input must not be null or missing");
        if !run.is_truthy() {
            return Ok(Value::Null);
        }
        let slope = divide(&rise, &run)?;
        unit.map_or(Ok(slope.clone()), |unit| multiply(&slope, &unit.into()))
    });
    Ok(function.with_positions())
}

fn integral(name: &'static str, argument: &Value, site: &Site) -> Result<Function> {
    let (input, bounds, unit) = parse_calculus(name, argument, site)?;
    Ok(Function::new(input, bounds, Integral { unit, ..Integral::default() }).with_positions())
}

/// The sum of the trapezoids between neighbours.
#[derive(Clone, Default)]
struct Integral {
    unit: Option<i64>,
    area: RunningSum,
    rows: usize,
    nans: i64,
}

impl Integral {
    /// Counts a row in or out, along with the trapezoid between it and its neighbour in the window.
    fn change(&mut self, frame: &Frame, row: usize, neighbour: Option<usize>, times: i64) -> Result<()> {
        let (xs, ys) = (frame.positions, frame.inputs);
        let (x, y) = (xs.get(row)?, ys.get(row)?);
        if x.is_nan() || y.is_nan() {
            self.nans += times;
        } else if let Some(other) = neighbour
            && let (other_x, other_y) = (xs.get(other)?, ys.get(other)?)
            && !(other_x.is_nan() || other_y.is_nan())
        {
            let width = if row < other { subtract(&other_x, &x)? } else { subtract(&x, &other_x)? };
            self.area.change(&divide(&multiply(&width, &add(&y, &other_y)?)?, &2.0.into())?, times);
        }
        Ok(())
    }
}

impl Window for Integral {
    fn add(&mut self, frame: &Frame, row: usize) -> Result<()> {
        let x = &frame.positions.get(row)?;
        ensure!(
            (x.is_number() || is_date(x)) && frame.inputs.get(row)?.is_number(),
            5423900,
            "The input value of $integral window function must be a vector of 2 value, the first value must be numeric \
             or date type and the second must be numeric."
        );
        ensure!(
            self.unit.is_none() || is_date(x),
            5423901,
            "$integral with 'unit' expects the sortBy field to be a Date"
        );
        ensure!(
            self.unit.is_some() || x.is_number(),
            5423902,
            "$integral (with no 'unit') expects the sortBy field to be numeric"
        );
        self.rows += 1;
        self.change(frame, row, (self.rows > 1).then(|| row - 1), 1)
    }

    fn remove(&mut self, frame: &Frame, row: usize) -> Result<()> {
        self.rows -= 1;
        self.change(frame, row, (self.rows > 0).then_some(row + 1), -1)
    }

    fn value(&mut self, _: &Frame, _: usize, _: Range<usize>) -> Result<Value> {
        match self.unit {
            _ if self.rows == 0 => Ok(Value::Null),
            _ if self.nans > 0 => Ok(f64::NAN.into()),
            Some(unit) => divide(&self.area.total(), &unit.into()),
            None => Ok(self.area.total()),
        }
    }
}
