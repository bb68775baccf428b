//! A snapshot file: a header, blocks of whole records, and an empty block to end it.

use std::path::{Path, PathBuf};

use super::stream::{Decoder, Encoder};
use crate::id::{StoreId, Zxid};
use crate::state::{FrozenState, State};
use crate::store::preamble::{self, Magic};
use crate::store::{Disk, DiskError, Layout, StoreError};
use crate::wire::jute::{DecodeError, Reader, Writer};

const MAGIC: Magic = *b"RKSN";
const HEADER_BYTES: usize = 36;
/// A length and a checksum.
const BLOCK_HEADER_BYTES: usize = 8;
/// Each block is synced alone, so the log never queues behind more than this.
const BLOCK_BYTES: usize = 2 << 20;

/// Writes one snapshot, a block at a time.
pub struct SnapshotWriter {
    pub zxid: Zxid,
    encoder: Encoder,
    buffer: Vec<u8>,
    written: u64,
}

impl SnapshotWriter {
    pub fn new(store: StoreId, state: FrozenState) -> SnapshotWriter {
        let mut header = preamble::open(MAGIC, store);
        header.u64(state.zxid.0).u64(state.tree.digest);
        let buffer = preamble::close(header);
        SnapshotWriter {
            zxid: state.zxid,
            encoder: Encoder::new(state),
            buffer,
            written: 0,
        }
    }

    /// Writes the next block. After the last, publishes the file as `target` and returns its size.
    pub fn step(
        &mut self,
        disk: &dyn Disk,
        layout: &Layout,
        target: &Path,
    ) -> Result<Option<u64>, DiskError> {
        let complete = self.block(|encoder, out| encoder.fill(out, BLOCK_BYTES));
        if complete {
            self.block(|_, _| ());
        }
        let unfinished = layout.unfinished_snapshot();
        disk.write(&unfinished, self.written, &self.buffer)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        if complete {
            disk.rename(&unfinished, target)?;
            disk.sync(&layout.snapshot_dir)?;
        }
        Ok(complete.then_some(self.written))
    }

    fn block<T>(&mut self, fill: impl FnOnce(&mut Encoder, &mut Vec<u8>) -> T) -> T {
        let at = self.buffer.len();
        let result = fill(&mut self.encoder, self.buffer.raw(&[0; BLOCK_HEADER_BYTES]));
        let (header, records) = self.buffer[at..].split_at_mut(BLOCK_HEADER_BYTES);
        let crc = block_crc(self.zxid, self.written + at as u64, records);
        header.copy_from_slice(
            [records.len() as u32, crc]
                .map(u32::to_be_bytes)
                .as_flattened(),
        );
        result
    }
}

/// Reads and verifies one snapshot, a block at a time.
pub struct SnapshotReader {
    pub zxid: Zxid,
    path: PathBuf,
    len: u64,
    digest: u64,
    /// Of the block last asked for.
    offset: u64,
    next_offset: u64,
}

impl SnapshotReader {
    pub fn open(
        disk: &dyn Disk,
        layout: &Layout,
        store: StoreId,
        zxid: Zxid,
    ) -> Result<Self, StoreError> {
        let path = layout.snapshot(zxid);
        let len = disk.len(&path)?;
        let mut reader = SnapshotReader {
            zxid,
            path,
            len,
            digest: 0,
            offset: 0,
            next_offset: 0,
        };
        let header = reader.take(disk, HEADER_BYTES)?;
        let digest = preamble::verify_own(MAGIC, store, &header).and_then(|mut fields| {
            if fields.u64()? == zxid.0 {
                fields.u64()
            } else {
                Err(DecodeError::Invalid("zxid"))
            }
        });
        reader.digest = digest.map_err(|cause| reader.corrupt(cause))?;
        Ok(reader)
    }

    /// The records of the next block, or `None` at the end.
    pub fn next(&mut self, disk: &dyn Disk) -> Result<Option<Vec<u8>>, StoreError> {
        self.offset = self.next_offset;
        let header = self.take(disk, BLOCK_HEADER_BYTES)?;
        let mut header = Reader::new(&header);
        let [len, crc] = [(); 2].map(|()| header.u32().expect("eight bytes were read"));
        let records = self.take(disk, len as usize)?;
        if block_crc(self.zxid, self.offset, &records) != crc {
            return Err(self.corrupt(DecodeError::Invalid("checksum")));
        }
        Ok((len > 0).then_some(records))
    }

    fn take(&mut self, disk: &dyn Disk, len: usize) -> Result<Vec<u8>, StoreError> {
        let offset = self.next_offset;
        self.next_offset += len as u64;
        if self.next_offset > self.len {
            return Err(self.corrupt(DecodeError::Truncated));
        }
        Ok(disk.read(&self.path, offset, len)?)
    }

    fn corrupt(&self, cause: DecodeError) -> StoreError {
        StoreError::Corrupt {
            path: self.path.clone(),
            offset: self.offset,
            cause: cause.to_string(),
        }
    }
}

/// The state in a snapshot, and the size of its file.
pub fn load(
    disk: &dyn Disk,
    layout: &Layout,
    store: StoreId,
    zxid: Zxid,
) -> Result<(State, u64), StoreError> {
    let mut reader = SnapshotReader::open(disk, layout, store, zxid)?;
    let mut decoder = Decoder::default();
    while let Some(records) = reader.next(disk)? {
        if !decoder
            .feed(&records)
            .map_err(|cause| reader.corrupt(cause))?
            .is_empty()
        {
            return Err(reader.corrupt(DecodeError::Truncated));
        }
    }
    let state = decoder
        .finish(zxid)
        .map_err(|cause| reader.corrupt(cause))?;
    if state.tree.digest() != reader.digest {
        return Err(reader.corrupt(DecodeError::Invalid("tree digest")));
    }
    Ok((state, reader.len))
}

/// Covers the block's place too, so that one from another offset or snapshot does not pass.
fn block_crc(zxid: Zxid, offset: u64, records: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(
        [zxid.0, offset, records.len() as u64]
            .map(u64::to_be_bytes)
            .as_flattened(),
    );
    crc.update(records);
    crc.finalize()
}
