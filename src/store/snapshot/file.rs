//! A snapshot file: a header, blocks of whole records, and an empty block to end it.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use super::stream::{Decoder, Encoder, NodeBlock};
use crate::id::{StoreId, Zxid};
use crate::state::{FrozenState, State};
use crate::store::preamble::{self, Magic};
use crate::store::{Disk, DiskError, Layout, StoreError};
use crate::wire::jute::{DecodeError, Reader, Writer};

pub const MAGIC: Magic = *b"RKSN";
const HEADER_BYTES: usize = 36;
/// A length and a checksum.
const BLOCK_HEADER_BYTES: usize = 8;
/// Each block is synced alone, so the log never queues behind more than this.
const BLOCK_BYTES: usize = 2 << 20;
/// The bit of a block's length that says that Snappy has compressed it.
const COMPRESSED: u32 = 1 << 31;
/// More than Snappy ever reaches.
const COMPRESSION_RATIO_MAX: usize = 32;
const BLOCKS_DECODED_AHEAD: usize = 4;

/// Writes one snapshot, a block at a time.
pub struct SnapshotWriter {
    pub zxid: Zxid,
    pub compresses: bool,
    encoder: Encoder,
    buffer: Vec<u8>,
    written: u64,
}

impl SnapshotWriter {
    pub fn new(store: StoreId, state: FrozenState) -> SnapshotWriter {
        let buffer = header(store, state.zxid, state.tree.digest);
        SnapshotWriter {
            zxid: state.zxid,
            compresses: false,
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
        let records = &self.buffer[at + BLOCK_HEADER_BYTES..];
        let mut length = records.len() as u32;
        if self.compresses
            && let Ok(smaller) = snap::raw::Encoder::new().compress_vec(records)
            && smaller.len() < records.len()
        {
            length = smaller.len() as u32 | COMPRESSED;
            self.buffer.truncate(at + BLOCK_HEADER_BYTES);
            self.buffer.extend(smaller);
        }
        let (header, stored) = self.buffer[at..].split_at_mut(BLOCK_HEADER_BYTES);
        let crc = block_crc(self.zxid, self.written + at as u64, length, stored);
        header.copy_from_slice([length, crc].map(u32::to_be_bytes).as_flattened());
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
        Self::open_at(disk, layout.snapshot(zxid), store, zxid)
    }

    /// Opens a file as whichever snapshot its header says it is.
    pub fn open_any(disk: &dyn Disk, path: &Path) -> Result<Self, StoreError> {
        let header = disk.read(path, 0, disk.len(path)?.min(HEADER_BYTES as u64) as usize)?;
        let mut fields = Reader::new(header.get(8..).unwrap_or_default());
        let [store, zxid] = [(); 2].map(|()| fields.u64().unwrap_or(0));
        Self::open_at(disk, path.into(), StoreId(store), Zxid(zxid))
    }

    pub(in crate::store) fn open_at(
        disk: &dyn Disk,
        path: PathBuf,
        store: StoreId,
        zxid: Zxid,
    ) -> Result<Self, StoreError> {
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
        let (length, stored) = self.next_stored(disk)?;
        if length & COMPRESSED == 0 {
            return Ok((length > 0).then_some(stored));
        }
        let is_sane = |len| len <= COMPRESSION_RATIO_MAX * stored.len();
        let records = snap::raw::decompress_len(&stored)
            .is_ok_and(is_sane)
            .then(|| snap::raw::Decoder::new().decompress_vec(&stored));
        match records {
            Some(Ok(records)) => Ok(Some(records)),
            _ => Err(self.corrupt(DecodeError::Invalid("compressed block"))),
        }
    }

    /// The next block as it is in the file, with its length field.
    fn next_stored(&mut self, disk: &dyn Disk) -> Result<(u32, Vec<u8>), StoreError> {
        self.offset = self.next_offset;
        let header = self.take(disk, BLOCK_HEADER_BYTES)?;
        let mut header = Reader::new(&header);
        let [len, crc] = [(); 2].map(|()| header.u32().expect("eight bytes were read"));
        let stored = self.take(disk, (len & !COMPRESSED) as usize)?;
        if block_crc(self.zxid, self.offset, len, &stored) != crc {
            return Err(self.corrupt(DecodeError::Invalid("checksum")));
        }
        Ok((len, stored))
    }

    pub fn file_bytes(&self) -> u64 {
        self.len
    }

    /// Checks every block, and returns the file's size.
    pub fn verify(mut self, disk: &dyn Disk) -> Result<u64, StoreError> {
        disk.announce(&format!("verifying snapshot {}", self.zxid), self.len);
        while self.next(disk)?.is_some() {}
        Ok(self.len)
    }

    /// Writes the same snapshot as another store's.
    pub fn copy(mut self, disk: &dyn Disk, store: StoreId, to: &Path) -> Result<(), StoreError> {
        let (mut out, mut written) = (header(store, self.zxid, self.digest), 0);
        loop {
            let (length, stored) = self.next_stored(disk)?;
            let crc = block_crc(self.zxid, self.offset, length, &stored);
            disk.write(to, written, out.u32(length).u32(crc).raw(&stored))?;
            if length == 0 {
                return Ok(());
            }
            written = self.next_offset;
            out.clear();
        }
    }

    pub fn load(mut self, disk: &dyn Disk) -> Result<State, StoreError> {
        let mut decoder = Decoder::default();
        while let Some(records) = self.next(disk)? {
            let rest = decoder
                .feed(&records)
                .map_err(|cause| self.corrupt(cause))?;
            if !rest.is_empty() {
                return Err(self.corrupt(DecodeError::Truncated));
            }
            if decoder.expects_only_nodes() {
                self.load_nodes(disk, &mut decoder)?;
                break;
            }
        }
        let state = decoder
            .finish(self.zxid)
            .map_err(|cause| self.corrupt(cause))?;
        if state.tree.digest() != self.digest {
            return Err(self.corrupt(DecodeError::Invalid("tree digest")));
        }
        Ok(state)
    }

    /// The rest of a snapshot of several blocks. Other cores may decode them while this one links their nodes.
    fn load_nodes(&mut self, disk: &dyn Disk, decoder: &mut Decoder) -> Result<(), StoreError> {
        let (mut decoding, mut has_ended) = (VecDeque::new(), false);
        loop {
            while !has_ended && decoding.len() < BLOCKS_DECODED_AHEAD {
                let Some(records) = self.next(disk)? else {
                    has_ended = true;
                    break;
                };
                let (sender, block) = mpsc::channel();
                disk.compute(Box::new(move || {
                    _ = sender.send(NodeBlock::decode(records))
                }));
                decoding.push_back((self.offset, block));
            }
            let Some((offset, block)) = decoding.pop_front() else {
                return Ok(());
            };
            let block = block.recv().expect("each job is run");
            let added = block.and_then(|block| decoder.add(block));
            added.map_err(|cause| self.corrupt_at(offset, cause))?;
        }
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
        self.corrupt_at(self.offset, cause)
    }

    fn corrupt_at(&self, offset: u64, cause: DecodeError) -> StoreError {
        StoreError::Corrupt {
            path: self.path.clone(),
            offset,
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
    let reader = SnapshotReader::open(disk, layout, store, zxid)?;
    let len = reader.len;
    Ok((reader.load(disk)?, len))
}

fn header(store: StoreId, zxid: Zxid, digest: u64) -> Vec<u8> {
    let mut header = preamble::open(MAGIC, store);
    header.u64(zxid.0).u64(digest);
    preamble::close(header)
}

/// Covers the block's place too, so that one from another offset or snapshot does not pass.
fn block_crc(zxid: Zxid, offset: u64, length: u32, stored: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(
        [zxid.0, offset, length.into()]
            .map(u64::to_be_bytes)
            .as_flattened(),
    );
    crc.update(stored);
    crc.finalize()
}
