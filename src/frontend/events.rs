//! Watch events that are encoded once, and one connection's share of them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::acl::{Identities, perm};
use crate::id::Zxid;
use crate::limits::WORK_BYTES;
use crate::wire::codes::EventKind;
use crate::wire::records::AclList;
use crate::wire::reply;

/// Copying an event counts for this many bytes beyond its own.
const EVENT_COST_BYTES: usize = 16;

/// The events of a run of txns, in order. Each is on the list of every audience that it is for.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    events: Vec<Event>,
    lists: Vec<List>,
    /// Once it is shared: the total that it is part of, and for how much.
    counted: Option<(SharedBytes, usize)>,
}

struct Event {
    start: usize,
    end: usize,
    /// Who may hear of it. `None` is everyone.
    acl: Option<Arc<[u8]>>,
}

struct List {
    events: Vec<u32>,
    bytes: usize,
    /// That of one-shot watches has only one event.
    may_grow: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListId(u32);

/// How much of a list there was at some time.
#[derive(Clone, Copy)]
pub struct ListMark {
    list: ListId,
    events: u32,
    bytes: usize,
}

/// The memory of all the batches that connections still need.
#[derive(Clone, Default)]
pub struct SharedBytes(Arc<AtomicUsize>);

impl SharedBytes {
    #[inline]
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Batch {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn push(&mut self, zxid: Zxid, kind: EventKind, path: &[u8], acl: Option<&Arc<[u8]>>) {
        let start = self.bytes.len();
        reply::event(&mut self.bytes, zxid, kind, path);
        let (end, acl) = (self.bytes.len(), acl.cloned());
        self.events.push(Event { start, end, acl });
    }

    pub fn new_list(&mut self, may_grow: bool) -> ListMark {
        let (events, bytes) = (Vec::new(), 0);
        self.lists.push(List {
            events,
            bytes,
            may_grow,
        });
        self.end_of(ListId(self.lists.len() as u32 - 1))
    }

    /// Puts the newest event on a list.
    pub fn enter(&mut self, list: ListId) {
        let (list, event) = (&mut self.lists[list.0 as usize], self.events.len() - 1);
        list.events.push(event as u32);
        list.bytes += self.events[event].end - self.events[event].start;
    }

    pub fn may_grow(&self, list: ListId) -> bool {
        self.lists[list.0 as usize].may_grow
    }

    pub fn end_of(&self, list: ListId) -> ListMark {
        let List { events, bytes, .. } = &self.lists[list.0 as usize];
        ListMark {
            list,
            events: events.len() as u32,
            bytes: *bytes,
        }
    }

    /// It counts towards `total` until the last connection has let go of it.
    pub fn share(mut self, total: &SharedBytes) -> Arc<Batch> {
        let lists = self
            .lists
            .iter()
            .map(|it| size_of::<List>() + 4 * it.events.capacity());
        let events = size_of::<Event>() * self.events.capacity();
        let bytes = self.bytes.capacity() + events + lists.sum::<usize>();
        total.0.fetch_add(bytes, Relaxed);
        self.counted = Some((total.clone(), bytes));
        Arc::new(self)
    }

    pub fn shared_bytes(&self) -> usize {
        self.counted.as_ref().map_or(0, |(_, bytes)| *bytes)
    }

    fn cursor(&self, list: ListId, at: u32) -> Option<Reverse<Cursor>> {
        let event = *self.lists[list.0 as usize].events.get(at as usize)?;
        Some(Reverse(Cursor { event, list, at }))
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if let Some((total, bytes)) = &self.counted {
            total.0.fetch_sub(*bytes, Relaxed);
        }
    }
}

impl ListMark {
    pub fn list(self) -> ListId {
        self.list
    }
}

/// The events of a batch that one connection has still to be given: its lists, merged.
#[derive(Default)]
pub struct Share {
    cursors: BinaryHeap<Reverse<Cursor>>,
    /// The last that was looked at. An event may be on several of its lists.
    last: Option<u32>,
    bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    event: u32,
    list: ListId,
    at: u32,
}

impl Share {
    /// All that has been put on those lists since those marks.
    pub fn refill(&mut self, batch: &Batch, marks: &[ListMark]) {
        self.cursors.clear();
        (self.cursors).extend(
            marks
                .iter()
                .filter_map(|it| batch.cursor(it.list, it.events)),
        );
        let bytes = marks
            .iter()
            .map(|it| batch.end_of(it.list).bytes - it.bytes);
        (self.last, self.bytes) = (None, bytes.sum());
    }

    /// At least what is left to copy.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Cursor>() * self.cursors.capacity()
    }

    /// Copies the events that `who` may hear of, until they have cost `bytes_max`. Returns how many,
    /// and the work done.
    pub fn copy(
        &mut self,
        batch: &Batch,
        who: &Identities,
        bytes_max: usize,
        out: &mut Vec<u8>,
    ) -> (usize, usize) {
        let (mut count, mut cost) = (0, 0);
        let mut verdict: Option<(&Arc<[u8]>, bool)> = None;
        while cost < bytes_max
            && let Some(mut next) = self.cursors.peek_mut()
        {
            let Cursor { event, list, at } = next.0;
            match batch.cursor(list, at + 1) {
                Some(cursor) => *next = cursor,
                None => _ = PeekMut::pop(next),
            }
            let Event { start, end, acl } = &batch.events[event as usize];
            self.bytes -= end - start;
            cost += EVENT_COST_BYTES;
            if self.last.replace(event) == Some(event) {
                continue;
            }
            let may_hear = match (acl, verdict) {
                (None, _) => true,
                (Some(acl), Some((judged, may_hear))) if Arc::ptr_eq(acl, judged) => may_hear,
                (Some(acl), _) => {
                    cost += acl.len();
                    verdict
                        .insert((acl, who.allows(AclList(acl), perm::READ)))
                        .1
                }
            };
            if may_hear {
                out.extend_from_slice(&batch.bytes[*start..*end]);
                cost += end - start;
                count += 1;
            }
        }
        (count, cost / WORK_BYTES)
    }
}
