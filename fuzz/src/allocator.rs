//! Makes an outsized allocation a crash. libFuzzer's own `-malloc_limit_mb` needs a sanitizer.

use std::alloc::{GlobalAlloc, Layout, System};

const ALLOCATION_BYTES_MAX: usize = 64 << 20;

struct Bounded;

#[global_allocator]
static ALLOCATOR: Bounded = Bounded;

// SAFETY: every block comes from `System` and goes back to it, and null is how an allocator refuses.
// The provided `realloc` and `alloc_zeroed` go through `alloc`.
unsafe impl GlobalAlloc for Bounded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match layout.size() {
            ..=ALLOCATION_BYTES_MAX => unsafe { System.alloc(layout) },
            _ => std::ptr::null_mut(),
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}
