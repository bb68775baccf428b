//! Writes a store as ZooKeeper's files: its newest snapshot, and all later txns as a log.
//!
//! The first write is a mark that keeps ZooKeeper from starting, and removing it ends the work.
//! A second mark, beside the snapshot, tells a retry that the files there are its own too.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use simd_adler32::Adler32;

use super::files::{EPOCH_FILES, EXPORT_MARK, GUARD, zxid_in};
use super::{Dirs, InteropError, log, snapshot};
use crate::id::{Epoch, SessionId, Zxid};
use crate::state::State;
use crate::store::offline::stored::Stored;
use crate::store::snapshot::{Encoder, SnapshotReader};
use crate::store::{Disk, DiskError, StoreError};
use crate::txn::{Change, CreateKind, Multi, Txn, TxnHeader};
use crate::wire::codes::Code;
use crate::wire::jute::Writer;

const WRITE_BYTES: usize = 4 << 20;
/// Names that ZooKeeper passes over.
const UNFINISHED: &str = "export.tmp";
const SECOND_MARK: &str = "export.unfinished";
/// A `version-2/` that is the root of a volume is empty with this in it.
pub const LOST_AND_FOUND: &str = "lost+found";

#[derive(Debug)]
pub struct Exported {
    pub snapshot: Zxid,
    pub last: Zxid,
}

/// What to do about [the guard](super::guard) in a directory that is otherwise empty.
#[derive(Clone, Copy, PartialEq)]
pub enum Guard {
    Refuse,
    Leave,
}

/// A retry must name the directories in the same way.
pub fn export(source: &Stored<'_>, to: &Dirs, guard: Guard) -> Result<Exported, InteropError> {
    let disk = source.disk;
    if may_be_uncommitted(source) {
        return Err(InteropError::Unconfirmed(source.log_start()));
    }
    clear(disk, to, guard)?;
    mark(disk, to)?;
    let exported = write_files(source, to)?;
    for (dir, mark) in marks(to) {
        disk.remove(&dir.join(mark))?;
        disk.sync(dir)?;
    }
    Ok(exported)
}

/// A leader that is not yet established sends a snapshot with all that it has logged. ZooKeeper
/// could not cut that off if the next leader lacked it, and would serve it.
fn may_be_uncommitted(source: &Stored<'_>) -> bool {
    let (start, (accepted, _)) = (source.log_start(), source.epochs());
    // Counter 0 is no txn. A standalone server commits all that it has, and a leader shows only
    // committed txns of its own epoch. A backup is a history of its own.
    let is_settled = start.counter() == 0
        || start.epoch() == Epoch(0)
        || start.epoch() >= accepted
        || source.is_backup();
    let stop = |_: &Txn<'_>, _: &[u8]| Ok::<_, StoreError>(ControlFlow::Break(()));
    // The export itself reports any damage that matters to it.
    !is_settled && source.txns(start, stop).is_ok_and(|next| next == start)
}

fn write_files(source: &Stored<'_>, to: &Dirs) -> Result<Exported, InteropError> {
    let disk = source.disk;
    let unfinished = to.snapshot_dir.join(UNFINISHED);
    let copied = source.newest_snapshot(Zxid::UNKNOWN, |reader| {
        copy_snapshot(disk, reader, &unfinished)
    })?;
    let zxid = copied.map_or_else(|| write_new_tree(disk, source.log_start(), &unfinished), Ok)?;
    disk.rename(
        &unfinished,
        &to.snapshot_dir.join(format!("snapshot.{:x}", zxid.0)),
    )?;
    let last = write_log(source, zxid, &to.log_dir)?;

    // ZooKeeper refuses a log that is ahead of the current epoch, as a sync that was cut short leaves it.
    let (accepted, current) = source.epochs();
    let current = current.max(last.epoch());
    for (name, epoch) in EPOCH_FILES
        .into_iter()
        .zip([accepted.max(current), current])
    {
        disk.write(
            &to.snapshot_dir.join(name),
            0,
            epoch.0.to_string().as_bytes(),
        )?;
    }
    disk.sync(&to.snapshot_dir)?;
    disk.sync(&to.log_dir)?;
    Ok(Exported {
        snapshot: zxid,
        last,
    })
}

fn marks(to: &Dirs) -> [(&Path, &'static str); 2] {
    [(&to.log_dir, EXPORT_MARK), (&to.snapshot_dir, SECOND_MARK)]
}

fn mark_text(to: &Dirs) -> Vec<u8> {
    let (snapshots, logs) = (&to.snapshot_dir, &to.log_dir);
    format!("`ringkeeper export` to {snapshots:?} and {logs:?} has not finished.\n").into()
}

fn mark(disk: &dyn Disk, to: &Dirs) -> Result<(), InteropError> {
    for (dir, mark) in marks(to) {
        disk.write(&dir.join(UNFINISHED), 0, &mark_text(to))?;
        disk.rename(&dir.join(UNFINISHED), &dir.join(mark))?;
        disk.sync(dir)?;
    }
    Ok(())
}

/// Removes what an export to these same directories left, marks aside, unless there is more.
fn clear(disk: &dyn Disk, to: &Dirs, guard: Guard) -> Result<(), InteropError> {
    let text = mark_text(to);
    let marks = marks(to).map(|(dir, mark)| dir.join(mark));
    let is_ours = |mark: &PathBuf| {
        disk.read(mark, 0, text.len())
            .is_ok_and(|found| found == text)
    };
    let marks = Vec::from_iter(marks.into_iter().filter(is_ours));
    let (mut remains, mut kinds) = (BTreeSet::new(), BTreeSet::new());
    for dir in BTreeSet::from([&to.snapshot_dir, &to.log_dir]) {
        for name in disk.list(dir)? {
            let path = dir.join(&name);
            if marks.contains(&path)
                || name == LOST_AND_FOUND
                || (name == GUARD && guard == Guard::Leave)
            {
                continue;
            }
            // An export writes one file of each kind, and only once both marks are there.
            let is_written =
                marks.len() == 2 && kind_of(&name).is_some_and(|kind| kinds.insert(kind));
            if !is_written && name != UNFINISHED {
                return Err(InteropError::Occupied(dir.clone()));
            }
            remains.insert(path);
        }
    }
    Ok(remains.iter().try_for_each(|file| disk.remove(file))?)
}

fn kind_of(name: &str) -> Option<&'static str> {
    let mut numbered = ["snapshot.", "log."].into_iter();
    let epoch = EPOCH_FILES.into_iter().find(|file| *file == name);
    epoch.or_else(|| numbered.find(|prefix| zxid_in(name, prefix).is_some()))
}

/// It ends at the first seal. What may follow that is read differently under different settings.
fn copy_snapshot(
    disk: &dyn Disk,
    mut reader: SnapshotReader,
    to: &Path,
) -> Result<Zxid, StoreError> {
    let mut file = Output::new(disk, to.into(), snapshot::HEADER);
    while let Some(records) = reader.next(disk)? {
        file.buffer.raw(&records);
        file.flush_if_full()?;
    }
    file.seal()?;
    Ok(reader.zxid)
}

fn write_new_tree(disk: &dyn Disk, zxid: Zxid, to: &Path) -> Result<Zxid, DiskError> {
    let mut file = Output::new(disk, to.into(), snapshot::HEADER);
    Encoder::new(State::empty_at(zxid).freeze()).fill(&mut file.buffer, usize::MAX);
    file.seal().map(|()| zxid)
}

fn write_log(source: &Stored<'_>, after: Zxid, dir: &Path) -> Result<Zxid, StoreError> {
    let unfinished = dir.join(UNFINISHED);
    let mut file = Output::new(source.disk, unfinished.clone(), log::HEADER);
    // ZooKeeper cuts a log after the first txn at or above a TRUNC's zxid. With no txn at the
    // snapshot's own zxid, a TRUNC to there would keep one too many. This one is never replayed.
    let mut first = (after != Zxid::ZERO).then_some(after);
    if let Some(zxid) = first {
        log::encode(&placeholder(zxid), &mut file.buffer);
    }
    let last = source.all_txns("writing the log", after, |txn, bytes| {
        first.get_or_insert(txn.header.zxid);
        log::encode(
            without_create2(txn).as_deref().unwrap_or(bytes),
            &mut file.buffer,
        );
        file.flush_if_full().map_err(StoreError::from)
    })?;
    if let Some(first) = first {
        file.flush()?;
        source
            .disk
            .rename(&unfinished, &dir.join(format!("log.{:x}", first.0)))?;
    }
    Ok(last)
}

fn placeholder(zxid: Zxid) -> Vec<u8> {
    let header = TxnHeader {
        session: SessionId::NONE,
        cxid: 0,
        zxid,
        time: 0,
    };
    let (change, digest, mut bytes) = (Change::Error(Code::OK), None, Vec::new());
    Txn {
        header,
        change,
        digest,
    }
    .encode(&mut bytes);
    bytes
}

/// A newer ZooKeeper logs a create2 inside a multi, where 3.8.0 would silently skip it and the
/// rest (ZOOKEEPER-4026).
fn without_create2(txn: &Txn<'_>) -> Option<Vec<u8>> {
    let Change::Multi(multi) = txn.change else {
        return None;
    };
    let (mut entries, mut bytes) = (Vec::new(), Vec::new());
    entries.count(multi.changes().count());
    for mut change in multi.changes() {
        if let Change::Create {
            kind: CreateKind::Plain { with_stat, .. },
            ..
        } = &mut change
        {
            *with_stat = false;
        }
        Multi::encode_entry(&change, &mut entries);
    }
    let change = Change::Multi(Multi(&entries));
    Txn { change, ..*txn }.encode(&mut bytes);
    Some(bytes)
}

struct Output<'a> {
    disk: &'a dyn Disk,
    path: PathBuf,
    buffer: Vec<u8>,
    written: u64,
    sum: Adler32,
}

impl<'a> Output<'a> {
    fn new(disk: &'a dyn Disk, path: PathBuf, header: &[u8]) -> Output<'a> {
        Output {
            disk,
            path,
            buffer: header.into(),
            written: 0,
            sum: Adler32::new(),
        }
    }

    fn flush_if_full(&mut self) -> Result<(), DiskError> {
        match self.buffer.len() {
            ..WRITE_BYTES => Ok(()),
            _ => self.flush(),
        }
    }

    fn flush(&mut self) -> Result<(), DiskError> {
        self.disk.write(&self.path, self.written, &self.buffer)?;
        self.sum.write(&self.buffer);
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    fn seal(mut self) -> Result<(), DiskError> {
        self.flush()?;
        self.buffer = snapshot::seal(&self.sum);
        self.flush()
    }
}
