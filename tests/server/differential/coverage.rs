//! What a run reached. Agreement means little unless it reached everything.

use std::collections::BTreeMap;
use std::fmt;

use super::releases::{Difference, Release};
use crate::support::{Body, Frame, Request, err, event, flag, op};

/// Every opcode that a client may send, and the answers that the run must draw from it.
const OPS: [(i32, &str, &[i32]); 29] = {
    use err::*;
    const CREATE: &[i32] = &[
        OK,
        BAD_ARGUMENTS,
        NO_NODE,
        NO_AUTH,
        NODE_EXISTS,
        INVALID_ACL,
    ];
    const READ: &[i32] = &[OK, MARSHALLING, NO_NODE, NO_AUTH];
    [
        (op::CREATE, "create", CREATE),
        (
            op::DELETE,
            "delete",
            &[OK, BAD_ARGUMENTS, NO_NODE, NO_AUTH, BAD_VERSION, NOT_EMPTY],
        ),
        (op::EXISTS, "exists", &[OK, NO_NODE]),
        (op::GET_DATA, "getData", READ),
        (
            op::SET_DATA,
            "setData",
            &[OK, BAD_ARGUMENTS, NO_NODE, NO_AUTH, BAD_VERSION],
        ),
        (op::GET_ACL, "getACL", READ),
        (
            op::SET_ACL,
            "setACL",
            &[
                OK,
                BAD_ARGUMENTS,
                NO_NODE,
                NO_AUTH,
                BAD_VERSION,
                INVALID_ACL,
            ],
        ),
        (op::GET_CHILDREN, "getChildren", READ),
        (op::SYNC, "sync", &[OK]),
        (op::PING, "ping", &[OK]),
        (op::GET_CHILDREN2, "getChildren2", READ),
        (op::CHECK, "check", &[]),
        (op::MULTI, "multi", &[OK, MARSHALLING]),
        (op::CREATE2, "create2", CREATE),
        (op::RECONFIG, "reconfig", &[RECONFIG_DISABLED]),
        (op::CHECK_WATCHES, "checkWatches", &[OK, NO_WATCHER]),
        (op::REMOVE_WATCHES, "removeWatches", &[OK, NO_WATCHER]),
        (op::CREATE_CONTAINER, "createContainer", CREATE),
        (op::CREATE_TTL, "createTTL", CREATE),
        (op::MULTI_READ, "multiRead", &[OK, MARSHALLING]),
        (op::AUTH, "auth", &[OK, AUTH_FAILED]),
        (op::SET_WATCHES, "setWatches", &[OK]),
        (op::SASL, "sasl", &[OK]),
        (op::GET_EPHEMERALS, "getEphemerals", &[OK]),
        (
            op::GET_ALL_CHILDREN_NUMBER,
            "getAllChildrenNumber",
            &[OK, NO_NODE, NO_AUTH],
        ),
        (op::SET_WATCHES2, "setWatches2", &[OK]),
        (op::ADD_WATCH, "addWatch", &[OK, MARSHALLING]),
        (op::WHO_AM_I, "whoAmI", &[OK]),
        (op::CLOSE_SESSION, "closeSession", &[OK]),
    ]
};

/// The codes that `OPS` does not demand of any one opcode. The rest of ZooKeeper's list is made
/// by clients, needs an ensemble or another setting, or (-112) is queued behind the close.
const OTHER_ERRORS: [i32; 4] = [
    err::RUNTIME_INCONSISTENCY,
    err::UNIMPLEMENTED,
    err::NO_CHILDREN_FOR_EPHEMERALS,
    err::QUOTA_EXCEEDED,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Open,
    Resume,
    TakeOver,
    WrongPassword,
    LaterZxid,
    ResumeClosed,
    ReadTogether,
    Audit,
}

const STEPS: [Step; 8] = {
    use Step::*;
    [
        Open,
        Resume,
        TakeOver,
        WrongPassword,
        LaterZxid,
        ResumeClosed,
        ReadTogether,
        Audit,
    ]
};

type Counts<K> = BTreeMap<K, u64>;

#[derive(Default)]
pub struct Coverage {
    pub requests: u64,
    /// By opcode, then error code.
    answers: BTreeMap<i32, Counts<i32>>,
    /// Error codes, of requests and of the ops in multis.
    errors: Counts<i32>,
    /// Ops that succeeded in a multi or multiRead.
    multi_ops: Counts<i32>,
    /// Flags of creates that succeeded.
    flags: Counts<i32>,
    events: Counts<i32>,
    steps: Counts<Step>,
}

impl Coverage {
    /// `frame` came while `request` was the oldest unanswered one; `None` is a close.
    pub fn record(&mut self, request: &Request, frame: Option<&Frame>) {
        let reply = match frame {
            Some(Frame::Event(event)) => return count(&mut self.events, event.kind),
            Some(Frame::Reply(reply)) => reply,
            None => return self.requests += 1,
        };
        self.requests += 1;
        count(self.answers.entry(request.op()).or_default(), reply.err);
        count(&mut self.errors, reply.err);
        match (request, &reply.body) {
            (Request::Create(create), Body::Path(..)) => count(&mut self.flags, create.flags),
            (Request::Multi { requests, .. }, Body::Multi(outcomes)) => {
                for (request, outcome) in requests.iter().zip(outcomes) {
                    match outcome.op {
                        op::ERROR => count(&mut self.errors, outcome.err),
                        _ => count(&mut self.multi_ops, request.op()),
                    }
                }
            }
            _ => {}
        }
    }

    pub fn step(&mut self, step: Step) {
        count(&mut self.steps, step);
    }

    pub fn unreached(&self, release: Release) -> Vec<String> {
        let mut multi_ops = vec![
            op::CREATE,
            op::DELETE,
            op::SET_DATA,
            op::CHECK,
            op::GET_DATA,
            op::GET_CHILDREN,
        ];
        multi_ops.extend([op::CREATE_CONTAINER, op::CREATE_TTL]);
        if !release.leaves_out(Difference::MultiCreateOpcode) {
            multi_ops.push(op::CREATE2);
        }
        let mut unreached = missing("error", &self.errors, OTHER_ERRORS);
        unreached.extend(missing("op in a multi", &self.multi_ops, multi_ops));
        unreached.extend(missing(
            "create flag",
            &self.flags,
            flag::PERSISTENT..=flag::TTL_SEQUENTIAL,
        ));
        unreached.extend(missing(
            "event",
            &self.events,
            event::CREATED..=event::CHILDREN_CHANGED,
        ));
        unreached.extend(missing("step", &self.steps, STEPS));
        for (op, name, errors) in OPS {
            let answers = self.answers.get(&op).cloned().unwrap_or_default();
            unreached.extend(missing(
                &format!("{name} answering"),
                &answers,
                errors.iter().copied(),
            ));
        }
        unreached
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{} requests; answers by error code:", self.requests)?;
        for (op, name, _) in OPS {
            writeln!(
                f,
                "  {name:<21}{:?}",
                self.answers.get(&op).unwrap_or(&Counts::new())
            )?;
        }
        writeln!(f, "error codes: {:?}", self.errors)?;
        writeln!(f, "ops done in multis: {:?}", self.multi_ops)?;
        writeln!(f, "create flags: {:?}", self.flags)?;
        writeln!(f, "event types: {:?}", self.events)?;
        write!(f, "steps: {:?}", self.steps)
    }
}

fn count<K: Ord>(counts: &mut Counts<K>, key: K) {
    *counts.entry(key).or_default() += 1;
}

fn missing<K: Ord + fmt::Debug>(
    what: &str,
    counts: &Counts<K>,
    wanted: impl IntoIterator<Item = K>,
) -> Vec<String> {
    let absent = wanted.into_iter().filter(|key| !counts.contains_key(key));
    absent.map(|key| format!("{what} {key:?}")).collect()
}
