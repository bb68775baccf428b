//! What every file starts with, and the checksum that closes each header.

use std::ops::RangeInclusive;

use crate::id::StoreId;
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};

pub const FORMAT_VERSION: u32 = 2;
/// Segments and snapshots are laid out alike in all of these.
pub const READABLE_VERSIONS: RangeInclusive<u32> = 1..=FORMAT_VERSION;

pub type Magic = [u8; 4];

/// Starts a header that [`close`] finishes.
pub fn open(magic: Magic, store: StoreId) -> Vec<u8> {
    let mut header = magic.to_vec();
    header.u32(FORMAT_VERSION).u64(store.0);
    header
}

pub fn close(mut header: Vec<u8>) -> Vec<u8> {
    let crc = crc32fast::hash(&header);
    header.u32(crc);
    header
}

/// The fields after the magic of a header that is exactly `bytes`, if it is whole.
pub fn verify(magic: Magic, bytes: &[u8]) -> Decoded<Reader<'_>> {
    let (covered, crc) = bytes.split_last_chunk().ok_or(DecodeError::Truncated)?;
    let fields = covered
        .strip_prefix(&magic)
        .ok_or(DecodeError::Invalid("magic"))?;
    if crc32fast::hash(covered) != u32::from_be_bytes(*crc) {
        return Err(DecodeError::Invalid("checksum"));
    }
    Ok(Reader::new(fields))
}

/// As [`verify`], for a file that must be this store's and of a known format.
pub fn verify_own(magic: Magic, store: StoreId, bytes: &[u8]) -> Decoded<Reader<'_>> {
    let mut fields = verify(magic, bytes)?;
    if !READABLE_VERSIONS.contains(&fields.u32()?) {
        return Err(DecodeError::Invalid("format version"));
    }
    if fields.u64()? != store.0 {
        return Err(DecodeError::Invalid("store id"));
    }
    Ok(fields)
}
