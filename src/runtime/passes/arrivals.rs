//! Tells an executor that waits in `poll` that another has sent it a batch.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;

/// One executor's. A sender counts and then reads `is_waiting`, and the executor sets that and then reads
/// the count. So one of the two sees the other, and no wait outlasts an arrival.
pub struct Arrivals {
    /// It is below zero for a moment if a batch is received before its sender has counted it.
    unreceived: AtomicIsize,
    is_waiting: AtomicBool,
    wake_up: OwnedFd,
}

impl Arrivals {
    pub fn new() -> io::Result<Arrivals> {
        Ok(Arrivals {
            unreceived: AtomicIsize::new(0),
            is_waiting: AtomicBool::new(false),
            wake_up: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    pub fn note_sent(&self) {
        self.unreceived.fetch_add(1, SeqCst);
        if self.is_waiting.swap(false, SeqCst) {
            _ = rustix::io::write(&self.wake_up, &1_u64.to_ne_bytes());
        }
    }

    pub fn note_received(&self) {
        self.unreceived.fetch_sub(1, SeqCst);
    }

    #[inline]
    pub fn has_any(&self) -> bool {
        self.unreceived.load(SeqCst) > 0
    }

    /// Blocks until a batch has come, one of `fds` is readable, or the time is up. Returns which are readable.
    pub fn wait<const N: usize>(
        &self,
        fds: [Option<BorrowedFd<'_>>; N],
        time: Duration,
    ) -> io::Result<[bool; N]> {
        let all = fds.iter().flatten().copied().chain([self.wake_up.as_fd()]);
        let mut polled = Vec::from_iter(all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        self.is_waiting.store(true, SeqCst);
        let time = if self.has_any() { Duration::ZERO } else { time };
        let timeout = Timespec::try_from(time).map_err(io::Error::other)?;
        let result = poll(&mut polled, Some(&timeout));
        self.is_waiting.store(false, SeqCst);
        if let Err(error) = result
            && error != Errno::INTR
        {
            return Err(error.into());
        }
        let mut are_readable = polled.iter().map(|it| !it.revents().is_empty());
        if are_readable.next_back() == Some(true) {
            _ = rustix::io::read(&self.wake_up, &mut [0; 8]);
        }
        Ok(fds.map(|fd| fd.is_some() && are_readable.next() == Some(true)))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    const FOR_EVER: Duration = Duration::from_secs(3600);

    #[test]
    fn no_wait_outlasts_an_arrival() {
        let (ours, theirs) = (Arrivals::new().unwrap(), Arrivals::new().unwrap());
        let receive = |arrivals: &Arrivals| {
            while !arrivals.has_any() {
                arrivals.wait([], FOR_EVER).unwrap();
            }
            arrivals.note_received();
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..2000 {
                    receive(&theirs);
                    ours.note_sent();
                }
            });
            for _ in 0..2000 {
                theirs.note_sent();
                receive(&ours);
            }
        });
        assert!(!ours.has_any() && !theirs.has_any());
    }

    #[test]
    fn a_wait_says_which_descriptors_are_readable() {
        let (arrivals, (mut writer, reader)) =
            (Arrivals::new().unwrap(), UnixStream::pair().unwrap());
        writer.write_all(b"x").unwrap();
        let fds = [None, Some(writer.as_fd()), Some(reader.as_fd())];
        assert_eq!(arrivals.wait(fds, FOR_EVER).unwrap(), [false, false, true]);
    }
}
