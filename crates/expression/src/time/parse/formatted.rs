//! Reading a date in the `format` given to `$dateFromString`. Reading goes on after a mistake, and the
//! error lists every one.

use super::{Complaint, Reading, WrittenZone, fraction, number, prefix, words};
use crate::time::calendar::Day;

const MIXED: &str = "Mixing of ISO dates with natural dates is not allowed";

pub fn read(text: &[u8], format: &[u8]) -> Reading {
    // A NUL ends the text, as it does in C.
    let text = prefix(text, |byte| *byte != 0);
    let mut reader = Reader { text, start: 0, position: 0, reading: Reading::default(), iso: [None; 3] };
    let mut format = format.iter();
    while reader.position < text.len() && !reader.reading.is_hopeless() {
        reader.start = reader.position;
        match format.next() {
            Some(b'%') => reader.field(format.next().copied().unwrap_or(b'%')),
            Some(literal) => reader.literal(*literal),
            None => break,
        }
    }
    reader.start = reader.position;
    if reader.position < text.len() {
        reader.error("Trailing data");
    } else if format.next().is_some() {
        reader.error("Not enough data available to satisfy format");
    }
    reader.finish()
}

struct Reader<'a> {
    text: &'a [u8],
    /// Where the current field began.
    start: usize,
    position: usize,
    reading: Reading,
    /// ISO year, week and weekday.
    iso: [Option<i64>; 3],
}

impl<'a> Reader<'a> {
    fn error(&mut self, message: &'static str) {
        self.reading.errors.push(Complaint::new(self.text, self.start, message));
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.position..]
    }

    fn literal(&mut self, expected: u8) {
        if self.text[self.position] != expected {
            self.error("Format literal not found");
        }
        self.position += 1;
    }

    fn field(&mut self, specifier: u8) {
        if b"YmdHMSLj".contains(&specifier) && !self.text[self.position].is_ascii_digit() {
            self.error("Unexpected data found.");
        }
        if let Err(message) = self.try_field(specifier) {
            self.error(message);
        }
    }

    fn try_field(&mut self, specifier: u8) -> Result<(), &'static str> {
        let pair = |digits: &&[u8]| digits.len() == 2;
        match specifier {
            b'Y' => self.reading.year = Some(self.number(4).ok_or("A four digit year could not be found")?),
            b'm' => self.reading.month = Some(self.number(2).ok_or("A two digit month could not be found")?),
            b'd' => self.reading.day = Some(self.number(2).ok_or("A two digit day could not be found")?),
            b'H' => self.reading.hour = self.number(2).ok_or("A two digit hour could not be found")?,
            b'M' => {
                self.reading.minute =
                    number(self.digits(2).filter(pair).ok_or("A two digit minute could not be found")?);
            }
            b'S' => {
                self.reading.second =
                    number(self.digits(2).filter(pair).ok_or("A two digit second could not be found")?);
            }
            b'L' => {
                self.reading.millisecond =
                    fraction(self.digits(3).ok_or("A three digit millisecond could not be found")?, 3);
            }
            b'j' => self.day_of_year()?,
            b'G' => self.iso[0] = Some(self.number(4).ok_or("A four digit ISO year could not be found")?),
            b'V' => {
                let week = self.number(2).ok_or("A two digit ISO week could not be found")?;
                self.iso[1] = Some(week);
                (1..=53).contains(&week).ok_or("ISO Week must be between 1 and 53")?;
            }
            b'u' => {
                let weekday = self.number(1).ok_or("A single digit day of week could not be found")?;
                self.iso[2] = Some(weekday);
                (1..=7).contains(&weekday).ok_or("Day of week must be between 1 and 7")?;
            }
            b'b' | b'B' => {
                let word = prefix(self.rest(), u8::is_ascii_alphabetic);
                self.position += word.len();
                self.reading.month = Some(words::month(word).ok_or("A textual month could not be found")?);
            }
            b'z' => {
                let (zone, length) = words::zone(self.rest());
                self.position += length;
                self.reading.zone = Some(zone.ok_or(words::UNKNOWN_ZONE)?);
            }
            b'Z' => self.offset_in_minutes()?,
            _ => self.literal(specifier),
        }
        Ok(())
    }

    /// Up to `most` digits, from wherever the next ones are.
    fn digits(&mut self, most: usize) -> Option<&'a [u8]> {
        self.position += prefix(self.rest(), |byte| !byte.is_ascii_digit()).len();
        let digits = prefix(&self.rest()[..most.min(self.rest().len())], u8::is_ascii_digit);
        self.position += digits.len();
        (!digits.is_empty()).then_some(digits)
    }

    fn number(&mut self, most: usize) -> Option<i64> {
        self.digits(most).map(number)
    }

    /// Counts from 0, although `$dateToString` counts from 1.
    fn day_of_year(&mut self) -> Result<(), &'static str> {
        if self.reading.year.is_none() {
            self.error("A 'day of year' can only come after a year has been found");
        }
        let day = self.number(3).ok_or("A three digit day-of-year could not be found")?;
        if let Some(year) = self.reading.year {
            self.set_day(Day::new(year, 1, day + 1));
        }
        Ok(())
    }

    fn offset_in_minutes(&mut self) -> Result<(), &'static str> {
        let [sign @ (b'+' | b'-'), rest @ ..] = self.rest() else {
            return Err("Invalid timezone offset in minutes");
        };
        let digits = prefix(rest, u8::is_ascii_digit);
        self.position += 1 + digits.len();
        let offset = number(digits).min(i32::MAX.into()) * if *sign == b'-' { -60 } else { 60 };
        self.reading.zone = Some(WrittenZone { offset, abbreviation: None });
        Ok(())
    }

    fn set_day(&mut self, day: Day) {
        let (year, month, day) = day.parts();
        (self.reading.year, self.reading.month, self.reading.day) = (Some(year), Some(month), Some(day));
    }

    fn finish(mut self) -> Reading {
        let [year, week, weekday] = self.iso;
        if self.reading.year.is_some() && self.iso != [None; 3] {
            self.error(MIXED);
        }
        if year.is_some() && self.reading.year.or(self.reading.month).or(self.reading.day).is_some() {
            self.error(MIXED);
        }
        match year {
            Some(year) => self.set_day(Day::from_iso(year, week.unwrap_or(1), weekday.unwrap_or(1))),
            None if week.or(weekday).is_some() => {
                self.reading.warnings.push(Complaint::new(
                    self.text,
                    self.position,
                    "The parsed date was invalid",
                ));
            }
            None => {}
        }
        if self.reading.year.and(self.reading.month).is_none() {
            self.reading.day = None;
        }
        self.reading.check_ranges(self.text, self.position);
        self.reading
    }
}
