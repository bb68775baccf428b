//! A DIFF or a SNAP that the background role reads for a learner, from the log files or a frozen view.

use crate::id::{ConnId, ServerId, Zxid};
use crate::limits::FEED_AHEAD_BYTES;
use crate::state::{FrozenState, State};
use crate::store::maintenance::{Part, Request};
use crate::txn;
use crate::wire::quorum::{SNAP_SIGNATURE, ToLearner};
use crate::zab::member::Member;
use crate::zab::messages::Effect;

/// Below this a DIFF from the files is always worth trying before a SNAP.
const LOG_DIFF_BYTES_MIN: usize = 1 << 20;

pub struct Feed {
    /// The state at `through`. It is held until the local log is durable that far.
    unrequested: Option<FrozenState>,
    through: Zxid,
    has_begun_snap: bool,
    awaits_part: bool,
    /// Packets that must follow the feed on the link.
    held: Vec<u8>,
}

impl Feed {
    pub fn new(state: &State) -> Feed {
        Feed {
            unrequested: Some(state.freeze()),
            through: state.zxid,
            has_begun_snap: false,
            awaits_part: true,
            held: Vec::new(),
        }
    }

    #[inline]
    pub fn held(&mut self) -> &mut Vec<u8> {
        &mut self.held
    }

    /// Whether it is this member's own disk that the learner waits for.
    pub fn awaits_part(&self) -> bool {
        self.awaits_part
    }

    pub fn held_bytes(&self) -> usize {
        self.held.len()
    }

    /// Asks for the next part, as fast as the learner takes them. `after` is the end of the learner's
    /// log. When it asks for the first part, it returns where that log will end instead.
    pub fn request(
        &mut self,
        link: ConnId,
        after: Zxid,
        state: &State,
        member: &mut Member,
    ) -> Option<Zxid> {
        let is_durable = self.through <= member.txns.durable();
        if let Some(frozen) = self.unrequested.take_if(|_| is_durable) {
            let log_bytes_max = (state.tree.data_bytes() as usize / 3).clamp(
                LOG_DIFF_BYTES_MIN,
                member.settings.learner_queue_bytes_max / 4,
            );
            member.outbox.send(Effect::Maintenance(Request::Feed {
                link,
                after,
                state: frozen,
                log_bytes_max,
            }));
            return Some(self.through);
        }
        if !self.awaits_part && member.links.get(link).unsent() < FEED_AHEAD_BYTES {
            self.awaits_part = true;
            member
                .outbox
                .send(Effect::Maintenance(Request::FeedMore(link)));
        }
        None
    }

    /// Sends a part, and after the last one the held packets. Returns whether it was the last.
    pub fn send(
        &mut self,
        part: Part,
        link: ConnId,
        learner: ServerId,
        member: &mut Member,
    ) -> bool {
        assert!(self.awaits_part, "each part has been asked for");
        let out = member.links.output(link);
        match part {
            Part::Diff(txns) => {
                tracing::info!("sending learner {learner} a DIFF from the log files");
                member.counts.diffs += 1;
                member.counts.log_diffs += 1;
                encode_diff(self.through, txn::framed(&txns.0), out);
            }
            Part::Snapshot { bytes, is_last } => {
                if !self.has_begun_snap {
                    self.has_begun_snap = true;
                    tracing::info!("sending learner {learner} a SNAP of txn {}", self.through);
                    member.counts.snaps += 1;
                    ToLearner::Snap(self.through).encode(out);
                }
                out.extend(bytes);
                self.awaits_part = false;
                if !is_last {
                    return false;
                }
                out.extend(SNAP_SIGNATURE);
            }
        }
        out.append(&mut self.held);
        true
    }
}

pub fn encode_diff<'a>(
    through: Zxid,
    txns: impl Iterator<Item = (Zxid, &'a [u8])>,
    out: &mut Vec<u8>,
) {
    ToLearner::Diff(through).encode(out);
    for (zxid, txn) in txns {
        ToLearner::Proposal(zxid, txn).encode(out);
        ToLearner::Commit { zxid, leader: None }.encode(out);
    }
}
