//! The forms that a piece of a free-form date can take. At each position the longest one wins, and among
//! equals the first.
//!
//! A form is a regular expression in which `<name>` stands for one of [`PARTS`]. The named groups that
//! match say which fields the piece sets.

use std::sync::LazyLock;

use pcre2::bytes::{Captures, Regex, RegexBuilder};

/// What a piece means, besides the fields that it sets.
#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    /// Only its fields.
    Plain,
    Date,
    Time,
    DateAndTime,
    /// Four digits: a time if there is none yet, otherwise a year.
    TimeOrYear,
    Zone,
    /// Midnight, this many days later.
    Midnight(i64),
    Noon,
    Timestamp,
    EndOfMonth,
    QuarterHour,
    WeekdayOfMonth,
    Weekday,
    RelativeWeek,
    Relative,
    Ago,
}

use Meaning::*;

const FORMS: &[(Meaning, &str)] = &[
    (Midnight(-1), "(?i)yesterday"),
    (Plain, "(?i)now"),
    (Noon, "(?i)noon"),
    (Midnight(0), "(?i)midnight|today"),
    (Midnight(1), "(?i)tomorrow"),
    (Timestamp, r"@(?'signs'-?)(?'count'\d+)(?:\.(?'micros'\d{0,6}))?"),
    (EndOfMonth, "(?i)(?'ordinal'first|last) day of"),
    (QuarterHour, "(?i)(?'ordinal'back|front) of <hour>(?:<space>?<meridian>)?"),
    (WeekdayOfMonth, "<ordinal><space><weekday><space>(?i)of"),
    (Time, "<time12>"),
    (Time, r"<hour12>:<minute2>:<second2>[:.](?'fraction'\d+)<meridian>"),
    (Time, "[Tt]?<time24>|[Tt]<hour>"),
    (TimeOrYear, "[Tt]?<hour2><minute2>"),
    (Time, "[Tt]?<hour2><minute2><second2>"),
    (Date, "<month>/<day>(?:/<year>)?"),
    (Date, r"(?'year'[+-]?\d{4})-<month2>-<day2>"),
    (Date, "<year4>/<month2>/<day2>/|<year4>/<month>/<day>"),
    (Date, r"(?'year'[+-]\d{5,19})-<month2>-<day2>"),
    (Date, "<year4>-<month>(?'first')"),
    (Date, "<year>-<month>-<day>"),
    (Date, r"<day>[ \t.-]*+<name>[ .-]*+<year>"),
    (Date, r"<day>[.\t-]<month>[.-]<year4>"),
    (Date, r"<day>[.\t]<month>\.(?'year'\d\d)"),
    (Date, r"<name>[ .\t-]*+<year4>(?'first')"),
    (Date, r"<year4>[ .\t-]*+<name>(?'first')"),
    (Date, r"<name>[ .\t-]*+<day>[,.stndrh\t ]++<year>"),
    (Date, "<month-day>"),
    (Date, r"<day>[ .\t-]*+<name>"),
    (Date, "<year4><month2><day2>"),
    (DateAndTime, "<year4><month2><day2>(?:T<hour>:<minute2>:<second2>|[Tt]?<hour><minute2><second2>)"),
    (DateAndTime, r"<year4>-<month2>-<day2>T<hour2>:<minute2>:<second2>\.(?'fraction'\d+)<offset>?"),
    (DateAndTime, "<year4>-<month>-<day>T<hour>:<minute>:<second>"),
    (DateAndTime, "<year4>:<month2>:<day2> <hour2>:<minute2>:<second2>"),
    (Date, r"<year4>[.-]?(?'yearday'00[1-9]|0[1-9]\d|[12]\d\d|3[0-5]\d|36[0-6])"),
    (Date, r"<year4>-?W(?'week'0[1-9]|[1-4]\d|5[0-3])(?:-?(?'weekday'[0-7]))?"),
    (Date, "<abbreviation>-<day2>-<year>"),
    (Date, "<year>-<abbreviation>-<day2>"),
    (DateAndTime, "<day>/<abbreviation>/<year4>:<hour2>:<minute2>:<second2><space><offset>"),
    (Plain, "<year4>"),
    (Plain, "<space>"),
    (Ago, "(?i)ago"),
    (Weekday, "<weekday>"),
    (RelativeWeek, "(?i)(?'ordinal'next|last|previous|this)<space>week"),
    (Relative, "<ordinal><space><unit>"),
    (Date, "<full>|<abbreviation>"),
    (Zone, "<offset>|<zone>"),
    (DateAndTime, "<month-day><hour12>[:.](?:<minute>[:.]<second2>|<minute2>)<space>?<meridian>"),
    (DateAndTime, "<month-day>[Tt]?<hour>[:.]<minute>[:.]<second2><space>?(?:<offset>|<zone>)"),
    (DateAndTime, "<month-day>[Tt]?<hour>[:.]<minute>(?:[:.]<second>)?"),
    (Relative, r"(?'signs'[+-]{0,64})[ \t]*+(?'count'\d{1,13})<space>?(?:<unit>|(?'unit'(?i)week))"),
];

/// A part may use those listed after it. Longer alternatives come first.
const PARTS: &[(&str, &str)] = &[
    ("month-day", r"<name>[ .\t-]*+<day>(?:[,.stndrh\t ]+|\0|\z)"),
    ("time12", "<hour12>(?:[:.](?:<minute>[:.]<second2>|<minute2>))?<space>?<meridian>"),
    ("time24", r"<hour>[:.]<minute>(?:[:.]<second>(?:\.(?'fraction'\d+))?)?"),
    ("meridian", r"(?'meridian'[AaPp])\.?[Mm]\.?(?:[\0\t ]|\z)"),
    ("hour", r"(?'hour'2[0-4]|[01]?\d)"),
    ("hour2", r"(?'hour'2[0-4]|[01]\d)"),
    ("hour12", "(?'hour'1[0-2]|0?[1-9])"),
    ("minute", r"(?'minute'[0-5]?\d)"),
    ("minute2", r"(?'minute'[0-5]\d)"),
    ("second", r"(?'second'60|[0-5]?\d)"),
    ("second2", r"(?'second'60|[0-5]\d)"),
    ("year", r"(?'year'\d{1,4})"),
    ("year4", r"(?'year'\d{4})"),
    ("month", r"(?'month'1[0-2]|0?\d)"),
    ("month2", r"(?'month'1[0-2]|0\d)"),
    ("day", r"(?'day'3[01]|[0-2]?\d)(?:st|nd|rd|th)?"),
    ("day2", r"(?'day'3[01]|[0-2]\d)"),
    ("name", "<full>|<abbreviation>|(?'name'XI{0,2}|VI{0,3}|I[VX]|I{1,3})"),
    (
        "full",
        "(?i)(?'name'january|february|march|april|june|july|august|september|october|november|december)",
    ),
    ("abbreviation", "(?i)(?'name'jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)"),
    (
        "offset",
        r"(?'zone'(?:GMT)?[+-](?:(?:2[0-4]|[01]\d)(?::[0-5]\d:|[0-5]\d)(?:60|[0-5]\d)|(?:2[0-4]|[01]?\d)(?::?[0-5]?\d)?))",
    ),
    ("zone", r"(?'zone'[A-Z][a-z]++(?:[_/-][A-Za-z]++)++|\(?[A-Za-z]{1,6}\)?)"),
    (
        "ordinal",
        "(?i)(?'ordinal'first|second|third|fourth|fifth|sixth|seventh|eighth?|ninth|tenth|eleventh|twelfth|next|last|previous|this)",
    ),
    (
        "unit",
        r"(?i)(?'unit'(?:(?:milli|micro)?second|(?:m|u|\xc2\xb5)?sec|min(?:ute)?|hour|day|forth?night|month|year)s?|ms|\xc2\xb5s|weeks)|<weekday>",
    ),
    (
        "weekday",
        "(?i)(?'unit'(?:mon|tues|wednes|thurs|fri|satur|sun|week)days?|tues?|wed(?:nes)?|thu(?:rs?)?|mon|fri|sat|sun)",
    ),
    ("space", r"[ \t]++|(?:\xc2\xa0)++|(?:\xe2\x80\xaf)++"),
];

static COMPILED: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let compile = |(_, form): &(Meaning, &str)| {
        let pattern = PARTS.iter().fold(form.to_string(), |pattern, (name, part)| {
            pattern.replace(&format!("<{name}>"), &format!("(?:{part})"))
        });
        RegexBuilder::new()
            .jit_if_available(true)
            .build(&format!(r"(?J)\A(?:{pattern})"))
            .expect("the forms are valid")
    };
    FORMS.iter().map(compile).collect()
});

/// A piece of text that has one of the forms.
pub struct Piece<'a> {
    pub meaning: Meaning,
    pub length: usize,
    form: &'static Regex,
    captures: Captures<'a>,
}

impl<'a> Piece<'a> {
    /// The longest piece at the start of `text`.
    pub fn find(text: &'a [u8]) -> Option<Piece<'a>> {
        let length = |form: &Regex| Some(form.find(text).ok()??.end());
        let forms = FORMS.iter().zip(COMPILED.iter()).rev();
        let (length, meaning, form) = forms
            .filter_map(|((meaning, _), form)| Some((length(form)?, *meaning, form)))
            .max_by_key(|found| found.0)?;
        Some(Piece { meaning, length, form, captures: form.captures(text).ok()?? })
    }

    pub fn field(&self, name: &str) -> Option<&'a [u8]> {
        let mut groups =
            self.form.capture_names().iter().enumerate().filter(|(_, group)| group.as_deref() == Some(name));
        groups.find_map(|(index, _)| self.captures.get(index)).map(|found| found.as_bytes())
    }
}
