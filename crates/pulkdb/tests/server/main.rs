//! Tests of the running server.

mod accounts;
mod collections;
mod durability;
mod fixtures;
mod lifecycle;
mod monitoring;
mod planner;
mod search;
mod support;
mod tls;
mod transactions;
mod wire;
