//! The seeds, and the finds that take a running server to show.

use std::time::Duration;

use super::server::Server;
use super::server::socket::LEADER;
use super::{TARGETS, Target, check_serves, members, records};
use crate::hard_state::HardState;
use crate::id::{Epoch, ServerId, SessionId, Zxid};
use crate::state::State;
use crate::tree::{EphemeralOwner, NewNode, StoredStat, Tree};
use crate::wire::election::Standing;
use crate::wire::jute::Writer;
use crate::wire::quorum::{SNAP_SIGNATURE, ToLearner};
use crate::wire::records::AclList;

/// A seed that is refused early leaves the code after that check unfuzzed.
#[test]
fn every_seed_is_taken_as_good() {
    for Target { name, run, seeds } in TARGETS {
        for (number, seed) in seeds().iter().enumerate() {
            assert!(run(seed), "seed {number} of {name}");
        }
        assert!(!run(b"\0nonsense"), "{name}");
    }
}

#[test]
fn zxids_rise_though_the_saved_epochs_are_behind() {
    for (last, accepted, current) in [
        (Zxid::new(Epoch(5), 1), 0, 0),
        (Zxid::new(Epoch(5), u32::MAX), 0, 0),
        (Zxid::ZERO, 0, 5),
    ] {
        let batches = check_serves(
            &State::empty_at(last),
            HardState::in_epochs(Epoch(accepted), Epoch(current)),
        );
        assert!(!batches.contains(&0));
    }
}

#[test]
fn a_snap_from_beyond_its_leaders_epoch_is_refused() {
    for (epoch, is_refused) in [(1, false), (2, true)] {
        let mut input = members::election(ServerId(2), Standing::Leading);
        input.write(LEADER, |out| {
            ToLearner::LeaderInfo(Epoch(1), b"").encode(out);
            ToLearner::Snap(Zxid::new(Epoch(epoch), 1)).encode(out);
            out.raw(&records(&State::default())).raw(SNAP_SIGNATURE);
            let (epoch, membership) = (Epoch(1), &b""[..]);
            ToLearner::NewLeader { epoch, membership }.encode(out);
        });
        let mut server = Server::new(members::CONFIG.clone());
        (input.0.iter()).for_each(|(tag, body)| server.play(*tag, body));
        assert_eq!(server.has_refused, is_refused);
    }
}

#[test]
fn expiry_and_reaping_pass_over_nodes_that_cannot_be_deleted() {
    let (session, none) = (EphemeralOwner(7), EphemeralOwner::default());
    for nodes in [
        &[("/", session)][..],
        &[("/", none), ("/zookeeper", session)],
        &[("/", none), ("/e", session), ("/e/child", none)],
        &[("/", none), ("/e", session), ("/e/child", session)],
        &[("/", none), ("/zookeeper", EphemeralOwner::CONTAINER)],
    ] {
        let node = |&(path, owner): &(&'static str, EphemeralOwner)| NewNode {
            path: path.as_bytes(),
            data: None,
            acl: AclList::OPEN,
            stored: StoredStat {
                owner,
                cversion: 1,
                ..StoredStat::default()
            },
        };
        let sessions = [(SessionId(session.0), Duration::ZERO)].into();
        let mut state = State::new(Tree::with_root(node(&nodes[0])), sessions, Zxid(1));
        for child in &nodes[1..] {
            state.tree.restore(node(child)).unwrap();
        }
        assert!(!check_serves(&state, Default::default()).contains(&0));
    }
}
