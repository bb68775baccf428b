//! New session ids.

use crate::id::{ServerId, SessionId};
use crate::time::Now;

const SERVER_SHIFT: u32 = 56;
const COUNTER_BITS: u32 = 16;
const SERIAL_MASK: u64 = (1 << SERVER_SHIFT) - 1;
/// 2^40 divided by the golden ratio. Its multiples lie far apart among the 2^40 start times.
const SPREAD_MS: u64 = 0x9E_3779_B97F;

/// Hands out ids as ZooKeeper lays them out: the low byte of myid, 40 bits of start time, a count.
///
/// Members such as 10 and 266 have the same low byte. The rest of myid therefore shifts the start
/// time, by weeks or more, so that their ids never meet.
pub struct SessionIds {
    server: u64,
    serial: u64,
}

impl SessionIds {
    pub fn new(server: ServerId, now: Now) -> SessionIds {
        let server = server.0 as u64;
        let shift_ms = (server >> 8).wrapping_mul(SPREAD_MS);
        SessionIds {
            server: server << SERVER_SHIFT,
            serial: (now.wall_ms as u64).wrapping_add(shift_ms) << COUNTER_BITS,
        }
    }

    /// A session may have outlived a restart, and the clock may have gone back since.
    pub fn next(&mut self, is_live: impl Fn(SessionId) -> bool) -> SessionId {
        loop {
            self.serial = self.serial.wrapping_add(1);
            let serial = self.serial & SERIAL_MASK;
            let id = SessionId(self.server | serial);
            // A serial of zero makes the id of no session, or the owner that marks a container.
            if serial != 0 && !is_live(id) {
                return id;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(server: i64, wall_ms: i64) -> SessionIds {
        let elapsed = Default::default();
        SessionIds::new(ServerId(server), Now { elapsed, wall_ms })
    }

    #[test]
    fn ids_have_zookeepers_layout_and_skip_live_ones() {
        let next = ids(3, 0x0123_4567_89AB).next(|id| id.0 & 0xFFFF < 3);
        assert_eq!(next, SessionId(0x0323_4567_89AB_0003));
    }

    #[test]
    fn members_with_the_same_low_byte_start_weeks_apart() {
        let first = |high: i64| ids(high << 8 | 10, 1_800_000_000_000).next(|_| false).0;
        let mut firsts = Vec::from_iter((0..256).map(first));
        firsts.sort();
        assert!(firsts.iter().all(|id| id >> SERVER_SHIFT == 10));
        let gaps = firsts.windows(2).map(|it| (it[1] - it[0]) >> COUNTER_BITS);
        assert!(gaps.min() > Some(14 * 24 * 3600 * 1000));
    }
}
