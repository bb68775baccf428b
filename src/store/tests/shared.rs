//! A [`SimDisk`] that other processes use too.

use std::cell::{Cell, RefCell};
use std::path::Path;

use crate::sim::SimDisk;
use crate::store::{Disk, DiskError, Space};

type Act<'a> = Box<dyn FnOnce() + 'a>;

pub struct Shared<'a> {
    disk: &'a SimDisk,
    pub is_pinned: bool,
    pub space: Option<Space>,
    /// Of every file.
    pub written_ms: Option<i64>,
    stages_left: Cell<usize>,
    act: RefCell<Option<Act<'a>>>,
}

impl<'a> Shared<'a> {
    pub fn new(disk: &'a SimDisk) -> Shared<'a> {
        Shared {
            disk,
            is_pinned: false,
            space: None,
            written_ms: None,
            stages_left: Cell::new(0),
            act: RefCell::new(None),
        }
    }

    /// Another process acts as this stage of the work begins, counting from 0.
    pub fn at_stage(self, stage: usize, act: impl FnOnce() + 'a) -> Shared<'a> {
        self.stages_left.set(stage);
        self.act.replace(Some(Box::new(act)));
        self
    }
}

impl Disk for Shared<'_> {
    fn announce(&self, _: &str, _: u64) {
        match self.stages_left.get() {
            0 => self.act.take().into_iter().for_each(|act| act()),
            left => self.stages_left.set(left - 1),
        }
    }

    fn is_pinned(&self, _: &Path) -> bool {
        self.is_pinned
    }

    fn space(&self, _: &Path) -> Option<Space> {
        self.space
    }

    fn written_ms(&self, _: &Path) -> Option<i64> {
        self.written_ms
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>, DiskError> {
        self.disk.list(dir)
    }

    fn len(&self, file: &Path) -> Result<u64, DiskError> {
        self.disk.len(file)
    }

    fn read(&self, file: &Path, offset: u64, len: usize) -> Result<Vec<u8>, DiskError> {
        self.disk.read(file, offset, len)
    }

    fn write(&self, file: &Path, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        self.disk.write(file, offset, bytes)
    }

    fn sync(&self, path: &Path) -> Result<(), DiskError> {
        self.disk.sync(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), DiskError> {
        self.disk.rename(from, to)
    }

    fn remove(&self, file: &Path) -> Result<(), DiskError> {
        self.disk.remove(file)
    }

    fn create_dir(&self, dir: &Path) -> Result<(), DiskError> {
        self.disk.create_dir(dir)
    }

    fn settle(&self, segment: &Path) -> Result<(), DiskError> {
        self.disk.settle(segment)
    }
}
