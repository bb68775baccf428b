//! On a learner: which of a client's identities go to the leader with a write.

use std::collections::BTreeSet;

use super::messages::Write;
use crate::path;
use crate::tree::Tree;
use crate::wire::request::Update;
use crate::zab::Zab;

/// Each is a search for a whole path.
const ANCESTORS_MAX: usize = 32;

#[inline]
pub fn identities(write: &Write<'_>, zab: &Zab, tree: &Tree) -> Vec<u8> {
    if !write.identities.has_ascii_digests() || !zab.follows_zookeeper() {
        return write.identities.encode();
    }
    let writes = match write.update {
        Update::One(one) => std::slice::from_ref(one),
        Update::Multi(all) => &all[..],
        _ => &[],
    };
    // The node's own ACL decides, or its parent's. A parent that is still in flight has got its own so.
    let guards = writes.iter().filter_map(|it| it.path()).flat_map(|path| {
        let upwards = std::iter::successors(Some(path), |it| Some(path::split(it)?.0));
        upwards
            .take(ANCESTORS_MAX)
            .filter_map(|it| tree.find(it))
            .take(2)
    });
    let distinct = BTreeSet::from_iter(guards);
    (write.identities).encode_for_zookeeper(distinct.into_iter().map(|id| tree.acl(&tree[id])))
}
