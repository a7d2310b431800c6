//! Numbered chunks of bytes in sled. No other module names sled, and its traps are handled here.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::{Range, RangeInclusive};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{RwLock, RwLockWriteGuard};

use super::lockstep::Lockstep;
use crate::disk::directory::{self, Doing};
use crate::local::closed;
use crate::{Error, Result};

/// sled puts a node of over a quarter of a segment in a file of its own, which it never syncs. With
/// chunks of this size no node grows that large.
pub(super) const CHUNK_BYTES: usize = 24_000;
const SEGMENT_BYTES: usize = 1 << 20;
/// To read one value sled reads its whole node, and ascending keys leave nine in each. So a chunk takes
/// three keys, of which two stay empty. Fewer chunks to a node would cost more to write than they save.
const KEYS_PER_CHUNK: u64 = 3;
const CHUNKS_PER_NODE: u64 = 9 / KEYS_PER_CHUNK;
/// sled evicts from one of its 256 cache shards only after 64 accesses to it, so whatever its capacity,
/// it would keep 16,384 nodes in memory. A node is touched once for each so many bytes, which leaves 16 MB.
const BYTES_PER_TOUCH: usize = 1024;
const TOUCHES: RangeInclusive<usize> = 12..=63;
/// How many ids are given empty values at a time. See [`Chunks::write`].
const RESERVATION: u64 = 384;
/// What a disk must take before sled is trusted to open on it again.
const PROBE_BYTES: usize = 4 * SEGMENT_BYTES;

enum Handle {
    /// Opening takes milliseconds, so it waits until a page is needed.
    Unopened,
    Open(sled::Db),
    Closed,
}

pub(super) struct Chunks {
    pub path: PathBuf,
    handle: RwLock<Handle>,
    /// A step is the work on one chunk.
    pub lockstep: Lockstep,
    /// The ids below this one have a key.
    reserved: AtomicU64,
    written: AtomicBool,
    /// After one failed write sled refuses all others, until it is opened again.
    failed: AtomicBool,
}

/// The key that holds a chunk, for a `place` of 0, and the empty ones after it.
///
/// Each new node has sled write out all the keys of its parent again, so they are short. The first two bits
/// tell the length, which keeps them in order.
fn key(id: u64, place: u64) -> sled::IVec {
    let number = id.wrapping_mul(KEYS_PER_CHUNK).wrapping_add(place);
    let (class, len) = match number {
        ..0x40_0000 => (0, 3),
        0x40_0000..0x4000_0000 => (1, 4),
        _ => (2, 8),
    };
    (number | class << (8 * len - 2)).to_be_bytes()[8 - len..].into()
}

/// Brings nearer the eviction of the node that a chunk of this length is in.
fn touch(db: &sled::Db, id: u64, len: usize) -> sled::Result<()> {
    thread_local!(static LAST_NODE: Cell<u64> = const { Cell::new(u64::MAX) });
    if LAST_NODE.replace(id / CHUNKS_PER_NODE) == id / CHUNKS_PER_NODE {
        return Ok(());
    }
    let touches = (len * CHUNKS_PER_NODE as usize / BYTES_PER_TOUCH).clamp(*TOUCHES.start(), *TOUCHES.end());
    let key = key(id, 0);
    (0..touches).try_for_each(|_| db.contains_key(&key).map(drop))
}

impl Chunks {
    pub fn new(path: PathBuf) -> Self {
        let (lockstep, reserved, written, failed) = Default::default();
        Self { path, handle: RwLock::new(Handle::Unopened), lockstep, reserved, written, failed }
    }

    /// The chunks one after another. One that is missing adds nothing.
    pub fn read(&self, ids: Range<u64>) -> Result<Vec<u8>> {
        let read = |db: &sled::Db| {
            let mut bytes = Vec::new();
            for id in ids.clone() {
                let Some(chunk) = self.visit(db, id, |key| db.get(key))? else { break };
                // All but the last are as long as the first.
                bytes.reserve_exact(if id == ids.start { chunk.len() * (ids.end - id) as usize } else { 0 });
                bytes.extend_from_slice(&chunk);
            }
            Ok(bytes)
        };
        self.with("read", read).or_else(|error| {
            // A failed write can take with it the only way that this handle knows to a sound chunk.
            if self.failed.load(Relaxed) {
                self.recover().and_then(|()| self.with("read", read))
            } else {
                Err(error)
            }
        })
    }

    /// Stores bytes under the ids from `first` up, which must be above all others in use.
    ///
    /// sled rewrites a node whenever it splits, which would write each chunk three times and double the
    /// file. So keys are made ahead with empty values, and the chunks fill nodes that never split again.
    pub fn write(&self, first: u64, bytes: &[u8]) -> Result<()> {
        self.change(|db| {
            for (id, chunk) in (first..).zip(bytes.chunks(CHUNK_BYTES)) {
                let reserved = self.reserved.load(Relaxed).max(id);
                if reserved < id + 4 * CHUNKS_PER_NODE {
                    for id in reserved..reserved + RESERVATION {
                        let make = |place| db.insert(key(id, place), &[]).map(drop);
                        self.lockstep.step(|| (0..KEYS_PER_CHUNK).try_for_each(make))?;
                    }
                    self.reserved.store(reserved + RESERVATION, Relaxed);
                }
                self.lockstep
                    .step(|| db.insert(key(id, 0), chunk).and_then(|_| touch(db, id, chunk.len())))?;
            }
            Ok(())
        })
    }

    pub fn remove(&self, ids: &[u64]) -> Result<()> {
        self.change(|db| {
            // The chunks go first, since sled rewrites and merges nodes as they empty.
            for &id in ids {
                self.visit(db, id, |key| db.remove(key))?;
            }
            for &id in ids {
                let remove = |place| db.remove(key(id, place)).map(drop);
                self.lockstep
                    .step(|| (1..KEYS_PER_CHUNK).try_for_each(remove).and_then(|()| touch(db, id, 0)))?;
            }
            Ok(())
        })
    }

    /// The chunk that `take` gets or removes, given its key.
    fn visit(
        &self,
        db: &sled::Db,
        id: u64,
        take: impl FnOnce(sled::IVec) -> sled::Result<Option<sled::IVec>>,
    ) -> sled::Result<Option<sled::IVec>> {
        self.lockstep.step(|| {
            let chunk = take(key(id, 0))?;
            touch(db, id, chunk.as_ref().map_or(0, |chunk| chunk.len())).map(|()| chunk)
        })
    }

    /// Makes the writes so far durable.
    pub fn flush(&self) -> Result<()> {
        if self.written.load(Relaxed) { self.change(|db| db.flush().map(drop)) } else { Ok(()) }
    }

    fn change(&self, change: impl FnOnce(&sled::Db) -> sled::Result<()>) -> Result<()> {
        self.written.store(true, Relaxed);
        self.with("write", change).inspect_err(|_| self.failed.store(true, Relaxed))
    }

    /// Opens sled afresh if a write has failed. What was not flushed may be gone.
    pub fn recover(&self) -> Result<()> {
        if !self.failed.load(Relaxed) {
            return Ok(());
        }
        // The old handle can still read, so it is not given up for one that would fail to open.
        directory::create_private(&self.path)?;
        let probe = self.path.join("probe");
        let probed = File::create(&probe)
            .and_then(|mut file| file.write_all(&vec![1; PROBE_BYTES]).and_then(|()| file.sync_all()));
        probed.and(fs::remove_file(&probe)).doing("write", &self.path)?;
        let mut handle = self.handle.write();
        if self.failed.swap(false, Relaxed) && matches!(*handle, Handle::Open(_)) {
            self.release(&mut handle, Handle::Unopened);
            self.reserved.store(0, Relaxed);
        }
        Ok(())
    }

    /// Lets go of the files. With `tidy`, the next opening is made quick.
    pub fn close(&self, tidy: bool) {
        let mut handle = self.handle.write();
        let was_open = self.release(&mut handle, Handle::Closed);
        // Opening reads all that was written since the last time, and saves what it learnt.
        if tidy && was_open && self.written.load(Relaxed) && !self.failed.load(Relaxed) {
            match self.open() {
                Ok(db) => drop(self.release(&mut Handle::Open(db), Handle::Closed)),
                Err(error) => tracing::warn!("{error}"),
            }
        }
    }

    /// Replaces the handle, and says whether sled was open.
    fn release(&self, handle: &mut Handle, next: Handle) -> bool {
        let Handle::Open(db) = std::mem::replace(handle, next) else { return false };
        // It panics if its last sync fails. Nothing that we rely on was waiting for that sync.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(db)));
        // Its threads hold the file, and the lock on it, a moment longer.
        let deadline = Instant::now() + Duration::from_secs(5);
        if let Ok(file) = File::open(self.path.join("db")) {
            while file.try_lock().and_then(|()| file.unlock().map_err(fs::TryLockError::Error)).is_err()
                && Instant::now() < deadline
            {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        true
    }

    fn with<T>(&self, verb: &str, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T> {
        let mut handle = self.handle.read();
        if matches!(*handle, Handle::Unopened) {
            drop(handle);
            let mut opening = self.handle.write();
            if matches!(*opening, Handle::Unopened) {
                *opening = Handle::Open(self.open()?);
            }
            handle = RwLockWriteGuard::downgrade(opening);
        }
        let Handle::Open(db) = &*handle else { return Err(closed()) };
        self.guarded(verb, || work(db))
    }

    fn open(&self) -> Result<sled::Db> {
        let file = self.path.join("db");
        directory::create_private(&self.path)?;
        let is_new = !file.exists();
        if !is_new {
            // sled tidies up on the strength of what it reads, so that has to be on the disk.
            directory::sync(&file)?;
            remove_drafts(&self.path).doing("tidy", &self.path)?;
        }
        let config = sled::Config::new()
            .path(&self.path)
            .segment_size(SEGMENT_BYTES)
            .cache_capacity(SEGMENT_BYTES as u64)
            .flush_every_ms(None);
        let db = self.guarded("open", || config.open())?;
        write_through(&file).doing("open", &file)?;
        let entries = [file, self.path.join("conf"), self.path.clone(), self.path.join("..")];
        entries.iter().try_for_each(|path| directory::sync(path))?;
        Ok(db)
    }

    /// Runs sled, which meets some kinds of damage with a panic.
    fn guarded<T>(&self, verb: &str, work: impl FnOnce() -> sled::Result<T>) -> Result<T> {
        let damaged = |why: &str| Error::Corrupt(format!("cannot {verb} {}: {why}", self.path.display()));
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(sled::Error::Io(error))) => Err(error).doing(verb, &self.path),
            Ok(Err(sled::Error::Corruption { .. })) => Err(damaged("its bytes fail their checksum")),
            Ok(Err(error)) => Err(damaged(&error.to_string())),
            Err(_) => Err(damaged("sled found it inconsistent")),
        }
    }
}

/// sled drafts its snapshot under one name and skips drafts of another, so one that a crash cut short would
/// keep it from ever opening again.
fn remove_drafts(path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(path)? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}

/// Makes each of sled's writes to its file durable before it returns.
///
/// sled overwrites a segment once it believes that the contents are safe elsewhere. On Linux that belief
/// rests on `sync_file_range`, which flushes neither the disk's cache nor the file's metadata, so a power
/// cut could lose pages of any age. It takes no open flags, so its descriptor is swapped for one that has
/// `O_DSYNC`. Elsewhere it calls `fsync`.
#[cfg(target_os = "linux")]
fn write_through(path: &Path) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

    let ours = File::options().read(true).write(true).custom_flags(libc::O_DSYNC).open(path)?;
    let identity = ours.metadata().map(|file| (file.dev(), file.ino()))?;
    let is_sleds = |&descriptor: &i32| {
        // SAFETY: `stat` is plain data. Both calls only look, and fail if nothing is open there.
        let (stat, flags) = unsafe {
            let mut stat: libc::stat = std::mem::zeroed();
            libc::fstat(descriptor, &mut stat);
            (stat, libc::fcntl(descriptor, libc::F_GETFL))
        };
        (stat.st_dev, stat.st_ino) == identity && flags & (libc::O_ACCMODE | libc::O_DSYNC) == libc::O_RDWR
    };
    let sleds = (0..1 << 20).find(is_sleds).ok_or_else(|| io::Error::other("sled does not hold it open"))?;
    // SAFETY: the caller holds the `Db` that owns this descriptor, so it stays open, and the directory
    // lock keeps everyone else from the file. The swap is atomic, and sled's I/O is all positional.
    if unsafe { libc::dup3(ours.as_raw_fd(), sleds, libc::O_CLOEXEC) } < 0 {
        return Err(io::Error::last_os_error());
    }
    // sled's lock went with its old descriptor.
    ours.lock()
}

#[cfg(not(target_os = "linux"))]
fn write_through(_: &Path) -> io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_stay_in_order_as_they_grow_longer() {
        for edge in [1 << 22, 1 << 30] {
            let ids = edge / KEYS_PER_CHUNK - 2..edge / KEYS_PER_CHUNK + 2;
            let keys = ids.flat_map(|id| (0..KEYS_PER_CHUNK).map(move |place| key(id, place)));
            assert!(keys.is_sorted_by(|a, b| a < b));
        }
    }
}
