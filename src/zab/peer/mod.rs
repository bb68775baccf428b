//! One learner, as its leader or observer master sees it: how far it has come, and what it is sent.

mod feed;
mod lag;
mod liveness;
mod pings;
mod relayed;
mod requests;
pub mod vetting;

use std::collections::VecDeque;
use std::time::Duration;

use self::feed::{Feed, encode_diff};
pub use self::lag::Admission;
use self::lag::Lag;
use self::liveness::Liveness;
pub use self::pings::{Pings, Round};
use self::relayed::Relayed;
pub use self::relayed::{Attendee, RelayedObserver};
pub use self::requests::PeerRequest;
use self::requests::RequestQueue;
use crate::id::{ConnId, Epoch, ServerId, Zxid};
use crate::state::State;
use crate::store::maintenance::{Part, Request};
use crate::txn::{self, Txns};
use crate::wire::jute::{DecodeError, Reader};
use crate::wire::quorum::{ToLeader, ToLearner};
use crate::zab::claim::Claim;
use crate::zab::introduction::{Introduction, announcement};
use crate::zab::links::Links;
use crate::zab::member::Member;
use crate::zab::messages::{Effect, Event};
use crate::zab::status::LearnerStatus;
use crate::zab::txn_buffer::TxnBuffer;

/// Why a learner's link is closed.
pub type Fault = String;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Connected,
    /// It has said who it is.
    Registered,
    /// It has been told the epoch.
    Told,
    /// It has accepted the epoch, and said where its log ends.
    Promised,
    /// It is being sent the history, and after that everything new.
    Syncing,
    /// It holds the history durably. Only from here on do its acks count.
    Synced,
    Serving,
}

/// What a learner's first packet has shown.
pub struct Registration {
    pub id: ServerId,
    pub is_observer: bool,
    pub accepted: Epoch,
    /// ZooKeeper makes none.
    pub claim: Option<Claim>,
    pub is_proven: bool,
    pub state_bytes_max: usize,
    /// For a learner in doubt: a quorum must answer this round before it is sent a history, unless it
    /// promises. That shows that this leader has not been replaced.
    pub awaits_round: Option<Round>,
}

/// All of this lasts as long as the link: a learner that reconnects may have cut its log, so
/// nothing that it said before still counts.
///
/// Invariant: the stage only rises, and there is a feed only while it is `Syncing`.
pub struct Peer {
    conn: ConnId,
    stage: Stage,
    /// A placeholder while the stage is `Connected`.
    registration: Registration,
    /// The end of its log: as it reported it, and then as far as it has acknowledged.
    acked: Zxid,
    liveness: Liveness,
    lag: Lag,
    pings: Pings,
    feed: Option<Feed>,
    /// Whether its sync has needed a feed.
    is_fed: bool,
    /// How much of a SNAP it has been sent, until it has caught up.
    snap_bytes: usize,
    requests: RequestQueue,
    relayed: Relayed,
    /// Each is sent after the commit of its txn.
    answers: VecDeque<(Zxid, ToLearner<'static>)>,
}

/// What is known of it.
impl Peer {
    pub fn new(conn: ConnId, now: Duration) -> Peer {
        Peer {
            conn,
            stage: Stage::Connected,
            registration: Registration {
                id: ServerId(i64::MIN),
                is_observer: false,
                accepted: Epoch(0),
                claim: None,
                is_proven: false,
                state_bytes_max: usize::MAX,
                awaits_round: None,
            },
            acked: Zxid::ZERO,
            liveness: Liveness::new(now),
            pings: Pings::default(),
            lag: Lag::default(),
            feed: None,
            is_fed: false,
            snap_bytes: 0,
            requests: RequestQueue::default(),
            relayed: Relayed::default(),
            answers: VecDeque::new(),
        }
    }

    pub fn conn(&self) -> ConnId {
        self.conn
    }

    #[inline]
    pub fn stage(&self) -> Stage {
        self.stage
    }

    #[inline]
    pub fn id(&self) -> ServerId {
        self.registration.id
    }

    #[inline]
    pub fn is_observer(&self) -> bool {
        self.registration.is_observer
    }

    pub fn accepted_epoch(&self) -> Epoch {
        self.registration.accepted
    }

    pub fn claim(&self) -> Option<&Claim> {
        self.registration.claim.as_ref()
    }

    /// Whether it has made no claim, as ZooKeeper and releases of format 1 do not.
    pub fn is_zookeeper(&self) -> bool {
        self.claim().is_none()
    }

    pub fn is_proven(&self) -> bool {
        self.registration.is_proven
    }

    pub fn state_bytes_max(&self) -> usize {
        self.registration.state_bytes_max
    }

    /// Whether its sync needs, or has needed, a SNAP or the log files.
    pub fn is_fed(&self, state: &State, member: &Member) -> bool {
        match self.stage {
            Stage::Promised => {
                self.missing(state, &member.txns).is_none() && !self.needs_cut(state)
            }
            _ => self.is_fed,
        }
    }

    /// The same, once its sync has begun.
    pub fn has_needed_feed(&self) -> bool {
        self.is_fed
    }

    pub fn awaits_round(&self) -> Option<Round> {
        self.registration.awaits_round
    }

    #[inline]
    pub fn acked(&self) -> Zxid {
        self.acked
    }

    pub fn heard_at(&self) -> Duration {
        self.liveness.heard_at()
    }

    pub fn pings(&self) -> &Pings {
        &self.pings
    }

    pub fn requests(&self) -> &RequestQueue {
        &self.requests
    }

    pub fn requests_mut(&mut self) -> &mut RequestQueue {
        &mut self.requests
    }

    pub fn status(&self, member: &Member) -> LearnerStatus {
        let is_serving = self.stage == Stage::Serving;
        LearnerStatus {
            id: self.id(),
            is_observer: self.is_observer(),
            is_serving,
            zxid: match self.is_observer() && is_serving {
                true => member.txns.committed(),
                false => self.acked,
            },
            queued_bytes: member.links.get(self.conn).unsent(),
        }
    }

    fn advance_to(&mut self, stage: Stage) {
        assert!(stage > self.stage, "{stage:?} after {:?}", self.stage);
        self.stage = stage;
    }

    /// Where its next packet goes.
    #[inline]
    fn output<'a>(&'a mut self, links: &'a mut Links) -> &'a mut Vec<u8> {
        match &mut self.feed {
            Some(feed) => feed.held(),
            None => links.output(self.conn),
        }
    }
}

/// Discovery and sync, in the order of their steps.
impl Peer {
    pub fn register(&mut self, registration: Registration) {
        self.registration = registration;
        self.advance_to(Stage::Registered);
    }

    /// `claim` is the leader's, if it makes one.
    pub fn tell_epoch(&mut self, claim: Option<&Claim>, member: &mut Member) {
        let claim = claim.filter(|_| !self.is_zookeeper());
        let introduction = claim.map_or(Vec::new(), |it| Introduction::encode(it, member));
        ToLearner::LeaderInfo(member.history.accepted_epoch(), &introduction)
            .encode(self.output(&mut member.links));
        self.advance_to(Stage::Told);
    }

    /// Its ACKEPOCH. `has_promised` says that it has, now or on an earlier link, promised this epoch.
    pub fn note_epoch_ack(&mut self, last: Zxid, has_promised: bool) {
        self.acked = last;
        if has_promised {
            self.registration.awaits_round = None;
        }
        self.advance_to(Stage::Promised);
    }

    /// Sends it what it lacks, NEWLEADER and the open proposals. From then on it gets all that is new.
    pub fn start_sync(
        &mut self,
        claim: Option<&Claim>,
        is_established: bool,
        state: &State,
        member: &mut Member,
    ) {
        self.registration.awaits_round = None;
        if let Some(claim) = claim.filter(|_| !self.is_zookeeper()) {
            ToLearner::Claim(&announcement(claim, member)).encode(member.links.output(self.conn));
        }
        self.send_history(state, member);
        // A learner puts this membership in force at UPTODATE, so it must be committed by then.
        let membership = match is_established {
            true => member.memberships.current().text(),
            false => member.memberships.newest().text(),
        };
        let is_observer = self.is_observer();
        let out = self.output(&mut member.links);
        // A member in doubt waits for this sign of an established leader.
        if is_established {
            ToLearner::Ping(Zxid::ZERO).encode(out);
        }
        let (epoch, membership) = (member.history.current_epoch(), membership.as_bytes());
        ToLearner::NewLeader { epoch, membership }.encode(out);
        if !is_observer {
            for (zxid, txn) in member.txns.open() {
                ToLearner::Proposal(zxid, txn).encode(out);
            }
        }
        self.liveness.note_heard(member.now.elapsed);
        self.advance_to(Stage::Syncing);
    }

    /// A DIFF from memory or a TRUNC if either will do, and otherwise a feed.
    fn send_history(&mut self, state: &State, member: &mut Member) {
        let (ours, out) = (state.zxid, member.links.output(self.conn));
        if let Some(missing) = self.missing(state, &member.txns) {
            member.counts.diffs += 1;
            encode_diff(ours, missing, out);
            self.acked = ours;
        } else if self.needs_cut(state) {
            member.counts.truncs += 1;
            ToLearner::Trunc(ours).encode(out);
            self.acked = ours;
        } else {
            (self.feed, self.is_fed) = (Some(Feed::new(state)), true);
        }
    }

    /// What it lacks, if memory has that. A learner that says that it is empty may only want a SNAP.
    fn missing<'a>(
        &self,
        state: &State,
        txns: &'a TxnBuffer,
    ) -> Option<impl Iterator<Item = (Zxid, &'a [u8])> + use<'a>> {
        let may_diff = self.acked != Zxid::ZERO || state.zxid == Zxid::ZERO;
        txns.applied_after(self.acked).filter(|_| may_diff)
    }

    /// Java cuts its log after a txn that it finds there, so this must be a real one.
    fn needs_cut(&self, state: &State) -> bool {
        self.acked > state.zxid && state.zxid.counter() != 0
    }

    pub fn request_feed(&mut self, state: &State, member: &mut Member) {
        if let Some(feed) = &mut self.feed
            && let Some(through) = feed.request(self.conn, self.acked, state, member)
        {
            self.acked = through;
        }
    }

    /// Passes on what the background role has read for it.
    pub fn send_part(&mut self, part: Part, member: &mut Member) {
        let Some(feed) = &mut self.feed else { return };
        if let Part::Snapshot { bytes, .. } = &part {
            self.snap_bytes += bytes.len();
            self.lag.note_snap_part(bytes.len());
        }
        if feed.send(part, self.conn, self.registration.id, member) {
            self.feed = None;
        }
    }

    pub fn end_feed(&mut self, member: &mut Member) {
        if self.feed.take().is_some() {
            member
                .outbox
                .send(Effect::Maintenance(Request::EndFeed(self.conn)));
        }
    }

    /// Its ACK of NEWLEADER, or the one that it repeats at UPTODATE.
    pub fn note_history_ack(&mut self) -> Result<(), Fault> {
        if self.feed.is_some() {
            return Err("it acknowledged a history that it has not been sent".into());
        }
        self.stage = self.stage.max(Stage::Synced);
        Ok(())
    }

    pub fn tell_up_to_date(&mut self, member: &mut Member) {
        ToLearner::UpToDate.encode(self.output(&mut member.links));
        self.liveness.note_heard(member.now.elapsed);
        self.advance_to(Stage::Serving);
    }
}

/// Broadcast.
impl Peer {
    pub fn send_proposals(&mut self, txns: &Txns, member: &mut Member) {
        let out = self.output(&mut member.links);
        for (zxid, txn) in txn::framed(&txns.0) {
            ToLearner::Proposal(zxid, txn).encode(out);
        }
        self.lag.note_sent(member.txns.last(), txns.0.len());
    }

    /// An ACK of zxid zero only says that its disk is at work.
    #[inline]
    pub fn note_ack(&mut self, zxid: Zxid) {
        self.acked = self.acked.max(zxid);
        self.lag.note_ack(self.acked);
    }

    /// Commits the open txns up to `through`. `reconfig` is one among them, with its next leader.
    pub fn send_commits(
        &mut self,
        through: Zxid,
        reconfig: Option<(Zxid, ServerId)>,
        member: &mut Member,
    ) {
        let (is_observer, mut answers) = (self.is_observer(), std::mem::take(&mut self.answers));
        let out = self.output(&mut member.links);
        for (zxid, txn) in member.txns.open().take_while(|(zxid, _)| *zxid <= through) {
            let leader = reconfig.and_then(|(at, leader)| (at == zxid).then_some(leader));
            match is_observer {
                true => ToLearner::Inform { zxid, txn, leader }.encode(out),
                false => ToLearner::Commit { zxid, leader }.encode(out),
            }
            // Java takes syncs and commits as one sequence, in the order that it forwarded them.
            while let Some((_, answer)) = answers.pop_front_if(|(after, _)| *after <= zxid) {
                answer.encode(out);
            }
        }
        self.answers = answers;
    }

    /// Sends `answer` once all that has been proposed so far is committed.
    pub fn answer(&mut self, answer: ToLearner<'static>, member: &mut Member) {
        match member.txns.last() > member.txns.committed() {
            true => self.answers.push_back((member.txns.last(), answer)),
            false => answer.encode(self.output(&mut member.links)),
        }
    }

    /// Packets that are the same for many learners.
    #[inline]
    pub fn send_encoded(&mut self, bytes: &[u8], member: &mut Member) {
        self.output(&mut member.links).extend_from_slice(bytes);
    }

    pub fn send(&mut self, packet: ToLearner<'_>, member: &mut Member) {
        packet.encode(self.output(&mut member.links));
    }

    /// Sends `round` to it and to the observers behind it. `receipt` is the zxid for those pings that are
    /// one. Observers confirm nothing, so they are spared a round that is only for a sync.
    pub fn ping(
        &mut self,
        round: Round,
        confirmed: Round,
        is_timed: bool,
        receipt: Zxid,
        member: &mut Member,
    ) {
        let (now, out) = (member.now.elapsed, member.links.output(self.conn));
        let send = |pings: &mut Pings, is_wanted: bool| {
            let is_due = is_wanted || pings.is_receipt_due(confirmed);
            is_due.then(|| {
                if pings.send(round, confirmed, now) {
                    receipt
                } else {
                    Zxid::ZERO
                }
            })
        };
        if let Some(zxid) = send(&mut self.pings, is_timed || !self.registration.is_observer) {
            ToLearner::Ping(zxid).encode(out);
        }
        for (&link, observer) in &mut self.relayed.observers {
            if let Some(zxid) = observer.pings.as_mut().and_then(|it| send(it, is_timed)) {
                ToLearner::PingObserver { link, zxid }.encode(out);
            }
        }
    }
}

/// The observers behind it, if it is an observer master.
impl Peer {
    #[inline]
    pub fn relayed_mut(&mut self) -> &mut Relayed {
        &mut self.relayed
    }

    /// The learner itself, or the observer that `via` names. `None` if that one has gone.
    #[inline]
    pub fn sender(&self, via: Option<ConnId>) -> Option<Attendee> {
        match via {
            Some(link) => Some(self.relayed.observers.get(&link)?.attendee()),
            None => Some(Attendee {
                id: self.id(),
                is_zookeeper: self.is_zookeeper(),
                is_synced: self.stage >= Stage::Synced,
                answered: self.pings.answered(),
            }),
        }
    }

    pub fn relays(&self, id: ServerId) -> bool {
        self.relayed.link_of(id).is_some()
    }

    pub fn attendees(&self) -> impl Iterator<Item = Attendee> + Clone {
        let relayed = self
            .relayed
            .observers
            .values()
            .map(RelayedObserver::attendee);
        self.sender(None).into_iter().chain(relayed)
    }

    /// Its own pings, and those of each observer behind it that serves.
    pub fn all_pings(&self) -> impl Iterator<Item = (ServerId, &Pings)> {
        let relayed = self.relayed.observers.values();
        let relayed = relayed.filter_map(|it| Some((it.id, it.pings.as_ref()?)));
        [(self.id(), &self.pings)].into_iter().chain(relayed)
    }

    pub fn note_ping_answer(&mut self, via: Option<ConnId>) {
        let pings = match via {
            Some(link) => (self.relayed.observers.get_mut(&link)).and_then(|it| it.pings.as_mut()),
            None => Some(&mut self.pings),
        };
        if let Some(pings) = pings {
            pings.note_answer();
        }
    }

    pub fn add_observer(&mut self, link: ConnId, observer: RelayedObserver) -> Result<(), Fault> {
        self.relayed.add(link, observer)?;
        self.requests.add_observer(link);
        Ok(())
    }

    /// Nothing more that came over this link of the master's will count.
    pub fn forget_observer(&mut self, link: ConnId, member: &mut Member) {
        self.requests.remove_observer(link);
        let Some(RelayedObserver {
            id,
            pings: Some(pings),
            ..
        }) = self.relayed.observers.remove(&link)
        else {
            return;
        };
        // One that was silent while its master answered has had its chance to report its sessions.
        let silence = self
            .pings
            .reported_through()
            .saturating_sub(pings.unanswered_since());
        let (tick, limit) = (member.settings.tick, member.settings.sync_limit);
        // Pings are half a tick apart, at both ends of that silence.
        if silence < limit.saturating_sub(tick).max(tick) {
            member.outbox.raise(Event::LearnerLost(id));
        }
    }

    /// For an observer that has come by another way.
    pub fn dismiss_observer(&mut self, id: ServerId, member: &mut Member) {
        if let Some(link) = self.relayed.link_of(id) {
            self.dismiss_link(link, member);
        }
    }

    fn dismiss_link(&mut self, link: ConnId, member: &mut Member) {
        self.forget_observer(link, member);
        self.send(
            ToLearner::Admit {
                link,
                is_admitted: false,
            },
            member,
        );
    }
}

/// Gives `hear` each whole packet that has come on a learner's link.
#[inline]
pub fn read_packets(
    conn: ConnId,
    member: &mut Member,
    mut hear: impl FnMut(ToLeader<'_>, &mut Member) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let bytes = member.links.get_mut(conn).take_input();
    let mut input = Reader::new(&bytes);
    loop {
        let mut rest = input;
        match ToLeader::decode(&mut rest, member.settings.packet_bytes_max) {
            Ok(packet) => hear(packet, member)?,
            Err(DecodeError::Truncated) => break,
            Err(error) => {
                return Err(format!(
                    "{error}; only members may connect to the quorum port, and all need the same jute.maxbuffer"
                ));
            }
        }
        input = rest;
    }
    let unread = input.rest().len();
    member.links.get_mut(conn).return_input(bytes, unread);
    Ok(())
}

/// Its link.
impl Peer {
    #[inline]
    pub fn note_heard(&mut self, now: Duration) {
        self.liveness.note_heard(now);
    }

    /// Returns which writes it can keep up with.
    pub fn check_health(&mut self, member: &mut Member) -> Result<Admission, Fault> {
        let usual_max = member.settings.learner_queue_bytes_max;
        while let Some(link) = self.requests.observer_over(usual_max) {
            tracing::warn!(
                "dropping an observer of member {}: over {usual_max} bytes of its requests are queued",
                self.id()
            );
            self.dismiss_link(link, member);
        }
        let (link, now) = (member.links.get(self.conn), member.now.elapsed);
        if link.has_ended() {
            return Err("its link has closed".into());
        }
        let is_serving = self.stage == Stage::Serving;
        let held = self.feed.as_ref().map_or(0, Feed::held_bytes);
        let queued = link.unsent() + held + self.requests.own_bytes();
        if is_serving && queued < usual_max / 4 {
            self.snap_bytes = 0;
            if self.is_observer() {
                self.lag.end_allowance();
            }
        }
        // Writes queue for as long as a SNAP is sent and then stored. A fixed bound would drop
        // every learner of a large tree, again and again.
        let own_max = usual_max + 2 * self.snap_bytes;
        if queued > own_max {
            return Err(format!("over {own_max} bytes are queued for it"));
        }
        let has_taken_more = self.liveness.note_bytes_taken(link.sent());
        if has_taken_more && self.stage == Stage::Syncing {
            self.liveness.note_heard(now);
        }
        let is_silent_by_right = self.stage == Stage::Syncing || self.is_observer();
        if (has_taken_more && is_silent_by_right)
            || self.feed.as_ref().is_some_and(Feed::awaits_part)
        {
            self.lag.note_progress();
        }
        let acked = (is_serving && !self.is_observer()).then_some(self.acked);
        self.liveness.renew_debt(acked, member.txns.last(), now);
        let (limit, key) = match is_serving {
            true => (member.settings.sync_limit, "syncLimit"),
            false => (member.settings.init_limit, "initLimit"),
        };
        match self.liveness.lateness(now) > limit {
            true => Err(format!("it has not answered within {key}")),
            false => Ok(self.lag.review(link.unsent() + held, usual_max, now)),
        }
    }

    pub fn close(mut self, fault: &str, member: &mut Member) {
        match self.stage {
            Stage::Connected => member.warnings.bad_quorum_link(fault, member.now),
            _ => tracing::warn!("dropping learner {}: {fault}", self.id()),
        }
        member.links.abort(self.conn);
        // One that has been silent for this long has had its chance to report its sessions.
        let was_silent = member.now.elapsed - self.heard_at() > member.settings.sync_limit;
        if self.stage == Stage::Serving && !was_silent {
            member.outbox.raise(Event::LearnerLost(self.id()));
        }
        // They could report only through it, and may well be alive.
        for link in Vec::from_iter(self.relayed.observers.keys().copied()) {
            self.forget_observer(link, member);
        }
        self.end_feed(member);
    }
}
