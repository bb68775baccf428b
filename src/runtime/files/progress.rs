//! The real files, for long work: what passes through them moves a progress bar.

use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Files;
use crate::store::{Disk, DiskError, Space};

const TEMPLATE: &str = "{msg} {wide_bar} {bytes}/{total_bytes} {eta}";
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// The bar is drawn on stderr, and only if that is a terminal.
#[derive(Default)]
pub struct Progress {
    stage: RefCell<Option<Stage>>,
    is_logged: bool,
    is_hidden: bool,
}

struct Stage {
    bar: ProgressBar,
    /// A stage may read, write or copy: whichever is further on counts.
    read: u64,
    written: u64,
    logged_at: Instant,
}

impl Progress {
    /// Where there is no terminal, it tells the log.
    pub fn logged() -> Progress {
        Progress {
            is_logged: true,
            ..Progress::default()
        }
    }

    /// For a command whose own output fills the terminal.
    pub fn hidden() -> Progress {
        Progress {
            is_hidden: true,
            ..Progress::default()
        }
    }

    /// Takes the bar away, so that a line can be printed.
    pub fn clear(&self) {
        self.stage.take();
    }

    fn advance(&self, read: usize, written: usize) {
        let Some(stage) = &mut *self.stage.borrow_mut() else {
            return;
        };
        stage.read += read as u64;
        stage.written += written as u64;
        let (bar, total) = (&stage.bar, stage.bar.length().unwrap_or(0).max(1));
        bar.set_position(stage.read.max(stage.written).min(total));
        if self.is_logged && bar.is_hidden() && stage.logged_at.elapsed() >= LOG_INTERVAL {
            stage.logged_at = Instant::now();
            tracing::info!("{}: {}%", bar.message(), bar.position() * 100 / total);
        }
    }
}

impl Disk for Progress {
    fn announce(&self, stage: &str, bytes: u64) {
        self.clear();
        if self.is_hidden {
            return;
        }
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::new(bytes)
            .with_style(style)
            .with_message(stage.to_owned())
            .with_finish(ProgressFinish::AndClear);
        if self.is_logged && bar.is_hidden() {
            tracing::info!("{stage}");
        }
        self.stage.replace(Some(Stage {
            bar,
            read: 0,
            written: 0,
            logged_at: Instant::now(),
        }));
    }

    fn read(&self, file: &Path, offset: u64, len: usize) -> Result<Vec<u8>, DiskError> {
        Files
            .read(file, offset, len)
            .inspect(|_| self.advance(len, 0))
    }

    fn write(&self, file: &Path, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        Files
            .write(file, offset, bytes)
            .inspect(|()| self.advance(0, bytes.len()))
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>, DiskError> {
        Files.list(dir)
    }

    fn len(&self, file: &Path) -> Result<u64, DiskError> {
        Files.len(file)
    }

    fn sync(&self, path: &Path) -> Result<(), DiskError> {
        Files.sync(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), DiskError> {
        Files.rename(from, to)
    }

    fn remove(&self, file: &Path) -> Result<(), DiskError> {
        Files.remove(file)
    }

    fn create_dir(&self, dir: &Path) -> Result<(), DiskError> {
        Files.create_dir(dir)
    }

    fn settle(&self, segment: &Path) -> Result<(), DiskError> {
        Files.settle(segment)
    }

    fn written_ms(&self, file: &Path) -> Option<i64> {
        Files.written_ms(file)
    }

    fn space(&self, dir: &Path) -> Option<Space> {
        Files.space(dir)
    }
}
