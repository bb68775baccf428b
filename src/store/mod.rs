//! The files: a manifest, a txn log and snapshots. `docs/formats.md` draws their bytes.
//!
//! Nothing here makes a system call. Files are reached through a [`Disk`], and log writes are
//! handed out as values, so tests run this same code on a disk that loses power.

pub mod audit;
pub mod backup;
mod ballast;
mod builder;
mod disk;
mod error;
mod install;
pub mod keeper;
mod layout;
pub mod log;
mod manifest;
mod origin;
mod preamble;
pub mod purge;
pub mod recovery;
pub mod repair;
mod replaced;
pub mod restore;
pub mod retention;
pub mod salvage;
pub mod schedule;
pub mod single;
pub mod snapshot;
mod spans;
pub mod stored;
#[cfg(test)]
pub mod tests;

pub use builder::Builder;
pub use disk::{Disk, DiskError, Space};
pub use error::StoreError;
pub use layout::Layout;
pub use origin::{Fingerprint, Origin};
pub use spans::Span;
