//! A learner's link to its leader, or to the observer master that stands in for it.

use std::time::Duration;

use super::masters::Masters;
use crate::id::{ConnId, ServerId};
use crate::transport::Port;
use crate::wire::quorum::ToLeader;
use crate::zab::leave::Leave;
use crate::zab::member::Member;

/// A Java leader opens its port only once it has finished its own election.
const DIAL_PATIENCE: Duration = Duration::from_secs(2);
const DIAL_GAP: Duration = Duration::from_millis(50);
/// The least that one observer master has to answer.
const MASTER_WAIT_MIN: Duration = Duration::from_secs(1);

pub struct LeaderLink {
    conn: Option<ConnId>,
    dial_at: Duration,
    /// When the leader last sent anything, or else when the wait for it began.
    heard_at: Duration,
    masters: Masters,
    /// The one that it has dialed.
    master: Option<ServerId>,
}

impl LeaderLink {
    pub fn new(masters: Masters, now: Duration) -> LeaderLink {
        LeaderLink {
            conn: None,
            dial_at: Duration::ZERO,
            heard_at: now,
            masters,
            master: None,
        }
    }

    pub fn master(&self) -> Option<ServerId> {
        self.master
    }

    /// Hangs up on an observer master that has refused this member, or does not answer. Returns whether it has.
    pub fn give_up_master(&mut self, member: &mut Member) -> bool {
        let (now, patience) = (
            member.now.elapsed,
            member.settings.tick.max(MASTER_WAIT_MIN),
        );
        let is_late = now > self.dial_at + patience.min(member.settings.init_limit);
        let has_failed = |conn: &mut ConnId| {
            self.master.is_some() && (is_late || member.links.get(*conn).has_ended())
        };
        let Some(conn) = self.conn.take_if(has_failed) else {
            return false;
        };
        member.links.abort(conn);
        (self.dial_at, self.heard_at) = (now + DIAL_GAP, now);
        true
    }

    /// Takes the next step of dialing. Returns whether the link is open.
    pub fn dial(&mut self, leader: ServerId, member: &mut Member) -> Result<bool, Leave> {
        let now = member.now.elapsed;
        match self.conn {
            Some(conn) if member.links.get(conn).is_open() => {
                self.heard_at = now;
                return Ok(true);
            }
            Some(conn) if member.links.get(conn).has_ended() => {
                member.links.abort(conn);
                self.conn = None;
                self.dial_at = now + DIAL_GAP;
                if self.silence(now) > DIAL_PATIENCE.min(member.settings.init_limit) {
                    return Err(Leave::because(format!(
                        "it cannot reach the quorum port of leader {leader}"
                    )));
                }
            }
            // A promise from an earlier role may still be on its way to the disk.
            None if now >= self.dial_at && member.is_all_durable() => {
                let line = member.memberships.line_of(leader).ok_or_else(|| {
                    Leave::because("its leader is in no membership that it knows")
                })?;
                let (master, addresses) = self.masters.next(now).unzip();
                let addresses = addresses.unwrap_or_else(|| line.quorum.clone());
                self.conn = Some(member.links.dial(Port::Quorum, addresses, Vec::new()));
                (self.master, self.dial_at) = (master, now);
            }
            _ => {}
        }
        Ok(false)
    }

    #[inline]
    pub fn conn(&self) -> ConnId {
        self.conn.expect("the leader has been dialed")
    }

    #[inline]
    pub fn send(&self, packet: ToLeader<'_>, member: &mut Member) {
        packet.encode(member.links.output(self.conn()));
    }

    /// Those who dial a learner are mistaken about who leads.
    pub fn abort_others(&self, member: &mut Member) {
        for conn in member.links.on(Port::Quorum) {
            if Some(conn) != self.conn {
                member.links.abort(conn);
            }
        }
    }

    pub fn note_heard(&mut self, now: Duration) {
        self.heard_at = now;
    }

    pub fn heard_at(&self) -> Duration {
        self.heard_at
    }

    pub fn silence(&self, now: Duration) -> Duration {
        now - self.heard_at
    }
}
