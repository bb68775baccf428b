//! What commands are told of the machine and the process.

pub mod clock;
pub mod machine;
pub mod memory;
pub mod placement;
mod survey;
pub mod volume;

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

use super::files::Files;
use super::host::placement::Placement;
use super::host::survey::Survey;
use super::net::security::Certificates;
use crate::commands::{CoreUse, Directory, Host};
use crate::id::Zxid;
use crate::store::offline::stored::Stored;
use crate::store::{Disk, Layout};

/// Finding where history starts reads files, so an answer serves for this long.
const HISTORY_LOOK_GAP: Duration = Duration::from_secs(10);

/// The time that one executor has spent at work. It has a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
pub struct Busy(AtomicU64);

impl Busy {
    #[inline]
    pub fn add(&self, time: Duration) {
        self.0.fetch_add(time.as_nanos() as u64, Relaxed);
    }
}

pub struct ThisHost {
    directories: Survey<[Directory; 2]>,
    last_snapshot: Survey<Option<(Zxid, i64)>>,
    history_start: Survey<Option<(Zxid, i64)>>,
    last_backup_ms: Survey<Option<i64>>,
    stores: Vec<(&'static str, Certificates)>,
    placement: Placement,
    /// By executor.
    busy: Vec<Arc<Busy>>,
    client_port: Option<u16>,
    driver: String,
}

impl ThisHost {
    pub fn new(
        layout: Layout,
        placement: Placement,
        busy: Vec<Arc<Busy>>,
        client_port: Option<u16>,
        stores: Vec<(&'static str, Certificates)>,
        driver: String,
    ) -> ThisHost {
        let dirs = [layout.snapshot_dir.clone(), layout.log_dir.clone()];
        let last_backup = layout.last_backup();
        ThisHost {
            directories: Survey::new(move || dirs.each_ref().map(|dir| directory(dir))),
            history_start: Survey::new(history_start(layout.clone())),
            last_backup_ms: Survey::new(move || Files.written_ms(&last_backup)),
            stores,
            last_snapshot: Survey::new(move || last_snapshot(&layout)),
            placement,
            busy,
            client_port,
            driver,
        }
    }
}

/// The name of the account that the server runs as, or else its number.
pub fn user() -> String {
    std::env::var("USER").unwrap_or_else(|_| rustix::process::getuid().as_raw().to_string())
}

impl Host for ThisHost {
    /// The lines of `envi` that mean something without a JVM.
    fn environment(&self) -> Vec<(&'static str, String)> {
        let system = rustix::system::uname();
        let text = |text: &std::ffi::CStr| text.to_string_lossy().into_owned();
        let directory = std::env::current_dir().unwrap_or_default();
        vec![
            ("host.name", text(system.nodename())),
            ("os.name", text(system.sysname())),
            ("os.arch", text(system.machine())),
            ("os.version", text(system.release())),
            ("user.name", user()),
            ("user.dir", directory.display().to_string()),
            ("ringkeeper.io", self.driver.clone()),
        ]
    }

    fn directories(&self) -> [Directory; 2] {
        self.directories.latest()
    }

    fn last_snapshot(&self) -> Option<(Zxid, i64)> {
        self.last_snapshot.latest()
    }

    fn descriptors(&self) -> (u64, u64) {
        let open = entries(Path::new("/proc/self/fd")).count() as u64;
        (
            open,
            getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        )
    }

    fn resident_bytes(&self) -> u64 {
        let sizes = fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages = sizes.split(' ').nth(1).and_then(|it| it.parse().ok());
        pages.unwrap_or(0u64) * rustix::param::page_size() as u64
    }

    fn cores(&self) -> Vec<CoreUse> {
        let each = self.busy.iter().enumerate().map(|(at, busy)| CoreUse {
            roles: format!("{at}_{}", self.placement.roles_of(at).join("_")),
            busy: Duration::from_nanos(busy.0.load(Relaxed)),
        });
        each.collect()
    }

    fn client_port(&self) -> Option<u16> {
        self.client_port
    }

    fn history_start(&self) -> Option<(Zxid, i64)> {
        self.history_start.latest()
    }

    fn last_backup_ms(&self) -> Option<i64> {
        self.last_backup_ms.latest()
    }

    fn certificate_expiries(&self) -> Vec<(String, i64)> {
        let now = jiff::Timestamp::now().as_second();
        let each = self.stores.iter().flat_map(|(peers, certificates)| {
            let expiries = certificates.current().expiries(now);
            expiries.map(move |(store, end)| (format!("{peers}_{store}"), end))
        });
        each.collect()
    }
}

fn directory(dir: &Path) -> Directory {
    Directory {
        path: std::path::absolute(dir)
            .unwrap_or_default()
            .display()
            .to_string(),
        // A file that is purged meanwhile counts for nothing.
        bytes: entries(dir)
            .filter_map(|it| Some(it.metadata().ok()?.len()))
            .sum(),
        free_bytes: Files.space(dir).map_or(0, |space| space.free),
    }
}

fn last_snapshot(layout: &Layout) -> Option<(Zxid, i64)> {
    let names = entries(&layout.snapshot_dir).map(|it| it.file_name());
    let zxid = names
        .filter_map(|name| Layout::snapshot_named(name.to_str()?))
        .max()?;
    Some((zxid, Files.written_ms(&layout.snapshot(zxid))?))
}

fn history_start(layout: Layout) -> impl Fn() -> Option<(Zxid, i64)> {
    let last = Mutex::new(None::<(Instant, (Zxid, i64))>);
    move || {
        let mut last = last.lock().expect("a panic aborts");
        if last.is_none_or(|(at, _)| at.elapsed() > HISTORY_LOOK_GAP) {
            let stored = Stored::open(&Files, &layout).ok()?;
            *last = Some((
                Instant::now(),
                (stored.first_moment(), stored.first_moment_ms()?),
            ));
        }
        last.map(|(_, start)| start)
    }
}

fn entries(dir: &Path) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}
