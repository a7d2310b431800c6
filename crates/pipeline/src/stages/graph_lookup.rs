//! `$graphLookup`: a breadth-first search through a collection.

use std::mem::take;
use std::sync::Arc;

use pulkdb_expression::{Dependencies, Expression, parse_field_path};
use pulkdb_query::{Features, Filter, Node, Predicate};
use pulkdb_value::{
    Array, Code, Collation, Context, Document, Path, Reservation, Result, Row, Value, ValueRef, array, bail,
    doc, ensure,
};

use super::attach::{Attach, Finder, Search, parse_from};
use super::expect_options;
use crate::edit::set_path;
use crate::join::{Join, JoinKey, local_values};
use crate::key_set::KeySet;
use crate::{Cursor, ParseContext, Pipeline, RowStore, Run, Stage, StageKind, cursors};

pub(super) static STAGES: &[StageKind] = &[StageKind::new("$graphLookup", parse, &[])];

struct GraphLookup {
    /// The `$match` of `restrictSearchWithMatch`, if there is one.
    foreign: Pipeline,
    start_with: Expression,
    connect_from: Path,
    connect_to: Path,
    /// Whether a document has a `connectToField`.
    has_field: Filter,
    depth_field: Option<Path>,
    max_depth: Option<i64>,
}

fn parse(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let spec = expect_options("$graphLookup", argument)?;
    ensure!(
        spec.contains("from"),
        Code::FailedToParse,
        "missing 'from' option to $graphLookup stage specification: {spec}"
    );
    let inner = context.nested(parse_from("$graphLookup", &spec.get("from"), context)?)?;
    let (mut start_with, mut max_depth, mut restriction) = (None, None, Array::new());
    for (name, value) in spec.iter() {
        match (name, &value) {
            ("from", _) | ("as" | "connectFromField" | "connectToField" | "depthField", Value::String(_)) => {
            }
            ("as" | "connectFromField" | "connectToField" | "depthField", _) => {
                bail!(40103, "expected string as argument for {name}, found: {}", value.kind())
            }
            ("startWith", _) => start_with = Some(Expression::parse(&value, &context.environment.apart())?),
            ("maxDepth", _) => max_depth = Some(parse_max_depth(&value)?),
            ("restrictSearchWithMatch", Value::Document(filter)) => {
                Filter::parse(filter, &context.environment, Features::VALIDATOR).map_err(|error| {
                    error.context("Failed to parse 'restrictSearchWithMatch' option to $graphLookup")
                })?;
                restriction = array![doc! { "$match": filter }];
            }
            ("restrictSearchWithMatch", _) => {
                bail!(40185, "restrictSearchWithMatch must be an object, found {}", value.kind())
            }
            _ => bail!(40104, "Unknown argument to $graphLookup: {name}"),
        }
    }
    let text = |name| spec.get_ref(name).as_str();
    let given =
        ["as", "connectFromField", "connectToField"].map(|name| text(name).filter(|text| !text.is_empty()));
    let (Some(start_with), [Some(output), Some(from), Some(to)]) = (start_with, given) else {
        bail!(
            40105,
            "$graphLookup requires 'from', 'as', 'startWith', 'connectFromField', and 'connectToField' to be specified."
        )
    };
    let search = GraphLookup {
        foreign: Pipeline::parse_stages(&restriction, &inner)?,
        start_with,
        connect_from: parse_field_path(from)?,
        connect_to: parse_field_path(to)?,
        has_field: Filter::new(Node::Field(to.into(), Predicate::Exists), None),
        depth_field: text("depthField").map(parse_field_path).transpose()?,
        max_depth,
    };
    Attach::stages("$graphLookup", search, parse_field_path(output)?)
}

fn parse_max_depth(value: &Value) -> Result<i64> {
    let Some(depth) = value.as_clamped_i64() else {
        bail!(40100, "maxDepth must be numeric, found type: {}", value.kind())
    };
    ensure!(depth >= 0, 40101, "maxDepth requires a nonnegative argument, found: {depth}");
    ensure!(
        value.as_f64() == Some(depth as f64),
        40102,
        "maxDepth could not be represented as a long long: {depth}"
    );
    Ok(depth)
}

impl Search for GraphLookup {
    fn start(self: Arc<Self>, run: Run) -> Result<Finder> {
        let foreign = self.foreign.without_view(run)?.unwrap_or_else(|| self.foreign.clone());
        let join = Join::new(foreign, JoinKey::Field(self.connect_to.clone()), run)?;
        Ok(Box::new(move |row, run| self.search(&join, row, run)))
    }

    fn foreign(&self) -> &Pipeline {
        &self.foreign
    }

    fn explain(&self) -> Document {
        doc! {
            "connectToField": self.connect_to.as_str(),
            "connectFromField": self.connect_from.as_str(),
            "startWith": self.start_with.to_value(),
            "depthField": self.depth_field.as_ref().map(Path::as_str),
            "maxDepth": self.max_depth,
            "restrictSearchWithMatch": self.foreign.written.first().map(|written| &written.argument),
        }
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        self.start_with.dependencies(needs);
        self.foreign.outer_dependencies(needs)
    }
}

impl GraphLookup {
    fn search(&self, join: &Join, row: &Row, run: Run) -> Result<Box<dyn Cursor>> {
        let context = &self.foreign.context;
        let (collation, mut found) = (context.environment.collation(), RowStore::new(context.memory, run));
        let (mut visited, mut frontier) = (KeySet::default(), Frontier::default());
        match self.start_with.evaluate(row, run.cx)? {
            Value::Array(values) => values.refs().try_for_each(|value| frontier.add(value, collation))?,
            Value::Missing => {}
            value => frontier.add(value.as_ref(), collation)?,
        }
        let mut depth: i64 = 0;
        while !frontier.values.is_empty() && self.max_depth.is_none_or(|deepest| depth <= deepest) {
            let (values, _reservation) = frontier.take();
            for value in values {
                run.cx.check()?;
                let mut others = join.probe(&[value.as_ref()], Vec::new(), run)?;
                cursors::for_each(&mut *others, run, |mut other| {
                    // Unlike in `$lookup`, null does not find a missing field.
                    let connects = value != Value::Null || self.has_field.matches(&other.document, run.cx)?;
                    if !connects || !visited.insert(identity(&other.document), None)? {
                        return Ok(());
                    }
                    for next in local_values(&other, &self.connect_from) {
                        frontier.add(next, collation)?;
                    }
                    if let Some(field) = &self.depth_field {
                        other.document = set_path(&other.document, field, depth);
                    }
                    found.push(other, run)
                })?;
            }
            depth += 1;
        }
        found.into_cursor()
    }
}

/// The values to look for at the next depth. Each is looked for once.
#[derive(Default)]
struct Frontier {
    values: Vec<Value>,
    bytes: usize,
    reservation: Reservation,
    met: KeySet,
}

impl Frontier {
    fn add(&mut self, value: ValueRef, collation: Option<&Collation>) -> Result<()> {
        Context::check_current()?;
        if self.met.insert(value, collation)? {
            self.values.push(value.to_value());
            // The list is copied as it grows, and the allocator keeps its earlier buffers for a while.
            self.bytes += 2 * size_of::<Value>() + value.size();
        }
        self.reservation.set(self.bytes)
    }

    fn take(&mut self) -> (Vec<Value>, Reservation) {
        self.bytes = 0;
        (take(&mut self.values), take(&mut self.reservation))
    }
}

/// What tells documents apart. Those of a view may have no `_id`.
fn identity(document: &Document) -> ValueRef<'_> {
    match document.get_ref("_id") {
        ValueRef::Missing => ValueRef::Document(document.as_ref()),
        id => id,
    }
}
