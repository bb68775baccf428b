//! How clients' writes, syncs and sessions reach the leader, from whichever role.

use std::time::Duration;

use super::{Event, LearnerRequest, Role, Zab};
use crate::config::Membership;
use crate::id::{ConnId, ServerId, SessionId, Zxid};
use crate::wire::codes::{Code, op};
use crate::wire::quorum::{Forwarded, ToLeader};
use crate::wire::request::Reconfig;

impl Zab {
    /// Whether a write may be proposed, or forwarded, now.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.leaving.is_none()
            && match &self.role {
                Role::Looking(_) | Role::Retired => false,
                Role::Leading(leader) => leader.has_room(&self.member),
                Role::Learning(learner) => learner.is_serving(),
            }
    }

    /// On a leader with room: numbers a txn, which the caller appends to the buffer after its length.
    #[inline]
    pub fn propose(&mut self) -> (Zxid, &mut Vec<u8>) {
        let Role::Leading(leader) = &mut self.role else {
            panic!("only a leader proposes")
        };
        let zxid = leader.take_zxid();
        (zxid, self.member.journal.push(zxid))
    }

    /// On a learner: passes a request, or the asking for a session, to the leader.
    #[inline]
    pub fn tell_leader(&mut self, packet: ToLeader<'_>) {
        let Role::Learning(learner) = &self.role else {
            panic!("only a learner has a leader")
        };
        learner.send(packet, &mut self.member);
    }

    /// Starts a sync, which ends in [`Event::Synced`]. `request` is its forwarded form.
    pub fn sync(&mut self, conn: ConnId, request: Forwarded<&[u8]>) {
        debug_assert_eq!(request.op, op::SYNC);
        match &mut self.role {
            Role::Looking(_) | Role::Retired => {}
            Role::Leading(leader) => leader.confirm(Event::Synced(conn)),
            Role::Learning(learner) => learner.sync(conn, request, &mut self.member),
        }
    }

    /// Asks whether a session may resume here, which ends in [`Event::Revalidated`].
    pub fn revalidate(&mut self, session: SessionId, timeout: Duration) {
        match &mut self.role {
            Role::Leading(leader) => leader.confirm(Event::Revalidated {
                session,
                valid: true,
            }),
            _ => self.tell_leader(ToLeader::Revalidate { session, timeout }),
        }
    }

    /// Reports a session as alive with the next ping from a leader.
    pub fn touch(&mut self, session: SessionId, timeout: Duration) {
        self.member.touched.insert(session, timeout);
    }

    /// On a leader: the time up to which a learner, or else every learner, has reported its clients.
    pub fn reported_through(&self, learner: Option<ServerId>) -> Duration {
        match &self.role {
            Role::Leading(leader) => leader.reported_through(learner),
            _ => Duration::ZERO,
        }
    }

    /// Whether its leader has made no claim, as ZooKeeper and releases of format 1 do not.
    pub fn follows_zookeeper(&self) -> bool {
        matches!(&self.role, Role::Learning(learner) if learner.follows_zookeeper)
    }

    /// On a leader: every client has a password of the kind in use.
    pub fn settle_passwords(&mut self) {
        if let Role::Leading(leader) = &mut self.role {
            leader.set_passwords(self.member.hard.passwords.settled(), &mut self.member);
        }
    }

    pub fn next_request(&mut self) -> Option<LearnerRequest> {
        match (&mut self.role, &self.leaving) {
            (Role::Leading(leader), None) => leader.next_request(&mut self.member),
            _ => None,
        }
    }

    pub fn revalidated(&mut self, link: ConnId, session: SessionId, valid: bool) {
        if let Role::Leading(leader) = &mut self.role {
            leader.revalidated(link, session, valid, &mut self.member);
        }
    }

    /// On a leader with room: the membership that `request` asks for, were it the next txn.
    pub fn plan_reconfig(&self, request: &Reconfig<'_>) -> Result<Membership, Code> {
        let (Role::Leading(leader), false) = (&self.role, self.member.is_standalone) else {
            return Err(Code::UNIMPLEMENTED);
        };
        let current = self.member.membership();
        if request.version != -1 && request.version != current.version.0 as i64 {
            return Err(Code::BAD_VERSION);
        }
        let voters_min = if self.member.ensemble.standalone_enabled {
            2
        } else {
            1
        };
        let next = current.reconfigured(
            request.joining,
            request.leaving,
            request.members,
            leader.next_zxid(),
            voters_min,
        );
        let next = next
            .inspect_err(|why| tracing::info!("refusing a reconfig: {why}"))
            .map_err(|_| Code::BAD_ARGUMENTS)?;
        if leader.could_commit(&next, &self.member) {
            Ok(next)
        } else {
            Err(Code::NEW_CONFIG_NO_QUORUM)
        }
    }

    /// The txn just proposed is a reconfig to `next`.
    pub fn note_reconfig(&mut self, next: Membership) {
        self.member.expect_membership(next);
    }
}
