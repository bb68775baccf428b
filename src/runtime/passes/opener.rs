//! A thread that opens and closes the log's segments, since either may wait for the disk.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use crate::runtime::error::ServeError;
use crate::runtime::mailbox::Mailbox;
use crate::store::Segment;

pub struct SegmentFile {
    pub segment: Segment,
    pub path: PathBuf,
    pub file: File,
}

enum Job {
    Open(Segment, PathBuf),
    Close(SegmentFile),
}

pub struct Opener {
    jobs: mpsc::Sender<Job>,
    opened: Mailbox<Result<SegmentFile, ServeError>>,
    /// Files that have been asked for and not taken, and how many of the oldest are no longer wanted.
    awaited: usize,
    unwanted: usize,
}

impl Opener {
    pub fn start(flags: i32) -> io::Result<Opener> {
        let ((jobs, queue), opened) = (mpsc::channel(), Mailbox::new()?);
        let results = opened.sender();
        let body = move || {
            for job in queue {
                match job {
                    Job::Open(segment, path) => results.send(open(segment, path, flags)),
                    Job::Close(file) => drop(file),
                }
            }
        };
        (std::thread::Builder::new().name("segments".into())).spawn(body)?;
        Ok(Opener {
            jobs,
            opened,
            awaited: 0,
            unwanted: 0,
        })
    }

    pub fn open(&mut self, segment: Segment, path: PathBuf) {
        self.awaited += 1;
        self.send(Job::Open(segment, path));
    }

    /// Closes the file, unless a write still holds it.
    #[inline]
    pub fn release(&self, file: Arc<SegmentFile>) {
        if let Some(file) = Arc::into_inner(file) {
            self.send(Job::Close(file));
        }
    }

    pub fn forget_awaited(&mut self) {
        self.unwanted = self.awaited;
    }

    #[inline]
    pub fn is_awaited(&self) -> bool {
        self.awaited > 0
    }

    /// In the order asked.
    pub fn take_opened(&mut self) -> Result<Vec<SegmentFile>, ServeError> {
        let mut all = self.opened.take_all();
        self.awaited -= all.len();
        let wanted = all.split_off(self.unwanted.min(all.len()));
        self.unwanted -= all.len();
        (all.into_iter().flatten()).for_each(|file| self.send(Job::Close(file)));
        wanted.into_iter().collect()
    }

    fn send(&self, job: Job) {
        self.jobs.send(job).expect("the thread outlives this");
    }
}

impl AsFd for Opener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.opened.as_fd()
    }
}

fn open(segment: Segment, path: PathBuf, flags: i32) -> Result<SegmentFile, ServeError> {
    // NFS locks a file only if it is open for reading too.
    let mut options = File::options();
    let opened = options.read(true).write(true).custom_flags(flags);
    let locked = opened.open(&path).and_then(|file| {
        // A write can outlive kill -9. It then holds this lock, which the next start waits for.
        file.try_lock_shared()?;
        Ok(file)
    });
    match locked {
        Ok(file) => Ok(SegmentFile {
            segment,
            path,
            file,
        }),
        Err(source) => Err(ServeError::LogWrite { path, source }),
    }
}
