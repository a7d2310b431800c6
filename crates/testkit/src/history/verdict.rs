//! What must hold of a history.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use pulkdb_value::{Document, Value, doc};

use super::clients::{Session, number};
use super::{ACCOUNTS, COUNTERS, Fact, Operation};
use crate::Result;

/// The change stream must show each increment once, and each counter's in order. That is then the one order
/// of writes. Every operation must have a place in it that agrees with when it started and ended.
pub fn check_counters(operations: &[Operation], events: &[(i32, i32)]) -> Result<()> {
    // The places that a counter's value can be read at. Increments take the even ones.
    let mut spans: HashMap<_, _> = (0..COUNTERS).map(|counter| ((counter, 0), (0, usize::MAX))).collect();
    for (place, &(counter, value)) in (2..).step_by(2).zip(events) {
        match spans.get_mut(&(counter, value - 1)) {
            Some((_, last)) if *last == usize::MAX => *last = place - 1,
            _ => {
                return Err(format!("the change stream has {value} for counter {counter} out of turn").into());
            }
        }
        spans.insert((counter, value), (place, usize::MAX));
    }
    let (mut placed, mut increments) = (Vec::new(), BTreeSet::new());
    for operation in operations {
        let (Fact::Incremented { counter, value } | Fact::Read { counter, value }) = operation.fact else {
            continue;
        };
        let &(first, last) =
            spans.get(&(counter, value)).ok_or_else(|| format!("no event explains {operation:?}"))?;
        match operation.fact {
            Fact::Read { .. } => placed.push((operation, first + 1, last)),
            _ if increments.insert(first) => placed.push((operation, first, first)),
            _ => return Err(format!("two clients were told {operation:?}").into()),
        }
    }
    if increments.len() != events.len() {
        return Err(format!("{} increments made {} events", increments.len(), events.len()).into());
    }
    // Each operation takes the earliest place that it can, given those that ended before it started.
    placed.sort_by_key(|(operation, ..)| operation.start);
    let mut taken: Vec<(Instant, usize)> = Vec::new();
    for (operation, first, last) in placed {
        let earlier = taken.iter().filter(|(end, _)| *end < operation.start);
        let place = earlier.map(|(_, place)| *place).fold(first, usize::max);
        if place > last {
            return Err(format!("{operation:?} is behind an operation that had ended before it").into());
        }
        taken.push((operation.end, place));
    }
    Ok(())
}

/// What is stored must be exactly what the clients were told they had written.
pub fn check_contents(operations: &[Operation], session: &mut Session) -> Result<()> {
    let (mut counters, mut accounts) = (vec![0; COUNTERS as usize], vec![0; ACCOUNTS as usize]);
    let (mut ledger, mut claims, mut won_keys, mut keys) =
        (Vec::new(), Vec::new(), Vec::new(), BTreeSet::new());
    for operation in operations {
        match operation.fact {
            Fact::Incremented { counter, .. } => counters[counter as usize] += 1,
            Fact::Read { .. } => {}
            Fact::Transferred { id, from, to } => {
                accounts[from as usize] -= 1;
                accounts[to as usize] += 1;
                ledger.push(id);
            }
            Fact::Claimed { key, id, won } => {
                keys.insert(key);
                claims.extend(won.then_some(id));
                won_keys.extend(won.then_some(key));
            }
        }
    }
    won_keys.sort_unstable();
    if !won_keys.iter().eq(&keys) {
        return Err(format!("not every unique key had one winner: {won_keys:?}").into());
    }
    for (collection, expected) in [("counters", counters), ("accounts", accounts)] {
        let stored: Vec<_> =
            session.find(collection, doc! {})?.iter().map(|it| number(it, "n")).collect::<Result<_>>()?;
        if stored != expected {
            return Err(format!("the {collection} hold {stored:?}, not {expected:?}").into());
        }
    }
    for (collection, expected) in [("ledger", ledger), ("claims", claims)] {
        let id = |document: &Document| Value::as_exact_i64(&document.get("_id"));
        let stored: BTreeSet<_> = session.find(collection, doc! {})?.iter().filter_map(id).collect();
        let differing = Vec::from_iter(stored.symmetric_difference(&BTreeSet::from_iter(expected)).copied());
        if !differing.is_empty() {
            return Err(format!("{collection} has lost or gained {differing:?}").into());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn anomalies_are_found() {
        let now = Instant::now();
        let during = |fact, start, end| Operation {
            fact,
            start: now + Duration::from_secs(start),
            end: now + Duration::from_secs(end),
        };
        let first = during(Fact::Incremented { counter: 0, value: 1 }, 0, 2);
        let old_read = |start| during(Fact::Read { counter: 0, value: 0 }, start, 9);
        let later = during(Fact::Incremented { counter: 1, value: 1 }, 3, 4);
        assert!(check_counters(&[first, old_read(1), later], &[(0, 1), (1, 1)]).is_ok());
        assert!(check_counters(&[first, old_read(3)], &[(0, 1)]).is_err(), "a stale read");
        assert!(check_counters(&[first, first], &[(0, 1)]).is_err(), "a lost update");
        assert!(check_counters(&[first], &[(0, 1), (0, 2)]).is_err(), "a write applied twice");
        assert!(check_counters(&[first, later], &[(0, 1)]).is_err(), "a skipped event");
        assert!(check_counters(&[first, later], &[(1, 1), (0, 1)]).is_err(), "events out of order");
    }
}
