//! Tests of the running server.

mod accounts;
mod bad_input;
mod collections;
mod compatibility;
mod concurrency;
mod durability;
mod fixtures;
#[cfg(target_os = "linux")]
mod footprint;
mod format;
mod histories;
mod interruption;
mod lifecycle;
mod limits;
mod monitoring;
mod planner;
mod postgres;
mod search;
mod seed;
mod shell;
mod support;
mod tls;
mod transactions;
mod wire;
#[cfg(target_os = "linux")]
mod workers;
