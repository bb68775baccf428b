//! The files: a manifest, a txn log and snapshots. `docs/formats.md` draws their bytes.
//!
//! Nothing here makes a system call. Files are reached through a [`Disk`], and log writes are
//! handed out as values, so tests run this same code on a disk that loses power.
//!
//! | Module        | Job                                                         |
//! |---------------|-------------------------------------------------------------|
//! | `manifest`    | Lists the log's segments, and holds the hard state          |
//! | `log`         | Writes and reads segments                                   |
//! | `snapshot`    | Writes and reads snapshots, and says when one is due        |
//! | `replaced`    | Sets a history aside when a leader's takes its place        |
//! | `recovery`    | Turns the files into a state at a start                     |
//! | `maintenance` | All that a running server does to its files, appends aside  |
//! | `offline`     | Backup, restore, salvage and the other commands             |
//!
//! Each uses only those listed before it.

mod change;
mod disk;
mod error;
mod layout;
pub mod log;
pub mod maintenance;
mod manifest;
pub mod offline;
mod origin;
mod position;
mod preamble;
pub mod recovery;
mod replaced;
mod reserve;
pub mod snapshot;
#[cfg(test)]
pub mod tests;

pub use change::StoreChange;
pub use disk::{Action, Disk, DiskError, Space};
pub use error::StoreError;
pub use layout::Layout;
pub use origin::{Fingerprint, Origin};
pub use position::{LogEnd, LogPosition, Segment, SegmentNumber};
