//! The byte that stands where the log has written nothing.
//!
//! It is not zero, so that a block which the device has zeroed differs from one that was never used.
//! Invariant: a segment that is listed as a spare has no block of zeros after its first.

use super::format::BLOCK_BYTES_MIN;

pub const FILLER: u8 = 0xa5;

const BLOCK: usize = BLOCK_BYTES_MIN as usize;
static ZEROS: [u8; BLOCK] = [0; BLOCK];

pub fn is_filler(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == FILLER)
}

/// `bytes` start on a block.
pub fn has_zero_block(bytes: &[u8]) -> bool {
    bytes.chunks_exact(BLOCK).any(|block| block == ZEROS)
}

/// Whether a block of zeros could fall within this txn, wherever it is written.
pub fn may_hold_zero_block(txn: &[u8]) -> bool {
    // The length before the next txn can add three zeros, so half a block would be too coarse.
    const PIECE: usize = BLOCK / 4;
    txn.len() >= BLOCK - 3 && txn.chunks_exact(PIECE).any(|it| it == &ZEROS[..PIECE])
}
