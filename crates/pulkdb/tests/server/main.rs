//! Tests of the running server.

mod accounts;
mod collections;
mod compatibility;
mod durability;
mod fixtures;
mod format;
mod histories;
mod lifecycle;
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
