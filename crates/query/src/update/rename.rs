//! `$rename`, the one operator with two paths.

use pulkdb_value::{Code, Path, Result, Value, ValueRef, bail, ensure};

use super::modifier::{Modifier, Operand};
use super::tree::Step;
use super::walk::{Part, Slot, Walk};

pub(super) fn destination<'a>(source: &str, value: &'a Value) -> Result<&'a str> {
    let Some(destination) = value.as_str() else {
        bail!(Code::BadValue, "The 'to' field for $rename must be a string: {source}: {value}");
    };
    ensure!(!destination.contains('\0'), 9867600, "Field name can't contain null bytes");
    Ok(destination)
}

pub(super) fn parse(Operand { path, value, .. }: Operand) -> Result<Modifier> {
    let (source, destination) = (Path::new(path), Path::new(destination(path, &value)?));
    let rule = if source == destination { "differ" } else { "not be on the same path" };
    ensure!(
        !source.overlaps(&destination),
        Code::BadValue,
        "The source and target field for $rename must {rule}: {path}: {value}"
    );
    for (role, path) in [("source", &source), ("destination", &destination)] {
        let is_plain = path.parts().all(|part| matches!(Step::parse(part), Step::Field(_)));
        ensure!(is_plain, Code::BadValue, "The {role} field for $rename may not be dynamic: {path}");
    }
    Ok(Modifier::RenameFrom(source))
}

/// The value at `source`, to be written where the walk is. Neither path may pass through an array.
pub(super) fn moved_value(walk: &Walk, source: &Path, destination: Slot) -> Result<Option<Value>> {
    let in_array = |role: &str, path: &str, array: &str| {
        let id = walk.id("no id");
        bail!(
            Code::BadValue,
            "The {role} field cannot be an array element, '{path}' in doc with {id} has an array field called '{array}'"
        )
    };
    let mut value = walk.root.get(source.part(0));
    let mut last_array = None;
    for at in 1..source.depth() {
        let (parent, part) = (source.part(at - 1), source.part(at));
        value = match (value, part.parse()) {
            (ValueRef::Missing, _) => break,
            (ValueRef::Document(document), _) => document.get(part),
            (ValueRef::Array(array), Ok(position)) => {
                last_array = Some(parent);
                array.get(position)
            }
            _ => bail!(
                Code::PathNotViable,
                "cannot use the part ({parent} of {source}) to traverse the element ({{{parent}: {value}}})"
            ),
        };
    }
    if value.is_missing() {
        return Ok(None);
    }
    if let Some(array) = last_array {
        return in_array("source", source.as_str(), array);
    }
    let under_array = match destination {
        Slot::Blocked { depth, value: ValueRef::Array(_) } => Some(depth),
        _ => walk.path.iter().rposition(|part| matches!(part, Part::Element(_))),
    };
    match under_array {
        Some(depth) => in_array("destination", &walk.dotted(), &walk.path[depth - 1].to_string()),
        None => Ok(Some(value.to_value())),
    }
}
