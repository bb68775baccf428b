//! A snapshot's sessions and nodes, or its largest subtrees.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use serde_json::json;

use super::print::{self, Printer, text};
use super::txns::Filter;
use crate::cli::tool::time;
use crate::path;
use crate::state::State;
use crate::tree::{EphemeralOwner, FrozenTree, Node, Walk};
use crate::wire::records::AclList;

pub fn print(
    state: &State,
    filter: &Filter,
    largest: Option<usize>,
    out: &mut Printer,
) -> io::Result<()> {
    out.print(&json!({
        "snapshot": state.zxid.to_string(),
        "znodes": state.tree.len(),
        "sessions": state.sessions.len(),
        "bytes": state.tree.data_bytes(),
    }))?;
    let tree = state.tree.freeze();
    if let Some(count) = largest {
        return largest_subtrees(&tree, filter, count)
            .into_iter()
            .try_for_each(|(bytes, nodes, path)| {
                out.print(
                    &json!({"subtree": text(or_root(&path)), "znodes": nodes, "bytes": bytes}),
                )
            });
    }
    for (session, timeout) in &state.sessions {
        if filter
            .session
            .map_or(filter.covers(b""), |wanted| wanted == session.0)
        {
            out.print(
                &json!({"session": session.to_string(), "timeout_ms": timeout.as_millis() as u64}),
            )?;
        }
    }
    let mut walk = Walk::default();
    while let Some((path, node, acl)) = walk.next(&tree) {
        if filter.covers(path) && is_owned(node, filter) {
            print_node(or_root(path), node, tree.acl(acl), out)?;
        }
    }
    Ok(())
}

fn print_node(path: &[u8], node: &Node, acl: AclList<'_>, out: &mut Printer) -> io::Result<()> {
    let (stat, stored) = (node.stat(), node.meta.stored);
    let mut record = json!({
        "path": text(path),
        "czxid": stat.czxid.to_string(),
        "mzxid": stat.mzxid.to_string(),
        "pzxid": stat.pzxid.to_string(),
        "ctime": time(stat.ctime),
        "mtime": time(stat.mtime),
        "version": stat.version,
        "cversion": stat.cversion,
        "aversion": stat.aversion,
        "children": stat.num_children,
    });
    if let Some(session) = stored.session() {
        record["ephemeral_owner"] = session.to_string().into();
    } else if let Some(ms) = stored.ttl_ms() {
        record["ttl_ms"] = ms.into();
    } else if stored.owner == EphemeralOwner::CONTAINER {
        record["container"] = true.into();
    }
    record["acl"] = print::acl(acl);
    out.add_data(&mut record, node.data());
    out.print(&record)
}

/// Bytes of paths and data, nodes and path, largest first. It holds only the line of open ancestors.
fn largest_subtrees(tree: &FrozenTree, filter: &Filter, count: usize) -> Vec<(u64, u64, Vec<u8>)> {
    // For each: the length of its path, which `last` starts with, then bytes and nodes so far.
    let mut open: Vec<(usize, u64, u64)> = Vec::new();
    let (mut walk, mut last, mut largest) = (Walk::default(), Vec::new(), BinaryHeap::new());
    loop {
        let next = walk.next(tree);
        let parent_len = next.and_then(|(path, ..)| memchr::memrchr(b'/', path));
        while let Some((len, bytes, nodes)) = open.pop_if(|(len, ..)| Some(*len) > parent_len) {
            if let Some(parent) = open.last_mut() {
                (parent.1, parent.2) = (parent.1 + bytes, parent.2 + nodes);
            }
            let beats = |Reverse((least, ..)): &Reverse<(u64, u64, Vec<u8>)>| bytes > *least;
            if nodes > 0
                && filter.covers(&last[..len])
                && (largest.len() < count || largest.peek().is_some_and(beats))
            {
                largest.push(Reverse((bytes, nodes, last[..len].to_vec())));
                if largest.len() > count {
                    largest.pop();
                }
            }
        }
        let Some((path, node, _)) = next else { break };
        let counts = u64::from(is_owned(node, filter));
        open.push((
            path.len(),
            counts * (or_root(path).len() + node.data_len()) as u64,
            counts,
        ));
        path.clone_into(&mut last);
    }
    largest
        .into_sorted_vec()
        .into_iter()
        .map(|Reverse(subtree)| subtree)
        .collect()
}

fn is_owned(node: &Node, filter: &Filter) -> bool {
    filter
        .session
        .is_none_or(|session| node.stat().ephemeral_owner == session)
}

fn or_root(path: &[u8]) -> &[u8] {
    if path.is_empty() { path::ROOT } else { path }
}
