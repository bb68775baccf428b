//! Rounds of pings, by which a leader finds out that it still leads.
//!
//! A round is *confirmed* once a quorum has answered it. Those members still followed this leader
//! after the round began, so no other leader had committed anything by then. A sync waits for a round
//! that begins after it, and the syncs that arrive while one round is out share the next.

use std::collections::VecDeque;
use std::time::Duration;

use crate::id::Zxid;
use crate::time;
use crate::zab::member::Member;
use crate::zab::messages::Event;
use crate::zab::peer::{Round, Stage};
use crate::zab::peers::Peers;

/// Invariant: `confirmed <= sent`, and `wanted <= sent + 1`.
#[derive(Default)]
pub struct Rounds {
    sent: Round,
    /// The last that something waits for.
    wanted: Round,
    /// When the next is sent, unless one is wanted sooner.
    due_at: Duration,
    /// A round that is not confirmed yet, and when it was sent. That time will be the leader's contact.
    timed: Option<(Round, Duration)>,
    /// For this member's own clients, each with the round that it waits for.
    waiting: VecDeque<(Round, Event)>,
}

impl Rounds {
    pub fn sent(&self) -> Round {
        self.sent
    }

    /// Asks for a round that begins after now.
    pub fn want_next(&mut self) -> Round {
        self.wanted = self.sent.next();
        self.wanted
    }

    pub fn raise_once_confirmed(&mut self, event: Event) {
        let round = self.want_next();
        self.waiting.push_back((round, event));
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.due_at
    }

    pub fn make_due(&mut self) {
        self.due_at = Duration::ZERO;
    }

    /// The last round that a quorum has answered.
    pub fn confirmed(&self, peers: &Peers, member: &Member) -> Round {
        let answered = |id| match peers.follower(id, Stage::Serving) {
            _ if id == member.id() => self.sent,
            Some(peer) => peer.pings().answered(),
            None => Round::default(),
        };
        let is_confirmed =
            |&round: &Round| member.memberships.is_quorum(|id| answered(id) >= round);
        let rounds = member.memberships.voters().map(answered).chain([self.sent]);
        let confirmed = rounds.filter(is_confirmed).max().unwrap_or_default();
        debug_assert!(confirmed <= self.sent);
        confirmed
    }

    /// Raises the events whose round is confirmed.
    pub fn raise_confirmed(&mut self, peers: &Peers, member: &mut Member) {
        let confirmed = self.confirmed(peers, member);
        if let Some((_, sent_at)) = self.timed.take_if(|(round, _)| *round <= confirmed) {
            member.contact.record(sent_at);
        }
        while let Some((_, event)) = self.waiting.pop_front_if(|(round, _)| *round <= confirmed) {
            member.outbox.raise(event);
        }
    }

    /// Whether an event waits only for another pass, as on a quorum of one.
    pub fn has_confirmed_event(&self, peers: &Peers, member: &Member) -> bool {
        let first = self.waiting.front();
        first.is_some_and(|(round, _)| *round <= self.confirmed(peers, member))
    }

    /// Sends a round if one is due or wanted. `receipt` is the non-zero zxid for those that are receipts.
    pub fn ping(&mut self, receipt: Zxid, peers: &mut Peers, member: &mut Member) {
        let (now, confirmed) = (member.now.elapsed, self.confirmed(peers, member));
        let is_wanted = self.wanted > self.sent && confirmed == self.sent;
        let is_receipt_due = (peers.reached(Stage::Serving).flat_map(|it| it.all_pings()))
            .any(|(_, pings)| pings.is_receipt_due(confirmed));
        let is_timed = self.is_due(now);
        if !is_wanted && !is_receipt_due && !is_timed {
            return;
        }
        self.sent = self.sent.next();
        // Sessions' deadlines fall on ticks, and each needs a report from after it.
        self.due_at = time::next_multiple(now, member.settings.tick / 2);
        self.timed.get_or_insert((self.sent, now));
        for peer in peers.reached_mut(Stage::Serving) {
            peer.ping(self.sent, confirmed, is_timed, receipt, member);
        }
    }
}
