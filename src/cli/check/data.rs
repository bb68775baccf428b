//! What is whole among the data files, ours or ZooKeeper's, and what a start would make of them.

use indicatif::HumanBytes;

use super::Report;
use crate::cli::tool::{EXIT_DATA, Failure, Place, time};
use crate::config::Config;
use crate::interop::{self, Dirs, InteropError, Listing, import};
use crate::runtime::directories;
use crate::runtime::recovery::may_create_store;
use crate::store::offline::Span;
use crate::store::offline::audit::{Audit, Start, audit};
use crate::store::{Disk, Layout, StoreError};

/// `will_serve` is whether the files are a server's, which a backup must not be.
pub fn check(report: &mut Report<'_>, place: &Place, config: &Config, will_serve: bool) {
    let pending = import::pending(report.disk, &place.theirs, &place.ours);
    let will_guard = (pending.as_ref())
        .is_ok_and(|listing| listing.is_some() || import::is_done(report.disk, &place.ours));
    if will_serve
        && will_guard
        && let Err(error) = directories::check_guardable(&place.theirs)
    {
        report.fail(EXIT_DATA, error);
    }
    match pending {
        Ok(Some(listing)) => return check_theirs(report, &place.theirs, &listing, config),
        Ok(None) => {}
        Err(error @ (InteropError::Store(_) | InteropError::StoreLost { .. })) => {
            return report.fail(EXIT_DATA, error);
        }
        Err(error) => report.fail(EXIT_DATA, error),
    }
    let _pin = directories::pin(&place.ours);
    match audit(report.disk, &place.ours) {
        Ok(audit) => {
            let is_backup = audit.is_backup;
            show(report, &place.ours, audit);
            if is_backup && will_serve {
                report.fail(
                    EXIT_DATA,
                    StoreError::IsBackup(place.ours.snapshot_dir.clone()),
                );
            }
        }
        Err(StoreError::NoStore(_)) if config.ensemble.is_some() => {
            report.warn(
                "there is no data here, so this member would wait for the others, and take theirs",
            );
        }
        Err(StoreError::NoStore(_)) if will_serve && may_create_store(config) => {
            report.warn("there is no data here, so a start would begin with an empty tree");
        }
        Err(error) => report.fail(EXIT_DATA, error),
    }
}

fn show(report: &mut Report<'_>, layout: &Layout, audit: Audit) {
    for path in audit.bad_manifests {
        report.warn(format_args!(
            "{path:?} is missing or damaged; the other copy serves, and a start mends it"
        ));
    }
    for (path, bytes) in audit.snapshots {
        match bytes {
            Ok(bytes) => report.ok(format_args!("{path:?} is whole, {}", HumanBytes(bytes))),
            Err(error) => report.fail(EXIT_DATA, error),
        }
    }
    for Span {
        first,
        last,
        times,
        damage,
        ..
    } in audit.spans
    {
        let times = times.map(|(from, to)| format!(" ({} to {})", time(from), time(to)));
        report.ok(format_args!(
            "the log in {:?} is whole, and restores to any txn, from {first} to {last}{}",
            layout.log_dir,
            times.unwrap_or_default()
        ));
        damage
            .into_iter()
            .for_each(|error| report.fail(EXIT_DATA, error));
    }
    match audit.start {
        Ok(Start {
            zxid,
            nodes,
            sessions,
            divergence,
        }) => {
            report.ok(format_args!(
                "the last state is txn {zxid}, with {nodes} znodes and {sessions} sessions"
            ));
            if let Some(divergence) = divergence {
                report.fail(
                    EXIT_DATA,
                    format_args!("{divergence}; compare the tree with another member's"),
                );
            }
        }
        Err(error) => report.fail(EXIT_DATA, format_args!("a start would be refused: {error}")),
    }
}

/// Damage fails the check only if the import would meet it.
fn check_theirs(report: &mut Report<'_>, dirs: &Dirs, listing: &Listing, config: &Config) {
    let disk = report.disk;
    for (_, path) in &listing.snapshots {
        match interop::snapshot::load(disk, path) {
            Ok(_) => report.ok(format_args!("{path:?} is whole")),
            Err(error) => report.warn(error),
        }
    }
    for (_, path) in &listing.logs {
        disk.announce("verifying a log", disk.len(path).unwrap_or(0));
        let mut txns = 0;
        let read = interop::log::each_txn(disk, path, |_| {
            txns += 1;
            Ok::<_, Failure>(())
        });
        match read {
            Ok(None) => report.ok(format_args!("{path:?} is whole, {txns} txns")),
            Ok(Some(at)) => report.ok(format_args!(
                "{path:?} has {txns} whole txns, then an unfinished write at byte {at}"
            )),
            Err(failure) => report.warn(failure.message),
        }
    }
    match interop::rehearse(disk, dirs, config) {
        Ok(replayed) => report.ok(format_args!(
            "a start would import ZooKeeper's {} znodes and {} sessions, through txn {}",
            replayed.state.tree.len(),
            replayed.state.sessions.len(),
            replayed.state.zxid
        )),
        Err(error) => report.fail(
            EXIT_DATA,
            format_args!("the import would be refused: {error}"),
        ),
    }
}
