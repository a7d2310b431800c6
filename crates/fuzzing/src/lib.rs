//! What the fuzzer runs. `fuzz/` hands these targets to libFuzzer, and `tests/` runs each briefly from a fixed seed.
//!
//! A target panics if the product does, or if the product breaks a promise that the target can check.

mod decoders;
mod mutate;
mod queries;
mod seeds;
mod server;

use std::time::Duration;

pub use mutate::mutate;
use pulkdb_value::{Document, Value};

/// An operation is stopped after this long, so a hang is a loop that ignores its deadline.
const PATIENCE: Duration = Duration::from_millis(50);

pub struct Target {
    pub name: &'static str,
    /// Says whether the input got past the parser.
    pub run: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const FRAMES: Target = Target { name: "frames", run: decoders::frame, seeds: seeds::frames };
pub const BSON: Target = Target { name: "bson", run: decoders::bson, seeds: seeds::documents };
pub const STORAGE: Target = Target { name: "storage", run: decoders::stored, seeds: seeds::stored };
pub const FILTERS: Target = Target { name: "filters", run: queries::filter, seeds: seeds::filters };
pub const UPDATES: Target = Target { name: "updates", run: queries::update, seeds: seeds::updates };
pub const PIPELINES: Target = Target { name: "pipelines", run: server::pipeline, seeds: seeds::pipelines };
pub const COMMANDS: Target = Target { name: "commands", run: server::commands, seeds: seeds::commands };

fn parse(bytes: &[u8]) -> Option<Document> {
    Document::parse(bytes.to_vec().into()).ok()
}

/// The documents in the array `name`.
fn documents(input: &Document, name: &str) -> Vec<Document> {
    input.get(name).into_array().unwrap_or_default().iter().filter_map(Value::into_document).collect()
}

/// What the product builds is never validated again, so it has to be valid.
#[track_caller]
fn assert_valid(document: &Document) {
    if let Err(error) = Document::parse(document.clone().into_bytes()) {
        assert_eq!(error.code(), pulkdb_value::Code::Overflow, "invalid BSON was built: {error}");
    }
}
