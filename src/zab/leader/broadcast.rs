//! Proposals, commits and syncs, once the leader is serving.

use super::Leader;
use super::peer::{Ask, Peer, Stage};
use crate::config::Membership;
use crate::id::Zxid;
use crate::limits::IN_FLIGHT_BYTES_MAX;
use crate::wire::quorum::ToLearner;
use crate::zab::member::Member;
use crate::zab::{Event, LearnerRequest, Leave, RequestKind};
use crate::{time, txn};

impl Leader {
    /// Nothing is proposed behind a reconfig, so each txn is committed under the membership that
    /// it was proposed in, and a new leader that a reconfig names has the whole log.
    #[inline]
    pub fn has_room(&self, member: &Member) -> bool {
        let journal = &member.journal;
        self.is_serving()
            && self.numbered.next().is_some()
            && self.yielding.is_none()
            && member.storing == 0
            && member.restoring.is_none()
            && member.ensemble.next.is_none()
            && journal.unapplied_bytes().max(journal.undurable_bytes()) < IN_FLIGHT_BYTES_MAX
    }

    /// The zxid that the next txn will get. There must be room.
    pub fn next_zxid(&self) -> Zxid {
        self.numbered.next().expect("there is room")
    }

    #[inline]
    pub fn take_zxid(&mut self) -> Zxid {
        self.numbered = self.next_zxid();
        self.numbered
    }

    /// Whether enough of a proposed membership is connected for it to commit.
    pub fn could_commit(&self, next: &Membership, member: &Member) -> bool {
        next.is_quorum(|id| id == member.id || self.has(id, Stage::Synced))
    }

    pub(super) fn broadcast(&mut self, member: &mut Member) {
        let Some(txns) = member.log_fresh() else {
            return;
        };
        for peer in self
            .peers
            .iter_mut()
            .filter(|peer| peer.stage >= Stage::Syncing && !peer.is_observer)
        {
            let out = peer.output(&mut member.links);
            txn::framed(&txns.0).for_each(|(zxid, txn)| ToLearner::Proposal(zxid, txn).encode(out));
        }
    }

    pub(super) fn commit(&mut self, member: &mut Member) -> Result<(), Leave> {
        // A reconfig's file must be durable before its txn counts.
        if member.storing == 0 {
            self.own_ack = member.journal.durable;
        }
        let confirmed = self.round_confirmed(member);
        if let Some((_, sent_at)) = self.probe.take_if(|(round, _)| *round <= confirmed) {
            member.contact = Some(sent_at);
        }
        while let Some((_, event)) = self
            .local_syncs
            .pop_front_if(|(round, _)| *round <= confirmed)
        {
            member.events.push_back(event);
        }
        let mut through = self.acked_by_quorum(member.membership(), member);
        let mut activation = None;
        if let Some(next) = member
            .ensemble
            .next
            .as_ref()
            .filter(|next| next.version <= through)
        {
            if self.acked_by_quorum(next, member) >= next.version {
                activation = Some((next.clone(), self.successor(next, member)));
            } else {
                through = Zxid(next.version.0 - 1);
            }
        }
        let Some((through, _)) = member
            .journal
            .open()
            .take_while(|(zxid, _)| *zxid <= through)
            .last()
        else {
            return Ok(());
        };
        for peer in self
            .peers
            .iter_mut()
            .filter(|peer| peer.stage >= Stage::Syncing)
        {
            let (is_observer, mut answers) = (peer.is_observer, std::mem::take(&mut peer.answers));
            let out = peer.output(&mut member.links);
            for (zxid, txn) in member
                .journal
                .open()
                .take_while(|(zxid, _)| *zxid <= through)
            {
                let leader = activation
                    .as_ref()
                    .filter(|(next, _)| next.version == zxid)
                    .map(|&(_, leader)| leader);
                match is_observer {
                    true => ToLearner::Inform { zxid, txn, leader }.encode(out),
                    false => ToLearner::Commit { zxid, leader }.encode(out),
                }
                // Java takes syncs and commits as one sequence, in the order that it forwarded them.
                while let Some((_, answer)) = answers.pop_front_if(|(after, _)| *after <= zxid) {
                    answer.encode(out);
                }
            }
            peer.answers = answers;
        }
        member.journal.committed = through;
        match activation {
            Some((next, successor)) => {
                member.activate(next);
                if successor == member.id {
                    Ok(())
                } else {
                    Err(Leave::to(successor))
                }
            }
            None => Ok(()),
        }
    }

    /// The highest zxid that a quorum of `membership` has logged. Acks come in order, so each
    /// vouches for all before it.
    fn acked_by_quorum(&self, membership: &Membership, member: &Member) -> Zxid {
        let acked = |id| match id == member.id {
            true => self.own_ack,
            false => self
                .follower(id, Stage::Synced)
                .map_or(Zxid::ZERO, |peer| peer.acked),
        };
        let reached = |&zxid: &Zxid| membership.is_quorum(|id| acked(id) >= zxid);
        membership
            .voters()
            .map(acked)
            .filter(reached)
            .max()
            .unwrap_or(Zxid::ZERO)
    }

    /// Raises `event` once a quorum has shown that this member still leads.
    pub fn confirm(&mut self, event: Event) {
        self.round_wanted = self.round_sent + 1;
        self.local_syncs.push_back((self.round_wanted, event));
    }

    /// The last round of pings that a quorum has answered. Those members still followed this
    /// leader after the round began, so no other leader had committed anything by then.
    pub(super) fn round_confirmed(&self, member: &Member) -> u64 {
        let answered = |id| match id == member.id {
            true => self.round_sent,
            false => self
                .follower(id, Stage::Serving)
                .map_or(0, |peer| peer.round_answered),
        };
        let rounds = self
            .peers
            .iter()
            .map(|peer| peer.round_answered)
            .chain([self.round_sent]);
        rounds
            .filter(|&round| member.is_quorum(|id| answered(id) >= round))
            .max()
            .unwrap_or(0)
    }

    /// Syncs that arrive while a round is out share the next one.
    ///
    /// A ping carries a zxid only if it vouches for the last that did: the learner has answered
    /// that one, and so has a quorum. A learner that loses its leader holds its clients from then.
    pub(super) fn ping(&mut self, member: &mut Member) {
        let (now, confirmed) = (member.now.elapsed, self.round_confirmed(member));
        let is_wanted = self.round_wanted > self.round_sent && confirmed == self.round_sent;
        let can_vouch = |peer: &Peer| peer.round_answered.min(confirmed) >= peer.round_vouched;
        let is_new = |peer: &Peer| peer.stage == Stage::Serving && peer.vouches < 2;
        let has_newcomer = self.peers.iter().any(|it| is_new(it) && can_vouch(it));
        if !is_wanted && !has_newcomer && now < self.ping_at {
            return;
        }
        self.round_sent += 1;
        // Sessions' deadlines fall on ticks, and each needs a report from after it.
        self.ping_at = time::next_multiple(now, member.tick / 2);
        self.probe.get_or_insert((self.round_sent, now));
        for peer in self
            .peers
            .iter_mut()
            .filter(|it| it.stage == Stage::Serving)
        {
            let mut zxid = Zxid::ZERO;
            if can_vouch(peer) {
                (zxid, peer.round_vouched) = (self.numbered, self.round_sent);
                peer.vouches = peer.vouches.saturating_add(1);
            }
            peer.pings.push_back((self.round_sent, now));
            ToLearner::Ping(zxid).encode(peer.output(&mut member.links));
        }
    }

    /// Whether a sync is confirmed and waits only for another pass, as on a quorum of one.
    pub fn has_confirmed_sync(&self, member: &Member) -> bool {
        self.local_syncs
            .front()
            .is_some_and(|(round, _)| *round <= self.round_confirmed(member))
    }

    /// The next thing that a learner has asked for. A sync holds back what is behind it on its link
    /// until it is confirmed.
    pub fn next_request(&mut self, member: &mut Member) -> Option<LearnerRequest> {
        let mut idle = 0;
        while idle < self.peers.len() {
            self.turn = (self.turn + 1) % self.peers.len();
            let is_confirmed = |round| round <= self.round_confirmed(member);
            let is_ready = match self.peers[self.turn].asks.front() {
                Some(Ask::Write(_)) => self.has_room(member),
                Some(&Ask::Sync(round)) => is_confirmed(round),
                Some(&Ask::Revalidate(round, ..)) => is_confirmed(round) && self.has_room(member),
                None => false,
            };
            idle = if is_ready { 0 } else { idle + 1 };
            let peer = &mut self.peers[self.turn];
            let (learner, is_zookeeper) = (peer.id, peer.claim.is_none());
            let kind = match is_ready.then(|| peer.pop_ask()).flatten() {
                Some(Ask::Write(request)) => RequestKind::Write(request),
                Some(Ask::Revalidate(_, session, timeout)) => RequestKind::Resume {
                    link: peer.conn,
                    session,
                    timeout,
                },
                Some(Ask::Sync(_)) => {
                    peer.answer(ToLearner::Sync, member);
                    continue;
                }
                None => continue,
            };
            return Some(LearnerRequest {
                learner,
                is_zookeeper,
                kind,
            });
        }
        None
    }
}
