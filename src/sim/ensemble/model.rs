//! What one server with no faults would hold, at every point in history. It works from the
//! clients' requests, and shares no code with the server.

use super::request::{Edit, KeeperEdit, Key, PATHS, Value};
use crate::id::{SessionId, Zxid};
use crate::wire::codes::{Code, EventKind};

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub value: Value,
    pub version: i32,
    owner: Option<SessionId>,
}

impl Node {
    fn has_version(self, version: i32) -> bool {
        version == -1 || version == self.version
    }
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
            let node = self.at(key, zxid).1;
            let refusal = edit
                .plain()
                .and_then(|plain| self.apply(key, plain, by, zxid));
            match (edit, node) {
                (Edit::Keeper(KeeperEdit::CheckAbsent), Some(_)) => Some(Code::NODE_EXISTS),
                (Edit::Keeper(KeeperEdit::CheckStat { .. }), None) => Some(Code::NO_NODE),
                (Edit::Keeper(KeeperEdit::CheckStat { version }), Some(node)) => {
                    (!node.has_version(version)).then_some(Code::BAD_VERSION)
                }
                (Edit::Keeper(_), _) => None,
                _ => refusal,
            }
        });
        if refusal.is_some() {
            for changes in &mut self.0 {
                changes.truncate(changes.partition_point(|change| change.0 < zxid));
            }
        }
        refusal.unwrap_or(Code::OK)
    }

    /// Returns the error, if the plain edit is refused.
    fn apply(&mut self, key: Key, edit: Edit, by: SessionId, zxid: Zxid) -> Option<Code> {
        let node = match (edit, self.at(key, zxid).1) {
            (Edit::Create { .. }, Some(_)) => return Some(Code::NODE_EXISTS),
            (Edit::Create { value, ephemeral }, None) => Some(Node {
                value,
                version: 0,
                owner: ephemeral.then_some(by),
            }),
            (_, None) => return Some(Code::NO_NODE),
            (Edit::Set { value, version }, Some(node)) if node.has_version(version) => Some(Node {
                value,
                version: node.version + 1,
                ..node
            }),
            (Edit::Delete { version }, Some(node)) if node.has_version(version) => None,
            _ => return Some(Code::BAD_VERSION),
        };
        self.0[key].push((zxid, node));
        None
    }

    pub fn close(&mut self, session: SessionId, zxid: Zxid) {
        for changes in &mut self.0 {
            if matches!(changes.last(), Some((_, Some(node))) if node.owner == Some(session)) {
                changes.push((zxid, None));
            }
        }
    }
}
