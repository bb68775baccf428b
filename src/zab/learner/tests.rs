//! A repair under a leader that may not be established yet. The simulator hardly ever has the
//! run of crashes in which trusting such a leader loses a write.

use super::*;
use crate::config::{Config, Ensemble};
use crate::hard_state::HardState;
use crate::id::SessionId;
use crate::time::Now;
use crate::transport::LinkEvent;
use crate::txn::{Change, Txn, TxnHeader};
use crate::zab::{Start, Zab};

const MEMBERS: &[u8] = b"server.1=a:2888:3888\nserver.2=b:2888:3888\nserver.3=c:2888:3888\n";
const OLD: Epoch = Epoch(1);
const NEW: Epoch = Epoch(2);

/// Member 1, which follows member 2 and has a disk that is never behind.
struct Repair {
    learner: Learner,
    member: Member,
}

impl Repair {
    /// It has been sent its leader's history, which has one old txn, and then NEWLEADER.
    fn synced() -> Repair {
        let mut config = Config::new("/data".into());
        let membership = Membership::parse(MEMBERS).unwrap();
        config.ensemble = Some(Ensemble::new(ServerId(1), membership, config.tick));
        let (elapsed, wall_ms) = Default::default();
        let hard_state = HardState {
            doubt: Some(Doubt::Damaged),
            ..HardState::in_epochs(OLD, OLD)
        };
        let member = Zab::new(
            &config,
            &Default::default(),
            Start {
                hard_state,
                ..Start::default()
            },
            Now { elapsed, wall_ms },
        )
        .member;
        let learner = Learner::new(Outcome::named(ServerId(2), &member), 0, &member);
        let mut repair = Repair { learner, member };
        assert_eq!(repair.settle(), Ok(()));
        repair.tell_link(LinkEvent::Connected);
        repair.hear(ToLearner::LeaderInfo(NEW, b""));
        repair.hear(ToLearner::Diff(Zxid::ZERO));
        repair.output().clear();
        repair.hear_proposal(Zxid::new(OLD, 1));
        let (epoch, membership) = (NEW, MEMBERS);
        repair.hear(ToLearner::NewLeader { epoch, membership });
        repair
    }

    fn tell_link(&mut self, event: LinkEvent) {
        self.member.links.hear(self.learner.link.conn(), event);
    }

    fn output(&mut self) -> &mut Vec<u8> {
        self.member.links.output(self.learner.link.conn())
    }

    fn hear(&mut self, packet: ToLearner<'_>) {
        let mut bytes = Vec::new();
        packet.encode(&mut bytes);
        self.tell_link(LinkEvent::Received(bytes.into()));
        assert_eq!(self.settle(), Ok(()));
    }

    fn hear_proposal(&mut self, zxid: Zxid) {
        let (session, mut bytes) = (SessionId(1), Vec::new());
        let txn = Txn {
            header: TxnHeader {
                session,
                cxid: 0,
                zxid,
                time: 0,
            },
            change: Change::CreateSession { timeout_ms: 4000 },
            digest: None,
        };
        txn.encode(&mut bytes);
        self.hear(ToLearner::Proposal(zxid, &bytes));
    }

    /// Fails with the reason for which it leaves its leader.
    fn settle(&mut self) -> Result<(), String> {
        let Repair { learner, member } = self;
        loop {
            learner.advance(Zxid::ZERO, member).map_err(|it| it.why)?;
            if member.is_all_durable() {
                return Ok(());
            }
            let effects = Vec::from_iter(member.outbox.drain_effects());
            for effect in effects {
                match effect {
                    Effect::Append(..) => member.txns.note_durable(member.txns.last()),
                    change => member.note_stored(change.store_change().unwrap()),
                }
            }
        }
    }

    fn assert_is_over(&mut self) {
        let mut ack = Vec::new();
        ToLeader::Ack(Zxid::new(NEW, 0)).encode(&mut ack);
        assert!(self.output().starts_with(&ack));
        assert_eq!(self.member.history.doubt(), None);
        assert_eq!(self.member.history.current_epoch(), NEW);
    }
}

#[test]
fn a_repair_acknowledges_nothing_to_a_leader_that_shows_no_quorum() {
    let mut repair = Repair::synced();
    assert_eq!(repair.output().len(), 0);
    repair.member.now.elapsed += repair.member.settings.tick * 2;
    let why = repair.settle().unwrap_err();
    assert!(why.contains("only an established one"), "{why}");
    assert!(repair.member.history.hard_state().is_damaged());
    assert!(repair.member.history.current_epoch() < NEW);
}

#[test]
fn a_ping_ends_a_repair() {
    let mut repair = Repair::synced();
    repair.hear(ToLearner::Ping(Zxid::ZERO));
    repair.assert_is_over();
}

#[test]
fn a_txn_of_the_new_epoch_ends_a_repair() {
    let mut repair = Repair::synced();
    repair.hear_proposal(Zxid::new(NEW, 1));
    repair.assert_is_over();
}
