//! The words in a written date: months, time zones and ordinals.

use super::{WrittenZone, number, prefix};
use crate::time::calendar::MONTHS;

pub const UNKNOWN_ZONE: &str = "passing a time zone identifier as part of the string is not allowed";

/// Abbreviations by their offset in minutes. Where one has several meanings, this is mongod's choice.
const ABBREVIATIONS: &[(i64, &str)] = &[
    (-720, "Y"),
    (-660, "X SST"),
    (-600, "W HST AHST BDT"),
    (-570, "HDT HPT HWT"),
    (-540, "V AKST AHDT YST"),
    (-480, "U PST AKDT YDT YPT YWT"),
    (-420, "T MST PDT PPT PWT YDDT"),
    (-360, "S CST MDT MPT MWT PDDT"),
    (-300, "R EST CDT CPT CWT MDDT"),
    (-240, "Q AST EDT EPT EWT CDDT"),
    (-210, "NST"),
    (-180, "P ADT APT AWT EDDT"),
    (-150, "NPT NWT"),
    (-120, "O ADDT"),
    (-90, "NDDT"),
    (-60, "N"),
    (0, "Z UTC GMT UCT WET"),
    (60, "A BST CET MET WAT WEST"),
    (120, "B CAT EET IST BDST CEST MEST SAST WAST WEMT"),
    (180, "C EAT IDT MSK CEMT EEST"),
    (240, "D MSD IDDT"),
    (300, "E PKT"),
    (360, "F PKST"),
    (420, "G WIB"),
    (480, "H HKT AWST WITA"),
    (510, "KST"),
    (540, "I JST WIT AWDT HKST"),
    (570, "ACST CAST"),
    (600, "K GST JDT KDT AEST CHST"),
    (630, "ACDT"),
    (660, "L GDT AEDT"),
    (690, "NZMT"),
    (720, "M NZST"),
    (780, "NZDT"),
];

/// Abbreviations whose first use in the IANA database was for a local mean time, by their offset in seconds.
const MEAN_TIMES: &[(i64, &str)] = &[
    (-26248, "EMT"),
    (-20173, "SJMT"),
    (-19776, "HMT"),
    (-18840, "QMT"),
    (-17340, "PPMT"),
    (-16800, "SDMT"),
    (-15408, "CMT"),
    (-14660, "FFMT"),
    (-14309, "BMT"),
    (-13884, "SMT"),
    (-13840, "AMT"),
    (-13236, "PMT"),
    (-9052, "NDT"),
    (-4056, "FMT"),
    (-1521, "DMT"),
    (5040, "WMT"),
    (5736, "KMT"),
    (5794, "RMT"),
    (8440, "JMT"),
    (9017, "MMT"),
    (9394, "LST"),
    (10751, "TBMT"),
    (12344, "TMT"),
    (16279, "MDST"),
    (25025, "IMT"),
    (25590, "PLMT"),
];

/// A month's number, from its name, its abbreviation or a Roman numeral.
pub fn month(word: &[u8]) -> Option<i64> {
    const ROMAN: [&str; 12] = ["i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii"];
    let is = |name: &str| word.eq_ignore_ascii_case(name.as_bytes());
    let index = MONTHS.iter().zip(ROMAN).position(|(name, roman)| is(name) || is(&name[..3]) || is(roman));
    index.map(|index| index as i64 + 1).or(is("sept").then_some(9))
}

/// The count that a word such as `next` or `third` stands for.
pub fn ordinal(word: &str) -> i64 {
    const ORDINALS: [&str; 13] = [
        "this", "first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth",
        "tenth", "eleventh", "twelfth",
    ];
    match word {
        "next" => 1,
        "eight" => 8,
        _ => ORDINALS.iter().position(|ordinal| *ordinal == word).map_or(-1, |count| count as i64),
    }
}

/// The zone at the start of `text`, if it is a known one, and how many bytes it takes either way.
pub fn zone(text: &[u8]) -> (Option<WrittenZone>, usize) {
    let mut at = prefix(text, |byte| b" \t(".contains(byte)).len();
    if let [b'G', b'M', b'T', b'+' | b'-', ..] = text[at..] {
        at += 3;
    }
    let zone = if let [sign @ (b'+' | b'-'), rest @ ..] = &text[at..] {
        let written = prefix(rest, |byte| byte.is_ascii_digit() || *byte == b':');
        at += 1 + written.len();
        let sign = if *sign == b'-' { -1 } else { 1 };
        offset(written).map(|offset| WrittenZone { offset: sign * offset, abbreviation: None })
    } else {
        let word = prefix(&text[at..], |byte| byte.is_ascii_alphanumeric() || b"/_+-".contains(byte));
        at += word.len();
        abbreviation(word)
    };
    (zone, at + prefix(&text[at..], |byte| *byte == b')').len())
}

/// Seconds in `h`, `hh`, `hmm`, `hhmm` or `hhmmss`, with or without colons.
fn offset(written: &[u8]) -> Option<i64> {
    let [hours, minutes, seconds] = match written {
        [_] | [_, _] => [written, &[], &[]],
        [_, b':', _] | [_, b':', _, _] => [&written[..1], &written[2..], &[]],
        [_, _, b':', _] | [_, _, b':', _, _] => [&written[..2], &written[3..], &[]],
        [_, _, _] | [_, _, _, _] => [&written[..written.len() - 2], &written[written.len() - 2..], &[]],
        [_, _, _, _, _, _] => [&written[..2], &written[2..4], &written[4..]],
        [_, _, b':', _, _, b':', _, _] => [&written[..2], &written[3..5], &written[6..]],
        _ => return None,
    };
    let value = |part| number(prefix(part, u8::is_ascii_digit));
    Some(value(hours) * 3600 + value(minutes) * 60 + value(seconds))
}

fn abbreviation(word: &[u8]) -> Option<WrittenZone> {
    let usual = ABBREVIATIONS
        .iter()
        .flat_map(|(minutes, names)| names.split(' ').map(move |name| (minutes * 60, name)));
    let (offset, name) = usual
        .chain(MEAN_TIMES.iter().copied())
        .find(|(_, name)| word.eq_ignore_ascii_case(name.as_bytes()))?;
    Some(WrittenZone { offset, abbreviation: Some(name) })
}
