//! The memory behind one log write.

/// No device asks more of the memory behind an O_DIRECT write.
pub const ALIGN: usize = 4096;
/// A larger buffer is freed after its write.
pub const BYTES_KEPT: usize = 2 << 20;

#[derive(Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    /// The same bytes each time, until it has to grow or is trimmed.
    pub fn aligned(&mut self, len: usize) -> &mut [u8] {
        if self.0.len() < len + ALIGN {
            self.0 = vec![0; len + ALIGN];
        }
        let skip = self.0.as_ptr().addr().wrapping_neg() % ALIGN;
        &mut self.0[skip..][..len]
    }

    pub fn trim(&mut self) {
        if self.0.len() > BYTES_KEPT {
            self.0 = Vec::new();
        }
    }
}
