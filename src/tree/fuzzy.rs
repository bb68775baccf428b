//! Mends a tree from a Java snapshot, which was written while txns went on applying.

use super::{NewNode, StoredStat, Tree};
use crate::id::Zxid;
use crate::path;
use crate::wire::records::AclList;

impl Tree {
    /// If the node is there already, its parent may still predate it, and its ACL may have
    /// missed the snapshot's table (ZOOKEEPER-4846). So may its session.
    pub fn note_repeated_create(
        &mut self,
        path: &[u8],
        acl: AclList<'_>,
        parent_cversion: i32,
        created: StoredStat,
    ) {
        let Some(id) = self.find(path).and_then(|id| id.link()) else {
            return;
        };
        self.set_acl(id, acl, self[id].meta.stored.aversion);
        if self[id].meta.stored.owner == created.owner {
            self.set_ttl_lookalike(id, created.is_ttl_lookalike);
        }
        self.update(self[id].parent, |parent| {
            parent.meta = parent
                .meta
                .with_child_created(parent_cversion, created.czxid);
            parent.meta.children -= 1;
        });
    }

    /// The node was gone by the time it was to be written, but its parent may predate that.
    pub fn note_missed_delete(&mut self, path: &[u8], zxid: Zxid) {
        if let Some(parent) = path::split(path).and_then(|(parent, _)| self.find(parent)) {
            self.update(parent, |parent| {
                parent.meta.children += 1;
                parent.meta = parent.meta.with_child_deleted(zxid);
            });
        }
    }

    /// A tree from ZooKeeper 3.4 has no `/zookeeper/config`.
    pub fn add_missing_built_ins(&mut self) {
        let new = Tree::default();
        for path in [path::ZOOKEEPER, path::QUOTA, path::CONFIG] {
            let node = &new[new.find(path).expect("a new tree has it")];
            _ = self.restore(NewNode {
                path,
                data: node.data(),
                acl: new.acl(node),
                stored: node.meta.stored,
            });
        }
    }

    pub fn delete_below(&mut self, path: &[u8], zxid: Zxid) {
        let below: Vec<_> = self
            .find(path)
            .into_iter()
            .flat_map(|top| self.subtree(top).skip(1))
            .collect();
        for id in below.into_iter().rev() {
            _ = self.delete(id, &self.path(id), zxid, None);
        }
    }
}
