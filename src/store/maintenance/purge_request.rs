//! The file with which `ringkeeper purge` asks a running server to purge.

use super::retention::Policy;
use crate::store::{Disk, DiskError, Layout};
use crate::wire::jute::{Reader, Writer};

const REQUEST_BYTES: usize = 5;

/// The server looks for the file every few seconds, and removes it once it has purged.
pub fn write(disk: &dyn Disk, layout: &Layout, policy: Policy) -> Result<(), DiskError> {
    let (mut bytes, request) = (Vec::new(), layout.purge_request());
    bytes.u32(policy.keep as u32).bool(policy.history.is_some());
    let unfinished = request.with_extension("tmp");
    disk.write(&unfinished, 0, &bytes)?;
    disk.rename(&unfinished, &request)
}

/// The server's policy as a request amends it, if there is one.
pub(super) fn read(disk: &dyn Disk, layout: &Layout, own: Policy) -> Option<Policy> {
    let bytes = disk.read(&layout.purge_request(), 0, REQUEST_BYTES).ok()?;
    let mut fields = Reader::new(&bytes);
    let (keep, with_history) = (fields.u32().ok()?, fields.bool().ok()?);
    Some(Policy {
        keep: (keep as usize).max(crate::config::SNAPSHOTS_KEPT_MIN),
        history: own.history.filter(|_| with_history),
    })
}
