//! Coercion and arithmetic across int, long, double and decimal.

use crate::{Decimal, Rounding, Value, ValueRef};

/// 2^63, the first double past a long.
pub const LONG_LIMIT: f64 = 9_223_372_036_854_775_808.0;

impl ValueRef<'_> {
    pub fn is_nan(self) -> bool {
        match self {
            Self::Double(n) => n.is_nan(),
            Self::Decimal(n) => n.is_nan(),
            _ => false,
        }
    }

    /// Any number, rounded to a double.
    #[inline]
    pub fn as_f64(self) -> Option<f64> {
        match self {
            Self::Int(n) => Some(n.into()),
            Self::Long(n) => Some(n as f64),
            Self::Double(n) => Some(n),
            Self::Decimal(n) => Some(n.to_f64()),
            _ => None,
        }
    }

    /// Any number as a decimal; a double keeps 15 digits.
    pub fn as_decimal(self) -> Option<Decimal> {
        match self {
            Self::Int(n) => Some(n.into()),
            Self::Long(n) => Some(n.into()),
            Self::Double(n) => Some(Decimal::from_f64(n)),
            Self::Decimal(n) => Some(n),
            _ => None,
        }
    }

    /// A number of any type that is exactly a long.
    #[inline]
    pub fn as_exact_i64(self) -> Option<i64> {
        match self {
            Self::Int(n) => Some(n.into()),
            Self::Long(n) => Some(n),
            Self::Double(n) => (n < LONG_LIMIT && n as i64 as f64 == n).then_some(n as i64),
            Self::Decimal(n) => n.to_exact_i64(),
            _ => None,
        }
    }

    /// A number of any type that is exactly an int.
    pub fn as_exact_i32(self) -> Option<i32> {
        self.as_exact_i64()?.try_into().ok()
    }

    /// Any number as the nearest end of a long's range if beyond it, and zero if NaN. As in mongod,
    /// a double is truncated and a decimal is rounded.
    pub fn as_clamped_i64(self) -> Option<i64> {
        match self {
            Self::Double(n) => Some(n as i64),
            Self::Decimal(n) => Some(n.to_i64(Rounding::HalfEven).unwrap_or_else(|| n.to_f64() as i64)),
            other => other.as_exact_i64(),
        }
    }
}

/// Two numbers widened to the wider of their types.
#[derive(Clone, Copy)]
pub enum Pair {
    Int(i32, i32),
    Long(i64, i64),
    Double(f64, f64),
    Decimal(Decimal, Decimal),
}

impl Pair {
    /// `None` unless both are numbers.
    #[inline(always)]
    pub fn widen(a: ValueRef, b: ValueRef) -> Option<Self> {
        use ValueRef as V;
        Some(match (a, b) {
            (V::Int(a), V::Int(b)) => Self::Int(a, b),
            (V::Decimal(_), _) | (_, V::Decimal(_)) => Self::Decimal(a.as_decimal()?, b.as_decimal()?),
            (V::Double(_), _) | (_, V::Double(_)) => Self::Double(a.as_f64()?, b.as_f64()?),
            _ => Self::Long(a.as_exact_i64()?, b.as_exact_i64()?),
        })
    }
}

macro_rules! arithmetic {
    ($($name:ident $operator:tt)*) => {
        impl Pair {
            $(
                /// Ints overflow into a long; `None` when a long overflows.
                #[inline(always)]
                pub fn $name(self) -> Option<Value> {
                    match self {
                        Self::Int(a, b) => Some(Value::integer(i64::from(a) $operator i64::from(b))),
                        Self::Long(a, b) => a.$name(b).map(Value::Long),
                        Self::Double(a, b) => Some(Value::Double(a $operator b)),
                        Self::Decimal(a, b) => Some(Value::Decimal(a $operator b)),
                    }
                }
            )*
        }
    };
}

arithmetic! { checked_add + checked_sub - checked_mul * }
