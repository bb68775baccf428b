//! What a learner has asked for its clients, in the order in which it asked.

use std::collections::{BTreeMap, VecDeque};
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

    fn is_write(&self) -> bool {
        matches!(self, PeerRequest::Write(_))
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
    /// The share of `bytes` that each observer behind the learner has.
    relayed_bytes: BTreeMap<ConnId, usize>,
}

impl RequestQueue {
    #[inline]
    pub fn push(&mut self, via: Option<ConnId>, request: PeerRequest) {
        if let Some(link) = via {
            match self.relayed_bytes.get_mut(&link) {
                Some(bytes) => *bytes += request.bytes(),
                None if request.is_write() => return,
                None => {}
            }
        }
        self.bytes += request.bytes();
        self.queue.push_back((via, request));
    }

    pub fn add_observer(&mut self, link: ConnId) {
        let queued = self.queue.iter().filter(|(via, _)| *via == Some(link));
        self.relayed_bytes
            .insert(link, queued.map(|(_, it)| it.bytes()).sum());
    }

    /// Drops its writes. The rest stays, since its master counts the answers.
    pub fn remove_observer(&mut self, link: ConnId) {
        if self
            .relayed_bytes
            .remove(&link)
            .is_some_and(|bytes| bytes > 0)
        {
            self.queue
                .retain(|(via, request)| *via != Some(link) || !request.is_write());
            self.bytes = self.queue.iter().map(|(_, it)| it.bytes()).sum();
        }
    }

    /// What the learner itself has to answer for.
    pub fn own_bytes(&self) -> usize {
        self.bytes - self.relayed_bytes.values().sum::<usize>()
    }

    pub fn observer_over(&self, bytes_max: usize) -> Option<ConnId> {
        let mut all = self.relayed_bytes.iter();
        all.find_map(|(&link, &bytes)| (bytes > bytes_max).then_some(link))
    }

    #[inline]
    pub fn front(&self) -> Option<&(Option<ConnId>, PeerRequest)> {
        self.queue.front()
    }

    #[inline]
    pub fn pop(&mut self) -> Option<PeerRequest> {
        let (via, request) = self.queue.pop_front()?;
        if let Some(bytes) = via.and_then(|link| self.relayed_bytes.get_mut(&link)) {
            *bytes -= request.bytes();
        }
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

#[test]
fn an_observers_writes_are_its_own_and_leave_with_it() {
    let write = || PeerRequest::write(Forwarded::no_op(SessionId::NONE));
    let sync = || PeerRequest::Sync {
        round: Round::default(),
    };
    let (mut queue, link) = (RequestQueue::default(), ConnId::new(0, 1));
    queue.add_observer(link);
    queue.push(None, write());
    queue.push(Some(link), write());
    queue.push(Some(link), sync());
    assert_eq!(queue.own_bytes(), write().bytes());
    assert_eq!(queue.observer_over(write().bytes()), Some(link));
    queue.remove_observer(link);
    queue.push(Some(link), write());
    queue.add_observer(link);
    let left = Vec::from_iter(std::iter::from_fn(|| queue.pop()).map(|it| it.is_write()));
    assert_eq!((left, queue.bytes()), (vec![true, false], 0));
}
