//! Import and export on a [`SimDisk`]. `tests/server/moving` has those with real ZooKeeper servers.

mod damage;
mod moves;

use std::path::{Path, PathBuf};

use super::export::{self, Exported};
use super::{Dirs, InteropError, import};
use crate::config::{Config, Purge};
use crate::id::Zxid;
use crate::sim::SimDisk;
use crate::store::Layout;
use crate::store::offline::stored::Stored;
use crate::store::recovery::{self, Recovered};
use crate::store::tests::rig::Rig;

fn theirs() -> Dirs {
    Dirs::new(Path::new("/zk-data"), Path::new("/zk-log"))
}

fn imported() -> Layout {
    Layout::new(Path::new("/zk-data"), Path::new("/zk-log"))
}

fn their_snapshot(zxid: u64) -> PathBuf {
    theirs().snapshot_dir.join(format!("snapshot.{zxid:x}"))
}

fn their_log(zxid: u64) -> PathBuf {
    theirs().log_dir.join(format!("log.{zxid:x}"))
}

/// A snapshot at txn 7, and a log to txn 12.
fn store() -> Rig {
    let mut rig = Rig::new(1);
    rig.config.purge = Purge::Never;
    let mut run = rig.start();
    run.write_snapshots(1);
    run.write(5);
    rig
}

/// That store, and its export.
fn exported() -> Rig {
    let rig = store();
    export(&rig.disk, &rig.layout, &theirs()).unwrap();
    rig
}

fn export(disk: &SimDisk, from: &Layout, to: &Dirs) -> Result<Exported, InteropError> {
    export::export(&Stored::open(disk, from)?, to, export::Guard::Refuse)
}

fn import_with(disk: &SimDisk, config: &Config) -> Result<(), InteropError> {
    if let Some(listing) = import::pending(disk, &theirs(), &imported())? {
        let rng = rand::SeedableRng::seed_from_u64(1);
        import::import(disk, &theirs(), &listing, &imported(), config, rng)?;
    }
    Ok(())
}

fn import(disk: &SimDisk) -> Result<(), InteropError> {
    import_with(disk, &Config::new("/zk-data".into()))
}

/// As a server starts on ZooKeeper's directories.
fn start(disk: &SimDisk) -> Result<Recovered, InteropError> {
    import(disk)?;
    Ok(recovery::recover(disk, &imported(), None)?)
}

/// The txn that a start on a copy of `disk` reaches, having checked its tree.
#[track_caller]
fn reached(rig: &Rig, disk: &SimDisk) -> Result<Zxid, InteropError> {
    let copy = disk.clone();
    let state = start(&copy)
        .inspect_err(|_| assert!(copy.files() == disk.files()))?
        .state;
    assert!(rig.history.contains(&(state.zxid, state.tree.digest())));
    Ok(state.zxid)
}
