//! Says which clauses of a validator a document fails.
//!
//! The explanation follows the validator as it was written, not its normalized tree, so it is
//! made by reading the validator again, clause by clause. That happens only for a failing document.

use std::cell::Cell;
use std::collections::BTreeSet;

use pulkdb_search::geo::Geometry;
use pulkdb_value::{
    Array, ArrayBuilder, Context, Document, DocumentBuilder, Path, Result, ToValueRef, Type, Value, ValueRef,
    any, doc,
};

use super::wording::{ALWAYS_FALSE, Wording, wording};
use crate::filter::{Arrays, Clause, Matcher, Node, Parser, Predicate, Subject, is_operator_document};

const MAX_CONSIDERED_VALUES: usize = 10;
const MAX_QUOTED_SIZE: usize = 8 * 1024 * 1024;

/// A validator as it was written.
enum Condition {
    /// `$and`, `$or` or `$nor`.
    List(&'static str, Vec<Condition>),
    Not(Box<Condition>),
    Leaf(Leaf),
}

struct Leaf {
    operator: String,
    specified: Document,
    /// `None` for an operator that stands in place of a field.
    path: Option<Path>,
    node: Node,
}

pub(crate) struct Explainer<'a> {
    parser: Parser<'a>,
    pub document: &'a Document,
    pub cx: &'a Context,
    /// The bytes quoted so far.
    quoted: Cell<usize>,
}

impl<'a> Explainer<'a> {
    pub fn new(parser: Parser<'a>, document: &'a Document, cx: &'a Context) -> Self {
        Self { parser, document, cx, quoted: Cell::new(0) }
    }

    pub fn explain(&self, validator: &Document) -> Result<Document> {
        self.condition(&self.read(validator)?, false)
    }

    pub fn is_truncated(&self) -> bool {
        self.quoted.get() > MAX_QUOTED_SIZE
    }

    /// A value for the explanation to repeat, or nothing once it has grown too large.
    pub fn quote(&self, value: impl ToValueRef) -> Value {
        let value = value.to_value_ref();
        self.quoted.set(self.quoted.get() + value.size());
        if self.is_truncated() { Value::Missing } else { self.document.share(value) }
    }

    fn read(&self, filter: &Document) -> Result<Condition> {
        let mut conditions = Vec::new();
        for (name, operand) in filter.iter() {
            if let Some(list) = ["$and", "$or", "$nor"].into_iter().find(|list| *list == name) {
                let clauses = operand.into_array().unwrap_or_default();
                let clauses =
                    clauses.iter().filter_map(Value::into_document).map(|clause| self.read(&clause));
                conditions.push(Condition::List(list, clauses.collect::<Result<_>>()?));
                continue;
            }
            match &operand {
                Value::Document(operators)
                    if !name.starts_with('$') && is_operator_document(operators.as_ref()) =>
                {
                    self.read_operators(&Path::new(name), operators, &mut conditions)?
                }
                _ => conditions.extend(self.read_clause(name, &operand)?),
            }
        }
        Ok(conjunction(conditions))
    }

    fn read_clause(&self, name: &str, operand: &Value) -> Result<Option<Condition>> {
        let mut nodes = Vec::new();
        self.parser.clause(name, operand.clone(), &mut nodes)?;
        Ok(nodes.pop().map(|node| {
            let (operator, path) = match &node {
                Node::Field(path, Predicate::Regex(_)) => ("$regex", Some(path.clone())),
                Node::Field(path, _) => ("$eq", Some(path.clone())),
                _ => (name, None),
            };
            Condition::Leaf(Leaf {
                operator: operator.to_owned(),
                specified: doc! { name: operand },
                path,
                node,
            })
        }))
    }

    fn read_operators(
        &self,
        path: &Path,
        siblings: &Document,
        conditions: &mut Vec<Condition>,
    ) -> Result<()> {
        let field = path.as_str();
        for (name, operand) in siblings.iter().filter(|(name, _)| *name != "$options") {
            if name == "$not" {
                let mut negated = Vec::new();
                match &operand {
                    Value::Document(operators) => self.read_operators(path, operators, &mut negated)?,
                    pattern => negated.extend(self.read_clause(field, pattern)?),
                }
                conditions.push(Condition::Not(Box::new(conjunction(negated))));
                continue;
            }
            let specified =
                doc! { field: if name == "$regex" { siblings.clone() } else { doc! { name: operand } } };
            let node = Clause { parser: self.parser, path, name, operand, siblings }.parse()?;
            conditions.push(Condition::Leaf(Leaf {
                operator: name.to_owned(),
                specified,
                path: Some(path.clone()),
                node,
            }));
        }
        Ok(())
    }

    fn matcher(&self) -> Matcher<'_> {
        Matcher::new(Subject::Document(self.document), self.parser.environment.collation(), self.cx)
    }

    fn holds(&self, condition: &Condition) -> Result<bool> {
        match condition {
            Condition::Leaf(leaf) => self.matcher().matches(&leaf.node, self.document.as_ref()),
            Condition::Not(inner) => Ok(!self.holds(inner)?),
            Condition::List(name, clauses) => {
                let decisive = *name != "$and";
                for clause in clauses {
                    if self.holds(clause)? == decisive {
                        return Ok(*name == "$or");
                    }
                }
                Ok(*name != "$or")
            }
        }
    }

    /// Why a condition does not hold or, under a negation, why it does (`held`).
    fn condition(&self, condition: &Condition, held: bool) -> Result<Document> {
        match condition {
            Condition::Leaf(leaf) => self.leaf(leaf, held),
            Condition::Not(inner) => {
                Ok(doc! { "operatorName": "$not", "details": self.condition(inner, !held)? })
            }
            Condition::List(name, clauses) => {
                let held = held != (*name == "$nor");
                let mut causes = ArrayBuilder::new();
                for (index, clause) in (0..).zip(clauses) {
                    self.cx.check()?;
                    if self.holds(clause).is_ok_and(|holds| holds != held) {
                        continue;
                    }
                    let details = self.condition(clause, held)?;
                    causes.push_document(|out| {
                        out.push("index", index);
                        if let Condition::Leaf(Leaf { node: Node::Schema(schema), .. }) = clause
                            && !details.contains("specifiedAs")
                        {
                            schema.annotate(out);
                        }
                        out.push("details", details);
                    });
                }
                let key = if held { "clausesSatisfied" } else { "clausesNotSatisfied" };
                Ok(doc! { "operatorName": name, key: causes.finish() })
            }
        }
    }

    fn leaf(&self, leaf: &Leaf, held: bool) -> Result<Document> {
        // An `$expr` comes last among the conditions that it implies.
        let node =
            if leaf.path.is_none() { leaf.node.children().last().unwrap_or(&leaf.node) } else { &leaf.node };
        let details = match (node, &leaf.path) {
            (Node::Schema(_), _) if held => {
                return Ok(doc! { "operatorName": "$jsonSchema", "reason": "schema matched" });
            }
            (Node::Schema(schema), _) => return self.schema(schema),
            (Node::Expr(expression), _) => {
                match expression.evaluate(&self.document.clone().into(), self.cx) {
                    Ok(result) => doc! {
                        "reason": if held { "expression did match" } else { "expression did not match" },
                        "expressionResult": self.quote(result),
                    },
                    Err(fault) => doc! {
                        "reason": "failed to evaluate aggregation expression",
                        "details": doc! { "code": fault.code().0, "codeName": fault.code().name(), "errmsg": fault.message() },
                    },
                }
            }
            (Node::Not(positive), Some(path)) => self.field(positive, path, !held)?,
            (Node::Field(..) | Node::And(_), Some(path)) => self.field(node, path, held)?,
            _ => doc! { "reason": if held { "expression always evaluates to true" } else { ALWAYS_FALSE } },
        };
        let mut out = DocumentBuilder::new();
        out.push("operatorName", &leaf.operator)
            .push("specifiedAs", self.quote(&leaf.specified))
            .append(&details);
        Ok(out.finish())
    }

    /// mongod stops at the first document that lacks the path.
    fn considered(&self, path: &Path, arrays: Arrays) -> Result<Vec<Value>> {
        let reached = self.matcher().reached(path, self.document.as_ref(), arrays)?;
        Ok(reached.into_iter().take_while(|value| !value.is_missing()).collect())
    }

    /// `node` is a field's condition, or the conjunction that `$all` makes.
    fn field(&self, node: &Node, path: &Path, held: bool) -> Result<Document> {
        let predicate = if let Node::Field(_, predicate) = node { Some(predicate) } else { None };
        let Wording { failed, succeeded, expected, whole_arrays } = wording(predicate);
        let mut reason = if held { succeeded } else { failed };
        if matches!(predicate, Some(Predicate::Exists)) {
            return Ok(doc! { "reason": reason });
        }
        let reached = self.considered(path, Arrays::Whole)?;
        if reached.is_empty() {
            return Ok(doc! { "reason": "field was missing" });
        }
        if matches!(predicate, Some(Predicate::Geo(_)))
            && !any(&reached, |value| holds_geometry(value.as_ref()))?
        {
            reason = "could not find a valid geometry at the given path";
        }
        let values = if whole_arrays { reached } else { self.considered(path, Arrays::Elements)? };
        let mut out = DocumentBuilder::new();
        let seen = || values.iter().map(Value::kind);
        match expected.filter(|expected| !seen().any(|kind| expected.contains(kind))) {
            Some(expected) => {
                out.push("reason", "type did not match");
                push_types(&mut out, "consideredType", seen());
                push_types(&mut out, "expectedType", expected.types());
            }
            None => _ = out.push("reason", reason),
        }
        match &values[..] {
            [only] => out.push("consideredValue", self.quote(only)),
            _ => out.push(
                "consideredValues",
                self.quote(values.iter().take(MAX_CONSIDERED_VALUES).collect::<Array>()),
            ),
        };
        out.push("consideredValuesTruncated", (values.len() > MAX_CONSIDERED_VALUES).then_some(true));
        if matches!(predicate, Some(Predicate::Type(_))) {
            push_types(&mut out, "consideredType", seen());
        }
        Ok(out.finish())
    }
}

fn conjunction(mut conditions: Vec<Condition>) -> Condition {
    if conditions.len() == 1 { conditions.swap_remove(0) } else { Condition::List("$and", conditions) }
}

fn holds_geometry(value: ValueRef) -> Result<bool> {
    let items = value.as_array().into_iter().flat_map(|items| items.iter());
    any(std::iter::once(value).chain(items), |value| Ok(Geometry::read(value, None)?.is_some()))
}

/// One type's name under `key`, or several under its plural.
fn push_types(out: &mut DocumentBuilder, key: &str, types: impl Iterator<Item = Type>) {
    let names: BTreeSet<_> = types.map(Type::name).collect();
    match names.len() {
        0 | 1 => out.push(key, names.first()),
        _ => out.push(&format!("{key}s"), names.iter().collect::<Array>()),
    };
}
