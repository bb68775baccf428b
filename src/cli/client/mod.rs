//! `ringkeeper client`

mod change;
mod command;
mod copy;
mod du;
mod ensemble;
mod locks;
mod quota;
mod read;
mod search;
mod settings;
mod shell;
mod watch;

use self::command::Command;
use self::settings::Settings;
use super::inspect::print::Printer;
use super::tool::{Failure, Outcome};
use crate::client::walk::join;
use crate::client::{Client, Options};
use crate::config::ClientAddress;

#[derive(clap::Args)]
#[command(
    after_long_help = "The commands of zkCli.sh work too, with their flags.

The exit status is 0 on success, 4 if the znode does not exist, 1 for any other refusal, or if `diff` finds a difference, \
5 for no connection or login, and 2 for bad arguments."
)]
pub struct Args {
    #[command(flatten)]
    settings: Settings,
    /// Print a JSON object on each line
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

/// What commands run in.
struct Session {
    settings: Settings,
    /// There is none until a command needs it, or after it is lost.
    client: Option<Client>,
    /// The identities that `addauth` has added, which a new connection needs too.
    added_auth: Vec<(String, String)>,
    /// Relative paths start here.
    directory: String,
    out: Printer,
    /// Whether stdin holds commands, and so no data.
    is_shell: bool,
}

pub fn run(args: Args) -> Outcome {
    let mut session = Session {
        settings: args.settings,
        client: None,
        added_auth: Vec::new(),
        directory: "/".into(),
        out: Printer::new(args.json),
        is_shell: args.command.is_none(),
    };
    match args.command {
        Some(command) => session.run(command),
        None => shell::run(session),
    }
}

impl Session {
    fn run(&mut self, command: Command) -> Outcome {
        let outcome = command.run(self);
        outcome.and(self.out.flush().map_err(Failure::from))
    }

    fn client(&mut self) -> Result<&mut Client, Failure> {
        Ok(self.parts()?.0)
    }

    fn parts(&mut self) -> Result<(&mut Client, &mut Printer), Failure> {
        if self.client.take_if(|it| it.is_lost()).is_some() {
            tracing::warn!("opening a new session; the old one's ephemerals and watches are gone");
        }
        if self.client.is_none() {
            self.client = Some(Client::connect(self.options()?)?);
        }
        Ok((
            self.client.as_mut().expect("it is there now"),
            &mut self.out,
        ))
    }

    fn options(&self) -> Result<Options, Failure> {
        let mut options = self.settings.options()?;
        options.auth.extend(self.added_auth.clone());
        Ok(options)
    }

    /// For a second session with the same login, on one member.
    fn options_at(&self, member: ClientAddress) -> Result<Options, Failure> {
        let mut options = self.options()?;
        // A token is for one server alone.
        if !options.servers.contains(&member) {
            options.auth.retain(|(scheme, _)| scheme != "token");
        }
        options.servers = vec![member];
        Ok(options)
    }

    /// With `.` and `..` worked out.
    fn absolute(&self, path: &str) -> String {
        let mut result = if path.starts_with('/') {
            "/".into()
        } else {
            self.directory.clone()
        };
        for name in path.split('/') {
            match name {
                "" | "." => {}
                ".." => result.truncate(result.rfind('/').unwrap_or(0).max(1)),
                name => result = join(&result, name),
            }
        }
        result
    }
}
