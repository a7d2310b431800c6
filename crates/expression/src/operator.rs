//! A row of the operator table: a name, a syntax and a function.
//!
//! ```text
//! Operator::new("$size", Exactly(1), size),
//! Operator::named("$trim", &Named { not_object, unknown, fields: &[required("input", ..), optional("chars")] }, trim),
//! ```

use std::any::Any;
use std::sync::Arc;

use pulkdb_value::display::Computed;
use pulkdb_value::{Collation, Error, Result, ToValueRef, Value, bail, ensure, error};

use crate::call::{Args, Call};
use crate::fold::Folding;
use crate::parse::Parser;
use crate::{Expression, Variable};

/// A code and a message, in which `{op}` stands for the operator's name, and `{type}` and `{value}`
/// describe the offending value. `{name}` is an unknown argument's name.
pub(crate) type Complaint = (i32, &'static str);

/// Whatever an operator worked out before the first row, such as a compiled pattern.
pub(crate) type Prepared = Arc<dyn Any + Send + Sync>;

type Evaluate = fn(&Args) -> Result<Value>;
type Prepare = fn(&Constants) -> Result<Option<Prepared>>;
type Parse = fn(&Parser, &'static str, &Value) -> Result<Operands>;

pub(crate) struct Operator {
    pub name: &'static str,
    pub syntax: Syntax,
    pub evaluate: Evaluate,
    pub prepare: Option<Prepare>,
    pub folding: Folding,
}

pub(crate) enum Syntax {
    Positional(Arity),
    Named(&'static Named),
    Custom(Parse),
}

#[derive(Clone, Copy)]
pub(crate) enum Arity {
    Exactly(usize),
    Between(usize, usize),
    AtLeast(usize, Complaint),
    Any,
}

/// Arguments given by name. They become operands in the order of `fields`.
pub(crate) struct Named {
    pub not_object: Complaint,
    pub unknown: Complaint,
    pub fields: &'static [Field],
}

pub(crate) struct Field {
    pub name: &'static str,
    absent: Option<Complaint>,
}

pub(crate) const fn required(name: &'static str, code: i32, message: &'static str) -> Field {
    Field { name, absent: Some((code, message)) }
}

pub(crate) const fn optional(name: &'static str) -> Field {
    Field { name, absent: None }
}

/// What a syntax makes of an operator's argument.
#[derive(Default)]
pub(crate) struct Operands {
    pub expressions: Vec<Expression>,
    /// The variables that the operator binds.
    pub variables: Vec<Variable>,
    /// Read back with [`Args::prepared`].
    pub prepared: Option<Prepared>,
}

impl From<Vec<Expression>> for Operands {
    fn from(expressions: Vec<Expression>) -> Self {
        Self { expressions, ..Self::default() }
    }
}

impl Operands {
    pub fn with_prepared(self, prepared: impl Any + Send + Sync) -> Self {
        Self { prepared: Some(Arc::new(prepared)), ..self }
    }
}

/// The folded operands, as an operator's `prepare` sees them.
pub(crate) struct Constants<'a>(pub(crate) &'a Call);

impl Constants<'_> {
    /// The operand's value, if it was given and is constant.
    pub fn get(&self, index: usize) -> Option<&Value> {
        self.0.operands.get(index)?.as_constant()
    }

    /// Whether every operand that was given is constant.
    pub fn are_all(&self) -> bool {
        (0..self.0.operands.len()).all(|index| !self.has(index) || self.get(index).is_some())
    }

    pub fn has(&self, index: usize) -> bool {
        self.0.has(index)
    }

    pub fn name(&self) -> &'static str {
        self.0.operator.name
    }

    pub fn collation(&self) -> Option<&Collation> {
        self.0.collation.as_ref()
    }
}

impl Operator {
    const fn with_syntax(name: &'static str, syntax: Syntax, evaluate: Evaluate) -> Self {
        Self { name, syntax, evaluate, prepare: None, folding: Folding::Whole }
    }

    pub const fn new(name: &'static str, arity: Arity, evaluate: Evaluate) -> Self {
        Self::with_syntax(name, Syntax::Positional(arity), evaluate)
    }

    pub const fn named(name: &'static str, named: &'static Named, evaluate: Evaluate) -> Self {
        Self::with_syntax(name, Syntax::Named(named), evaluate)
    }

    /// `parse` is given the operator's name and its argument.
    pub const fn custom(name: &'static str, parse: Parse, evaluate: Evaluate) -> Self {
        Self::with_syntax(name, Syntax::Custom(parse), evaluate)
    }

    /// Runs `prepare` once the operands are folded. Its errors are folding errors.
    pub const fn prepare(self, prepare: Prepare) -> Self {
        Self { prepare: Some(prepare), ..self }
    }

    pub const fn folding(self, folding: Folding) -> Self {
        Self { folding, ..self }
    }

    /// For an operator that mongod evaluates on each row even when its operands are constant.
    pub const fn unfolded(self) -> Self {
        self.folding(Folding::Never)
    }

    /// For an operator whose answer changes from call to call.
    pub const fn volatile(self) -> Self {
        self.folding(Folding::Volatile)
    }
}

impl Arity {
    /// An argument that is not an array is a list of one.
    pub fn parse(self, parser: &Parser, name: &str, argument: &Value) -> Result<Vec<Expression>> {
        let operands = match argument {
            Value::Array(items) => parser.parse_each(items)?,
            single => vec![parser.parse(single)?],
        };
        let count = operands.len();
        match self {
            Self::Exactly(n) if count != n => {
                bail!(16020, "Expression {name} takes exactly {n} arguments. {count} were passed in.")
            }
            Self::Between(least, most) => ensure!(
                (least..=most).contains(&count),
                28667,
                "Expression {name} takes at least {least} arguments, and at most {most}, but {count} were passed in."
            ),
            Self::AtLeast(least, complaint) if count < least => {
                return Err(complain(complaint, name, Value::count(count)));
            }
            _ => {}
        }
        Ok(operands)
    }
}

impl Named {
    /// The unparsed value of each field, missing where one is left out.
    pub fn gather(&self, operator: &str, argument: &Value) -> Result<Vec<Value>> {
        let mut values = vec![Value::Missing; self.fields.len()];
        self.visit(operator, argument, |index, value| {
            values[index] = value;
            Ok(())
        })?;
        Ok(values)
    }

    pub fn parse(&self, parser: &Parser, operator: &str, argument: &Value) -> Result<Vec<Expression>> {
        let mut operands = vec![Expression::absent(); self.fields.len()];
        self.visit(operator, argument, |index, value| {
            operands[index] = parser.parse(&value)?;
            Ok(())
        })?;
        Ok(operands)
    }

    /// Hands over each argument with its place in `fields`, then looks for those that are lacking.
    pub fn visit(
        &self,
        operator: &str,
        argument: &Value,
        mut take: impl FnMut(usize, Value) -> Result<()>,
    ) -> Result<()> {
        let Value::Document(given) = argument else {
            return Err(complain(self.not_object, operator, argument));
        };
        for (name, value) in given.iter() {
            match self.fields.iter().position(|field| field.name == name) {
                Some(index) => take(index, value)?,
                None => bail!(
                    self.unknown.0,
                    "{}",
                    self.unknown.1.replace("{op}", operator).replace("{name}", name)
                ),
            }
        }
        for field in self.fields {
            if let Some((code, message)) = field.absent {
                ensure!(
                    given.contains(field.name),
                    code,
                    "{}",
                    message.replace("{op}", operator).replace("{name}", field.name)
                );
            }
        }
        Ok(())
    }
}

/// The error for a value that `operator` cannot take. `{source}` shows it as a command would.
#[cold]
pub(crate) fn complain((code, message): Complaint, operator: &str, value: impl ToValueRef) -> Error {
    let value = value.to_value_ref();
    let message = message.replace("{op}", operator).replace("{type}", value.kind().name());
    if let Some((before, after)) = message.split_once("{value}") {
        error!(code, "{before}{}{after}", Computed(value))
    } else if let Some((before, after)) = message.split_once("{source}") {
        error!(code, "{before}{value}{after}")
    } else {
        error!(code, "{message}")
    }
}
