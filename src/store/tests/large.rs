//! Snapshots of several blocks, which are decoded apart from their tree.

use std::time::Duration;

use super::rig::Rig;
use crate::id::{SessionId, StoreId, Zxid};
use crate::state::State;
use crate::store::Disk;
use crate::store::snapshot::{self, SnapshotWriter};
use crate::tree::{EphemeralOwner, NewNode, StoredStat};
use crate::wire::records::AclList;

#[test]
fn every_node_comes_back_with_what_the_digest_does_not_cover() {
    // This session's id has the bits of a TTL, and the next id is no session.
    let (session, mut state) = (SessionId(0xff << 56 | 7), State::empty_at(Zxid(9)));
    state.sessions.insert(session, Duration::from_secs(4));
    let (paths, data) = (
        Vec::from_iter((0..6000).map(|it| format!("/{it}"))),
        [7; 3000],
    );
    for (at, path) in paths.iter().enumerate() {
        let owner = [0, session.0, session.0 + 1][at % 3];
        let node = NewNode {
            path: path.as_bytes(),
            data: (at % 7 > 0).then_some(&data[..at % data.len()]),
            acl: [AclList::OPEN, AclList::READ_ONLY][at % 2],
            stored: StoredStat {
                owner: EphemeralOwner(owner),
                is_ttl_lookalike: owner == session.0,
                ..StoredStat::default()
            },
        };
        state.tree.restore(node).unwrap();
    }
    let (rig, store) = (Rig::new(1), StoreId(1));
    let (mut writer, mut blocks) = (SnapshotWriter::new(store, state.freeze()), 1);
    rig.disk.create_dir(&rig.layout.snapshot_dir).unwrap();
    let file = rig.layout.snapshot(state.zxid);
    while writer
        .step(&rig.disk, &rig.layout, &file)
        .unwrap()
        .is_none()
    {
        // Each block says for itself whether it is compressed.
        writer.compresses ^= true;
        blocks += 1;
    }
    assert!(blocks > 3, "{blocks} blocks");

    let (loaded, _) = snapshot::load(&rig.disk, &rig.layout, store, state.zxid).unwrap();
    assert_eq!(loaded.tree.len(), state.tree.len());
    assert_eq!(loaded.tree.ephemerals(session).count(), paths.len() / 3);
    for path in paths {
        let [was, is] = [&state.tree, &loaded.tree].map(|tree| {
            let node = &tree[tree.find(path.as_bytes()).unwrap()];
            (node.meta, node.data(), tree.acl(node))
        });
        assert_eq!(is, was, "{path}");
    }
}
