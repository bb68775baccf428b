//! Which driver runs the roles. Both write the same bytes, with the same flags.

use std::fmt;

use super::error::ServeError;
use super::passes::{Assignment, Shared};
use super::{executors, threads};
use crate::config::Io;

pub enum Driver {
    IoUring,
    Epoll { why: String },
}

impl Driver {
    /// Touches no file. `None` takes io_uring where the machine allows it.
    pub fn choose(asked: Option<Io>) -> Result<Driver, ServeError> {
        let epoll = |why: String| Ok(Driver::Epoll { why });
        if asked == Some(Io::Epoll) {
            return epoll("ringkeeper.io asks for it".into());
        }
        match executors::check_io_uring() {
            Ok(()) => Ok(Driver::IoUring),
            Err(error) if asked.is_some() => Err(error),
            Err(ServeError::IoUring(cause)) => {
                epoll(format!("io_uring is not available ({cause})"))
            }
            Err(ServeError::MemLock { limit, needed }) => epoll(format!(
                "the memlock limit of {limit} bytes is below the {needed} that io_uring needs"
            )),
            Err(error) => Err(error),
        }
    }

    pub fn has_io_uring(&self) -> bool {
        matches!(self, Driver::IoUring)
    }

    /// Returns how many threads will tell that they are running.
    pub(super) fn spawn_all(
        &self,
        assignments: Vec<Assignment>,
        shared: &Shared,
    ) -> Result<usize, ServeError> {
        match self {
            Driver::IoUring => executors::spawn_all(assignments, shared),
            Driver::Epoll { .. } => threads::spawn_all(assignments, shared),
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Driver::IoUring => f.write_str("io_uring"),
            Driver::Epoll { why } => write!(f, "epoll, since {why}"),
        }
    }
}
