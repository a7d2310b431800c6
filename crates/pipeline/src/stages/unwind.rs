//! `$unwind`: a row for each element of an array.

use std::sync::Arc;

use pulkdb_expression::{Dependencies, parse_field_path};
use pulkdb_value::{Path, Result, Row, Stencil, Str, Value, ValueRef, bail, doc, ensure};

use crate::cursors::{self, Expansion};
use crate::edit::{Carried, set_path};
use crate::{Cursor, Flow, Operation, ParseContext, Run, Sink, Stage, StageKind};

pub(super) static STAGES: &[StageKind] = &[StageKind::new("$unwind", parse, &[])];

#[derive(Clone)]
pub(crate) struct Unwind {
    pub path: Path,
    /// Whether a row stays if its array is empty, null or missing.
    pub preserve: bool,
    pub index: Option<Path>,
    pub carried: Carried,
}

fn parse(argument: &Value, _: &ParseContext) -> Result<Vec<Stage>> {
    let options = match argument {
        Value::String(path) => doc! { "path": path },
        Value::Document(options) => options.clone(),
        other => bail!(
            15981,
            "expected either a string or an object as specification for $unwind stage, got {}",
            other.kind()
        ),
    };
    let (mut path, mut preserve, mut index) = (Str::default(), false, None);
    for (name, value) in options.iter() {
        let kind = value.kind();
        match (name, value) {
            ("path", Value::String(text)) => path = text,
            ("path", _) => bail!(28808, "expected a string as the path for $unwind stage, got {kind}"),
            ("preserveNullAndEmptyArrays", Value::Bool(flag)) => preserve = flag,
            ("preserveNullAndEmptyArrays", _) => {
                bail!(
                    28809,
                    "expected a boolean for the preserveNullAndEmptyArrays option to $unwind stage, got {kind}"
                )
            }
            ("includeArrayIndex", Value::String(text)) if !text.is_empty() => {
                ensure!(
                    !text.starts_with('$'),
                    28822,
                    "includeArrayIndex option to $unwind stage should not be prefixed with a '$': {text}"
                );
                index = Some(text);
            }
            ("includeArrayIndex", _) => {
                bail!(
                    28810,
                    "expected a non-empty string for the includeArrayIndex  option to $unwind stage, got {kind}"
                )
            }
            _ => bail!(28811, "unrecognized option to $unwind stage: {name}"),
        }
    }
    ensure!(!path.is_empty(), 28812, "no path specified to $unwind stage");
    let Some(path) = path.strip_prefix('$') else {
        bail!(28818, "path option to $unwind stage should be prefixed with a '$': {path}")
    };
    ensure!(!path.contains('\0'), 16419, "field path must not contain embedded null characters");
    let path = parse_field_path(path)?;
    let index = index.map(|index| parse_field_path(&index)).transpose()?;
    Stage::only("$unwind", Unwind { path, preserve, index, carried: Carried::default() })
}

impl Unwind {
    /// Records which element a row came from; none if it came from no array.
    #[inline]
    pub fn number(&self, mut row: Row, position: Option<usize>) -> Row {
        if let Some(path) = &self.index {
            let position = position.map_or(ValueRef::Null, |position| ValueRef::Long(position as i64));
            row.document = set_path(&row.document, path, position);
        }
        row
    }
}

impl Operation for Unwind {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        Ok(cursors::expand(input, Unwinding::new(self)))
    }

    fn explain(&self) -> Value {
        let shown = doc! {
            "path": format!("${}", self.path),
            "preserveNullAndEmptyArrays": self.preserve.then_some(true),
            "includeArrayIndex": self.index.as_ref().map(Path::as_str),
        };
        shown.into()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        needs.add_field(&self.path);
        Some(())
    }

    fn commutes_with_filter(&self, path: &Path) -> bool {
        [&self.path].into_iter().chain(&self.index).all(|changed| changed.part(0) != path.part(0))
    }
}

struct Unwinding {
    stage: Arc<Unwind>,
    row: Option<Row>,
    /// How many elements have been handed over.
    position: usize,
    stencil: Stencil,
}

impl Unwinding {
    fn new(stage: Arc<Unwind>) -> Self {
        Self { stage, row: None, position: 0, stencil: Stencil::default() }
    }
}

impl Expansion for Unwinding {
    fn accept(&mut self, row: Row, _: Run) -> Result<()> {
        (self.row, self.position) = (Some(row), 0);
        Ok(())
    }

    fn drain(&mut self, run: Run, sink: Sink) -> Result<Flow> {
        let Some(row) = self.row.take() else { return Ok(Flow::Continue) };
        let stage = &*self.stage;
        let value = self.stencil.cut(stage.carried.fields(&row.document), &stage.path);
        let array = match value {
            ValueRef::Array(array) if !array.is_empty() => array,
            value if !stage.preserve && (value.is_nullish() || value.as_array().is_some()) => {
                return Ok(Flow::Continue);
            }
            ValueRef::Array(_) => {
                let document = set_path(&row.document, &stage.path, ValueRef::Missing);
                return sink(stage.number(row.with_document(document), None));
            }
            _ => return sink(stage.number(row.clone(), None)),
        };
        for element in array.as_document().elements().skip(self.position) {
            run.cx.check()?;
            self.position += 1;
            let unwound = row.with_document(self.stencil.fill(element));
            if sink(stage.number(unwound, Some(self.position - 1)))? == Flow::Stop {
                self.row = Some(row.clone());
                return Ok(Flow::Stop);
            }
        }
        Ok(Flow::Continue)
    }

    fn fork(&self) -> Option<Self> {
        Some(Self::new(self.stage.clone()))
    }
}
