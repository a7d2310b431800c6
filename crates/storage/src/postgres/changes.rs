//! The rows of the change log.

use bytes::Bytes;

use super::connection::{Connection, Outcome, step};
use super::layout;
use super::log::{Mark, Stop};
use crate::transaction::Recorded;
use crate::{Change, Error, Position, Result};

/// About how much one call reads.
const READ_BYTES: i64 = 8 << 20;

const READ: &str = "
    SELECT part, data FROM changes WHERE (number, ordinal) >= ($1, $2) AND (number, ordinal) <= ($3, $4)
    ORDER BY number, ordinal, part";

/// The note, then a byte and the value if there is one.
pub fn encode(change: &Recorded) -> Vec<u8> {
    let mut data = layout::join(&change.note, &[]);
    if let Some(value) = &change.value {
        data.push(1);
        data.extend_from_slice(value);
    }
    data
}

fn decode(position: Position, data: Vec<u8>) -> Result<Change> {
    let (note, rest) = layout::split(Bytes::from(data))?;
    Ok(Change { position, note, value: (!rest.is_empty()).then(|| rest.slice(1..)) })
}

/// The first changes past `after`, up to the commit numbered `head`.
pub fn read(connection: &mut Connection, after: Position, limit: usize, head: i64) -> Outcome<Vec<Change>> {
    let wanted = locate(connection, after, limit, head)?;
    let Some((first, last)) = wanted.first().zip(wanted.last()) else { return Ok(Vec::new()) };
    let mut found: Vec<Vec<u8>> = Vec::new();
    for row in connection.query(step!(READ, first.number, first.ordinal, last.number, last.ordinal))? {
        match found.last_mut().filter(|_| row.get::<_, i64>(0) > 0) {
            Some(data) => data.extend_from_slice(row.get(1)),
            None => found.push(row.get(1)),
        }
    }
    if found.len() < wanted.len() {
        return Err(Error::HistoryLost.into());
    }
    Ok(wanted.iter().zip(found).map(|(place, data)| decode(place.position, data)).collect::<Result<_>>()?)
}

struct Place {
    number: i64,
    ordinal: i64,
    position: Position,
}

fn locate(connection: &mut Connection, after: Position, limit: usize, head: i64) -> Outcome<Vec<Place>> {
    let (mut places, mut stop) = (Vec::new(), Stop::Trimmed);
    let mut mark = Mark::default();
    while places.is_empty() && matches!(stop, Stop::More | Stop::Trimmed) {
        if stop == Stop::Trimmed {
            let start;
            (start, mark) = Mark::find(connection, after)?;
            if after < start.last_change {
                return Err(Error::HistoryLost.into());
            }
        }
        let (rows, mut before, mut bytes) = (connection.query(mark.commits_after())?, mark.bytes, 0);
        stop = mark.follow(&rows, |commit, changes| {
            let average = (commit.bytes - std::mem::replace(&mut before, commit.bytes)) / changes.max(1);
            let own = (0..).zip(commit.position.of_changes(changes as usize));
            for (ordinal, position) in own.filter(|(_, position)| *position > after) {
                if places.len() == limit || bytes > READ_BYTES || commit.number > head {
                    break;
                }
                bytes += average;
                places.push(Place { number: commit.number, ordinal, position });
            }
        });
    }
    Ok(places)
}
