//! What `$lookup` and `$graphLookup` share: attaching to each row the documents found for it.

use std::sync::Arc;

use pulkdb_expression::{Dependencies, check_nesting};
use pulkdb_value::{
    ArrayBuilder, Code, Document, DocumentBuilder, Namespace, Path, Reservation, Result, Row, Value,
    ValueRef, bail, doc, ensure,
};

use super::Unwind;
use crate::cursors::{self, Expansion};
use crate::edit::{Carried, write_path};
use crate::{Cursor, Flow, Operation, ParseContext, Pipeline, Run, Sink, Stage};

const MAX_ATTACHED: usize = 100 * 1024 * 1024;

/// Opens the documents for one row.
pub(super) type Finder = Box<dyn Fn(&Row, Run) -> Result<Box<dyn Cursor>> + Send + Sync>;

pub(super) trait Search: Send + Sync {
    fn start(self: Arc<Self>, run: Run) -> Result<Finder>;
    fn foreign(&self) -> &Pipeline;
    fn explain(&self) -> Document;
    fn dependencies(&self, needs: &mut Dependencies) -> Option<()>;
}

#[derive(Clone)]
pub(crate) struct Attach {
    search: Arc<dyn Search>,
    output: Path,
    /// An `$unwind` of the output that follows at once, and so spares building the array.
    unwind: Option<Unwind>,
    carried: Carried,
}

/// The namespace that a stage's `from` names.
pub(super) fn parse_from(stage: &str, from: &Value, context: &ParseContext) -> Result<Namespace> {
    let Some(from) = from.as_str() else {
        bail!(Code::FailedToParse, "{stage} 'from' field must be a string, but found {}", from.kind())
    };
    let database = context.namespace.database();
    ensure!(!from.is_empty(), Code::InvalidNamespace, "invalid {stage} namespace: {database}");
    Namespace::checked(database, from)
}

impl Attach {
    pub(super) fn stages(
        name: &'static str,
        search: impl Search + 'static,
        output: Path,
    ) -> Result<Vec<Stage>> {
        Stage::only(
            name,
            Self { search: Arc::new(search), output, unwind: None, carried: Carried::default() },
        )
    }

    /// This stage and the `$unwind` after it as one, if it unwinds the output.
    pub fn absorb(&self, unwind: &Unwind) -> Option<Self> {
        (self.unwind.is_none() && unwind.path == self.output)
            .then(|| Self { unwind: Some(unwind.clone()), ..self.clone() })
    }

    pub fn carrying(&self, carried: Carried) -> Self {
        Self { carried, ..self.clone() }
    }

    fn attach(&self, row: &Row, value: ValueRef) -> Row {
        let mut out = DocumentBuilder::with_capacity(
            row.document.size() + value.size() + self.output.as_str().len() + 8,
        );
        write_path(&mut out, self.carried.fields(&row.document), &self.output, 0, value);
        row.with_document(out.finish())
    }

    fn attach_all(&self, row: &Row, found: &mut dyn Cursor, run: Run) -> Result<Row> {
        let (mut array, mut reservation) = (ArrayBuilder::with_capacity(512), Reservation::default());
        cursors::for_each(found, run, |other| {
            ensure!(
                array.size() + other.document.size() <= MAX_ATTACHED,
                4568,
                "Total size of documents in {} matching pipeline's $lookup stage exceeds {MAX_ATTACHED} bytes",
                self.search.foreign().namespace().collection()
            );
            check_nesting("$lookup", row.document.size(), ValueRef::Document(other.document.as_ref()))?;
            // It is copied into the row, which a later stage may copy again.
            reservation.set(3 * array.push(other.document).size())
        })?;
        Ok(self.attach(row, ValueRef::Array(array.finish().as_ref())))
    }
}

impl Operation for Attach {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, run: Run) -> Result<Box<dyn Cursor>> {
        let find = self.search.clone().start(run)?;
        Ok(match self.unwind.clone() {
            Some(unwind) => {
                cursors::expand(input, Unwinding { shared: Arc::new((self, unwind, find)), current: None })
            }
            None => cursors::map(input, move |row, run| {
                self.attach_all(&row, &mut *find(&row, run)?, run).map(Some)
            }),
        })
    }

    fn explain(&self) -> Value {
        let unwinding = self.unwind.as_ref().map(|unwind| {
            doc! { "preserveNullAndEmptyArrays": unwind.preserve, "includeArrayIndex": unwind.index.as_ref().map(Path::as_str) }
        });
        let mut shown = DocumentBuilder::new();
        shown.push("from", self.search.foreign().namespace().collection()).push("as", self.output.as_str());
        shown.append(&self.search.explain()).push("unwinding", unwinding);
        shown.finish().into()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        self.search.dependencies(needs)
    }

    fn commutes_with_filter(&self, path: &Path) -> bool {
        path.part(0) != self.output.part(0)
            && self.unwind.as_ref().is_none_or(|unwind| unwind.commutes_with_filter(path))
    }

    fn is_one_to_one(&self) -> bool {
        self.unwind.is_none()
    }

    fn sub_pipelines(&self) -> Vec<&Pipeline> {
        vec![self.search.foreign()]
    }
}

struct Unwinding {
    shared: Arc<(Arc<Attach>, Unwind, Finder)>,
    /// A row, its documents, and how many of them have been handed over.
    current: Option<(Row, Box<dyn Cursor>, usize)>,
}

impl Expansion for Unwinding {
    fn accept(&mut self, row: Row, run: Run) -> Result<()> {
        let found = (self.shared.2)(&row, run)?;
        self.current = Some((row, found, 0));
        Ok(())
    }

    fn drain(&mut self, run: Run, sink: Sink) -> Result<Flow> {
        let Some((row, mut found, mut count)) = self.current.take() else { return Ok(Flow::Continue) };
        let (stage, unwind, _) = &*self.shared;
        let mut flow = Flow::Continue;
        found.pull(run, &mut |other| {
            let other = ValueRef::Document(other.document.as_ref());
            check_nesting("$lookup", row.document.size(), other)?;
            flow = sink(unwind.number(stage.attach(&row, other), Some(count)))?;
            count += 1;
            Ok(flow)
        })?;
        if flow == Flow::Stop {
            self.current = Some((row, found, count));
        } else if count == 0 && unwind.preserve {
            return sink(unwind.number(stage.attach(&row, ValueRef::Missing), None));
        }
        Ok(flow)
    }

    fn fork(&self) -> Option<Self> {
        Some(Self { shared: self.shared.clone(), current: None })
    }
}
