//! The variable-length integers and byte strings that every file is made of.

pub(super) fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Zigzag keeps small negative numbers short.
pub(super) fn put_signed(out: &mut Vec<u8>, number: i64) {
    put_number(out, ((number << 1) ^ (number >> 63)) as u64);
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Appends the checksum of `out`. The same `salt` is needed to [`unseal`] it, so bytes that turn up in
/// the wrong place are refused too.
pub(super) fn seal(out: &mut Vec<u8>, salt: u64) {
    let checksum = checksum(out, salt);
    out.extend_from_slice(&checksum);
}

pub(super) fn unseal(bytes: &[u8], salt: u64) -> Option<&[u8]> {
    let (body, expected) = bytes.split_last_chunk()?;
    (checksum(body, salt) == *expected).then_some(body)
}

pub(super) fn checksum(bytes: &[u8], salt: u64) -> [u8; 4] {
    checksum_of([bytes].into_iter(), salt)
}

pub(super) fn checksum_of<'a>(pieces: impl Iterator<Item = &'a [u8]>, salt: u64) -> [u8; 4] {
    pieces.fold(crc32c::crc32c(&salt.to_le_bytes()), crc32c::crc32c_append).to_le_bytes()
}

/// Reads from the front of a slice. Each method returns `None` if the bytes run out or make no sense.
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    pub fn signed(&mut self) -> Option<i64> {
        self.number().map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
    }

    #[inline]
    pub fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        self.take(len)
    }

    /// A count, then that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }
}
