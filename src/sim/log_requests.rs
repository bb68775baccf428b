//! Log files for a driver that decides by itself when each request ends.

use std::convert::Infallible;

use crate::node::LogFiles;
use crate::store::Segment;
use crate::store::log::Write;

/// What the log role has asked of its files, and its driver has not yet done.
#[derive(Default)]
pub struct LogRequests {
    pub opening: Vec<Segment>,
    pub writes: Vec<Write>,
}

impl LogFiles for LogRequests {
    type Error = Infallible;

    fn open(&mut self, segment: Segment) {
        self.opening.push(segment);
    }

    fn close_all(&mut self) {
        self.opening.clear();
    }

    fn write(&mut self, write: Write) -> Result<(), Infallible> {
        self.writes.push(write);
        Ok(())
    }
}
