//! What the kernel, the limits and the volumes allow.

use std::path::Path;

use indicatif::HumanBytes;

use super::Report;
use crate::cli::tool::{EXIT_DATA, EXIT_OTHER};
use crate::config::Config;
use crate::runtime::volume::Volume;
use crate::runtime::{Driver, Placement, directories, machine};
use crate::store::Disk;

const CLIENTS_FEW: usize = 4096;
/// The smallest segment in use and its spares, with one being made, and a little for them to be packed into.
const LOG_BYTES_NEEDED: u64 = 16 << 20;

pub fn check(report: &mut Report<'_>, config: &Config) {
    match Driver::choose(config.io) {
        Ok(driver) => report.ok(format_args!("it will run on {driver}")),
        Err(error) => report.fail(EXIT_OTHER, error),
    }
    match Placement::of_this_machine(config) {
        Ok((placement, _)) => {
            report.ok(&placement);
            check_descriptors(report, config, &placement);
        }
        Err(error) => report.fail(error.exit_code(), error),
    }
    if config.data_dir != config.data_log_dir {
        check_volume(report, config, &config.data_dir);
    }
    check_volume(report, config, &config.data_log_dir);
}

fn check_descriptors(report: &mut Report<'_>, config: &Config, placement: &Placement) {
    match machine::client_descriptors(config, placement) {
        Ok(clients @ ..CLIENTS_FEW) => report.warn(format_args!(
            "the limit on open files allows only {clients} clients; raise it with `ulimit -n` or LimitNOFILE="
        )),
        Ok(clients) => report.ok(format_args!("the limit on open files allows {clients} clients")),
        Err(error) => report.fail(EXIT_OTHER, error),
    }
}

fn check_volume(report: &mut Report<'_>, config: &Config, dir: &Path) {
    if let Err(error) =
        directories::check_place(config, dir).and_then(|()| directories::check_lock(dir))
    {
        return report.fail(EXIT_DATA, error);
    }
    let nearest = dir
        .ancestors()
        .find(|dir| dir.exists())
        .unwrap_or(Path::new("."));
    let Volume {
        mount,
        is_writable,
        direct,
    } = match Volume::under(nearest) {
        Ok(volume) => volume,
        Err(error) => return report.fail(EXIT_DATA, error),
    };
    let (holds_log, file_system) = (dir == config.data_log_dir, &mount.file_system);
    let shortfall = mount.shortfall();
    if let Some(shortfall) = &shortfall {
        report.warn(format_args!(
            "{dir:?} ({file_system}) {}; ext4 and XFS have no such limit",
            shortfall.text
        ));
    }
    if !is_writable {
        report.fail(
            EXIT_DATA,
            format_args!(
                "{nearest:?} is not writable; run this as the server's user, or correct its owner"
            ),
        );
    } else if holds_log && direct && shortfall.is_none() {
        report.ok(format_args!("{dir:?} ({file_system}) has O_DIRECT"));
    } else if holds_log && !direct {
        report.warn(format_args!(
            "{dir:?} ({file_system}) seems to have no O_DIRECT; put dataLogDir on ext4 or XFS"
        ));
    }
    if let Some(space) = report.disk.space(nearest) {
        let (free, needed) = (
            HumanBytes(space.free),
            LOG_BYTES_NEEDED.max(16 * config.frame_bytes_max as u64),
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
