//! The membership in force and, during a reconfig, the one that will replace it.

use std::collections::BTreeSet;

use crate::config::{self, Addresses, Config, Ensemble, Membership};
use crate::id::{ServerId, Zxid};

/// The id in a standalone server's session ids, as in ZooKeeper.
const STANDALONE_ID: ServerId = ServerId(1);

/// Invariant: the next membership, if there is one, has a higher version than the current one.
pub struct Memberships {
    /// Its `membership` and `next` are kept up to date. The rest is as configured.
    ensemble: Ensemble,
    /// Whether a membership with a version has listed this server.
    has_joined: bool,
    /// The voter that counts as present, while an oracle lets this member lead without it.
    excused: Option<ServerId>,
}

impl Memberships {
    pub fn configured(config: &Config) -> Memberships {
        let solo = || Ensemble::new(STANDALONE_ID, Membership::solo(STANDALONE_ID), config.tick);
        let mut ensemble = config.ensemble.clone().unwrap_or_else(solo);
        let version = ensemble.membership.version;
        ensemble.next.take_if(|next| next.version <= version);
        let has_joined = version != Zxid::ZERO;
        Memberships {
            ensemble,
            has_joined,
            excused: None,
        }
    }

    /// A newcomer keeps the list that it was started with until a reconfig adds it. It has no vote
    /// in any other, and could not start on one.
    pub(super) fn must_save(&self, membership: &Membership) -> bool {
        self.has_joined || membership.members.contains_key(&self.my_id())
    }

    pub fn ensemble(&self) -> &Ensemble {
        &self.ensemble
    }

    pub fn my_id(&self) -> ServerId {
        self.ensemble.my_id
    }

    pub fn is_reconfig_enabled(&self) -> bool {
        self.ensemble.reconfig
    }

    #[inline]
    pub fn current(&self) -> &Membership {
        &self.ensemble.membership
    }

    /// The membership of a reconfig that is proposed, and not known to be committed.
    #[inline]
    pub fn next(&self) -> Option<&Membership> {
        self.ensemble.next.as_ref()
    }

    pub fn newest(&self) -> &Membership {
        self.next().unwrap_or(self.current())
    }

    /// The current one, then the next.
    pub fn all(&self) -> impl Iterator<Item = &Membership> {
        [self.current()].into_iter().chain(self.next())
    }

    /// Whether the servers for which `has` holds are a quorum of both.
    pub fn is_quorum(&self, has: impl Fn(ServerId) -> bool) -> bool {
        self.all()
            .all(|membership| self.is_quorum_of(membership, &has))
    }

    #[inline]
    pub fn is_quorum_of(&self, membership: &Membership, has: impl Fn(ServerId) -> bool) -> bool {
        let excused = self.excused_in(membership);
        membership.is_quorum(|id| has(id) || Some(id) == excused)
    }

    #[inline]
    pub fn excused(&self) -> Option<ServerId> {
        self.excused
    }

    /// An oracle has no say over other voters than the two that there are now.
    #[inline]
    pub fn excused_in(&self, membership: &Membership) -> Option<ServerId> {
        self.excused
            .filter(|_| membership.counts_like(self.current()))
    }

    pub fn excuse(&mut self, voter: Option<ServerId>) {
        self.excused = voter;
    }

    /// The other voter, if this member is one of a pair.
    pub fn partner(&self) -> Option<ServerId> {
        let current = self.current();
        let other = current.voters().find(|&id| id != self.my_id());
        other.filter(|_| current.is_pair() && current.is_voter(self.my_id()))
    }

    pub fn is_voter(&self, id: ServerId) -> bool {
        self.all().any(|membership| membership.is_voter(id))
    }

    /// One that votes in both comes twice.
    pub fn voters(&self) -> impl Iterator<Item = ServerId> {
        self.all().flat_map(Membership::voters)
    }

    /// Voters and observers. One that is in both comes twice.
    pub fn members(&self) -> impl Iterator<Item = ServerId> {
        self.all().flat_map(|it| it.members.keys().copied())
    }

    pub fn other_voters(&self) -> BTreeSet<ServerId> {
        self.voters().filter(|&id| id != self.my_id()).collect()
    }

    pub fn can_lead(&self, id: ServerId) -> bool {
        self.is_voter(id) && self.all().any(|membership| membership.weight(id) > 0)
    }

    /// A server that is not listed is no observer: it follows, without a vote.
    pub fn lists_me_as_observer(&self) -> bool {
        let line = self.current().members.get(&self.my_id());
        line.is_some_and(|line| line.observer)
    }

    pub fn line_of(&self, id: ServerId) -> Option<&config::Member> {
        self.all().find_map(|it| it.members.get(&id))
    }

    pub fn election_address(&self, id: ServerId) -> Option<Addresses> {
        self.line_of(id).map(|line| line.election.clone())
    }

    /// Notes the latest membership that a leader has named, and returns whether that changed anything.
    /// It replaces even a newer one that was pending, since the leader's history then lacks that one.
    pub(super) fn expect(&mut self, membership: &Membership) -> bool {
        let newer = Some(membership).filter(|it| it.version > self.current().version);
        let is_change = self.is_reconfig_enabled() && self.next() != newer;
        if is_change {
            self.ensemble.next = newer.cloned();
        }
        is_change
    }

    pub(super) fn may_activate(&self, membership: &Membership) -> bool {
        self.is_reconfig_enabled() && membership.version > self.current().version
    }

    pub(super) fn activate(&mut self, membership: Membership) {
        assert!(self.may_activate(&membership), "versions only rise");
        self.has_joined = self.must_save(&membership);
        self.excused = self.excused_in(&membership);
        let next = &mut self.ensemble.next;
        next.take_if(|next| next.version <= membership.version);
        self.ensemble.membership = membership;
    }

    /// For a list that was edited by hand. A pending reconfig was proposed to the old list, so it is
    /// dropped, unless all that it does is to give the new list a version.
    pub(super) fn drop_reconfig_of_old_list(&mut self) {
        let Ensemble {
            membership, next, ..
        } = &mut self.ensemble;
        next.take_if(|next| next.members != membership.members);
    }
}
