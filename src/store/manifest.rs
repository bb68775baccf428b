//! The manifest: which segments make up the log, and the hard state. It is kept in two copies.
//!
//! Nothing acts on a change before both copies hold it, so either one alone is safe to start from.

use std::path::Path;

use super::preamble::{self, Magic, READABLE_VERSIONS};
use super::{
    Disk, DiskError, Layout, LogEnd, LogPosition, Origin, Segment, SegmentNumber, StoreError,
    reserve,
};
use crate::hard_state::{Doubt, HardState};
use crate::id::{Epoch, StoreId, Zxid};
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};

const MAGIC: Magic = *b"RKMF";
/// In format 1, this bit of the base stands for [`Doubt::Damaged`].
const REPAIRING: u8 = 0x80;
/// Room for a million segments. A larger file is not a manifest.
const BYTES_MAX: u64 = 64 << 20;
/// Far beyond any real segment, and so small that the sizes of all can be added up.
const SEGMENT_BYTES_MAX: u64 = 1 << 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    pub store: StoreId,
    /// Rises with each save, and says which copy is newer.
    pub generation: u64,
    pub hard_state: HardState,
    /// The log holds every txn after this one.
    pub log_start: Zxid,
    pub base: Base,
    pub next_segment: SegmentNumber,
    /// Earlier segments are of format 1, and may have zeros where nothing was written.
    pub filled_from: SegmentNumber,
    /// With [`Base::Incoming`], the slot to which the old history is moving, unless that was empty.
    pub aside: Option<u8>,
    /// In log order: those in use, then the spares.
    pub segments: Vec<Listed>,
    pub origin: Origin,
}

/// What the log is replayed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// Any whole snapshot at or after `log_start`.
    Snapshot = 0,
    /// That, or a new tree: the log alone is enough.
    Empty = 1,
    /// A SNAP at `log_start`, which may not have its final name yet. All other snapshots are void,
    /// and on their way to a slot.
    Incoming = 2,
    /// Nothing yet: an import, a backup or a restore is under way. All other files are void.
    Unfinished = 3,
    /// Nothing: the files are damaged, and on their way to `damaged/`.
    SettingAside = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    pub segment: Segment,
    pub usage: Usage,
}

/// What is known to be durable in a segment. The segment itself may be further on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Spare,
    /// Its header is durable, and its txns come after `follows`.
    Started {
        follows: Zxid,
    },
    /// It ends at byte `end` and txn `last` for good, whatever lies beyond. `last` may fall
    /// inside the final batch, since a leader cuts a log between any two txns.
    Sealed {
        follows: Zxid,
        end: u64,
        last: Zxid,
    },
}

impl Listed {
    pub fn follows(&self) -> Option<Zxid> {
        match self.usage {
            Usage::Spare => None,
            Usage::Started { follows } | Usage::Sealed { follows, .. } => Some(follows),
        }
    }

    /// How far this entry proves that the log was durable.
    pub fn durable(&self) -> LogPosition {
        let at = |offset| LogPosition {
            segment: self.segment.number,
            offset,
        };
        match self.usage {
            Usage::Spare => LogPosition::default(),
            Usage::Started { .. } => at(1),
            Usage::Sealed { end, .. } => at(end),
        }
    }
}

impl Manifest {
    pub fn new(store: StoreId, log_start: Zxid) -> Manifest {
        Manifest {
            store,
            generation: 0,
            hard_state: HardState::in_epochs(log_start.epoch(), log_start.epoch()),
            log_start,
            base: Base::Empty,
            next_segment: SegmentNumber(1),
            filled_from: SegmentNumber(1),
            aside: None,
            segments: Vec::new(),
            origin: Origin::Own,
        }
    }

    pub fn check_finished(&self, layout: &Layout) -> Result<(), StoreError> {
        let (what, remedy) = match self.origin {
            _ if self.base != Base::Unfinished => return Ok(()),
            Origin::Own => ("a restore", "run `ringkeeper restore` again"),
            Origin::Backup => ("a backup", "use another, or run `ringkeeper backup` again"),
            Origin::Import(_) => ("an import", "start the server with version-2/ in place"),
        };
        let dir = layout.snapshot_dir.clone();
        Err(StoreError::Unfinished { dir, what, remedy })
    }

    /// The size of the segments from this place in `segments` on.
    pub fn bytes_from(&self, first: usize) -> u64 {
        self.segments[first..]
            .iter()
            .map(|listed| listed.segment.size)
            .sum()
    }

    /// Unlists the segments that hold no txn after `zxid`, which the log must be able to start from.
    pub fn unlist_through(&mut self, zxid: Zxid) -> Vec<Listed> {
        let first_kept = self.first_needed_after(zxid);
        let follows = self.segments.get(first_kept).and_then(Listed::follows);
        // A TRUNC can leave a segment with no txn, whose loss leaves a new tree enough.
        if let Some(start) = follows.filter(|&start| start > self.log_start) {
            (self.log_start, self.base) = (start, Base::Snapshot);
        }
        self.segments.drain(..first_kept).collect()
    }

    /// The place in `segments` from which the log reaches every txn after `zxid`.
    pub fn first_needed_after(&self, zxid: Zxid) -> usize {
        let reaches = |listed: &Listed| listed.follows().is_some_and(|follows| follows <= zxid);
        self.segments.iter().rposition(reaches).unwrap_or(0)
    }

    pub fn place_of(&self, number: SegmentNumber) -> Option<usize> {
        let found = (self.segments).binary_search_by_key(&number, |listed| listed.segment.number);
        found.ok()
    }

    /// Whether a file in the log's directory is part of the log.
    pub fn lists(&self, layout: &Layout, name: &str) -> bool {
        let place = Layout::log_file_named(name).and_then(|number| self.place_of(number));
        place.is_some_and(|at| layout.file_of(self.segments[at].segment).ends_with(name))
    }

    pub fn note_started(&mut self, number: SegmentNumber, follows: Zxid) {
        let listed = self
            .segments
            .iter_mut()
            .rfind(|listed| listed.segment.number == number);
        if let Some(listed) = listed.filter(|listed| listed.usage == Usage::Spare) {
            listed.usage = Usage::Started { follows };
        }
    }

    /// Ends the log at `end` and unlists all later segments. Writing goes on only in a segment
    /// with a new number and salt, so whatever is cut off here can never come back.
    pub fn seal(&mut self, end: LogEnd) {
        self.segments
            .retain(|listed| listed.segment.number <= end.position.segment);
        if let Some(last) = self.segments.last_mut() {
            let follows = last.follows().expect("the log ends in a started segment");
            last.usage = Usage::Sealed {
                follows,
                end: end.position.offset,
                last: end.zxid,
            };
        }
    }

    pub fn save(&mut self, disk: &dyn Disk, layout: &Layout) -> Result<(), DiskError> {
        self.generation += 1;
        self.write(disk, layout)
    }

    /// As it is, beside files that are set aside.
    pub fn write(&self, disk: &dyn Disk, layout: &Layout) -> Result<(), DiskError> {
        let bytes = self.encode();
        layout.manifests().into_iter().try_for_each(|(dir, name)| {
            let unfinished = dir.join(format!("{name}.tmp"));
            match disk.write(&unfinished, 0, &bytes) {
                // The second try starts the file afresh, so it repeats no failed sync.
                Err(error) if error.is_full() => {
                    reserve::release(disk, dir)?;
                    disk.write(&unfinished, 0, &bytes)?
                }
                written => written?,
            }
            disk.rename(&unfinished, &dir.join(name))?;
            disk.sync(dir)
        })
    }

    /// The newer whole copy, or `None` where neither directory holds anything of a store.
    pub fn load(disk: &dyn Disk, layout: &Layout) -> Result<Option<Manifest>, StoreError> {
        let mut copies = Vec::new();
        let (mut used, mut unused, mut unreadable) = (None, None, None);
        for (dir, name) in layout.manifests() {
            let names = disk.list_if_present(dir)?.unwrap_or_default();
            let is_store_file = |name: &String| {
                layout
                    .manifests()
                    .iter()
                    .any(|(_, manifest)| name == manifest)
                    || Layout::is_data(name)
            };
            if names.iter().any(is_store_file) {
                used = Some(dir);
            } else if !names.iter().any(|it| it == reserve::NAME) {
                unused = Some(dir);
            }
            if names.iter().any(|other| other == name) {
                match Self::load_copy(disk, &dir.join(name)) {
                    // A bad sector shows as a failed read, not as wrong bytes.
                    Err(StoreError::Disk(error)) => {
                        tracing::warn!("passing over a manifest: {error}");
                        unreadable = Some(error);
                    }
                    copy => copies.extend(copy?),
                }
            }
        }
        let Some(used) = used else { return Ok(None) };
        if matches!(&copies[..], [first, second] if first.store != second.store) {
            return Err(StoreError::Foreign(layout.snapshot_dir.clone()));
        }
        let newest = copies.into_iter().max_by_key(|copy| copy.generation);
        match (newest, unused) {
            (None, _) => {
                Err(unreadable.map_or(StoreError::NoManifest(used.into()), StoreError::Disk))
            }
            // A store that has never had a segment was cut short while it was being made.
            (Some(newest), Some(empty)) if newest.next_segment > SegmentNumber(1) => {
                Err(StoreError::HalfMissing {
                    empty: empty.into(),
                    other: used.into(),
                })
            }
            (newest, _) => Ok(newest),
        }
    }

    /// The newer of the copies that can be read, whatever is wrong around them.
    pub fn load_any(disk: &dyn Disk, layout: &Layout) -> Result<Option<Manifest>, StoreError> {
        let mut copies = Vec::new();
        for (dir, name) in layout.manifests() {
            match Self::load_copy(disk, &dir.join(name)) {
                Err(error) if error.is_damage() => {}
                copy => copies.extend(copy?),
            }
        }
        Ok(copies.into_iter().max_by_key(|copy| copy.generation))
    }

    pub fn load_copy(disk: &dyn Disk, path: &Path) -> Result<Option<Manifest>, StoreError> {
        let bytes = disk.read(path, 0, disk.len(path)?.min(BYTES_MAX) as usize)?;
        let decoded =
            preamble::verify(MAGIC, &bytes).and_then(|mut fields| Ok((fields.u32()?, fields)));
        let manifest = match decoded {
            Ok((version, fields)) if READABLE_VERSIONS.contains(&version) => {
                Self::decode(version, fields).and_then(Self::checked)
            }
            Ok((version, _)) => {
                return Err(StoreError::Version {
                    path: path.into(),
                    version,
                });
            }
            Err(cause) => Err(cause),
        };
        Ok(manifest
            .inspect_err(|cause| tracing::warn!("passing over {path:?}: {cause}"))
            .ok())
    }

    /// Refuses numbers that no save could have written, which a checksum does not rule out.
    fn checked(self) -> Decoded<Manifest> {
        let segments = || self.segments.iter().map(|listed| listed.segment);
        let numbers = segments().map(|segment| segment.number.0);
        let numbers = [0].into_iter().chain(numbers).chain([self.next_segment.0]);
        if !numbers.is_sorted_by(|a, b| a < b) {
            Err(DecodeError::Invalid("order of segments"))
        } else if segments().any(|segment| segment.size > SEGMENT_BYTES_MAX) {
            Err(DecodeError::Invalid("segment size"))
        } else if self.generation.max(self.next_segment.0) > u64::MAX / 2 {
            Err(DecodeError::Invalid("counter"))
        } else {
            Ok(self)
        }
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = preamble::open(MAGIC, self.store);
        self.hard_state.encode(out.u64(self.generation));
        out.u64(self.log_start.0)
            .raw(&[self.base as u8])
            .u64(self.next_segment.0);
        out.u64(self.filled_from.0).raw(&[self.aside.unwrap_or(0)]);
        out.count(self.segments.len());
        for Listed { segment, usage } in &self.segments {
            out.u64(segment.number.0)
                .u64(segment.salt)
                .u64(segment.size);
            match *usage {
                Usage::Spare => out.int(0),
                Usage::Started { follows } => out.int(1).u64(follows.0),
                Usage::Sealed { follows, end, last } => {
                    let state = if segment.is_packed { 3 } else { 2 };
                    out.int(state).u64(follows.0).u64(end).u64(last.0)
                }
            };
        }
        self.origin.encode(&mut out);
        preamble::close(out)
    }

    fn decode(version: u32, mut input: Reader<'_>) -> Decoded<Manifest> {
        let listed = |input: &mut Reader<'_>| {
            let number = SegmentNumber(input.u64()?);
            let (salt, size, state) = (input.u64()?, input.u64()?, input.int()?);
            let segment = Segment {
                number,
                salt,
                size,
                is_packed: state == 3,
            };
            let usage = match state {
                0 => Usage::Spare,
                1 => Usage::Started {
                    follows: Zxid(input.u64()?),
                },
                2 | 3 => Usage::Sealed {
                    follows: Zxid(input.u64()?),
                    end: input.u64()?,
                    last: Zxid(input.u64()?),
                },
                _ => return Err(DecodeError::Invalid("segment state")),
            };
            Ok(Listed { segment, usage })
        };
        let (store, generation) = (StoreId(input.u64()?), input.u64()?);
        let mut hard_state = match version {
            1 => HardState::in_epochs(Epoch(input.u32()?), Epoch(input.u32()?)),
            _ => HardState::decode(&mut input)?,
        };
        let (log_start, [base]) = (Zxid(input.u64()?), input.array()?);
        if base & REPAIRING != 0 {
            hard_state.doubt = Some(Doubt::Damaged);
        }
        let next_segment = SegmentNumber(input.u64()?);
        let (filled_from, [slot]) = match version {
            1 => (next_segment, [0]),
            _ => (SegmentNumber(input.u64()?), input.array()?),
        };
        Ok(Manifest {
            store,
            generation,
            log_start,
            base: match base & !REPAIRING {
                0 => Base::Snapshot,
                1 => Base::Empty,
                2 => Base::Incoming,
                3 => Base::Unfinished,
                4 if hard_state.is_damaged() => Base::SettingAside,
                _ => return Err(DecodeError::Invalid("base")),
            },
            hard_state,
            next_segment,
            filled_from,
            aside: Some(slot).filter(|slot| Layout::REPLACED_SLOTS.contains(slot)),
            segments: Reader::new(input.list(listed)?).items(listed).collect(),
            origin: Origin::decode(&mut input)?,
        })
    }
}
