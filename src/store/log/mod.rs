//! The txn log: a chain of checksummed batches in pre-written segments.

mod format;
mod reader;
mod writer;

pub use format::{BLOCK_BYTES_MIN, Link, Position, Segment, SegmentNumber, segment_bytes};
pub use reader::{LogReader, check_none_unlisted, check_size};
pub use writer::{Durable, LogWriter, Ticket, Write, WriterSettings};
