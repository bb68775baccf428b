//! Ephemerals whose owner has the bits of a TTL.

use crate::id::{SessionId, Zxid};
use crate::state::State;
use crate::store::snapshot::{Decoder, Encoder};
use crate::txn::{Change, CreateKind, Txn, TxnHeader};
use crate::wire::records::{AclList, PathList};

const LOOKALIKE: SessionId = SessionId(0xff00_0000_1234_0000);
const OPEN: Change<'_> = Change::CreateSession { timeout_ms: 1 };
const CLOSE: Change<'_> = Change::CloseSession {
    ephemerals: PathList::EMPTY,
};
const EPHEMERAL: CreateKind = CreateKind::Plain {
    ephemeral: true,
    with_stat: false,
};

#[test]
fn owners_of_each_kind_survive_a_snapshot() {
    for member in [0, 127, 128, 254, 255] {
        let session = SessionId(member << 56 | 0x1234_0000);
        let mut state = holding(session);
        let others = [
            create(b"/ttl", CreateKind::Ttl(5)),
            create(b"/container", CreateKind::Container),
        ];
        for change in others {
            state.apply(&txn(session, change), &mut ()).unwrap();
        }
        for mut state in [reloaded(&state), state] {
            let stored = |path| state.tree[state.tree.find(path).unwrap()].meta.stored;
            assert_eq!(stored(b"/lock").session(), Some(session));
            assert_eq!(stored(b"/ttl").ttl_ms(), Some(5));
            assert!(stored(b"/container").is_reapable());
            state.apply(&txn(session, CLOSE), &mut ()).unwrap();
            assert_eq!(state.tree.find(b"/lock"), None);
            assert_eq!(state.tree.len(), State::default().tree.len() + 2);
        }
    }
}

#[test]
fn a_session_that_missed_a_fuzzy_snapshot_gets_its_ephemeral_back() {
    let mut state = holding(LOOKALIKE);
    state.sessions.clear();
    let mut state = reloaded(&state);
    for change in [OPEN, create(b"/lock", EPHEMERAL)] {
        state.apply_over_fuzzy(&txn(LOOKALIKE, change));
    }
    assert_eq!(state.tree.ephemerals(LOOKALIKE).count(), 1);
    assert_eq!(state.tree.reapable_after(super::NodeId::ROOT), None);
}

#[test]
fn a_close_that_kept_the_node_is_replayed_as_it_was_committed() {
    let mut state = holding(LOOKALIKE);
    let close = Txn {
        digest: Some(state.tree.digest()),
        ..txn(LOOKALIKE, CLOSE)
    };
    state.apply(&close, &mut ()).unwrap();
    for state in [reloaded(&state), state] {
        let id = state.tree.reapable_after(super::NodeId::ROOT);
        assert!(id.is_some() && id == state.tree.find(b"/lock"));
        assert_eq!(state.tree.ephemeral_count(), 0);
    }
}

fn holding(session: SessionId) -> State {
    let mut state = State::default();
    for change in [OPEN, create(b"/lock", EPHEMERAL)] {
        state.apply(&txn(session, change), &mut ()).unwrap();
    }
    state
}

fn create(path: &[u8], kind: CreateKind) -> Change<'_> {
    Change::Create {
        path,
        data: None,
        acl: AclList::OPEN,
        kind,
        parent_cversion: 1,
    }
}

fn txn(session: SessionId, change: Change<'_>) -> Txn<'_> {
    let header = TxnHeader {
        session,
        cxid: 0,
        zxid: Zxid(1),
        time: 0,
    };
    Txn {
        header,
        change,
        digest: None,
    }
}

fn reloaded(state: &State) -> State {
    let (mut bytes, mut decoder) = (Vec::new(), Decoder::default());
    Encoder::new(state.freeze()).fill(&mut bytes, usize::MAX);
    decoder.feed(&bytes).unwrap();
    decoder.finish(state.zxid).unwrap()
}
