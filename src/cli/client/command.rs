//! The commands, under their own names and those of zkCli.sh.

use super::{Session, change, copy, du, ensemble, locks, quota, read, search, watch};
use crate::cli::tool::Outcome;
use crate::client::Request;

#[derive(clap::Args)]
pub struct Here {
    #[arg(default_value = ".")]
    pub path: String,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a znode's children
    Ls(read::Ls),
    /// Draw a subtree
    Tree(search::Tree),
    /// Print a znode's data: escaped on a terminal, and exact in a pipe
    Get(read::Get),
    /// Print a znode's versions, times and owner
    Stat(read::Stat),
    /// Replace a znode's data
    Set(change::Set),
    /// Make a znode
    Create(change::New),
    /// Change a znode's data in $VISUAL or $EDITOR, unless someone else does meanwhile
    Edit(Here),
    /// Delete a znode
    #[command(alias = "delete")]
    Rm(change::Rm),
    /// Copy a znode, with its data and its ACL
    Cp(copy::Cp),
    /// Print a znode's ACL, or replace it
    #[command(alias = "getAcl", alias = "setAcl")]
    Acl(change::Acl),
    /// Print a subtree's quota and usage, or set the quota
    #[command(alias = "listquota", alias = "setquota")]
    Quota(quota::Set),
    /// Print each change of a znode, until you press Ctrl-C
    Watch(watch::Watch),
    /// Print the znodes in a subtree that meet every condition
    Find(search::Find),
    /// Print how many znodes and bytes each subtree has
    Du(du::Du),
    /// Write a subtree to stdout, in a form that `load` and `diff` read
    Dump(Here),
    /// Make the znodes of a dump
    Load(copy::Load),
    /// Compare two subtrees
    Diff(copy::Diff),
    /// Show who holds each lock in a subtree, and who waits, in order
    Locks(Here),
    /// Show each session with its member, address, identities and ephemerals
    Sessions,
    /// List the ensemble's members, or add or remove one
    #[command(subcommand)]
    Member(ensemble::Member),
    /// Have the leader hand the lead to another member
    Handover {
        /// To this one
        id: Option<i64>,
    },
    /// Wait until this server has every write that has committed
    Sync(Here),
    /// Print this connection's identities
    Whoami,
    #[command(hide = true)]
    Deleteall(change::DeleteAll),
    #[command(hide = true)]
    Delquota(quota::Delete),
    #[command(hide = true, name = "addWatch")]
    AddWatch(watch::Add),
    #[command(hide = true)]
    Removewatches(watch::Remove),
    #[command(hide = true, name = "getAllChildrenNumber")]
    CountBelow(Here),
    #[command(hide = true, name = "getEphemerals")]
    Ephemerals { prefix: Option<String> },
    #[command(hide = true)]
    Config(ensemble::Config),
    #[command(hide = true)]
    Reconfig(ensemble::Reconfig),
    #[command(hide = true)]
    Addauth { scheme: String, secret: String },
    #[command(hide = true)]
    Version,
}

impl Command {
    pub fn run(self, session: &mut Session) -> Outcome {
        match self {
            Command::Ls(args) => read::list(&args, session),
            Command::Tree(args) => search::tree(&args, session),
            Command::Get(args) => read::get(&args, session),
            Command::Stat(args) => read::stat(&args, session),
            Command::Set(args) => change::set(args, session),
            Command::Create(args) => change::create(args, session),
            Command::Edit(Here { path }) => change::edit(&path, session),
            Command::Rm(args) => change::remove(&args, session),
            Command::Cp(args) => copy::copy(&args, session),
            Command::Acl(args) => change::acl(&args, session),
            Command::Quota(args) => quota::set(&args, session),
            Command::Watch(args) => watch::follow(&args, session),
            Command::Find(args) => search::find(&args, session),
            Command::Du(args) => du::run(&args, session),
            Command::Dump(Here { path }) => copy::dump(&path, session),
            Command::Load(args) => copy::load(&args, session),
            Command::Diff(args) => copy::diff(&args, session),
            Command::Locks(Here { path }) => locks::locks(&path, session),
            Command::Sessions => locks::sessions(session),
            Command::Member(command) => ensemble::member(&command, session),
            Command::Handover { id } => ensemble::hand_over(id, session),
            Command::Sync(Here { path }) => {
                let path = session.absolute(&path);
                Ok(session.client()?.ask(&Request::Sync(&path)).map(drop)?)
            }
            Command::Whoami => read::identities(session),
            Command::Deleteall(args) => change::remove_all(&args.path, session),
            Command::Delquota(args) => quota::delete(&args, session),
            Command::AddWatch(args) => watch::add(&args, session),
            Command::Removewatches(args) => watch::remove(&args, session),
            Command::CountBelow(Here { path }) => read::count_below(&path, session),
            Command::Ephemerals { prefix } => read::ephemerals(prefix.as_deref(), session),
            Command::Config(args) => ensemble::config(&args, session),
            Command::Reconfig(args) => ensemble::reconfig(&args, session),
            Command::Addauth { scheme, secret } => {
                session.client()?.add_auth(&scheme, &secret)?;
                session.added_auth.push((scheme, secret));
                Ok(())
            }
            Command::Version => {
                let version = env!("CARGO_PKG_VERSION");
                let record = serde_json::json!({"version": version});
                Ok(session
                    .out
                    .either(record, format_args!("ringkeeper {version}"))?)
            }
        }
    }
}
