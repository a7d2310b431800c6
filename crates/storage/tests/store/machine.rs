//! A simulated machine under one directory, which can lose power, fill up or fail.
//!
//! This test binary defines its own `write`, `fsync` and their kin, which take the place of the C library's
//! for the store and for sled alike. They keep track of what has been made durable. When the power goes,
//! each block and each directory entry that was not is kept or lost at random.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsString, c_int, c_long, c_uint, c_void};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

const BLOCK: usize = 512;

static MACHINES: Mutex<Vec<(PathBuf, Arc<Mutex<Hardware>>)>> = Mutex::new(Vec::new());

thread_local! {
    /// Set while the simulation does I/O of its own.
    static SIMULATING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    /// A write inside the file's present length.
    Overwrite,
    Append,
    Sync,
}

/// Gives the `errno` that a call on a file is to fail with.
pub type Fault = Box<dyn Fn(Call, &Path) -> Option<c_int> + Send>;
/// Runs when a call has changed the system's cache but not yet the disk.
pub type Observer = Box<dyn FnMut(&Disk, &Path) + Send>;

pub struct Machine {
    root: PathBuf,
    hardware: Arc<Mutex<Hardware>>,
}

#[derive(Default)]
pub struct Hardware {
    pub disk: Disk,
    pub fault: Option<Fault>,
    pub observer: Option<Observer>,
}

/// What is durable, by inode.
#[derive(Default)]
pub struct Disk {
    root: PathBuf,
    files: HashMap<u64, Vec<u8>>,
    directories: HashMap<u64, Listing>,
    /// Keeps each inode that was ever durable readable, and its number from being used again.
    pinned: HashMap<u64, File>,
}

type Listing = BTreeMap<OsString, u64>;

/// What becomes of the writes that were not synced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    /// Only the process dies.
    Kill,
    LoseAll,
    Tear,
}

impl Machine {
    /// Starts on a directory whose present contents are durable.
    pub fn start(root: &Path) -> Self {
        let root = root.canonicalize().unwrap();
        let mut disk = Disk { root: root.clone(), ..Disk::default() };
        disk.sync_tree(&root);
        let hardware = Arc::new(Mutex::new(Hardware { disk, ..Hardware::default() }));
        MACHINES.lock().push((root.clone(), hardware.clone()));
        Self { root, hardware }
    }

    pub fn hardware(&self) -> MutexGuard<'_, Hardware> {
        self.hardware.lock()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        MACHINES.lock().retain(|machine| machine.0 != self.root);
    }
}

fn path_of(descriptor: c_int) -> PathBuf {
    format!("/proc/self/fd/{descriptor}").into()
}

/// Opens the entries that a directory has now. One deleted meanwhile is left out.
fn list(directory: &Path, opened: &mut HashMap<u64, File>) -> Listing {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten().filter_map(|entry| {
        let file = File::options().read(true).custom_flags(libc::O_PATH).open(entry.path()).ok()?;
        let inode = file.metadata().ok()?.ino();
        opened.entry(inode).or_insert(file);
        Some((entry.file_name(), inode))
    });
    entries.collect()
}

impl Disk {
    fn pin(&mut self, path: &Path) -> u64 {
        let file = File::options().read(true).custom_flags(libc::O_PATH).open(path).unwrap();
        let inode = file.metadata().unwrap().ino();
        self.pinned.entry(inode).or_insert(file);
        inode
    }

    fn sync(&mut self, path: &Path) {
        let inode = self.pin(path);
        if path.is_dir() {
            self.directories.insert(inode, list(path, &mut self.pinned));
        } else {
            self.files.insert(inode, fs::read(path).unwrap());
        }
    }

    fn sync_tree(&mut self, path: &Path) {
        self.sync(path);
        fs::read_dir(path).into_iter().flatten().for_each(|entry| self.sync_tree(&entry.unwrap().path()));
    }

    fn sync_range(&mut self, path: &Path, offset: usize, bytes: &[u8]) {
        let inode = self.pin(path);
        let durable = self.files.entry(inode).or_default();
        durable.resize(durable.len().max(offset + bytes.len()), 0);
        durable[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Writes to `image` what a restart would find after a crash now.
    pub fn crash(&self, crash: Crash, rng: &mut Rng, image: &Path) {
        let outer = SIMULATING.replace(true);
        let odds = match crash {
            Crash::Kill => 1.0,
            Crash::LoseAll => 0.0,
            Crash::Tear => [0.5, 0.99][rng.usize(..2)],
        };
        self.copy(&self.root, &mut || rng.f64() < odds, image);
        SIMULATING.set(outer);
    }

    fn copy(&self, path: &Path, survives: &mut dyn FnMut() -> bool, image: &Path) {
        use std::os::fd::AsRawFd;
        let inode = path.metadata().unwrap().ino();
        if !path.is_dir() {
            let (cached, mut found) =
                (fs::read(path).unwrap(), self.files.get(&inode).cloned().unwrap_or_default());
            if survives() {
                found.resize(cached.len(), 0);
            }
            for (found, cached) in found.chunks_mut(BLOCK).zip(cached.chunks(BLOCK)) {
                let len = found.len().min(cached.len());
                if found[..len] != cached[..len] && survives() {
                    found[..len].copy_from_slice(&cached[..len]);
                }
            }
            return File::create(image).unwrap().write_all_at(&found, 0).unwrap();
        }
        fs::create_dir_all(image).unwrap();
        let mut opened = HashMap::new();
        let (cached, durable) =
            (list(path, &mut opened), self.directories.get(&inode).cloned().unwrap_or_default());
        for name in cached.keys().chain(durable.keys()).collect::<BTreeSet<_>>() {
            if let Some(inode) = if survives() { cached.get(name) } else { durable.get(name) } {
                let file = opened.get(inode).or(self.pinned.get(inode)).unwrap();
                self.copy(&path_of(file.as_raw_fd()), survives, &image.join(name));
            }
        }
    }
}

/// Runs `simulated` if the descriptor is on some machine's disk.
fn intercept(descriptor: c_int, simulated: impl FnOnce(&mut Hardware, &Path) -> c_long) -> Option<c_long> {
    if descriptor <= 2 || SIMULATING.replace(true) {
        return None;
    }
    let outcome = fs::read_link(path_of(descriptor)).ok().and_then(|path| {
        let hardware = MACHINES.lock().iter().find(|machine| path.starts_with(&machine.0))?.1.clone();
        let outcome = simulated(&mut hardware.lock(), &path);
        Some(outcome)
    });
    SIMULATING.set(false);
    outcome.map(|outcome| {
        if outcome < 0 {
            // SAFETY: the pointer is to this thread's `errno`.
            unsafe { *libc::__errno_location() = -outcome as c_int };
        }
        outcome.max(-1)
    })
}

impl Hardware {
    fn observe(&mut self, path: &Path) {
        if let Some(observer) = &mut self.observer {
            observer(&self.disk, path);
        }
    }

    fn failure(&self, call: Call, path: &Path) -> Option<c_long> {
        self.fault.as_ref()?(call, path).map(|errno| -c_long::from(errno))
    }
}

/// # Safety
/// As for the C function.
#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(descriptor: c_int, data: *const c_void, len: usize, offset: i64) -> isize {
    // SAFETY: the caller's arguments are passed on, with a length that is at most theirs.
    let real = |len: usize| unsafe { libc::syscall(libc::SYS_pwrite64, descriptor, data, len, offset) };
    let simulated = |hardware: &mut Hardware, path: &Path| {
        let grows = offset as u64 + len as u64 > path_of(descriptor).metadata().unwrap().len();
        if let Some(failure) = hardware.failure(if grows { Call::Append } else { Call::Overwrite }, path) {
            real(len / 2);
            return failure;
        }
        assert_eq!(real(len), len as c_long);
        hardware.observe(path);
        // SAFETY: `F_GETFL` only looks, and the caller vouches for the buffer.
        let (flags, bytes) =
            unsafe { (libc::fcntl(descriptor, libc::F_GETFL), std::slice::from_raw_parts(data.cast(), len)) };
        if flags & libc::O_DSYNC != 0 {
            hardware.disk.sync_range(&path_of(descriptor), offset as usize, bytes);
        }
        len as c_long
    };
    intercept(descriptor, simulated).unwrap_or_else(|| real(len)) as isize
}

/// # Safety
/// As for the C function.
#[unsafe(no_mangle)]
unsafe extern "C" fn write(descriptor: c_int, data: *const c_void, len: usize) -> isize {
    // SAFETY: the caller's arguments are passed on.
    let real = || unsafe { libc::syscall(libc::SYS_write, descriptor, data, len) };
    intercept(descriptor, |hardware, path| hardware.failure(Call::Append, path).unwrap_or_else(real))
        .unwrap_or_else(real) as isize
}

#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: c_int) -> c_int {
    let simulated = |hardware: &mut Hardware, path: &Path| {
        hardware.failure(Call::Sync, path).unwrap_or_else(|| {
            hardware.observe(path);
            hardware.disk.sync(&path_of(descriptor));
            0
        })
    };
    // Nothing in these tests outlives a real power cut, so real syncs would only take time.
    intercept(descriptor, simulated).unwrap_or(0) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    fsync(descriptor)
}

/// Promises nothing, as its manual warns.
#[unsafe(no_mangle)]
extern "C" fn sync_file_range(_: c_int, _: i64, _: i64, _: c_uint) -> c_int {
    0
}
