//! Drives the log writer: O_DIRECT and O_DSYNC writes through io_uring.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll};
use std::time::Instant;

use super::error::{Context, ServeError};
use super::post::{self, Post};
use super::ring::Ring;
use crate::processor::Input;
use crate::store::Layout;
use crate::store::keeper::{Request, Rewrite};
use crate::store::log::{Link, LogWriter, Mark, Segment, SegmentNumber, Ticket, Write};
use crate::txn::Txns;

pub enum Message {
    Append(Txns),
    MarkSnapshot,
    Roll,
    Spare(Segment),
    Rewrite(Rewrite),
    Resume(Link),
    Stop,
}

pub struct Setup {
    pub writer: LogWriter,
    pub layout: Layout,
    pub direct: bool,
    pub synced: bool,
    /// No other role is on its executor.
    pub is_alone: bool,
}

type Opening = Pin<Box<dyn Future<Output = Result<SegmentFile, ServeError>>>>;

pub struct Log {
    writer: LogWriter,
    layout: Layout,
    open_flags: i32,
    messages: Vec<Message>,
    opening: VecDeque<Opening>,
    /// The segment being written, then the spares.
    files: VecDeque<Rc<SegmentFile>>,
    ring: Ring<InFlight>,
    phase: Phase,
    told: Mark,
}

#[derive(PartialEq)]
enum Phase {
    Writing,
    /// Txns not yet submitted were never acknowledged, and are dropped.
    Draining,
    Stopped,
}

impl Log {
    pub fn new(setup: Setup) -> Result<Log, ServeError> {
        let direct = if setup.direct { libc::O_DIRECT } else { 0 };
        // rustix's DSYNC is O_SYNC, which commits the file system's journal with every write.
        let synced = if setup.synced { libc::O_DSYNC } else { 0 };
        Ok(Log {
            writer: setup.writer,
            layout: setup.layout,
            open_flags: direct | synced,
            messages: Vec::new(),
            opening: VecDeque::new(),
            files: VecDeque::new(),
            ring: Ring::new(setup.is_alone).context("make the log's io_uring")?,
            phase: Phase::Writing,
            told: Mark::default(),
        })
    }

    /// Reports what has become durable.
    pub fn collect(&mut self, post: &Post) -> Result<(), ServeError> {
        while let Some((write, written)) = self.ring.pop_finished() {
            let written = written.map_err(|error| write.segment.failure(error))?;
            if written != write.len {
                let cause = format!("only {written} of {} bytes were written", write.len);
                return Err(write.segment.failure(io::Error::other(cause)));
            }
            self.writer.complete(write.ticket, write.started.elapsed());
        }
        self.report(post);
        Ok(())
    }

    /// The keeper saves this mark, and scrubs the segment being written no further.
    pub fn tick(&mut self, post: &Post) {
        let durable = self.writer.durable();
        if std::mem::replace(&mut self.told, durable) != durable {
            post.send(Request::Durable(durable).into());
        }
    }

    fn report(&mut self, post: &Post) {
        while let Some(durable) = self.writer.pop_durable() {
            if let Some((segment, follows)) = durable.started {
                post.send(Request::Started { segment, follows }.into());
            }
            post.send(post::Message::Processor(Input::Durable(durable)));
        }
    }

    /// Takes in new txns and starts the writes that are due. The task is woken when one ends.
    pub fn submit(&mut self, post: &Post, cx: &mut task::Context<'_>) -> Result<(), ServeError> {
        self.take_messages(post);
        while let Some(opening) = self.opening.front_mut()
            && let Poll::Ready(file) = opening.as_mut().poll(cx)?
        {
            self.opening.pop_front();
            self.writer.add_spare(file.segment);
            self.files.push_back(Rc::new(file));
        }
        while self.phase == Phase::Writing
            && let Some(write) = self.writer.next_write()
        {
            if write.brings_zeros {
                post.send(Request::Zeros(write.segment).into());
            }
            self.start(&write)?;
        }
        self.report(post);
        if let (Phase::Draining, Some(end)) = (&self.phase, self.writer.end()) {
            self.phase = Phase::Stopped;
            post.send(Request::Seal(end).into());
        }
        self.ring
            .await_finished(cx.waker())
            .context("poll an io_uring")
    }

    fn start(&mut self, write: &Write) -> Result<(), ServeError> {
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

    fn take_messages(&mut self, post: &Post) {
        post.log.take_into(&mut self.messages);
        for message in self.messages.drain(..) {
            match message {
                Message::Append(txns) => self.writer.append(txns),
                Message::MarkSnapshot => self.writer.mark_snapshot(),
                Message::Roll => self.writer.roll(),
                Message::Rewrite(rewrite) if self.phase == Phase::Writing => {
                    self.opening.clear();
                    self.files.clear();
                    post.send(Request::Durable(self.writer.durable()).into());
                    post.send(Request::Rewrite(rewrite, self.writer.suspend()).into());
                }
                Message::Rewrite(_) => {}
                Message::Resume(end) => self.writer.resume(end),
                Message::Spare(_) if self.writer.is_suspended() => {}
                Message::Spare(segment) => {
                    let path = self.layout.segment(segment.number);
                    let opening = SegmentFile::open(segment, path, self.open_flags);
                    self.opening.push_back(Box::pin(opening));
                }
                Message::Stop => self.phase = Phase::Draining,
            }
        }
    }

    /// Earlier segments close once their last writes let go of them.
    fn file_of(&mut self, number: SegmentNumber) -> Rc<SegmentFile> {
        while self
            .files
            .pop_front_if(|file| file.segment.number < number)
            .is_some()
        {}
        Rc::clone(&self.files[0])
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
