//! Gathers the events of the txns that a pass applies, and hands each watcher its share.
//!
//! An event costs the same however many lasting watches it fires, and a watcher costs the same however
//! many events it gets. The copying comes later, in steps, from the connection's outbox.

use std::sync::Arc;

use foldhash::HashMap;

use super::client::Client;
use super::clients::Clients;
use super::events::{Batch, ListId, ListMark, Share};
use crate::id::{ConnId, Zxid};
use crate::metrics::Metrics;
use crate::watch::{Audience, Group, Watches};
use crate::wire::codes::EventKind;

/// A smaller share is copied at once, which takes no longer than to put it off.
const COPY_BYTES_MAX: usize = 1024;
/// The most that is copied ahead of a reply. Beyond that the batch ends early.
const COPY_BEFORE_REPLY_BYTES_MAX: usize = 16 * 1024;

/// Invariant: outside the applying of txns it is empty.
#[derive(Default)]
pub struct FanOut {
    batch: Batch,
    /// Each group's list and size, in this generation of the watches.
    groups: HashMap<Group, (ListId, usize)>,
    generation: u64,
    /// In the order of their first events, each with how far it has had its lists.
    watchers: Vec<(ConnId, Vec<ListMark>)>,
    places: HashMap<ConnId, usize>,
    /// These two are kept for their memory.
    audience: Audience,
    share: Share,
}

impl FanOut {
    /// Fires the watches on a change. Returns how many.
    pub fn fire(
        &mut self,
        watches: &mut Watches,
        zxid: Zxid,
        kind: EventKind,
        path: &[u8],
        acl: Option<&Arc<[u8]>>,
    ) -> usize {
        let mut audience = std::mem::take(&mut self.audience);
        watches.trigger(path, kind, &mut audience);
        let mut fired = audience.one_shot.len();
        if fired > 0 || !audience.groups.is_empty() {
            self.batch.push(zxid, kind, path, acl);
        }
        if fired > 0 {
            let (list, _) = self.new_list(audience.one_shot.drain(..), false);
            self.batch.enter(list);
        }
        if std::mem::replace(&mut self.generation, watches.generation()) != self.generation {
            self.groups.clear();
        }
        for group in audience.groups.drain(..) {
            let known = self.groups.get(&group).copied();
            let (list, size) = known.unwrap_or_else(|| {
                let new = self.new_list(watches.members(group), true);
                *self.groups.entry(group).or_insert(new)
            });
            self.batch.enter(list);
            fired += size;
        }
        self.audience = audience;
        fired
    }

    fn new_list(
        &mut self,
        members: impl Iterator<Item = ConnId>,
        may_grow: bool,
    ) -> (ListId, usize) {
        let (start, mut size) = (self.batch.new_list(may_grow), 0);
        for conn in members {
            let place = *self.places.entry(conn).or_insert(self.watchers.len());
            if place == self.watchers.len() {
                self.watchers.push((conn, Vec::new()));
            }
            self.watchers[place].1.push(start);
            size += 1;
        }
        (start.list(), size)
    }

    /// Gives one connection its events so far, since a reply that may show them is to follow.
    #[inline]
    pub fn catch_up(&mut self, conn: ConnId, clients: &mut Clients, metrics: &mut Metrics) {
        if !self.batch.is_empty()
            && let Some(&place) = self.places.get(&conn)
        {
            let marks = &mut self.watchers[place].1;
            self.share.refill(&self.batch, marks);
            if self.share.bytes() > COPY_BEFORE_REPLY_BYTES_MAX {
                return self.finish(clients, metrics);
            }
            marks.retain_mut(|mark| {
                *mark = self.batch.end_of(mark.list());
                self.batch.may_grow(mark.list())
            });
            clients.update(conn, |client, _| {
                copy_all(&mut self.share, &self.batch, client, metrics)
            });
        }
    }

    /// Ends the batch, and puts each watcher's share in its outbox.
    #[inline]
    pub fn finish(&mut self, clients: &mut Clients, metrics: &mut Metrics) {
        if self.batch.is_empty() {
            return;
        }
        let batch = std::mem::take(&mut self.batch).share(clients.shared_bytes());
        for (conn, marks) in self.watchers.drain(..) {
            self.places.remove(&conn);
            self.share.refill(&batch, &marks);
            clients.update(conn, |client, _| match self.share.bytes() {
                ..=COPY_BYTES_MAX => copy_all(&mut self.share, &batch, client, metrics),
                _ if client.is_done() => {}
                _ => (client.outbox).defer_events(&batch, std::mem::take(&mut self.share)),
            });
        }
        self.groups.clear();
    }
}

fn copy_all(share: &mut Share, batch: &Batch, client: &mut Client, metrics: &mut Metrics) {
    if !client.is_done() && share.bytes() > 0 {
        let (who, mut count) = (client.login.identities(), 0);
        (client.outbox).push_events(|out| count = share.copy(batch, who, usize::MAX, out).0);
        client.statistics.note_packets(count, metrics);
    }
}
