//! A learner's link to its leader.

use std::time::Duration;

use crate::id::{ConnId, ServerId};
use crate::transport::Port;
use crate::wire::quorum::ToLeader;
use crate::zab::leave::Leave;
use crate::zab::member::Member;

/// A Java leader opens its port only once it has finished its own election.
const DIAL_PATIENCE: Duration = Duration::from_secs(2);
const DIAL_GAP: Duration = Duration::from_millis(50);

pub struct LeaderLink {
    conn: Option<ConnId>,
    dial_at: Duration,
    /// When the leader last sent anything, or else when the wait for it began.
    heard_at: Duration,
}

impl LeaderLink {
    pub fn new(now: Duration) -> LeaderLink {
        LeaderLink {
            conn: None,
            dial_at: Duration::ZERO,
            heard_at: now,
        }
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
                let address = line.quorum.clone();
                self.conn = Some(member.links.dial(Port::Quorum, address, Vec::new()));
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
