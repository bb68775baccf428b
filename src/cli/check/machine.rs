//! What the kernel, the limits and the volumes allow.

use std::path::Path;

use indicatif::HumanBytes;

use super::Report;
use crate::cli::tool::{EXIT_DATA, EXIT_OTHER};
use crate::config::Config;
use crate::runtime::machine::{self, Volume};
use crate::runtime::{check_io_uring, directories};
use crate::store::Disk;

const CLIENTS_FEW: usize = 4096;
/// The segment in use and its spares, with one being made.
const SEGMENTS_NEEDED: u64 = 4;

pub fn check(report: &mut Report<'_>, config: &Config) {
    match machine::check_memlock() {
        Ok(limit) => {
            report.ok(format_args!("memlock allows {}", HumanBytes(limit)));
            match check_io_uring() {
                Ok(()) => report.ok("io_uring is available"),
                Err(error) => report.fail(EXIT_OTHER, error),
            }
        }
        Err(error) => report.fail(EXIT_OTHER, error),
    }
    match machine::client_descriptors(config) {
        clients @ ..CLIENTS_FEW => report.warn(format_args!(
            "the limit on open files allows only {clients} clients; raise it with `ulimit -n` or LimitNOFILE="
        )),
        clients => report.ok(format_args!("the limit on open files allows {clients} clients")),
    }
    if config.data_dir != config.data_log_dir {
        check_volume(report, config, &config.data_dir);
    }
    check_volume(report, config, &config.data_log_dir);
}

fn check_volume(report: &mut Report<'_>, config: &Config, dir: &Path) {
    if let Err(error) = directories::check_place(config, dir) {
        return report.fail(EXIT_DATA, error);
    }
    let nearest = dir
        .ancestors()
        .find(|dir| dir.exists())
        .unwrap_or(Path::new("."));
    let Volume {
        file_system,
        is_writable,
        direct,
    } = match Volume::under(nearest) {
        Ok(volume) => volume,
        Err(error) => return report.fail(EXIT_DATA, error),
    };
    let holds_log = dir == config.data_log_dir;
    if !is_writable {
        report.fail(
            EXIT_DATA,
            format_args!(
                "{nearest:?} is not writable; run this as the server's user, or correct its owner"
            ),
        );
    } else if holds_log && direct {
        report.ok(format_args!("{dir:?} ({file_system}) has O_DIRECT"));
    } else if holds_log {
        report.warn(format_args!(
            "{dir:?} ({file_system}) seems to have no O_DIRECT; put dataLogDir on ext4 or XFS"
        ));
    }
    if let Some(space) = report.disk.space(nearest) {
        let (free, needed) = (
            HumanBytes(space.free),
            SEGMENTS_NEEDED * config.segment_bytes,
        );
        if holds_log && space.free < needed {
            let needed = HumanBytes(needed);
            report.warn(format_args!(
                "{dir:?} has {free} free, and the log may take {needed} more; free some space"
            ));
        } else {
            report.ok(format_args!(
                "{dir:?} has {free} free of {}",
                HumanBytes(space.total)
            ));
        }
    }
}
