//! Creates or deletes a list of nodes, none of which is another's parent.

use super::connection::Nanos;
use super::error::Error;
use super::pool::{Job, Pool};
use super::request::{NewNode, Request};
use crate::wire::codes::Code;
use crate::wire::records::AclList;

/// These requests are small, and need not be as slow as a run of depth 1.
pub const DEPTH: u32 = 64;

pub fn create(paths: Vec<Vec<u8>>, acl: AclList<'_>, pool: &mut Pool) -> Result<(), Error> {
    match run(paths, Some(acl), pool)? {
        Code::OK => Ok(()),
        code => Err(Error::Refused {
            action: "create the nodes to work on",
            code,
        }),
    }
}

/// A node that has gone already is no error.
pub fn delete(paths: Vec<Vec<u8>>, pool: &mut Pool) -> Result<(), Error> {
    match run(paths, None, pool)? {
        Code::OK => Ok(()),
        Code::NOT_EMPTY => Err(Error::ForeignNodes),
        code => Err(Error::Refused {
            action: "delete it",
            code,
        }),
    }
}

/// Returns the first error.
fn run(
    paths: Vec<Vec<u8>>,
    create_with: Option<AclList<'_>>,
    pool: &mut Pool,
) -> Result<Code, Error> {
    let mut job = Each {
        paths,
        sent: 0,
        create_with,
        outcome: Code::OK,
    };
    pool.run(&mut job, DEPTH)?;
    Ok(job.outcome)
}

struct Each<'a> {
    paths: Vec<Vec<u8>>,
    sent: usize,
    create_with: Option<AclList<'a>>,
    outcome: Code,
}

impl Job for Each<'_> {
    fn next(&mut self, _: Nanos) -> Option<Request<'_>> {
        let path = self.paths.get(self.sent)?;
        self.sent += 1;
        Some(match self.create_with {
            Some(acl) => Request::Create(NewNode::persistent(path, b"", acl)),
            None => Request::Delete { path },
        })
    }

    fn reply(&mut self, code: Code, _: Nanos, _: Nanos) {
        let has_gone = code == Code::NO_NODE && self.create_with.is_none();
        if self.outcome == Code::OK && !has_gone {
            self.outcome = code;
        }
    }
}
