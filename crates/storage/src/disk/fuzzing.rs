//! The decoders without the checksums that guard them, for fuzzing.

use bytes::Bytes;

use super::journal::record;
use super::manifest::Manifest;
use super::pages::format;
use crate::tree::{Leaf, Value};
use crate::{Options, Position, Transaction};

/// Reads `bytes` as a page, as a commit and as a manifest, and says which of them it could be.
pub fn decode_unchecked(bytes: &[u8]) -> [bool; 3] {
    let page = format::parse(bytes).inspect(|page| _ = page.search(page.key(page.len() / 2)));
    let commit = record::commit(bytes).and(record::changes(&Bytes::copy_from_slice(bytes), Position(1)));
    [page.is_some(), commit.is_some(), Manifest::decode(bytes).is_some()]
}

/// A page, a commit and a manifest.
pub fn encoded_samples() -> [Vec<u8>; 3] {
    let mut page = Leaf::default();
    let mut txn = Transaction::new(crate::memory(Options::default()).snapshot().expect("memory cannot fail"));
    for n in 0..12u8 {
        page.push(&[1, 2, n], Value::Borrowed(&[n; 5]));
        txn.put_recorded((n % 3).into(), &[n], vec![n; 4 * usize::from(n)].into(), "note".into());
    }
    [
        format::encode(&page),
        record::Record::new(&txn).pieces_from(record::HEADER_LEN).flatten().copied().collect(),
        Manifest { garbage: vec![1..9, 300..400], ..Manifest::default() }.encode(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mangled_input_is_refused_without_a_panic() {
        let mut rng = fastrand::Rng::with_seed(0);
        for (kind, sample) in encoded_samples().iter().enumerate() {
            assert!(decode_unchecked(sample)[kind]);
            let refused = (0..5000).filter(|_| {
                let mut bytes = sample.clone();
                let at = rng.usize(..bytes.len());
                match rng.u8(..3) {
                    0 => bytes[at] = rng.u8(..),
                    1 => bytes.truncate(at),
                    _ => drop(bytes.splice(at..at, vec![0xFF; rng.usize(1..10)])),
                }
                !decode_unchecked(&bytes)[kind]
            });
            assert!(refused.count() > 1000);
        }
    }
}
