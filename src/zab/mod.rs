//! ZAB, in ZooKeeper's own bytes: who leads, what the history is, and when a txn is committed.
//!
//! Inputs only fill buffers. A pass is [`Zab::advance`], which reads them; then the caller handles
//! the [`Event`]s, applies what is committed and adds its own requests; then [`Zab::flush`].

mod admission;
mod claim;
mod divergence;
mod election;
mod handover;
mod journal;
mod leader;
mod learner;
mod links;
mod member;
mod mesh;
mod messages;
mod position;
mod provenance;
mod requests;
mod restore;
mod seat;
mod start;
mod trouble;
mod trust;

use std::time::Duration;

use self::election::{Election, Terms};
use self::journal::Journal;
use self::leader::Leader;
use self::learner::Learner;
use self::member::Member;
use self::mesh::Mesh;
pub use self::messages::{Effect, Event, LearnerRequest, RequestKind};
pub use self::position::Position;
pub use self::start::Start;
use self::trouble::Outage;
use crate::config::{Config, Ensemble};
use crate::hard_state::{Doubt, HardState};
use crate::id::{ConnId, Epoch, ServerId, Zxid};
use crate::mode::Mode;
use crate::state::State;
use crate::store::maintenance::Part;
use crate::time::Now;
use crate::transport::{LinkEvent, Port};
use crate::txn::Txns;
use crate::wire::election::{Notification, Standing};

/// After a role that never served, so that a fault that repeats cannot spin.
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// From so many such roles in a row, the delay doubles, up to this.
const FAILURES_BEFORE_BACKOFF: u32 = 4;
const RETRY_DELAY_MAX: Duration = Duration::from_millis(800);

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
    /// The process is about to end.
    Retired,
}

pub struct Zab {
    member: Member,
    mesh: Mesh,
    role: Role,
    /// Put off until the flush, so that clients still hear of what the role committed last.
    leaving: Option<Leave>,
    outage: Outage,
    concessions: admission::Concessions,
    initial_counter: u32,
}

impl Zab {
    /// `state` has applied the whole log.
    pub fn new(config: &Config, state: &State, start: Start, now: Now) -> Zab {
        let mut member = Member::start(config, state, start, now);
        let role = match member.is_standalone {
            true => Role::Leading(Leader::standalone(&mut member)),
            false => Role::Looking(Election::new(&member, Duration::ZERO)),
        };
        Zab {
            member,
            mesh: Mesh::default(),
            role,
            leaving: None,
            outage: Outage::starting(now.elapsed),
            concessions: Default::default(),
            initial_counter: config.initial_counter,
        }
    }

    /// Whether it waits for a leader to confirm or replace a history that it once had.
    pub fn is_repairing(&self) -> bool {
        !matches!(self.hard_state().doubt, None | Some(Doubt::Empty))
    }

    pub fn hard_state(&self) -> &HardState {
        &self.member.hard
    }

    pub fn is_disk_full(&self) -> bool {
        self.member.is_disk_full
    }

    /// From when clients may be held, should this member lose its leader.
    pub fn contact(&self) -> Option<Duration> {
        self.member.contact.filter(|_| !self.member.is_retiring)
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
            _ if self.member.hard.doubt.is_some() => None,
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
        self.member.hard.current_epoch
    }

    #[cfg(test)]
    pub fn counts(&self) -> crate::metrics::SyncCounts {
        self.member.counts
    }

    /// Whether its next report to a leader will name this session.
    #[cfg(test)]
    pub fn will_report(&self, session: crate::id::SessionId) -> bool {
        self.member.touched.contains_key(&session)
    }

    pub fn journal(&self) -> &Journal {
        &self.member.journal
    }

    pub fn hear(&mut self, conn: ConnId, event: LinkEvent) {
        let member = &mut self.member;
        match (event, member.links.find(conn)) {
            (LinkEvent::Accepted(_), _) if matches!(self.role, Role::Retired) => {
                member.links.abort(conn)
            }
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

    /// So that a start can do without the segment being written. The member must be serving.
    pub fn roll_log(&mut self) {
        self.member.store(Effect::Roll);
    }

    /// The oldest change that the store was asked for is durable.
    pub fn note_stored(&mut self) {
        self.member.note_stored();
    }

    /// `state` is absent if the log could not be cut there, and is as it was.
    pub fn note_truncated(&mut self, state: Option<Box<State>>) {
        let member = &mut self.member;
        member.note_stored();
        match state {
            Some(state) => {
                member.journal.restart(state.zxid);
                member.events.push_back(Event::Replaced(state));
            }
            None => member.needs_snap_in = Some(member.hard.accepted_epoch),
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
            match election.advance(&mut self.mesh, member) {
                Some(terms) => self.take_role(terms),
                None => self.log_trouble(),
            }
        } else if self.member.hard.doubt.is_none() {
            self.forget_old_repairs();
        }
        let result = match &mut self.role {
            Role::Looking(_) | Role::Retired => Ok(()),
            Role::Leading(leader) => leader.advance(&mut self.member),
            Role::Learning(learner) => learner.advance(applied, &mut self.member),
        };
        self.leaving = self.leaving.take().or(result.err());
    }

    pub fn pop_event(&mut self) -> Option<Event> {
        self.member.events.pop_front()
    }

    pub fn pop_committed(&mut self) -> Option<Txns> {
        self.member.journal.pop_committed()
    }

    /// Ends a pass. Returns whether another is needed at once.
    pub fn flush(&mut self, state: &State, emit: impl FnMut(Effect)) -> bool {
        let mut again = false;
        self.member.applied = (state.zxid, state.last_write());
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

    fn notification(&self) -> Notification {
        Notification {
            standing: match &self.role {
                Role::Looking(_) | Role::Retired => Standing::Looking,
                Role::Leading(_) => Standing::Leading,
                Role::Learning(learner) if learner.is_observer => Standing::Observing,
                Role::Learning(_) => Standing::Following,
            },
            vote: self.member.vote,
            round: self.member.round,
        }
    }

    fn take_role(&mut self, terms: Terms) {
        let member = &mut self.member;
        (member.vote.leader, member.has_yielded) = (terms.leader, false);
        member.events.push_back(Event::Stopped);
        self.mesh.end_election();
        self.role = match terms.leader == member.id {
            true => Role::Leading(Leader::new(member, self.initial_counter)),
            false => Role::Learning(Learner::new(terms, member)),
        };
        // A member that is still looking would otherwise find out only when it next asks.
        if member.is_voter(member.id) && self.backs_its_leader() {
            self.mesh.announce(self.notification(), &mut self.member);
        }
    }

    /// Whether others may count it towards its leader's quorum.
    fn backs_its_leader(&self) -> bool {
        !matches!(&self.role, Role::Learning(learner) if !learner.may_promise())
    }

    fn leave(&mut self, Leave { why, leader }: Leave) {
        let has_served = match &self.role {
            Role::Leading(leader) => leader.is_serving(),
            Role::Learning(learner) => learner.is_serving(),
            Role::Looking(_) | Role::Retired => false,
        };
        let member = &mut self.member;
        if has_served {
            self.outage = Outage::starting(member.now.elapsed);
        } else {
            self.outage.failures += 1;
            self.outage.last_failure = Some(why.clone());
        }
        let role = if let Role::Leading(leader) = &mut self.role {
            leader.resign(member);
            "leader"
        } else {
            "learner"
        };
        match member.is_retiring || member.has_yielded {
            true => tracing::info!("this member leaves its role: {why}"),
            false => tracing::warn!("this member is no longer a {role}: {why}"),
        }
        member.log_fresh();
        member
            .links
            .on(Port::Quorum)
            .into_iter()
            .for_each(|conn| member.links.close(conn));
        member.events.push_back(Event::Stopped);
        let doublings = self.outage.failures.saturating_sub(FAILURES_BEFORE_BACKOFF);
        let delay = match has_served {
            true => Duration::ZERO,
            false => {
                RETRY_DELAY_MAX.min(RETRY_DELAY.saturating_mul(2_u32.saturating_pow(doublings)))
            }
        };
        match leader {
            _ if member.is_retiring => self.finish_retiring(),
            Some(leader) if !member.is_diverged() => {
                self.take_role(Terms::named(leader, &self.member))
            }
            _ => self.role = Role::Looking(Election::new(member, delay)),
        }
    }
}
