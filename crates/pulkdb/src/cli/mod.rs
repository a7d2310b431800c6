//! The server as a program: mongod's command line around [`pulkdb::Server`].

mod check;
mod copy;
mod options;
mod process;
mod settings;

use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pulkdb::{
    ClientCertificates, CommandLine, Config, Server, StartError, Stopper, Storage, StorageUrl, Tls, log,
};
use pulkdb_wire::Compressor;
use tracing::{error, info};

use process::{PidFile, Signal};
use settings::Settings;

/// Open files kept back from connections, for the store and the log.
const RESERVED_FILES: u64 = 128;

const DEFAULT_DIRECTORY: &str = "pulkdb-data";
/// Keeps the password out of the list of processes.
const URL_VARIABLE: &str = "PULKDB_STORAGE_URL";

/// Why the program gives up: one line, and the exit code that mongod has for it.
struct Failure {
    message: String,
    code: u8,
}

impl Failure {
    fn usage(message: impl Display) -> Self {
        Self { message: message.to_string(), code: 2 }
    }

    fn system(attempt: impl Display, error: impl Display) -> Self {
        Self { message: format!("cannot {attempt}: {error}"), code: 1 }
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        let code = match error {
            StartError::Config(_) => 2,
            StartError::Listen(_) => 48,
            StartError::Storage(_) => 100,
        };
        Self { message: error.to_string(), code }
    }
}

pub fn run(arguments: &[OsString]) -> ExitCode {
    match try_run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure { message, code }) => {
            eprintln!("pulkdb: {message}");
            if log::is_file() {
                error!(target: "control", error = message, "Failed to start");
            }
            ExitCode::from(code)
        }
    }
}

fn try_run(arguments: &[OsString]) -> Result<(), Failure> {
    let matches = settings::command().get_matches_from(arguments);
    if let Some(matches) = matches.subcommand_matches(check::NAME) {
        return check::run(matches);
    }
    if let Some(matches) = matches.subcommand_matches(copy::NAME) {
        return copy::run(matches);
    }
    if matches.get_flag("version") {
        // Harnesses look for the first line exactly as mongod prints it.
        println!("db version v{}\npulkdb version {}", pulkdb::MONGODB_VERSION, pulkdb::VERSION);
        return Ok(());
    }
    let settings = Settings::read(&matches).map_err(Failure::usage)?;
    if matches.get_flag("outputConfig") {
        settings.lines().for_each(|line| println!("{line}"));
        return Ok(());
    }
    let config = config(&settings, arguments).map_err(Failure::usage)?;
    let named_pid_file = settings.text("processManagement.pidFilePath").map(PathBuf::from);
    let own_pid_file = match &config.storage {
        Storage::Directory(directory) => Some(directory.join("pulkdb.pid")),
        _ => None,
    };
    if matches.get_flag("shutdown") {
        let path = own_pid_file
            .or(named_pid_file)
            .ok_or_else(|| Failure::usage("--shutdown needs the server's --dbpath or --pidfilepath"))?;
        return process::stop(&path).map_err(|error| {
            Failure::system(format_args!("find a server through {}", path.display()), error)
        });
    }
    serve(&settings, config, own_pid_file.into_iter().chain(named_pid_file))
}

fn serve(
    settings: &Settings,
    config: Config,
    pid_files: impl Iterator<Item = PathBuf>,
) -> Result<(), Failure> {
    let log_file = log_file(settings).map_err(Failure::usage)?;
    let forks = settings.is("processManagement.fork", true);
    if forks && log_file.is_none() {
        return Err(Failure::usage("--fork has to be used with --logpath"));
    }
    let parent = forks.then(process::fork).transpose().map_err(|error| Failure::system("fork", error))?;

    crate::allocator::fit(config.memory());
    let running = Arc::new(OnceLock::<Stopper>::new());
    let stopper = running.clone();
    process::on_signal(move |signal| match (signal, stopper.get()) {
        (Signal::Stop, Some(server)) => server.stop(),
        // Opening the store can take long, and is safe to interrupt.
        (Signal::Stop, None) => std::process::exit(0),
        (Signal::RotateLog, _) => {
            if let Err(error) = log::rotate() {
                error!(target: "control", %error, "Log rotation failed");
            }
        }
    })
    .map_err(|error| Failure::system("handle signals", error))?;

    log::install(log_file).map_err(|error| Failure::system("open the log", error))?;
    if !settings.ignored.is_empty() {
        info!(target: "control", options = settings.ignored.join(" "), "Ignoring options that have no effect in pulkdb");
    }
    let opened = Server::open(config)?;
    let _pid_files = pid_files
        .map(|path| {
            PidFile::create(path.clone())
                .map_err(|error| Failure::system(format_args!("write {}", path.display()), error))
        })
        .collect::<Result<Vec<_>, _>>()?;
    running.get_or_init(|| opened.stopper());
    let server = opened.listen()?;
    if let Some(parent) = parent {
        parent.release().map_err(|error| Failure::system("detach from the terminal", error))?;
    }
    server.wait().map_err(|error| Failure::system("close the store", error))
}

fn log_file(settings: &Settings) -> Result<Option<log::LogFile>, String> {
    let Some(path) = settings.text("systemLog.path") else {
        return match settings.text("systemLog.destination") {
            Some(_) => Err("systemLog.path is required if systemLog.destination is to a file".into()),
            None => Ok(None),
        };
    };
    Ok((!path.is_empty()).then(|| log::LogFile {
        path: path.into(),
        append: settings.is("systemLog.logAppend", true),
        rename_on_rotation: settings.text("systemLog.logRotate") != Some("reopen"),
    }))
}

fn config(settings: &Settings, arguments: &[OsString]) -> Result<Config, String> {
    let as_mongod = arguments.first().is_some_and(|program| Path::new(program).ends_with("mongod"));
    let directory =
        settings.text("storage.dbPath").unwrap_or(if as_mongod { "/data/db" } else { DEFAULT_DIRECTORY });
    let mut config = match (storage_url(settings)?, settings.text("storage.engine")) {
        (Some(url), _) => Config::in_postgres(url.parse::<StorageUrl>().map_err(|error| error.to_string())?),
        (_, Some("inMemory" | "ephemeralForTest")) => Config::in_memory(),
        _ => Config::in_directory(directory),
    };
    config.seed = settings.text("storage.seed").map(PathBuf::from);
    config.port = settings.integer("net.port").map_or(27017, |port| port as u16);
    config.bind = addresses(settings)?;
    if !settings.is("net.unixDomainSocket.enabled", false) {
        config.socket_directory = settings.text("net.unixDomainSocket.pathPrefix").map(PathBuf::from);
    }
    let files =
        process::raise_file_limit().map_err(|error| format!("cannot read the open file limit: {error}"))?;
    let metrics_port = settings.integer("net.metricsPort").map(u16::try_from).transpose();
    config.metrics_port = metrics_port.map_err(|_| "--metricsPort must be at most 65535")?;
    let most = settings.integer("net.maxIncomingConnections").unwrap_or(u64::MAX);
    config.max_connections = most.min(files - RESERVED_FILES.min(files / 2)) as usize;
    if let Some(names) = settings.list("net.compression.compressors") {
        config.compressors = names
            .filter(|name| *name != "disabled")
            .map(|name| {
                Compressor::named(name)
                    .ok_or_else(|| format!("unknown compressor {name:?}; use snappy, zstd or zlib"))
            })
            .collect::<Result<_, _>>()?;
    }
    config.tls = tls(settings)?;

    // mongod's form is NAME/SEEDS, and the seeds are other members.
    let set = settings.text("replication.replSet").or(settings.text("replication.replSetName"));
    config.replica_set = set.map(|set| set.split_once('/').map_or(set, |(name, _)| name).into());
    config.oplog_size = settings.integer("replication.oplogSizeMB").map(|megabytes| megabytes << 20);
    config.trim_heap = Some(crate::allocator::trim);
    config.memory_budget = settings.integer("storage.memoryBudgetMB").map(|megabytes| megabytes << 20);
    let cache = settings.number("storage.wiredTiger.engineConfig.cacheSizeGB");
    config.cache_size = cache.map(|gigabytes| (gigabytes.max(0.25) * f64::from(1 << 30)) as u64);

    config.auth = settings.text("security.authorization") == Some("enabled");
    if let Some(path) = settings.text("security.keyFile") {
        check_key_file(path).map_err(|problem| format!("key file {path}: {problem}"))?;
        config.auth = true;
    }
    config.scripting = !settings.is("security.javascriptEnabled", false);

    if let Some(milliseconds) = settings.integer("operationProfiling.slowOpThresholdMs") {
        config.slow_threshold = Duration::from_millis(milliseconds);
    }
    if let Some(verbosity) = settings.integer("systemLog.verbosity") {
        config.parameters.push(("logLevel".into(), verbosity.to_string()));
    }
    for (key, parameter) in [("systemLog.quiet", "quiet"), ("storage.noTableScan", "notablescan")] {
        config.parameters.extend(settings.is(key, true).then(|| (parameter.into(), "true".into())));
    }
    config.parameters.extend(settings.parameters.clone());
    config.command_line =
        CommandLine { arguments: settings::shown_arguments(arguments), parsed: settings.nested() };
    Ok(config)
}

/// Options that choose a store win over the environment.
fn storage_url(settings: &Settings) -> Result<Option<String>, String> {
    match (settings.text("storage.url"), settings.text("storage.dbPath").or(settings.text("storage.engine")))
    {
        (Some(_), Some(_)) => Err("--storageUrl cannot be used with --dbpath or --storageEngine".into()),
        (None, None) => Ok(std::env::var(URL_VARIABLE).ok().filter(|url| !url.is_empty())),
        (url, _) => Ok(url.map(String::from)),
    }
}

fn addresses(settings: &Settings) -> Result<Vec<String>, String> {
    let families = if settings.is("net.ipv6", true) { 2 } else { 1 };
    let everywhere = settings.is("net.bindIpAll", true);
    let addresses = match settings.list("net.bindIp").map(Vec::from_iter) {
        Some(_) if everywhere => return Err("net.bindIp and net.bindIpAll cannot be used together".into()),
        Some(addresses) if addresses != ["*"] => addresses,
        None if !everywhere => ["127.0.0.1", "::1"][..families].to_vec(),
        _ => ["0.0.0.0", "::"][..families].to_vec(),
    };
    Ok(addresses.into_iter().map(String::from).collect())
}

fn tls(settings: &Settings) -> Result<Option<Tls>, String> {
    let certificate = settings.text("net.tls.certificateKeyFile");
    let authorities = settings.text("net.tls.CAFile");
    let mode = match settings.text("net.tls.mode") {
        None if certificate.or(authorities).is_some() => {
            return Err("certificates are given but TLS is off; add --tlsMode requireTLS".into());
        }
        None | Some("disabled") => return Ok(None),
        Some(mode) => mode,
    };
    let mut tls = Tls::new(certificate.ok_or("TLS needs --tlsCertificateKeyFile")?);
    tls.required = mode.starts_with("require");
    let revoked = settings.text("net.tls.CRLFile").map(PathBuf::from);
    if revoked.is_some() && authorities.is_none() {
        return Err("--tlsCRLFile needs --tlsCAFile".into());
    }
    tls.client_certificates =
        authorities.filter(|_| !settings.is("net.tls.allowInvalidCertificates", true)).map(|authorities| {
            let optional = settings.is("net.tls.allowConnectionsWithoutCertificates", true);
            ClientCertificates { authorities: authorities.into(), revoked, optional }
        });
    for protocol in settings.list("net.tls.disabledProtocols").into_iter().flatten() {
        match protocol {
            "TLS1_2" => tls.version_1_2 = false,
            "TLS1_3" => tls.version_1_3 = false,
            "TLS1_0" | "TLS1_1" | "none" => {}
            _ => return Err(format!("--tlsDisabledProtocols: unknown protocol {protocol:?}")),
        }
    }
    Ok(Some(tls))
}

/// The key authenticates members to each other, so with one member it only has to be there.
fn check_key_file(path: &str) -> Result<(), String> {
    let key = std::fs::read(path).map_err(|error| error.to_string())?;
    match key.iter().filter(|byte| !byte.is_ascii_whitespace()).count() {
        ..6 => Err("the key needs at least 6 characters".into()),
        _ => Ok(()),
    }
}
