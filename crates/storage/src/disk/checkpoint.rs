//! Moving writes from memory into pages, and deleting the pages that this replaces.
//!
//! 1. Freeze the deltas and cut the journal, between two commits.
//! 2. Merge each frozen delta into its tree, writing new pages only, and flush them.
//! 3. Replace the manifest. Up to here a crash loses nothing but the work.
//! 4. Swap the new roots in for the frozen deltas, and retire the journal before the cut.
//!
//! Commits and reads go on throughout.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::manifest::{Manifest, Stored};
use super::pages::{Builder, Pages, Root};
use super::{Disk, Generation, directory};
use crate::local::{Head, Layers, State};
use crate::{Error, IsWanted, Position, Result, Space};

/// How many chunks one step of the sweep deletes, so that it never holds up a checkpoint for long.
const SWEEP_STEP: usize = 256;

/// Whoever holds this writes the pages.
pub(super) struct Checkpointer {
    manifest: Manifest,
    generation: Arc<Generation>,
    /// Replaced chunks, oldest first, each lot with the last generation of snapshots that reads it.
    garbage: VecDeque<(Weak<Generation>, Vec<Range<u64>>)>,
    /// How many chunks the last checkpoint wrote.
    last_written: u64,
}

impl Checkpointer {
    pub fn new(mut manifest: Manifest, generation: Arc<Generation>) -> Self {
        let garbage = VecDeque::from([(Weak::new(), std::mem::take(&mut manifest.garbage))]);
        Self { manifest, generation, garbage, last_written: 0 }
    }

    pub fn pages(&self) -> &Pages {
        &self.generation.pages
    }

    pub fn garbage_pages(&self) -> u64 {
        self.garbage.iter().flat_map(|lot| &lot.1).map(|ids| ids.end - ids.start).sum()
    }

    /// Whether a space with pages has been dropped since the last checkpoint.
    pub fn has_dropped(&self, state: &State) -> bool {
        self.dropped(state).next().is_some()
    }

    fn dropped<'a>(&'a self, state: &'a State) -> impl Iterator<Item = Root> + 'a {
        let gone =
            |space, stored: &Stored| state.spaces.get(space).is_none_or(|now| now.created != stored.created);
        self.manifest
            .spaces
            .iter()
            .filter(move |(space, stored)| gone(**space, stored))
            .filter_map(|(_, stored)| stored.root)
    }

    pub fn checkpoint(&mut self, disk: &Disk) -> Result<()> {
        let outcome = self.merge(disk);
        disk.garbage_pages.store(self.garbage_pages(), Relaxed);
        outcome
    }

    fn merge(&mut self, disk: &Disk) -> Result<()> {
        self.pages().recover()?;
        let (state, mut manifest) = self.freeze(disk)?;
        if manifest.position == self.manifest.position {
            return Ok(());
        }
        // However busy the store, pages are deleted faster than they are written.
        for _ in 0..(2 * self.last_written).div_ceil(SWEEP_STEP as u64) {
            self.sweep(disk)?;
        }
        let pages = &self.generation.pages;
        let first_page = pages.next_id();
        let mut replaced = Vec::new();
        for root in self.dropped(&state) {
            // Dropping a damaged collection has to work, even though some of its pages are then lost track of.
            if let Err(error) = pages.list(root.page, &mut |page| replaced.push(page.ids())) {
                tracing::warn!("{error}; compact will reclaim the rest of this dropped space");
            }
        }
        let written = store_spaces(&state, |_, layers| match layers.frozen.is_empty() {
            true => Ok(layers.root),
            false => Builder::merge(pages, layers.root, &layers.frozen, &mut replaced),
        });
        drop(state);
        manifest.next_page = pages.next_id();
        self.last_written = manifest.next_page - first_page;
        let unused = first_page..manifest.next_page;
        manifest.spaces = match written.and_then(|spaces| pages.flush().map(|()| spaces)) {
            Ok(spaces) => spaces,
            Err(error) => {
                self.garbage.push_front((Weak::new(), vec![unused]));
                return Err(error);
            }
        };
        let replaced = coalesce(replaced);
        manifest.garbage = self.garbage.iter().flat_map(|lot| &lot.1).chain(&replaced).cloned().collect();
        if let Err(error) = publish(disk, &manifest) {
            // It may have been replaced all the same, so these pages must outlive this generation.
            self.garbage.push_back((Arc::downgrade(&self.generation), vec![unused]));
            return Err(error);
        }
        replaced.iter().flat_map(Range::clone).for_each(|id| pages.forget(id));
        self.garbage.push_back((Arc::downgrade(&self.generation), replaced));
        self.install(disk, manifest, pages.clone());
        Ok(())
    }

    /// A checkpoint that writes everything to a new directory, since sled's file seldom shrinks.
    pub fn compact(&mut self, disk: &Disk, is_wanted: IsWanted) -> Result<u64> {
        let (state, mut manifest) = self.freeze(disk)?;
        let old = self.generation.pages.clone();
        // Past any directory that a failed compaction has left.
        manifest.pages =
            directory::page_directories(&disk.path)?.last().map_or(0, |&last| last).max(manifest.pages) + 1;
        let path = directory::page_directory(&disk.path, manifest.pages);
        let pages = Arc::new(Pages::new(path, old.next_id()));
        pages.set_discarded(true);
        manifest.spaces = copy_spaces(&state, &pages, &disk.head, is_wanted)?;
        manifest.next_page = pages.next_id();
        drop(state);
        pages.set_discarded(false);
        publish(disk, &manifest)?;
        old.set_discarded(true);
        old.cache_within(0, 0);
        self.garbage.clear();
        disk.garbage_pages.store(0, Relaxed);
        let freed = old.file_bytes().saturating_sub(pages.file_bytes());
        self.install(disk, manifest, pages);
        Ok(freed)
    }

    /// Returns the state to be written, and a manifest for it that has no spaces yet.
    fn freeze(&self, disk: &Disk) -> Result<(State, Manifest)> {
        if self.manifest.position == Position(0) {
            // With a manifest there before any page, pages without one can only mean that it was lost.
            self.manifest.write(&disk.path)?;
        }
        Ok(disk.head.rearrange(|state| {
            state.freeze();
            let manifest =
                Manifest { pages: self.manifest.pages, ..Manifest::at(disk.journal.cut(), &disk.head) };
            (state.clone(), manifest)
        }))
    }

    fn install(&mut self, disk: &Disk, mut manifest: Manifest, pages: Arc<Pages>) {
        let number = self.generation.number + 1;
        self.generation = Arc::new(Generation { number, pages, schedule: disk.schedule.clone() });
        disk.head.rearrange(|state| {
            for (&space, stored) in &manifest.spaces {
                state.thaw(space, stored.created, stored.root);
            }
            state.generation = Some(self.generation.clone());
        });
        disk.journal.retire(manifest.position);
        disk.budget.checkpointed(&manifest, &disk.head.latest());
        manifest.garbage = Vec::new();
        self.manifest = manifest;
    }

    /// Deletes some of the chunks that no snapshot reads, and says whether there were any.
    pub fn sweep(&mut self, disk: &Disk) -> Result<bool> {
        let mut ids = Vec::new();
        while ids.len() < SWEEP_STEP
            && let Some((readers, lot)) = self.garbage.front_mut()
            && readers.strong_count() == 0
        {
            match lot.last_mut().map(Range::next) {
                Some(Some(id)) => ids.push(id),
                Some(None) => drop(lot.pop()),
                None => drop(self.garbage.pop_front()),
            }
        }
        if ids.is_empty() {
            return Ok(false);
        }
        if let Err(error) = self.pages().recover().and_then(|()| self.pages().remove(&ids)) {
            self.garbage.push_front((Weak::new(), coalesce(ids.iter().map(|&id| id..id + 1).collect())));
            return Err(error);
        }
        disk.garbage_pages.fetch_sub(ids.len() as u64, Relaxed);
        disk.swept_pages.fetch_add(ids.len() as u64, Relaxed);
        Ok(true)
    }
}

fn publish(disk: &Disk, manifest: &Manifest) -> Result<()> {
    // The change log has to reach the checkpoint. If the journal has failed, this checkpoint is the cure,
    // and must do the journal's part in making the directory itself durable.
    if disk.journal.syncer.sync().is_err() {
        directory::entries_to_sync(&disk.path).iter().try_for_each(|path| directory::sync(path))?;
    }
    manifest.write(&disk.path)
}

fn store_spaces(
    state: &State,
    mut write: impl FnMut(Space, &Layers) -> Result<Option<Root>>,
) -> Result<BTreeMap<Space, Stored>> {
    let mut spaces = state.spaces.entries();
    spaces.sort_unstable_by_key(|entry| entry.0);
    let stored = spaces.into_iter().map(|(space, layers)| {
        Ok((space, Stored { root: write(space, layers)?, totals: layers.totals, created: layers.created }))
    });
    stored.collect()
}

/// Writes all of a state to empty pages, durably. It gives up if the store closes meanwhile, or the
/// copy is no longer wanted.
pub(super) fn copy_spaces(
    state: &State,
    pages: &Pages,
    head: &Head,
    is_wanted: IsWanted,
) -> Result<BTreeMap<Space, Stored>> {
    let check = || if is_wanted() { head.ensure_open() } else { Err(Error::Stopped) };
    let spaces = store_spaces(state, |space, _| Builder::copy(pages, state, space, check))?;
    pages.flush()?;
    Ok(spaces)
}

/// Joins neighbouring runs of ids. The result is in descending order, so popping it goes upwards.
fn coalesce(mut runs: Vec<Range<u64>>) -> Vec<Range<u64>> {
    runs.sort_unstable_by_key(|ids| std::cmp::Reverse(ids.start));
    runs.dedup_by(|lower, upper| {
        let touching = lower.end == upper.start;
        if touching {
            upper.start = lower.start;
        }
        touching
    });
    runs
}
