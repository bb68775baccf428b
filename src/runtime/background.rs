//! Drives the keeper. Its steps block, so each runs on the executor's helper thread: where the
//! background shares a core with other roles, they go on meanwhile.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::ServeError;
use super::clock::Clock;
use super::files::Files;
use super::host::Busy;
use super::post::{self, Post};
use super::{dynamic, log};
use crate::config::Membership;
use crate::processor::Input;
use crate::store::StoreError;
use crate::store::keeper::{Job, Keeper, Report, Request};

/// After a membership has not fitted on the disk.
const SAVE_RETRY: Duration = Duration::from_secs(1);

pub enum Message {
    Keeper(Request),
    SaveMembership {
        membership: Membership,
        committed: bool,
    },
}

pub struct Setup {
    pub keeper: Keeper,
    /// zoo.cfg, beside which memberships are saved.
    pub config_file: PathBuf,
}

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
pub async fn run(
    Setup {
        mut keeper,
        config_file,
    }: Setup,
    post: Rc<Post>,
    clock: Clock,
    busy: Arc<Busy>,
) -> Result<(), ServeError> {
    let (mut messages, mut memberships) = (Vec::new(), VecDeque::new());
    let mut save_at = Duration::ZERO;
    loop {
        for report in keeper.take_reports() {
            post.send(match Input::from_report(report) {
                Ok(input) => post::Message::Processor(input),
                Err(Report::Spare(segment)) => post::Message::Log(log::Message::Spare(segment)),
                Err(Report::Resume(end)) => post::Message::Log(log::Message::Resume(end)),
                Err(_) => return Ok(()),
            });
        }
        poll_fn(|cx| {
            post.background_bell.listen(cx.waker());
            let is_idle = post.background.is_empty()
                && keeper.next_job(clock.now()).is_none()
                && (memberships.is_empty() || clock.now().elapsed < save_at);
            if is_idle {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        })
        .await;
        post.background_bell.ignore();
        post.background.take_into(&mut messages);
        for message in messages.drain(..) {
            match message {
                Message::Keeper(request) => keeper.request(request),
                Message::SaveMembership {
                    membership,
                    committed,
                } => memberships.push_back((membership, committed)),
            }
        }
        while clock.now().elapsed >= save_at
            && let Some((membership, committed)) = memberships.front().cloned()
        {
            let file = config_file.clone();
            let save = move || dynamic::save(&file, &membership, committed);
            match glommio::executor().spawn_blocking(save).await {
                Err(error) if error.is_full() => {
                    tracing::error!(
                        "{error}; this member waits to save its membership: free some space"
                    );
                    save_at = clock.now().elapsed + SAVE_RETRY;
                }
                saved => {
                    saved.map_err(StoreError::from)?;
                    memberships.pop_front();
                    post.send(post::Message::Processor(Input::Stored));
                }
            }
        }
        let Some(job) = keeper.next_job(clock.now()) else {
            continue;
        };

        let started = Instant::now();
        let step = move || keeper.run(job, &Files, clock.now()).map(|()| keeper);
        keeper = glommio::executor().spawn_blocking(step).await?;
        busy.add(started.elapsed());
        // A long snapshot leaves the device to the log for a third of the time.
        if job == Job::Snapshot && keeper.next_job(clock.now()) == Some(Job::Snapshot) {
            glommio::timer::sleep(started.elapsed() / 2).await;
        }
    }
}
