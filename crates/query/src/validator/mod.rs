//! A collection's validator, and the `errInfo` that says why a document fails it.

mod explain;
mod wording;

use pulkdb_expression::Environment;
use pulkdb_value::{Code, Context, Document, MAX_STORED_DEPTH, Result, ToValueRef, check_depth, doc, error};

pub(crate) use self::explain::Explainer;
pub(crate) use self::wording::ALWAYS_FALSE;
use crate::filter::{Features, Filter, Parser};

/// Leaves room in a reply for the other errors of a batch.
const MAX_EXPLANATION_SIZE: usize = 12 * 1024 * 1024;

#[derive(Clone)]
pub struct Validator {
    source: Document,
    environment: Environment,
    filter: Filter,
}

impl Validator {
    pub fn parse(source: &Document, environment: &Environment) -> Result<Self> {
        let mut environment = environment.clone();
        environment.in_validator = true;
        let filter = Filter::parse(source, &environment, Features::VALIDATOR)?;
        Ok(Self { source: source.clone(), environment, filter })
    }

    /// A document on which `$expr` fails is not valid.
    pub fn accepts(&self, document: &Document, cx: &Context) -> Result<bool> {
        self.filter.matches(document, cx).or_else(|_| cx.check_now().map(|()| false))
    }

    /// Fails with 121 and its `errInfo` unless the document is valid.
    pub fn check(&self, document: &Document, cx: &Context) -> Result<()> {
        if self.accepts(document, cx)? {
            return Ok(());
        }
        let details = doc! { "errInfo": self.explain(document, cx)? };
        Err(error!(Code::DocumentValidationFailure, "Document failed validation").with_details(details))
    }

    /// The `errInfo` for a document that is not valid.
    pub fn explain(&self, document: &Document, cx: &Context) -> Result<Document> {
        let parser = Parser::new(&self.environment, Features::VALIDATOR);
        let explainer = Explainer::new(parser, document, cx);
        let details = explainer.explain(&self.source)?;
        cx.check_now()?;
        let details = match details {
            _ if !check_depth(details.to_value_ref(), MAX_STORED_DEPTH) => {
                doc! { "reason": "generated error was too deeply nested", "truncated": true }
            }
            _ if details.size() > MAX_EXPLANATION_SIZE => doc! { "note": "detailed error was too large" },
            _ if explainer.is_truncated() => details.with("truncated", true),
            whole => whole,
        };
        Ok(doc! { "failingDocumentId": document.get_ref("_id"), "details": details })
    }
}
