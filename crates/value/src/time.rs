//! Dates as milliseconds since the epoch, over the whole range of a long.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

pub const DAY: i64 = 86_400_000;

/// The machine's clock.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// A BSON timestamp for the clock's second, greater than every one returned before.
pub fn next_timestamp() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_max((now() as u64 / 1000) << 32, Relaxed);
    LAST.fetch_add(1, Relaxed) + 1
}

const DAYS_PER_ERA: i64 = 146_097;
/// From 1 March of year 0 to the epoch. Years that start in March end with their leap day.
const EPOCH_DAY: i64 = 719_468;

/// The proleptic Gregorian year, month and day of a count of days since the epoch.
pub fn civil_from_days(days: i64) -> (i64, u32, u32) {
    let (era, day) =
        ((days + EPOCH_DAY).div_euclid(DAYS_PER_ERA), (days + EPOCH_DAY).rem_euclid(DAYS_PER_ERA));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day_of_year = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day_of_year + 2) / 153;
    let day_of_month = day_of_year - (153 * month + 2) / 5 + 1;
    (era * 400 + year + month / 10, ((month + 2) % 12 + 1) as u32, day_of_month as u32)
}

/// The inverse of [`civil_from_days`]. A day past the month's end carries over.
pub fn days_from_civil(year: i64, month: u32, day: i64) -> i64 {
    let year = year - i64::from(month <= 2);
    let (era, year) = (year.div_euclid(400), year.rem_euclid(400));
    let day_of_year = (153 * i64::from((month + 9) % 12) + 2) / 5 + day - 1;
    era * DAYS_PER_ERA + year * 365 + year / 4 - year / 100 + day_of_year - EPOCH_DAY
}

/// `2020-01-31T12:00:00.000Z`.
pub fn iso(millis: i64) -> String {
    let (year, month, day) = civil_from_days(millis.div_euclid(DAY));
    let time = millis.rem_euclid(DAY);
    let (hour, minute, second) = (time / 3_600_000, time / 60_000 % 60, time / 1000 % 60);
    format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{:03}Z", time % 1000)
}
