//! A quick reader for what nearly all dates look like: `2024-05-06`, then perhaps `T07:08:09`, a
//! fraction, and `Z` or `+hh:mm`. Everything else, mistakes included, is left to the general reader.

use super::{Reading, WrittenZone, fraction, number, prefix};

pub fn read(text: &[u8]) -> Option<Reading> {
    let (date, mut rest) = text.split_at_checked(10).filter(|(date, _)| fits(date, b"9999-99-99"))?;
    let mut reading = Reading {
        year: Some(number(&date[..4])),
        month: Some(number(&date[5..7])),
        day: Some(number(&date[8..])),
        ..Reading::default()
    };
    if let [b'T' | b' ', after @ ..] = rest {
        let time;
        (time, rest) = after.split_at_checked(8).filter(|(time, _)| fits(time, b"99:99:99"))?;
        [reading.hour, reading.minute, reading.second] = [0, 3, 6].map(|at| number(&time[at..at + 2]));
        if let [b'.', after @ ..] = rest {
            let digits = prefix(after, u8::is_ascii_digit);
            reading.millisecond = fraction(digits, 3);
            rest = &after[digits.len()..];
        }
        reading.zone = match rest {
            [] => None,
            [b'Z'] => Some(WrittenZone { offset: 0, abbreviation: Some("Z") }),
            [sign @ (b'+' | b'-'), offset @ ..] if fits(offset, b"19:59") => {
                let offset = number(&offset[..2]) * 3600 + number(&offset[3..]) * 60;
                Some(WrittenZone { offset: if *sign == b'-' { -offset } else { offset }, abbreviation: None })
            }
            _ => return None,
        };
    } else if !rest.is_empty() {
        return None;
    }
    (reading.has_valid_date() && reading.has_valid_time()).then_some(reading)
}

/// A digit in `shape` stands for any digit up to itself.
fn fits(text: &[u8], shape: &[u8]) -> bool {
    let byte_fits = |(byte, shape): (&u8, &u8)| match shape {
        b'0'..=b'9' => (b'0'..=*shape).contains(byte),
        _ => byte == shape,
    };
    text.len() == shape.len() && text.iter().zip(shape).all(byte_fits)
}
