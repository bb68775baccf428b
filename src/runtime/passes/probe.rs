//! Runs the log role alone on scratch segments, for `ringkeeper bench disk`.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::arrivals::Arrivals;
use super::log::{Log, LogSetup};
use super::router::Router;
use crate::id::{SessionId, StoreId, Zxid};
use crate::limits::BATCH_BYTES_MAX;
use crate::node::{LogRole, Message, ToLog};
use crate::processor::{Input, StoreEvent};
use crate::runtime::error::{Context, ServeError};
use crate::runtime::files::{Files, attempt};
use crate::runtime::host::placement::Placement;
use crate::runtime::host::volume::LogDevice;
use crate::store::log::{LogWriter, WriterSettings};
use crate::store::{Action, Disk, Layout, LogEnd, Segment, SegmentNumber, StoreError};
use crate::txn::{Change, Txn, TxnHeader, Txns};
use crate::wire::jute::Writer;

pub const FILE_BYTES: u64 = 32 << 20;
/// One being written, one ready, and one on its way back.
const SEGMENTS: u64 = 3;
/// More than a batch's and a txn's headers, and less than a block.
const HEADER_ROOM: u64 = 512;

pub struct Probe {
    layout: Layout,
    device: LogDevice,
    has_io_uring: bool,
    /// The lowest of the consecutive segment numbers that have a file.
    oldest: u64,
}

impl Probe {
    /// Writes the segments through once, in a directory that the caller removes.
    pub fn prepare(dir: &Path, has_io_uring: bool) -> Result<Probe, ServeError> {
        let layout = Layout::new(dir, dir);
        let files = || {
            attempt(Action::Create, &layout.log_dir, || {
                fs::create_dir(&layout.log_dir)
            })?;
            Files.write(&layout.log_dir.join("lock"), 0, &[])?;
            let zeros = vec![0; FILE_BYTES as usize];
            (1..=SEGMENTS).try_for_each(|number| {
                Files.write(&layout.segment(SegmentNumber(number)), 0, &zeros)
            })
        };
        files().map_err(StoreError::from)?;
        let device = LogDevice::under(&layout.log_dir)?;
        Ok(Probe {
            layout,
            device,
            has_io_uring,
            oldest: 1,
        })
    }

    pub fn block(&self) -> u64 {
        self.device.block
    }

    pub fn is_direct(&self) -> bool {
        self.device.direct
    }

    /// Keeps `depth` writes of `bytes`, in whole blocks, in flight for as long as `go_on` holds.
    /// Gives `record` the time of each, and returns the time of all.
    pub fn write(
        &mut self,
        bytes: u64,
        depth: u64,
        go_on: &dyn Fn() -> bool,
        record: &mut dyn FnMut(Duration),
    ) -> Result<Duration, ServeError> {
        let (batch, arrivals) = (
            one_batch(bytes),
            Arrivals::new().context("make an eventfd")?,
        );
        let router = Router::new(Placement::on(vec![0]), vec![None], Arc::new(arrivals));
        let settings = WriterSettings {
            block: self.device.block,
            // Each txn is then a write of its own.
            batch_txns_max: 1,
            batch_bytes_max: BATCH_BYTES_MAX,
            synced: true,
        };
        let setup = LogSetup {
            role: LogRole::new(LogWriter::new(StoreId(0), LogEnd::default(), settings)),
            layout: self.layout.clone(),
            direct: self.device.direct,
            synced: true,
            has_io_uring: self.has_io_uring,
            is_alone: true,
        };
        let mut log = Log::new(setup)?;
        (self.oldest..self.oldest + SEGMENTS).for_each(|number| offer(&router, number));

        let (started, mut in_flight, mut is_first) = (Instant::now(), 0, true);
        loop {
            let mut inputs = Vec::new();
            log.collect(&router)?;
            router.processor_inbox().take_into(&mut inputs);
            router.background_inbox().take_into(&mut Vec::new());
            for input in inputs {
                if let Input::Store(StoreEvent::Durable(write)) = input {
                    in_flight -= 1;
                    record(write.took);
                    if let Some((segment, _)) = write.started {
                        self.recycle_below(segment, &router)?;
                    }
                }
            }
            while in_flight < depth && (std::mem::take(&mut is_first) || go_on()) {
                in_flight += 1;
                router.send(Message::Log(ToLog::Append(batch.clone())));
            }
            if in_flight == 0 {
                return Ok(started.elapsed());
            }
            log.submit(&router)?;
            if router.processor_inbox().is_empty() {
                let fds = [Some(log.written_fd()), log.opened_fd()];
                (router.arrivals().wait(fds, Duration::from_secs(1)))
                    .context("wait for the disk")?;
                log.note_readable();
            }
        }
    }

    fn recycle_below(&mut self, current: SegmentNumber, router: &Router) -> Result<(), StoreError> {
        while self.oldest < current.0 {
            let [old, new] = [self.oldest, self.oldest + SEGMENTS].map(SegmentNumber);
            Files.rename(&self.layout.segment(old), &self.layout.segment(new))?;
            offer(router, new.0);
            self.oldest += 1;
        }
        Ok(())
    }
}

fn offer(router: &Router, number: u64) {
    let segment = Segment::new(SegmentNumber(number), rand::random(), FILE_BYTES);
    router.send(Message::Log(ToLog::Spare(segment)));
}

/// A txn that pads to `bytes`. It is random, since some devices compress.
fn one_batch(bytes: u64) -> Txns {
    let mut data = vec![0; (bytes - HEADER_ROOM) as usize];
    rand::fill(&mut data[..]);
    let txn = Txn {
        header: TxnHeader {
            session: SessionId(1),
            cxid: 1,
            zxid: Zxid(1),
            time: 0,
        },
        change: Change::SetData {
            path: b"/",
            data: Some(&data),
            version: 1,
        },
        digest: None,
    };
    let mut framed = Vec::new();
    framed.sized(|out| txn.encode(out));
    Txns(framed.into())
}
