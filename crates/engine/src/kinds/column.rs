//! Reading a compressed column of one of mongod's time-series buckets (BSON binary subtype 7).
//!
//! A column is a run of items, each starting with a control byte:
//!
//! | Byte | What follows |
//! |---|---|
//! | a BSON type | An empty name and a value |
//! | `0x80` to `0xDF` | Words of differences from the last value. The high half is a scale, the low a count |
//! | `0xF0` to `0xF2` | A reference object. Each of its leaves then has a run of its own, interleaved as needed |
//! | 0 | The end of the column, or of an interleaved part |

use std::collections::VecDeque;

use pulkdb_value::{
    Array, Binary, Code, Decimal, Document, DocumentBuilder, Error, ObjectId, Result, Value, error,
};

pub const SUBTYPE: u8 = 7;

/// What doubles are multiplied by under control bytes `0x90` to `0xD0`. Under `0x80` their bits count.
const SCALES: [f64; 5] = [1.0, 10.0, 100.0, 1e4, 1e8];
/// The bytes of an ObjectId that its number is made of, least significant first.
const OBJECT_ID_BYTES: [usize; 7] = [11, 3, 10, 2, 9, 1, 0];

fn malformed() -> Error {
    error!(Code::BadValue, "The bucket holds a malformed compressed column")
}

/// Hands each row's value to `visit`, a missing one too.
pub fn decode(mut input: &[u8], visit: &mut dyn FnMut(usize, Value) -> Result<()>) -> Result<()> {
    let (mut run, mut rows) = (Run::default(), 0..);
    let mut emit = |value| visit(rows.next().unwrap_or(usize::MAX), value);
    loop {
        match *input.first().ok_or_else(malformed)? {
            _ if !run.pending.is_empty() => emit(run.next(&mut input)?)?,
            0 => return Ok(()),
            control @ 0xF0..=0xF2 => {
                let mut rest = bytes::Bytes::copy_from_slice(&input[1..]);
                let reference = Document::parse_next(&mut rest)?;
                input = &input[1 + reference.size()..];
                let mut shape = Shape::of(&reference, control == 0xF2, control != 0xF0);
                shape.first_run().ok_or_else(malformed)?;
                while input.first() != Some(&0)
                    || shape.first_run().is_some_and(|run| !run.pending.is_empty())
                {
                    emit(shape.next(&mut input)?)?;
                }
                (input, run) = (&input[1..], Run::default());
            }
            _ => emit(run.next(&mut input)?)?,
        }
    }
}

/// A part of a reference object.
enum Shape {
    Leaf(Run),
    Container { is_array: bool, parts: Vec<(String, Shape)> },
}

impl Shape {
    fn of(reference: &Document, is_array: bool, enters_arrays: bool) -> Self {
        let part = |(name, value): (&str, Value)| {
            let shape = match value {
                Value::Document(fields) => Self::of(&fields, false, enters_arrays),
                Value::Array(items) if enters_arrays => Self::of(items.as_document(), true, true),
                leaf => Self::Leaf(Run::starting_at(leaf)),
            };
            (name.to_owned(), shape)
        };
        Self::Container { is_array, parts: reference.iter().map(part).collect() }
    }

    fn first_run(&self) -> Option<&Run> {
        match self {
            Self::Leaf(run) => Some(run),
            Self::Container { parts, .. } => parts.iter().find_map(|(_, part)| part.first_run()),
        }
    }

    /// A container whose parts are all missing is missing too.
    fn next(&mut self, input: &mut &[u8]) -> Result<Value> {
        let (is_array, parts) = match self {
            Self::Leaf(run) => return run.next(input),
            Self::Container { is_array, parts } => (*is_array, parts),
        };
        let mut fields = DocumentBuilder::new();
        for (name, part) in parts.iter_mut() {
            fields.push(name, part.next(input)?);
        }
        Ok(match fields.finish() {
            fields if fields.is_empty() && !parts.is_empty() => Value::Missing,
            items if is_array => items.iter().map(|(_, item)| item).collect::<Array>().into(),
            fields => fields.into(),
        })
    }
}

/// Values that follow from one another.
#[derive(Default)]
struct Run {
    last: Value,
    /// `last` as the number that differences add to.
    number: i128,
    /// The last difference, for the types that store how it changes.
    step: i128,
    scale: Option<f64>,
    /// Differences not yet used; `None` is a missing value.
    pending: VecDeque<Option<u128>>,
    /// What a repeating word repeats.
    repeated: Option<Option<u128>>,
}

impl Run {
    fn starting_at(last: Value) -> Self {
        let big_endian = |bytes: &mut dyn Iterator<Item = u8>| {
            bytes.fold(0, |number: i128, byte| number << 8 | i128::from(byte))
        };
        let number = match &last {
            Value::Int(n) => (*n).into(),
            Value::Long(n) | Value::Date(n) => (*n).into(),
            Value::Timestamp(n) => (*n).into(),
            Value::Bool(flag) => (*flag).into(),
            Value::Decimal(n) => i128::from_le_bytes(n.to_bytes()),
            Value::ObjectId(id) => big_endian(&mut OBJECT_ID_BYTES.iter().rev().map(|&at| id.0[at])),
            Value::String(text) | Value::Code(text) if text.len() <= 16 && !text.starts_with('\0') => {
                big_endian(&mut text.bytes())
            }
            Value::Binary(binary) if binary.data().len() <= 16 => {
                big_endian(&mut binary.data().iter().rev().copied())
            }
            _ => 0,
        };
        Self { last, number, ..Self::default() }
    }

    fn next(&mut self, input: &mut &[u8]) -> Result<Value> {
        if self.pending.is_empty() {
            let control = *input.first().ok_or_else(malformed)?;
            if !(0x80..0xE0).contains(&control) {
                *self = Self::starting_at(Value::parse_unnamed(input).map_err(|_| malformed())?);
                return Ok(self.last.clone());
            }
            let words = input.split_off(..1 + 8 * (usize::from(control & 0xF) + 1)).ok_or_else(malformed)?;
            words[1..].as_chunks().0.iter().try_for_each(|word| self.unpack(u64::from_le_bytes(*word)))?;
            self.scale = usize::from(control >> 4).checked_sub(9).map(|at| SCALES[at]);
            if let Value::Double(last) = self.last {
                self.number =
                    self.scale.map_or(last.to_bits() as i64, |scale| (last * scale).round() as i64).into();
            }
        }
        let Some(zigzag) = self.pending.pop_front().flatten() else { return Ok(Value::Missing) };
        let difference = (zigzag >> 1) as i128 ^ -((zigzag & 1) as i128);
        let is_steady = matches!(self.last, Value::Date(_) | Value::Timestamp(_) | Value::ObjectId(_));
        self.step = difference.wrapping_add(if is_steady { self.step } else { 0 });
        if self.step != 0 {
            self.number = self.number.wrapping_add(self.step);
            self.last = self.value().ok_or_else(malformed)?;
        }
        Ok(self.last.clone())
    }

    /// The value of `last`'s type that `number` stands for.
    fn value(&self) -> Option<Value> {
        let (number, bytes) = (self.number, self.number.to_le_bytes());
        let text = || {
            str::from_utf8(&number.to_be_bytes()[number.leading_zeros() as usize / 8..]).ok().map(Into::into)
        };
        Some(match &self.last {
            Value::Int(_) => Value::Int(number as i32),
            Value::Long(_) => Value::Long(number as i64),
            Value::Date(_) => Value::Date(number as i64),
            Value::Timestamp(_) => Value::Timestamp(number as u64),
            Value::Bool(_) => Value::Bool(number != 0),
            Value::Double(_) => Value::Double(
                self.scale.map_or(f64::from_bits(number as u64), |scale| number as i64 as f64 / scale),
            ),
            Value::Decimal(_) => Value::Decimal(Decimal::from_bytes(bytes)),
            Value::String(_) => Value::String(text()?),
            Value::Code(_) => Value::Code(text()?),
            Value::Binary(last) => {
                Value::Binary(Binary::new(last.subtype(), bytes.get(..last.data().len())?))
            }
            Value::ObjectId(ObjectId(last)) => {
                let mut id = *last;
                OBJECT_ID_BYTES.iter().zip(bytes).for_each(|(&at, byte)| id[at] = byte);
                Value::ObjectId(ObjectId(id))
            }
            _ => return None,
        })
    }

    /// Reads one Simple-8b word. Its low four bits select the width of its slots, and a slot of all ones is a
    /// missing value. Selectors 7 and 8 use four more bits to say that slots end in a count of trailing zeros.
    fn unpack(&mut self, word: u64) -> Result<()> {
        const PLAIN: [u32; 14] = [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 30, 60];
        const EXTENDED: [u32; 9] = [6, 7, 8, 9, 11, 14, 18, 28, 56];
        let (selector, extension) = (word as usize & 0xF, word as usize >> 4 & 0xF);
        let (width, count_bits, zeros_per_count) = match (selector, extension) {
            (15, _) => {
                self.pending
                    .extend(std::iter::repeat_n(self.repeated.unwrap_or(Some(0)), 120 * (extension + 1)));
                return Ok(());
            }
            (7, 1..=9) => (EXTENDED[extension - 1], 4, 1),
            (8, 1..=7) => (EXTENDED[extension + 1], 4, 4),
            (8, 8..=13) => (EXTENDED[extension - 5], 5, 4),
            (0, _) | (7 | 8, 1..) => return Err(malformed()),
            _ => (PLAIN[selector - 1], 0, 0),
        };
        let (start, ones) = (if matches!(selector, 7 | 8) { 8 } else { 4 }, (1 << width) - 1);
        for slot in (0..(64 - start) / width).map(|at| word >> (start + at * width) & ones) {
            let zeros = (slot & ((1 << count_bits) - 1)) * zeros_per_count;
            self.pending.push_back((slot != ones).then(|| u128::from(slot >> count_bits) << zeros));
        }
        self.repeated = self.pending.back().copied();
        Ok(())
    }
}
