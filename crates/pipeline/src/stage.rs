//! What a stage is: a row of the stage table, and the operations that it parses to.

use std::any::Any;
use std::sync::Arc;

use pulkdb_expression::{Dependencies, Expression};
use pulkdb_value::{Document, Meta, Path, Result, Value, doc};

use crate::{Cursor, ParseContext, Pipeline, Run};

/// A row of the stage table.
pub struct StageKind {
    pub name: &'static str,
    pub(crate) parse: Parse,
    traits: &'static [Trait],
}

/// Some stages are shorthand for several others, or for none.
type Parse = fn(&Value, &ParseContext) -> Result<Vec<Stage>>;

/// Where a stage may or must stand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trait {
    /// It makes its own rows, so it must be first, outside any `$facet`, and its input is empty.
    Generates,
    /// It writes, so it must be last, outside any sub-pipeline, view or transaction.
    Writes,
    /// It can start the pipeline of `{aggregate: 1}`.
    Collectionless,
    NotInFacet,
    NotInTransaction,
    /// It is outside version 1 of the Stable API.
    NotStrict,
    /// It runs only with the read concern `local`.
    LocalRead,
    /// It starts a change stream.
    ChangeStream,
    /// It is allowed after the start of a change stream.
    InChangeStream,
    /// It only picks or orders documents, so it can feed `$rankFusion`.
    Selects,
}

impl StageKind {
    pub const fn new(name: &'static str, parse: Parse, traits: &'static [Trait]) -> Self {
        Self { name, parse, traits }
    }

    pub fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }
}

/// A parsed stage. The optimizer knows no more about most stages than these methods tell it, and
/// their defaults are always safe.
pub trait Operation: Any + Send + Sync {
    /// Work belongs in the cursor, not here: mongod reports a stage's failures when rows are asked for.
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, run: Run) -> Result<Box<dyn Cursor>>;

    /// The stage's argument as `explain` shows it.
    fn explain(&self) -> Value;

    /// Adds the fields, metadata and variables that the stage reads. `None` if it cannot tell.
    fn dependencies(&self, _needs: &mut Dependencies) -> Option<()> {
        None
    }

    /// Whether the output is made of nothing but what the stage reads.
    fn replaces_document(&self) -> bool {
        false
    }

    /// Whether filtering on `path` before the stage gives the same rows as filtering after it.
    fn commutes_with_filter(&self, _path: &Path) -> bool {
        false
    }

    /// The input path whose value the output has at `path`, if a filter may test that instead.
    fn renamed_from(&self, _path: &Path) -> Option<Path> {
        None
    }

    /// Whether each row gives exactly one, whatever the others are.
    fn is_one_to_one(&self) -> bool {
        false
    }

    /// Expressions that it evaluates once on each row, as the row arrives.
    fn evaluated_once(&self) -> Vec<&Expression> {
        Vec::new()
    }

    /// Turns the metadata that the input has into what the output has.
    fn update_meta(&self, _available: &mut Vec<Meta>) {}

    fn sub_pipelines(&self) -> Vec<&Pipeline> {
        Vec::new()
    }
}

/// An operation, under the name that `explain` and messages give it. Cloning is cheap.
#[derive(Clone)]
pub struct Stage {
    pub name: &'static str,
    pub operation: Arc<dyn Operation>,
}

impl Stage {
    pub fn new(name: &'static str, operation: impl Operation) -> Self {
        Self { name, operation: Arc::new(operation) }
    }

    /// What a parser returns for a stage that is one operation.
    pub fn only(name: &'static str, operation: impl Operation) -> Result<Vec<Self>> {
        Ok(vec![Self::new(name, operation)])
    }

    /// A stage that ignores its input and returns the rows of `open`, such as `$collStats`. `open` is
    /// called along with the pipeline's, and can downcast the source.
    pub fn generator(
        name: &'static str,
        argument: &Value,
        open: impl Fn(Run) -> Result<Box<dyn Cursor>> + Send + Sync + 'static,
    ) -> Result<Vec<Self>> {
        Self::only(name, Generator { argument: argument.clone(), open })
    }

    pub fn get<T: Operation>(&self) -> Option<&T> {
        (&*self.operation as &dyn Any).downcast_ref()
    }

    /// The stage as `explain` shows it.
    pub fn explain(&self) -> Document {
        doc! { (self.name): self.operation.explain() }
    }

    /// What the stage reads, if that is known.
    pub(crate) fn needs(&self) -> Option<Dependencies> {
        let mut needs = Dependencies::default();
        self.operation.dependencies(&mut needs).map(|()| needs)
    }
}

struct Generator<F> {
    argument: Value,
    open: F,
}

impl<F: Fn(Run) -> Result<Box<dyn Cursor>> + Send + Sync + 'static> Operation for Generator<F> {
    fn open(self: Arc<Self>, _: Box<dyn Cursor>, run: Run) -> Result<Box<dyn Cursor>> {
        (self.open)(run)
    }

    fn explain(&self) -> Value {
        self.argument.clone()
    }
}
