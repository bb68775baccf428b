//! Follows the chain of batches, and tells a torn tail from damage.
//!
//! Where the chain stops, all that lies beyond is searched for a mark: a batch, segment header or
//! manifest entry that says how far the log was durable. The saved [`Mark`] is one too.
//!
//! | Beyond the stop                    | Meaning                   | Outcome                      |
//! |------------------------------------|---------------------------|------------------------------|
//! | a mark above it                    | it was durable once       | corruption                   |
//! | a listed file missing or shorter   | it may have held anything | refused                      |
//! | a broken batch, or zeros, at it    | torn, or damaged of late  | the log ends there, in doubt |
//! | none of these                      | never acknowledged        | the log ends there           |

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::Mark;
use super::format::{BLOCK_BYTES_MIN, BatchHeader, SegmentHeader};
use super::segment::{Batch, Beyond, Gap, SegmentFile};
use crate::id::{StoreId, Zxid};
use crate::store::manifest::{Listed, Manifest};
use crate::store::{Disk, Layout, LogEnd, LogPosition, Segment, StoreError};
use crate::wire::jute::{DecodeError, Decoded};

pub struct LogReader<'a> {
    disk: &'a dyn Disk,
    layout: &'a Layout,
    manifest: &'a Manifest,
    /// The segments that the chain has not entered.
    later: &'a [Listed],
    current: Option<(SegmentFile<'a>, u64)>,
    tip: LogEnd,
    /// Whether a server may be writing meanwhile.
    is_live: bool,
    /// Where the only segment is, if not under its own name.
    file: Option<&'a Path>,
    /// Each segment entered, with the txn before it.
    pub entered: Vec<(Segment, Zxid)>,
    /// Once the end is reached: whether there are signs that the log may have gone further.
    pub may_be_cut_short: bool,
}

impl<'a> LogReader<'a> {
    /// Reads from the start of the segment that holds the txn after `zxid`.
    pub fn new(disk: &'a dyn Disk, layout: &'a Layout, manifest: &'a Manifest, zxid: Zxid) -> Self {
        let later = &manifest.segments[manifest.first_needed_after(zxid)..];
        let zxid = later
            .first()
            .and_then(Listed::follows)
            .unwrap_or(manifest.log_start);
        let tip = LogEnd {
            zxid,
            ..LogEnd::default()
        };
        LogReader {
            disk,
            layout,
            manifest,
            later,
            current: None,
            tip,
            is_live: false,
            file: None,
            entered: Vec::new(),
            may_be_cut_short: false,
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
    pub fn tip(&self) -> LogEnd {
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
        let (file, _) = self.current.as_ref().expect("a batch was read");
        Ok(Some(file.view(position.offset, &header)))
    }

    /// A mark says that the chain was durable beyond the tip. Unless it is damaged, a fresh read
    /// therefore finds its next link.
    fn has_grown(&mut self) -> Result<bool, StoreError> {
        if let Some((file, _)) = &mut self.current {
            file.read_afresh();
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
        let header = match file.batch(at.offset)? {
            Ok(header) => header,
            Err(cause) => return Ok(Err(cause)),
        };
        if (header.previous_crc, header.previous_zxid) != (self.tip.crc, self.tip.zxid) {
            return Err(file.corrupt(
                at.offset,
                DecodeError::Invalid("link to the batch before it"),
            ));
        }
        self.tip = header.link(file.bytes(at.offset, BatchHeader::BYTES)?, at, *block);
        self.tip.zxid = file.view(at.offset, &header).last;
        Ok(Ok(header))
    }

    fn enter_next_segment(&mut self) -> Result<bool, StoreError> {
        let Some((&listed, later)) = self.later.split_first() else {
            return Ok(false);
        };
        let mut file = self.open(listed)?;
        let Ok(header) = file.header(self.manifest.store)? else {
            return Ok(false);
        };
        let continues = match &self.current {
            // Packing has moved the batches that the header names.
            Some((before, _)) if before.listed.segment.is_packed => {
                let LogEnd { position, zxid, .. } = header.previous;
                (position.segment, zxid) == (self.tip.position.segment, self.tip.zxid)
            }
            Some(_) => header.previous == self.tip,
            None => header.previous.zxid == self.tip.zxid,
        };
        if continues {
            let position = LogPosition {
                segment: listed.segment.number,
                offset: header.block,
            };
            self.tip = LogEnd {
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
        let (stop, store) = (self.tip.position, self.manifest.store);
        let (gap, here) = match &mut self.current {
            Some((file, _)) => (file.gap(stop.offset)?, file.beyond(stop.offset)?),
            None => (Gap::Unwritten, Beyond::default()),
        };
        let is_filled = |segment| segment >= self.manifest.filled_from;
        let mut may_be_cut_short = match gap {
            // Writes land in any order, but none is acknowledged before those that it follows.
            Gap::Unwritten => false,
            Gap::Zeros => here.has_trace || is_filled(stop.segment),
            Gap::Other => here.has_trace,
        };
        let saved = Mark::load(self.disk, self.layout, store, &self.manifest.segments)?;
        let mut durable = here.durable.max(saved.unwrap_or_default().position);
        for (at, &listed) in self.later.iter().enumerate() {
            let mut file = self.open(listed)?;
            let (header, first) = (file.header(store)?, file.gap(BLOCK_BYTES_MIN)?);
            let there = file.beyond(BLOCK_BYTES_MIN)?;
            let in_header = header.as_ref().map_or(durable, |header| header.durable);
            durable = durable.max(in_header).max(there.durable);
            // The log may have gone on in the next segment, whatever room this one has left.
            may_be_cut_short |= match header {
                _ if at > 0 => false,
                // It follows a batch that is not there.
                Ok(_) => gap != Gap::Unwritten,
                Err(_) => {
                    there.has_trace || (first == Gap::Zeros && is_filled(listed.segment.number))
                }
            };
        }
        if durable <= stop {
            self.may_be_cut_short = may_be_cut_short;
            return Ok(());
        }
        if let Some(&next) = self.later.first() {
            let mut file = self.open(next)?;
            let first_batch = file.batch_header(BLOCK_BYTES_MIN)?.ok();
            let follows = next
                .follows()
                .or(first_batch.map(|batch| batch.previous_zxid));
            let cause = file.header(store)?.err();
            let is_wiped =
                follows.is_none() && cause.is_some() && durable.segment >= next.segment.number;
            // No txn is known to be missing before the next segment, so its header broke the chain.
            if self.current.is_none() || follows == Some(self.tip.zxid) || is_wiped {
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
        let named = || self.layout.file_of(listed.segment);
        let path = self.file.map_or_else(named, PathBuf::from);
        check_len(self.disk, path.clone(), listed.segment.size)?;
        Ok(SegmentFile::new(self.disk, path, listed))
    }
}

/// Whether a listed segment is there at its full length.
pub fn check_size(disk: &dyn Disk, layout: &Layout, segment: Segment) -> Result<(), StoreError> {
    check_len(disk, layout.file_of(segment), segment.size)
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

/// What a file's header says: its store, which segment it is, and where the one before it ends.
pub fn identify(disk: &dyn Disk, path: &Path) -> Result<(StoreId, Segment, LogEnd), StoreError> {
    let len = disk.len(path)?;
    let bytes = disk.read(path, 0, len.min(SegmentHeader::BYTES as u64) as usize)?;
    let identified = SegmentHeader::identity(&bytes).and_then(|(store, mut segment)| {
        if segment.is_packed {
            segment.size = len;
        }
        let header = SegmentHeader::decode(&bytes, store, segment)?;
        Ok((store, segment, header.previous))
    });
    identified.map_err(|cause| StoreError::Corrupt {
        path: path.into(),
        offset: 0,
        cause: cause.to_string(),
    })
}
