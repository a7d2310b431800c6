//! The program's allocator: mimalloc, except for blocks about the size of a page of the store.
//!
//! mimalloc keeps each size apart, and frees memory only in runs of 512 KB or more. Caches evict such blocks
//! at random, which left it holding three times what was in use. The system's allocator joins neighbouring
//! holes.

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

/// How much free memory may lie at the top of each of the system allocator's heaps.
#[cfg(target_env = "gnu")]
const SPARE_TOP: u64 = 16 << 20;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

#[inline]
fn is_page_sized(size: usize) -> bool {
    cfg!(target_env = "gnu") && (4 << 10..512 << 10).contains(&size)
}

// SAFETY: a block's size alone picks its allocator, and every call is told the size, so a block always goes
// back to the one that made it.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { if is_page_sized(layout.size()) { System.alloc(layout) } else { MiMalloc.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe {
            if is_page_sized(layout.size()) {
                System.alloc_zeroed(layout)
            } else {
                MiMalloc.alloc_zeroed(layout)
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe {
            if is_page_sized(layout.size()) {
                System.dealloc(block, layout)
            } else {
                MiMalloc.dealloc(block, layout)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe {
            match (is_page_sized(layout.size()), is_page_sized(size)) {
                (true, true) => System.realloc(block, layout, size),
                (false, false) => MiMalloc.realloc(block, layout, size),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, layout.size().min(size));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

pub fn configure() {
    // A thread that takes back the pages it once used sits on their free blocks while others need them.
    mimalloc::option_set(mimalloc::sys::mi_option_page_reclaim_on_free, -1);
    // SAFETY: these only set numbers. They keep the heaps from growing and shrinking with every block.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, SPARE_TOP as libc::c_int);
    }
}

/// glibc makes up to eight heaps for each core, and [`trim`] reaches the top of the first alone. So a small budget
/// gets few of them. Call it before other threads start.
#[cfg_attr(not(target_env = "gnu"), expect(unused_variables))]
pub fn fit(budget: u64) {
    // SAFETY: takes only numbers.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, (budget / 8 / SPARE_TOP).clamp(1, 256) as libc::c_int);
    }
}

/// Gives free memory back to the system.
pub fn trim() {
    mimalloc::collect(true);
    // SAFETY: takes only a number.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
