//! What learners send their leader, for themselves and for the observers behind them.

use super::Leader;
use crate::id::{ConnId, ServerId, SessionId, Zxid};
use crate::limits::LIGHT_WRITE_BYTES;
use crate::wire::codes::op;
use crate::wire::quorum::{self, Presence, ToLeader, ToLearner};
use crate::zab::member::Member;
use crate::zab::messages::{Event, LearnerRequest, RequestKind};
use crate::zab::peer::vetting::{self, Applicant};
use crate::zab::peer::{self, Fault, PeerRequest, Pings, RelayedObserver, Stage};

impl Leader {
    pub(super) fn read(&mut self, at: usize, member: &mut Member) -> Result<(), Fault> {
        peer::read_packets(self.peers[at].conn(), member, |packet, member| {
            self.hear(at, packet, member)
        })
    }

    #[inline]
    fn hear(&mut self, at: usize, packet: ToLeader<'_>, member: &mut Member) -> Result<(), Fault> {
        let peer = &mut self.peers[at];
        peer.note_heard(member.now.elapsed);
        let (has_history, via) = (
            peer.stage() >= Stage::Syncing,
            peer.relayed_mut().via.take(),
        );
        let epoch_start = Zxid::new(member.history.current_epoch(), 0);
        match (peer.stage(), packet) {
            (Stage::Connected, _) if let Some(applicant) = Applicant::of(packet) => {
                let id = applicant.id;
                let registration = vetting::vet(
                    applicant,
                    self.is_serving(),
                    self.rounds.sent(),
                    &self.peers,
                    member,
                )?;
                self.peers[at].register(registration);
                self.has_arrivals = true;
                self.peers
                    .iter_mut()
                    .for_each(|it| it.dismiss_observer(id, member));
            }
            (Stage::Told, ToLeader::AckEpoch { last, current }) => self
                .establishment
                .hear_epoch_ack(peer, last, current, member)?,
            (_, ToLeader::Ack(zxid)) if has_history && zxid == epoch_start => {
                let was_syncing = peer.stage() == Stage::Syncing;
                peer.note_history_ack()?;
                if was_syncing {
                    self.peers.report_catching_up(at, member);
                }
            }
            // ZooKeeper 3.8.0 may acknowledge proposals before it does NEWLEADER.
            (_, ToLeader::Ack(zxid)) if has_history && zxid <= member.txns.last() => {
                peer.note_ack(zxid)
            }
            (Stage::Serving, ToLeader::Ping(report)) => {
                let has_current_password = peer
                    .sender(via)
                    .is_some_and(|it| self.passwords.is_done_by(it));
                peer.note_ping_answer(via);
                for (session, timeout) in quorum::touches(report) {
                    member.outbox.raise(Event::Touched {
                        session,
                        timeout,
                        has_current_password,
                    });
                }
            }
            (Stage::Serving, ToLeader::Revalidate { session, timeout }) => {
                let round = self.rounds.want_next();
                peer.requests_mut().push(
                    via,
                    PeerRequest::Revalidate {
                        round,
                        session,
                        timeout,
                    },
                );
            }
            #[cfg(test)]
            (Stage::Serving, ToLeader::Request(request))
                if request.op == op::SYNC && member.settings.imitates_zookeeper =>
            {
                let round = Default::default();
                peer.requests_mut().push(via, PeerRequest::Sync { round });
            }
            (Stage::Serving, ToLeader::Request(request)) if request.op == op::SYNC => {
                let round = self.rounds.want_next();
                peer.requests_mut().push(via, PeerRequest::Sync { round });
            }
            (Stage::Serving, ToLeader::Request(request)) => {
                peer.requests_mut().push(via, PeerRequest::write(request))
            }
            (Stage::Serving, ToLeader::Via(link)) => peer.relayed_mut().via = Some(link),
            (
                Stage::Serving,
                ToLeader::Observer {
                    link,
                    presence: Presence::Gone,
                    ..
                },
            ) => peer.forget_observer(link, member),
            (
                Stage::Serving,
                ToLeader::Observer {
                    link,
                    id,
                    is_zookeeper,
                    presence,
                },
            ) => {
                let pings = (presence == Presence::Synced).then(Pings::default);
                self.admit_observer(
                    at,
                    link,
                    RelayedObserver {
                        id,
                        is_zookeeper,
                        pings,
                    },
                    member,
                )?
            }
            (Stage::Serving, ToLeader::AskToLead) => {
                let successor = peer.id();
                self.hand_over_to(successor, member)
            }
            (stage, _) => {
                return Err(format!(
                    "it sent a packet that has no place at stage {stage:?}"
                ));
            }
        }
        Ok(())
    }

    /// An observer serves only once this has ended its other ways here, so that nothing which it sent
    /// before can follow what it sends now.
    fn admit_observer(
        &mut self,
        at: usize,
        link: ConnId,
        observer: RelayedObserver,
        member: &mut Member,
    ) -> Result<(), Fault> {
        let (id, is_synced) = (observer.id, observer.pings.is_some());
        self.peers[at].forget_observer(link, member);
        if id == member.id() || self.peers.has_follower(id, Stage::Registered) {
            self.peers[at].send(
                ToLearner::Admit {
                    link,
                    is_admitted: false,
                },
                member,
            );
            return Ok(());
        }
        self.peers
            .iter_mut()
            .for_each(|it| it.dismiss_observer(id, member));
        self.peers[at].add_observer(link, observer)?;
        self.has_arrivals = true;
        if is_synced {
            self.naming
                .review(self.rounds.sent(), &mut self.peers, member);
            self.peers[at].send(
                ToLearner::Admit {
                    link,
                    is_admitted: true,
                },
                member,
            );
        }
        Ok(())
    }

    /// Closes the links of learners that have come again, directly or through an observer master.
    pub(super) fn close_superseded(&mut self, member: &mut Member) {
        loop {
            let is_relayed = |id| self.peers.iter().any(|it| it.relays(id));
            let moved = || (self.peers).position(|it| it.is_observer() && is_relayed(it.id()));
            match self.peers.superseded().or_else(moved) {
                Some(at) => self.peers.close(at, "it has connected again", member),
                None => break,
            }
        }
    }

    /// The next thing that a learner has asked for. Learners take turns, and a request that must wait
    /// holds back those behind it on its link.
    pub fn next_request(
        &mut self,
        is_held_back: impl Fn(ServerId) -> bool,
        member: &mut Member,
    ) -> Option<LearnerRequest> {
        let mut idle = 0;
        while idle < self.peers.count() {
            let at = self.peers.next_turn();
            let is_confirmed = |round| round <= self.rounds.confirmed(&self.peers, member);
            let requests = self.peers[at].requests();
            let (via, front) = requests.front().map(|(via, it)| (*via, it)).unzip();
            let sender = via.and_then(|via| self.peers[at].sender(via));
            let is_ready = match front {
                Some(_) if sender.is_some_and(|it| is_held_back(it.id)) => false,
                Some(PeerRequest::Write(_)) => {
                    self.has_room(member)
                        && (requests.bytes() <= LIGHT_WRITE_BYTES || self.has_room_to_spare(member))
                }
                Some(&PeerRequest::Sync { round }) => is_confirmed(round),
                Some(&PeerRequest::Revalidate { round, .. }) => {
                    is_confirmed(round) && self.has_room(member)
                }
                None => false,
            };
            if !is_ready {
                idle += 1;
                continue;
            }
            idle = 0;
            let peer = &mut self.peers[at];
            let kind = match peer.requests_mut().pop().expect("it is ready") {
                PeerRequest::Write(request) => RequestKind::Write(request),
                PeerRequest::Revalidate {
                    session, timeout, ..
                } => RequestKind::Resume {
                    link: peer.conn(),
                    session,
                    timeout,
                },
                PeerRequest::Sync { .. } => {
                    peer.answer(ToLearner::Sync, member);
                    continue;
                }
            };
            match (sender, kind) {
                (Some(it), kind) => {
                    return Some(LearnerRequest {
                        learner: it.id,
                        is_zookeeper: it.is_zookeeper,
                        kind,
                    });
                }
                // Its observer has gone, but its master counts the answers.
                (None, RequestKind::Resume { session, .. }) => peer.answer(
                    ToLearner::Revalidated {
                        session,
                        valid: false,
                    },
                    member,
                ),
                (None, RequestKind::Write(_)) => {}
            }
        }
        None
    }

    /// The answer follows the commits in flight. Otherwise an observer could take a txn of the last
    /// connection for the result of a new request with the same cxid.
    pub fn revalidated(
        &mut self,
        conn: ConnId,
        session: SessionId,
        valid: bool,
        member: &mut Member,
    ) {
        if let Some(peer) = self.peers.find(conn) {
            peer.answer(ToLearner::Revalidated { session, valid }, member);
        }
    }
}
