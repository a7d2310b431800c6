//! A collection's validator, with its `validationLevel` and `validationAction`.

use std::borrow::Cow;

use pulkdb_expression::Environment;
use pulkdb_query::Validator;
use pulkdb_value::{Code, Collation, Document, Result, Value};
use tracing::warn;

use crate::{Collection, Txn, Writer};

pub(crate) struct Validation {
    source: Document,
    /// `None` if it reads `$$NOW` or the like, which parsing fixes, so that each write must parse it.
    parsed: Option<Validator>,
    /// A document that is already invalid may stay so.
    moderate: bool,
    refuses: bool,
    logs: bool,
}

impl Validation {
    pub fn of(options: &Document, collation: &Option<Collation>) -> Result<Option<Self>> {
        let (level, action) =
            (options.get_ref("validationLevel").as_str(), options.get_ref("validationAction").as_str());
        let Value::Document(source) = options.get("validator") else { return Ok(None) };
        if level == Some("off") {
            return Ok(None);
        }
        let mentions =
            |name: &&str| source.as_bytes().windows(name.len()).any(|bytes| bytes == name.as_bytes());
        let is_fixed = !["$$NOW", "$$CLUSTER_TIME"].iter().any(mentions);
        let parse = || Validator::parse(&source, &Environment::default().with_collation(collation.clone()));
        Ok(Some(Self {
            parsed: is_fixed.then(parse).transpose()?,
            source,
            moderate: level == Some("moderate"),
            refuses: action != Some("warn"),
            logs: matches!(action, Some("warn" | "errorAndLog")),
        }))
    }

    pub fn validator(&self, txn: &Txn, collection: &Collection) -> Result<Cow<'_, Validator>> {
        match &self.parsed {
            Some(validator) => Ok(Cow::Borrowed(validator)),
            None => Validator::parse(
                &self.source,
                &txn.environment().with_collation(collection.collation.clone()),
            )
            .map(Cow::Owned),
        }
    }

    pub fn check(&self, writer: &Writer, old: Option<&Document>, new: &Document) -> Result<()> {
        let (validator, cx) = (self.validator(writer.txn, &writer.collection)?, writer.cx());
        let fault = match validator.check(new, cx) {
            Err(fault) if fault.code() == Code::DocumentValidationFailure => fault,
            outcome => return outcome,
        };
        if let Some(old) = old.filter(|_| self.moderate)
            && !validator.accepts(old, cx)?
        {
            return Ok(());
        }
        if self.logs {
            let (namespace, reasons) = (writer.collection.namespace.as_str(), fault.details().get("errInfo"));
            let outcome = if self.refuses { "failed" } else { "would fail" };
            warn!(target: "storage", namespace, errInfo = %reasons, "Document {outcome} validation");
        }
        if self.refuses { Err(fault) } else { Ok(()) }
    }
}
