//! Drives the log role: O_DIRECT and O_DSYNC writes, through io_uring or from threads.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use super::opener::{Opener, SegmentFile};
use super::ring::Ring;
use super::router::Router;
use super::writers::Writers;
use crate::node::{LogFiles, LogRole, ToLog};
use crate::runtime::error::{Context, ServeError};
use crate::store::log::{Ticket, Write};
use crate::store::{Layout, Segment, SegmentNumber};

pub struct LogSetup {
    pub role: LogRole,
    pub layout: Layout,
    pub direct: bool,
    pub synced: bool,
    pub has_io_uring: bool,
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
    /// Call it from a thread that is not pinned, since it starts others.
    pub fn new(setup: LogSetup) -> Result<Log, ServeError> {
        let direct = if setup.direct { libc::O_DIRECT } else { 0 };
        // rustix's DSYNC is O_SYNC, which commits the file system's journal with every write.
        let synced = if setup.synced { libc::O_DSYNC } else { 0 };
        let device = match setup.has_io_uring {
            true => Device::Ring(
                Ring::new(setup.is_alone)
                    .context("make the log's io_uring")?
                    .into(),
            ),
            false => Device::Threads(Writers::start().context("start a thread")?),
        };
        Ok(Log {
            role: setup.role,
            files: SegmentFiles {
                layout: setup.layout,
                opener: Opener::start(direct | synced).context("start a thread")?,
                open: VecDeque::new(),
                device,
            },
            messages: Vec::new(),
        })
    }

    /// Tells the role of the writes that have finished.
    pub fn collect(&mut self, router: &Router) -> Result<(), ServeError> {
        while let Some((write, written)) = self.files.device.pop_finished() {
            written.map_err(|error| failure(&write.segment, error))?;
            let (took, send) = (write.started.elapsed(), &mut |it| router.send(it));
            self.role.note_written(write.ticket, took, send);
            self.files.opener.release(write.segment);
        }
        Ok(())
    }

    pub fn tick(&mut self, router: &Router) {
        self.role.tick(&mut |it| router.send(it));
    }

    /// Takes in new txns and starts the writes that are due.
    pub fn submit(&mut self, router: &Router) -> Result<(), ServeError> {
        let (files, send) = (&mut self.files, &mut |it| router.send(it));
        router.log_inbox().take_into(&mut self.messages);
        for message in self.messages.drain(..) {
            self.role.handle(message, files, send);
        }
        if files.opener.is_awaited() {
            for file in files.opener.take_opened()? {
                self.role.note_opened(file.segment);
                files.open.push_back(Arc::new(file));
            }
        }
        self.role.submit(files, send)
    }

    /// Readable once a write has ended. A caller that finds it so calls [`Log::note_readable`].
    pub fn written_fd(&self) -> BorrowedFd<'_> {
        match &self.files.device {
            Device::Ring(ring) => ring.as_fd(),
            Device::Threads(writers) => writers.as_fd(),
        }
    }

    pub fn note_readable(&self) {
        if let Device::Threads(writers) = &self.files.device {
            writers.note_readable();
        }
    }

    /// While a segment is being opened: readable once it is.
    pub fn opened_fd(&self) -> Option<BorrowedFd<'_>> {
        let opener = &self.files.opener;
        opener.is_awaited().then(|| opener.as_fd())
    }

    /// Both of those.
    pub fn fds(&self) -> [BorrowedFd<'_>; 2] {
        [self.written_fd(), self.files.opener.as_fd()]
    }
}

enum Device {
    Ring(Box<Ring<InFlight>>),
    Threads(Writers<InFlight>),
}

impl Device {
    fn pop_finished(&mut self) -> Option<(InFlight, io::Result<()>)> {
        match self {
            Device::Ring(ring) => ring.pop_finished(),
            Device::Threads(writers) => writers.pop_finished(),
        }
    }
}

struct SegmentFiles {
    layout: Layout,
    opener: Opener,
    /// The segment being written, then the spares, in rising order.
    open: VecDeque<Arc<SegmentFile>>,
    device: Device,
}

impl LogFiles for SegmentFiles {
    type Error = ServeError;

    fn open(&mut self, segment: Segment) {
        let path = self.layout.segment(segment.number);
        self.opener.open(segment, path);
    }

    fn close_all(&mut self) {
        self.opener.forget_awaited();
        (self.open.drain(..)).for_each(|file| self.opener.release(file));
    }

    fn write(&mut self, write: Write) -> Result<(), ServeError> {
        self.release_before(write.segment);
        let segment = &self.open[0];
        assert_eq!(segment.segment.number, write.segment, "it is open");
        let in_flight = InFlight {
            segment: Arc::clone(segment),
            ticket: write.ticket,
            started: Instant::now(),
        };
        match &mut self.device {
            Device::Ring(ring) => ring
                .write(in_flight, write.offset, write.len, |it| write.fill(it))
                .map_err(|error| failure(segment, error))?,
            Device::Threads(writers) => writers.write(in_flight, write),
        }
        Ok(())
    }
}

impl SegmentFiles {
    /// Each closes once its last write has ended.
    fn release_before(&mut self, number: SegmentNumber) {
        while let Some(file) = self.open.pop_front_if(|it| it.segment.number < number) {
            self.opener.release(file);
        }
    }
}

struct InFlight {
    segment: Arc<SegmentFile>,
    ticket: Ticket,
    started: Instant,
}

impl AsRef<File> for InFlight {
    fn as_ref(&self) -> &File {
        &self.segment.file
    }
}

fn failure(segment: &SegmentFile, source: io::Error) -> ServeError {
    let path = segment.path.clone();
    ServeError::LogWrite { path, source }
}
