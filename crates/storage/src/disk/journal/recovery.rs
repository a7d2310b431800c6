//! Opening the journal: replaying what the last checkpoint lacks, and cutting off a torn end.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::record::{self, Commit};
use super::segment::{self, Records, Segment};
use super::syncer::{self, Syncer};
use super::{Active, Journal, Tail};
use crate::disk::directory::{self, Doing};
use crate::{Error, Position, Result};

impl Journal {
    /// Hands `replay` each commit past `checkpoint`, with its position and the next free id.
    pub fn open(
        data_directory: &Path,
        limit: u64,
        checkpoint: Position,
        mut replay: impl FnMut(Commit, Position, u64),
    ) -> Result<Self> {
        let path = data_directory.join("journal");
        directory::create_private(&path)?;
        let mut segments = Segment::list(&path)?;
        let first = segments.partition_point(|segment| segment.base < checkpoint);
        let (mut end, mut last, mut damage, mut torn) = (first, checkpoint, None, false);
        while let Some(segment) = segments.get_mut(end).filter(|segment| segment.base == last) {
            let mut records = Records::open(segment::path(&path, last), segment.start(), segment.len)?;
            while let Some(header) = records.header()?
                && let Some(body) = records.body(&header)?
            {
                replay(
                    record::commit(&body).ok_or_else(|| records.damage())?,
                    header.position,
                    header.next_id,
                );
                segment.note(records.mark);
            }
            torn = records.mark.offset < segment.len;
            (segment.len, last, damage) = (records.mark.offset, records.mark.after, Some(records.damage()));
            end += 1;
        }

        // What was never synced may be torn. What was synced may not.
        let synced = syncer::read_marker(&path);
        if last < synced {
            let what = match damage {
                Some(Error::Corrupt(what)) => what,
                _ => format!("{} is missing", segment::path(&path, last).display()),
            };
            return Err(Error::Corrupt(format!(
                "{what}: restore a backup, or delete {} to give up the writes from there on",
                syncer::marker_path(&path).display()
            )));
        }
        if end < segments.len() {
            for orphan in segments.drain(end..).rev() {
                let orphan = segment::path(&path, orphan.base);
                fs::remove_file(&orphan).doing("delete", &orphan)?;
            }
            directory::sync(&path)?;
        }
        let active = segments[first..].last().map(|segment| resume(&path, segment, torn)).transpose()?;

        // After `kill -9`, what was just replayed may still be in the system's cache alone.
        let mut unsynced = directory::entries_to_sync(data_directory);
        unsynced.extend(segments[first..].iter().map(|segment| segment::path(&path, segment.base)));
        unsynced.push(path.clone());
        Ok(Self {
            limit,
            replay_bytes: segments[first..].iter().map(|segment| segment.len).sum::<u64>().into(),
            tail: Mutex::new(Tail { segments: segments.into(), active, last }),
            unfinished: Mutex::default(),
            syncer: Syncer::new(&path, unsynced, synced.max(checkpoint), last)?,
            path,
        })
    }
}

fn resume(journal: &Path, segment: &Segment, torn: bool) -> Result<Active> {
    let path = segment::path(journal, segment.base);
    let file = directory::open_or_create(&path).doing("open", &path)?;
    if torn {
        file.set_len(segment.len).and_then(|()| file.sync_all()).doing("cut the torn end off", &path)?;
    }
    Ok(Active { path, file: Arc::new(file), filled: segment.len })
}
