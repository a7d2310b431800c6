//! The server's hold on a process that runs JavaScript.
//!
//! QuickJS cannot be interrupted while it compiles or inside most built-in functions, and may crash when it is
//! refused memory. A process can be ended at any point, and takes nothing with it.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pulkdb_value::{Array, Code, Context, Document, Reservation, Result, Value, bail, ensure, error};

use crate::channel::{self, Channel, Head, Side, broken};
use crate::protocol::{FIRST_GRANT, WORKER_VARIABLE, reply, request};

/// For one call of one function, as in mongod.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_millis(5);
/// The memory of a process beside its engine's.
const OVERHEAD: usize = 1 << 20;
/// A worker that has been granted more is not used again, as it might not give the memory back.
const MOST_REUSED: usize = 8 << 20;
const MOST_IDLE: usize = 4;

/// Each has been told to reset, and gets that done while it waits.
static IDLE: Mutex<Vec<Process>> = Mutex::new(Vec::new());

/// It is killed when dropped.
struct Process {
    child: Child,
    channel: Channel,
}

impl Process {
    /// Runs this same program, which `start.rs` takes over before its `main`.
    fn spawn() -> io::Result<Self> {
        // The link holds even if the file has been replaced since.
        let program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let (memory, (near, far)) = (channel::new_memory()?, UnixStream::pair()?);
        near.set_read_timeout(Some(CHECK_INTERVAL))?;
        let channel = Channel::new(Side::Server, &memory, near)?;
        let child = Command::new(program)
            .arg0("pulkdb")
            .arg("--javascript-worker")
            .env(WORKER_VARIABLE, "1")
            .stdin(OwnedFd::from(far))
            .stdout(memory)
            .stderr(Stdio::null())
            // The terminal's Ctrl-C is for the server.
            .process_group(0)
            .spawn()?;
        Ok(Self { child, channel })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Only the last can be an error.
pub(crate) type Answers = Vec<Result<Value>>;

/// A process with a new engine, and the memory reserved for it.
pub(crate) struct Worker {
    process: Process,
    reservation: Reservation,
    granted: usize,
}

impl Worker {
    pub fn hire(cx: &Context) -> Result<Self> {
        while let Some(process) = { IDLE.lock().pop() } {
            // It may have been killed while it waited.
            let mut worker = Self::new(process)?;
            if worker.answers(cx).is_ok() && matches!(worker.process.child.try_wait(), Ok(None)) {
                return Ok(worker);
            }
            cx.check_now()?;
        }
        let failed =
            |cause| error!(Code::JSInterpreterFailure, "cannot start a process for JavaScript: {cause}");
        let mut worker = Self::new(Process::spawn().map_err(failed)?)?;
        worker.answers(cx)?;
        Ok(worker)
    }

    fn new(process: Process) -> Result<Self> {
        let mut reservation = Reservation::default();
        reservation.set(OVERHEAD + FIRST_GRANT)?;
        Ok(Self { process, reservation, granted: FIRST_GRANT })
    }

    /// After an error, the worker has to be dropped. A script's own errors are among the answers.
    pub fn ask(&mut self, head: Head, inputs: &Array, cx: &Context) -> Result<Answers> {
        self.process.channel.send(head, inputs.as_document().as_bytes(), &mut watch(cx))?;
        self.answers(cx)
    }

    fn answers(&mut self, cx: &Context) -> Result<Answers> {
        let mut check = watch(cx);
        loop {
            let (Head { kind, number }, body) = self.process.channel.receive(&mut check)?;
            match kind {
                reply::DONE | reply::FAILED => {
                    let mut answers =
                        Vec::from_iter(Document::parse(body.into())?.iter().map(|(_, result)| Ok(result)));
                    if let (reply::FAILED, Some(last)) = (kind, answers.last_mut()) {
                        let message = last.as_ref().ok().and_then(Value::as_str).unwrap_or_default();
                        *last = Err(error!(number as i32, "{message}"));
                    }
                    return Ok(answers);
                }
                reply::GROW => {
                    self.granted = number as usize;
                    self.reservation.set(OVERHEAD + self.granted)?;
                }
                reply::BUSY => check = watch(cx),
                reply::EXHAUSTED => bail!(Code::JSInterpreterFailure, "Out of memory"),
                _ => return Err(broken()),
            }
            self.process.channel.send(Head { kind: request::GO_ON, number: 0 }, &[], &mut check)?;
        }
    }

    /// Keeps the process for a later command, if it is worth it.
    pub fn release(mut self) {
        let mut idle = IDLE.lock();
        if self.granted <= MOST_REUSED
            && idle.len() < MOST_IDLE
            && self
                .process
                .channel
                .send(Head { kind: request::RESET, number: 0 }, &[], &mut || Ok(()))
                .is_ok()
        {
            // The one that has waited longest is the most likely to be ready.
            idle.insert(0, self.process);
        }
    }
}

/// Whether to go on waiting for one answer.
fn watch(cx: &Context) -> impl FnMut() -> Result<()> {
    let mut started = None;
    move || {
        cx.check_now()?;
        let elapsed = started.get_or_insert_with(Instant::now).elapsed();
        ensure!(elapsed < TIME_LIMIT, Code::Interrupted, "JavaScript execution terminated");
        Ok(())
    }
}
