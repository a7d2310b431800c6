//! Stages that make a new document of each one.

use std::sync::Arc;

use pulkdb_expression::{Dependencies, Expression};
use pulkdb_query::Projection;
use pulkdb_value::display::Computed;
use pulkdb_value::{Array, Context, Document, Path, Result, Row, Value, arguments, bail, doc, ensure, error};

use crate::{Cursor, Operation, ParseContext, Run, Stage, StageKind, Trait, cursors};

const ANYWHERE: &[Trait] = &[Trait::InChangeStream];

pub(super) static STAGES: &[StageKind] = &[
    StageKind::new("$project", project, ANYWHERE),
    StageKind::new("$addFields", |argument, context| add_fields("$addFields", argument, context), ANYWHERE),
    StageKind::new("$set", |argument, context| add_fields("$set", argument, context), ANYWHERE),
    StageKind::new("$unset", unset, ANYWHERE),
    StageKind::new("$replaceRoot", replace_root, ANYWHERE),
    StageKind::new("$replaceWith", replace_with, ANYWHERE),
];

#[derive(Clone)]
pub(crate) enum Reshape {
    Project(Projection),
    /// The new root, and what an error calls it.
    Replace(Expression, &'static str),
}

fn projection(name: &'static str, written: &str, parsed: Result<Projection>) -> Result<Vec<Stage>> {
    Stage::only(
        name,
        Reshape::Project(parsed.map_err(|error| error.context(format_args!("Invalid {written}")))?),
    )
}

fn project(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Some(spec) = argument.as_document() else { bail!(15969, "$project specification must be an object") };
    projection("$project", "$project", Projection::for_project(spec, &context.environment))
}

fn add_fields(name: &'static str, argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Some(spec) = argument.as_document() else {
        bail!(40272, "{name} specification stage must be an object, got {}", argument.kind())
    };
    projection(name, name, Projection::for_add_fields(spec, &context.environment))
}

fn unset(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let paths = match argument {
        Value::String(_) => Array::from_iter([argument]),
        Value::Array(paths) => paths.clone(),
        _ => bail!(31002, "$unset specification must be a string or an array"),
    };
    ensure!(
        !paths.is_empty(),
        31119,
        "$unset specification must be a string or an array with at least one field"
    );
    let paths: Vec<&str> =
        paths.refs().map(|path| path.as_str()).collect::<Option<_>>().ok_or_else(|| {
            error!(31120, "$unset specification must be a string or an array containing only string values")
        })?;
    ensure!(!paths.iter().any(|path| path.contains('\0')), 9527900, "illegal embedded NUL byte");
    projection("$project", "$unset", Projection::for_unset(paths, &context.environment))
}

arguments! {
    struct ReplaceRoot { new_root: Value }
}

fn replace_root(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Some(spec) = argument.as_document() else {
        bail!(40229, "expected an object as specification for $replaceRoot stage, got {}", argument.kind())
    };
    let ReplaceRoot { new_root } = arguments::parse(spec, "$replaceRoot")?;
    let root = Expression::parse(&new_root, &context.environment)?;
    Stage::only("$replaceRoot", Reshape::Replace(root, "'newRoot' expression "))
}

fn replace_with(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let root = Expression::parse(argument, &context.environment)?;
    Stage::only("$replaceRoot", Reshape::Replace(root, "'replacement document' "))
}

/// The document that `value` must be, which was computed from `input`.
pub(super) fn expect_root(
    value: Value,
    what: &str,
    input: impl FnOnce(&Value) -> Document,
) -> Result<Document> {
    match value {
        Value::Document(document) => Ok(document),
        other => bail!(
            40228,
            "{what} must evaluate to an object, but resulting value was: {}. Type of resulting value: '{}'. Input \
             document: {}",
            Computed(&other),
            other.kind(),
            Computed(input(&other))
        ),
    }
}

impl Reshape {
    pub fn apply(&self, row: &Row, cx: &Context) -> Result<Document> {
        match self {
            Self::Project(projection) => projection.apply(row, cx),
            Self::Replace(root, what) => {
                let document = expect_root(root.evaluate(row, cx)?, what, |_| {
                    // mongod shows the fields that it read.
                    let mut needs = Dependencies::default();
                    root.dependencies(&mut needs);
                    row.document.elements().filter(|field| needs.reads(&Path::new(field.name()))).collect()
                })?;
                Ok(if root.as_call().is_some() { document.uncharged() } else { document })
            }
        }
    }
}

impl Operation for Reshape {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        Ok(cursors::map(input, move |row, run| Ok(Some(Row { document: self.apply(&row, run.cx)?, ..row }))))
    }

    fn explain(&self) -> Value {
        match self {
            Self::Project(projection) => projection.to_document().into(),
            Self::Replace(root, _) => doc! { "newRoot": root.to_value() }.into(),
        }
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        match self {
            Self::Project(projection) => projection.dependencies(needs),
            Self::Replace(root, _) => root.dependencies(needs),
        }
        Some(())
    }

    fn replaces_document(&self) -> bool {
        match self {
            Self::Project(projection) => projection.is_inclusion(),
            Self::Replace(..) => true,
        }
    }

    fn commutes_with_filter(&self, path: &Path) -> bool {
        matches!(self, Self::Project(projection) if projection.leaves_unchanged(path))
    }

    fn renamed_from(&self, path: &Path) -> Option<Path> {
        let Self::Project(projection) = self else { return None };
        let rule = projection.to_document().get(path.part(0));
        // A dotted source would gather values from arrays.
        let source = Path::new(rule.as_str()?.strip_prefix('$').filter(|name| !name.contains(['$', '.']))?);
        Some(if path.depth() == 1 { source } else { source.join(path.suffix(1)) })
    }

    fn evaluated_once(&self) -> Vec<&Expression> {
        match self {
            Self::Project(projection) => projection.top_expressions().collect(),
            Self::Replace(root, _) => vec![root],
        }
    }

    fn is_one_to_one(&self) -> bool {
        true
    }
}
