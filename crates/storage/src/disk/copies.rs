//! Backups, and the check of a data directory that no server has open.

use std::fs;
use std::path::Path;

use super::checkpoint::copy_spaces;
use super::directory::{self, Doing};
use super::pages::Pages;
use super::{DiskStore, Manifest};
use crate::local::Head;
use crate::{Error, IsWanted, Options, Position, Result};

/// What [`check`] read, and what it found wrong.
#[derive(Debug, Default)]
pub struct Report {
    pub spaces: u64,
    /// The entries in pages. Those only in the journal so far count among `commits`.
    pub entries: u64,
    pub commits: u64,
    pub problems: Vec<Error>,
}

pub(crate) fn ensure_data_directory(path: &Path) -> Result<()> {
    if !directory::is_data_directory(path) {
        return Err(Error::Open(format!(
            "{} is not a pulkdb data directory: name one with --dbpath",
            path.display()
        )));
    }
    Ok(())
}

/// Recovers a data directory as a start would, then reads every page and every record of the journal.
pub fn check(path: &Path) -> Result<Report> {
    ensure_data_directory(path)?;
    let (disk, _lock) = DiskStore::recover(path, &Options::default())?;
    let mut report = Report::default();
    let (state, checkpointer) = (disk.head.latest(), disk.checkpointer.lock());
    for (_, layers) in state.spaces.entries() {
        report.spaces += 1;
        if let Some(root) = layers.root {
            report.entries += checkpointer.pages().verify(root.page, (&[], None), &mut report.problems);
        }
    }
    report.commits = disk.journal.verify(&mut report.problems);
    report.problems.dedup();
    Ok(report)
}

/// Writes the latest state to a new or empty directory. It has no history of changes.
pub(crate) fn backup(head: &Head, path: &Path, is_wanted: IsWanted) -> Result<Position> {
    directory::create_private(path)?;
    // A volume's root holds `lost+found` even when it is empty.
    if fs::read_dir(path).doing("list", path)?.flatten().any(|entry| entry.file_name() != "lost+found") {
        return Err(Error::Open(format!(
            "{} is not empty: name a new directory for the backup",
            path.display()
        )));
    }
    let state = head.latest();
    let mut manifest = Manifest::at(state.position, head);
    let pages_path = directory::page_directory(path, manifest.pages);
    // Fails for the later of two backups into one directory.
    fs::create_dir(&pages_path).doing("create", &pages_path)?;
    let pages = Pages::new(pages_path, 0);
    pages.set_discarded(true);
    manifest.spaces = copy_spaces(&state, &pages, head, is_wanted)?;
    manifest.next_page = pages.next_id();
    pages.set_discarded(false);
    pages.close();
    manifest.write(path)?;
    directory::mark_complete(path)?;
    Ok(state.position)
}
