//! ZAB, in ZooKeeper's own bytes: who leads, what the history is, and when a txn is committed.
//!
//! Inputs only fill buffers. A pass is [`Zab::advance`], which reads them; then the caller handles
//! the [`Event`]s, applies what is committed and adds its own requests; then [`Zab::flush`].
//!
//! [`Zab`] is a `member`, which lasts as long as the process, in one `role` at a time: an `election`,
//! a `leader` or a `learner`. A leader, or a follower that serves observers, keeps each learner as a
//! `peer`. Votes travel over the `mesh`. `claim`, `trust` and `admission` decide
//! whether another server belongs to this ensemble and holds the same history.

mod admission;
mod claim;
mod dials;
mod election;
mod introduction;
mod leader;
mod learner;
mod leave;
mod links;
mod member;
mod mesh;
mod messages;
mod outage;
mod peer;
mod peers;
mod restore;
mod role;
mod status;
mod trust;
mod txn_buffer;

use std::time::Duration;

use self::admission::Admission;
use self::election::{Election, Outcome};
use self::leader::Leader;
use self::learner::Learner;
use self::leave::Leave;
use self::member::Member;
pub use self::member::Start;
use self::mesh::Mesh;
pub use self::messages::{Effect, Event, LearnerRequest, RequestKind};
use self::outage::Outage;
use self::role::Role;
pub use self::status::MemberStatus;
use self::status::Phase;
use self::txn_buffer::TxnBuffer;
use crate::config::{Config, Ensemble, Membership};
use crate::hard_state::{Doubt, HardState, Mismatch};
use crate::id::{ConnId, Epoch, ServerId, SessionId, Zxid};
use crate::mode::Mode;
use crate::state::State;
use crate::store::StoreChange;
use crate::store::maintenance::{Part, Request};
use crate::time::Now;
use crate::transport::{LinkEvent, Port};
use crate::txn::Txns;
use crate::wire::codes::{Code, op};
use crate::wire::quorum::{Forwarded, ToLeader};
use crate::wire::request::Reconfig;

pub struct Zab {
    member: Member,
    role: Role,
    /// Why the role will end at the next flush. It lasts until then, so that clients still hear of
    /// what it committed last.
    leaving: Option<Leave>,
    mesh: Mesh,
    admission: Admission,
    outage: Outage,
}

/// A pass.
impl Zab {
    /// `state` has applied the whole log.
    pub fn new(config: &Config, state: &State, start: Start, now: Now) -> Zab {
        let mut member = Member::start(config, state, start, now);
        let role = match member.settings.is_standalone {
            true => Role::Leading(Leader::standalone(&mut member)),
            false => Role::Looking(Election::new(&member, Duration::ZERO)),
        };
        Zab {
            member,
            role,
            leaving: None,
            mesh: Mesh::default(),
            admission: Admission::default(),
            outage: Outage::starting(now.elapsed),
        }
    }

    /// `applied` is the last txn in the tree.
    pub fn advance(&mut self, now: Now, applied: Zxid) {
        self.member.now = now;
        if self.is_restoring()
            && let Err(leave) = restore::advance(&mut self.role, &mut self.member)
        {
            self.leaving = Some(leave);
        }
        let (mesh, member) = (&mut self.mesh, &mut self.member);
        for heard in mesh.receive(member) {
            if let Err(leave) = self.admission.consider(heard, &mut self.role, mesh, member) {
                self.leaving.get_or_insert(leave);
            }
        }
        if let Role::Looking(election) = &mut self.role {
            // Learners that were quicker to decide stay connected, in case this member wins.
            member.links.abort_ended(Port::Quorum);
            match election.advance(mesh, member) {
                Some(outcome) => self.take_role(outcome),
                None => self.outage.log_if_due(&self.role, mesh, member),
            }
        } else if member.history.doubt().is_none() && member.history.forget_old_repairs(now.elapsed)
        {
            member.save();
        }
        let result = match &mut self.role {
            Role::Looking(_) | Role::Retired => Ok(()),
            Role::Leading(leader) => leader.advance(&mut self.member),
            Role::Learning(learner) => learner.advance(applied, &mut self.member),
        };
        if let Err(leave) = result {
            self.leaving.get_or_insert(leave);
        }
    }

    pub fn pop_event(&mut self) -> Option<Event> {
        self.member.outbox.pop_event()
    }

    pub fn pop_committed(&mut self) -> Option<Txns> {
        self.member.txns.pop_committed()
    }

    /// Ends a pass. Returns whether another is needed at once.
    pub fn flush(&mut self, state: &State, mut emit: impl FnMut(Effect)) -> bool {
        let member = &mut self.member;
        member.history.note_applied(state, self.role.is_serving());
        let mut again = false;
        if let (Role::Leading(leader), None) = (&mut self.role, &self.leaving) {
            let had_room = leader.has_room(member);
            self.leaving = leader.flush(state, member).err();
            again = leader.has_confirmed_sync(member) || had_room != leader.has_room(member);
        }
        if let (Role::Learning(learner), None) = (&mut self.role, &self.leaving)
            && let Some(master) = learner.as_master()
        {
            master.flush(state, member);
        }
        if let Some(leave) = self.leaving.take() {
            self.leave(leave);
        }
        self.member.store.set_progressed(false);
        self.member.outbox.drain_effects().for_each(&mut emit);
        self.member.links.flush(emit);
        again || self.member.outbox.has_events()
    }

    fn take_role(&mut self, outcome: Outcome) {
        let member = &mut self.member;
        member.ballot.name_leader(outcome.leader);
        member.candidacy.note_new_role();
        member.outbox.raise(Event::Stopped);
        self.mesh.end_election();
        self.role = match outcome.leader == member.id() {
            true => Role::Leading(Leader::new(member)),
            false => Role::Learning(Learner::new(outcome, self.outage.failures(), member)),
        };
        // A member that is still looking would otherwise find out only when it next asks.
        if member.memberships.is_voter(member.id()) && self.role.may_name_its_leader() {
            let notification = member.ballot.notification(self.role.standing());
            self.mesh.announce(notification, member);
        }
    }

    fn leave(&mut self, Leave { why, leader }: Leave) {
        let role = if self.leads() { "leader" } else { "learner" };
        let member = &mut self.member;
        match self.role.is_serving() {
            true => self.outage = Outage::starting(member.now.elapsed),
            false => self.outage.note_failure(&why),
        }
        match &mut self.role {
            Role::Leading(leader) => leader.resign(member),
            Role::Learning(learner) => {
                if let Some(master) = learner.as_master() {
                    master.resign(member);
                }
            }
            Role::Looking(_) | Role::Retired => {}
        }
        member.memberships.excuse(None);
        match member.candidacy.is_leaving_on_purpose() {
            true => tracing::info!("this member leaves its role: {why}"),
            false => tracing::warn!("this member is no longer a {role}: {why}"),
        }
        member.log_fresh();
        for conn in [Port::Quorum, Port::Observers]
            .map(|port| member.links.on(port))
            .concat()
        {
            member.links.close(conn);
        }
        member.outbox.raise(Event::Stopped);
        if member.candidacy.is_retiring() {
            self.finish_retiring();
        } else if let Some(leader) = leader.filter(|_| !member.history.is_diverged()) {
            self.take_role(Outcome::named(leader, &self.member));
        } else {
            self.role = Role::Looking(Election::new(member, self.outage.retry_delay()));
        }
    }

    /// Hangs up, so that the others know at once that its vote will not come.
    fn finish_retiring(&mut self) {
        for conn in self.member.links.on(Port::Election) {
            self.member.links.abort(conn);
        }
        self.mesh = Mesh::default();
        self.role = Role::Retired;
        self.member.outbox.send(Effect::Stop);
    }
}

/// Inputs from the network and the store.
impl Zab {
    pub fn hear(&mut self, conn: ConnId, event: LinkEvent) {
        let member = &mut self.member;
        let is_welcome = match (&event, &self.role) {
            (LinkEvent::Accepted(Port::Observers), Role::Learning(learner)) => {
                !learner.is_observer()
            }
            (LinkEvent::Accepted(Port::Observers), _) | (LinkEvent::Accepted(_), Role::Retired) => {
                false
            }
            _ => true,
        };
        if !is_welcome {
            return member.links.abort(conn);
        }
        let is_for_votes = matches!(event, LinkEvent::Accepted(Port::Election));
        member.links.hear(conn, event);
        if is_for_votes {
            self.mesh.accept(conn, member);
        }
    }

    pub fn note_durable(&mut self, zxid: Zxid) {
        self.member.txns.note_durable(zxid);
        self.note_disk_progress();
    }

    pub fn note_disk_progress(&mut self) {
        self.member.store.set_progressed(true);
    }

    /// While clients' sockets lie unread, a learner does not report which sessions are alive.
    #[inline]
    pub fn note_clients_unread(&mut self, are_unread: bool) {
        self.member.contact.note_clients_unread(are_unread);
    }

    /// A change that the store was asked for is durable.
    pub fn note_stored(&mut self, change: StoreChange) {
        self.member.note_stored(change);
    }

    /// `state` is absent if the log could not be cut there, and is as it was.
    pub fn note_truncated(&mut self, state: Option<Box<State>>) {
        let member = &mut self.member;
        member.note_stored(StoreChange::Truncate);
        match state {
            Some(state) => {
                member.txns.restart(state.zxid);
                member.outbox.raise(Event::Replaced(state));
            }
            None => member.history.require_snap(),
        }
    }

    pub fn note_fed(&mut self, link: ConnId, part: Part) {
        match &mut self.role {
            Role::Leading(leader) => leader.fed(link, part, &mut self.member),
            Role::Learning(learner) => {
                if let Some(master) = learner.as_master() {
                    master.fed(link, part, &mut self.member);
                }
            }
            Role::Looking(_) | Role::Retired => {}
        }
    }

    /// What the file of `oraclePath` says now.
    pub fn note_oracle(&mut self, is_granted: bool, now: Now) {
        self.member.oracle.note_reading(is_granted, now.elapsed);
    }

    /// A member with a full disk leads only if no other will.
    pub fn note_space(&mut self, is_full: bool) {
        self.member.candidacy.set_disk_full(is_full);
        if is_full {
            self.hand_over("its disk is full");
        }
    }

    /// A txn's digest is not the tree's. Returns whether this member must now let go of its clients.
    pub fn note_mismatch(&mut self, mismatch: Mismatch) -> bool {
        let has_diverged = self.member.diverge(mismatch);
        if has_diverged && matches!(self.role, Role::Leading(_) | Role::Learning(_)) {
            self.leaving = Some(Leave::because("its tree has diverged"));
        }
        has_diverged
    }
}

/// How clients' writes, syncs and sessions reach the leader, from whichever role.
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

    /// Whether that room is enough for large writes too.
    #[inline]
    pub fn has_room_to_spare(&self) -> bool {
        match &self.role {
            Role::Leading(leader) => leader.has_room_to_spare(&self.member),
            _ => true,
        }
    }

    /// The largest state that this member can hold, or on a leader every follower too, and whose bound that is.
    #[inline]
    pub fn state_bytes_max(&self) -> (ServerId, usize) {
        let own = (self.id(), self.member.settings.state_bytes_max);
        let Role::Leading(leader) = &self.role else {
            return own;
        };
        (leader.state_bounds(&self.member))
            .fold(own, |least, it| if it.1 < least.1 { it } else { least })
    }

    /// On a leader with room: numbers a txn, which the caller appends to the buffer after its length.
    #[inline]
    pub fn propose(&mut self) -> (Zxid, &mut Vec<u8>) {
        let Role::Leading(leader) = &mut self.role else {
            panic!("only a leader proposes")
        };
        let zxid = leader.take_zxid();
        (zxid, self.member.txns.push(zxid))
    }

    /// On a learner: passes a client's request to the leader.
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
            Role::Leading(leader) => leader.raise_once_confirmed(Event::Synced(conn)),
            Role::Learning(learner) => learner.sync(conn, request, &mut self.member),
        }
    }

    /// Asks whether a session may resume here, which ends in [`Event::Revalidated`].
    pub fn revalidate(&mut self, session: SessionId, timeout: Duration) {
        match &mut self.role {
            Role::Leading(leader) => leader.raise_once_confirmed(Event::Revalidated {
                session,
                valid: true,
            }),
            Role::Learning(learner) => learner.revalidate(session, timeout, &mut self.member),
            Role::Looking(_) | Role::Retired => {
                panic!("only a member with a leader resumes sessions")
            }
        }
    }

    /// Reports a session as alive with the next ping from a leader.
    pub fn touch(&mut self, session: SessionId, timeout: Duration) {
        self.member.contact.touch(session, timeout);
    }

    /// On a leader: the time up to which a learner, or else every learner, has reported its clients.
    pub fn reported_through(&self, learner: Option<ServerId>) -> Duration {
        match &self.role {
            Role::Leading(leader) => leader.reported_through(learner),
            _ => Duration::ZERO,
        }
    }

    /// On a leader: every client has a password of the kind in use.
    pub fn settle_passwords(&mut self) {
        if let Role::Leading(leader) = &mut self.role {
            leader.settle_passwords(&mut self.member);
        }
    }

    /// On a leader: the next request of a learner that can be taken up now.
    pub fn next_request(
        &mut self,
        is_held_back: impl Fn(ServerId) -> bool,
    ) -> Option<LearnerRequest> {
        match (&mut self.role, &self.leaving) {
            (Role::Leading(leader), None) => leader.next_request(is_held_back, &mut self.member),
            _ => None,
        }
    }

    /// On a leader: the answer to a [`RequestKind::Resume`].
    pub fn revalidated(&mut self, link: ConnId, session: SessionId, valid: bool) {
        if let Role::Leading(leader) = &mut self.role {
            leader.revalidated(link, session, valid, &mut self.member);
        }
    }

    /// On a leader with room: the membership that `request` asks for, were it the next txn.
    pub fn plan_reconfig(&self, request: &Reconfig<'_>) -> Result<Membership, Code> {
        match &self.role {
            Role::Leading(leader) if !self.member.settings.is_standalone => {
                leader.plan_reconfig(request, &self.member)
            }
            _ => Err(Code::UNIMPLEMENTED),
        }
    }

    /// The txn just proposed is a reconfig to `next`.
    pub fn note_reconfig(&mut self, next: Membership) {
        self.member.expect_membership(next);
    }
}

/// What an operator can ask for.
impl Zab {
    /// Returns whether a handover is under way. One needs a leader with a follower that could lead.
    pub fn hand_over(&mut self, why: &'static str) -> bool {
        match &mut self.role {
            Role::Leading(leader) if leader.has_successor(&self.member) => {
                leader.begin_handover(why, &mut self.member);
                true
            }
            _ => false,
        }
    }

    /// Returns whether the leader has been asked to hand over to this member.
    pub fn ask_to_lead(&mut self) -> bool {
        let (me, member) = (self.member.id(), &mut self.member);
        match &self.role {
            Role::Learning(learner)
                if learner.is_serving()
                    && !learner.follows_zookeeper()
                    && member.memberships.can_lead(me) =>
            {
                learner.send(ToLeader::AskToLead, member);
                true
            }
            _ => false,
        }
    }

    /// Ends in [`Effect::Stop`], after a handover if this member leads.
    pub fn retire(&mut self) {
        let member = &mut self.member;
        if member.candidacy.is_retiring() {
            return;
        }
        member.candidacy.retire();
        member.outbox.send(Effect::Maintenance(Request::Stopping));
        if member.settings.is_standalone {
            member.outbox.send(Effect::Stop);
        } else if !self.hand_over("it is stopping") {
            self.leaving = Some(Leave::because("it is stopping"));
        }
    }

    /// Has a learner replace its history by its leader's. Returns whether this member is one.
    pub fn fetch_snap(&mut self) -> bool {
        let is_learner = matches!(&self.role, Role::Learning(learner) if learner.is_serving());
        if is_learner {
            self.member.history.require_snap();
            self.leaving = Some(Leave::because("it has been told to repair itself"));
        }
        is_learner
    }

    /// On a leader with room. `epoch` is the latest that `state` knows of: later txns get a higher one.
    pub fn restore(&mut self, state: Box<State>, epoch: Epoch) {
        restore::begin(state, epoch, &mut self.member);
    }

    /// So that a start can do without the segment being written. The member must be serving.
    pub fn roll_log(&mut self) {
        self.member.change_store(Effect::Roll);
    }
}

/// Where this member stands.
impl Zab {
    pub fn id(&self) -> ServerId {
        self.member.id()
    }

    pub fn ensemble(&self) -> &Ensemble {
        self.member.memberships.ensemble()
    }

    pub fn hard_state(&self) -> &HardState {
        self.member.history.hard_state()
    }

    pub fn epoch(&self) -> Epoch {
        self.member.history.current_epoch()
    }

    pub fn txns(&self) -> &TxnBuffer {
        &self.member.txns
    }

    /// `None` while this member is not serving.
    pub fn mode(&self) -> Option<Mode> {
        if self.member.history.doubt().is_some() {
            return None;
        }
        match &self.role {
            Role::Leading(_) if self.member.settings.is_standalone => Some(Mode::Standalone),
            Role::Leading(leader) if leader.is_serving() => Some(Mode::Leader),
            Role::Learning(learner) if learner.is_serving() => match learner.is_observer() {
                true => Some(Mode::Observer),
                false => Some(Mode::Follower),
            },
            _ => None,
        }
    }

    #[inline]
    pub fn leads(&self) -> bool {
        matches!(self.role, Role::Leading(_))
    }

    /// Whether its leader has made no claim, as ZooKeeper and releases of format 1 do not.
    pub fn follows_zookeeper(&self) -> bool {
        matches!(&self.role, Role::Learning(learner) if learner.follows_zookeeper())
    }

    pub fn looking_since(&self) -> Option<Duration> {
        match &self.role {
            Role::Looking(election) => Some(election.since()),
            _ => None,
        }
    }

    /// The moment from which the time that clients may be held is counted, should it lose its leader.
    pub fn contact(&self) -> Option<Duration> {
        let is_staying = !self.member.candidacy.is_retiring();
        self.member.contact.last().filter(|_| is_staying)
    }

    /// Whether it waits for a leader to confirm or replace a history that it once had.
    pub fn is_repairing(&self) -> bool {
        !matches!(self.member.history.doubt(), None | Some(Doubt::Empty))
    }

    pub fn is_diverged(&self) -> bool {
        self.member.history.is_diverged()
    }

    pub fn is_restoring(&self) -> bool {
        self.member.restore.is_under_way()
    }

    pub fn is_disk_full(&self) -> bool {
        self.member.candidacy.is_disk_full()
    }

    /// Whether its tree, however stale, is one that its ensemble has had.
    pub fn may_serve_stale_reads(&self) -> bool {
        let member = &self.member;
        matches!(member.history.doubt(), None | Some(Doubt::Tail))
            && !member.list_change().has_moved()
            && !matches!(&self.role, Role::Looking(election) if election.is_disputed(member))
    }

    /// What keeps it from serving, and what to do, unless that is likely to pass by itself.
    pub fn trouble(&self) -> Option<String> {
        self.outage.explain(&self.role, &self.mesh, &self.member)
    }

    pub fn status(&self) -> MemberStatus {
        let member = &self.member;
        // Pings come twice a tick, so this is two missed in a row.
        let recently = member
            .now
            .elapsed
            .saturating_sub(member.settings.tick * 3 / 2);
        let mut status = MemberStatus {
            id: member.id(),
            role: "looking",
            phase: Phase::Election,
            leader: None,
            master: None,
            membership: member.memberships.current().clone(),
            is_in_touch: false,
            learners: Vec::new(),
            pending_syncs: 0,
            syncs: member.counts,
        };
        match &self.role {
            Role::Looking(_) | Role::Retired => {}
            Role::Leading(leader) => leader.describe(&mut status, recently, member),
            Role::Learning(learner) => learner.describe(&mut status, recently, member),
        }
        status
    }

    #[cfg(test)]
    pub fn counts(&self) -> crate::metrics::SyncCounts {
        self.member.counts
    }

    #[cfg(test)]
    pub fn has_oracles_grant(&self) -> bool {
        self.member.oracle.grants(self.member.now.elapsed)
    }

    #[cfg(test)]
    pub fn leads_alone(&self) -> bool {
        self.member.memberships.excused().is_some()
    }

    /// Whether its next report to a leader will name this session.
    #[cfg(test)]
    pub fn will_report(&self, session: SessionId) -> bool {
        self.member.contact.will_report(session)
    }
}
