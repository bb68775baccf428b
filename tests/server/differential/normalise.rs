//! Takes out of one server's frames what two servers cannot share, checking it on the way.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};

use super::releases::{Difference, Release};
use crate::support::{Acl, Blob, Body, Frame, Session, Stat};

/// Allows for a coarse clock, or one that is being corrected.
const CLOCK_SLACK_MS: i64 = 5000;

pub struct Normaliser {
    release: Release,
    started_ms: i64,
    /// Each session id's place in the order of creation, from 1.
    sessions: HashMap<i64, i64>,
    /// The time first seen for each txn.
    times: HashMap<i64, i64>,
}

impl Normaliser {
    pub fn new(release: Release) -> Normaliser {
        Normaliser {
            release,
            started_ms: now_ms(),
            sessions: HashMap::new(),
            times: HashMap::new(),
        }
    }

    /// Keeps the id's top byte, which names the server, and the password's length.
    pub fn session(&mut self, session: &Session) -> Session {
        let next = self.sessions.len() as i64 + 1;
        let place = *self.sessions.entry(session.id).or_insert(next);
        let password = vec![0; session.password.bytes().len()].into();
        Session {
            id: session.id >> 56 << 56 | place,
            password,
            ..*session
        }
    }

    pub fn frame(&mut self, frame: &mut Frame) {
        match frame {
            Frame::Reply(reply) => self.body(&mut reply.body),
            Frame::Event(event) if self.release.leaves_out(Difference::EventZxid) => {
                event.zxid = -1
            }
            Frame::Event(_) => {}
        }
    }

    fn body(&mut self, body: &mut Body) {
        match body {
            Body::Stat(stat) | Body::Path(_, Some(stat)) => self.stat(stat),
            Body::Data(data, stat) => {
                mask_member_ports(data);
                self.stat(stat);
            }
            Body::Acl(acl, stat) => {
                sort_expanded_identities(acl);
                self.stat(stat);
            }
            Body::Names(names, stat) => {
                names.sort();
                stat.iter_mut().for_each(|stat| self.stat(stat));
            }
            Body::Identities(identities) => identities.sort(),
            Body::Multi(outcomes) => outcomes
                .iter_mut()
                .for_each(|outcome| self.body(&mut outcome.body)),
            Body::Empty | Body::Path(_, None) | Body::Number(_) | Body::Token(_) => {}
        }
    }

    fn stat(&mut self, stat: &mut Stat) {
        // A member stamps its config node as it starts, with no txn.
        if stat.mzxid == 0 && stat.mtime != 0 {
            stat.mtime = 1;
        }
        stat.ctime = self.time(stat.czxid, stat.ctime);
        stat.mtime = self.time(stat.mzxid, stat.mtime);
        if let Some(&place) = self.sessions.get(&stat.ephemeral_owner) {
            stat.ephemeral_owner = place;
        }
    }

    /// A time becomes 1 if it lies within the run and its txn never showed another.
    /// Any other stays as it is: 0 for a built-in node, or a difference.
    fn time(&mut self, zxid: i64, time_ms: i64) -> i64 {
        let run = self.started_ms - CLOCK_SLACK_MS..now_ms() + CLOCK_SLACK_MS;
        let sound = run.contains(&time_ms) && *self.times.entry(zxid).or_insert(time_ms) == time_ms;
        if sound { 1 } else { time_ms }
    }
}

/// closeSession deletes ephemerals in hash order, so its events are compared as a set.
pub fn sort_events(frames: &mut [Frame], belongs: impl Fn(i64) -> bool) {
    let key = |frame: &Frame| match frame {
        Frame::Event(event) if belongs(event.zxid) => Some(event.clone()),
        _ => None,
    };
    // They are the last events before the final reply.
    let Some((_, frames)) = frames.split_last_mut() else {
        return;
    };
    let start = frames
        .iter()
        .rposition(|frame| key(frame).is_none())
        .map_or(0, |index| index + 1);
    frames[start..].sort_by_key(key);
}

/// An `auth` entry expands to the connection's identities in hash order.
fn sort_expanded_identities(acl: &mut [Acl]) {
    let is_digest = |entry: &Acl| entry.scheme.bytes() == b"digest";
    for run in acl.chunk_by_mut(|a, b| is_digest(a) && is_digest(b) && a.perms == b.perms) {
        run.sort();
    }
}

/// Two ensembles listen on different ports, though all of five digits.
fn mask_member_ports(data: &mut Blob) {
    let Some(text) = data.0.as_mut().filter(|text| text.starts_with(b"server.")) else {
        return;
    };
    text.split_mut(|byte| !byte.is_ascii_digit())
        .filter(|digits| digits.len() == 5)
        .for_each(|port| port.fill(b'0'));
}

fn now_ms() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis() as i64
}
