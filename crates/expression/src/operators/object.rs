//! Fields by computed name, and conversions between documents and arrays of pairs.

use indexmap::IndexMap;
use pulkdb_value::display::Computed;
use pulkdb_value::{ArrayBuilder, Document, Result, Value, ValueRef, bail, ensure};

use crate::Expression;
use crate::call::{Args, Call, or_null};
use crate::expression::Node;
use crate::fold::Folder;
use crate::fold::Folding::{Custom, Opaque};
use crate::limits;
use crate::operator::Arity::Exactly;
use crate::operator::{Complaint, Field, Named, Operands, Operator, complain, required};
use crate::parse::Parser;

pub(super) static OPERATORS: &[Operator] = &[
    Operator::custom("$getField", parse_get_field, get_field).folding(Opaque),
    Operator::custom(
        "$setField",
        |parser, name, given| parse_edit(&SET_FIELD, parser, name, given),
        set_field,
    )
    .folding(Custom(fold_set_field)),
    Operator::custom(
        "$unsetField",
        |parser, name, given| parse_edit(&UNSET_FIELD, parser, name, given),
        set_field,
    )
    .folding(Opaque),
    Operator::new("$objectToArray", Exactly(1), object_to_array),
    Operator::new("$arrayToObject", Exactly(1), array_to_object),
];

const REQUIRED: &str = "{op} requires '{name}' to be specified";
const UNKNOWN: &str = "{op} found an unknown argument: {name}";

/// A document in which a repeated name keeps its first place and takes its last value.
pub(crate) fn last_value_wins<'a>(fields: impl Iterator<Item = (&'a str, ValueRef<'a>)>) -> Document {
    let mut merged = IndexMap::with_capacity_and_hasher(16, foldhash::fast::RandomState::default());
    merged.extend(fields);
    merged.into_iter().collect()
}

fn parse_get_field(parser: &Parser, name: &str, argument: &Value) -> Result<Operands> {
    const GET_FIELD: Named = Named {
        not_object: (3041700, "$getField takes an object or a field name"),
        unknown: (3041701, UNKNOWN),
        fields: &[required("field", 3041702, REQUIRED), required("input", 3041703, REQUIRED)],
    };
    match argument {
        Value::Document(given) if !given.names().next().is_some_and(|first| first.starts_with('$')) => {
            GET_FIELD.parse(parser, name, argument).map(Operands::from)
        }
        field => Ok(vec![parser.parse(field)?, parser.parse(&"$$CURRENT".into())?].into()),
    }
}

fn get_field(args: &Args) -> Result<Value> {
    let field = args.get(0)?;
    let complaint = (3041704, "$getField requires 'field' to evaluate to type String, but got {type}");
    let name = field.as_str().ok_or_else(|| args.complain(complaint, &field))?;
    Ok(match args.get(1)? {
        Value::Document(input) => input.get(name),
        Value::Null | Value::Undefined => Value::Null,
        _ => Value::Missing,
    })
}

const FIELD: Field = required("field", 4161102, REQUIRED);
const INPUT: Field = required("input", 4161109, REQUIRED);
const NOT_OBJECT: Complaint = (4161100, "{op} only supports an object as its argument");
const SET_FIELD: Named = Named {
    not_object: NOT_OBJECT,
    unknown: (4161101, UNKNOWN),
    fields: &[FIELD, required("value", 4161103, REQUIRED), INPUT],
};
const UNSET_FIELD: Named = Named { fields: &[FIELD, INPUT], ..SET_FIELD };

/// The operands are the name, for `$setField` the value, and the input. Complaints about the name
/// speak of `$setField` for both operators.
fn parse_edit(named: &Named, parser: &Parser, name: &str, argument: &Value) -> Result<Operands> {
    let operands = named.parse(parser, name, argument)?;
    let written = argument.as_document().and_then(|given| given.get_ref("field").as_str());
    if let Some(path) = written.and_then(|text| text.strip_prefix('$')) {
        let path = if path.starts_with('$') { path.to_owned() } else { format!("$CURRENT.{path}") };
        bail!(
            4161108,
            "'{path}' is a field path reference which is not allowed in this context. Did you mean {{$literal: '{path}'}}?"
        );
    }
    match operands[0].as_constant() {
        Some(Value::String(field)) => {
            ensure!(
                !field.contains('\0'),
                9534700,
                "$setField: 'field' cannot contain an embedded null byte"
            );
            Ok(operands.into())
        }
        Some(other) => Err(complain(
            (4161107, "$setField requires 'field' to evaluate to type String, but got {type}"),
            name,
            other,
        )),
        None => bail!(
            4161106,
            "$setField requires 'field' to evaluate to a constant, but got a non-constant argument"
        ),
    }
}

/// In mongod a removed field keeps its place, should it be set again. So an edit of the same field
/// just before is left out, unless evaluating its value could fail.
fn fold_set_field(folder: &Folder, call: &Call) -> Result<Expression> {
    let folded = folder.fold_as(call, Opaque)?;
    if let Some((_, [field, value, input])) = folded.as_call()
        && let Some(("$setField" | "$unsetField", [earlier @ .., original])) = input.as_call()
        && earlier[0].as_constant() == field.as_constant()
        && earlier.iter().all(|operand| operand.as_constant().is_some())
    {
        return Ok(
            Node::Call(call.with_operands(vec![field.clone(), value.clone(), original.clone()])).into()
        );
    }
    Ok(folded)
}

fn set_field(args: &Args) -> Result<Value> {
    let last = args.len() - 1;
    let input =
        or_null!(args.document(last, (4161105, "$setField requires 'input' to evaluate to type Object"))?);
    let value = if last == 2 { args.get(1)? } else { Value::Missing };
    limits::check_nesting(args.name(), input.size(), value.as_ref())?;
    Ok(input.with(args.get(0)?.as_str().unwrap_or_default(), value).into())
}

fn object_to_array(args: &Args) -> Result<Value> {
    let input =
        or_null!(args.document(0, (40390, "$objectToArray requires a document input, found: {type}"))?);
    let mut pairs = ArrayBuilder::with_capacity(2 * input.size());
    for (name, value) in input.as_ref().iter() {
        limits::check_nesting(args.name(), pairs.size(), value)?;
        pairs.push_document(|pair| _ = pair.push("k", name).push("v", value));
    }
    Ok(pairs.finish().into())
}

fn array_to_object(args: &Args) -> Result<Value> {
    let input = or_null!(args.array(0, (40386, "$arrayToObject requires an array input, found: {type}"))?);
    let read_pair = match input.as_ref().get(0) {
        ValueRef::Array(_) | ValueRef::Missing => array_pair,
        ValueRef::Document(_) => document_pair,
        other => bail!(40398, "Unrecognised input type format for $arrayToObject: {}", other.kind()),
    };
    let pairs = input.refs().map(read_pair).collect::<Result<Vec<_>>>()?;
    Ok(last_value_wins(pairs.into_iter()).into())
}

const MIXED_PAIRS: &str =
    "$arrayToObject requires a consistent input format. Elements mustall be arrays or all be objects.";

fn array_pair<'a>(item: ValueRef<'a>) -> Result<(&'a str, ValueRef<'a>)> {
    let ValueRef::Array(pair) = item else {
        bail!(40396, "{MIXED_PAIRS} Array was detected, now found: {}", item.kind())
    };
    ensure!(
        pair.len() == 2,
        40397,
        "$arrayToObject requires an array of size 2 arrays,found array of size: {}",
        pair.len()
    );
    let complaint = (
        40395,
        "{op} requires an array of key-value pairs, where the key must be of type string. Found key type: {type}",
    );
    Ok((pair_name(pair.get(0), complaint, 4940400)?, pair.get(1)))
}

fn document_pair<'a>(item: ValueRef<'a>) -> Result<(&'a str, ValueRef<'a>)> {
    let ValueRef::Document(pair) = item else {
        bail!(40391, "{MIXED_PAIRS} Object was detected, now found: {}", item.kind())
    };
    let (count, name, value) = (pair.elements().count(), pair.get("k"), pair.get("v"));
    ensure!(
        count == 2,
        40392,
        "$arrayToObject requires an object keys of 'k' and 'v'. Found incorrect number of keys:{count}"
    );
    ensure!(
        !name.is_missing() && !value.is_missing(),
        40393,
        "$arrayToObject requires an object with keys 'k' and 'v'. Missing either or both keys from: {}",
        Computed(item)
    );
    let complaint = (
        40394,
        "{op} requires an object with keys 'k' and 'v', where the value of 'k' must be of type string. Found type: {type}",
    );
    Ok((pair_name(name, complaint, 4940401)?, value))
}

fn pair_name(name: ValueRef<'_>, not_string: Complaint, nul_code: i32) -> Result<&str> {
    let text = name.as_str().ok_or_else(|| complain(not_string, "$arrayToObject", name))?;
    ensure!(!text.contains('\0'), nul_code, "Key field cannot contain an embedded null byte");
    Ok(text)
}
