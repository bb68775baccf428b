//! The one history that every server and client must agree with.
//!
//! A txn counts as committed from the moment that a serving member has applied it, or a client
//! has been shown it. Whatever is shown later must continue from there.

use std::collections::BTreeMap;
use std::time::Duration;

use super::agenda::Agenda;
use super::model::Model;
use super::plan::{Plan, SESSION_TIMEOUT};
use super::request::Request;
use super::tally::Path;
use crate::config::{Ensemble, Membership};
use crate::id::{Epoch, SessionId, Zxid};
use crate::state::{Divergence, State};
use crate::txn::{Change, Txn};
use crate::wire::codes::{Code, xid};

/// A server, one of its starts, and how many times it had lost the lead by then.
pub type Leader = (usize, u32, u32);

struct Proposal {
    bytes: Vec<u8>,
    follows: Zxid,
    /// It ends a session whose time was not up.
    is_early: bool,
}

pub struct Write {
    pub request: Request,
    /// The write before it on its connection.
    pub after: Option<i32>,
    /// The end of history when it was sent.
    pub floor: Zxid,
    pub outcome: Option<(Zxid, Code)>,
}

#[derive(Default)]
pub struct Session {
    /// Those of its newest connection. No older one's may take effect.
    pub writes: BTreeMap<i32, Write>,
    /// The last of them that took effect.
    last_xid: i32,
    /// The leader is sure to have heard from it since then.
    pub heard_at: Duration,
    /// When its client last sent anything, and last did so later than a real client would have.
    pub sent_at: Duration,
    pub lapsed_at: Duration,
    pub is_expired: bool,
}

impl Session {
    /// Its client has had the answer to a handshake that it sent at `dialed_at`.
    pub fn note_connected(&mut self, dialed_at: Duration) {
        (self.heard_at, self.last_xid) = (dialed_at, 0);
        self.writes.clear();
    }
}

pub struct History {
    pub is_standalone: bool,
    /// From then on a leader's tree may have been wrong, and so the digests in its txns.
    pub distrusts_digests: bool,
    /// With when it began to serve.
    leaders: BTreeMap<Epoch, (Leader, Duration)>,
    proposals: BTreeMap<Zxid, Proposal>,
    /// With the tree's digest after each.
    committed: BTreeMap<Zxid, u64>,
    pub state: State,
    pub model: Model,
    pub membership: Membership,
    pub sessions: BTreeMap<SessionId, Session>,
}

impl History {
    pub fn new(plan: &Plan, start: Zxid) -> History {
        let state = State::empty_at(start);
        History {
            is_standalone: plan.is_standalone(),
            distrusts_digests: false,
            leaders: BTreeMap::new(),
            proposals: BTreeMap::new(),
            committed: BTreeMap::from([(start, state.tree.digest())]),
            state,
            model: Model::default(),
            membership: plan.membership(),
            sessions: BTreeMap::new(),
        }
    }

    pub fn end(&self) -> Zxid {
        self.state.zxid
    }

    pub fn note_leader(&mut self, epoch: Epoch, leader: Leader, agenda: &mut Agenda) {
        let (first, _) = self.leaders.entry(epoch).or_insert_with(|| {
            agenda.tally.note(Path::Epoch);
            (leader, agenda.now)
        });
        assert_eq!(*first, leader, "epoch {} has two leaders", epoch.0);
    }

    /// The newest leader has a committed membership, or else completes a reconfig that was open:
    /// as in ZooKeeper, it may have saved that one's file and lost its txn.
    pub fn note_membership(&mut self, epoch: Epoch, ensemble: &Ensemble) {
        let is_newest = self
            .leaders
            .last_key_value()
            .is_some_and(|(&last, _)| last == epoch);
        let (theirs, committed) = (&ensemble.membership, self.membership.version);
        // A successor that led for less than a step, and so unseen, may have completed its reconfig.
        let is_open_here = (ensemble.next.as_ref())
            .is_some_and(|next| next.version == committed && committed.epoch() == epoch);
        let version = theirs.version;
        if !is_newest || is_open_here || version == committed {
            return;
        }
        assert!(version > committed, "a leader lacks reconfig {committed}");
        let is_first = version.counter() == 0 && theirs.voters().eq(self.membership.voters());
        assert!(
            is_first || self.proposals.contains_key(&version),
            "nobody asked for {version}"
        );
        self.membership = theirs.clone();
    }

    /// A server has handed this txn to its log, just after `follows`.
    pub fn note_logged(&mut self, zxid: Zxid, bytes: &[u8], follows: Zxid, agenda: &mut Agenda) {
        // A standalone server uses again the zxids that it lost in a crash.
        let may_differ = self.is_standalone && zxid > self.end();
        if let Some(known) = self.proposals.get(&zxid).filter(|_| !may_differ) {
            return assert!(known.bytes == bytes, "two txns are numbered {zxid}");
        }
        if zxid.next().is_none() {
            agenda.tally.note(Path::CounterSpent);
        }
        let txn = Txn::decode(bytes).unwrap();
        let session = self.sessions.get(&txn.header.session);
        let heard_at = session.map(|session| session.heard_at);
        let led_since = self.leaders.get(&zxid.epoch()).map(|&(_, since)| since);
        let is_early = is_expiry(&txn)
            && agenda.now < heard_at.max(led_since).unwrap_or_default() + SESSION_TIMEOUT;
        let proposal = Proposal {
            bytes: bytes.into(),
            follows,
            is_early,
        };
        self.proposals.insert(zxid, proposal);
    }

    /// A member without a leader keeps this session's client believing in it.
    pub fn note_held(&self, id: SessionId, now: Duration) {
        // The reply to its handshake may still be on its way.
        let Some(session) = self.sessions.get(&id) else {
            return;
        };
        let is_punctual = now < session.sent_at + SESSION_TIMEOUT / 3
            && now > session.lapsed_at + 2 * SESSION_TIMEOUT;
        assert!(
            !(session.is_expired && is_punctual),
            "expired session {id} is held"
        );
    }

    pub fn note_applied(&mut self, state: &State, agenda: &mut Agenda) {
        self.note_shown(state.zxid, agenda);
        let (zxid, digest) = (state.zxid, state.tree.digest());
        assert_eq!(self.committed[&zxid], digest, "trees differ at {zxid}");
    }

    pub fn note_shown(&mut self, zxid: Zxid, agenda: &mut Agenda) {
        let (end, mut at, mut fresh) = (self.end(), zxid, Vec::new());
        while at > end {
            fresh.push(at);
            at = self.proposals[&at].follows;
        }
        assert!(
            at == end || (fresh.is_empty() && self.committed.contains_key(&zxid)),
            "a history that ends in {zxid} was shown, and so was another that ends in {end}"
        );
        for zxid in fresh.into_iter().rev() {
            self.commit(zxid, agenda);
        }
    }

    fn commit(&mut self, zxid: Zxid, agenda: &mut Agenda) {
        let proposal = &self.proposals[&zxid];
        let txn = Txn::decode(&proposal.bytes).unwrap();
        let (id, xid) = (txn.header.session, txn.header.cxid);
        assert!(zxid.follows(self.state.zxid), "history has a gap at {zxid}");
        assert!(!proposal.is_early, "{zxid} expires session {id} early");
        let was_open = self.state.sessions.contains_key(&id);
        match self.state.apply(&txn, &mut ()) {
            Err(Divergence::Digest(_)) if self.distrusts_digests => {}
            applied => applied.unwrap(),
        }
        self.committed.insert(zxid, self.state.tree.digest());
        match txn.change {
            Change::CreateSession { .. } => return assert!(!was_open, "{id} is made twice"),
            Change::CloseSession { .. } => self.model.close(id, zxid),
            Change::Reconfig { membership } => {
                self.membership = Membership::parse(membership).unwrap();
                agenda.tally.note(Path::Reconfig);
            }
            _ => {}
        }
        if is_expiry(&txn) {
            let session = self.sessions.entry(id).or_default();
            session.is_expired = true;
            return agenda.tally.note(Path::Expiry);
        }

        // These name no connection, and a reply never carries them as a result.
        let code = code_of(txn.change);
        match code {
            _ if xid == xid::NO_OP => {
                assert!(matches!(txn.change, Change::Error(_)), "{zxid} is no no-op");
                return agenda.tally.note(Path::Move);
            }
            Code::SESSION_MOVED => {
                assert!(xid != 0, "{zxid} refuses a session id that was given twice");
                return agenda.tally.note(Path::Moved);
            }
            Code::SESSION_EXPIRED => return assert!(!was_open, "{zxid} refuses a live session"),
            _ => {}
        }

        let session = self.sessions.get_mut(&id).expect("a client's session");
        let write = (session.writes.get(&xid)).filter(|it| it.request.may_become(txn.change));
        let write =
            write.unwrap_or_else(|| panic!("{zxid} is from a connection that {id} has left"));
        assert!(write.outcome.is_none(), "{zxid} repeats a write");
        assert!(write.floor < zxid, "{zxid} is ordered before it was sent");
        let is_done = |xid| session.writes[&xid].outcome.is_some();
        assert!(write.after.is_none_or(is_done), "{zxid} overtakes a write");
        if let Request::Edit(edits) = &write.request {
            assert!(was_open, "{zxid} is by a closed session");
            assert!(
                session.last_xid < xid,
                "{zxid} is out of its client's order"
            );
            session.last_xid = xid;
            assert_eq!(code, self.model.edit(edits, id, zxid), "{zxid}'s result");
        }
        let write = session.writes.get_mut(&xid).expect("it was just read");
        write.outcome = Some((zxid, code));
    }
}

/// Clients' xids start at 1.
fn is_expiry(txn: &Txn<'_>) -> bool {
    matches!(txn.change, Change::CloseSession { .. }) && txn.header.cxid == 0
}

fn code_of(change: Change<'_>) -> Code {
    match change {
        Change::Error(code) => code,
        Change::Multi(multi) => {
            let mut codes = multi.changes().map(code_of);
            codes.find(|&code| code != Code::OK).unwrap_or(Code::OK)
        }
        _ => Code::OK,
    }
}
