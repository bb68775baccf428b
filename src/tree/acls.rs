//! Each distinct ACL is stored once, for as long as a node uses it.

use std::sync::Arc;

use crate::index::Index;
use crate::pages::{Pages, Slab};
use crate::wire::records::AclList;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AclId(pub u32);

impl AclId {
    /// Nearly every node has the open ACL, so it needs no entry and no count.
    pub const OPEN: AclId = AclId(u32::MAX);
}

#[derive(Clone)]
pub struct Interned {
    pub list: Arc<[u8]>,
    users: u32,
}

#[derive(Default)]
pub struct Acls {
    slots: Slab<Interned>,
    index: Index,
    list_bytes: usize,
}

impl Acls {
    /// About how much memory they take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.list_bytes + 64 * self.slots.len()
    }

    pub fn pages(&self) -> &Pages<Interned> {
        self.slots.pages()
    }

    /// `None` is the open ACL.
    #[inline]
    pub fn get(&self, id: AclId) -> Option<&Arc<[u8]>> {
        (id != AclId::OPEN).then(|| &self.slots[id.0].list)
    }

    pub fn acquire(&mut self, acl: AclList<'_>) -> AclId {
        if acl == AclList::OPEN {
            return AclId::OPEN;
        }
        let tag = self.index.tag(acl.0);
        let slot = self
            .index
            .find(tag, |slot| *self.slots[slot].list == *acl.0);
        let slot = slot.unwrap_or_else(|| {
            let slot = self.slots.insert(Interned {
                list: acl.0.into(),
                users: 0,
            });
            self.index.insert(tag, slot);
            self.list_bytes += acl.0.len();
            slot
        });
        self.slots[slot].users += 1;
        AclId(slot)
    }

    pub fn release(&mut self, id: AclId) {
        if id == AclId::OPEN {
            return;
        }
        self.slots[id.0].users -= 1;
        if self.slots[id.0].users == 0 {
            let unused = self.slots.remove(id.0);
            self.list_bytes -= unused.list.len();
            self.index.remove(self.index.tag(&*unused.list), id.0);
        }
    }
}
