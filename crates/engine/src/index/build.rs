//! Building indexes while writes go on.
//!
//! 1. The index enters the catalog as not ready. From that commit on every writer keeps it up, and
//!    writers that began earlier conflict on the catalog entry and start again.
//! 2. The existing documents are indexed a batch at a time. A batch guards its documents, so it
//!    commits only if none changed since it was read.
//! 3. The index is marked ready.

use std::ops::Bound;
use std::sync::Arc;

use pulkdb_pipeline::{Source, share_out};
use pulkdb_storage::Direction;
use pulkdb_value::{Code, Context, Document, Namespace, Reservation, Result, bail, display, ensure, error};

use super::{Entries, Index, spec};
use crate::records::{record_id, record_key};
use crate::{Access, Collection, Engine, EventKind, Txn};

const MAX_INDEXES: usize = 64;
const BATCH_DOCUMENTS: usize = 1 << 18;
const BATCH_BYTES: usize = 128 << 20;
/// About what an entry takes on its way from a document to the store.
const ENTRY_BYTES: usize = 128;
/// Batches smaller than this are not worth waking other threads for.
const PARALLEL_DOCUMENTS: usize = 2048;

pub struct Created {
    pub collection_created: bool,
    pub indexes_before: usize,
    pub indexes_after: usize,
    /// Some of the indexes were there already.
    pub repeated: bool,
}

/// Creates those of the indexes that do not exist yet, all or none.
pub fn create_indexes(
    access: &mut Access,
    cx: &Context,
    namespace: &Namespace,
    specs: &[Document],
) -> Result<Created> {
    let (in_transaction, engine) = (access.transaction.is_some(), access.engine().clone());
    let _running = engine.builds.read();
    let (created, unfinished) = access.write(cx, |txn| {
        let collection_created = txn.writable(namespace)?.is_none();
        let mut collection = Collection::clone(&*txn.writable_or_create(namespace)?);
        let indexes_before = collection.index_count();
        let (mut unfinished, mut repeated) = (Vec::new(), false);
        for spec in specs {
            ensure!(
                !(collection_created && spec.contains("clustered") && spec.contains("unique")),
                6100900,
                "Cannot implicitly create a new collection with createIndex 'clustered' option"
            );
            let spec = spec::normalize(spec, &collection)?;
            let index = match spec::find_same(&spec, &collection)? {
                Some(index) => index.clone(),
                None => {
                    ensure!(
                        collection.listed_indexes().count() < MAX_INDEXES,
                        Code::CannotCreateIndex,
                        "add index fails, too many indexes for {namespace} key:{}",
                        spec.get("key")
                    );
                    collection.indexes.push(Arc::new(Index::new(spec, txn.allocate(1)?, false)?));
                    collection.indexes[collection.indexes.len() - 1].clone()
                }
            };
            // An equal index that is not ready belongs to another build, or to one that a crash cut
            // short. Indexing a document twice is harmless, so this build joins in.
            repeated |= index.ready;
            if !index.ready && !unfinished.contains(&index.space) {
                unfinished.push(index.space);
            }
        }
        let mut created = Created {
            collection_created,
            indexes_before,
            indexes_after: indexes_before + unfinished.len(),
            repeated,
        };
        // Nobody else can have written to a collection that this transaction created.
        let private = txn.is_creator_of(&collection)?;
        if in_transaction
            && !unfinished.is_empty()
            && !(private && txn.totals(collection.records)?.entries == 0)
        {
            let kind = if private { "non-empty" } else { "existing" };
            bail!(
                Code::OperationNotSupportedInTransaction,
                "Cannot create new indexes on {kind} collection {namespace} in a multi-document transaction."
            );
        }
        if private {
            created.collection_created = true;
            mark_ready(txn, &mut collection, &unfinished);
            unfinished.clear();
        }
        if created.indexes_after > indexes_before {
            txn.save(collection);
        }
        Ok((created, unfinished))
    })?;
    build(access, cx, namespace, &unfinished).map(|()| created)
}

/// Builds indexes anew from these specifications. Each serves under its old one until it takes its place.
pub fn rebuild_indexes(
    access: &mut Access,
    cx: &Context,
    namespace: &Namespace,
    specs: &[Document],
) -> Result<()> {
    let engine = access.engine().clone();
    let _running = engine.builds.read();
    let spaces: Vec<_> = access.write(cx, |txn| {
        let Some(collection) = txn.writable(namespace)? else {
            bail!(Code::NamespaceNotFound, "ns does not exist")
        };
        let (mut changed, first) = (Collection::clone(&collection), txn.allocate(specs.len() as u64)?);
        for (space, spec) in (first..).zip(specs) {
            changed.indexes.push(Arc::new(Index::new(spec.clone(), space, false)?));
        }
        txn.save(changed);
        Ok((first..).take(specs.len()).collect())
    })?;
    build(access, cx, namespace, &spaces)
}

fn build(access: &mut Access, cx: &Context, namespace: &Namespace, spaces: &[u64]) -> Result<()> {
    if spaces.is_empty() {
        return Ok(());
    }
    Build { namespace, spaces, next: 0, batch: BATCH_DOCUMENTS }.run(access, cx).inspect_err(|_| {
        _ = access.write(&Context::default(), |txn| abandon(txn, namespace, |space| spaces.contains(&space)));
    })
}

/// Drops unfinished indexes if nobody can be building them: this server runs no build, and shares its store
/// with no other.
pub(crate) fn drop_orphans(engine: &Arc<Engine>, cx: &Context, namespace: &Namespace) -> Result<()> {
    let Some(_idle) = engine.builds.try_write().filter(|_| !engine.store().is_remote()) else {
        return Ok(());
    };
    engine.access().write(cx, |txn| abandon(txn, namespace, |_| true))
}

fn abandon(txn: &mut Txn, namespace: &Namespace, doomed: impl Fn(u64) -> bool) -> Result<()> {
    if let Some(before) = txn.collection(namespace)? {
        let unfinished = before.indexes.iter().filter(|index| !index.ready && doomed(index.space));
        unfinished.fold(before.clone(), |collection, index| txn.drop_index(&collection, index));
    }
    Ok(())
}

fn mark_ready(txn: &mut Txn, collection: &mut Collection, spaces: &[u64]) {
    for space in spaces {
        let indexes = &mut collection.indexes;
        let Some(slot) = indexes.iter().position(|index| index.space == *space && !index.ready) else {
            continue;
        };
        let replaced =
            indexes.iter().position(|old| old.ready && !old.internal && old.name == indexes[slot].name);
        Arc::make_mut(&mut indexes[slot]).ready = true;
        match replaced {
            Some(old) => {
                indexes.swap(old, slot);
                txn.store.drop_space(indexes.remove(slot).space);
            }
            None => txn.announce_index(EventKind::CreateIndexes, collection, &collection.indexes[slot]),
        }
    }
}

struct Build<'a> {
    namespace: &'a Namespace,
    spaces: &'a [u64],
    /// The first record not yet indexed.
    next: u64,
    batch: usize,
}

impl Build<'_> {
    fn run(&mut self, access: &mut Access, cx: &Context) -> Result<()> {
        // Records past the present last one are indexed by their writers.
        let txn = access.read()?;
        let last = txn.end_record(&*self.collection(&txn)?, Direction::Backward)?;
        drop(txn);
        while self.next <= last {
            let mut attempts = 0;
            self.next = access.write(cx, |txn| {
                // A batch that keeps meeting writers shrinks until it slips between them.
                attempts += 1;
                self.batch =
                    if attempts > 1 { self.batch.div_ceil(4) } else { (self.batch * 2).min(BATCH_DOCUMENTS) };
                self.index_batch(txn, cx, last)
            })?;
        }
        Ok(())
    }

    fn collection(&self, txn: &Txn) -> Result<Arc<Collection>> {
        let present = |collection: &Arc<Collection>| {
            self.spaces.iter().all(|space| collection.spaces().any(|other| other == *space))
        };
        txn.collection(self.namespace)?.filter(present).ok_or_else(|| {
            error!(
                Code::IndexBuildAborted,
                "Index build aborted: the index or its collection {} was dropped", self.namespace
            )
        })
    }

    /// Indexes the next documents, and returns the record to go on from.
    fn index_batch(&mut self, txn: &mut Txn, cx: &Context, last: u64) -> Result<u64> {
        txn.writable(self.namespace)?;
        let before = self.collection(txn)?;
        let (mut rows, mut bytes, room) = (Vec::new(), 0, BATCH_BYTES.min(txn.working_memory()));
        let (start, end) = (record_key(self.next), record_key(last));
        let range = (Bound::Included(&start[..]), Bound::Included(&end[..]));
        let mut finished = txn.visit(before.records, range, Direction::Forward, |key, value| {
            bytes += value.len() + ENTRY_BYTES * self.spaces.len();
            rows.push((record_id(key), Document::from_stored(value)));
            cx.check().map(|()| rows.len() < self.batch && bytes < room)
        })?;

        let slots: Vec<_> = (0..before.indexes.len())
            .filter(|&slot| self.spaces.contains(&before.indexes[slot].space))
            .collect();
        let divide =
            |threads: usize| Ok(rows.chunks(rows.len().div_ceil(threads).max(PARALLEL_DOCUMENTS)).collect());
        let gathered =
            share_out(cx, divide, |rows, parts| gather(&before, &slots, rows, 2 * room / parts, cx));
        let mut parts = gathered.map_err(|fault| fault.context(failure(&before)))?;
        // The batch ends with the first part that was cut short.
        if let Some(cut) = parts.iter().position(|part| !part.is_whole) {
            parts.truncate(cut + 1);
            rows.truncate(parts.iter().map(|part| part.rows).sum());
            (self.batch, finished) = (rows.len(), false);
        }
        Reservation::expect(parts.iter().flat_map(|part| &part.entries).map(Entries::weight).sum());

        let mut collection = Collection::clone(&before);
        let mut changed = finished;
        let merge = |all: Vec<Entries>, part| -> Result<Vec<_>> {
            all.into_iter().zip(part).map(|(all, part)| all.merge(part)).collect()
        };
        let mut parts = parts.into_iter().map(|part| part.entries);
        let first = parts.next().unwrap_or_default();
        for entries in parts.try_fold(first, merge)? {
            for (slot, arrays) in entries.arrays() {
                if let Some(index) = collection.indexes[*slot].with_arrays(arrays) {
                    collection.indexes[*slot] = Arc::new(index);
                    changed = true;
                }
            }
            txn.prefetch_unique(&before, &entries)?;
            write_entries(txn, cx, &before, &entries)?;
        }
        rows.iter().for_each(|(record, _)| txn.store.guard(before.records, &record_key(*record)));
        if finished {
            mark_ready(txn, &mut collection, self.spaces);
        }
        if changed {
            txn.save(collection);
        }
        Ok(rows.last().filter(|_| !finished).map_or(last + 1, |(record, _)| (record + 1).min(last)))
    }
}

/// The sorted entries of some documents, for each index.
struct Part {
    entries: Vec<Entries>,
    rows: usize,
    is_whole: bool,
}

/// Stops early once the entries take more than `room`, as a document can have any number.
fn gather(
    collection: &Collection,
    slots: &[usize],
    rows: &[(u64, Document)],
    room: usize,
    cx: &Context,
) -> Result<Part> {
    let (mut entries, mut done) = (Vec::from_iter(slots.iter().map(|_| Entries::default())), 0);
    while let Some((record, document)) = rows.get(done)
        && entries.iter().map(Entries::weight).sum::<usize>() <= room
    {
        cx.check()?;
        for (&slot, entries) in slots.iter().zip(&mut entries) {
            entries.add(slot, &collection.indexes[slot], *record, document, cx)?;
        }
        done += 1;
    }
    entries.iter_mut().try_for_each(Entries::sort)?;
    Ok(Part { entries, rows: done, is_whole: done == rows.len() })
}

fn write_entries(txn: &mut Txn, cx: &Context, collection: &Collection, entries: &Entries) -> Result<()> {
    for entry in entries.iter() {
        cx.check()?;
        let index = &collection.indexes[entry.slot];
        if index.unique
            && txn.get(index.space, entry.key)?.is_some_and(|held| record_id(&held) != record_id(entry.value))
        {
            let document = txn.record(collection, record_id(entry.value))?.unwrap_or_default();
            return Err(index
                .duplicate_key(&collection.namespace, &document, entry.key)
                .context(failure(collection)));
        }
        txn.store.put(index.space, entry.key, entry.value);
    }
    Ok(())
}

fn failure(collection: &Collection) -> String {
    let show = |uuid: &pulkdb_value::Binary| display::uuid(&uuid.as_uuid().unwrap_or_default());
    let build = pulkdb_value::Binary::random_uuid();
    format!(
        "Index build failed: {}: Collection {} ( {} )",
        show(&build),
        collection.namespace,
        show(&collection.uuid)
    )
}
