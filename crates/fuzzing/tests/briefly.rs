//! Each fuzz target, on the same few thousand inputs every time. `PULKDB_ROUNDS` multiplies them.

use fastrand::Rng;
use pulkdb_fuzzing::{BSON, COMMANDS, FILTERS, FRAMES, PIPELINES, STORAGE, Target, UPDATES, mutate};
use pulkdb_value::Document;

fn scramble(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..=bytes.len());
    match (rng.u8(..4), bytes.get_mut(at)) {
        (0 | 1, Some(byte)) => *byte = rng.u8(..),
        (2, _) => bytes.truncate(at),
        _ => bytes.insert(at, rng.u8(..)),
    }
}

fn fuzz(target: &Target, inputs: usize) {
    let inputs = inputs * std::env::var("PULKDB_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let (seeds, mut rng) = ((target.seeds)(), Rng::with_seed(0));
    let mut accepted = 0;
    for _ in 0..inputs {
        let mut input = rng.choice(&seeds).unwrap().clone();
        match Document::parse(input.clone().into()) {
            Ok(document) if rng.u8(..8) > 0 => {
                input = mutate(&document, &mut rng.fork(), &mut |text| scramble(text, &mut rng))
                    .as_bytes()
                    .to_vec()
            }
            _ => scramble(&mut input, &mut rng),
        }
        match std::panic::catch_unwind(|| (target.run)(&input)) {
            Ok(passed) => accepted += usize::from(passed),
            Err(_) => panic!("the input was {}", pulkdb_value::display::hex(&input)),
        }
    }
    // Inputs that all fail at the first check, or all pass, would test little.
    assert!((inputs / 20..inputs).contains(&accepted), "{accepted} of {inputs} were accepted");
}

macro_rules! tests {
    ($($name:ident: $target:ident, $inputs:literal;)*) => {
        $(#[test] fn $name() { fuzz(&$target, $inputs) })*
    };
}

tests! {
    frames: FRAMES, 3000;
    bson: BSON, 3000;
    storage: STORAGE, 3000;
    filters: FILTERS, 3000;
    updates: UPDATES, 3000;
    pipelines: PIPELINES, 1500;
    commands: COMMANDS, 500;
}
