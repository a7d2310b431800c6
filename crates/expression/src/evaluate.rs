//! Walking the tree on one row.

use pulkdb_value::{
    ArrayBuilder, ArrayRef, Charge, Context, Document, DocumentBuilder, Path, Result, Row, Value, ValueRef,
    bail,
};

use crate::expression::{Node, Reference, Target};
use crate::{Expression, Variable, limits};

const LARGE_ROW: usize = 16 << 10;

/// The row and the variables bound so far. Scopes chain along the stack, so binding allocates nothing.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub row: &'a Row,
    pub cx: &'a Context,
    variables: &'a [(Variable, Value)],
    outer: Option<&'a Scope<'a>>,
}

impl<'a> Scope<'a> {
    #[inline]
    pub fn new(row: &'a Row, cx: &'a Context) -> Self {
        Self { row, cx, variables: &[], outer: None }
    }

    #[inline]
    pub fn with(&'a self, variables: &'a [(Variable, Value)]) -> Self {
        Self { variables, outer: Some(self), ..*self }
    }

    #[inline]
    pub fn evaluate(&self, expression: &Expression) -> Result<Value> {
        match expression.node() {
            Node::Constant(value) => Ok(value.clone()),
            Node::Field(path) => self.check_if_large().map(|()| follow_document(&self.row.document, path)),
            Node::Call(call) => call.evaluate(*self),
            Node::Root => Ok(self.row.document.clone().into()),
            Node::Variable(reference) => Ok(follow_value(self.variable(reference)?, reference.path.as_ref())),
            Node::Array(items) => self.array(items),
            Node::Object(fields) => self.object(fields),
            Node::Absent => Ok(Value::Missing),
            Node::Failed(error, _) => Err(error.clone()),
        }
    }

    /// Evaluates an operand, which may be kept while any number of others are evaluated.
    #[inline]
    pub fn operand(&self, expression: &Expression) -> Result<Value> {
        let mut value = self.evaluate(expression)?;
        value.charge(Charge::LARGE)?;
        Ok(value)
    }

    /// A stage may look for any number of fields in one row, and each search can read all of it.
    #[inline(always)]
    fn check_if_large(&self) -> Result<()> {
        if self.row.document.size() > LARGE_ROW { self.cx.check() } else { Ok(()) }
    }

    /// Borrows the value where it already exists, and otherwise computes it into `slot`.
    #[inline(always)]
    pub fn borrow<'s>(&self, expression: &'s Expression, slot: &'s mut Value) -> Result<ValueRef<'s>>
    where
        'a: 's,
    {
        self.check_if_large()?;
        // The usual case stays in registers.
        if let Node::Field(path) = expression.node()
            && let Some(field) = path.element(self.row.document.as_ref())
        {
            return Ok(field.value());
        }
        self.borrow_any(expression, slot)
    }

    fn borrow_any<'s>(&self, expression: &'s Expression, slot: &'s mut Value) -> Result<ValueRef<'s>>
    where
        'a: 's,
    {
        Ok(match expression.node() {
            Node::Constant(value) => value.as_ref(),
            // Had it been there, `borrow` would have found it.
            Node::Field(path) if path.depth() == 1 => ValueRef::Missing,
            Node::Field(path) => follow(ValueRef::Document(self.row.document.as_ref()), path, slot)?,
            Node::Root => ValueRef::Document(self.row.document.as_ref()),
            Node::Variable(reference) => {
                let value = self.variable(reference)?.as_ref();
                reference.path.as_ref().map_or(Ok(value), |path| follow(value, path, slot))?
            }
            _ => {
                *slot = self.evaluate(expression)?;
                slot.charge(Charge::LARGE)?;
                Value::as_ref(slot)
            }
        })
    }

    fn variable<'s>(&self, reference: &'s Reference) -> Result<&'s Value>
    where
        'a: 's,
    {
        let name = &reference.name;
        let wanted = match &reference.target {
            Target::Declared(variable) => *variable,
            Target::Known(value) => return Ok(value),
            Target::Unavailable => bail!(51144, "Builtin variable '$${name}' is not available"),
        };
        let (mut variables, mut outer) = (self.variables, self.outer);
        loop {
            if let Some((_, value)) = variables.iter().find(|(variable, _)| *variable == wanted) {
                return Ok(value);
            }
            let Some(scope) = outer else { bail!(17276, "Use of undefined variable: {name}") };
            (variables, outer) = (scope.variables, scope.outer);
        }
    }

    fn array(&self, items: &[Expression]) -> Result<Value> {
        let mut array = ArrayBuilder::new();
        for item in items {
            self.cx.check()?;
            limits::push("$array", &mut array, self.borrow(item, &mut Value::Missing)?)?;
        }
        Ok(array.finish().into())
    }

    fn object(&self, fields: &[(Box<str>, Expression)]) -> Result<Value> {
        let mut object = DocumentBuilder::new();
        for (name, field) in fields {
            self.cx.check()?;
            let mut slot = Value::Missing;
            let value = self.borrow(field, &mut slot)?;
            limits::check_nesting("$object", object.size(), value)?;
            object.push(name, value);
        }
        Ok(object.finish().into())
    }
}

pub(crate) fn follow_value(value: &Value, path: Option<&Path>) -> Value {
    match (value, path) {
        (_, None) => value.clone(),
        (Value::Document(document), Some(path)) => follow_document(document, path),
        (Value::Array(array), Some(path)) => gathered(array.as_ref(), path, 0),
        _ => Value::Missing,
    }
}

#[inline]
fn follow_document(document: &Document, path: &Path) -> Value {
    match descend(document.get_ref(path.part(0)), path, 1) {
        Ok(value) => document.share(value),
        Err((array, from)) => gathered(array, path, from),
    }
}

#[inline]
fn follow<'a>(start: ValueRef<'a>, path: &Path, slot: &'a mut Value) -> Result<ValueRef<'a>> {
    descend(start, path, 0).or_else(|(array, from)| {
        *slot = gathered(array, path, from);
        slot.charge(Charge::LARGE)?;
        Ok(Value::as_ref(slot))
    })
}

/// Follows the parts of `path` from `from` on. Stops with the array and the next part if it meets one.
#[inline(always)]
fn descend<'a>(
    mut value: ValueRef<'a>,
    path: &Path,
    from: usize,
) -> Result<ValueRef<'a>, (ArrayRef<'a>, usize)> {
    for index in from..path.depth() {
        value = match value {
            ValueRef::Document(document) => document.get(path.part(index)),
            ValueRef::Array(array) => return Err((array, index)),
            _ => return Ok(ValueRef::Missing),
        };
    }
    Ok(value)
}

fn gathered(array: ArrayRef, path: &Path, from: usize) -> Value {
    let mut found = ArrayBuilder::new();
    gather(array, path, from, &mut found);
    found.finish().into()
}

/// A path maps over the documents of an array. Digits are field names, never positions.
fn gather(array: ArrayRef, path: &Path, from: usize, found: &mut ArrayBuilder) {
    for item in array.iter().filter(|item| matches!(item, ValueRef::Document(_))) {
        match descend(item, path, from) {
            Ok(ValueRef::Missing) => {}
            Ok(value) => _ = found.push(value),
            Err((inner, from)) => found.push_array(|found| gather(inner, path, from, found)),
        }
    }
}
