//! A disk in memory that loses power, and keeps no more than the store may trust it to.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rand::{Rng, RngExt};

use crate::store::{Action, Disk, DiskError};

const SECTOR_BYTES: usize = 512;

/// Every directory exists. A clone is an independent disk, and is cheap.
#[derive(Clone, Default)]
pub struct SimDisk(RefCell<Image>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriteId(u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Inode(u64);

#[derive(Clone, Default)]
struct Image {
    /// Durable bytes only.
    files: BTreeMap<Inode, Rc<Vec<u8>>>,
    names: BTreeMap<PathBuf, Inode>,
    names_durable: BTreeMap<PathBuf, Inode>,
    names_unsynced: Vec<NameChange>,
    writes_unsynced: BTreeMap<WriteId, Write>,
    bad_sectors: BTreeSet<(Inode, usize)>,
    next_id: u64,
    capacity: Option<u64>,
    /// The power is off at zero.
    changes_left: Option<u64>,
}

/// A create, rename or remove: afterwards the file has this name or none.
#[derive(Clone)]
struct NameChange {
    dir: PathBuf,
    inode: Inode,
    name: Option<PathBuf>,
}

#[derive(Clone)]
struct Write {
    inode: Inode,
    offset: usize,
    bytes: Vec<u8>,
    truncates: bool,
    /// Reads see it, and a sync makes it durable.
    cached: bool,
}

impl SimDisk {
    /// Starts a log write to a file that is long enough.
    pub fn submit(&self, file: &Path, offset: u64, bytes: Vec<u8>) -> Result<WriteId, DiskError> {
        self.change(Action::Write, file, |image| {
            let (inode, offset) = (image.inode(file)?, offset as usize);
            assert!(offset + bytes.len() <= image.len(inode), "beyond {file:?}");
            Ok(image.begin(Write {
                inode,
                offset,
                bytes,
                truncates: false,
                cached: false,
            }))
        })
    }

    /// Finishes a log write as O_DSYNC does.
    pub fn complete(&self, id: WriteId) -> Result<(), DiskError> {
        self.change(Action::Write, Path::new(""), |image| {
            if image.is_powered() {
                image.persist(|other, _| other == id);
            }
            Ok(())
        })
    }

    /// Finishes a log write as `forceSync=no` does: it is at risk until its file is synced.
    pub fn complete_unsynced(&self, id: WriteId) -> Result<(), DiskError> {
        self.change(Action::Write, Path::new(""), |image| {
            image
                .writes_unsynced
                .get_mut(&id)
                .expect("in flight")
                .cached = true;
            Ok(())
        })
    }

    /// The power fails during the `n`-th mutating call from now, counting from 1.
    /// That call and all later ones fail, until [`Self::crash`] or [`Self::kill`].
    pub fn fail_after(&self, n: u64) {
        self.0.borrow_mut().changes_left = Some(n);
    }

    pub fn has_failed(&self) -> bool {
        !self.0.borrow().is_powered()
    }

    /// Whether all that reads see is durable, and no write is on its way or about to fail.
    pub fn is_at_rest(&self) -> bool {
        let image = self.0.borrow();
        let is_renaming = image.names_unsynced.iter().any(|it| it.name.is_some());
        image.writes_unsynced.is_empty() && !is_renaming && image.changes_left.is_none()
    }

    /// Only the process dies: what it left unsynced stays visible, and at risk.
    pub fn kill(&self) {
        self.0.borrow_mut().changes_left = None;
    }

    /// Becomes what is found when the power comes back.
    pub fn crash(&self, rng: &mut impl Rng) {
        let image = &mut *self.0.borrow_mut();
        image.changes_left = None;
        for change in std::mem::take(&mut image.names_unsynced) {
            if rng.random() {
                change.apply(&mut image.names_durable);
            }
        }
        image.names = image.names_durable.clone();
        for write in std::mem::take(&mut image.writes_unsynced).into_values() {
            write.tear(image.bytes_mut(write.inode), rng);
        }
        image.drop_unnamed();
    }

    /// A write that would take the files beyond `bytes` fails with ENOSPC, part done.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.borrow_mut().capacity = bytes;
    }

    pub fn used(&self) -> u64 {
        self.0.borrow().used()
    }

    /// Every file, as reads see it.
    pub fn files(&self) -> BTreeMap<PathBuf, Rc<Vec<u8>>> {
        let image = self.0.borrow();
        let names = image.names.iter();
        names
            .map(|(path, &inode)| (path.clone(), image.visible(inode)))
            .collect()
    }

    /// Damages a file's durable bytes in any way.
    pub fn edit(&self, file: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
        let image = &mut *self.0.borrow_mut();
        edit(image.bytes_mut(image.names[file]));
    }

    pub fn flip_bit(&self, file: &Path, offset: u64) {
        self.edit(file, |bytes| bytes[offset as usize] ^= 0x10);
    }

    /// Reads of this byte fail until it is written again.
    pub fn make_unreadable(&self, file: &Path, offset: usize) {
        let image = &mut *self.0.borrow_mut();
        image.bad_sectors.insert((image.names[file], offset));
    }

    pub fn has_bad_sector_in(&self, dir: &Path) -> bool {
        let image = self.0.borrow();
        let mut files = (image.names.iter()).filter(|(file, _)| file.parent() == Some(dir));
        files.any(|(_, inode)| image.bad_sectors.iter().any(|(bad, _)| bad == inode))
    }

    /// Durably deletes a file, or everything in a directory.
    pub fn lose(&self, path: &Path) {
        let image = &mut *self.0.borrow_mut();
        let is_kept = |name: &PathBuf| !name.starts_with(path);
        image.names.retain(|name, _| is_kept(name));
        image.names_durable.retain(|name, _| is_kept(name));
        let changes = &mut image.names_unsynced;
        changes.retain(|change| change.name.as_ref().is_none_or(is_kept));
        image.drop_unnamed();
    }

    fn call<T>(
        &self,
        action: Action,
        path: &Path,
        call: impl FnOnce(&mut Image) -> Result<T, ErrorKind>,
    ) -> Result<T, DiskError> {
        let image = &mut *self.0.borrow_mut();
        let result = image.is_powered().then(|| call(image));
        let source = match result.filter(|_| image.is_powered()) {
            Some(Ok(value)) => return Ok(value),
            Some(Err(kind)) => kind.into(),
            None => std::io::Error::other("the power is off"),
        };
        Err(DiskError {
            action,
            path: path.into(),
            source,
        })
    }

    /// If the power fails in this call, `change` runs unpowered and must make nothing durable.
    fn change<T>(
        &self,
        action: Action,
        path: &Path,
        change: impl FnOnce(&mut Image) -> Result<T, ErrorKind>,
    ) -> Result<T, DiskError> {
        self.call(action, path, |image| {
            image.changes_left = image.changes_left.map(|left| left - 1);
            change(image)
        })
    }
}

impl Disk for SimDisk {
    fn list(&self, dir: &Path) -> Result<Vec<String>, DiskError> {
        self.call(Action::List, dir, |image| {
            let inside = image.names.keys().filter(|path| path.parent() == Some(dir));
            let names = inside.filter_map(|path| path.file_name()?.to_str());
            Ok(names.map(String::from).collect())
        })
    }

    fn len(&self, file: &Path) -> Result<u64, DiskError> {
        self.call(Action::Examine, file, |image| {
            Ok(image.len(image.inode(file)?) as u64)
        })
    }

    fn read(&self, file: &Path, offset: u64, len: usize) -> Result<Vec<u8>, DiskError> {
        self.call(Action::Read, file, |image| {
            let inode = image.inode(file)?;
            let span = (inode, offset as usize)..(inode, offset as usize + len);
            if image.bad_sectors.range(span).next().is_some() {
                return Err(ErrorKind::Other);
            }
            let bytes = image.visible(inode);
            let range = bytes.get(offset as usize..offset as usize + len);
            range.map(Vec::from).ok_or(ErrorKind::UnexpectedEof)
        })
    }

    fn write(&self, file: &Path, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        self.change(Action::Write, file, |image| {
            let inode = image.inode(file).unwrap_or_else(|_| image.create(file));
            let others = || image.used() - image.len(inode) as u64;
            let room = image.capacity.map_or(u64::MAX, |capacity| {
                capacity.saturating_sub(others() + offset)
            });
            let fitting = room.min(bytes.len() as u64) as usize;
            image.begin(Write {
                inode,
                offset: offset as usize,
                bytes: bytes[..fitting].into(),
                truncates: offset == 0,
                cached: true,
            });
            if fitting < bytes.len() {
                return Err(ErrorKind::StorageFull);
            }
            image.sync_file(inode);
            Ok(())
        })
    }

    fn sync(&self, path: &Path) -> Result<(), DiskError> {
        self.change(Action::Sync, path, |image| {
            match image.inode(path) {
                Ok(inode) => image.sync_file(inode),
                Err(_) => image.sync_dir(path),
            }
            Ok(())
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), DiskError> {
        self.change(Action::Rename, from, |image| {
            let inode = image.inode(from)?;
            image.set_name(inode, from, Some(to));
            Ok(())
        })
    }

    fn remove(&self, file: &Path) -> Result<(), DiskError> {
        self.change(Action::Remove, file, |image| {
            let inode = image.inode(file)?;
            image.set_name(inode, file, None);
            Ok(())
        })
    }

    fn create_dir(&self, dir: &Path) -> Result<(), DiskError> {
        self.change(Action::Create, dir, |_| Ok(()))
    }

    fn settle(&self, segment: &Path) -> Result<(), DiskError> {
        self.call(Action::Settle, segment, |image| {
            let inode = image.inode(segment)?;
            for write in image.writes_unsynced.values_mut() {
                write.cached |= write.inode == inode;
            }
            Ok(())
        })
    }
}

impl Image {
    fn is_powered(&self) -> bool {
        self.changes_left != Some(0)
    }

    fn inode(&self, file: &Path) -> Result<Inode, ErrorKind> {
        self.names.get(file).copied().ok_or(ErrorKind::NotFound)
    }

    fn cached(&self, inode: Inode) -> impl Iterator<Item = &Write> {
        let writes = self.writes_unsynced.values();
        writes.filter(move |write| write.cached && write.inode == inode)
    }

    fn visible(&self, inode: Inode) -> Rc<Vec<u8>> {
        let mut bytes = Rc::clone(&self.files[&inode]);
        for write in self.cached(inode) {
            write.apply(Rc::make_mut(&mut bytes));
        }
        bytes
    }

    fn len(&self, inode: Inode) -> usize {
        let durable = self.files[&inode].len();
        self.cached(inode).fold(durable, |len, write| {
            write.end().max(if write.truncates { 0 } else { len })
        })
    }

    fn used(&self) -> u64 {
        let inodes = self.names.values();
        inodes.map(|&inode| self.len(inode) as u64).sum()
    }

    fn bytes_mut(&mut self, inode: Inode) -> &mut Vec<u8> {
        Rc::make_mut(self.files.get_mut(&inode).expect("a file that is kept"))
    }

    fn create(&mut self, file: &Path) -> Inode {
        self.next_id += 1;
        let inode = Inode(self.next_id);
        self.files.insert(inode, Rc::default());
        self.set_name(inode, file, Some(file));
        inode
    }

    fn set_name(&mut self, inode: Inode, file: &Path, name: Option<&Path>) {
        let change = NameChange {
            dir: file.parent().expect("a file is in a directory").into(),
            inode,
            name: name.map(PathBuf::from),
        };
        change.apply(&mut self.names);
        self.names_unsynced.push(change);
    }

    fn begin(&mut self, write: Write) -> WriteId {
        let written = write.offset..write.offset + write.bytes.len();
        self.bad_sectors.retain(|(inode, at)| {
            *inode != write.inode || !(write.truncates || written.contains(at))
        });
        self.next_id += 1;
        self.writes_unsynced.insert(WriteId(self.next_id), write);
        WriteId(self.next_id)
    }

    fn persist(&mut self, chosen: impl Fn(WriteId, &Write) -> bool) {
        let writes = &mut self.writes_unsynced;
        let chosen: Vec<_> = writes
            .extract_if(.., |&id, write| chosen(id, write))
            .collect();
        for (_, write) in chosen {
            write.apply(self.bytes_mut(write.inode));
        }
    }

    fn sync_file(&mut self, inode: Inode) {
        if self.is_powered() {
            self.persist(|_, write| write.cached && write.inode == inode);
        }
    }

    fn sync_dir(&mut self, dir: &Path) {
        if self.is_powered() {
            for change in self
                .names_unsynced
                .extract_if(.., |change| change.dir == dir)
            {
                change.apply(&mut self.names_durable);
            }
            self.drop_unnamed();
        }
    }

    fn drop_unnamed(&mut self) {
        let named = self.names.values().chain(self.names_durable.values());
        let changed = self.names_unsynced.iter().map(|change| &change.inode);
        let written = self.writes_unsynced.values().map(|write| &write.inode);
        let kept: Vec<_> = named.chain(changed).chain(written).collect();
        self.files.retain(|inode, _| kept.contains(&inode));
    }
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<PathBuf, Inode>) {
        names.retain(|_, inode| *inode != self.inode);
        names.extend(self.name.clone().map(|name| (name, self.inode)));
    }
}

impl Write {
    fn end(&self) -> usize {
        self.offset + self.bytes.len()
    }

    fn apply(&self, file: &mut Vec<u8>) {
        if self.truncates {
            file.clear();
        }
        file.resize(file.len().max(self.end()), 0);
        file[self.offset..self.end()].copy_from_slice(&self.bytes);
    }

    /// Whole and lost writes get a share of their own: sector by sector they would be too rare.
    fn tear(&self, file: &mut Vec<u8>, rng: &mut impl Rng) {
        match rng.random_range(0..3) {
            0 => return,
            1 => return self.apply(file),
            _ => {}
        }
        if self.truncates && rng.random() {
            file.clear();
        }
        let mut at = self.offset;
        while at < self.end() {
            let end = (at + 1).next_multiple_of(SECTOR_BYTES).min(self.end());
            if rng.random_ratio(3, 4) {
                file.resize(file.len().max(end), 0);
                file[at..end].copy_from_slice(&self.bytes[at - self.offset..end - self.offset]);
                if rng.random_ratio(1, 4) {
                    let from = rng.random_range(at..end);
                    rng.fill_bytes(&mut file[from..end]);
                }
            }
            at = end;
        }
    }
}
