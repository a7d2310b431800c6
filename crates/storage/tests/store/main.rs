//! The stores, tested through their public interface.
//!
//! The random tests are seeded and short. `PULKDB_ROUNDS=100` makes each run that many times as many seeds.

mod contract;
mod damage;
mod directory;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod faults;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod machine;
mod model;
mod postgres;
mod space;
mod support;
