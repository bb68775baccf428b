//! Which observer master an observer tries next. Once none will have it, it goes to the leader.

use std::time::Duration;

use crate::config::Addresses;
use crate::id::ServerId;
use crate::zab::member::Member;

/// Followers serve observers only once they have synced, and ZooKeeper's refuse them until then.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Masters {
    /// In the order in which they are tried.
    all: Vec<(ServerId, Addresses)>,
    tries: usize,
    until: Duration,
}

impl Masters {
    /// `failures` is how many roles in a row have ended before this member served.
    pub fn new(leader: ServerId, failures: usize, member: &Member) -> Masters {
        let (list, mut all) = (member.memberships.current(), Vec::new());
        if let Some(port) = member.memberships.ensemble().observer_master_port
            && member.memberships.lists_me_as_observer()
            && !member.history.is_diverged()
        {
            let followers = list.voters().filter(|&id| id != leader);
            all.extend(followers.map(|id| (id, list.members[&id].quorum.with_port(port))));
        }
        if failures >= 2 * all.len() {
            all.clear();
        }
        // Observers that share a list spread evenly.
        let earlier = list
            .members
            .range(..member.id())
            .filter(|(_, it)| it.observer);
        let first = (earlier.count() + failures).checked_rem(all.len());
        all.rotate_left(first.unwrap_or(0));
        let until = member.now.elapsed + PATIENCE.min(member.settings.init_limit);
        Masters {
            all,
            tries: 0,
            until,
        }
    }

    pub fn next(&mut self, now: Duration) -> Option<(ServerId, Addresses)> {
        let at = self.tries.checked_rem(self.all.len())?;
        self.tries += 1;
        (self.tries <= self.all.len() || now < self.until).then(|| self.all[at].clone())
    }
}
