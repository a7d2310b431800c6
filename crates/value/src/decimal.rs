//! IEEE 754 decimal128, computed by Intel's library so that every last digit agrees with mongod.

use std::cmp::Ordering;
use std::ffi::c_uint;
use std::{fmt, mem, ops};

use dfp_number_sys::bid128_000 as bid;
use dfp_number_sys::{BID128, EXE_INEXACT, EXE_INVALID, EXE_OVERFLOW, EXE_UNDERFLOW};

const SIGN: u64 = 1 << 63;
const BIAS: i32 = 6176;
const EVEN: u32 = Rounding::HalfEven as u32;

// The bindings crate compiles these two but does not declare them.
unsafe extern "C" {
    safe fn __binary64_to_bid128(x: f64, rounding: c_uint, flags: &mut c_uint) -> BID128;
    safe fn __bid128_to_binary64(x: BID128, rounding: c_uint, flags: &mut c_uint) -> f64;
}

/// The low and high words of the binary-integer encoding. `==` and `<` follow IEEE 754.
#[derive(Clone, Copy)]
pub struct Decimal([u64; 2]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    HalfEven = 0,
    Floor = 1,
    Ceiling = 2,
    TowardZero = 3,
    HalfAway = 4,
}

macro_rules! unary {
    ($($name:ident = $function:ident,)*) => {
        $(pub fn $name(self) -> Self { Self::wrap(bid::$function(self.raw(), EVEN, &mut 0)) })*
    };
}

impl Decimal {
    pub const ZERO: Self = Self::new(0, 0);
    pub const ONE: Self = Self::new(1, 0);
    pub const NAN: Self = Self([0, 0x7C00 << 48]);
    pub const INFINITY: Self = Self([0, 0x7800 << 48]);

    /// `coefficient × 10^exponent`, for at most 34 digits and an exponent from -6176 to 6111.
    pub const fn new(coefficient: i128, exponent: i32) -> Self {
        let digits = coefficient.unsigned_abs();
        let sign = if coefficient < 0 { SIGN } else { 0 };
        Self([digits as u64, sign | ((exponent + BIAS) as u64) << 49 | (digits >> 64) as u64])
    }

    fn raw(self) -> BID128 {
        BID128::new(self.0[0], self.0[1])
    }

    fn wrap(raw: BID128) -> Self {
        // SAFETY: `BID128` is a `repr(C)` wrapper of `[u64; 2]` that offers no accessor.
        Self(unsafe { mem::transmute::<BID128, [u64; 2]>(raw) })
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let bits = u128::from_le_bytes(bytes);
        Self([bits as u64, (bits >> 64) as u64])
    }

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0[1]) << 64 | u128::from(self.0[0])).to_le_bytes()
    }

    /// Parses, rounding to 34 digits. `None` if the text is not a number.
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_rounding(text, Rounding::HalfEven).map(|(number, _)| number)
    }

    /// Also tells whether the number is within range: it neither overflowed nor underflowed.
    pub fn parse_rounding(text: &str, rounding: Rounding) -> Option<(Self, bool)> {
        // Rust's grammar for floats is the decimal one, and shields the C parser from the rest.
        text.parse::<f64>().ok()?;
        let mut flags = 0;
        let number = Self::wrap(bid::bid128_from_string(text, rounding as u32, &mut flags));
        Some((number, flags & (EXE_OVERFLOW | EXE_UNDERFLOW) == 0))
    }

    /// Rounds to exactly 15 digits, as `$toDecimal` does: 2.5 is 2.50000000000000.
    pub fn from_f64(n: f64) -> Self {
        match n.is_finite() && n != 0.0 {
            true => Self::parse(&format!("{n:.14e}")).unwrap_or(Self::NAN),
            false => Self::from_f64_precise(n),
        }
    }

    /// Keeps up to 34 digits.
    pub fn from_f64_precise(n: f64) -> Self {
        Self::wrap(__binary64_to_bid128(n, EVEN, &mut 0))
    }

    pub fn to_f64(self) -> f64 {
        __bid128_to_binary64(self.raw(), EVEN, &mut 0)
    }

    /// `None` for NaN and for what does not fit once rounded.
    pub fn to_i64(self, rounding: Rounding) -> Option<i64> {
        self.round_to_integer(rounding).to_exact_i64()
    }

    pub fn to_exact_i64(self) -> Option<i64> {
        let mut flags = 0;
        let n = bid::bid128_to_int64_xint(self.raw(), &mut flags);
        (flags & (EXE_INVALID | EXE_INEXACT) == 0).then_some(n)
    }

    /// The unsigned coefficient and the exponent of a finite number. A non-canonical coefficient is zero.
    pub fn parts(self) -> (u128, i32) {
        let [low, high] = self.0;
        if high >> 61 & 3 == 3 {
            return (0, (high >> 47 & 0x3FFF) as i32 - BIAS);
        }
        let coefficient = u128::from(high & ((1 << 49) - 1)) << 64 | u128::from(low);
        (if coefficient < 10u128.pow(34) { coefficient } else { 0 }, (high >> 49 & 0x3FFF) as i32 - BIAS)
    }

    pub fn is_nan(self) -> bool {
        self.0[1] >> 58 & 0x1F == 0x1F
    }

    pub fn is_infinite(self) -> bool {
        self.0[1] >> 58 & 0x1F == 0x1E
    }

    pub fn is_finite(self) -> bool {
        !self.is_nan() && !self.is_infinite()
    }

    pub fn is_zero(self) -> bool {
        self.is_finite() && self.parts().0 == 0
    }

    /// The sign bit, also of zero and NaN.
    pub fn is_negative(self) -> bool {
        self.0[1] & SIGN != 0
    }

    pub fn abs(self) -> Self {
        Self([self.0[0], self.0[1] & !SIGN])
    }

    /// MongoDB's order: NaN is lowest and equals itself.
    pub fn total_cmp(self, other: Self) -> Ordering {
        self.partial_cmp(&other).unwrap_or_else(|| other.is_nan().cmp(&self.is_nan()))
    }

    pub fn round_to_integer(self, rounding: Rounding) -> Self {
        Self::wrap(bid::bid128_nearbyint(self.raw(), rounding as u32, &mut 0))
    }

    /// Rounds to the exponent of `quantum`; NaN if that takes more than 34 digits.
    pub fn quantize(self, quantum: Self, rounding: Rounding) -> Self {
        Self::wrap(bid::bid128_quantize(self.raw(), quantum.raw(), rounding as u32, &mut 0))
    }

    pub fn pow(self, exponent: Self) -> Self {
        Self::wrap(bid::bid128_pow(self.raw(), exponent.raw(), EVEN, &mut 0))
    }

    /// `self × factor + term`, rounded once.
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        Self::wrap(bid::bid128_fma(self.raw(), factor.raw(), term.raw(), EVEN, &mut 0))
    }

    pub fn atan2(self, x: Self) -> Self {
        Self::wrap(bid::bid128_atan2(self.raw(), x.raw(), EVEN, &mut 0))
    }

    unary! {
        sqrt = bid128_sqrt, exp = bid128_exp, exp2 = bid128_exp2, exp10 = bid128_exp10,
        ln = bid128_log, log2 = bid128_log2, log10 = bid128_log10,
        sin = bid128_sin, cos = bid128_cos, tan = bid128_tan,
        asin = bid128_asin, acos = bid128_acos, atan = bid128_atan,
        sinh = bid128_sinh, cosh = bid128_cosh, tanh = bid128_tanh,
        asinh = bid128_asinh, acosh = bid128_acosh, atanh = bid128_atanh,
    }
}

macro_rules! binary {
    ($($operator:ident $name:ident = $function:ident,)*) => {
        $(impl ops::$operator for Decimal {
            type Output = Self;

            fn $name(self, other: Self) -> Self {
                Self::wrap(bid::$function(self.raw(), other.raw(), EVEN, &mut 0))
            }
        })*
    };
}

binary! { Add add = bid128_add, Sub sub = bid128_sub, Mul mul = bid128_mul, Div div = bid128_div, }

impl ops::Rem for Decimal {
    type Output = Self;

    fn rem(self, other: Self) -> Self {
        Self::wrap(bid::bid128_fmod(self.raw(), other.raw(), &mut 0))
    }
}

impl ops::Neg for Decimal {
    type Output = Self;

    fn neg(self) -> Self {
        Self([self.0[0], self.0[1] ^ SIGN])
    }
}

impl From<i64> for Decimal {
    fn from(n: i64) -> Self {
        Self::new(n.into(), 0)
    }
}

impl From<i32> for Decimal {
    fn from(n: i32) -> Self {
        Self::new(n.into(), 0)
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        bid::bid128_quiet_equal(self.raw(), other.raw(), &mut 0)
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        if self.is_nan() || other.is_nan() {
            None
        } else if bid::bid128_quiet_less(self.raw(), other.raw(), &mut 0) {
            Some(Ordering::Less)
        } else {
            Some(if self == other { Ordering::Equal } else { Ordering::Greater })
        }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sign = if self.is_negative() { "-" } else { "" };
        if self.is_nan() {
            return f.write_str("NaN");
        } else if self.is_infinite() {
            return write!(f, "{sign}Infinity");
        }
        let (coefficient, exponent) = self.parts();
        let digits = coefficient.to_string();
        let adjusted = exponent + digits.len() as i32 - 1;
        if exponent > 0 || adjusted < -6 {
            let point = if digits.len() > 1 { "." } else { "" };
            write!(f, "{sign}{}{point}{}E{adjusted:+}", &digits[..1], &digits[1..])
        } else if exponent == 0 {
            write!(f, "{sign}{digits}")
        } else {
            let places = exponent.unsigned_abs() as usize;
            let padded = format!("{digits:0>width$}", width = places + 1);
            let (whole, fraction) = padded.split_at(padded.len() - places);
            write!(f, "{sign}{whole}.{fraction}")
        }
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
