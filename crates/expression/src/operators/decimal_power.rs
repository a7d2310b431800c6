//! `$pow` of decimals, to mongod's last digit.
//!
//! mongod's release of Intel's library takes every power as `exp(y × ln x)`, so 3 squared is
//! 9.000000000000000000000000000000001. Later releases multiply when `y` is an int. For those
//! exponents the older way is followed here, with a logarithm good to 47 places.

use std::sync::LazyLock;

use num_bigint::BigInt;
use pulkdb_value::Decimal;

/// Logarithms are whole numbers of units of the 60th decimal place.
const PLACES: u32 = 60;
const HIGH_PLACES: u32 = 28;
const LOW_PLACES: u32 = 47;
/// A logarithm whose leading digits are fewer than this comes from four terms of its series.
const NEAR_ONE: u128 = 1 << 65;

static LN_2: LazyLock<BigInt> = LazyLock::new(|| ln_ratio(2.into(), 1.into()));
static LN_10: LazyLock<BigInt> = LazyLock::new(|| ln_whole(10));

pub(super) fn power(base: Decimal, exponent: Decimal) -> Decimal {
    let whole = exponent.to_exact_i64().filter(|n| *n != 0 && i32::try_from(*n).is_ok());
    match whole {
        _ if base == Decimal::from(10) => exponent.exp10(),
        _ if base == Decimal::from(2) => exponent.exp2(),
        Some(whole) if base.is_finite() && !base.is_zero() => {
            let (high, low) = split_logarithm(base.abs());
            let product = exponent * high;
            let remainder = exponent.mul_add(low, exponent.mul_add(high, -product));
            match product.exp() {
                // What overflows or underflows loses its sign.
                lost if lost.is_infinite() || lost.is_zero() => lost,
                rough if base.is_negative() && whole % 2 != 0 => -rough.mul_add(remainder, rough),
                rough => rough.mul_add(remainder, rough),
            }
        }
        _ => base.pow(exponent),
    }
}

/// A positive number's logarithm, as its leading digits and a correction.
fn split_logarithm(n: Decimal) -> (Decimal, Decimal) {
    let (coefficient, scale) = n.parts();
    let logarithm = ln_whole(coefficient) + &*LN_10 * scale;
    let digits = |n: BigInt, places: u32| {
        Decimal::new((n / ten_to(PLACES - places)).try_into().unwrap_or(0), -(places as i32))
    };
    let low = digits(&logarithm % ten_to(PLACES - HIGH_PLACES), LOW_PLACES);
    let high = digits(logarithm, HIGH_PLACES);
    if high.parts().0 >= NEAR_ONE {
        return (high, low);
    }
    let offset = n - Decimal::ONE;
    let (mut power, mut tail) = (offset, Decimal::ZERO);
    for divisor in [-2, 3, -4] {
        power = power * offset;
        tail = tail + power * (Decimal::ONE / divisor.into());
    }
    let high = offset + tail;
    (high, high - offset - tail)
}

fn ten_to(exponent: u32) -> BigInt {
    BigInt::from(10).pow(exponent)
}

fn ln_whole(n: u128) -> BigInt {
    let doublings = n.ilog2();
    &*LN_2 * doublings + ln_ratio(n.into(), BigInt::from(1) << doublings)
}

/// `ln(a / b)` for a ratio from 1 to 2, by the series of `2 atanh((a - b) / (a + b))`.
fn ln_ratio(a: BigInt, b: BigInt) -> BigInt {
    let (difference, sum) = (&a - &b, a + b);
    let mut term = ten_to(PLACES) * 2 * &difference / &sum;
    let (numerator, denominator) = (difference.pow(2), sum.pow(2));
    let (mut total, mut odd) = (BigInt::ZERO, 1_u32);
    while term != BigInt::ZERO {
        total += &term / odd;
        term = term * &numerator / &denominator;
        odd += 2;
    }
    total
}
