//! Window functions that depend on the order of the rows: ranks, neighbours, gaps, moving averages and scales.

use std::ops::Range;

use pulkdb_expression::Expression;
use pulkdb_value::{Code, Decimal, Document, Result, Value, arguments, bail, compare, ensure, equal};

use super::bounds::Bounds;
use super::functions::{Function, Input, Kind, Site};
use super::removable::Extreme;
use super::{Frame, Window};
use crate::numbers::{add, divide, multiply, subtract};

pub(super) static FUNCTIONS: &[Kind] = &[
    ("$rank", rank),
    ("$denseRank", rank),
    ("$documentNumber", rank),
    ("$shift", shift),
    ("$locf", locf),
    ("$linearFill", linear_fill),
    ("$expMovingAvg", exp_moving_avg),
    ("$minMaxScaler", min_max_scaler),
];

pub(super) const PARSE: Code = Code::FailedToParse;

/// A function that needs no more than to be asked about each row in turn.
#[derive(Clone)]
struct Stepwise<F>(F);

impl<F: FnMut(&Frame, usize, Range<usize>) -> Result<Value> + Send> Window for Stepwise<F> {
    fn value(&mut self, frame: &Frame, current: usize, rows: Range<usize>) -> Result<Value> {
        (self.0)(frame, current, rows)
    }
}

pub(super) fn stepwise(
    input: Input,
    bounds: Bounds,
    step: impl FnMut(&Frame, usize, Range<usize>) -> Result<Value> + Clone + Send + Sync + 'static,
) -> Function {
    Function::new(input, bounds, Stepwise(step))
}

fn rank(name: &'static str, argument: &Value, site: &Site) -> Result<Function> {
    ensure!(site.spec.len() == 1, 5371601, "Rank style window functions take no other arguments");
    ensure!(
        argument.as_document().is_some_and(Document::is_empty),
        5371603,
        "{name} must be specified with '{{}}' as the value"
    );
    let Some(pattern) = site.only_sort_key().and(site.sort_by) else {
        bail!(5371602, "{name} must be specified with a top level sortBy expression with exactly one element")
    };
    if name == "$documentNumber" {
        return Ok(stepwise(Input::Expression(Expression::constant(0)), Bounds::WHOLE, |_, current, _| {
            Ok(Value::count(current + 1))
        }));
    }
    let (dense, mut rank) = (name == "$denseRank", 0);
    let input = Input::SortKey(pattern.clone(), site.environment.collation.clone());
    Ok(stepwise(input, Bounds::WHOLE, move |frame, current, _| {
        if current == 0 || frame.inputs.get(current)? != frame.inputs.get(current - 1)? {
            rank = if dense { rank + 1 } else { current + 1 };
        }
        Ok(Value::count(rank))
    }))
}

fn shift(name: &'static str, argument: &Value, site: &Site) -> Result<Function> {
    let Some(options) = argument.as_document() else { bail!(PARSE, "Argument to $shift must be an object") };
    ensure!(options.without(&["output", "by", "default"]).is_empty(), PARSE, "Unknown argument in $shift");
    let [output, by, default] = ["output", "by", "default"].map(|name| options.get(name));
    let Some(steps) = by.as_exact_i32().or(by.is_missing().then_some(0)) else {
        bail!(PARSE, "'$shift:by' field must be an integer, but found  by: {by}")
    };
    ensure!(!output.is_missing(), PARSE, "$shift requires an 'output' expression.");
    ensure!(!by.is_missing(), PARSE, "$shift requires 'by' as an integer value.");
    let Some(default) = site.constant(&default.or_null())? else {
        bail!(PARSE, "'$shift:default' expression must yield a constant value.")
    };
    ensure!(!site.spec.contains("window"), PARSE, "$shift does not accept a 'window' field");
    let bounds = site.bounds(name)?;
    ensure!(site.sort_by.is_some(), PARSE, "'$shift' requires a sortBy");
    Ok(stepwise(Input::Expression(site.expression(&output)?), bounds, move |frame, current, _| {
        let row = current.checked_add_signed(steps as isize).filter(|row| *row < frame.inputs.len());
        let value = row.map(|row| frame.inputs.get(row)).transpose()?;
        Ok(value.filter(|value| !value.is_missing()).unwrap_or_else(|| default.clone()))
    }))
}

/// The input of a function that fills gaps.
fn filled_input(name: &str, argument: &Value, site: &Site) -> Result<Input> {
    ensure!(!site.spec.contains("window"), PARSE, "'window' field is not allowed in {name}");
    site.bounds(name)?;
    site.expression(argument).map(Input::Expression)
}

fn locf(name: &'static str, argument: &Value, site: &Site) -> Result<Function> {
    let mut last = Value::Null;
    Ok(stepwise(filled_input(name, argument, site)?, Bounds::WHOLE, move |frame, current, _| {
        let input = frame.inputs.get(current)?;
        if !input.is_nullish() {
            last = input;
        }
        Ok(last.clone())
    }))
}

fn linear_fill(name: &'static str, argument: &Value, site: &Site) -> Result<Function> {
    let input = filled_input(name, argument, site)?;
    ensure!(
        site.only_sort_key().is_some_and(|key| key.path().is_some()),
        605001,
        "$linearFill must be specified with a top level sortBy expression with exactly one element"
    );
    // The rows with values on each side of the gap.
    let (mut before, mut after) = (None, 0);
    let function = stepwise(input, Bounds::WHOLE, move |frame, current, _| {
        let (xs, ys) = (frame.positions, frame.inputs);
        check_fill_row(frame, current)?;
        let y = ys.get(current)?;
        if !y.is_nullish() {
            before = Some(current);
            return Ok(y);
        }
        after = ys.find(after.max(current), |y| !y.is_nullish())?;
        let Some(before) = before.filter(|_| after < ys.len()) else { return Ok(Value::Null) };
        let (x0, y0) = (xs.get(before)?, ys.get(before)?);
        let slope = divide(&subtract(&ys.get(after)?, &y0)?, &subtract(&xs.get(after)?, &x0)?)?;
        add(&multiply(&slope, &subtract(&xs.get(current)?, &x0)?)?, &y0)
    });
    Ok(function.with_positions())
}

fn check_fill_row(frame: &Frame, current: usize) -> Result<()> {
    let (x, y) = (&frame.positions.get(current)?, &frame.inputs.get(current)?);
    ensure!(
        y.is_nullish() || y.is_number(),
        Code::TypeMismatch,
        "Value to be filled must be numeric or nullish, but found {}",
        y.kind()
    );
    ensure!(
        x.is_number() || is_date(x),
        Code::TypeMismatch,
        "Value of the sortBy field must be numeric or a date, but found {}",
        x.kind()
    );
    if let Some(previous) = &current.checked_sub(1).map(|row| frame.positions.get(row)).transpose()? {
        ensure!(
            is_date(x) == is_date(previous),
            Code::TypeMismatch,
            "Conflicting sort value types, previously received type {}, but found {}",
            previous.kind(),
            x.kind()
        );
        ensure!(
            !equal(x, previous, None),
            6050106,
            "There can be no repeated values in the sort field in the same partition"
        );
    }
    Ok(())
}

pub(super) fn is_date(value: &Value) -> bool {
    matches!(value, Value::Date(_))
}

fn exp_moving_avg(_: &'static str, argument: &Value, site: &Site) -> Result<Function> {
    const TWO_FIELDS: &str = "$expMovingAvg sub object must have exactly two fields: An 'input' field, and either an 'N' field or an 'alpha' field";
    let Some(options) = argument.as_document().filter(|_| site.spec.len() == 1) else {
        bail!(PARSE, "$expMovingAvg must have exactly one argument that is an object")
    };
    ensure!(options.len() == 2 && options.contains("input"), PARSE, "{TWO_FIELDS}");
    ensure!(site.sort_by.is_some(), PARSE, "$expMovingAvg requires an explicit 'sortBy'");
    let alpha = match (options.get("N"), options.get("alpha")) {
        (Value::Missing, Value::Missing) => {
            bail!(PARSE, "Got unrecognized field in $expMovingAvg{TWO_FIELDS}")
        }
        (Value::Missing, alpha) => match alpha.as_decimal() {
            Some(weight) if weight > Decimal::ZERO && weight < Decimal::ONE => weight,
            Some(_) => bail!(PARSE, "'alpha' must be between 0 and 1 (exclusive), found alpha: {alpha}"),
            None => bail!(PARSE, "'alpha' must be a number"),
        },
        (n, _) => match n.as_exact_i64() {
            Some(n @ 1..) => Decimal::from(2) / (Decimal::from(n) + Decimal::ONE),
            Some(n) => bail!(PARSE, "'N' must be greater than zero. Got {n}"),
            None if n.is_number() => {
                bail!(
                    PARSE,
                    "'N' field must be an integer, but found  N: {n}. To use a non-integer, use the 'alpha' argument instead"
                )
            }
            None => bail!(PARSE, "'N' field must be an integer, but found type {}", n.kind()),
        },
    };
    let (mut average, mut saw_decimal) = (None, false);
    let input = Input::Expression(site.expression(&options.get("input"))?);
    Ok(stepwise(input, Bounds::SO_FAR, move |frame, current, _| {
        let input = frame.inputs.get(current)?;
        saw_decimal |= matches!(input, Value::Decimal(_));
        if let Some(next) = input.as_decimal() {
            average = Some(average.map_or(next, |average| next * alpha + average * (Decimal::ONE - alpha)));
        }
        Ok(if saw_decimal { average.into() } else { average.map(Decimal::to_f64).into() })
    }))
}

arguments! {
    struct Scaling { input: Value, min: Option<Value>, max: Option<Value> }
    struct ScalerSpec { scaling as "$minMaxScaler": Scaling, _window: Option<Value> }
}

fn min_max_scaler(_: &'static str, _: &Value, site: &Site) -> Result<Function> {
    let ScalerSpec { scaling: Scaling { input, min, max }, .. } = arguments::parse(site.spec, "root")?;
    let bounds = Bounds::parse(site)?;
    for (bound, side, beyond, is_beyond) in [
        (&bounds.lower, "Lower", "greater", f64::gt as fn(&f64, &f64) -> bool),
        (&bounds.upper, "Upper", "less", f64::lt),
    ] {
        if let Some(offset) =
            bound.offset().and_then(|offset| offset.as_f64()).filter(|offset| is_beyond(offset, &0.0))
        {
            bail!(
                PARSE,
                "{side} specified bound cannot be {beyond} than 0 (the current doc), as $minMaxScaler must ensure that the \
                 current document being processed is always within the configured window. {side} specified bound = {offset:.6}"
            );
        }
    }
    let end = |name: &str, value: &Value| match site.constant(value)? {
        Some(end) if end.is_number() => Ok(end),
        Some(_) => bail!(PARSE, "'{name}' argument to $minMaxScaler must be a numeric type"),
        None => bail!(PARSE, "'{name}' argument to $minMaxScaler must be a constant"),
    };
    let (min, max) = match (min, max) {
        (Some(min), Some(max)) => (end("min", &min)?, end("max", &max)?),
        (None, None) => (0.into(), 1.into()),
        _ => bail!(
            PARSE,
            "Only one of 'min' and 'max' were specified as an argument to $minMaxScaler. Neither or both must be specified"
        ),
    };
    ensure!(
        compare(&min, &max, None).is_lt(),
        PARSE,
        "the 'max' must be strictly greater than 'min', as arguments to $minMaxScaler"
    );
    let scaler = Scaler { min, max, extremes: [false, true].map(Extreme::of_numbers) };
    Ok(Function::new(Input::Expression(site.expression(&input)?), bounds, scaler))
}

#[derive(Clone)]
struct Scaler {
    min: Value,
    max: Value,
    extremes: [Extreme; 2],
}

impl Window for Scaler {
    fn add(&mut self, frame: &Frame, row: usize) -> Result<()> {
        let input = &frame.inputs.get(row)?;
        ensure!(
            input.is_number(),
            10487001,
            "'input' argument to $minMaxScaler must evaluate to a numeric type, got: {}",
            input.kind()
        );
        self.extremes.iter_mut().try_for_each(|extreme| extreme.add(frame, row))
    }

    fn remove(&mut self, frame: &Frame, row: usize) -> Result<()> {
        self.extremes.iter_mut().try_for_each(|extreme| extreme.remove(frame, row))
    }

    fn size(&self) -> usize {
        self.extremes.iter().map(Extreme::size).sum()
    }

    fn value(&mut self, frame: &Frame, current: usize, rows: Range<usize>) -> Result<Value> {
        let [least, greatest] =
            self.extremes.each_mut().map(|extreme| extreme.value(frame, current, rows.clone()));
        let (least, greatest) = (least?, greatest?);
        if equal(&least, &greatest, None) {
            return Ok(self.min.clone());
        }
        let fraction =
            divide(&subtract(&frame.inputs.get(current)?, &least)?, &subtract(&greatest, &least)?)?;
        add(&multiply(&fraction, &subtract(&self.max, &self.min)?)?, &self.min)
    }
}
