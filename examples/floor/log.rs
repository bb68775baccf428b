//! Group commit with O_DIRECT and O_DSYNC, round and round one pre-written file.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fd::OwnedFd;
use rustix::fs::{Advice, fadvise};

const BLOCK: usize = 4096;
const FILE_BYTES: usize = 64 << 20;

pub struct Log {
    file: Arc<File>,
    /// Rung by a writer that has finished.
    bell: Arc<OwnedFd>,
    writers: Vec<Sender<Batch>>,
    finished: Receiver<io::Result<Batch>>,
    gather_bytes: usize,
    open: Batch,
    spare: Vec<Batch>,
    offset: usize,
    /// The batches below it are on the device.
    durable: u64,
    finished_early: BTreeSet<u64>,
}

impl Log {
    pub fn create(path: &Path, writers: u8, gather_bytes: usize) -> io::Result<Log> {
        let mut plain = File::create_new(path)?;
        plain.write_all(&vec![0; FILE_BYTES])?;
        plain.sync_all()?;
        fadvise(&plain, 0, None, Advice::DontNeed)?;
        // rustix's `OFlags::DSYNC` is O_SYNC, which also waits for the file's times to be stored.
        let flags = libc::O_DIRECT | libc::O_DSYNC;
        let file = Arc::new(File::options().write(true).custom_flags(flags).open(path)?);
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let (finish, finished) = mpsc::channel();
        let start_writer = |_| {
            let (file, bell, finish) = (file.clone(), bell.clone(), finish.clone());
            let (sender, batches) = mpsc::channel::<Batch>();
            std::thread::Builder::new().spawn(move || {
                for batch in batches {
                    _ = finish.send(batch.write(&file));
                    _ = rustix::io::write(&bell, &1u64.to_ne_bytes());
                }
            })?;
            Ok(sender)
        };
        Ok(Log {
            writers: (0..writers).map(start_writer).collect::<io::Result<_>>()?,
            file,
            bell,
            finished,
            gather_bytes,
            open: Batch::default(),
            spare: Vec::new(),
            offset: 0,
            durable: 0,
            finished_early: BTreeSet::new(),
        })
    }

    pub fn bell(&self) -> &OwnedFd {
        &self.bell
    }

    pub fn durable(&self) -> u64 {
        self.durable
    }

    /// Returns the batch that the bytes are in.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> u64 {
        self.open.push(bytes);
        self.open.number
    }

    /// Collects finished writes, and starts the next if it is due. Returns whether more is durable.
    pub fn commit(&mut self) -> io::Result<bool> {
        let before = self.durable;
        while let Ok(batch) = self.finished.try_recv() {
            self.retire(batch?);
        }
        let (in_flight, gathered) = ((self.open.number - self.durable) as usize, self.open.len);
        let is_due =
            in_flight == 0 || (in_flight < self.writers.len() && gathered >= self.gather_bytes);
        if gathered > 0 && is_due {
            let batch = self.cut();
            if self.writers.is_empty() {
                self.retire(batch.write(&self.file)?);
            } else {
                let writer = &self.writers[batch.number as usize % self.writers.len()];
                writer.send(batch).map_err(io::Error::other)?;
                // The device should be at work while replies are sent.
                std::thread::yield_now();
            }
        }
        Ok(self.durable > before)
    }

    fn cut(&mut self) -> Batch {
        let mut batch = std::mem::replace(&mut self.open, self.spare.pop().unwrap_or_default());
        (self.open.number, self.open.len) = (batch.number + 1, 0);
        batch.len = batch.len.next_multiple_of(BLOCK);
        batch.offset = if self.offset + batch.len > FILE_BYTES {
            0
        } else {
            self.offset
        };
        self.offset = batch.offset + batch.len;
        batch
    }

    fn retire(&mut self, batch: Batch) {
        self.finished_early.insert(batch.number);
        self.spare.push(batch);
        while self.finished_early.remove(&self.durable) {
            self.durable += 1;
        }
    }
}

#[derive(Default)]
struct Batch {
    number: u64,
    offset: usize,
    /// The batch is `len` bytes from `start`, the first aligned address.
    memory: Vec<u8>,
    start: usize,
    len: usize,
}

impl Batch {
    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        let len = self.len + bytes.len();
        if self.start + len + BLOCK > self.memory.len() {
            let mut memory = vec![0; 2 * (len + BLOCK)];
            let start = memory.as_ptr().align_offset(BLOCK);
            memory[start..][..self.len].copy_from_slice(self.bytes());
            (self.memory, self.start) = (memory, start);
        }
        self.memory[self.start..][self.len..len].copy_from_slice(bytes);
        self.len = len;
    }

    fn bytes(&self) -> &[u8] {
        &self.memory[self.start..][..self.len]
    }

    fn write(self, file: &File) -> io::Result<Batch> {
        file.write_all_at(self.bytes(), self.offset as u64)?;
        Ok(self)
    }
}
