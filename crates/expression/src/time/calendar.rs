//! The proleptic Gregorian calendar, on days counted from 1970-01-01.

use pulkdb_value::{Error, Result, error, time};

pub const SECONDS_PER_DAY: i64 = 86_400;
/// The calendar, weekdays included, repeats every 400 years.
pub const DAYS_PER_CYCLE: i64 = 146_097;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A day of the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(pub i64);

impl Day {
    /// Months and days outside their usual range carry over, so month 13 is next January.
    pub fn new(year: i64, month: i64, day: i64) -> Day {
        let months = year * 12 + month - 1;
        Day(time::days_from_civil(months.div_euclid(12), months.rem_euclid(12) as u32 + 1, day))
    }

    /// An ISO 8601 week date. Week 1 is the one that holds January 4th.
    pub fn from_iso(year: i64, week: i64, weekday: i64) -> Day {
        let fourth = Day::new(year, 1, 4);
        Day(fourth.0 - fourth.iso_weekday() + (week - 1) * 7 + weekday)
    }

    /// Year, month and day of the month.
    pub fn parts(self) -> (i64, i64, i64) {
        let (year, month, day) = time::civil_from_days(self.0);
        (year, month.into(), day.into())
    }

    /// From 1.
    pub fn of_year(self) -> i64 {
        self.0 - Day::new(self.parts().0, 1, 0).0
    }

    /// Monday is 1, Sunday 7.
    pub fn iso_weekday(self) -> i64 {
        (self.0 + 3).rem_euclid(7) + 1
    }

    /// Sunday is 1, Saturday 7.
    pub fn weekday(self) -> i64 {
        self.iso_weekday() % 7 + 1
    }

    /// Week 1 starts on the year's first Sunday.
    pub fn week(self) -> i64 {
        (self.of_year() + 7 - self.weekday()) / 7
    }

    /// ISO 8601 year and week: those of the week's Thursday.
    pub fn iso_week(self) -> (i64, i64) {
        let thursday = Day(self.0 + 4 - self.iso_weekday());
        (thursday.parts().0, (thursday.of_year() + 6) / 7)
    }
}

pub fn days_in_month(year: i64, month: i64) -> i64 {
    Day::new(year, month + 1, 1).0 - Day::new(year, month, 1).0
}

/// The ISO number of a weekday, given in full or by its first three letters, in any case.
pub fn weekday_named(name: &str) -> Option<i64> {
    let named = |day: &&str| name.eq_ignore_ascii_case(day) || name.eq_ignore_ascii_case(&day[..3]);
    WEEKDAYS.iter().position(named).map(|index| index as i64 + 1)
}

/// What a wall clock and calendar show.
#[derive(Clone, Copy, Debug)]
pub struct LocalTime {
    /// Since the local 1970-01-01T00:00:00.
    pub seconds: i64,
    pub millisecond: i64,
    /// Seconds ahead of UTC.
    pub offset: i64,
}

impl LocalTime {
    pub fn day(self) -> Day {
        Day(self.seconds.div_euclid(SECONDS_PER_DAY))
    }

    pub fn hour(self) -> i64 {
        self.seconds.rem_euclid(SECONDS_PER_DAY) / 3600
    }

    pub fn minute(self) -> i64 {
        self.seconds.rem_euclid(3600) / 60
    }

    pub fn second(self) -> i64 {
        self.seconds.rem_euclid(60)
    }
}

/// The date `seconds` and `millisecond` after the epoch, if there is one.
pub fn to_date(seconds: i64, millisecond: i64) -> Result<i64> {
    seconds.checked_mul(1000).and_then(|date| date.checked_add(millisecond)).ok_or_else(out_of_range)
}

pub fn out_of_range() -> Error {
    error!(159, "Overflow casting from a lower-precision duration to a higher-precision duration")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_jiff_over_a_whole_cycle() {
        let mut date = jiff::civil::date(1800, 1, 1);
        let first = Day::new(1800, 1, 1).0;
        for day in (first..first + DAYS_PER_CYCLE).map(Day) {
            let (year, month, of_month) = (date.year().into(), date.month().into(), date.day().into());
            let iso = date.iso_week_date();
            assert_eq!(day.parts(), (year, month, of_month));
            assert_eq!(day, Day::new(year, month, of_month));
            assert_eq!(day.iso_week(), (iso.year().into(), iso.week().into()));
            assert_eq!(day, Day::from_iso(iso.year().into(), iso.week().into(), day.iso_weekday()));
            date = date.tomorrow().unwrap();
        }
    }
}
