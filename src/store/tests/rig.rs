//! Drives the log and background roles one step at a time, and remembers what clients were promised.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::shared::Shared;
use crate::config::{Config, History};
use crate::hard_state::HardState;
use crate::id::{Epoch, SessionId, Zxid};
use crate::node::{self, BackgroundRole, Geometry, LogRole, Message, Step, ToBackground, ToLog};
use crate::processor::{Input, StoreEvent};
use crate::sim::{Harm, LogRequests, SimDisk, WriteId};
use crate::state::{FrozenState, State};
use crate::store::log::{Mark, Ticket, Write};
use crate::store::maintenance::{Job, Request, Rewrite, SegmentSizes};
use crate::store::recovery::{self, Summary};
use crate::store::{Disk, DiskError, Layout, Segment, SegmentNumber, StoreChange, StoreError};
use crate::time::Now;
use crate::txn::{Change, CreateKind, Txn, TxnHeader, Txns};
use crate::wire::jute::Writer;
use crate::wire::records::AclList;

pub const BLOCK: u64 = 4096;

/// What outlives a run of the server.
#[derive(Clone)]
pub struct Rig {
    pub disk: SimDisk,
    pub layout: Layout,
    pub config: Config,
    pub block: u64,
    /// Without this, every segment has the size in `config`.
    pub segment_bytes_min: Option<u64>,
    pub packed_percent_max: u64,
    pub rng: SmallRng,
    pub now: Now,
    /// Whether another process reads the store.
    pub is_pinned: bool,
    /// Each txn's zxid and the digest after it. No two txns are alike, even under one zxid,
    /// so a digest stands for one whole history.
    pub history: Vec<(Zxid, u64)>,
    /// Every later start must find this txn, and this epoch.
    pub promised: Zxid,
    pub promised_epoch: Epoch,
    /// The last snapshot that maintenance reported as written.
    pub published: Option<Zxid>,
    serial: u64,
}

/// One run of the server.
pub struct Run<'a> {
    pub rig: &'a mut Rig,
    pub summary: Summary,
    /// Proposed in the last run, and not recovered.
    pub discarded: usize,
    log: LogRole,
    background: BackgroundRole,
    files: LogRequests,
    /// With every proposed txn applied.
    pub state: State,
    pub durable: Zxid,
    pub in_flight: Vec<(Ticket, WriteId)>,
    /// The segment of each write that is submitted and not yet reported durable.
    pub unacknowledged: VecDeque<SegmentNumber>,
    /// The latest that the background role has run.
    pub job: Option<Job>,
    /// On their way to the background role.
    requests: VecDeque<ToBackground>,
    /// What the processor would have been told.
    pub inputs: Vec<Input>,
    /// What the background role has offered the log.
    pub spares: Vec<Segment>,
    is_rewriting: bool,
    epoch: Epoch,
    frozen: Option<FrozenState>,
    /// Of the snapshot under way.
    pub marked: Option<Zxid>,
}

impl Rig {
    /// A segment holds a header and seven small batches. Purge keeps no history, and nothing is packed.
    pub fn new(seed: u64) -> Rig {
        Rig {
            disk: SimDisk::default(),
            layout: Layout::new(Path::new("/data"), Path::new("/log")),
            config: Config {
                segment_bytes: 8 * BLOCK,
                batch_txns_max: 3,
                scrub_interval: None,
                history: History {
                    window: Duration::ZERO,
                    ..Config::new("/data".into()).history
                },
                ..Config::new("/data".into())
            },
            block: BLOCK,
            segment_bytes_min: None,
            packed_percent_max: 0,
            rng: SmallRng::seed_from_u64(seed),
            now: Now::default(),
            is_pinned: false,
            history: Vec::new(),
            promised: Zxid::ZERO,
            promised_epoch: Epoch(0),
            published: None,
            serial: 0,
        }
    }

    /// Recovers, and checks that the result is a prefix of history that keeps every promise.
    pub fn try_start(&mut self) -> Result<Run<'_>, StoreError> {
        let new = node::new_store(&self.config, &mut self.rng);
        let new = self.config.create_store.then_some(new);
        let recovered = recovery::recover(&self.disk, &self.layout, new)?;
        let state = recovered.state;
        assert!(state.zxid >= self.promised, "lost txn {}", self.promised);
        assert!(
            recovered.hard_state.current_epoch >= self.promised_epoch,
            "lost an epoch"
        );
        assert_eq!(recovered.end.zxid, state.zxid);
        let kept = self.history.partition_point(|txn| txn.0 <= state.zxid);
        let discarded = self.history.drain(kept..).count();
        let empty = (Zxid::ZERO, State::default().tree.digest());
        let expected = self.history.last().unwrap_or(&empty);
        assert_eq!((state.zxid, state.tree.digest()), *expected);
        // Clients may read whatever was recovered.
        (self.promised, self.promised_epoch) = (state.zxid, recovered.hard_state.current_epoch);

        let geometry = Geometry {
            block: self.block,
            segments: SegmentSizes {
                least: self.segment_bytes_min.unwrap_or(self.config.segment_bytes),
                most: self.config.segment_bytes,
            },
            packed_percent_max: self.packed_percent_max,
            batch_bytes_max: 3 * BLOCK as usize,
        };
        let (log, background) = node::storage_roles(
            &self.config,
            geometry,
            &self.disk,
            &self.layout,
            recovered.inventory,
            recovered.end,
            &mut self.rng,
        )?;
        Ok(Run {
            rig: self,
            summary: recovered.summary,
            discarded,
            log,
            background,
            files: LogRequests::default(),
            durable: state.zxid,
            state,
            in_flight: Vec::new(),
            unacknowledged: VecDeque::new(),
            job: None,
            requests: VecDeque::new(),
            inputs: Vec::new(),
            spares: Vec::new(),
            is_rewriting: false,
            epoch: recovered.hard_state.current_epoch,
            frozen: None,
            marked: None,
        })
    }

    /// Starts, and lets maintenance catch up.
    #[track_caller]
    pub fn start(&mut self) -> Run<'_> {
        let mut run = self.try_start().unwrap();
        run.settle();
        run
    }

    /// Why the start fails. It must change nothing.
    #[track_caller]
    pub fn refusal(&mut self) -> StoreError {
        let before = self.disk.files();
        let error = self.try_start().err().expect("the start is refused");
        assert!(self.disk.files() == before, "a refused store was changed");
        error
    }

    /// Cuts `work` short at each of its steps in turn, by a kill and by power cuts, and has `judge`
    /// look at what is left. `work` must change no file that was there, and must succeed in the end.
    pub fn interrupt<E: std::fmt::Debug>(
        &self,
        work: impl Fn(&SimDisk) -> Result<(), E>,
        judge: impl Fn(&SimDisk, bool),
    ) {
        const POWER_CUTS: u64 = 8;
        let before = self.disk.files();
        for steps in 1.. {
            let cut = self.disk.clone();
            cut.fail_after(steps);
            let outcome = work(&cut);
            assert_eq!(outcome.is_err(), cut.has_failed(), "{outcome:?}");
            for seed in 0..=POWER_CUTS {
                let disk = cut.clone();
                match seed {
                    0 => disk.kill(),
                    _ => disk.crash(&mut SmallRng::seed_from_u64(steps * 100 + seed)),
                }
                judge(&disk, outcome.is_ok());
                let after = disk.files();
                assert!(
                    before
                        .iter()
                        .all(|(path, bytes)| after.get(path) == Some(bytes))
                );
            }
            if outcome.is_ok() {
                return assert!(steps > 5, "there was little to interrupt");
            }
        }
    }

    /// Snapshots 21, 28 and 35, and the log from txn 22 to 45.
    pub fn lived_in(is_sealed: bool) -> Rig {
        let mut rig = Rig::new(1);
        let mut run = rig.start();
        run.write_snapshots(5);
        run.write(10);
        if is_sealed {
            run.seal().unwrap();
        }
        rig
    }

    /// A copy for each harm to each block of each file, with words for it.
    pub fn each_harmed(&self) -> impl Iterator<Item = (Rig, PathBuf, String)> {
        let files = self.disk.files().into_iter();
        let files = files.filter(|(file, _)| !file.ends_with("reserve"));
        files.flat_map(move |(file, bytes)| {
            let blocks = |harm: Harm| {
                if harm.is_local() {
                    Harm::blocks(bytes.len())
                } else {
                    1
                }
            };
            let cases = Harm::ALL.map(|harm| (0..blocks(harm)).map(move |block| (harm, block)));
            cases.into_iter().flatten().map(move |(harm, block)| {
                let rig = self.clone();
                harm.strike(&rig.disk, &file, block);
                (
                    rig,
                    file.clone(),
                    format!("{harm:?} in block {block} of {file:?}"),
                )
            })
        })
    }

    pub fn segment(&self, number: u64) -> PathBuf {
        self.layout.segment(SegmentNumber(number))
    }

    pub fn snapshot(&self, zxid: u64) -> PathBuf {
        self.layout.snapshot(Zxid(zxid))
    }

    pub fn manifests(&self) -> [PathBuf; 2] {
        self.layout.manifests().map(|(dir, name)| dir.join(name))
    }

    /// The zxids of the snapshot files, in order.
    pub fn snapshots(&self) -> Vec<u64> {
        let names = self.disk.list(&self.layout.snapshot_dir).unwrap();
        let named = names.iter().filter_map(|name| Layout::snapshot_named(name));
        let mut zxids: Vec<_> = named.map(|zxid| zxid.0).collect();
        zxids.sort();
        zxids
    }
}

impl Run<'_> {
    /// Hands the log a create with `len` bytes of data.
    pub fn propose(&mut self, len: usize) {
        self.propose_data(&vec![(self.rig.serial + 1) as u8 | 1; len]);
    }

    pub fn propose_data(&mut self, data: &[u8]) {
        let rig = &mut *self.rig;
        rig.serial += 1;
        let path = format!("/{}", rig.serial);
        let last = self.state.zxid.max(Zxid::new(self.epoch, 0));
        let txn = Txn {
            header: TxnHeader {
                session: SessionId::NONE,
                cxid: 0,
                zxid: last.next().unwrap(),
                time: rig.now.wall_ms,
            },
            change: Change::Create {
                path: path.as_bytes(),
                data: Some(data),
                acl: AclList::OPEN,
                kind: CreateKind::Container,
                parent_cversion: rig.history.len() as i32 + 1,
            },
            digest: None,
        };
        self.state.apply(&txn, &mut ()).unwrap();
        let digest = self.state.tree.digest();
        rig.history.push((self.state.zxid, digest));
        let mut bytes = Vec::new();
        bytes.sized(|out| txn.encode(out));
        self.tell_log(ToLog::Append(Txns(bytes.into())));
    }

    pub fn roll(&mut self) {
        self.tell_log(ToLog::Roll);
    }

    pub fn request(&mut self, request: Request) {
        self.deliver(request.into());
    }

    /// How far the log knows itself to be durable.
    pub fn mark(&self) -> Mark {
        self.log.durable()
    }

    /// The writes that are due. They never reach the disk unless the caller sees to it.
    pub fn take_writes(&mut self) -> Vec<Write> {
        for segment in self.files.opening.drain(..) {
            self.log.note_opened(segment);
        }
        let mut sent = Vec::new();
        let Ok(()) = self.log.submit(&mut self.files, &mut |it| sent.push(it));
        self.deliver_all(sent);
        std::mem::take(&mut self.files.writes)
    }

    /// Submits every write that is due.
    pub fn submit(&mut self) -> Result<(), DiskError> {
        for write in self.take_writes() {
            let mut bytes = vec![0xee; write.len];
            write.fill(&mut bytes);
            let file = self.rig.layout.segment(write.segment);
            let id = self.rig.disk.submit(&file, write.offset, bytes)?;
            self.in_flight.push((write.ticket, id));
            self.unacknowledged.push_back(write.segment);
        }
        Ok(())
    }

    /// Finishes the write at this place in `in_flight`.
    pub fn complete(&mut self, at: usize) -> Result<(), DiskError> {
        let (ticket, id) = self.in_flight.remove(at);
        match self.rig.config.force_sync {
            true => self.rig.disk.complete(id)?,
            false => self.rig.disk.complete_unsynced(id)?,
        }
        let mut sent = Vec::new();
        self.log
            .note_written(ticket, Duration::ZERO, &mut |it| sent.push(it));
        self.deliver_all(sent);
        self.release_snapshot();
        Ok(())
    }

    /// A snapshot falls after the txns proposed so far.
    pub fn mark_snapshot(&mut self) {
        self.tell_log(ToLog::MarkSnapshot);
        (self.frozen, self.marked) = (Some(self.state.freeze()), Some(self.state.zxid));
        self.release_snapshot();
    }

    fn release_snapshot(&mut self) {
        let ready = self.frozen.take_if(|frozen| frozen.zxid <= self.durable);
        if let Some(frozen) = ready {
            self.request(Request::Snapshot(frozen));
        }
    }

    pub fn save_next_epoch(&mut self) {
        let epoch = Epoch(self.epoch.0 + 1);
        let hard_state = HardState::in_epochs(epoch, epoch);
        self.request(Request::Save(hard_state.into()));
    }

    /// As at a tick.
    pub fn tell_durable(&mut self) {
        let mut sent = Vec::new();
        self.log.tick(&mut |it| sent.push(it));
        self.deliver_all(sent);
    }

    /// As a leader asks. The rig's history and promises stay as they were.
    pub fn begin_rewrite(&mut self, rewrite: Rewrite) {
        self.is_rewriting = true;
        self.tell_log(ToLog::Rewrite(rewrite));
    }

    pub fn rewrite(&mut self, rewrite: Rewrite) -> Result<(), StoreError> {
        self.begin_rewrite(rewrite);
        while self.is_rewriting {
            self.maintain()?.expect("the rewrite goes on");
        }
        Ok(())
    }

    /// Delivers the requests, and runs one job if there is one.
    pub fn maintain(&mut self) -> Result<Option<Job>, StoreError> {
        for request in self.requests.drain(..) {
            self.background.handle(request);
        }
        let Some(step @ Step::Maintain(job)) = self.background.next_step(self.rig.now) else {
            return Ok(None);
        };
        self.job = Some(job);
        let save_membership = |_: &_, _| unreachable!("only an ensemble asks for this");
        let mut disk = Shared::new(&self.rig.disk);
        disk.is_pinned = self.rig.is_pinned;
        self.background
            .run(step, &disk, save_membership, self.rig.now)?;
        drop(disk);
        let mut sent = Vec::new();
        self.background.flush(&mut |it| sent.push(it));
        self.deliver_all(sent);
        if self.background.is_sealed() {
            self.rig.promised = self.durable;
        }
        Ok(Some(job))
    }

    /// As on SIGTERM.
    pub fn seal(&mut self) -> Result<(), StoreError> {
        self.tell_log(ToLog::Stop);
        while !self.in_flight.is_empty() {
            self.complete(0)?;
        }
        assert!(
            self.take_writes().is_empty(),
            "a log that stops starts no write"
        );
        while self.maintain()?.is_some() {}
        assert!(self.background.is_sealed());
        Ok(())
    }

    fn tell_log(&mut self, message: ToLog) {
        match message {
            ToLog::Spare(segment) => self.spares.push(segment),
            ToLog::Resume(_) => self.is_rewriting = false,
            _ => {}
        }
        let mut sent = Vec::new();
        self.log
            .handle(message, &mut self.files, &mut |it| sent.push(it));
        self.deliver_all(sent);
    }

    fn deliver_all(&mut self, messages: Vec<Message>) {
        messages.into_iter().for_each(|it| self.deliver(it));
    }

    fn deliver(&mut self, message: Message) {
        match message {
            Message::Log(message) => self.tell_log(message),
            Message::Background(request) => self.requests.push_back(request),
            Message::Processor(input) => self.note(input),
            Message::Shard(..) => unreachable!("only the processor sends these"),
        }
    }

    /// Keeps track of what a processor would now promise.
    fn note(&mut self, input: Input) {
        match input {
            Input::Store(StoreEvent::Durable(batch)) => {
                self.unacknowledged.pop_front();
                self.durable = batch.zxid;
                if self.rig.config.force_sync {
                    self.rig.promised = batch.zxid;
                }
            }
            Input::Store(StoreEvent::Stored(StoreChange::Roll)) => {
                _ = self.unacknowledged.pop_front()
            }
            Input::Store(StoreEvent::Stored(StoreChange::HardState | StoreChange::Install)) => {
                self.epoch.0 += 1;
                self.rig.promised_epoch = self.epoch;
            }
            Input::Store(StoreEvent::SnapshotEnded { bytes: None }) => self.marked = None,
            Input::Store(StoreEvent::SnapshotEnded { .. }) => {
                self.rig.published = self.marked.take()
            }
            _ => {}
        }
        self.inputs.push(input);
    }

    /// Goes on until neither the log nor maintenance has anything to do.
    #[track_caller]
    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            self.submit().unwrap();
            if !self.in_flight.is_empty() {
                self.complete(0).unwrap();
            } else if self.maintain().unwrap().is_none() {
                return;
            }
        }
        panic!("maintenance spins");
    }

    /// As [`Run::settle`], with time for the work that is paced.
    #[track_caller]
    pub fn rest(&mut self) {
        for _ in 0..5 {
            self.rig.now.elapsed += Duration::from_millis(200);
            self.settle();
        }
    }

    /// Writes small txns, each in a batch of its own.
    #[track_caller]
    pub fn write(&mut self, txns: usize) {
        for _ in 0..txns {
            self.propose(10);
            self.settle();
        }
    }

    /// Writes a segment's worth of txns and then a snapshot, so many times.
    #[track_caller]
    pub fn write_snapshots(&mut self, count: usize) {
        for _ in 0..count {
            self.write(7);
            self.mark_snapshot();
            self.settle();
        }
    }
}
