//! Reserves JavaScript's heap in the server's pool, and stops built-in functions that work on large values.
//!
//! QuickJS asks whether to stop only between calls and jumps, however long each takes. Most of the slow ones
//! keep asking for memory, so once the call is to stop, it is refused.

use pulkdb_value::Reservation;
use rquickjs::allocator::{Allocator, RustAllocator};

/// How much is handed out between two looks.
const STEP: usize = 64 << 10;
/// Small blocks are refused only after this many looks, by when a script that can stop by itself has.
const GRACE: usize = 64;

pub(crate) struct Watchful<F> {
    /// Whether the call may go on, given the outcome of the reservation.
    may_go_on: F,
    held: usize,
    unchecked: usize,
    /// How many looks in a row have found that the call is to stop.
    overdue: usize,
    reservation: Reservation,
}

impl<F: Fn(pulkdb_value::Result<()>) -> bool> Watchful<F> {
    pub fn new(may_go_on: F) -> Self {
        Self { may_go_on, held: 0, unchecked: 0, overdue: 0, reservation: Reservation::default() }
    }

    /// `allocate` replaces a block of `old` bytes by one of `size`.
    #[inline]
    fn grant(&mut self, old: usize, size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        // QuickJS takes it for granted that a block can shrink.
        if size > old && self.unchecked.saturating_add(size) >= STEP {
            let may_go_on = (self.may_go_on)(self.reservation.set(self.held.saturating_add(size)));
            (self.unchecked, self.overdue) = (0, if may_go_on { 0 } else { self.overdue + 1 });
            if self.overdue > if size < STEP { GRACE } else { 0 } {
                return std::ptr::null_mut();
            }
        } else {
            self.unchecked += size.saturating_sub(old);
        }
        let block = allocate();
        if !block.is_null() {
            // SAFETY: `RustAllocator` has just made it.
            self.held = self.held + unsafe { RustAllocator::usable_size(block) } - old;
        }
        block
    }
}

// SAFETY: every block is `RustAllocator`'s, and any allocation may fail.
unsafe impl<F: Fn(pulkdb_value::Result<()>) -> bool> Allocator for Watchful<F> {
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
