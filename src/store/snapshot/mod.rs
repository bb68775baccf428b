//! Snapshots: ZooKeeper's stream of sessions, ACLs and nodes, in checksummed blocks.

mod file;
pub mod schedule;
mod stream;
mod verdict;

pub use file::{MAGIC, SnapshotReader, SnapshotWriter, load};
pub use stream::{Decoder, Encoder};
pub use verdict::Verdict;
