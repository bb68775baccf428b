//! When the task for passes runs them, and when it lets the executor's other tasks run.

use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use glommio::io::{PollState, PollableFd};
use rustix::event::{EventfdFlags, eventfd};

use super::copy_of;
use super::readiness::Readiness;
use super::ticks::Ticks;
use crate::runtime::error::{Context, ServeError};
use crate::runtime::host::clock::Clock;
use crate::runtime::passes::pass::{Outcome, Pass};
use crate::runtime::passes::router::Router;

/// The longest that the executor's other tasks go without a turn, and the most work done meanwhile.
const AWAY_MAX: Duration = Duration::from_millis(10);
const WORK_AWAY_MAX: Duration = Duration::from_millis(1);

pub struct Passes {
    pass: Pass,
    router: Rc<Router>,
    clock: Clock,
    ticks: Rc<Ticks>,
    /// With the processor: what the tasks for the admin thread and for signals wait on.
    others: [Option<OwnedFd>; 2],
    sockets: Option<Watched>,
    /// For writes that have ended, and for segments that are open.
    log: Option<(Watched, Watched)>,
    always_ready: PollableFd<OwnedFd>,
    always_ready_state: PollState,
}

impl Passes {
    pub fn new(
        pass: Pass,
        router: Rc<Router>,
        clock: Clock,
        ticks: Rc<Ticks>,
        others: [Option<OwnedFd>; 2],
    ) -> Result<Passes, ServeError> {
        let always_ready = eventfd(0, EventfdFlags::CLOEXEC).context("make an eventfd")?;
        let log = match pass.log.as_ref().map(|log| log.fds()) {
            Some([written, opened]) => Some((Watched::new(&written)?, Watched::new(&opened)?)),
            None => None,
        };
        Ok(Passes {
            sockets: pass.shard.as_ref().map(Watched::new).transpose()?,
            log,
            pass,
            router,
            clock,
            ticks,
            others,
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
                goes_on,
                ended,
            } = self.pass.run(self.ticks.take())?;
            has_worked |= had_work;
            if !(has_worked || goes_on)
                || ended >= due_back
                || ended - began - waited >= WORK_AWAY_MAX
                || self.router.has_background()
                || self.router.arrivals().has_any()
            {
                return self.return_to_reactor(goes_on, cx);
            }
            if !goes_on {
                let others = self.others.each_ref().map(Option::as_ref);
                let (has_work, others) = self.pass.wait(others, due_back - ended)?;
                if !has_work || others.contains(&true) {
                    return self.return_to_reactor(false, cx);
                }
                waited += self.clock.elapsed() - ended;
            }
        }
    }

    fn return_to_reactor(
        &mut self,
        more: bool,
        cx: &mut task::Context<'_>,
    ) -> Result<(), ServeError> {
        if let Some(sockets) = &mut self.sockets {
            sockets.wake_when_readable(cx.waker())?;
        }
        if let Some(((written, opened), log)) = self.log.as_mut().zip(self.pass.log.as_ref()) {
            written.wake_when_readable(cx.waker())?;
            if log.opened_fd().is_some() {
                opened.wake_when_readable(cx.waker())?;
            }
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
}

/// A descriptor that glommio watches.
struct Watched(PollableFd<OwnedFd>, Readiness);

impl Watched {
    fn new(fd: &impl AsFd) -> Result<Watched, ServeError> {
        let fd = PollableFd::new(copy_of(fd)?).context("poll a descriptor")?;
        Ok(Watched(fd, Readiness::default()))
    }

    fn wake_when_readable(&mut self, task: &Waker) -> Result<(), ServeError> {
        self.1.watch(&self.0, task).context("poll a descriptor")
    }
}
