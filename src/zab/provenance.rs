//! A member's account of its own history, and the changes to it.

use rand::RngExt;

use super::claim::Claim;
use super::member::Member;
use super::trust::Trust;
use crate::config::Membership;
use crate::hard_state::{Doubt, Lineage, Seat};
use crate::id::{Epoch, HistoryId, ServerId, Zxid};
use crate::wire::election::Notification;
use crate::wire::jute::{Decoded, Reader, Writer};

impl Member {
    pub fn claim(&self) -> Claim {
        let (hard, last) = (&self.hard, self.journal.last);
        // What is logged and not yet applied may be anything.
        let last_write = if self.applied.0 == last {
            self.applied.1
        } else {
            last
        };
        let is_lone_data =
            hard.current_epoch == Epoch(0) && last > Zxid::ZERO && hard.doubt.is_none();
        Claim {
            id: self.id,
            lineage: hard.lineage.clone(),
            reach: match hard.doubt {
                Some(Doubt::Restored { through }) => through,
                _ => Lineage::ALL,
            },
            accepted: hard.accepted_epoch,
            current: hard.current_epoch,
            last,
            last_write,
            doubt: hard.doubt,
            overruled_before: match self.is_diverged() {
                // It leads only if a quorum has its tree.
                true => hard.accepted_epoch,
                false => hard.overruled_before,
            },
            is_trusted: hard.is_trusted,
            was_alone: is_lone_data
                || (last > Zxid::ZERO
                    && matches!(
                        hard.seat,
                        Some(Seat::Standalone {
                            was_member: false,
                            ..
                        })
                    )),
            has_moved: self.has_moved(),
            is_guess: false,
        }
    }

    /// For the first packet on the quorum port, in either direction: its claim, then its list.
    pub fn introduction(&self) -> Vec<u8> {
        #[cfg(test)]
        if self.ensemble.imitates_zookeeper {
            return Vec::new();
        }
        let mut bytes = self.claim().encode();
        bytes.bytes(self.membership().text().as_bytes());
        bytes
    }

    /// What a leader tells a learner that has made a claim: its own claim, then the passwords.
    pub fn announcement(&self) -> Vec<u8> {
        let mut bytes = self.claim().encode();
        self.hard.passwords.encode(&mut bytes);
        bytes
    }

    /// The claim in a peer's [`Member::introduction`], if it made one, and what that makes the peer.
    pub fn judge_introduction(
        &self,
        peer: ServerId,
        bytes: &[u8],
    ) -> Decoded<Option<(Claim, Trust)>> {
        #[cfg(test)]
        if self.ensemble.imitates_zookeeper {
            return Ok(None);
        }
        let mut input = Reader::new(bytes);
        Ok(Claim::decode(&mut input)?.map(|theirs| {
            let list = input
                .bytes()
                .ok()
                .and_then(|text| Membership::parse(text).ok());
            let trust = Trust::judge(
                (&self.claim(), self.membership()),
                peer,
                (&theirs, list.as_ref()),
            );
            (theirs, trust)
        }))
    }

    /// For a peer that makes no claim. It is taken to hold the history that this member last shared.
    pub fn guess_claim(&self, peer: ServerId, theirs: Notification) -> Claim {
        let reach = match self.alone_since() {
            Some(since) => since,
            // No such server had this history where this member was.
            None if self.has_moved() && self.hard.lineage.is_closed() => Zxid::ZERO,
            None => Lineage::ALL,
        };
        Claim::guess(peer, theirs, &self.hard.lineage, reach)
    }

    pub fn alone_since(&self) -> Option<Zxid> {
        match self.hard.seat {
            Some(Seat::Standalone { since, .. }) => Some(since),
            _ => None,
        }
    }

    /// Whatever the files say, its next epoch must be above all that they hold.
    pub fn highest_epoch(&self) -> Epoch {
        let (accepted, current) = self.hard.epochs();
        accepted.max(current).max(self.journal.last.epoch())
    }

    /// Gives the history a new id, and returns where it parts from the old one. The caller saves it.
    pub fn fork(&mut self) -> Zxid {
        let at = self.claim().reach.min(self.journal.last);
        let id = HistoryId(self.history_ids.random());
        self.hard.lineage = self.hard.lineage.forked(id, at);
        at
    }

    /// It holds the history of the leader of its accepted epoch, whole and durably.
    pub fn confirm_history(&mut self) {
        let epoch = self.hard.accepted_epoch;
        if self.is_diverged() {
            // Its tree was right, so the digests of the leaders before were not.
            self.hard.overruled_before = epoch;
        }
        (self.hard.doubt, self.hard.is_trusted) = (None, false);
        self.save_epochs(epoch, epoch);
    }
}
