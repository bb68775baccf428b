//! The leader: its links to learners, and what it hears on them.
//!
//! `establish` wins an epoch and brings each learner up to date. `broadcast` commits txns and
//! confirms syncs. `yielding` gives up the lead. A standalone server is a leader whose quorum is itself.

mod broadcast;
mod census;
mod establish;
mod lineage;
mod passwords;
mod peer;
mod yielding;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use bytes::{Buf, Bytes};

use self::peer::{Ask, Peer, Stage};
use self::yielding::Yielding;
use super::member::Member;
use super::{Event, Leave};
use crate::id::{ConnId, Epoch, ServerId, Zxid};
use crate::limits::LEARNER_QUEUE_BYTES_MAX;
use crate::state::State;
use crate::store::maintenance::Request;
use crate::time::warn_throttled;
use crate::transport::Port;
use crate::wire::codes::op;
use crate::wire::jute::{DecodeError, Reader};
use crate::wire::quorum::{self, Forwarded, ToLeader, ToLearner};

const FORK_TICKS: u32 = 2;

pub struct Leader {
    phase: Phase,
    /// By when a quorum must have synced.
    deadline: Duration,
    /// Until then it waits for members of an earlier list, with whom its history need not fork.
    fork_at: Duration,
    /// A voter has come with a newer history.
    is_outdated: bool,
    /// How much of its history its ensemble can have, if it was restored or has run alone.
    reach: Zxid,
    /// The last round of pings before its history had an id.
    named_in_round: u64,
    /// The last round of pings before the passwords changed, and when they did.
    passwords_round: u64,
    passwords_since: Duration,
    peers: Vec<Peer>,
    /// Those that accepted this epoch for the first time, with a history no newer than ours,
    /// and whether each is an observer.
    promised: BTreeSet<(ServerId, bool)>,
    /// The last zxid handed out, or the start of the epoch.
    numbered: Zxid,
    initial_counter: u32,
    /// How far this member counts as a copy.
    own_ack: Zxid,
    /// A txn that its own log must make durable, and since when.
    owes: (Zxid, Duration),
    /// While its disk holds up proposals: how far the log is durable, and since when.
    progress: (Zxid, Duration),
    yielding: Option<Yielding>,
    /// Rounds of pings: the last sent, and the last that a sync is waiting for.
    round_sent: u64,
    round_wanted: u64,
    ping_at: Duration,
    /// A round that is not confirmed yet, and when it was sent.
    probe: Option<(u64, Duration)>,
    /// What this member's own clients wait for, each with the round that must confirm it.
    local_syncs: VecDeque<(u64, Event)>,
    /// Which learner's request is looked at first, so that none starves the others.
    turn: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// Until a quorum has said which epochs it has accepted.
    Discovering,
    SavingAcceptedEpoch,
    /// Until a quorum has accepted the new epoch.
    AwaitingPromises,
    SavingCurrentEpoch,
    /// Until a quorum holds this leader's history.
    Syncing,
    Serving,
}

/// Why a learner's link is closed.
type Fault = String;

impl Leader {
    pub fn new(member: &mut Member, initial_counter: u32) -> Leader {
        // Whatever is in a leader's log is part of the history that it starts from.
        member.journal.committed = member.journal.last;
        Leader {
            phase: Phase::Discovering,
            deadline: member.now.elapsed + member.ensemble.init_limit,
            fork_at: member.now.elapsed + FORK_TICKS * member.tick,
            is_outdated: false,
            reach: member.alone_since().unwrap_or(member.claim().reach),
            named_in_round: 0,
            passwords_round: 0,
            passwords_since: member.now.elapsed,
            peers: Vec::new(),
            promised: BTreeSet::new(),
            numbered: member.journal.last,
            initial_counter,
            own_ack: member.journal.durable,
            owes: (Zxid::ZERO, member.now.elapsed),
            progress: (Zxid::ZERO, member.now.elapsed),
            yielding: None,
            round_sent: 0,
            round_wanted: 0,
            ping_at: Duration::ZERO,
            probe: None,
            local_syncs: VecDeque::new(),
            turn: 0,
        }
    }

    /// It has no one to agree an epoch with, and goes on in the one that it stored.
    pub fn standalone(member: &mut Member) -> Leader {
        let numbered = member
            .journal
            .last
            .max(Zxid::new(member.hard.current_epoch, 0));
        member.events.push_back(Event::Serving);
        Leader {
            phase: Phase::Serving,
            numbered,
            ..Leader::new(member, 0)
        }
    }

    pub fn is_serving(&self) -> bool {
        self.phase == Phase::Serving
    }

    /// Reads every link, and commits what can be.
    pub fn advance(&mut self, member: &mut Member) -> Result<(), Leave> {
        for conn in member.links.on(Port::Quorum) {
            if self.peers.iter().all(|peer| peer.conn != conn) {
                member.links.get(conn).is_paused = false;
                self.peers.push(Peer::new(conn, member.now.elapsed));
            }
        }
        let mut at = 0;
        while at < self.peers.len() {
            match self
                .read(at, member)
                .and_then(|()| self.check_health(at, member))
            {
                Ok(()) => at += 1,
                Err(fault) => self.drop_peer(at, &fault, member),
            }
        }
        // Of two links from one learner, the older is dead or soon will be.
        while let Some(at) = (0..self.peers.len()).find(|&at| self.is_superseded(at)) {
            self.drop_peer(at, "it has connected again", member);
        }
        if self.is_serving() {
            self.commit(member)
        } else {
            Ok(())
        }
    }

    /// Sends what is new. `state` has applied all that is committed.
    pub fn flush(&mut self, state: &State, member: &mut Member) -> Result<(), Leave> {
        self.broadcast(member);
        self.establish(state, member)?;
        if !self.is_serving() {
            return match member.now.elapsed < self.deadline {
                true => Ok(()),
                false => Err(Leave::because("no quorum synced with it within initLimit")),
            };
        }
        if !member.is_quorum(|id| id == member.id || self.has(id, Stage::Synced)) {
            return Err(Leave::because("it has lost its quorum"));
        }
        if member.now.elapsed >= self.ping_at
            && !member.is_standalone
            && !member.hard.lineage.is_closed()
        {
            self.review_lineage(member);
        }
        self.ping(member);
        self.consider_yielding(member)
    }

    pub fn resign(&mut self, member: &mut Member) {
        for peer in self.peers.drain(..).filter(|peer| peer.feed.is_some()) {
            member
                .effects
                .push(super::Effect::Maintenance(Request::EndFeed(peer.conn)));
        }
    }

    /// The answer follows the commits in flight, or an observer could take one of the last
    /// connection's txns for the result of a new request with the same cxid.
    pub fn revalidated(
        &mut self,
        conn: ConnId,
        session: crate::id::SessionId,
        valid: bool,
        member: &mut Member,
    ) {
        if let Some(peer) = self.peers.iter_mut().find(|peer| peer.conn == conn) {
            peer.answer(ToLearner::Revalidated { session, valid }, member);
        }
    }

    /// The time up to which a learner, or else every learner, has reported the clients that it heard.
    pub fn reported_through(&self, learner: Option<ServerId>) -> Duration {
        let serving = self.peers.iter().filter(|it| it.stage == Stage::Serving);
        let asked = serving.filter(|peer| learner.is_none_or(|id| id == peer.id));
        let times = asked.map(|peer| peer.reported_through);
        times.min().unwrap_or(Duration::MAX)
    }

    fn follower(&self, id: ServerId, stage: Stage) -> Option<&Peer> {
        self.peers
            .iter()
            .find(|peer| peer.id == id && peer.stage >= stage && !peer.is_observer)
    }

    fn has(&self, id: ServerId, stage: Stage) -> bool {
        self.follower(id, stage).is_some()
    }

    pub fn is_followed_by_all_but(&self, absent: ServerId, member: &Member) -> bool {
        let mut others = member.other_voters().into_iter();
        self.is_serving() && others.all(|id| id == absent || self.has(id, Stage::Serving))
    }

    fn is_superseded(&self, at: usize) -> bool {
        let peer = &self.peers[at];
        peer.stage > Stage::Connected
            && self.peers[at + 1..]
                .iter()
                .any(|later| later.stage > Stage::Connected && later.id == peer.id)
    }

    fn read(&mut self, at: usize, member: &mut Member) -> Result<(), Fault> {
        let conn = self.peers[at].conn;
        let mut bytes = std::mem::take(&mut member.links.get(conn).input);
        let mut input = Reader::new(&bytes);
        loop {
            let mut rest = input;
            match ToLeader::decode(&mut rest, member.packet_bytes_max) {
                Ok(packet) => self.hear(at, packet, member)?,
                Err(DecodeError::Truncated) => break,
                Err(error) => {
                    return Err(format!(
                        "{error}; only members may connect to the quorum port, and all need the same jute.maxbuffer"
                    ));
                }
            }
            input = rest;
        }
        bytes.advance(bytes.len() - input.rest().len());
        member.links.get(conn).input = bytes;
        Ok(())
    }

    #[inline]
    fn hear(&mut self, at: usize, packet: ToLeader<'_>, member: &mut Member) -> Result<(), Fault> {
        let peer = &mut self.peers[at];
        peer.heard_at = member.now.elapsed;
        match (peer.stage, packet) {
            (
                Stage::Connected,
                ToLeader::Info {
                    id,
                    observer,
                    accepted,
                    membership_version,
                    claim,
                },
            ) => {
                (peer.id, peer.is_observer, peer.accepted) = (id, observer, accepted);
                if id == member.id || accepted >= Epoch::MAX {
                    return Err(
                        "its id or epoch is impossible; give each member its own myid".into(),
                    );
                }
                self.vet(at, claim, member)?;
                if membership_version > member.membership().version {
                    return Err("it knows a newer membership".into());
                }
                self.peers[at].stage = Stage::Registered;
            }
            (Stage::Told, ToLeader::AckEpoch { last, current }) => {
                (peer.stage, peer.acked) = (Stage::Promised, last);
                // Its vote may have been another's, and so have hidden this.
                if peer.claim.is_none() && self.phase < Phase::Serving && last > self.reach {
                    return Err("it has txns from after this leader's history forked".into());
                }
                if current.is_some() || self.promised.contains(&(peer.id, peer.is_observer)) {
                    peer.awaits_round = None;
                }
                if let Some(current) = current.filter(|_| self.phase == Phase::AwaitingPromises) {
                    // A newcomer that an open reconfig needs cannot stand, yet may be alone in
                    // having synced with a leader that has gone. With the same last txn it has the
                    // same history, and so vouches for nothing that this member lacks.
                    let is_newcomer = !member.membership().is_voter(peer.id);
                    let is_same = is_newcomer && last == member.journal.last;
                    if !is_same
                        && (current, last) > (member.hard.current_epoch, member.journal.last)
                    {
                        self.is_outdated |= member.is_voter(peer.id);
                        return Err("its history is newer than this leader's".into());
                    }
                    self.promised.insert((peer.id, peer.is_observer));
                }
            }
            (stage, ToLeader::Ack(zxid))
                if stage >= Stage::Syncing
                    && zxid.epoch() == member.hard.current_epoch
                    && zxid.counter() == 0 =>
            {
                if peer.feed.is_some() {
                    return Err("it acknowledged a history that it has not been sent".into());
                }
                peer.stage = peer.stage.max(Stage::Synced);
            }
            // ZooKeeper 3.8.0 may acknowledge proposals before it does NEWLEADER.
            (stage, ToLeader::Ack(zxid))
                if stage >= Stage::Syncing && zxid <= member.journal.last =>
            {
                peer.acked = peer.acked.max(zxid)
            }
            (Stage::Serving, ToLeader::Ping(touches)) => {
                // A learner closes its connections for new passwords before it answers a later ping.
                let has_current_password = peer.round_answered > self.passwords_round;
                if let Some((round, sent_at)) = peer.pings.pop_front() {
                    (peer.round_answered, peer.reported_through) = (round, sent_at);
                }
                let touched = |(session, timeout)| Event::Touched {
                    session,
                    timeout,
                    has_current_password,
                };
                member.events.extend(quorum::touches(touches).map(touched));
            }
            (Stage::Serving, ToLeader::Revalidate { session, timeout }) => {
                self.round_wanted = self.round_sent + 1;
                peer.push_ask(Ask::Revalidate(self.round_wanted, session, timeout));
            }
            #[cfg(test)]
            (Stage::Serving, ToLeader::Request(Forwarded { op: op::SYNC, .. }))
                if member.ensemble.imitates_zookeeper =>
            {
                peer.push_ask(Ask::Sync(0))
            }
            (Stage::Serving, ToLeader::Request(Forwarded { op: op::SYNC, .. })) => {
                self.round_wanted = self.round_sent + 1;
                peer.push_ask(Ask::Sync(self.round_wanted));
            }
            (
                Stage::Serving,
                ToLeader::Request(Forwarded {
                    session,
                    cxid,
                    op,
                    body,
                    identities,
                }),
            ) => {
                let mut identities = Bytes::from([body, identities].concat());
                let body = identities.split_to(body.len());
                peer.push_ask(Ask::Write(Forwarded {
                    session,
                    cxid,
                    op,
                    body,
                    identities,
                }));
            }
            (stage, _) => {
                return Err(format!(
                    "it sent a packet that has no place at stage {stage:?}"
                ));
            }
        }
        Ok(())
    }

    fn check_health(&mut self, at: usize, member: &mut Member) -> Result<(), Fault> {
        let (peer, now) = (&mut self.peers[at], member.now.elapsed);
        let link = member.links.get(peer.conn);
        if link.has_ended {
            return Err("its link has closed".into());
        }
        let queued =
            link.unsent() + peer.feed.as_ref().map_or(0, |feed| feed.held.len()) + peer.ask_bytes;
        if peer.stage == Stage::Serving && queued < LEARNER_QUEUE_BYTES_MAX / 2 {
            peer.snap_bytes = 0;
        }
        // Writes queue for as long as a SNAP is sent and then stored. A fixed bound would drop
        // every learner of a large tree, again and again.
        let queued_max = LEARNER_QUEUE_BYTES_MAX + 2 * peer.snap_bytes;
        if queued > queued_max {
            return Err(format!("over {queued_max} bytes are queued for it"));
        }
        // A learner says nothing while it takes in a history, so taking it in is its sign of life.
        if peer.stage == Stage::Syncing && std::mem::replace(&mut peer.sent, link.sent) != link.sent
        {
            peer.heard_at = now;
        }
        if peer.stage < Stage::Serving || peer.is_observer || peer.acked >= peer.owes.0 {
            peer.owes = (member.journal.last, now);
        }
        let (limit, key) = match peer.stage {
            Stage::Serving => (member.ensemble.sync_limit, "syncLimit"),
            _ => (member.ensemble.init_limit, "initLimit"),
        };
        match now - peer.heard_at.min(peer.owes.1) > limit {
            true => Err(format!("it has not answered within {key}")),
            false => Ok(()),
        }
    }

    fn drop_peer(&mut self, at: usize, fault: &str, member: &mut Member) {
        let peer = self.peers.remove(at);
        match peer.stage {
            Stage::Connected => warn_throttled!(
                member.warnings,
                member.now,
                "closing a link on the quorum port: {fault}"
            ),
            _ => tracing::warn!("dropping learner {}: {fault}", peer.id),
        }
        member.links.abort(peer.conn);
        // One that has been silent for this long has had its chance to report.
        let was_silent = member.now.elapsed - peer.heard_at > member.ensemble.sync_limit;
        if peer.stage == Stage::Serving && !was_silent {
            member.events.push_back(Event::LearnerLost(peer.id));
        }
        if peer.feed.is_some() {
            member
                .effects
                .push(super::Effect::Maintenance(Request::EndFeed(peer.conn)));
        }
    }
}
