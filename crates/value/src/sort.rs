//! Sorts that stop when the thread's operation does.
//!
//! The standard sorts cannot be left early, so they get a long slice in pieces, and the pieces are merged here.

use std::cmp::Ordering;

use crate::{Context, Result};

/// Sorts stably, for comparisons that may be slow, as they are under a collation. After an error the items are
/// of no use.
#[inline]
pub fn stable<T: Clone>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) -> Result<()> {
    in_pieces(items, 1 << 14, &|piece| piece.sort_by(&compare), &compare)
}

/// Like [`stable`], for quick comparisons without ties. Its pieces are large, since merging them would show.
#[inline]
pub fn unstable<T: Clone>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) -> Result<()> {
    in_pieces(items, 1 << 19, &|piece| piece.sort_unstable_by(&compare), &compare)
}

fn in_pieces<T: Clone>(
    items: &mut [T],
    piece: usize,
    sort: &impl Fn(&mut [T]),
    compare: &impl Fn(&T, &T) -> Ordering,
) -> Result<()> {
    if items.len() <= piece {
        sort(items);
        return Ok(());
    }
    let middle = items.len() / 2;
    for half in <[_; 2]>::from(items.split_at_mut(middle)) {
        Context::with_current(Context::check_now)?;
        in_pieces(half, piece, sort, compare)?;
    }
    if compare(&items[middle], &items[middle - 1]).is_ge() {
        return Ok(());
    }
    let (mut filled, mut later) = (0, middle);
    let first_half = items[..middle].to_vec();
    for earlier in first_half {
        Context::check_current()?;
        while items.get(later).is_some_and(|later| compare(later, &earlier).is_lt()) {
            Context::check_current()?;
            items.swap(filled, later);
            (filled, later) = (filled + 1, later + 1);
        }
        items[filled] = earlier;
        filled += 1;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::sync::Arc;

    use super::*;
    use crate::{Code, KillSwitch};

    #[test]
    fn merged_pieces_are_in_stable_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..200 {
            let mut items = Vec::from_iter((0..length).map(|place| (random.u8(..20), place)));
            let mut expected = items.clone();
            expected.sort();
            in_pieces(&mut items, 4, &|piece| piece.sort_by_key(|item| item.0), &|a, b| a.0.cmp(&b.0))
                .unwrap();
            assert_eq!(items, expected);
        }
    }

    #[test]
    fn a_kill_is_noticed_within_a_piece() {
        let mut random = fastrand::Rng::with_seed(1);
        let items = Vec::from_iter((0..10_000).map(|_| random.u32(..)));
        // In the first piece, and in the last merge.
        for killed_at in [1, 118_000] {
            let (kill, comparisons) = (Arc::new(KillSwitch::default()), Cell::new(0));
            let _current = Context::new(Some(kill.clone()), || {}).enter();
            let compare = |a: &u32, b: &u32| {
                comparisons.update(|count| count + 1);
                if comparisons.get() == killed_at {
                    kill.kill(Code::Interrupted);
                }
                a.cmp(b)
            };
            let outcome = in_pieces(&mut items.clone(), 16, &|piece| piece.sort_by(compare), &compare);
            assert_eq!(outcome.unwrap_err().code(), Code::Interrupted);
            assert!(comparisons.get() < killed_at + 200);
        }
    }
}
