//! Sockets and threads: everything between the network and [`dispatch`](crate::dispatch).

mod connection;
mod departures;
mod intake;
mod legacy;
mod listener;
mod stream;
mod tls;
mod worker;

pub use intake::Intake;
pub use listener::Sockets;
pub use worker::{runtime, step_aside};
