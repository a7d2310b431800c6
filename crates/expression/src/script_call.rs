//! A call of JavaScript that can be made for many rows, before they are evaluated.

use pulkdb_script::Usage;
use pulkdb_value::{Context, Result, Row, Value};

use crate::Expression;
use crate::expression::Node;
use crate::operators::javascript::Function;

/// These evaluate each operand once.
const COMPARISONS: [&str; 7] = ["$eq", "$ne", "$gt", "$gte", "$lt", "$lte", "$not"];

#[derive(Clone)]
pub struct ScriptCall {
    call: Expression,
    operand: Expression,
}

impl Expression {
    /// A call that is made exactly once whenever this is evaluated.
    pub fn script_call(&self) -> Option<ScriptCall> {
        match self.node() {
            Node::Call(call) if !COMPARISONS.contains(&call.operator.name) => Function::of(call)
                .filter(|function| function.sandbox().is_ok())
                .map(|_| ScriptCall { call: self.clone(), operand: call.operands[0].clone() }),
            _ => self.children().find_map(Self::script_call),
        }
    }
}

impl ScriptCall {
    /// How many rows to read ahead, and how many bytes of rows and inputs.
    pub const MOST_ROWS: usize = 512;
    pub const MOST_BYTES: usize = 64 << 10;

    /// Whether no other script of the command could notice that its calls come early. A reduce function
    /// cannot count on when the map function runs.
    pub fn is_independent(&self) -> bool {
        self.function().usage == Usage::Map || self.function().environment.script_count() == 1
    }

    pub fn input(&self, row: &Row, cx: &Context) -> Result<Value> {
        self.function().input(self.operand.evaluate(row, cx)?)
    }

    /// The results for one or more of the first inputs.
    pub fn run<'a>(
        &self,
        inputs: impl Iterator<Item = &'a Value>,
        cx: &Context,
    ) -> Result<Vec<Result<Value>>> {
        let function = self.function();
        function.sandbox()?.run_some(function.usage, &function.source, &inputs.collect(), cx)
    }

    /// Gives the next evaluation of the call its result.
    pub fn provide(&self, result: Option<Result<Value>>) {
        *self.function().ready.lock() = result;
    }

    fn function(&self) -> &Function {
        let function = if let Node::Call(call) = self.call.node() { Function::of(call) } else { None };
        function.expect("it was chosen for its function")
    }
}
