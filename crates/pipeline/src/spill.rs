//! Rows that do not fit in memory. They go to files without names, which vanish with the query or
//! the process.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::{Buf, BufMut, Bytes};
use pulkdb_value::{Charge, Code, Document, Error, Meta, Result, Row, error};

use crate::{Cursor, Run, cursors};

const WRITE_BUFFER: usize = 256 * 1024;

/// How much one stage may hold, and whether it may use the disk beyond that.
#[derive(Clone, Copy)]
pub struct Memory {
    pub limit: usize,
    pub allow_disk_use: bool,
}

impl Default for Memory {
    fn default() -> Self {
        Self { limit: 100 * 1024 * 1024, allow_disk_use: true }
    }
}

impl Memory {
    /// What a stage holds before it spills, or else fails.
    pub(crate) fn room(self, run: Run) -> usize {
        if self.allow_disk_use { self.limit.min(run.source.working_memory()) } else { self.limit }
    }
}

/// About what a row costs to hold.
#[inline]
pub(crate) fn footprint(row: &Row) -> usize {
    row.document.size() + size_of::<Row>()
}

/// A temporary file that is written once and then read at any place, from any thread.
pub(crate) struct SpillFile {
    file: Mutex<File>,
    pending: Vec<u8>,
    written: u64,
}

fn failure(cause: io::Error) -> Error {
    let code =
        if cause.kind() == io::ErrorKind::StorageFull { Code::OutOfDiskSpace } else { Code::InternalError };
    error!(code, "cannot use a temporary file for a large query: {cause}")
}

impl SpillFile {
    pub fn create(run: Run) -> Result<Self> {
        let file =
            run.cx.blocking(|| tempfile::tempfile_in(run.source.spill_directory())).map_err(failure)?;
        Ok(Self { file: Mutex::new(file), pending: Vec::new(), written: 0 })
    }

    /// Where the next entry will start.
    pub fn end(&self) -> u64 {
        self.written + self.pending.len() as u64
    }

    /// Adds an entry that [`take_entry`] reads back.
    pub fn append(&mut self, key: &[u8], row: &Row) -> Result<()> {
        let meta = row.meta.iter().flat_map(|all| all.iter());
        let meta: Document = meta.map(|(kind, value)| ((*kind as u8).to_string(), value)).collect();
        for part in [key, row.document.as_bytes(), meta.as_bytes()] {
            self.pending.put_u64(part.len() as u64);
            self.pending.put_slice(part);
        }
        self.pending.put_u64(row.record);
        if self.pending.len() >= WRITE_BUFFER { self.flush() } else { Ok(()) }
    }

    /// Must come between appending and reading.
    pub fn flush(&mut self) -> Result<()> {
        let file = self.file.get_mut().unwrap_or_else(PoisonError::into_inner);
        file.write_all(&self.pending).map_err(failure)?;
        self.written = self.end();
        self.pending.clear();
        Ok(())
    }

    pub fn read(&self, start: u64, end: u64) -> Result<Bytes> {
        let mut bytes = vec![0; (end - start) as usize];
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut bytes)).map_err(failure)?;
        Ok(bytes.into())
    }
}

/// Splits a key and its row off the front of what [`SpillFile::read`] returned.
pub(crate) fn take_entry(bytes: &mut Bytes) -> (Bytes, Row) {
    let [key, document, meta] = [(); 3].map(|()| {
        let size = bytes.get_u64() as usize;
        bytes.split_to(size)
    });
    let mut row = Row { document: Document::from_stored(document), record: bytes.get_u64(), meta: None };
    for (name, value) in Document::from_stored(meta).iter() {
        if let Some(&kind) = Meta::ALL.iter().find(|kind| name.parse() == Ok(**kind as u8)) {
            row.set_meta(kind, value);
        }
    }
    (key, row)
}

/// Rows that are read more than once. They go to a file past the memory limit, or once the command holds much.
pub(crate) struct RowStore {
    rows: Vec<Row>,
    memory: Memory,
    held: usize,
    charge: Charge,
    /// The later rows, and where each of them starts.
    overflow: Option<(SpillFile, Vec<u64>)>,
}

impl RowStore {
    pub fn new(memory: Memory) -> Self {
        Self { rows: Vec::new(), memory, held: 0, charge: Charge::default(), overflow: None }
    }

    pub fn len(&self) -> usize {
        self.rows.len() + self.overflow.as_ref().map_or(0, |(_, starts)| starts.len())
    }

    pub fn push(&mut self, row: Row, run: Run) -> Result<()> {
        self.held += footprint(&row);
        let (file, starts) = match &mut self.overflow {
            Some(overflow) => overflow,
            none if self.held > self.memory.room(run) || self.charge.is_under_pressure() => {
                none.insert((SpillFile::create(run)?, Vec::new()))
            }
            None => {
                self.charge.set(self.held)?;
                self.rows.push(row.kept());
                return Ok(());
            }
        };
        starts.push(file.end());
        file.append(&[], &row)
    }

    /// Must come between pushing and reading.
    pub fn flush(&mut self) -> Result<()> {
        self.overflow.as_mut().map_or(Ok(()), |(file, _)| file.flush())
    }

    pub fn get(&self, place: usize) -> Result<Row> {
        match (&self.overflow, place.checked_sub(self.rows.len())) {
            (Some((file, starts)), Some(at)) => {
                let end = starts.get(at + 1).copied().unwrap_or(file.end());
                Ok(take_entry(&mut file.read(starts[at], end)?).1)
            }
            _ => Ok(self.rows[place].clone()),
        }
    }

    /// All the rows, once the last has been pushed.
    pub fn into_cursor(mut self) -> Result<Box<dyn Cursor>> {
        self.flush()?;
        let count = self.len();
        Ok(Arc::new(self).cursor(0..count))
    }

    /// The rows at these places.
    pub fn cursor(
        self: &Arc<Self>,
        mut places: impl Iterator<Item = usize> + Send + 'static,
    ) -> Box<dyn Cursor> {
        let store = self.clone();
        cursors::produce(move |_| places.next().map(|place| store.get(place)).transpose())
    }
}
