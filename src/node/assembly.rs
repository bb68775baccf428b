//! Builds the roles from a store that has been recovered.

use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};

use super::background::BackgroundRole;
use super::log::LogRole;
use crate::config::Config;
use crate::hard_state::{Doubt, LastRun, Secret};
use crate::id::{Epoch, StoreId, Zxid};
use crate::limits::BATCH_BYTES_MAX;
use crate::processor::Processor;
use crate::store::log::{LogWriter, WriterSettings, segment_bytes};
use crate::store::maintenance::{Maintenance, SegmentSizes};
use crate::store::recovery::{Inventory, NewStore, Recovered};
use crate::store::snapshot::schedule::Schedule;
use crate::store::{Disk, Layout, LogEnd, StoreError};
use crate::time::Now;
use crate::zab::{Start, Zab};

/// The roles of which a server has one each. Network shards start with no state.
pub struct Roles {
    pub processor: Processor,
    pub log: LogRole,
    pub background: BackgroundRole,
}

/// What a driver knows of the machine.
pub struct Host<'a> {
    pub disk: &'a dyn Disk,
    pub layout: &'a Layout,
    /// The block size of the log's device.
    pub block: u64,
    /// The account that the server runs as.
    pub user: &'a str,
    /// Whether the operator has left the file `initialize` for this start.
    pub is_vouched_for: bool,
    /// For session passwords, should this member be the one to choose it. Nobody may predict it.
    pub fresh_secret: Secret,
}

impl Roles {
    /// `now` is asked again after the first spare is made, since that can take seconds, and ZAB's
    /// timers must not count them.
    pub fn assemble(
        config: &Config,
        recovered: Recovered,
        host: &Host<'_>,
        rng: &mut impl Rng,
        now: impl Fn() -> Now,
    ) -> Result<Roles, StoreError> {
        let (log, mut background) = storage_roles(
            config,
            Geometry::new(config, host.block),
            host.disk,
            host.layout,
            recovered.inventory,
            recovered.end,
            rng,
        )?;
        background.make_first_spare(host.disk, now())?;

        let (state, now) = (recovered.state, now());
        assert_eq!(
            state.zxid, recovered.end.zxid,
            "the state is all of the log"
        );
        let start = Start {
            hard_state: recovered.hard_state,
            mismatch: recovered.mismatch,
            is_vouched_for: host.is_vouched_for,
            seed: rng.random(),
            fresh_secret: host.fresh_secret,
        };
        let zab = Zab::new(config, &state, start, now);
        let schedule = Schedule::new(
            config,
            recovered.growth,
            recovered.snapshot_bytes,
            SmallRng::from_rng(rng),
        );
        Ok(Roles {
            processor: Processor::new(config.clone(), state, zab, schedule, host.user, now),
            log,
            background,
        })
    }
}

/// The sizes in which the log is written. A batch of the most bytes fits in an empty segment.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub block: u64,
    pub segments: SegmentSizes,
    pub batch_bytes_max: usize,
    /// A segment is packed if its txns take at most so much of it.
    pub packed_percent_max: u64,
}

impl Geometry {
    pub fn new(config: &Config, block: u64) -> Geometry {
        let txn_bytes_max = config.txn_bytes_max();
        let size = |bytes| segment_bytes(bytes, txn_bytes_max, block);
        Geometry {
            block,
            segments: SegmentSizes {
                least: size(config.segment_bytes.min(BATCH_BYTES_MAX as u64)),
                most: size(config.segment_bytes),
            },
            packed_percent_max: 25,
            batch_bytes_max: BATCH_BYTES_MAX.min(txn_bytes_max),
        }
    }
}

/// The two roles that write files, for a log that is sealed at `end`.
pub fn storage_roles(
    config: &Config,
    geometry: Geometry,
    disk: &dyn Disk,
    layout: &Layout,
    inventory: Inventory,
    end: LogEnd,
    rng: &mut impl Rng,
) -> Result<(LogRole, BackgroundRole), StoreError> {
    let settings = WriterSettings {
        block: geometry.block,
        batch_txns_max: config.batch_txns_max,
        batch_bytes_max: geometry.batch_bytes_max,
        synced: config.force_sync,
    };
    let writer = LogWriter::new(inventory.store(), end, settings);
    let maintenance = Maintenance::new(
        disk,
        layout.clone(),
        inventory,
        config,
        (geometry.segments, geometry.packed_percent_max),
        SmallRng::from_rng(rng),
    )?;
    Ok((LogRole::new(writer), BackgroundRole::new(maintenance)))
}

/// The store for recovery to make if it finds none.
pub fn new_store(config: &Config, rng: &mut impl Rng) -> NewStore {
    NewStore {
        id: StoreId(rng.random()),
        start: first_zxid(config),
    }
}

/// The zxid of a new store.
pub fn first_zxid(config: &Config) -> Zxid {
    match config.ensemble {
        None => Zxid::new(Epoch(0), config.initial_counter),
        // In an ensemble it is each leader that starts from that counter.
        Some(_) => Zxid::ZERO,
    }
}

/// The txn at which this store's tree is known to have parted from its ensemble's. A member
/// repairs that from its leader, but a standalone server would serve the wrong tree.
pub fn divergence(config: &Config, recovered: &Recovered) -> Option<Zxid> {
    let hard_state = &recovered.hard_state;
    if let Some(Doubt::Diverged(mismatch)) = hard_state.doubt {
        return Some(mismatch.zxid);
    }
    // A crash may have come before the doubt was saved.
    let was_member = matches!(hard_state.last_run, Some(LastRun::Member { .. }));
    let mismatch = recovered
        .mismatch
        .filter(|it| was_member && config.txn_digests && hard_state.counts(it));
    mismatch.map(|mismatch| mismatch.zxid)
}
