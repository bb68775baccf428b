//! When sessions end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;

use crate::id::{ServerId, SessionId};
use crate::time::Now;
use crate::wire::codes::Code;

/// The deadlines of the sessions that may still write. A session leaves when its close is proposed.
///
/// Invariant: `deadlines` has exactly one entry for each lease, under that lease's owner.
pub struct Expiry {
    tick: Duration,
    leases: HashMap<SessionId, Lease>,
    deadlines: BTreeMap<Owner, BTreeSet<(Duration, SessionId)>>,
}

#[derive(Clone, Copy)]
struct Lease {
    timeout: Duration,
    deadline: Duration,
    owner: Owner,
    /// Its deadline was last set for the loss of its owner, and not for a sign of life.
    is_extended: bool,
}

/// The member through which a session last shook hands. Writes from any other are out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// It has neither resumed nor written under this leader, so it may be on any member.
    Unclaimed,
    Here,
    Learner(ServerId),
}

impl Expiry {
    pub fn new(tick: Duration) -> Expiry {
        Expiry {
            tick,
            leases: HashMap::default(),
            deadlines: BTreeMap::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.leases.len()
    }

    pub fn sessions(&self) -> impl Iterator<Item = SessionId> {
        self.leases.keys().copied()
    }

    pub fn deadline(&self, session: SessionId) -> Option<Duration> {
        Some(self.leases.get(&session)?.deadline)
    }

    pub fn is_live(&self, session: SessionId) -> bool {
        self.leases.contains_key(&session)
    }

    /// Starts a session's clock, or restarts it with a new timeout.
    pub fn track(&mut self, session: SessionId, timeout: Duration, owner: Owner, now: Now) {
        let lease = Lease {
            timeout,
            deadline: self.tick_after(now.elapsed + timeout),
            owner,
            is_extended: false,
        };
        self.put(session, lease);
    }

    /// Renews a live session that may have a new timeout, and a new owner.
    pub fn renew(&mut self, session: SessionId, timeout: Duration, owner: Option<Owner>, now: Now) {
        if let Some(lease) = self.leases.get(&session) {
            self.track(session, timeout, owner.unwrap_or(lease.owner), now);
        }
    }

    /// Renews a session if it is live.
    pub fn touch(&mut self, session: SessionId, now: Now) {
        // Deadlines fall on ticks, so a busy session moves once a tick, not once a request.
        if let Some(lease) = self.leases.get(&session)
            && (now.elapsed + lease.timeout >= lease.deadline || lease.is_extended)
        {
            self.track(session, lease.timeout, lease.owner, now);
        }
    }

    /// Gives every session its whole timeout again.
    pub fn touch_all(&mut self, now: Now) {
        for session in Vec::from_iter(self.sessions()) {
            self.touch(session, now);
        }
    }

    /// A learner's link has broken, so its last report of these sessions may be lost. Each gets its
    /// whole timeout again, but only once, or a link that keeps breaking would keep it for ever.
    pub fn extend_for(&mut self, learner: ServerId, now: Now) {
        let owners = [Owner::Unclaimed, Owner::Learner(learner)];
        let theirs = owners.iter().filter_map(|owner| self.deadlines.get(owner));
        for session in Vec::from_iter(theirs.flatten().map(|&(_, session)| session)) {
            let mut lease = self.leases[&session];
            if !lease.is_extended {
                lease.deadline = self.tick_after(now.elapsed + lease.timeout);
                lease.is_extended = true;
                self.put(session, lease);
            }
        }
    }

    /// Whether a session may write through `owner`.
    #[inline]
    pub fn claim(&mut self, session: SessionId, owner: Owner) -> Result<(), Code> {
        let lease = *self.leases.get(&session).ok_or(Code::SESSION_EXPIRED)?;
        if lease.owner == Owner::Unclaimed {
            self.put(session, Lease { owner, ..lease });
        } else if lease.owner != owner {
            return Err(Code::SESSION_MOVED);
        }
        Ok(())
    }

    pub fn forget(&mut self, session: SessionId) {
        if let Some(lease) = self.leases.remove(&session) {
            let of_owner = self.deadlines.entry(lease.owner).or_default();
            let was_listed = of_owner.remove(&(lease.deadline, session));
            assert!(was_listed, "every lease has its deadline listed");
        }
    }

    /// Removes and returns a session whose owner has reported since its deadline, without naming it.
    /// `reported_through` is the time up to which an owner has named all the clients that it heard.
    #[inline]
    pub fn pop_expired(
        &mut self,
        now: Now,
        reported_through: impl Fn(Owner) -> Duration,
    ) -> Option<SessionId> {
        let session = self.deadlines.iter().find_map(|(&owner, deadlines)| {
            let &(deadline, session) = deadlines.first()?;
            (deadline <= now.elapsed && deadline <= reported_through(owner)).then_some(session)
        })?;
        self.forget(session);
        Some(session)
    }

    fn put(&mut self, session: SessionId, lease: Lease) {
        self.forget(session);
        self.leases.insert(session, lease);
        let of_owner = self.deadlines.entry(lease.owner).or_default();
        of_owner.insert((lease.deadline, session));
    }

    fn tick_after(&self, time: Duration) -> Duration {
        crate::time::next_multiple(time, self.tick)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: SessionId = SessionId(7);
    const LEARNER: ServerId = ServerId(2);

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    fn at(count: u64) -> Now {
        Now {
            elapsed: ms(count),
            wall_ms: 0,
        }
    }

    fn on_a_learner() -> Expiry {
        let mut expiry = Expiry::new(ms(100));
        expiry.track(SESSION, ms(250), Owner::Learner(LEARNER), at(0));
        expiry
    }

    #[test]
    fn a_session_expires_once_its_owner_has_reported_since_the_tick_after_its_timeout() {
        let mut expiry = on_a_learner();
        expiry.touch(SESSION, at(150));
        assert_eq!(expiry.pop_expired(at(9000), |_| ms(499)), None);
        assert_eq!(expiry.pop_expired(at(500), |_| ms(500)), Some(SESSION));
        expiry.touch(SESSION, at(500));
        assert!(!expiry.is_live(SESSION));
    }

    #[test]
    fn a_broken_link_extends_a_session_once_for_each_sign_of_life() {
        let mut expiry = on_a_learner();
        expiry.extend_for(LEARNER, at(200));
        expiry.extend_for(LEARNER, at(400));
        assert_eq!(expiry.deadline(SESSION), Some(ms(500)));
        expiry.touch(SESSION, at(210));
        expiry.extend_for(LEARNER, at(400));
        assert_eq!(expiry.deadline(SESSION), Some(ms(700)));
    }
}
