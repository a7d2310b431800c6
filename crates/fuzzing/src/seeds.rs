//! Each target's first inputs, made from the commands of `tests/scripts`.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use pulkdb_testkit::Request;
use pulkdb_testkit::script::{self, Script};
use pulkdb_value::{Array, Document, Value, doc};
use pulkdb_wire::{Compressor, Envelope, Format};

use crate::server::DATABASE;

const MAX_SIZE: usize = 4096;
const MAX_DOCUMENTS: usize = 6;

/// A command, and what its script had done to its collection by then.
pub struct Sample {
    pub command: Document,
    /// The commands that made the collection and its indexes.
    definitions: Vec<Document>,
    previous: Option<Document>,
    documents: Option<Array>,
}

pub static SAMPLES: LazyLock<Vec<Sample>> = LazyLock::new(|| {
    let scripts = script::find(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/scripts"));
    let read = |path| samples(Script::read(path).expect("a script can be read").commands(DATABASE));
    scripts.expect("the scripts can be listed").iter().map(AsRef::as_ref).flat_map(read).collect()
});

fn samples(commands: Vec<Document>) -> Vec<Sample> {
    let mut collections = HashMap::<String, (Vec<Document>, Option<Array>)>::new();
    let mut samples = Vec::<Sample>::new();
    for command in commands.into_iter().filter(|command| command.size() < MAX_SIZE) {
        let Some((name, subject)) = command.first() else { continue };
        let collection = command.get_ref("collection").as_str().or(subject.as_str()).unwrap_or_default();
        let (definitions, documents) = collections.entry(collection.into()).or_default();
        samples.push(Sample {
            command: command.clone(),
            definitions: definitions.iter().rev().take(2).rev().cloned().collect(),
            previous: samples.last().map(|sample| sample.command.clone()),
            documents: documents.clone(),
        });
        match (name, command.get("documents")) {
            ("create" | "createIndexes" | "collMod", _) => definitions.push(command.clone()),
            ("insert", Value::Array(all)) => *documents = Some(all.iter().take(MAX_DOCUMENTS).collect()),
            _ => {}
        }
    }
    samples
}

fn each_sample(seed: impl Fn(&Sample) -> Option<Document>) -> Vec<Vec<u8>> {
    let seeds = SAMPLES.iter().filter_map(seed).filter(|seed| seed.size() < MAX_SIZE);
    seeds.map(|seed| seed.as_bytes().to_vec()).collect()
}

pub fn documents() -> Vec<Vec<u8>> {
    each_sample(|sample| match sample.command.get("documents") {
        Value::Array(documents) => Some(documents.as_document().clone()),
        _ => sample.command.get("filter").into_document(),
    })
}

pub fn filters() -> Vec<Vec<u8>> {
    each_sample(|Sample { command, documents, .. }| {
        let filter =
            ["filter", "validator"].into_iter().find_map(|name| command.get(name).into_document())?;
        Some(doc! {
            "filter": filter,
            "projection": command.get("projection"),
            "collation": command.get("collation"),
            "documents": documents.clone(),
        })
    })
}

pub fn updates() -> Vec<Vec<u8>> {
    each_sample(|Sample { command, documents, .. }| {
        let (statement, filter, update) = match crate::documents(command, "updates").pop() {
            Some(statement) => (statement, "q", "u"),
            None => (command.clone(), "query", "update"),
        };
        Some(doc! {
            "update": statement.get(update).into_document()?,
            "filter": statement.get(filter),
            "arrayFilters": statement.get("arrayFilters"),
            "collation": statement.get("collation"),
            "documents": documents.clone(),
        })
    })
}

pub fn pipelines() -> Vec<Vec<u8>> {
    each_sample(|Sample { command, documents, .. }| {
        Some(doc! {
            "pipeline": command.get("pipeline").into_array()?,
            "collation": command.get("collation"),
            "let": command.get("let"),
            "documents": documents.clone(),
        })
    })
}

pub fn commands() -> Vec<Vec<u8>> {
    each_sample(|Sample { command, definitions, previous, documents }| {
        // Expressions on their own are left to the target for pipelines.
        if command.get("aggregate").is_number() {
            return None;
        }
        let insert = doc! { "insert": command.first()?.1, "documents": documents.clone(), "$db": DATABASE };
        let commands = definitions.iter().chain(documents.as_ref().map(|_| &insert)).chain(previous);
        Some(doc! { "commands": Array::from_iter(commands.chain([command])) })
    })
}

pub fn frames() -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    for Sample { command, .. } in SAMPLES.iter().step_by(500) {
        frames.push(Request::insert(DATABASE, "c", &[command.clone(), doc! {}]).as_bytes().to_vec());
        for (codec, checksum) in
            [("", true), ("noop", true), ("snappy", false), ("zlib", false), ("zstd", false)]
        {
            let format = Format::Message { checksum, more_to_come: false, exhaust_allowed: true };
            let envelope = Envelope { format, compressor: Compressor::named(codec), ..Envelope::default() };
            frames.push(envelope.frame(command, &doc! {}).to_vec());
        }
        frames.push(legacy_frame(2004, &[b"test.$cmd\0", &[0; 8], command.as_bytes()]));
    }
    frames.push(legacy_frame(2005, &[b"test.c\0", &[1; 12]]));
    frames.push(legacy_frame(2007, &[&2_i32.to_le_bytes(), &[1; 16]]));
    frames
}

fn legacy_frame(opcode: i32, parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    [[20 + payload.len() as i32, 1, 0, opcode, 0].map(i32::to_le_bytes).concat(), payload].concat()
}

pub fn stored() -> Vec<Vec<u8>> {
    pulkdb_storage::encoded_samples().into()
}
