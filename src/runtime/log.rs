//! Drives the log writer: O_DIRECT and O_DSYNC writes through io_uring.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Instant;

use glommio::io::{DmaFile, OpenOptions};
use rustix::fs::{FlockOperation, flock};

use super::error::ServeError;
use super::post::{self, Post};
use crate::processor::Input;
use crate::store::Layout;
use crate::store::keeper::{Request, Rewrite};
use crate::store::log::{Link, LogWriter, Position, Segment, SegmentNumber, Ticket, Write};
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
}

type Operation<T> = Pin<Box<dyn Future<Output = Result<T, ServeError>>>>;

pub struct Log {
    writer: LogWriter,
    layout: Layout,
    direct: bool,
    synced: bool,
    messages: Vec<Message>,
    opening: VecDeque<Operation<SegmentFile>>,
    /// The segment being written, then the spares.
    files: VecDeque<Rc<SegmentFile>>,
    writes: Vec<(Ticket, Instant, Operation<()>)>,
    phase: Phase,
    told: Position,
}

#[derive(PartialEq)]
enum Phase {
    Writing,
    /// Txns not yet submitted were never acknowledged, and are dropped.
    Draining,
    Stopped,
}

impl Log {
    pub fn new(setup: Setup) -> Log {
        Log {
            writer: setup.writer,
            layout: setup.layout,
            direct: setup.direct,
            synced: setup.synced,
            messages: Vec::new(),
            opening: VecDeque::new(),
            files: VecDeque::new(),
            writes: Vec::new(),
            phase: Phase::Writing,
            told: Position::default(),
        }
    }

    /// Reports what has become durable.
    pub fn collect(&mut self, post: &Post, cx: &mut task::Context<'_>) -> Result<(), ServeError> {
        let mut at = 0;
        while let Some((ticket, started, write)) = self.writes.get_mut(at) {
            if write.as_mut().poll(cx)?.is_pending() {
                at += 1;
                continue;
            }
            self.writer.complete(*ticket, started.elapsed());
            drop(self.writes.swap_remove(at));
        }
        self.report(post);
        Ok(())
    }

    /// Scrubbing reads the segment being written no further than this.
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

    /// Takes in new txns and queues the writes that are due. Returns whether there were any.
    pub fn submit(&mut self, post: &Post, cx: &mut task::Context<'_>) -> Result<bool, ServeError> {
        self.take_messages(post);
        while let Some(opening) = self.opening.front_mut()
            && let Poll::Ready(file) = opening.as_mut().poll(cx)?
        {
            self.opening.pop_front();
            self.writer.add_spare(file.segment);
            self.files.push_back(Rc::new(file));
        }
        let before = self.writes.len();
        while self.phase == Phase::Writing
            && let Some(write) = self.writer.next_write()
        {
            let file = self.file_of(write.segment);
            let ticket = write.ticket;
            self.writes.push((
                ticket,
                Instant::now(),
                Box::pin(async move { file.write(write).await }),
            ));
        }
        let submitted = self.writes.len() > before;
        match submitted {
            // A write is queued by its first poll.
            true => self.collect(post, cx)?,
            false => self.report(post),
        }
        if let (Phase::Draining, Some(end)) = (&self.phase, self.writer.end()) {
            self.phase = Phase::Stopped;
            post.send(Request::Seal(end).into());
        }
        Ok(submitted)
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
                    post.send(Request::Rewrite(rewrite, self.writer.suspend()).into());
                }
                Message::Rewrite(_) => {}
                Message::Resume(end) => self.writer.resume(end),
                Message::Spare(_) if self.writer.is_suspended() => {}
                Message::Spare(segment) => {
                    let path = self.layout.segment(segment.number);
                    self.opening.push_back(Box::pin(SegmentFile::open(
                        segment,
                        path,
                        self.direct,
                        self.synced,
                    )));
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

struct SegmentFile {
    segment: Segment,
    path: PathBuf,
    handle: Handle,
}

enum Handle {
    Direct(DmaFile),
    /// Without O_DIRECT, plain writes on the helper thread. None can outlive the process.
    Buffered(Arc<File>),
}

impl SegmentFile {
    async fn open(
        segment: Segment,
        path: PathBuf,
        direct: bool,
        synced: bool,
    ) -> Result<SegmentFile, ServeError> {
        // rustix's DSYNC is O_SYNC, which commits the file system's journal with every write.
        let flags = if synced { libc::O_DSYNC } else { 0 };
        let opened = async {
            if !direct {
                return Ok(Handle::Buffered(
                    File::options()
                        .write(true)
                        .custom_flags(flags)
                        .open(&path)?
                        .into(),
                ));
            }
            let file = OpenOptions::new()
                .write(true)
                .custom_flags(flags)
                .dma_open(&path)
                .await?;
            // A write can outlive kill -9. It then holds this lock, which the next start waits for.
            flock(&file, FlockOperation::NonBlockingLockShared)?;
            Ok(Handle::Direct(file))
        };
        match opened.await {
            Ok(handle) => Ok(SegmentFile {
                segment,
                path,
                handle,
            }),
            Err(source) => Err(ServeError::LogWrite { path, source }),
        }
    }

    async fn write(&self, write: Write) -> Result<(), ServeError> {
        let written = match &self.handle {
            Handle::Direct(file) => {
                let mut buffer = file.alloc_dma_buffer(write.len);
                write.fill(buffer.as_bytes_mut());
                file.write_at(buffer, write.offset)
                    .await
                    .map_err(io::Error::from)
            }
            Handle::Buffered(file) => {
                let (file, offset, mut buffer) =
                    (Arc::clone(file), write.offset, vec![0; write.len]);
                write.fill(&mut buffer);
                glommio::executor()
                    .spawn_blocking(move || file.write_at(&buffer, offset))
                    .await
            }
        };
        let source = match written {
            Ok(len) if len == write.len => return Ok(()),
            Ok(len) => io::Error::other(format!("only {len} of {} bytes were written", write.len)),
            Err(error) => error,
        };
        Err(ServeError::LogWrite {
            path: self.path.clone(),
            source,
        })
    }
}
