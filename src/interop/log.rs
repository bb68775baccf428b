//! ZooKeeper's log files, and telling a torn end from damage.
//!
//! ZooKeeper writes records in order over zeros, so a kill leaves the start of one record and then
//! only zeros. ZooKeeper itself ends a file at any bad record. Here anything else is damage.

use std::path::Path;

use super::InteropError;
use crate::store::{Disk, DiskError};
use crate::txn::Txn;
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};

pub const MAGIC: &[u8] = b"ZKLG";
/// The magic, the version and an id that is always 0.
pub(super) const HEADER: &[u8; 16] = b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0";
/// A checksum and a length.
const PREFIX_BYTES: usize = 12;
const END_OF_RECORD: u8 = b'B';
const READ_BYTES: usize = 1 << 20;
/// Twice the largest `jute.maxbuffer`.
const TXN_BYTES_MAX: usize = 512 << 20;

pub struct Record<'a> {
    pub offset: u64,
    pub txn: Txn<'a>,
    pub bytes: &'a [u8],
}

impl Record<'_> {
    pub fn end(&self) -> u64 {
        self.offset + (PREFIX_BYTES + self.bytes.len() + 1) as u64
    }
}

pub(super) fn encode(txn: &[u8], out: &mut Vec<u8>) {
    out.u64(checksum(txn)).bytes(txn).raw(&[END_OF_RECORD]);
}

/// Shows `visit` each whole record. Returns the offset of a torn one, if the file ends in that.
pub fn each_txn<E: From<InteropError>>(
    disk: &dyn Disk,
    path: &Path,
    mut visit: impl FnMut(Record<'_>) -> Result<(), E>,
) -> Result<Option<u64>, E> {
    let mut file = LogFile::open(disk, path)?;
    let mut offset = HEADER.len() as u64;
    // Damage found here once, which a running server's write could also look like.
    let mut doubted = None;
    while offset < file.len {
        match file.record(offset).map_err(InteropError::from)? {
            Ok(bytes) => {
                let txn =
                    Txn::decode(bytes).map_err(|cause| match is_create_before_3_4(bytes) {
                        true => InteropError::TooOld(path.into()),
                        false => InteropError::damaged(path, offset, cause),
                    })?;
                let record = Record { offset, txn, bytes };
                offset = record.end();
                visit(record)?;
            }
            Err(cause) => match file.ending(offset).map_err(InteropError::from)? {
                Ending::Clean => break,
                Ending::Torn => return Ok(Some(offset)),
                Ending::Damaged if doubted.replace(offset) != Some(offset) => file.window.clear(),
                Ending::Damaged => return Err(InteropError::damaged(path, offset, cause).into()),
            },
        }
    }
    Ok(None)
}

/// Such a txn lacks its parent's cversion.
fn is_create_before_3_4(bytes: &[u8]) -> bool {
    let completed = [bytes, &[0; 4]].concat();
    Txn::decode(&completed).is_ok_and(|txn| matches!(txn.change, crate::txn::Change::Create { .. }))
}

enum Ending {
    Clean,
    Torn,
    Damaged,
}

struct LogFile<'a> {
    disk: &'a dyn Disk,
    path: &'a Path,
    len: u64,
    window: Vec<u8>,
    window_at: u64,
}

impl<'a> LogFile<'a> {
    fn open(disk: &'a dyn Disk, path: &'a Path) -> Result<LogFile<'a>, InteropError> {
        let mut file = LogFile {
            disk,
            path,
            len: disk.len(path)?,
            window: Vec::new(),
            window_at: 0,
        };
        // A kill can leave a file that has no header yet.
        if file.bytes(0, MAGIC.len())? != MAGIC && file.written_end(0)? >= MAGIC.len() as u64 {
            return Err(InteropError::damaged(
                path,
                0,
                DecodeError::Invalid("magic"),
            ));
        }
        Ok(file)
    }

    fn record(&mut self, offset: u64) -> Result<Decoded<&[u8]>, DiskError> {
        let len = self.claimed_len(offset)?.unwrap_or(PREFIX_BYTES);
        Ok(decode(self.bytes(offset, len)?))
    }

    /// The size that the record at `offset` gives itself, if a record can have it.
    fn claimed_len(&mut self, offset: u64) -> Result<Option<usize>, DiskError> {
        let len = Reader::new(self.bytes(offset + 8, 4)?).u32().unwrap_or(0) as usize;
        Ok((len <= TXN_BYTES_MAX).then_some(PREFIX_BYTES + len + 1))
    }

    /// Judges what lies from `offset` on, where there is no whole record.
    fn ending(&mut self, offset: u64) -> Result<Ending, DiskError> {
        let claimed = self.claimed_len(offset)?.unwrap_or(0);
        let written = (self.written_end(offset)? - offset) as usize;
        if written == 0 {
            return Ok(Ending::Clean);
        }
        if written >= claimed {
            return Ok(Ending::Damaged);
        }
        // A length that has grown makes its own record, and those after it, look unfinished.
        let rest = self.bytes(offset, written)?;
        let own = rest
            .get(PREFIX_BYTES..)
            .and_then(|own| own.strip_suffix(&[END_OF_RECORD]));
        let is_whole = own.is_some_and(|own| Reader::new(rest).u64() == Ok(checksum(own)));
        let has_more =
            memchr::memchr_iter(END_OF_RECORD, rest).any(|at| decode(&rest[at + 1..]).is_ok());
        Ok(if is_whole || has_more {
            Ending::Damaged
        } else {
            Ending::Torn
        })
    }

    /// The offset, at least `from`, after which there are only zeros.
    fn written_end(&mut self, from: u64) -> Result<u64, DiskError> {
        let mut end = from;
        for offset in (from..self.len).step_by(READ_BYTES) {
            let bytes = self.bytes(offset, READ_BYTES)?;
            if *bytes != vec![0; bytes.len()] {
                end = offset
                    + bytes
                        .iter()
                        .rposition(|&byte| byte != 0)
                        .map_or(0, |at| at as u64 + 1);
            }
        }
        Ok(end)
    }

    /// Fewer than `len` at the end of the file.
    fn bytes(&mut self, offset: u64, len: usize) -> Result<&[u8], DiskError> {
        let (offset, end) = (offset.min(self.len), self.len.min(offset + len as u64));
        if offset < self.window_at || end > self.window_at + self.window.len() as u64 {
            let window_end = end.max(offset + READ_BYTES as u64).min(self.len);
            self.window = self
                .disk
                .read(self.path, offset, (window_end - offset) as usize)?;
            self.window_at = offset;
        }
        Ok(&self.window[(offset - self.window_at) as usize..(end - self.window_at) as usize])
    }
}

/// The txn in the record that `bytes` start with.
fn decode(bytes: &[u8]) -> Decoded<&[u8]> {
    let mut input = Reader::new(bytes);
    let (sum, txn) = (input.u64()?, input.bytes()?);
    if txn.is_empty() || input.array()? != [END_OF_RECORD] {
        return Err(DecodeError::Invalid("length or end mark"));
    }
    if sum > u32::MAX.into() || sum != checksum(txn) {
        return Err(DecodeError::Invalid("checksum"));
    }
    Ok(txn)
}

fn checksum(txn: &[u8]) -> u64 {
    simd_adler32::adler32(&txn).into()
}
