//! Arrays as sets. Unions and intersections come out sorted, as they do from mongod.

use pulkdb_value::{
    Array, ArrayBuilder, Collation, Result, Value, ValueRef, all, bail, compare, equal, sort,
};

use crate::Expression;
use crate::call::Call;
use crate::call::{Args, or_null};
use crate::fold::{Folder, Folding};
use crate::limits;
use crate::operator::Arity::{Any, AtLeast, Exactly};
use crate::operator::{Complaint, Constants, Operator, Prepared, complain};

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("$setUnion", Any, set_union).folding(Folding::Custom(fold_sets)),
    Operator::new("$setIntersection", Any, set_intersection).folding(Folding::Custom(fold_sets)),
    Operator::new("$setDifference", Exactly(2), set_difference),
    Operator::new(
        "$setEquals",
        AtLeast(2, (17045, "$setEquals needs at least two arguments had: {value}")),
        set_equals,
    )
    .prepare(check_compared_sets),
    Operator::new("$setIsSubset", Exactly(2), set_is_subset).prepare(check_superset),
    Operator::new("$allElementsTrue", Exactly(1), |args| {
        Ok(strict(args, 0, (17040, NOT_ARRAY))?.refs().all(ValueRef::is_truthy).into())
    }),
    Operator::new("$anyElementTrue", Exactly(1), |args| {
        Ok(strict(args, 0, (17041, NOT_ARRAY))?.refs().any(ValueRef::is_truthy).into())
    }),
];

const NOT_ARRAY: &str = "{op}'s argument must be an array, but is {type}";
const ONE_NOT_ARRAY: &str = "All operands of {op} must be arrays. One argument is of type: {type}";
const FIRST_NOT_ARRAY: &str = "both operands of {op} must be arrays. First argument is of type: {type}";
const SECOND_NOT_ARRAY: &str = "both operands of {op} must be arrays. Second argument is of type: {type}";

/// Distinct values in order. Of equal values, the earliest is kept.
struct Set<'a> {
    items: Vec<ValueRef<'a>>,
    collation: Option<&'a Collation>,
}

impl<'a> Set<'a> {
    fn new(items: impl Iterator<Item = ValueRef<'a>>, collation: Option<&'a Collation>) -> Result<Self> {
        let mut items: Vec<_> = items.collect();
        sort::stable(&mut items, |a, b| compare(a, b, collation))?;
        items.dedup_by(|a, b| equal(*a, *b, collation));
        Ok(Self { items, collation })
    }

    fn position(&self, value: ValueRef) -> Option<usize> {
        self.items.binary_search_by(|item| compare(item, value, self.collation)).ok()
    }

    fn contains(&self, value: ValueRef) -> bool {
        self.position(value).is_some()
    }

    fn into_value(self) -> Value {
        self.items.into_iter().collect::<Array>().into()
    }
}

/// An array, where null is no better than any other type.
fn strict(args: &Args, index: usize, complaint: Complaint) -> Result<Array> {
    expect_array(args, args.get(index)?, complaint)
}

fn expect_array(args: &Args, value: Value, complaint: Complaint) -> Result<Array> {
    if let Value::Array(array) = value { Ok(array) } else { Err(args.complain(complaint, value)) }
}

/// Every operand, unless one is nullish.
fn arrays(args: &Args, code: i32) -> Result<Option<Vec<Array>>> {
    let (mut arrays, mut size) = (Vec::with_capacity(args.len()), 0);
    for index in 0..args.len() {
        let Some(array) = args.array(index, (code, ONE_NOT_ARRAY))? else { return Ok(None) };
        size += array.size();
        limits::check_size(args.name(), size)?;
        arrays.push(array);
    }
    Ok(Some(arrays))
}

fn set_union(args: &Args) -> Result<Value> {
    let arrays = or_null!(arrays(args, 17043)?);
    Ok(Set::new(arrays.iter().flat_map(Array::refs), args.collation())?.into_value())
}

fn set_intersection(args: &Args) -> Result<Value> {
    let arrays = or_null!(arrays(args, 17047)?);
    let mut sets = arrays.iter().map(|array| Set::new(array.refs(), args.collation()));
    let Some(mut common) = sets.next().transpose()? else { return Ok(Array::new().into()) };
    for other in sets {
        let mut larger = other?;
        // Of two equal numbers of different types, the one from the smaller set survives.
        if common.items.len() > larger.items.len() {
            std::mem::swap(&mut common, &mut larger);
        }
        for item in std::mem::take(&mut common.items) {
            args.cx.check()?;
            common.items.extend(larger.contains(item).then_some(item));
        }
    }
    Ok(common.into_value())
}

/// Keeps the order of the first operand.
fn set_difference(args: &Args) -> Result<Value> {
    let (kept, removed) = (args.get(0)?, args.get(1)?);
    if kept.is_nullish() || removed.is_nullish() {
        return Ok(Value::Null);
    }
    let kept = expect_array(args, kept, (17048, FIRST_NOT_ARRAY))?;
    let removed = expect_array(args, removed, (17049, SECOND_NOT_ARRAY))?;
    let (distinct, removed) =
        (Set::new(kept.refs(), args.collation())?, Set::new(removed.refs(), args.collation())?);
    let mut seen = vec![false; distinct.items.len()];
    let mut is_new = |item| distinct.position(item).is_some_and(|at| !std::mem::replace(&mut seen[at], true));
    let mut difference = ArrayBuilder::new();
    for item in kept.refs() {
        args.cx.check()?;
        if !removed.contains(item) && is_new(item) {
            difference.push(item);
        }
    }
    Ok(difference.finish().into())
}

fn compared_set(code: i32, index: usize, value: &Value) -> Result<&Array> {
    match value {
        Value::Array(array) => Ok(array),
        other => {
            bail!(
                code,
                "All operands of $setEquals must be arrays. {}-th argument is of type: {}",
                index + 1,
                other.kind()
            )
        }
    }
}

fn check_compared_sets(constants: &Constants) -> Result<Option<Prepared>> {
    for index in (0..).take_while(|index| constants.has(*index)) {
        constants.get(index).map(|value| compared_set(5887502, index, value)).transpose()?;
    }
    Ok(None)
}

/// Under a collation, equal members can differ, so the operands keep their order.
fn fold_sets(folder: &Folder, call: &Call) -> Result<Expression> {
    folder.fold_as(call, if call.collation.is_some() { Folding::Associative } else { Folding::Commutative })
}

fn set_equals(args: &Args) -> Result<Value> {
    // The others are compared with the first constant, which decides how far they are evaluated.
    let start = (0..args.len()).find(|index| args.is_constant(*index)).unwrap_or(0);
    let first = args.get(start)?;
    let first = Set::new(compared_set(17044, start, &first)?.refs(), args.collation())?;
    for index in (0..args.len()).filter(|index| *index != start) {
        let other = args.get(index)?;
        let other = Set::new(compared_set(17044, index, &other)?.refs(), args.collation())?;
        if other.items.len() != first.items.len() || !all(&other.items, |item| Ok(first.contains(*item)))? {
            return Ok(false.into());
        }
    }
    Ok(true.into())
}

fn check_superset(constants: &Constants) -> Result<Option<Prepared>> {
    match constants.get(1) {
        Some(other) if !constants.are_all() && other.as_array().is_none() => {
            Err(complain((17311, SECOND_NOT_ARRAY), constants.name(), other))
        }
        _ => Ok(None),
    }
}

fn set_is_subset(args: &Args) -> Result<Value> {
    let (subset, superset) =
        (strict(args, 0, (17046, FIRST_NOT_ARRAY))?, strict(args, 1, (17042, SECOND_NOT_ARRAY))?);
    let superset = Set::new(superset.refs(), args.collation())?;
    all(subset.refs(), |item| Ok(superset.contains(item))).map(Value::Bool)
}
