//! One file of the journal, and reading its records in order.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::record::{HEADER_LEN, Header};
use crate::disk::directory::{self, Doing};
use crate::{Error, Position, Result};

/// The least distance between two [`Segment::marks`].
const MARK_SPACING: u64 = 16 << 10;

/// A boundary between records.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mark {
    /// The position of the commit before it.
    pub after: Position,
    pub offset: u64,
}

pub(super) struct Segment {
    /// The position of the last commit before this file, which also names it.
    pub base: Position,
    pub len: u64,
    /// Places to start reading from, noted as the file is written or first read.
    marks: Vec<Mark>,
}

impl Segment {
    pub fn new(base: Position, len: u64) -> Self {
        Self { base, len, marks: Vec::new() }
    }

    pub fn list(journal: &Path) -> Result<Vec<Self>> {
        let parse = |name: &str| {
            u64::from_str_radix(name.strip_suffix(".log").filter(|hex| hex.len() == 16)?, 16).ok()
        };
        let found = directory::numbered(journal, parse)?.into_iter().map(|base| {
            let path = path(journal, Position(base));
            Ok(Self::new(Position(base), path.metadata().doing("read", &path)?.len()))
        });
        found.collect()
    }

    pub fn note(&mut self, mark: Mark) {
        if mark.offset >= self.marks.last().map_or(0, |last| last.offset) + MARK_SPACING {
            self.marks.push(mark);
        }
    }

    pub fn start(&self) -> Mark {
        Mark { after: self.base, offset: 0 }
    }

    /// The nearest known boundary that has everything past `position` ahead of it.
    pub fn mark_before(&self, position: Position) -> Mark {
        self.marks[..self.marks.partition_point(|mark| mark.after <= position)]
            .last()
            .copied()
            .unwrap_or(self.start())
    }
}

pub(super) fn path(journal: &Path, base: Position) -> PathBuf {
    journal.join(format!("{:016x}.log", base.0))
}

pub(super) struct Records {
    path: PathBuf,
    file: BufReader<File>,
    len: u64,
    /// The end of the last whole record.
    pub mark: Mark,
}

impl Records {
    pub fn open(path: PathBuf, mark: Mark, len: u64) -> Result<Self> {
        let mut file = File::open(&path).doing("open", &path)?;
        file.seek(SeekFrom::Start(mark.offset)).doing("read", &path)?;
        Ok(Self { file: BufReader::with_capacity(2 * MARK_SPACING as usize, file), path, len, mark })
    }

    /// The next header, to be followed by [`Self::body`] or [`Self::skip`]. `None` means that there is
    /// no sound record here: whether that is the end or damage depends on what should follow.
    pub fn header(&mut self) -> Result<Option<Header>> {
        let Some(room) = self.len.checked_sub(self.mark.offset + HEADER_LEN as u64) else { return Ok(None) };
        let mut bytes = [0; HEADER_LEN];
        self.file.read_exact(&mut bytes).doing("read", &self.path)?;
        Ok(Header::decode(&bytes, self.mark.after).filter(|header| header.body_len <= room))
    }

    /// `None` if it fails its checksum.
    pub fn body(&mut self, header: &Header) -> Result<Option<Vec<u8>>> {
        let mut body = vec![0; header.body_len as usize];
        self.file.read_exact(&mut body).doing("read", &self.path)?;
        Ok(header.matches(&body).then(|| self.pass(header)).map(|()| body))
    }

    pub fn skip(&mut self, header: &Header) -> Result<()> {
        self.pass(header);
        self.file.seek_relative(header.body_len as i64).doing("read", &self.path)
    }

    fn pass(&mut self, header: &Header) {
        self.mark =
            Mark { after: header.position, offset: self.mark.offset + HEADER_LEN as u64 + header.body_len };
    }

    /// The error for a record that should be here and is not sound.
    pub fn damage(&self) -> Error {
        let (path, offset) = (self.path.display(), self.mark.offset);
        Error::Corrupt(format!("the record at byte {offset} of {path} is missing or fails its checksum"))
    }
}
