//! What the tree keeps for each node that has children, so that a lookup and a listing touch few
//! other nodes. All of it can be worked out from the nodes, so no frozen view has it.

use std::sync::OnceLock;

use crate::cache;
use crate::wire::jute::{Reader, Writer};

/// A longer path is not kept, or a deep chain of nodes would take memory by the square of its depth.
const PATH_BYTES_MAX: usize = 256;
/// Deleting a child searches the listing, so only a short one is kept.
const LISTING_BYTES_MAX: usize = 16 * 1024;
const LISTING_NAMES_MAX: u32 = 1024;
/// Fewer children are as quickly found by their links.
const LISTING_NAMES_MIN: u32 = 4;
/// The CPU itself reads ahead in a longer listing.
const PREFETCH_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy, Default)]
pub struct DirectoryId(pub u32);

#[derive(Clone)]
pub struct Directory {
    path_hash: u64,
    /// That of its node's parent. The root's has none.
    pub above: Option<DirectoryId>,
    pub below: Totals,
    /// The size of a listing.
    listing_bytes: usize,
    /// The root's is empty.
    path: Option<Box<[u8]>>,
    /// Invariant: if set, it has each child's name once, after its length. The first listing sets it.
    listing: OnceLock<Vec<u8>>,
}

/// Of all the nodes below one, at any depth.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub nodes: i64,
    pub data_bytes: i64,
}

impl Directory {
    pub fn new(path: &[u8], path_hash: u64, above: Option<DirectoryId>) -> Directory {
        Directory {
            path_hash,
            above,
            below: Totals::default(),
            listing_bytes: 0,
            path: (path.len() <= PATH_BYTES_MAX).then(|| path.into()),
            listing: OnceLock::new(),
        }
    }

    #[inline]
    pub fn path_hash(&self) -> u64 {
        self.path_hash
    }

    #[inline]
    pub fn path(&self) -> Option<&[u8]> {
        self.path.as_deref()
    }

    #[inline]
    pub fn listing_bytes(&self) -> usize {
        self.listing_bytes
    }

    /// Appends the names of its `count` children, each after its length. `names` gives them all.
    #[inline]
    pub fn list<'a>(&self, count: u32, names: impl Iterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
        if let Some(listing) = self.listing.get() {
            debug_assert_eq!(
                listing.len(),
                names.map(|name| 4 + name.len()).sum::<usize>()
            );
            return out.extend_from_slice(listing);
        }
        let start = out.len();
        names.for_each(|name| _ = out.bytes(name));
        if (LISTING_NAMES_MIN..=LISTING_NAMES_MAX).contains(&count)
            && out.len() - start <= LISTING_BYTES_MAX
        {
            self.listing.get_or_init(|| out[start..].to_vec());
        }
    }

    #[inline]
    pub fn prefetch_listing(&self) {
        let listing = self.listing.get().map_or(&[][..], Vec::as_slice);
        cache::prefetch(&listing[..listing.len().min(PREFETCH_BYTES_MAX)]);
    }

    /// It now has `count` children.
    #[inline]
    pub fn note_added(&mut self, name: &[u8], count: u32) {
        self.listing_bytes += size_of::<u32>() + name.len();
        match self.listing.get_mut() {
            Some(listing)
                if count <= LISTING_NAMES_MAX && listing.len() + name.len() < LISTING_BYTES_MAX =>
            {
                _ = listing.bytes(name)
            }
            Some(_) => self.listing = OnceLock::new(),
            None => {}
        }
    }

    #[inline]
    pub fn note_removed(&mut self, name: &[u8]) {
        self.listing_bytes -= size_of::<u32>() + name.len();
        self.prefetch_listing();
        let Some(listing) = self.listing.get_mut() else {
            return;
        };
        let mut names = Reader::new(listing);
        while names.bytes().expect("the listing has every child") != name {}
        let end = listing.len() - names.rest().len();
        listing.drain(end - name.len() - size_of::<u32>()..end);
        if listing.len() < listing.capacity() / 4 {
            listing.shrink_to_fit();
        }
    }
}
