//! Starts to fetch the nodes of several requests together, shortly before they are needed.

use super::client::Client;
use super::pipeline::{Pipeline, Waiting};
use crate::tree::{Access, Prefetch, Tree};
use crate::wire::codes::op;
use crate::wire::jute::Reader;
use crate::wire::request::{Header, Route, first_path};

/// The nodes of later requests would leave the cache before their turn.
const ARRIVALS_MAX: usize = 128;
const QUEUED_MAX: usize = 32;

/// For requests that have just come. It leaves out the reads that will wait for a write.
#[inline]
pub fn arrivals(frames: &[u8], client: &Client, prefetch: &mut Prefetch, tree: &Tree) {
    if !Prefetch::is_useful(tree) {
        return;
    }
    let (mut input, mut do_reads_wait) = (Reader::new(frames), !client.pipeline.is_empty());
    let frames = std::iter::from_fn(|| input.bytes().ok()).take(ARRIVALS_MAX);
    for (header, body) in frames.flat_map(Header::decode) {
        let is_write = Route::of(header.op) == Route::Write;
        do_reads_wait |= is_write;
        if is_write || !do_reads_wait {
            add(&header, body, prefetch, tree);
        }
    }
}

/// For a read that has waited and is now due, and those behind it.
#[inline]
pub fn queued(due: &Waiting, pipeline: &mut Pipeline, tree: &Tree) {
    if due.is_prefetched || pipeline.reads() == 0 || !Prefetch::is_useful(tree) {
        return;
    }
    let mut prefetch = Prefetch::default();
    let frames = std::iter::once(&due.frame[..]).chain(pipeline.mark_prefetched(QUEUED_MAX));
    for (header, body) in frames.flat_map(Header::decode) {
        add(&header, body, &mut prefetch, tree);
    }
    prefetch.run(tree);
}

#[inline]
fn add(header: &Header, body: &[u8], prefetch: &mut Prefetch, tree: &Tree) {
    let access = match header.op {
        op::GET_CHILDREN | op::GET_CHILDREN2 => Access::List,
        _ => Access::Read,
    };
    if let Some(path) = first_path(header.op, body) {
        prefetch.add(path, access, tree);
    }
}
