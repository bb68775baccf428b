//! What one server with no faults would hold, at every point in history. It works from the
//! clients' requests, and shares no code with the server.

use super::request::{Edit, Key, PATHS, Value};
use crate::id::{SessionId, Zxid};
use crate::wire::codes::{Code, EventKind};

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub value: Value,
    pub version: i32,
    owner: Option<SessionId>,
}

/// Each key's changes, oldest first.
#[derive(Default)]
pub struct Model([Vec<(Zxid, Option<Node>)>; PATHS.len()]);

impl Model {
    /// The key's last change up to `zxid`.
    pub fn at(&self, key: Key, zxid: Zxid) -> (Zxid, Option<Node>) {
        let known = &self.0[key][..self.count_changes(key, zxid)];
        known.last().copied().unwrap_or((Zxid::ZERO, None))
    }

    /// How many changes the key has had, up to `zxid`.
    pub fn count_changes(&self, key: Key, zxid: Zxid) -> usize {
        self.0[key].partition_point(|change| change.0 <= zxid)
    }

    /// The event for the key's change with this index.
    pub fn event(&self, key: Key, index: usize) -> Option<(Zxid, EventKind)> {
        let (zxid, node) = *self.0[key].get(index)?;
        let kind = match node {
            None => EventKind::Deleted,
            Some(Node { version: 0, .. }) => EventKind::Created,
            Some(_) => EventKind::DataChanged,
        };
        Some((zxid, kind))
    }

    /// The last txn up to `zxid` that created or deleted a key.
    pub fn children_changed(&self, zxid: Zxid) -> Zxid {
        let last_of = |key| {
            let indexes = (0..self.count_changes(key, zxid)).rev();
            let mut events = indexes.filter_map(|index| self.event(key, index));
            events.find(|(_, kind)| *kind != EventKind::DataChanged)
        };
        let lasts = (0..PATHS.len()).filter_map(last_of);
        lasts.map(|(zxid, _)| zxid).max().unwrap_or(Zxid::ZERO)
    }

    /// All or nothing.
    pub fn edit(&mut self, edits: &[(Key, Edit)], by: SessionId, zxid: Zxid) -> Code {
        let refusal = edits.iter().find_map(|&(key, edit)| {
            let fits = |node: Node, version| version == -1 || version == node.version;
            let node = match (edit, self.at(key, zxid).1) {
                (Edit::Create { .. }, Some(_)) => return Some(Code::NODE_EXISTS),
                (Edit::Create { value, ephemeral }, None) => Some(Node {
                    value,
                    version: 0,
                    owner: ephemeral.then_some(by),
                }),
                (_, None) => return Some(Code::NO_NODE),
                (Edit::Set { value, version }, Some(node)) if fits(node, version) => Some(Node {
                    value,
                    version: node.version + 1,
                    ..node
                }),
                (Edit::Delete { version }, Some(node)) if fits(node, version) => None,
                _ => return Some(Code::BAD_VERSION),
            };
            self.0[key].push((zxid, node));
            None
        });
        if refusal.is_some() {
            for changes in &mut self.0 {
                changes.truncate(changes.partition_point(|change| change.0 < zxid));
            }
        }
        refusal.unwrap_or(Code::OK)
    }

    pub fn close(&mut self, session: SessionId, zxid: Zxid) {
        for changes in &mut self.0 {
            if matches!(changes.last(), Some((_, Some(node))) if node.owner == Some(session)) {
                changes.push((zxid, None));
            }
        }
    }
}
