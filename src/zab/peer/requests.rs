//! What a learner has asked for its clients, in the order in which it asked.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::Round;
use crate::id::{ConnId, SessionId};
use crate::wire::quorum::Forwarded;

/// What a queued request takes beyond its own bytes.
const OVERHEAD_BYTES: usize = 128;

pub enum PeerRequest {
    Write(Forwarded<Bytes>),
    /// It waits until a quorum has answered `round`.
    Sync {
        round: Round,
    },
    /// It waits its turn, since the writes before it may be from the session's last connection. It
    /// waits for a round too, since a leader that has been replaced does not know which sessions live.
    Revalidate {
        round: Round,
        session: SessionId,
        timeout: Duration,
    },
}

impl PeerRequest {
    /// Copies a write out of its link's buffer.
    #[inline]
    pub fn write(request: Forwarded<&[u8]>) -> PeerRequest {
        let mut identities = Bytes::from([request.body, request.identities].concat());
        PeerRequest::Write(Forwarded {
            session: request.session,
            cxid: request.cxid,
            op: request.op,
            body: identities.split_to(request.body.len()),
            identities,
        })
    }

    fn bytes(&self) -> usize {
        match self {
            PeerRequest::Write(it) => OVERHEAD_BYTES + it.body.len() + it.identities.len(),
            _ => OVERHEAD_BYTES,
        }
    }
}

/// Invariant: `bytes` is the sum over `queue`.
#[derive(Default)]
pub struct RequestQueue {
    /// Each with the link of the observer that it is from, if the learner has only passed it on.
    queue: VecDeque<(Option<ConnId>, PeerRequest)>,
    bytes: usize,
}

impl RequestQueue {
    #[inline]
    pub fn push(&mut self, via: Option<ConnId>, request: PeerRequest) {
        self.bytes += request.bytes();
        self.queue.push_back((via, request));
    }

    #[inline]
    pub fn front(&self) -> Option<&(Option<ConnId>, PeerRequest)> {
        self.queue.front()
    }

    #[inline]
    pub fn pop(&mut self) -> Option<PeerRequest> {
        let (_, request) = self.queue.pop_front()?;
        self.bytes -= request.bytes();
        debug_assert_eq!(self.queue.is_empty(), self.bytes == 0);
        Some(request)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn syncs(&self) -> usize {
        let is_sync =
            |(_, request): &&(_, PeerRequest)| matches!(request, PeerRequest::Sync { .. });
        self.queue.iter().filter(is_sync).count()
    }
}
