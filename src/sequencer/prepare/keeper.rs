//! Turns Keeper's writes into changes that ZooKeeper has. One that changes nothing becomes a check of its path.

use std::collections::BTreeMap;

use super::{Author, ChangeList, Prepare, require, valid, with_parent};
use crate::acl::{Identities, perm};
use crate::path;
use crate::txn::Change;
use crate::wire::codes::Code;
use crate::wire::keeper::KeeperWrite;
use crate::wire::request::{CreateMode, Write};

/// How many changes in flight the recursive removes of one txn may look through.
pub(super) const SEARCH_STEPS_MAX: usize = 1 << 20;
/// What a delete takes in a multi beside its path.
const DELETE_BYTES: usize = 12;
/// On this error ClickHouse deletes a subtree znode by znode.
const TOO_LARGE: Code = Code::NOT_EMPTY;

impl Prepare<'_> {
    pub(super) fn keeper_write(
        &mut self,
        write: KeeperWrite<'_>,
        author: Author<'_>,
        list: &mut ChangeList,
        steps_left: &mut usize,
    ) -> Result<(), Code> {
        author.session?;
        let (path, who, count) = (valid(write.path())?, author.identities, list.count);
        let push = |_: &mut Self, change: Change<'_>| list.push(&change);
        match write {
            KeeperWrite::CreateIfAbsent(create) => {
                let is_sequential =
                    CreateMode::from_flags(create.flags).is_some_and(|it| it.sequential);
                require(!is_sequential, Code::BAD_ARGUMENTS)?;
                excuse(self.create(create, author, push), &[Code::NODE_EXISTS])?
            }
            KeeperWrite::TryDelete { version, .. } => {
                let path = Some(path);
                let result = self.operation(Write::Delete { path, version }, author, push);
                excuse(result, &[Code::NO_NODE, Code::BAD_VERSION, Code::NOT_EMPTY])?
            }
            KeeperWrite::DeleteAll { limit, .. } => {
                let room = self.limits.request_bytes.saturating_sub(list.bytes.len());
                let found = self.subtree(path, who, (limit as usize, room), steps_left);
                let paths = found
                    .or_else(|code| require(code == Code::NO_NODE, code).map(|()| Vec::new()))?;
                paths
                    .iter()
                    .rev()
                    .for_each(|path| self.remove_into(path, list));
            }
            KeeperWrite::Check(check) => check.judge(self.node(path).and_then(|node| {
                who.require(node.acl(), perm::READ)?;
                Ok(node.meta.stat(node.data_len))
            }))?,
        }
        if list.count == count {
            list.push(&Change::Check { path, version: -1 });
        }
        Ok(())
    }

    /// Parents first. It takes the rights that listing them and deleting each would.
    fn subtree(
        &self,
        top: &[u8],
        who: &Identities,
        (count_max, bytes_max): (usize, usize),
        steps_left: &mut usize,
    ) -> Result<Vec<Vec<u8>>, Code> {
        require(!path::is_built_in(top), Code::BAD_ARGUMENTS)?;
        who.require(self.node(with_parent(Some(top))?.1)?.acl(), perm::DELETE)?;
        self.node(top)?;
        let (mut paths, mut bytes, mut at) = (vec![top.to_vec()], top.len() + DELETE_BYTES, 0);
        let (mut in_flight, searched) = (None::<BTreeMap<_, _>>, who.bytes_searched());
        while let Some(parent) = paths.get(at).cloned() {
            let (node, known) = (self.node(&parent).expect("it was listed"), paths.len());
            let count = node.meta.children as usize;
            let least_bytes = bytes + count * (parent.len() + DELETE_BYTES);
            let fits = known + count <= count_max && least_bytes <= bytes_max;
            require(fits && !who.searched_too_much(searched), TOO_LARGE)?;
            at += 1;
            if count == 0 {
                continue;
            }
            who.require(node.acl(), perm::READ)?;
            who.require(node.acl(), perm::DELETE)?;
            let committed = self.tree.find(&parent).map(|id| &self.tree[id]);
            for child in committed.into_iter().flat_map(|it| self.tree.children(it)) {
                *steps_left = steps_left.checked_sub(1).ok_or(TOO_LARGE)?;
                let path = [&parent, &b"/"[..], child.name()].concat();
                paths.extend(self.node(&path).is_ok().then_some(path));
            }
            if paths.len() < known + count {
                if in_flight.is_none() {
                    *steps_left = steps_left
                        .checked_sub(self.pending.len())
                        .ok_or(TOO_LARGE)?;
                }
                let all = in_flight.get_or_insert_with(|| self.pending.new_below(self.tree, top));
                paths.extend(all.remove(&parent[..]).into_iter().flatten().map(Vec::from));
            }
            // The server itself makes znodes under /zookeeper, which no txn in flight shows.
            require(paths.len() == known + count, TOO_LARGE)?;
            bytes += paths[known..]
                .iter()
                .map(|it| it.len() + DELETE_BYTES)
                .sum::<usize>();
        }
        Ok(paths)
    }
}

fn excuse(result: Result<(), Code>, harmless: &[Code]) -> Result<(), Code> {
    result.or_else(|code| require(harmless.contains(&code), code))
}
