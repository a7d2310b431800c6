//! Bounds JavaScript's heap, reserves it in the server's pool, and stops built-in functions that work on large values.
//!
//! QuickJS asks whether to stop only between calls and jumps, however long each takes. Most of the slow ones keep
//! asking for memory, so that is refused in the end. It is the last resort, as QuickJS handles a refusal badly in places.

use std::cell::Cell;
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;

use pulkdb_value::{Code, Reservation, Result, ensure};
use rquickjs::allocator::{Allocator, RustAllocator};
use rquickjs::qjs;

use crate::compiler;
use crate::pace::ask_at_next_step;

/// It is kept here, as QuickJS's own limit would refuse a block without a word to this allocator.
const HEAP_LIMIT: usize = 256 << 20;
/// How much is handed out between two looks.
const STEP: usize = 64 << 10;
/// How much is still handed out once the call is to stop, so that nearly every step can end by itself.
const GRACE: usize = 8 << 20;

/// The context that an allocator serves, for as long as it is alive.
pub(crate) type Owner = Rc<Cell<Option<NonNull<qjs::JSContext>>>>;

pub(crate) struct Watchful<F> {
    owner: Owner,
    /// Whether the call may go on, given whether there is room.
    may_go_on: F,
    held: usize,
    unchecked: usize,
    /// How much has been asked for since the call was to stop.
    overdue: usize,
    grace: usize,
    reservation: Reservation,
}

impl<F: Fn(Result<()>) -> bool> Watchful<F> {
    pub fn new(owner: Owner, may_go_on: F) -> Self {
        Self {
            owner,
            may_go_on,
            held: 0,
            unchecked: 0,
            overdue: 0,
            grace: GRACE,
            reservation: Reservation::default(),
        }
    }

    /// `allocate` replaces a block of `old` bytes by one of `size`.
    #[inline]
    fn grant(&mut self, old: usize, size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        // QuickJS takes it for granted that a block can shrink.
        let block = if size <= old || self.allows(old, size) { allocate() } else { null_mut() };
        if block.is_null() {
            self.end_collection();
        } else {
            // SAFETY: `RustAllocator` has just made it.
            self.held = self.held + unsafe { RustAllocator::usable_size(block) } - old;
        }
        block
    }

    #[inline]
    fn allows(&mut self, old: usize, size: usize) -> bool {
        if self.unchecked.saturating_add(size) < STEP {
            self.unchecked += size - old;
            return true;
        }
        let (room, asked) =
            (self.reserve(old, size), std::mem::take(&mut self.unchecked).saturating_add(size - old));
        if (self.may_go_on)(room) {
            self.overdue = 0;
            return true;
        }
        // SAFETY: the owner is alive, and it is this thread that allocates for it.
        self.owner.get().map(|context| unsafe { ask_at_next_step(context.as_ptr()) });
        self.overdue = self.overdue.saturating_add(asked);
        self.overdue <= self.grace || compiler::is_at_work()
    }

    fn reserve(&mut self, old: usize, size: usize) -> Result<()> {
        let most = self.held.saturating_add(size);
        ensure!(most - old <= HEAP_LIMIT, Code::JSInterpreterFailure, "Out of memory");
        self.reservation.set(most)
    }

    /// QuickJS makes the error for a missing block on the spot, with its objects half changed. A collection of
    /// garbage would then crash.
    #[cold]
    fn end_collection(&self) {
        if let Some(context) = self.owner.get() {
            // SAFETY: the owner is alive, and this only sets a number in its runtime.
            unsafe { qjs::JS_SetGCThreshold(qjs::JS_GetRuntime(context.as_ptr()), !0) }
        }
    }
}

// SAFETY: every block is `RustAllocator`'s, and any allocation may fail.
unsafe impl<F: Fn(Result<()>) -> bool> Allocator for Watchful<F> {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        self.grant(0, size, || RustAllocator.alloc(size))
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        self.grant(0, count.saturating_mul(size), || RustAllocator.calloc(count, size))
    }

    unsafe fn dealloc(&mut self, block: *mut u8) {
        unsafe {
            self.held -= RustAllocator::usable_size(block);
            RustAllocator.dealloc(block)
        }
    }

    unsafe fn realloc(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        unsafe { self.grant(RustAllocator::usable_size(block), size, || RustAllocator.realloc(block, size)) }
    }

    unsafe fn usable_size(block: *mut u8) -> usize {
        unsafe { RustAllocator::usable_size(block) }
    }
}

#[cfg(test)]
mod tests {
    use rquickjs::Runtime;

    use super::*;
    use crate::pace::Pace;
    use crate::sandbox::PRELUDE;
    use crate::{Dialect, Engine};

    /// Runs a script that may go on for this many looks. Says whether it wanted more.
    fn is_cut_short(source: &str, looks: isize, grace: usize) -> bool {
        let (owner, left) = (Owner::default(), Rc::new(Cell::new(isize::MAX)));
        let (counted, watched) = (left.clone(), left.clone());
        let allocator = Watchful::new(owner.clone(), move |_| counted.replace(counted.get() - 1) > 0);
        let prepare = |context: &rquickjs::Context| {
            owner.set(Some(context.as_raw()));
            compiler::watch(context);
            let mut pace = Pace::new(context.as_raw());
            // SAFETY: this is the handler.
            let must_stop = move || unsafe { pace.must_stop(|| false) } || watched.get() < 0;
            context.runtime().set_interrupt_handler(Some(Box::new(must_stop)));
        };
        let runtime = Runtime::new_with_alloc(Watchful { grace, ..allocator });
        let engine = Engine::start_in(runtime, prepare, Dialect::Server, PRELUDE, |_| Ok(())).unwrap();
        left.set(looks);
        let outcome = engine.run(|ctx| ctx.eval::<(), _>(source));
        owner.set(None);
        assert!(outcome.is_ok() || left.get() < 0, "{source}: {outcome:?}");
        left.get() < 0
    }

    #[test]
    fn a_refusal_at_any_look_leaves_the_engine_sound() {
        const HOOKS: &str = "var list = { length: 2e4 }; Error.prepareStackTrace = () => list.a = {};
            Error.stackTraceLimit = { valueOf: () => list.b = 9 }; [].fill.call(list, 0)";
        for (source, grace) in [
            ("[].fill.call({ length: 2e4 }, 0)", 0),
            (HOOKS, 0),
            ("var a; Function('if (a) for (;;) { a = { a: [1] }; break }'.repeat(3000))()", 0),
            ("Promise.all(Array.from({ length: 5000 }, () => new Promise(() => {})))", 0),
            ("var all = Array(5000).fill(0); for (var n = 0; n < 9; n++) all[n] = Date.bind(...all)", GRACE),
        ] {
            assert!((0..).take_while(|looks| is_cut_short(source, *looks, grace)).count() > 0, "{source}");
        }
    }
}
