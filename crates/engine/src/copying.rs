//! Copying collections, with their documents, finished indexes and options, into spaces of their own.
//!
//! A store in memory shares the data, and any other holds a commit whole. So a large copy is filled in many
//! commits before the one that gives it a name. Meanwhile a mark lists its spaces, for the sweep after a crash.

use std::sync::Arc;

use bytes::Bytes;
use pulkdb_storage::{Direction, EVERYTHING, Space};
use pulkdb_value::{Array, Binary, Code, Context, Document, Result, Value, bail, doc, time};

use crate::staging::{Staging, is_abandoned};
use crate::txn::COMMIT_BYTES;
use crate::{Access, Collection, Engine, Txn};

/// Keyed by the name of a [`Staging`].
const MARKS: Space = 4;
/// About what a small entry takes in a commit, beside its bytes.
const ENTRY_BYTES: usize = 64;

/// Which space is a copy of which.
type Pairs = Vec<(Space, Space)>;

impl Access {
    /// `find` checks that copies may be made, and says of what. `install` puts them to use, all in one commit.
    pub fn write_copies(
        &mut self,
        cx: &Context,
        find: impl Fn(&mut Txn) -> Result<Vec<Collection>>,
        install: impl Fn(&mut Txn, Vec<Collection>) -> Result<()>,
    ) -> Result<()> {
        let large = self.write(cx, |txn| {
            let mut copies = find(txn)?;
            let is_large = txn.engine.store().is_persistent() && cx.blocking(|| is_large(txn, &copies))?;
            let pairs = renumber(txn, &mut copies)?;
            if is_large {
                return Ok(Some((txn.clone(), copies, pairs)));
            }
            pairs.into_iter().for_each(|(from, to)| txn.store.copy_space(from, to));
            install(txn, copies).map(|()| None)
        })?;
        let Some((source, copies, pairs)) = large else { return Ok(()) };

        let staging = Staging::beside(&copies[0].namespace, self.engine());
        let mark = staging.namespace.as_str().as_bytes();
        self.mark(cx, mark, &pairs)?;
        let filled = pairs.into_iter().try_for_each(|pair| self.fill(cx, &source, pair, mark));
        let outcome = filled.and_then(|()| {
            self.write(cx, |txn| {
                find(txn)?;
                keep_mark(txn, mark)?;
                txn.store.delete(MARKS, mark);
                install(txn, copies.clone())
            })
        });
        // The operation may have been killed, and its first error is the one to report.
        outcome.inspect_err(|_| _ = self.write(&Context::default(), |txn| drop_marked(txn, mark)))
    }

    fn mark(&mut self, cx: &Context, mark: &[u8], pairs: &[(Space, Space)]) -> Result<()> {
        let spaces = Array::from_iter(pairs.iter().map(|(_, to)| *to as i64));
        self.write(cx, |txn| {
            txn.store.put(MARKS, mark, doc! { "spaces": spaces, "at": Value::Date(time::now()) }.as_bytes());
            Ok(())
        })
    }

    fn fill(&mut self, cx: &Context, source: &Txn, (from, to): (Space, Space), mark: &[u8]) -> Result<()> {
        let mut totals = source.totals(from)?;
        let mut commit = |entries: &[(Vec<u8>, Bytes)]| {
            cx.check_now()?;
            let totals = std::mem::take(&mut totals);
            self.write(cx, |txn| {
                keep_mark(txn, mark)?;
                entries.iter().for_each(|(key, value)| txn.store.put(to, key, value));
                txn.store.adjust_totals(to, totals.entries, totals.bytes);
                Ok(())
            })
        };
        let (mut entries, mut bytes) = (Vec::new(), 0);
        source.visit(from, EVERYTHING, Direction::Forward, |key, value| {
            bytes += key.len() + value.len() + ENTRY_BYTES;
            entries.push((key.to_vec(), value));
            if bytes >= COMMIT_BYTES {
                commit(&std::mem::take(&mut entries))?;
                bytes = 0;
            }
            Ok(true)
        })?;
        commit(&entries)
    }
}

fn is_large(txn: &Txn, collections: &[Collection]) -> Result<bool> {
    let mut bytes = 0;
    for collection in collections {
        let totals = txn.collection_totals(collection)?;
        bytes += totals.bytes as usize + totals.entries as usize * collection.indexes.len() * ENTRY_BYTES;
    }
    Ok(bytes > COMMIT_BYTES)
}

/// Gives each collection a new UUID and new spaces, and leaves out its unfinished indexes.
fn renumber(txn: &Txn, copies: &mut [Collection]) -> Result<Pairs> {
    let mut pairs = Pairs::new();
    for copy in copies {
        copy.uuid = Binary::random_uuid();
        copy.indexes.retain(|index| index.ready);
        let first = txn.allocate(1 + copy.indexes.len() as u64)?;
        let spaces = copy.indexes.iter_mut().map(|index| &mut Arc::make_mut(index).space);
        let spaces = std::iter::once(&mut copy.records).chain(spaces).zip(first..);
        pairs.extend(spaces.map(|(space, fresh)| (std::mem::replace(space, fresh), fresh)));
    }
    Ok(pairs)
}

/// Makes the commit depend on the sweep not having dropped the copy.
fn keep_mark(txn: &mut Txn, mark: &[u8]) -> Result<()> {
    if txn.get(MARKS, mark)?.is_none() {
        bail!(Code::OperationFailed, "the copy took so long that another server dropped it")
    }
    txn.store.guard(MARKS, mark);
    Ok(())
}

fn drop_marked(txn: &mut Txn, mark: &[u8]) -> Result<()> {
    let Some(listed) = txn.get(MARKS, mark)?.map(Document::from_stored) else { return Ok(()) };
    for space in listed.get("spaces").into_array().unwrap_or_default().refs() {
        space.as_exact_i64().inspect(|space| txn.store.drop_space(*space as Space));
    }
    txn.store.delete(MARKS, mark);
    Ok(())
}

/// Drops the copies that a crash has left unfinished.
pub(crate) fn drop_abandoned_copies(engine: &Arc<Engine>, cx: &Context) -> Result<()> {
    engine.access().write(cx, |txn| {
        txn.clone().visit(MARKS, EVERYTHING, Direction::Forward, |mark, listed| {
            let Value::Date(at) = Document::from_stored(listed).get("at") else { return Ok(true) };
            if is_abandoned(&String::from_utf8_lossy(mark), at, engine, engine.store().is_remote()) {
                drop_marked(txn, mark)?;
            }
            Ok(true)
        })
    })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use pulkdb_value::Namespace;

    use super::*;

    #[test]
    fn a_marked_copy_is_dropped_once_no_one_fills_it() {
        let (engine, cx) = (Engine::new(pulkdb_storage::memory(Default::default())), Context::default());
        let (access, staging) = (&mut engine.access(), Staging::beside(&Namespace::new("db", "c"), &engine));
        let (mark, pair) = (staging.namespace.to_string(), (2000, 2001));
        let mut source = access.read().unwrap();
        source.store.put(pair.0, b"key", b"value");
        access.mark(&cx, mark.as_bytes(), &[pair]).unwrap();
        access.fill(&cx, &source, pair, mark.as_bytes()).unwrap();
        let is_kept = || {
            crate::sweep(&engine, &cx).unwrap();
            engine.access().read().unwrap().get(pair.1, b"key").unwrap().is_some()
        };
        assert!(is_kept());
        drop(staging);
        assert!(!is_kept());
        assert!(access.fill(&cx, &source, pair, mark.as_bytes()).is_err());
    }
}
