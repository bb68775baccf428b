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

mod discovery;
mod history;
mod lineage;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Buf;

use self::history::Incoming;
use super::election::Terms;
use super::member::Member;
use super::position::{Phase, Position};
use super::{Event, Leave};
use crate::config::Membership;
use crate::hard_state::{Doubt, Lineage, Passwords};
use crate::id::{ConnId, Epoch, ServerId, SessionId, Zxid};
use crate::limits::IN_FLIGHT_BYTES_MAX;
use crate::store::snapshot::Decoder;
use crate::transport::Port;
use crate::wire::jute::{DecodeError, Reader};
use crate::wire::quorum::{self, Forwarded, ToLeader, ToLearner};

pub struct Learner {
    pub leader: ServerId,
    pub is_observer: bool,
    pub follows_zookeeper: bool,
    terms: Terms,
    /// Whether it tells its leader that it has no history.
    wants_snap: bool,
    /// What its lineage and passwords become with the leader's history.
    lineage: Lineage,
    passwords: Passwords,
    /// No packet is read meanwhile, so the answer to a later ping shows that it is durable.
    is_saving_lineage: bool,
    /// From NEWLEADER.
    leaders_list: Option<Membership>,
    link: Option<ConnId>,
    stage: Stage,
    heard_at: Duration,
    /// How the sync began, for the log.
    method: &'static str,
    /// A SNAP that is not installed yet.
    incoming: Option<Box<Incoming>>,
    unacked: VecDeque<Zxid>,
    is_leader_established: bool,
    /// When the last ping came that vouched for the one before it.
    vouched_at: Option<Duration>,
    /// The leader answers syncs in order, and does not name them.
    syncs: VecDeque<ConnId>,
    /// Whether it has sent a no-op for the syncs of this pass.
    has_sent_no_op: bool,
}

enum Stage {
    Dialing {
        at: Duration,
    },
    AwaitingEpoch,
    SavingAcceptedEpoch {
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

impl Learner {
    pub fn new(terms: Terms, member: &Member) -> Learner {
        Learner {
            leader: terms.leader,
            terms,
            wants_snap: false,
            lineage: member.hard.lineage.clone(),
            passwords: member.hard.passwords,
            follows_zookeeper: false,
            has_sent_no_op: false,
            is_saving_lineage: false,
            leaders_list: None,
            is_observer: member.is_observer(),
            link: None,
            stage: Stage::Dialing { at: Duration::ZERO },
            heard_at: member.now.elapsed,
            method: "DIFF",
            incoming: None,
            unacked: VecDeque::new(),
            is_leader_established: false,
            vouched_at: None,
            syncs: VecDeque::new(),
        }
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.stage, Stage::Serving)
    }

    pub fn may_promise(&self) -> bool {
        self.terms.may_promise
    }

    pub fn describe(&self, position: &mut Position, recently: Duration) {
        position.role = if self.is_observer {
            "observing"
        } else {
            "following"
        };
        position.phase = match self.stage {
            Stage::Dialing { .. } | Stage::AwaitingEpoch | Stage::SavingAcceptedEpoch { .. } => {
                Phase::Discovery
            }
            Stage::Serving => Phase::Broadcast,
            _ => Phase::Synchronization,
        };
        (position.leader, position.is_in_touch) = (Some(self.leader), self.heard_at >= recently);
    }

    #[inline]
    pub fn send(&self, packet: ToLeader<'_>, member: &mut Member) {
        packet.encode(
            &mut member
                .links
                .get(self.link.expect("the leader has been dialed"))
                .output,
        );
    }

    /// ZooKeeper's leader answers a sync without asking anyone whether it still leads, but only after
    /// the writes before it have committed. So a no-op goes first, which takes a quorum.
    pub fn sync(&mut self, conn: ConnId, request: Forwarded<&[u8]>, member: &mut Member) {
        if self.follows_zookeeper && !std::mem::replace(&mut self.has_sent_no_op, true) {
            self.send(ToLeader::Request(Forwarded::no_op(SessionId::NONE)), member);
        }
        self.syncs.push_back(conn);
        self.send(ToLeader::Request(request), member);
    }

    pub fn advance(&mut self, applied: Zxid, member: &mut Member) -> Result<(), Leave> {
        self.has_sent_no_op = false;
        // Those who dial a learner are mistaken about who leads.
        for stray in member
            .links
            .on(Port::Quorum)
            .into_iter()
            .filter(|&conn| Some(conn) != self.link)
        {
            member.links.abort(stray);
        }
        let Some(conn) = self.connect(member)? else {
            return Ok(());
        };
        let mut bytes = std::mem::take(&mut member.links.get(conn).input);
        let mut input = Reader::new(&bytes);
        let result = self.read(&mut input, applied, member);
        let used = bytes.len() - input.rest().len();
        bytes.advance(used);
        member.log_fresh();

        let (now, link) = (member.now.elapsed, member.links.get(conn));
        (link.input, link.is_paused) = (bytes, result?);
        if used > 0 {
            self.heard_at = now;
        }
        let (limit, key) = match self.stage {
            Stage::AwaitingCommits | Stage::Serving => (member.ensemble.sync_limit, "syncLimit"),
            // A leader that is established pings twice a tick.
            Stage::AwaitingProof => (
                member.tick,
                "tickTime, and only an established one may repair it",
            ),
            _ => (member.ensemble.init_limit, "initLimit"),
        };
        if link.has_ended {
            return Err(Leave::because("the link to its leader has closed"));
        }
        // It answers no ping meanwhile, so its clients must move before their sessions expire.
        if link.is_paused && self.is_serving() && now - self.heard_at > member.tick {
            return Err(Leave::because(
                "its disk has held up its link for a whole tick",
            ));
        }
        if now - self.heard_at > limit {
            return Err(Leave::because(format!(
                "it has had nothing from its leader within {key}"
            )));
        }
        // The first packet after ACKEPOCH must be the ACK of NEWLEADER.
        if self.has_acked_history() && member.storing == 0 {
            while let Some(zxid) = self
                .unacked
                .pop_front_if(|zxid| *zxid <= member.journal.durable)
            {
                ToLeader::Ack(zxid).encode(&mut link.output);
            }
        }
        Ok(())
    }

    fn has_acked_history(&self) -> bool {
        matches!(
            self.stage,
            Stage::AwaitingUpToDate | Stage::AwaitingCommits | Stage::Serving
        )
    }

    /// Takes in packets until there are none. Returns whether it stopped for the disk instead.
    fn read(
        &mut self,
        input: &mut Reader<'_>,
        applied: Zxid,
        member: &mut Member,
    ) -> Result<bool, Leave> {
        loop {
            if !self.resume(applied, member)?
                || member.journal.undurable_bytes() > IN_FLIGHT_BYTES_MAX
            {
                return Ok(true);
            }
            let mut rest = *input;
            let step = match &mut self.stage {
                Stage::ReadingSnapshot(decoder, _) => match decoder.feed(rest.rest()) {
                    Ok(unread) => {
                        *input = Reader::new(unread);
                        rest = *input;
                        self.finish_snapshot(&mut rest, member.packet_bytes_max)
                            .map(Ok)
                    }
                    Err(error) => Err(error),
                },
                _ => ToLearner::decode(&mut rest, member.packet_bytes_max)
                    .map(|packet| self.hear(packet, member)),
            };
            match step {
                Ok(heard) => heard?,
                Err(DecodeError::Truncated) => return Ok(false),
                Err(error) => {
                    return Err(Leave::because(format!(
                        "of what its leader sent, {error}; all members need the same jute.maxbuffer"
                    )));
                }
            }
            *input = rest;
        }
    }

    /// Takes the steps that were waiting for the disk. Returns whether packets may be read.
    #[inline]
    fn resume(&mut self, applied: Zxid, member: &mut Member) -> Result<bool, Leave> {
        self.is_saving_lineage &= member.storing > 0;
        if self.is_saving_lineage {
            return Ok(false);
        }
        let epoch = member.hard.accepted_epoch;
        self.stage = match self.stage {
            Stage::SavingAcceptedEpoch { .. }
            | Stage::Truncating
            | Stage::SavingHistory
            | Stage::SavingCurrentEpoch
                if !member.is_settled() =>
            {
                return Ok(false);
            }
            Stage::SavingAcceptedEpoch { current } => {
                let last = if self.wants_snap {
                    Zxid::ZERO
                } else {
                    member.journal.last
                };
                self.send(ToLeader::AckEpoch { last, current }, member);
                Stage::AwaitingSync
            }
            Stage::Truncating if member.needs_snap_in == Some(epoch) => {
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
                if member.hard.doubt.is_some_and(|doubt| doubt != Doubt::Empty) {
                    tracing::info!("repaired from leader {}", self.leader);
                }
                member.confirm_addresses();
                member.confirm_history();
                self.terms.may_promise = true;
                self.stage = Stage::SavingCurrentEpoch;
                return Ok(false);
            }
            Stage::SavingCurrentEpoch => {
                self.send(ToLeader::Ack(Zxid::new(epoch, 0)), member);
                Stage::AwaitingUpToDate
            }
            Stage::AwaitingCommits if applied <= member.journal.committed => {
                tracing::info!(
                    "synced with leader {} by {}, in epoch {}",
                    self.leader,
                    self.method,
                    epoch.0
                );
                member.events.push_back(Event::Serving);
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
        match (&self.stage, packet) {
            (_, ToLearner::Proposal(_, txn)) if takes_txns => _ = self.propose(txn, member)?,
            (_, ToLearner::Commit { zxid, leader }) if takes_txns => {
                self.commit(zxid, leader, member)?
            }
            (_, ToLearner::Inform { txn, leader, .. }) if takes_txns => {
                let zxid = self.propose(txn, member)?;
                self.commit(zxid, leader, member)?;
            }
            (Stage::AwaitingEpoch, ToLearner::LeaderInfo(epoch, claim)) => {
                self.accept_epoch(epoch, claim, member)?
            }
            (stage, ToLearner::Claim(claim))
                if takes_txns || matches!(stage, Stage::AwaitingSync) =>
            {
                self.hear_claim(claim, member)?
            }
            (Stage::AwaitingSync, ToLearner::Snap(zxid)) => {
                (self.stage, self.method) = (
                    Stage::ReadingSnapshot(Box::new(Decoder::fuzzy()), zxid),
                    "SNAP",
                );
            }
            (Stage::AwaitingSync, ToLearner::Diff(_)) => self.start_from(None, member),
            (Stage::AwaitingSync, ToLearner::Trunc(zxid)) => self.start_from(Some(zxid), member),
            (Stage::CatchingUp, ToLearner::NewLeader { epoch, membership })
                if epoch == member.hard.accepted_epoch =>
            {
                self.install(member)?;
                self.unacked.retain(|&zxid| zxid > member.journal.committed);
                self.leaders_list = Membership::parse(membership).ok();
                if let Some(list) = &self.leaders_list {
                    member.expect_governing(list);
                    member.expect_membership(list.clone());
                }
                self.stage = match self.terms.may_promise {
                    true => Stage::SavingHistory,
                    false => Stage::AwaitingProof,
                };
            }
            (Stage::AwaitingUpToDate, ToLearner::UpToDate) => {
                let start = Zxid::new(member.hard.current_epoch, 0);
                self.send(ToLeader::Ack(start), member);
                member.vote.epoch = member.hard.current_epoch.0.into();
                self.stage = Stage::AwaitingCommits;
                // With nobody held, each session that is served from now on is itself a contact.
                let (now, hold_time) = (member.now.elapsed, member.ensemble.hold_time);
                if member.contact.is_none_or(|at| at + hold_time <= now) {
                    member.contact = Some(now);
                }
                // A Java leader also names in NEWLEADER a reconfig that is still open.
                self.activate(start.max(member.journal.committed), self.leader, member)?;
                member.take_seat(self.leaders_list.as_ref());
            }
            (_, ToLearner::Ping(zxid)) if has_history => self.answer_ping(zxid, member),
            (_, ToLearner::Ping(_)) => self.is_leader_established = true,
            (Stage::Serving, ToLearner::Revalidated { session, valid }) => member
                .events
                .push_back(Event::Revalidated { session, valid }),
            (Stage::Serving, ToLearner::Sync) => member
                .events
                .extend(self.syncs.pop_front().map(Event::Synced)),
            _ => return Err(Leave::because("its leader sent a packet out of order")),
        }
        Ok(())
    }

    fn answer_ping(&mut self, zxid: Zxid, member: &mut Member) {
        let (now, mut touches) = (member.now.elapsed, Vec::new());
        while let Some((session, timeout)) = member.touched.pop_first() {
            quorum::encode_touch(&mut touches, session, timeout);
        }
        self.send(ToLeader::Ping(&touches), member);
        // A ping may have been long on its way, so it counts for no later than it was due.
        if zxid != Zxid::ZERO
            && let Some(last) = self.vouched_at.replace(now)
        {
            member.contact = Some(now.min(last + member.tick / 2));
        }
    }
}
