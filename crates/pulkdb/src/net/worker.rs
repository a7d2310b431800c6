//! The threads that run commands.
//!
//! A command starts on the tokio worker that read it, because most finish in microseconds and moving to
//! another thread would double their cost. One that runs long or has to wait calls [`step_aside`].

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

/// Room for documents, filters and expressions nested to their limits. Only the pages in use take memory.
const STACK_SIZE: usize = 32 << 20;
/// Every operation that waits holds a thread.
const MAX_WAITING_OPERATIONS: usize = 20_000;

pub fn runtime() -> std::io::Result<Runtime> {
    Builder::new_multi_thread()
        .worker_threads(crate::host::cores())
        .max_blocking_threads(MAX_WAITING_OPERATIONS)
        .thread_stack_size(STACK_SIZE)
        .thread_name("conn")
        .enable_io()
        .enable_time()
        .build()
}

/// Hands this worker's other connections to a fresh thread, so that the caller may go on for as long as it likes.
///
/// `block_in_place` offers the worker to another thread, and takes it back on return unless that thread has
/// started. So it is kept open until a task has run, and a second task then shows whether the offer was
/// taken: spawned from a thread that is still a worker, it would sit in a slot that no other thread can reach.
pub fn step_aside() {
    let Ok(runtime) = Handle::try_current() else { return };
    let mut patience = Duration::from_micros(250);
    loop {
        let task = probe(&runtime);
        let _ = tokio::task::block_in_place(|| task.recv());
        if probe(&runtime).recv_timeout(patience) != Err(RecvTimeoutError::Timeout) {
            return;
        }
        patience *= 2;
    }
}

/// A channel that closes once the runtime has got to a new task, or has shut down.
fn probe(runtime: &Handle) -> Receiver<()> {
    let (sender, receiver) = mpsc::sync_channel(0);
    runtime.spawn(async move { drop(sender) });
    receiver
}
