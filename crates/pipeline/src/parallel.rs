//! Reading a large input on the cores that are idle.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{panic, thread};

use pulkdb_value::{Code, Context, Result, error};

use crate::{Cursor, Run};

const STACK_SIZE: usize = 16 * 1024 * 1024;

/// The threads that may still be started, by all queries together.
static SPARE: LazyLock<AtomicUsize> =
    LazyLock::new(|| AtomicUsize::new(thread::available_parallelism().map_or(0, |cores| cores.get() - 1)));

/// Some of the spare threads, until dropped.
struct Lease(usize);

impl Drop for Lease {
    fn drop(&mut self) {
        SPARE.fetch_add(self.0, Relaxed);
    }
}

/// Runs `work` on each part of `input`, and returns the answers in the order of the parts. `work` is
/// told how many there are: one, unless the input is large and cores are idle.
pub fn in_parts<T: Send>(
    mut input: Box<dyn Cursor>,
    run: Run,
    work: impl Fn(&mut dyn Cursor, usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let divide = |threads| {
        let parts = if threads > 1 { input.split(run, threads)? } else { None };
        Ok(parts.filter(|parts| !parts.is_empty()).unwrap_or_else(|| vec![input]))
    };
    share_out(run.cx, divide, |mut part, count| work(&mut *part, count))
}

/// Tells `divide` how many threads there are to be had, and runs `work` on each part that it makes.
pub fn share_out<P: Send, T: Send>(
    cx: &Context,
    divide: impl FnOnce(usize) -> Result<Vec<P>>,
    work: impl Fn(P, usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let lease = Lease(SPARE.swap(0, Relaxed));
    let mut parts = divide(lease.0 + 1)?.into_iter();
    let (count, work) = (parts.len(), &work);
    let Some(first) = parts.next() else { return Ok(Vec::new()) };
    if count == 1 {
        drop(lease);
        return Ok(vec![work(first, 1)?]);
    }
    cx.blocking(|| {
        thread::scope(|scope| {
            let start = |part| {
                thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, move || {
                    let _current = cx.enter();
                    work(part, count)
                })
            };
            let threads: Vec<_> = parts.map(start).collect();
            let mut answers = vec![work(first, count)];
            for thread in threads {
                let thread =
                    thread.map_err(|cause| error!(Code::InternalError, "cannot start a thread: {cause}"))?;
                answers.push(thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
            }
            answers.into_iter().collect()
        })
    })
}
