//! The table of window functions, and what they have in common when they are parsed.

use pulkdb_expression::{AccumulatorSpec, Dependencies, Environment, Expression, SortKey, SortPattern};
use pulkdb_value::{Binary, Code, Collation, Context, Document, Result, Row, Value, bail};

use super::bounds::{Bounds, Scale};
use super::{Window, calculus, removable, series, statistics};

/// A name, and the function that parses its argument.
pub(super) type Kind = (&'static str, fn(&'static str, &Value, &Site) -> Result<Function>);

fn kinds() -> impl Iterator<Item = &'static Kind> {
    [removable::FUNCTIONS, series::FUNCTIONS, calculus::FUNCTIONS, statistics::FUNCTIONS]
        .into_iter()
        .flatten()
}

/// Every window function, in no order.
pub fn window_function_names() -> impl Iterator<Item = &'static str> {
    kinds().map(|(name, _)| *name)
}

/// Where a window function is written.
pub(super) struct Site<'a> {
    /// The function and its `window`.
    pub spec: &'a Document,
    pub sort_by: Option<&'a SortPattern>,
    pub environment: &'a Environment,
}

impl Site<'_> {
    pub fn expression(&self, value: &Value) -> Result<Expression> {
        Expression::parse(value, self.environment)
    }

    /// The value of an expression, if it is constant.
    pub fn constant(&self, value: &Value) -> Result<Option<Value>> {
        let expression = self.expression(value)?;
        expression.check_folding().map(|()| expression.as_constant().cloned())
    }

    pub fn only_sort_key(&self) -> Option<&SortKey> {
        self.sort_by.filter(|pattern| pattern.keys.len() == 1)?.keys.first()
    }

    /// The first field that is neither the function nor its `window`.
    pub fn other_field(&self, function: &str) -> Option<&str> {
        self.spec.names().find(|name| *name != function && *name != "window")
    }

    /// The `window` of a function that takes nothing else.
    pub fn bounds(&self, function: &str) -> Result<Bounds> {
        match self.other_field(function) {
            Some(name) if kinds().any(|(known, _)| *known == name) => {
                bail!(Code::FailedToParse, "Cannot specify two functions in window function spec")
            }
            Some(name) => bail!(Code::FailedToParse, "Window function found an unknown argument: {name}"),
            None => Bounds::parse(self),
        }
    }
}

/// What a function takes from each row.
pub(super) enum Input {
    Expression(Expression),
    Accumulator(AccumulatorSpec),
    SortKey(SortPattern, Option<Collation>),
}

type Start = Box<dyn Fn(&Context) -> Result<Box<dyn Window>> + Send + Sync>;

pub(super) struct Function {
    input: Input,
    pub bounds: Bounds,
    start: Start,
    /// Whether it reads the `sortBy` field, whatever its bounds.
    reads_positions: bool,
}

impl Function {
    pub fn parse(site: &Site) -> Result<Self> {
        match site.spec.iter().find(|(name, _)| name.starts_with('$')) {
            Some((name, argument)) => match kinds().find(|(known, _)| *known == name) {
                Some((name, parse)) => parse(name, &argument, site),
                None => bail!(Code::FailedToParse, "Unrecognized window function, {name}"),
            },
            None => {
                let first = site.spec.names().next().map(|name| format!(", {name}")).unwrap_or_default();
                bail!(Code::FailedToParse, "Expected a $-prefixed window function{first}")
            }
        }
    }

    /// A function whose state starts as a copy of `initial` in each partition.
    pub fn new(input: Input, bounds: Bounds, initial: impl Window + Clone + Sync + 'static) -> Self {
        Self::starting(input, bounds, move |_| Ok(Box::new(initial.clone())))
    }

    pub fn starting(
        input: Input,
        bounds: Bounds,
        start: impl Fn(&Context) -> Result<Box<dyn Window>> + Send + Sync + 'static,
    ) -> Self {
        Self { input, bounds, start: Box::new(start), reads_positions: false }
    }

    pub fn with_positions(self) -> Self {
        Self { reads_positions: true, ..self }
    }

    pub fn needs_positions(&self) -> bool {
        self.reads_positions || self.bounds.scale != Scale::Documents
    }

    pub fn start(&self, cx: &Context) -> Result<Box<dyn Window>> {
        (self.start)(cx)
    }

    pub fn input(&self, row: &Row, cx: &Context) -> Result<Value> {
        match &self.input {
            Input::Expression(expression) => expression.evaluate(row, cx),
            Input::Accumulator(spec) => spec.input(row, cx),
            Input::SortKey(pattern, collation) => {
                let mut key = Vec::new();
                pattern.append_key(row, collation.as_ref(), &mut key)?;
                Ok(Binary::new(0, &key).into())
            }
        }
    }

    pub fn dependencies(&self, needs: &mut Dependencies) {
        match &self.input {
            Input::Expression(expression) => expression.dependencies(needs),
            Input::Accumulator(spec) => spec.dependencies(needs),
            Input::SortKey(pattern, _) => pattern.dependencies(needs),
        }
    }
}
