//! A PostgreSQL cluster on a free loopback port, with a temporary data directory.
//!
//! It runs the programs in the directory that `PULKDB_TEST_POSTGRES` names.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tempfile::TempDir;

use crate::Result;
use crate::process::{free_port, poll};

const VARIABLE: &str = "PULKDB_TEST_POSTGRES";
const NOBODY: u32 = 65534;

/// Dropping it stops the cluster and removes its files.
pub struct Postgres {
    child: Option<Child>,
    port: u16,
    directory: TempDir,
}

impl Postgres {
    pub const PASSWORD: &str = "open-sesame";

    /// Whether tests on PostgreSQL are to run. If not, the calling test says that it was skipped.
    pub fn is_available() -> bool {
        let available = std::env::var_os(VARIABLE).is_some();
        if !available {
            println!("skipped: {VARIABLE} is not set");
        }
        available
    }

    /// One cluster for all the tests that are running at the time.
    pub fn shared() -> Result<Arc<Self>> {
        static SHARED: Mutex<Weak<Postgres>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = shared.upgrade().map_or_else(|| Self::start(None).map(Arc::new), Ok)?;
        *shared = Arc::downgrade(&cluster);
        Ok(cluster)
    }

    /// With a PEM file of a certificate and its key, the cluster offers TLS.
    pub fn start(identity: Option<&Path>) -> Result<Self> {
        let mut cluster = Self::new()?;
        cluster.write("password", Self::PASSWORD.as_bytes())?;
        let flags = ["-D", "data", "-U", "pulkdb", "--pwfile=password", "--no-sync", "--no-locale"];
        cluster.run("initdb", &[&flags[..], &["--auth-local=trust", "--auth-host=md5"]].concat())?;
        let mut settings = "listen_addresses = '127.0.0.1'\nmax_connections = 200\nfsync = off\n".to_owned();
        if let Some(identity) = identity {
            cluster.write("data/identity.pem", &fs::read(identity)?)?;
            settings += "ssl = on\nssl_cert_file = 'identity.pem'\nssl_key_file = 'identity.pem'\n";
        }
        cluster.write("data/postgresql.conf", settings.as_bytes())?;
        cluster.resume().map(|()| cluster)
    }

    /// Starts a standby, for which every commit waits from then on.
    pub fn add_standby(&self) -> Result<Self> {
        let (mut standby, port) = (Self::new()?, self.port.to_string());
        let socket = self.directory.path().to_string_lossy();
        let flags = ["-D", "data", "-R", "--no-sync", "--checkpoint=fast"];
        standby
            .run("pg_basebackup", &[&flags[..], &["-h", &socket, "-p", &port, "-U", "pulkdb"]].concat())?;
        standby.resume()?;
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")?;
        self.sql("SELECT pg_reload_conf()")?;
        poll("get a standby", || {
            Ok((self.sql("SELECT sync_state FROM pg_stat_replication")? == "sync").then_some(()))
        })?;
        Ok(standby)
    }

    pub fn promote(&self) -> Result<()> {
        self.sql("SELECT pg_promote()").map(drop)
    }

    /// Ends every process at once, as a crash would.
    pub fn crash(&mut self) -> Result<()> {
        let Some(mut child) = self.child.take() else { return Ok(()) };
        // SAFETY: `kill` touches no memory, and a child's id is its own until it has been waited for.
        unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGQUIT) };
        Ok(child.wait().map(drop)?)
    }

    /// Starts on the same port and data.
    pub fn resume(&mut self) -> Result<()> {
        let log = File::create(self.directory.path().join("log"))?;
        let mut command = self.command("postgres")?;
        command.args(["-D", "data", "-p", &self.port.to_string(), "-k"]).arg(self.directory.path());
        self.child = Some(command.stdout(Stdio::null()).stderr(log).spawn()?);
        poll("start", || match self.child.as_mut().map(Child::try_wait).transpose()?.flatten() {
            Some(_) => Err(fs::read_to_string(self.directory.path().join("log"))?.into()),
            None => Ok(self.sql("SELECT 1").ok().map(drop)),
        })
    }

    /// What `psql` prints for a statement.
    pub fn sql(&self, statement: &str) -> Result<String> {
        let (socket, port) = (self.directory.path().to_string_lossy(), self.port.to_string());
        self.run(
            "psql",
            &["-XAt", "-h", &socket, "-p", &port, "-U", "pulkdb", "-d", "postgres", "-c", statement],
        )
    }

    /// The URL of the default schema on whichever of these clusters takes writes.
    pub fn url(clusters: &[&Self]) -> String {
        let hosts: Vec<_> = clusters.iter().map(|cluster| format!("127.0.0.1:{}", cluster.port)).collect();
        format!("postgres://pulkdb:{}@{}/postgres", Self::PASSWORD, hosts.join(","))
    }

    /// The URL of a store that nobody has used.
    pub fn new_store(&self) -> String {
        Self::in_new_schema(&Self::url(&[self]), "test")
    }

    pub fn in_new_schema(url: &str, prefix: &str) -> String {
        format!("{url}{}schema={prefix}_{:x}", if url.contains('?') { '&' } else { '?' }, fastrand::u64(..))
    }

    fn new() -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("pulkdb-postgres-").tempdir()?;
        chown(directory.path(), other_user(), other_user())?;
        Ok(Self { child: None, port: free_port()?, directory })
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.directory.path().join(name);
        fs::write(&path, contents)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        Ok(chown(path, other_user(), other_user())?)
    }

    fn command(&self, program: &str) -> Result<Command> {
        let programs = PathBuf::from(std::env::var_os(VARIABLE).ok_or(format!("{VARIABLE} is not set"))?);
        let mut command = Command::new(programs.join(program));
        command.current_dir(self.directory.path()).env_clear().stdin(Stdio::null());
        if let Some(user) = other_user() {
            command.uid(user).gid(user);
        }
        Ok(command)
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let output = self.command(program)?.args(arguments).output();
        let output = output.map_err(|error| format!("cannot run {program} from {VARIABLE}: {error}"))?;
        if !output.status.success() {
            return Err(format!("{program}: {}", String::from_utf8_lossy(&output.stderr)).into());
        }
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = self.crash();
    }
}

/// PostgreSQL refuses to run as root.
fn other_user() -> Option<u32> {
    // SAFETY: `geteuid` takes nothing and cannot fail.
    (unsafe { libc::geteuid() } == 0).then_some(NOBODY)
}
