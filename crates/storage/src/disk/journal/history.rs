//! Reading the journal as the change log.

use std::sync::Arc;

use super::segment::{self, Mark, Records};
use super::{Journal, record};
use crate::{Change, Error, Position, Result};

/// A read stops once it holds this many bytes of commits.
const MAX_READ_BYTES: u64 = 16 << 20;

/// A segment opened for reading.
struct Reading {
    base: Position,
    records: Records,
    /// The position of its last commit.
    last: Position,
}

impl Journal {
    /// The first changes past `after`, at most `limit` of them, among the commits up to `visible`.
    pub fn changes(&self, mut after: Position, visible: Position, limit: usize) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        let unfinished = self.unfinished.lock().clone();
        if let [first, .., last] = &unfinished[..]
            && (first.position..last.position).contains(&after)
        {
            self.take(unfinished, after, limit, &mut changes);
            return Ok(changes);
        }
        let mut bytes = 0;
        while let Some(Reading { base, mut records, last }) = self.read_from(after)? {
            let mut passed = Vec::new();
            while records.mark.after < last {
                let header = records.header()?.ok_or_else(|| records.damage())?;
                if header.position <= after {
                    records.skip(&header)?;
                    passed.push(records.mark);
                    continue;
                }
                self.note(base, &mut passed);
                if header.position > visible || changes.len() >= limit || bytes >= MAX_READ_BYTES {
                    return Ok(changes);
                }
                let body = records.body(&header)?;
                let found = body.and_then(|body| record::changes(&body.into(), header.position));
                let found = found.ok_or_else(|| records.damage())?;
                if !found.is_empty() {
                    bytes += header.body_len;
                    self.take(found.into(), after, limit, &mut changes);
                }
                passed.push(records.mark);
            }
            after = last;
        }
        Ok(changes)
    }

    /// Adds the wanted changes of one commit, and remembers the commit if some are left over.
    fn take(&self, commit: Arc<[Change]>, after: Position, limit: usize, changes: &mut Vec<Change>) {
        let wanted = &commit[commit.partition_point(|change| change.position <= after)..];
        let room = limit - changes.len();
        changes.extend(wanted.iter().take(room).cloned());
        let mut unfinished = self.unfinished.lock();
        if wanted.len() > room {
            *unfinished = commit;
        } else if Arc::ptr_eq(&unfinished, &commit) {
            *unfinished = Arc::default();
        }
    }

    /// Opens the segment with the first commit past `after`, if there is such a commit.
    fn read_from(&self, after: Position) -> Result<Option<Reading>> {
        // The file is opened under the lock, before a checkpoint can delete it.
        let tail = self.tail.lock();
        if after < tail.start() {
            return Err(Error::HistoryLost);
        }
        if after >= tail.last {
            return Ok(None);
        }
        let next = tail.segments.partition_point(|segment| segment.base <= after);
        let segment = &tail.segments[next - 1];
        let records =
            Records::open(segment::path(&self.path, segment.base), segment.mark_before(after), segment.len)?;
        let last = tail.segments.get(next).map_or(tail.last, |next| next.base);
        Ok(Some(Reading { base: segment.base, records, last }))
    }

    fn note(&self, base: Position, marks: &mut Vec<Mark>) {
        let mut tail = self.tail.lock();
        if let Ok(at) = tail.segments.binary_search_by_key(&base, |segment| segment.base) {
            marks.drain(..).for_each(|mark| tail.segments[at].note(mark));
        }
    }

    /// Reads every record, adds what is wrong to `problems`, and returns how many are sound.
    pub fn verify(&self, problems: &mut Vec<Error>) -> u64 {
        let bases: Vec<_> = self.tail.lock().segments.iter().map(|segment| segment.base).collect();
        let mut sound = 0;
        let mut verify = |base| {
            let Some(Reading { mut records, last, .. }) = self.read_from(base)? else { return Ok(()) };
            while records.mark.after < last {
                let header = records.header()?.ok_or_else(|| records.damage())?;
                records
                    .body(&header)?
                    .and_then(|body| record::commit(&body))
                    .ok_or_else(|| records.damage())?;
                sound += 1;
            }
            Ok(())
        };
        problems.extend(bases.into_iter().filter_map(|base| verify(base).err()));
        sound
    }
}
