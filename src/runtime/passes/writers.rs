//! Threads that make the log's writes where there is no io_uring. Each blocks in one write at a time.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::sync::mpsc;

use super::buffer::Buffer;
use crate::limits::LOG_WRITES_MAX;
use crate::runtime::mailbox::Mailbox;
use crate::store::log::Write;

/// Each write is given with a `W`, which holds its file open and comes back with the result.
pub struct Writers<W> {
    /// The way to each thread, and how many writes it has.
    threads: Vec<(mpsc::Sender<(W, Write)>, usize)>,
    finished: Mailbox<(usize, W, io::Result<()>)>,
}

impl<W: AsRef<File> + Send + 'static> Writers<W> {
    /// The threads may run on any CPU that the caller may.
    pub fn start() -> io::Result<Writers<W>> {
        let (mut threads, finished) = (Vec::new(), Mailbox::new()?);
        for index in 0..LOG_WRITES_MAX {
            let ((sender, queue), results) = (mpsc::channel::<(W, Write)>(), finished.sender());
            let body = move || {
                let mut buffer = Buffer::default();
                for (holder, write) in queue {
                    let bytes = buffer.aligned(write.len);
                    write.fill(bytes);
                    let result = holder.as_ref().write_all_at(bytes, write.offset);
                    results.send((index, holder, result));
                    buffer.trim();
                }
            };
            (std::thread::Builder::new().name("log-writer".into())).spawn(body)?;
            threads.push((sender, 0));
        }
        Ok(Writers { threads, finished })
    }

    pub fn write(&mut self, holder: W, write: Write) {
        let least_busy = self.threads.iter_mut().min_by_key(|(_, writes)| *writes);
        let (sender, writes) = least_busy.expect("there is a thread");
        *writes += 1;
        (sender.send((holder, write))).expect("the thread outlives this");
        // A thread woken on this CPU would wait out our time slice.
        std::thread::yield_now();
    }

    pub fn pop_finished(&mut self) -> Option<(W, io::Result<()>)> {
        let (index, holder, result) = self.finished.pop()?;
        self.threads[index].1 -= 1;
        Some((holder, result))
    }

    /// To be called when the descriptor has been found readable, before the writes are popped.
    pub fn note_readable(&self) {
        self.finished.clear_signal();
    }
}

impl<W> AsFd for Writers<W> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.finished.as_fd()
    }
}
