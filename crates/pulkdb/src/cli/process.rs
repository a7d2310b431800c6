//! What a daemon does with its process: forking, pid files, signals and limits.

use std::fs::{File, TryLockError};
use std::io::{self, PipeWriter, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process;

/// Turns the result of a C call into Rust's.
fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The child's line to the parent that `--fork` left waiting.
pub struct Parent(PipeWriter);

/// Continues in a child process. The parent exits once the child is ready, or with the child's status
/// if it never is. No other thread may have started.
pub fn fork() -> io::Result<Parent> {
    let (mut reader, writer) = io::pipe()?;
    println!("about to fork child process, waiting until server is ready for connections.");
    // SAFETY: the process has one thread, so the child inherits no lock that is held.
    let child = check(unsafe { libc::fork() })?;
    if child == 0 {
        // SAFETY: takes no arguments.
        check(unsafe { libc::setsid() })?;
        return Ok(Parent(writer));
    }
    drop(writer);
    println!("forked process: {child}");
    if reader.read_exact(&mut [0]).is_ok() {
        println!("child process started successfully, parent exiting");
        process::exit(0);
    }
    let mut status = 0;
    // SAFETY: `status` is writable for the length of the call.
    check(unsafe { libc::waitpid(child, &mut status, 0) })?;
    process::exit(libc::WEXITSTATUS(status).max(1));
}

impl Parent {
    /// Lets go of the terminal, and lets the parent exit.
    pub fn release(mut self) -> io::Result<()> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        for stream in [libc::STDIN_FILENO, libc::STDOUT_FILENO, libc::STDERR_FILENO] {
            // SAFETY: both descriptors are open, and the standard streams stay so.
            check(unsafe { libc::dup2(null.as_raw_fd(), stream) })?;
        }
        self.0.write_all(&[1])
    }
}

/// A file with this process's id. It stays locked while the server runs, which tells it from one left by a crash.
pub struct PidFile {
    path: PathBuf,
    _lock: File,
}

impl PidFile {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        let mut file = File::options().write(true).create(true).truncate(false).open(&path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("it belongs to a server that is running"),
            TryLockError::Error(error) => error,
        })?;
        file.set_len(0)?;
        writeln!(file, "{}", process::id())?;
        Ok(Self { path, _lock: file })
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        // A file left behind is harmless, being unlocked.
        let _ = std::fs::remove_file(&self.path);
    }
}

/// Stops the server that holds a pid file, and waits until it has closed its store.
pub fn stop(path: &Path) -> io::Result<()> {
    let mut file = File::open(path)?;
    if file.try_lock().is_ok() {
        return Err(io::Error::other("its server is gone"));
    }
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    let id: libc::pid_t = text
        .trim()
        .parse()
        .ok()
        .filter(|id| *id > 0)
        .ok_or_else(|| io::Error::other("it holds no process id"))?;
    println!("Killing process with pid: {id}");
    // SAFETY: takes only numbers, and a positive id names one process.
    check(unsafe { libc::kill(id, libc::SIGTERM) })?;
    file.lock()
}

pub enum Signal {
    Stop,
    RotateLog,
}

/// Hands signals to `handle` on a thread of their own. Call it before any other thread starts.
pub fn on_signal(mut handle: impl FnMut(Signal) + Send + 'static) -> io::Result<()> {
    // SAFETY: `sigemptyset` initializes the set before anything reads it.
    let signals = unsafe {
        let mut signals = MaybeUninit::uninit();
        libc::sigemptyset(signals.as_mut_ptr());
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1] {
            libc::sigaddset(signals.as_mut_ptr(), signal);
        }
        // A write past the limit on file sizes then fails, where it would have ended the process.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), std::ptr::null_mut());
        signals.assume_init()
    };
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        let mut signal = 0;
        // SAFETY: both pointers are to live locals.
        while unsafe { libc::sigwait(&signals, &mut signal) } == 0 {
            match signal {
                libc::SIGUSR1 => handle(Signal::RotateLog),
                libc::SIGHUP => {}
                _ => handle(Signal::Stop),
            }
        }
    })?;
    Ok(())
}

/// Raises the limit on open files as far as it goes, and returns it. The usual 1,024 is too few connections.
pub fn raise_file_limit() -> io::Result<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is writable for the length of the call.
    check(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) })?;
    let raised = libc::rlimit { rlim_cur: limit.rlim_max.min(1 << 20).max(limit.rlim_cur), ..limit };
    // SAFETY: `raised` is readable for the length of the call.
    let accepted = unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } == 0;
    Ok(if accepted { raised.rlim_cur } else { limit.rlim_cur })
}
