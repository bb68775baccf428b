//! The load threads, and the phases that they go through together.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::args::{Args, Workload};
use super::connection::{Clock, Nanos, nanos};
use super::error::Error;
use super::mntr::{LogActivity, Reading};
use super::nodes::{self, Nodes};
use super::pool::Pool;
use super::recorder::{Recorder, Slice};
use super::request::Request;
use super::schedule::Schedule;
use super::servers::Servers;
use super::share::Share;
use super::timeline::Timeline;
use super::{app, churn, fan_out, load, progress};

const REDRAW: Duration = Duration::from_millis(200);
/// Answering `mntr` takes a JVM milliseconds, which must fall in the warm-up.
const MNTR_LEAD: Duration = Duration::from_millis(250);

pub struct Run<'a> {
    args: &'a Args,
    servers: &'a Arc<Servers>,
    /// Set by an interrupt, or by a thread that has failed.
    stop: &'a AtomicBool,
    clock: Clock,
    pub root: String,
    /// One of each for each thread. Churn makes its own connections, and has only the first pool.
    pools: Vec<Pool>,
    nodes: Vec<Nodes>,
}

impl<'a> Run<'a> {
    /// Opens the sessions, and creates the root.
    pub fn connect(
        args: &'a Args,
        servers: &'a Arc<Servers>,
        stop: &'a AtomicBool,
    ) -> Result<Self, Error> {
        let clock = Clock::start();
        let (threads, connections) = match args.workload {
            Workload::Churn => (1, 1),
            _ => (args.threads, args.connections),
        };
        let bar = progress::bar("connecting", connections.into());
        let connect = |share: Share| {
            let numbers = share.below(connections).inspect(|_| bar.inc(1));
            Pool::connect(servers, numbers, clock, stop)
        };
        let mut pools = each(Share::deal(threads), stop, connect, || ())?;
        let root = match &args.reuse {
            Some(kept) => kept.clone(),
            None => nodes::create_root(args, &mut pools[0])?,
        };
        let nodes = Share::deal(threads)
            .map(|share| Nodes::under(&root, nodes::shape_of(args, &root), share))
            .collect();
        Ok(Run {
            args,
            servers,
            stop,
            clock,
            root,
            pools,
            nodes,
        })
    }

    pub fn measure(
        &mut self,
        log: Option<File>,
    ) -> Result<(Timeline, Vec<Option<LogActivity>>), Error> {
        let Run {
            args,
            servers,
            stop,
            clock,
            ..
        } = *self;
        let mut value = vec![0; args.value_size as usize];
        rand::fill(&mut value[..]);
        if args.reuse.is_none() {
            self.populate(&value)?;
        }

        // With no warm-up, a reading beside the load would miss its first writes.
        let mut before = args.warmup().is_zero().then(|| read_all(args, servers));
        let start = clock.now();
        let mut timeline = Timeline::new(args, start, log);
        let (sender, slices) = mpsc::channel();
        let mut workers = self.pools.iter_mut().zip(&mut self.nodes);
        let parts = Share::deal(args.load_threads()).map(move |share| {
            let recorder = Recorder::new(args, share.first as usize, start, sender.clone());
            (share, recorder, workers.next())
        });
        let work =
            |(share, mut recorder, worker): (_, Recorder, Option<(&mut Pool, &mut Nodes)>)| {
                let mut schedule = Schedule::new(args, share, start, stop);
                let (plan, record) = (&mut schedule, &mut recorder);
                match (args.workload, worker) {
                    (Workload::Churn, _) | (_, None) => {
                        churn::run(args, servers, share, clock, plan, record)
                    }
                    (Workload::Watch, Some((pool, nodes))) => {
                        fan_out::run(args, pool, nodes, &value, plan, record)
                    }
                    (_, Some((pool, nodes))) => load::run(args, pool, nodes, &value, plan, record),
                }?;
                recorder.finish(schedule, clock.now());
                Ok(())
            };
        each(parts, stop, work, || {
            follow(args, clock, start, &slices, &mut timeline, || {
                before.get_or_insert_with(|| read_all(args, servers));
            });
        })?;

        let after = read_all(args, servers);
        let logs = after
            .iter()
            .enumerate()
            .map(|(at, after)| after.since(before.as_ref()?.get(at)?));
        Ok((timeline, logs.collect()))
    }

    /// Removes the nodes unless they are to be kept, and ends the sessions.
    pub fn finish(mut self, is_sound: bool) -> Result<(), Error> {
        if self.args.keeps_nodes() || (is_sound && self.remove().is_ok()) {
            self.pools
                .into_iter()
                .filter(|_| is_sound)
                .for_each(Pool::close);
            return Ok(());
        }
        self.pools.clear();
        self.remove_afresh().map_err(|cause| Error::LeftBehind {
            root: self.root,
            cause: Box::new(cause),
        })
    }

    fn populate(&mut self, value: &[u8]) -> Result<(), Error> {
        let Run { args, stop, .. } = *self;
        if let Some(shape) = nodes::shape_of(args, &self.root) {
            app::create_directories(&shape, args.node_acl(), &mut self.pools[0])?;
        }
        let bar = progress::bar("creating nodes", args.nodes_needed().into());
        let workers = self.pools.iter_mut().zip(&mut self.nodes);
        each(
            workers,
            stop,
            |(pool, nodes)| nodes.populate(pool, args, value, stop, &bar),
            || (),
        )?;
        if args.server.len() > 1 {
            // A member may not have applied yet what another has acknowledged.
            each(
                &mut self.pools,
                stop,
                |pool| pool.call_on_all(Request::Sync, "sync"),
                || (),
            )?;
        }
        Ok(())
    }

    fn remove(&mut self) -> Result<(), Error> {
        let bar = progress::bar("removing nodes", self.nodes.iter().map(Nodes::count).sum());
        let workers = self.pools.iter_mut().zip(&mut self.nodes);
        each(
            workers,
            self.stop,
            |(pool, nodes)| nodes.remove(pool, &bar),
            || (),
        )?;
        nodes::remove_root(self.args, &self.root, &mut self.pools[0])
    }

    /// Uses a new connection, to the first member that gives one.
    fn remove_afresh(&mut self) -> Result<(), Error> {
        let connect = |member| Pool::connect(self.servers, [member], self.clock, self.stop);
        let others = 1..self.args.server.len() as u32;
        let mut pool = others.fold(connect(0), |pool, member| pool.or_else(|_| connect(member)))?;
        let bar = progress::bar("removing nodes", self.nodes.iter().map(Nodes::count).sum());
        let mut pass = || {
            self.nodes
                .iter_mut()
                .try_for_each(|nodes| nodes.remove(&mut pool, &bar))?;
            nodes::remove_root(self.args, &self.root, &mut pool)
        };
        // A create from a broken connection can still land behind the first pass.
        let removed = match pass() {
            Err(Error::ForeignNodes) => pass(),
            other => other,
        };
        if matches!(removed, Ok(()) | Err(Error::ForeignNodes)) {
            pool.close();
        }
        removed
    }
}

/// Collects slices and shows progress until every thread has finished.
fn follow(
    args: &Args,
    clock: Clock,
    start: Nanos,
    slices: &Receiver<Slice>,
    timeline: &mut Timeline,
    mut when_warm: impl FnMut(),
) {
    let warm_at = start + nanos(args.warmup() - MNTR_LEAD.min(args.warmup() / 2));
    let bar = progress::bar("warming up", nanos(args.warmup() + args.duration));
    loop {
        let now = clock.now();
        bar.set_position(now - start);
        let wait = if now < warm_at {
            REDRAW.min(Duration::from_nanos(warm_at - now))
        } else {
            when_warm();
            bar.set_prefix("measuring");
            REDRAW
        };
        match slices.recv_timeout(wait) {
            Ok(slice) => timeline.add(slice),
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if let Some(last) = timeline.intervals.last() {
            let rate = last.per_second;
            bar.set_message(format!("{rate:.0} {}/s", args.workload.unit()));
        }
    }
}

fn read_all(args: &Args, servers: &Servers) -> Vec<Reading> {
    (0..args.server.len())
        .map(|member| Reading::take(servers, member))
        .collect()
}

/// Gives each part a thread, and runs `meanwhile` on this one. The first to fail sets `stop`.
fn each<P: Send, T: Send>(
    parts: impl IntoIterator<Item = P>,
    stop: &AtomicBool,
    work: impl Fn(P) -> Result<T, Error> + Sync,
    meanwhile: impl FnOnce(),
) -> Result<Vec<T>, Error> {
    let halt = |_: &Error| stop.store(true, Ordering::Relaxed);
    let work = |part| work(part).inspect_err(halt);
    thread::scope(|scope| {
        let spawn = |part| {
            let thread = thread::Builder::new().name("load".into());
            thread
                .spawn_scoped(scope, || work(part))
                .map_err(Error::Thread)
        };
        let threads: Result<Vec<_>, _> = parts.into_iter().map(spawn).collect();
        let threads = threads.inspect_err(halt)?;
        meanwhile();
        let outcomes = threads.into_iter().map(|thread| thread.join());
        outcomes
            .map(|outcome| outcome.unwrap_or_else(|bug| std::panic::resume_unwind(bug)))
            .collect()
    })
}
