//! The generated documents. Each depends only on its number, so every server gets the same ones.
//! Sums are of integers, so that they do not depend on the order of addition.

use fastrand::Rng;
use pulkdb_testkit::Result;
use pulkdb_value::{Array, Document, Value, doc};

use crate::trial::{Trial, create_indexes};

/// Milliseconds at the start of 2025.
pub const EPOCH: i64 = 1_735_689_600_000;
pub const VOCABULARY: i32 = 4000;
pub const BY_USER: &str = "{user: 1, created: -1}";
pub const BY_RECEIPT: &str = "{receipt: 1}";
const STATUSES: [&str; 4] = ["new", "paid", "served", "cancelled"];

pub fn random_for(n: i32) -> Rng {
    Rng::with_seed(Rng::with_seed(n as u64).u64(..))
}

/// A made-up word that no stemmer shortens.
pub fn word(n: i32) -> String {
    let syllable = |digit: i32| [b"bdfgmnpr"[digit as usize % 8], b"aou"[digit as usize / 8]].map(char::from);
    [n % 24, n / 24 % 24, n / 576 % 24].into_iter().flat_map(syllable).chain(['k']).collect()
}

pub fn sentence(random: &mut Rng, words: usize) -> String {
    (0..words).map(|_| word(random.i32(0..VOCABULARY))).collect::<Vec<_>>().join(" ")
}

pub fn bytes(n: i32, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    random_for(n).fill(&mut bytes);
    bytes
}

/// How many users share the orders.
pub fn users(documents: i32) -> i32 {
    documents / 20
}

/// Unique, and in no order.
pub fn receipt(n: i32) -> String {
    format!("R-{:010}", (n as u32).wrapping_mul(2_654_435_761))
}

/// About 300 bytes, with a subdocument and an array.
pub fn order(n: i32, documents: i32) -> Document {
    let random = &mut random_for(n);
    let item = |random: &mut Rng| {
        doc! { "product": word(random.i32(0..500)), "quantity": random.i32(1..5), "price": random.i32(100..2000) }
    };
    doc! {
        "_id": n,
        "user": random.i32(0..users(documents)),
        "receipt": receipt(n),
        "status": STATUSES[random.usize(..STATUSES.len())],
        "created": Value::Date(EPOCH + i64::from(n) * 1000),
        "total": random.i32(100..10_000),
        "rating": random.f64(),
        "address": doc! { "city": word(random.i32(0..200)), "zip": random.i32(10_000..100_000) },
        "items": (0..random.i32(1..=3)).map(|_| item(random)).collect::<Array>(),
        "note": sentence(random, 4),
    }
}

/// Replaces a collection with `count` orders and these indexes. The indexes come last, since with a small
/// cache mongod takes minutes to keep them up.
pub fn load_orders(trial: &mut Trial, collection: &str, count: i32, indexes: &[&str]) -> Result<()> {
    let documents = trial.documents();
    trial.recreate(collection, &[])?;
    trial.load(collection, count, |n| order(n, documents))?;
    if indexes.is_empty() { Ok(()) } else { trial.run(&create_indexes(collection, indexes)).map(drop) }
}

/// The collection `orders`, which workloads only read.
pub fn orders(trial: &mut Trial) -> Result<()> {
    trial.prepare("orders", |trial| load_orders(trial, "orders", trial.documents(), &[BY_USER]))
}

/// The collection `ledger`: orders that workloads update.
pub fn ledger(trial: &mut Trial) -> Result<()> {
    trial.prepare("ledger", |trial| load_orders(trial, "ledger", trial.documents(), &[BY_USER, BY_RECEIPT]))
}
