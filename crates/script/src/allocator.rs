//! Counts JavaScript's heap. QuickJS handles a refused block badly in places, so the worker ends instead.

use std::rc::Rc;

use rquickjs::allocator::{Allocator, RustAllocator};

use crate::link::Link;

const HEAP_LIMIT: usize = 256 << 20;

pub(crate) struct Metered {
    link: Rc<Link>,
    heap: usize,
}

impl Metered {
    pub fn new(link: Rc<Link>) -> Self {
        Self { link, heap: 0 }
    }

    /// `allocate` replaces a block of `old` bytes by one of `size`.
    #[inline]
    fn grant(&mut self, old: usize, size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        if size > HEAP_LIMIT.saturating_sub(self.heap - old) {
            self.link.give_up();
        }
        self.link.take(size);
        let block = allocate();
        if block.is_null() {
            self.link.give_up();
        }
        // SAFETY: `RustAllocator` has just made it.
        let usable = unsafe { RustAllocator::usable_size(block) };
        self.link.give_back(old);
        self.link.take(usable - size);
        self.heap = self.heap - old + usable;
        block
    }
}

// SAFETY: every block is `RustAllocator`'s.
unsafe impl Allocator for Metered {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        self.grant(0, size, || RustAllocator.alloc(size))
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        let size = count.saturating_mul(size).max(1);
        self.grant(0, size, || RustAllocator.calloc(1, size))
    }

    unsafe fn dealloc(&mut self, block: *mut u8) {
        let size = unsafe { RustAllocator::usable_size(block) };
        self.heap -= size;
        self.link.give_back(size);
        unsafe { RustAllocator.dealloc(block) }
    }

    unsafe fn realloc(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        unsafe { self.grant(RustAllocator::usable_size(block), size, || RustAllocator.realloc(block, size)) }
    }

    unsafe fn usable_size(block: *mut u8) -> usize {
        unsafe { RustAllocator::usable_size(block) }
    }
}
