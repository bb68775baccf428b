//! How the server's memory is shared out. `docs/limits.md` says what happens at each bound.

const MIB: usize = 1 << 20;
/// For the program, the log's buffers and the recent txns.
const FIXED_BYTES: usize = 32 * MIB;

/// The most memory that the process may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryLimit(pub usize);

impl MemoryLimit {
    pub const NONE: MemoryLimit = MemoryLimit(1 << 50);
    pub const LEAST: MemoryLimit = MemoryLimit(64 * MIB);

    /// The tree and the sessions. A snapshot keeps what changes while it is written, which can be
    /// as much again. A member may also hold its old tree while a SNAP brings the new one.
    pub fn state_bytes_max(self, is_member: bool) -> usize {
        self.0.saturating_sub(FIXED_BYTES) / if is_member { 3 } else { 2 }
    }

    /// Above this the process is close to being killed, whatever its parts add up to.
    pub fn resident_bytes_max(self) -> usize {
        self.0 / 8 * 7
    }

    /// Requests, replies and events of all connections together.
    pub fn buffer_bytes_max(self, frame_bytes_max: usize) -> usize {
        (self.0 / 8).min(512 * MIB).max(8 * frame_bytes_max)
    }

    /// The watches of all connections together.
    pub fn watch_bytes_max(self) -> usize {
        self.0 / 8
    }

    /// What a leader holds for one learner.
    pub fn learner_queue_bytes_max(self, frame_bytes_max: usize) -> usize {
        ((self.0 / 8).clamp(32 * MIB, 256 * MIB)).max(16 * frame_bytes_max)
    }
}
