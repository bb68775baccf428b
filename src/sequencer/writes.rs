//! On a leader: turns each write, its own clients' or a learner's, into exactly one txn.

use bytes::Bytes;

use super::Context;
use super::memory::Pressure;
use super::messages::Write;
use super::prepare::Author;
use super::proposer::{Origin, Proposer, limits};
use super::sessions::Sessions;
use crate::acl::Identities;
use crate::id::ServerId;
use crate::session::Owner;
use crate::wire::codes::{Code, op};
use crate::wire::jute::Reader;
use crate::wire::quorum::Forwarded;
use crate::wire::request::{Reconfig, Update};
use crate::zab::Zab;

/// The parts of a leader that a write goes through. ZAB must have room.
pub struct Writes<'a> {
    pub sessions: &'a mut Sessions,
    pub proposer: &'a mut Proposer,
    pub zab: &'a mut Zab,
    pub pressure: Pressure,
}

/// Where a write has come from.
struct Route {
    owner: Owner,
    /// The learner, if it is ZooKeeper.
    zookeeper: Option<ServerId>,
    may_be_local: bool,
    request_bytes: usize,
}

impl Writes<'_> {
    #[inline]
    pub fn propose_own(&mut self, write: &Write<'_>, cx: &mut Context<'_>) {
        let origin = Origin {
            session: write.session,
            cxid: write.cxid,
        };
        let route = Route {
            owner: Owner::Here,
            zookeeper: None,
            may_be_local: write.is_local_session,
            request_bytes: write.body.len(),
        };
        self.propose(origin, write.update, write.identities, route, cx);
    }

    /// Only a txn can answer what a learner has forwarded, so even a malformed request becomes one.
    /// Returns whether it is a write that a member with a full disk would have refused.
    pub fn propose_forwarded(
        &mut self,
        request: &Forwarded<Bytes>,
        learner: ServerId,
        is_zookeeper: bool,
        cx: &mut Context<'_>,
    ) -> bool {
        let (session, owner) = (request.session, Owner::Learner(learner));
        let origin = Origin {
            session,
            cxid: request.cxid,
        };
        if request.op == op::CREATE_SESSION
            && let Ok(timeout_ms) = Reader::new(&request.body).int()
        {
            (self.sessions).open(origin, timeout_ms, owner, self.proposer, self.zab, cx);
            return false;
        }
        // ZooKeeper forgets a session when its close has a txn, even if that txn is an error.
        if request.op == op::CLOSE_SESSION
            && is_zookeeper
            && self.sessions.claim(session, owner) == Err(Code::SESSION_MOVED)
        {
            self.sessions.create_again(session);
        }
        let update = match Update::decode(request.op, &request.body) {
            Ok(update) if request.body.len() <= cx.config.frame_bytes_max => update,
            _ => Update::Malformed,
        };
        let who = Identities::decode(&request.identities, cx.config.skip_acl)
            .with_providers(&cx.config.security.providers);
        // A leader does not hear of its learners' local sessions, so any unknown one may be such.
        let may_be_local =
            self.zab.ensemble().local_sessions && !cx.state.sessions.contains_key(&session);
        let route = Route {
            owner,
            zookeeper: is_zookeeper.then_some(learner),
            may_be_local,
            request_bytes: request.body.len(),
        };
        self.propose(origin, &update, &who, route, cx);
        !update.only_removes()
    }

    #[inline]
    fn propose(
        &mut self,
        origin: Origin,
        update: &Update<'_>,
        identities: &Identities,
        route: Route,
        cx: &mut Context<'_>,
    ) {
        let global = self.sessions.claim(origin.session, route.owner);
        let is_unknown = global == Err(Code::SESSION_EXPIRED);
        let author = Author {
            identities,
            session: if is_unknown && route.may_be_local {
                Ok(())
            } else {
                global
            },
            global_session: global,
            pressure: self.pressure,
        };
        let (proposer, zab) = (&mut *self.proposer, &mut *self.zab);
        match update {
            // Any other result could pass for that of a write with the same xid on the new connection.
            _ if global == Err(Code::SESSION_MOVED) => {
                proposer.propose_error(origin, Code::SESSION_MOVED, zab, cx)
            }
            // Its close is under way already. Java needs a txn for each request that it forwards.
            Update::CloseSession if is_unknown && self.sessions.exists(origin.session, cx) => {
                proposer.propose_error(origin, Code::SESSION_EXPIRED, zab, cx)
            }
            Update::CloseSession => {
                (self.sessions).close(origin, route.zookeeper, proposer, zab, cx)
            }
            Update::Reconfig(request) => self.propose_reconfig(origin, request, author, cx),
            Update::One(_) | Update::Multi(_)
                if route.request_bytes > limits(cx.config, zab).request_bytes =>
            {
                proposer.refuse_oversized(origin, zab, cx)
            }
            _ => proposer.propose(origin, zab, cx, |prepare| prepare.update(update, author)),
        }
    }

    fn propose_reconfig(
        &mut self,
        origin: Origin,
        request: &Reconfig<'_>,
        author: Author<'_>,
        cx: &mut Context<'_>,
    ) {
        let mut plan = match self.zab.ensemble().reconfig {
            true => author
                .session
                .and_then(|()| self.zab.plan_reconfig(request)),
            false => Err(Code::RECONFIG_DISABLED),
        };
        self.proposer.propose(origin, self.zab, cx, |prepare| {
            prepare.reconfig(&mut plan, author.identities)
        });
        if let Ok(next) = plan {
            self.zab.note_reconfig(next);
        }
    }
}
