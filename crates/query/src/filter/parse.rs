//! Reads a filter document: its fields, and the operators that stand in place of a field.

use pulkdb_expression::{Environment, Expression};
use pulkdb_value::arguments::exact_integer;
use pulkdb_value::{
    Code, Context, Document, DocumentRef, MAX_DEPTH, Path, Result, Value, array, bail, doc, ensure,
};

use super::implied::with_implied;
use super::{Features, Node, operators};
use crate::Schema;

#[derive(Clone, Copy)]
pub(crate) struct Parser<'a> {
    pub environment: &'a Environment,
    pub features: Features,
    /// False inside an `$elemMatch`.
    pub top_level: bool,
}

/// `None` is a clause with no effect.
type ParseTopLevel = fn(Parser, &Value) -> Result<Option<Node>>;

pub(super) static TOP_LEVEL_OPERATORS: &[(&str, ParseTopLevel)] = &[
    ("$and", |parser, operand| Ok(Some(Node::And(parser.clauses("$and", operand)?)))),
    ("$or", |parser, operand| Ok(Some(Node::Or(parser.clauses("$or", operand)?)))),
    ("$nor", |parser, operand| Ok(Some(Node::Nor(parser.clauses("$nor", operand)?)))),
    ("$expr", expr),
    ("$jsonSchema", json_schema),
    ("$where", where_clause),
    ("$text", super::search::text),
    ("$sampleRate", sample_rate),
    ("$alwaysTrue", |_, operand| always("$alwaysTrue", true, operand)),
    ("$alwaysFalse", |_, operand| always("$alwaysFalse", false, operand)),
    ("$comment", |_, _| Ok(None)),
];

pub(crate) const DBREF_FIELDS: [&str; 3] = ["$ref", "$id", "$db"];

pub(super) fn top_level_operator(name: &str) -> Option<ParseTopLevel> {
    TOP_LEVEL_OPERATORS.iter().find(|(known, _)| *known == name).map(|(_, parse)| *parse)
}

/// Whether a field's operand is `{$operator: ...}` rather than a value to equal.
pub(crate) fn is_operator_document(document: DocumentRef) -> bool {
    let has = |name| !document.get(name).is_missing();
    document.elements().next().is_some_and(|first| first.name().starts_with('$'))
        && !(has("$ref") && has("$id"))
}

pub(crate) fn parse_path(name: &str) -> Result<Path> {
    let path = Path::new(name);
    ensure!(path.depth() <= MAX_DEPTH, 5729100, "FieldPath is too long");
    Ok(path)
}

impl<'a> Parser<'a> {
    pub fn new(environment: &'a Environment, features: Features) -> Self {
        Self { environment, features, top_level: true }
    }

    pub fn filter(self, filter: &Document) -> Result<Node> {
        let mut nodes = Vec::new();
        for (name, operand) in filter.iter() {
            self.clause(name, operand, &mut nodes)?;
        }
        Ok(if nodes.len() == 1 { nodes.swap_remove(0) } else { Node::And(nodes) })
    }

    /// Adds the conditions of one field of a filter.
    pub fn clause(self, name: &str, operand: Value, nodes: &mut Vec<Node>) -> Result<()> {
        if name.starts_with('$') && !DBREF_FIELDS.contains(&name) {
            let Some(parse) = top_level_operator(name) else {
                let advice = match name {
                    "$not" => "If you are trying to negate an entire expression, use $nor.",
                    _ => {
                        "If you have a field name that starts with a '$' symbol, consider using $getField or $setField."
                    }
                };
                bail!(Code::BadValue, "unknown top level operator: {name}. {advice}");
            };
            nodes.extend(parse(self, &operand)?);
            return Ok(());
        }
        let path = parse_path(name)?;
        match operand {
            Value::Document(operators) if is_operator_document(operators.as_ref()) => {
                operators::parse_all(self, &path, &operators, nodes)?
            }
            value => nodes.push(Node::Field(path, operators::implicit(value)?)),
        }
        Ok(())
    }

    fn clauses(self, name: &str, operand: &Value) -> Result<Vec<Node>> {
        let Value::Array(clauses) = operand else {
            bail!(Code::BadValue, "{name} argument must be an array")
        };
        ensure!(!clauses.is_empty(), Code::BadValue, "{name} argument must be a non-empty array");
        let parse = |clause| match clause {
            Value::Document(filter) => self.filter(&filter),
            _ => bail!(Code::BadValue, "{name} argument's entries must be objects"),
        };
        clauses.iter().map(parse).collect()
    }

    pub fn require_top_level(self, name: &str) -> Result<()> {
        ensure!(self.top_level, Code::BadValue, "{name} can only be applied to the top-level document");
        Ok(())
    }

    fn require_expressions(self, name: &str) -> Result<()> {
        self.require_top_level(name)?;
        let place = if self.features.upsert { "the query predicate for an upsert" } else { "this context" };
        ensure!(self.features.expr, Code::QueryFeatureNotAllowed, "{name} is not allowed in {place}");
        Ok(())
    }
}

fn expr(parser: Parser, operand: &Value) -> Result<Option<Node>> {
    parser.require_expressions("$expr")?;
    Ok(Some(with_implied(Expression::parse(operand, parser.environment)?, parser.environment.collation())))
}

fn where_clause(parser: Parser, operand: &Value) -> Result<Option<Node>> {
    ensure!(parser.features.javascript, Code::BadValue, "$where is not allowed in this context");
    parser.require_top_level("$where")?;
    let source = match operand {
        Value::String(source) | Value::Code(source) => source.clone(),
        Value::CodeWithScope(_) => {
            bail!(4649201, "$where no longer supports deprecated BSON type CodeWScope")
        }
        _ => bail!(Code::BadValue, "$where got bad type"),
    };
    ensure!(!parser.environment.no_scripting, 6108304, "no globalScriptEngine in $where parsing");
    let sandbox = parser.environment.javascript()?;
    Context::with_current(|cx| sandbox.compile(&source, cx))?;
    Ok(Some(Node::Where(source, sandbox)))
}

fn json_schema(parser: Parser, operand: &Value) -> Result<Option<Node>> {
    ensure!(
        parser.features.json_schema,
        Code::QueryFeatureNotAllowed,
        "$jsonSchema is not allowed in this context"
    );
    let Value::Document(schema) = operand else { bail!(Code::TypeMismatch, "$jsonSchema must be an object") };
    Ok(Some(Node::Schema(Schema::parse(schema)?.into())))
}

fn sample_rate(parser: Parser, operand: &Value) -> Result<Option<Node>> {
    parser.require_expressions("$sampleRate")?;
    let Some(rate) = operand.as_f64() else {
        bail!(Code::BadValue, "argument to $sampleRate must be a numeric type");
    };
    ensure!((0.0..=1.0).contains(&rate), Code::BadValue, "numeric argument to $sampleRate must be in [0, 1]");
    expr(parser, &doc! { "$lt": array![doc! { "$rand": doc! {} }, rate] }.into())
}

fn always(name: &str, outcome: bool, operand: &Value) -> Result<Option<Node>> {
    let one = exact_integer(name, operand.as_ref())?;
    ensure!(one == 1, Code::FailedToParse, "{name} must be an integer value of 1");
    Ok(Some(Node::Always(outcome)))
}
