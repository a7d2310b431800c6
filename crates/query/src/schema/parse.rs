//! Reads a schema's keywords.

use foldhash::HashSet;
use pulkdb_value::{
    Array, Code, Document, Error, Path, Pattern, Result, Type, Value, ValueRef, bail, compare, ensure, error,
};

use super::{Additional, Check, Dependency, Rule, Schema, with_sorted_fields};
use crate::filter::{Comparison, TypeSet, ValueSet, parse_path};
use crate::integer;

/// One keyword of a schema.
struct Keyword<'a> {
    name: &'static str,
    value: Value,
    schema: &'a Document,
}

/// `None` is a keyword that adds no rule of its own.
type ParseKeyword = fn(&Keyword) -> Result<Option<Check>>;

/// In the order that mongod reads and reports them, but for the types, which it reports last.
static KEYWORDS: &[(&str, ParseKeyword)] = &[
    ("description", text),
    ("title", text),
    ("type", |keyword| Ok(Some(Check::Type(keyword.types()?)))),
    ("bsonType", |keyword| Ok(Some(Check::Type(keyword.types()?)))),
    ("pattern", pattern),
    ("maxLength", |keyword| count(keyword, Type::String, Comparison::Lte)),
    ("minLength", |keyword| count(keyword, Type::String, Comparison::Gte)),
    ("multipleOf", multiple_of),
    ("maximum", |keyword| bound(keyword, "exclusiveMaximum", Comparison::Lte, Comparison::Lt)),
    ("exclusiveMaximum", |keyword| exclusive(keyword, "maximum")),
    ("minimum", |keyword| bound(keyword, "exclusiveMinimum", Comparison::Gte, Comparison::Gt)),
    ("exclusiveMinimum", |keyword| exclusive(keyword, "minimum")),
    ("minItems", |keyword| count(keyword, Type::Array, Comparison::Gte)),
    ("maxItems", |keyword| count(keyword, Type::Array, Comparison::Lte)),
    ("uniqueItems", |keyword| Ok(keyword.flag()?.then_some(Check::UniqueItems))),
    ("items", items),
    ("additionalItems", additional_items),
    ("encryptMetadata", encrypt_metadata),
    ("encrypt", encrypt),
    ("properties", properties),
    ("additionalProperties", additional_properties),
    ("patternProperties", pattern_properties),
    ("required", required),
    ("minProperties", |keyword| count(keyword, Type::Document, Comparison::Gte)),
    ("maxProperties", |keyword| count(keyword, Type::Document, Comparison::Lte)),
    ("dependencies", dependencies),
    ("allOf", |keyword| Ok(Some(Check::AllOf(keyword.alternatives()?)))),
    ("anyOf", |keyword| Ok(Some(Check::AnyOf(keyword.alternatives()?)))),
    ("oneOf", |keyword| Ok(Some(Check::OneOf(keyword.alternatives()?)))),
    ("not", not),
    ("enum", one_of_values),
];

const UNSUPPORTED: [&str; 6] = ["$ref", "$schema", "default", "definitions", "format", "id"];

impl Schema {
    pub fn parse(schema: &Document) -> Result<Self> {
        let mut seen = Vec::new();
        for name in schema.names() {
            ensure!(
                !UNSUPPORTED.contains(&name),
                Code::FailedToParse,
                "$jsonSchema keyword '{name}' is not currently supported"
            );
            let known = KEYWORDS.iter().any(|(known, _)| *known == name);
            ensure!(known, Code::FailedToParse, "Unknown $jsonSchema keyword: {name}");
            ensure!(!seen.contains(&name), Code::FailedToParse, "Duplicate $jsonSchema keyword: {name}");
            seen.push(name);
        }
        ensure!(
            !(seen.contains(&"type") && seen.contains(&"bsonType")),
            Code::FailedToParse,
            "Cannot specify both $jsonSchema keywords 'type' and 'bsonType'"
        );
        let mut rules = Vec::new();
        for (name, parse) in KEYWORDS.iter().filter(|(name, _)| seen.contains(name)) {
            let check = parse(&Keyword { name, value: schema.get(name), schema })?;
            rules.extend(check.map(|check| Rule { keyword: name, check }));
        }
        rules.sort_by_key(|rule| matches!(rule.check, Check::Type(_)));
        Ok(Self { source: schema.clone(), rules })
    }
}

impl Keyword<'_> {
    fn fault(&self, code: Code, complaint: impl std::fmt::Display) -> Error {
        error!(code, "$jsonSchema keyword '{}' {complaint}", self.name)
    }

    fn must_be(&self, expected: impl std::fmt::Display) -> Error {
        self.fault(Code::TypeMismatch, format_args!("must be {expected}"))
    }

    fn flag(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.must_be("a boolean"))
    }

    fn number(&self) -> Result<Value> {
        if self.value.is_number() { Ok(self.value.clone()) } else { Err(self.must_be("a number")) }
    }

    fn object(&self) -> Result<&Document> {
        self.value.as_document().ok_or_else(|| self.must_be("an object"))
    }

    fn non_empty_array(&self) -> Result<&Array> {
        match &self.value {
            Value::Array(items) if items.is_empty() => {
                Err(self.fault(Code::FailedToParse, "cannot be an empty array"))
            }
            Value::Array(items) => Ok(items),
            other => {
                Err(self.must_be(format_args!("an array, but found an element of type {}", other.kind())))
            }
        }
    }

    fn alternatives(&self) -> Result<Vec<Schema>> {
        let items = self.value.as_array().ok_or_else(|| self.must_be("an array"))?;
        if items.is_empty() {
            return Err(self.fault(Code::BadValue, "must be a non-empty array"));
        }
        schemas(items, |kind| {
            self.must_be(format_args!("an array of objects, but found an element of type {kind}"))
        })
    }

    fn types(&self) -> Result<TypeSet> {
        let aliases = match &self.value {
            Value::String(_) => vec![self.value.clone()],
            Value::Array(aliases) => aliases.to_vec(),
            _ => return Err(self.must_be("either a string or an array of strings")),
        };
        let mut types = TypeSet::default();
        for (at, value) in aliases.iter().enumerate() {
            let alias = value
                .as_str()
                .ok_or_else(|| self.fault(Code::TypeMismatch, "array elements must be strings"))?;
            if aliases[..at].contains(value) {
                return Err(self.fault(Code::FailedToParse, format_args!("has duplicate value: {alias}")));
            }
            types = types.union(match (self.name, alias) {
                (_, "integer") => {
                    bail!(Code::FailedToParse, "$jsonSchema type 'integer' is not currently supported.")
                }
                ("type", "boolean") => TypeSet::of(Type::Bool),
                ("bsonType", _) | (_, "object" | "array" | "number" | "string" | "null") => {
                    TypeSet::from_alias(alias)?
                }
                _ => bail!(Code::BadValue, "Unknown type name alias: {alias}"),
            });
        }
        if types.is_empty() {
            Err(self.fault(Code::FailedToParse, "must name at least one type"))
        } else {
            Ok(types)
        }
    }

    /// The names in a sibling keyword's object.
    fn names_in<T>(&self, sibling: &str, read: impl Fn(&str) -> T) -> Vec<T> {
        let object = self.schema.get_ref(sibling).as_document();
        object.into_iter().flat_map(|object| object.iter()).map(|(name, _)| read(name)).collect()
    }
}

fn nested(value: &Value, refusal: impl FnOnce(Type) -> Error) -> Result<Schema> {
    Schema::parse(value.as_document().ok_or_else(|| refusal(value.kind()))?)
}

fn schemas(items: &Array, refusal: impl Fn(Type) -> Error) -> Result<Vec<Schema>> {
    items.iter().map(|item| nested(&item, &refusal)).collect()
}

fn text(keyword: &Keyword) -> Result<Option<Check>> {
    keyword.value.as_str().map(|_| None).ok_or_else(|| keyword.must_be("of type string"))
}

fn pattern(keyword: &Keyword) -> Result<Option<Check>> {
    let source = keyword.value.as_str().ok_or_else(|| keyword.must_be("a string"))?;
    Ok(Some(Check::Pattern(Pattern::new(source, "")?)))
}

fn count(keyword: &Keyword, kind: Type, comparison: Comparison) -> Result<Option<Check>> {
    Ok(Some(Check::Count(
        kind,
        comparison,
        integer::non_negative_long(keyword.name, keyword.value.as_ref())?,
    )))
}

fn multiple_of(keyword: &Keyword) -> Result<Option<Check>> {
    let divisor = keyword.number()?;
    if !divisor.is_nan() && compare(&divisor, 0, None).is_le() {
        return Err(keyword.fault(Code::FailedToParse, "must have a positive value"));
    }
    Ok(Some(Check::MultipleOf(divisor)))
}

fn bound(
    keyword: &Keyword,
    flag: &str,
    inclusive: Comparison,
    exclusive: Comparison,
) -> Result<Option<Check>> {
    let comparison = if keyword.schema.get_ref(flag) == ValueRef::Bool(true) { exclusive } else { inclusive };
    Ok(Some(Check::Bound(comparison, keyword.number()?)))
}

fn exclusive(keyword: &Keyword, bound: &str) -> Result<Option<Check>> {
    ensure!(
        keyword.schema.contains(bound),
        Code::FailedToParse,
        "$jsonSchema keyword '{bound}' must be a present if {} is present",
        keyword.name
    );
    keyword.flag().map(|_| None)
}

fn items(keyword: &Keyword) -> Result<Option<Check>> {
    Ok(Some(match &keyword.value {
        Value::Array(items) => Check::ItemsInOrder(schemas(items, |kind| {
            let complaint =
                format!("requires that each element of the array is an object, but found a {kind}");
            keyword.fault(Code::TypeMismatch, complaint)
        })?),
        other => {
            let schema =
                nested(other, |kind| keyword.must_be(format_args!("an array or an object, not {kind}")))?;
            Check::ItemsFrom(0, Some(schema))
        }
    }))
}

/// Has no effect unless `items` is an array.
fn additional_items(keyword: &Keyword) -> Result<Option<Check>> {
    let refusal = |kind| keyword.must_be(format_args!("either an object or a boolean, but got a {kind}"));
    let schema = match &keyword.value {
        Value::Bool(true) => return Ok(None),
        Value::Bool(false) => None,
        other => Some(nested(other, refusal)?),
    };
    Ok(keyword.schema.get_ref("items").as_array().map(|listed| Check::ItemsFrom(listed.len(), schema)))
}

fn properties(keyword: &Keyword) -> Result<Option<Check>> {
    let parse = |(name, value): (&str, Value)| {
        let refusal = |_| {
            error!(Code::TypeMismatch, "Nested schema for $jsonSchema property '{name}' must be an object")
        };
        Ok((parse_path(name)?, nested(&value, refusal)?))
    };
    Ok(Some(Check::Properties(keyword.object()?.iter().map(parse).collect::<Result<_>>()?)))
}

fn property_pattern(source: &str) -> Result<Pattern> {
    Pattern::new(source, "").map_err(|fault| {
        let Some(cause) = fault.message().strip_prefix("Regular expression is invalid: ") else {
            return fault;
        };
        error!(Code::BadValue, "Invalid regular expression: {cause}")
    })
}

fn pattern_properties(keyword: &Keyword) -> Result<Option<Check>> {
    let parse = |(name, value): (&str, Value)| {
        let refusal = |_| {
            keyword.fault(Code::TypeMismatch, format_args!("has property '{name}' which is not an object"))
        };
        let schema = nested(&value, refusal)?;
        Ok((property_pattern(name)?, schema))
    };
    Ok(Some(Check::PatternProperties(keyword.object()?.iter().map(parse).collect::<Result<_>>()?)))
}

fn additional_properties(keyword: &Keyword) -> Result<Option<Check>> {
    let schema = match &keyword.value {
        Value::Bool(true) => return Ok(None),
        Value::Bool(false) => None,
        other => Some(nested(other, |_| keyword.must_be("an object or a boolean"))?),
    };
    let named = keyword.names_in("properties", |name| name.into()).into_iter().collect();
    let patterns =
        keyword.names_in("patternProperties", property_pattern).into_iter().collect::<Result<_>>()?;
    Ok(Some(Check::AdditionalProperties(Additional { named, patterns, schema })))
}

fn property_list(
    names: &Array,
    not_text: impl Fn(Type) -> Error,
    repeated: impl Fn(&str) -> Error,
) -> Result<Vec<Path>> {
    let mut seen = HashSet::default();
    let parse = |name: Value| {
        let path = parse_path(name.as_str().ok_or_else(|| not_text(name.kind()))?)?;
        if seen.insert(path.clone()) { Ok(path) } else { Err(repeated(path.as_str())) }
    };
    names.iter().map(parse).collect()
}

fn required(keyword: &Keyword) -> Result<Option<Check>> {
    let mut paths = property_list(
        keyword.non_empty_array()?,
        |kind| keyword.must_be(format_args!("an array of strings, but found an element of type: {kind}")),
        |_| keyword.fault(Code::FailedToParse, "array cannot contain duplicate values"),
    )?;
    paths.sort();
    Ok(Some(Check::Required(paths)))
}

fn dependencies(keyword: &Keyword) -> Result<Option<Check>> {
    let parse = |(name, value): (&str, Value)| {
        let place = format!("'{name}' in $jsonSchema keyword 'dependencies'");
        let dependency = match &value {
            Value::Array(names) if names.is_empty() => {
                bail!(Code::FailedToParse, "property {place} cannot be an empty array")
            }
            Value::Array(names) => Dependency::Properties(property_list(
                names,
                |kind| {
                    error!(
                        Code::TypeMismatch,
                        "array {place} can only contain strings, but found element of type: {kind}"
                    )
                },
                |name| error!(Code::FailedToParse, "array {place} contains duplicate element: {name}"),
            )?),
            other => Dependency::Schema(nested(other, |_| {
                error!(Code::TypeMismatch, "property {place} must be either an object or an array")
            })?),
        };
        Ok((parse_path(name)?, dependency))
    };
    Ok(Some(Check::Dependencies(keyword.object()?.iter().map(parse).collect::<Result<_>>()?)))
}

fn not(keyword: &Keyword) -> Result<Option<Check>> {
    let refusal = |kind| keyword.must_be(format_args!("an object, but found an element of type {kind}"));
    Ok(Some(Check::Not(nested(&keyword.value, refusal)?)))
}

fn one_of_values(keyword: &Keyword) -> Result<Option<Check>> {
    let items = keyword.non_empty_array()?;
    let values = ValueSet::new(items.refs().map(with_sorted_fields).collect(), Vec::new(), None);
    if values.values().len() < items.len() {
        return Err(keyword.fault(Code::FailedToParse, "array cannot contain duplicate values."));
    }
    Ok(Some(Check::Enum(values)))
}

/// The options of client-side encryption. Only the client uses the key and the algorithm.
fn encryption_options<'a>(keyword: &'a Keyword, allowed: &[&str]) -> Result<&'a Document> {
    let options = keyword.value.as_document().ok_or_else(|| keyword.must_be("an object "))?;
    if let Some(name) = options.names().find(|name| !allowed.contains(name)) {
        bail!(Code::IDLUnknownField, "BSON field '{}.{name}' is an unknown field.", keyword.name);
    }
    if let Some(algorithm) = options.get_ref("algorithm").as_str() {
        let mode = algorithm.strip_prefix("AEAD_AES_256_CBC_HMAC_SHA_512-");
        ensure!(
            matches!(mode, Some("Deterministic" | "Random")),
            Code::BadValue,
            "Enumeration value '{algorithm}' for field '{}.algorithm' is not a valid value.",
            keyword.name
        );
    }
    Ok(options)
}

fn encrypt_metadata(keyword: &Keyword) -> Result<Option<Check>> {
    match encryption_options(keyword, &["algorithm", "keyId"])?.is_empty() {
        true => Err(keyword.fault(Code::FailedToParse, "cannot be an empty object ")),
        false => Ok(None),
    }
}

fn encrypt(keyword: &Keyword) -> Result<Option<Check>> {
    if let Some(other) = ["type", "bsonType"].into_iter().find(|other| keyword.schema.contains(other)) {
        let complaint = format!(
            "cannot be used in conjunction with '{other}', 'encrypt' implies type 'bsonType::BinData'"
        );
        return Err(keyword.fault(Code::FailedToParse, complaint));
    }
    let schema = encryption_options(keyword, &["algorithm", "keyId", "bsonType"])?;
    let types = Keyword { name: "bsonType", value: schema.get("bsonType"), schema };
    Ok(Some(Check::Encrypted(schema.contains("bsonType").then(|| types.types()).transpose()?)))
}
