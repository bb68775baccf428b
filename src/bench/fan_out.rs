//! The watch workload. In each round all of a thread's connections watch one node, and one sets it.

use super::args::Args;
use super::connection::{Nanos, nanos};
use super::error::Error;
use super::nodes::Nodes;
use super::pool::{Job, Pool};
use super::recorder::Recorder;
use super::request::Request;
use super::schedule::Schedule;
use crate::wire::codes::Code;

pub fn run(
    args: &Args,
    pool: &mut Pool,
    nodes: &mut Nodes,
    value: &[u8],
    schedule: &mut Schedule<'_>,
    recorder: &mut Recorder,
) -> Result<(), Error> {
    let path = nodes.path(nodes.share().nth(0));
    let mut round = Round {
        recorder,
        since: 0,
        events_owed: 0,
    };
    loop {
        // Watches are set between rounds, so that no event waits behind that work.
        pool.call_on_all(Request::Get { path, watch: true }, "watch a node")?;
        round.since = loop {
            let now = pool.now();
            match schedule.due(now) {
                None => return Ok(()),
                Some(due) if due <= now => break due,
                Some(due) => pool.wake_at(due)?,
            }
            pool.turn(&mut round, 0)?;
        };
        schedule.advance();
        round.events_owed = pool.len();
        let sent_at = pool.now();
        pool.queue(0, Request::Set { path, value }, round.since, sent_at);
        pool.drain(&mut round)?;
        while round.events_owed > 0 {
            if pool.now() - sent_at > nanos(args.timeout) {
                return Err(Error::Silent(args.timeout));
            }
            pool.turn(&mut round, 0)?;
        }
    }
}

struct Round<'a> {
    recorder: &'a mut Recorder,
    since: Nanos,
    events_owed: usize,
}

impl Job for Round<'_> {
    fn reply(&mut self, code: Code, since: Nanos, now: Nanos) {
        if code != Code::OK {
            self.recorder.record(code, since, now);
            self.events_owed = 0;
        }
    }

    fn event(&mut self, now: Nanos) {
        // With none owed, someone else has changed the node.
        let Some(owed) = self.events_owed.checked_sub(1) else {
            return;
        };
        self.events_owed = owed;
        self.recorder.record(Code::OK, self.since, now);
        if owed == 0 {
            self.recorder.record_fan_out(self.since, now);
        }
    }
}
