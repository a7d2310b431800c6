//! From BSON to an expression tree, before any folding.

use foldhash::HashSet;
use pulkdb_value::{
    Array, Code, Context, Document, Error, MAX_DEPTH, Path, Result, Value, bail, ensure, error,
};

use crate::call::Call;
use crate::environment::{Meaning, check_name};
use crate::expression::{Node, Reference, Target};
use crate::{Environment, Expression, operators};

pub(crate) struct Parser {
    pub environment: Environment,
}

impl Parser {
    pub fn parse(&self, source: &Value) -> Result<Expression> {
        Context::check_current()?;
        match source {
            Value::String(text) if text.starts_with('$') => self.parse_reference(&text[1..]),
            Value::Array(items) => Ok(Node::Array(self.parse_each(items)?).into()),
            Value::Document(document) => match document.first() {
                Some((name, argument)) if name.starts_with('$') => self.parse_call(document, name, &argument),
                Some(_) => self.parse_object(document),
                None => Ok(Expression::constant(source.clone())),
            },
            constant => Ok(Expression::constant(constant.clone())),
        }
    }

    /// An argument that may have been left out.
    pub fn parse_optional(&self, source: &Value) -> Result<Expression> {
        if source.is_missing() { Ok(Expression::absent()) } else { self.parse(source) }
    }

    pub fn parse_each(&self, items: &Array) -> Result<Vec<Expression>> {
        items.iter().map(|item| self.parse(&item)).collect()
    }

    fn parse_call(&self, document: &Document, name: &str, argument: &Value) -> Result<Expression> {
        ensure!(
            document.len() == 1,
            15983,
            "An object representing an expression must have exactly one field: {document}"
        );
        match name {
            "$literal" | "$const" => Ok(Expression::constant(argument.clone())),
            "$expr" => self.parse(argument),
            _ => match operators::find(name) {
                Some(operator) => Ok(Node::Call(Call::parse(operator, argument, self)?).into()),
                None => bail!(Code::InvalidPipelineOperator, "Unrecognized expression '{name}'"),
            },
        }
    }

    fn parse_object(&self, document: &Document) -> Result<Expression> {
        let mut seen = HashSet::default();
        let mut fields = Vec::new();
        for (name, value) in document.iter() {
            check_field_name(name)?;
            ensure!(seen.insert(name), 16406, "duplicate field name specified in object literal: {document}");
            fields.push((name.into(), self.parse(&value)?));
        }
        Ok(Node::Object(fields).into())
    }

    /// `text` is what follows the first `$`.
    fn parse_reference(&self, text: &str) -> Result<Expression> {
        ensure!(!text.is_empty(), 16872, "'$' by itself is not a valid FieldPath");
        let (name, path) = match text.strip_prefix('$') {
            None => ("CURRENT", Some(text)),
            Some(rest) => rest.split_once('.').map_or((rest, None), |(name, path)| (name, Some(path))),
        };
        check_name(name, char::is_ascii_alphabetic)?;
        let target = self.resolve(name)?;
        let path = match path {
            Some("") => return Err(trailing_dot()),
            path => path.map(parse_field_path).transpose()?,
        };
        Ok(match target {
            Some(target) => Node::Variable(Reference { name: name.into(), target, path }),
            None => path.map_or(Node::Root, Node::Field),
        }
        .into())
    }

    /// `None` stands for the root document.
    fn resolve(&self, name: &str) -> Result<Option<Target>> {
        let environment = &self.environment;
        Ok(Some(match (environment.lookup(name), name) {
            (Some(Meaning::Declared(variable)), _) => Target::Declared(*variable),
            (Some(Meaning::Known(value)), _) => Target::Known(value.clone()),
            (None, "ROOT" | "CURRENT") => return Ok(None),
            (None, "REMOVE") => Target::Known(Value::Missing),
            (None, "NOW" | "CLUSTER_TIME") if environment.no_clock => Target::Unavailable,
            (None, "NOW") => Target::Known(Value::Date(environment.now())),
            (None, "USER_ROLES") => Target::Known(environment.user_roles.clone().into()),
            (None, "CLUSTER_TIME") => environment
                .cluster_time
                .map_or(Target::Unavailable, |time| Target::Known(Value::Timestamp(time))),
            (None, "JS_SCOPE" | "IS_MR") => Target::Unavailable,
            (None, "SEARCH_META") => {
                bail!(6347902, "Can't access $$SEARCH_META without a $search stage earlier in the pipeline")
            }
            (None, _) => bail!(17276, "Use of undefined variable: {name}"),
        }))
    }
}

/// A dotted path as aggregation accepts it, without the leading `$`.
pub fn parse_field_path(text: &str) -> Result<Path> {
    ensure!(!text.is_empty(), 40352, "FieldPath cannot be constructed with empty string");
    if text.ends_with('.') {
        return Err(trailing_dot());
    }
    let path = Path::new(text);
    ensure!(path.depth() <= MAX_DEPTH, Code::Overflow, "FieldPath is too long");
    path.parts().try_for_each(check_field_name)?;
    Ok(path)
}

fn trailing_dot() -> Error {
    error!(40353, "FieldPath must not end with a '.'.")
}

/// Refuses a name that cannot be one part of a field path.
pub fn check_field_name(name: &str) -> Result<()> {
    const RESERVED: [&str; 5] = ["$id", "$ref", "$db", "$recordId", "$sortKey"];
    let error = if name.is_empty() {
        error!(15998, "FieldPath field names may not be empty strings.")
    } else if name.starts_with('$') && !RESERVED.contains(&name) {
        error!(16410, "FieldPath field names may not start with '$', given '{name}'.")
    } else if name.contains('\0') {
        error!(16411, "FieldPath field names may not contain '{name}'.")
    } else if name.contains('.') {
        error!(16412, "FieldPath field names may not contain '.', given '{name}'.")
    } else {
        return Ok(());
    };
    Err(error.context("Consider using $getField or $setField for a field path with '.' or '$'."))
}
