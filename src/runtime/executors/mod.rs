//! The driver for io_uring: one pinned glommio executor on each CPU, with the roles assigned to it.

mod arrivals;
mod background;
mod builder;
mod log;
mod pass;
pub mod probe;
mod readiness;
mod ring;
mod router;
mod spin;
mod ticks;

use std::future::poll_fn;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Duration;

use futures_lite::FutureExt;
use glommio::io::PollableFd;

pub use self::builder::check_io_uring;
use self::builder::{executor_builder, executor_error};
use self::log::Log;
pub use self::log::LogSetup;
use self::pass::{Pacing, Passes};
use self::router::{Ends, Router};
use self::spin::{Policy, Spin};
use self::ticks::Ticks;
use super::admin;
use super::error::{Context, ServeError};
use super::host::Busy;
use super::host::clock::Clock;
use super::host::placement::Placement;
use super::mailbox::Mailbox;
use super::net::shard::{self, Shard};
use crate::config::Config;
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
    config: &Config,
    outcome: &mpsc::Sender<Result<(), ServeError>>,
) -> Result<(), ServeError> {
    let tick = TICK_MAX.min(config.tick / 2).max(Duration::from_millis(1));
    let mesh = router::mesh(placement.cpus.len()).context("make an eventfd")?;
    for (index, (roles, ends)) in assignments.into_iter().zip(mesh).enumerate() {
        let cpu = placement.cpus[index];
        let has_requests =
            roles.shard.is_some() || roles.processor.is_some() || roles.log.is_some();
        let spin = match config.spin {
            Some(window) if has_requests && placement.has_own_cpu(index) => Policy::Fixed(window),
            None if has_requests && placement.has_time_to_spare(index) => Policy::Adaptive,
            _ => Policy::Fixed(Duration::ZERO),
        };
        let builder = executor_builder(glommio::Placement::Fixed(cpu));
        let thread = std::thread::Builder::new().name(placement.roles_of(index)[0].into());
        let (placement, outcome) = (placement.clone(), outcome.clone());
        let body = move || match builder.make() {
            Err(error) => _ = outcome.send(Err(executor_error(error))),
            Ok(executor) => executor.run(async {
                _ = outcome.send(run(placement, roles, ends, clock, tick, spin).await);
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
    spin: Policy,
) -> Result<(), ServeError> {
    let router = Router::connect(placement, ends).await;
    let mut pacing = Pacing {
        clock,
        spin: Spin::new(spin),
        ticks: Ticks::start(tick, clock, Rc::clone(&router)),
        others: Vec::new(),
    };
    if let Some(stop) = roles.stop {
        pacing.others.push(copy_of(&stop)?);
        forward_stop(stop, Rc::clone(&router))?;
    }
    let processor = match roles.processor {
        Some((processor, line)) => {
            let (outgoing, inputs) = line.split();
            pacing.others.push(copy_of(&inputs)?);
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
        Arc::clone(&roles.busy),
        pacing,
    )?;
    let failure = poll_fn(|cx| match passes.run(cx) {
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

fn copy_of(fd: &impl AsFd) -> Result<OwnedFd, ServeError> {
    fd.as_fd().try_clone_to_owned().context("copy a descriptor")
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
    let ready = PollableFd::new(copy_of(&inputs)?).context("poll an eventfd")?;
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
