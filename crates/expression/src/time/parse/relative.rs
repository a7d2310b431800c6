//! The relative part of a written date, such as `+1 week` or `last day of next month`.

use crate::time::calendar::{Day, weekday_named};

#[derive(Default)]
pub struct Relative {
    pub months: i64,
    pub days: i64,
    pub seconds: i64,
    pub microseconds: i64,
    /// Days other than Saturdays and Sundays.
    pub working_days: Option<i64>,
    /// The ISO number of a weekday to move to before the rest is added.
    pub weekday: Option<i64>,
    pub search: Search,
    /// Which day of the resulting month to take.
    pub day_of_month: Option<DayOfMonth>,
}

/// Where to look for a weekday.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Search {
    #[default]
    AfterToday,
    FromToday,
    ThisWeek,
}

#[derive(Clone, Copy)]
pub enum DayOfMonth {
    First,
    Last,
    /// The weekday is counted from the start of the month or, backwards, from the start of the next.
    Weekday {
        from_end: bool,
    },
}

impl Relative {
    /// Adds `amount` of a lower-case `unit`, which may be a weekday.
    pub fn add(&mut self, amount: i64, unit: &str, search: Search) {
        if let Some(weekday) = weekday_in(unit) {
            (self.weekday, self.search) = (Some(weekday), search);
            return self.add(if amount > 0 { amount - 1 } else { amount }, "week", search);
        }
        let (total, size) = match unit.trim_end_matches('s') {
            "weekday" => return self.working_days = Some(amount),
            "year" => (&mut self.months, 12),
            "month" => (&mut self.months, 1),
            "fortnight" | "forthnight" => (&mut self.days, 14),
            "week" => (&mut self.days, 7),
            "day" => (&mut self.days, 1),
            "hour" => (&mut self.seconds, 3600),
            "min" | "minute" => (&mut self.seconds, 60),
            "sec" | "second" => (&mut self.seconds, 1),
            "m" | "msec" | "millisecond" => (&mut self.microseconds, 1000),
            _ => (&mut self.microseconds, 1),
        };
        *total = total.saturating_add(amount.saturating_mul(size));
    }

    /// What `ago` does to everything before it.
    pub fn reverse(&mut self) {
        let totals = [&mut self.months, &mut self.days, &mut self.seconds, &mut self.microseconds];
        for total in totals.into_iter().chain(&mut self.working_days) {
            *total = total.saturating_neg();
        }
    }

    /// Whether it leads so far past the last date that the arithmetic could overflow.
    pub fn is_out_of_range(&self) -> bool {
        let within =
            |amounts: &[i64], bits: u32| amounts.iter().all(|amount| amount.unsigned_abs() < 1 << bits);
        !within(&[self.months, self.days, self.working_days.unwrap_or(0)], 39)
            || !within(&[self.seconds, self.microseconds], 61)
    }

    pub fn move_day(&self, year: i64, month: i64, day: i64) -> Day {
        let (mut start, months) = match self.day_of_month {
            None => (Day::new(year, month, day), self.months),
            Some(DayOfMonth::Weekday { from_end }) => {
                (Day::new(year, month + self.months + i64::from(from_end), 1), 0)
            }
            Some(DayOfMonth::First) => return Day::new(year, month + self.months, 1),
            Some(DayOfMonth::Last) => return Day::new(year, month + self.months + 1, 0),
        };
        if let Some(weekday) = self.weekday {
            let ahead = weekday - start.iso_weekday();
            start.0 += match self.search {
                Search::ThisWeek => ahead,
                Search::AfterToday if ahead == 0 && self.days >= 0 => 7,
                _ => ahead.rem_euclid(7),
            };
        }
        if months != 0 {
            let (year, month, day) = start.parts();
            start = Day::new(year, month + months, day);
        }
        start.0 += self.days;
        self.working_days.map_or(start, |count| add_working_days(start, count))
    }
}

/// The weekday that a unit such as `tues` or `fridays` names.
pub fn weekday_in(unit: &str) -> Option<i64> {
    unit.get(..3).filter(|_| !unit.starts_with("month")).and_then(weekday_named)
}

fn add_working_days(start: Day, count: i64) -> Day {
    let weekday = start.iso_weekday() - 1;
    // A weekend counts as its Friday going forwards, and as the next Monday otherwise.
    let index = weekday.min(if count > 0 { 4 } else { 5 }) + count;
    Day(start.0 - weekday + index.div_euclid(5) * 7 + index.rem_euclid(5))
}
