//! Follows the chain of batches, and tells a torn tail from damage.
//!
//! Where the chain stops, all that lies beyond is searched for a mark: a batch, segment header or
//! manifest entry that says how far the log was durable.
//!
//! | Beyond the stop                  | Meaning                     | Outcome            |
//! |----------------------------------|-----------------------------|--------------------|
//! | no mark above it                 | never acknowledged, or last | the log ends there |
//! | a mark above it                  | it was durable once         | corruption         |
//! | a listed file missing or shorter | it may have held anything   | refused            |

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::format::{self, BLOCK_BYTES_MIN, BatchHeader, Link, Position, Segment, SegmentHeader};
use crate::id::{StoreId, Zxid};
use crate::store::manifest::{Listed, Manifest, Usage};
use crate::store::{Disk, Layout, StoreError};
use crate::wire::jute::{DecodeError, Decoded};

const READ_AHEAD_BYTES: u64 = 1 << 20;

pub struct LogReader<'a> {
    disk: &'a dyn Disk,
    layout: &'a Layout,
    store: StoreId,
    /// The segments that the chain has not entered.
    later: &'a [Listed],
    current: Option<(SegmentFile<'a>, u64)>,
    tip: Link,
    /// Whether a server may be writing meanwhile.
    is_live: bool,
    /// Where the only segment is, if not under its own name.
    file: Option<&'a Path>,
    /// Each segment entered, with the txn before it.
    pub entered: Vec<(Segment, Zxid)>,
}

/// A verified batch.
pub struct Batch<'a> {
    pub path: &'a Path,
    pub offset: u64,
    /// Txns, each preceded by its length.
    pub body: &'a [u8],
    /// Any txns after this one have been cut off.
    pub last: Zxid,
}

impl<'a> LogReader<'a> {
    /// Reads from the start of the segment that holds the txn after `zxid`.
    pub fn new(disk: &'a dyn Disk, layout: &'a Layout, manifest: &'a Manifest, zxid: Zxid) -> Self {
        let later = &manifest.segments[manifest.first_needed_after(zxid)..];
        let zxid = later
            .first()
            .and_then(Listed::follows)
            .unwrap_or(manifest.log_start);
        let tip = Link {
            zxid,
            ..Link::default()
        };
        LogReader {
            disk,
            layout,
            store: manifest.store,
            later,
            current: None,
            tip,
            is_live: false,
            file: None,
            entered: Vec::new(),
        }
    }

    /// Ends at a batch that a running server had not finished when it was first read.
    pub fn live(self) -> Self {
        LogReader {
            is_live: true,
            ..self
        }
    }

    pub(in crate::store) fn in_file(self, file: &'a Path) -> Self {
        LogReader {
            file: Some(file),
            ..self
        }
    }

    /// The end of the batches read so far.
    pub fn tip(&self) -> Link {
        self.tip
    }

    /// The next batch, or `None` at the log's true end.
    pub fn next(&mut self) -> Result<Option<Batch<'_>>, StoreError> {
        let (position, header) = loop {
            let position = self.tip.position;
            let cause = match self.step()? {
                Ok(header) => break (position, header),
                Err(cause) => cause,
            };
            if !self.enter_next_segment()? {
                return match self.check_end(cause) {
                    Err(StoreError::Corrupt { .. }) if self.is_live && self.has_grown()? => {
                        Ok(None)
                    }
                    end => end.map(|()| None),
                };
            }
        };
        let (file, _) = self.current.as_mut().expect("a batch was read");
        file.body(position.offset, &header)?;
        let at = (position.offset - file.window_at) as usize + BatchHeader::BYTES;
        Ok(Some(Batch {
            path: &file.path,
            offset: position.offset,
            body: &file.window[at..][..header.body_len as usize],
            last: self.tip.zxid,
        }))
    }

    /// A mark says that the chain was durable beyond the tip. Unless it is damaged, a fresh read
    /// therefore finds its next link.
    fn has_grown(&mut self) -> Result<bool, StoreError> {
        if let Some((file, _)) = &mut self.current {
            file.window.clear();
        }
        let tip = self.tip;
        let has_grown = self.step()?.is_ok() || self.enter_next_segment()?;
        self.tip = tip;
        Ok(has_grown)
    }

    /// Moves over the batch at the tip, if there is a whole one.
    fn step(&mut self) -> Result<Decoded<BatchHeader>, StoreError> {
        let at = self.tip.position;
        let Some((file, block)) = self
            .current
            .as_mut()
            .filter(|(file, _)| at.offset < file.end())
        else {
            return Ok(Err(DecodeError::Truncated));
        };
        let header = match file.batch_header(at.offset)? {
            Ok(header) => header,
            Err(cause) => return Ok(Err(cause)),
        };
        let segment = file.listed.segment;
        if format::body_crc(segment, at.offset, [file.body(at.offset, &header)?]) != header.body_crc
        {
            return Ok(Err(DecodeError::Invalid("checksum")));
        }
        if (header.previous_crc, header.previous_zxid) != (self.tip.crc, self.tip.zxid) {
            return Err(file.corrupt(
                at.offset,
                DecodeError::Invalid("link to the batch before it"),
            ));
        }
        self.tip = header.link(file.bytes(at.offset, BatchHeader::BYTES)?, at, *block);
        if let Usage::Sealed { last, .. } = file.listed.usage {
            self.tip.zxid = self.tip.zxid.min(last);
        }
        Ok(Ok(header))
    }

    fn enter_next_segment(&mut self) -> Result<bool, StoreError> {
        let Some((&listed, later)) = self.later.split_first() else {
            return Ok(false);
        };
        let mut file = self.open(listed)?;
        let Ok(header) = file.header(self.store)? else {
            return Ok(false);
        };
        let continues = match self.current {
            Some(_) => header.previous == self.tip,
            None => header.previous.zxid == self.tip.zxid,
        };
        if continues {
            let position = Position {
                segment: listed.segment.number,
                offset: header.block,
            };
            self.tip = Link {
                position,
                ..header.previous
            };
            self.entered.push((listed.segment, header.previous.zxid));
            (self.current, self.later) = (Some((file, header.block)), later);
        }
        Ok(continues)
    }

    /// The chain has stopped for `cause`. That is an error if the log was ever durable beyond.
    fn check_end(&mut self, cause: DecodeError) -> Result<(), StoreError> {
        let stop = self.tip.position;
        let mut durable = match &mut self.current {
            Some((file, _)) => file.highest_mark(stop.offset)?,
            None => Position::default(),
        };
        for &listed in self.later {
            let mut file = self.open(listed)?;
            let in_header = file
                .header(self.store)?
                .map_or(durable, |header| header.durable);
            durable = durable
                .max(in_header)
                .max(file.highest_mark(BLOCK_BYTES_MIN)?);
        }
        if durable <= stop {
            return Ok(());
        }
        if let Some(&next) = self.later.first() {
            let mut file = self.open(next)?;
            let first_batch = file.batch_header(BLOCK_BYTES_MIN)?.ok();
            let follows = next
                .follows()
                .or(first_batch.map(|batch| batch.previous_zxid));
            // No txn is missing before the next segment, so it is its header that broke the chain.
            if self.current.is_none() || follows == Some(self.tip.zxid) {
                let cause = file.header(self.store)?.err();
                return Err(file.corrupt(
                    0,
                    cause.unwrap_or(DecodeError::Invalid("link to the segment before it")),
                ));
            }
        }
        let (file, _) = self
            .current
            .as_ref()
            .expect("a mark comes from some segment");
        Err(file.corrupt(stop.offset, cause))
    }

    fn open(&self, listed: Listed) -> Result<SegmentFile<'a>, StoreError> {
        let named = || self.layout.segment(listed.segment.number);
        let path = self.file.map_or_else(named, PathBuf::from);
        check_len(self.disk, path.clone(), listed.segment.size)?;
        Ok(SegmentFile {
            disk: self.disk,
            path,
            listed,
            window: Vec::new(),
            window_at: 0,
        })
    }
}

/// Whether a listed segment is there at its full length.
pub fn check_size(disk: &dyn Disk, layout: &Layout, segment: Segment) -> Result<(), StoreError> {
    check_len(disk, layout.segment(segment.number), segment.size)
}

fn check_len(disk: &dyn Disk, path: PathBuf, expected: u64) -> Result<(), StoreError> {
    match disk.len(&path) {
        Ok(len) if len < expected => Err(StoreError::Shortened {
            path,
            len,
            expected,
        }),
        Ok(_) => Ok(()),
        Err(error) if error.source.kind() == ErrorKind::NotFound => Err(StoreError::Missing(path)),
        Err(error) => Err(error.into()),
    }
}

/// A segment is listed before it is written, so one that was written under a number that the
/// manifest has not yet given out shows the manifest to be stale. It must not be recycled.
pub fn check_none_unlisted(
    disk: &dyn Disk,
    layout: &Layout,
    manifest: &Manifest,
) -> Result<(), StoreError> {
    let names = disk.list(&layout.log_dir)?;
    let numbers = names.iter().filter_map(|name| Layout::segment_named(name));
    for number in numbers.filter(|&number| number >= manifest.next_segment) {
        let path = layout.segment(number);
        let len = disk.len(&path)?.min(SegmentHeader::BYTES as u64);
        let header = disk.read(&path, 0, len as usize)?;
        if SegmentHeader::number(&header, manifest.store).is_ok_and(|own| own == number) {
            return Err(StoreError::Unlisted(path));
        }
    }
    Ok(())
}

/// What a file's header says: its store, which segment it is, and the txn before it.
pub fn identify(disk: &dyn Disk, path: &Path) -> Result<(StoreId, Segment, Zxid), StoreError> {
    let len = disk.len(path)?.min(SegmentHeader::BYTES as u64);
    let bytes = disk.read(path, 0, len as usize)?;
    let identified = SegmentHeader::identity(&bytes).and_then(|(store, segment)| {
        let header = SegmentHeader::decode(&bytes, store, segment)?;
        Ok((store, segment, header.previous.zxid))
    });
    identified.map_err(|cause| StoreError::Corrupt {
        path: path.into(),
        offset: 0,
        cause: cause.to_string(),
    })
}

struct SegmentFile<'a> {
    disk: &'a dyn Disk,
    path: PathBuf,
    listed: Listed,
    window: Vec<u8>,
    window_at: u64,
}

impl SegmentFile<'_> {
    /// No batch starts at or after this offset.
    fn end(&self) -> u64 {
        match self.listed.usage {
            Usage::Sealed { end, .. } => end,
            _ => self.listed.segment.size,
        }
    }

    fn header(&mut self, store: StoreId) -> Result<Decoded<SegmentHeader>, StoreError> {
        let segment = self.listed.segment;
        Ok(SegmentHeader::decode(
            self.bytes(0, SegmentHeader::BYTES)?,
            store,
            segment,
        ))
    }

    fn batch_header(&mut self, offset: u64) -> Result<Decoded<BatchHeader>, StoreError> {
        let segment = self.listed.segment;
        Ok(BatchHeader::decode(
            self.bytes(offset, BatchHeader::BYTES)?,
            segment,
            offset,
        ))
    }

    fn body(&mut self, offset: u64, header: &BatchHeader) -> Result<&[u8], StoreError> {
        Ok(
            &self.bytes(offset, BatchHeader::BYTES + header.body_len as usize)?
                [BatchHeader::BYTES..],
        )
    }

    /// The furthest that the manifest, or any batch from `from` on, says the log was durable.
    fn highest_mark(&mut self, from: u64) -> Result<Position, StoreError> {
        let mut durable = self.listed.durable();
        for offset in (from..self.end()).step_by(BLOCK_BYTES_MIN as usize) {
            if let Ok(header) = self.batch_header(offset)? {
                durable = durable.max(header.durable);
            }
        }
        Ok(durable)
    }

    fn bytes(&mut self, offset: u64, len: usize) -> Result<&[u8], StoreError> {
        let (end, size) = (offset + len as u64, self.listed.segment.size);
        if end > size {
            return Err(self.corrupt(offset, DecodeError::Invalid("length")));
        }
        if offset < self.window_at || end > self.window_at + self.window.len() as u64 {
            let window_end = end.max(offset + READ_AHEAD_BYTES).min(size);
            self.window = self
                .disk
                .read(&self.path, offset, (window_end - offset) as usize)?;
            self.window_at = offset;
        }
        Ok(&self.window[(offset - self.window_at) as usize..][..len])
    }

    fn corrupt(&self, offset: u64, cause: DecodeError) -> StoreError {
        StoreError::Corrupt {
            path: self.path.clone(),
            offset,
            cause: cause.to_string(),
        }
    }
}
