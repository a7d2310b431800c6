//! The operands of `$in` and `$type`.

use std::sync::Arc;

use pulkdb_value::{
    Array, Charge, Code, Collation, Pattern, Result, Type, Value, ValueRef, bail, compare, display, equal,
    error, sort,
};

/// The values and patterns of an `$in`. Cloning is cheap.
#[derive(Clone)]
pub struct ValueSet(Arc<(Vec<Value>, Vec<Pattern>, Charge)>);

impl ValueSet {
    pub fn new(mut values: Vec<Value>, patterns: Vec<Pattern>, collation: Option<&Collation>) -> Self {
        values.sort_by(|a, b| compare(a, b, collation));
        Self::from_sorted(values, patterns, collation, Charge::default())
    }

    /// [`ValueSet::new`] for a list of any length, which stops when the operation does, and is charged to it.
    pub(crate) fn checked(
        mut values: Vec<Value>,
        patterns: Vec<Pattern>,
        collation: Option<&Collation>,
    ) -> Result<Self> {
        let mut charge = Charge::default();
        charge.set(size_of_val(&values[..]))?;
        sort::stable(&mut values, |a, b| compare(a, b, collation))?;
        Ok(Self::from_sorted(values, patterns, collation, charge))
    }

    fn from_sorted(
        mut values: Vec<Value>,
        patterns: Vec<Pattern>,
        collation: Option<&Collation>,
        charge: Charge,
    ) -> Self {
        values.dedup_by(|a, b| equal(&*a, &*b, collation));
        Self(Arc::new((values, patterns, charge)))
    }

    /// Ascending and distinct under the filter's collation.
    pub fn values(&self) -> &[Value] {
        &self.0.0
    }

    pub fn patterns(&self) -> &[Pattern] {
        &self.0.1
    }

    /// Looks among the values only.
    #[inline]
    pub fn contains(&self, value: ValueRef, collation: Option<&Collation>) -> bool {
        self.position(value, collation).is_some()
    }

    #[inline]
    pub(crate) fn position(&self, value: ValueRef, collation: Option<&Collation>) -> Option<usize> {
        self.values().binary_search_by(|known| compare(known, value, collation)).ok()
    }
}

/// A set of BSON types.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct TypeSet(u32);

impl TypeSet {
    /// Remembers that the numbers were asked for by their shared alias.
    const NUMBER_ALIAS: u32 = 1 << 29;
    pub const NUMBERS: Self = Self(
        Self::NUMBER_ALIAS
            | Self::bit(Type::Int)
            | Self::bit(Type::Long)
            | Self::bit(Type::Double)
            | Self::bit(Type::Decimal),
    );

    const fn bit(kind: Type) -> u32 {
        match kind {
            Type::MaxKey => 1 << 30,
            Type::MinKey => 1 << 31,
            other => 1 << other as u32,
        }
    }

    pub const fn of(kind: Type) -> Self {
        Self(Self::bit(kind))
    }

    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// One alias or type number, or an array of them.
    pub fn parse(value: ValueRef) -> Result<Self> {
        match value {
            ValueRef::Array(array) => {
                array.iter().try_fold(Self::default(), |set, item| Ok(set.union(Self::parse_one(item)?)))
            }
            one => Self::parse_one(one),
        }
    }

    fn parse_one(value: ValueRef) -> Result<Self> {
        if let ValueRef::String(alias) = value {
            return Self::from_alias(&String::from_utf8_lossy(alias));
        }
        let Some(number) = value.as_f64() else {
            bail!(Code::TypeMismatch, "type must be represented as a number or a string");
        };
        match value.as_exact_i64().and_then(Type::from_number) {
            Some(Type::Missing) => {
                bail!(Code::BadValue, "Invalid numerical type code: 0. Instead use {{$exists:false}}.")
            }
            Some(kind) => Ok(Self::of(kind)),
            None => bail!(Code::BadValue, "Invalid numerical type code: {}", display::general(number, 6)),
        }
    }

    pub fn from_alias(alias: &str) -> Result<Self> {
        match alias {
            "number" => Ok(Self::NUMBERS),
            "missing" => bail!(
                Code::BadValue,
                "'missing' is not a legal type name. To query for non-existence of a field, use {{$exists:false}}."
            ),
            _ => Type::from_name(alias)
                .map(Self::of)
                .ok_or_else(|| error!(Code::BadValue, "Unknown type name alias: {alias}")),
        }
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn contains(self, kind: Type) -> bool {
        self.0 & Self::bit(kind) != 0
    }

    /// In the order of values.
    pub fn types(self) -> impl Iterator<Item = Type> {
        Type::ALL.iter().copied().filter(move |&kind| self.contains(kind))
    }

    pub(super) fn to_array(self) -> Array {
        let aliased = self.0 & Self::NUMBER_ALIAS != 0;
        let mut numbers: Vec<_> =
            self.types().filter(|kind| !(aliased && kind.is_number())).map(|kind| kind as i32).collect();
        numbers.sort_unstable();
        aliased
            .then(|| Value::from("number"))
            .into_iter()
            .chain(numbers.into_iter().map(Value::Int))
            .collect()
    }
}
