//! `$setWindowFields`, and `$fill`, which is shorthand for it.
//!
//! Rows are sorted and taken a partition at a time. Each output's input is evaluated once for each
//! row; its window then slides over those values, so a row is added once and removed once.

mod bounds;
mod calculus;
mod columns;
mod fill;
mod functions;
mod removable;
mod series;
mod statistics;

use std::ops::Range;
use std::sync::Arc;

use pulkdb_expression::{Dependencies, Expression, SortPattern, parse_field_path};
use pulkdb_value::{
    Charge, Code, Collation, Context, Document, Path, Reservation, Result, Row, Value, ValueRef, arguments,
    bail, doc, ensure, key,
};

use self::columns::{Column, Columns};
pub use self::functions::window_function_names;
use self::functions::{Function, Site};
use super::{SortStage, expect_spec};
use crate::cursors::{self, Expansion};
use crate::edit::add_field;
use crate::{Cursor, Flow, Memory, Operation, ParseContext, RowStore, Run, Sink, Stage, StageKind, sorter};

pub(super) static STAGES: &[StageKind] =
    &[StageKind::new("$setWindowFields", parse, &[]), StageKind::new("$fill", fill::parse, &[])];

/// One output's view of a partition.
struct Frame<'a> {
    inputs: Column<'a>,
    /// Each row's `sortBy` field, if some output needs it.
    positions: Column<'a>,
    cx: &'a Context,
}

/// The state of one output in one partition. Rows are added and removed in order.
trait Window: Send {
    fn add(&mut self, _frame: &Frame, _row: usize) -> Result<()> {
        Ok(())
    }

    fn remove(&mut self, _frame: &Frame, _row: usize) -> Result<()> {
        Ok(())
    }

    /// About how many bytes it holds, if that grows with the window.
    fn size(&self) -> usize {
        0
    }

    /// The output for the row `current`, whose window is `rows`.
    fn value(&mut self, frame: &Frame, current: usize, rows: Range<usize>) -> Result<Value>;
}

arguments! {
    struct Options { partition_by: Option<Value>, sort_by: Option<Document>, output: Document }
}

struct SetWindowFields {
    partition_by: Option<Expression>,
    sort_by: SortPattern,
    /// The `sortBy` field, if some output needs it.
    position: Option<Expression>,
    outputs: Vec<(Path, Function)>,
    written_output: Document,
    collation: Option<Collation>,
    memory: Memory,
}

fn check_partition(value: ValueRef) -> Result<()> {
    ensure!(
        value.as_array().is_none(),
        Code::TypeMismatch,
        "An expression used to partition cannot evaluate to value of type array"
    );
    Ok(())
}

fn parse(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let options: Options =
        arguments::parse(expect_spec("the $setWindowFields", argument)?, "$setWindowFields")?;
    let environment = &context.environment;
    let partition_by =
        options.partition_by.map(|value| Expression::parse(&value, environment)).transpose()?;
    let sort_by = options.sort_by.as_ref().map(SortPattern::parse).transpose()?;
    let mut outputs = Vec::new();
    for (name, spec) in options.output.iter() {
        let Value::Document(spec) = spec else {
            bail!(Code::FailedToParse, "The field '{name}' must be an object")
        };
        let function = Function::parse(&Site { spec: &spec, sort_by: sort_by.as_ref(), environment })?;
        outputs.push((parse_field_path(name)?, function));
    }
    let mut paths: Vec<Vec<&str>> = outputs.iter().map(|(path, _)| path.parts().collect()).collect();
    paths.sort();
    ensure!(
        paths.array_windows().all(|[earlier, later]| !later.starts_with(earlier)),
        6307900,
        "$setWindowFields 'output' specification contains two conflicting paths"
    );
    partition_by
        .iter()
        .filter_map(Expression::as_constant)
        .try_for_each(|value| check_partition(value.as_ref()))?;
    let partition_by = partition_by.filter(|expression| expression.as_constant().is_none());
    let sort_by = sort_by.unwrap_or_default();
    // Without partitions the sort is a stage of its own, which an index may serve.
    let sort =
        (partition_by.is_none() && !sort_by.is_empty()).then(|| SortStage::stage(sort_by.clone(), context));
    let position = sort_by.keys.first().and_then(|key| key.path()).cloned().map(Expression::field);
    let stage = SetWindowFields {
        position: position.filter(|_| outputs.iter().any(|(_, function)| function.needs_positions())),
        partition_by,
        sort_by,
        outputs,
        written_output: options.output,
        collation: environment.collation.clone(),
        memory: context.memory,
    };
    Ok(sort.into_iter().chain([Stage::new("$setWindowFields", stage)]).collect())
}

impl SetWindowFields {
    /// Writes the key of a row's partition. Missing and null are one partition.
    fn partition_key(&self, row: &Row, key: &mut Vec<u8>, cx: &Context) -> Result<()> {
        if let Some(expression) = &self.partition_by {
            let mut slot = Value::Missing;
            let value = expression.evaluate_ref(row, cx, &mut slot)?;
            check_partition(value)?;
            key::encode(
                if value.is_missing() { ValueRef::Null } else { value },
                self.collation.as_ref(),
                key,
            );
        }
        Ok(())
    }
}

impl Operation for SetWindowFields {
    fn open(self: Arc<Self>, mut input: Box<dyn Cursor>, run: Run) -> Result<Box<dyn Cursor>> {
        if self.partition_by.is_some() {
            let stage = self.clone();
            input = cursors::deferred(move |run| {
                let sorted = sorter::sort(input, run, None, stage.memory, |row, key| {
                    stage.partition_key(row, key, run.cx)?;
                    stage.sort_by.append_key(row, stage.collation.as_ref(), key)
                });
                Ok(sorted?.into_cursor(None))
            });
        }
        let (filling, (key, next_key, inputs)) = (Partition::new(&self, run), Default::default());
        Ok(cursors::expand(input, Partitions { stage: self, filling, key, next_key, inputs, ready: None }))
    }

    fn explain(&self) -> Value {
        let shown = doc! {
            "partitionBy": self.partition_by.as_ref().map(Expression::to_value),
            "sortBy": (!self.sort_by.is_empty()).then(|| self.sort_by.to_document()),
            "output": self.written_output,
        };
        shown.into()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        self.partition_by.iter().for_each(|expression| expression.dependencies(needs));
        self.sort_by.dependencies(needs);
        for (path, function) in &self.outputs {
            function.dependencies(needs);
            // What is on the way to the output decides its shape.
            if path.depth() > 1 {
                needs.add_field(&path.part(0).into());
            }
        }
        Some(())
    }
}

struct Partition {
    rows: RowStore,
    /// One for each output, and then the positions.
    columns: Columns,
}

impl Partition {
    fn new(stage: &SetWindowFields, run: Run) -> Self {
        let width = stage.outputs.len() + usize::from(stage.position.is_some());
        Self { rows: RowStore::new(stage.memory, run), columns: Columns::new(width, stage.memory.room(run)) }
    }
}

/// A whole partition on its way out.
struct Ready {
    partition: Partition,
    /// Each output's state, the rows that are in it, and its memory.
    windows: Vec<(Box<dyn Window>, Range<usize>, Reservation)>,
    current: usize,
}

struct Partitions {
    stage: Arc<SetWindowFields>,
    filling: Partition,
    key: Vec<u8>,
    next_key: Vec<u8>,
    /// Those of the row being accepted.
    inputs: Vec<Value>,
    ready: Option<Ready>,
}

impl Expansion for Partitions {
    fn accept(&mut self, row: Row, run: Run) -> Result<()> {
        self.next_key.clear();
        self.stage.partition_key(&row, &mut self.next_key, run.cx)?;
        if self.next_key != self.key {
            std::mem::swap(&mut self.key, &mut self.next_key);
            self.end(run)?;
        }
        for (_, function) in &self.stage.outputs {
            self.inputs.push_mut(function.input(&row, run.cx)?).charge(Charge::LARGE)?;
        }
        if let Some(position) = &self.stage.position {
            self.inputs.push(position.evaluate(&row, run.cx)?);
        }
        self.filling.columns.push(&self.inputs, run)?;
        self.inputs.clear();
        self.filling.rows.push(row, run)
    }

    fn end(&mut self, run: Run) -> Result<()> {
        let mut partition = std::mem::replace(&mut self.filling, Partition::new(&self.stage, run));
        partition.rows.flush()?;
        partition.columns.flush()?;
        let start =
            |(_, function): &(_, Function)| Ok((function.start(run.cx)?, 0..0, Reservation::default()));
        let windows = self.stage.outputs.iter().map(start);
        self.ready = Some(Ready { partition, windows: windows.collect::<Result<_>>()?, current: 0 });
        Ok(())
    }

    fn drain(&mut self, run: Run, sink: Sink) -> Result<Flow> {
        while let Some(ready) =
            self.ready.as_mut().filter(|ready| ready.current < ready.partition.rows.count())
        {
            run.cx.check()?;
            if sink(ready.next(&self.stage, run.cx)?)? == Flow::Stop {
                return Ok(Flow::Stop);
            }
        }
        self.ready = None;
        Ok(Flow::Continue)
    }
}

impl Ready {
    fn next(&mut self, stage: &SetWindowFields, cx: &Context) -> Result<Row> {
        let Self { partition, windows, current } = self;
        let mut row = partition.rows.get(*current)?;
        let positions = partition.columns.column(stage.outputs.len());
        for (at, ((path, function), (window, held, reservation))) in
            stage.outputs.iter().zip(windows).enumerate()
        {
            let frame = Frame { inputs: partition.columns.column(at), positions, cx };
            let wanted = function.bounds.around(&frame, *current, held.clone())?;
            for entering in held.end..wanted.end {
                cx.check()?;
                window.add(&frame, entering)?;
                reservation.set(window.size())?;
            }
            (held.start..wanted.start).try_for_each(|leaving| window.remove(&frame, leaving))?;
            *held = wanted.clone();
            cx.check()?;
            row.document =
                add_field(&row.document, path, window.value(&frame, *current, wanted)?.or_null().as_ref())?;
        }
        *current += 1;
        Ok(row)
    }
}
