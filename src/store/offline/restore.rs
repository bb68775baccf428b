//! Builds a new store from one moment of another's history.
//!
//! The new zxid is that moment's, with its epoch moved on by a margin. It depends on nothing else, so
//! members that restore the same moment agree, and members that restore different ones cannot
//! mistake each other's trees for their own: the later one wins the election, and sends a SNAP.
//! The hard state says where the history came from, so the new epoch outvotes no member that has more.

use rand::rngs::SmallRng;

use super::Builder;
use super::spans::spans;
use super::stored::Stored;
use crate::hard_state::HardState;
use crate::id::{Epoch, Zxid};
use crate::state::State;
use crate::store::{Fingerprint, Layout, Origin, StoreError};

#[derive(Clone, Copy, Debug)]
pub enum Moment {
    End,
    /// Just after this txn.
    Txn(Zxid),
    /// Just before the first txn that is later, in ms since 1970. All txns after it must be later too.
    Time(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub moment: Moment,
    pub epoch_margin: u32,
    /// Of a `version-2/` beside the new store, which a start must then pass over.
    pub beside: Option<Fingerprint>,
}

#[derive(Debug)]
pub struct Restored {
    /// The last txn that the tree shows.
    pub through: Zxid,
    /// Where the new history starts.
    pub zxid: Zxid,
    pub nodes: usize,
    pub sessions: usize,
}

pub fn restore(
    source: &Stored<'_>,
    target: &Layout,
    request: Request,
    rng: SmallRng,
) -> Result<Restored, StoreError> {
    // First, so that no server starts empty on the target if this fails or is killed.
    let builder = Builder::begin(source.disk, target, Origin::Own, rng)?;
    let state = state_at(source, request.moment)?;
    build(builder, state, &source.manifest.hard_state, request)
}

/// Starts a new history at `state`. `source` is the hard state of the store that it came from.
pub(super) fn build(
    mut builder: Builder<'_>,
    mut state: State,
    source: &HardState,
    request: Request,
) -> Result<Restored, StoreError> {
    let (through, accepted) = (state.zxid, source.epochs().0);
    let epoch = Epoch(through.epoch().0.saturating_add(request.epoch_margin));
    if epoch <= accepted || epoch >= Epoch::MAX {
        return Err(StoreError::Margin {
            least: accepted.0.saturating_sub(through.epoch().0) + 1,
            most: Epoch::MAX.0.saturating_sub(through.epoch().0 + 1),
        });
    }
    // Counter 0 would claim to continue any earlier history.
    let zxid = Zxid::new(epoch, through.counter().saturating_add(1));
    state.zxid = zxid;
    state.forget_membership();
    builder.start_from(state.freeze(), state.snapshot_bytes_estimate())?;
    // Not before, or a start would take a restore that was cut short for an import.
    builder.set_origin(request.beside.map_or(Origin::Own, Origin::Import));
    builder.set_hard_state(source.restored(through));
    builder.finish(epoch, epoch)?;
    Ok(Restored {
        through,
        zxid,
        nodes: state.tree.len(),
        sessions: state.sessions.len(),
    })
}

pub fn state_at(source: &Stored<'_>, moment: Moment) -> Result<State, StoreError> {
    let through = match moment {
        Moment::End => Zxid::UNKNOWN,
        Moment::Txn(zxid) => zxid,
        Moment::Time(time) => last_txn_by(source, time)?,
    };
    let first = source.first_moment();
    if through < first {
        return Err(StoreError::BeforeHistory { first });
    }
    let (state, divergence) = source.state_at(through)?;
    if let Some(divergence) = divergence {
        tracing::warn!("{divergence}");
    }
    if matches!(moment, Moment::Txn(_)) && !through.continues_at(state.zxid) {
        return Err(StoreError::NotInHistory {
            wanted: through,
            before: state.zxid,
        });
    }
    Ok(state)
}

/// Reads the whole log, since a clock that steps, or a new leader's, can pass a time more than once.
fn last_txn_by(source: &Stored<'_>, time: i64) -> Result<Zxid, StoreError> {
    let start = source.log_start();
    let starts = [start].into_iter().chain(source.snapshots.keys().copied());
    let (mut before, mut has_passed, mut again) = (None, false, None);
    let spans = spans(source, "finding the time", starts, |txn| {
        match (txn.header.time > time, has_passed) {
            (true, _) => has_passed = true,
            (false, false) => before = Some(txn.header.zxid),
            (false, true) => again = Some(txn.header.zxid),
        }
    });
    let first = before.unwrap_or(start);
    if let Some(last) = again {
        return Err(StoreError::TimeRepeats { first, last });
    }
    // The time may have come among txns that cannot be read.
    let span = spans.into_iter().rfind(|span| span.first <= first);
    match span
        .filter(|span| span.last == first)
        .and_then(|span| span.damage)
    {
        Some(damage) => Err(damage),
        None => before.ok_or(StoreError::BeforeHistory {
            first: source.first_moment(),
        }),
    }
}
