//! What searches and scans do to plain byte strings.

use std::cmp::Ordering;

/// Orders keys. Most differ in their first eight bytes, which spares the call to `memcmp`.
#[inline]
pub(crate) fn compare(a: &[u8], b: &[u8]) -> Ordering {
    if let (Some(a), Some(b)) = (a.first_chunk::<8>(), b.first_chunk::<8>())
        && a != b
    {
        return u64::from_be_bytes(*a).cmp(&u64::from_be_bytes(*b));
    }
    a.cmp(b)
}

/// How many bytes two keys start with alike.
#[inline]
pub(crate) fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    let mut shared = 0;
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks().0) {
        let difference = u64::from_be_bytes(*a) ^ u64::from_be_bytes(*b);
        if difference != 0 {
            return shared + difference.leading_zeros() as usize / 8;
        }
        shared += 8;
    }
    shared + a[shared..].iter().zip(&b[shared..]).take_while(|(a, b)| a == b).count()
}

/// Reads a byte of each cache line. These loads overlap, whereas a reader's would each wait for the last.
#[inline]
pub(crate) fn warm(bytes: &[u8]) {
    std::hint::black_box(bytes.iter().step_by(64).fold(0, |sum, byte| sum ^ byte));
}
