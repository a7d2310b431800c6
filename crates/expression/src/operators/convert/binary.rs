//! Conversions to and from binary data.

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use pulkdb_value::display::{self, Computed};
use pulkdb_value::{Binary, Result, Type, Value, bail, ensure, error};

use super::{Conversion, UNHANDLED, unparsable, vector};

const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
pub(crate) const BASE64: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, LENIENT);
const BASE64_URL: GeneralPurpose = GeneralPurpose::new(
    &alphabet::URL_SAFE,
    LENIENT.with_encode_padding(false).with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// How binary data is written as a string.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    /// A UUID as one, and anything else in base 64.
    Auto,
    Base64,
    Base64Url,
    Hex,
    Utf8,
    Uuid,
}

impl Format {
    pub fn parse(name: &str) -> Result<Self> {
        Ok(match name {
            "auto" => Self::Auto,
            "base64" => Self::Base64,
            "base64url" => Self::Base64Url,
            "hex" => Self::Hex,
            "utf8" => Self::Utf8,
            "uuid" => Self::Uuid,
            _ => bail!(4341125, "Invalid 'format' argument for $convert: {name}"),
        })
    }

    pub fn required(format: Option<Self>, from: &str, to: &str) -> Result<Self> {
        // The spelling is mongod's.
        format.ok_or_else(|| {
            error!(4341115, "Format must be speficied when converting from '{from}' to '{to}'")
        })
    }
}

/// `None` if there is no conversion from the input's type.
pub(super) fn convert(input: &Value, conversion: Conversion) -> Result<Option<Value>> {
    let mut bytes = match input {
        Value::Int(n) => n.to_le_bytes().to_vec(),
        Value::Long(n) => n.to_le_bytes().to_vec(),
        Value::Double(n) => n.to_le_bytes().to_vec(),
        Value::String(text) => {
            let format = Format::required(conversion.format, "string", "binData")?;
            decode(text, format, conversion.subtype).map_err(|reason| unparsable("BinData", text, &reason))?
        }
        Value::Array(items) => return Ok(Some(vector::pack(items, conversion.big_endian)?.into())),
        Value::Binary(data) => {
            ensure!(
                data.subtype() == conversion.subtype,
                241,
                "Conversions between different BinData subtypes are not supported"
            );
            return Ok(Some(input.clone()));
        }
        _ => return Ok(None),
    };
    if conversion.big_endian && input.is_number() {
        bytes.reverse();
    }
    Ok(Some(Binary::new(conversion.subtype, &bytes).into()))
}

pub(super) fn to_number(data: &Binary, conversion: Conversion) -> Result<Value> {
    let length = data.data().len();
    let valid = match conversion.kind {
        Type::Int => matches!(length, 1 | 2 | 4),
        Type::Long => matches!(length, 1 | 2 | 4 | 8),
        _ => matches!(length, 4 | 8),
    };
    let shown = Computed(data);
    ensure!(
        valid,
        241,
        "Failed to convert '{shown}' to number in $convert because of invalid length: {length}"
    );
    let mut bytes = [0; 8];
    bytes[..length].copy_from_slice(data.data());
    if !conversion.big_endian {
        bytes[..length].reverse();
    }
    let bits = i64::from_be_bytes(bytes) >> (64 - 8 * length);
    Ok(match (conversion.kind, length) {
        (Type::Double, 4) => Value::Double(f32::from_bits(bits as u32).into()),
        (Type::Double, _) => Value::Double(f64::from_bits(bits as u64)),
        _ => Value::Long(bits),
    })
}

pub(super) fn encode(subtype: u8, data: &[u8], format: Format) -> Result<String> {
    let uuid = <&[u8; 16]>::try_from(data).ok().filter(|_| subtype == Binary::UUID).map(display::uuid);
    let invalid = |what| {
        let shown = Computed(Binary::new(subtype, data));
        error!(
            241,
            "Failed to convert '{shown}' to string {UNHANDLED}: BinData does not represent a valid {what}"
        )
    };
    match format {
        Format::Auto => Ok(uuid.unwrap_or_else(|| BASE64.encode(data))),
        Format::Base64 => Ok(BASE64.encode(data)),
        Format::Base64Url => Ok(BASE64_URL.encode(data)),
        Format::Hex => Ok(display::hex(data).to_ascii_uppercase()),
        Format::Utf8 => String::from_utf8(data.to_vec()).map_err(|_| invalid("UTF-8 string")),
        Format::Uuid => uuid.ok_or_else(|| invalid("UUID")),
    }
}

fn decode(text: &str, format: Format, subtype: u8) -> Result<Vec<u8>, String> {
    if (format == Format::Uuid) != (subtype == Binary::UUID) {
        return Err("Only the 'uuid' format is allowed with the UUID subtype".into());
    }
    let base64 = |engine: &GeneralPurpose| engine.decode(text).map_err(|_| "Invalid base64 character".into());
    match format {
        Format::Auto => Err("Invalid format 'auto'".into()),
        Format::Base64 if !text.len().is_multiple_of(4) => Err("invalid base64".into()),
        Format::Base64Url if text.len() % 4 == 1 => Err("invalid base64".into()),
        Format::Base64 => base64(&BASE64),
        Format::Base64Url => base64(&BASE64_URL),
        Format::Hex => decode_hex(text),
        Format::Utf8 => Ok(text.into()),
        Format::Uuid => decode_uuid(text).ok_or_else(|| format!("Invalid UUID string: {text}")),
    }
}

fn decode_hex(text: &str) -> Result<Vec<u8>, String> {
    let (pairs, []) = text.as_bytes().as_chunks() else { return Err("Hex blob with odd digit count".into()) };
    let digit = |byte: u8| {
        char::from(byte)
            .to_digit(16)
            .ok_or_else(|| format!("The character \\x{byte:02x} failed to parse from hex."))
    };
    pairs.iter().map(|&[high, low]| Ok((digit(high)? * 16 + digit(low)?) as u8)).collect()
}

pub(crate) fn decode_uuid(text: &str) -> Option<Vec<u8>> {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]).then(|| decode_hex(&text.replace('-', "")).ok())?
}
