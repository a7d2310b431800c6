//! The expression tree.

use std::fmt;
use std::sync::Arc;

use pulkdb_value::{Array, Context, Document, Error, Path, Result, Row, Value, ValueRef, doc};

use crate::call::Call;
use crate::evaluate::Scope;
use crate::fold::Folder;
use crate::parse::Parser;
use crate::{Environment, Variable};

/// A parsed expression. Cloning is cheap.
#[derive(Clone)]
pub struct Expression(Arc<Node>);

pub(crate) enum Node {
    Constant(Value),
    /// `$$ROOT`.
    Root,
    /// A path from the root.
    Field(Path),
    Variable(Reference),
    Array(Vec<Expression>),
    Object(Vec<(Box<str>, Expression)>),
    Call(Call),
    /// A named argument that was left out.
    Absent,
    /// An expression whose constants could not be folded, with its source.
    Failed(Error, Value),
}

/// `$$name` or `$$name.path`.
pub(crate) struct Reference {
    pub name: Box<str>,
    pub target: Target,
    pub path: Option<Path>,
}

pub(crate) enum Target {
    Declared(Variable),
    /// Becomes a constant when folded.
    Known(Value),
    /// A system variable that is an error to read here.
    Unavailable,
}

impl From<Node> for Expression {
    fn from(node: Node) -> Self {
        Self(Arc::new(node))
    }
}

impl Expression {
    /// Parses an operand and folds its constants. An error met in folding is not returned here:
    /// [`Expression::check_folding`] and [`Environment::folding_error`] have it, and so does evaluation.
    pub fn parse(source: &Value, environment: &Environment) -> Result<Self> {
        let parsed = Parser { environment: environment.clone() }.parse(source)?;
        match Folder::default().fold(&parsed) {
            Err(error) if !error.is_interruption() => {
                environment.note_folding_error(&error);
                Ok(Node::Failed(error, source.clone()).into())
            }
            folded => folded,
        }
    }

    pub fn constant(value: impl Into<Value>) -> Self {
        Node::Constant(value.into()).into()
    }

    /// The value at `path` in the current document.
    pub fn field(path: Path) -> Self {
        Node::Field(path).into()
    }

    pub(crate) fn absent() -> Self {
        Node::Absent.into()
    }

    #[inline]
    pub(crate) fn node(&self) -> &Node {
        &self.0
    }

    pub(crate) fn is_absent(&self) -> bool {
        matches!(self.node(), Node::Absent)
    }

    pub fn check_folding(&self) -> Result<()> {
        if let Node::Failed(error, _) = self.node() { Err(error.clone()) } else { Ok(()) }
    }

    #[inline]
    pub fn evaluate(&self, row: &Row, cx: &Context) -> Result<Value> {
        Scope::new(row, cx).evaluate(self)
    }

    /// Evaluates without owning what can be borrowed from the row. A computed value is left in `slot`.
    #[inline(always)]
    pub fn evaluate_ref<'a>(
        &'a self,
        row: &'a Row,
        cx: &'a Context,
        slot: &'a mut Value,
    ) -> Result<ValueRef<'a>> {
        Scope::new(row, cx).borrow(self, slot)
    }

    /// Evaluates a variable, which is kept while any number of others are evaluated.
    pub fn evaluate_charged(&self, row: &Row, cx: &Context) -> Result<Value> {
        Scope::new(row, cx).operand(self)
    }

    pub fn evaluate_with(&self, row: &Row, variables: &[(Variable, Value)], cx: &Context) -> Result<Value> {
        Scope::new(row, cx).with(variables).evaluate(self)
    }

    /// Substitutes declared variables and folds again.
    pub fn bind(&self, variables: &[(Variable, Value)]) -> Result<Self> {
        Folder { variables, verbatim: false }.fold(self)
    }

    pub fn as_constant(&self) -> Option<&Value> {
        if let Node::Constant(value) = self.node() { Some(value) } else { None }
    }

    /// The path, if this is no more than a path from the root.
    pub fn as_field_path(&self) -> Option<&Path> {
        if let Node::Field(path) = self.node() { Some(path) } else { None }
    }

    /// An operator's name and operands. Named operands come in the order of the operator's table row.
    pub fn as_call(&self) -> Option<(&'static str, &[Expression])> {
        if let Node::Call(call) = self.node() { Some((call.operator.name, &call.operands)) } else { None }
    }

    /// The fields of an object such as `{a: "$x", b: "$y"}`, unless all are constant.
    pub fn as_object(&self) -> Option<&[(Box<str>, Expression)]> {
        if let Node::Object(fields) = self.node() { Some(fields) } else { None }
    }

    /// The expressions directly inside this one.
    pub(crate) fn children(&self) -> impl Iterator<Item = &Expression> {
        let listed = match self.node() {
            Node::Array(items) => &items[..],
            Node::Call(call) => &call.operands,
            _ => &[],
        };
        listed.iter().chain(self.as_object().unwrap_or_default().iter().map(|(_, field)| field))
    }

    /// The expression as `explain` shows it.
    pub fn to_value(&self) -> Value {
        match self.node() {
            Node::Constant(Value::Missing) => "$$REMOVE".into(),
            Node::Constant(value) => doc! { "$const": value }.into(),
            Node::Root => "$$ROOT".into(),
            Node::Field(path) => format!("${path}").into(),
            Node::Variable(Reference { name, path: None, .. }) => format!("$${name}").into(),
            Node::Variable(Reference { name, path: Some(path), .. }) => format!("$${name}.{path}").into(),
            Node::Array(items) => items.iter().map(Self::to_value).collect::<Array>().into(),
            Node::Object(fields) => {
                fields.iter().map(|(name, field)| (name, field.to_value())).collect::<Document>().into()
            }
            Node::Call(call) => call.to_value(),
            Node::Absent => Value::Missing,
            Node::Failed(_, source) => source.clone(),
        }
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_value().fmt(f)
    }
}
