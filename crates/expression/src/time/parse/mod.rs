//! Reading a date from text, in a given format or in any of the forms that PHP's `strtotime` knows, as
//! mongod does. A reader fills a [`Reading`], which then resolves to a date.

mod formatted;
mod free_form;
mod grammar;
mod iso;
mod relative;
mod words;

use std::fmt::Write;

use pulkdb_value::{Result, bail};

use self::relative::Relative;
use super::Zone;
use super::calendar::{Day, SECONDS_PER_DAY, days_in_month, out_of_range, to_date};

/// Readers give up after this many complaints, so that a long string cannot make a longer message.
const MAX_COMPLAINTS: usize = 200;

/// `format` must have passed `format::validate`. `zone` applies when the text names none.
pub fn parse(text: &str, format: Option<&str>, zone: &Zone) -> Result<i64> {
    let reading = match format {
        Some(format) => formatted::read(text.as_bytes(), format.as_bytes()),
        None => iso::read(text.as_bytes()).unwrap_or_else(|| free_form::read(text.as_bytes())),
    };
    reading.resolve(text, zone)
}

#[derive(Default)]
struct Reading {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    hour: i64,
    minute: i64,
    second: i64,
    millisecond: i64,
    zone: Option<WrittenZone>,
    relative: Relative,
    errors: Vec<Complaint>,
    /// As fatal as errors, but listed after them.
    warnings: Vec<Complaint>,
}

#[derive(Clone, Copy)]
struct WrittenZone {
    offset: i64,
    abbreviation: Option<&'static str>,
}

struct Complaint {
    position: usize,
    message: &'static str,
    byte: u8,
}

impl Complaint {
    fn new(text: &[u8], position: usize, message: &'static str) -> Complaint {
        Complaint { position, message, byte: text.get(position).copied().unwrap_or(0) }
    }
}

impl Reading {
    fn is_hopeless(&self) -> bool {
        self.errors.len() >= MAX_COMPLAINTS
    }

    fn has_valid_time(&self) -> bool {
        self.hour < 24 && self.minute < 60 && self.second < 60
    }

    /// A date with parts missing is judged by the parts it has.
    fn has_valid_date(&self) -> bool {
        let (year, month) = (self.year.unwrap_or(0) % 400, self.month.unwrap_or(1));
        self.day
            .is_none_or(|day| (1..=12).contains(&month) && (1..=days_in_month(year, month)).contains(&day))
    }

    /// Warns, at `position`, of a time or date that does not exist.
    fn check_ranges(&mut self, text: &[u8], position: usize) {
        if !self.has_valid_time() {
            self.warnings.push(Complaint::new(text, position, "The parsed time was invalid"));
        }
        if !self.has_valid_date() {
            self.warnings.push(Complaint::new(text, position, "The parsed date was invalid"));
        }
    }

    fn resolve(self, text: &str, zone: &Zone) -> Result<i64> {
        if !self.errors.is_empty() || !self.warnings.is_empty() {
            let mut message = format!("Error parsing date string '{text}'");
            for Complaint { position, message: complaint, byte } in self.errors.iter().chain(&self.warnings) {
                let _ = write!(message, "; {position}: {complaint} '{}'", String::from_utf8_lossy(&[*byte]));
            }
            bail!(241, "{message}");
        }
        let (Some(year), Some(month), Some(day)) = (self.year, self.month, self.day) else {
            bail!(241, "an incomplete date/time string has been found, with elements missing: \"{text}\"");
        };
        let zone = match self.zone {
            None => zone,
            Some(written) if zone.is_utc() => &Zone::Fixed(written.offset),
            Some(WrittenZone { abbreviation: Some(name), .. }) => bail!(
                241,
                "you cannot pass in a date/time string with time zone information ('{name}') together with a timezone argument"
            ),
            Some(_) => bail!(
                241,
                "you cannot pass in a date/time string with GMT offset together with a timezone argument"
            ),
        };
        if year.abs() > 1_000_000_000 || self.relative.is_out_of_range() {
            return Err(out_of_range());
        }
        let Day(day) = self.relative.move_day(year, month, day);
        let local = day * SECONDS_PER_DAY + self.hour * 3600 + self.minute * 60 + self.second;
        let microseconds = self.millisecond * 1000 + self.relative.microseconds;
        to_date(zone.to_utc(local) + self.relative.seconds, microseconds.div_euclid(1000))
    }
}

/// The value of a run of digits, stopping at the largest `i64`.
fn number(digits: &[u8]) -> i64 {
    digits
        .iter()
        .fold(0, |number: i64, digit| number.saturating_mul(10).saturating_add((digit - b'0').into()))
}

/// The first `places` decimal places of a fraction, as an integer.
fn fraction(digits: &[u8], places: usize) -> i64 {
    let digits = &digits[..digits.len().min(places)];
    number(digits) * 10_i64.pow((places - digits.len()) as u32)
}

/// The longest prefix of `text` whose bytes all pass `test`.
fn prefix(text: &[u8], test: impl Fn(&u8) -> bool) -> &[u8] {
    &text[..text.iter().position(|byte| !test(byte)).unwrap_or(text.len())]
}
