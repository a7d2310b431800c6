//! `$redact`: an expression decides, level by level, which parts of a document stay.

use std::sync::Arc;

use pulkdb_expression::{Dependencies, Expression, Variable};
use pulkdb_value::display::Computed;
use pulkdb_value::{Array, ArrayBuilder, Context, Document, DocumentBuilder, Result, Row, Value, bail};

use crate::{Cursor, Operation, ParseContext, Run, Stage, StageKind, Trait, cursors};

pub(super) static STAGES: &[StageKind] = &[StageKind::new("$redact", parse, &[Trait::InChangeStream])];

struct Redact {
    verdict: Expression,
    /// `$$CURRENT`, the document at the level being judged.
    current: Variable,
}

fn parse(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let (mut environment, current) = context.environment.declare("CURRENT")?;
    for name in ["KEEP", "PRUNE", "DESCEND"] {
        environment = environment.define(name, name.to_lowercase().into());
    }
    Stage::only("$redact", Redact { verdict: Expression::parse(argument, &environment)?, current })
}

impl Redact {
    fn document(&self, root: &Row, document: Document, cx: &Context) -> Result<Option<Document>> {
        cx.check()?;
        let verdict = self.verdict.evaluate_with(root, &[(self.current, document.clone().into())], cx)?;
        match verdict.as_str() {
            Some("keep") => Ok(Some(document)),
            Some("prune") => Ok(None),
            Some("descend") => {
                let mut out = DocumentBuilder::with_capacity(document.size());
                for (name, value) in document.iter() {
                    out.push(name, self.value(root, value, cx)?);
                }
                Ok(Some(out.finish()))
            }
            _ => bail!(
                17053,
                "$redact's expression should not return anything aside from the variables $$KEEP, $$DESCEND, and \
                 $$PRUNE, but returned {}",
                Computed(verdict)
            ),
        }
    }

    fn value(&self, root: &Row, value: Value, cx: &Context) -> Result<Value> {
        Ok(match value {
            Value::Document(document) => self.document(root, document, cx)?.into(),
            Value::Array(items) => self.array(root, &items, cx)?.into(),
            other => other,
        })
    }

    fn array(&self, root: &Row, items: &Array, cx: &Context) -> Result<Array> {
        let mut out = ArrayBuilder::with_capacity(items.size());
        for item in items.iter() {
            out.extend(Some(self.value(root, item, cx)?).filter(|item| !item.is_missing()));
        }
        Ok(out.finish())
    }
}

impl Operation for Redact {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        Ok(cursors::map(input, move |row, run| {
            Ok(self.document(&row, row.document.clone(), run.cx)?.map(|document| row.with_document(document)))
        }))
    }

    fn explain(&self) -> Value {
        self.verdict.to_value()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        self.verdict.dependencies(needs);
        needs.variables.remove(&self.current);
        needs.whole_document = true;
        Some(())
    }
}
