//! Configuration files, read from the file system.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::config::Files;

/// Far above any real configuration; it stops a data file or a device given by mistake.
const FILE_MIB_MAX: u64 = 1;

pub struct Disk;

impl Files for Disk {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let bytes_max = FILE_MIB_MAX << 20;
        let mut bytes = Vec::new();
        File::open(path)?
            .take(bytes_max + 1)
            .read_to_end(&mut bytes)?;
        if bytes.len() as u64 > bytes_max {
            return Err(io::Error::other(format!("it is over {FILE_MIB_MAX} MiB")));
        }
        Ok(bytes)
    }
}
