//! Stops built-in functions that work on large values.
//!
//! QuickJS asks whether to stop only between calls and jumps, however long each takes. Most of the slow ones
//! need much memory, so once the call is to stop, large blocks are refused.

use rquickjs::allocator::{Allocator, RustAllocator};

const LARGE: usize = 64 << 10;

/// Holds the test of whether the call may go on.
pub(crate) struct Watchful<F>(pub F);

impl<F: Fn() -> bool> Watchful<F> {
    #[inline]
    fn grant(&self, size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        if size < LARGE || (self.0)() { allocate() } else { std::ptr::null_mut() }
    }
}

// SAFETY: every block is `RustAllocator`'s, and any allocation may fail.
unsafe impl<F: Fn() -> bool> Allocator for Watchful<F> {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        self.grant(size, || RustAllocator.alloc(size))
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        self.grant(count.saturating_mul(size), || RustAllocator.calloc(count, size))
    }

    unsafe fn dealloc(&mut self, block: *mut u8) {
        unsafe { RustAllocator.dealloc(block) }
    }

    unsafe fn realloc(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        unsafe {
            // QuickJS takes it for granted that a block can shrink.
            let grown = if size > RustAllocator::usable_size(block) { size } else { 0 };
            self.grant(grown, || RustAllocator.realloc(block, size))
        }
    }

    unsafe fn usable_size(block: *mut u8) -> usize {
        unsafe { RustAllocator::usable_size(block) }
    }
}
