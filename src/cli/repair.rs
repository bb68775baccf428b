//! `ringkeeper repair`

use std::path::PathBuf;

use rand::RngExt;

use super::tool::{self, Failure, Outcome, Place, say};
use super::{EXIT_CONFIG, default_config};
use crate::config::Ensemble;
use crate::id::StoreId;
use crate::runtime::{Progress, directories};
use crate::store::Origin;
use crate::store::recovery::repair;

#[derive(clap::Args)]
pub struct Args {
    /// The member's configuration file
    #[arg(value_name = "zoo.cfg", default_value = default_config())]
    config: PathBuf,
}

pub fn run(args: &Args) -> Outcome {
    let config = tool::load(&args.config)?;
    if config
        .ensemble
        .as_ref()
        .is_none_or(Ensemble::is_quorum_alone)
    {
        let message =
            "a repair needs other members, from which to take the data; use `ringkeeper salvage`";
        return Err(Failure::new(message, EXIT_CONFIG));
    }
    let (Place { ours, theirs, .. }, disk) = (Place::of(&config), Progress::hidden());
    directories::check_owner(&ours)?;
    let _locks = directories::create_and_lock(&ours)?;
    let beside = theirs.list(&disk)?.map(|it| it.fingerprint(&disk));
    let origin = beside.transpose()?.map_or(Origin::Own, Origin::Import);
    repair::request(&disk, &ours, StoreId(tool::rng().random()), origin)?;
    say(format_args!(
        "any files are set aside in {:?}; once started, this member votes for no leader until one has sent it the data",
        ours.damaged().snapshot_dir
    ));
    Ok(())
}
