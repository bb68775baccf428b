//! How numbered things are dealt to threads.

/// Every `stride`th number from `first` on.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub first: u32,
    pub stride: u32,
}

impl Share {
    pub fn deal(threads: u32) -> impl Iterator<Item = Share> {
        (0..threads).map(move |first| Share {
            first,
            stride: threads,
        })
    }

    #[inline]
    pub fn nth(self, index: u64) -> u64 {
        u64::from(self.first) + index * u64::from(self.stride)
    }

    /// How many of the numbers below `total` it holds.
    pub fn of(self, total: u64) -> u64 {
        total
            .saturating_sub(self.first.into())
            .div_ceil(self.stride.into())
    }

    pub fn below(self, total: u32) -> impl Iterator<Item = u32> {
        (self.first..total).step_by(self.stride as usize)
    }
}
