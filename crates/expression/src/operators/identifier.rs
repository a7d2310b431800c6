//! Operators that make identifiers: new ids, the current time and digests.

use md5::{Digest, Md5};
use pulkdb_value::{Binary, Code, ObjectId, Result, Value, ValueRef, bail, display, ensure, time};

use super::convert::{named, needed};
use crate::call::{Args, or_null};
use crate::operator::{Named, Operands, Operator, complain};

pub(super) static OPERATORS: &[Operator] = &[
    Operator::custom(
        "$createObjectId",
        |_, name, argument| parse_create_object_id(name, argument),
        |_| Ok(ObjectId::generate().into()),
    )
    .volatile(),
    Operator::custom(
        "$createUUID",
        |_, name, argument| parse_empty(name, argument, 10081901, "does not accept arguments"),
        |_| Ok(Binary::random_uuid().into()),
    )
    .volatile(),
    Operator::custom(
        "$currentDate",
        |_, name, argument| parse_empty(name, argument, 9428201, "does not currently accept arguments"),
        |args| Ok(Value::Date(time::now() + args.cx.clock_offset)),
    )
    .volatile(),
    Operator::named("$hash", &HASH, |args| Ok(Binary::new(0, &or_null!(digest(args)?)).into())).unfolded(),
    Operator::named("$hexHash", &HASH, |args| {
        Ok(display::hex(&or_null!(digest(args)?)).to_ascii_uppercase().into())
    })
    .unfolded(),
];

fn parse_create_object_id(name: &str, argument: &Value) -> Result<Operands> {
    ensure!(
        argument.as_document().is_some_and(|arguments| arguments.is_empty()),
        Code::FailedToParse,
        "{name} only accepts the empty object as argument. To convert a value to an ObjectId, use $toObjectId."
    );
    Ok(Operands::default())
}

pub(super) fn parse_empty(name: &str, argument: &Value, code: i32, otherwise: &str) -> Result<Operands> {
    let empty = match argument {
        Value::Document(arguments) => arguments.is_empty(),
        Value::Array(arguments) => arguments.is_empty(),
        _ => bail!(10065, "invalid parameter: expected an object ({name})"),
    };
    ensure!(empty, code, "{name} {otherwise}");
    Ok(Operands::default())
}

static HASH: Named = named(&[needed("input"), needed("algorithm")]);

/// `None` for nullish input. Errors name `$hash` for both operators.
fn digest(args: &Args) -> Result<Option<Vec<u8>>> {
    let (input, algorithm) = (args.get(0)?, args.get(1)?);
    let data = match &input {
        Value::String(text) if text.is_utf8() => text.as_bytes(),
        Value::Binary(binary) => binary.data(),
        other if other.is_nullish() => return Ok(None),
        other => {
            let message = "{op} requires that 'input' be a valid UTF-8 string or binData, found: {type} with value {value}";
            return Err(complain((10754000, message), "$hash", other));
        }
    };
    Ok(Some(match algorithm.as_ref() {
        ValueRef::String(b"md5") => Md5::digest(data).to_vec(),
        ValueRef::String(b"sha256") => ring::digest::digest(&ring::digest::SHA256, data).as_ref().to_vec(),
        ValueRef::String(b"xxh64") => twox_hash::XxHash64::oneshot(0, data).to_be_bytes().to_vec(),
        ValueRef::String(name) => bail!(
            10754002,
            "Currently, the only supported algorithms for $hash are 'md5', 'sha256' and 'xxh64', found: {}",
            String::from_utf8_lossy(name)
        ),
        other => {
            let message = "{op} requires that 'algorithm' be a string, found: {type} with value {value}";
            return Err(complain((10754001, message), "$hash", other));
        }
    }))
}
