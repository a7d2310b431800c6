//! `--seed`: fills an empty store from files, before any client can connect.
//!
//! A load takes many commits, so a setting marks it as under way until the last. A store with that
//! mark is never served: the next seed starts over, and a start without a seed is refused.

mod layout;
mod read;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pulkdb_engine::BUCKETS_PREFIX;
use pulkdb_value::{Array, Code, Context, Document, Error, Result, Value, doc, ensure, error};
use pulkdb_wire::{Message, Sequence};
use tracing::info;

use crate::dispatch;
use crate::server::StartError;
use crate::state::State;
use layout::Source;
use read::{Documents, Place};

const MARK: &str = "seed";
const BATCH_DOCUMENTS: usize = 1000;
const BATCH_BYTES: usize = 8 << 20;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// Loads the configured seed, if there is one and the store is empty.
pub fn prepare(server: &Arc<State>) -> Result<(), StartError> {
    if server.store.is_remote() {
        // Discarding a partial seed could take other servers' writes with it.
        let advice = "--seed cannot load a store that servers share; use mongorestore or mongoimport";
        return server.config.seed.as_ref().map_or(Ok(()), |_| Err(StartError::Config(advice.into())));
    }
    let storage = |error: Error| StartError::Storage(error.message().into());
    let mark = server.setting(MARK).map_err(storage)?;
    let interrupted = mark.is_some_and(|mark| mark.get_ref("underWay").is_truthy());
    let Some(path) = &server.config.seed else {
        let advice = "the store holds part of an interrupted seed; start with --seed to load it afresh";
        return if interrupted { Err(StartError::Storage(advice.into())) } else { Ok(()) };
    };
    if interrupted {
        info!(target: "storage", "Discarding an interrupted seed");
        discard(server).map_err(storage)?;
    } else if !databases(server).map_err(storage)?.is_empty() {
        info!(target: "storage", "Not seeding, since the store holds data");
        return Ok(());
    }
    set_mark(server, true).map_err(storage)?;
    let loaded = load(server, path);
    if loaded.is_err() {
        discard(server).map_err(storage)?;
    }
    set_mark(server, false).map_err(storage)?;
    loaded.map_err(|error| StartError::Config(format!("cannot seed: {}", error.message())))
}

fn set_mark(server: &State, under_way: bool) -> Result<()> {
    server.change_setting(MARK, &Context::default(), |_| Ok(doc! { "underWay": under_way })).map(drop)
}

fn databases(server: &State) -> Result<Vec<String>> {
    server.engine.access().read()?.databases()
}

fn discard(server: &State) -> Result<()> {
    let databases = databases(server)?;
    let mut access = server.engine.access();
    access.write(&Context::default(), |txn| databases.iter().try_for_each(|name| txn.drop_database(name)))
}

fn load(server: &Arc<State>, path: &Path) -> Result<()> {
    let sources = layout::find(path)?;
    let started = Instant::now();
    let mut loader = Loader { server, documents: 0, reported: started };
    sources.iter().try_for_each(|source| loader.load(source))?;
    let milliseconds = started.elapsed().as_millis() as u64;
    info!(target: "storage", collections = sources.len(), documents = loader.documents, milliseconds, "Seeded");
    Ok(())
}

/// What is wrong with a file, or with a place in it.
fn fault(path: &Path, place: Option<Place>, problem: impl std::fmt::Display) -> Error {
    let place = place.map_or_default(|place| format!(", {place}"));
    error!(Code::BadValue, "{}{place}: {problem}", path.display())
}

struct Loader<'a> {
    server: &'a Arc<State>,
    documents: usize,
    reported: Instant,
}

impl Loader<'_> {
    /// Creates a collection, fills it, and then builds its indexes.
    fn load(&mut self, source: &Source) -> Result<()> {
        let metadata = source.metadata.as_deref().map(read::metadata).transpose()?.unwrap_or_default();
        // A dump shortens the file names of long collection names.
        let name = metadata.get_ref("collectionName").as_str().filter(|_| source.collection.contains('$'));
        let name = name.unwrap_or(&source.collection);
        let refused = |error: Error| fault(source.path(), None, error.message());

        self.create(source, name, &metadata).map_err(refused)?;
        if let Some(path) = &source.data {
            let prefix = if source.in_buckets { BUCKETS_PREFIX } else { "" };
            self.fill(source, &format!("{prefix}{name}"), path)?;
        }
        self.report(source, "Seeding: building indexes");
        self.index(source, name, &metadata).map_err(refused)
    }

    fn create(&self, source: &Source, name: &str, metadata: &Document) -> Result<()> {
        let options = metadata.get("options");
        ensure!(options.is_nullish() || options.as_document().is_some(), 14, "options must be a document");
        let command = doc! { "create": name };
        let options = options.into_document().unwrap_or_default();
        self.run(source, command.elements().chain(options.elements()).collect(), Vec::new()).map(drop)
    }

    fn index(&self, source: &Source, name: &str, metadata: &Document) -> Result<()> {
        let listed = metadata.get("indexes");
        ensure!(listed.is_nullish() || listed.as_array().is_some(), 14, "indexes must be an array");
        let comes_with_collection = |spec: &Value| {
            spec.as_document().is_some_and(|spec| {
                spec.get_ref("name").as_str() == Some("_id_") || spec.get_ref("clustered").is_truthy()
            })
        };
        let listed = listed.into_array().unwrap_or_default();
        let indexes: Array = listed.iter().filter(|spec| !comes_with_collection(spec)).collect();
        if !indexes.is_empty() {
            let command =
                doc! { "createIndexes": name, "indexes": indexes, "ignoreUnknownIndexOptions": true };
            self.run(source, command, Vec::new())?;
        }
        Ok(())
    }

    fn fill(&mut self, source: &Source, name: &str, path: &Path) -> Result<()> {
        let mut file = Documents::open(path)?;
        // A dump is a copy of a database, where documents may be older than the validator.
        let command = doc! {
            "insert": name,
            "bypassDocumentValidation": file.is_dump(),
            "bypassEmptyTsReplacement": true,
        };
        loop {
            let (mut places, mut documents, mut bytes) = (Vec::new(), Vec::new(), 0);
            while documents.len() < BATCH_DOCUMENTS
                && bytes < BATCH_BYTES
                && let Some((place, document)) = file.next_document()?
            {
                bytes += document.size();
                places.push(place);
                documents.push(document);
            }
            if documents.is_empty() {
                return Ok(());
            }
            let batch = vec![Sequence { name: "documents".into(), documents }];
            let reply = self.run(source, command.clone(), batch);
            let reply = reply.map_err(|error| fault(path, None, error.message()))?;
            let refusals = reply.get("writeErrors").into_array().unwrap_or_default();
            if let Some(refusal) = refusals.get(0).as_document() {
                let place = refusal.get("index").as_exact_i32().and_then(|at| places.get(at as usize));
                return Err(fault(
                    path,
                    place.copied(),
                    refusal.get_ref("errmsg").as_str().unwrap_or_default(),
                ));
            }
            self.documents += places.len();
            self.report(source, "Seeding");
        }
    }

    fn run(&self, source: &Source, command: Document, sequences: Vec<Sequence>) -> Result<Document> {
        let body = command.with("$db", source.database.as_str());
        dispatch::run_as_server(self.server, &Message { body, sequences })
    }

    fn report(&mut self, source: &Source, activity: &str) {
        if self.reported.elapsed() >= PROGRESS_INTERVAL {
            self.reported = Instant::now();
            let file = source.data.as_deref().unwrap_or(source.path()).display();
            info!(target: "storage", %file, documents = self.documents, "{activity}");
        }
    }
}
