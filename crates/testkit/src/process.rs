//! A pulkdb or mongod binary, running on a free loopback port with a temporary data directory.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use pulkdb_value::{array, doc};
use tempfile::TempDir;

use crate::{Client, Result};

/// Dropping it kills the process and removes its files.
pub struct ServerProcess {
    child: Child,
    command: Command,
    port: u16,
    directory: TempDir,
    start_up: Duration,
}

impl ServerProcess {
    /// Returns once the server has answered a `ping`.
    pub fn start(binary: impl AsRef<Path>, flags: &[&str]) -> Result<Self> {
        let binary = binary.as_ref();
        let directory = tempfile::Builder::new().prefix("pulkdb-test-").tempdir()?;
        let data = directory.path().join("data");
        fs::create_dir(&data)?;
        let log = File::create(directory.path().join("log"))?;
        let port = free_port()?;

        let mut command = Command::new(binary);
        command.args(["--bind_ip", "127.0.0.1", "--port", &port.to_string()]);
        if !flags.contains(&"--storageUrl") {
            command.arg("--dbpath").arg(data);
        }
        command.args(flags);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let started = Instant::now();
        let child = command.spawn().map_err(|error| format!("cannot run {}: {error}", binary.display()))?;
        let mut server = Self { child, command, port, directory, start_up: Duration::ZERO };
        server.await_first_reply(started)?;
        Ok(server)
    }

    /// Returns once the server is the primary of a one-member replica set.
    pub fn start_replica_set(binary: impl AsRef<Path>, flags: &[&str]) -> Result<Self> {
        let server = Self::start(binary, &[flags, &["--replSet", "rs"]].concat())?;
        let mut client = server.connect()?;
        let member = doc! { "_id": 0, "host": format!("127.0.0.1:{}", server.port) };
        client.run("admin", &doc! { "replSetInitiate": doc! { "_id": "rs", "members": array![member] } })?;
        poll("become primary", || {
            let hello = client.run("admin", &doc! { "hello": 1 })?;
            Ok(hello.get("isWritablePrimary").is_truthy().then_some(()))
        })?;
        Ok(server)
    }

    pub fn connect(&self) -> Result<Client> {
        Client::connect(self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn data_directory(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    /// The time from the latest launch to the first reply.
    pub fn start_up(&self) -> Duration {
        self.start_up
    }

    /// All that the server has printed.
    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.directory.path().join("log"))?)
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        if self.child.try_wait()?.is_none() {
            // SAFETY: `kill` touches no memory, and a child's id is its own until it has been waited for.
            unsafe { libc::kill(self.pid() as libc::pid_t, libc::SIGTERM) };
        }
        poll("exit", || Ok(self.child.try_wait()?))
    }

    /// As `kill -9`.
    pub fn kill(&mut self) -> Result<ExitStatus> {
        self.child.kill()?;
        Ok(self.child.wait()?)
    }

    /// Starts again on the same port and data, after killing the server if it still runs.
    pub fn restart(&mut self) -> Result<()> {
        self.kill()?;
        let started = Instant::now();
        self.child = self.command.spawn()?;
        self.await_first_reply(started)
    }

    fn await_first_reply(&mut self, started: Instant) -> Result<()> {
        let mut client = poll("listen", || match self.child.try_wait()? {
            Some(status) => Err(format!("the server ended with {status}\n{}", self.log()?).into()),
            None => Ok(self.connect().ok()),
        })?;
        client.run("admin", &doc! { "ping": 1 })?;
        self.start_up = started.elapsed();
        Ok(())
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        _ = self.kill();
    }
}

/// The processes that one has started and not yet reaped, on Linux.
pub fn children(parent: u32) -> Vec<u32> {
    let line = format!("\nPPid:\t{parent}\n");
    let is_child =
        |pid: &u32| fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|it| it.contains(&line));
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_child).collect()
}

/// A loopback port that nothing listens on just now.
pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// Pauses in proportion to the time waited, so that short waits are exact and long ones are cheap.
pub(crate) fn poll<T>(goal: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(120) {
        if let Some(output) = attempt()? {
            return Ok(output);
        }
        thread::sleep((start.elapsed() / 100).max(Duration::from_micros(20)));
    }
    Err(format!("the server did not {goal} within two minutes").into())
}
