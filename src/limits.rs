//! Fixed bounds on the request path. `docs/limits.md` says what happens at each.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// Read from one socket before the next has its turn.
pub const READ_BYTES_MAX: usize = 64 * KIB;

/// One connection's requests that are neither answered nor proposed. Above it the socket is not read.
pub const BACKLOG_BYTES_MAX: usize = 256 * KIB;

/// One connection's unsent replies and events. Above it the connection is paused.
pub const UNSENT_BYTES_PAUSE: usize = 256 * KIB;

/// Added to a connection while it is paused. Above it the connection is closed.
pub const OVERDRAFT_BYTES_MAX: usize = 64 * MIB;

/// How much of its events and long replies a connection is given at a time.
pub const SEND_STEP_BYTES: usize = 64 * KIB;

/// What a closed connection may leave with its shard. More stays on the books until it is read.
pub const LINGER_BYTES_MAX: usize = 16 * KIB;

/// Long replies that are made at once. Each keeps a frozen view, and so what changes meanwhile.
pub const LONG_REPLIES_MAX: usize = 4;

/// A connection whose unanswered writes stay within this never waits in line behind others.
pub const LIGHT_WRITE_BYTES: usize = 16 * KIB;

/// The reply to one multiRead, whose request can name a large value thousands of times.
pub const MULTI_READ_BYTES_MAX: usize = 64 * MIB;

/// The ACLs that one multi or multiRead may search: it can name one huge ACL thousands of times.
pub const MULTI_ACL_BYTES_MAX: usize = 64 * MIB;

/// The text of a quota node, which every write under the quota reads. Longer text sets no limit.
pub const QUOTA_TEXT_BYTES_MAX: usize = KIB;

/// Reads queued behind one connection's writes. They must be answered, paused or not, before a
/// later write applies, so that many of the largest values have to fit in the overdraft.
pub fn queued_reads_max(frame_bytes_max: usize) -> usize {
    (OVERDRAFT_BYTES_MAX / 4 * 3 / frame_bytes_max).clamp(1, 48)
}

/// One connection's syncs that await the leader.
pub const QUEUED_SYNCS_MAX: usize = 64;

/// Work done for one connection before the next has its turn, in requests or nodes visited.
pub const TURN_WORK_MAX: usize = 2048;

/// Work done for all connections before replies go out and sockets are read again.
pub const PASS_WORK_MAX: usize = 4 * TURN_WORK_MAX;

/// A connection whose turn has cost this much has its next one after those that cost less.
pub const HEAVY_TURN_WORK: usize = TURN_WORK_MAX / 4;

/// What one write to a socket counts for.
pub const SEND_WORK: usize = 16;

/// Entries that a command copies out in one pass.
pub const LISTING_WORK_MAX: usize = 512;

/// Four-letter words that await their answers. Above it a word's connection is closed.
pub const WORDS_WAITING_MAX: usize = 1024;

/// On each HTTP port.
pub const HTTP_CONNECTIONS_MAX: usize = 24;

/// Links that others have dialed: two for each of so many members, and some for newcomers.
pub fn member_links_max(members: usize) -> usize {
    64 + 2 * members
}

/// Observers that one follower may report to its leader.
pub const RELAYED_OBSERVERS_MAX: usize = 4096;

/// Bytes of a request or reply that count as one unit of work.
pub const WORK_BYTES: usize = 512;

/// Txns proposed and not yet applied. Above it writes wait.
pub const IN_FLIGHT_BYTES_MAX: usize = 32 * MIB;

/// How far a SNAP is encoded ahead of the learner that takes it in.
pub const FEED_AHEAD_BYTES: usize = 2 * MIB;

/// Recent txns that a member keeps in memory, so that as leader it can send a DIFF from there.
pub const HISTORY_BYTES: usize = 16 * MIB;

/// One write to the log, unless a single txn is larger.
pub const BATCH_BYTES_MAX: usize = MIB;

/// Gathered txns that are written without waiting for the device to be idle.
pub const GATHER_BYTES: usize = 16 * KIB;

/// Writes that the log device holds at once.
pub const LOG_WRITES_MAX: usize = 4;

/// The identities that one connection may collect with auth packets.
pub const IDENTITY_BYTES_MAX: usize = 16 * KIB;

/// How long a closing connection may go without accepting any of its last bytes.
pub const LINGER: Duration = Duration::from_secs(10);

/// The least by which a txn may be larger than its request, as in ZooKeeper.
pub const TXN_EXTRA_BYTES_MIN: usize = 1024;

/// The largest txn that is made: what ZooKeeper reads back by default, `jute.maxbuffer` twice over.
pub fn txn_bytes_max(frame_bytes_max: usize) -> usize {
    frame_bytes_max + frame_bytes_max.max(TXN_EXTRA_BYTES_MIN)
}
