//! The `checkpoint` file: everything that leads into the pages. Replacing it is what completes a checkpoint.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;

use super::codec::{Reader, put_number, put_signed, seal, unseal};
use super::directory::{self, Doing};
use super::pages::{PageRef, Root};
use crate::local::Head;
use crate::{Error, FIRST_ID, Position, Result, Space, Totals};

const FILE: &str = "checkpoint";

#[derive(Clone)]
pub(super) struct Manifest {
    /// The last commit that the pages include.
    pub position: Position,
    pub last_change: Position,
    pub next_id: u64,
    /// The number of the directory that holds the pages.
    pub pages: u64,
    pub next_page: u64,
    pub spaces: BTreeMap<Space, Stored>,
    /// The chunks that nothing leads to any more, so that their sweep resumes after a restart.
    pub garbage: Vec<Range<u64>>,
}

#[derive(Clone, Copy)]
pub(super) struct Stored {
    pub root: Option<Root>,
    pub totals: Totals,
    /// As in the space's layers. It only matters within one run, and is not written.
    pub created: Position,
}

impl Manifest {
    /// A manifest for the commits up to `position`, with no spaces yet.
    pub fn at(position: Position, head: &Head) -> Self {
        Self {
            position,
            last_change: head.last_change().min(position),
            next_id: head.allocate(0),
            ..Self::default()
        }
    }

    /// A directory without the file has had no checkpoint.
    pub fn read(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(FILE);
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.doing("read", &path)?,
        };
        let manifest = unseal(&bytes, 0).and_then(Self::decode);
        manifest
            .map(Some)
            .ok_or_else(|| Error::Corrupt(format!("{} fails its checksum: restore a backup", path.display())))
    }

    pub fn write(&self, directory: &Path) -> Result<()> {
        let mut bytes = self.encode();
        seal(&mut bytes, 0);
        directory::replace_file(&directory.join(FILE), &bytes)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let head = [self.position.0, self.last_change.0, self.next_id, self.pages, self.next_page];
        head.into_iter().for_each(|number| put_number(&mut out, number));
        put_number(&mut out, self.spaces.len() as u64);
        for (&space, stored) in &self.spaces {
            put_number(&mut out, space);
            put_signed(&mut out, stored.totals.entries);
            put_signed(&mut out, stored.totals.bytes);
            put_number(&mut out, stored.root.is_some().into());
            if let Some(root) = stored.root {
                root.page.encode(&mut out);
                put_number(&mut out, root.bytes);
            }
        }
        put_number(&mut out, self.garbage.len() as u64);
        for ids in &self.garbage {
            put_number(&mut out, ids.start);
            put_number(&mut out, ids.end - ids.start);
        }
        out
    }

    pub fn stored_bytes(&self) -> u64 {
        self.spaces.values().filter_map(|stored| stored.root).map(|root| root.bytes).sum()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let reader = &mut Reader(bytes);
        let space = |reader: &mut Reader| {
            let space = reader.number()?;
            let totals = Totals { entries: reader.signed()?, bytes: reader.signed()? };
            let root = match reader.number()? {
                0 => None,
                _ => Some(Root { page: PageRef::decode(reader)?, bytes: reader.number()? }),
            };
            Some((space, Stored { root, totals, created: Position(0) }))
        };
        Some(Self {
            position: Position(reader.number()?),
            last_change: Position(reader.number()?),
            next_id: reader.number()?,
            pages: reader.number()?,
            next_page: reader.number()?,
            spaces: reader.list(space)?.into_iter().collect(),
            garbage: reader.list(|reader| {
                reader.number().and_then(|start| Some(start..start.checked_add(reader.number()?)?))
            })?,
        })
    }
}

impl Default for Manifest {
    fn default() -> Self {
        let (position, last_change, next_page, spaces, garbage) = Default::default();
        Self { position, last_change, next_id: FIRST_ID, pages: 1, next_page, spaces, garbage }
    }
}
