//! The data directory: its format file, its lock, and the care that files need to survive a power cut.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "pulkdb.format";
const FORMAT_PREFIX: &str = "pulkdb data directory, format ";
const PAGES_PREFIX: &str = "pages-";
const MONGOD_FILES: [&str; 3] = ["WiredTiger", "_mdb_catalog.wt", "storage.bson"];

/// Says what was being done to which file when the operating system refused.
pub(super) trait Doing<T> {
    fn doing(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|error| {
            let text = format!("cannot {verb} {}: {error}", path.display());
            match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                    Error::DiskFull(text)
                }
                _ => Error::Io(text),
            }
        })
    }
}

/// A data directory that this process has to itself, until the value is dropped.
pub(super) struct Lock(File);

impl Lock {
    /// Takes a directory, making it a data directory if it is not one yet. Nothing is synced here: the
    /// journal's first sync covers [`entries_to_sync`].
    pub fn take(path: &Path) -> Result<Self> {
        let refuse = |why: &str| Error::Open(format!("the data directory {} {why}", path.display()));
        let unusable =
            |error: io::Error| refuse(&format!("cannot be used ({error}): choose another with --dbpath"));
        fs::create_dir_all(path).map_err(unusable)?;
        if !is_data_directory(path) {
            if MONGOD_FILES.iter().any(|name| path.join(name).exists()) {
                return Err(refuse(
                    "holds mongod's files, which pulkdb cannot read: choose another --dbpath, and move the \
                     data with mongodump and mongorestore",
                ));
            }
            if !page_directories(path)?.is_empty() {
                return Err(refuse(&format!(
                    "has pages but no {FORMAT_FILE}, so it is an unfinished backup or copy: make it again"
                )));
            }
        }
        let mut file = open_or_create(&path.join(FORMAT_FILE)).map_err(unusable)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                refuse("is in use by another pulkdb: stop that one, or choose another --dbpath")
            }
            TryLockError::Error(error) => unusable(error),
        })?;
        let mut text = Vec::new();
        file.read_to_end(&mut text).map_err(unusable)?;
        // A power cut soon after creation leaves the file empty, or zeroed.
        if text.iter().all(|&byte| byte == 0) {
            file.write_all_at(format_line().as_bytes(), 0).map_err(unusable)?;
            return Ok(Self(file));
        }
        match String::from_utf8_lossy(&text).trim().strip_prefix(FORMAT_PREFIX).map(str::parse) {
            Some(Ok(FORMAT)) => Ok(Self(file)),
            Some(Ok(format)) if format > FORMAT => Err(refuse(&format!(
                "has format {format}, and this version reads format {FORMAT}: upgrade pulkdb"
            ))),
            _ => Err(refuse(&format!("has a damaged {FORMAT_FILE}: restore it from a backup"))),
        }
    }
}

impl Drop for Lock {
    /// Closing is not enough: a child forked by another thread shares the lock until it calls `exec`.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn format_line() -> String {
    format!("{FORMAT_PREFIX}{FORMAT}\n")
}

pub(super) fn is_data_directory(path: &Path) -> bool {
    path.join(FORMAT_FILE).exists()
}

/// The last step of a backup.
pub(super) fn mark_complete(path: &Path) -> Result<()> {
    replace_file(&path.join(FORMAT_FILE), format_line().as_bytes())?;
    entries_to_sync(path).iter().try_for_each(|path| sync(path))
}

/// What has to be synced before a new data directory is sure to be found again.
pub(super) fn entries_to_sync(path: &Path) -> Vec<PathBuf> {
    // A parent that cannot be opened was not written by us either.
    let parent = Some(path.join("..")).filter(|parent| File::open(parent).is_ok());
    [path.join(FORMAT_FILE), path.to_owned()].into_iter().chain(parent).collect()
}

/// Where sled keeps the pages. Each compaction starts a directory with the next number.
pub(super) fn page_directory(path: &Path, number: u64) -> PathBuf {
    path.join(format!("{PAGES_PREFIX}{number}"))
}

pub(super) fn page_directories(path: &Path) -> Result<Vec<u64>> {
    let numbers = numbered(path, |name| name.strip_prefix(PAGES_PREFIX)?.parse().ok())?;
    Ok(numbers.into_iter().filter(|&number| page_directory(path, number).is_dir()).collect())
}

/// The numbers in the file names that `parse` knows, in order. Other files are not ours.
pub(super) fn numbered(path: &Path, parse: impl Fn(&str) -> Option<u64>) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(path).doing("list", path)? {
        numbers.extend(entry.doing("list", path)?.file_name().to_str().and_then(&parse));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// Makes a directory that other users cannot read.
pub(super) fn create_private(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).doing("create", path)
}

pub(super) fn open_or_create(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)
}

/// Syncs a file or a directory.
pub(super) fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).doing("sync", path)
}

/// Gives a file new contents, durably. A crash leaves either the old or the new.
pub(super) fn replace_file(path: &Path, contents: &[u8]) -> Result<()> {
    let draft = path.with_added_extension("new");
    let file = File::create(&draft).doing("create", &draft)?;
    file.write_all_at(contents, 0).and_then(|()| file.sync_all()).doing("write", &draft)?;
    fs::rename(&draft, path).doing("replace", path)?;
    path.parent().map_or(Ok(()), sync)
}

/// The size of the files directly in a directory.
pub(super) fn size(path: &Path) -> u64 {
    let files = fs::read_dir(path).into_iter().flatten().filter_map(|entry| entry.ok()?.metadata().ok());
    files.filter(fs::Metadata::is_file).map(|file| file.len()).sum()
}
