//! Snapshots: ZooKeeper's stream of sessions, ACLs and nodes, in checksummed blocks.

mod file;
mod stream;

pub use file::{MAGIC, SnapshotReader, SnapshotWriter, load};
pub use stream::{Decoder, Encoder};
