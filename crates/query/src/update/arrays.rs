//! The operators that add to an array or take from it.

use std::sync::Arc;

use pulkdb_expression::ItemOrder;
use pulkdb_value::arguments::exact_integer;
use pulkdb_value::{
    Array, ArrayBuilder, ArrayRef, Code, Collation, Document, Result, Value, ValueRef, bail, ensure, equal,
    error, sort,
};

use super::edit::Edit;
use super::modifier::{Modifier, Operand};
use super::walk::{Slot, Walk};
use crate::filter::{
    Features, Matcher, Node, Parser, Subject, ValueSet, normalize, starts_with_field_operator,
};

pub(super) enum ArrayModifier {
    Push(Push),
    /// The values in their given order, and as a set.
    AddToSet(Vec<Value>, ValueSet),
    Pop {
        from_front: bool,
    },
    Pull(Condition),
}

#[derive(Default)]
pub(super) struct Push {
    each: Vec<Value>,
    position: Option<i64>,
    slice: Option<i64>,
    sort: Option<ItemOrder>,
}

/// Which elements `$pull` and `$pullAll` remove.
pub(super) enum Condition {
    Equals(Value),
    OneOf(ValueSet),
    /// Operators or a pattern, applied to the element.
    Element(Node),
    /// A filter, applied to elements that are documents.
    Document(Node),
}

impl From<ArrayModifier> for Modifier {
    fn from(modifier: ArrayModifier) -> Self {
        Self::Array(Arc::new(modifier))
    }
}

pub(super) fn push(Operand { value, .. }: Operand) -> Result<Modifier> {
    let push = match value.as_document().filter(|clauses| clauses.contains("$each")) {
        Some(clauses) => Push::parse(clauses)?,
        None => Push { each: vec![value], ..Push::default() },
    };
    Ok(ArrayModifier::Push(push).into())
}

pub(super) fn add_to_set(Operand { value, environment, .. }: Operand) -> Result<Modifier> {
    let each = match value.as_document().map(|clauses| (clauses.first(), clauses.len())) {
        Some((Some(("$each", Value::Array(each))), 1)) => each.to_vec(),
        Some((Some(("$each", Value::Array(_))), _)) => {
            bail!(Code::BadValue, "Found unexpected fields after $each in $addToSet: {value}")
        }
        Some((Some(("$each", other)), _)) => bail!(
            Code::TypeMismatch,
            "The argument to $each in $addToSet must be an array but it was of type {}",
            other.kind()
        ),
        _ => vec![value.clone()],
    };
    let set = ValueSet::checked(each.clone(), Vec::new(), environment.collation())?;
    Ok(ArrayModifier::AddToSet(each, set).into())
}

pub(super) fn pop(Operand { path, value, .. }: Operand) -> Result<Modifier> {
    let end = exact_integer(path, value.as_ref())?;
    ensure!(matches!(end, 1 | -1), Code::FailedToParse, "$pop expects 1 or -1, found: {end}");
    Ok(ArrayModifier::Pop { from_front: end == -1 }.into())
}

pub(super) fn pull(Operand { value, environment, .. }: Operand) -> Result<Modifier> {
    let parse = |filter: &Document| {
        Parser::new(environment, Features::NONE)
            .filter(filter)
            .map(|node| normalize(node, environment.collation()))
    };
    let condition = match &value {
        Value::Document(filter) if !starts_with_field_operator(filter) => Condition::Document(parse(filter)?),
        Value::Document(_) | Value::Regex(_) => Condition::Element(parse(&pulkdb_value::doc! { "": value })?),
        _ => Condition::Equals(value),
    };
    Ok(ArrayModifier::Pull(condition).into())
}

pub(super) fn pull_all(Operand { value, environment, .. }: Operand) -> Result<Modifier> {
    let Value::Array(values) = &value else {
        bail!(Code::BadValue, "$pullAll requires an array argument but was given a {}", value.kind());
    };
    let set = ValueSet::checked(values.to_vec(), Vec::new(), environment.collation())?;
    Ok(ArrayModifier::Pull(Condition::OneOf(set)).into())
}

impl ArrayModifier {
    pub fn apply(&self, walk: &Walk, slot: Slot) -> Result<Option<Edit>> {
        let array = match slot {
            Slot::Present(ValueRef::Array(array)) => Some(array),
            Slot::Present(other) => return Err(self.not_an_array(walk, other)),
            _ => None,
        };
        match (self, array, slot) {
            (Self::Push(push), ..) => push.apply(array, walk.collation),
            (Self::AddToSet(each, set), ..) => {
                Ok(append(array, absent_from(array, each, set, walk.collation)))
            }
            (Self::Pop { from_front }, Some(array), _) => Ok(array.len().checked_sub(1).map(|rest| {
                Edit::Set(array.iter().skip(usize::from(*from_front)).take(rest).collect::<Array>().into())
            })),
            (Self::Pull(condition), Some(array), _) => condition.remove_from(array, walk),
            (_, None, Slot::Blocked { depth, value }) => bail!(
                Code::PathNotViable,
                "Cannot use the part ({}) of ({}) to traverse the element ({{{}: {value}}})",
                walk.path[depth],
                walk.dotted(),
                walk.path[depth - 1]
            ),
            (_, None, _) => Ok(None),
        }
    }

    fn not_an_array(&self, walk: &Walk, value: ValueRef) -> pulkdb_value::Error {
        let (path, kind) = (walk.dotted(), value.kind());
        match self {
            Self::Push(_) => error!(
                Code::BadValue,
                "The field '{path}' must be an array but is of type {kind} in document {{{}}}",
                walk.id("no id")
            ),
            Self::AddToSet(..) => error!(
                Code::BadValue,
                "Cannot apply $addToSet to non-array field. Field named '{}' has non-array type {kind}",
                walk.name()
            ),
            Self::Pop { .. } => {
                error!(Code::TypeMismatch, "Path '{path}' contains an element of non-array type '{kind}'")
            }
            Self::Pull(_) => error!(Code::BadValue, "Cannot apply $pull to a non-array value"),
        }
    }
}

fn append(array: Option<ArrayRef>, values: Vec<Value>) -> Option<Edit> {
    match array {
        Some(_) if values.is_empty() => None,
        Some(_) => Some(Edit::Append(values)),
        None => Some(Edit::Set(values.iter().collect::<Array>().into())),
    }
}

/// The first of each value that the array lacks.
fn absent_from(
    array: Option<ArrayRef>,
    each: &[Value],
    set: &ValueSet,
    collation: Option<&Collation>,
) -> Vec<Value> {
    let mut seen = vec![false; set.values().len()];
    let mut is_new = |value: ValueRef| {
        set.position(value, collation).is_some_and(|at| !std::mem::replace(&mut seen[at], true))
    };
    array.into_iter().flat_map(ArrayRef::iter).for_each(|item| _ = is_new(item));
    each.iter().filter(|value| is_new(value.as_ref())).cloned().collect()
}

impl Condition {
    fn remove_from(&self, array: ArrayRef, walk: &Walk) -> Result<Option<Edit>> {
        let matcher = Matcher::new(Subject::None, walk.collation, walk.cx);
        let mut kept = ArrayBuilder::with_capacity(array.as_document().as_bytes().len());
        let mut changed = false;
        for item in array.iter() {
            walk.cx.check()?;
            let removed = match (self, item) {
                (Self::Equals(value), _) => equal(item, value, walk.collation),
                (Self::OneOf(set), _) => set.contains(item, walk.collation),
                (Self::Element(node), _) => matcher.matches_element(node, item)?,
                (Self::Document(node), ValueRef::Document(fields)) => matcher.matches(node, fields)?,
                (Self::Document(_), _) => false,
            };
            changed |= removed;
            if !removed {
                kept.push(item);
            }
        }
        Ok(changed.then(|| Edit::Set(kept.finish().into())))
    }
}

impl Push {
    fn parse(clauses: &Document) -> Result<Self> {
        for (at, name) in clauses.names().enumerate() {
            let known = ["$each", "$slice", "$sort", "$position"].contains(&name);
            ensure!(known, Code::BadValue, "Unrecognized clause in $push: {name}");
            let first = clauses.names().position(|other| other == name) == Some(at);
            ensure!(first, Code::BadValue, "Only one {name} is supported.");
        }
        let each = match clauses.get("$each") {
            Value::Array(each) => each.to_vec(),
            other => bail!(
                Code::BadValue,
                "The argument to $each in $push must be an array but it was of type: {}",
                other.kind()
            ),
        };
        let whole_number = |name: &str, wording: &str| match clauses.get_ref(name) {
            ValueRef::Missing => Ok(None),
            value => value.as_exact_i64().map(Some).ok_or_else(|| {
                error!(
                    Code::BadValue,
                    "The value for {name} must be an integer value{wording}: {}",
                    value.kind()
                )
            }),
        };
        let slice = whole_number("$slice", " but was given type")?;
        let sort =
            clauses.contains("$sort").then(|| ItemOrder::parse(clauses.get_ref("$sort"))).transpose()?;
        Ok(Self { each, slice, sort, position: whole_number("$position", ", not of type")? })
    }

    fn apply(&self, array: Option<ArrayRef>, collation: Option<&Collation>) -> Result<Option<Edit>> {
        // Change streams report a `$push` onto an empty array as a new array.
        let array = array.filter(|array| !array.is_empty() || self.each.is_empty());
        if self.position.is_none() && self.slice.is_none() && self.sort.is_none() {
            return Ok(append(array, self.each.clone()));
        }
        let mut items: Vec<ValueRef> = array.into_iter().flat_map(ArrayRef::iter).collect();
        let length = items.len();
        let at = match self.position {
            Some(from_end @ ..0) => length.saturating_sub(from_end.unsigned_abs() as usize),
            Some(from_start) => from_start as usize,
            None => usize::MAX,
        };
        let kept = self.slice.map_or(usize::MAX, |count| count.unsigned_abs() as usize);
        let dropped = (length + self.each.len()).saturating_sub(kept);
        let order = self.sort.as_ref().filter(|_| length + self.each.len() > 0);
        if (at > length || self.each.is_empty()) && dropped == 0 && order.is_none() {
            return Ok(append(array, self.each.clone()));
        }
        items.splice(at.min(length)..at.min(length), self.each.iter().map(Value::as_ref));
        if let Some(order) = order {
            sort::stable(&mut items, |a, b| order.compare(*a, *b, collation))?;
        }
        let skipped = if self.slice.is_some_and(|count| count < 0) { dropped } else { 0 };
        Ok(Some(Edit::Set(items.iter().skip(skipped).take(kept).collect::<Array>().into())))
    }
}
