//! The watches that a client has set, and the events that it is owed for them.

use std::collections::{BTreeMap, BTreeSet};

use super::model::Model;
use super::request::{Key, PATHS, Request, Scope, WatchLists};
use crate::id::Zxid;
use crate::wire::codes::EventKind;

#[derive(Default)]
pub struct Watches {
    /// One-shot watches, each with the point in history after which a change must fire it.
    data: BTreeMap<Key, Zxid>,
    children: Option<Zxid>,
    persistent: BTreeSet<Scope>,
    /// For each key that a persistent watch covers on this connection, how many of its changes have
    /// passed. Such a watch tells of every change, but of none between two connections.
    told: BTreeMap<Key, usize>,
    /// The last zxid that a reply has shown while these were set.
    seen: Zxid,
}

impl Watches {
    pub fn add_data(&mut self, key: Key, at: Zxid) {
        self.data.entry(key).or_insert(at);
    }

    pub fn add_children(&mut self, at: Zxid) {
        self.children.get_or_insert(at);
    }

    pub fn add_persistent(&mut self, scope: Scope, at: Zxid, model: &Model) {
        self.persistent.insert(scope);
        for key in (0..PATHS.len()).filter(|&key| scope.covers(key)) {
            self.told.entry(key).or_insert(model.count_changes(key, at));
        }
    }

    /// For a new connection: the request that sets them again, if there are any.
    pub fn restore(&mut self) -> Option<Request> {
        self.told.clear();
        let lists = WatchLists {
            data: self.data.keys().copied().collect(),
            children: self.children.is_some(),
            persistent: self.persistent.iter().copied().collect(),
        };
        let has_any = !lists.data.is_empty() || lists.children || !lists.persistent.is_empty();
        has_any.then_some(Request::SetWatches(self.seen, lists))
    }

    /// A reply shows `zxid`, so every event up to there must have come.
    pub fn check_none_is_late(&mut self, zxid: Zxid, model: &Model) {
        self.seen = zxid;
        let data = self
            .data
            .iter()
            .map(|(&key, &since)| (model.at(key, zxid).0, since));
        let children = self
            .children
            .map(|since| (model.children_changed(zxid), since));
        for (changed, since) in data.chain(children) {
            assert!(changed <= since, "{zxid} is shown before {changed}'s event");
        }
        for (&key, &told) in &self.told {
            assert!(
                told >= model.count_changes(key, zxid),
                "{zxid} is shown before an event"
            );
        }
    }

    /// `end` is the end of history.
    pub fn check_children_event(&mut self, end: Zxid, model: &Model) {
        let since = self.children.take().expect("an event has a watch");
        assert!(
            model.children_changed(end) > since,
            "an event tells of no committed change"
        );
    }

    /// One event serves all of a connection's watches on a key. Returns whether one was persistent.
    pub fn check_event(
        &mut self,
        key: Key,
        kind: EventKind,
        zxid: Zxid,
        end: Zxid,
        model: &Model,
    ) -> bool {
        let since = self.data.remove(&key);
        if let Some(since) = since {
            assert!(
                model.at(key, end).0 > since,
                "an event tells of no committed change"
            );
        }
        let Some(told) = self.told.get_mut(&key) else {
            assert!(since.is_some(), "an event has no watch");
            return false;
        };
        assert_eq!(
            Some((zxid, kind)),
            model.event(key, *told),
            "the next event"
        );
        *told += 1;
        true
    }
}
