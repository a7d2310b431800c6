//! `$serializeEJSON` and `$deserializeEJSON`, between BSON types and the documents that stand for them in
//! Extended JSON, such as `{$oid: "..."}`.

use base64::Engine;
use pulkdb_value::display::{self, Computed};
use pulkdb_value::{
    Array, Binary, CodeWithScope, DbPointer, Document, ObjectId, Regex, Result, Str, Type, Value, bail, doc,
    ensure, error,
};

use super::convert::binary::{BASE64, decode_uuid};
use super::convert::{named, needed, number, text};
use super::date::or_on_error;
use crate::call::Args;
use crate::limits::check_nesting;
use crate::operator::{Named, Operator, optional};
use crate::time::{Zone, format, parse};

pub(super) static OPERATORS: &[Operator] = &[
    Operator::named("$serializeEJSON", &SERIALIZE, serialize_ejson).unfolded(),
    Operator::named("$deserializeEJSON", &DESERIALIZE, |args| {
        or_on_error(args, 1, deserialize(&args.get(0)?.or_null()))
    })
    .unfolded(),
];

static SERIALIZE: Named = named(&[needed("input"), optional("onError"), optional("relaxed")]);
static DESERIALIZE: Named = named(&[needed("input"), optional("onError")]);

fn serialize_ejson(args: &Args) -> Result<Value> {
    let input = args.get(0)?.or_null();
    let relaxed = if args.has(2) { args.get(2)? } else { true.into() };
    let relaxed =
        relaxed.as_bool().ok_or_else(|| error!(2, "Unexpected value for relaxed: {}", Computed(&relaxed)))?;
    let serialized = serialize(&input, relaxed)?;
    check_nesting(args.name(), 0, serialized.as_ref())?;
    Ok(serialized)
}

fn map_fields(document: &Document, convert: impl Fn(&Value) -> Result<Value>) -> Result<Document> {
    document.iter().map(|(name, field)| Ok((name, convert(&field)?))).collect()
}

fn serialize(value: &Value, relaxed: bool) -> Result<Value> {
    let lossy = String::from_utf8_lossy;
    Ok(Value::Document(match value {
        Value::Missing | Value::Null | Value::Bool(_) | Value::String(_) => return Ok(value.clone()),
        Value::Int(_) | Value::Long(_) if relaxed => return Ok(value.clone()),
        Value::Double(n) if relaxed && n.is_finite() => return Ok(value.clone()),
        Value::Array(items) => {
            return items
                .iter()
                .map(|item| serialize(&item, relaxed))
                .collect::<Result<Array>>()
                .map(Value::Array);
        }
        Value::Document(document) => map_fields(document, |field| serialize(field, relaxed))?,
        Value::Int(n) => doc! { "$numberInt": n.to_string() },
        Value::Long(n) => doc! { "$numberLong": n.to_string() },
        Value::Double(n) => doc! { "$numberDouble": text::double(*n) },
        Value::Decimal(n) => doc! { "$numberDecimal": n.to_string() },
        Value::Date(date) => match format::format(*date, format::ISO_UTC, &Zone::UTC) {
            Ok(iso) if relaxed && *date >= 0 => doc! { "$date": iso },
            _ => doc! { "$date": doc! { "$numberLong": date.to_string() } },
        },
        Value::ObjectId(id) => doc! { "$oid": id.to_string() },
        Value::Binary(binary) => match binary.as_uuid() {
            Some(uuid) => doc! { "$uuid": display::uuid(&uuid) },
            None => {
                doc! { "$binary": doc! { "base64": BASE64.encode(binary.data()), "subType": format!("{:x}", binary.subtype()) } }
            }
        },
        Value::Timestamp(time) => {
            doc! { "$timestamp": doc! { "t": (time >> 32) as i64, "i": i64::from(*time as u32) } }
        }
        Value::Regex(regex) => {
            doc! { "$regularExpression": doc! { "pattern": regex.pattern(), "options": regex.flags() } }
        }
        Value::DbPointer(pointer) => {
            doc! { "$dbPointer": doc! { "$ref": &*lossy(pointer.namespace()), "$id": pointer.id().to_string() } }
        }
        Value::Code(code) => doc! { "$code": code },
        Value::CodeWithScope(code) => {
            doc! { "$code": &*lossy(code.code()), "$scope": serialize(&code.scope().to_document().into(), false)? }
        }
        Value::Symbol(symbol) => doc! { "$symbol": symbol },
        Value::Undefined => doc! { "$undefined": true },
        Value::MinKey => doc! { "$minKey": 1 },
        Value::MaxKey => doc! { "$maxKey": 1 },
    }))
}

/// The name of a document's only field, the type of its value, and what that value stands for.
type Wrapper = (&'static str, Option<Type>, fn(&Value) -> Result<Value>);

static WRAPPERS: &[Wrapper] = &[
    ("$oid", Some(Type::String), |id| {
        parsed(id, ObjectId::from_hex, "$oid must be a 24 character hexadecimal string")
    }),
    ("$numberInt", Some(Type::String), |n| {
        parsed(n, |n| n.parse::<i32>().ok(), "$numberInt value must be a string specifying an integer")
    }),
    ("$numberLong", Some(Type::String), |n| {
        parsed(n, |n| n.parse::<i64>().ok(), "$numberLong value must be a string specifying an integer")
    }),
    ("$numberDouble", Some(Type::String), |n| {
        fractional("$numberDouble", n, |n| number::parse_double(n).map(Value::Double))
    }),
    ("$numberDecimal", Some(Type::String), |n| {
        fractional("$numberDecimal", n, |n| number::parse_decimal(n).map(Value::Decimal))
    }),
    ("$uuid", Some(Type::String), |uuid| {
        parsed(
            uuid,
            |uuid| Some(Binary::new(Binary::UUID, &decode_uuid(uuid)?)),
            "$uuid value must be a valid UUID string",
        )
    }),
    ("$code", Some(Type::String), |code| Ok(Value::Code(code.as_str().unwrap_or_default().into()))),
    ("$symbol", Some(Type::String), |symbol| Ok(Value::Symbol(symbol.as_str().unwrap_or_default().into()))),
    ("$date", None, date),
    ("$binary", Some(Type::Document), binary),
    ("$timestamp", Some(Type::Document), timestamp),
    ("$regularExpression", Some(Type::Document), regex),
    ("$dbPointer", Some(Type::Document), db_pointer),
    ("$minKey", Some(Type::Int), |one| {
        constant(*one == Value::Int(1), Value::MinKey, "$minKey value must be the integer 1")
    }),
    ("$maxKey", Some(Type::Int), |one| {
        constant(*one == Value::Int(1), Value::MaxKey, "$maxKey value must be the integer 1")
    }),
    ("$undefined", Some(Type::Bool), |flag| {
        constant(flag.is_truthy(), Value::Undefined, "$undefined value must be true")
    }),
];

fn deserialize(value: &Value) -> Result<Value> {
    let document = match value {
        Value::Null
        | Value::Bool(_)
        | Value::String(_)
        | Value::Int(_)
        | Value::Long(_)
        | Value::Double(_) => return Ok(value.clone()),
        Value::Array(items) => {
            return items.iter().map(|item| deserialize(&item)).collect::<Result<Array>>().map(Value::Array);
        }
        Value::Document(document) => document,
        other => bail!(
            241,
            "Extended JSON cannot contain BSON-only types: {} is not available in JSON",
            other.kind()
        ),
    };
    if document.contains("$code") && document.contains("$scope") && document.len() == 2 {
        let (code, scope) = (document.get("$code"), document.get("$scope"));
        let code = code.as_str().ok_or_else(|| wrong_type("$code", Type::String))?;
        let scope = scope.as_document().ok_or_else(|| wrong_type("$scope", Type::Document))?;
        return Ok(Value::CodeWithScope(CodeWithScope::new(code, &map_fields(scope, deserialize)?)));
    }
    for (index, (name, field)) in document.iter().enumerate().filter(|(_, (name, _))| name.starts_with('$')) {
        let misplaced = || error!(241, "{name} must be the first field in the object");
        match WRAPPERS.iter().find(|wrapper| wrapper.0 == name) {
            None if name == "$scope" => return Err(misplaced()),
            None => {}
            Some(_) if index > 0 || name == "$code" && document.len() > 1 => return Err(misplaced()),
            Some((_, Some(kind), _)) if field.kind() != *kind => return Err(wrong_type(name, *kind)),
            Some((_, _, unwrap)) => {
                ensure!(document.len() == 1, 241, "{name} object contains additional fields");
                return unwrap(&field);
            }
        }
    }
    map_fields(document, deserialize).map(Value::Document)
}

fn wrong_type(name: &str, kind: Type) -> pulkdb_value::Error {
    error!(241, "{name} value must be of type {kind}")
}

fn constant(valid: bool, value: Value, otherwise: &str) -> Result<Value> {
    ensure!(valid, 241, "{otherwise}");
    Ok(value)
}

fn parsed<T: Into<Value>>(text: &Value, parse: impl Fn(&str) -> Option<T>, otherwise: &str) -> Result<Value> {
    text.as_str().and_then(parse).map(Into::into).ok_or_else(|| error!(241, "{otherwise}"))
}

fn fractional(name: &str, text: &Value, parse: fn(&str) -> Result<Value, &'static str>) -> Result<Value> {
    let spelled_right =
        |text: &str| !text.contains(['n', 'N']) || matches!(text, "NaN" | "Infinity" | "-Infinity");
    let otherwise = format!("{name} value must be a string specifying a number, NaN, Infinity or -Infinity");
    parsed(text, |text| parse(text).ok().filter(|_| spelled_right(text)), &otherwise)
}

fn date(value: &Value) -> Result<Value> {
    const FORMATS: [&str; 3] = ["%Y-%m-%dT%H:%M:%S.%L%z", "%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%dT%H:%M%z"];
    let iso = |text: &str| {
        FORMATS
            .iter()
            .find_map(|format| parse::parse(text, Some(format), &Zone::UTC).ok())
            .filter(|date| *date >= 0)
    };
    match value {
        Value::String(_) => {
            parsed(value, |text| iso(text).map(Value::Date), "$date must be a valid ISO-8601 string")
        }
        Value::Document(number) => parsed(
            &number.get("$numberLong"),
            |n| n.parse().ok().map(Value::Date),
            "$date must be a 64-bit signed integer as a string",
        ),
        _ => bail!(241, "$date value must be of type object or string"),
    }
}

/// The two fields of a wrapper's document, each of which `pick` must accept as being of type `kind`.
fn pair<T>(
    wrapper: &str,
    value: &Value,
    [a, b]: [&str; 2],
    kind: &str,
    pick: fn(Value) -> Option<T>,
) -> Result<(T, T)> {
    let document = value.as_document().cloned().unwrap_or_default();
    let field = |name| {
        pick(document.get(name)).ok_or_else(|| error!(241, "{wrapper}.{name} value must be of type {kind}"))
    };
    let pair = (field(a)?, field(b)?);
    ensure!(
        document.len() == 2,
        241,
        "{wrapper} object contains additional fields, expected {a} and {b} only"
    );
    Ok(pair)
}

fn strings(wrapper: &str, value: &Value, names: [&str; 2]) -> Result<(Str, Str)> {
    pair(
        wrapper,
        value,
        names,
        "string",
        |value| if let Value::String(text) = value { Some(text) } else { None },
    )
}

fn binary(value: &Value) -> Result<Value> {
    let (data, subtype) = strings("$binary", value, ["base64", "subType"])?;
    let data = BASE64
        .decode(data.as_bytes())
        .map_err(|_| error!(241, "$binary.base64 must be a valid base64 encoded string"))?;
    let subtype = u8::from_str_radix(&subtype, 16)
        .map_err(|_| error!(241, "$binary.subType must be a hex representation of a single byte"))?;
    Ok(Binary::new(subtype, &data).into())
}

fn timestamp(value: &Value) -> Result<Value> {
    let integer =
        |value: Value| value.as_exact_i64().filter(|_| matches!(value, Value::Int(_) | Value::Long(_)));
    let (seconds, increment) = pair("$timestamp", value, ["t", "i"], "int or long", integer)?;
    Ok(Value::Timestamp((seconds as u64) << 32 | u64::from(increment as u32)))
}

fn regex(value: &Value) -> Result<Value> {
    let (pattern, options) = strings("$regularExpression", value, ["pattern", "options"])?;
    Regex::new(&pattern, &options).map(Value::Regex).map_err(|_| error!(9527900, "illegal embedded NUL byte"))
}

fn db_pointer(value: &Value) -> Result<Value> {
    let (namespace, id) = strings("$dbPointer", value, ["$ref", "$id"])?;
    let pointer = |id: &str| Some(Value::DbPointer(DbPointer::new(&namespace, ObjectId::from_hex(id)?)));
    parsed(&id.into(), pointer, "$dbPointer.$id must be a 24 character hexadecimal string")
}
