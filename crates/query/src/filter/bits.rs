//! `$bitsAllSet`, `$bitsAllClear`, `$bitsAnySet` and `$bitsAnyClear`.

use std::sync::Arc;

use pulkdb_value::{Array, Code, Path, Result, ValueRef, bail};

use crate::integer;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bits {
    AllSet,
    AllClear,
    AnySet,
    AnyClear,
}

impl Bits {
    pub fn name(self) -> &'static str {
        match self {
            Self::AllSet => "$bitsAllSet",
            Self::AllClear => "$bitsAllClear",
            Self::AnySet => "$bitsAnySet",
            Self::AnyClear => "$bitsAnyClear",
        }
    }
}

#[derive(Clone)]
pub struct BitTest {
    pub kind: Bits,
    /// The tested bits as a byte's position and a mask within it.
    bytes: Arc<[(u32, u8)]>,
    /// The same bits for a long, whose sign stands for every higher position.
    mask: u64,
}

impl BitTest {
    pub(super) fn parse(kind: Bits, path: &Path, operand: ValueRef) -> Result<Self> {
        let name = kind.name();
        let dense = |bytes: &[u8]| (0..).zip(bytes.iter().copied()).filter(|(_, mask)| *mask != 0).collect();
        let bytes: Arc<[(u32, u8)]> = match operand {
            ValueRef::Binary(binary) => dense(binary.data()),
            ValueRef::Array(positions) => {
                let parse = |(name, position)| integer::non_negative_int("bit position", name, position);
                let positions = positions.as_document().iter().map(parse);
                positions.map(|at| at.map(|at| (at / 8, 1 << (at % 8)))).collect::<Result<_>>()?
            }
            number if number.is_number() => dense(&integer::non_negative_long(name, number)?.to_le_bytes()),
            _ => bail!(
                Code::BadValue,
                "{path} takes an Array, a number, or a BinData but received: {name}: {operand}"
            ),
        };
        let in_long = |&(at, mask): &(u32, u8)| if at < 8 { u64::from(mask) << (8 * at) } else { 1 << 63 };
        Ok(Self { kind, mask: bytes.iter().map(in_long).fold(0, |all, bits| all | bits), bytes })
    }

    pub(super) fn matches(&self, value: ValueRef) -> bool {
        let (any_set, any_clear) = match (value, value.as_exact_i64()) {
            (_, Some(n)) => (n as u64 & self.mask != 0, !n as u64 & self.mask != 0),
            (ValueRef::Binary(binary), _) => self.bytes.iter().fold((false, false), |seen, &(at, mask)| {
                let byte = binary.data().get(at as usize).copied().unwrap_or(0);
                (seen.0 || byte & mask != 0, seen.1 || !byte & mask != 0)
            }),
            _ => return false,
        };
        match self.kind {
            Bits::AllSet => !any_clear,
            Bits::AllClear => !any_set,
            Bits::AnySet => any_set,
            Bits::AnyClear => any_clear,
        }
    }

    pub(super) fn positions(&self) -> Array {
        let in_byte = |&(at, mask): &(u32, u8)| {
            (0..8).filter(move |bit| mask >> bit & 1 == 1).map(move |bit| (at * 8 + bit) as i32)
        };
        self.bytes.iter().flat_map(in_byte).collect()
    }
}
