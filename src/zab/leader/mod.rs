//! The leader. A standalone server is a leader whose quorum is itself.
//!
//! It wins an epoch (`establish`), brings each learner up to date (`peer`), and then proposes txns, its
//! own and its learners' (`requests`), and commits those that a quorum has logged (`commit`). Pings
//! (`rounds`) show that it still leads.

mod commit;
mod establish;
mod handover;
mod lineage;
mod own_disk;
mod passwords;
mod requests;
mod rounds;

use std::time::Duration;

use self::commit::Committer;
use self::establish::{Establishment, Phase};
use self::handover::Handover;
use self::lineage::Naming;
use self::own_disk::OwnDisk;
use self::passwords::PasswordChange;
use self::rounds::Rounds;
use super::leave::Leave;
use super::member::Member;
use super::messages::Event;
use super::peer::{Admission, Peer, Stage};
use super::peers::Peers;
use super::status::{self, MemberStatus};
use crate::config::Membership;
use crate::id::{ConnId, ServerId, Zxid};
use crate::limits::IN_FLIGHT_BYTES_MAX;
use crate::state::State;
use crate::store::maintenance::Part;
use crate::transport::Port;
use crate::wire::codes::Code;
use crate::wire::quorum::ToLearner;
use crate::wire::request::Reconfig;

pub struct Leader {
    establishment: Establishment,
    peers: Peers,
    /// The last zxid handed out, or the start of the epoch.
    numbered: Zxid,
    committer: Committer,
    rounds: Rounds,
    naming: Naming,
    passwords: PasswordChange,
    own_disk: OwnDisk,
    /// What the learner that is furthest behind can keep up with.
    admission: Admission,
    handover: Option<Handover>,
    /// Since the last pass a learner has said who it is, here or to an observer master.
    has_arrivals: bool,
}

/// A pass.
impl Leader {
    pub fn new(member: &mut Member) -> Leader {
        // Whatever is in a leader's log is part of the history that it starts from.
        member.txns.commit(member.txns.last());
        Leader {
            establishment: Establishment::new(member),
            peers: Peers::default(),
            numbered: member.txns.last(),
            committer: Committer::new(member),
            rounds: Rounds::default(),
            naming: Naming::default(),
            passwords: PasswordChange::new(member.now.elapsed),
            own_disk: OwnDisk::new(member.now.elapsed),
            admission: Admission::All,
            handover: None,
            has_arrivals: false,
        }
    }

    pub fn standalone(member: &mut Member) -> Leader {
        let epoch_start = Zxid::new(member.history.current_epoch(), 0);
        member.outbox.raise(Event::Serving);
        Leader {
            numbered: member.txns.last().max(epoch_start),
            ..Leader::new(member)
        }
    }

    /// Reads every link, and commits what can be.
    pub fn advance(&mut self, member: &mut Member) -> Result<(), Leave> {
        self.peers.accept_new(Port::Quorum, member);
        let mut at = 0;
        self.admission = Admission::All;
        while at < self.peers.count() {
            let heard = self.read(at, member);
            match heard.and_then(|()| self.peers[at].check_health(member)) {
                Ok(admission) => (at, self.admission) = (at + 1, self.admission.max(admission)),
                Err(fault) => self.peers.close(at, &fault, member),
            }
        }
        if std::mem::take(&mut self.has_arrivals) {
            self.close_superseded(member);
        }
        if !self.is_serving() {
            return Ok(());
        }
        self.rounds.raise_confirmed(&self.peers, member);
        self.committer.commit(&mut self.peers, member)
    }

    /// Sends what is new. `state` has applied all that is committed.
    pub fn flush(&mut self, state: &State, member: &mut Member) -> Result<(), Leave> {
        if let Some(txns) = member.log_fresh() {
            for peer in self.peers.reached_mut(Stage::Syncing) {
                if !peer.is_observer() {
                    peer.send_proposals(&txns, member);
                }
            }
        }
        // A restore may have raised the accepted epoch, which is then not this leader's.
        if !member.settings.is_standalone && !member.restore.is_under_way() {
            self.establish(state, member)?;
        }
        if !self.is_serving() {
            return self.establishment.check_deadline(member);
        }
        self.committer.review_excuse(&self.peers, member);
        if !member
            .memberships
            .is_quorum(|id| self.holds_history(id, member))
        {
            member.candidacy.note_silence();
            return Err(Leave::because("it has lost its quorum"));
        }
        if self.rounds.is_due(member.now.elapsed)
            && !member.settings.is_standalone
            && !member.history.lineage().is_closed()
        {
            self.naming
                .review(self.rounds.sent(), &mut self.peers, member);
        }
        self.rounds.ping(self.numbered, &mut self.peers, member);
        self.check_own_disk(member)?;
        if self.numbered.next().is_none() {
            self.renew_epoch(member);
        }
        self.finish_handover(member)
    }

    pub fn resign(&mut self, member: &mut Member) {
        self.peers.iter_mut().for_each(|peer| peer.end_feed(member));
    }

    fn establish(&mut self, state: &State, member: &mut Member) -> Result<(), Leave> {
        assert_eq!(state.zxid, member.txns.committed());
        let was_serving = self.is_serving();
        if !was_serving {
            self.check_excuse(member)?;
        }
        self.establishment.advance(state, &self.peers, member)?;
        if self.is_serving() && !was_serving {
            let epoch = member.history.current_epoch();
            self.numbered = Zxid::new(epoch, member.settings.initial_counter);
            self.own_disk = OwnDisk::new(member.now.elapsed);
        }
        if self.establishment.phase() >= Phase::Syncing {
            self.passwords
                .review(self.rounds.sent(), &mut self.peers, member);
        }
        self.advance_learners(state, member)
    }

    /// A leader by an oracle's grant may have to wait for the newcomers of an open reconfig.
    fn check_excuse(&self, member: &Member) -> Result<(), Leave> {
        let all = &member.memberships;
        let Some(partner) = all.excused() else {
            return Ok(());
        };
        let may_need_partner = all.next().is_some_and(|it| all.excused_in(it).is_none());
        if !member.oracle.grants(member.now.elapsed) {
            Err(Leave::because("the oracle has withdrawn its grant"))
        } else if may_need_partner && self.peers.has_follower(partner, Stage::Registered) {
            Err(Leave::because("the other voter is back"))
        } else {
            Ok(())
        }
    }

    /// Takes each learner as far through discovery and sync as this leader has come itself.
    fn advance_learners(&mut self, state: &State, member: &mut Member) -> Result<(), Leave> {
        let (phase, is_serving, peers) =
            (self.establishment.phase(), self.is_serving(), &self.peers);
        let is_new_zookeeper = |peer: &Peer| peer.stage() == Stage::Promised && peer.is_zookeeper();
        let holds_off =
            peers.iter().any(is_new_zookeeper) && self.passwords.holds_off_zookeeper(peers, member);
        let is_round_awaited = is_serving && peers.iter().any(|it| it.awaits_round().is_some());
        let confirmed = is_round_awaited.then(|| self.rounds.confirmed(peers, member));
        let may_sync = |peer: &Peer| {
            let has_its_round = |round| confirmed.is_some_and(|confirmed| round <= confirmed);
            !(holds_off && peer.is_zookeeper()) && peer.awaits_round().is_none_or(has_its_round)
        };
        // As in ZooKeeper, only observers wait for a place. The first is for those that need no feed.
        let mut places = peers.free_places(member);
        let mut has_newcomer = false;
        for at in 0..self.peers.count() {
            let peer = &mut self.peers[at];
            match peer.stage() {
                // One that leads alone forks first, so that the other voter takes the new history whole.
                Stage::Registered
                    if !is_serving && member.memberships.excused() == Some(peer.id()) => {}
                Stage::Registered if phase >= Phase::AwaitingPromises => {
                    check_epoch_suits(peer, member)?;
                    peer.tell_epoch(Some(&member.claim()), member);
                }
                Stage::Promised if phase >= Phase::Syncing && may_sync(peer) => {
                    let left = &mut places[usize::from(peer.is_fed(state, member))];
                    if *left > 0 || !peer.is_observer() || !is_serving {
                        *left = left.saturating_sub(1);
                        peer.start_sync(Some(&member.claim()), is_serving, state, member);
                        self.peers.report_catching_up(at, member);
                    }
                }
                Stage::Synced if is_serving => {
                    peer.tell_up_to_date(member);
                    has_newcomer = true;
                }
                _ => {}
            }
            self.peers[at].request_feed(state, member);
        }
        if has_newcomer {
            self.naming
                .review(self.rounds.sent(), &mut self.peers, member);
        }
        Ok(())
    }

    /// Passes on what the background role has read for a learner.
    pub fn fed(&mut self, conn: ConnId, part: Part, member: &mut Member) {
        if let Some(peer) = self.peers.find(conn) {
            peer.send_part(part, member);
        }
    }
}

/// A member that has accepted a higher epoch would refuse this one for ever, and ZooKeeper leaves it
/// out. This leader starts again above that epoch instead.
fn check_epoch_suits(peer: &Peer, member: &mut Member) -> Result<(), Leave> {
    let (id, accepted) = (peer.id(), peer.accepted_epoch());
    if accepted > member.history.accepted_epoch() && member.memberships.line_of(id).is_some() {
        member.save_accepted_epoch(accepted);
        return Err(Leave::because(format!(
            "member {id} has accepted a higher epoch"
        )));
    }
    Ok(())
}

/// What the sequencer asks for.
impl Leader {
    /// Nothing is proposed behind a reconfig, so each txn is committed under the membership that
    /// it was proposed in, and a new leader that a reconfig names has the whole log.
    #[inline]
    pub fn has_room(&self, member: &Member) -> bool {
        let txns = &member.txns;
        self.is_serving()
            && self.numbered.next().is_some()
            && self.handover.is_none()
            && member.store.is_idle()
            && !member.restore.is_under_way()
            && member.memberships.next().is_none()
            && self.admission != Admission::None
            && txns.unapplied_bytes().max(txns.undurable_bytes()) < IN_FLIGHT_BYTES_MAX
    }

    /// Whether its room is enough for large writes too. The rest is kept for small ones.
    #[inline]
    pub fn has_room_to_spare(&self, member: &Member) -> bool {
        let in_flight = (member.txns.unapplied_bytes()).max(member.txns.undurable_bytes());
        self.admission == Admission::All && in_flight < IN_FLIGHT_BYTES_MAX / 2
    }

    /// Each voter with the largest state that it can hold.
    #[inline]
    pub fn state_bounds(&self, member: &Member) -> impl Iterator<Item = (ServerId, usize)> {
        let followers = self
            .peers
            .reached(Stage::Syncing)
            .filter(|it| member.memberships.is_voter(it.id()));
        followers.map(|peer| (peer.id(), peer.state_bytes_max()))
    }

    /// There must be room.
    #[inline]
    pub fn take_zxid(&mut self) -> Zxid {
        self.numbered = self.next_zxid();
        self.numbered
    }

    fn next_zxid(&self) -> Zxid {
        self.numbered.next().expect("there is room")
    }

    /// The membership that `request` asks for, were it the next txn. There must be room.
    pub fn plan_reconfig(
        &self,
        request: &Reconfig<'_>,
        member: &Member,
    ) -> Result<Membership, Code> {
        let current = member.memberships.current();
        if request.version != -1 && request.version != current.version.0 as i64 {
            return Err(Code::BAD_VERSION);
        }
        let voters_min = 1 + usize::from(member.memberships.ensemble().standalone_enabled);
        let Reconfig {
            joining,
            leaving,
            members,
            ..
        } = *request;
        let next = current
            .reconfigured(joining, leaving, members, self.next_zxid(), voters_min)
            .inspect_err(|why| tracing::info!("refusing a reconfig: {why}"))
            .map_err(|_| Code::BAD_ARGUMENTS)?;
        if next.multi_homed().is_some() && !member.memberships.ensemble().multi_address {
            tracing::info!("refusing a reconfig: several addresses need multiAddress.enabled");
            return Err(Code::BAD_ARGUMENTS);
        }
        match (member.memberships).is_quorum_of(&next, |id| self.holds_history(id, member)) {
            true => Ok(next),
            false => Err(Code::NEW_CONFIG_NO_QUORUM),
        }
    }

    /// Raises `event` once a quorum has shown that this member still leads.
    pub fn raise_once_confirmed(&mut self, event: Event) {
        self.rounds.raise_once_confirmed(event);
    }

    pub fn has_confirmed_sync(&self, member: &Member) -> bool {
        self.rounds.has_confirmed_event(&self.peers, member)
    }

    pub fn settle_passwords(&mut self, member: &mut Member) {
        let settled = member.history.passwords().settled();
        self.passwords
            .set(settled, self.rounds.sent(), &mut self.peers, member);
    }

    /// The time up to which a learner, or else every learner, has reported the clients that it heard.
    pub fn reported_through(&self, learner: Option<ServerId>) -> Duration {
        let serving = self.peers.reached(Stage::Serving).flat_map(Peer::all_pings);
        let asked = serving.filter(|(id, _)| learner.is_none_or(|it| it == *id));
        let times = asked.map(|(_, pings)| pings.reported_through());
        times.min().unwrap_or(Duration::MAX)
    }
}

/// Giving up the lead.
impl Leader {
    pub fn has_successor(&self, member: &Member) -> bool {
        self.is_serving() && self.peers.successors(member).next().is_some()
    }

    pub fn begin_handover(&mut self, why: &'static str, member: &mut Member) {
        if self.handover.is_none() {
            self.handover = Some(Handover::new(why, member));
            // A fresh contact gives every member its whole time to hold clients.
            self.rounds.make_due();
            self.rounds.ping(self.numbered, &mut self.peers, member);
        }
    }

    /// The election that follows is an ordinary one, in which the others are slow to stand.
    fn hand_over_to(&mut self, successor: ServerId, member: &mut Member) {
        if self.handover.is_some() || !self.peers.successors(member).any(|it| it.id() == successor)
        {
            return;
        }
        for peer in self.peers.reached_mut(Stage::Serving) {
            if peer.id() != successor && !peer.is_zookeeper() {
                peer.send(ToLearner::StandAside, member);
            }
        }
        self.begin_handover("an operator wants another member to lead", member);
    }

    fn finish_handover(&mut self, member: &mut Member) -> Result<(), Leave> {
        let Some(handover) = self
            .handover
            .as_ref()
            .filter(|it| it.is_over(&self.peers, member))
        else {
            return Ok(());
        };
        if self.has_successor(member) {
            member.candidacy.note_handover();
            member.counts.handovers += 1;
        }
        Err(Leave::because(handover.why()))
    }

    fn check_own_disk(&mut self, member: &mut Member) -> Result<(), Leave> {
        self.own_disk.observe(member);
        let does_better = |id, zxid| {
            (self.peers.follower(id, Stage::Serving)).is_some_and(|it| it.acked() >= zxid)
        };
        if let Some(zxid) = self.own_disk.stalled_at(member)
            && member.memberships.is_quorum(|id| does_better(id, zxid))
        {
            self.begin_handover("its disk has stalled", member);
        }
        match self.own_disk.is_overdue(member) {
            true => Err(Leave::because(
                "its own disk has not finished a write within syncLimit",
            )),
            false => Ok(()),
        }
    }

    /// Once the zxid counter is spent, only a new epoch can go on.
    fn renew_epoch(&mut self, member: &mut Member) {
        if !member.settings.is_standalone {
            return self.begin_handover("its zxid counter is spent", member);
        }
        let epoch = self.numbered.epoch().next();
        tracing::info!("the zxid counter is spent; going on in epoch {}", epoch.0);
        member.save_both_epochs(epoch);
        self.numbered = Zxid::new(epoch, 0);
    }
}

/// Where it stands.
impl Leader {
    #[inline]
    pub fn is_serving(&self) -> bool {
        self.establishment.phase() == Phase::Serving
    }

    /// Whether `id` is this member, or a follower that has synced with it.
    fn holds_history(&self, id: ServerId, member: &Member) -> bool {
        id == member.id() || self.peers.has_follower(id, Stage::Synced)
    }

    pub fn is_followed_by_all_but(&self, absent: ServerId, member: &Member) -> bool {
        let mut others = member.memberships.other_voters().into_iter();
        self.is_serving()
            && others.all(|id| id == absent || self.peers.has_follower(id, Stage::Serving))
    }

    pub fn describe(&self, status: &mut MemberStatus, recently: Duration, member: &Member) {
        status.role = "leading";
        status.leader = Some(member.id());
        status.phase = match self.establishment.phase() {
            Phase::Serving => status::Phase::Broadcast,
            Phase::Syncing => status::Phase::Synchronization,
            _ => status::Phase::Discovery,
        };
        status.is_in_touch = member.memberships.is_quorum(|id| {
            let follower = self.peers.follower(id, Stage::Synced);
            id == member.id() || follower.is_some_and(|peer| peer.heard_at() >= recently)
        });
        let forwarded: usize = self.peers.iter().map(|it| it.requests().syncs()).sum();
        status.pending_syncs = self.rounds.waiting() + forwarded;
        let known = self.peers.reached(Stage::Registered);
        status
            .learners
            .extend(known.map(|peer| peer.status(member)));
    }
}
