//! The workloads that are one request each, in a closed loop or at a fixed rate.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::app::Traffic;
use super::args::{Args, Workload};
use super::connection::Nanos;
use super::error::Error;
use super::nodes::{self, Nodes};
use super::paths;
use super::pool::{Job, Pool};
use super::recorder::Recorder;
use super::request::{NewNode, Request};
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
    let chooser = Chooser::new(args, nodes, value);
    let mut load = Load {
        chooser,
        schedule,
        recorder,
    };
    match args.rate {
        None => pool.run(&mut load, args.depth)?,
        Some(_) => load.pace(pool, args.depth)?,
    }
    match load.chooser.app {
        Some(traffic) => paths::delete(traffic.into_transients().collect(), pool),
        None => Ok(()),
    }
}

struct Load<'a, 'b> {
    chooser: Chooser<'a>,
    schedule: &'a mut Schedule<'b>,
    recorder: &'a mut Recorder,
}

impl Load<'_, '_> {
    /// A request that finds every connection full waits, and its wait counts as latency.
    fn pace(&mut self, pool: &mut Pool, depth: u32) -> Result<(), Error> {
        loop {
            let now = pool.now();
            while let Some(due) = self.schedule.due(now).filter(|&due| due <= now)
                && let Some(lane) = pool.next_with_room(depth)
            {
                pool.queue(lane, self.chooser.choose(), due, now);
                self.schedule.advance();
            }
            pool.flush()?;
            match self.schedule.due(now) {
                None => return pool.drain(self),
                Some(due) if due > now => pool.wake_at(due)?,
                Some(_) => {}
            }
            pool.turn(self, 0)?;
        }
    }
}

impl Job for Load<'_, '_> {
    #[inline]
    fn next(&mut self, now: Nanos) -> Option<Request<'_>> {
        self.schedule.due(now)?;
        self.schedule.advance();
        Some(self.chooser.choose())
    }

    #[inline]
    fn reply(&mut self, code: Code, since: Nanos, now: Nanos) {
        self.recorder.record(code, since, now);
    }

    #[inline]
    fn created(&mut self, path: &[u8]) {
        self.chooser.note_created(path);
    }

    fn survives_loss(&self) -> bool {
        true
    }

    fn gap(&mut self, since: Nanos, now: Nanos) {
        self.recorder.record_gap(since, now);
    }
}

pub struct Chooser<'a> {
    args: &'a Args,
    nodes: &'a mut Nodes,
    value: &'a [u8],
    random: SmallRng,
    multi_paths: Vec<u8>,
    app: Option<Traffic<'a>>,
}

impl<'a> Chooser<'a> {
    pub fn new(args: &'a Args, nodes: &'a mut Nodes, value: &'a [u8]) -> Self {
        // Every server is given the same sequence.
        let seed = nodes.share().first.into();
        Chooser {
            args,
            random: SmallRng::seed_from_u64(seed),
            app: nodes::shape_of(args, nodes.root()).map(|shape| Traffic::new(args, shape, seed)),
            nodes,
            value,
            multi_paths: Vec::new(),
        }
    }

    #[inline]
    pub fn note_created(&mut self, path: &[u8]) {
        if let Some(traffic) = &mut self.app {
            traffic.note_created(path);
        }
    }

    #[inline]
    pub fn choose(&mut self) -> Request<'_> {
        let (value, watch) = (self.value, self.args.watches);
        let writes = match self.args.workload {
            Workload::Create => {
                let path = self.nodes.new_path();
                return Request::Create(NewNode::persistent(path, value, self.args.node_acl()));
            }
            Workload::App => return self.app.as_mut().expect("app has a shape").choose(),
            Workload::List => {
                return Request::List {
                    path: self.nodes.root().as_bytes(),
                    watch,
                };
            }
            Workload::Multi => return self.multi(),
            Workload::Mix => self.random.random_range(0..100) >= self.args.reads,
            workload => workload == Workload::Set,
        };
        let path = self
            .nodes
            .path(self.random.random_range(0..self.args.nodes()).into());
        if writes {
            Request::Set { path, value }
        } else {
            Request::Get { path, watch }
        }
    }

    fn multi(&mut self) -> Request<'_> {
        self.multi_paths.clear();
        for _ in 0..self.args.multi_size {
            let number = self.random.random_range(0..self.args.nodes());
            self.multi_paths
                .extend_from_slice(self.nodes.path(number.into()));
        }
        Request::Multi {
            paths: &self.multi_paths,
            path_bytes: self.multi_paths.len() / self.args.multi_size as usize,
            value: self.value,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::share::Share;

    #[test]
    fn the_mix_writes_its_share() {
        for (flags, expected) in [
            ("", 900..1100),
            ("--reads 100", 0..1),
            ("--reads 0", 10_000..10_001),
        ] {
            let args = Args::of(flags);
            let mut nodes = Nodes::under(
                "/r",
                None,
                Share {
                    first: 0,
                    stride: 1,
                },
            );
            let mut chooser = Chooser::new(&args, &mut nodes, b"");
            let writes = (0..10_000).filter(|_| matches!(chooser.choose(), Request::Set { .. }));
            assert!(expected.contains(&writes.count()), "{flags}");
        }
    }
}
