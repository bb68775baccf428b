//! Reads the file of `oraclePath`, on a thread of its own, since it may be on a network's file system.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::dialer::{Outcome, Reporter};
use crate::config::oracle_grants;
use crate::processor::Input;

const READ_GAP: Duration = Duration::from_millis(100);
const READ_BYTES_MAX: u64 = 64;

pub fn watch(path: PathBuf, reporter: &Reporter) -> io::Result<()> {
    reporter.spawn(move |reporter| {
        let (mut was_granted, mut was_readable) = (false, true);
        loop {
            let reading = read(&path);
            if let (Err(error), true) = (&reading, was_readable) {
                tracing::warn!("cannot read oraclePath {path:?}, which counts as 0: {error}");
            }
            was_readable = reading.is_ok();
            let is_granted = reading.is_ok_and(|bytes| oracle_grants(&bytes));
            if is_granted || was_granted {
                reporter.send(Outcome::Input(Input::Oracle(is_granted)));
            }
            was_granted = is_granted;
            std::thread::sleep(READ_GAP);
        }
    })
}

/// A file that is rewritten in place is empty for a moment, so an empty one gets a second look.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let bytes = read_start(path)?;
    if !bytes.is_empty() {
        return Ok(bytes);
    }
    std::thread::sleep(READ_GAP);
    read_start(path)
}

fn read_start(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(READ_BYTES_MAX)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
