//! One pinned executor, and the loop that gives its roles their turns.

use std::cell::Cell;
use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::{self, Poll};
use std::time::Duration;

use futures_lite::FutureExt;
use glommio::io::{PollState, PollableFd};
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::mpsc::UnboundedSender;

use super::clock::Clock;
use super::error::{Context, ServeError};
use super::host::Busy;
use super::log::Log;
use super::placement::Placement;
use super::post::{self, Ends, Message, Post};
use super::shard::Shard;
use super::{admin, background, log, machine, shard};
use crate::processor::{Effect, Input, Outgoing, Processor};

/// How late a timer may be. Ticks are all that an idle server wakes for.
const TICK_MAX: Duration = Duration::from_millis(100);
/// About one durable write on a fast device: a waiting client finds the core awake.
pub(super) const SPIN: Duration = Duration::from_micros(200);

/// The roles that one executor is to run.
#[derive(Default)]
pub struct Roles {
    pub shard: Option<shard::Setup>,
    pub processor: Option<(Processor, admin::Line)>,
    /// With the processor. Readable once the server is to stop.
    pub stop: Option<UnixStream>,
    pub log: Option<log::Setup>,
    pub background: Option<background::Setup>,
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
    roles: Vec<Roles>,
    clock: Clock,
    tick_time: Duration,
    outcome: &mpsc::Sender<Result<(), ServeError>>,
) -> Result<(), ServeError> {
    let tick = TICK_MAX.min(tick_time / 2).max(Duration::from_millis(1));
    for (index, (roles, ends)) in roles
        .into_iter()
        .zip(post::mesh(placement.cpus.len()))
        .enumerate()
    {
        let cpu = placement.cpus[index];
        let has_requests =
            roles.shard.is_some() || roles.processor.is_some() || roles.log.is_some();
        // Spinning on a CPU that another executor needs only delays what it is waiting for.
        let is_alone = placement.cpus.iter().filter(|&&other| other == cpu).count() == 1;
        let builder = machine::executor_builder(glommio::Placement::Fixed(cpu)).spin_before_park(
            if has_requests && is_alone {
                SPIN
            } else {
                Duration::ZERO
            },
        );
        let thread = std::thread::Builder::new().name(placement.roles_of(index)[0].into());
        let (placement, outcome) = (placement.clone(), outcome.clone());
        let body = move || match builder.make() {
            Err(error) => _ = outcome.send(Err(machine::executor_error(error))),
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
    roles: Roles,
    ends: Ends,
    clock: Clock,
    tick: Duration,
) -> Result<(), ServeError> {
    let post = Post::connect(placement, ends).await;
    let ticked = Rc::new(Cell::new(false));
    let ticker = {
        let (post, ticked) = (Rc::clone(&post), Rc::clone(&ticked));
        async move {
            loop {
                glommio::timer::sleep(tick).await;
                ticked.set(true);
                post.bell.ring();
                post.background_bell.ring();
            }
        }
    };
    glommio::spawn_local(ticker).detach();

    if let Some(stop) = roles.stop {
        let (stop, post) = (
            PollableFd::new(stop).context("watch for signals")?,
            Rc::clone(&post),
        );
        let await_stop = async move {
            _ = stop.readable().await;
            post.send(Message::Processor(Input::Stop));
        };
        glommio::spawn_local(await_stop).detach();
    }

    let always_ready = eventfd(0, EventfdFlags::CLOEXEC).context("make an eventfd")?;
    let mut turns = Turns {
        shard: roles.shard.map(Shard::new).transpose()?,
        processor: match roles.processor {
            Some((processor, line)) => Some((processor, line.connect(&post)?)),
            None => None,
        },
        busy: Arc::clone(&roles.busy),
        log: roles.log.map(Log::new).transpose()?,
        inputs: Vec::new(),
        always_ready: PollableFd::new(always_ready).context("poll an eventfd")?,
        nudge: PollState::default(),
        post: Rc::clone(&post),
        ticked,
        clock,
    };
    let failure = poll_fn(|cx| {
        turns
            .pass(cx)
            .err()
            .map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
    });
    match roles.background {
        Some(setup) => {
            failure
                .or(glommio::spawn_local(background::run(
                    setup, post, clock, roles.busy,
                )))
                .await
        }
        None => failure.await,
    }
}

struct Turns {
    shard: Option<Shard>,
    processor: Option<(Processor, UnboundedSender<Outgoing>)>,
    log: Option<Log>,
    busy: Arc<Busy>,
    inputs: Vec<Input>,
    always_ready: PollableFd<OwnedFd>,
    nudge: PollState,
    post: Rc<Post>,
    ticked: Rc<Cell<bool>>,
    clock: Clock,
}

impl Turns {
    /// Sockets are read just before a batch is cut, and the batch goes to the device before the
    /// replies go to the sockets, so that the device works while they are sent.
    fn pass(&mut self, cx: &mut task::Context<'_>) -> Result<(), ServeError> {
        let post = &*self.post;
        post.bell.ignore();
        let now = self.clock.now();
        let ticked = self.ticked.take();
        if let Some(shard) = &mut self.shard {
            shard.send(post, now)?;
            shard.receive(post, now)?;
            if ticked {
                shard.tick(now)?;
            }
        }
        if let Some(log) = &mut self.log {
            log.collect(post)?;
            if ticked {
                log.tick(post);
            }
        }
        let mut more = false;
        if let Some((processor, admin)) = &mut self.processor {
            post.processor.take_into(&mut self.inputs);
            let inputs = self.inputs.drain(..).chain(ticked.then_some(Input::Tick));
            more = processor.step(now, inputs, |effect| post.send(route(effect)));
            // The thread lasts as long as the process.
            processor.take_outgoing().for_each(|it| _ = admin.send(it));
        }
        if let Some(log) = &mut self.log {
            log.submit(post, cx)?;
        }
        if let Some(shard) = &mut self.shard {
            shard.send(post, now)?;
            shard.await_readiness(cx.waker())?;
        }
        more |= post.flush() || !post.shard.is_empty() || !post.processor.is_empty();
        post.bell.listen(cx.waker());
        self.busy.add(self.clock.elapsed() - now.elapsed);
        // glommio submits IO only when no task is runnable. So the way to come straight back, but
        // by way of the reactor, is to wait for something that is always ready.
        while more && let Poll::Ready(result) = self.always_ready.poll_writable(cx, &mut self.nudge)
        {
            result.context("poll an eventfd")?;
        }
        Ok(())
    }
}

fn route(effect: Effect) -> Message {
    match effect {
        Effect::Socket(conn, outbound) => {
            Message::Shard(conn.shard(), shard::Message::Socket(conn, outbound))
        }
        Effect::Dial(conn, address, opening) => {
            Message::Shard(conn.shard(), shard::Message::Dial(conn, address, opening))
        }
        Effect::Listen(line) => Message::Shard(0, shard::Message::Listen(Box::new(line))),
        Effect::Append(txns, _) => Message::Log(log::Message::Append(txns)),
        Effect::MarkSnapshot => Message::Log(log::Message::MarkSnapshot),
        Effect::Roll => Message::Log(log::Message::Roll),
        Effect::Stop => Message::Log(log::Message::Stop),
        Effect::Rewrite(rewrite) => Message::Log(log::Message::Rewrite(rewrite)),
        Effect::Keeper(request) => request.into(),
        Effect::SaveMembership {
            membership,
            committed,
        } => Message::Background(background::Message::SaveMembership {
            membership,
            committed,
        }),
    }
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
            _ = machine::executor_builder(glommio::Placement::Unbound)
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
