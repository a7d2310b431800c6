//! Time zones: fixed offsets, and the IANA zones bundled in the binary.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};
use pulkdb_value::{Result, error};

use super::calendar::{DAYS_PER_CYCLE, LocalTime, SECONDS_PER_DAY};

static DATABASE: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

#[derive(Clone, Debug)]
pub enum Zone {
    /// Seconds ahead of UTC.
    Fixed(i64),
    Named(TimeZone),
}

impl Zone {
    pub const UTC: Zone = Zone::Fixed(0);

    /// Accepts an IANA name in its exact case, `+hh`, `+hhmm` or `+hh:mm`.
    pub fn parse(name: &str) -> Result<Zone> {
        if name == "UTC" {
            return Ok(Zone::UTC);
        }
        if let Some(offset) = parse_offset(name) {
            return Ok(Zone::Fixed(offset));
        }
        match DATABASE.get(name) {
            Ok(zone) if zone.iana_name() == Some(name) => Ok(Zone::Named(zone)),
            _ => Err(error!(40485, "unrecognized time zone identifier: \"{name}\"")),
        }
    }

    /// Named zones never are, not even `Etc/UTC`.
    pub(crate) fn is_utc(&self) -> bool {
        matches!(self, Zone::Fixed(0))
    }

    pub(crate) fn local(&self, date: i64) -> LocalTime {
        let seconds = date.div_euclid(1000);
        let offset = match self {
            Zone::Fixed(offset) => *offset,
            Zone::Named(zone) => zone.to_offset(comparable_instant(seconds)).seconds().into(),
        };
        LocalTime { seconds: seconds + offset, millisecond: date.rem_euclid(1000), offset }
    }

    /// The offset in force when the clock shows `local` seconds. A skipped time is read with the offset from
    /// before the change. A repeated time is the later one, unless the earlier has the `preferred` offset.
    pub(crate) fn offset_at_local(&self, local: i64, preferred: Option<i64>) -> i64 {
        let zone = match self {
            Zone::Fixed(offset) => return *offset,
            Zone::Named(zone) => zone,
        };
        let offset = match zone
            .to_ambiguous_timestamp(Offset::UTC.to_datetime(comparable_instant(local)))
            .offset()
        {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Gap { before: offset, .. } => offset,
            AmbiguousOffset::Fold { before, .. } if preferred == Some(before.seconds().into()) => before,
            AmbiguousOffset::Fold { after, .. } => after,
        };
        offset.seconds().into()
    }

    /// Seconds since the epoch when the clock shows `local` seconds.
    pub(crate) fn to_utc(&self, local: i64) -> i64 {
        local.saturating_sub(self.offset_at_local(local, None))
    }
}

/// An instant within `jiff`'s years that has the same offset in every zone. No zone has a rule before
/// 1570, and the rules for after 2370 repeat with the calendar.
fn comparable_instant(seconds: i64) -> Timestamp {
    const CYCLE: i64 = DAYS_PER_CYCLE * SECONDS_PER_DAY;
    let seconds = if seconds > CYCLE { CYCLE + seconds % CYCLE } else { seconds.max(-CYCLE) };
    Timestamp::from_second(seconds).expect("years 1570 to 2770 are in range")
}

fn parse_offset(text: &str) -> Option<i64> {
    let (sign, digits) = match *text.as_bytes() {
        [sign, h, hh] => (sign, [h, hh, b'0', b'0']),
        [sign, h, hh, m, mm] | [sign, h, hh, b':', m, mm] => (sign, [h, hh, m, mm]),
        _ => return None,
    };
    if !matches!(sign, b'+' | b'-') || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let [h, hh, m, mm] = digits.map(|digit| i64::from(digit - b'0'));
    let seconds = (h * 10 + hh) * 3600 + (m * 10 + mm) * 60;
    Some(if sign == b'-' { -seconds } else { seconds })
}
