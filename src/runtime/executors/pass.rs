//! A pass: one turn each for the shard, the processor and the log that share an executor.

use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use glommio::io::{PollState, PollableFd};
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::mpsc::UnboundedSender;

use super::log::Log;
use super::readiness::Readiness;
use super::router::Router;
use super::spin::Spin;
use super::ticks::Ticks;
use crate::id::ConnId;
use crate::node::SendToShards;
use crate::processor::{Input, Outgoing, Processor};
use crate::runtime::error::{Context, ServeError};
use crate::runtime::host::Busy;
use crate::runtime::host::clock::Clock;
use crate::runtime::host::memory::Resident;
use crate::runtime::net::shard::{Shard, ShardMessage};
use crate::time::Now;
use crate::transport::{Outbound, Sockets};

/// The longest that the executor's other tasks go without a turn, and the most work done meanwhile.
const AWAY_MAX: Duration = Duration::from_millis(10);
const WORK_AWAY_MAX: Duration = Duration::from_millis(1);

/// What decides when passes run.
pub struct Pacing {
    pub clock: Clock,
    pub spin: Spin,
    pub ticks: Rc<Ticks>,
    /// With the processor: what the tasks for the admin thread and for signals wait on.
    pub others: Vec<OwnedFd>,
}

pub struct Passes {
    shard: Option<PolledShard>,
    /// With the way to the admin thread.
    processor: Option<(Processor, UnboundedSender<Outgoing>)>,
    log: Option<Log>,
    router: Rc<Router>,
    clock: Clock,
    busy: Arc<Busy>,
    resident: Resident,
    spin: Spin,
    ticks: Rc<Ticks>,
    others: Vec<OwnedFd>,
    /// Empty between passes, and kept for its memory.
    inputs: Vec<Input>,
    always_ready: PollableFd<OwnedFd>,
    always_ready_state: PollState,
}

impl Passes {
    pub fn new(
        shard: Option<Shard>,
        processor: Option<(Processor, UnboundedSender<Outgoing>)>,
        log: Option<Log>,
        router: Rc<Router>,
        busy: Arc<Busy>,
        pacing: Pacing,
    ) -> Result<Passes, ServeError> {
        let Pacing {
            clock,
            spin,
            ticks,
            others,
        } = pacing;
        let always_ready = eventfd(0, EventfdFlags::CLOEXEC).context("make an eventfd")?;
        Ok(Passes {
            shard: shard.map(PolledShard::new).transpose()?,
            processor,
            log,
            router,
            clock,
            busy,
            resident: Resident::open(),
            spin,
            ticks,
            others,
            inputs: Vec::new(),
            always_ready: PollableFd::new(always_ready).context("poll an eventfd")?,
            always_ready_state: PollState::default(),
        })
    }

    /// Runs passes while they find work, and has the task woken when the next is due.
    ///
    /// A sleep in glommio's reactor takes nine system calls and two timers. So between passes this
    /// waits in one `poll`, and returns to the reactor only when the executor's other tasks need it.
    pub fn run(&mut self, cx: &mut task::Context<'_>) -> Result<(), ServeError> {
        let began = self.clock.elapsed();
        let due_back = self.ticks.next().min(began + AWAY_MAX);
        let (mut waited, mut has_worked) = (Duration::ZERO, false);
        loop {
            let Outcome {
                had_work,
                more,
                ended,
            } = self.run_one(cx)?;
            has_worked |= had_work;
            let goes_on = more || self.spin.should_poll(ended);
            if !(has_worked || goes_on)
                || ended >= due_back
                || ended - began - waited >= WORK_AWAY_MAX
                || self.is_reactor_needed()
            {
                return self.return_to_reactor(goes_on, cx);
            }
            if !goes_on {
                if !self.wait_for_work(due_back - ended)? {
                    return self.return_to_reactor(false, cx);
                }
                waited += self.clock.elapsed() - ended;
            }
        }
    }

    fn is_reactor_needed(&mut self) -> bool {
        self.router.has_background()
            || self.router.arrivals().has_any()
            || self.log.as_mut().is_some_and(Log::take_has_blocking_work)
    }

    /// Returns whether a socket or the log's device has brought work, and no other task has any.
    fn wait_for_work(&self, time: Duration) -> Result<bool, ServeError> {
        let sockets = self.shard.as_ref().map(|polled| polled.shard.as_fd());
        let device = self.log.as_ref().map(Log::as_fd);
        let [one, other] = [0, 1].map(|at| self.others.get(at).map(AsFd::as_fd));
        let waited = self
            .router
            .arrivals()
            .wait([sockets, device, one, other], time);
        let [sockets, device, others @ ..] = waited.context("wait for work")?;
        Ok((sockets || device) && !others.contains(&true))
    }

    fn return_to_reactor(
        &mut self,
        more: bool,
        cx: &mut task::Context<'_>,
    ) -> Result<(), ServeError> {
        if let Some(polled) = &mut self.shard {
            polled.await_readiness(cx.waker())?;
        }
        if let Some(log) = &mut self.log {
            log.await_written(cx.waker())?;
        }
        self.router.pass_waker().register(cx.waker());
        // glommio submits IO only when no task is runnable. So the way to come straight back, but
        // by way of the reactor, is to wait for something that is always ready.
        let state = &mut self.always_ready_state;
        while more && let Poll::Ready(result) = self.always_ready.poll_writable(cx, state) {
            result.context("poll an eventfd")?;
        }
        Ok(())
    }

    /// Sockets are read just before a batch is cut, and the batch goes to the device before the
    /// replies go to the sockets, so that the device works while they are sent.
    fn run_one(&mut self, cx: &mut task::Context<'_>) -> Result<Outcome, ServeError> {
        let (router, ticked) = (&*self.router, self.ticks.take());
        // What this pass sends to its own roles need not wake it.
        router.pass_waker().clear();
        let now = self.clock.now();
        if let Some(polled) = &mut self.shard {
            polled.handle_messages(router, now)?;
            polled.shard.serve_ready(router, now)?;
            if ticked {
                polled.shard.tick(router, now)?;
            }
        }
        if let Some(log) = &mut self.log {
            log.collect(router)?;
            if ticked {
                log.tick(router);
            }
        }
        let mut more = false;
        if let Some((processor, admin)) = &mut self.processor {
            router.processor_inbox().take_into(&mut self.inputs);
            if ticked {
                self.inputs
                    .extend(self.resident.bytes().map(Input::Resident));
            }
            let inputs = self.inputs.drain(..).chain(ticked.then_some(Input::Tick));
            more = processor.step(now, inputs, |effect| router.send(effect.into()));
            // The admin thread lasts as long as the process.
            processor.take_outgoing().for_each(|it| _ = admin.send(it));
        }
        if let Some(log) = &mut self.log {
            log.submit(router, cx)?;
        }
        if let Some((processor, _)) = &mut self.processor {
            more |= match &mut self.shard {
                Some(polled) => {
                    // Other members get their packets first, since commits wait for those.
                    polled.handle_messages(router, now)?;
                    let shard = &mut polled.shard;
                    processor.send_replies(&mut OwnShard { shard, router, now })
                }
                None => processor.send_replies(&mut SendToShards(|it| router.send(it))),
            };
        }
        if let Some(polled) = &mut self.shard {
            polled.handle_messages(router, now)?;
        }
        more |= router.flush();
        more |= !router.shard_inbox().is_empty() || !router.processor_inbox().is_empty();
        let (had_work, ended) = (router.take_has_carried() || more, self.clock.elapsed());
        if had_work {
            self.busy.add(ended - now.elapsed);
            self.spin.note_work(now.elapsed, ended);
        }
        Ok(Outcome {
            had_work,
            more,
            ended,
        })
    }
}

struct Outcome {
    had_work: bool,
    /// Whether there is more to do without further input.
    more: bool,
    ended: Duration,
}

/// The clients' sockets, for a processor that shares its executor with a shard.
struct OwnShard<'a> {
    shard: &'a mut Shard,
    router: &'a Router,
    now: Now,
}

impl Sockets for OwnShard<'_> {
    #[inline]
    fn write_now(&mut self, conn: ConnId, bytes: &[u8], credit: usize) -> Option<usize> {
        (self.shard).write_now(conn, bytes, credit, self.router, self.now)
    }

    fn send(&mut self, conn: ConnId, outbound: Outbound) {
        SendToShards(|it| self.router.send(it)).send(conn, outbound);
    }
}

/// A shard whose epoll set glommio watches.
struct PolledShard {
    shard: Shard,
    epoll: PollableFd<OwnedFd>,
    readiness: Readiness,
    /// Empty between passes, and kept for its memory.
    messages: Vec<ShardMessage>,
}

impl PolledShard {
    fn new(shard: Shard) -> Result<PolledShard, ServeError> {
        let epoll = shard
            .as_fd()
            .try_clone_to_owned()
            .context("copy an epoll set")?;
        Ok(PolledShard {
            epoll: PollableFd::new(epoll).context("poll an epoll set")?,
            shard,
            readiness: Readiness::default(),
            messages: Vec::new(),
        })
    }

    fn handle_messages(&mut self, router: &Router, now: Now) -> Result<(), ServeError> {
        router.shard_inbox().take_into(&mut self.messages);
        for message in self.messages.drain(..) {
            self.shard.handle(message, router, now)?;
        }
        Ok(())
    }

    fn await_readiness(&mut self, task: &Waker) -> Result<(), ServeError> {
        self.readiness
            .watch(&self.epoll, task)
            .context("poll an epoll set")
    }
}
