//! The ensemble's members.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::Session;
use crate::cli::EXIT_CONFIG;
use crate::cli::survey::{self, Answer, Endpoint};
use crate::cli::tool::{EXIT_OTHER, Failure, Outcome};
use crate::client::{Client, Request};
use crate::config::{ClientAddress, Membership};
use crate::id::ServerId;
use crate::tls;
use crate::wire::codes::Code;

const CONFIG: &str = "/zookeeper/config";
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub enum Member {
    /// Print each member's line, and how it is
    List,
    /// Add a member, which must be running already
    Add {
        /// Its line, such as server.4=zk4:2888:3888;2181
        line: String,
    },
    /// Remove a member
    Remove { id: i64 },
}

#[derive(clap::Args)]
pub struct Config {
    /// Only the version and the clients' addresses.
    #[arg(short)]
    clients: bool,
}

/// zkCli.sh writes these flags with one dash, which `packaging/zkCli.sh` and the shell allow for.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").args(["add", "remove", "members", "file"]).required(true).multiple(true))]
pub struct Reconfig {
    #[arg(long)]
    add: Vec<String>,
    #[arg(long)]
    remove: Vec<String>,
    #[arg(long, conflicts_with_all = ["add", "remove"])]
    members: Option<String>,
    #[arg(long, conflicts_with_all = ["add", "remove", "members"])]
    file: Option<PathBuf>,
    #[arg(short, value_parser = |it: &str| i64::from_str_radix(it, 16))]
    version: Option<i64>,
}

/// `None` on a standalone server.
fn membership(client: &mut Client) -> Result<Option<Membership>, Failure> {
    let chroot = std::mem::take(&mut client.options.chroot);
    let reply = client
        .ask(&Request::Sync(CONFIG))
        .and_then(|_| client.ask(&Request::Get(CONFIG, false)));
    client.options.chroot = chroot;
    Ok(Membership::parse(&reply?.data()?.0.unwrap_or_default()).ok())
}

/// Where each member serves clients, if that can be told.
fn endpoints<'a>(
    membership: &Membership,
    client: &'a Client,
) -> Vec<(ServerId, Option<Endpoint<'a>>)> {
    Vec::from_iter(membership.members.iter().map(|(&id, member)| {
        let address = survey::address_of(membership, member, client.server());
        (
            id,
            address.map(|address| endpoint(address, client.options.tls.as_ref())),
        )
    }))
}

/// Of the members, or else of the client's own server.
pub fn addresses(client: &mut Client) -> Result<Vec<(Option<ServerId>, ClientAddress)>, Failure> {
    let all = membership(client)?.map_or(Vec::new(), |it| endpoints(&it, client));
    let mut known = Vec::from_iter(
        all.into_iter()
            .filter_map(|(id, it)| Some((Some(id), it?.address))),
    );
    if known.is_empty() {
        known.push((None, client.server().clone()));
    }
    Ok(known)
}

pub fn endpoint(address: ClientAddress, tls: Option<&tls::Context>) -> Endpoint<'_> {
    Endpoint {
        address,
        tls,
        patience: PATIENCE,
    }
}

fn answers(membership: &Membership, client: &Client) -> Vec<(ServerId, Option<Answer>)> {
    survey::at_once(endpoints(membership, client), |(id, it)| {
        (id, it.as_ref().map(Answer::from))
    })
}

pub fn member(command: &Member, session: &mut Session) -> Outcome {
    let (client, out) = session.parts()?;
    let now =
        membership(client)?.ok_or_else(|| Failure::new("this server is standalone", EXIT_OTHER))?;
    let id;
    let (joining, leaving) = match command {
        Member::Add { line } => (Some(&line[..]), None),
        Member::Remove { id: number } if now.members.contains_key(&ServerId(*number)) => {
            id = number.to_string();
            (None, Some(&id[..]))
        }
        Member::Remove { id } => {
            return Err(Failure::new(format!("there is no member {id}"), EXIT_OTHER));
        }
        Member::List => {
            for (id, answer) in answers(&now, client) {
                let state = answer
                    .as_ref()
                    .map_or("unknown", |it| it.mode().unwrap_or(it.state()));
                let line = now.members[&id].to_string();
                let record = json!({"id": id.0, "state": state, "line": line});
                out.either(record, format_args!("{:<4} {state:<12} {line}", id.0))?;
            }
            return Ok(());
        }
    };
    let next = now.reconfigured(
        joining.map(str::as_bytes),
        leaving.map(str::as_bytes),
        None,
        now.version,
        1,
    );
    check_quorum(&next.map_err(|why| Failure::new(why, EXIT_CONFIG))?, client)?;
    let request = Request::Reconfig {
        joining,
        leaving,
        members: None,
        version: now.version.0 as i64,
    };
    print_text(
        &client.ask(&request)?.data()?.0.unwrap_or_default(),
        session,
    )
}

pub fn hand_over(to: Option<i64>, session: &mut Session) -> Outcome {
    let failed = |why: &str| Failure::new(why, EXIT_OTHER);
    let client = session.client()?;
    let members = membership(client)?.ok_or_else(|| failed("this server is standalone"))?;
    let leader = |client: &Client| {
        let leads = |it: &Option<Answer>| it.as_ref().and_then(Answer::mode) == Some("leader");
        answers(&members, client)
            .into_iter()
            .find(|it| leads(&it.1))
            .map(|it| it.0)
    };
    let (asked, word) = match to {
        Some(id) => (ServerId(id), "rqld"),
        None => (
            leader(client).ok_or_else(|| failed("no member says that it leads"))?,
            "ydld",
        ),
    };
    let address = endpoints(&members, client)
        .into_iter()
        .find(|it| it.0 == asked)
        .and_then(|it| it.1);
    let address = address
        .ok_or_else(|| failed(&format!("no member {asked} has a client port in its line")))?
        .address;
    match Client::connect(session.options_at(address)?)?.word(word) {
        Ok(answer) if answer.starts_with("Failed") => return Err(failed(&answer)),
        Err(error) if error.code() == Some(Code::NO_AUTH) => {
            return Err(failed(&format!(
                "member {asked} takes that only from the super user, or with {word} in its 4lw.commands.whitelist"
            )));
        }
        Err(error) if error.code().is_some() => {
            return Err(failed(&format!("member {asked} is not ringkeeper")));
        }
        answer => answer?,
    };
    let (client, out) = session.parts()?;
    let id = leader(client).ok_or_else(|| failed("no member leads yet; see `member list`"))?;
    Ok(out.either(json!({"leader": id.0}), format_args!("member {id} leads"))?)
}

/// A member that cannot be asked from here is left for the leader to judge.
fn check_quorum(next: &Membership, client: &Client) -> Outcome {
    let answers = answers(next, client).into_iter();
    let down = answers.filter(|(_, it)| it.as_ref().is_some_and(|it| it.mode().is_none()));
    let down = Vec::from_iter(down.map(|(id, _)| id));
    if next.is_quorum(|id| !down.contains(&id)) {
        return Ok(());
    }
    let ids = Vec::from_iter(down.iter().map(ServerId::to_string)).join(", ");
    let message = format!(
        "that would leave no quorum, since these members do not serve: {ids}; start them first"
    );
    Err(Failure::new(message, EXIT_OTHER))
}

fn print_text(text: &[u8], session: &mut Session) -> Outcome {
    let text = String::from_utf8_lossy(text);
    Ok(match session.out.is_json {
        true => session
            .out
            .print(&json!({"membership": Vec::from_iter(text.lines())})),
        false => text.lines().try_for_each(|line| session.out.line(line)),
    }?)
}

pub fn config(args: &Config, session: &mut Session) -> Outcome {
    let client = session.client()?;
    let text = membership(client)?.map(|membership| {
        let addresses = endpoints(&membership, client)
            .into_iter()
            .filter_map(|it| it.1);
        let addresses = Vec::from_iter(addresses.map(|it| it.address.to_string()));
        match args.clients {
            true => format!("{:x} {}", membership.version.0, addresses.join(",")),
            false => membership.text(),
        }
    });
    print_text(text.unwrap_or_default().as_bytes(), session)
}

pub fn reconfig(args: &Reconfig, session: &mut Session) -> Outcome {
    let from_file = args.file.as_ref().map(|file| {
        let text = fs::read(file).map_err(|it| it.to_string());
        let membership = text.and_then(|text| Membership::parse(&text));
        let lines = membership.map(|it| it.lines().join(","));
        lines.map_err(|why| Failure::new(format!("cannot use {file:?}: {why}"), EXIT_CONFIG))
    });
    let members = from_file.transpose()?.or(args.members.clone());
    let [joining, leaving] =
        [&args.add, &args.remove].map(|it| (!it.is_empty()).then(|| it.join(",")));
    let reply = session.client()?.ask(&Request::Reconfig {
        joining: joining.as_deref(),
        leaving: leaving.as_deref(),
        members: members.as_deref(),
        version: args.version.unwrap_or(-1),
    })?;
    print_text(&reply.data()?.0.unwrap_or_default(), session)
}
