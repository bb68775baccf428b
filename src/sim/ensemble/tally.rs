//! How often runs took the paths that matter, so that a pass is known to mean something.

use std::fmt;

macro_rules! paths {
    ($($path:ident: $name:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Path { $($path),* }

        impl Path {
            pub const ALL: &[Path] = &[$(Path::$path),*];
            const NAMES: &[&str] = &[$($name),*];
        }
    };
}

paths! {
    Write: "writes acknowledged",
    Read: "reads checked",
    KeeperWrite: "of the writes, Keeper's",
    KeeperRead: "Keeper's listings checked",
    Sync: "syncs checked",
    Event: "watch events checked",
    ChildEvent: "of those, for a child watch",
    PersistentEvent: "of those, for a persistent watch",
    Epoch: "epochs led",
    Trunc: "TRUNCs",
    TruncRefused: "TRUNCs below the log's start",
    Snap: "SNAPs",
    LogDiff: "DIFFs from log files",
    Snapshot: "snapshots",
    Pack: "segments packed",
    Crash: "crashes",
    CrashInSync: "crashes during sync",
    CrashInRecovery: "crashes during recovery",
    Blackout: "power losses to all",
    CleanStop: "clean stops",
    Reconfig: "reconfigs",
    LeaderLostInReconfig: "leader changes during reconfig",
    CounterSpent: "zxid counters spent",
    Expiry: "sessions expired",
    Moved: "writes refused as their session had moved",
    Move: "txns for a move or a sync",
    StaleWrite: "writes sent on a connection that its session had left",
    WrongPassword: "guessed passwords refused",
    Handover: "handovers",
    Relayed: "observers served by a follower",
    DeadInterface: "losses of one of two networks",
    LedAlone: "terms led alone by an oracle's grant",
    Held: "connections held through an election",
    HeldPing: "pings answered while held",
    Resent: "writes sent again",
    Damage: "files damaged",
    Repair: "repairs from peers",
    Cure: "cures after scrubbing",
    DiskFull: "full disks",
    Refused: "writes refused by closing",
    MembershipUnsaved: "memberships that found no room",
    LateSpare: "log writes while a spare was being opened",
    OtherShard: "clients on a further network shard",
    ShortWrite: "socket writes taken in part",
    IoError: "stops on an I/O error",
    Emptied: "disks emptied",
    Restored: "members restored",
    Salvaged: "members salvaged",
    CopiedFromPeer: "stores copied between members",
    CopiedFromOther: "stores copied between ensembles",
    Crossed: "addresses crossed",
    StartedAlone: "members started alone",
    ToldToRepair: "repairs that a member asked for",
    ScaledDown: "ensembles scaled to one and back",
    Renamed: "ensembles given new addresses",
    Shortened: "server lists shortened",
    Staged: "staging copies",
    WrongFollower: "followers with a wrong tree",
    WrongLeader: "leaders with a wrong tree",
}

#[derive(PartialEq)]
pub struct Tally([u64; Path::ALL.len()]);

impl Default for Tally {
    fn default() -> Tally {
        Tally([0; Path::ALL.len()])
    }
}

impl Tally {
    pub fn note(&mut self, path: Path) {
        self.0[path as usize] += 1;
    }

    pub fn of(&self, path: Path) -> u64 {
        self.0[path as usize]
    }

    pub fn add(&mut self, other: &Tally) {
        let pairs = self.0.iter_mut().zip(other.0);
        pairs.for_each(|(sum, count)| *sum += count);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = self.0.iter().zip(Path::NAMES);
        lines.try_for_each(|(count, name)| writeln!(f, "{count:>12}  {name}"))
    }
}
