//! Adding to, subtracting and truncating dates. Days and longer units follow the zone's wall clock;
//! hours and shorter ones are fixed lengths.

use pulkdb_value::{Result, bail, error};

use super::Zone;
use super::calendar::{Day, LocalTime, SECONDS_PER_DAY, days_in_month, to_date};

/// Ordered from shortest to longest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeUnit {
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

enum Length {
    Milliseconds(i64),
    Days(i64),
    Months(i64),
}

impl TimeUnit {
    pub fn parse(name: &str) -> Result<TimeUnit> {
        use TimeUnit::*;
        [Millisecond, Second, Minute, Hour, Day, Week, Month, Quarter, Year]
            .into_iter()
            .find(|unit| unit.name() == name)
            .ok_or_else(|| error!(9, "unknown time unit value: {name}"))
    }

    pub fn name(self) -> &'static str {
        ["millisecond", "second", "minute", "hour", "day", "week", "month", "quarter", "year"][self as usize]
    }

    /// The unit's length in UTC. Months, quarters and years have none.
    pub fn milliseconds(self) -> Option<i64> {
        match self.length() {
            Length::Milliseconds(milliseconds) => Some(milliseconds),
            Length::Days(days) => Some(days * SECONDS_PER_DAY * 1000),
            Length::Months(_) => None,
        }
    }

    fn length(self) -> Length {
        match self {
            TimeUnit::Millisecond => Length::Milliseconds(1),
            TimeUnit::Second => Length::Milliseconds(1000),
            TimeUnit::Minute => Length::Milliseconds(60_000),
            TimeUnit::Hour => Length::Milliseconds(3_600_000),
            TimeUnit::Day => Length::Days(1),
            TimeUnit::Week => Length::Days(7),
            TimeUnit::Month => Length::Months(1),
            TimeUnit::Quarter => Length::Months(3),
            TimeUnit::Year => Length::Months(12),
        }
    }

    /// Whether `amount` units are longer than the whole range of dates.
    fn exceeds_every_date(self, amount: i64) -> bool {
        const YEARS: u64 = 584_942_418;
        const DAYS: u64 = 213_503_982_335;
        let amount = amount.unsigned_abs();
        match self.length() {
            Length::Milliseconds(1) => false,
            Length::Milliseconds(length) => amount >= DAYS * (86_400_000 / length as u64),
            Length::Days(length) => amount >= DAYS / length as u64,
            Length::Months(length) => amount >= YEARS * 12 / length as u64,
        }
    }
}

/// Adding months keeps the day of the month, or takes the month's last day if it has no such day.
pub fn date_add(date: i64, unit: TimeUnit, amount: i64, zone: &Zone) -> Result<i64> {
    if unit.exceeds_every_date(amount) {
        bail!(5976500, "invalid dateAdd 'amount' parameter value: {amount} {}", unit.name());
    }
    let start = zone.local(date);
    let after_days = |days: i64| {
        let local = start.seconds + days * SECONDS_PER_DAY;
        local - zone.offset_at_local(local, Some(start.offset))
    };
    let seconds = match unit.length() {
        Length::Milliseconds(1) => {
            let (sum, overflowed) = date.overflowing_add(amount);
            if overflowed {
                bail!(159, "Overflow while adding {amount}ms to {sum}ms");
            }
            return Ok(sum);
        }
        Length::Milliseconds(length) => date.div_euclid(1000) + amount * (length / 1000),
        Length::Days(length) => after_days(amount * length),
        Length::Months(length) => {
            let (year, month, day) = start.day().parts();
            let month = month + amount * length;
            after_days(Day::new(year, month, day.min(days_in_month(year, month))).0 - start.day().0)
        }
    };
    to_date(seconds, start.millisecond).map_err(|_| error!(5166406, "dateAdd overflowed"))
}

/// The number of unit boundaries between two dates. `start_of_week` is 1 for Monday to 7 for Sunday.
pub fn date_diff(start: i64, end: i64, unit: TimeUnit, zone: &Zone, start_of_week: i64) -> Result<i64> {
    if unit == TimeUnit::Millisecond {
        return end.checked_sub(start).ok_or_else(|| error!(5166308, "dateDiff overflowed"));
    }
    let (start, end) = (zone.local(start), zone.local(end));
    let count = |index: &dyn Fn(LocalTime) -> i64| index(end) - index(start);
    Ok(match unit.length() {
        Length::Milliseconds(length) => {
            let length = length / 1000;
            count(&|time| time.seconds.div_euclid(length)) + (start.offset - end.offset) / length
        }
        Length::Days(length) => {
            let first = first_weekday_from(Day(0), start_of_week);
            count(&|time| (time.day().0 - first.0).div_euclid(length))
        }
        Length::Months(length) => count(&|time| {
            let (year, month, _) = time.day().parts();
            (year * 12 + month - 1).div_euclid(length)
        }),
    })
}

/// The start of the bin that holds `date`. Bins of `size` units are laid out from the zone's 2000-01-01,
/// or for weeks from the first `start_of_week` of that year.
pub fn date_trunc(date: i64, unit: TimeUnit, size: i64, zone: &Zone, start_of_week: i64) -> Result<i64> {
    let overflow = |code| error!(code, "dateTrunc overflowed");
    let mut first = Day::new(2000, 1, 1);
    if unit == TimeUnit::Week {
        first = first_weekday_from(first, start_of_week);
    }
    let origin = zone.to_utc(first.0 * SECONDS_PER_DAY) * 1000;
    if let Length::Milliseconds(length) = unit.length() {
        let size = size.checked_mul(length).ok_or_else(|| overflow(5439002))?;
        let distance = date.checked_sub(origin).ok_or_else(|| overflow(5439000))?;
        return date.checked_sub(distance.rem_euclid(size)).ok_or_else(|| overflow(5439001));
    }
    if size > 100_000_000_000 {
        bail!(5439006, "dateTrunc unsupported binSize value");
    }
    let distance = date_diff(origin, date, unit, zone, start_of_week)?;
    date_add(origin, unit, distance - distance.rem_euclid(size), zone)
}

fn first_weekday_from(day: Day, weekday: i64) -> Day {
    Day(day.0 + (weekday - day.iso_weekday()).rem_euclid(7))
}
