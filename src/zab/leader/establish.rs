//! Discovery and sync, on the leader's side.
//!
//! | Step                       | Durable first                 | So that                               |
//! |----------------------------|-------------------------------|---------------------------------------|
//! | send LEADERINFO            | the accepted epoch            | no epoch gets two leaders             |
//! | send DIFF, TRUNC or SNAP   | the current epoch, the log    | this history wins the next election   |
//! | send UPTODATE, serve       | that history, on a quorum     | nothing is shown that could be lost   |

use super::peer::{Feed, Peer, Stage};
use super::{Leader, Phase};
use crate::config::Membership;
use crate::id::{ConnId, Epoch, ServerId, Zxid};
use crate::limits::{FEED_AHEAD_BYTES, LEARNER_QUEUE_BYTES_MAX};
use crate::state::State;
use crate::store::maintenance::{Part, Request};
use crate::txn;
use crate::wire::quorum::{SNAP_SIGNATURE, ToLearner};
use crate::zab::member::Member;
use crate::zab::{Effect, Event, Leave};

/// Below this a DIFF from the files is always worth trying before a SNAP.
const LOG_DIFF_BYTES_MIN: usize = 1 << 20;

impl Leader {
    pub(super) fn establish(&mut self, state: &State, member: &mut Member) -> Result<(), Leave> {
        // A restore may have raised the accepted epoch, which is then not this leader's.
        if member.is_standalone || member.restoring.is_some() {
            return Ok(());
        }
        assert_eq!(state.zxid, member.journal.committed);
        while let Some(next) = self.next_phase(state, member)? {
            self.phase = next;
        }
        let (phase, epoch) = (self.phase, member.hard.accepted_epoch);
        if phase >= Phase::Syncing {
            self.review_passwords(member);
        }
        let is_zookeeper = |peer: &Peer| peer.stage == Stage::Promised && peer.claim.is_none();
        let holds_off = self.peers.iter().any(is_zookeeper) && self.holds_off_zookeeper(member);
        let is_waited_for = self.peers.iter().any(|peer| peer.awaits_round.is_some());
        let confirmed = (is_waited_for && self.is_serving()).then(|| self.round_confirmed(member));
        let mut has_newcomer = false;
        for peer in &mut self.peers {
            match peer.stage {
                // It would refuse this epoch for ever. ZooKeeper leaves such a member out.
                Stage::Registered
                    if phase >= Phase::AwaitingPromises
                        && peer.accepted > epoch
                        && member.line_of(peer.id).is_some() =>
                {
                    member.save_epochs(peer.accepted, member.hard.current_epoch);
                    return Err(Leave::because(format!(
                        "member {} has accepted a higher epoch",
                        peer.id
                    )));
                }
                Stage::Registered if phase >= Phase::AwaitingPromises => {
                    let claim = peer.claim.as_ref().map(|_| member.introduction());
                    ToLearner::LeaderInfo(epoch, &claim.unwrap_or_default())
                        .encode(peer.output(&mut member.links));
                    peer.stage = Stage::Told;
                }
                Stage::Promised if holds_off && is_zookeeper(peer) => {}
                Stage::Promised if phase >= Phase::Syncing && peer.awaits_round <= confirmed => {
                    peer.awaits_round = None;
                    start_sync(peer, phase, state, member)
                }
                Stage::Synced if phase == Phase::Serving => {
                    ToLearner::UpToDate.encode(peer.output(&mut member.links));
                    (peer.stage, peer.heard_at) = (Stage::Serving, member.now.elapsed);
                    has_newcomer = true;
                }
                _ => {}
            }
            request_feed(peer, state, member);
        }
        if has_newcomer {
            self.review_lineage(member);
        }
        Ok(())
    }

    fn next_phase(&mut self, state: &State, member: &mut Member) -> Result<Option<Phase>, Leave> {
        if !member.is_settled() || self.phase == Phase::Serving {
            return Ok(None);
        }
        let me = member.id;
        Ok(match self.phase {
            Phase::Discovering => {
                // A crash may have come between logging a reconfig and saving its file. Under
                // a static or an edited list, the tree shows only what an earlier list was.
                let newest = member
                    .memberships()
                    .last()
                    .map(|membership| membership.version)
                    .filter(|&version| version > Zxid::ZERO && !member.is_relisted());
                if let Some(logged) = state
                    .membership()
                    .filter(|logged| newest.is_some_and(|newest| logged.version > newest))
                {
                    member.expect_membership(logged);
                }
                is_backed(self.reached(Stage::Registered), member).then(|| {
                    let known = self
                        .peers
                        .iter()
                        .filter(|peer| peer.stage == Stage::Registered)
                        .map(|peer| peer.accepted);
                    let highest = known.fold(member.highest_epoch(), Epoch::max);
                    member.save_epochs(Epoch(highest.0 + 1), member.hard.current_epoch);
                    Phase::SavingAcceptedEpoch
                })
            }
            Phase::SavingAcceptedEpoch => Some(Phase::AwaitingPromises),
            Phase::AwaitingPromises => {
                let is_backed = is_backed(self.promised.iter().copied(), member);
                (is_backed && self.settle_lineage(member)?).then(|| {
                    let epoch = member.hard.accepted_epoch;
                    // A membership from a static file gets its first version from its first leader.
                    if member
                        .memberships()
                        .all(|membership| membership.version == Zxid::ZERO)
                    {
                        let mut first = member.membership().clone();
                        first.version = Zxid::new(epoch, 0);
                        member.expect_membership(first);
                    }
                    member.expect_governing(&member.membership().clone());
                    member.confirm_history();
                    Phase::SavingCurrentEpoch
                })
            }
            Phase::SavingCurrentEpoch => Some(Phase::Syncing),
            // So that any later quorum of an earlier list has a member that knows of this one.
            Phase::Syncing
                if is_backed(self.reached(Stage::Synced), member)
                    && member.meets_old_quorums(|id| self.has(id, Stage::Synced)) =>
            {
                if let Some(next) = member.ensemble.next.clone() {
                    let successor = self.successor(&next, member);
                    member.activate(next);
                    if successor != me {
                        return Err(Leave::because("the new membership has another leader"));
                    }
                }
                tracing::info!(
                    "leading epoch {} from txn {}",
                    member.hard.current_epoch.0,
                    state.zxid
                );
                self.numbered = Zxid::new(member.hard.current_epoch, self.initial_counter);
                (self.owes.1, self.progress.1) = (member.now.elapsed, member.now.elapsed);
                member.touched.clear();
                member.take_seat(None);
                member.vote.epoch = member.hard.current_epoch.0.into();
                member.events.push_back(Event::Serving);
                Some(Phase::Serving)
            }
            Phase::Syncing | Phase::Serving => None,
        })
    }

    fn reached(&self, stage: Stage) -> impl Iterator<Item = (ServerId, bool)> + Clone {
        let peers = self.peers.iter().filter(move |peer| peer.stage >= stage);
        peers.map(|peer| (peer.id, peer.is_observer))
    }

    /// Who leads under `next`: this member if it still votes at the same address, or else the
    /// voter that has the most of its log.
    pub(super) fn successor(&self, next: &Membership, member: &Member) -> ServerId {
        let address = |membership: &Membership| {
            membership
                .members
                .get(&member.id)
                .map(|line| line.quorum.clone())
        };
        if next.is_voter(member.id) && address(next) == address(member.membership()) {
            return member.id;
        }
        let synced = next
            .voters()
            .filter_map(|id| self.follower(id, Stage::Synced));
        synced
            .max_by_key(|peer| peer.acked)
            .map_or(member.id, |peer| peer.id)
    }

    /// Passes on what the background role has read for a learner.
    pub fn fed(&mut self, conn: ConnId, part: Part, member: &mut Member) {
        let Some(peer) = self.peers.iter_mut().find(|peer| peer.conn == conn) else {
            return;
        };
        let Some(feed) = &mut peer.feed else { return };
        let out = &mut member.links.get(conn).output;
        match part {
            Part::Diff(txns) => {
                tracing::info!("sending learner {} a DIFF from the log files", peer.id);
                member.counts.diffs += 1;
                member.counts.log_diffs += 1;
                send_diff(feed.through, txn::framed(&txns.0), out);
            }
            Part::Snapshot { bytes, is_last } => {
                if !std::mem::replace(&mut feed.has_begun, true) {
                    tracing::info!("sending learner {} a SNAP of txn {}", peer.id, feed.through);
                    member.counts.snaps += 1;
                    ToLearner::Snap(feed.through).encode(out);
                }
                peer.snap_bytes += bytes.len();
                out.extend(bytes);
                feed.awaits_part = false;
                if !is_last {
                    return;
                }
                out.extend(SNAP_SIGNATURE);
            }
        }
        out.append(&mut feed.held);
        peer.feed = None;
    }
}

/// Whether this member and these learners, some of them observers, are a quorum. An observer
/// counts in an open reconfig that makes it a voter: only this sync can tell it of that.
fn is_backed(learners: impl Iterator<Item = (ServerId, bool)> + Clone, member: &Member) -> bool {
    member.memberships().enumerate().all(|(at, membership)| {
        let counts = |id, (other, is_observer): (_, bool)| other == id && (at > 0 || !is_observer);
        membership.is_quorum(|id| id == member.id || learners.clone().any(|it| counts(id, it)))
    })
}

/// Sends a learner what it lacks, NEWLEADER and the open proposals. From then on it gets all that is new.
fn start_sync(peer: &mut Peer, phase: Phase, state: &State, member: &mut Member) {
    let (theirs, ours, claim) = (peer.acked, state.zxid, member.announcement());
    let out = &mut member.links.get(peer.conn).output;
    if peer.claim.is_some() {
        ToLearner::Claim(&claim).encode(out);
    }
    // An empty learner may only be claiming to be, in order to get a SNAP.
    if let Some(missing) = member.journal.history_after(theirs)
        && (theirs != Zxid::ZERO || ours == Zxid::ZERO)
    {
        member.counts.diffs += 1;
        send_diff(ours, missing, out);
    } else if theirs > ours && ours.counter() != 0 {
        // Java cuts its log after a txn that it finds there, so this must be a real one.
        member.counts.truncs += 1;
        ToLearner::Trunc(ours).encode(out);
    } else {
        let unrequested = Some(state.freeze());
        peer.feed = Some(Feed {
            unrequested,
            through: ours,
            has_begun: false,
            awaits_part: true,
            held: Vec::new(),
        });
    }
    // A learner puts this membership in force at UPTODATE, so it must be committed by then.
    let membership = match phase {
        Phase::Serving => member.membership().text(),
        _ => member
            .memberships()
            .last()
            .map(Membership::text)
            .unwrap_or_default(),
    };
    let is_observer = peer.is_observer;
    let out = peer.output(&mut member.links);
    // A member in doubt waits for this sign of an established leader.
    if phase == Phase::Serving {
        ToLearner::Ping(Zxid::ZERO).encode(out);
    }
    ToLearner::NewLeader {
        epoch: member.hard.current_epoch,
        membership: membership.as_bytes(),
    }
    .encode(out);
    if !is_observer {
        member
            .journal
            .open()
            .for_each(|(zxid, txn)| ToLearner::Proposal(zxid, txn).encode(out));
    }
    (peer.stage, peer.heard_at) = (Stage::Syncing, member.now.elapsed);
    if peer.feed.is_none() {
        peer.acked = ours;
    }
}

fn send_diff<'a>(through: Zxid, txns: impl Iterator<Item = (Zxid, &'a [u8])>, out: &mut Vec<u8>) {
    ToLearner::Diff(through).encode(out);
    for (zxid, txn) in txns {
        ToLearner::Proposal(zxid, txn).encode(out);
        ToLearner::Commit { zxid, leader: None }.encode(out);
    }
}

/// Asks for a feed's next part, as fast as the learner takes them.
fn request_feed(peer: &mut Peer, state: &State, member: &mut Member) {
    let Some(feed) = &mut peer.feed else { return };
    if let Some(frozen) = feed
        .unrequested
        .take_if(|frozen| frozen.zxid <= member.journal.durable)
    {
        let log_bytes_max = (state.tree.data_bytes() as usize / 3)
            .clamp(LOG_DIFF_BYTES_MIN, LEARNER_QUEUE_BYTES_MAX / 4);
        let after = std::mem::replace(&mut peer.acked, feed.through);
        member.effects.push(Effect::Maintenance(Request::Feed {
            link: peer.conn,
            after,
            state: frozen,
            log_bytes_max,
        }));
    } else if !feed.awaits_part && member.links.get(peer.conn).unsent() < FEED_AHEAD_BYTES {
        feed.awaits_part = true;
        member
            .effects
            .push(Effect::Maintenance(Request::FeedMore(peer.conn)));
    }
}
