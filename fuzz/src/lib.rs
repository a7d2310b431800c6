//! Joins a target of `pulkdb_fuzzing` to libFuzzer.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;
pub use pulkdb_fuzzing as targets;
use pulkdb_value::Document;

#[macro_export]
macro_rules! target {
    ($target:ident) => {
        use $crate::targets::$target as TARGET;

        libfuzzer_sys::fuzz_target!(init: $crate::write_seeds(&TARGET), |bytes: &[u8]| $crate::run(&TARGET, bytes));
        libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, max_size: usize, seed: u32| {
            $crate::mutate(buffer, size, max_size, seed)
        });
    };
}

/// Puts the seeds where cargo-fuzz keeps the target's corpus, before libFuzzer reads it.
pub fn write_seeds(target: &targets::Target) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target.name);
    fs::create_dir_all(&corpus).expect("the corpus can be created");
    for (number, seed) in (target.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("a seed can be written");
    }
}

/// With `PULKDB_SHOW` set, it first prints the input in the notation of the scripts.
pub fn run(target: &targets::Target, bytes: &[u8]) {
    if std::env::var_os("PULKDB_SHOW").is_some()
        && let Ok(document) = Document::parse(bytes.to_vec().into())
    {
        eprintln!("{}", pulkdb_testkit::format(&document));
    }
    (target.run)(bytes);
}

/// Most changes to a document keep it valid. The rest, and changes to anything else, are libFuzzer's own.
pub fn mutate(buffer: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    if let Ok(document) = Document::parse(buffer[..size].to_vec().into())
        && rng.u8(..4) > 0
    {
        let changed = targets::mutate(&document, &mut rng, &mut scramble);
        if let Some(room) = buffer[..max_size].get_mut(..changed.size()) {
            room.copy_from_slice(changed.as_bytes());
            return room.len();
        }
    }
    fuzzer_mutate(buffer, size, max_size)
}

fn scramble(text: &mut Vec<u8>) {
    let (size, max_size) = (text.len(), text.len() + 16);
    text.resize(max_size, 0);
    let size = fuzzer_mutate(text, size, max_size);
    text.truncate(size);
}
