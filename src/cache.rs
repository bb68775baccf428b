//! A hint that starts to fetch memory into the CPU's cache. It neither waits nor changes anything.

use prefetch_index::prefetch_index;

const LINE_BYTES: usize = 64;

/// For every cache line that `items` touch.
#[inline]
pub fn prefetch<T>(items: &[T]) {
    let (start, base): (_, &[u8]) = (items.as_ptr().addr(), &[]);
    for line in (start - start % LINE_BYTES..start + size_of_val(items)).step_by(LINE_BYTES) {
        // A hint may name any address, so an index beyond the slice is allowed.
        prefetch_index(base, line.wrapping_sub(base.as_ptr().addr()));
    }
}
