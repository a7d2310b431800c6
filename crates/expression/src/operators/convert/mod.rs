//! `$convert` and its shorthands, and the operators that tell a value's type.

use std::sync::Arc;

use pulkdb_value::{Binary, Code, Error, ObjectId, Result, Type, Value, bail, ensure, error};

use self::binary::Format;
use super::date::{as_date, fallback, or_on_error};
use crate::call::{Args, or_null};
use crate::operator::Arity::{Any, Exactly};
use crate::operator::{Complaint, Constants, Field, Named, Operands, Operator, Prepared, optional, required};
use crate::parse::Parser;
use crate::time::{Zone, parse};

pub(super) mod binary;
mod json;
pub(super) mod number;
pub(super) mod text;
pub(super) mod vector;

pub(super) static OPERATORS: &[Operator] = &[
    Operator::named("$convert", &CONVERT, convert).prepare(prepare),
    Operator::custom("$toBool", parse_single, |args| to(args, Type::Bool)),
    Operator::custom("$toInt", parse_single, |args| to(args, Type::Int)),
    Operator::custom("$toLong", parse_single, |args| to(args, Type::Long)),
    Operator::custom("$toDouble", parse_single, |args| to(args, Type::Double)),
    Operator::custom("$toDecimal", parse_single, |args| to(args, Type::Decimal)),
    Operator::custom("$toDate", parse_single, |args| to(args, Type::Date)),
    Operator::custom("$toString", parse_single, |args| to(args, Type::String)),
    Operator::custom("$toObjectId", parse_single, |args| to(args, Type::ObjectId)),
    Operator::custom("$toArray", parse_single, |args| to(args, Type::Array)),
    Operator::custom("$toObject", parse_single, |args| to(args, Type::Document)),
    Operator::custom("$toUUID", parse_single, |args| to(args, Type::Binary)),
    Operator::new("$type", Exactly(1), |args| Ok(args.borrow(0, &mut Value::Missing)?.kind().name().into())),
    Operator::new("$isNumber", Exactly(1), |args| {
        Ok(args.borrow(0, &mut Value::Missing)?.is_number().into())
    }),
    Operator::new("$subtype", Exactly(1), subtype),
];

/// The syntax that `$convert` and the operators modelled on it share.
pub(super) const fn named(fields: &'static [Field]) -> Named {
    Named {
        not_object: (9, "{op} expects an object of named arguments but found: {type}"),
        unknown: (9, "{op} found an unknown argument: {name}"),
        fields,
    }
}

pub(super) const fn needed(name: &'static str) -> Field {
    required(name, 9, "Missing '{name}' parameter to {op}")
}

static CONVERT: Named = named(&[
    needed("input"),
    needed("to"),
    optional("format"),
    optional("byteOrder"),
    optional("base"),
    optional("onNull"),
    optional("onError"),
]);

/// Ends the first clause of most failures.
const UNHANDLED: &str = "in $convert with no onError value";

/// What to convert to, and how.
#[derive(Clone, Copy)]
struct Conversion {
    kind: Type,
    subtype: u8,
    format: Option<Format>,
    big_endian: bool,
    base: Option<u32>,
}

impl Conversion {
    fn to(kind: Type) -> Self {
        Self { kind, subtype: 0, format: None, big_endian: false, base: None }
    }

    /// From a type's name or number, or `{type, subtype}`. `None` if `to` is nullish.
    fn parse(to: &Value, with_subtype: bool) -> Result<Option<Self>> {
        let Value::Document(to) = to else {
            return if to.is_nullish() { Ok(None) } else { Ok(Some(Self::to(parse_type(to)?))) };
        };
        let mut conversion = Self::to(parse_type(&to.get("type"))?);
        if with_subtype && conversion.kind == Type::Binary && to.contains("subtype") {
            conversion.subtype = parse_subtype(&to.get("subtype"))?;
        }
        Ok(Some(conversion))
    }

    fn apply(self, input: &Value) -> Result<Value> {
        let converted = match (self.kind, input) {
            (Type::Bool, _) => Some(input.is_truthy().into()),
            (Type::Int | Type::Long | Type::Double | Type::Decimal, _) => number::convert(input, self)?,
            (Type::String, _) => Some(text::convert(input, self)?),
            (Type::Binary, _) => binary::convert(input, self)?,
            (Type::Date, Value::String(text)) => Some(Value::Date(parse::parse(text, None, &Zone::UTC)?)),
            (Type::Date, Value::Long(_) | Value::Double(_) | Value::Decimal(_)) => {
                Some(Value::Date(number::truncate(input, Type::Long)?))
            }
            (Type::Date, _) => as_date(input.as_ref()).map(Value::Date),
            (Type::ObjectId, Value::ObjectId(_)) => Some(input.clone()),
            (Type::ObjectId, Value::String(text)) => Some(parse_object_id(text)?.into()),
            (Type::Array | Type::Document, Value::String(text)) => Some(json::parse(text, self.kind)?),
            (Type::Array, Value::Binary(binary)) => Some(vector::unpack(binary, self.big_endian)?.into()),
            _ => None,
        };
        converted.ok_or_else(|| {
            error!(241, "Unsupported conversion from {} to {} {UNHANDLED}", input.kind(), self.kind)
        })
    }
}

fn parse_type(to: &Value) -> Result<Type> {
    if let Some(name) = to.as_str() {
        return Type::from_name(name).ok_or_else(|| error!(Code::BadValue, "Unknown type name: {name}"));
    }
    ensure!(to.is_number(), 9, "$convert's 'to' argument must be a string or number, but is {}", to.kind());
    let number =
        to.as_exact_i32().ok_or_else(|| error!(9, "In $convert, numeric 'to' argument is not an integer"))?;
    Type::from_number(number.into()).ok_or_else(|| {
        error!(9, "In $convert, numeric value for 'to' does not correspond to a BSON type: {number}")
    })
}

fn parse_subtype(subtype: &Value) -> Result<u8> {
    ensure!(
        subtype.is_number(),
        4341108,
        "For BinData, $convert's 'subtype' argument must be a number, but is {}",
        subtype.kind()
    );
    match subtype.as_exact_i32() {
        None => bail!(4341106, "In $convert, numeric 'subtype' argument is not an integer"),
        Some(7) => bail!(12910300, "$convert to BinData subtype Column (7) is not allowed"),
        Some(number @ (0..=9 | 128..=255)) => Ok(number as u8),
        Some(number) => bail!(
            4341107,
            "In $convert, numeric value for 'subtype' does not correspond to a BinData type: {number}"
        ),
    }
}

fn parse_object_id(text: &str) -> Result<ObjectId> {
    ObjectId::from_hex(text).ok_or_else(|| {
        let reason = match text.chars().find(|character| !character.is_ascii_hexdigit()) {
            Some(character) if text.len() == 24 => {
                format!("Invalid character found in hex string: {character}")
            }
            _ => format!("Invalid string length for parsing to OID, expected 24 but found {}", text.len()),
        };
        unparsable("objectId", text, &reason)
    })
}

fn unparsable(what: &str, text: &str, reason: &str) -> Error {
    error!(241, "Failed to parse {what} '{text}' {UNHANDLED}: {reason}")
}

/// A faulty `to` is left for the first row to find.
fn prepare(constants: &Constants) -> Result<Option<Prepared>> {
    let conversion = constants.get(1).and_then(|to| Conversion::parse(to, true).ok()?);
    Ok(conversion.map(|conversion| Arc::new(conversion) as Prepared))
}

fn convert(args: &Args) -> Result<Value> {
    const FORMAT: Complaint =
        (4341114, "{op} requires that 'format' be a string, found: {type} with value {value}");
    const BYTE_ORDER: Complaint =
        (9130001, "{op} requires that 'byteOrder' be a string, found: {type} with value {value}");
    const BASE: Complaint = (3501300, "In {op}, 'base' argument is not an integer");
    let input = args.get(0)?;
    let conversion = match args.prepared::<Conversion>() {
        Some(conversion) => Some(*conversion),
        None => Conversion::parse(&args.get(1)?, !input.is_nullish())?,
    };
    if input.is_nullish() {
        return fallback(args, 5);
    }
    let mut conversion = or_null!(conversion);
    conversion.format = args.string(2, FORMAT)?.map(|name| Format::parse(&name)).transpose()?;
    conversion.big_endian = match args.string(3, BYTE_ORDER)?.as_deref() {
        None | Some("little") => false,
        Some("big") => true,
        Some(other) => bail!(9130002, "Invalid 'byteOrder' argument for $convert: {other}"),
    };
    conversion.base = match args.typed(4, BASE, |base| base.as_exact_i32().ok_or(base))? {
        None => None,
        Some(base @ (2 | 8 | 10 | 16)) => Some(base as u32),
        Some(_) => bail!(3501301, "In $convert, 'base' argument is not a valid base"),
    };
    or_on_error(args, 6, conversion.apply(&input))
}

fn parse_single(parser: &Parser, name: &'static str, argument: &Value) -> Result<Operands> {
    let operands = Any.parse(parser, name, argument)?;
    ensure!(operands.len() == 1, 50723, "{name} requires a single argument, got {}", operands.len());
    Ok(operands.into())
}

/// A shorthand. The one that makes binary data is `$toUUID`.
fn to(args: &Args, kind: Type) -> Result<Value> {
    let input = args.get(0)?;
    let format = Some(if kind == Type::Binary { Format::Uuid } else { Format::Auto });
    if input.is_nullish() {
        Ok(Value::Null)
    } else {
        Conversion { subtype: Binary::UUID, format, ..Conversion::to(kind) }.apply(&input)
    }
}

fn subtype(args: &Args) -> Result<Value> {
    let complaint = (10389300, "Provided value: {value}, does not have a subtype, but {op} was used.");
    let subtype = args.typed(0, complaint, |value| {
        if let Value::Binary(binary) = &value { Ok(binary.subtype()) } else { Err(value) }
    })?;
    Ok(Value::Int(or_null!(subtype).into()))
}
