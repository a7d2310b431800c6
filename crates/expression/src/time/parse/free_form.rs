//! Reading a date without a format: the text is cut into the pieces of [`super::grammar`], such as
//! `May 6th, 2024`, `7:08 pm` and `EST`, and each adds to the reading.

use super::grammar::{Meaning, Piece};
use super::relative::{DayOfMonth, Search, weekday_in};
use super::{Complaint, Reading, WrittenZone, fraction, number, prefix, words};
use crate::time::calendar::Day;

/// No real date has this many, and it bounds the time that one string can take.
const MAX_PIECES: usize = 1000;

pub fn read(original: &[u8]) -> Reading {
    let text = original.trim_ascii();
    let mut reader = Reader { text, ..Reader::default() };
    if original.is_empty() {
        reader.error("Empty string");
    }
    for count in 0.. {
        reader.position += prefix(&text[reader.position..], |byte| b" .,\t\n\0".contains(byte)).len();
        if reader.position == text.len() || reader.reading.is_hopeless() {
            break;
        }
        if count == MAX_PIECES {
            reader.error("Trailing data");
            break;
        }
        let piece = Piece::find(&text[reader.position..]);
        if let Err(message) =
            piece.as_ref().ok_or("Unexpected character").and_then(|piece| reader.take(piece))
        {
            reader.error(message);
        }
        reader.position += piece.map_or(1, |piece| piece.length);
    }
    if reader.has_date {
        // A month on its own is reported as an invalid date, not as an incomplete one.
        reader.reading.day.get_or_insert(0);
    }
    reader.reading.check_ranges(text, text.len() + 1);
    reader.reading
}

#[derive(Default)]
struct Reader<'a> {
    text: &'a [u8],
    position: usize,
    reading: Reading,
    has_date: bool,
    times: usize,
    zones: usize,
}

type Outcome = Result<(), &'static str>;

impl Reader<'_> {
    fn error(&mut self, message: &'static str) {
        self.reading.errors.push(Complaint::new(self.text, self.position, message));
    }

    fn take(&mut self, piece: &Piece) -> Outcome {
        let word = |name| String::from_utf8_lossy(piece.field(name).unwrap_or_default()).to_ascii_lowercase();
        match piece.meaning {
            Meaning::Plain => self.set_date(piece),
            Meaning::Date => self.date(piece)?,
            Meaning::Time => self.time(piece)?,
            Meaning::DateAndTime if piece.field("year").is_some() => {
                self.time(piece)?;
                self.date(piece)?;
            }
            Meaning::DateAndTime => {
                self.date(piece)?;
                self.time(piece)?;
            }
            Meaning::TimeOrYear if self.times == 1 => {
                self.times += 1;
                self.reading.year = Some(integer(piece, "hour") * 100 + integer(piece, "minute"));
            }
            Meaning::TimeOrYear => {
                self.time(piece)?;
                // mongod reads `0930` as 09:29:50.
                self.reading.second = -10;
            }
            Meaning::Zone => {}
            Meaning::Midnight(days) => {
                self.clear_time();
                if days != 0 {
                    self.reading.relative.days = days;
                }
            }
            Meaning::Noon => {
                self.clear_time();
                (self.times, self.reading.hour) = (1, 12);
            }
            Meaning::Timestamp => self.timestamp(piece)?,
            Meaning::EndOfMonth => {
                self.clear_time();
                let day = if word("ordinal") == "first" { DayOfMonth::First } else { DayOfMonth::Last };
                self.reading.relative.day_of_month = Some(day);
            }
            Meaning::QuarterHour => {
                self.clear_time();
                self.time(piece)?;
                self.reading.minute = if word("ordinal") == "back" { 15 } else { -15 };
            }
            Meaning::WeekdayOfMonth => {
                let count = words::ordinal(&word("ordinal"));
                self.reading.relative.day_of_month = Some(DayOfMonth::Weekday { from_end: count <= 0 });
                self.relative(count, &word("unit"), Search::FromToday, true);
            }
            Meaning::Weekday => {
                self.clear_time();
                let relative = &mut self.reading.relative;
                relative.weekday = weekday_in(&word("unit")).or(Some(1));
                if relative.search != Search::ThisWeek {
                    relative.search = Search::FromToday;
                }
            }
            Meaning::RelativeWeek => {
                let relative = &mut self.reading.relative;
                relative.add(words::ordinal(&word("ordinal")), "week", Search::ThisWeek);
                (relative.weekday, relative.search) = (relative.weekday.or(Some(1)), Search::ThisWeek);
            }
            Meaning::Relative if piece.field("ordinal").is_some() => {
                let count = words::ordinal(&word("ordinal"));
                self.relative(
                    count,
                    &word("unit"),
                    if count == 0 { Search::FromToday } else { Search::AfterToday },
                    true,
                );
            }
            Meaning::Relative => {
                self.relative(sign(piece) * integer(piece, "count"), &word("unit"), Search::FromToday, false)
            }
            Meaning::Ago => self.reading.relative.reverse(),
        }
        match piece.field("zone") {
            Some(zone) => self.zone(words::zone(zone).0),
            None => Ok(()),
        }
    }

    fn date(&mut self, piece: &Piece) -> Outcome {
        if std::mem::replace(&mut self.has_date, true) {
            return Err("Double date specification");
        }
        self.set_date(piece);
        Ok(())
    }

    fn set_date(&mut self, piece: &Piece) {
        let reading = &mut self.reading;
        reading.year = piece.field("year").map(year).or(reading.year);
        reading.month =
            piece.field("month").map(number).or(piece.field("name").and_then(words::month)).or(reading.month);
        reading.day = piece.field("day").map(number).or(piece.field("first").map(|_| 1)).or(reading.day);
        if let Some(day) = piece.field("yearday") {
            // mongod takes the day of the year for a day of January, so it accepts only the first 31.
            (reading.month, reading.day) = (Some(1), Some(number(day)));
        }
        if let Some(week) = piece.field("week") {
            let year = integer(piece, "year");
            let day = Day::from_iso(year, number(week), piece.field("weekday").map_or(1, number));
            (reading.month, reading.day) = (Some(1), Some(1));
            reading.relative.days = day.0 - Day::new(year, 1, 1).0;
        }
    }

    fn time(&mut self, piece: &Piece) -> Outcome {
        if self.times > 0 {
            return Err("Double time specification");
        }
        self.times = 1;
        let reading = &mut self.reading;
        [reading.hour, reading.minute, reading.second] =
            ["hour", "minute", "second"].map(|name| integer(piece, name));
        reading.millisecond = piece.field("fraction").map_or(0, |digits| fraction(digits, 3));
        if let Some(meridian) = piece.field("meridian") {
            reading.hour = if reading.hour == 12 { 0 } else { reading.hour }
                + if meridian.eq_ignore_ascii_case(b"p") { 12 } else { 0 };
        }
        Ok(())
    }

    fn clear_time(&mut self) {
        let reading = &mut self.reading;
        (self.times, reading.hour, reading.minute, reading.second, reading.millisecond) = (0, 0, 0, 0, 0);
    }

    /// A second zone is a warning, and any further one an error.
    fn zone(&mut self, zone: Option<WrittenZone>) -> Outcome {
        const DOUBLE: &str = "Double timezone specification";
        self.zones += 1;
        match self.zones {
            1 => self.reading.zone = Some(zone.ok_or(words::UNKNOWN_ZONE)?),
            2 => self.reading.warnings.push(Complaint::new(self.text, self.position, DOUBLE)),
            _ => return Err(DOUBLE),
        }
        Ok(())
    }

    fn timestamp(&mut self, piece: &Piece) -> Outcome {
        self.clear_time();
        self.zone(Some(WrittenZone { offset: 0, abbreviation: None }))?;
        self.has_date = false;
        (self.reading.year, self.reading.month, self.reading.day) = (Some(1970), Some(1), Some(1));
        let seconds = integer(piece, "count");
        if seconds == i64::MAX {
            return Err("Number out of range");
        }
        let microseconds = piece.field("micros").map_or(0, |digits| fraction(digits, 6));
        self.relative(sign(piece) * seconds, "second", Search::FromToday, false);
        self.relative(sign(piece) * microseconds, "microsecond", Search::FromToday, false);
        Ok(())
    }

    /// Moving to a weekday by a word, as in `next friday`, also moves to midnight.
    fn relative(&mut self, count: i64, unit: &str, search: Search, by_word: bool) {
        if by_word && (weekday_in(unit).is_some() || unit.starts_with("weekday")) {
            self.clear_time();
        }
        self.reading.relative.add(count, unit, search);
    }
}

fn integer(piece: &Piece, name: &str) -> i64 {
    piece.field(name).map_or(0, number)
}

fn sign(piece: &Piece) -> i64 {
    piece.field("signs").unwrap_or_default().iter().map(|sign| if *sign == b'-' { -1 } else { 1 }).product()
}

/// Short years mean 1970 to 2069.
fn year(written: &[u8]) -> i64 {
    match written {
        [b'-', digits @ ..] => -number(digits),
        [b'+', digits @ ..] => number(digits),
        digits => match number(digits) {
            year @ 0..70 if digits.len() < 4 => 2000 + year,
            year @ 70..100 if digits.len() < 4 => 1900 + year,
            year => year,
        },
    }
}
