//! Makes QuickJS ask whether to stop as often as its steps call for.
//!
//! By itself it asks once in 10,000 calls and jumps, and one of those can compare or search 100 MB. It has no setting
//! for this, so the interrupt handler shortens the countdown, which it finds in the engine's context by its value.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rquickjs::qjs;

/// What the countdown holds while the interrupt handler runs.
const FULL_COUNTDOWN: c_int = 10_000;
/// Enough quick steps to hide the cost of reading the clock.
const MOST_STEPS: c_int = 64;
const INTERVAL: Duration = Duration::from_millis(1);

/// Which `c_int` of a context is the countdown. With none, QuickJS keeps its own pace.
static COUNTDOWN: OnceLock<Option<usize>> = OnceLock::new();

pub(crate) struct Pace {
    context: NonNull<qjs::JSContext>,
    steps: c_int,
    due: Instant,
}

impl Pace {
    pub fn new(context: NonNull<qjs::JSContext>) -> Self {
        Self { context, steps: 1, due: Instant::now() }
    }

    /// Asks `is_interrupted` if it is time to, and sets the number of steps before the next call.
    ///
    /// # Safety
    ///
    /// Only the interrupt handler of the context's runtime may call it, while the context is alive.
    pub unsafe fn must_stop(&mut self, is_interrupted: impl FnOnce() -> bool) -> bool {
        crate::compiler::ended();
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
            let countdown = COUNTDOWN.get_or_init(|| find_field(self.context, FULL_COUNTDOWN));
            countdown.inspect(|at| self.context.cast::<c_int>().add(*at).write(self.steps));
        }
        must_stop
    }
}

/// Has the interrupt handler called at the next call or jump, and says whether that could be done.
///
/// # Safety
///
/// The context must be alive, and in use by this thread.
pub(crate) unsafe fn ask_at_next_step(context: *mut qjs::JSContext) -> bool {
    let countdown = COUNTDOWN.get().copied().flatten();
    // SAFETY: all contexts are laid out alike.
    countdown.inspect(|at| unsafe { context.cast::<c_int>().add(*at).write(1) }).is_some()
}

/// Where a context, seen as an array of `T`, holds this value. `None` unless just one field does.
///
/// # Safety
///
/// The context must be alive, and `T` a number or a pointer.
pub(crate) unsafe fn find_field<T: PartialEq>(context: NonNull<qjs::JSContext>, value: T) -> Option<usize> {
    // SAFETY: the context is one zeroed block of its runtime's allocator, aligned for pointers.
    let size = unsafe { qjs::js_malloc_usable_size(context.as_ptr(), context.as_ptr().cast()) } as usize;
    // SAFETY: each is inside that block. Its end may be past the last field, hence the volatile read.
    let holds = |at: &usize| unsafe { context.cast::<T>().add(*at).read_volatile() } == value;
    let mut fitting = (0..size / size_of::<T>()).filter(holds);
    fitting.next().filter(|_| fitting.next().is_none())
}
