//! Checking an index specification, and bringing it to the form that `listIndexes` shows.

use std::sync::Arc;

use pulkdb_expression::Environment;
use pulkdb_query::{Features, Filter, Node, Predicate};
use pulkdb_value::{
    Code, Collation, Document, DocumentBuilder, Error, Result, Type, Value, bail, compare_documents, ensure,
    equal,
};

use super::{kind, wildcard};
use crate::{Collection, Index};

const MAX_FIELDS: usize = 32;

type Check = fn(&str, &Value) -> Result<()>;

const OPTIONS: &[(&str, Check)] = &[
    ("v", check_version),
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

/// The specification as it is stored. It inherits the collection's collation unless it names one.
pub fn normalize(spec: &Document, collection: &Collection) -> Result<Document> {
    check(spec).map_err(|fault| fault.context(format_args!("Error in specification {spec}")))?;
    let completed = spec.with("v", if spec.contains("v") { spec.get("v") } else { 2.into() });
    let collation = match spec.get("collation").as_document() {
        Some(own) => Collation::parse(own).map_err(|fault| {
            fault.context(format_args!(
                "failed to add collation information to index spec for index creation: {completed}"
            ))
        })?,
        None => collection.collation.clone(),
    };
    if let Some(filter) = spec.get("partialFilterExpression").as_document() {
        partial_filter(filter, collation.clone())
            .map_err(|fault| fault.context(format_args!("Error in specification {spec}")))?;
    }
    check_partial(spec, &collation)
        .map_err(|fault| fault.context(format_args!("Error in specification {completed}")))?;

    let shown =
        completed.without(&["collation"]).with("collation", collation.as_ref().map(Collation::to_document));
    let in_spec = |fault: Error| fault.context(format_args!("Error in specification {shown}"));
    kind::check_collation(spec, collation.as_ref()).map_err(in_spec)?;

    let mut stored = DocumentBuilder::new();
    stored
        .push("v", completed.get_ref("v").as_exact_i32())
        .push("key", spec.get("key"))
        .push("name", spec.get("name"));
    for (name, value) in spec.without(&["v", "key", "name", "ns", "dropDups", "collation"]).iter() {
        match name {
            "unique" | "hidden" => stored.push(name, value.is_truthy().then_some(true)),
            _ => stored.push(name, value),
        };
    }
    stored.push("collation", collation.as_ref().map(Collation::to_document));
    kind::complete(&stored.finish()).map_err(in_spec)
}

fn check(spec: &Document) -> Result<()> {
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
    let pattern = spec.get("key").into_document().unwrap_or_default();
    check_pattern(&pattern)?;
    wildcard::check_paths(spec, &pattern)?;
    let name = spec.get_ref("name").as_str().unwrap_or_default();
    ensure!(!name.is_empty(), Code::CannotCreateIndex, "index name cannot be empty");
    ensure!(!name.contains('\0'), Code::CannotCreateIndex, "index name cannot contain NUL bytes");
    ensure!(name != "*", Code::BadValue, "The index name '*' is not valid.");
    ensure!(
        spec.get_ref("collation").as_document().is_none_or(|collation| !collation.is_empty()),
        Code::BadValue,
        "The field 'collation' cannot be an empty object."
    );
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

fn check_version(name: &str, value: &Value) -> Result<()> {
    check_number(name, value)?;
    ensure!(
        matches!(value.as_exact_i64(), Some(1 | 2)),
        Code::CannotCreateIndex,
        "Invalid index specification; cannot create an index with v={value}"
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

fn check_partial(spec: &Document, collation: &Option<Collation>) -> Result<()> {
    let Value::Document(filter) = spec.get("partialFilterExpression") else { return Ok(()) };
    let filter = partial_filter(&filter, collation.clone())?;
    ensure!(
        !spec.get_ref("sparse").is_truthy(),
        Code::CannotCreateIndex,
        "cannot mix \"partialFilterExpression\" and \"sparse\" options"
    );
    check_partial_node(&filter.root)
}

fn check_partial_node(node: &Node) -> Result<()> {
    match node {
        Node::And(children) | Node::Or(children) => children.iter().try_for_each(check_partial_node),
        Node::Always(_)
        | Node::Field(
            _,
            Predicate::Compare(..)
            | Predicate::In(_)
            | Predicate::Exists
            | Predicate::Type(_)
            | Predicate::Geo(_),
        ) => Ok(()),
        _ => bail!(
            Code::CannotCreateIndex,
            "Expression not supported in partial index: {}",
            node.to_document()
        ),
    }
}

pub(super) fn partial_filter(filter: &Document, collation: Option<Collation>) -> Result<Filter> {
    Filter::parse(filter, &Environment::default().with_collation(collation), Features::NONE)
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
        if let Some(name) = spec.without(&["v", "key", "name", "collation"]).names().next() {
            bail!(
                Code::InvalidIndexSpecificationOption,
                "The field '{name}' is not valid for an _id index specification. Specification: {spec}"
            );
        }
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
    match collection.indexes.iter().find(|index| equivalent(index)) {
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
