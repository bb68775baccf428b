//! Makes and removes the nodes of the app workload that are not leaves.

use super::shape::Shape;
use super::traffic::TRANSIENT_PREFIX;
use crate::bench::connection::Nanos;
use crate::bench::error::Error;
use crate::bench::paths;
use crate::bench::pool::{Job, Pool};
use crate::bench::request::Request;
use crate::wire::codes::Code;
use crate::wire::jute::Reader;
use crate::wire::records::AclList;

pub fn create_directories(shape: &Shape, acl: AclList<'_>, pool: &mut Pool) -> Result<(), Error> {
    let mut levels = shape.levels().into_iter();
    levels.try_for_each(|level| paths::create(level, acl, pool))
}

/// The leaves must have gone. It may be repeated.
pub fn remove_directories(shape: &Shape, pool: &mut Pool) -> Result<(), Error> {
    let remove = |pool: &mut Pool| {
        let mut levels = shape.levels().into_iter().rev();
        levels.try_for_each(|level| paths::delete(level, pool))
    };
    match remove(pool) {
        Err(Error::ForeignNodes) => remove_strays(shape, pool).and_then(|()| remove(pool)),
        other => other,
    }
}

/// A multi that failed, or whose reply was lost, leaves a node that only a listing can find.
fn remove_strays(shape: &Shape, pool: &mut Pool) -> Result<(), Error> {
    let mut search = Search::default();
    for parent in 0..shape.parents() {
        shape.parent_of(parent, &mut search.parent);
        let (path, now) = (&search.parent, pool.now());
        pool.queue(0, Request::List { path, watch: false }, now, now);
        pool.drain(&mut search)?;
    }
    paths::delete(search.found, pool)
}

#[derive(Default)]
struct Search {
    parent: Vec<u8>,
    found: Vec<Vec<u8>>,
}

impl Job for Search {
    fn children(&mut self, names: &[u8]) {
        let mut names = Reader::new(names);
        let _count = names.int();
        while let Ok(name) = names.bytes() {
            if name.starts_with(TRANSIENT_PREFIX) {
                self.found.push([&self.parent, &b"/"[..], name].concat());
            }
        }
    }

    // A parent that cannot be listed shows when it cannot be deleted.
    fn reply(&mut self, _: Code, _: Nanos, _: Nanos) {}
}
