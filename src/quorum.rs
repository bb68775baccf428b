//! Which sets of voters can decide for an ensemble.

use std::collections::{BTreeMap, BTreeSet};

use crate::id::ServerId;

/// A majority of the voters or, with groups, most of the weight in most of the groups that have any.
///
/// Invariant: every server in a group has a weight.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QuorumRule {
    groups: BTreeMap<i64, BTreeSet<ServerId>>,
    weights: BTreeMap<ServerId, u64>,
}

impl QuorumRule {
    pub fn set_weight(&mut self, id: ServerId, weight: u64) {
        self.weights.insert(id, weight);
    }

    /// Its weight is 1 unless another has been set.
    pub fn add_to_group(&mut self, group: i64, id: ServerId) {
        self.weights.entry(id).or_insert(1);
        self.groups.entry(group).or_default().insert(id);
    }

    pub fn groups(&self) -> &BTreeMap<i64, BTreeSet<ServerId>> {
        &self.groups
    }

    pub fn weights(&self) -> &BTreeMap<ServerId, u64> {
        &self.weights
    }

    /// Without groups every id weighs 1, listed or not: as in ZooKeeper, a voter of the next
    /// configuration can then win an election.
    pub fn weight(&self, id: ServerId) -> u64 {
        let unlisted = u64::from(self.groups.is_empty());
        self.weights.get(&id).copied().unwrap_or(unlisted)
    }

    /// Whether those of `voters` for which `has` holds are a quorum.
    #[inline]
    pub fn is_met(
        &self,
        voters: impl Iterator<Item = ServerId> + Clone,
        has: impl Fn(ServerId) -> bool,
    ) -> bool {
        if self.groups.is_empty() {
            return Tally::of(voters.map(|id| (1, has(id)))).is_majority();
        }
        let is_present = |id| voters.clone().any(|voter| voter == id) && has(id);
        let groups = self.groups.values().map(|group| {
            let tally = Tally::of(group.iter().map(|&id| (self.weight(id), is_present(id))));
            (u64::from(tally.all > 0), tally.is_majority())
        });
        Tally::of(groups).is_majority()
    }
}

/// Sums of weights, too wide to overflow.
#[derive(Default)]
struct Tally {
    present: u128,
    all: u128,
}

impl Tally {
    fn of(votes: impl Iterator<Item = (u64, bool)>) -> Tally {
        let mut tally = Tally::default();
        for (weight, is_present) in votes {
            tally.all += u128::from(weight);
            tally.present += u128::from(if is_present { weight } else { 0 });
        }
        tally
    }

    fn is_majority(&self) -> bool {
        self.present > self.all / 2
    }
}
