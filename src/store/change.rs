//! The changes to a member's files, other than txns, whose completion ZAB waits for.

/// Which change has become durable.
///
/// Changes of one kind complete in the order in which they were asked for. Different kinds take
/// different ways to the disk, and may pass each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreChange {
    /// The hard state is in both copies of the manifest.
    HardState,
    /// A membership is saved beside zoo.cfg.
    Membership,
    /// A SNAP or a restored snapshot has replaced the history, and the hard state with it.
    Install,
    /// The log has been cut, or has turned out not to reach back that far.
    Truncate,
    /// The log has started a new segment, or had no spare to start.
    Roll,
}
