//! A MongoDB wire-protocol server that starts in milliseconds.
//!
//! ```no_run
//! let server = pulkdb::Server::start(pulkdb::Config::in_memory())?;
//! println!("connect to {}", server.uri());
//! // Dropping the server stops it.
//! # Ok::<(), pulkdb::StartError>(())
//! ```
//!
//! A request travels from `net`, which owns the sockets, through `dispatch`, which does what all commands
//! share, to one function in `commands`.

mod auth;
mod client;
mod commands;
mod config;
// Public so that tests can walk the command table.
#[doc(hidden)]
pub mod dispatch;
mod fail_points;
mod host;
mod housekeeping;
pub mod log;
mod memory;
mod monitoring;
mod net;
mod parameters;
mod seed;
mod server;
mod sessions;
mod stages;
mod state;
mod topology;

pub use config::{ClientCertificates, CommandLine, Config, Storage, StorageUrl, Tls};
pub use pulkdb_wire::Compressor;
pub use server::{OpenedServer, Server, StartError, Stopper};

/// pulkdb's own version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The release of MongoDB that pulkdb answers as.
pub const MONGODB_VERSION: &str = "8.3.7";
