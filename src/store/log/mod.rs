//! The txn log: a chain of checksummed batches in pre-written segments.

mod dense;
mod filler;
mod format;
mod mark;
mod reader;
mod segment;
mod stepper;
mod survey;
mod txns;
mod writer;

pub use dense::{DenseWriter, WholeSegments};
pub use filler::{FILLER, has_zero_block, is_filler};
pub use format::{BLOCK_BYTES_MIN, segment_bytes};
pub use mark::Mark;
pub use reader::{LogReader, check_none_unlisted, check_size, identify};
pub use stepper::Stepper;
pub use survey::{Recheck, scavenge};
pub use writer::{Completion, Durable, LogWriter, Ticket, Write, WriterSettings};

pub const MAGIC: [u8; 4] = format::SegmentHeader::MAGIC;
