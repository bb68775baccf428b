//! Files in memory, laid out by an input.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::pieces;
use crate::config::Files;
use crate::store::{Action, Disk, DiskError};

/// The tag of a piece that names the file to which later pieces go.
pub const FILE: u8 = b'F';
/// The tag of bytes that go into the file as they are. Any unknown tag does the same.
pub const RAW: u8 = b'R';

#[derive(Default)]
pub struct Memory(RefCell<BTreeMap<String, Vec<u8>>>);

impl Memory {
    /// `append` adds a piece to a file. It makes the checksums, which no mutation would get right.
    pub fn lay_out(
        &self,
        dir: &Path,
        input: &[u8],
        mut append: impl FnMut(u8, &[u8], &mut Vec<u8>),
    ) {
        let (mut files, mut name) = (self.0.borrow_mut(), String::new());
        for (tag, body) in pieces::split(input) {
            if tag == FILE {
                name = key(&dir.join(&*String::from_utf8_lossy(body)));
                files.insert(name.clone(), Vec::new());
            } else if let Some(file) = files.get_mut(&name) {
                append(tag, body, file);
            }
        }
    }

    pub fn put(&self, file: impl AsRef<Path>, bytes: impl Into<Vec<u8>>) {
        self.0.borrow_mut().insert(key(file.as_ref()), bytes.into());
    }

    /// Changes a file in place.
    pub fn edit(&self, file: &Path, edit: impl FnOnce(&mut [u8])) -> Result<(), DiskError> {
        let mut files = self.0.borrow_mut();
        edit(files.get_mut(&key(file)).ok_or_else(|| missing(file))?);
        Ok(())
    }

    fn with<T>(&self, file: &Path, read: impl FnOnce(&[u8]) -> T) -> Result<T, DiskError> {
        let files = self.0.borrow();
        let bytes = files.get(&key(file)).ok_or_else(|| missing(file))?;
        Ok(read(bytes))
    }

    fn take(&self, file: &Path) -> Result<Vec<u8>, DiskError> {
        let bytes = self.0.borrow_mut().remove(&key(file));
        bytes.ok_or_else(|| missing(file))
    }
}

impl Disk for Memory {
    fn list(&self, dir: &Path) -> Result<Vec<String>, DiskError> {
        let (files, dir) = (self.0.borrow(), key(dir) + "/");
        let names = files.keys().filter_map(|path| path.strip_prefix(&dir));
        Ok(names.map(String::from).collect())
    }

    fn len(&self, file: &Path) -> Result<u64, DiskError> {
        self.with(file, |bytes| bytes.len() as u64)
    }

    /// A read past the end panics, since a real disk would first allocate for it.
    fn read(&self, file: &Path, offset: u64, len: usize) -> Result<Vec<u8>, DiskError> {
        self.with(file, |bytes| bytes[offset as usize..][..len].to_vec())
    }

    fn write(&self, file: &Path, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        let mut content = self.take(file).unwrap_or_default();
        let (start, end) = (offset as usize, offset as usize + bytes.len());
        let kept = if offset == 0 { 0 } else { content.len() };
        content.resize(end.max(kept), 0);
        content[start..end].copy_from_slice(bytes);
        self.put(file, content);
        Ok(())
    }

    fn sync(&self, _: &Path) -> Result<(), DiskError> {
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), DiskError> {
        self.take(from).map(|bytes| self.put(to, bytes))
    }

    fn remove(&self, file: &Path) -> Result<(), DiskError> {
        self.take(file).map(drop)
    }

    fn create_dir(&self, _: &Path) -> Result<(), DiskError> {
        Ok(())
    }

    fn settle(&self, _: &Path) -> Result<(), DiskError> {
        Ok(())
    }
}

impl Files for Memory {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let bytes = self.with(path, <[u8]>::to_vec);
        bytes.map_err(|error| error.source)
    }
}

fn key(path: &Path) -> String {
    path.to_string_lossy().into()
}

fn missing(path: &Path) -> DiskError {
    DiskError {
        action: Action::Examine,
        path: path.into(),
        source: io::ErrorKind::NotFound.into(),
    }
}
