//! Makes QuickJS ask whether to stop as often as its steps call for.
//!
//! By itself it asks once in 10,000 calls and jumps, and one of those can compare or search 100 MB. It has no setting
//! for this, so the interrupt handler shortens the countdown, which it finds in the engine's context by its value.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use rquickjs::qjs;

/// What the countdown holds while the interrupt handler runs.
const FULL_COUNTDOWN: c_int = 10_000;
/// Enough quick steps to hide the cost of reading the clock.
const MOST_STEPS: c_int = 64;
const INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct Pace {
    context: NonNull<qjs::JSContext>,
    countdown: Option<NonNull<c_int>>,
    steps: c_int,
    due: Instant,
}

impl Pace {
    pub fn new(context: NonNull<qjs::JSContext>) -> Self {
        Self { context, countdown: None, steps: 1, due: Instant::now() }
    }

    /// Asks `is_interrupted` if it is time to, and sets the number of steps before the next call.
    ///
    /// # Safety
    ///
    /// Only the interrupt handler of the context's runtime may call it, while the context is alive.
    pub unsafe fn must_stop(&mut self, is_interrupted: impl FnOnce() -> bool) -> bool {
        let now = Instant::now();
        let is_due = now >= self.due;
        let must_stop = is_due && is_interrupted();
        // A promise swallows the exception, so after one the very next step has to raise another.
        if is_due && !must_stop {
            self.due = now + INTERVAL;
        }
        self.steps = if is_due { 1 } else { MOST_STEPS.min(self.steps * 4) };
        // SAFETY: the context is alive, and this thread, the only one to use it, is inside the handler.
        unsafe {
            self.countdown = self.countdown.or_else(|| self.find_countdown());
            self.countdown.inspect(|countdown| countdown.write(self.steps));
        }
        must_stop
    }

    /// `None` unless just one field fits, which leaves QuickJS to its own pace.
    unsafe fn find_countdown(&self) -> Option<NonNull<c_int>> {
        // SAFETY: the context is one zeroed block of its runtime's allocator, aligned for pointers.
        let fields = unsafe {
            let size = qjs::js_malloc_usable_size(self.context.as_ptr(), self.context.as_ptr().cast());
            (0..size as usize / size_of::<c_int>()).map(|at| self.context.cast::<c_int>().add(at))
        };
        // SAFETY: each is inside that block. Its end may be past the last field, hence the volatile read.
        let mut fitting = fields.filter(|field| unsafe { field.read_volatile() } == FULL_COUNTDOWN);
        fitting.next().filter(|_| fitting.next().is_none())
    }
}
