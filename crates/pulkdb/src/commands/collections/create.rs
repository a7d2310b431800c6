//! `create`: from its arguments to the options that `listCollections` shows.

use pulkdb_engine::{
    BUCKETS_PREFIX, Collection, SeriesOptions, check_expiry, check_storage_engine, id_index_spec,
};
use pulkdb_value::arguments::{Field, Flag, FromArgument};
use pulkdb_value::{
    Array, Binary, Code, Collation, Document, Namespace, Result, Str, Type, Value, ValueRef, arguments, bail,
    doc, ensure, equal,
};

use super::options::{CappedMax, CappedSize, Images, ValidationAction, ValidationLevel, check_validator};
use super::views;
use crate::auth::Action;
use crate::dispatch::Operation;

const CODE: Code = Code::InvalidOptions;

arguments! {
    struct Create {
        capped: Flag,
        size: Option<CappedSize>,
        max: Option<CappedMax>,
        id_index: Option<Document>,
        storage_engine: Option<Document>,
        validator: Option<Document>,
        validation_level: Option<ValidationLevel>,
        validation_action: Option<ValidationAction>,
        index_option_defaults: Option<IndexDefaults>,
        view_on: Option<Str>,
        pipeline: Option<Vec<Document>>,
        collation: Option<Document>,
        change_stream_pre_and_post_images: Option<Images>,
        timeseries: Option<SeriesOptions>,
        clustered_index: Option<Clustering>,
        expire_after_seconds: Option<i64>,
        encrypted_fields: Option<Document>,
        temp: Option<Flag>,
        _flags: Option<f64>,
    }

    struct IndexDefaults { storage_engine: Option<Document> }

    struct ClusteredIndex { v: i32 = 2, key: Document, name: Option<Str>, unique: Value }
}

enum Clustering {
    Legacy(bool),
    Index(ClusteredIndex),
}

impl FromArgument for Clustering {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        match value {
            _ if value.is_number() || value.kind() == Type::Bool => Ok(Self::Legacy(value.is_truthy())),
            Value::Document(_) => {
                let index = ClusteredIndex::from_argument(value, field)?;
                let unique = Field { parent: &field, name: &"unique" };
                if index.unique.is_nullish() {
                    return Err(arguments::missing(unique));
                }
                Flag::from_argument(index.unique.clone(), unique).map(|_| Self::Index(index))
            }
            other => bail!(
                Code::TypeMismatch,
                "BSON field '{field}' is the wrong type '{}', expected types '[bool]'",
                other.kind()
            ),
        }
    }

    fn is_given(value: ValueRef) -> bool {
        !value.is_missing()
    }
}

/// Whoever may insert may create, since an insert would; but not a view, nor a capped collection.
pub fn authorize(op: &Operation) -> Result<()> {
    let namespace = op.namespace()?;
    if op.body.get_ref("capped").is_truthy() {
        op.require(Action::ConvertToCapped, &namespace)?;
    }
    match op.may(Action::Insert, &namespace) && !op.body.contains("viewOn") {
        true => Ok(()),
        false => op.require(Action::CreateCollection, &namespace),
    }
}

pub fn create(op: &mut Operation) -> Result<Document> {
    let mut namespace = op.namespace()?;
    let arguments: Create = op.arguments()?;
    if let Some(name) = namespace.collection().strip_prefix(BUCKETS_PREFIX) {
        ensure!(
            arguments.timeseries.is_some(),
            Code::IllegalOperation,
            "Creation of a timeseries bucket collection without timeseries options is not allowed"
        );
        namespace = Namespace::checked(op.database, name)?;
        op.require(Action::CreateCollection, &namespace)?;
    }
    let collation = arguments.collation.as_ref().map_or(Ok(None), Collation::parse_for_collection)?;
    let options = arguments.options(&namespace, collation.as_ref(), op.server.engine.now())?;
    namespace.check_creatable()?;
    if op.generic.in_transaction {
        let kind = [("viewOn", "view"), ("timeseries", "time-series collection")]
            .into_iter()
            .find(|(option, _)| options.contains(option));
        if let Some((_, kind)) = kind {
            bail!(
                Code::OperationNotSupportedInTransaction,
                "Cannot create a {kind} in a multi-document transaction."
            );
        }
    }
    let context = views::parse_context(op, &namespace)?;
    let environment = context.environment.clone().with_collation(collation);
    op.access.write(&op.cx, |txn| {
        if let Some(existing) = txn.collection(&namespace)? {
            return check_same(&existing, &options.without(&["idIndex"]), &arguments);
        }
        let validator = options.get("validator").into_document().unwrap_or_default();
        check_validator(&validator, &namespace, &Binary::random_uuid(), &environment, None)?;
        let created = txn.create(&namespace, options.clone())?;
        if created.is_view() { views::check(txn, &created, &context, &op.cx) } else { Ok(()) }
    })?;
    Ok(doc! {})
}

impl Create {
    fn options(&self, namespace: &Namespace, collation: Option<&Collation>, now: i64) -> Result<Document> {
        self.check_combination(namespace)?;
        let clustered = self.clustered_index()?;
        let id_index = self.id_index.as_ref().map(|spec| id_index_spec(spec, collation)).transpose()?;
        let collation = collation.map(Collation::to_document);
        let series = self.timeseries.as_ref().map(|series| series.normalize(namespace)).transpose()?;
        if let Some(seconds) = self.expire_after_seconds {
            ensure!(
                series.is_some() || clustered.is_some(),
                CODE,
                "'expireAfterSeconds' is only supported on time-series collections or when the 'clusteredIndex' option is specified"
            );
            check_expiry(seconds, now)?;
        }
        let index_engines =
            self.index_option_defaults.as_ref().and_then(|defaults| defaults.storage_engine.as_ref());
        if let Some((engine, _)) =
            index_engines.into_iter().flat_map(Document::iter).find(|(_, it)| it.as_document().is_none())
        {
            bail!(Code::BadValue, "'storageEngine.{engine}' must be an embedded document");
        }
        self.storage_engine.iter().chain(index_engines).try_for_each(check_storage_engine)?;
        if let Some(source) = &self.view_on {
            let pipeline: Array = self.pipeline.iter().flatten().collect();
            return Ok(doc! { "viewOn": source, "pipeline": pipeline, "collation": collation });
        }
        let images = self.change_stream_pre_and_post_images.as_ref().filter(|images| images.enabled);
        Ok(doc! {
            "capped": self.capped.0.then_some(true),
            "size": self.size.as_ref().map(|size| size.0.clone()).or(self.capped.0.then(|| 0.into())),
            "max": self.max.as_ref().map(|max| max.0),
            "changeStreamPreAndPostImages": images.map(Images::stored),
            "storageEngine": self.storage_engine.as_ref().filter(|engines| !engines.is_empty()),
            "indexOptionDefaults": index_engines.map(|engines| doc! { "storageEngine": engines }),
            "validator": self.validator.as_ref().filter(|validator| !validator.is_empty()),
            "validationLevel": self.validation_level.as_ref().map(|level| &level.0),
            "validationAction": self.validation_action.as_ref().map(|action| &action.0),
            "collation": collation,
            "clusteredIndex": clustered,
            "expireAfterSeconds": self.expire_after_seconds,
            "timeseries": series,
            "idIndex": id_index,
        })
    }

    fn check_combination(&self, namespace: &Namespace) -> Result<()> {
        ensure!(self.temp.is_none(), CODE, "the 'temp' field is an invalid option");
        ensure!(
            self.encrypted_fields.is_none(),
            Code::NotImplemented,
            "pulkdb does not support Queryable Encryption ('encryptedFields')"
        );
        let is_clustered =
            matches!(self.clustered_index, Some(Clustering::Index(_) | Clustering::Legacy(true)));
        if self.clustered_index.is_some() {
            const ADVICE: &str = "field for capped collections is not allowed on clustered collections. Did you mean 'capped: true' with 'expireAfterSeconds'?";
            ensure!(self.size.is_none(), 6049200, "'size' {ADVICE}");
            ensure!(self.max.is_none(), 6049204, "'max' {ADVICE}");
            ensure!(
                !self.capped.0 || self.expire_after_seconds.is_some(),
                6049201,
                "A capped clustered collection requires the 'expireAfterSeconds' field"
            );
        } else {
            ensure!(
                !self.capped.0 || self.size.is_some(),
                CODE,
                "the 'size' field is required when 'capped' is true"
            );
            ensure!(
                self.capped.0 || self.size.is_none() && self.max.is_none(),
                CODE,
                "the 'capped' field needs to be true when either the 'size' or 'max' fields are present"
            );
        }
        ensure!(
            self.view_on.is_some() || self.pipeline.is_none(),
            CODE,
            "'pipeline' requires 'viewOn' to also be specified"
        );
        let not_for_series = [
            ("capped", self.capped.0),
            ("idIndex", self.id_index.is_some()),
            ("validator", self.validator.is_some()),
            ("validationLevel", self.validation_level.is_some()),
            ("validationAction", self.validation_action.is_some()),
            ("viewOn", self.view_on.is_some()),
            ("clusteredIndex", is_clustered),
            ("changeStreamPreAndPostImages", self.change_stream_pre_and_post_images.is_some()),
        ];
        for (option, given) in not_for_series {
            ensure!(
                !given || self.timeseries.is_none(),
                CODE,
                "{namespace}: 'timeseries' is not allowed with '{option}'"
            );
        }
        ensure!(
            !is_clustered || self.id_index.is_none(),
            CODE,
            "The 'clusteredIndex' option is not supported with the 'idIndex' option"
        );
        let Some(source) = &self.view_on else { return Ok(()) };
        ensure!(!source.is_empty(), Code::BadValue, "'viewOn' cannot be empty");
        if let Some(spec) = &self.id_index {
            bail!(CODE, "'idIndex' is not allowed with 'viewOn': {spec}");
        }
        ensure!(!is_clustered, 6026500, "The 'clusteredIndex' option is not supported with views");
        let keeps_images =
            self.change_stream_pre_and_post_images.as_ref().is_some_and(|images| images.enabled);
        ensure!(!keeps_images, CODE, "option not supported on a view: changeStreamPreAndPostImages");
        ensure!(
            !namespace.is_system(),
            Code::InvalidNamespace,
            "View name cannot start with 'system.', which is reserved for system namespaces"
        );
        Ok(())
    }

    fn clustered_index(&self) -> Result<Option<Document>> {
        let index = match &self.clustered_index {
            None | Some(Clustering::Legacy(false)) => return Ok(None),
            Some(Clustering::Legacy(true)) => bail!(
                5979703,
                "The 'clusteredIndex' legacy format {{clusteredIndex: <bool>}} is only supported for specific internal collections and vice versa"
            ),
            Some(Clustering::Index(index)) => index,
        };
        ensure!(
            index.unique.is_truthy(),
            5979700,
            "The clusteredIndex option requires unique: true to be specified"
        );
        ensure!(
            equal(&index.key, doc! { "_id": 1 }, None),
            Code::InvalidIndexSpecificationOption,
            "The clusteredIndex option is only supported for key: {{_id: 1}}"
        );
        let spec = doc! { "v": index.v, "key": index.key, "name": index.name.as_deref().unwrap_or("_id_"), "unique": true };
        ensure!(
            index.v == 2,
            5979704,
            "Invalid clusteredIndex specification {spec}; cannot create a clusteredIndex with v={}",
            index.v
        );
        Ok(Some(spec))
    }
}

/// Creating what exists is no error, if it is asked for as it is.
fn check_same(existing: &Collection, options: &Document, arguments: &Create) -> Result<()> {
    if equal(&existing.options, options, None) {
        return Ok(());
    }
    let wanted = Collection::new(
        existing.namespace.clone(),
        existing.uuid.clone(),
        options.without(&["validator"]),
        0,
        Vec::new(),
    )?;
    let collation = |of: &Collection| of.options.get("collation").into_document().unwrap_or_default();
    let difference = match (existing.view_definition(), wanted.view_definition()) {
        (Some(_), None) => "is a view".into(),
        (None, Some(_)) if arguments.timeseries.is_some() => "is not a timeseries collection".into(),
        (None, Some(_)) => "is a collection rather than a view".into(),
        (Some((old, _)), Some((new, _))) if old != new => format!("is a view on '{old}' rather than '{new}'"),
        (Some((_, old)), Some((_, new))) if !equal(&old, &new, None) => {
            format!("with pipeline {} rather than {}", old.as_document(), new.as_document())
        }
        (Some(_), Some(_)) if existing.collation != wanted.collation => {
            format!(
                "with collation: {} rather than {}",
                collation(existing),
                collation(&wanted).without(&["backwards", "version"])
            )
        }
        _ => {
            let shown: Document =
                doc! { "uuid": existing.uuid }.elements().chain(existing.options.elements()).collect();
            format!("with different options: {shown}")
        }
    };
    bail!(Code::NamespaceExists, "namespace '{}' already exists, but {difference}", existing.namespace)
}
