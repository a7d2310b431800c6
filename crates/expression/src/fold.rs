//! Constant folding.
//!
//! Which parts are folded, and how operands are regrouped, decides which error a faulty expression
//! raises and which of two equal numbers an answer holds, so it follows mongod.

use pulkdb_value::{Context, Result, Row, Value};

use crate::call::Call;
use crate::evaluate::{Scope, follow_value};
use crate::expression::{Node, Target};
use crate::limits::LARGE_CONSTANT;
use crate::operator::Constants;
use crate::{Expression, Variable};

#[derive(Clone, Copy)]
pub(crate) enum Folding {
    /// When every operand is constant.
    Whole,
    Never,
    /// Never, and errors in its operands wait for a row too.
    Opaque,
    /// Never, and the answer changes from call to call.
    Volatile,
    /// Also the constants before the first other operand.
    Leading,
    /// Also each run of constants.
    Associative,
    /// Also all the constants, which move to the end.
    Commutative,
    /// The operator folds its own operands.
    Custom(fn(&Folder, &Call) -> Result<Expression>),
}

/// Folds a tree, putting in the values of `variables`.
#[derive(Default)]
pub(crate) struct Folder<'a> {
    pub variables: &'a [(Variable, Value)],
    /// Only puts in the variables, and evaluates nothing.
    pub verbatim: bool,
}

impl Folder<'_> {
    pub fn fold(&self, expression: &Expression) -> Result<Expression> {
        Context::check_current()?;
        let node = match expression.node() {
            Node::Call(call) => return self.fold_call(call),
            Node::Array(items) => Node::Array(self.fold_each(items)?),
            Node::Object(fields) => Node::Object(
                fields
                    .iter()
                    .map(|(name, field)| Ok((name.clone(), self.fold(field)?)))
                    .collect::<Result<_>>()?,
            ),
            Node::Variable(reference) => {
                let value = match &reference.target {
                    Target::Known(value) => Some(value),
                    Target::Declared(wanted) => {
                        self.variables.iter().find(|(variable, _)| variable == wanted).map(|(_, value)| value)
                    }
                    Target::Unavailable => None,
                };
                let value = value.map(|value| follow_value(value, reference.path.as_ref()));
                return value.map_or_else(|| Ok(expression.clone()), constant);
            }
            _ => return Ok(expression.clone()),
        };
        if self.verbatim { Ok(node.into()) } else { evaluate_if_constant(node.into()) }
    }

    pub fn fold_each(&self, expressions: &[Expression]) -> Result<Vec<Expression>> {
        expressions.iter().map(|expression| self.fold(expression)).collect()
    }

    fn fold_call(&self, call: &Call) -> Result<Expression> {
        match call.operator.folding {
            _ if self.verbatim => Ok(Node::Call(call.with_operands(self.fold_each(&call.operands)?)).into()),
            Folding::Custom(fold) => fold(self, call),
            folding => self.fold_as(call, folding),
        }
    }

    pub fn fold_as(&self, call: &Call, folding: Folding) -> Result<Expression> {
        let operands = match self.fold_each(&call.operands) {
            Err(error) if matches!(folding, Folding::Opaque) && !error.is_interruption() => {
                Folder { verbatim: true, ..*self }.fold_each(&call.operands)?
            }
            folded => folded?,
        };
        let whole = !matches!(folding, Folding::Never | Folding::Opaque | Folding::Volatile)
            && operands.iter().all(is_constant);
        let mut folded = call.with_operands(if whole { operands } else { regroup(call, operands, folding)? });
        // Binding variables folds again, and need not prepare again unless it made new constants.
        let constants = |call: &Call| call.operands.iter().filter(|operand| is_constant(operand)).count();
        if let Some(prepare) = call.operator.prepare
            && (call.prepared.is_none() || constants(call) != constants(&folded))
        {
            folded.prepared = prepare(&Constants(&folded))?.or(folded.prepared);
        }
        if whole { evaluate(Node::Call(folded).into()) } else { Ok(Node::Call(folded).into()) }
    }
}

fn regroup(call: &Call, mut operands: Vec<Expression>, folding: Folding) -> Result<Vec<Expression>> {
    match folding {
        Folding::Commutative => operands.sort_by_key(is_constant),
        Folding::Leading | Folding::Associative => {}
        _ => return Ok(operands),
    }
    let mut regrouped = Vec::with_capacity(operands.len());
    for run in operands.chunk_by(|a, b| is_constant(a) && is_constant(b)) {
        if run.len() > 1 && (regrouped.is_empty() || !matches!(folding, Folding::Leading)) {
            regrouped.push(evaluate(Node::Call(call.with_operands(run.to_vec())).into())?);
        } else {
            regrouped.extend_from_slice(run);
        }
    }
    Ok(regrouped)
}

fn is_constant(expression: &Expression) -> bool {
    matches!(expression.node(), Node::Constant(_) | Node::Absent)
}

fn evaluate_if_constant(expression: Expression) -> Result<Expression> {
    if expression.children().all(is_constant) { evaluate(expression) } else { Ok(expression) }
}

fn evaluate(expression: Expression) -> Result<Expression> {
    Context::with_current(|cx| Scope::new(&Row::default(), cx).evaluate(&expression)).and_then(constant)
}

fn constant(mut value: Value) -> Result<Expression> {
    value.charge(LARGE_CONSTANT)?;
    Ok(Expression::constant(value))
}
