//! Tests of the running server.

mod durability;
mod fixtures;
mod planner;
mod search;
mod transactions;
