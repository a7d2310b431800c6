//! Reads the operators that apply to a field, such as `{$gt: 1, $lt: 5}`.

use pulkdb_value::{Code, Document, Path, Pattern, Result, Value, ValueRef, bail, ensure, error};

use super::matcher::truncated;
use super::parse::{DBREF_FIELDS, Parser, is_operator_document, top_level_operator};
use super::search::{geo, near};
use super::{BitTest, Bits, Comparison, Node, Predicate, TypeSet, ValueSet};
use crate::integer;

/// One operator of a field.
pub(crate) struct Clause<'a> {
    pub parser: Parser<'a>,
    pub path: &'a Path,
    pub name: &'a str,
    pub operand: Value,
    /// All of the field's operators, this one included.
    pub siblings: &'a Document,
}

type ParseOperator = fn(&Clause) -> Result<Node>;

pub(super) static FIELD_OPERATORS: &[(&str, ParseOperator)] = &[
    ("$eq", |clause| compare(clause, Comparison::Eq)),
    ("$gt", |clause| compare(clause, Comparison::Gt)),
    ("$gte", |clause| compare(clause, Comparison::Gte)),
    ("$lt", |clause| compare(clause, Comparison::Lt)),
    ("$lte", |clause| compare(clause, Comparison::Lte)),
    ("$in", is_in),
    ("$ne", not_equal),
    ("$nin", |clause| Ok(is_in(clause)?.negated())),
    ("$not", not),
    ("$exists", exists),
    ("$type", has_type),
    ("$regex", regex),
    ("$options", options),
    ("$elemMatch", |clause| elem_match(clause, &clause.operand)),
    ("$all", all),
    ("$size", size),
    ("$mod", modulo),
    ("$bitsAllSet", |clause| bits(clause, Bits::AllSet)),
    ("$bitsAllClear", |clause| bits(clause, Bits::AllClear)),
    ("$bitsAnySet", |clause| bits(clause, Bits::AnySet)),
    ("$bitsAnyClear", |clause| bits(clause, Bits::AnyClear)),
    ("$geoWithin", geo),
    ("$within", geo),
    ("$geoIntersects", geo),
    ("$near", near),
    ("$nearSphere", near),
    ("$geoNear", near),
];

fn field_operator(name: &str) -> Option<ParseOperator> {
    FIELD_OPERATORS.iter().find(|(known, _)| *known == name).map(|(_, parse)| *parse)
}

/// Whether a document starts with an operator, other than `$not`, that applies to a field.
pub(crate) fn starts_with_field_operator(document: &Document) -> bool {
    document.names().next().is_some_and(|name| name != "$not" && field_operator(name).is_some())
}

/// Adds a condition for each operator.
pub(crate) fn parse_all(
    parser: Parser,
    path: &Path,
    siblings: &Document,
    nodes: &mut Vec<Node>,
) -> Result<()> {
    for (name, operand) in siblings.iter() {
        nodes.push(Clause { parser, path, name, operand, siblings }.parse()?);
        if nodes.last().is_some_and(Node::is_near) {
            break;
        }
    }
    Ok(())
}

fn parse_conjunction(parser: Parser, path: &Path, operators: &Document) -> Result<Node> {
    let mut nodes = Vec::new();
    parse_all(parser, path, operators, &mut nodes)?;
    Ok(Node::And(nodes))
}

impl Clause<'_> {
    pub fn parse(&self) -> Result<Node> {
        match field_operator(self.name) {
            Some(parse) => parse(self),
            None if self.name == "$where" => bail!(Code::BadValue, "$where cannot be applied to a field"),
            None => bail!(Code::BadValue, "unknown operator: {}", self.name),
        }
    }

    pub fn field(&self, predicate: Predicate) -> Node {
        Node::Field(self.path.clone(), predicate)
    }
}

/// What a bare value asks for: a regular expression matches, anything else equals.
pub(crate) fn implicit(value: Value) -> Result<Predicate> {
    match value {
        Value::Regex(regex) => Ok(Predicate::Regex(compile(regex.pattern(), regex.flags())?)),
        other => comparison(Comparison::Eq, other),
    }
}

fn comparison(comparison: Comparison, operand: Value) -> Result<Predicate> {
    ensure!(!matches!(operand, Value::Undefined), Code::BadValue, "cannot compare to undefined");
    Ok(Predicate::Compare(comparison, operand))
}

fn compile(pattern: &str, flags: &str) -> Result<Pattern> {
    if let Some(flag) = flags.chars().find(|flag| !"imsxu".contains(*flag)) {
        bail!(51108, " invalid flag in regex options: {flag}");
    }
    Pattern::new(pattern, flags)
}

fn compare(clause: &Clause, kind: Comparison) -> Result<Node> {
    ensure!(
        kind == Comparison::Eq || !matches!(clause.operand, Value::Regex(_)),
        Code::BadValue,
        "Can't have RegEx as arg to non-equality predicate over field '{}'.",
        clause.path
    );
    Ok(clause.field(comparison(kind, clause.operand.clone())?))
}

fn not_equal(clause: &Clause) -> Result<Node> {
    ensure!(!matches!(clause.operand, Value::Regex(_)), Code::BadValue, "Can't have regex as arg to $ne.");
    Ok(compare(clause, Comparison::Eq)?.negated())
}

fn is_in(clause: &Clause) -> Result<Node> {
    let Value::Array(items) = &clause.operand else {
        bail!(Code::BadValue, "{} needs an array", clause.name)
    };
    let (mut values, mut patterns) = (Vec::new(), Vec::new());
    for item in items.iter() {
        match item {
            Value::Regex(regex) => patterns.push(compile(regex.pattern(), regex.flags())?),
            Value::Undefined => bail!(Code::BadValue, "Cannot insert undefined into InListData"),
            Value::Document(nested) if is_operator_document(nested.as_ref()) => {
                bail!(Code::BadValue, "cannot nest $ under $in")
            }
            value => values.push(value),
        }
    }
    Ok(clause.field(Predicate::In(ValueSet::checked(
        values,
        patterns,
        clause.parser.environment.collation(),
    )?)))
}

fn not(clause: &Clause) -> Result<Node> {
    let positive = match &clause.operand {
        Value::Regex(_) => clause.field(implicit(clause.operand.clone())?),
        Value::Document(operators) => {
            ensure!(!operators.is_empty(), Code::BadValue, "$not argument must be a non-empty object");
            parse_conjunction(clause.parser, clause.path, operators)?
        }
        _ => bail!(Code::BadValue, "$not argument must be a regex or an object"),
    };
    Ok(positive.negated())
}

fn exists(clause: &Clause) -> Result<Node> {
    let node = clause.field(Predicate::Exists);
    Ok(if clause.operand.is_truthy() { node } else { node.negated() })
}

fn has_type(clause: &Clause) -> Result<Node> {
    let types = TypeSet::parse(clause.operand.as_ref())?;
    ensure!(!types.is_empty(), Code::FailedToParse, "{} must match at least one type", clause.path);
    Ok(clause.field(Predicate::Type(types)))
}

fn regex(clause: &Clause) -> Result<Node> {
    let (mut pattern, mut flags) = (String::new(), String::new());
    for (name, value) in clause.siblings.iter() {
        match (name, value) {
            ("$regex", Value::String(text)) => pattern = text.to_string(),
            ("$regex", Value::Regex(regex)) => {
                pattern = regex.pattern().to_owned();
                ensure!(
                    flags.is_empty() || regex.flags().is_empty(),
                    51074,
                    "options set in both $regex and $options"
                );
                flags.push_str(regex.flags());
            }
            ("$regex", _) => bail!(Code::BadValue, "$regex has to be a string"),
            ("$options", Value::String(text)) => {
                ensure!(flags.is_empty(), 51075, "options set in both $regex and $options");
                flags = text.to_string();
            }
            ("$options", _) => bail!(Code::BadValue, "$options has to be a string"),
            _ => {}
        }
    }
    Ok(clause.field(Predicate::Regex(compile(&pattern, &flags)?)))
}

/// `$regex` reads its options itself.
fn options(clause: &Clause) -> Result<Node> {
    ensure!(clause.siblings.contains("$regex"), Code::BadValue, "$options needs a $regex");
    Ok(Node::Always(true))
}

fn elem_match(clause: &Clause, operand: &Value) -> Result<Node> {
    let Value::Document(condition) = operand else { bail!(Code::BadValue, "$elemMatch needs an Object") };
    let parser = Parser { top_level: false, ..clause.parser };
    let first = condition.names().next().unwrap_or_default();
    let tests_value = first.starts_with('$')
        && top_level_operator(first).is_none()
        && !condition.names().any(|name| DBREF_FIELDS.contains(&name));
    Ok(clause.field(match tests_value {
        true => Predicate::ElemMatchValue(Box::new(parse_conjunction(parser, clause.path, condition)?)),
        false => Predicate::ElemMatchObject(Box::new(parser.filter(condition)?)),
    }))
}

fn all(clause: &Clause) -> Result<Node> {
    let Value::Array(items) = &clause.operand else { bail!(Code::BadValue, "$all needs an array") };
    let elem_match_operand = |item: &Value| {
        item.as_document()?.first().filter(|(name, _)| *name == "$elemMatch").map(|(_, operand)| operand)
    };
    let of_elem_matches = elem_match_operand(&items.get(0)).is_some();
    let parse = |item: Value| {
        if of_elem_matches {
            let operand = elem_match_operand(&item)
                .ok_or_else(|| error!(Code::BadValue, "$all/$elemMatch has to be consistent"))?;
            return elem_match(clause, &operand);
        }
        let is_operator = item.as_document().is_some_and(starts_with_field_operator);
        ensure!(!is_operator, Code::BadValue, "no $ expressions in $all");
        Ok(clause.field(implicit(item)?))
    };
    Ok(if items.is_empty() {
        Node::Always(false)
    } else {
        Node::And(items.iter().map(parse).collect::<Result<_>>()?)
    })
}

fn size(clause: &Clause) -> Result<Node> {
    let size = integer::non_negative_int("$size", "$size", clause.operand.as_ref())?;
    Ok(clause.field(Predicate::Size(size as usize)))
}

fn modulo(clause: &Clause) -> Result<Node> {
    let Value::Array(items) = &clause.operand else {
        bail!(Code::BadValue, "malformed mod, needs to be an array");
    };
    let mut items = items.refs();
    let mut number = |name: &str| match items.next() {
        None => bail!(Code::BadValue, "malformed mod, not enough elements"),
        Some(item) if item.is_number() => Ok(item),
        Some(_) => bail!(Code::BadValue, "malformed mod, {name} not a number"),
    };
    let (divisor, remainder) = (number("divisor")?, number("remainder")?);
    ensure!(items.next().is_none(), Code::BadValue, "malformed mod, too many elements");
    let (divisor, remainder) = (mod_operand("divisor", divisor)?, mod_operand("remainder", remainder)?);
    ensure!(divisor != 0, Code::BadValue, "divisor cannot be 0");
    Ok(clause.field(Predicate::Mod { divisor, remainder }))
}

fn mod_operand(name: &str, number: ValueRef) -> Result<i64> {
    truncated(number).ok_or_else(|| {
        let cause = match number.as_decimal().is_some_and(|n| n.is_finite()) {
            true => "Out of bounds coercing to integral value",
            false => "Unable to coerce NaN/Inf to integral type",
        };
        error!(Code::BadValue, "malformed mod, {name} value is invalid :: caused by :: {cause}")
    })
}

fn bits(clause: &Clause, kind: Bits) -> Result<Node> {
    Ok(clause.field(Predicate::Bits(BitTest::parse(kind, clause.path, clause.operand.as_ref())?)))
}
