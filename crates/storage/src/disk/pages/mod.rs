//! The B+trees on disk, one for each space.
//!
//! A page is written once, under a new id, and never changed. A checkpoint writes new pages for what
//! changed and then switches roots, so older snapshots go on reading the old ones and a crash leaves
//! the last checkpoint whole.

mod builder;
mod cache;
mod chunks;
pub(super) mod format;
mod lockstep;
mod read;
mod ring;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::codec::{Reader, put_number, seal, unseal};
use super::directory;
use crate::tree::{Leaf, warm};
use crate::{Error, Result};
pub(super) use builder::Builder;
pub(super) use cache::Access;
use cache::Cache;
use chunks::{CHUNK_BYTES, Chunks};
use ring::Ring;

/// The size that pages are filled to, before compression. Larger ones compress better, and cost more to
/// read on a miss.
const PAGE_BYTES: usize = 16 << 10;

/// Where a page is, and how far above the leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PageRef {
    id: u64,
    /// Its length as stored.
    len: u32,
    height: u8,
}

impl PageRef {
    /// The chunks that hold the page.
    pub fn ids(self) -> Range<u64> {
        self.id..self.id.saturating_add(self.len.div_ceil(CHUNK_BYTES as u32).into())
    }

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        [self.id, self.len.into(), self.height.into()].into_iter().for_each(|number| put_number(out, number));
    }

    pub(super) fn decode(reader: &mut Reader) -> Option<Self> {
        Some(Self {
            id: reader.number()?,
            len: reader.number()?.try_into().ok()?,
            height: reader.number()?.try_into().ok()?,
        })
    }
}

/// The tree of one space.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Root {
    pub page: PageRef,
    /// The stored length of all its pages.
    pub bytes: u64,
}

pub(crate) struct Pages {
    chunks: Chunks,
    decoded: Cache,
    /// Pages as they are stored, less their checksums, when they are not all kept decoded. Decoding one costs a
    /// fifth of reading it from sled.
    stored: Mutex<Ring>,
    next_id: AtomicU64,
    /// Whether the files are to be deleted once nothing reads them.
    discarded: AtomicBool,
}

impl Pages {
    pub fn new(path: PathBuf, next_id: u64) -> Self {
        Self {
            chunks: Chunks::new(path),
            decoded: Cache::default(),
            stored: Mutex::default(),
            next_id: next_id.into(),
            discarded: false.into(),
        }
    }

    /// Sets how many bytes of pages are cached in each form.
    pub fn cache_within(&self, decoded: usize, stored: usize) {
        self.chunks.lockstep.allow(decoded.saturating_add(stored) / 16 / CHUNK_BYTES);
        self.decoded.resize(decoded);
        self.stored.lock().resize(stored);
    }

    fn load(&self, page: PageRef, access: Access) -> Result<Arc<Leaf>> {
        if let Some(cached) = self.decoded.get(page.id, access) {
            return Ok(cached);
        }
        let parse =
            |body: &[u8]| format::parse(body).map(Arc::new).ok_or_else(|| self.damage(page, "is malformed"));
        let cached = self.stored.lock().get(page.id, access);
        let leaf = match cached {
            Some(body) => {
                warm(&body);
                parse(&body)?
            }
            None => {
                let stored = self.chunks.read(page.ids())?;
                let fault = if stored.is_empty() { "is missing" } else { "fails its checksum" };
                let body = unseal(&stored, page.id).ok_or_else(|| self.damage(page, fault))?;
                self.stored.lock().insert(page.id, body, access);
                parse(body)?
            }
        };
        self.decoded.insert(page.id, &leaf, access);
        Ok(leaf)
    }

    fn damage(&self, page: PageRef, what: &str) -> Error {
        Error::Corrupt(format!("page {} of {} {what}", page.id, self.chunks.path.display()))
    }

    /// Only one thread writes at a time.
    fn store(&self, leaf: Leaf, height: u8, access: Access) -> Result<PageRef> {
        let id = self.next_id();
        let mut stored = format::encode(&leaf);
        self.stored.lock().insert(id, &stored, access);
        seal(&mut stored, id);
        let page = PageRef { id, len: stored.len() as u32, height };
        self.next_id.store(page.ids().end, Relaxed);
        self.chunks.write(id, &stored)?;
        self.decoded.insert(id, &Arc::new(leaf), access);
        Ok(page)
    }

    pub fn next_id(&self) -> u64 {
        self.next_id.load(Relaxed)
    }

    /// Gets ready to write, even if the last write failed.
    pub fn recover(&self) -> Result<()> {
        self.chunks.recover()
    }

    pub fn flush(&self) -> Result<()> {
        self.chunks.flush()
    }

    pub fn forget(&self, id: u64) {
        self.decoded.remove(id);
        self.stored.lock().remove(id);
    }

    pub fn remove(&self, ids: &[u64]) -> Result<()> {
        ids.iter().for_each(|&id| self.forget(id));
        self.chunks.remove(ids)
    }

    pub fn cached_bytes(&self) -> u64 {
        (self.decoded.bytes() + self.stored.lock().bytes()) as u64
    }

    pub fn file_bytes(&self) -> u64 {
        directory::size(&self.chunks.path)
    }

    pub fn set_discarded(&self, discarded: bool) {
        self.discarded.store(discarded, Relaxed);
    }

    pub fn close(&self) {
        let discarded = self.discarded.swap(false, Relaxed);
        self.chunks.close(!discarded);
        if discarded {
            // If this fails, the next start deletes them.
            let _ = std::fs::remove_dir_all(&self.chunks.path);
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.close();
    }
}
