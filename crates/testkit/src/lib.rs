//! What tests and tools share: a small client, a way to run server binaries, a notation for BSON
//! and the text scripts that are written in it. It knows a server only through its socket.
//!
//! ```text
//! let server = ServerProcess::start("mongod", &[])?;
//! let orders = server.connect()?.query("shop", &parse("{find: 'orders', filter: {total: {$gt: 9.5}}}"))?;
//! ```

mod client;
pub mod history;
pub mod notation;
mod postgres;
mod process;
pub mod script;

pub use client::{Client, Request, batch_of, check_reply, parse_reply};
pub use notation::{format, parse, parse_value};
pub use postgres::Postgres;
pub use process::{ServerProcess, children, free_port};

/// Either the server's refusal, as a [`pulkdb_value::Error`], or whatever else went wrong.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T> = std::result::Result<T, Error>;
