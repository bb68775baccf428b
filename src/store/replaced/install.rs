//! Puts a SNAP, or a snapshot restored over HTTP, in the place of the whole history.
//!
//! | Step                                   | Durable first                                  |
//! |----------------------------------------|------------------------------------------------|
//! | save the manifest with the new base    | `snapshot.incoming`, and the slot's manifest   |
//! | move the old files to that slot        | both copies of that manifest                   |
//! | give the snapshot its name             | the moves, since an old one may have that name |

use crate::hard_state::{Doubt, HardState};
use crate::id::Zxid;
use crate::state::State;
use crate::store::manifest::{Base, Listed, Manifest};
use crate::store::{Disk, DiskError, Layout, LogEnd, replaced, reserve, snapshot};

/// A snapshot with no znode of a client's is smaller than this.
const NEW_TREE_BYTES_MAX: u64 = 16 << 10;

#[derive(Clone)]
pub struct Swap {
    /// Of the old log, which must be durable that far.
    pub end: LogEnd,
    /// Of the incoming snapshot.
    pub zxid: Zxid,
    pub hard_state: Box<HardState>,
}

/// Starts `manifest` from the incoming snapshot, or fails and leaves it as it was. Returns the
/// segments that are not kept, for reuse once the manifest is saved.
pub fn begin(
    disk: &dyn Disk,
    layout: &Layout,
    manifest: &mut Manifest,
    Swap {
        end,
        zxid,
        hard_state,
    }: Swap,
) -> Result<Vec<Listed>, DiskError> {
    let mut old = manifest.clone();
    old.seal(end);
    // The tools refuse a store that waits for its repair, and this one has had a SNAP.
    old.hard_state.doubt.take_if(|it| *it == Doubt::Damaged);
    if !is_empty(disk, layout, &old, end.zxid) {
        let claim = || replaced::claim(disk, layout, old.store, Some(&old));
        manifest.aside = Some(reserve::spend_if_needed(disk, layout, claim)?);
    }
    let kept = manifest.aside.map_or(0, |_| old.segments.len());
    (manifest.log_start, manifest.base) = (zxid, Base::Incoming);
    manifest.hard_state = *hard_state;
    Ok(std::mem::take(&mut manifest.segments).split_off(kept))
}

/// Follows the save of that manifest. It can be repeated after a crash at any step.
pub fn finish(disk: &dyn Disk, layout: &Layout, manifest: &mut Manifest) -> Result<(), DiskError> {
    let (dir, incoming) = (&layout.snapshot_dir, layout.incoming_snapshot());
    let names = disk.list(dir)?;
    if names.iter().any(|name| dir.join(name) == incoming) {
        match manifest.aside {
            Some(slot) => set_aside(disk, layout, &layout.replaced(slot))?,
            None => {
                let mut void = names.iter().filter_map(|name| Layout::snapshot_named(name));
                void.try_for_each(|zxid| disk.remove(&layout.snapshot(zxid)))?;
                disk.sync(dir)?;
            }
        }
        disk.rename(&incoming, &layout.snapshot(manifest.log_start))?;
    }
    disk.sync(dir)?;
    (manifest.base, manifest.aside) = (Base::Snapshot, None);
    Ok(())
}

fn set_aside(disk: &dyn Disk, layout: &Layout, slot: &Layout) -> Result<(), DiskError> {
    let old = replaced::manifest_in(disk, slot);
    // Other segments are no part of the history, and maintenance may be about to reuse them.
    let is_listed = |name: &str| old.as_ref().is_some_and(|it| it.lists(layout, name));
    replaced::move_files(disk, (layout, slot), |name| {
        Layout::snapshot_named(name).is_some() || is_listed(name)
    })?;
    replaced::tell_kept(slot, "the replaced state");
    Ok(())
}

/// Whether the history that ends at `last` is a new tree and no txn.
fn is_empty(disk: &dyn Disk, layout: &Layout, manifest: &Manifest, last: Zxid) -> bool {
    let is_small = |len| len <= NEW_TREE_BYTES_MAX;
    let is_new_tree = || {
        disk.len(&layout.snapshot(last)).is_ok_and(is_small)
            && snapshot::load(disk, layout, manifest.store, last)
                .is_ok_and(|(state, _)| state.tree.len() <= State::default().tree.len())
    };
    last == manifest.log_start && (manifest.base == Base::Empty || is_new_tree())
}
