//! Session ids, passwords and expiry.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use crate::id::{ServerId, SessionId};
use crate::time::Now;
use crate::wire::codes::Code;

/// The deadlines of the sessions that may still write. A session leaves when its close is proposed.
pub struct Expiry {
    tick: Duration,
    sessions: HashMap<SessionId, Lease>,
    by_deadline: BTreeSet<(Duration, SessionId)>,
}

struct Lease {
    timeout: Duration,
    deadline: Duration,
    owner: Owner,
}

/// The member through which a session last shook hands. Writes from any other are out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Unclaimed,
    Here,
    Learner(ServerId),
}

impl Expiry {
    pub fn new(tick: Duration) -> Expiry {
        Expiry {
            tick,
            sessions: HashMap::default(),
            by_deadline: BTreeSet::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.sessions.len()
    }

    pub fn deadline(&self, session: SessionId) -> Option<Duration> {
        Some(self.sessions.get(&session)?.deadline)
    }

    pub fn is_live(&self, session: SessionId) -> bool {
        self.sessions.contains_key(&session)
    }

    /// Starts a session's clock, or restarts it with a new timeout.
    pub fn track(&mut self, session: SessionId, timeout: Duration, owner: Owner, now: Now) {
        self.forget(session);
        self.sessions.insert(
            session,
            Lease {
                timeout,
                deadline: Duration::ZERO,
                owner,
            },
        );
        self.touch(session, now);
    }

    /// Renews a live session that may have a new timeout, and a new owner.
    pub fn renew(&mut self, session: SessionId, timeout: Duration, owner: Option<Owner>, now: Now) {
        if let Some(lease) = self.sessions.get(&session) {
            self.track(session, timeout, owner.unwrap_or(lease.owner), now);
        }
    }

    /// Whether a session may write through `owner`.
    #[inline]
    pub fn claim(&mut self, session: SessionId, owner: Owner) -> Result<(), Code> {
        let lease = self
            .sessions
            .get_mut(&session)
            .ok_or(Code::SESSION_EXPIRED)?;
        if lease.owner == Owner::Unclaimed {
            lease.owner = owner;
        }
        if lease.owner == owner {
            Ok(())
        } else {
            Err(Code::SESSION_MOVED)
        }
    }

    /// Renews a session if it is live.
    pub fn touch(&mut self, session: SessionId, now: Now) {
        let Some(lease) = self.sessions.get_mut(&session) else {
            return;
        };
        let earliest = now.elapsed + lease.timeout;
        // Deadlines fall on ticks, so a busy session moves once a tick, not once a request.
        if earliest >= lease.deadline {
            self.by_deadline.remove(&(lease.deadline, session));
            let past_tick = Duration::from_nanos_u128(earliest.as_nanos() % self.tick.as_nanos());
            lease.deadline = earliest - past_tick + self.tick;
            self.by_deadline.insert((lease.deadline, session));
        }
    }

    pub fn forget(&mut self, session: SessionId) {
        if let Some(lease) = self.sessions.remove(&session) {
            self.by_deadline.remove(&(lease.deadline, session));
        }
    }

    /// Removes and returns a session whose time is up.
    pub fn pop_expired(&mut self, now: Now) -> Option<SessionId> {
        let &(_, session) = self
            .by_deadline
            .first()
            .filter(|(deadline, _)| *deadline <= now.elapsed)?;
        self.forget(session);
        Some(session)
    }
}

/// Hands out ids as ZooKeeper lays them out: server, start time, then a count.
pub struct SessionIds(u64);

impl SessionIds {
    pub fn new(server: ServerId, now: Now) -> SessionIds {
        SessionIds((server.0 as u64) << 56 | (now.wall_ms as u64) << 24 >> 8)
    }

    /// `live` may have outlived a restart, and the clock may have gone back since.
    pub fn skip_past(&mut self, live: impl Iterator<Item = SessionId>) {
        let server = self.0 >> 56;
        self.0 = live
            .map(|session| session.0)
            .filter(|id| id >> 56 == server)
            .fold(self.0, u64::max);
    }

    pub fn next(&mut self) -> SessionId {
        self.0 += 1;
        SessionId(self.0)
    }
}

/// Every ZooKeeper server derives the password from the id, with `java.util.Random`. It is no
/// secret, but a session can move between servers only if ours is the same.
pub fn password(session: SessionId) -> [u8; 16] {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;
    let mut state = session.0 ^ 0xB341_5C00 ^ MULTIPLIER;
    let mut password = [0; 16];
    for word in password.as_chunks_mut().0 {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(11);
        *word = ((state >> 16) as u32).to_le_bytes();
    }
    password
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(ms: u64) -> Now {
        Now {
            elapsed: Duration::from_millis(ms),
            wall_ms: 0,
        }
    }

    #[test]
    fn a_session_expires_on_the_first_tick_after_its_timeout() {
        let mut expiry = Expiry::new(Duration::from_millis(100));
        expiry.track(SessionId(7), Duration::from_millis(250), Owner::Here, at(0));
        expiry.touch(SessionId(7), at(150));
        assert_eq!(expiry.pop_expired(at(499)), None);
        assert_eq!(expiry.pop_expired(at(500)), Some(SessionId(7)));
        expiry.touch(SessionId(7), at(500));
        assert!(!expiry.is_live(SessionId(7)));
    }

    #[test]
    fn ids_stay_above_recovered_ones() {
        let live = [
            SessionId(0x0100_0000_9999_0000),
            SessionId(0x0200_0000_0000_0000),
        ];
        let mut ids = SessionIds::new(ServerId(1), at(0));
        ids.skip_past(live.into_iter());
        assert_eq!(ids.next(), SessionId(0x0100_0000_9999_0001));
    }

    #[test]
    fn the_password_is_javas() {
        // new java.util.Random(0).nextInt() is -1155484576.
        assert_eq!(
            password(SessionId(0xB341_5C00))[..4],
            (-1155484576_i32).to_le_bytes()
        );
    }
}
