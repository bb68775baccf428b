//! A channel between threads that an epoll set can wait on.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};

use rustix::event::{EventfdFlags, eventfd};

/// Readable while it holds messages.
pub struct Mailbox<T> {
    sender: Sender<T>,
    messages: mpsc::Receiver<T>,
}

pub struct Sender<T> {
    channel: mpsc::Sender<T>,
    ready: Arc<OwnedFd>,
}

impl<T> Mailbox<T> {
    pub fn new() -> io::Result<Mailbox<T>> {
        let ready = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (channel, messages) = mpsc::channel();
        let sender = Sender { channel, ready };
        Ok(Mailbox { sender, messages })
    }

    pub fn sender(&self) -> Sender<T> {
        self.sender.clone()
    }

    pub fn take_all(&self) -> Vec<T> {
        self.clear_signal();
        self.messages.try_iter().collect()
    }

    /// It makes no system call, so the mailbox stays readable until [`Mailbox::clear_signal`].
    pub fn pop(&self) -> Option<T> {
        self.messages.try_recv().ok()
    }

    pub fn clear_signal(&self) {
        _ = rustix::io::read(self, &mut [0; 8]);
    }
}

impl<T> AsFd for Mailbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sender.ready.as_fd()
    }
}

impl<T> Sender<T> {
    pub fn send(&self, message: T) {
        if self.channel.send(message).is_ok() {
            _ = rustix::io::write(&self.ready, &1_u64.to_ne_bytes());
        }
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Sender {
            channel: self.channel.clone(),
            ready: Arc::clone(&self.ready),
        }
    }
}
