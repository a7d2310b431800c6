//! One use of an operator, and how its function reads its operands.

use pulkdb_value::{
    Array, Collation, Context, Document, Error, Result, Row, Str, ToValueRef, Value, ValueRef, doc,
};

use crate::evaluate::Scope;
use crate::operator::{Complaint, Operands, Operator, Prepared, Syntax, complain};
use crate::parse::Parser;
use crate::{Expression, Variable};

/// A call that is written in fewer bytes has too few operands to need a check between them.
const LARGE_CALL: usize = 256;

#[derive(Clone)]
pub(crate) struct Call {
    pub operator: &'static Operator,
    pub operands: Vec<Expression>,
    pub variables: Vec<Variable>,
    pub prepared: Option<Prepared>,
    pub collation: Option<Collation>,
    /// The argument as written, for operators whose operands cannot be turned back into it.
    source: Value,
    is_large: bool,
}

impl Call {
    pub fn parse(operator: &'static Operator, argument: &Value, parser: &Parser) -> Result<Self> {
        let Operands { expressions, variables, prepared } = match operator.syntax {
            Syntax::Positional(arity) => arity.parse(parser, operator.name, argument)?.into(),
            Syntax::Named(named) => named.parse(parser, operator.name, argument)?.into(),
            Syntax::Custom(parse) => parse(parser, operator.name, argument)?,
        };
        let collation = parser.environment.collation.clone();
        Ok(Self {
            operator,
            operands: expressions,
            variables,
            prepared,
            collation,
            source: argument.clone(),
            is_large: argument.size() > LARGE_CALL,
        })
    }

    pub fn wrapping(operator: &'static Operator, operand: Expression) -> Self {
        Self {
            operator,
            operands: vec![operand],
            variables: Vec::new(),
            prepared: None,
            collation: None,
            source: Value::Missing,
            is_large: false,
        }
    }

    pub fn with_operands(&self, operands: Vec<Expression>) -> Self {
        Self {
            operator: self.operator,
            operands,
            variables: self.variables.clone(),
            prepared: self.prepared.clone(),
            collation: self.collation.clone(),
            source: self.source.clone(),
            is_large: self.is_large,
        }
    }

    pub fn has(&self, index: usize) -> bool {
        self.operands.get(index).is_some_and(|operand| !operand.is_absent())
    }

    #[inline]
    pub fn evaluate(&self, scope: Scope) -> Result<Value> {
        (self.operator.evaluate)(&Args { call: self, scope, cx: scope.cx })
    }

    pub fn to_value(&self) -> Value {
        let operands = self.operands.iter().map(Expression::to_value);
        let argument = match self.operator.syntax {
            Syntax::Positional(_) => operands.collect::<Array>().into(),
            Syntax::Named(named) => {
                named.fields.iter().map(|field| field.name).zip(operands).collect::<Document>().into()
            }
            Syntax::Custom(_) => self.source.clone(),
        };
        doc! { (self.operator.name): argument }.into()
    }
}

/// An operator's operands on one row. Each is evaluated when, and as often as, it is asked for.
pub(crate) struct Args<'a> {
    call: &'a Call,
    scope: Scope<'a>,
    pub cx: &'a Context,
}

impl<'a> Args<'a> {
    pub fn name(&self) -> &'static str {
        self.call.operator.name
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.call.operands.len()
    }

    /// Whether the operand was given.
    pub fn has(&self, index: usize) -> bool {
        self.call.has(index)
    }

    pub fn is_constant(&self, index: usize) -> bool {
        self.call.operands[index].as_constant().is_some()
    }

    pub fn row(&self) -> &'a Row {
        self.scope.row
    }

    #[inline]
    pub fn collation(&self) -> Option<&'a Collation> {
        self.call.collation.as_ref()
    }

    #[inline]
    pub fn prepared<T: 'static>(&self) -> Option<&'a T> {
        self.call.prepared.as_deref()?.downcast_ref()
    }

    #[inline]
    fn check(&self) -> Result<()> {
        if self.call.is_large { self.cx.check() } else { Ok(()) }
    }

    /// The operand's value; missing if it was not given.
    #[inline]
    pub fn get(&self, index: usize) -> Result<Value> {
        self.check()?;
        self.call.operands.get(index).map_or(Ok(Value::Missing), |operand| self.scope.operand(operand))
    }

    /// Like [`Args::get`], but a constant, field or variable is only borrowed. The operand must exist.
    #[inline(always)]
    pub fn borrow<'s>(&'s self, index: usize, slot: &'s mut Value) -> Result<ValueRef<'s>> {
        self.check()?;
        self.scope.borrow(&self.call.operands[index], slot)
    }

    #[inline]
    pub fn is_truthy(&self, index: usize) -> Result<bool> {
        Ok(self.borrow(index, &mut Value::Missing)?.is_truthy())
    }

    /// Every operand in turn.
    pub fn values(&self) -> impl Iterator<Item = Result<Value>> {
        self.call.operands.iter().map(|operand| self.check().and_then(|()| self.scope.operand(operand)))
    }

    /// The variables that the operator declared.
    pub fn variables(&self) -> &'a [Variable] {
        &self.call.variables
    }

    /// The operand's value once those variables have values.
    #[inline]
    pub fn get_with(&self, index: usize, variables: &[(Variable, Value)]) -> Result<Value> {
        self.scope.with(variables).evaluate(&self.call.operands[index])
    }

    pub fn complain(&self, complaint: Complaint, value: impl ToValueRef) -> Error {
        complain(complaint, self.name(), value)
    }

    /// An operand that `pick` accepts, or `None` for a nullish one.
    #[inline]
    pub fn typed<T>(
        &self,
        index: usize,
        complaint: Complaint,
        pick: impl FnOnce(Value) -> Result<T, Value>,
    ) -> Result<Option<T>> {
        match pick(self.get(index)?) {
            Ok(value) => Ok(Some(value)),
            Err(other) if other.is_nullish() => Ok(None),
            Err(other) => Err(self.complain(complaint, other)),
        }
    }

    /// A number, or `None` for a nullish operand.
    #[inline]
    pub fn number(&self, index: usize, complaint: Complaint) -> Result<Option<Value>> {
        self.typed(index, complaint, |value| if value.is_number() { Ok(value) } else { Err(value) })
    }

    /// A string, or `None` for a nullish operand.
    #[inline]
    pub fn string(&self, index: usize, complaint: Complaint) -> Result<Option<Str>> {
        self.typed(
            index,
            complaint,
            |value| if let Value::String(text) = value { Ok(text) } else { Err(value) },
        )
    }

    /// An array, or `None` for a nullish operand.
    #[inline]
    pub fn array(&self, index: usize, complaint: Complaint) -> Result<Option<Array>> {
        self.typed(
            index,
            complaint,
            |value| if let Value::Array(array) = value { Ok(array) } else { Err(value) },
        )
    }

    /// A document, or `None` for a nullish operand.
    #[inline]
    pub fn document(&self, index: usize, complaint: Complaint) -> Result<Option<Document>> {
        self.typed(index, complaint, |value| {
            if let Value::Document(fields) = value { Ok(fields) } else { Err(value) }
        })
    }
}

/// Unwraps a typed operand, making the operator's answer null when the operand is nullish.
macro_rules! or_null {
    ($operand:expr) => {
        match $operand {
            Some(operand) => operand,
            None => return Ok(pulkdb_value::Value::Null),
        }
    };
}

pub(crate) use or_null;
