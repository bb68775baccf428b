//! The driver for io_uring: one glommio executor on each CPU, with the roles assigned to it.

mod background;
mod builder;
mod mesh;
mod pacing;
mod readiness;
mod ticks;

use std::future::poll_fn;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::task::Poll;

use futures_lite::FutureExt;
use glommio::io::PollableFd;

pub use self::builder::check_io_uring;
use self::builder::{executor_builder, executor_error};
use self::mesh::Ends;
use self::pacing::Passes;
use self::ticks::Ticks;
use super::error::{Context, ServeError};
use super::mailbox::Mailbox;
use super::passes::pass::Pass;
use super::passes::router::Router;
use super::passes::{Assignment, Event, Shared};
use crate::node::Message;
use crate::processor::Input;

/// Starts every executor, and returns how many.
pub fn spawn_all(assignments: Vec<Assignment>, shared: &Shared) -> Result<usize, ServeError> {
    let count = assignments.len();
    let mesh = mesh::mesh(count).context("make an eventfd")?;
    for (index, (roles, ends)) in assignments.into_iter().zip(mesh).enumerate() {
        let thread = std::thread::Builder::new().name(shared.placement.roles_of(index)[0].into());
        let shared = shared.clone();
        let body = move || {
            // First, so that glommio's helper thread has the same CPU.
            shared.placement.pin(index);
            match executor_builder().make() {
                Err(error) => shared.tell(Event::Ended(Err(executor_error(error)))),
                Ok(executor) => executor.run(async {
                    shared.tell(Event::Ended(run(index, roles, ends, &shared).await));
                    // The process is about to exit, and its other executors may still be running.
                    std::future::pending().await
                }),
            }
        };
        thread.spawn(body).context("start a thread")?;
    }
    Ok(count)
}

async fn run(
    index: usize,
    mut roles: Assignment,
    ends: Ends,
    shared: &Shared,
) -> Result<(), ServeError> {
    let (router, clock) = (ends.connect(shared.placement.clone()).await, shared.clock);
    let spin = shared.spin_policy(index, &roles);
    let (pass, inputs) = Pass::new(&mut roles, Rc::clone(&router), clock, spin)?;
    let mut others = [None, None];
    if let Some((stop, inputs)) = roles.stop.zip(inputs) {
        others = [Some(copy_of(&stop)?), Some(copy_of(&inputs)?)];
        forward_stop(stop, Rc::clone(&router))?;
        forward_inputs(inputs, Rc::clone(&router))?;
    }
    let ticks = Ticks::start(shared.tick, clock, Rc::clone(&router));
    let mut passes = Passes::new(pass, Rc::clone(&router), clock, ticks, others)?;
    shared.tell(Event::Running);
    let failure = poll_fn(|cx| match passes.run(cx) {
        Ok(()) => Poll::Pending,
        Err(error) => Poll::Ready(Err(error)),
    });
    match roles.background {
        Some((role, keeper)) => {
            let sealed = background::run(role, keeper.into(), router, clock, roles.busy);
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
            crate::runtime::abort_on_panic();
            _ = executor_builder()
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
