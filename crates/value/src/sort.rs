//! Sorts that stop when the thread's operation does. After an error the items are in no particular order.
//!
//! The standard sorts can be left only by unwinding, which they are made to survive. So a comparison that learns
//! of an interruption unwinds as far as this module, without a panic's hook or message.

use std::cmp::Ordering;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::{Context, Error, Result};

/// Counting quick comparisons slows a sort by a third, so one within these bounds runs to its end.
const BRIEF_ITEMS: usize = 1 << 19;
const BRIEF_BYTES: usize = 16 << 20;

/// Sorts stably, for comparisons that may be slow, as they are under a collation.
#[inline]
pub fn stable<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) -> Result<()> {
    until_interrupted(|| {
        items.sort_by(|a, b| {
            Context::check_current().unwrap_or_else(leave);
            compare(a, b)
        })
    })
}

/// Like [`stable`], for comparisons of plain keys that take `bytes` in all.
#[inline]
pub fn by_keys<T>(items: &mut [T], bytes: usize, compare: impl Fn(&T, &T) -> Ordering) -> Result<()> {
    if items.len() > BRIEF_ITEMS || bytes > BRIEF_BYTES {
        return stable(items, compare);
    }
    items.sort_by(compare);
    Ok(())
}

/// Like [`by_keys`], for comparisons without ties.
#[inline]
pub fn by_distinct_keys<T>(
    items: &mut [T],
    bytes: usize,
    compare: impl Fn(&T, &T) -> Ordering,
) -> Result<()> {
    if items.len() <= BRIEF_ITEMS && bytes <= BRIEF_BYTES {
        items.sort_unstable_by(compare);
        return Ok(());
    }
    let mut comparisons = 0_u32;
    until_interrupted(|| {
        items.sort_unstable_by(|a, b| {
            comparisons = comparisons.wrapping_add(1);
            if comparisons.is_multiple_of(256) {
                Context::with_current(Context::check_now).unwrap_or_else(leave);
            }
            compare(a, b)
        })
    })
}

/// A program that is built not to unwind finishes its sort instead.
#[cold]
fn leave(interruption: Error) {
    if cfg!(panic = "unwind") {
        resume_unwind(Box::new(interruption));
    }
}

#[inline]
fn until_interrupted(sort: impl FnOnce()) -> Result<()> {
    catch_unwind(AssertUnwindSafe(sort))
        .map_err(|cause| *cause.downcast::<Error>().unwrap_or_else(|panic| resume_unwind(panic)))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::sync::Arc;

    use super::*;
    use crate::{Code, KillSwitch};

    type Sort = fn(&mut [u32], &dyn Fn(&u32, &u32) -> Ordering) -> Result<()>;

    #[test]
    fn a_kill_is_noticed_within_a_few_comparisons_and_loses_no_item() {
        let sorted = Vec::from_iter(0..10_000);
        let sorts: [Sort; _] = [
            |items, compare| stable(items, compare),
            |items, compare| by_keys(items, BRIEF_BYTES + 1, compare),
            |items, compare| by_distinct_keys(items, BRIEF_BYTES + 1, compare),
        ];
        for (sort, killed_at) in sorts.into_iter().flat_map(|sort| [(sort, 1), (sort, 100_000)]) {
            let (kill, comparisons) = (Arc::new(KillSwitch::default()), Cell::new(0));
            let _current = Context::new(Some(kill.clone()), || {}).enter();
            let mut items = sorted.clone();
            fastrand::Rng::with_seed(1).shuffle(&mut items);
            let outcome = sort(&mut items, &|a, b| {
                comparisons.update(|count| count + 1);
                if comparisons.get() == killed_at {
                    kill.kill(Code::Interrupted);
                }
                a.cmp(b)
            });
            assert_eq!(outcome.unwrap_err().code(), Code::Interrupted);
            assert!(comparisons.get() <= killed_at + 256);
            kill.reset();
            sort(&mut items, &u32::cmp).unwrap();
            assert_eq!(items, sorted);
        }
    }

    #[test]
    fn a_panic_is_not_taken_for_an_interruption() {
        assert!(catch_unwind(|| stable(&mut [2, 1], |_, _| panic!("in a comparison"))).is_err());
    }
}
