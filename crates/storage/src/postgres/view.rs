//! A snapshot: the number of a commit. It holds no connection, and outlives any.

use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_postgres::Row;

use super::connection::{Step, step};
use super::log::Pin;
use super::{Shared, layout};
use crate::{Direction, Error, KeyRange, Position, Result, Snapshot, Space, Totals, Visit};

const FIRST_PAGE: usize = 33;
const FIRST_WIDTH: usize = 128;
const MAX_PAGE: usize = 8192;
const PAGE_BYTES: usize = 4 << 20;
const CACHED_KEYS: usize = 4096;
const CACHED_VALUE_BYTES: usize = 16 << 10;

/// The commit at which space `$1` was last emptied, as snapshot `$2` sees it.
macro_rules! emptied {
    () => {
        "(SELECT coalesce(max(number), 0) FROM drops WHERE space = $1 AND number <= $2)"
    };
}

macro_rules! visible {
    () => {
        concat!(
            " FROM entries WHERE space = $1 AND until > $2 AND since <= $2 AND value IS NOT NULL AND since >= ",
            emptied!()
        )
    };
}

/// Adds a row that starts with -1 if what the snapshot needs may have been swept.
macro_rules! checked {
    ($($query:expr),*) => {
        concat!("(", $($query),*, ") UNION ALL SELECT -1, NULL, NULL FROM meta WHERE one = 1 AND horizon > $2")
    };
}

const GET: &str = checked!(
    "SELECT found.parts, wanted.key, found.value FROM unnest($3::bytea[]) AS wanted (key), LATERAL (SELECT parts, value",
    visible!(),
    " AND key = wanted.key ORDER BY until LIMIT 1) AS found"
);
const FORWARD: &str =
    checked!("SELECT parts, key, value", visible!(), " AND key >= $3 AND key < $4 ORDER BY key LIMIT $5");
const BACKWARD: &str = checked!(
    "SELECT parts, key, value",
    visible!(),
    " AND key >= $3 AND key < $4 ORDER BY key DESC LIMIT $5"
);
/// The first rows of many ranges. The number of the range takes the high half of the first column.
const RANGES: &str = checked!(
    "SELECT nth * 4294967296 + parts, key, value
     FROM unnest($3::bytea[], $4::bytea[]) WITH ORDINALITY AS wanted (low, high, nth), LATERAL (SELECT parts, key, value",
    visible!(),
    " AND key >= low AND key < high ORDER BY key LIMIT $5) AS found"
);
const TOTALS: &str = checked!(
    "SELECT 0::bigint, coalesce(sum(entries), 0)::bigint, coalesce(sum(bytes), 0)::bigint
     FROM totals WHERE space = $1 AND number <= $2 AND number >= ",
    emptied!()
);
const USAGE: &str =
    checked!("SELECT 0::bigint, count(*), coalesce(sum(length(key) + length(value)), 0)::bigint", visible!());

type Values = HashMap<Vec<u8>, Option<Bytes>>;

type RowRange = (Space, (Vec<u8>, Vec<u8>));

/// For each tracked space, values that hold while its epoch and its last write are these.
pub type Cache = Mutex<HashMap<Space, ((u64, i64), Values)>>;

pub struct View {
    shared: Arc<Shared>,
    pub pin: Pin,
    /// What the last [`Snapshot::prefetch`] of each space read.
    prefetched: Mutex<HashMap<Space, Values>>,
    /// The first pages of the ranges of the last [`Snapshot::prefetch_ranges`], until they are scanned.
    pages: Mutex<HashMap<RowRange, Vec<Row>>>,
    /// How many keys [`Snapshot::get_many`] asks for, judging by the values that it last read.
    width: AtomicUsize,
}

impl View {
    pub fn latest(shared: &Arc<Shared>) -> Result<Self> {
        shared.pool.run(|connection| shared.log.refresh(connection))?;
        Ok(Self::new(shared, shared.log.pin(None)))
    }

    pub fn new(shared: &Arc<Shared>, pin: Pin) -> Self {
        Self {
            shared: shared.clone(),
            pin,
            prefetched: Mutex::default(),
            pages: Mutex::default(),
            width: FIRST_WIDTH.into(),
        }
    }

    /// Reads the whole space, unless its totals tell.
    pub fn usage(&self, space: Space) -> Result<u64> {
        let counted = self.totals(space)?.bytes;
        Ok(if counted > 0 { counted } else { self.sums(USAGE, space)?.bytes } as u64)
    }

    fn query(&self, step: Step) -> Result<Vec<Row>> {
        let rows = self.shared.pool.query(step)?;
        if rows.iter().any(|row| row.get::<_, i64>(0) < 0) { Err(Error::SnapshotExpired) } else { Ok(rows) }
    }

    fn sums(&self, sql: &'static str, space: Space) -> Result<Totals> {
        let rows = self.query(step!(sql, space as i64, self.pin.mark.number))?;
        Ok(Totals { entries: rows[0].get(1), bytes: rows[0].get(2) })
    }

    fn rows_of(&self, space: Space, row_keys: &[Vec<u8>]) -> Result<Vec<Row>> {
        self.query(step!(GET, space as i64, self.pin.mark.number, row_keys))
    }

    /// The key and value of a row, with the further parts that it may have.
    fn entry(&self, space: Space, row: &Row) -> Result<(Vec<u8>, Bytes)> {
        let (parts, mut payload): (i64, Vec<u8>) = (row.get::<_, i64>(0) & 0xFFFF_FFFF, row.get(2));
        if parts > 0 {
            let keys: Vec<_> = (1..=parts).map(|part| layout::part_key(row_key(row), part)).collect();
            let mut rows = self.rows_of(space, &keys)?;
            if rows.len() != keys.len() {
                return Err(Error::Corrupt(format!("a value of space {space} lacks a part in PostgreSQL")));
            }
            rows.sort_by(|one, other| row_key(one).cmp(row_key(other)));
            rows.iter().for_each(|row| payload.extend_from_slice(row.get(2)));
        }
        layout::entry(row_key(row), payload.into())
    }

    fn fetch(&self, space: Space, keys: &[&[u8]]) -> Result<Values> {
        let mut values: Values = keys.iter().map(|key| (key.to_vec(), None)).collect();
        let row_keys: Vec<_> = values.keys().map(|key| layout::row_key(key)).collect();
        for batch in row_keys.chunks(MAX_PAGE) {
            for row in self.rows_of(space, batch)? {
                let (key, value) = self.entry(space, &row)?;
                values.insert(key, Some(value));
            }
        }
        Ok(values)
    }

    fn get_tracked(&self, space: Space, key: &[u8], version: (u64, i64)) -> Result<Option<Bytes>> {
        let cache = self.shared.cache.lock();
        if let Some(value) = cache.get(&space).filter(|it| it.0 == version).and_then(|it| it.1.get(key)) {
            return Ok(value.clone());
        }
        drop(cache);
        let value = self.get_many(space, &[key])?.pop().flatten();
        let mut cache = self.shared.cache.lock();
        let (cached, values) = cache.entry(space).or_default();
        if *cached < version || values.len() >= CACHED_KEYS {
            (*cached, *values) = (version, Values::default());
        }
        if *cached == version && value.as_ref().is_none_or(|value| value.len() <= CACHED_VALUE_BYTES) {
            values.insert(key.to_vec(), value.clone());
        }
        Ok(value)
    }
}

fn row_key(row: &Row) -> &[u8] {
    row.get(1)
}

impl Snapshot for View {
    fn position(&self) -> Position {
        self.pin.mark.position
    }

    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Bytes>> {
        if let Some(value) = self.prefetched.lock().get(&space).and_then(|values| values.get(key)) {
            return Ok(value.clone());
        }
        match usize::try_from(space).ok().and_then(|space| self.pin.mark.written.get(space)) {
            Some(&written) => self.get_tracked(space, key, (self.pin.epoch, written)),
            None => Ok(self.get_many(space, &[key])?.pop().flatten()),
        }
    }

    fn get_many(&self, space: Space, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>> {
        let row_keys =
            Vec::from_iter(keys.iter().take(self.width.load(Relaxed)).map(|key| layout::row_key(key)));
        let rows = self.rows_of(space, &row_keys)?;
        let rows = HashMap::from_iter(rows.iter().map(|row| (row_key(row), row)));
        let (mut values, mut bytes) = (Vec::new(), 1);
        while let Some(key) = row_keys.get(values.len()).filter(|_| bytes < PAGE_BYTES) {
            let value =
                rows.get(&key[..]).map(|row| self.entry(space, row)).transpose()?.map(|entry| entry.1);
            bytes += value.as_ref().map_or(0, Bytes::len);
            values.push(value);
        }
        if keys.len() > 1 {
            self.width.store((PAGE_BYTES * values.len() / bytes).clamp(1, MAX_PAGE), Relaxed);
        }
        Ok(values)
    }

    fn prefetch(&self, space: Space, keys: &[&[u8]]) -> Result<()> {
        let values = self.fetch(space, keys)?;
        self.prefetched.lock().insert(space, values);
        Ok(())
    }

    fn prefetch_ranges(&self, space: Space, ranges: &[KeyRange]) -> Result<()> {
        let (starts, ends): (Vec<_>, Vec<_>) = ranges.iter().copied().map(layout::row_range).unzip();
        let mut pages = vec![Vec::new(); ranges.len()];
        for row in
            self.query(step!(RANGES, space as i64, self.pin.mark.number, &starts, &ends, FIRST_PAGE as i64))?
        {
            pages[(row.get::<_, i64>(0) >> 32) as usize - 1].push(row);
        }
        *self.pages.lock() = starts.into_iter().zip(ends).map(|range| (space, range)).zip(pages).collect();
        Ok(())
    }

    fn scan(&self, space: Space, range: KeyRange, direction: Direction, visit: &mut Visit) -> Result<()> {
        let forward = direction == Direction::Forward;
        let order = |one: &[u8], other: &[u8]| if forward { one.cmp(other) } else { other.cmp(one) };
        let mut emit = |entries: &mut Vec<(Vec<u8>, Bytes)>| {
            entries.sort_by(|one, other| order(&one.0, &other.0));
            entries
                .drain(..)
                .all(|(key, value)| !RangeBounds::<[u8]>::contains(&range, &key[..]) || visit(&key, value))
        };
        let ((mut start, mut end), mut limit) = (layout::row_range(range), FIRST_PAGE);
        // Long keys with one prefix come in the order of their digests, so they wait for the last of them.
        let (mut waiting, mut group) = (Vec::new(), None::<Vec<u8>>);
        let page = self.pages.lock().remove(&(space, (start.clone(), end.clone())));
        let mut page = page.filter(|rows| forward || rows.len() < FIRST_PAGE);
        while start < end {
            let sql = if forward { FORWARD } else { BACKWARD };
            let read =
                || self.query(step!(sql, space as i64, self.pin.mark.number, &start, &end, limit as i64));
            let mut rows = page.take().map_or_else(read, Ok)?;
            rows.sort_by(|one, other| order(row_key(one), row_key(other)));
            for row in &rows {
                let own = layout::group(row_key(row));
                if own != group.as_deref() && !emit(&mut waiting) {
                    return Ok(());
                }
                group = own.map(<[u8]>::to_vec);
                waiting.push(self.entry(space, row)?);
                if own.is_none() && !emit(&mut waiting) {
                    return Ok(());
                }
            }
            match rows.get(limit - 1).map(row_key) {
                None => break,
                Some(last) if forward => start = [last, &[0]].concat(),
                Some(last) => end = last.to_vec(),
            }
            let bytes: usize = rows.iter().map(|row| row.get::<_, &[u8]>(2).len() + 1).sum();
            limit = (limit * 8).min(PAGE_BYTES / bytes.div_ceil(limit)).clamp(1, MAX_PAGE);
        }
        emit(&mut waiting);
        Ok(())
    }

    fn totals(&self, space: Space) -> Result<Totals> {
        self.sums(TOTALS, space)
    }
}
