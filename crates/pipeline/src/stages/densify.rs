//! `$densify`: documents for the values that a sequence skips.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use pulkdb_expression::{
    Dependencies, SortPattern, TimeUnit, Zone, check_nesting, date_add, parse_field_path,
};
use pulkdb_value::{
    Charge, Collation, Document, Path, Result, Row, Str, Type, Value, arguments, bail, compare, ensure, key,
};

use super::{SortStage, expect_spec};
use crate::cursors::{self, Expansion};
use crate::edit::set_path;
use crate::numbers::add;
use crate::{Cursor, Flow, Operation, ParseContext, Run, Sink, Stage, StageKind};

pub(super) static STAGES: &[StageKind] = &[StageKind::new("$densify", parse, &[])];

const MAX_GENERATED: usize = 500_000;

arguments! {
    struct Options { field: Str, partition_by_fields: Option<Vec<Str>>, range: RangeOptions }
    struct RangeOptions { bounds: Value, step: Value, unit: Option<Str> }
}

enum Bounds {
    /// From the least value of all to the greatest.
    Full,
    /// From each partition's least value to its greatest.
    Partition,
    /// From the first up to, but not including, the second.
    Explicit(Value, Value),
}

struct Densify {
    field: Path,
    partition_by: Vec<Path>,
    bounds: Bounds,
    step: Value,
    unit: Option<TimeUnit>,
    collation: Option<Collation>,
    written: Value,
}

fn parse(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Options { field, partition_by_fields, range } =
        arguments::parse(expect_spec("The $densify", argument)?, "$densify")?;
    let RangeOptions { bounds, step, unit } = range;
    if !step.is_number() {
        return Err(arguments::wrong_type(
            "$densify.range.step",
            step,
            &[Type::Decimal, Type::Int, Type::Long, Type::Double],
        ));
    }
    ensure!(
        compare(&step, 0, None).is_gt(),
        5733401,
        "The step parameter in a range statement must be a strictly positive numeric value"
    );
    ensure!(
        unit.is_none() || step.as_exact_i64().is_some(),
        6586400,
        "The step parameter in a range statement must be a whole number when densifying a date range"
    );
    let unit = unit.map(|unit| TimeUnit::parse(&unit)).transpose()?;
    let bounds = parse_bounds(&bounds, &step, unit.is_some())?;
    let field = parse_field_path(&field)?;
    let partition_by = partition_by_fields
        .iter()
        .flatten()
        .map(|path| parse_field_path(path))
        .collect::<Result<Vec<_>>>()?;
    for path in &partition_by {
        ensure!(
            !field.contains(path),
            8993000,
            "partitionByFields '{path}' cannot include field '{field}' that is being densified."
        );
        ensure!(
            !path.contains(&field),
            9554500,
            "field '{field}' that is being densified cannot include partitionByFields '{path}'."
        );
    }
    ensure!(
        !matches!(bounds, Bounds::Partition) || !partition_by.is_empty(),
        5733408,
        "One cannot specify the bounds as 'partition' without specifying a non-empty array of partitionByFields. You may \
         have meant to specify 'full' bounds."
    );
    let leading = partition_by.iter().filter(|_| !matches!(bounds, Bounds::Full));
    let order: IndexMap<_, _, RandomState> = leading.chain([&field]).map(|path| (path.as_str(), 1)).collect();
    let sort = SortStage::stage(SortPattern::parse(&order.into_iter().collect())?, context);
    let collation = context.environment.collation.clone();
    Ok(vec![
        sort,
        Stage::new(
            "$densify",
            Densify { field, partition_by, bounds, step, unit, collation, written: argument.clone() },
        ),
    ])
}

fn parse_bounds(bounds: &Value, step: &Value, has_unit: bool) -> Result<Bounds> {
    let pair = match bounds {
        Value::String(name) if *name == "full" => return Ok(Bounds::Full),
        Value::String(name) if *name == "partition" => return Ok(Bounds::Partition),
        Value::String(_) => bail!(5946802, "Bounds string must either be 'full' or 'partition'"),
        Value::Array(pair) => <[Value; 2]>::try_from(pair.to_vec()),
        _ => bail!(
            5733404,
            "The bounds in a range statement must be the string 'full', 'partition', or an ascending array of two numbers or two dates"
        ),
    };
    let Ok([lower, upper]) = pair else {
        bail!(5733403, "A bounding array in a range statement must have exactly two elements")
    };
    ensure!(
        compare(&lower, &upper, None).is_le(),
        5733402,
        "A bounding array must be an ascending array of either two dates or two numbers"
    );
    const ALIKE: &str = "A bounding array must contain either both dates or both numeric types";
    if lower.is_number() {
        ensure!(!has_unit, 5733409, "Numeric bounds may not have unit parameter");
        ensure!(upper.is_number(), 5733406, "{ALIKE}");
        ensure!(
            lower.kind() == upper.kind() && lower.kind() == step.kind(),
            5876900,
            "Upper bound, lower bound, and step must all have the same type"
        );
    } else {
        ensure!(lower.kind() == Type::Date, 5946800, "Explicit bounds must be numeric or dates");
        ensure!(upper.kind() == Type::Date, 5733405, "{ALIKE}");
        ensure!(has_unit, 5733410, "A bounding array of dates must specify a unit");
    }
    Ok(Bounds::Explicit(lower, upper))
}

impl Densify {
    fn after(&self, value: &Value) -> Result<Value> {
        match (value, self.unit, self.step.as_exact_i64()) {
            (Value::Date(date), Some(unit), Some(step)) => {
                date_add(*date, unit, step, &Zone::UTC).map(Value::Date)
            }
            _ => add(value, &self.step),
        }
    }

    /// The row's value, unless it has none.
    fn value_of(&self, row: &Row) -> Result<Option<Value>> {
        let value = self.field.get(row.document.as_ref());
        match (value.kind(), self.unit) {
            _ if value.is_nullish() => Ok(None),
            (Type::Date, None) => bail!(
                6053600,
                "Encountered date densify value in collection when step does not have a date unit."
            ),
            (Type::Date, Some(_)) => Ok(Some(value.to_value())),
            _ if !value.is_number() => bail!(5733201, "Densify field type must be numeric or a date"),
            (_, Some(_)) => {
                bail!(6053600, "Encountered numeric densify value in collection when step has a date unit.")
            }
            (_, None) => Ok(Some(value.to_value())),
        }
    }
}

impl Operation for Densify {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        let mut sequences = IndexMap::default();
        // Explicit bounds are filled even if no row has a value, unless that leaves no partition to fill.
        if let (Bounds::Explicit(lower, _), []) = (&self.bounds, &self.partition_by[..]) {
            sequences.insert(Vec::new(), Sequence { template: Document::new(), next: lower.clone() });
        }
        Ok(cursors::expand(
            input,
            Densifying {
                stage: self,
                sequences,
                extent: None,
                ready: VecDeque::new(),
                generated: 0,
                held: 0,
                charge: Charge::default(),
            },
        ))
    }

    fn explain(&self) -> Value {
        self.written.clone()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        self.partition_by.iter().chain([&self.field]).for_each(|path| needs.add_field(path));
        Some(())
    }
}

/// How far one partition has been filled.
struct Sequence {
    /// The partition's fields.
    template: Document,
    next: Value,
}

/// Something to hand over.
enum Ready {
    Row(Row),
    /// The documents of a sequence up to a value, and whether that is included.
    Gap(Sequence, Value, bool),
}

struct Densifying {
    stage: Arc<Densify>,
    /// The unfinished partitions. Only `full` bounds, whose input is not sorted by partition, have several.
    sequences: IndexMap<Vec<u8>, Sequence, RandomState>,
    /// The first and the latest value.
    extent: Option<(Value, Value)>,
    ready: VecDeque<Ready>,
    generated: usize,
    /// About how many bytes `sequences` takes.
    held: usize,
    charge: Charge,
}

impl Densifying {
    /// Steps a sequence up to `end`, and queues the documents for the steps.
    fn advance(&mut self, place: usize, end: &Value, inclusive: bool, run: Run) -> Result<()> {
        let sequence = &mut self.sequences[place];
        let start = Sequence { template: sequence.template.clone(), next: sequence.next.clone() };
        while is_before(&sequence.next, end, inclusive) {
            run.cx.check()?;
            self.generated += 1;
            ensure!(
                self.generated <= MAX_GENERATED,
                5897900,
                "Generated {} documents in $densify, which is over the limit of {MAX_GENERATED}. Increase the \
                 'internalQueryMaxAllowedDensifyDocs' parameter to allow more generated documents",
                self.generated
            );
            sequence.next = self.stage.after(&sequence.next)?;
        }
        self.ready.push_back(Ready::Gap(start, end.clone(), inclusive));
        Ok(())
    }
}

fn is_before(value: &Value, end: &Value, inclusive: bool) -> bool {
    let order = compare(value, end, None);
    order.is_lt() || (inclusive && order.is_eq())
}

impl Expansion for Densifying {
    fn accept(&mut self, row: Row, run: Run) -> Result<()> {
        let stage = self.stage.clone();
        if let Some(value) = stage.value_of(&row)? {
            let parts = stage.partition_by.iter().map(|path| (path, path.get(row.document.as_ref())));
            let mut key = Vec::new();
            for (_, part) in parts.clone() {
                check_nesting("$densify", key.len(), part)?;
                key::encode(part, stage.collation.as_ref(), &mut key);
            }
            let least = self.extent.take().map_or(value.clone(), |(least, _)| least);
            let is_new = !self.sequences.contains_key(&key);
            if is_new {
                let (next, one_at_a_time) = match &stage.bounds {
                    Bounds::Full => (least.clone(), false),
                    Bounds::Partition => (value.clone(), true),
                    Bounds::Explicit(lower, _) => (lower.clone(), true),
                };
                if one_at_a_time {
                    self.end(run)?;
                }
                self.held += 2 * key.len() + size_of::<Sequence>();
                self.charge.set(self.held)?;
                self.sequences.insert(key.clone(), Sequence { template: Document::new(), next });
            }
            // Under a collation, the gap before a row spells its partition as that row does.
            if let Some(sequence) =
                self.sequences.get_mut(&key).filter(|_| is_new || stage.collation.is_some())
            {
                for (path, part) in parts.filter(|(_, part)| !part.is_missing()) {
                    run.cx.check()?;
                    sequence.template = set_path(&sequence.template, path, part);
                }
            }
            let place = self.sequences.get_index_of(&key).unwrap_or(0);
            let end = match &stage.bounds {
                Bounds::Explicit(_, upper) if is_before(upper, &value, false) => upper,
                _ => &value,
            };
            // As in mongod, a partition that starts less than a step late gets its first document later.
            if !(is_new
                && matches!(stage.bounds, Bounds::Full)
                && is_before(end, &stage.after(&least)?, false))
            {
                self.advance(place, end, false, run)?;
            }
            let next = &mut self.sequences[place].next;
            if compare(&*next, &value, None).is_eq() {
                *next = stage.after(&value)?;
            }
            self.extent = Some((least, value));
        }
        self.ready.push_back(Ready::Row(row));
        Ok(())
    }

    fn end(&mut self, run: Run) -> Result<()> {
        let end = match (&self.stage.bounds, &self.extent) {
            (Bounds::Explicit(_, upper), _) => Some((upper.clone(), false)),
            (Bounds::Full, Some((_, greatest))) => Some((greatest.clone(), true)),
            _ => None,
        };
        if let Some((end, inclusive)) = end {
            (0..self.sequences.len()).try_for_each(|place| self.advance(place, &end, inclusive, run))?;
        }
        self.sequences.clear();
        self.held = 0;
        Ok(())
    }

    fn drain(&mut self, run: Run, sink: Sink) -> Result<Flow> {
        while let Some(ready) = self.ready.pop_front() {
            run.cx.check()?;
            let row = match ready {
                Ready::Row(row) => row,
                Ready::Gap(sequence, end, inclusive) if !is_before(&sequence.next, &end, inclusive) => {
                    continue;
                }
                Ready::Gap(mut sequence, end, inclusive) => {
                    let document = set_path(&sequence.template, &self.stage.field, &sequence.next);
                    sequence.next = self.stage.after(&sequence.next)?;
                    self.ready.push_front(Ready::Gap(sequence, end, inclusive));
                    document.into()
                }
            };
            if sink(row)? == Flow::Stop {
                return Ok(Flow::Stop);
            }
        }
        Ok(Flow::Continue)
    }
}
