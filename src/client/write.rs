//! Makes many changes, in order, a few hundred to a txn.

use std::collections::HashSet;

use super::request::{ANY_VERSION, Create, Kind};
use super::walk::{Znode, join};
use super::{Client, ClientError, Request};
use crate::id::Zxid;
use crate::path::COUNTER_PREFIX;
use crate::wire::codes::Code;
use crate::wire::records::AclList;

/// Of one multi. A server's `jute.maxbuffer` is seldom lower, and a longer request would close the connection.
const BATCH_BYTES: usize = 128 << 10;
const BATCH_STEPS: usize = 500;
/// What a step takes in a request beyond its path, data and ACL, with room for its counter's.
const STEP_OVERHEAD_BYTES: usize = 64;

pub struct Step {
    /// For [`Action::Create`], all of it. Otherwise its path, and what is to be set.
    pub znode: Znode,
    pub action: Action,
}

/// A number is the version that the znode must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// With the least number that its next sequential child may get, or 0.
    Create(i32),
    RaiseCounter(i32),
    Set(i32),
    SetAcl(i32),
    Delete(i32),
}

impl Step {
    fn czxid(&self) -> Option<Zxid> {
        let is_for_old = matches!(
            self.action,
            Action::Set(_) | Action::SetAcl(_) | Action::Delete(_)
        );
        is_for_old.then_some(self.znode.stat.czxid)
    }

    fn counter(&self) -> Option<i32> {
        match self.action {
            Action::Create(least @ 1..) | Action::RaiseCounter(least) => Some(least),
            _ => None,
        }
    }

    /// The child that is made and deleted to raise the counter.
    fn marker(&self) -> Option<String> {
        Some(join(
            &self.znode.path,
            &format!("{COUNTER_PREFIX}{}", self.counter()?),
        ))
    }

    fn bytes(&self) -> usize {
        let Znode {
            path, data, acl, ..
        } = &self.znode;
        let paths = 1 + 2 * usize::from(self.counter().is_some());
        paths * (path.len() + STEP_OVERHEAD_BYTES) + data.as_ref().map_or(0, Vec::len) + acl.len()
    }

    fn requests<'a>(
        &'a self,
        marker: Option<&'a str>,
        may_check: bool,
    ) -> impl Iterator<Item = Request<'a>> {
        let (path, data, acl) = (
            &*self.znode.path,
            self.znode.data.as_deref(),
            &self.znode.acl,
        );
        let own = match self.action {
            Action::Create(_) => Some(Request::Create(Create {
                path,
                data,
                acl,
                kind: self.znode.kind,
                is_sequential: false,
            })),
            Action::RaiseCounter(_) => None,
            Action::Set(version) => Some(Request::Set(path, data, version)),
            Action::SetAcl(version) => Some(Request::SetAcl(path, acl, version)),
            Action::Delete(version) => Some(Request::Delete(path, version)),
        };
        let check = self
            .czxid()
            .filter(|_| may_check)
            .map(|it| Request::CheckCreated(path, it));
        check
            .into_iter()
            .chain(own)
            .chain(marker.into_iter().flat_map(make_and_delete))
    }
}

fn make_and_delete(path: &str) -> [Request<'_>; 2] {
    let create = Create {
        path,
        data: None,
        acl: AclList::OPEN.0,
        kind: Kind::Persistent,
        is_sequential: false,
    };
    [Request::Create(create), Request::Delete(path, ANY_VERSION)]
}

/// A step that is refused stops no other.
#[derive(Default)]
pub struct Writer {
    batch: Vec<Step>,
    bytes: usize,
    is_guarded: bool,
    pub done: usize,
    pub refused: Vec<(Step, Code)>,
}

impl Writer {
    /// It refuses to set or delete a znode that has another `czxid` than its step's. A version cannot
    /// tell a znode from one that has taken its place.
    pub fn guarded() -> Writer {
        Writer {
            is_guarded: true,
            ..Writer::default()
        }
    }

    /// Moves the steps whose znodes have been replaced to the refused ones.
    fn refuse_replaced(&mut self, client: &mut Client) -> Result<(), ClientError> {
        let guarded = Vec::from_iter(self.batch.iter().filter(|it| it.czxid().is_some()));
        let mut replaced = HashSet::new();
        client.pipeline(
            &guarded,
            |it| Request::Exists(&it.znode.path, false),
            |it, reply| {
                if reply.code == Code::OK && Some(reply.stat()?.czxid) != it.czxid() {
                    replaced.insert(it.znode.path.clone());
                }
                Ok(())
            },
        )?;
        let steps = self
            .batch
            .extract_if(.., |it| replaced.contains(&it.znode.path));
        self.refused.extend(steps.map(|it| (it, Code::BAD_VERSION)));
        Ok(())
    }

    /// Whether pushing `step` would flush first.
    pub fn is_full_for(&self, step: &Step) -> bool {
        // ZooKeeper takes no setACL in a multi.
        let is_alone = |step: &Step| matches!(step.action, Action::SetAcl(_));
        self.batch.last().is_some_and(|last| {
            self.batch.len() == BATCH_STEPS
                || self.bytes + step.bytes() > BATCH_BYTES
                || is_alone(last) != is_alone(step)
        })
    }

    pub fn push(&mut self, client: &mut Client, step: Step) -> Result<(), ClientError> {
        if self.is_full_for(&step) {
            self.flush(client)?;
        }
        self.bytes += step.bytes();
        self.batch.push(step);
        Ok(())
    }

    /// After an error it may be called again, once the client has a connection. A step that had
    /// applied by then is refused.
    pub fn flush(&mut self, client: &mut Client) -> Result<(), ClientError> {
        if self.is_guarded {
            self.refuse_replaced(client)?;
        }
        // This also covers the moment since that look.
        let may_check = self.is_guarded && client.offers("check_stat");
        let Some(first) = self.batch.first() else {
            return Ok(());
        };
        let marked = Vec::from_iter(self.batch.iter().map(|it| (it, it.marker())));
        let mut codes = vec![Code::OK; marked.len()];
        let is_multi = !matches!(first.action, Action::SetAcl(_));
        let all = || {
            marked
                .iter()
                .flat_map(|(step, marker)| step.requests(marker.as_deref(), may_check))
        };
        if !is_multi
            || client
                .call(&Request::Multi(all().collect()))?
                .multi_code()?
                != Code::OK
        {
            codes.clear();
            client.pipeline(
                &marked,
                |it| alone(it, may_check),
                |_, reply| {
                    codes.push(if is_multi {
                        reply.multi_code()?
                    } else {
                        reply.code
                    });
                    Ok(())
                },
            )?;
        }
        // A refused create may have found a znode that was made meanwhile, whose counter is as low.
        let raised = marked
            .iter()
            .zip(&codes)
            .filter(|(it, code)| it.1.is_some() && [Code::OK, Code::NODE_EXISTS].contains(code));
        let raised = Vec::from_iter(raised.map(|(it, _)| it));
        let mut short = Vec::new();
        client.pipeline(
            &raised,
            |it| Request::Exists(&it.0.znode.path, false),
            |it, reply| {
                let least = it.0.counter().expect("it has a marker");
                if reply.code == Code::OK && reply.stat()?.next_sequence() < least {
                    short.push(*it);
                }
                Ok(())
            },
        )?;
        for (step, marker) in short {
            count_up(client, step, marker.as_deref().expect("it has a marker"))?;
        }
        drop(marked);
        for (step, code) in self.batch.drain(..).zip(codes) {
            match code {
                Code::OK => self.done += 1,
                code => self.refused.push((step, code)),
            }
        }
        self.bytes = 0;
        Ok(())
    }
}

fn alone<'a>((step, marker): &'a (&Step, Option<String>), may_check: bool) -> Request<'a> {
    let mut requests = Vec::from_iter(step.requests(marker.as_deref(), may_check));
    match step.action {
        Action::SetAcl(_) => requests.pop().expect("it has one"),
        _ => Request::Multi(requests),
    }
}

/// For a leader that takes the marker for an ordinary child, which adds only one.
fn count_up(client: &mut Client, step: &Step, marker: &str) -> Result<(), ClientError> {
    let least = step.counter().expect("it has a marker");
    let pairs_max = (BATCH_BYTES / (2 * (marker.len() + STEP_OVERHEAD_BYTES))).max(1);
    loop {
        let reply = client.call(&Request::Exists(&step.znode.path, false))?;
        let next = (reply.code == Code::OK).then(|| reply.stat()).transpose()?;
        let lack = next.map_or(0, |it| least.saturating_sub(it.next_sequence()));
        if lack <= 0 {
            return Ok(());
        }
        let pairs = (0..pairs_max.min(lack as usize)).flat_map(|_| make_and_delete(marker));
        match client
            .call(&Request::Multi(pairs.collect()))?
            .multi_code()?
        {
            Code::OK | Code::NO_NODE => {}
            code => {
                let path = marker.into();
                return Err(ClientError::Refused { path, code });
            }
        }
    }
}
