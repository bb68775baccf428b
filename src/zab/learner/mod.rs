//! A follower or an observer.
//!
//! | Packet sent      | Durable first                              | So that                            |
//! |------------------|--------------------------------------------|------------------------------------|
//! | ACKEPOCH         | the accepted epoch                         | no older leader is followed again  |
//! | ACK of NEWLEADER | the history, and only then the current epoch | an epoch never vouches for a gap (ZOOKEEPER-4785) |
//! | ACK of a txn     | that txn, and any membership before it     | a commit survives power loss       |
//!
//! A member in doubt promises nothing, unless its election has let it. It then acknowledges
//! NEWLEADER only after a ping or a txn of the new epoch. No leader sends either before a quorum
//! has established it.

mod askers;
mod link;
mod master;
mod masters;
mod pings;
mod plan;
mod receiver;
mod router;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::link::LeaderLink;
use self::master::Master;
use self::masters::Masters;
use self::pings::Pings;
use self::plan::SyncPlan;
use self::receiver::Receiver;
use self::router::Router;
use super::election::Outcome;
use super::introduction::Introduction;
use super::leave::Leave;
use super::member::Member;
use super::messages::{Effect, Event};
use super::status::{MemberStatus, Phase};
use crate::config::Membership;
use crate::hard_state::Doubt;
use crate::id::{ConnId, Epoch, ServerId, SessionId, Zxid};
use crate::state::State;
use crate::store::maintenance::Rewrite;
use crate::store::snapshot::Decoder;
use crate::transport::Port;
use crate::wire::jute::{DecodeError, Decoded, Reader};
use crate::wire::quorum::{Forwarded, SNAP_SIGNATURE, ToLeader, ToLearner};

/// Between two signs that its disk is at work.
const PROGRESS_GAP: Duration = Duration::from_millis(100);

pub struct Learner {
    stage: Stage,
    is_observer: bool,
    link: LeaderLink,
    plan: SyncPlan,
    receiver: Receiver,
    /// How the sync began, for the log.
    method: &'static str,
    /// No packet is read meanwhile, so the answer to a later ping shows that it is durable.
    is_saving_announcement: bool,
    /// From NEWLEADER.
    leaders_list: Option<Membership>,
    /// Whether the leader has sent a ping, or a txn of its own epoch.
    is_leader_established: bool,
    pings: Pings,
    /// When it last sent an ack, or had none to send.
    acked_at: Duration,
    router: Router,
    /// Whether it has sent a no-op for the syncs of this pass.
    has_sent_no_op: bool,
}

/// In the order in which a learner passes through them. It skips those that its sync does not need.
enum Stage {
    Dialing,
    AwaitingEpoch,
    SavingAcceptedEpoch {
        /// For its ACKEPOCH. `None` if it promises nothing new.
        current: Option<Epoch>,
    },
    AwaitingSync,
    Truncating,
    ReadingSnapshot(Box<Decoder>, Zxid),
    /// Until NEWLEADER.
    CatchingUp,
    /// Only without a promise: until the leader shows that it is established.
    AwaitingProof,
    SavingHistory,
    SavingCurrentEpoch,
    AwaitingUpToDate,
    /// A restart applies the whole log, so the tree may hold txns that are still open.
    AwaitingCommits,
    Serving,
}

/// Why it has stopped reading packets.
#[derive(PartialEq)]
enum Wait {
    ForLeader,
    ForDisk,
}

impl Learner {
    /// `failures` is how many roles in a row have ended before this member served.
    pub fn new(outcome: Outcome, failures: usize, member: &Member) -> Learner {
        let is_observer = member.memberships.lists_me_as_observer();
        Learner {
            stage: Stage::Dialing,
            is_observer,
            link: LeaderLink::new(
                Masters::new(outcome.leader, failures, member),
                member.now.elapsed,
            ),
            plan: SyncPlan::new(outcome, member),
            receiver: Receiver::new(!is_observer),
            method: "DIFF",
            is_saving_announcement: false,
            leaders_list: None,
            is_leader_established: false,
            pings: Pings::default(),
            acked_at: member.now.elapsed,
            router: Router::default(),
            has_sent_no_op: false,
        }
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.stage, Stage::Serving)
    }

    pub fn is_observer(&self) -> bool {
        self.is_observer
    }

    /// Whether `id` is its leader, and has yet to answer it.
    pub fn awaits(&self, id: ServerId) -> bool {
        id == self.plan.leader() && matches!(self.stage, Stage::Dialing | Stage::AwaitingEpoch)
    }

    pub fn may_promise(&self) -> bool {
        self.plan.may_promise()
    }

    pub fn follows_zookeeper(&self) -> bool {
        self.plan.follows_zookeeper()
    }

    pub fn describe(&self, status: &mut MemberStatus, recently: Duration, member: &Member) {
        status.role = match self.is_observer {
            true => "observing",
            false => "following",
        };
        status.phase = match self.stage {
            Stage::Dialing | Stage::AwaitingEpoch | Stage::SavingAcceptedEpoch { .. } => {
                Phase::Discovery
            }
            Stage::Serving => Phase::Broadcast,
            _ => Phase::Synchronization,
        };
        status.leader = Some(self.plan.leader());
        status.is_in_touch = self.link.heard_at() >= recently;
        status.master = self.link.master();
        status
            .learners
            .extend(self.router.master.iter().flat_map(|it| it.statuses(member)));
    }

    #[inline]
    pub fn send(&self, packet: ToLeader<'_>, member: &mut Member) {
        self.link.send(packet, member);
    }

    /// ZooKeeper's leader answers a sync without asking anyone whether it still leads, but only after
    /// the writes before it have committed. So a no-op goes first, which takes a quorum.
    pub fn sync(&mut self, conn: ConnId, request: Forwarded<&[u8]>, member: &mut Member) {
        if self.follows_zookeeper() && !self.has_sent_no_op {
            self.has_sent_no_op = true;
            self.send(ToLeader::Request(Forwarded::no_op(SessionId::NONE)), member);
        }
        self.router.note_own_sync(conn);
        self.send(ToLeader::Request(request), member);
    }

    pub fn revalidate(&mut self, session: SessionId, timeout: Duration, member: &mut Member) {
        self.router.note_own_revalidation();
        self.send(ToLeader::Revalidate { session, timeout }, member);
    }

    /// Its part as an observer master, if it is one.
    #[inline]
    pub fn as_master(&mut self) -> Option<&mut Master> {
        self.router.master.as_deref_mut()
    }

    /// Reads the link, hands new txns to the log, and acknowledges those that are durable.
    pub fn advance(&mut self, applied: Zxid, member: &mut Member) -> Result<(), Leave> {
        self.has_sent_no_op = false;
        self.link.abort_others(member);
        if !self.is_serving() {
            member.links.abort_ended(Port::Observers);
        }
        if matches!(self.stage, Stage::Dialing | Stage::AwaitingEpoch)
            && self.link.give_up_master(member)
        {
            self.stage = Stage::Dialing;
        }
        if let Stage::Dialing = self.stage {
            if !self.link.dial(self.plan.leader(), member)? {
                return Ok(());
            }
            self.introduce_itself(member);
        }
        let conn = self.link.conn();
        let bytes = member.links.get_mut(conn).take_input();
        let mut input = Reader::new(&bytes);
        let wait = self.read(&mut input, applied, member);
        let unread = input.rest().len();
        member.log_fresh();
        if let Some(master) = self.as_master() {
            master.inform(None, member);
        }
        let wait = wait?;
        let is_storing =
            wait == Wait::ForDisk && !self.is_serving() && member.store.has_progressed();
        if unread < bytes.len() || is_storing {
            self.link.note_heard(member.now.elapsed);
        }
        let link = member.links.get_mut(conn);
        link.return_input(bytes, unread);
        link.set_paused(wait == Wait::ForDisk);
        self.check_link(wait, member)?;
        if self.may_ack_txns(member) {
            while let Some(zxid) = self.receiver.pop_ack(member.txns.durable()) {
                self.send(ToLeader::Ack(zxid), member);
                self.acked_at = member.now.elapsed;
            }
        }
        self.router.advance(member);
        self.pings.answer(&self.link, member);
        self.show_progress(member);
        Ok(())
    }

    /// A ringkeeper leader slows its writers for a learner whose disk is at work, even on something
    /// that cannot be acknowledged yet. An ACK of zxid zero says so.
    fn show_progress(&mut self, member: &mut Member) {
        let now = member.now.elapsed;
        let is_syncing = matches!(
            self.stage,
            Stage::Truncating
                | Stage::CatchingUp
                | Stage::SavingHistory
                | Stage::SavingCurrentEpoch
        );
        if member.is_all_durable() {
            self.acked_at = now;
        } else if member.store.has_progressed()
            && now >= self.acked_at + PROGRESS_GAP
            && (is_syncing || self.has_acked_history())
            && !self.follows_zookeeper()
        {
            self.acked_at = now;
            self.send(ToLeader::Ack(Zxid::ZERO), member);
        }
    }

    fn introduce_itself(&mut self, member: &mut Member) {
        let info = ToLeader::Info {
            id: member.id(),
            observer: self.is_observer,
            accepted: member.history.accepted_epoch(),
            membership_version: member.memberships.current().version,
            claim: &Introduction::encode(&member.claim(), member),
        };
        self.send(info, member);
        self.stage = Stage::AwaitingEpoch;
    }

    fn check_link(&self, wait: Wait, member: &mut Member) -> Result<(), Leave> {
        let (settings, silence) = (&member.settings, self.link.silence(member.now.elapsed));
        if member.links.get(self.link.conn()).has_ended() {
            return Err(Leave::because("the link to its leader has closed"));
        }
        // It answers no ping meanwhile, so its clients must move before their sessions expire.
        if wait == Wait::ForDisk && self.is_serving() && silence > settings.tick {
            return Err(Leave::because(
                "its disk has held up its link for a whole tick",
            ));
        }
        let (limit, key) = match self.stage {
            Stage::AwaitingCommits | Stage::Serving => (settings.sync_limit, "syncLimit"),
            // A leader that is established pings twice a tick.
            Stage::AwaitingProof => (
                settings.tick,
                "tickTime, and only an established one may repair it",
            ),
            _ => (settings.init_limit, "initLimit"),
        };
        if silence <= limit {
            return Ok(());
        }
        member.candidacy.note_silence();
        Err(Leave::because(format!(
            "it has had nothing from its leader within {key}"
        )))
    }

    fn has_acked_history(&self) -> bool {
        matches!(
            self.stage,
            Stage::AwaitingUpToDate | Stage::AwaitingCommits | Stage::Serving
        )
    }

    /// The first packet after ACKEPOCH must be the ACK of NEWLEADER. And a ringkeeper counts later acks
    /// under the membership that NEWLEADER named, so that must be in force here first.
    fn may_ack_txns(&self, member: &Member) -> bool {
        let awaits_membership = matches!(self.stage, Stage::AwaitingUpToDate)
            && member.memberships.next().is_some()
            && !self.follows_zookeeper();
        self.has_acked_history() && !awaits_membership && member.store.is_idle()
    }

    /// Takes in packets for as long as it can.
    fn read(
        &mut self,
        input: &mut Reader<'_>,
        applied: Zxid,
        member: &mut Member,
    ) -> Result<Wait, Leave> {
        loop {
            let undurable_max = member.settings.learner_queue_bytes_max / 4 * 3;
            if !self.resume(applied, member)? || member.txns.undurable_bytes() > undurable_max {
                return Ok(Wait::ForDisk);
            }
            let bytes_max = member.settings.packet_bytes_max;
            let step = if let Stage::ReadingSnapshot(..) = self.stage {
                self.read_snapshot(input, bytes_max)
            } else {
                let mut rest = *input;
                match ToLearner::decode(&mut rest, bytes_max) {
                    Ok(packet) => {
                        self.hear(packet, member)?;
                        *input = rest;
                        Ok(())
                    }
                    Err(error) => Err(error),
                }
            };
            match step {
                Ok(()) => {}
                Err(DecodeError::Truncated) => return Ok(Wait::ForLeader),
                Err(error) => {
                    return Err(Leave::because(format!(
                        "of what its leader sent, {error}; all members need the same jute.maxbuffer"
                    )));
                }
            }
        }
    }

    /// Takes the whole records of a SNAP from `input`. It is `Truncated` until the last has come.
    fn read_snapshot(&mut self, input: &mut Reader<'_>, record_bytes_max: usize) -> Decoded<()> {
        let Stage::ReadingSnapshot(decoder, _) = &mut self.stage else {
            unreachable!("the caller has checked the stage")
        };
        *input = Reader::new(decoder.feed(input.rest())?);
        if !decoder.is_complete() {
            return Err(match input.rest().len() > record_bytes_max {
                true => DecodeError::Invalid("length"),
                false => DecodeError::Truncated,
            });
        }
        let mut rest = *input;
        if rest.take(SNAP_SIGNATURE.len())? != SNAP_SIGNATURE {
            return Err(DecodeError::Invalid("signature"));
        }
        *input = rest;
        if let Stage::ReadingSnapshot(decoder, zxid) =
            std::mem::replace(&mut self.stage, Stage::CatchingUp)
        {
            let state = decoder
                .finish(zxid)
                .map_err(|_| DecodeError::Invalid("root"))?;
            self.receiver.begin_snap(state);
        }
        Ok(())
    }

    /// Takes the steps that were waiting for the disk. Returns whether packets may be read.
    #[inline]
    fn resume(&mut self, applied: Zxid, member: &mut Member) -> Result<bool, Leave> {
        self.is_saving_announcement &= !member.store.is_idle();
        if self.is_saving_announcement {
            return Ok(false);
        }
        let (epoch, leader) = (member.history.accepted_epoch(), self.plan.leader());
        self.stage = match self.stage {
            Stage::SavingAcceptedEpoch { .. }
            | Stage::Truncating
            | Stage::SavingHistory
            | Stage::SavingCurrentEpoch
                if !member.is_all_durable() =>
            {
                return Ok(false);
            }
            Stage::SavingAcceptedEpoch { current } => {
                let last = self.plan.last_to_report(member);
                self.send(ToLeader::AckEpoch { last, current }, member);
                Stage::AwaitingSync
            }
            Stage::Truncating if member.history.needs_snap_in(epoch) => {
                return Err(Leave::because(
                    "its log cannot be cut where the leader asks, so it will ask for a SNAP",
                ));
            }
            Stage::Truncating => Stage::CatchingUp,
            Stage::AwaitingProof if self.is_leader_established => {
                self.stage = Stage::SavingHistory;
                return self.resume(applied, member);
            }
            Stage::SavingHistory => {
                if member
                    .history
                    .doubt()
                    .is_some_and(|doubt| doubt != Doubt::Empty)
                {
                    tracing::info!("repaired from leader {leader}");
                }
                member.history.confirm_addresses(&member.memberships);
                member.confirm_history();
                self.plan.note_synced();
                self.stage = Stage::SavingCurrentEpoch;
                return Ok(false);
            }
            Stage::SavingCurrentEpoch => {
                self.send(ToLeader::Ack(Zxid::new(epoch, 0)), member);
                Stage::AwaitingUpToDate
            }
            Stage::AwaitingCommits if applied <= member.txns.committed() => {
                let method = self.method;
                let through = (self.link.master())
                    .map_or(String::new(), |id| format!(", through member {id}"));
                tracing::info!(
                    "synced with leader {leader} by {method}, in epoch {}{through}",
                    epoch.0
                );
                let port = member.memberships.ensemble().observer_master_port;
                if port.is_some() && !self.is_observer {
                    let master = Master::new(self.link.conn(), self.plan.leader_claim(), member);
                    self.router.master = Some(master.into());
                }
                member.outbox.raise(Event::Serving);
                Stage::Serving
            }
            _ => return Ok(true),
        };
        Ok(true)
    }

    #[inline]
    fn hear(&mut self, packet: ToLearner<'_>, member: &mut Member) -> Result<(), Leave> {
        let has_history = self.has_acked_history();
        let takes_txns =
            has_history || matches!(self.stage, Stage::CatchingUp | Stage::AwaitingProof);
        let is_before_sync = matches!(self.stage, Stage::AwaitingSync);
        match (&self.stage, packet) {
            (_, ToLearner::Proposal(_, txn)) if takes_txns => _ = self.propose(txn, member)?,
            (_, ToLearner::Commit { zxid, leader }) if takes_txns => {
                self.commit(zxid, leader, member)?
            }
            (_, ToLearner::Inform { txn, leader, .. }) if takes_txns => {
                let zxid = self.propose(txn, member)?;
                self.commit(zxid, leader, member)?;
            }
            (Stage::AwaitingEpoch, ToLearner::LeaderInfo(epoch, introduction)) => {
                self.accept_epoch(epoch, introduction, member)?
            }
            (_, ToLearner::Claim(bytes)) if takes_txns || is_before_sync => {
                self.plan.hear_announcement(bytes, is_before_sync, member)?;
                self.is_saving_announcement = true;
                if let Some(master) = self.as_master() {
                    master.note_announcement(member);
                }
            }
            (_, ToLearner::StandAside) => member.candidacy.note_handover(),
            (Stage::AwaitingSync, ToLearner::Snap(zxid)) => {
                self.stage = Stage::ReadingSnapshot(Box::new(Decoder::fuzzy()), zxid);
                self.method = "SNAP";
            }
            (Stage::AwaitingSync, ToLearner::Diff(_)) => self.begin_sync(None, member),
            (Stage::AwaitingSync, ToLearner::Trunc(zxid)) => self.begin_sync(Some(zxid), member),
            (Stage::CatchingUp, ToLearner::NewLeader { epoch, membership })
                if epoch == member.history.accepted_epoch() =>
            {
                self.hear_new_leader(membership, member)?
            }
            (Stage::AwaitingUpToDate, ToLearner::UpToDate) => self.hear_up_to_date(member)?,
            (_, ToLearner::Ping(zxid)) if has_history => self.hear_ping(zxid, member),
            (_, ToLearner::Ping(_)) => self.is_leader_established = true,
            (Stage::Serving, _) => self.router.route(packet, member)?,
            _ => return Err(out_of_order()),
        }
        Ok(())
    }

    fn accept_epoch(
        &mut self,
        epoch: Epoch,
        introduction: &[u8],
        member: &mut Member,
    ) -> Result<(), Leave> {
        let accepted = member.history.accepted_epoch();
        if epoch < accepted || epoch > Epoch::MAX {
            return Err(Leave::because(format!(
                "its leader offers epoch {}, and it has accepted {}",
                epoch.0, accepted.0
            )));
        }
        self.plan.judge_leader(epoch, introduction, member)?;
        let is_new = epoch > accepted;
        if is_new {
            member.save_accepted_epoch(epoch);
        }
        let promises = is_new && self.plan.may_promise();
        let current = promises.then(|| self.plan.epoch_to_report(member));
        self.stage = Stage::SavingAcceptedEpoch { current };
        Ok(())
    }

    /// Begins a DIFF, or a TRUNC to `cut`.
    fn begin_sync(&mut self, cut: Option<Zxid>, member: &mut Member) {
        let (epoch, last) = (member.history.accepted_epoch(), member.txns.last());
        self.stage = Stage::CatchingUp;
        self.method = if cut.is_some() { "TRUNC" } else { "DIFF" };
        match cut {
            // The leader takes this member for empty, and has sent its whole history as txns.
            _ if self.plan.wants_snap() => self.receiver.begin_snap(State::default()),
            // This leader's own txns stay: it will send them again, and may have counted our acks.
            Some(cut) if cut < last && last.epoch() != epoch => {
                // If the tree gets to the cut by itself, clients that are held miss nothing.
                member.txns.commit(cut);
                member.change_store(Effect::Rewrite(Rewrite::Truncate(cut)));
                self.stage = Stage::Truncating;
            }
            _ => member
                .txns
                .set_committed(cut.map_or(last, |cut| cut.min(last))),
        }
    }

    #[inline]
    fn propose(&mut self, txn: &[u8], member: &mut Member) -> Result<Zxid, Leave> {
        let zxid = self.receiver.propose(txn, member)?;
        self.is_leader_established |= zxid.epoch() == member.history.accepted_epoch();
        Ok(zxid)
    }

    /// The commit of a reconfig names the `leader` of the new membership.
    #[inline]
    fn commit(
        &mut self,
        zxid: Zxid,
        leader: Option<ServerId>,
        member: &mut Member,
    ) -> Result<(), Leave> {
        self.receiver.commit(zxid, member)?;
        match leader {
            Some(leader) if !self.receiver.has_pending_snap() => {
                if let Some(master) = self.as_master() {
                    master.inform(Some(leader), member);
                }
                self.activate(zxid, leader, member)
            }
            _ => Ok(()),
        }
    }

    fn hear_new_leader(&mut self, list: &[u8], member: &mut Member) -> Result<(), Leave> {
        self.receiver.end_sync(&mut self.plan, member)?;
        self.leaders_list = Membership::parse(list).ok();
        if let Some(list) = &self.leaders_list {
            member.history.expect_governing(list, &member.memberships);
            member.expect_membership(list.clone());
            // An established ringkeeper names only a committed membership. A newcomer's acks may count
            // under that one alone, so it must be in force before the first.
            if self.is_leader_established && !self.follows_zookeeper() {
                member.activate(list.clone());
            }
        }
        self.stage = match self.plan.may_promise() {
            true => Stage::SavingHistory,
            false => Stage::AwaitingProof,
        };
        Ok(())
    }

    fn hear_up_to_date(&mut self, member: &mut Member) -> Result<(), Leave> {
        let (now, epoch) = (member.now.elapsed, member.history.current_epoch());
        let start = Zxid::new(epoch, 0);
        self.send(ToLeader::Ack(start), member);
        member.ballot.name_epoch(epoch);
        self.stage = Stage::AwaitingCommits;
        // Once the hold time is over no client is left, and the leader hears of each new one as it comes.
        let hold_time = member.settings.hold_time;
        if member.contact.last().is_none_or(|at| at + hold_time <= now) {
            member.contact.record(now);
        }
        // A later reconfig may have taken its place as the pending one.
        if let Some(list) = self
            .leaders_list
            .clone()
            .filter(|_| !self.follows_zookeeper())
        {
            member.activate(list);
        }
        // A Java leader also names in NEWLEADER a reconfig that is still open.
        self.activate(
            start.max(member.txns.committed()),
            self.plan.leader(),
            member,
        )?;
        member.record_lists(self.leaders_list.as_ref());
        Ok(())
    }

    /// Puts the pending membership in force if the txns through `committed` include it.
    fn activate(
        &self,
        committed: Zxid,
        leader: ServerId,
        member: &mut Member,
    ) -> Result<(), Leave> {
        if let Some(next) = member
            .memberships
            .next()
            .filter(|it| it.version <= committed)
        {
            member.activate(next.clone());
        }
        if leader != self.plan.leader()
            || member.memberships.lists_me_as_observer() != self.is_observer
        {
            return Err(Leave::to(leader));
        }
        Ok(())
    }

    fn hear_ping(&mut self, zxid: Zxid, member: &mut Member) {
        if let Some(master) = self.as_master() {
            master.note_ping(zxid, member);
        }
        self.pings.hear(&self.link, member);
        if zxid != Zxid::ZERO {
            // With ZooKeeper on the way, a report waits at the observer master for the leader's next ping.
            let is_relayed_late = self.link.master().is_some() && self.follows_zookeeper();
            self.pings.note_receipt(is_relayed_late, member);
        }
    }
}

fn out_of_order() -> Leave {
    Leave::because("its leader sent a packet out of order")
}
