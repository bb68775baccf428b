//! The ways in which a file goes bad.

use std::path::Path;

use super::SimDisk;

const BLOCK: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    /// At this offset in the block, or the nearest that the file has.
    FlipBit(usize),
    Zero,
    /// It gets the bytes of the block before it, or of the last.
    Misplace,
    /// The file ends before it.
    Shorten,
    Remove,
    BadSector,
}

impl Harm {
    /// Flips fall in a header and in a body.
    pub const ALL: [Harm; 7] = [
        Harm::FlipBit(30),
        Harm::FlipBit(100),
        Harm::Zero,
        Harm::Misplace,
        Harm::Shorten,
        Harm::Remove,
        Harm::BadSector,
    ];

    pub fn blocks(len: usize) -> usize {
        len.div_ceil(BLOCK)
    }

    /// Whether it differs from one block to the next.
    pub fn is_local(self) -> bool {
        self != Harm::Remove
    }

    pub fn strike(self, disk: &SimDisk, file: &Path, block: usize) {
        let start = block * BLOCK;
        let edit = |bytes: &mut Vec<u8>| {
            let end = bytes.len().min(start + BLOCK);
            match self {
                _ if start >= end => {}
                Harm::FlipBit(at) => bytes[(start + at).min(end - 1)] ^= 0x10,
                Harm::Zero => bytes[start..end].fill(0),
                Harm::Misplace => {
                    let from = start.checked_sub(BLOCK).unwrap_or(bytes.len() - end);
                    bytes.copy_within(from..from + end - start, start)
                }
                _ => bytes.truncate(start),
            }
        };
        match self {
            Harm::Remove => disk.lose(file),
            Harm::BadSector => disk.make_unreadable(file, start),
            _ => disk.edit(file, edit),
        }
    }
}
