//! `$bucket` and `$bucketAuto`: groups by ranges of a value.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pulkdb_expression::{Accumulator, Dependencies, Expression};
use pulkdb_value::display::Computed;
use pulkdb_value::{
    Array, Code, Collation, Context, Document, DocumentBuilder, MAX_COMMAND_SIZE, Meta, Result, Row, Value,
    array, bail, compare, doc, ensure, key,
};

use super::granularity::Granularity;
use super::group::is_path_or_operator;
use crate::groups::Outputs;
use crate::runs::Merge;
use crate::sorter;
use crate::{Cursor, Memory, Operation, ParseContext, Run, Stage, StageKind, cursors};

pub(super) static STAGES: &[StageKind] =
    &[StageKind::new("$bucket", bucket, &[]), StageKind::new("$bucketAuto", bucket_auto, &[])];

fn default_output() -> Document {
    doc! { "count": doc! { "$sum": 1 } }
}

/// A `$group` by a `$switch` over the ranges, and a `$sort`.
fn bucket(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Some(spec) = argument.as_document() else {
        bail!(40201, "Argument to $bucket stage must be an object, but found type: {}.", argument.kind())
    };
    let constant = |value: &Value| {
        let expression = Expression::parse(value, &context.environment.clone().without_clock())?;
        expression.check_folding().map(|()| expression.as_constant().cloned())
    };
    let collation = context.environment.collation();
    let (mut group_by, mut boundaries, mut default, mut output) = (None, None, None, default_output());
    for (name, value) in spec.iter() {
        match (name, &value) {
            ("groupBy", _) if is_path_or_operator(&value) => group_by = Some(value),
            ("groupBy", _) => bail!(
                40202,
                "The $bucket 'groupBy' field must be defined as a $-prefixed path or an expression, but found: {value}."
            ),
            ("boundaries", Value::Array(listed)) => {
                boundaries = Some(parse_boundaries(listed, constant, collation)?)
            }
            ("boundaries", _) => bail!(
                40200,
                "The $bucket 'boundaries' field must be an array, but found type: {}.",
                value.kind()
            ),
            ("default", _) => match constant(&value)? {
                Some(value) => default = Some(value),
                None => bail!(
                    40195,
                    "The $bucket 'default' field must be a constant expression, but found: {value}."
                ),
            },
            ("output", Value::Document(fields)) => output = fields.clone(),
            ("output", _) => bail!(
                40196,
                "The $bucket 'output' field must be an object, but found type: {}.",
                value.kind()
            ),
            _ => bail!(40197, "Unrecognized option to $bucket: {name}."),
        }
    }
    let (Some(group_by), Some(boundaries)) = (group_by, boundaries) else {
        bail!(40198, "$bucket requires 'groupBy' and 'boundaries' to be specified.")
    };
    let within = |value: &Value| {
        compare(value, &boundaries[0], collation).is_ge()
            && compare(value, &boundaries[boundaries.len() - 1], collation).is_lt()
    };
    ensure!(
        !default.as_ref().is_some_and(within),
        40199,
        "The $bucket 'default' field must be less than the lowest boundary or greater than or equal to the highest boundary."
    );
    ensure!(
        group_by.size().saturating_mul(boundaries.len()) <= MAX_COMMAND_SIZE,
        Code::BSONObjectTooLarge,
        "$bucket has too many boundaries for the size of its 'groupBy' expression"
    );
    let literal = |value: &Value| doc! { "$const": value.clone().or_null() };
    let branches = boundaries.array_windows().map(|[lower, upper]| {
        let above = doc! { "$gte": array![group_by, literal(lower)] };
        let below = doc! { "$lt": array![group_by, literal(upper)] };
        doc! { "case": doc! { "$and": array![above, below] }, "then": literal(lower) }
    });
    let switch = doc! { "branches": branches.collect::<Array>(), "default": default.as_ref().map(literal) };
    let mut group = DocumentBuilder::new();
    group.push("_id", doc! { "$switch": switch }).append(&output);
    Ok([context.parse_stage("$group", group.finish())?, context.parse_stage("$sort", doc! { "_id": 1 })?]
        .concat())
}

/// At least two constants of one type, in order.
fn parse_boundaries(
    listed: &Array,
    constant: impl Fn(&Value) -> Result<Option<Value>>,
    collation: Option<&Collation>,
) -> Result<Vec<Value>> {
    let mut boundaries = Vec::new();
    for value in listed.iter() {
        match constant(&value)? {
            Some(boundary) => boundaries.push(boundary),
            None => bail!(
                40191,
                "The $bucket 'boundaries' field must be an array of constant values, but found value: {value}."
            ),
        }
    }
    let count = boundaries.len();
    ensure!(
        count >= 2,
        40192,
        "The $bucket 'boundaries' field must have at least 2 values, but found {count} value(s)."
    );
    for (at, [lower, upper]) in boundaries.array_windows().enumerate() {
        ensure!(
            lower.kind().rank() == upper.kind().rank(),
            40193,
            "All values in the the 'boundaries' option to $bucket must have the same type. Found conflicting types {} and {}.",
            lower.kind(),
            upper.kind()
        );
        ensure!(
            compare(lower, upper, collation).is_lt(),
            40194,
            "The 'boundaries' option to $bucket must be sorted, but elements {at} and {} are not in ascending order ({} \
             is not less than {}).",
            at + 1,
            Computed(lower),
            Computed(upper)
        );
    }
    Ok(boundaries)
}

struct BucketAuto {
    group_by: Expression,
    buckets: u64,
    granularity: Option<Granularity>,
    outputs: Outputs,
    collation: Option<Collation>,
    memory: Memory,
}

fn bucket_auto(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Some(spec) = argument.as_document() else {
        bail!(40240, "The argument to $bucketAuto must be an object, but found type: {}", argument.kind())
    };
    let environment = &context.environment;
    let (mut group_by, mut buckets, mut granularity, mut output) = (None, None, None, Document::new());
    for (name, value) in spec.iter() {
        let kind = value.kind();
        match (name, &value) {
            ("groupBy", _) if is_path_or_operator(&value) => {
                group_by = Some(Expression::parse(&value, environment)?)
            }
            ("groupBy", _) => bail!(
                40239,
                "The $bucketAuto 'groupBy' field must be defined as a $-prefixed path or an expression object, but found: {value}"
            ),
            ("buckets", _) if !value.is_number() => {
                bail!(
                    40241,
                    "The $bucketAuto 'buckets' field must be a numeric value, but found type: {kind}"
                )
            }
            ("buckets", _) => match value.as_exact_i32() {
                Some(count) => buckets = Some(count),
                None => bail!(
                    40242,
                    "The $bucketAuto 'buckets' field must be representable as a 32-bit integer, but found {}",
                    Computed(value.as_f64())
                ),
            },
            ("output", Value::Document(fields)) => output = fields.clone(),
            ("output", _) => {
                bail!(40244, "The $bucketAuto 'output' field must be an object, but found type: {kind}")
            }
            ("granularity", Value::String(name)) => granularity = Some(Granularity::parse(name)?),
            ("granularity", _) => {
                bail!(40261, "The $bucketAuto 'granularity' field must be a string, but found type: {kind}")
            }
            _ => bail!(40245, "Unrecognized option to $bucketAuto: {name}"),
        }
    }
    let mut outputs = Outputs::default();
    for (name, value) in if output.is_empty() { default_output() } else { output }.iter() {
        outputs.push(name, &value, environment)?;
    }
    let (Some(group_by), Some(buckets)) = (group_by, buckets) else {
        bail!(40246, "$bucketAuto requires 'groupBy' and 'buckets' to be specified")
    };
    ensure!(
        buckets > 0,
        40243,
        "The $bucketAuto 'buckets' field must be greater than 0, but found: {buckets}"
    );
    let (collation, memory) = (environment.collation.clone(), context.memory);
    Stage::only(
        "$bucketAuto",
        BucketAuto { group_by, buckets: buckets as u64, granularity, outputs, collation, memory },
    )
}

/// The field that holds a sorted row's value. Its others are the accumulators' inputs.
const VALUE: &str = "";

impl Operation for BucketAuto {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        Ok(cursors::deferred(move |run| {
            let count = AtomicU64::new(0);
            let mut sorted = sorter::sort(input, run, None, self.memory, |row, key| {
                let value = self.group_by.evaluate(row, run.cx)?.or_null();
                self.granularity.iter().try_for_each(|_| Granularity::check(&value))?;
                key::encode(&value, self.collation.as_ref(), key);
                *row = self.outputs.inputs(VALUE, &value, row, run.cx)?.into();
                count.fetch_add(1, Relaxed);
                Ok(())
            })?;
            let size = (count.into_inner() as f64 / self.buckets as f64).round() as u64;
            let mut filling = Filling {
                next: sorted.next()?,
                sorted,
                size,
                left: self.buckets,
                last_max: None,
                stage: self,
            };
            Ok(cursors::produce(move |run| filling.next_bucket(run.cx)))
        }))
    }

    fn explain(&self) -> Value {
        let shown = doc! {
            "groupBy": self.group_by.to_value(),
            "buckets": self.buckets as i32,
            "granularity": self.granularity.map(Granularity::name),
            "output": self.outputs.explain(),
        };
        shown.into()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        self.group_by.dependencies(needs);
        self.outputs.dependencies(needs);
        Some(())
    }

    fn replaces_document(&self) -> bool {
        true
    }

    fn update_meta(&self, available: &mut Vec<Meta>) {
        available.clear();
    }
}

struct Filling {
    stage: Arc<BucketAuto>,
    sorted: Merge,
    next: Option<Row>,
    /// How many rows a bucket should have.
    size: u64,
    /// How many buckets may still be made.
    left: u64,
    last_max: Option<Value>,
}

impl Filling {
    fn peek(&self) -> Option<Value> {
        self.next.as_ref().map(|row| row.document.get(VALUE))
    }

    /// Adds the next row to a bucket, and returns its value.
    fn take(&mut self, states: &mut [Box<dyn Accumulator>], cx: &Context) -> Result<Value> {
        cx.check()?;
        let row = std::mem::replace(&mut self.next, self.sorted.next()?).unwrap_or_default();
        self.stage.outputs.add_inputs(&row.document, states, cx)?;
        Ok(row.document.get(VALUE))
    }

    fn next_bucket(&mut self, cx: &Context) -> Result<Option<Row>> {
        let (Some(first), stage) = (self.peek(), self.stage.clone()) else { return Ok(None) };
        let mut states = stage.outputs.start(&Value::Missing, cx)?;
        self.left -= 1;
        let (mut greatest, mut taken) = (self.take(&mut states, cx)?, 1);
        while self.next.is_some() && (taken < self.size || self.left == 0) {
            (greatest, taken) = (self.take(&mut states, cx)?, taken + 1);
        }
        // Equal values stay together, and so do those under the rounded boundary.
        let rounded = stage.granularity.map(|granularity| granularity.round_up(&greatest)).transpose()?;
        let belongs = |value: Value| {
            compare(&value, &greatest, stage.collation.as_ref()).is_eq()
                || rounded.as_ref().is_some_and(|rounded| compare(&value, rounded, None).is_lt())
        };
        while self.peek().is_some_and(belongs) {
            self.take(&mut states, cx)?;
        }
        let (min, max) = match (stage.granularity.zip(rounded), self.peek()) {
            (None, next) => (first, next.unwrap_or(greatest)),
            (Some((granularity, rounded)), next) => (
                self.last_max.take().map_or_else(|| granularity.round_down(&first), Ok)?,
                // Zero rounds to itself, which would leave the bucket no width.
                next.filter(|_| !rounded.is_truthy())
                    .map_or(Ok(rounded), |next| granularity.round_down(&next))?,
            ),
        };
        let bucket = stage.outputs.finish(&doc! { "min": min, "max": max }.into(), &states, cx);
        self.last_max = Some(max);
        bucket.map(Some)
    }
}
