//! Drives the background role. Its steps block, so each runs on the executor's helper thread: where
//! the role shares a core with others, they go on meanwhile.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use crate::node::BackgroundRole;
use crate::runtime::ServeError;
use crate::runtime::files::Files;
use crate::runtime::files::membership::Keeper;
use crate::runtime::host::Busy;
use crate::runtime::host::clock::Clock;
use crate::runtime::passes::router::Router;

/// Returns once the log is sealed.
pub async fn run(
    mut role: BackgroundRole,
    keeper: Arc<Keeper>,
    router: Rc<Router>,
    clock: Clock,
    busy: Arc<Busy>,
) -> Result<(), ServeError> {
    let (inbox, waker) = (router.background_inbox(), router.background_waker());
    let mut messages = Vec::new();
    loop {
        role.flush(&mut |message| router.send(message));
        if role.is_sealed() {
            return Ok(());
        }
        poll_fn(|cx| {
            if inbox.is_empty() && role.next_step(clock.now()).is_none() {
                waker.register(cx.waker());
                return Poll::Pending;
            }
            Poll::Ready(())
        })
        .await;
        inbox.take_into(&mut messages);
        messages.drain(..).for_each(|message| role.handle(message));
        let Some(step) = role.next_step(clock.now()) else {
            continue;
        };

        let (started, keeper) = (Instant::now(), Arc::clone(&keeper));
        let work = move || {
            let save = |it: &_, committed| keeper.save(it, committed);
            role.run(step, &Files, save, clock.now()).map(|()| role)
        };
        role = glommio::executor().spawn_blocking(work).await?;
        let took = started.elapsed();
        busy.add(took);
        if let Some(pause) = role.pause_after(step, took, clock.now()) {
            glommio::timer::sleep(pause).await;
        }
    }
}
