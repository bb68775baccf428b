//! The files: a manifest, a txn log and snapshots. `docs/formats.md` draws their bytes.
//!
//! Nothing here makes a system call. Files are reached through a [`Disk`], and log writes are
//! handed out as values, so tests run this same code on a disk that loses power.

mod disk;
mod error;
pub mod keeper;
mod layout;
pub mod log;
mod manifest;
mod preamble;
pub mod recovery;
pub mod schedule;
pub mod snapshot;
#[cfg(test)]
mod tests;

pub use disk::{Disk, DiskError};
pub use error::StoreError;
pub use layout::Layout;
