//! Reads the specification of `find`'s projection, `$project` and `$unset`.

use pulkdb_expression::{Environment, Expression, operator_names, parse_field_path};
use pulkdb_value::{
    Code, Document, Error, MAX_DEPTH, Path, Result, Value, ValueRef, bail, doc, ensure, error,
};

use super::tree::{Rule, Rules};
use super::{Kind, Projection};
use crate::filter::{DBREF_FIELDS, Features, Filter};

const POSITIONAL_WITH_ELEM_MATCH: &str = "Cannot specify positional operator and $elemMatch.";

pub(super) struct Parser<'a> {
    environment: &'a Environment,
    /// The filter of a `find`; `None` in a pipeline, which lacks `$`, `$slice` and `$elemMatch`.
    filter: Option<&'a Document>,
    /// Set by the first field that only one kind allows.
    kind: Option<Kind>,
    positional: Option<(Path, Filter)>,
    has_slice: bool,
    has_elem_match: bool,
    has_meta: bool,
}

impl<'a> Parser<'a> {
    pub fn new(environment: &'a Environment, filter: Option<&'a Document>) -> Self {
        Self {
            environment,
            filter,
            kind: None,
            positional: None,
            has_slice: false,
            has_elem_match: false,
            has_meta: false,
        }
    }

    pub fn parse(mut self, specification: &Document) -> Result<Projection> {
        let mut rules = Rules::default();
        for (name, value) in specification.iter() {
            self.field(&mut rules, None, name, &value)?;
        }
        let includes = match rules.get("_id") {
            Some(Rule::Keep) => true,
            _ => !self.has_slice && (self.has_elem_match || self.has_meta && self.filter.is_none()),
        };
        let kind = self.kind.unwrap_or(if includes { Kind::Inclusion } else { Kind::Exclusion });
        if kind == Kind::Inclusion && rules.get("_id").is_none() {
            add(&mut rules, &"_id".into(), Rule::Keep)?;
        }
        Ok(Projection::new(kind, rules, self.positional))
    }

    /// `parent` is the path of the object that `name` is in, and `rules` are that object's.
    fn field(&mut self, rules: &mut Rules, parent: Option<&Path>, name: &str, value: &Value) -> Result<()> {
        let positional = name.strip_suffix(".$");
        ensure!(
            !name.contains(".$."),
            31394,
            "As of 4.4, it's illegal to specify positional operator in the middle of a path.Positional projection \
             may only be used at the end, for example: a.b.$. If the query previously used a form like a.b.$.d, \
             remove the parts following the '$' and the results will be equivalent."
        );
        if let Some(array) = positional {
            return self.positional(rules, parent, array, value);
        }
        let path = parse_field_path(name)?;
        let is_id = parent.is_none() && name == "_id";
        match value {
            Value::Document(object) => self.object(rules, parent, &path, object),
            _ if is_flag(value) => {
                add(rules, &path, if value.is_truthy() { Rule::Keep } else { Rule::Drop })?;
                match value.is_truthy() {
                    _ if is_id => Ok(()),
                    true => self.include(name),
                    false => self.require(Kind::Exclusion, || {
                        error!(31254, "Cannot do exclusion on field {name} in inclusion projection")
                    }),
                }
            }
            _ => {
                add(rules, &path, Rule::Compute(Expression::parse(value, self.environment)?))?;
                self.require(Kind::Inclusion, || {
                    error!(31310, "Cannot use an expression {name}: {value} in an exclusion projection")
                })
            }
        }
    }

    fn require(&mut self, kind: Kind, refusal: impl FnOnce() -> Error) -> Result<()> {
        if *self.kind.get_or_insert(kind) == kind { Ok(()) } else { Err(refusal()) }
    }

    fn include(&mut self, name: &str) -> Result<()> {
        self.require(Kind::Inclusion, || {
            error!(31253, "Cannot do inclusion on field {name} in exclusion projection")
        })
    }

    fn positional(
        &mut self,
        rules: &mut Rules,
        parent: Option<&Path>,
        array: &str,
        value: &Value,
    ) -> Result<()> {
        let Some(filter) = self.filter else {
            bail!(31324, "Cannot use positional projection in aggregation projection");
        };
        let is_object = value.as_document().is_some();
        ensure!(!is_object, 31271, "positional projection cannot be used with an expression or sub object");
        ensure!(is_flag(value), 31308, "positional projection cannot be used with a literal");
        ensure!(value.is_truthy(), 31395, "positional projection cannot be used with exclusion");
        ensure!(
            self.positional.is_none(),
            31276,
            "Cannot specify more than one positional projection per query."
        );
        ensure!(!self.has_elem_match, 31256, "{POSITIONAL_WITH_ELEM_MATCH}");
        ensure!(!array.is_empty(), 5392900, "Projection on field .$ is invalid");
        let path = parse_field_path(array)?;
        let filter = Filter::parse(filter, self.environment, Features::NONE)?;
        add(rules, &path, Rule::Keep)?;
        self.positional = Some((parent.map_or(path, |parent| parent.join(array)), filter));
        self.include(&format!("{array}.$"))
    }

    /// An operator, or the fields of a subdocument.
    fn object(
        &mut self,
        rules: &mut Rules,
        parent: Option<&Path>,
        path: &Path,
        object: &Document,
    ) -> Result<()> {
        let Some((first, operand)) = object.first() else {
            bail!(51270, "Invalid empty sub-projection: {path}")
        };
        let whole_path = parent.map_or(path.clone(), |parent| parent.join(path.as_str()));
        ensure!(whole_path.depth() <= MAX_DEPTH, Code::Overflow, "FieldPath concat would be too long");
        if first.starts_with('$') && object.len() == 1 && !DBREF_FIELDS.contains(&first) {
            return match (first, self.filter) {
                ("$slice", Some(_)) => self.slice(rules, path, object, &operand),
                ("$elemMatch", Some(_)) => self.elem_match(rules, &whole_path, &operand),
                ("$elemMatch", None) => {
                    bail!(Code::InvalidPipelineOperator, "Cannot use $elemMatch in this context")
                }
                _ => self.expression(rules, path, first, object),
            };
        }
        let nested = rules.descend(path, path.depth()).map_err(|depth| collision(path, depth))?;
        object.iter().try_for_each(|(name, value)| self.field(nested, Some(&whole_path), name, &value))
    }

    fn expression(
        &mut self,
        rules: &mut Rules,
        path: &Path,
        operator: &str,
        object: &Document,
    ) -> Result<()> {
        let expression = Expression::parse(&object.clone().into(), self.environment);
        if expression.is_err() && operator != "$expr" && !operator_names().any(|known| known == operator) {
            bail!(31325, "Unknown expression {operator}");
        }
        if operator == "$meta" {
            self.has_meta = true;
        } else {
            self.require(Kind::Inclusion, || {
                error!(31252, "Cannot use expression other than $meta in exclusion projection")
            })?;
        }
        add(rules, path, Rule::Compute(expression?))
    }

    /// What is not `find`'s `$slice` may still be the expression of that name.
    fn slice(&mut self, rules: &mut Rules, path: &Path, object: &Document, operand: &Value) -> Result<()> {
        let Err(fault) = slice_rule(operand.as_ref()).and_then(|rule| add(rules, path, rule)) else {
            self.has_slice = true;
            return Ok(());
        };
        self.expression(rules, path, "$slice", object).map_err(|cause| {
            cause.context(format_args!(
                "Invalid $slice syntax. The given syntax {object} did not match the find() syntax because :: {}: \
                 {fault} :: The given syntax did not match the expression $slice syntax.",
                fault.code().name()
            ))
        })
    }

    fn elem_match(&mut self, rules: &mut Rules, path: &Path, operand: &Value) -> Result<()> {
        let kind = operand.kind();
        ensure!(
            operand.as_document().is_some(),
            31274,
            "elemMatch: Invalid argument, object required, but got {kind}"
        );
        ensure!(self.positional.is_none(), 31255, "{POSITIONAL_WITH_ELEM_MATCH}");
        ensure!(path.depth() == 1, 31275, "Cannot use $elemMatch projection on a nested field.");
        let filter = doc! { (path.as_str()): doc! { "$elemMatch": operand } };
        self.has_elem_match = true;
        add(rules, path, Rule::ElemMatch(Box::new(Filter::parse(&filter, self.environment, Features::NONE)?)))
    }
}

fn is_flag(value: &Value) -> bool {
    value.is_number() || value.as_bool().is_some()
}

fn add(rules: &mut Rules, path: &Path, rule: Rule) -> Result<()> {
    rules.insert(path, rule).map_err(|depth| collision(path, depth))
}

fn collision(path: &Path, depth: usize) -> Error {
    match depth == path.depth() {
        true => error!(31250, "Path collision at {path}"),
        false => error!(31249, "Path collision at {path} remaining portion {}", path.suffix(1)),
    }
}

fn slice_rule(operand: ValueRef) -> Result<Rule> {
    if let Some(count) = operand.as_clamped_i64() {
        return Ok(Rule::Slice { start: count.min(0), limit: count.unsigned_abs() as usize });
    }
    let Some(items) = operand.as_array() else {
        bail!(31273, "$slice only supports numbers and [skip, limit] arrays");
    };
    ensure!(items.len() == 2, 31272, "$slice array argument should be of form [skip, limit]");
    let number = |at: usize, code: i32, name: &str| {
        let item = items.get(at);
        item.as_clamped_i64().ok_or_else(|| {
            error!(code, "$slice expects the {name} argument to be a number, got {}", item.kind())
        })
    };
    let (start, limit) = (number(0, 31257, "skip")?, number(1, 31258, "limit")?);
    ensure!(limit > 0, 31259, "$slice limit must be positive, got {limit}");
    Ok(Rule::Slice { start, limit: limit as usize })
}
