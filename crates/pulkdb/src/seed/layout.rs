//! Which file of a seed goes into which collection.
//!
//! ```text
//! seed/shop/orders.bson           shop.orders, as mongodump writes it
//! seed/shop/orders.metadata.json  its options and indexes
//! seed/shop/users.json            shop.users
//! seed/blog.posts.json            blog.posts, as Compass exports it
//! seed/notes.json                 test.notes, as mongoimport would
//! ```

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use pulkdb_engine::BUCKETS_PREFIX;
use pulkdb_value::Result;
use tracing::warn;

use super::fault;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Metadata,
    Bson,
    Json,
}

const SUFFIXES: [(&str, Format); 5] = [
    (".metadata.json", Format::Metadata),
    (".bson", Format::Bson),
    (".json", Format::Json),
    (".jsonl", Format::Json),
    (".ndjson", Format::Json),
];

pub struct FileName<'a> {
    stem: &'a str,
    pub format: Format,
    pub gzipped: bool,
}

impl<'a> FileName<'a> {
    /// `None` for a file that is no part of a seed.
    pub fn of(path: &'a Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let (name, gzipped) = without_suffix(name, ".gz").map_or((name, false), |name| (name, true));
        SUFFIXES
            .iter()
            .find_map(|&(suffix, format)| Some(Self { stem: without_suffix(name, suffix)?, format, gzipped }))
    }
}

fn without_suffix<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    let (stem, end) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
    end.eq_ignore_ascii_case(suffix).then_some(stem)
}

/// The files of one collection or view. It has at least one.
#[derive(Default)]
pub struct Source {
    pub database: String,
    pub collection: String,
    pub metadata: Option<PathBuf>,
    pub data: Option<PathBuf>,
    /// The data is a time series, in the buckets that mongod packs it into.
    pub in_buckets: bool,
}

impl Source {
    /// The file that defines the collection.
    pub fn path(&self) -> &Path {
        self.metadata.as_deref().or(self.data.as_deref()).expect("a source has a file")
    }
}

/// The collections of a seed, by name.
pub fn find(root: &Path) -> Result<Vec<Source>> {
    let root_directory = root.canonicalize().map_err(|error| fault(root, None, error))?;
    let (entries, directory) = match root.is_dir() {
        true => (list(root)?, root_directory.as_path()),
        false => (vec![root.to_owned()], root_directory.parent().unwrap_or(root)),
    };
    // `dump/shop` is the directory of a database, as much as when `dump` is the seed.
    let is_dumped = |path: &PathBuf| FileName::of(path).is_some_and(|name| name.format == Format::Bson);
    let database = entries.iter().any(is_dumped).then(|| name_of(directory));
    let mut found = Found::default();
    for entry in entries {
        if entry.is_dir() {
            let database = name_of(&entry);
            list(&entry)?.into_iter().try_for_each(|path| found.add(path, Some(&database)))?;
        } else if FileName::of(&entry).is_some_and(|name| name.stem == "oplog" && name.format == Format::Bson)
        {
            warn!(target: "storage", file = %entry.display(), "Not replaying the seed's oplog");
        } else {
            found.add(entry, database.as_deref())?;
        }
    }
    if found.0.is_empty() {
        let expected = "expected a mongodump directory, DATABASE/COLLECTION.json or DATABASE.COLLECTION.json";
        return Err(fault(root, None, format_args!("nothing to load; {expected}")));
    }
    Ok(found.0.into_values().collect())
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The entries of a directory that are not hidden, in order.
fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    let paths = directory.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(|error| fault(directory, None, error))?;
    paths.retain(|path| !name_of(path).starts_with('.'));
    paths.sort();
    Ok(paths)
}

#[derive(Default)]
struct Found(BTreeMap<(String, String), Source>);

impl Found {
    fn add(&mut self, path: PathBuf, directory: Option<&str>) -> Result<()> {
        let Some(FileName { stem, format, .. }) = FileName::of(&path) else {
            warn!(target: "storage", file = %path.display(), "Skipping what is neither JSON nor BSON");
            return Ok(());
        };
        // mongodump notes its own version there.
        if stem == "prelude" && format == Format::Json && is_dump_prelude(&path) {
            return Ok(());
        }
        // mongodump escapes names as in a URL's query.
        let stem = stem.replace('+', " ");
        let stem = percent_decode_str(&stem).decode_utf8_lossy();
        let (database, collection) = match (directory, stem.strip_prefix("$admin.")) {
            (_, Some(accounts)) => ("admin", accounts),
            (Some(database), None) => (database, &*stem),
            (None, None) => stem.split_once('.').unwrap_or(("test", &stem)),
        };
        if is_kept_by_server(database, collection) {
            return Ok(());
        }
        let series = collection.strip_prefix(BUCKETS_PREFIX);
        let (database, collection) = (database.to_owned(), series.unwrap_or(collection).to_owned());
        let entry = self.0.entry((database.clone(), collection.clone()));
        let source = entry.or_insert(Source { database, collection, ..Source::default() });
        source.in_buckets |= series.is_some();
        let slot = if format == Format::Metadata { &mut source.metadata } else { &mut source.data };
        match slot.replace(path.clone()) {
            Some(other) => {
                Err(fault(&path, None, format_args!("{} is for the same collection", other.display())))
            }
            None => Ok(()),
        }
    }
}

/// Tells mongodump's `prelude.json` from a collection of that name.
fn is_dump_prelude(path: &Path) -> bool {
    super::read::metadata(path).is_ok_and(|prelude| prelude.contains("ToolVersion"))
}

fn is_kept_by_server(database: &str, collection: &str) -> bool {
    matches!(database, "config" | "local")
        || matches!(collection, "system.version" | "system.keys" | "system.views" | "system.profile")
}
