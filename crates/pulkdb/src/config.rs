//! What a server is started with.

use std::path::PathBuf;
use std::time::Duration;

pub use pulkdb_storage::postgres::Url as StorageUrl;
use pulkdb_wire::Compressor;

/// How to run a [`Server`](crate::Server). Start from a constructor and change the fields you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    pub storage: Storage,
    /// A mongodump directory or JSON files, to load if the store is empty.
    pub seed: Option<PathBuf>,
    /// Zero takes a free port.
    pub port: u16,
    /// Addresses, host names, or absolute paths of Unix sockets.
    pub bind: Vec<String>,
    /// Also listen on `mongodb-PORT.sock` in this directory.
    pub socket_directory: Option<PathBuf>,
    pub max_connections: usize,
    /// Where Prometheus can read `/metrics`, on the first address that the server listens on.
    pub metrics_port: Option<u16>,
    pub compressors: Vec<Compressor>,
    pub tls: Option<Tls>,
    /// Be the only member of this replica set, instead of answering as a router does.
    pub replica_set: Option<String>,
    /// Require clients to authenticate.
    pub auth: bool,
    /// Allow JavaScript in queries.
    pub scripting: bool,
    /// Bytes of history kept for change streams.
    pub oplog_size: Option<u64>,
    /// Bytes of memory to stay within. The default follows the container's limit.
    pub memory_budget: Option<u64>,
    /// Bytes that the store is to use of that, up to its share. By default it keeps most pages compressed.
    pub cache_size: Option<u64>,
    /// Has the program's allocator give its free memory back to the system. With it the server takes the whole
    /// process's memory for its own, and shrinks its cache to keep that within the budget.
    pub trim_heap: Option<fn()>,
    /// Operations that take this long are logged.
    pub slow_threshold: Duration,
    /// Server parameters, as `--setParameter` takes them.
    pub parameters: Vec<(String, String)>,
    pub command_line: CommandLine,
}

/// Where the data is kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Storage {
    Memory,
    /// Created if it does not exist.
    Directory(PathBuf),
    /// A store that other servers may share.
    Postgres(StorageUrl),
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tls {
    /// A PEM file with the certificate chain and its private key.
    pub certificate_key_file: PathBuf,
    /// Refuse clients that do not use TLS.
    pub required: bool,
    pub client_certificates: Option<ClientCertificates>,
    pub version_1_2: bool,
    pub version_1_3: bool,
}

/// Which clients TLS lets in.
#[derive(Clone, Debug)]
pub struct ClientCertificates {
    /// A PEM file of the authorities that may sign a client's certificate.
    pub authorities: PathBuf,
    /// A PEM file of revocation lists.
    pub revoked: Option<PathBuf>,
    /// Let in clients that show no certificate.
    pub optional: bool,
}

/// What `getCmdLineOpts` reports.
#[derive(Clone, Debug)]
pub struct CommandLine {
    pub arguments: Vec<String>,
    pub parsed: serde_json::Value,
}

impl Config {
    /// A server that writes nothing to disk, on a free port of 127.0.0.1.
    pub fn in_memory() -> Self {
        Self {
            storage: Storage::Memory,
            seed: None,
            port: 0,
            bind: vec!["127.0.0.1".into()],
            socket_directory: None,
            max_connections: 1_000_000,
            metrics_port: None,
            compressors: vec![Compressor::Snappy, Compressor::Zstd, Compressor::Zlib],
            tls: None,
            replica_set: None,
            auth: false,
            scripting: true,
            oplog_size: None,
            memory_budget: None,
            cache_size: None,
            trim_heap: None,
            slow_threshold: Duration::from_millis(100),
            parameters: Vec::new(),
            command_line: CommandLine { arguments: Vec::new(), parsed: serde_json::Map::new().into() },
        }
    }

    /// A server that keeps its data in `directory`, on a free port of 127.0.0.1.
    pub fn in_directory(directory: impl Into<PathBuf>) -> Self {
        Self { storage: Storage::Directory(directory.into()), ..Self::in_memory() }
    }

    /// A server that keeps its data in PostgreSQL, on a free port of 127.0.0.1.
    pub fn in_postgres(url: StorageUrl) -> Self {
        Self { storage: Storage::Postgres(url), ..Self::in_memory() }
    }

    /// Loads a mongodump directory or JSON files before clients can connect, if the store is empty.
    pub fn with_seed(self, path: impl Into<PathBuf>) -> Self {
        Self { seed: Some(path.into()), ..self }
    }

    /// Sets a server parameter, such as `enableTestCommands`.
    pub fn with_parameter(mut self, name: &str, value: impl ToString) -> Self {
        self.parameters.push((name.into(), value.to_string()));
        self
    }

    /// The memory budget in bytes, given or by default.
    pub fn memory(&self) -> u64 {
        self.memory_budget.unwrap_or_else(crate::host::default_memory_budget)
    }

    /// The store's share of the memory budget. The rest is for the program and the allocator.
    pub(crate) fn store_memory(&self) -> u64 {
        self.store_memory_beside(0)
    }

    /// What is left of that share while operations hold this much.
    pub(crate) fn store_memory_beside(&self, held: u64) -> u64 {
        (self.memory() / 8 * 5).saturating_sub(held).min(self.cache_size.unwrap_or(u64::MAX))
    }

    /// What all operations together may hold. Less than the least could not handle documents of every size.
    pub(crate) fn pool_memory(&self) -> usize {
        usize::try_from(self.memory() / 2).unwrap_or(usize::MAX).max(128 << 20)
    }

    /// What one sort, group or index build may hold.
    pub(crate) fn working_memory(&self) -> usize {
        usize::try_from(self.memory() / 16).unwrap_or(usize::MAX)
    }
}

impl Tls {
    /// Requires TLS of every client, and asks none for a certificate.
    pub fn new(certificate_key_file: impl Into<PathBuf>) -> Self {
        Self {
            certificate_key_file: certificate_key_file.into(),
            required: true,
            client_certificates: None,
            version_1_2: true,
            version_1_3: true,
        }
    }
}
