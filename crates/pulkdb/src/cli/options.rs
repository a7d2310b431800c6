//! The table of options. A row serves the command line, the YAML file, `--help` and `getCmdLineOpts`.

use serde_json::Value;

/// The values an option takes.
#[derive(Clone, Copy)]
pub enum Kind {
    Bool,
    /// A whole number within these bounds.
    Integer(u64, u64),
    Number,
    Text,
    /// Text that is never shown again.
    Secret,
    Choice(&'static [&'static str]),
}

/// What becomes of an option that is set.
#[derive(Clone, Copy)]
pub enum Treatment {
    /// Obeyed; the text is its help.
    Used(&'static str),
    /// It tunes something that pulkdb does not have, and no client can tell the difference.
    Ignored,
    /// Going on without it would break a promise; the text says what to do instead.
    Refused(&'static str),
}

pub struct Setting {
    /// The flag and its aliases. Empty if only the file can set it.
    pub flags: &'static [&'static str],
    /// The path in the YAML file.
    pub key: &'static str,
    pub kind: Kind,
    /// The value that the flag stands for, if it takes none.
    pub implied: Option<&'static str>,
    pub treatment: Treatment,
}

impl Setting {
    const fn new(
        flags: &'static [&'static str],
        key: &'static str,
        kind: Kind,
        treatment: Treatment,
    ) -> Self {
        let implied = if matches!(kind, Bool) { Some("true") } else { None };
        Self { flags, key, kind, implied, treatment }
    }

    const fn implies(mut self, value: &'static str) -> Self {
        self.implied = Some(value);
        self
    }
}

impl Kind {
    /// Reads a value, or says what was expected.
    pub fn parse(self, text: &str) -> Result<Value, String> {
        let (value, expected) = match self {
            Text | Secret => return Ok(text.into()),
            Bool => (text.to_lowercase().parse::<bool>().ok().map(Value::from), "true or false".into()),
            Integer(min, max) => (
                text.parse().ok().filter(|number| (min..=max).contains(number)).map(Value::from),
                format!("a whole number from {min} to {max}"),
            ),
            Number => (text.parse::<f64>().ok().map(Value::from), "a number".into()),
            Choice(choices) => {
                (choices.contains(&text).then(|| text.into()), format!("one of {}", choices.join(", ")))
            }
        };
        value.ok_or_else(|| format!("expected {expected}, found {text:?}"))
    }
}

use Kind::{Bool, Choice, Integer, Number, Secret, Text};
use Treatment::{Ignored, Refused, Used};

const COUNT: Kind = Integer(1, i32::MAX as u64);
const AMOUNT: Kind = Integer(0, i32::MAX as u64);
const ENABLED: Kind = Choice(&["enabled", "disabled"]);
const TLS_MODES: Kind =
    Choice(&["disabled", "allowTLS", "preferTLS", "requireTLS", "allowSSL", "preferSSL", "requireSSL"]);
const NO_SHARDING: Treatment = Refused("pulkdb has no sharding; remove it");
const NO_ENCRYPTION: Treatment = Refused("pulkdb does not encrypt its files; use an encrypted volume");
const NO_AUDIT: Treatment = Refused("pulkdb keeps no audit log");

#[rustfmt::skip]
pub const SETTINGS: &[Setting] = &[
    Setting::new(&["port"], "net.port", Integer(0, 65535), Used("Port to listen on; 0 takes a free one [default: 27017]")),
    Setting::new(&["bind_ip"], "net.bindIp", Text, Used("Addresses, host names or socket paths, separated by commas [default: 127.0.0.1]")),
    Setting::new(&["bind_ip_all"], "net.bindIpAll", Bool, Used("Listen on every address")),
    Setting::new(&["ipv6"], "net.ipv6", Bool, Used("Add IPv6 to the default address or to --bind_ip_all")),
    Setting::new(&["unixSocketPrefix"], "net.unixDomainSocket.pathPrefix", Text, Used("Also listen on mongodb-PORT.sock in this directory")),
    Setting::new(&["nounixsocket"], "net.unixDomainSocket.enabled", Bool, Used("Cancel --unixSocketPrefix")).implies("false"),
    Setting::new(&["metricsPort"], "net.metricsPort", COUNT, Used("Serve Prometheus metrics at /metrics on this port, without authentication")),
    Setting::new(&["maxConns"], "net.maxIncomingConnections", COUNT, Used("Most connections at one time [default: as many as open files allow]")),
    Setting::new(&["networkMessageCompressors"], "net.compression.compressors", Text, Used("Compressors to offer, or 'disabled' [default: snappy,zstd,zlib]")),

    Setting::new(&["dbpath"], "storage.dbPath", Text, Used("Data directory [default: ./pulkdb-data; /data/db when run as mongod]")),
    Setting::new(&["storageEngine"], "storage.engine", Choice(&["sled", "wiredTiger", "inMemory", "ephemeralForTest"]), Used("inMemory writes nothing; sled and wiredTiger both mean the data directory")),
    Setting::new(&["storageUrl"], "storage.url", Secret, Used("Keep the data in this postgres:// store, which servers can share [env: PULKDB_STORAGE_URL]")),
    Setting::new(&["seed"], "storage.seed", Text, Used("Load this mongodump directory, or these JSON files, if the store is empty")),
    Setting::new(&["memoryBudgetMB"], "storage.memoryBudgetMB", Integer(32, 1 << 30), Used("Memory to stay within [default: from the container's limit or the machine]")),
    Setting::new(&["wiredTigerCacheSizeGB"], "storage.wiredTiger.engineConfig.cacheSizeGB", Number, Used("The most of that for cached pages and buffered writes; at least 0.25")),
    Setting::new(&["replSet"], "replication.replSet", Text, Used("Be the only member of this replica set")),
    Setting::new(&["replSetName"], "replication.replSetName", Text, Used("The same as --replSet")),
    Setting::new(&["oplogSize"], "replication.oplogSizeMB", COUNT, Used("Megabytes of history kept for change streams")),
    Setting::new(&["notablescan"], "storage.noTableScan", Bool, Used("Fail queries whose filter no index serves")),

    Setting::new(&["auth"], "security.authorization", ENABLED, Used("Require clients to authenticate")).implies("enabled"),
    Setting::new(&["noauth"], "security.authorization", ENABLED, Used("Let every client do everything (the default)")).implies("disabled"),
    Setting::new(&["keyFile"], "security.keyFile", Text, Used("A replica set's key file; implies --auth")),
    Setting::new(&["noscripting"], "security.javascriptEnabled", Bool, Used("Refuse $where, $function and other JavaScript")).implies("false"),

    Setting::new(&["tlsMode", "sslMode"], "net.tls.mode", TLS_MODES, Used("disabled, allowTLS, preferTLS or requireTLS")),
    Setting::new(&["tlsOnNormalPorts", "sslOnNormalPorts"], "net.tls.mode", TLS_MODES, Used("The same as --tlsMode requireTLS")).implies("requireTLS"),
    Setting::new(&["tlsCertificateKeyFile", "sslPEMKeyFile"], "net.tls.certificateKeyFile", Text, Used("PEM file with the certificate chain and its key")),
    Setting::new(&["tlsCAFile", "sslCAFile"], "net.tls.CAFile", Text, Used("Require client certificates signed by these authorities")),
    Setting::new(&["tlsCRLFile", "sslCRLFile"], "net.tls.CRLFile", Text, Used("PEM file of revoked client certificates")),
    Setting::new(&["tlsAllowConnectionsWithoutCertificates", "sslAllowConnectionsWithoutCertificates"], "net.tls.allowConnectionsWithoutCertificates", Bool, Used("Check a client's certificate only if it has one")),
    Setting::new(&["tlsAllowInvalidCertificates", "sslAllowInvalidCertificates"], "net.tls.allowInvalidCertificates", Bool, Used("Do not check client certificates")),
    Setting::new(&["tlsDisabledProtocols", "sslDisabledProtocols"], "net.tls.disabledProtocols", Text, Used("Such as TLS1_2; versions before 1.2 are always off")),

    Setting::new(&["logpath"], "systemLog.path", Text, Used("Log to this file instead of standard output")),
    Setting::new(&[], "systemLog.destination", Choice(&["file"]), Used("")),
    Setting::new(&["logappend"], "systemLog.logAppend", Bool, Used("Add to an existing log file instead of renaming it")),
    Setting::new(&["logRotate"], "systemLog.logRotate", Choice(&["rename", "reopen"]), Used("What logRotate and SIGUSR1 do: rename or reopen")),
    Setting::new(&["quiet"], "systemLog.quiet", Bool, Used("Do not log slow operations or successful logins")),
    Setting::new(&[], "systemLog.verbosity", Integer(0, 5), Used("")),
    Setting::new(&["slowms"], "operationProfiling.slowOpThresholdMs", AMOUNT, Used("Log operations that take this many milliseconds [default: 100]")),

    Setting::new(&["fork"], "processManagement.fork", Bool, Used("Go to the background once ready; needs --logpath")),
    Setting::new(&["pidfilepath"], "processManagement.pidFilePath", Text, Used("Write the process id to this file")),

    Setting::new(&["wiredTigerCacheSizePct"], "storage.wiredTiger.engineConfig.cacheSizePct", Number, Ignored),
    Setting::new(&["wiredTigerJournalCompressor"], "storage.wiredTiger.engineConfig.journalCompressor", Text, Ignored),
    Setting::new(&["wiredTigerDirectoryForIndexes"], "storage.wiredTiger.engineConfig.directoryForIndexes", Bool, Ignored),
    Setting::new(&["wiredTigerEngineConfigString"], "storage.wiredTiger.engineConfig.configString", Text, Ignored),
    Setting::new(&["wiredTigerStatisticsSetting"], "storage.wiredTiger.engineConfig.statisticsSetting", Text, Ignored),
    Setting::new(&["zstdDefaultCompressionLevel"], "storage.wiredTiger.engineConfig.zstdCompressionLevel", Number, Ignored),
    Setting::new(&["wiredTigerCollectionBlockCompressor"], "storage.wiredTiger.collectionConfig.blockCompressor", Text, Ignored),
    Setting::new(&["wiredTigerCollectionConfigString"], "storage.wiredTiger.collectionConfig.configString", Text, Ignored),
    Setting::new(&["wiredTigerIndexPrefixCompression"], "storage.wiredTiger.indexConfig.prefixCompression", Text, Ignored),
    Setting::new(&["wiredTigerIndexConfigString"], "storage.wiredTiger.indexConfig.configString", Text, Ignored),
    Setting::new(&["inMemorySizeGB"], "storage.inMemory.engineConfig.inMemorySizeGB", Number, Ignored),
    Setting::new(&["directoryperdb"], "storage.directoryPerDB", Bool, Ignored),
    Setting::new(&["syncdelay"], "storage.syncPeriodSecs", Number, Ignored),
    Setting::new(&["journal"], "storage.journal.enabled", Bool, Ignored),
    Setting::new(&["nojournal"], "storage.journal.enabled", Bool, Ignored).implies("false"),
    Setting::new(&["journalCommitInterval"], "storage.journal.commitIntervalMs", COUNT, Ignored),
    Setting::new(&["smallfiles"], "storage.mmapv1.smallFiles", Bool, Ignored),
    Setting::new(&["noprealloc"], "storage.mmapv1.preallocDataFiles", Bool, Ignored).implies("false"),
    Setting::new(&["enableMajorityReadConcern"], "replication.enableMajorityReadConcern", Bool, Ignored),
    Setting::new(&["listenBacklog"], "net.listenBacklog", COUNT, Ignored),
    Setting::new(&["timeZoneInfo"], "processManagement.timeZoneInfo", Text, Ignored),
    Setting::new(&["timeStampFormat"], "systemLog.timeStampFormat", Choice(&["iso8601-utc", "iso8601-local"]), Ignored),
    // These concern connections to other members, and there are none.
    Setting::new(&["clusterAuthMode"], "security.clusterAuthMode", Choice(&["keyFile"]), Ignored),
    Setting::new(&["tlsClusterFile", "sslClusterFile"], "net.tls.clusterFile", Text, Ignored),
    Setting::new(&["tlsAllowInvalidHostnames", "sslAllowInvalidHostnames"], "net.tls.allowInvalidHostnames", Bool, Ignored),

    Setting::new(&["tlsCertificateKeyFilePassword", "sslPEMKeyPassword"], "net.tls.certificateKeyFilePassword", Secret, Refused("pulkdb reads only unencrypted keys; decrypt it with `openssl pkey`")),
    Setting::new(&["tlsClusterCAFile"], "net.tls.clusterCAFile", Text, Refused("name the authorities of client certificates with --tlsCAFile")),
    Setting::new(&["tlsFIPSMode", "sslFIPSMode"], "net.tls.FIPSMode", Bool, Refused("pulkdb's cryptography is not FIPS-validated")),
    Setting::new(&["transitionToAuth"], "security.transitionToAuth", Bool, Refused("choose --auth or --noauth")),
    Setting::new(&["clusterIpSourceAllowlist"], "security.clusterIpSourceAllowlist", Text, Refused("give users authenticationRestrictions instead")),
    Setting::new(&["enableEncryption"], "security.enableEncryption", Bool, NO_ENCRYPTION),
    Setting::new(&["encryptionKeyFile"], "security.encryptionKeyFile", Text, NO_ENCRYPTION),
    Setting::new(&["redactClientLogData"], "security.redactClientLogData", Bool, Refused("use --quiet to keep commands out of the log")),
    Setting::new(&["auditDestination"], "auditLog.destination", Text, NO_AUDIT),
    Setting::new(&["auditPath"], "auditLog.path", Text, NO_AUDIT),
    Setting::new(&["syslog"], "systemLog.syslog", Bool, Refused("log to standard output or use --logpath")),
    Setting::new(&["repair"], "storage.repair", Bool, Refused("recovery is automatic; `pulkdb check` examines a data directory")),
    Setting::new(&["shardsvr"], "sharding.clusterRole", Text, NO_SHARDING).implies("shardsvr"),
    Setting::new(&["configsvr"], "sharding.clusterRole", Text, NO_SHARDING).implies("configsvr"),
];
