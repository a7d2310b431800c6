//! Vectors: binary data of subtype 9, holding an element type, a count of unused bits, and the elements.

use pulkdb_value::{Array, ArrayBuilder, Binary, Result, ValueRef, bail, ensure};

use crate::limits;

pub(crate) const VECTOR: u8 = 9;
const BITS: u8 = 0x10;
const INT8: u8 = 0x03;
const FLOAT32: u8 = 0x27;

/// Uses the narrowest element type that holds every item.
pub(super) fn pack(items: &Array, big_endian: bool) -> Result<Binary> {
    let number = |item| match item {
        ValueRef::Bool(flag) => Ok(f64::from(flag)),
        ValueRef::Int(n) if i8::try_from(n).is_ok() => Ok(f64::from(n)),
        ValueRef::Int(_) => {
            bail!(241, "Converting a BSON array with integers larger than INT8 is not supported.")
        }
        ValueRef::Double(n) => Ok(n),
        _ => bail!(241, "Converting array to BinData requires an array with numeric or bool content"),
    };
    let numbers: Vec<f64> = items.refs().map(number).collect::<Result<_>>()?;
    let bytes: Vec<u8> = if items.refs().all(|item| matches!(item, ValueRef::Bool(_) | ValueRef::Int(0 | 1)))
    {
        let byte =
            |bits: &[f64]| bits.iter().enumerate().map(|(place, bit)| *bit as u8 * (0x80 >> place)).sum();
        [BITS, (numbers.len().wrapping_neg() % 8) as u8]
            .into_iter()
            .chain(numbers.chunks(8).map(byte))
            .collect()
    } else if numbers.iter().all(|n| f64::from(*n as i8) == *n) {
        [INT8, 0].into_iter().chain(numbers.iter().map(|n| *n as i8 as u8)).collect()
    } else {
        let float = |n: &f64| if big_endian { (*n as f32).to_be_bytes() } else { (*n as f32).to_le_bytes() };
        [FLOAT32, 0].into_iter().chain(numbers.iter().flat_map(float)).collect()
    };
    Ok(Binary::new(VECTOR, &bytes))
}

pub(super) fn unpack(vector: &Binary, big_endian: bool) -> Result<Array> {
    ensure!(
        vector.subtype() == VECTOR,
        241,
        "Conversion from binData to array is only supported for bindata with the vector subtype"
    );
    ensure!(vector.data().len() != 1, 10506601, "binData length invalid");
    let mut items = ArrayBuilder::new();
    for_each(vector.data(), big_endian, |item| limits::push("$convert", &mut items, item))?;
    Ok(items.finish())
}

/// How many elements a vector has at most.
pub(crate) fn capacity(vector: &[u8]) -> usize {
    match vector.first() {
        Some(&BITS) => vector.len() * 8,
        Some(&FLOAT32) => vector.len() / 4,
        _ => vector.len(),
    }
}

pub(crate) fn for_each(
    vector: &[u8],
    big_endian: bool,
    mut push: impl FnMut(ValueRef<'static>) -> Result<()>,
) -> Result<()> {
    let (kind, padding, data) = match *vector {
        [] => return Ok(()),
        [kind] => (kind, 0, &[][..]),
        [kind, padding, ref data @ ..] => (kind, usize::from(padding), data),
    };
    ensure!(
        matches!(kind, BITS | INT8 | FLOAT32),
        10506600,
        "Invalid dType for provided BinData vector. Valid options are 0x10 for PACKED_BIT, 0x03 for INT8, or 0x27 for FLOAT32."
    );
    ensure!(
        padding == 0 || kind == BITS && padding < 8,
        10506606,
        "Padding must be between 0 and 7 for PACKED_BIT vectors, or 0 otherwise"
    );
    match kind {
        BITS => (0..(data.len() * 8).saturating_sub(padding))
            .try_for_each(|bit| push(ValueRef::Bool(data[bit / 8] & 0x80 >> (bit % 8) != 0)))?,
        INT8 => data.iter().try_for_each(|byte| push(ValueRef::Int((*byte as i8).into())))?,
        _ => {
            let (floats, []) = data.as_chunks() else {
                bail!(
                    10506602,
                    "BinData vector of type FLOAT32 was malformed - expected to have at least four bytes left to read a FLOAT32 array element."
                )
            };
            let float = if big_endian { f32::from_be_bytes } else { f32::from_le_bytes };
            floats.iter().try_for_each(|bytes| push(ValueRef::Double(float(*bytes).into())))?;
        }
    }
    Ok(())
}
