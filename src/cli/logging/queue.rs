//! Lines on their way to a sink that may be slow. No core waits for it, so a full queue drops lines.
//!
//! Unlike `tracing-appender`'s, it keeps room for audit events, counts those apart, and does not
//! give up at exit on a sink that is still taking lines.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tracing::Metadata;
use tracing_subscriber::fmt::MakeWriter;

use super::AUDIT;
use crate::text::defused_except;

const QUEUED_BYTES_MAX: usize = 1 << 20;
const QUEUED_BYTES_MAX_FOR_AUDIT: usize = 32 << 20;
/// Between notices of dropped lines, while the sink stays behind.
const NOTICE_INTERVAL: Duration = Duration::from_secs(1);
/// At exit, for a sink that takes nothing.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Queue {
    sender: mpsc::Sender<Message>,
    counts: Arc<Counts>,
}

/// Since the last notice.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Dropped {
    pub lines: u64,
    /// Among those.
    pub audit_events: u64,
}

enum Message {
    Line { bytes: Vec<u8>, is_audit: bool },
    Flush(mpsc::Sender<()>),
}

#[derive(Default)]
struct Counts {
    queued_bytes: AtomicUsize,
    /// Other lines, and audit events.
    dropped: [AtomicU64; 2],
}

impl Queue {
    /// `notice` makes the line that tells of a loss.
    pub fn start(
        sink: impl Write + Send + 'static,
        notice: impl Fn(Dropped) -> Vec<u8> + Send + 'static,
    ) -> io::Result<Queue> {
        let ((sender, receiver), counts) = (mpsc::channel(), Arc::<Counts>::default());
        let queue = Queue {
            sender,
            counts: Arc::clone(&counts),
        };
        let logger = thread::Builder::new().name("logger".into());
        logger.spawn(move || drain(&receiver, &counts, sink, notice))?;
        Ok(queue)
    }

    /// Returns whether the sink has taken all that was queued.
    pub fn flush(&self) -> bool {
        let (done, is_done) = mpsc::channel();
        _ = self.sender.send(Message::Flush(done));
        loop {
            let before = self.counts.queued_bytes.load(Relaxed);
            if is_done.recv_timeout(PATIENCE).is_ok() {
                return true;
            } else if self.counts.queued_bytes.load(Relaxed) >= before {
                return false;
            }
        }
    }
}

fn drain(
    receiver: &mpsc::Receiver<Message>,
    counts: &Counts,
    mut sink: impl Write,
    notice: impl Fn(Dropped) -> Vec<u8>,
) {
    let (mut untold, mut told_at) = (Dropped::default(), Instant::now());
    for message in receiver {
        let mut is_due = true;
        if let Message::Line { bytes, is_audit } = &message {
            if sink.write_all(&as_one_line(bytes)).is_err() {
                counts.dropped[usize::from(*is_audit)].fetch_add(1, Relaxed);
            }
            let is_last = counts.queued_bytes.fetch_sub(bytes.len(), Relaxed) == bytes.len();
            is_due = is_last || told_at.elapsed() >= NOTICE_INTERVAL;
        }
        if is_due {
            let [others, audit_events] = counts
                .dropped
                .each_ref()
                .map(|count| count.swap(0, Relaxed));
            untold.lines += others + audit_events;
            untold.audit_events += audit_events;
            told_at = Instant::now();
            if untold.lines > 0 && sink.write_all(&notice(untold)).is_ok() {
                untold = Dropped::default();
            }
        }
        if let Message::Flush(done) = message {
            _ = done.send(());
        }
    }
}

/// Whatever an event holds, it cannot pass for two, or command a terminal.
pub fn as_one_line(event: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event));
    let text = text.replace('\n', "\\n").replace('\r', "\\r");
    // The formatter has spelt out each ESC but those of its own colours.
    format!("{}\n", defused_except(&text, &['\t', '\x1b'])).into()
}

/// Takes an event in one write, as the formatter gives it.
pub struct Entry<'a> {
    queue: &'a Queue,
    is_audit: bool,
}

impl<'a> MakeWriter<'a> for Queue {
    type Writer = Entry<'a>;

    fn make_writer(&'a self) -> Entry<'a> {
        Entry {
            queue: self,
            is_audit: false,
        }
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Entry<'a> {
        Entry {
            queue: self,
            is_audit: event.target() == AUDIT,
        }
    }
}

impl Write for Entry<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (Queue { sender, counts }, is_audit) = (self.queue, self.is_audit);
        let bytes_max = if is_audit {
            QUEUED_BYTES_MAX_FOR_AUDIT
        } else {
            QUEUED_BYTES_MAX
        };
        if counts.queued_bytes.load(Relaxed) >= bytes_max {
            counts.dropped[usize::from(is_audit)].fetch_add(1, Relaxed);
        } else {
            counts.queued_bytes.fetch_add(bytes.len(), Relaxed);
            // The logger ends only once every sender has.
            _ = sender.send(Message::Line {
                bytes: bytes.into(),
                is_audit,
            });
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
