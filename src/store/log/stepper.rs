//! Reads the txns of a segment that the log has left, a few at a time.

use super::format;
use super::reader::check_size;
use super::segment::SegmentFile;
use crate::id::{StoreId, Zxid};
use crate::store::manifest::Listed;
use crate::store::{Disk, Layout, LogEnd, StoreError};
use crate::wire::jute::DecodeError;

pub struct Stepper {
    listed: Listed,
    /// The txn that the next segment follows.
    last: Zxid,
    block: u64,
    /// Where the segment before this one ends.
    pub previous: LogEnd,
    /// Of the next batch.
    pub offset: u64,
    read_through: Zxid,
}

impl Stepper {
    pub fn open(
        (disk, layout, store): (&dyn Disk, &Layout, StoreId),
        listed: Listed,
        last: Zxid,
    ) -> Result<Stepper, StoreError> {
        check_size(disk, layout, listed.segment)?;
        let mut file = SegmentFile::new(disk, layout.file_of(listed.segment), listed);
        file.read_no_more_than_asked();
        let header = file.header(store)?;
        let header = header.map_err(|cause| file.corrupt(0, cause))?;
        Ok(Stepper {
            listed,
            last,
            block: header.block,
            previous: header.previous,
            offset: header.block,
            read_through: header.previous.zxid,
        })
    }

    pub fn is_done(&self) -> bool {
        self.read_through == self.last
    }

    /// Shows `visit` the txns in about so many more bytes of the file. They have no gap.
    pub fn step(
        &mut self,
        (disk, layout): (&dyn Disk, &Layout),
        bytes: u64,
        mut visit: impl FnMut(Zxid, &[u8]),
    ) -> Result<(), StoreError> {
        let mut file = SegmentFile::new(disk, layout.file_of(self.listed.segment), self.listed);
        let pause_at = self.offset + bytes;
        while !self.is_done() && self.offset < pause_at {
            let header = file.batch(self.offset)?;
            let header = header.map_err(|cause| file.corrupt(self.offset, cause))?;
            for txn in file.view(self.offset, &header).txns() {
                let (zxid, bytes) = txn.map(|(txn, bytes)| (txn.header.zxid, bytes))?;
                if self.is_done() {
                    break;
                } else if zxid > self.last || !zxid.follows(self.read_through) {
                    return Err(file.corrupt(self.offset, DecodeError::Invalid("order of txns")));
                }
                self.read_through = zxid;
                visit(zxid, bytes);
            }
            self.offset += format::padded_len(header.body_len as usize, self.block);
        }
        Ok(())
    }
}
