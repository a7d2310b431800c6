//! Sizes, the halves of a timestamp, random numbers and the hash behind hashed indexes.

use md5::{Digest, Md5};
use pulkdb_value::number::LONG_LIMIT;
use pulkdb_value::{DocumentRef, Result, Type, Value, ValueRef, doc};

use super::identifier::parse_empty;
use crate::call::{Args, or_null};
use crate::operator::Arity::Exactly;
use crate::operator::Operator;

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("$binarySize", Exactly(1), binary_size),
    Operator::new("$bsonSize", Exactly(1), bson_size),
    Operator::new("$tsSecond", Exactly(1), |args| timestamp_half(args, 5687301, 32)),
    Operator::new("$tsIncrement", Exactly(1), |args| timestamp_half(args, 5687302, 0)),
    Operator::custom(
        "$rand",
        |_, name, argument| parse_empty(name, argument, 3040501, "does not currently accept arguments"),
        |_| Ok(fastrand::f64().into()),
    )
    .volatile(),
    Operator::custom(
        "$toHashedIndexKey",
        |parser, _, input| Ok(vec![parser.parse(input)?].into()),
        to_hashed_index_key,
    )
    .unfolded(),
];

fn binary_size(args: &Args) -> Result<Value> {
    match args.borrow(0, &mut Value::Missing)? {
        ValueRef::String(text) => Ok(Value::count(text.len())),
        ValueRef::Binary(binary) => Ok(Value::count(binary.data().len())),
        other if other.is_nullish() => Ok(Value::Null),
        other => {
            Err(args
                .complain((51276, "$binarySize requires a string or BinData argument, found: {type}"), other))
        }
    }
}

fn bson_size(args: &Args) -> Result<Value> {
    Ok(Value::count(
        or_null!(args.document(0, (31393, "$bsonSize requires a document input, found: {type}"))?).size(),
    ))
}

fn timestamp_half(args: &Args, code: i32, shift: u32) -> Result<Value> {
    match args.get(0)? {
        Value::Timestamp(time) => Ok(Value::Long(((time >> shift) as u32).into())),
        other if other.is_nullish() => Ok(Value::Null),
        other => Err(args.complain((code, " Argument to {op} must be a timestamp, but is {type}"), other)),
    }
}

fn to_hashed_index_key(args: &Args) -> Result<Value> {
    Ok(hashed_index_key(args.get(0)?.or_null().as_ref()).into())
}

/// The key of `value` in a hashed index. Numbers with the same whole part share one.
pub fn hashed_index_key(value: ValueRef) -> i64 {
    const SEED: [u8; 4] = [0; 4];
    let mut hasher = Md5::new_with_prefix(SEED);
    hash(&mut hasher, None, value);
    i64::from_le_bytes(hasher.finalize().first_chunk().copied().unwrap_or_default())
}

fn hash(hasher: &mut Md5, name: Option<&str>, value: ValueRef) {
    hasher.update(type_class(value.kind()).to_le_bytes());
    if let Some(name) = name {
        hasher.update(name);
        hasher.update([0]);
    }
    match value {
        ValueRef::Document(document) => hash_fields(hasher, document),
        ValueRef::Array(array) => hash_fields(hasher, array.as_document()),
        ValueRef::CodeWithScope(code) => {
            hasher.update(code.code());
            hasher.update([0]);
            hash_fields(hasher, code.scope());
        }
        // mongod keeps the answer that an overflowing cast once gave for this one number.
        ValueRef::Double(LONG_LIMIT) => hasher.update(i64::MIN.to_le_bytes()),
        _ => match value.as_clamped_i64() {
            Some(whole) => hasher.update(whole.to_le_bytes()),
            None => {
                let encoded = doc! { "": value };
                let end = encoded.size() - 1;
                hasher.update(&encoded.as_bytes()[end - value.size()..end]);
            }
        },
    }
}

fn hash_fields(hasher: &mut Md5, document: DocumentRef) {
    document.iter().for_each(|(name, value)| hash(hasher, Some(name), value));
    hash(hasher, None, ValueRef::Missing);
}

/// mongod's number for each class of types that compare with one another.
fn type_class(kind: Type) -> i32 {
    match kind {
        Type::MinKey => -1,
        Type::Missing | Type::Undefined => 0,
        Type::Null => 5,
        Type::Int | Type::Long | Type::Double | Type::Decimal => 10,
        Type::String | Type::Symbol => 15,
        Type::Document => 20,
        Type::Array => 25,
        Type::Binary => 30,
        Type::ObjectId => 35,
        Type::Bool => 40,
        Type::Date => 45,
        Type::Timestamp => 47,
        Type::Regex => 50,
        Type::DbPointer => 55,
        Type::Code => 60,
        Type::CodeWithScope => 65,
        Type::MaxKey => 127,
    }
}
