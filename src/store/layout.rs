//! Where each file lives and what it is called.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::position::{Segment, SegmentNumber};
use crate::id::Zxid;

#[derive(Clone, Debug)]
pub struct Layout {
    pub snapshot_dir: PathBuf,
    pub log_dir: PathBuf,
}

impl Layout {
    /// The numbers of the `replaced.N/` directories.
    pub const REPLACED_SLOTS: RangeInclusive<u8> = 1..=3;

    pub fn new(data_dir: &Path, data_log_dir: &Path) -> Layout {
        Layout {
            snapshot_dir: data_dir.join("ringkeeper"),
            log_dir: data_log_dir.join("ringkeeper"),
        }
    }

    /// One copy in each directory, in the order in which they are written.
    pub fn manifests(&self) -> [(&Path, &'static str); 2] {
        [
            (&self.log_dir, "manifest.1"),
            (&self.snapshot_dir, "manifest.2"),
        ]
    }

    pub fn dirs(&self) -> [&Path; 2] {
        [&self.log_dir, &self.snapshot_dir]
    }

    /// Where a member that repairs itself keeps the files that it had.
    pub fn damaged(&self) -> Layout {
        self.inside("damaged")
    }

    /// Where a history is kept for a while after another has taken its place.
    pub fn replaced(&self, slot: u8) -> Layout {
        self.inside(&format!("replaced.{slot}"))
    }

    fn inside(&self, name: &str) -> Layout {
        Layout {
            snapshot_dir: self.snapshot_dir.join(name),
            log_dir: self.log_dir.join(name),
        }
    }

    pub fn segment(&self, number: SegmentNumber) -> PathBuf {
        self.log_dir.join(format!("log.{}", number.0))
    }

    pub fn packed(&self, number: SegmentNumber) -> PathBuf {
        self.log_dir.join(format!("log.{}.packed", number.0))
    }

    pub fn file_of(&self, segment: Segment) -> PathBuf {
        match segment.is_packed {
            true => self.packed(segment.number),
            false => self.segment(segment.number),
        }
    }

    pub fn snapshot(&self, zxid: Zxid) -> PathBuf {
        self.snapshot_dir.join(format!("snapshot.{:x}", zxid.0))
    }

    pub fn unfinished_segment(&self) -> PathBuf {
        self.log_dir.join("log.tmp")
    }

    pub fn unfinished_packed(&self) -> PathBuf {
        self.log_dir.join("packed.tmp")
    }

    pub fn unfinished_snapshot(&self) -> PathBuf {
        self.snapshot_dir.join("snapshot.tmp")
    }

    /// A SNAP that is whole, from before it takes the place of the old history.
    pub fn incoming_snapshot(&self) -> PathBuf {
        self.snapshot_dir.join("snapshot.incoming")
    }

    pub fn mark(&self) -> PathBuf {
        self.snapshot_dir.join("mark")
    }

    /// An empty file, which each backup writes anew.
    pub fn last_backup(&self) -> PathBuf {
        self.snapshot_dir.join("last-backup")
    }

    pub fn purge_request(&self) -> PathBuf {
        self.snapshot_dir.join("purge.request")
    }

    /// Whether this is the name of a segment or a snapshot.
    pub fn is_data(name: &str) -> bool {
        Layout::log_file_named(name).is_some() || Layout::snapshot_named(name).is_some()
    }

    /// A segment, packed or not.
    pub fn log_file_named(name: &str) -> Option<SegmentNumber> {
        Layout::segment_named(name.strip_suffix(".packed").unwrap_or(name))
    }

    pub fn segment_named(name: &str) -> Option<SegmentNumber> {
        let number: u64 = name.strip_prefix("log.")?.parse().ok()?;
        // The count goes on from any such name, and must stay within what a manifest may hold.
        (name == format!("log.{number}") && number < u64::MAX / 4).then_some(SegmentNumber(number))
    }

    pub fn snapshot_named(name: &str) -> Option<Zxid> {
        let zxid = u64::from_str_radix(name.strip_prefix("snapshot.")?, 16).ok()?;
        (name == format!("snapshot.{zxid:x}")).then_some(Zxid(zxid))
    }
}
