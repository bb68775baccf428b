//! Wakes a task when a descriptor is readable, however often the task asks meanwhile.
//!
//! glommio keeps one more waker for each poll that is left pending.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use glommio::io::{PollState, PollableFd};

/// For one descriptor and one task.
#[derive(Default)]
pub struct Readiness {
    state: PollState,
    alarm: Option<Arc<Alarm>>,
}

struct Alarm {
    is_set: AtomicBool,
    task: Waker,
}

impl Wake for Alarm {
    fn wake(self: Arc<Alarm>) {
        self.is_set.store(false, Relaxed);
        self.task.wake_by_ref();
    }
}

impl Readiness {
    pub fn watch(&mut self, fd: &PollableFd<impl AsRawFd>, task: &Waker) -> io::Result<()> {
        let alarm = self.alarm.get_or_insert_with(|| {
            let (is_set, task) = (false.into(), task.clone());
            Arc::new(Alarm { is_set, task })
        });
        if !alarm.is_set.swap(true, Relaxed) {
            let waker = Waker::from(Arc::clone(alarm));
            let cx = &mut Context::from_waker(&waker);
            while let Poll::Ready(result) = fd.poll_readable(cx, &mut self.state) {
                result?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use futures_lite::future::yield_now;

    use super::*;
    use crate::runtime::executors::builder::executor_builder;

    #[test]
    fn a_quiet_descriptor_holds_one_waker_which_wakes_the_task() {
        let executor = executor_builder().make().unwrap();
        executor.run(async {
            let (mut writer, reader) = UnixStream::pair().unwrap();
            let (fd, mut readiness) = (PollableFd::new(reader).unwrap(), Readiness::default());
            for _ in 0..100 {
                let watch = poll_fn(|cx| Poll::Ready(readiness.watch(&fd, cx.waker())));
                watch.await.unwrap();
                yield_now().await;
            }
            let alarm = readiness.alarm.as_ref().unwrap();
            assert_eq!(Arc::strong_count(alarm), 2);

            writer.write_all(b"x").unwrap();
            poll_fn(|_| match alarm.is_set.load(Relaxed) {
                true => Poll::Pending,
                false => Poll::Ready(()),
            })
            .await;
        });
    }
}
