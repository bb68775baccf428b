//! Runs the log role alone on scratch segments, for `ringkeeper bench disk`.

use std::fs;
use std::future::poll_fn;
use std::path::Path;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::builder::{check_io_uring, executor_builder, executor_error};
use super::log::{Log, LogSetup};
use super::router::{self, Router};
use crate::id::{SessionId, StoreId, Zxid};
use crate::limits::BATCH_BYTES_MAX;
use crate::node::{LogRole, Message, ToLog};
use crate::processor::{Input, StoreEvent};
use crate::runtime::error::{Context, ServeError};
use crate::runtime::files::{Files, attempt};
use crate::runtime::host::machine::LogDevice;
use crate::runtime::host::placement::Placement;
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
    /// The lowest of the consecutive segment numbers that have a file.
    oldest: u64,
}

impl Probe {
    /// Writes the segments through once, in a directory that the caller removes.
    pub fn prepare(dir: &Path) -> Result<Probe, ServeError> {
        check_io_uring()?;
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
        go_on: &(dyn Fn() -> bool + Sync),
        record: &mut (dyn FnMut(Duration) + Send),
    ) -> Result<Duration, ServeError> {
        // An executor pins its thread, and the caller's must stay free.
        let body = || {
            let cpu = rustix::thread::sched_getcpu();
            let executor = executor_builder(glommio::Placement::Fixed(cpu))
                .make()
                .map_err(executor_error)?;
            executor.run(async {
                let outcome = self
                    .drive(cpu, one_batch(bytes), depth, go_on, record)
                    .await;
                // The helper thread is closing the segments, and panics if it outlives the executor.
                glommio::executor().spawn_blocking(|| ()).await;
                outcome
            })
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, body);
            let outcome = thread.context("start a thread")?.join();
            outcome.unwrap_or_else(|bug| std::panic::resume_unwind(bug))
        })
    }

    async fn drive(
        &mut self,
        cpu: usize,
        batch: Txns,
        depth: u64,
        go_on: &dyn Fn() -> bool,
        record: &mut dyn FnMut(Duration),
    ) -> Result<Duration, ServeError> {
        let placement = Placement::on(vec![cpu]);
        let ends = router::mesh(1).context("make an eventfd")?.remove(0);
        let router = Router::connect(placement, ends).await;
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
            is_alone: true,
        };
        let mut log = Log::new(setup)?;
        (self.oldest..self.oldest + SEGMENTS).for_each(|number| offer(&router, number));

        let (started, mut in_flight, mut is_first) = (Instant::now(), 0, true);
        poll_fn(|cx| {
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
                    return Poll::Ready(Ok(started.elapsed()));
                }
                log.submit(&router, cx)?;
                if router.processor_inbox().is_empty() {
                    log.await_written(cx.waker())?;
                    return Poll::Pending;
                }
            }
        })
        .await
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
    let segment = Segment {
        number: SegmentNumber(number),
        salt: rand::random(),
        size: FILE_BYTES,
    };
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
