//! The series of preferred numbers that `$bucketAuto` can round its boundaries to.

use pulkdb_value::{Decimal, Result, Rounding, Value, compare, ensure, error};

use crate::numbers::{divide, multiply};

/// Renard numbers (ISO 3), as mongod has them: its R40 lacks 335.
const R40: &[u16] = &[
    100, 106, 112, 118, 125, 132, 140, 150, 160, 170, 180, 190, 200, 212, 224, 236, 250, 265, 280, 300, 315,
    355, 375, 400, 425, 450, 475, 500, 530, 560, 600, 630, 670, 710, 750, 800, 850, 900, 950,
];
const R20: &[u16] =
    &[100, 112, 125, 140, 160, 180, 200, 224, 250, 280, 315, 355, 400, 450, 500, 560, 630, 710, 800, 900];
/// mongod has only those that lie between the numbers of R40.
const R80: &[u16] = &[
    103, 109, 115, 122, 128, 136, 145, 155, 165, 175, 185, 195, 206, 218, 230, 243, 258, 272, 290, 307, 325,
    345, 365, 387, 412, 437, 462, 487, 515, 545, 575, 615, 650, 690, 730, 775, 825, 875, 925, 975,
];
/// The E series (IEC 60063).
const E24: &[u16] =
    &[10, 11, 12, 13, 15, 16, 18, 20, 22, 24, 27, 30, 33, 36, 39, 43, 47, 51, 56, 62, 68, 75, 82, 91];
const E192: &[u16] = &[
    100, 101, 102, 104, 105, 106, 107, 109, 110, 111, 113, 114, 115, 117, 118, 120, 121, 123, 124, 126, 127,
    129, 130, 132, 133, 135, 137, 138, 140, 142, 143, 145, 147, 149, 150, 152, 154, 156, 158, 160, 162, 164,
    165, 167, 169, 172, 174, 176, 178, 180, 182, 184, 187, 189, 191, 193, 196, 198, 200, 203, 205, 208, 210,
    213, 215, 218, 221, 223, 226, 229, 232, 234, 237, 240, 243, 246, 249, 252, 255, 258, 261, 264, 267, 271,
    274, 277, 280, 284, 287, 291, 294, 298, 301, 305, 309, 312, 316, 320, 324, 328, 332, 336, 340, 344, 348,
    352, 357, 361, 365, 370, 374, 379, 383, 388, 392, 397, 402, 407, 412, 417, 422, 427, 432, 437, 442, 448,
    453, 459, 464, 470, 475, 481, 487, 493, 499, 505, 511, 517, 523, 530, 536, 542, 549, 556, 562, 569, 576,
    583, 590, 597, 604, 612, 619, 626, 634, 642, 649, 657, 665, 673, 681, 690, 698, 706, 715, 723, 732, 741,
    750, 759, 768, 777, 787, 796, 806, 816, 825, 835, 845, 856, 866, 876, 887, 898, 909, 920, 931, 942, 953,
    965, 976, 988,
];

/// A name, the numbers of one decade, and how many of them make a step. No numbers: powers of two.
static SERIES: &[(&str, &[u16], usize)] = &[
    ("R5", &[10, 16, 25, 40, 63], 1),
    ("R10", R20, 2),
    ("R20", R20, 1),
    ("R40", R40, 1),
    ("R80", R80, 1),
    ("1-2-5", &[10, 20, 50], 1),
    ("E6", E24, 4),
    ("E12", E24, 2),
    ("E24", E24, 1),
    ("E48", E192, 4),
    ("E96", E192, 2),
    ("E192", E192, 1),
    ("POWERSOF2", &[], 1),
];

#[derive(Clone, Copy)]
pub(super) struct Granularity(&'static (&'static str, &'static [u16], usize));

impl Granularity {
    pub fn parse(name: &str) -> Result<Self> {
        let series = SERIES.iter().find(|(known, ..)| *known == name);
        series.map(Self).ok_or_else(|| error!(40257, "Unknown rounding granularity '{name}'"))
    }

    pub fn name(self) -> &'static str {
        self.0.0
    }

    /// Refuses a value that cannot be rounded.
    pub fn check(value: &Value) -> Result<()> {
        const ONLY: &str = "$bucketAuto can specify a 'granularity' with";
        ensure!(
            value.is_number(),
            40258,
            "{ONLY} numeric boundaries only, but found a value with type: {}",
            value.kind()
        );
        ensure!(!value.is_nan(), 40259, "{ONLY} numeric boundaries only, but found a NaN");
        ensure!(
            compare(value, 0, None).is_ge(),
            40260,
            "{ONLY} non-negative numbers only, but found a negative number"
        );
        Ok(())
    }

    /// The least number of the series above `value`. Zero stays zero.
    pub fn round_up(self, value: &Value) -> Result<Value> {
        self.round(value, true)
    }

    /// The greatest number of the series below `value`. Zero stays zero.
    pub fn round_down(self, value: &Value) -> Result<Value> {
        self.round(value, false)
    }

    fn round(self, value: &Value, up: bool) -> Result<Value> {
        ensure!(
            value.as_decimal().is_some_and(Decimal::is_finite),
            11785400,
            "A granularity rounder can only round finite numbers"
        );
        let &(_, numbers, step) = self.0;
        if !value.is_truthy() {
            return Ok(value.clone());
        } else if numbers.is_empty() {
            return Ok(power_of_two(value, up));
        }
        let decade = |scale: &Value| -> Result<Vec<Value>> {
            numbers.iter().step_by(step).map(|number| multiply(&f64::from(*number).into(), scale)).collect()
        };
        let is_beyond = |number: &Value| {
            if up { compare(number, value, None).is_gt() } else { compare(number, value, None).is_ge() }
        };
        // Scaling a step at a time, as mongod does, decides the last digit of a double.
        let mut scale: Value =
            if matches!(value, Value::Decimal(_)) { Decimal::ONE.into() } else { 1.0.into() };
        let mut series = decade(&scale)?;
        while is_beyond(&series[0]) && scale.is_truthy() {
            scale = divide(&scale, &10.into())?;
            series = [decade(&scale)?, series[..1].to_vec()].concat();
        }
        while !series.last().is_some_and(is_beyond) {
            scale = multiply(&scale, &10.into())?;
            series = [series.split_off(series.len() - 1), decade(&scale)?].concat();
        }
        let beyond = series.partition_point(|number| !is_beyond(number));
        Ok(series.swap_remove(if up { beyond } else { beyond.saturating_sub(1) }))
    }
}

fn power_of_two(value: &Value, up: bool) -> Value {
    if let Value::Decimal(n) = value {
        let (two, one) = (Decimal::from(2), Decimal::ONE);
        let exponent = match up {
            true => n.log2().round_to_integer(Rounding::Floor) + one,
            false => n.log2().round_to_integer(Rounding::Ceiling) - one,
        };
        // mongod's power has all 34 digits.
        return (two.pow(exponent) * Decimal::new(10i128.pow(33), -33)).into();
    }
    let exponent = match *value {
        Value::Long(n) if up => n.ilog2() as i32 + 1,
        Value::Long(n) => (n - 1).checked_ilog2().map_or(-1, |exponent| exponent as i32),
        _ => value.as_f64().map_or(0.0, |n| if up { n.log2().floor() + 1.0 } else { n.log2().ceil() - 1.0 })
            as i32,
    };
    if (0..63).contains(&exponent) {
        Value::integer(1 << exponent)
    } else {
        f64::from(exponent).exp2().into()
    }
}
