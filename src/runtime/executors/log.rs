//! Drives the log role: O_DIRECT and O_DSYNC writes through io_uring.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll, Waker};
use std::time::Instant;

use super::ring::Ring;
use super::router::Router;
use crate::node::{LogFiles, LogRole, ToLog};
use crate::runtime::error::{Context, ServeError};
use crate::store::log::{Ticket, Write};
use crate::store::{Layout, Segment, SegmentNumber};

pub struct LogSetup {
    pub role: LogRole,
    pub layout: Layout,
    pub direct: bool,
    pub synced: bool,
    /// No other role is on its executor.
    pub is_alone: bool,
}

pub struct Log {
    role: LogRole,
    files: SegmentFiles,
    /// Empty between passes, and kept for its memory.
    messages: Vec<ToLog>,
}

impl Log {
    pub fn new(setup: LogSetup) -> Result<Log, ServeError> {
        let direct = if setup.direct { libc::O_DIRECT } else { 0 };
        // rustix's DSYNC is O_SYNC, which commits the file system's journal with every write.
        let synced = if setup.synced { libc::O_DSYNC } else { 0 };
        Ok(Log {
            role: setup.role,
            files: SegmentFiles {
                layout: setup.layout,
                open_flags: direct | synced,
                opening: VecDeque::new(),
                open: VecDeque::new(),
                has_let_go: false,
                ring: Ring::new(setup.is_alone).context("make the log's io_uring")?,
            },
            messages: Vec::new(),
        })
    }

    /// Tells the role of the writes that have finished.
    pub fn collect(&mut self, router: &Router) -> Result<(), ServeError> {
        while let Some((write, written)) = self.files.ring.pop_finished() {
            let written = written.map_err(|error| write.segment.failure(error))?;
            if written != write.len {
                let cause = format!("only {written} of {} bytes were written", write.len);
                return Err(write.segment.failure(io::Error::other(cause)));
            }
            let (took, send) = (write.started.elapsed(), &mut |it| router.send(it));
            self.role.note_written(write.ticket, took, send);
        }
        Ok(())
    }

    pub fn tick(&mut self, router: &Router) {
        self.role.tick(&mut |it| router.send(it));
    }

    /// Takes in new txns and starts the writes that are due.
    pub fn submit(
        &mut self,
        router: &Router,
        cx: &mut task::Context<'_>,
    ) -> Result<(), ServeError> {
        let (files, send) = (&mut self.files, &mut |it| router.send(it));
        router.log_inbox().take_into(&mut self.messages);
        for message in self.messages.drain(..) {
            self.role.handle(message, files, send);
        }
        while let Some(opening) = files.opening.front_mut()
            && let Poll::Ready(file) = opening.as_mut().poll(cx)?
        {
            files.opening.pop_front();
            self.role.note_opened(file.segment);
            files.open.push_back(Rc::new(file));
        }
        self.role.submit(files, send)
    }

    /// Has the task woken when a write has ended.
    pub fn await_written(&mut self, task: &Waker) -> Result<(), ServeError> {
        (self.files.ring.await_finished(task)).context("poll an io_uring")
    }

    /// Whether a file is being opened or has been let go, both of which take another task.
    pub fn take_has_blocking_work(&mut self) -> bool {
        std::mem::take(&mut self.files.has_let_go) || !self.files.opening.is_empty()
    }
}

/// Readable once a write has ended.
impl AsFd for Log {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.files.ring.as_fd()
    }
}

type Opening = Pin<Box<dyn Future<Output = Result<SegmentFile, ServeError>>>>;

struct SegmentFiles {
    layout: Layout,
    open_flags: i32,
    opening: VecDeque<Opening>,
    /// The segment being written, then the spares, in rising order.
    open: VecDeque<Rc<SegmentFile>>,
    has_let_go: bool,
    ring: Ring<InFlight>,
}

impl LogFiles for SegmentFiles {
    type Error = ServeError;

    fn open(&mut self, segment: Segment) {
        let path = self.layout.segment(segment.number);
        let opening = SegmentFile::open(segment, path, self.open_flags);
        self.opening.push_back(Box::pin(opening));
    }

    fn close_all(&mut self) {
        self.opening.clear();
        self.open.clear();
        self.has_let_go = true;
    }

    fn write(&mut self, write: Write) -> Result<(), ServeError> {
        let segment = self.file_of(write.segment);
        let in_flight = InFlight {
            segment: Rc::clone(&segment),
            ticket: write.ticket,
            len: write.len,
            started: Instant::now(),
        };
        self.ring
            .write(in_flight, write.offset, write.len, |it| write.fill(it))
            .map_err(|error| segment.failure(error))
    }
}

impl SegmentFiles {
    /// Lets go of earlier segments, each of which closes once its last write has ended.
    fn file_of(&mut self, number: SegmentNumber) -> Rc<SegmentFile> {
        while self.open[0].segment.number < number {
            self.open.pop_front();
        }
        let file = &self.open[0];
        assert_eq!(file.segment.number, number, "a write is to an open segment");
        Rc::clone(file)
    }
}

struct InFlight {
    segment: Rc<SegmentFile>,
    ticket: Ticket,
    len: usize,
    started: Instant,
}

impl AsFd for InFlight {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.segment.file.as_ref().expect("it is open").as_fd()
    }
}

/// It is opened and closed on the executor's helper thread, since either may wait for the disk.
struct SegmentFile {
    segment: Segment,
    path: PathBuf,
    /// `None` only while it is dropped.
    file: Option<File>,
}

impl SegmentFile {
    async fn open(segment: Segment, path: PathBuf, flags: i32) -> Result<SegmentFile, ServeError> {
        let mut options = File::options();
        options.write(true).custom_flags(flags);
        let name = path.clone();
        let open = move || {
            let file = options.open(name)?;
            // A write can outlive kill -9. It then holds this lock, which the next start waits for.
            file.try_lock_shared()?;
            Ok(Some(file))
        };
        match glommio::executor().spawn_blocking(open).await {
            Ok(file) => Ok(SegmentFile {
                segment,
                path,
                file,
            }),
            Err(source) => Err(ServeError::LogWrite { path, source }),
        }
    }

    fn failure(&self, source: io::Error) -> ServeError {
        let path = self.path.clone();
        ServeError::LogWrite { path, source }
    }
}

impl Drop for SegmentFile {
    fn drop(&mut self) {
        let file = self.file.take();
        let close = async move { glommio::executor().spawn_blocking(|| drop(file)).await };
        glommio::spawn_local(close).detach();
    }
}
