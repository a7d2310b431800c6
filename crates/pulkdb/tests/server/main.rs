//! Tests of the running server.

mod durability;
mod planner;
mod search;
mod transactions;
