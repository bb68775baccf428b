//! What a start makes of the hard state that it finds.

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::journal::Journal;
use super::member::Member;
use crate::config::{Config, Ensemble, Membership};
use crate::hard_state::{Doubt, HardState, Mismatch, Seat, Secret};
use crate::id::{Epoch, ServerId, Zxid};
use crate::limits::{HISTORY_BYTES, txn_bytes_max};
use crate::metrics::SyncCounts;
use crate::state::State;
use crate::time::Now;
use crate::wire::election::Vote;

/// The id in a standalone server's session ids, as in ZooKeeper.
const STANDALONE_ID: ServerId = ServerId(1);
/// Beyond a txn or a request: the fields around it, or a ping's sessions.
const PACKET_SLACK_BYTES: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Start {
    pub hard_state: HardState,
    /// What the replay of the log ended in.
    pub mismatch: Option<Mismatch>,
    /// The operator has vouched for the store, with the file `initialize`.
    pub is_vouched_for: bool,
    /// For history ids, so it must be random.
    pub seed: u64,
    /// For session passwords, so nobody may be able to guess it.
    pub fresh_secret: Secret,
}

impl Member {
    /// `state` has applied the whole log.
    pub fn start(config: &Config, state: &State, start: Start, now: Now) -> Member {
        let solo = || Ensemble::new(STANDALONE_ID, Membership::solo(STANDALONE_ID), config.tick);
        let mut ensemble = config.ensemble.clone().unwrap_or_else(solo);
        ensemble
            .next
            .take_if(|next| next.version <= ensemble.membership.version);
        let is_standalone = config.ensemble.is_none();
        let txn_bytes_max = txn_bytes_max(config.frame_bytes_max);
        let mut member = Member {
            id: ensemble.my_id,
            is_standalone,
            logs_in: (config.security.member_sasl.as_ref()).is_some_and(|it| it.login.is_some()),
            may_start_empty: config.create_store,
            tick: config.tick,
            txn_bytes_max,
            packet_bytes_max: txn_bytes_max + PACKET_SLACK_BYTES,
            now,
            hard: start.hard_state.clone(),
            history_ids: SmallRng::seed_from_u64(start.seed),
            fresh_secret: start.fresh_secret,
            wants_public_passwords: config.public_passwords,
            applied: (state.zxid, state.last_write()),
            repaired_at: now.elapsed,
            round: 0,
            vote: Vote::NONE,
            needs_snap_in: None,
            is_disk_full: false,
            is_retiring: false,
            has_yielded: false,
            contact: None,
            touched: Default::default(),
            journal: Journal::new(state.zxid, if is_standalone { 0 } else { HISTORY_BYTES }),
            links: Default::default(),
            storing: 0,
            saving: Default::default(),
            restoring: None,
            counts: SyncCounts::default(),
            warnings: Default::default(),
            refusals: Default::default(),
            effects: Vec::new(),
            events: Default::default(),
            ensemble,
        };
        if member.hard.seat.is_none() {
            // Data from ZooKeeper or format 1 shows its last list only in the tree.
            member.hard.seat = state
                .membership()
                .map(|list| Seat::member(member.id, &list));
        }
        match is_standalone {
            true => member.start_alone(),
            false => member.start_in_ensemble(start.is_vouched_for),
        }
        if member.hard != start.hard_state {
            member.save();
        }
        if let Some(mismatch) = start
            .mismatch
            .filter(|it| config.txn_digests && !start.is_vouched_for && member.hard.counts(it))
            && !member.diverge(mismatch)
        {
            tracing::error!(
                "since txn {} the tree is not the one that the log describes",
                mismatch.zxid
            );
        }
        member
    }

    /// Nobody can tell it that another copy of its store is running too, so each start is a fork.
    fn start_alone(&mut self) {
        let (at, highest) = (self.fork(), self.highest_epoch());
        let hard = &mut self.hard;
        (hard.doubt, hard.is_trusted) = (None, false);
        hard.passwords = match self.wants_public_passwords {
            true => hard.passwords.made_public(),
            false => hard.passwords.made_secret(self.fresh_secret),
        };
        if at == Zxid::ZERO {
            hard.passwords = hard.passwords.settled();
        }
        let was_member = matches!(hard.seat, Some(Seat::Member { .. }));
        if was_member {
            tracing::warn!(
                "this store is a member's, and zoo.cfg lists no ensemble: its history forks after txn {at}"
            );
            // ZooKeeper's members go by zxids alone, so none of theirs may be used again.
            hard.current_epoch = Epoch(highest.0 + 1).min(Epoch::MAX);
        }
        if !matches!(hard.seat, Some(Seat::Standalone { .. })) {
            hard.seat = Some(Seat::Standalone {
                since: at,
                was_member,
            });
        }
    }

    fn start_in_ensemble(&mut self, is_vouched_for: bool) {
        let (highest, last) = (self.highest_epoch(), self.journal.last);
        let hard = &mut self.hard;
        match hard.doubt {
            // The epoch that a restore moves to is no promise, and must depose no leader.
            Some(Doubt::Restored { .. }) if hard.accepted_epoch == hard.current_epoch => {
                hard.accepted_epoch = Epoch(0)
            }
            Some(Doubt::Restored { .. }) => {}
            // Nor is one that it has taken by itself.
            _ if matches!(hard.seat, Some(Seat::Standalone { .. })) => {}
            _ => hard.accepted_epoch = highest,
        }
        if (hard.current_epoch, last) == (Epoch(0), Zxid::ZERO) {
            hard.doubt.get_or_insert(Doubt::Empty);
            hard.seat = None;
        }
        self.check_seat();
        if is_vouched_for && self.is_diverged() {
            (self.hard.doubt, self.hard.repairs) = (None, 0);
        }
        self.hard.is_trusted |= is_vouched_for && self.hard.doubt.is_some();
    }
}
