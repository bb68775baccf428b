//! ZAB, in ZooKeeper's own bytes: who leads, what the history is, and when a txn is committed.
//!
//! Inputs only fill buffers. A pass is [`Zab::advance`], which reads them; then the caller handles
//! the [`Event`]s, applies what is committed and adds its own requests; then [`Zab::flush`].

mod election;
mod journal;
mod leader;
mod learner;
mod links;
mod member;
mod mesh;
mod position;
mod restore;

use std::time::Duration;

use bytes::Bytes;

use self::election::Election;
use self::journal::Journal;
use self::leader::Leader;
use self::learner::Learner;
use self::member::Member;
use self::mesh::{Heard, Mesh};
pub use self::position::Position;
use crate::config::{self, Address, Config, Ensemble, Membership};
use crate::id::{ConnId, Epoch, ServerId, SessionId, Zxid};
use crate::limits::{HISTORY_BYTES, txn_bytes_max};
use crate::metrics::{Mode, SyncCounts};
use crate::state::State;
use crate::store::keeper::{Part, Request, Rewrite};
use crate::time::Now;
use crate::transport::{LinkEvent, Outbound, Port};
use crate::txn::Txns;
use crate::wire::codes::{Code, op};
use crate::wire::election::{Notification, Standing, Vote};
use crate::wire::quorum::{Forwarded, ToLeader};
use crate::wire::request::Reconfig;

/// The id in a standalone server's session ids, as in ZooKeeper.
const STANDALONE_ID: ServerId = ServerId(1);
/// After a role that never served, so that a fault that repeats cannot spin.
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// Beyond a txn or a request: the fields around it, or a ping's sessions.
const PACKET_SLACK_BYTES: usize = 1 << 20;

/// What ZAB and the processor leave for other roles to carry out.
pub enum Effect {
    /// For a client's connection or a member's link.
    Socket(ConnId, Outbound),
    /// The bytes are for a member that logs in, to send before it does.
    Dial(ConnId, Address, Box<[u8]>),
    /// This member's own line has changed.
    Listen(config::Member),
    /// Txns for the log, and how many.
    Append(Txns, usize),
    /// A snapshot falls after the txns appended so far.
    MarkSnapshot,
    Rewrite(Rewrite),
    Keeper(Request),
    /// Records a membership beside zoo.cfg, as the one in force or the one proposed.
    SaveMembership {
        membership: Membership,
        committed: bool,
    },
}

/// For the processor.
pub enum Event {
    /// The tree is up to date with an established leader.
    Serving,
    /// This member has left its role, or taken one: no client of the last may stay.
    Stopped,
    /// A SNAP or a TRUNC has made this the state.
    Replaced(Box<State>),
    /// An operator has made this the state.
    Restored(Box<State>),
    Synced(ConnId),
    /// On a leader: a learner has heard from a session.
    Touched(SessionId, Duration),
    /// On a leader: a session wants to resume on the learner behind `link`.
    Revalidate {
        link: ConnId,
        session: SessionId,
        timeout: Duration,
    },
    /// The leader's answer to that. To a leader's own client it says only that it still leads.
    Revalidated {
        session: SessionId,
        valid: bool,
    },
}

/// Why a role ends.
struct Leave {
    why: String,
    /// A reconfig names the next leader, which spares an election.
    leader: Option<ServerId>,
}

impl Leave {
    fn because(why: impl Into<String>) -> Leave {
        Leave {
            why: why.into(),
            leader: None,
        }
    }

    fn to(leader: ServerId) -> Leave {
        Leave {
            why: format!("after a reconfig it has another role, under leader {leader}"),
            leader: Some(leader),
        }
    }
}

enum Role {
    Looking(Election),
    Leading(Leader),
    Learning(Learner),
}

pub struct Zab {
    member: Member,
    mesh: Mesh,
    role: Role,
    /// Put off until the flush, so that clients still hear of what the role committed last.
    leaving: Option<Leave>,
    initial_counter: u32,
}

impl Zab {
    /// `last` is where both the log and the tree end. `epochs` are the accepted and the current one.
    pub fn new(config: &Config, last: Zxid, epochs: (Epoch, Epoch), now: Now) -> Zab {
        let solo = || Ensemble::new(STANDALONE_ID, Membership::solo(STANDALONE_ID), config.tick);
        let mut ensemble = config.ensemble.clone().unwrap_or_else(solo);
        ensemble
            .next
            .take_if(|next| next.version <= ensemble.membership.version);
        let is_standalone = config.ensemble.is_none();
        let txn_bytes_max = txn_bytes_max(config.frame_bytes_max);
        let mut member = Member {
            id: ensemble.my_id,
            is_standalone,
            logs_in: (config.security.member_sasl.as_ref()).is_some_and(|it| it.login.is_some()),
            tick: config.tick,
            txn_bytes_max,
            packet_bytes_max: txn_bytes_max + PACKET_SLACK_BYTES,
            now,
            accepted_epoch: epochs.0,
            current_epoch: epochs.1,
            round: 0,
            vote: Vote::NONE,
            needs_snap_in: None,
            journal: Journal::new(last, if is_standalone { 0 } else { HISTORY_BYTES }),
            links: Default::default(),
            storing: 0,
            restoring: None,
            counts: SyncCounts::default(),
            warnings: Default::default(),
            effects: Vec::new(),
            events: Vec::new(),
            ensemble,
        };
        let role = match is_standalone {
            true => Role::Leading(Leader::standalone(&mut member)),
            false => Role::Looking(Election::new(&member, Duration::ZERO)),
        };
        Zab {
            member,
            mesh: Mesh::default(),
            role,
            leaving: None,
            initial_counter: config.initial_counter,
        }
    }

    pub fn id(&self) -> ServerId {
        self.member.id
    }

    pub fn ensemble(&self) -> &Ensemble {
        &self.member.ensemble
    }

    /// `None` while this member is not serving.
    pub fn mode(&self) -> Option<Mode> {
        match &self.role {
            Role::Leading(_) if self.member.is_standalone => Some(Mode::Standalone),
            Role::Leading(leader) if leader.is_serving() => Some(Mode::Leader),
            Role::Learning(learner) if learner.is_serving() && learner.is_observer => {
                Some(Mode::Observer)
            }
            Role::Learning(learner) if learner.is_serving() => Some(Mode::Follower),
            _ => None,
        }
    }

    #[inline]
    pub fn leads(&self) -> bool {
        matches!(self.role, Role::Leading(_))
    }

    pub fn looking_since(&self) -> Option<Duration> {
        if let Role::Looking(election) = &self.role {
            Some(election.since)
        } else {
            None
        }
    }

    pub fn epoch(&self) -> Epoch {
        self.member.current_epoch
    }

    pub fn journal(&self) -> &Journal {
        &self.member.journal
    }

    pub fn hear(&mut self, conn: ConnId, event: LinkEvent) {
        let member = &mut self.member;
        match (event, member.links.find(conn)) {
            (LinkEvent::Accepted(port), _) => {
                member.links.accept(conn, port);
                if port == Port::Election {
                    self.mesh.accept(conn, member);
                }
            }
            (LinkEvent::Connected, None) => member.links.abort(conn),
            (_, None) => {}
            (LinkEvent::Connected, Some(link)) => link.is_open = true,
            (LinkEvent::Received(bytes), Some(link)) => link.received(&bytes),
            (LinkEvent::Sent(len), Some(link)) => link.note_sent(len),
            (LinkEvent::Closed, Some(link)) => link.has_ended = true,
        }
    }

    pub fn note_durable(&mut self, zxid: Zxid) {
        self.member.journal.note_durable(zxid);
    }

    /// The oldest change that the store was asked for is durable.
    pub fn note_stored(&mut self) {
        self.member.storing -= 1;
    }

    /// `state` is absent if the log could not be cut there, and is as it was.
    pub fn note_truncated(&mut self, state: Option<Box<State>>) {
        let member = &mut self.member;
        member.storing -= 1;
        match state {
            Some(state) => {
                member.journal.restart(state.zxid);
                member.events.push(Event::Replaced(state));
            }
            None => member.needs_snap_in = Some(member.accepted_epoch),
        }
    }

    pub fn note_fed(&mut self, link: ConnId, part: Part) {
        if let Role::Leading(leader) = &mut self.role {
            leader.fed(link, part, &mut self.member);
        }
    }

    /// `applied` is the last txn in the tree.
    pub fn advance(&mut self, now: Now, applied: Zxid) {
        self.member.now = now;
        if self.is_restoring() {
            self.advance_restore();
        }
        for heard in self.mesh.receive(&mut self.member) {
            self.consider(heard);
        }
        let member = &mut self.member;
        if let Role::Looking(election) = &mut self.role {
            // Learners that were quicker to decide wait here, in case this member wins.
            for conn in member.links.on(Port::Quorum) {
                if member.links.get(conn).has_ended {
                    member.links.abort(conn);
                }
            }
            if let Some(leader) = election.advance(&mut self.mesh, member) {
                self.take_role(leader);
            }
        }
        let result = match &mut self.role {
            Role::Looking(_) => Ok(()),
            Role::Leading(leader) => leader.advance(&mut self.member),
            Role::Learning(learner) => learner.advance(applied, &mut self.member),
        };
        self.leaving = self.leaving.take().or(result.err());
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.member.events)
    }

    pub fn pop_committed(&mut self) -> Option<Txns> {
        self.member.journal.pop_committed()
    }

    /// Ends a pass. Returns whether another is needed at once.
    pub fn flush(&mut self, state: &State, emit: impl FnMut(Effect)) -> bool {
        let mut again = false;
        if let (Role::Leading(leader), None) = (&mut self.role, &self.leaving) {
            let had_room = leader.has_room(&self.member);
            self.leaving = leader.flush(state, &mut self.member).err();
            again = leader.has_confirmed_sync(&self.member)
                || had_room != leader.has_room(&self.member);
        }
        if let Some(leave) = self.leaving.take() {
            self.leave(leave);
        }
        let member = &mut self.member;
        member.links.flush(&mut member.effects);
        member.effects.drain(..).for_each(emit);
        again || !member.events.is_empty()
    }

    /// Whether a write may be proposed, or forwarded, now.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.leaving.is_none()
            && match &self.role {
                Role::Looking(_) => false,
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
            Role::Looking(_) => {}
            Role::Leading(leader) => leader.confirm(Event::Synced(conn)),
            Role::Learning(learner) => {
                learner.note_sync(conn);
                learner.send(ToLeader::Request(request), &mut self.member);
            }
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

    /// On a learner: reports a session as alive with the next ping.
    pub fn touch(&mut self, session: SessionId, timeout: Duration) {
        if let Role::Learning(learner) = &mut self.role {
            learner.touch(session, timeout);
        }
    }

    pub fn next_request(&mut self) -> Option<(ConnId, Forwarded<Bytes>)> {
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

    fn consider(
        &mut self,
        Heard {
            from,
            notification,
            membership,
        }: Heard,
    ) {
        let member = &mut self.member;
        if let Role::Looking(election) = &mut self.role {
            if membership.is_some_and(|newer| member.activate(newer)) {
                election.restart(member);
            }
            election.hear(from, notification, &mut self.mesh, member);
        } else if notification.standing == Standing::Looking {
            let ours = self.notification();
            self.mesh.send(from, ours, &mut self.member);
        }
    }

    fn notification(&self) -> Notification {
        Notification {
            standing: match &self.role {
                Role::Looking(_) => Standing::Looking,
                Role::Leading(_) => Standing::Leading,
                Role::Learning(learner) if learner.is_observer => Standing::Observing,
                Role::Learning(_) => Standing::Following,
            },
            vote: self.member.vote,
            round: self.member.round,
        }
    }

    fn take_role(&mut self, leader: ServerId) {
        let member = &mut self.member;
        member.vote.leader = leader;
        member.events.push(Event::Stopped);
        self.role = match leader == member.id {
            true => Role::Leading(Leader::new(member, self.initial_counter)),
            false => Role::Learning(Learner::new(leader, member)),
        };
        // A member that is still looking would otherwise find out only when it next asks.
        if member.is_voter(member.id) {
            self.mesh.announce(self.notification(), &mut self.member);
        }
    }

    fn leave(&mut self, Leave { why, leader }: Leave) {
        let has_served = self.mode().is_some();
        let member = &mut self.member;
        let role = if let Role::Leading(leader) = &mut self.role {
            leader.resign(member);
            "leader"
        } else {
            "learner"
        };
        tracing::warn!("this member is no longer a {role}: {why}");
        member.log_fresh();
        member
            .links
            .on(Port::Quorum)
            .into_iter()
            .for_each(|conn| member.links.close(conn));
        member.events.push(Event::Stopped);
        match leader {
            Some(leader) => self.take_role(leader),
            None => {
                self.role = Role::Looking(Election::new(
                    member,
                    if has_served {
                        Duration::ZERO
                    } else {
                        RETRY_DELAY
                    },
                ))
            }
        }
    }
}
