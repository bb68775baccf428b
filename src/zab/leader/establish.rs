//! How a leader wins an epoch, and has a quorum take its history.
//!
//! | Step                       | Durable first                 | So that                               |
//! |----------------------------|-------------------------------|---------------------------------------|
//! | send LEADERINFO            | the accepted epoch            | no epoch gets two leaders             |
//! | send DIFF, TRUNC or SNAP   | the current epoch, the log    | this history wins the next election   |
//! | send UPTODATE, serve       | that history, on a quorum     | nothing is shown that could be lost   |

use std::collections::BTreeSet;
use std::time::Duration;

use crate::hard_state::Lineage;
use crate::id::{Epoch, ServerId, Zxid};
use crate::state::State;
use crate::zab::claim::{Claim, Relation};
use crate::zab::leave::Leave;
use crate::zab::member::Member;
use crate::zab::messages::Event;
use crate::zab::peer::{Fault, Peer, Stage};
use crate::zab::peers::Peers;

/// How many ticks it waits for members of an earlier list, with whom its history need not fork.
const FORK_TICKS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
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

/// A learner, as it counts towards a quorum.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Backer {
    id: ServerId,
    is_observer: bool,
}

impl Backer {
    fn of(peer: &Peer) -> Backer {
        Backer {
            id: peer.id(),
            is_observer: peer.is_observer(),
        }
    }
}

/// Invariant: the phase only rises.
pub struct Establishment {
    phase: Phase,
    since: Duration,
    /// A voter has come with a newer history.
    is_outdated: bool,
    /// How much of its history its ensemble can have, if it was restored or has run alone.
    reach: Zxid,
    /// Those that accepted this epoch for the first time, with a history no newer than ours.
    promised: BTreeSet<Backer>,
}

impl Establishment {
    /// A standalone server has nobody to agree an epoch with, and goes on in the one that it stored.
    pub fn new(member: &Member) -> Establishment {
        Establishment {
            phase: match member.settings.is_standalone {
                true => Phase::Serving,
                false => Phase::Discovering,
            },
            since: member.now.elapsed,
            is_outdated: false,
            reach: member.history.alone_since().unwrap_or(member.claim().reach),
            promised: BTreeSet::new(),
        }
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn check_deadline(&self, member: &Member) -> Result<(), Leave> {
        match member.now.elapsed < self.since + member.settings.init_limit {
            true => Ok(()),
            false => Err(Leave::because("no quorum synced with it within initLimit")),
        }
    }

    /// An ACKEPOCH. `current` is absent if the learner promises nothing new.
    pub fn hear_epoch_ack(
        &mut self,
        peer: &mut Peer,
        last: Zxid,
        current: Option<Epoch>,
        member: &Member,
    ) -> Result<(), Fault> {
        let backer = Backer::of(peer);
        peer.note_epoch_ack(last, current.is_some() || self.promised.contains(&backer));
        // The election may not have shown this, since ZooKeeper passes on others' votes as its own.
        if peer.is_zookeeper() && self.phase < Phase::Serving && last > self.reach {
            return Err("it has txns from after this leader's history forked".into());
        }
        let Some(current) = current.filter(|_| self.phase == Phase::AwaitingPromises) else {
            return Ok(());
        };
        if !has_nothing_of_its_own(backer.id, last, member)
            && (current, last) > (member.history.current_epoch(), member.txns.last())
        {
            self.is_outdated |= member.memberships.is_voter(backer.id);
            return Err("its history is newer than this leader's".into());
        }
        self.promised.insert(backer);
        Ok(())
    }

    /// Goes through every phase that is complete. Each waits for the disk first.
    pub fn advance(
        &mut self,
        state: &State,
        peers: &Peers,
        member: &mut Member,
    ) -> Result<(), Leave> {
        while self.phase < Phase::Serving && member.is_all_durable() {
            self.phase = match self.phase {
                Phase::Discovering if choose_epoch(state, peers, member) => {
                    Phase::SavingAcceptedEpoch
                }
                Phase::SavingAcceptedEpoch => Phase::AwaitingPromises,
                Phase::AwaitingPromises if self.take_epoch(peers, member)? => {
                    Phase::SavingCurrentEpoch
                }
                Phase::SavingCurrentEpoch => Phase::Syncing,
                Phase::Syncing if begin_serving(state, peers, member)? => Phase::Serving,
                _ => break,
            };
        }
        Ok(())
    }

    /// With a quorum's promises, makes the accepted epoch the current one. Returns whether it has.
    fn take_epoch(&self, peers: &Peers, member: &mut Member) -> Result<bool, Leave> {
        if !is_quorum(self.promised.iter().copied(), member)
            || !self.fork_if_needed(peers, member)?
        {
            return Ok(false);
        }
        if member.memberships.excused().is_some() {
            member.history.go_on_alone(member.txns.last());
        }
        // A membership from a static file gets its first version from its first leader.
        if member.memberships.all().all(|it| it.version == Zxid::ZERO) {
            let mut first = member.memberships.current().clone();
            first.version = Zxid::new(member.history.accepted_epoch(), 0);
            member.expect_membership(first);
        }
        member
            .history
            .expect_governing(member.memberships.current(), &member.memberships);
        member.confirm_history();
        Ok(true)
    }

    /// Forks the history, unless the promises show that it is the ensemble's only one. Returns `false`
    /// while more promises are worth waiting for.
    fn fork_if_needed(&self, peers: &Peers, member: &mut Member) -> Result<bool, Leave> {
        let own = member.claim();
        let has_served_here = |theirs: &Claim| {
            !theirs.has_moved && theirs.doubt.is_none() && own.relation(theirs) == Relation::Same
        };
        let proven = peers.iter().filter(|peer| peer.is_proven());
        if proven.filter_map(Peer::claim).any(has_served_here) {
            member.history.confirm_addresses(&member.memberships);
        }
        let may_go_on = own.current != Epoch(0) && self.reach == Lineage::ALL;
        let has_promised = |id| {
            self.promised.contains(&Backer {
                id,
                is_observer: false,
            })
        };
        let change = member.list_change();
        if may_go_on && change.meets_old_quorums(has_promised) {
            return Ok(true);
        }
        if may_go_on && change.meets_old_quorums(|id| member.memberships.is_voter(id)) {
            if self.is_outdated {
                return Err(Leave::because(
                    "a member of its earlier list has a newer history",
                ));
            } else if member.now.elapsed < self.since + FORK_TICKS * member.settings.tick {
                return Ok(false);
            }
        }
        let at = member.history.fork(member.txns.last());
        if !own.is_blank() {
            tracing::info!("this history goes on by itself after txn {at}");
        }
        // Until it serves, a standalone server's data is still nobody else's.
        if member.history.alone_since().is_none() {
            member.history.forget_earlier_lists(&member.memberships);
        }
        Ok(true)
    }
}

/// A newcomer that an open reconfig needs cannot stand for election, yet it may have the newest history.
/// Whatever was committed before that reconfig, or with it, is on a quorum of the current voters too.
/// And a newcomer among ringkeepers acknowledges nothing later until the reconfig is in force for it,
/// which would have made it a learner with a newer membership.
fn has_nothing_of_its_own(id: ServerId, last: Zxid, member: &Member) -> bool {
    let ends_by_reconfig = member
        .memberships
        .next()
        .is_some_and(|it| last <= it.version);
    !member.memberships.current().is_voter(id)
        && (last == member.txns.last() || ends_by_reconfig || member.history.lineage().is_closed())
}

/// Once a quorum has registered, saves an epoch above all of theirs. Returns whether it has.
fn choose_epoch(state: &State, peers: &Peers, member: &mut Member) -> bool {
    // A crash may have come between logging a reconfig and saving its file. But under a static or an
    // edited list, the tree shows only what an earlier list was.
    let newest = member.memberships.newest().version;
    if newest > Zxid::ZERO
        && !member.list_change().is_edited()
        && let Some(logged) = state.membership().filter(|it| it.version > newest)
    {
        member.expect_membership(logged);
    }
    let registered = peers.reached(Stage::Registered);
    if !is_quorum(registered.clone().map(Backer::of), member) {
        return false;
    }
    let own = member.history.highest_epoch(member.txns.last());
    let highest = registered.map(Peer::accepted_epoch).fold(own, Epoch::max);
    member.save_accepted_epoch(highest.next());
    true
}

/// Once a quorum holds its history, starts to serve. Returns whether it has.
fn begin_serving(state: &State, peers: &Peers, member: &mut Member) -> Result<bool, Leave> {
    // The second condition gives any later quorum of an earlier list a member that knows of this epoch.
    let has_synced = |id| peers.has_follower(id, Stage::Synced);
    if !is_quorum(peers.reached(Stage::Synced).map(Backer::of), member)
        || !member.list_change().meets_old_quorums(has_synced)
    {
        return Ok(false);
    }
    if let Some(next) = member.memberships.next().cloned() {
        let leader = peers.leader_under(&next, member);
        member.activate(next);
        if leader != member.id() {
            return Err(Leave::because("the new membership has another leader"));
        }
    }
    let epoch = member.history.current_epoch();
    tracing::info!("leading epoch {} from txn {}", epoch.0, state.zxid);
    member.contact.discard_report();
    member.record_lists(None);
    member.ballot.name_epoch(epoch);
    member.outbox.raise(Event::Serving);
    Ok(true)
}

/// Whether this member and these learners are a quorum. An observer counts in an open reconfig that
/// makes it a voter, since only this sync can tell it of that.
fn is_quorum(backers: impl Iterator<Item = Backer> + Clone, member: &Member) -> bool {
    let backs = |id, observers_count: bool| {
        let counts = |it: Backer| it.id == id && (observers_count || !it.is_observer);
        id == member.id() || backers.clone().any(counts)
    };
    let all = &member.memberships;
    all.is_quorum_of(all.current(), |id| backs(id, false))
        && all
            .next()
            .is_none_or(|it| all.is_quorum_of(it, |id| backs(id, true)))
}
