//! The order of an array's items in `$sortArray` and in the `$sort` of `$push`.
//!
//! Unlike in a query's sort, a field that holds an array sorts as that array.

use std::cmp::Ordering;

use pulkdb_value::{Code, Collation, Path, Result, ValueRef, bail, compare, ensure, error};

/// Paths, each with whether it descends. No path stands for the whole item.
pub struct ItemOrder(Vec<(Option<Path>, bool)>);

impl ItemOrder {
    pub(crate) fn ascending() -> Self {
        Self(vec![(None, false)])
    }

    /// `1`, `-1`, or a document of those.
    pub fn parse(order: ValueRef) -> Result<Self> {
        let descends = |direction: ValueRef, subject: &str| {
            let direction = direction.as_f64().filter(|direction| direction.abs() == 1.0);
            direction
                .map(|direction| direction < 0.0)
                .ok_or_else(|| error!(Code::BadValue, "The {subject} element value must be either 1 or -1"))
        };
        let key = |(name, direction): (&str, ValueRef)| {
            let descending = descends(direction, "sort")?;
            ensure!(!name.is_empty(), Code::BadValue, "The sort field cannot be empty");
            let is_whole = name.split('.').all(|part| !part.is_empty());
            ensure!(
                is_whole,
                Code::BadValue,
                "The sort field is a dotted field but has an empty part: {name}"
            );
            Ok((Some(Path::new(name)), descending))
        };
        match order {
            ValueRef::Document(keys) if keys.is_empty() => {
                bail!(Code::BadValue, "The sort pattern is empty when it should be a set of fields.")
            }
            ValueRef::Document(keys) => keys.iter().map(key).collect::<Result<_>>().map(Self),
            direction if direction.is_number() => Ok(Self(vec![(None, descends(direction, "$sort")?)])),
            _ => bail!(
                Code::BadValue,
                "The $sort is invalid: use 1/-1 to sort the whole element, or {{field:1/-1}} to sort embedded fields"
            ),
        }
    }

    #[inline]
    pub fn compare(&self, a: ValueRef, b: ValueRef, collation: Option<&Collation>) -> Ordering {
        let mut orders = self.0.iter().map(|(path, descending)| {
            let order = match path {
                Some(path) => compare(field(a, path), field(b, path), collation),
                None => compare(a, b, collation),
            };
            if *descending { order.reverse() } else { order }
        });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

/// Below the item itself, a path enters an array only by position. What is missing sorts as null.
fn field<'a>(item: ValueRef<'a>, path: &Path) -> ValueRef<'a> {
    let start = item.as_document().map_or(ValueRef::Missing, ValueRef::Document);
    let found = path.parts().fold(start, |value, part| match value {
        ValueRef::Document(document) => document.get(part),
        ValueRef::Array(array) => array.as_document().get(part),
        _ => ValueRef::Missing,
    });
    if found.is_missing() { ValueRef::Null } else { found }
}
