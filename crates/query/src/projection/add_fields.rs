//! Reads the specification of `$addFields` and `$set`, in which every leaf is an expression.

use pulkdb_expression::{Environment, Expression, parse_field_path};
use pulkdb_value::{Document, Error, Path, Result, Value, ensure, error};

use super::tree::{Rule, Rules};

pub(super) fn parse(specification: &Document, environment: &Environment) -> Result<Rules> {
    let mut parser = Parser { specification, environment, rules: Rules::default(), faulty_expression: None };
    for (name, value) in specification.iter() {
        parser.field(parse_field_path(name)?, &value)?;
    }
    parser.faulty_expression.map_or(Ok(parser.rules), Err)
}

struct Parser<'a> {
    specification: &'a Document,
    environment: &'a Environment,
    rules: Rules,
    /// Held back, because mongod reports a fault in the paths first.
    faulty_expression: Option<Error>,
}

impl Parser<'_> {
    fn field(&mut self, path: Path, value: &Value) -> Result<()> {
        let specification = self.specification;
        let Some(object) = value.as_document().filter(|object| !object.is_empty()) else {
            return self.leaf(&path, value);
        };
        for (name, inner) in object.iter() {
            if name.starts_with('$') {
                ensure!(
                    object.len() == 1,
                    40181,
                    "an expression specification must contain exactly one field, the name of the expression. \
                     Found {} fields in {object}, while parsing object {specification}",
                    object.len()
                );
                return self.leaf(&path, value);
            }
            ensure!(
                !name.contains('.'),
                40183,
                "cannot use dotted field name '{name}' in a sub object: {specification}"
            );
            self.field(parse_field_path(&format!("{path}.{name}"))?, &inner)?;
        }
        Ok(())
    }

    fn leaf(&mut self, path: &Path, value: &Value) -> Result<()> {
        let rule = match Expression::parse(value, self.environment) {
            Ok(expression) => Rule::Compute(expression),
            Err(fault) if fault.is_interruption() => return Err(fault),
            Err(fault) => {
                self.faulty_expression.get_or_insert(fault);
                Rule::Keep
            }
        };
        self.rules.insert(path, rule).map_err(|_| self.conflict(path))
    }

    fn conflict(&self, path: &Path) -> Error {
        let mut others = Vec::new();
        self.rules.for_each(None, &mut |other, rule| {
            if other.overlaps(path) && !matches!(rule, Rule::Nested(_)) {
                others.push(other.clone());
            }
        });
        error!(
            40176,
            "specification contains two conflicting paths. Cannot specify both '{path}' and '{}': {}",
            others.iter().min().unwrap_or(path),
            self.specification
        )
    }
}
