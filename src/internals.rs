//! What `benches/` measures and `fuzz/` runs. It is no API: any release may change all of it.

pub use crate::bench::request_path::run as run_request_path;
pub use crate::fuzz::pieces::Pieces;
pub use crate::fuzz::{TARGETS, Target};
pub use crate::id::{ConnId, SessionId, StoreId, Zxid};
pub use crate::store::log::{LogWriter, WriterSettings};
pub use crate::store::{LogEnd, Segment, SegmentNumber};
pub use crate::tree::{NewNode, NodeId, StoredStat, Tree, Walk};
pub use crate::txn::{Change, Txn, TxnHeader, Txns};
pub use crate::watch::{Audience, Modes, Watches};
pub use crate::wire::codes::{EventKind, op};
pub use crate::wire::jute::{Reader, Writer};
pub use crate::wire::records::{AclList, Stat};
pub use crate::wire::reply::reply;
pub use crate::wire::request::{Header, Read, Update};
