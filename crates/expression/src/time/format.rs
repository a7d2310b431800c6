//! The `%` formats of `$dateToString` and `$dateFromString`, and writing a date in one.

use pulkdb_value::{Result, bail};

use super::Zone;
use super::calendar::MONTHS;

pub const ISO_UTC: &str = "%Y-%m-%dT%H:%M:%S.%LZ";
pub const ISO_LOCAL: &str = "%Y-%m-%dT%H:%M:%S.%L";

pub const WRITABLE: &str = "bBdGHjLmMSuUVwYzZ%";
pub const READABLE: &str = "bBdGHjLmMSuVYzZ%";

/// Checks that `format` uses only the `allowed` specifiers.
pub fn validate(format: &str, allowed: &str) -> Result<()> {
    let mut characters = format.chars();
    while characters.any(|character| character == '%') {
        match characters.next() {
            None => bail!(18535, "Unmatched '%' at end of format string"),
            Some(specifier) if allowed.contains(specifier) => {}
            Some(specifier) => bail!(18536, "Invalid format character '%{specifier}' in format string"),
        }
    }
    Ok(())
}

/// Writes `date` in a `format` that passed [`validate`].
pub fn format(date: i64, format: &str, zone: &Zone) -> Result<String> {
    let time = zone.local(date);
    let (year, month, day) = time.day().parts();
    let mut text = String::with_capacity(format.len() + 8);
    let mut characters = format.chars();
    while let Some(character) = characters.next() {
        if character != '%' {
            text.push(character);
            continue;
        }
        let (number, width) = match characters.next() {
            Some('Y') => (year, 4),
            Some('m') => (month, 2),
            Some('d') => (day, 2),
            Some('H') => (time.hour(), 2),
            Some('M') => (time.minute(), 2),
            Some('S') => (time.second(), 2),
            Some('L') => (time.millisecond, 3),
            Some('j') => (time.day().of_year(), 3),
            Some('w') => (time.day().weekday(), 1),
            Some('u') => (time.day().iso_weekday(), 1),
            Some('U') => (time.day().week(), 2),
            Some('V') => (time.day().iso_week().1, 2),
            Some('G') => (time.day().iso_week().0, 4),
            Some('z') => {
                text.push(if time.offset < 0 { '-' } else { '+' });
                push_number(&mut text, time.offset.abs() / 3600, 2)?;
                (time.offset.abs() / 60 % 60, 2)
            }
            Some('Z') => {
                if time.offset / 60 < 0 {
                    text.push('-');
                }
                (time.offset.abs() / 60, 1)
            }
            other => {
                let name = MONTHS[month as usize - 1];
                text.push_str(match other {
                    Some('B') => name,
                    Some('b') => &name[..3],
                    _ => "%",
                });
                continue;
            }
        };
        push_number(&mut text, number, width)?;
    }
    Ok(text)
}

fn push_number(text: &mut String, number: i64, width: u32) -> Result<()> {
    if !(0..=9999).contains(&number) {
        bail!(
            18537,
            "Could not convert date to string: date component was outside the supported range of 0-9999: {number}"
        );
    }
    for place in (0..width.max(number.checked_ilog10().map_or(1, |log| log + 1))).rev() {
        text.push(char::from(b'0' + (number / 10_i64.pow(place) % 10) as u8));
    }
    Ok(())
}
