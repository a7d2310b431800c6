//! Rows that do not fit in memory. They go to files without names, which vanish with the query or
//! the process.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use bytes::{Buf, BufMut, Bytes};
use pulkdb_value::{Code, Document, Error, Meta, Reservation, Result, Row, error};

use crate::Run;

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

    /// For one of `parts` threads of a sort or a group.
    pub(crate) fn holding(self, run: Run, parts: usize) -> Holding {
        Holding { may_spill: self.allow_disk_use, ..Holding::spilling(self.room(run) / parts) }
    }
}

/// What a stage keeps in memory.
pub(crate) struct Holding {
    room: usize,
    may_spill: bool,
    reservation: Reservation,
}

impl Holding {
    pub fn spilling(room: usize) -> Self {
        Self { room, may_spill: true, reservation: Reservation::default() }
    }

    /// Whether this much passes its room or, if it may spill, its share of the server's memory.
    #[inline]
    pub fn is_full(&mut self, bytes: usize) -> Result<bool> {
        match self.may_spill {
            _ if bytes > self.room => {
                // Its last row may be far larger than the room, and the next as large.
                Reservation::expect(2 * bytes);
                Ok(true)
            }
            true => Ok(self.reservation.outgrows_share(bytes)),
            // Tables and lists grow in steps, which the stages do not count.
            false => self.reservation.set(bytes + bytes / 2).map(|()| false),
        }
    }

    /// Whether it had better keep nothing.
    pub fn is_crowded(&self) -> bool {
        self.may_spill && self.reservation.is_crowded()
    }
}

/// About what a row costs to hold.
#[inline]
pub(crate) fn footprint(row: &Row) -> usize {
    row.document.size() + size_of::<Row>()
}

/// A temporary file that is written once and then read at any place, from any thread.
pub(crate) struct SpillFile {
    file: File,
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
        Ok(Self { file, pending: Vec::new(), written: 0 })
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
            if part.len() < WRITE_BUFFER {
                self.pending.put_slice(part);
            } else {
                self.write(part)?;
            }
        }
        self.pending.put_u64(row.record);
        if self.pending.len() >= WRITE_BUFFER { self.write(&[]) } else { Ok(()) }
    }

    /// Must come between appending and reading.
    pub fn flush(&mut self) -> Result<()> {
        self.write(&[])?;
        self.pending = Vec::new();
        Ok(())
    }

    /// Writes what is pending, and then `more`.
    fn write(&mut self, more: &[u8]) -> Result<()> {
        self.file.write_all(&self.pending).and_then(|()| self.file.write_all(more)).map_err(failure)?;
        self.written = self.end() + more.len() as u64;
        self.pending.clear();
        Ok(())
    }

    pub fn read(&self, start: u64, end: u64) -> Result<Bytes> {
        let mut bytes = vec![0; (end - start) as usize];
        self.file.read_exact_at(&mut bytes, start).map_err(failure)?;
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
