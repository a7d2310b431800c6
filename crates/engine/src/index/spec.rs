//! Checking an index specification, and bringing it to the form that is stored.

use std::sync::Arc;

use pulkdb_query::Filter;
use pulkdb_value::{
    Code, Collation, Document, DocumentBuilder, Error, Result, Type, Value, bail, compare_documents, doc,
    ensure, equal, error,
};

use super::{kind, partial, wildcard};
use crate::{Collection, Index, check_storage_engine};

const MAX_FIELDS: usize = 32;

type Check = fn(&str, &Value) -> Result<()>;

const OPTIONS: &[(&str, Check)] = &[
    ("v", check_number),
    ("key", |name, value| check_type(name, value, Type::Document)),
    ("name", |name, value| check_type(name, value, Type::String)),
    ("unique", check_flag),
    ("sparse", check_flag),
    ("background", check_flag),
    ("dropDups", check_flag),
    ("hidden", |name, value| check_type(name, value, Type::Bool)),
    ("partialFilterExpression", |name, value| check_type(name, value, Type::Document)),
    ("collation", |name, value| check_type(name, value, Type::Document)),
    ("storageEngine", |name, value| check_type(name, value, Type::Document)),
    ("ns", |_, _| Ok(())),
    ("expireAfterSeconds", |_, _| Ok(())),
    ("prepareUnique", check_flag),
    ("clustered", check_flag),
    ("weights", check_weights),
    ("default_language", |name, value| check_type(name, value, Type::String)),
    ("language_override", |name, value| check_type(name, value, Type::String)),
    ("textIndexVersion", check_number),
    ("2dsphereIndexVersion", check_number),
    ("coarsestIndexedLevel", check_number),
    ("finestIndexedLevel", check_number),
    ("bits", check_number),
    ("min", check_number),
    ("max", check_number),
    ("bucketSize", check_number),
    ("wildcardProjection", wildcard::check_projection_type),
];

pub fn is_index_option(name: &str) -> bool {
    OPTIONS.iter().any(|(known, _)| *known == name)
}

/// The `idIndex` of a new collection, as it is stored but for its collation.
pub fn id_index_spec(spec: &Document, collation: Option<&Collation>) -> Result<Document> {
    let completed = with_version(spec);
    check_fields(spec)?;
    check_id_index(&completed)?;
    check_name(spec).map_err(|fault| fault.context(format_args!("Error in specification {completed}")))?;
    if let Value::Document(own) = spec.get("collation") {
        ensure!(
            Collation::parse(&own)?.as_ref() == collation,
            Code::BadValue,
            "'idIndex' must have the same collation as the collection."
        );
    }
    Ok(doc! { "v": completed.get_ref("v").as_exact_i32(), "key": spec.get("key"), "name": "_id_" })
}

fn with_version(spec: &Document) -> Document {
    if spec.contains("v") { spec.clone() } else { spec.with("v", 2) }
}

/// The specification as it is stored. It inherits the collection's collation unless it names one.
pub fn normalize(spec: &Document, collection: &Collection) -> Result<Document> {
    check(spec).map_err(|fault| fault.context(format_args!("Error in specification {spec}")))?;
    let completed = with_version(spec);
    let in_completed = |fault: Error| fault.context(format_args!("Error in specification {completed}"));
    let is_id = check_id_rules(&completed)?;
    check_expiry(spec)?;
    let collation = match spec.get("collation").as_document() {
        Some(own) => Collation::parse(own).map_err(|fault| {
            fault.context(format_args!(
                "failed to add collation information to index spec for index creation: {completed}"
            ))
        })?,
        None => collection.collation.clone(),
    };
    let partial = partial::filter_of(spec, collation.as_ref())
        .map_err(|fault| fault.context(format_args!("Error in specification {spec}")))?;
    collection.series.as_ref().map_or(Ok(()), |series| series.check_index(spec, partial.as_ref()))?;
    partial.map_or(Ok(()), |filter| partial::check(spec, &filter)).map_err(in_completed)?;
    spec.get("storageEngine").as_document().map_or(Ok(()), check_storage_engine).map_err(in_completed)?;
    if spec.get_ref("clustered").is_truthy() && !(is_id && collection.options.contains("clusteredIndex")) {
        let refusal =
            "Cannot create index with option 'clustered' that does not match an existing clustered index";
        return Err(in_completed(error!(6243700, "{refusal}")));
    }
    let show = |collation: &Option<Collation>| {
        collation.as_ref().map_or_else(|| doc! { "locale": "simple" }, |it| it.to_document().clone())
    };
    ensure!(
        !is_id || collation == collection.collation,
        Code::BadValue,
        "The _id index must have the same collation as the collection. Index collation: {}, collection collation: {}",
        show(&collation),
        show(&collection.collation)
    );

    let shown =
        completed.without(&["collation"]).with("collation", collation.as_ref().map(Collation::to_document));
    let in_spec = |fault: Error| fault.context(format_args!("Error in specification {shown}"));
    kind::check_collation(spec, collation.as_ref()).map_err(in_spec)?;

    let stored = arrange(&completed.without(&["ns", "dropDups", "clustered", "collation"]));
    kind::complete(&stored.with("collation", shown.get("collation"))).map_err(in_spec)
}

/// Puts first the fields that mongod does, and leaves out those of them that are false.
pub(super) fn arrange(spec: &Document) -> Document {
    let mut stored = DocumentBuilder::new();
    stored.push("v", spec.get_ref("v").as_exact_i32());
    for flag in ["unique", "hidden", "prepareUnique"] {
        stored.push(flag, spec.get_ref(flag).is_truthy().then_some(true));
    }
    stored.push("key", spec.get("key")).push("name", spec.get("name"));
    for (name, value) in spec.without(&["v", "unique", "hidden", "prepareUnique", "key", "name"]).iter() {
        match name {
            "expireAfterSeconds" => stored.push(name, value.as_clamped_i64().map(Value::integer)),
            _ => stored.push(name, value),
        };
    }
    stored.finish()
}

/// Checks what only an index on `_id` alone may or must have, and tells whether this is one.
fn check_id_rules(spec: &Document) -> Result<bool> {
    let pattern = spec.get("key").into_document().unwrap_or_default();
    let is_id =
        pattern.len() == 1 && pattern.get_ref("_id").as_f64().is_some_and(|direction| direction.abs() == 1.0);
    ensure!(
        is_id || spec.get_ref("name").as_str() != Some("_id_"),
        Code::BadValue,
        "The index name '_id_' is reserved for the _id index, which must have key pattern {{_id: 1}}, found key: {pattern}"
    );
    if is_id && !spec.contains("clustered") {
        check_id_index(spec)?;
    }
    Ok(is_id)
}

fn check_id_index(spec: &Document) -> Result<()> {
    if let Some(name) = spec.without(&["v", "key", "name", "ns", "collation"]).names().next() {
        bail!(
            Code::InvalidIndexSpecificationOption,
            "The field '{name}' is not valid for an _id index specification. Specification: {spec}"
        );
    }
    let pattern = spec.get("key");
    ensure!(
        equal(&pattern, doc! { "_id": 1 }, None),
        Code::BadValue,
        "The field 'key' for an _id index must be {{_id: 1}}, but got {pattern}"
    );
    Ok(())
}

fn check_expiry(spec: &Document) -> Result<()> {
    const CODE: Code = Code::CannotCreateIndex;
    let seconds = spec.get("expireAfterSeconds");
    let complaint = match seconds.as_clamped_i64() {
        _ if seconds.is_missing() => return Ok(()),
        _ if seconds.is_nan() => "option must not be NaN".into(),
        None => format!("option must be numeric, but received a type of '{}", seconds.kind()),
        Some(whole) if i32::try_from(whole).is_err() => "must be within the range of a 32-bit integer".into(),
        Some(..0) => "option cannot be less than 0".into(),
        Some(_) => {
            let is_single = spec.get("key").as_document().is_some_and(|pattern| pattern.len() == 1);
            ensure!(
                is_single,
                CODE,
                "TTL indexes are single-field indexes, compound indexes do not support TTL. Index spec: {spec}"
            );
            return Ok(());
        }
    };
    Err(error!(CODE, "TTL index 'expireAfterSeconds' {complaint}")
        .context(format_args!(". Index spec: {spec}")))
}

/// The names and the types of the fields.
fn check_fields(spec: &Document) -> Result<()> {
    for (name, value) in spec.iter() {
        let Some((_, check)) = OPTIONS.iter().find(|(known, _)| *known == name) else {
            bail!(
                Code::InvalidIndexSpecificationOption,
                "The field '{name}' is not valid for an index specification. Specification: {spec}"
            );
        };
        check(name, &value)?;
    }
    for name in ["key", "name"] {
        ensure!(
            spec.contains(name),
            Code::FailedToParse,
            "The '{name}' field is a required property of an index specification"
        );
    }
    if spec.contains("v") {
        let version = spec.get("v");
        let Some(whole) = version.as_ref().as_exact_i32() else {
            bail!(
                Code::BadValue,
                "Index version must be representable as a 32-bit integer, but got {version}"
            )
        };
        ensure!(
            matches!(whole, 1 | 2),
            Code::CannotCreateIndex,
            "Invalid index specification {spec}; cannot create an index with v={whole}"
        );
    }
    Ok(())
}

fn check(spec: &Document) -> Result<()> {
    const CODE: Code = Code::CannotCreateIndex;
    check_fields(spec)?;
    let pattern = spec.get("key").into_document().unwrap_or_default();
    check_pattern(&pattern)?;
    wildcard::check_paths(spec, &pattern)?;
    check_name(spec)?;
    partial::filter_of(spec, None)?;
    let asks = |option| spec.get_ref(option).is_truthy();
    ensure!(
        !spec.contains("clustered") || spec.contains("unique"),
        CODE,
        "The 'unique' field is required when 'clustered' is specified"
    );
    ensure!(
        !(asks("unique") && asks("prepareUnique")),
        CODE,
        "Invalid index specification {spec}; cannot create an index with the 'unique' option and the 'prepareUnique' option"
    );
    if let Value::Document(collation) = spec.get("collation") {
        ensure!(!collation.is_empty(), Code::BadValue, "The field 'collation' cannot be an empty object.");
        ensure!(
            spec.get_ref("v").as_exact_i32() != Some(1),
            CODE,
            "Invalid index specification {spec}; cannot create an index with the 'collation' option and v=1"
        );
    }
    Ok(())
}

fn check_name(spec: &Document) -> Result<()> {
    let name = spec.get_ref("name").as_str().unwrap_or_default();
    ensure!(!name.is_empty(), Code::CannotCreateIndex, "index name cannot be empty");
    ensure!(!name.contains('\0'), Code::CannotCreateIndex, "index name cannot contain NUL bytes");
    ensure!(name != "*", Code::BadValue, "The index name '*' is not valid.");
    Ok(())
}

fn check_type(name: &str, value: &Value, wanted: Type) -> Result<()> {
    let article = if wanted == Type::Document { "an" } else { "a" };
    ensure!(
        value.kind() == wanted,
        Code::TypeMismatch,
        "The field '{name}' must be {article} {wanted}, but got {}",
        value.kind()
    );
    Ok(())
}

fn check_flag(name: &str, value: &Value) -> Result<()> {
    ensure!(
        value.is_number() || value.kind() == Type::Bool,
        Code::TypeMismatch,
        "The field '{name} has value {name}: {value}, which is not convertible to bool"
    );
    Ok(())
}

/// Of strings and arrays only `"$**"` is accepted, but the others are refused later, in other words.
fn check_weights(name: &str, value: &Value) -> Result<()> {
    if matches!(value, Value::String(_) | Value::Array(_)) {
        Ok(())
    } else {
        check_type(name, value, Type::Document)
    }
}

fn check_number(name: &str, value: &Value) -> Result<()> {
    ensure!(
        value.is_number(),
        Code::TypeMismatch,
        "The field '{name}' must be a number, but got {}",
        value.kind()
    );
    Ok(())
}

fn check_pattern(pattern: &Document) -> Result<()> {
    const CODE: Code = Code::CannotCreateIndex;
    ensure!(!pattern.is_empty(), CODE, "Index keys cannot be empty.");
    ensure!(pattern.len() <= MAX_FIELDS, 13103, "too many compound keys");
    kind::check_plugins(pattern)?;
    for (at, (path, direction)) in pattern.iter().enumerate() {
        match direction {
            Value::String(_) => {}
            _ if path == "_fts" => bail!(CODE, "Index key contains an illegal field name: '_fts'"),
            _ if direction.is_nan() => bail!(CODE, "Values in the index key pattern cannot be NaN."),
            _ if direction.is_number() => {
                ensure!(direction.is_truthy(), CODE, "Values in the index key pattern cannot be 0.")
            }
            _ => bail!(
                CODE,
                "Values in v:2 index key pattern cannot be of type {}. Only numbers > 0, numbers < 0, and strings are allowed.",
                direction.kind()
            ),
        }
        ensure!(
            !pattern.names().take(at).any(|other| other == path),
            CODE,
            "The field '{path}' appears multiple times in the index key pattern"
        );
        ensure!(!path.is_empty(), CODE, "Index keys cannot be an empty field.");
        for (depth, part) in kind::named_parts(pattern, path).enumerate() {
            ensure!(!part.is_empty(), CODE, "Index keys cannot contain an empty field.");
            let is_reference = depth > 0 && matches!(part, "$ref" | "$id" | "$db");
            ensure!(
                !part.starts_with('$') || is_reference,
                CODE,
                "Index key contains an illegal field name: field name starts with '$'."
            );
        }
    }
    Ok(())
}

/// The existing index that a normalized specification asks for again. One that clashes with it is an error.
pub(super) fn find_same<'a>(spec: &Document, collection: &'a Collection) -> Result<Option<&'a Arc<Index>>> {
    let wanted = Index::new(spec.clone(), 0, false)?;
    let same_keys = |index: &Index| {
        compare_documents(index.pattern.as_ref(), wanted.pattern.as_ref(), None).is_eq()
            && index.collation == wanted.collation
    };
    let filter_of = |index: &Index| index.partial.as_ref().map(Filter::to_document);
    let equivalent = |index: &Index| {
        same_keys(index)
            && (index.unique, index.sparse) == (wanted.unique, wanted.sparse)
            && equal(filter_of(index), filter_of(&wanted), None)
            && index.kind.holds_same_paths(&wanted.kind)
    };
    let same_options = |index: &Index| {
        let ignored = [
            "v",
            "key",
            "name",
            "background",
            "unique",
            "sparse",
            "partialFilterExpression",
            "collation",
            "wildcardProjection",
        ];
        let mut names = spec.names().chain(index.spec.names()).filter(|name| !ignored.contains(name));
        names.all(|name| equal(spec.get_ref(name), index.spec.get_ref(name), None))
    };
    if let Some(id) = collection.indexes.iter().find(|index| index.is_id() && same_keys(index)) {
        return Ok(Some(id));
    }
    if let Some(index) = collection.index(&wanted.name) {
        let both = format_args!("Requested index: {spec}, existing index: {}", index.spec);
        ensure!(
            equivalent(index),
            Code::IndexKeySpecsConflict,
            "An existing index has the same name as the requested index. When index names are not specified, they are \
             auto generated and can cause conflicts. Please refer to our documentation. {both}"
        );
        ensure!(
            same_options(index),
            Code::IndexOptionsConflict,
            "An equivalent index already exists with the same name but different options. {both}"
        );
        return Ok(Some(index));
    }
    match collection.listed_indexes().find(|index| equivalent(index)) {
        Some(index) if same_options(index) => {
            bail!(Code::IndexOptionsConflict, "Index already exists with a different name: {}", index.name)
        }
        Some(index) => bail!(
            Code::IndexOptionsConflict,
            "An equivalent index already exists with a different name and options. Requested index: {spec}, existing index: {}",
            index.spec
        ),
        None => kind::check_single_text_index(&wanted, collection).map(|()| None),
    }
}
