//! `findAndModify`.

use pulkdb_engine::{Settings, Statement, UpdateSpec};
use pulkdb_expression::Environment;
use pulkdb_query::Projection;
use pulkdb_value::arguments::Flag;
use pulkdb_value::{Code, Document, Namespace, Result, Row, Value, arguments, doc, ensure};

use super::write::{check_change, write_command};
use crate::auth::Action;
use crate::dispatch::{Command, Operation, check_hint};

pub const COMMANDS: &[Command] = &[write_command("findAndModify", find_and_modify)
    .aliases(&["findandmodify"])
    .needs(&[Action::Find])
    .explainable()];

arguments! {
    struct FindAndModify {
        query: Document = Document::new(),
        fields: Document = Document::new(),
        sort: Option<Document>,
        hint: Option<Value>,
        collation: Option<Document>,
        array_filters: Option<Vec<Document>>,
        remove: Flag,
        update: Option<Value>,
        upsert: Flag,
        new: Flag,
        r#let: Option<Document>,
        _bypass_document_validation: Flag,
        bypass_empty_ts_replacement: bool = false,
        _stmt_id: Option<i32>,
    }
}

impl FindAndModify {
    fn check(&self) -> Result<()> {
        const CODE: Code = Code::FailedToParse;
        self.update.as_ref().map(check_change).transpose()?;
        check_hint(self.hint.clone())?;
        if !self.remove.0 {
            ensure!(self.update.is_some(), CODE, "Either an update or remove=true must be specified");
            let is_pipeline = matches!(self.update, Some(Value::Array(_)));
            ensure!(
                !is_pipeline || self.array_filters.is_none(),
                CODE,
                "Cannot specify 'arrayFilters' and a pipeline update"
            );
            return Ok(());
        }
        ensure!(self.update.is_none(), CODE, "Cannot specify both an 'update' and 'remove'=true");
        ensure!(!self.upsert.0, CODE, "Cannot specify both 'upsert'=true and 'remove'=true ");
        ensure!(
            !self.new.0,
            CODE,
            "Cannot specify both 'new'=true and 'remove'=true; 'remove' always returns the deleted document"
        );
        ensure!(self.array_filters.is_none(), CODE, "Cannot specify 'arrayFilters' and 'remove'=true");
        Ok(())
    }

    fn statement<'a>(&'a self, namespace: &'a Namespace, base: &'a Environment) -> Statement<'a> {
        let array_filters = self.array_filters.as_deref().unwrap_or_default();
        Statement {
            command: "findAndModify",
            namespace,
            settings: Settings { base, collation: self.collation.as_ref(), variables: self.r#let.as_ref() },
            filter: &self.query,
            update: self.update.as_ref().map(|change| UpdateSpec {
                change,
                array_filters,
                constants: None,
                upsert: self.upsert.0,
                keep_empty_timestamps: self.bypass_empty_ts_replacement,
            }),
            multi: false,
            sort: self.sort.as_ref(),
            hint: self.hint.as_ref(),
            with_scores: self
                .fields
                .iter()
                .any(|(_, rule)| rule.as_document().is_some_and(|rule| rule.contains("$meta"))),
        }
    }
}

fn find_and_modify(op: &mut Operation) -> Result<Document> {
    let namespace = op.namespace()?;
    let arguments: FindAndModify = op.arguments()?;
    arguments.check()?;
    namespace.check_writable()?;
    op.require(if arguments.remove.0 { Action::Remove } else { Action::Update }, &namespace)?;
    if arguments.upsert.0 {
        op.require(Action::Insert, &namespace)?;
    }
    let base = op.environment(&op.access.read()?);
    let statement = arguments.statement(&namespace, &base);
    if let Some(verbosity) = op.explain {
        return statement.explain(&op.access.read()?, verbosity, &op.cx);
    }
    op.access.write_once(&op.cx, |txn| {
        let parse_projection = || {
            let environment =
                statement.settings.environment(txn.collection(&namespace)?.as_deref(), &op.cx)?;
            Projection::for_find(&arguments.fields, &arguments.query, &environment)
        };
        let projection = (!arguments.fields.is_empty()).then(parse_projection).transpose()?;
        let outcome = statement.change_one(txn, &op.cx)?;
        let value = match (if arguments.new.0 { outcome.after } else { outcome.before }, projection) {
            (Some(document), Some(projection)) => {
                Some(projection.apply(&Row { meta: outcome.meta, ..document.into() }, &op.cx)?)
            }
            (document, _) => document,
        };
        let summary = doc! {
            "n": i32::from(outcome.matched > 0 || outcome.upserted.is_some()),
            "updatedExisting": (!arguments.remove.0).then_some(outcome.matched > 0),
            "upserted": outcome.upserted,
        };
        Ok(doc! { "lastErrorObject": summary, "value": Value::from(value).or_null() })
    })
}
