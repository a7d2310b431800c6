//! Tests of the running server.

mod planner;
mod search;
