//! An observer master: a follower that serves observers in its leader's place.
//!
//! It brings them up to date from its own history, sends them each txn as that commits, and passes
//! their requests on. A ringkeeper leader is told whose each request is, and pings each observer. To
//! ZooKeeper's leader they are all this member's own clients.

use std::time::Duration;

use super::askers::{Asker, Askers};
use crate::hard_state::Passwords;
use crate::id::{ConnId, Epoch, ServerId, Zxid};
use crate::state::State;
use crate::store::maintenance::Part;
use crate::transport::Port;
use crate::wire::codes::op;
use crate::wire::quorum::{self, Presence, ToLeader, ToLearner};
use crate::zab::claim::Claim;
use crate::zab::member::Member;
use crate::zab::peer::vetting::{self, Applicant};
use crate::zab::peer::{self, Fault, Peer, Round, Stage};
use crate::zab::peers::Peers;
use crate::zab::status::LearnerStatus;

/// What a ringkeeper leader's claim has that its followers' claims do not.
#[derive(Clone, Copy)]
pub struct LeaderClaim {
    pub id: ServerId,
    pub overruled_before: Epoch,
}

pub struct Master {
    observers: Peers,
    leader_link: ConnId,
    /// `None` under ZooKeeper.
    leader: Option<LeaderClaim>,
    /// The last txn that the observers have been sent.
    informed: Zxid,
    /// As last announced, and since when.
    passwords: (Passwords, Duration),
    /// Kept for its memory.
    packets: Vec<u8>,
}

/// What comes from the leader.
impl Master {
    pub fn new(leader_link: ConnId, leader: Option<LeaderClaim>, member: &Member) -> Master {
        Master {
            observers: Peers::default(),
            leader_link,
            leader,
            informed: member.txns.committed(),
            passwords: (member.history.passwords(), member.now.elapsed),
            packets: Vec::new(),
        }
    }

    /// Sends all that has been committed. It must come before those txns are applied, and before any
    /// packet that the leader sent after their commits. `leader` is named by the last, if that is a reconfig.
    pub fn inform(&mut self, leader: Option<ServerId>, member: &mut Member) {
        let committed = member.txns.committed();
        let after = std::mem::replace(&mut self.informed, committed);
        if after == committed || self.observers.count() == 0 {
            return;
        }
        member.log_fresh();
        self.packets.clear();
        for (zxid, txn) in member.txns.committed_after(after) {
            let leader = leader.filter(|_| zxid == committed);
            ToLearner::Inform { zxid, txn, leader }.encode(&mut self.packets);
        }
        for observer in self.observers.reached_mut(Stage::Syncing) {
            observer.send_encoded(&self.packets, member);
        }
    }

    /// An answer or a ping for one observer, if that is still there.
    pub fn pass_on(&mut self, link: ConnId, packet: ToLearner<'_>, member: &mut Member) {
        self.inform(None, member);
        if let Some(observer) = self
            .observers
            .find(link)
            .filter(|it| it.stage() == Stage::Serving)
        {
            observer.send(packet, member);
        }
    }

    /// ZooKeeper's leader does not know of the observers, so each gets this member's own ping.
    pub fn note_ping(&mut self, zxid: Zxid, member: &mut Member) {
        if self.leader.is_none() {
            for observer in self.observers.reached_mut(Stage::Serving) {
                observer.send(ToLearner::Ping(zxid), member);
            }
        }
    }

    /// This member has taken on its leader's new lineage or passwords.
    pub fn note_announcement(&mut self, member: &mut Member) {
        self.inform(None, member);
        if member.history.passwords() != self.passwords.0 {
            self.passwords = (member.history.passwords(), member.now.elapsed);
        }
        if let Some(claim) = self.leaders_claim(member) {
            self.observers.pass_on(&claim, member);
        }
    }

    pub fn note_admission(&mut self, link: ConnId, is_admitted: bool, member: &mut Member) {
        let Some(at) = self.observers.position(|it| it.conn() == link) else {
            return;
        };
        if !is_admitted {
            self.close(
                at,
                "the leader has another link from a member with its id, or too many of its requests",
                member,
            );
        } else if self.observers[at].stage() == Stage::Synced {
            self.inform(None, member);
            self.observers[at].tell_up_to_date(member);
        }
    }

    /// This member holds its leader's history, so it can say of that what the leader would.
    fn leaders_claim(&self, member: &Member) -> Option<Claim> {
        let LeaderClaim {
            id,
            overruled_before,
        } = self.leader?;
        Some(Claim {
            id,
            overruled_before,
            ..member.claim()
        })
    }
}

/// What comes from the observers.
impl Master {
    pub fn advance(&mut self, askers: &mut Askers, member: &mut Member) {
        self.observers.accept_new(Port::Observers, member);
        let (mut at, mut has_arrivals) = (0, false);
        while at < self.observers.count() {
            has_arrivals |= self.observers[at].stage() == Stage::Connected;
            let conn = self.observers[at].conn();
            let heard = peer::read_packets(conn, member, |packet, member| {
                self.hear(at, packet, askers, member)
            });
            // No writer waits for an observer that is behind: it is dropped once its queue is full.
            match heard.and_then(|()| self.observers[at].check_health(member)) {
                Ok(_) => at += 1,
                Err(fault) => self.close(at, &fault, member),
            }
        }
        while has_arrivals && let Some(at) = self.observers.superseded() {
            self.close(at, "it has connected again", member);
        }
    }

    fn hear(
        &mut self,
        at: usize,
        packet: ToLeader<'_>,
        askers: &mut Askers,
        member: &mut Member,
    ) -> Result<(), Fault> {
        let observer = &mut self.observers[at];
        observer.note_heard(member.now.elapsed);
        let link = observer.conn();
        match (observer.stage(), packet) {
            (Stage::Connected, _) if let Some(applicant) = Applicant::of(packet) => {
                self.register(at, applicant, member)?
            }
            (Stage::Told, ToLeader::AckEpoch { last, .. }) => {
                observer.note_epoch_ack(last, true);
                // The leader must make passwords public first.
                if observer.is_zookeeper() {
                    self.report(at, Presence::Waiting, member);
                }
            }
            (Stage::Syncing, ToLeader::Ack(zxid))
                if zxid == Zxid::new(member.history.current_epoch(), 0) =>
            {
                observer.note_history_ack()?;
                self.observers.report_catching_up(at, member);
                match self.leader {
                    Some(_) => self.report(at, Presence::Synced, member),
                    None => self.observers[at].tell_up_to_date(member),
                }
            }
            (Stage::Syncing | Stage::Synced | Stage::Serving, ToLeader::Ack(_)) => {}
            (Stage::Serving, ToLeader::Ping(report)) if self.leader.is_none() => {
                quorum::touches(report)
                    .for_each(|(session, timeout)| member.contact.touch(session, timeout));
            }
            (Stage::Serving, ToLeader::Ping(_)) => self.forward(link, packet, member),
            (Stage::Serving, ToLeader::Revalidate { .. }) => {
                askers.verdicts.push_back(Some(link));
                self.forward(link, packet, member);
            }
            (Stage::Serving, ToLeader::Request(request)) => {
                askers
                    .syncs
                    .extend((request.op == op::SYNC).then_some(Asker::Observer(link)));
                self.forward(link, packet, member);
            }
            (stage, _) => {
                return Err(format!(
                    "it sent a packet that has no place at stage {stage:?}"
                ));
            }
        }
        Ok(())
    }

    fn register(
        &mut self,
        at: usize,
        applicant: Applicant<'_>,
        member: &mut Member,
    ) -> Result<(), Fault> {
        if !applicant.is_observer {
            return Err("only observers may connect to observerMasterPort".into());
        } else if applicant.accepted > member.history.accepted_epoch() {
            return Err("it has accepted a later epoch than this member's".into());
        }
        let registration =
            vetting::vet(applicant, true, Round::default(), &self.observers, member)?;
        if registration
            .claim
            .as_ref()
            .and_then(Claim::mismatch)
            .is_some()
        {
            return Err("its tree has diverged, and only the leader may repair that".into());
        }
        let claim = self.leaders_claim(member);
        self.observers[at].register(registration);
        self.observers[at].tell_epoch(claim.as_ref(), member);
        Ok(())
    }

    fn forward(&self, link: ConnId, packet: ToLeader<'_>, member: &mut Member) {
        let out = member.links.output(self.leader_link);
        if self.leader.is_some() {
            ToLeader::Via(link).encode(out);
        }
        packet.encode(out);
    }

    fn report(&self, at: usize, presence: Presence, member: &mut Member) {
        let observer = &self.observers[at];
        let (link, id, is_zookeeper) = (observer.conn(), observer.id(), observer.is_zookeeper());
        if self.leader.is_some() {
            ToLeader::Observer {
                link,
                id,
                is_zookeeper,
                presence,
            }
            .encode(member.links.output(self.leader_link));
        }
    }

    fn close(&mut self, at: usize, fault: &str, member: &mut Member) {
        if self.observers[at].stage() >= Stage::Promised {
            self.report(at, Presence::Gone, member);
        }
        self.observers.close(at, fault, member);
    }
}

/// Bringing them up to date.
impl Master {
    /// `state` has applied all that is committed.
    pub fn flush(&mut self, state: &State, member: &mut Member) {
        let mut places = self.observers.free_places(member);
        for at in 0..self.observers.count() {
            let observer = &self.observers[at];
            if observer.stage() == Stage::Promised && self.may_sync(observer, member) {
                let left = &mut places[usize::from(observer.is_fed(state, member))];
                if *left > 0 {
                    *left -= 1;
                    let claim = self.leaders_claim(member);
                    self.observers[at].start_sync(claim.as_ref(), true, state, member);
                    self.observers.report_catching_up(at, member);
                }
            }
            self.observers[at].request_feed(state, member);
        }
    }

    fn may_sync(&self, observer: &Peer, member: &Member) -> bool {
        // It may have had commits from elsewhere that are still on their way here. A TRUNC would take
        // back what its clients have seen.
        let (last, txns) = (observer.acked(), &member.txns);
        let is_ahead = last > txns.committed()
            && (last.epoch() >= member.history.current_epoch()
                || txns.open().any(|(zxid, _)| zxid == last));
        // As on a leader, ZooKeeper waits until clients have passwords that it accepts.
        let (passwords, since) = self.passwords;
        let is_held_off = observer.is_zookeeper()
            && passwords.may_be_secret()
            && (passwords.secret_in_use().is_some()
                || member.now.elapsed < since + member.settings.init_limit);
        !is_ahead && !is_held_off
    }

    /// Passes on what the background role has read for an observer.
    pub fn fed(&mut self, link: ConnId, part: Part, member: &mut Member) {
        if let Some(observer) = self.observers.find(link) {
            observer.send_part(part, member);
        }
    }

    pub fn resign(&mut self, member: &mut Member) {
        self.observers.iter_mut().for_each(|it| it.end_feed(member));
    }

    pub fn statuses(&self, member: &Member) -> Vec<LearnerStatus> {
        let known = self.observers.reached(Stage::Registered);
        known.map(|it| it.status(member)).collect()
    }
}
