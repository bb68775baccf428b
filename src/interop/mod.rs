//! ZooKeeper's own files, in `version-2/`: reading them, importing them and writing them.
//!
//! As in the store, files are reached only through a [`crate::store::Disk`].

mod error;
pub mod export;
mod files;
pub mod guard;
pub mod import;
pub mod log;
mod replay;
pub mod snapshot;
mod source;
#[cfg(test)]
mod tests;
mod transfer;

pub use error::InteropError;
pub use files::{Dirs, Listing};
pub use replay::rehearse;
pub use transfer::{Download, Upload};
