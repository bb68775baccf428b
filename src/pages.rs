//! A slab in copy-on-write pages: it grows without moving, and a clone is a cheap frozen copy.

use std::ops::{Index, IndexMut};

// With no weak count, the check that a page is unshared is a plain load, not a locked one.
use triomphe::Arc;

use crate::cache;

/// Small, since the first write to a shared page copies it. Both numbers are one short of a power of two,
/// so that with its reference count a page fills one of the allocator's sizes.
const PAGE: usize = 31;
/// Pages are grouped so that a clone touches one pointer for about 8,000 slots.
const BOOK: usize = 255;

type Page<T> = Arc<[Option<T>; PAGE]>;
type Book<T> = Arc<[Option<Page<T>>; BOOK]>;

/// The slots, without the means to allocate. This is all that a frozen view needs.
#[derive(Clone)]
pub struct Pages<T>(Vec<Book<T>>);

impl<T: Clone> Pages<T> {
    #[inline]
    pub fn get(&self, slot: u32) -> Option<&T> {
        self.page_of(slot)?[slot as usize % PAGE].as_ref()
    }

    /// Starts to fetch a slot into the cache.
    #[inline]
    pub fn prefetch(&self, slot: u32) {
        if let Some(page) = self.page_of(slot) {
            cache::prefetch(std::slice::from_ref(&page[slot as usize % PAGE]));
        }
    }

    #[inline]
    fn page_of(&self, slot: u32) -> Option<&Page<T>> {
        let page = slot as usize / PAGE;
        self.0.get(page / BOOK)?[page % BOOK].as_ref()
    }

    pub fn slots(&self) -> impl Iterator<Item = u32> {
        (0..(self.0.len() * BOOK * PAGE) as u32).filter(|&slot| self.get(slot).is_some())
    }

    fn release_empty_pages_of(&mut self, book: usize) {
        let is_empty = |page: &Page<T>| page.iter().all(Option::is_none);
        for at in 0..BOOK {
            if self.0[book][at].as_ref().is_some_and(is_empty) {
                unshared(&mut self.0[book])[at] = None;
            }
        }
    }

    #[inline]
    fn cell(&mut self, slot: u32) -> &mut Option<T> {
        let slot = slot as usize;
        if slot / PAGE / BOOK == self.0.len() {
            self.0.push(empty());
        }
        let page = &mut unshared(&mut self.0[slot / PAGE / BOOK])[slot / PAGE % BOOK];
        &mut unshared(page.get_or_insert_with(empty))[slot % PAGE]
    }
}

// The cold functions have a whole page on their stack, which every change would otherwise pay for.

#[cold]
#[inline(never)]
fn empty<T, const LEN: usize>() -> Arc<[Option<T>; LEN]> {
    Arc::new([const { None }; LEN])
}

#[inline]
fn unshared<T: Clone>(shared: &mut Arc<T>) -> &mut T {
    #[cold]
    #[inline(never)]
    fn copy<T: Clone>(shared: &mut Arc<T>) {
        Arc::make_mut(shared);
    }
    if !shared.is_unique() {
        copy(shared);
    }
    Arc::get_mut(shared).expect("nothing else has the copy")
}

impl<T: Clone> Index<u32> for Pages<T> {
    type Output = T;

    #[inline]
    fn index(&self, slot: u32) -> &T {
        self.get(slot).expect("the slot is live")
    }
}

pub struct Slab<T> {
    pages: Pages<T>,
    free: Vec<u32>,
    len: usize,
    /// Removals since the last search for empty pages began, and the books that it has still to see.
    removals: usize,
    books_to_search: usize,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Slab {
            pages: Pages(Vec::new()),
            free: Vec::new(),
            len: 0,
            removals: 0,
            books_to_search: 0,
        }
    }
}

impl<T: Clone> Slab<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn pages(&self) -> &Pages<T> {
        &self.pages
    }

    pub fn insert(&mut self, value: T) -> u32 {
        let fresh = || u32::try_from(self.len).expect("fewer than 2^32 slots");
        let slot = self.free.pop().unwrap_or_else(fresh);
        *self.pages.cell(slot) = Some(value);
        self.len += 1;
        slot
    }

    pub fn remove(&mut self, slot: u32) -> T {
        self.free.push(slot);
        self.len -= 1;
        self.removals += 1;
        self.pages.cell(slot).take().expect("the slot is live")
    }

    /// Takes one short step of a search, if many slots have been freed.
    pub fn release_empty_pages(&mut self) {
        const BOOKS_PER_STEP: usize = 4;
        let many = (self.len / 4).max(BOOK * PAGE);
        if self.books_to_search == 0 && self.removals.min(self.free.len()) > many {
            (self.removals, self.books_to_search) = (0, self.pages.0.len());
        }
        for _ in 0..BOOKS_PER_STEP.min(self.books_to_search) {
            self.books_to_search -= 1;
            self.pages.release_empty_pages_of(self.books_to_search);
        }
    }
}

impl<T: Clone> Index<u32> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, slot: u32) -> &T {
        &self.pages[slot]
    }
}

impl<T: Clone> IndexMut<u32> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut T {
        self.pages.cell(slot).as_mut().expect("the slot is live")
    }
}

#[test]
fn empty_pages_are_freed_and_their_slots_used_again() {
    let (mut slab, count) = (Slab::default(), (3 * BOOK * PAGE) as u32);
    (0..count).for_each(|value| _ = slab.insert(value));
    let frozen = slab.pages().clone();
    (1..count - 1).for_each(|slot| _ = slab.remove(slot));
    slab.release_empty_pages();
    let pages = slab.pages.0.iter().flat_map(|book| book.iter().flatten());
    assert_eq!(pages.count(), 2);
    assert_eq!(Vec::from_iter(slab.pages().slots()), [0, count - 1]);
    let slot = slab.insert(7);
    assert_eq!((slab[slot], frozen[slot]), (7, slot));
}
