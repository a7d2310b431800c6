//! Accumulators. Each serves `$group`, `$bucket`, windows and, where it has one, its expression form.

use pulkdb_value::{Collation, Context, Document, Result, Row, Value, ValueRef, bail, doc, ensure, error};

use crate::operator::Prepared;
use crate::slot_based::BAD_N;
use crate::{Dependencies, Environment, Expression, SortPattern, Variable};

mod collect;
pub(crate) mod expression_forms;
mod javascript;
mod numeric;
pub(crate) mod percentile;
mod pick;
mod ranked;

pub use numeric::Sum;
pub use percentile::Percentiles;
pub use pick::parse_n;

static FAMILIES: &[&[Kind]] = &[
    javascript::ACCUMULATORS,
    numeric::ACCUMULATORS,
    pick::ACCUMULATORS,
    ranked::ACCUMULATORS,
    collect::ACCUMULATORS,
    percentile::ACCUMULATORS,
];

/// The running state of one accumulator in one group. It copies whatever it keeps, so it holds on to no row.
pub trait Accumulator: Send {
    /// Adds what [`AccumulatorSpec::input`] made of a row.
    fn add(&mut self, input: ValueRef, cx: &Context) -> Result<()>;

    /// Evaluates the input and adds it.
    fn add_row(&mut self, spec: &AccumulatorSpec, row: &Row, cx: &Context) -> Result<()> {
        self.add(spec.operands.input.evaluate_ref(row, cx, &mut Value::Missing)?, cx)
    }

    /// [`Accumulator::add_row`], which also says by how much [`Accumulator::size`] changed. A state of a fixed
    /// size pays nothing for that.
    fn grow(&mut self, spec: &AccumulatorSpec, row: &Row, cx: &Context) -> Result<isize> {
        let before = self.size();
        self.add_row(spec, row, cx)?;
        Ok(self.size().wrapping_sub(before).cast_signed())
    }

    /// The state as a value, to be spilled or handed to another thread. It may be missing.
    fn partial(&self, cx: &Context) -> Result<Value> {
        self.finish(cx)
    }

    /// Takes in the partial state of rows that come after those added so far.
    fn merge(&mut self, partial: ValueRef, cx: &Context) -> Result<()>;

    /// About how many bytes it holds.
    fn size(&self) -> usize {
        size_of_val(self)
    }

    /// The answer so far; missing where `$group` reports null and a window reports nothing.
    fn finish(&self, cx: &Context) -> Result<Value>;
}

/// A row of the accumulator table.
pub(crate) struct Kind {
    name: &'static str,
    parse: Parse,
    start: Start,
}

type Parse = fn(&'static str, &Value, &Environment) -> Result<AccumulatorOperands>;
/// Is given the value of the initializer.
type Start = fn(&AccumulatorSpec, Value, &Context) -> Result<Box<dyn Accumulator>>;

impl Kind {
    /// An accumulator whose argument is one expression.
    pub const fn unary(name: &'static str, start: Start) -> Self {
        Self::new(
            name,
            |_, argument, environment| Ok(Expression::parse(argument, environment)?.into()),
            start,
        )
    }

    pub const fn new(name: &'static str, parse: Parse, start: Start) -> Self {
        Self { name, parse, start }
    }
}

#[derive(Clone)]
pub(crate) struct AccumulatorOperands {
    /// Evaluated on each row.
    pub input: Expression,
    /// Evaluated on the group's key, once for each group: `n`, for one.
    pub initializer: Option<Expression>,
    pub sort_by: Option<SortPattern>,
    pub prepared: Option<Prepared>,
}

impl From<Expression> for AccumulatorOperands {
    fn from(input: Expression) -> Self {
        Self { input, initializer: None, sort_by: None, prepared: None }
    }
}

/// A parsed accumulator such as `{$sum: "$qty"}`.
#[derive(Clone)]
pub struct AccumulatorSpec {
    kind: &'static Kind,
    pub(crate) operands: AccumulatorOperands,
    /// Whether it has the habits of mongod's slot-based engine.
    pub(crate) slot_based: bool,
    collation: Option<Collation>,
    source: Value,
}

/// Every accumulator, in no order.
pub fn accumulator_names() -> impl Iterator<Item = &'static str> {
    kinds().map(|kind| kind.name)
}

fn kinds() -> impl Iterator<Item = &'static Kind> {
    FAMILIES.iter().copied().flatten()
}

impl AccumulatorSpec {
    pub fn parse(name: &str, argument: &Value, environment: &Environment) -> Result<Self> {
        ensure!(argument.as_array().is_none(), 40237, "The {name} accumulator is a unary operator");
        Self::parse_for_window(name, argument, environment)
    }

    /// As a window function, an accumulator can take an array literal.
    pub fn parse_for_window(name: &str, argument: &Value, environment: &Environment) -> Result<Self> {
        let Some(kind) = kinds().find(|kind| kind.name == name) else {
            bail!(15952, "unknown group operator '{name}'")
        };
        let operands = (kind.parse)(kind.name, argument, environment)?;
        Ok(Self {
            kind,
            operands,
            slot_based: false,
            collation: environment.collation.clone(),
            source: argument.clone(),
        })
    }

    pub fn name(&self) -> &'static str {
        self.kind.name
    }

    /// What is evaluated on each row; for `$top` and its kin, the `output`.
    pub fn expression(&self) -> &Expression {
        &self.operands.input
    }

    /// The `n` of the accumulators that have one.
    pub fn initializer(&self) -> Option<&Expression> {
        self.operands.initializer.as_ref()
    }

    pub fn sort_by(&self) -> Option<&SortPattern> {
        self.operands.sort_by.as_ref()
    }

    pub fn collation(&self) -> Option<&Collation> {
        self.collation.as_ref()
    }

    /// The ranks of a `$percentile` or a `$median`.
    pub fn percentiles(&self) -> Option<&Percentiles> {
        self.prepared()
    }

    fn n(&self, given: &Value) -> Result<usize> {
        parse_n(given).map_err(|error| if self.slot_based { error!(7548607, "{BAD_N}") } else { error })
    }

    pub(crate) fn prepared<T: 'static>(&self) -> Option<&T> {
        self.operands.prepared.as_deref()?.downcast_ref()
    }

    /// The state for a new group. The initializer can read the fields of a `key` that is a document.
    pub fn start(&self, key: &Value, cx: &Context) -> Result<Box<dyn Accumulator>> {
        let initial = match self.initializer() {
            Some(initializer) => {
                initializer.evaluate(&key.as_document().cloned().unwrap_or_default().into(), cx)?
            }
            None => Value::Missing,
        };
        (self.kind.start)(self, initial, cx)
    }

    /// What [`Accumulator::add`] takes for this row. With a `sortBy`, it is `[sort key as binary, output]`.
    pub fn input(&self, row: &Row, cx: &Context) -> Result<Value> {
        let value = self.operands.input.evaluate(row, cx)?;
        let Some(pattern) = self.sort_by() else { return Ok(value) };
        let mut key = Vec::new();
        pattern.append_key(row, self.collation(), &mut key)?;
        Ok(ranked::keyed(&key, value.as_ref()).into())
    }

    pub fn dependencies(&self, needs: &mut Dependencies) {
        self.operands.input.dependencies(needs);
        self.sort_by().inspect(|pattern| pattern.dependencies(needs));
        if let Some(initializer) = self.initializer() {
            // Its paths lead into the group's key, not into the row.
            let mut inner = Dependencies::default();
            initializer.dependencies(&mut inner);
            needs.variables.extend(inner.variables);
            needs.random |= inner.random;
        }
    }

    pub fn bind(&self, variables: &[(Variable, Value)]) -> Result<Self> {
        let mut bound = self.clone();
        bound.operands.input = self.operands.input.bind(variables)?;
        bound.operands.initializer =
            self.initializer().map(|initializer| initializer.bind(variables)).transpose()?;
        Ok(bound)
    }

    /// The accumulator as `explain` shows it.
    pub fn to_value(&self) -> Value {
        let plain =
            self.initializer().is_none() && self.sort_by().is_none() && self.operands.prepared.is_none();
        let shown: Document = match self.name() {
            "$count" => doc! { "$sum": self.expression().to_value() },
            name if plain => doc! { name: self.expression().to_value() },
            name => doc! { name: self.source },
        };
        shown.into()
    }
}

/// Starts an accumulator that needs nothing from its spec.
fn start<A: Accumulator + Default + 'static>(
    _: &AccumulatorSpec,
    _: Value,
    _: &Context,
) -> Result<Box<dyn Accumulator>> {
    Ok(Box::<A>::default())
}

/// The items of a partial state that is an array.
fn items(partial: ValueRef<'_>) -> impl Iterator<Item = ValueRef<'_>> {
    partial.as_array().into_iter().flat_map(|array| array.iter())
}

/// The first `N` items of a partial state.
fn unpack<const N: usize>(partial: ValueRef) -> [ValueRef; N] {
    let mut items = items(partial);
    std::array::from_fn(|_| items.next().unwrap_or_default())
}
