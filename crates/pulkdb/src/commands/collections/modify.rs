//! `collMod`.

use pulkdb_engine::{BUCKETS_PREFIX, Collection, SeriesChange, Txn, check_expiry, rebuild_indexes};
use pulkdb_expression::Environment;
use pulkdb_value::arguments::{Field, Flag, FromArgument, wrong_type};
use pulkdb_value::{
    Array, Code, Context, Document, DocumentBuilder, Result, Str, Type, Value, ValueRef, arguments, bail,
    doc, ensure,
};

use super::modify_index::IndexChange;
use super::options::{CappedMax, CappedSize, Images, ValidationAction, ValidationLevel, check_validator};
use super::{Uuid, check_uuid, is_oplog, views};
use crate::dispatch::{Operation, is_generic};

const CODE: Code = Code::InvalidOptions;

arguments! {
    struct CollMod {
        index: Option<IndexChange>,
        validator: Option<Document>,
        validation_level: Option<ValidationLevel>,
        validation_action: Option<ValidationAction>,
        view_on: Option<Str>,
        pipeline: Option<Vec<Document>>,
        change_stream_pre_and_post_images: Option<Images>,
        expire_after_seconds: Option<Expiry>,
        timeseries: Option<SeriesChange>,
        capped_size: Option<CappedSize>,
        capped_max: Option<CappedMax>,
        dry_run: Flag,
        uuid as "collectionUUID": Option<Uuid>,
    }
}

/// Seconds, or `None` for `"off"`.
struct Expiry(Option<i64>);

impl FromArgument for Expiry {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        match (value.as_str(), value.as_clamped_i64()) {
            (Some("off"), _) => Ok(Self(None)),
            (Some(other), _) => bail!(
                CODE,
                "Invalid string value for the 'clusteredIndex::expireAfterSeconds' option. Got: '{other}'. Accepted value is 'off'"
            ),
            (_, Some(seconds)) => Ok(Self(Some(seconds))),
            _ => Err(wrong_type(field, &value, &[Type::String, Type::Long])),
        }
    }

    fn is_given(value: ValueRef) -> bool {
        !value.is_missing()
    }
}

pub fn coll_mod(op: &mut Operation) -> Result<Document> {
    let namespace = op.namespace()?;
    let arguments: CollMod = op.arguments()?;
    ensure!(
        !is_oplog(&namespace) || arguments.capped_size.is_none() && arguments.capped_max.is_none(),
        CODE,
        "Cannot resize the oplog using this command. Use the 'replSetResizeOplog' command instead."
    );
    ensure!(
        !namespace.collection().starts_with(BUCKETS_PREFIX),
        Code::InvalidNamespace,
        "collMod on a time-series collection's underlying buckets collection is not supported."
    );
    let context = views::parse_context(op, &namespace)?;
    let description: Document =
        op.body.elements().skip(1).filter(|element| !is_generic(element.name())).collect();
    let (reply, rebuilt) = op.access.write(&op.cx, |txn| {
        check_uuid(txn, &namespace, arguments.uuid.as_ref())?;
        let Some(before) = txn.collection(&namespace)? else {
            bail!(Code::NamespaceNotFound, "ns does not exist")
        };
        arguments.check_applicable(&before)?;
        let mut changed = before.with_options(&arguments.changes(&before, &context.environment, txn)?)?;
        let outcome = arguments.change_index(txn, &mut changed, &op.cx)?;
        if !arguments.dry_run.0 {
            let uuid = (!before.is_view()).then_some(&before.uuid);
            let old: Document = doc! { "uuid": uuid }.elements().chain(before.options.elements()).collect();
            let state = doc! { "collectionOptions": old };
            txn.modify(
                changed.clone(),
                &doc! { "operationDescription": description, "stateBeforeChange": state },
            )?;
        }
        if changed.is_view() {
            views::check(txn, &changed, &context, &op.cx)?;
        }
        Ok(outcome)
    })?;
    if let Some(spec) = rebuilt {
        rebuild_indexes(&mut op.access, &op.cx, &namespace, &[spec])?;
    }
    Ok(reply)
}

impl CollMod {
    fn check_applicable(&self, collection: &Collection) -> Result<()> {
        let (is_view, is_series) = (collection.is_view(), collection.series.is_some());
        // Each option, and whether a time series takes it.
        let not_for_views = [
            ("index", self.index.is_some(), true),
            ("validator", self.validator.is_some(), false),
            ("validationLevel", self.validation_level.is_some(), false),
            ("validationAction", self.validation_action.is_some(), false),
            ("changeStreamPreAndPostImages", self.change_stream_pre_and_post_images.is_some(), false),
            ("expireAfterSeconds", self.expire_after_seconds.is_some(), true),
        ];
        for (option, _, for_series) in not_for_views.into_iter().filter(|(_, given, _)| *given) {
            ensure!(!is_view, CODE, "option not supported on a view: {option}");
            ensure!(
                !is_series || for_series,
                CODE,
                "option not supported on a time-series collection: {option}"
            );
            ensure!(
                self.timeseries.is_none() || !is_series,
                CODE,
                "Cannot combine timeseries option with other modification options in a single collMod command. Send separate collMod commands for timeseries and other options."
            );
        }
        ensure!(is_view || self.pipeline.is_none(), CODE, "option only supported on a view: pipeline");
        ensure!(is_view || self.view_on.is_none(), CODE, "option only supported on a view: viewOn");
        ensure!(
            is_series || self.timeseries.is_none(),
            CODE,
            "option only supported on a time-series collection: timeseries"
        );
        // mongod ignores a cap given to a time series.
        let resizes = self.capped_size.is_some() || self.capped_max.is_some();
        ensure!(!resizes || collection.cap.is_some() || is_series, CODE, "Collection must be capped.");
        ensure!(
            self.expire_after_seconds.is_none() || is_series || collection.options.contains("clusteredIndex"),
            CODE,
            "'expireAfterSeconds' option is only supported on collections clustered by _id"
        );
        Ok(())
    }

    /// The options to set, with null for those to remove.
    fn changes(&self, collection: &Collection, environment: &Environment, txn: &Txn) -> Result<Document> {
        let mut changes = DocumentBuilder::new();
        if let Some(validator) = &self.validator {
            let environment = environment.clone().with_collation(collection.collation.clone());
            let prefix = Some("Parsing of collection validator failed");
            check_validator(validator, &collection.namespace, &collection.uuid, &environment, prefix)?;
            changes
                .push("validator", if validator.is_empty() { Value::Null } else { validator.clone().into() });
        }
        let (level, action) = (
            self.validation_level.as_ref().map(|it| &*it.0),
            self.validation_action.as_ref().map(|it| &*it.0),
        );
        if self.validator.is_some() || level.or(action).is_some() {
            for (option, given, default) in
                [("validationLevel", level, "strict"), ("validationAction", action, "error")]
            {
                changes
                    .push(option, given.or(collection.options.get_ref(option).as_str()).unwrap_or(default));
            }
        }
        if let Some(Expiry(seconds)) = self.expire_after_seconds {
            seconds.map(|seconds| check_expiry(seconds, txn.engine().now())).transpose()?;
            changes.push("expireAfterSeconds", Value::from(seconds).or_null());
        }
        if let Some((change, stored)) =
            self.timeseries.as_ref().zip(collection.options.get("timeseries").as_document())
        {
            changes.push("timeseries", change.apply(stored)?);
        }
        if collection.cap.is_some() {
            changes
                .push("size", self.capped_size.as_ref().map(|size| &size.0))
                .push("max", self.capped_max.as_ref().map(|max| max.0));
        }
        changes
            .push("viewOn", &self.view_on)
            .push("pipeline", self.pipeline.as_ref().map(Array::from_iter))
            .push(
                "changeStreamPreAndPostImages",
                self.change_stream_pre_and_post_images.as_ref().map(Images::stored),
            );
        Ok(changes.finish())
    }

    /// The reply, and the specification of an index that has to be built anew.
    fn change_index(
        &self,
        txn: &Txn,
        collection: &mut Collection,
        cx: &Context,
    ) -> Result<(Document, Option<Document>)> {
        let Some(change) = &self.index else {
            ensure!(!self.dry_run.0, CODE, "dry run mode requires an valid index modification.");
            return Ok((doc! {}, None));
        };
        ensure!(
            !self.dry_run.0 || change.makes_unique(),
            CODE,
            "dry run mode requires an index modification with unique: true."
        );
        let outcome = change.apply(txn, collection, cx)?;
        Ok(if self.dry_run.0 { (doc! {}, None) } else { outcome })
    }
}
