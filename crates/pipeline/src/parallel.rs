//! Reading a large input on the cores that are idle.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use pulkdb_value::{Context, Result};
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::{Cursor, Run};

const STACK_SIZE: usize = 16 * 1024 * 1024;

/// The threads that no query is using.
static SPARE: LazyLock<AtomicUsize> = LazyLock::new(|| AtomicUsize::new(other_cores()));

/// Started by the first query that needs it. A new thread for each would often begin on the busy core.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let pool = ThreadPoolBuilder::new().num_threads(other_cores()).stack_size(STACK_SIZE);
    pool.thread_name(|_| "pulkdb-query".into()).build().ok()
});

fn other_cores() -> usize {
    thread::available_parallelism().map_or(0, |cores| cores.get() - 1)
}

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
    let parts = divide(lease.0 + 1)?;
    let (count, work) = (parts.len(), &work);
    let Some(pool) = (count > 1).then(|| POOL.as_ref()).flatten() else {
        drop(lease);
        return parts.into_iter().map(|part| work(part, count)).collect();
    };
    let mut answers = Vec::from_iter((0..count).map(|_| None));
    cx.blocking(|| {
        pool.in_place_scope(|scope| {
            let mut jobs = parts.into_iter().zip(&mut answers);
            let first = jobs.next();
            for (part, answer) in jobs {
                scope.spawn(move |_| {
                    let _current = cx.enter();
                    *answer = Some(work(part, count));
                });
            }
            first.into_iter().for_each(|(part, answer)| *answer = Some(work(part, count)));
        });
    });
    answers.into_iter().flatten().collect()
}
