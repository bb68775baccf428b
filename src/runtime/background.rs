//! Drives the keeper. Its steps block, so each runs on the executor's helper thread: where the
//! background shares a core with other roles, they go on meanwhile.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

use super::ServeError;
use super::clock::Clock;
use super::files::Files;
use super::log;
use super::post::{Message, Post};
use crate::processor::Input;
use crate::store::StoreError;
use crate::store::keeper::{Job, Keeper, Report};

/// Makes the segment that the first write needs, unless there is no room for it.
pub fn with_first_spare(mut keeper: Keeper, clock: Clock) -> Result<Keeper, StoreError> {
    while let Some(job @ (Job::Spare | Job::SaveManifest)) = keeper.next_job(clock.now()) {
        keeper.run(job, &Files, clock.now())?;
        if job == Job::SaveManifest {
            break;
        }
    }
    Ok(keeper)
}

/// Returns once the log is sealed.
pub async fn run(mut keeper: Keeper, post: Rc<Post>, clock: Clock) -> Result<(), ServeError> {
    let mut requests = Vec::new();
    loop {
        for report in keeper.take_reports() {
            post.send(match report {
                Report::Spare(segment) => Message::Log(log::Message::Spare(segment)),
                Report::SnapshotEnded { bytes } => {
                    Message::Processor(Input::SnapshotEnded { bytes })
                }
                Report::EpochSaved(epoch) => Message::Processor(Input::EpochSaved(epoch)),
                Report::Sealed => return Ok(()),
            });
        }
        let job = poll_fn(|cx| {
            post.keeper.take_into(&mut requests);
            requests
                .drain(..)
                .for_each(|request| keeper.request(request));
            post.keeper_bell.listen(cx.waker());
            keeper
                .next_job(clock.now())
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        post.keeper_bell.ignore();

        let started = Instant::now();
        let result;
        (keeper, result) = glommio::executor()
            .spawn_blocking(move || {
                let result = keeper.run(job, &Files, clock.now());
                (keeper, result)
            })
            .await;
        result.map_err(StoreError::from)?;
        // A long snapshot leaves the device to the log for a third of the time.
        if job == Job::Snapshot && keeper.next_job(clock.now()) == Some(Job::Snapshot) {
            glommio::timer::sleep(started.elapsed() / 2).await;
        }
    }
}
