//! Where a write goes: into a txn on a leader, and to the leader from anywhere else.

use std::time::Duration;

use super::Core;
use super::prepare::{Author, Prepare};
use crate::acl::Identities;
use crate::id::{ServerId, SessionId};
use crate::session::Owner;
use crate::time::warn_throttled;
use crate::txn::TxnHeader;
use crate::wire::codes::{Code, op, xid};
use crate::wire::jute::Reader;
use crate::wire::quorum::{Forwarded, ToLeader};
use crate::wire::request::Update;

/// Whose txn it is. The member that holds the request knows its result by this.
#[derive(Clone, Copy)]
pub struct Origin {
    pub session: SessionId,
    pub cxid: i32,
}

impl Origin {
    pub const SERVER: Origin = Origin {
        session: SessionId::NONE,
        cxid: 0,
    };
}

impl Core {
    /// Numbers one txn and has `make` prepare it. This member must lead, and have room.
    #[inline]
    pub(super) fn propose(
        &mut self,
        Origin { session, cxid }: Origin,
        make: impl FnOnce(&mut Prepare<'_>),
    ) {
        let (zxid, out) = self.zab.propose();
        let header = TxnHeader {
            session,
            cxid,
            zxid,
            time: self.now.wall_ms,
        };
        let (tree, pending, config) = (&self.state.tree, &mut self.pending, &self.config);
        let start = out.len();
        let mut prepare = Prepare {
            tree,
            pending,
            config,
            header,
            out,
            excess: None,
        };
        make(&mut prepare);
        let counts = &mut self.metrics.counts;
        counts.proposals += 1;
        counts
            .traffic
            .proposal_bytes
            .record((prepare.out.len() - start - 4) as u64);
        if let Some(excess) = prepare.excess {
            warn_throttled!(self.quota_warnings, self.now, "{excess}");
        }
    }

    /// Sends a local client's write on its way. `code` and `body` are `update` as it came.
    #[inline]
    pub(super) fn submit(
        &mut self,
        origin: Origin,
        code: i32,
        body: &[u8],
        update: &Update<'_>,
        who: &Identities,
    ) {
        match self.zab.leads() {
            true => self.propose_update(origin, update, who, Owner::Here),
            false => self.forward(origin, code, body, &who.encode()),
        }
    }

    pub(super) fn submit_session(&mut self, session: SessionId, timeout_ms: i32) {
        let origin = Origin { session, cxid: 0 };
        match self.zab.leads() {
            true => self.propose_session(origin, timeout_ms, Owner::Here),
            false => self.forward(
                origin,
                op::CREATE_SESSION,
                &timeout_ms.to_be_bytes(),
                Identities::NONE_ENCODED,
            ),
        }
    }

    /// Asks for a txn of this session that changes nothing.
    pub(super) fn submit_no_op(&mut self, session: SessionId) {
        match self.zab.leads() {
            true => self.propose_no_op(session, Owner::Here),
            false => (self.zab).tell_leader(ToLeader::Request(Forwarded::no_op(session))),
        }
    }

    /// The txn is the one that [`Forwarded::no_op`] would become.
    fn propose_no_op(&mut self, session: SessionId, owner: Owner) {
        let code = self.expiry.claim(session, owner).err();
        let cxid = xid::NO_OP;
        self.propose(Origin { session, cxid }, |prepare| {
            prepare.fail(code.unwrap_or(Code::NO_NODE))
        });
    }

    fn forward(
        &mut self,
        Origin { session, cxid }: Origin,
        op: i32,
        body: &[u8],
        identities: &[u8],
    ) {
        self.zab.tell_leader(ToLeader::Request(Forwarded {
            session,
            cxid,
            op,
            body,
            identities,
        }));
    }

    /// Decides whether a session may resume on a learner, and returns that.
    pub(super) fn resume_on(
        &mut self,
        learner: ServerId,
        is_zookeeper: bool,
        session: SessionId,
        timeout: Duration,
    ) -> bool {
        let owner = Owner::Learner(learner);
        self.expiry.renew(session, timeout, Some(owner), self.now);
        // Any other learner asks for the txn of the move itself.
        if is_zookeeper && self.expiry.is_live(session) {
            self.propose_no_op(session, owner);
        }
        // One whose close is only proposed still exists: that close may never commit.
        self.expiry.is_live(session) || self.state.sessions.contains_key(&session)
    }

    /// Proposes what a learner has forwarded. Only a txn can answer it, so even
    /// a malformed request becomes one.
    pub(super) fn propose_forwarded(
        &mut self,
        learner: ServerId,
        is_zookeeper: bool,
        request: &Forwarded<bytes::Bytes>,
    ) {
        let (origin, owner) = (
            Origin {
                session: request.session,
                cxid: request.cxid,
            },
            Owner::Learner(learner),
        );
        if request.op == op::CREATE_SESSION
            && let Ok(timeout_ms) = Reader::new(&request.body).int()
        {
            return self.propose_session(origin, timeout_ms, owner);
        }
        // ZooKeeper forgets a session when its close has a txn, even if that txn is an error.
        if request.op == op::CLOSE_SESSION && is_zookeeper && self.expiry.is_live(origin.session) {
            return self.close_session(origin, true);
        }
        let fits = request.body.len() <= self.config.frame_bytes_max;
        let update = Update::decode(request.op, &request.body)
            .ok()
            .filter(|_| fits)
            .unwrap_or(Update::Malformed);
        // Its sender would have refused it, were its own disk full.
        if self.zab.is_disk_full() && !update.only_removes() {
            self.has_better_leader = true;
        }
        let who = Identities::decode(&request.identities, self.config.skip_acl)
            .with_providers(self.config.security.providers);
        self.propose_update(origin, &update, &who, owner);
    }

    fn propose_session(&mut self, origin: Origin, timeout_ms: i32, owner: Owner) {
        // This error makes a learner close the connection without a word, so its client asks again.
        if self.expiry.is_live(origin.session) || self.state.sessions.contains_key(&origin.session)
        {
            return self.propose(origin, |prepare| prepare.fail(Code::SESSION_MOVED));
        }
        let timeout = Duration::from_millis(timeout_ms.max(0) as u64);
        self.expiry.track(origin.session, timeout, owner, self.now);
        self.propose(origin, |prepare| prepare.create_session(timeout_ms));
    }

    #[inline]
    fn propose_update(
        &mut self,
        origin: Origin,
        update: &Update<'_>,
        identities: &Identities,
        owner: Owner,
    ) {
        let global = self.expiry.claim(origin.session, owner);
        let is_local =
            global == Err(Code::SESSION_EXPIRED) && self.may_be_local(origin.session, owner);
        let author = Author {
            identities,
            session: if is_local { Ok(()) } else { global },
            global_session: global,
        };
        match update {
            // Any other result could pass for that of a write with the same xid on the new connection.
            _ if global == Err(Code::SESSION_MOVED) => {
                self.propose(origin, |prepare| prepare.fail(Code::SESSION_MOVED))
            }
            // Its close is under way already. Java needs a txn for each request that it forwards.
            Update::CloseSession
                if global == Err(Code::SESSION_EXPIRED)
                    && self.state.sessions.contains_key(&origin.session) =>
            {
                self.propose(origin, |prepare| prepare.fail(Code::SESSION_EXPIRED))
            }
            Update::CloseSession => self.close_session(origin, owner != Owner::Here),
            Update::Reconfig(request) => {
                let enabled = if self.zab.ensemble().reconfig {
                    Ok(())
                } else {
                    Err(Code::RECONFIG_DISABLED)
                };
                let mut plan = enabled
                    .and(author.session)
                    .and_then(|()| self.zab.plan_reconfig(request));
                self.propose(origin, |prepare| prepare.reconfig(&mut plan, identities));
                if let Ok(next) = plan {
                    self.zab.note_reconfig(next);
                }
            }
            _ => self.propose(origin, |prepare| prepare.update(update, author)),
        }
    }

    /// A leader does not hear of its learners' local sessions, so it takes any unknown one for such.
    fn may_be_local(&self, session: SessionId, owner: Owner) -> bool {
        match owner {
            Owner::Learner(_) => {
                self.zab.ensemble().local_sessions && !self.state.sessions.contains_key(&session)
            }
            _ => self.local_sessions.is_live(session),
        }
    }
}
