//! The driver for io_uring: one pinned glommio executor on each CPU, with the roles assigned to it.

mod background;
mod builder;
mod log;
mod pass;
pub mod probe;
mod readiness;
mod ring;
mod router;

use std::cell::Cell;
use std::future::poll_fn;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Duration;

use futures_lite::FutureExt;
use glommio::io::PollableFd;

pub use self::builder::check_io_uring;
use self::builder::{SPIN, executor_builder, executor_error};
use self::log::Log;
pub use self::log::LogSetup;
use self::pass::Passes;
use self::router::{Ends, Router};
use super::admin;
use super::error::{Context, ServeError};
use super::host::Busy;
use super::host::clock::Clock;
use super::host::placement::Placement;
use super::mailbox::Mailbox;
use super::net::shard::{self, Shard};
use crate::node::{BackgroundRole, Message};
use crate::processor::{Input, Processor};

/// How late a timer may be. Ticks are all that an idle server wakes for.
const TICK_MAX: Duration = Duration::from_millis(100);

/// The roles that one executor is to run.
#[derive(Default)]
pub struct Assignment {
    pub shard: Option<shard::Setup>,
    pub processor: Option<(Processor, admin::Line)>,
    /// With the processor. Readable once the server is to stop.
    pub stop: Option<UnixStream>,
    pub log: Option<LogSetup>,
    /// With the path of zoo.cfg, beside which memberships are saved.
    pub background: Option<(BackgroundRole, PathBuf)>,
    pub busy: Arc<Busy>,
}

/// A panic would otherwise end one executor, and leave the rest serving without it.
pub fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

/// Starts every executor. Each sends to `outcome` if it ends; the first to do so ends the server.
pub fn spawn_all(
    placement: &Placement,
    assignments: Vec<Assignment>,
    clock: Clock,
    tick_time: Duration,
    outcome: &mpsc::Sender<Result<(), ServeError>>,
) -> Result<(), ServeError> {
    let tick = TICK_MAX.min(tick_time / 2).max(Duration::from_millis(1));
    for (index, (roles, ends)) in assignments
        .into_iter()
        .zip(router::mesh(placement.cpus.len()))
        .enumerate()
    {
        let cpu = placement.cpus[index];
        let has_requests =
            roles.shard.is_some() || roles.processor.is_some() || roles.log.is_some();
        // Spinning on a CPU that another executor needs only delays what it is waiting for.
        let is_alone = placement.cpus.iter().filter(|&&other| other == cpu).count() == 1;
        let builder = executor_builder(glommio::Placement::Fixed(cpu)).spin_before_park(
            if has_requests && is_alone {
                SPIN
            } else {
                Duration::ZERO
            },
        );
        let thread = std::thread::Builder::new().name(placement.roles_of(index)[0].into());
        let (placement, outcome) = (placement.clone(), outcome.clone());
        let body = move || match builder.make() {
            Err(error) => _ = outcome.send(Err(executor_error(error))),
            Ok(executor) => executor.run(async {
                _ = outcome.send(run(placement, roles, ends, clock, tick).await);
                // The process is about to exit, and its other executors may still be running.
                std::future::pending().await
            }),
        };
        thread.spawn(body).context("start a thread")?;
    }
    Ok(())
}

async fn run(
    placement: Placement,
    roles: Assignment,
    ends: Ends,
    clock: Clock,
    tick: Duration,
) -> Result<(), ServeError> {
    let router = Router::connect(placement, ends).await;
    let ticked = spawn_ticker(tick, Rc::clone(&router));
    if let Some(stop) = roles.stop {
        forward_stop(stop, Rc::clone(&router))?;
    }
    let processor = match roles.processor {
        Some((processor, line)) => {
            let (outgoing, inputs) = line.split();
            forward_inputs(inputs, Rc::clone(&router))?;
            Some((processor, outgoing))
        }
        None => None,
    };
    let mut passes = Passes::new(
        roles.shard.map(Shard::new).transpose()?,
        processor,
        roles.log.map(Log::new).transpose()?,
        Rc::clone(&router),
        clock,
        Arc::clone(&roles.busy),
    )?;
    let failure = poll_fn(|cx| match passes.run_one(ticked.take(), cx) {
        Ok(()) => Poll::Pending,
        Err(error) => Poll::Ready(Err(error)),
    });
    match roles.background {
        Some((role, config_file)) => {
            let sealed = background::run(role, config_file.into(), router, clock, roles.busy);
            failure.or(glommio::spawn_local(sealed)).await
        }
        None => failure.await,
    }
}

/// Returns a flag that is set at each tick.
fn spawn_ticker(tick: Duration, router: Rc<Router>) -> Rc<Cell<bool>> {
    let ticked = Rc::new(Cell::new(false));
    let flag = Rc::clone(&ticked);
    let ticker = async move {
        loop {
            glommio::timer::sleep(tick).await;
            flag.set(true);
            router.pass_waker().wake();
            router.background_waker().wake();
        }
    };
    glommio::spawn_local(ticker).detach();
    ticked
}

fn forward_stop(stop: UnixStream, router: Rc<Router>) -> Result<(), ServeError> {
    let stop = PollableFd::new(stop).context("watch for signals")?;
    let forward = async move {
        _ = stop.readable().await;
        router.send(Message::Processor(Input::Stop));
    };
    glommio::spawn_local(forward).detach();
    Ok(())
}

/// Passes the admin thread's queries and answers on to the processor.
fn forward_inputs(inputs: Mailbox<Input>, router: Rc<Router>) -> Result<(), ServeError> {
    let ready = inputs.as_fd().try_clone_to_owned();
    let ready = PollableFd::new(ready.context("copy an eventfd")?).context("poll an eventfd")?;
    let forward = async move {
        while ready.readable().await.is_ok() {
            for input in inputs.take_all() {
                router.send(Message::Processor(input));
            }
        }
    };
    glommio::spawn_local(forward).detach();
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    /// Runs itself again, as the process that panics.
    #[test]
    fn a_panic_on_an_executor_aborts_the_process() {
        const CHILD: &str = "RINGKEEPER_TEST_PANIC";
        if std::env::var_os(CHILD).is_some() {
            abort_on_panic();
            _ = executor_builder(glommio::Placement::Unbound)
                .spawn(|| async { panic!("planted") })
                .unwrap()
                .join();
            return;
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child
            .args(["--nocapture", "a_panic_on_an_executor"])
            .env(CHILD, "1")
            .output()
            .unwrap();
        assert_eq!(output.status.signal(), Some(signal_hook::consts::SIGABRT));
        assert!(String::from_utf8_lossy(&output.stderr).contains("planted"));
    }
}
